"""A step on other buffers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, Self, TypeAlias, runtime_checkable

from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup, Scalar, with_operands
from eqsat._core.plan.plan import Bundle, Copy, Segment, Step, Work
from eqsat._core.plan.products import Gemm

Renaming: TypeAlias = Callable[[Buffer], Buffer]


@runtime_checkable
class Renamable(Protocol):
    """A schedule that mentions buffers."""

    def renamed(self, new: Renaming) -> Self: ...


def renamed(step: Step, new: Renaming) -> Step:
    segments = tuple(_segment(segment, new) for segment in step.segments)
    work = segments[0].kernel if isinstance(step.work, Kernel) else renamed_work(step.work, new)
    return replace(step, work=work, segments=segments)


def renamed_work(work: Work, new: Renaming) -> Work:
    if isinstance(work, Copy):
        return Copy(new(work.source), new(work.target))
    if isinstance(work, Call):
        operands = tuple(x._replace(buffer=new(x.buffer)) for x in work.operands)
        results = tuple(x and x._replace(buffer=new(x.buffer)) for x in work.results)
        return Call(work.op, operands, results)
    if isinstance(work, Bundle):
        last_block = work.last_block and renamed_kernel(work.last_block, new)
        return Bundle(tuple(_part(part, new) for part in work.parts), last_block)
    return _part(work, new)


def _part(work: Kernel | Gemm, new: Renaming) -> Kernel | Gemm:
    if isinstance(work, Kernel):
        return renamed_kernel(work, new)
    return Gemm(*(x._replace(buffer=new(x.buffer)) for x in work.tensors))


def _segment(segment: Segment, new: Renaming) -> Segment:
    kernel, schedule = segment
    if isinstance(schedule, Renamable):
        schedule = schedule.renamed(new)
    return Segment(renamed_kernel(kernel, new), schedule)


def renamed_kernel(kernel: Kernel, new: Renaming) -> Kernel:
    made: dict[Scalar, Scalar] = {}
    for scalar in kernel.scalars:
        operands = [made[operand] for operand in scalar.operands]
        if isinstance(scalar, Load):
            made[scalar] = Load(new(scalar.buffer), scalar.index)
        elif isinstance(scalar, Lookup):
            made[scalar] = Lookup(new(scalar.buffer), scalar.table, *operands)
        else:
            made[scalar] = with_operands(scalar, *operands)
    stores = (replace(s, buffer=new(s.buffer), value=made[s.value]) for s in kernel.stores)
    return Kernel(tuple(stores))


def renumbered(kernel: Kernel) -> Kernel:
    """On buffers numbered from 0, the inputs first, so that kernels which are alike are equal."""
    own = (*kernel.inputs, *kernel.outputs)
    plain = {buffer: Buffer(i, buffer.dtype, buffer.size) for i, buffer in enumerate(own)}
    return renamed_kernel(kernel, plain.__getitem__)
