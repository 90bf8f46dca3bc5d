"""What to call a node, an e-class or a buffer, in the user's terms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.names import Origin, printable
from eqsat._core.ir.partitions import Partition
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Plan

MOST_LISTED = 4

_T = TypeVar("_T")


class Label(NamedTuple):
    """It prints as one line, which is empty if nothing is known. Escape that for HTML.

    `tensors` are the user's names for just these values: an input, a weight, an output or what lies
    between two nodes. `origins` are the nodes or lines that make them, or for which a rule made
    them. `sources` are the weights that a constant is worked out from, if it is none itself.
    """

    tensors: tuple[str, ...] = ()
    origins: tuple[Origin, ...] = ()
    sources: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.tensors:
            return listed(self.tensors)
        if self.sources:
            return f"from {listed(self.sources)}"
        return f"in {listed(self.origins)}" if self.origins else ""


def listed(names: Sequence[object], most: int = MOST_LISTED) -> str:
    shown = ", ".join(printable(str(name)) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def label_of(graph: Graph, nodes: Iterable[Node]) -> Label:
    """Of nodes of the graph that hold the same values."""
    equal = list(nodes)
    return Label(
        distinct(name for node in equal for name in _tensors(graph, node)), origins_of(graph, equal)
    )


def origins_of(graph: Graph, nodes: Iterable[Node]) -> tuple[Origin, ...]:
    return distinct(filter(None, map(graph.names.origins.get, nodes)))


def given_labels(graph: Graph, plan: Plan) -> dict[Buffer, Label]:
    """Of a plan's inputs, constants and outputs. These need no e-graph, so any plan has them."""
    weights = Weights(graph, graph.nodes)
    given = zip(plan.inputs, graph.inputs, strict=True)
    results = zip(plan.outputs, graph.output_names, strict=True)
    return (
        {buffer: Label(label_of(graph, [x]).tensors[:1]) for buffer, x in given}
        | {buffer: weights.label(term) for buffer, term in plan.constants.items()}
        | {y.buffer: Label((name,)) for y, name in results}
    )


class Weights:
    """Finds a graph's weights in a plan's constants. A cached plan shares only their arrays."""

    def __init__(self, graph: Graph, nodes: Iterable[Node]) -> None:
        self._graph, self._nodes = graph, defaultdict[int, list[Node]](list)
        for node in nodes:
            if isinstance(node.op, ops.Constant):
                self._nodes[id(node.op.value)].append(node)

    def label(self, term: Node) -> Label:
        arrays = (x.op.value for x in upstream([term]) if isinstance(x.op, ops.Constant))
        found = label_of(self._graph, (x for each in arrays for x in self._nodes[id(each)]))
        return Label((), found.origins, found.tensors) if term.operands else found


def class_labels(
    graph: Graph, partition: Partition, representative: Partition, egraph: Snapshot
) -> dict[int, Label]:
    """By the number of each class that holds a node of the graph. Rules made the other classes.

    `egraph` is the `representative`'s, which has the key of `partition`, or is that itself.
    `graph` is the whole one.
    """
    members: dict[int, list[Node]] = defaultdict(list)
    for theirs, ours in zip(representative.graph.nodes, partition.graph.nodes, strict=True):
        members[egraph.class_of[theirs]].append(partition.whole[ours])
    return {number: label_of(graph, nodes) for number, nodes in sorted(members.items())}


def distinct(values: Iterable[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(values))


def _tensors(graph: Graph, node: Node) -> Iterable[str]:
    """A plan that an older eqsat saved has only the names of its inputs and outputs."""
    if found := graph.names.tensors.get(node):
        return found
    own = [node.op.name] if isinstance(node.op, ops.Input) else []
    if node in graph.outputs:
        own += (x for x, y in zip(graph.output_names, graph.outputs, strict=False) if y is node)
    return filter(None, own)
