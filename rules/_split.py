"""Split reductions: a long reduction is a reduction of partial reductions.

The partials are an ordinary tensor, so fusion treats them as it does any other, and they are
combined in a fixed order, with no atomics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.notes import IN_ROWS
from eqsat._core.egraph.rule import Equation, Group, Mark, Stage, equal
from eqsat._core.egraph.symbols import computed, each
from eqsat._core.egraph.terms import (
    Tensor,
    apply,
    both,
    carried_as,
    concat,
    fill,
    iota,
    like,
    load,
    noted,
    store,
    widened,
)
from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.expressions import variable
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.ops import Axes, Perm
from eqsat._core.ir.reductions import MAX, MIN, SUM, Reduction
from eqsat._core.plan.kernel import Sharing
from eqsat._core.support.integers import ceil_div

rule = Group("split", Stage.ONCE)

MAX_ROW_RUNGS = 3


@dataclass(frozen=True)
class Split:
    """After `perm`, a tensor is `[outer, length, inner]`, and `length` is cut into equal parts."""

    perm: Perm
    outer: int
    length: int
    inner: int
    part_length: int

    @property
    def parts(self) -> int:
        return ceil_div(self.length, self.part_length)

    @property
    def whole(self) -> Shape:
        return self.outer, self.length, self.inner

    @property
    def padding(self) -> Shape:
        return self.outer, self.parts * self.part_length - self.length, self.inner

    @property
    def cut(self) -> Shape:
        return self.outer, self.parts, self.part_length, self.inner

    @property
    def one_per_part(self) -> Shape:
        return 1, self.parts, 1, 1

    @property
    def one_per_row(self) -> Shape:
        return self.outer, 1, 1, self.inner

    @property
    def one_per_position(self) -> Shape:
        return 1, self.parts, self.part_length, 1

    @property
    def by_part(self) -> Access:
        """Where the partial lies that an element of `[length, inner]` goes into."""
        r, c = variable("r", self.length), variable("c", self.inner)
        return r // self.part_length * self.inner + c

    @property
    def is_ragged(self) -> bool:
        return self.length % self.part_length != 0


AMONG_PARTS, WITHIN_PART = (1,), (2,)


def in_parts(x: Tensor, kind: Reduction, split: Split) -> Tensor:
    """`x` cut into parts, the last one padded with the identity. 16-bit floats become float32."""
    wide = widened(x).transpose(split.perm).reshape(split.whole)
    return concat(wide, fill(identity(kind, wide.dtype), split.padding), 1).reshape(split.cut)


def in_two_steps(x: Tensor, kind: Reduction, axes: Axes, factors: Factors, when: bool) -> Equation:
    whole = x.reduce(kind, axes)
    partials = in_parts(x, kind, each(splits(x.shape, axes, factors))).reduce(kind, WITHIN_PART)
    combined = partials.reduce(kind, AMONG_PARTS)
    return equal(whole, carried_as(combined.reshape(whole.shape), x.dtype), when=when)


@rule(Mark.REORDERING)
def split_rounding(x: Tensor, kind: Reduction, axes: Axes, factors: Factors) -> Equation:
    """Sums and products of floats."""
    return in_two_steps(x, kind, axes, factors, when=kind.rounds(x.dtype))


@rule
def split_exact(x: Tensor, kind: Reduction, axes: Axes, factors: Factors) -> Equation:
    """Max, min, all and any, and sums and products of integers."""
    return in_two_steps(x, kind, axes, factors, when=folds_exactly(kind, x.dtype))


@rule
def split_position(x: Tensor, kind: Reduction, axes: Axes, factors: Factors) -> Equation:
    """Argmax and argmin: the position within the first of the best parts."""
    whole, split = x.reduce(kind, axes), each(splits(x.shape, axes, factors))
    parts, number = in_parts(x, kind, split), iota(split.one_per_part)
    best = parts.reduce(extreme(kind), WITHIN_PART)
    winner = best.reduce(kind, AMONG_PARTS).broadcast(best.shape)
    wins = apply("equal", number.broadcast(best.shape), winner)
    positions = (number * split.part_length).broadcast(best.shape) + parts.reduce(kind, WITHIN_PART)
    found = apply("where", wins, positions, like(positions, 0)).reduce(SUM, AMONG_PARTS)
    return equal(whole, found.reshape(whole.shape), when=kind.finds_position)


@rule(Mark.REORDERING)
def split_beside_rows(
    x: Tensor, kind: Reduction, axes: Axes, a: Access, factors: Factors
) -> Equation:
    """A column reduction's partials can come from a kernel that walks the tensor's rows."""
    whole, split = x.reduce(kind, axes), each(splits_of_rows(x.shape, axes, a, factors))
    partials = in_parts(x, kind, split).reduce(kind, WITHIN_PART)
    folded = store(load(widened(x), a), split.by_part, partials, folding(kind, split))
    combined = both(partials, folded).reduce(kind, AMONG_PARTS).reshape(whole.shape)
    return equal(whole, carried_as(combined, x.dtype), given=noted(x, IN_ROWS, a))


def finite(x: Tensor) -> Tensor:
    """0 in place of an infinity or a NaN."""
    return apply("where", apply("less", apply("abs", x), like(x, math.inf)), x, like(x, 0))


def for_each_part(statistic: Tensor, split: Split, shape: Shape) -> Tensor:
    return widened(statistic).reshape(split.one_per_row).broadcast(shape)


@rule(Mark.REORDERING)
def split_softmax(x: Tensor, axes: Axes, factors: Factors) -> Iterator[Equation]:
    """Σ exp(x - m) is Σ sₚ·exp(mₚ - m), where each part's sₚ needs only its own maximum mₚ.

    A part that is masked throughout is shifted by 0, since -inf less -inf is NaN.
    """
    split, top = each(splits(x.shape, axes, factors)), x.reduce(MAX, axes)
    parts = in_parts(x, MAX, split)
    tops = parts.reduce(MAX, WITHIN_PART)
    sums = apply("exp", parts - finite(tops).broadcast(parts.shape)).reduce(SUM, WITHIN_PART)
    for shift in top, finite(top):  # Those of softmax and of logsumexp.
        whole = apply("exp", x - shift.broadcast(x.shape)).reduce(SUM, axes)
        rescaled = sums * apply("exp", tops - for_each_part(shift, split, tops.shape))
        total = rescaled.reduce(SUM, AMONG_PARTS).reshape(whole.shape)
        yield equal(whole, carried_as(total, x.dtype))


@rule(Mark.REORDERING)
def split_variance(x: Tensor, axes: Axes, factors: Factors) -> Iterator[Equation]:
    """Σ (x - μ)² comes from each part's deviations d = x - μₚ around its own mean."""
    for is_half in False, True:
        wide = widened if is_half else lambda y: y
        mean = wide(x).reduce(SUM, axes) / length(x.shape, axes)
        mean = carried_as(mean, x.dtype) if is_half else mean
        deviation = x - mean.broadcast(x.shape)
        whole = wide(deviation * deviation).reduce(SUM, axes)
        for is_ragged in False, True:
            split = each(only(splits(x.shape, axes, factors), is_ragged))
            total = squares_by_parts(x, mean, split, is_ragged).reshape(whole.shape)
            yield equal(whole, total, when=[x.dtype.is_float, x.dtype.is_half == is_half])


def squares_by_parts(x: Tensor, mean: Tensor, split: Split, is_ragged: bool) -> Tensor:
    """With g = μₚ - μ, a part gives Σ d² + nₚ·g² + 2g·Σ d.

    The last term would be 0 if μₚ were exact. Without it, data far from 0 loses digits.
    """
    parts = in_parts(x, SUM, split)
    sums = parts.reduce(SUM, WITHIN_PART)
    counts = like(sums, split.part_length)
    if is_ragged:
        left = split.length - iota(split.one_per_part) * split.part_length
        counts = apply("min", counts, left.cast(sums.dtype).broadcast(sums.shape))
    d = parts - (sums / counts).broadcast(parts.shape)
    if is_ragged:
        at = iota(split.one_per_position)
        is_data = apply("less", at, like(at, split.length)).broadcast(d.shape)
        d = apply("where", is_data, d, like(d, 0))
    squares, drift = (d * d).reduce(SUM, WITHIN_PART), d.reduce(SUM, WITHIN_PART)
    gap = finite(sums / counts) - for_each_part(mean, split, sums.shape)
    return (squares + counts * gap * gap + finite(gap * drift * 2)).reduce(SUM, AMONG_PARTS)


@computed
def splits(shape: Shape, axes: Axes, factors: Factors) -> list[Split]:
    trailing = range(max(axes, default=-1) + 1, len(shape))
    leading = [axis for axis in range(trailing.start) if axis not in axes]
    outer, length, inner = (math.prod(shape[a] for a in part) for part in (leading, axes, trailing))
    rows = outer * ceil_div(inner, factors.columns_per_task)
    rungs = [n for n in factors.ladder if n * factors.min_part <= length]
    rungs = [n for n in rungs if n * rows <= factors.max_partials]
    if not rungs and length > 2 * factors.held_part:
        rungs = [ceil_div(length, factors.held_part)]
    perm = (*leading, *axes, *trailing)
    lengths = [part_length(length, n, factors.alignment) for n in rungs[-factors.max_rungs :]]
    return [Split(perm, outer, length, inner, part) for part in lengths]


@computed
def splits_of_rows(shape: Shape, axes: Axes, a: Access, factors: Factors) -> list[Split]:
    """None unless the rows of `a` are just what is reduced, in order."""
    length, inner = access.rows(a), access.columns(a)
    leading = all(
        size == 1 or axis in axes for axis, size in enumerate(shape[: max(axes, default=0)])
    )
    if (
        not leading
        or length != math.prod(shape[axis] for axis in axes)
        or not 1 < inner <= factors.max_folded_columns
    ):
        return []
    if a is not access.in_rows((length, inner), [1]):
        return []
    rungs = [n for n in factors.row_ladder if n * factors.min_owned_rows <= length]
    lengths = [ceil_div(length, n) for n in rungs[-MAX_ROW_RUNGS:]]
    return [Split(tuple(range(len(shape))), 1, length, inner, rows) for rows in lengths]


@computed
def folding(kind: Reduction, split: Split) -> Sharing | None:
    return None if kind.finds_position else Sharing(rows=split.part_length, fold=kind)


def part_length(length: int, parts: int, alignment: int) -> int:
    """For about that many parts: a length that needs no padding if there is one, and aligned."""
    unit = math.gcd(length, alignment)
    exact = (length // n for n in range(parts, 2 * parts) if length % (n * unit) == 0)
    return next(exact, ceil_div(length, parts * alignment) * alignment)


@computed
def folds_exactly(kind: Reduction, dtype: DType) -> bool:
    return not kind.rounds(dtype) and not kind.finds_position


@computed
def extreme(kind: Reduction) -> Reduction:
    return MAX if kind.merge == MAX.merge else MIN


identity = computed(Reduction.identity)


@computed
def length(shape: Shape, axes: Axes) -> int:
    return math.prod(shape[axis] for axis in axes)


@computed
def only(options: list[Split], is_ragged: bool) -> list[Split]:
    return [split for split in options if split.is_ragged == is_ragged]
