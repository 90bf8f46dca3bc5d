"""The boxes of the two pictures of a part: its ops, and its steps."""

import textwrap
from collections.abc import Mapping, Sequence

from eqsat._attribution.labels import label_of
from eqsat._attribution.plans import Attribution
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Node
from eqsat._core.ir.names import printable
from eqsat._core.ir.partitions import Partition
from eqsat._core.plan.kernel import Buffer
from eqsat._explain.drawing import MAX_CHARACTERS, Vertex
from eqsat._explain.steps import arithmetic


def op_boxes(found: Attribution, partition: Partition, names: Mapping[int, str]) -> list[Vertex]:
    """Constants and their views are left out. `names` are the steps', by their places."""
    graph, place_of, boxes = found.graph, dict[Node, int](), list[Vertex]()
    for node in partition.graph.nodes:
        whole = partition.whole[node]
        reads = [place_of[x] for x in node.operands if x in place_of]
        places = [place for place in found.steps.get(whole, ()) if place in names]
        is_view = isinstance(node.op, ops.View | ops.Reshape)
        if isinstance(node.op, ops.Input):
            name = str(label_of(graph, [whole])) or "from an earlier part"
            lines, places = [str(node.type), _end(name)], []
        elif reads or (places and not is_view):
            op = type(node.op).__name__.lower() if is_view else str(node.op)
            origin = graph.names.origins.get(whole)
            lines = [f"{op}  {node.type}"]
            lines += [_end(printable(origin.name) or str(origin))] if origin else []
            if found.steps:
                steps = ", ".join(names[place] for place in places)
                lines += textwrap.wrap(f"in {steps}" if steps else "no step", MAX_CHARACTERS)
        else:
            continue
        place_of[node] = len(boxes)
        boxes.append(Vertex(lines, reads, places))
    return boxes


def step_boxes(found: Attribution, places: Sequence[int], names: Sequence[str]) -> list[Vertex]:
    """The steps at these places, and what they read of other steps and of the inputs."""
    plan, boxes = found.plan, list[Vertex]()
    writers: dict[Buffer, list[int]] = {}
    for place in places:
        step = plan.steps[place]
        read = [buffer for buffer in step.work.inputs if buffer not in plan.constants]
        for buffer in (buffer for buffer in read if buffer not in writers):
            writers[buffer] = [len(boxes)]
            lines = [plan.names[buffer], _end(str(found.buffers[buffer]))]
            boxes.append(Vertex(list(filter(None, lines)), [], []))
        reads = [box for buffer in read for box in writers[buffer]]
        lines = [f"{names[place]}  {step.predicted_us:,.1f} µs predicted"]
        lines += textwrap.wrap(arithmetic(step), MAX_CHARACTERS)
        for buffer in step.work.outputs:
            writers.setdefault(buffer, []).append(len(boxes))
            name, label = f"→ {plan.names[buffer]}", str(found.buffers[buffer])
            lines.append(
                f"{name}: {_end(label, MAX_CHARACTERS - len(name) - 2)}" if label else name
            )
        boxes.append(Vertex(lines, reads, [place]))
    return boxes


def _end(name: str, room: int = MAX_CHARACTERS) -> str:
    """Names in a network differ at their ends."""
    return name if len(name) <= room else f"…{name[1 - room :]}"
