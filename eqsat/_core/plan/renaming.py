"""A step on other buffers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, Self, TypeAlias, runtime_checkable

from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup, Scalar, with_operands
from eqsat._core.plan.plan import Bundle, Segment, Step
from eqsat._core.plan.products import Product

Renaming: TypeAlias = Callable[[Buffer], Buffer]


@runtime_checkable
class Renamable(Protocol):
    """A schedule that mentions buffers."""

    def renamed(self, new: Renaming) -> Self: ...


def renamed(step: Step, new: Renaming) -> Step:
    """Of a kernel, a launch of several, or a library call."""
    if isinstance(step.work, Product):
        tensors = (x._replace(buffer=new(x.buffer)) for x in step.work.tensors)
        return replace(step, work=Product(*tensors))
    segments = tuple(_segment(segment, new) for segment in step.segments)
    kernels = tuple(kernel for kernel, _ in segments)
    bundle = Bundle(kernels[:-1], kernels[-1]) if step.finisher else Bundle(kernels)
    return replace(step, work=bundle if len(kernels) > 1 else kernels[0], segments=segments)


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
