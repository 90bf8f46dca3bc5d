"""Leaves a plan only kernels, and products that BLAS takes.

A copy is a kernel. So is a product of integers. One of 16-bit floats is widened, and then rounded.
"""

import itertools
import math
from collections.abc import Iterator

from eqsat._core.cpu.schedule import Loops, Tiling
from eqsat._core.index.expressions import Index, total, unravel, variable
from eqsat._core.ir.dtypes import DType, Number
from eqsat._core.ir.ops import Cast, Map
from eqsat._core.ir.reductions import SUM
from eqsat._core.plan.kernel import Apply, Buffer, Immediate, Kernel, Load, RowReduce, Scalar, Store
from eqsat._core.plan.plan import Copy, Plan, Segment, Step
from eqsat._core.plan.products import Placed, Product
from eqsat.runtime.cpu import blas

POINTS_PER_CHUNK = 1 << 16


def lowered(plan: Plan, lanes: int) -> list[list[Step]]:
    """What each step becomes."""
    touched = (b for step in plan.steps for b in (*step.work.inputs, *step.work.outputs))
    numbers = itertools.count(1 + max((b.number for b in (*touched, *plan.inputs)), default=0))
    steps = []
    for step in plan.steps:
        if isinstance(work := step.work, Copy):
            at = variable("c", work.source.size)
            steps.append([_step(Store(work.target, at, Load(work.source, at)), lanes)])
        elif isinstance(work, Product):
            steps.append([_step(part, lanes) for part in _product(work, numbers)])
        else:
            steps.append([step])
    return steps


def _step(work: Store | Product, lanes: int) -> Step:
    if isinstance(work, Product):
        return Step(work, (), 0, 0.0)
    kernel = Kernel((work,))
    points = kernel.rows * max([1, *(sweep.columns for sweep in kernel.sweeps)])
    vector = Tiling(bool(kernel.reductions), 1, 2 * lanes)
    schedule = Loops(lanes, vector, chunks=max(points // POINTS_PER_CHUNK, 1))
    return Step(kernel, (Segment(kernel, schedule),), 0, 0.0)


def _product(product: Product, numbers: Iterator[int]) -> Iterator[Store | Product]:
    a, _, result = product.tensors
    dtype = result.buffer.dtype
    if not dtype.is_half or not a.shape[-1]:
        tall = product.with_tall_operand() if a.shape[-1] else product
        yield tall if blas.takes(tall) else _as_reduction(product)
        return
    wide = []
    for x in product.tensors:
        is_turned = bool(
            x.lines and x.lines.are_columns
        )  # It is converted in the order that it lies.
        sizes = (n if stride or axis >= len(x.shape) - 2 else 1 for axis, (n, stride) in _axes(x))
        own = x._replace(shape=tuple(sizes)).turned(is_turned)
        buffer = Buffer(next(numbers), DType.F32, math.prod(own.shape))
        wide.append(Placed.dense(buffer, own.shape).turned(is_turned))
        at = variable("c", buffer.size)
        there = _element(own, unravel(at, own.shape))
        if len(wide) < 3:
            yield Store(buffer, at, Apply(Cast(DType.F32), Load(x.buffer, there)))
        else:
            yield from _product(Product(*wide), numbers)
            yield Store(x.buffer, there, Apply(Cast(dtype), Load(buffer, at)))


def _as_reduction(product: Product) -> Store:
    a, b, result = product.tensors
    *batch, i, j = at = unravel(variable("r", math.prod(result.shape)), result.shape)
    k = variable("c", a.shape[-1])
    value: Scalar = Immediate(Number.of(0, result.buffer.dtype))
    if a.shape[-1]:
        factors = (
            Load(a.buffer, _element(a, [*batch, i, k])),
            Load(b.buffer, _element(b, [*batch, k, j])),
        )
        value = RowReduce(SUM, a.shape[-1], Apply(Map("mul"), *factors))
    return Store(result.buffer, _element(result, at), value)


def _axes(x: Placed) -> Iterator[tuple[int, tuple[int, int]]]:
    return enumerate(zip(x.shape, x.strides, strict=True))


def _element(x: Placed, at: list[Index]) -> Index:
    """An axis of size 1 is broadcast."""
    return total(at[axis] * stride for axis, (size, stride) in _axes(x) if size > 1) + x.start
