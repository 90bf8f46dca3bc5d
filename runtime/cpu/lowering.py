"""Leaves a plan only kernels, and products for BLAS or for packed panels.

A copy is a kernel. So is a product of integers. One of 16-bit floats is widened, and then rounded.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from eqsat._core.cpu.nest import longest
from eqsat._core.cpu.schedule import Loops, Tiling
from eqsat._core.index.expressions import Index, total, unravel, variable
from eqsat._core.ir.dtypes import DType, Number
from eqsat._core.ir.ops import Cast, Map
from eqsat._core.ir.reductions import SUM
from eqsat._core.plan.kernel import Apply, Buffer, Immediate, Kernel, Load, RowReduce, Scalar, Store
from eqsat._core.plan.plan import Copy, Plan, Segment, Step
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat._core.substitution import Substitution
from eqsat.runtime.cpu import blas, panels

POINTS_PER_CHUNK = 1 << 16


def lowered(plan: Plan, lanes: int, sampled: Substitution) -> list[list[Step]]:
    """What each step becomes. New kernels are scheduled for the `sampled` sizes."""
    touched = (b for step in plan.steps for b in (*step.work.inputs, *step.work.outputs))
    numbers = itertools.count(1 + max((b.number for b in (*touched, *plan.inputs)), default=0))
    steps, weights = [], _weights(plan)
    for step in plan.steps:
        if isinstance(work := step.work, Copy):
            at = variable("c", work.source.size)
            steps.append([_step(Store(work.target, at, Load(work.source, at)), lanes, sampled)])
        elif isinstance(work, Gemm):
            steps.append([_step(part, lanes, sampled) for part in _product(work, weights, numbers)])
        else:
            steps.append([step])
    return steps


def _step(work: Store | Gemm, lanes: int, sampled: Substitution) -> Step:
    if isinstance(work, Gemm):
        return Step(work, (), 0, 0.0)
    kernel = Kernel((work,))
    points = sampled(kernel.rows * longest(kernel))
    vector = Tiling(bool(kernel.reductions), 1, 2 * lanes)
    schedule = Loops(lanes, vector, chunks=max(points // POINTS_PER_CHUNK, 1))
    return Step(kernel, (Segment(kernel, schedule),), 0, 0.0)


def _weights(plan: Plan) -> set[Buffer]:
    """The constants that may be packed into panels."""
    products = (step.work for step in plan.steps if isinstance(step.work, Gemm))
    found = list(dict.fromkeys(x.b.buffer for x in products if x.b.buffer in plan.constants))
    sizes = itertools.accumulate(x.size * x.dtype.compute.itemsize for x in found)
    return {x for x, size in zip(found, sizes, strict=True) if size <= panels.MAX_PACKED_BYTES}


def _product(product: Gemm, weights: set[Buffer], numbers: Iterator[int]) -> Iterator[Store | Gemm]:
    a, b, result = product.tensors
    if not a.shape[-1]:
        yield _as_reduction(product)
    elif not a.buffer.dtype.is_half:
        yield _native(product, weights) or _as_reduction(product)
    else:
        wide_a, wide_b, wide_result = (_Widened.of(x, next(numbers)) for x in product.tensors)
        sums = wide_result.copy if result.buffer.dtype.is_half else result
        yield wide_a.filling()
        if found := _native(Gemm(wide_a.copy, b, sums), weights):
            yield found
        else:
            yield wide_b.filling()
            yield from _product(Gemm(wide_a.copy, wide_b.copy, sums), weights, numbers)
        if sums is not result:
            yield wide_result.rounding()


def _native(product: Gemm, weights: set[Buffer]) -> Gemm | None:
    tall = product.with_tall_operand()
    if tall.b.buffer in weights and panels.takes(tall):
        return panels.PanelGemm(*tall.tensors)
    return tall if blas.takes(tall) else None


class _Widened(NamedTuple):
    """A dense float32 copy of 16-bit matrices, which lies in the same order."""

    copy: MatrixView
    original: Buffer
    at: Index  # In the copy,
    there: Index  # and in the original.

    @staticmethod
    def of(x: MatrixView, number: int) -> "_Widened":
        is_transposed = bool(x.lines and x.lines.are_columns)
        sizes = (n if stride or axis >= len(x.shape) - 2 else 1 for axis, (n, stride) in _axes(x))
        own = x._replace(shape=tuple(sizes)).transposed(is_transposed)
        buffer = Buffer(number, DType.F32, math.prod(own.shape))
        copy, at = (
            MatrixView.dense(buffer, own.shape).transposed(is_transposed),
            variable("c", buffer.size),
        )
        return _Widened(copy, x.buffer, at, _element(own, unravel(at, own.shape)))

    def filling(self) -> Store:
        value = Apply(Cast(DType.F32), Load(self.original, self.there))
        return Store(self.copy.buffer, self.at, value)

    def rounding(self) -> Store:
        value = Apply(Cast(self.original.dtype), Load(self.copy.buffer, self.at))
        return Store(self.original, self.there, value)


def _as_reduction(product: Gemm) -> Store:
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


def _axes(x: MatrixView) -> Iterator[tuple[int, tuple[int, int]]]:
    return enumerate(zip(x.shape, x.strides, strict=True))


def _element(x: MatrixView, at: list[Index]) -> Index:
    """An axis of size 1 is broadcast."""
    return (
        total(at[axis] * stride for axis, (size, stride) in _axes(x) if size not in (0, 1))
        + x.start
    )
