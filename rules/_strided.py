"""Chains of views, and gathers that are views.

A strided view is the normal form of all of them. Views become one, strided views compose, and the
result is written again in the fewest plain views. So no rule is needed for each pair of views.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from eqsat._core.egraph.analysis import COMPOSED
from eqsat._core.egraph.rule import Equation, Group, MatchLimit, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, concat, constant, fill, having, strided
from eqsat._core.index.expressions import strides as dense_strides
from eqsat._core.index.sizes import is_open, magnitude
from eqsat._core.ir import strides
from eqsat._core.ir.dtypes import Array, Number, Shape
from eqsat._core.ir.ops import (
    Broadcast,
    Constant,
    Gather,
    Perm,
    Ranges,
    Runs,
    Slice,
    Strided,
    Transpose,
)
from eqsat._core.ir.ranges import whole
from eqsat.rules._views import shortcuts

rule = Group("views", Stage.SIMPLIFY)

JOINS_PER_SHAPE = 8
MAX_JOINED_AXIS = 1 << 16  # A longer concat is left to the other rules.


def composed(x: Tensor, view: Strided) -> Tensor:
    return having(strided(x, view), COMPOSED)


@rule
def view_is_strided(x: Tensor, view: Transpose | Slice | Broadcast) -> Equation:
    y = apply(view, x)
    return equal(y, strided(x, as_strided(view, x.shape, y.shape)))


@rule
def gather_is_strided(
    x: Tensor, op: Gather, data: Constant, n: Number, shape: Shape
) -> Iterator[Equation]:
    """Every position is checked. That they repeat in blocks does not make them an upsample."""
    for positions, values in (constant(data), data.value), (fill(n, shape), n.array):
        y = apply(op, x, positions)
        yield equal(y, composed(x, gathered(op, x.shape, values, y.shape)))


@rule
def strided_through_reshape(x: Tensor, view: Strided, shape: Shape) -> Iterator[Equation]:
    yield equal(strided(x.reshape(shape), view), strided(x, view))
    yield equal(strided(x, view).reshape(shape), strided(x, reshaped(view, shape)))


@rule
def strided_twice(x: Tensor, first: Strided, second: Strided) -> Equation:
    twice = strided(strided(x, first), second)
    return equal(twice, composed(x, both(first, second)), at_most=shortcuts(second.shape))


@rule
def strided_within_concat(x: Tensor, y: Tensor, axis: int, view: Strided) -> Iterator[Equation]:
    limit = shortcuts(x.shape, y.shape, view.shape)
    for side, operand in enumerate((x, y)):
        own = within(view, axis, x.shape, y.shape, side)
        yield equal(strided(concat(x, y, axis), view), composed(operand, own), at_most=limit)


@rule
def concat_is_strided(
    x: Tensor, v: Strided, w: Strided, rest: Tensor, axis: int
) -> Iterator[Equation]:
    """As when strided slices, joined, amount to a permutation.

    Where `x` repeats its elements, many views of it are equal, and they would join in every way.
    """
    first, second, pair = strided(x, v), strided(x, w), composed(x, joined(v, w, axis))
    limit = MatchLimit(JOINS_PER_SHAPE, per=(x.size, pair.shape))
    yield equal(concat(first, second, axis), pair, at_most=limit)
    yield equal(
        concat(first, concat(second, rest, axis), axis), concat(pair, rest, axis), at_most=limit
    )


@rule
def strided_is_one_view(x: Tensor, view: Strided) -> Iterator[Equation]:
    y = strided(x, view)
    yield equal(y, x.reshape(y.shape), when=is_reshape(view, x.shape))
    yield equal(y, x.broadcast(y.shape), when=is_broadcast(view, x.shape))
    yield equal(y, x.transpose(as_perm(view, x.shape)))
    yield equal(y, x.slice(as_ranges(view, x.shape)))


@rule(stage=Stage.GROW)
def strided_is_views(x: Tensor, view: Strided) -> Equation:
    """The steps that do nothing vanish by the other rules."""
    y, how = composed(x, view), as_view_chain(view, x.shape)
    moved = x.reshape(how.grid).slice(how.ranges).transpose(how.perm)
    return equal(y, moved.reshape(how.thin).broadcast(how.wide).reshape(y.shape))


def _as_strided(view: Transpose | Slice | Broadcast, source: Shape, result: Shape) -> Strided:
    start, units = 0, dense_strides(source)
    match view:
        case Transpose(perm):
            steps = [units[axis] for axis in perm]
        case Slice(ranges):
            start = sum(taken.start * unit for taken, unit in zip(ranges, units, strict=True))
            steps = [taken.step * unit for taken, unit in zip(ranges, units, strict=True)]
        case Broadcast():
            steps = [unit * (size != 1) for size, unit in zip(source, units, strict=True)]
    return strides.strided(start, zip(result, steps, strict=True), result)


as_strided = computed(_as_strided)
as_view_chain = computed(strides.as_view_chain)


@computed
def gathered(op: Gather, source: Shape, positions: Array, result: Shape) -> Strided | None:
    size, inner = source[op.axis], math.prod(source[op.axis + 1 :])
    outer, flat = math.prod(source[: op.axis]), positions.reshape(-1).astype(np.int64)
    low, high = flat.min().item(), flat.max().item()
    if low < -size or high >= size or (is_open(size) and low < 0 <= high):
        return None
    repeats = math.prod(result) // (outer * flat.size * inner)  # A fill gives its value once.
    places = flat if is_open(size) else flat + (flat < 0) * size
    if (picks := strides.runs_of(places)) is None:
        return None
    first, along = places.item(0), [(n, k * inner) for n, k in picks]
    start = first + size * (first < 0)
    runs = [(outer, size * inner), (repeats, 0), *along, (inner, 1)]
    return strides.strided(start * inner, runs, result)


@computed
def reshaped(view: Strided, shape: Shape) -> Strided:
    return Strided(view.start, view.runs, shape)


@computed
def both(first: Strided, second: Strided) -> Strided | None:
    counts, units = zip(*first.runs or [(1, 0)], strict=True)
    walk = strides.walk(second, counts)
    if not all(walk.stays(axis, 0, counts[axis]) for axis in range(1, len(counts))):
        return None
    return walk.reading(first.start, units, second.shape)


@computed
def within(view: Strided, axis: int, first: Shape, second: Shape, side: int) -> Strided | None:
    """The view as one of a concat's operand alone, if it reads nothing of the other."""
    if not (first[axis] and second[axis]):
        return view if (first, second)[side][axis] else None
    widths = math.prod(first[axis:]), math.prod(second[axis:])
    walk, start = strides.walk(view, (math.prod(first[:axis]), sum(widths))), widths[0] * side
    if not walk.stays(1, start, start + widths[side]):
        return None
    return walk.reading(-start, (widths[side], 1), view.shape)


@computed
def joined(v: Strided, w: Strided, axis: int) -> Strided | None:
    before, after, size = v.shape[:axis], v.shape[axis + 1 :], v.shape[axis] + w.shape[axis]
    sides, parts = [], []
    for view in (v, w):
        cut = strides.by_axis(view.runs, (math.prod(before), view.shape[axis], math.prod(after)))
        if cut is None:
            return None
        sides.append((cut[0], cut[2]))
        parts.append(Strided(view.start, cut[1], (view.shape[axis],)))
    if sides[0] != sides[1] or (along := _in_succession(*parts)) is None:
        return None
    outer, inner = sides[0]
    return strides.strided(v.start, (*outer, *along, *inner), (*before, size, *after))


def _in_succession(v: Strided, w: Strided) -> Runs | None:
    """The runs that read what one flat view does, and then what another does.

    Each must be a whole number of passes of the result's outermost run: one, or several.
    """
    gap, is_known = w.start - v.start, not is_open(v.start, w.start, *chain(*v.runs, *w.runs))
    if is_known and v.shape[0] + w.shape[0] > MAX_JOINED_AXIS:
        return None
    if v.runs == w.runs:
        return (2, gap), *v.runs
    longer = max(v.runs, w.runs, key=len)
    stride, inner = longer[0][1], longer[1:]
    n, m = (_passes(view.runs, stride, inner) for view in (v, w))
    return ((n + m, stride), *inner) if is_known and n and m and gap == n * stride else None


def _passes(runs: Runs, stride: int, inner: Runs) -> int | None:
    """How often `runs` goes through `inner`, if it does nothing else and moves on by `stride`."""
    if len(runs) > len(inner):
        return runs[0][0] if runs[0][1] == stride and runs[1:] == inner else None
    return 1 if runs == inner else None


@computed
def is_reshape(view: Strided, source: Shape) -> bool:
    return view == strides.strided(0, [(math.prod(source), 1)], view.shape)


@computed
def is_broadcast(view: Strided, source: Shape) -> bool:
    pairs = zip(source, view.shape, strict=False)
    fits = len(source) == len(view.shape) and all(old in (1, new) for old, new in pairs)
    return (
        fits
        and source != view.shape
        and view == _as_strided(Broadcast(view.shape), source, view.shape)
    )


@computed
def as_perm(view: Strided, source: Shape) -> Perm | None:
    own = [unit * (size != 1) for unit, size in zip(dense_strides(source), source, strict=True)]
    wanted = strides.axis_strides(view)
    if wanted is None or sorted(wanted, key=magnitude) != sorted(own, key=magnitude):
        return None
    unit_axes = (axis for axis, stride in enumerate(own) if stride == 0)
    perm = tuple(next(unit_axes) if stride == 0 else own.index(stride) for stride in wanted)
    fits = tuple(source[axis] for axis in perm) == view.shape and view.start == 0
    return perm if fits and len(view.runs) > 1 else None


@computed
def as_ranges(view: Strided, source: Shape) -> Ranges | None:
    wanted = strides.axis_strides(view)
    if wanted is None or len(wanted) != len(source):
        return None
    corner, ranges = strides.coordinates(view.start, source), []
    for size, unit, start, count, stride in zip(
        source, dense_strides(source), corner, view.shape, wanted, strict=True
    ):
        taken = strides.range_along(size, unit, start, count, unit if count == 1 else stride)
        if taken is None:
            return None
        ranges.append(taken)
    return tuple(ranges) if tuple(ranges) != whole(source) else None
