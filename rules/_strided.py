"""Chains of views, and gathers that are views.

A strided view is the normal form of all of them. Views become one, strided views compose, and the
result is written again in the fewest plain views. So no rule is needed for each pair of views.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from eqsat._core.egraph.analysis import COMPOSED
from eqsat._core.egraph.rule import Equation, Group, MatchLimit, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, concat, constant, fill, having, strided
from eqsat._core.index import access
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
    View,
)
from eqsat._core.ir.ranges import whole
from eqsat.rules._views import shortcuts

rule = Group("views", Stage.SIMPLIFY)

JOINS_PER_SHAPE = 8
MAX_JOINED_AXIS = 1 << 16  # The positions along a concat's axis are listed to find their pattern.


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


def _as_strided(view: View, source: Shape, result: Shape) -> Strided | None:
    return strides.of_index(access.through_view(view, source, result, access.flat(result)), result)


as_strided = computed(_as_strided)
as_view_chain = computed(strides.as_view_chain)


@computed
def gathered(op: Gather, source: Shape, positions: Array, result: Shape) -> Strided | None:
    size, inner = source[op.axis], math.prod(source[op.axis + 1 :])
    outer, flat = math.prod(source[: op.axis]), positions.reshape(-1).astype(np.int64)
    low, high = int(flat.min()), int(flat.max())
    if low < -size or high >= size or (is_open(size) and low < 0 <= high):
        return None
    repeats = math.prod(result) // (outer * len(flat) * inner)  # A fill gives its value once.
    if (picks := strides.runs_of(flat if is_open(size) else flat % size)) is None:
        return None
    start, along = int(flat[0]) + size * bool(flat[0] < 0), [(n, k * inner) for n, k in picks]
    runs = [(outer, size * inner), (repeats, 0), *along, (inner, 1)]
    return strides.strided(start * inner, runs, result)


@computed
def reshaped(view: Strided, shape: Shape) -> Strided:
    return Strided(view.start, view.runs, shape)


@computed
def both(first: Strided, second: Strided) -> Strided | None:
    read = first.flat_source(second.flat_source(access.flat(second.shape)))
    return strides.of_index(read, second.shape)


@computed
def within(view: Strided, axis: int, first: Shape, second: Shape, side: int) -> Strided | None:
    """The view as one of a concat's operand alone, if it reads nothing of the other."""
    fork = access.through_concat(axis, first, second, view.flat_source(access.flat(view.shape)))
    if fork.reads_first if side else fork.reads_second:
        return None
    return strides.of_index(fork.second if side else fork.first, view.shape)


@computed
def joined(v: Strided, w: Strided, axis: int) -> Strided | None:
    before, after, size = v.shape[:axis], v.shape[axis + 1 :], v.shape[axis] + w.shape[axis]
    sides, parts = set(), []
    for view in (v, w):
        cut = strides.by_axis(view.runs, (math.prod(before), view.shape[axis], math.prod(after)))
        if cut is None:
            return None
        sides.add((cut[0], cut[2]))
        parts.append(Strided(view.start, cut[1], (view.shape[axis],)))
    along = _in_succession(*parts)
    if len(sides) > 1 or along is None:
        return None
    ((outer, inner),) = sides
    return strides.strided(v.start, (*outer, *along, *inner), (*before, size, *after))


def _in_succession(v: Strided, w: Strided) -> Runs | None:
    """The runs that read what one flat view does, and then what another does."""
    if is_open(v.start, w.start, *itertools.chain(*v.runs, *w.runs)):
        return ((2, w.start - v.start), *v.runs) if v.runs == w.runs else None
    if v.shape[0] + w.shape[0] > MAX_JOINED_AXIS:
        return None
    return strides.runs_of(np.concatenate([v.positions(), w.positions()]))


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
