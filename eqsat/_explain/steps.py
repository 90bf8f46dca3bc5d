"""What to call the steps of a plan, and which of them are alike."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from eqsat._core.ir import ops
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Apply, Buffer, GroupReduce, Lookup, RowReduce, RowScan, Select
from eqsat._core.plan.plan import Plan, Step
from eqsat._core.plan.products import Gemm
from eqsat._core.plan.renaming import renamed


def step_names(plan: Plan) -> list[str]:
    """Each kind is counted through the whole plan, as `eqsat optimize` counts the kernels."""
    counts, names = Counter[str](), []
    for step in plan.steps:
        names.append(f"{step.kind}{counts[step.kind]}")
        counts[step.kind] += 1
    return names


def anonymous(step: Step) -> Step:
    """On buffers numbered from 0, so that steps which differ only in their buffers are equal."""
    own = (*step.work.inputs, *step.work.outputs)
    plain = {buffer: Buffer(i, buffer.dtype, buffer.size) for i, buffer in enumerate(own)}
    return renamed(step, lambda buffer: plain.get(buffer, buffer))


def alike(plan: Plan, places: Iterable[int]) -> list[list[int]]:
    """These places in the plan, with those of steps that are alike together."""
    found: dict[Hashable, list[int]] = {}
    for place in places:
        found.setdefault(anonymous(plan.steps[place]), []).append(place)
    return list(found.values())


def buffers_of(step: Step) -> Iterator[tuple[str, Buffer]]:
    yield from (("reads", buffer) for buffer in step.work.inputs)
    yield from (("writes", buffer) for buffer in step.work.outputs)


def arithmetic(step: Step) -> str:
    """Such as `2 add, exp, reduce sum`. A line breaks only after a comma."""
    counts = Counter(_op_names(step))
    listed = (f"{count} {op}" if count > 1 else op for op, count in counts.items())
    return ", ".join(x.replace(" ", "\N{NO-BREAK SPACE}") for x in listed) or "moves data"


def _op_names(step: Step) -> Iterator[str]:
    if isinstance(work := step.work, Call):
        yield work.op.name if isinstance(work.op, ops.Foreign) else str(work.op)
    elif isinstance(work, Gemm):
        yield " @ ".join(str(list(x.shape)).replace(" ", "") for x in (work.a, work.b))
    for scalar in (scalar for kernel, _ in step.segments for scalar in kernel.scalars):
        if isinstance(scalar, Apply):
            yield str(scalar.op)
        elif isinstance(scalar, RowReduce | GroupReduce):
            yield f"reduce {scalar.kind}"
        elif isinstance(scalar, RowScan):
            yield f"scan {scalar.kind}"
        elif isinstance(scalar, Lookup | Select):
            yield "gather" if isinstance(scalar, Lookup) else "concat"
