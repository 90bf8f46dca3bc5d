"""Gathers what the page shows. A layer that repeats is shown once, so a network stays small."""

import textwrap
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
from rich.filesize import decimal

from eqsat._core.ir import ops
from eqsat._core.ir.graph import Node
from eqsat._core.ir.partitions import Partition
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Apply, Buffer, GroupReduce, Lookup, RowReduce, RowScan, Select
from eqsat._core.plan.plan import Plan, Step
from eqsat._core.support.dag import postorder
from eqsat._core.support.plugins import name_of
from eqsat._core.support.progress import Progress
from eqsat._explain.drawing import MAX_CHARACTERS, Vertex, drawn
from eqsat._optimizer import Optimization, extraction_of, optimize
from eqsat._settings import Settings
from eqsat._toolchains import toolchain_of
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.search import Extracted, Extraction
from eqsat.extract.tuning.alternatives import KINDS_VARIED, described, recut, reshaped
from eqsat.rules._catalog import groups_of
from eqsat.rules._printing import as_record


class Priced(NamedTuple):
    """A step as the page shows it."""

    step: Step
    equations: list[str]
    cost: dict[str, float]  # Microseconds, by resource.
    source: str


def page(title: str, result: Optimization, settings: Settings, progress: Progress) -> str:
    repeats, parts = Counter(partition.key for partition in result.search.partitions), result.parts
    costliest = sorted(parts, key=lambda key: -repeats[key] * parts[key].predicted_us)[
        :KINDS_VARIED
    ]
    sections = []
    for number, key in enumerate(parts, 1):
        progress(f"Explaining part {number} of {len(parts)}")
        section = _section(result, key, settings, is_costliest=key in costliest)
        sections.append(section | {"repeats": repeats[key]})
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(bytes=decimal, us="{:,.2f} µs".format)
    template = files("eqsat._explain").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title,
        result=result,
        cost_model=name_of(settings.cost_model),
        sections=sections,
        rules={rule.name: as_record(rule) for rule in settings.rules},
        language=toolchain_of(result.device).language,
    )


def _section(
    result: Optimization, key: Hashable, settings: Settings, is_costliest: bool
) -> dict[str, Any]:
    (partition, saturation), best = result.search.solved[key], result.parts[key]
    whole = Partition(partition.graph, {node: node for node in partition.graph.nodes})
    egraphs = {key: (whole, saturation.egraph)}
    alone = replace(
        extraction_of(result.search, settings),
        graph=partition.graph,
        partitions=[whole],
        egraphs=egraphs,
    )
    plan = alone.assembled({key: best})
    rivals = dict(_rivals(alone, key, best, plan))
    names = [_name(partition.whole[x]) for x in partition.graph.inputs]
    return {
        "plan": plan,
        "steps": _priced(plan, alone.pricer),
        "before": drawn(_ops(partition, best)),
        "after": drawn(_steps(plan, names)),
        "saturation": saturation,
        "rivals": [(title, rival, _priced(rival, alone.pricer)) for title, rival in rivals.items()],
        "without": dict(_without_groups(result, key, settings)) if is_costliest else {},
        "is_open": is_costliest,
    }


def _rivals(
    alone: Extraction, key: Hashable, best: Extracted, plan: Plan
) -> Iterator[tuple[str, Plan]]:
    kinds = {
        "other kernels": recut(alone, key, best),
        "another launch shape": reshaped(alone, best),
    }
    target = alone.pricer.target
    for title, others in kinds.items():
        for other in sorted(others, key=lambda other: other.predicted_us):
            rival = alone.assembled({key: other})
            if described(rival, target) != described(plan, target):
                yield title, rival
                break


def _without_groups(
    result: Optimization, key: Hashable, settings: Settings
) -> Iterator[tuple[str, Plan]]:
    """Searches again without each group of rules that fired, which shows what each is worth."""
    partition, saturation = result.search.solved[key]
    settings = replace(settings, exact=result.search.is_exact, autotune=1)
    for group in groups_of(rule for rule in settings.rules if rule.name in saturation.fired):
        yield (
            group,
            optimize(partition.graph, settings.without([group], settings.budget.rounds)).after,
        )


def _priced(plan: Plan, pricer: Pricer) -> list[Priced]:
    sources, found = toolchain_of(pricer.device).sources(plan), []
    for step in plan.steps:
        parts = [pricer.target.breakdown(part, pricer.device) for part in pricer.parts(step)]
        cost = {resource: sum(part[resource] for part in parts) for resource in parts[0]}
        found.append(Priced(step, plan.equations(step.work), cost, sources.get(step.work, "")))
    return found


def _name(node: Node) -> str:
    return node.op.name if isinstance(node.op, ops.Input) else "an earlier part"


def _ops(partition: Partition, best: Extracted) -> list[Vertex]:
    """The ops that an input decides. Each belongs to the first step that stores it or uses it."""
    makers = {buffer: i for i, step in enumerate(best.steps) for buffer in step.work.outputs}
    nodes, step_of, seen = partition.graph.nodes, dict[Node, int](), set(partition.graph.inputs)
    for stored in (node for node in nodes if best.of_node[node] in makers):
        own = postorder([stored], lambda node: node.operands, seen)
        step_of |= dict.fromkeys(own, makers[best.of_node[stored]])
    place: dict[Node, int] = {}
    boxes: list[Vertex] = []
    for node in nodes:
        reads = [place[x] for x in node.operands if x in place]
        if reads or isinstance(node.op, ops.Input):
            place[node] = len(boxes)
            is_view = isinstance(node.op, ops.View | ops.Reshape)
            op = type(node.op).__name__.lower() if is_view else str(node.op)
            label = op if reads else _name(partition.whole[node])
            boxes.append(Vertex([f"{label}  {node.type}"], reads, step_of.get(node)))
    return boxes


def _steps(plan: Plan, names: list[str]) -> list[Vertex]:
    boxes = [Vertex([f"in{i}: {name}"], [], None) for i, name in enumerate(names)]
    writers: dict[Buffer, list[int]] = {buffer: [i] for i, buffer in enumerate(plan.inputs)}
    for number, step in enumerate(plan.steps):
        reads = [i for buffer in step.work.inputs for i in writers.get(buffer, ())]
        for buffer in step.work.outputs:
            writers.setdefault(buffer, []).append(len(boxes))
        counts = Counter(_op_names(step))
        listed = ", ".join(
            f"{n}\N{NO-BREAK SPACE}{op}" if n > 1 else op for op, n in counts.items()
        )
        head = f"{number}: {step.kind}, {step.predicted_us:,.1f} µs"
        boxes.append(Vertex([head, *textwrap.wrap(listed, MAX_CHARACTERS)], reads, number))
    return boxes


def _op_names(step: Step) -> Iterator[str]:
    if isinstance(step.work, Call):
        yield step.work.op.name if isinstance(step.work.op, ops.Foreign) else str(step.work.op)
    for scalar in (scalar for kernel, _ in step.segments for scalar in kernel.scalars):
        if isinstance(scalar, Apply):
            yield str(scalar.op)
        elif isinstance(scalar, RowReduce | GroupReduce):
            yield f"reduce\N{NO-BREAK SPACE}{scalar.kind}"
        elif isinstance(scalar, RowScan):
            yield f"scan\N{NO-BREAK SPACE}{scalar.kind}"
        elif isinstance(scalar, Lookup | Select):
            yield "gather" if isinstance(scalar, Lookup) else "concat"
