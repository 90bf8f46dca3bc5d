"""Reductions move through views and concats, merge, and shed what is constant along their axes."""

from collections.abc import Iterator

from eqsat._core.egraph.rule import Equation, Group, Mark, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import (
    Tensor,
    apply,
    carried_as,
    concat,
    either_order,
    fill,
    like,
    widened,
)
from eqsat._core.index.expressions import strides as dense_strides
from eqsat._core.index.proofs import at_least
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import Axes, Cast, Map, Perm, Reduce
from eqsat._core.ir.reductions import MAX, PROD, SUM, Reduction
from eqsat._core.ir.strides import axis_strides, strided

rule = Group("reductions", Stage.ALGEBRA)

MAX_FLOAT64_POWER = 64


@rule
def reduce_of_transpose(x: Tensor, p: Perm, kind: Reduction, axes: Axes) -> Equation:
    moved = x.reduce(kind, before_transpose(kind, axes, p)).transpose(p)
    return equal(x.transpose(p).reduce(kind, axes), moved)


@rule
def reduce_of_reshape(x: Tensor, shape: Shape, kind: Reduction, axes: Axes) -> Equation:
    y = x.reshape(shape).reduce(kind, axes)
    return equal(y, x.reduce(kind, before_reshape(axes, shape, x.shape)).reshape(y.shape))


@rule(Mark.REORDERING)
def reduce_twice(x: Tensor, kind: Reduction, first: Axes, second: Axes) -> Equation:
    twice = x.reduce(kind, first).reduce(kind, second)
    return equal(twice, x.reduce(kind, union(first, second)), when=folds(kind))


@rule(Mark.REORDERING)
def reduce_nothing(x: Tensor, kind: Reduction, axes: Axes) -> Equation:
    """The sum of a lone -0.0 is 0.0, so the bits may change."""
    y = x.reduce(kind, axes)
    return equal(y, x, when=[y.shape == x.shape, folds(kind)])


@rule
def reduce_before_broadcast(x: Tensor, shape: Shape, kind: Reduction, axes: Axes) -> Equation:
    """Repeats along the kept axes never matter, and max, min, all and any ignore the others too."""
    y = x.broadcast(shape).reduce(kind, axes)
    same = ignores(kind, repeats(axes, x.shape, shape), axes, x.shape)
    return equal(y, x.reduce(kind, axes).broadcast(y.shape), when=same)


def over_repeats(x: Tensor, shape: Shape, kind: Reduction, axes: Axes, repeated: str) -> Equation:
    n = repeats(axes, x.shape, shape)
    wide = widened(x) if kind.is_linear else carried_as(x, fit_for_power(x.dtype, n))
    y, once = x.broadcast(shape).reduce(kind, axes), wide.reduce(kind, axes)
    total = carried_as(apply(repeated, once, like(once, n)), x.dtype)
    return equal(y, total.broadcast(y.shape), when=n > 1)


@rule(Mark.REORDERING)
def sum_of_broadcast(x: Tensor, shape: Shape, axes: Axes) -> Equation:
    return over_repeats(x, shape, SUM, axes, "mul")


@rule(Mark.FINITE)
def product_of_broadcast(x: Tensor, shape: Shape, axes: Axes) -> Equation:
    return over_repeats(x, shape, PROD, axes, "pow")


def sums_of(terms: Tensor, cast: Cast, axes: Axes) -> Iterator[tuple[Tensor, bool]]:
    """The sum as it stands, and behind the cast that widens a 16-bit float, each with its guard."""
    yield terms.reduce(SUM, axes), True
    yield apply(cast, terms).reduce(SUM, axes), widens(cast, terms.dtype)


@rule(Mark.FINITE)
def factor_out_of_sum(
    x: Tensor, f: Tensor, shape: Shape, cast: Cast, axes: Axes
) -> Iterator[Equation]:
    """First sum over the axes that the factor is constant along, then over the others."""
    inner = widened(x).reduce(SUM, constant_along(axes, f.shape, shape))
    factored = (inner * widened(f).broadcast(inner.shape)).reduce(SUM, axes)
    for times in either_order("mul"):
        for y, holds in sums_of(times(x, f.broadcast(shape)), cast, axes):
            yield equal(y, carried_as(factored, y.dtype), when=holds)


@rule(Mark.FINITE)
def scale_out_of_sum(x: Tensor, n: Number, shape: Shape, axes: Axes) -> Iterator[Equation]:
    total = widened(x).reduce(SUM, axes)
    for times in either_order("mul"):
        y = times(x, fill(n, shape)).reduce(SUM, axes)
        # A sum of no terms is 0 under any scale, but 0 times an infinite one is not.
        yield equal(y, carried_as(total * n.value, x.dtype), when=x.size > 0)


@rule
def scale_out_of_extreme(
    op: Map, x: Tensor, n: Number, shape: Shape, kind: Reduction, axes: Axes
) -> Equation:
    """Rounding keeps the order, but a negative scale reverses it, and integers wrap."""
    y = x.reduce(kind, axes)
    scaled = apply(op, x, fill(n, shape)).reduce(kind, axes)
    return equal(scaled, apply(op, y, fill(n, y.shape)), when=keeps_extreme(op, n, kind))


@rule(Mark.REORDERING)
def softmax_by_reciprocal(x: Tensor, axes: Axes) -> Equation:
    """One division for each row. The sum is from 1 to the row's length, so nothing is lost."""
    weights = apply("exp", x - x.reduce(MAX, axes).broadcast(x.shape))
    total = weights.reduce(SUM, axes)
    scaled = weights * apply("reciprocal", total).broadcast(x.shape)
    return equal(weights / total.broadcast(x.shape), scaled, when=x.dtype == x.dtype.compute)


@rule(Mark.REORDERING)
def norm_by_reciprocal(x: Tensor, squares: Tensor, shape: Shape) -> Equation:
    """Likewise: a square root has half of its type's range, so its reciprocal is in range."""
    root = apply("sqrt", squares)
    scaled = x * apply("reciprocal", root).broadcast(shape)
    return equal(x / root.broadcast(shape), scaled, when=x.dtype == x.dtype.compute)


@rule
def reduce_beside_concat(x: Tensor, y: Tensor, axis: int, kind: Reduction, axes: Axes) -> Equation:
    parts = concat(x.reduce(kind, axes), y.reduce(kind, axes), axis)
    return equal(concat(x, y, axis).reduce(kind, axes), parts, when=is_kept(axis, axes))


@rule(Mark.REORDERING)
def reduce_along_concat(x: Tensor, y: Tensor, axis: int, kind: Reduction, axes: Axes) -> Equation:
    parts = apply(merge(kind), widened(x).reduce(kind, axes), widened(y).reduce(kind, axes))
    whole = concat(x, y, axis).reduce(kind, axes)
    return equal(whole, carried_as(parts, x.dtype), when=is_reduced(axis, axes))


@rule(Mark.REORDERING)
def merge_before_reducing(op: Map, x: Tensor, y: Tensor, kind: Reduction, axes: Axes) -> Equation:
    """sum(x) + sum(y) is sum(x + y), and likewise for the other reductions."""
    merged = carried_as(apply(op, widened(x), widened(y)).reduce(kind, axes), x.dtype)
    apart = apply(op, x.reduce(kind, axes), y.reduce(kind, axes))
    holds = [op == merge(kind), x.shape == y.shape, x.shape != apart.shape]
    return equal(apart, merged, when=holds)


def reduced_apart(
    op: Map, x: Tensor, y: Tensor, kind: Reduction, axes: Axes, when: bool
) -> Equation:
    wide = with_room(kind, x.dtype)
    apart = apply(op, *(carried_as(term, wide).reduce(kind, axes) for term in (x, y)))
    whole = apply(op, x, y).reduce(kind, axes)
    return equal(whole, carried_as(apart, x.dtype), when=when)


@rule(Mark.REORDERING, Stage.ONCE)
def merge_after_reducing(op: Map, x: Tensor, y: Tensor, kind: Reduction, axes: Axes) -> Equation:
    """Terms that cancel in x + y would swamp the separate sums, so those are taken in float64."""
    return reduced_apart(op, x, y, kind, axes, when=op == merge(kind))


@rule(Mark.REORDERING)
def reduce_of_outer_merge(
    op: Map, x: Tensor, y: Tensor, shape: Shape, kind: Reduction, axes: Axes
) -> Equation:
    """The same for two broadcasts, early enough for each to shed its repeats."""
    return reduced_apart(
        op, x.broadcast(shape), y.broadcast(shape), kind, axes, when=distributes(kind, op)
    )


@computed
def distributes(kind: Reduction, op: Map) -> bool:
    return not kind.finds_position and (
        op.name == kind.merge or (op.name == "sub" and kind.is_linear)
    )


@computed
def folds(kind: Reduction) -> bool:
    return not kind.finds_position


@computed
def merge(kind: Reduction) -> Map | None:
    return None if kind.finds_position else Map(kind.merge)


@computed
def before_transpose(kind: Reduction, axes: Axes, p: Perm) -> Axes | None:
    """A position counts along the reduced axes in their order, which must then be kept."""
    sources = [p[axis] for axis in axes]
    return None if kind.finds_position and sources != sorted(sources) else tuple(sorted(sources))


@computed
def before_reshape(axes: Axes, shape: Shape, source: Shape) -> Axes | None:
    """The axes of `source` along which the position within a row moves, if none is shared."""
    units = (unit * (axis in axes) for axis, unit in enumerate(dense_strides(shape)))
    steps = axis_strides(strided(0, zip(shape, units, strict=True), source))
    return None if steps is None else tuple(axis for axis, step in enumerate(steps) if step != 0)


@computed
def union(first: Axes, second: Axes) -> Axes:
    return tuple(sorted({*first, *second}))


@computed
def repeats(axes: Axes, old: Shape, new: Shape) -> int | None:
    """How often a broadcast repeats each value within one row, while float32 can count that.

    It must be at least once, since the maximum of no repeats is not that of one.
    """
    n = Reduce(SUM, axes).length(new) // Reduce(SUM, axes).length(old)
    return n if at_least(n, 1) and at_least(2**24, n) else None


@computed
def fit_for_power(dtype: DType, exponent: int) -> DType | None:
    """A power multiplies its base's rounding error by the exponent, so floats need spare digits."""
    if not dtype.is_float:
        return dtype
    return DType.F64 if dtype is not DType.F64 or at_least(MAX_FLOAT64_POWER, exponent) else None


@computed
def ignores(kind: Reduction, repeats: int, axes: Axes, source: Shape) -> bool:
    if kind.finds_position:
        return repeats == 1 or Reduce(kind, axes).length(source) == 1
    return repeats == 1 or kind.is_idempotent


@computed
def widens(cast: Cast, dtype: DType) -> bool:
    return dtype.is_half and cast.dtype is dtype.compute


@computed
def constant_along(axes: Axes, old: Shape, new: Shape) -> Axes | None:
    return tuple(axis for axis in axes if old[axis] != new[axis]) or None


@computed
def keeps_extreme(op: Map, n: Number, kind: Reduction) -> bool:
    scales = op.name in ("mul", "div") and n.dtype.is_float and 0 < n.value < float("inf")
    return scales and kind.selects


@computed
def is_kept(axis: int, axes: Axes) -> bool:
    return axis not in axes


@computed
def is_reduced(axis: int, axes: Axes) -> bool:
    return axis in axes


@computed
def with_room(kind: Reduction, dtype: DType) -> DType | None:
    if not kind.rounds(dtype):
        return dtype
    return DType.F64 if kind.is_linear and dtype is not DType.F64 else None
