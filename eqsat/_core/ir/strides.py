"""Arithmetic on strided views: finding one, and writing one as plainer views."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from eqsat._core.index import access
from eqsat._core.index.expressions import Index, strides
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import dimensions_in, divides, gcd, if_positive, is_open, magnitude
from eqsat._core.ir.dtypes import Array, Shape
from eqsat._core.ir.ops import Perm, Ranges, Runs, Strided
from eqsat._core.ir.ranges import count_of, positions, whole


def strided(start: int, runs: Iterable[tuple[int, int]], shape: Shape) -> Strided:
    """The view in its fewest runs, so that equal views are equal ops."""
    fewest: list[tuple[int, int]] = []
    for count, stride in runs:
        if not is_open(count) and count < 2:
            continue
        if fewest and fewest[-1][1] == count * stride:
            fewest[-1] = fewest[-1][0] * count, stride
        else:
            fewest.append((count, stride))
    return Strided(start, tuple(fewest), shape)


def of_index(index: Index, shape: Shape) -> Strided | None:
    """The view that reads where `index` does, as `c` runs over `shape`."""
    digits = [(digit, k) for atom, k in index.terms if (digit := access.digit(atom))]
    edges = {edge for d, _ in digits for edge in (d.stride, d.stride * d.base)}
    places = sorted({1, *edges, math.prod(shape)}, key=magnitude, reverse=True)
    steps = list(itertools.pairwise(places))
    is_nested = places[0] == math.prod(shape) and all(divides(b, a) for a, b in steps)
    if len(digits) < len(index.terms) or not is_nested:
        return None

    def stride(place: int) -> int:
        covering = (
            (d, k)
            for d, k in digits
            if magnitude(d.stride) <= magnitude(place) < magnitude(d.stride * d.base)
        )
        return sum(k * (place // d.stride) for d, k in covering)

    return strided(index.offset, [(outer // inner, stride(inner)) for outer, inner in steps], shape)


def runs_of(places: Array) -> Runs | None:
    """The runs that visit exactly these flat positions in this order, from the first."""
    if (runs := _likely_runs(places)) is None:
        return None
    view = Strided(places.item(0), runs, (math.prod(count for count, _ in runs),))
    return runs if np.array_equal(view.positions(), places) else None


def _likely_runs(places: Array) -> Runs | None:
    """The only runs that could, judging by the first pass through each, and by the last."""
    runs: Runs = ()
    while len(places) > 1:
        steps = places[1:] - places[:-1]
        count, stride = 1 + (int((steps != steps[0]).argmax()) or len(steps)), steps.item(0)
        if len(places) % count or places[-1] - places[-count] != (count - 1) * stride:
            return None
        runs, places = ((count, stride), *runs), places[::count]
    return runs


def by_axis(runs: Runs, shape: Shape) -> list[Runs] | None:
    """The runs that each axis of `shape` takes, if they can be cut at its boundaries."""
    pending = list(runs)
    found: list[Runs] = []
    for size in reversed(shape):
        own: Runs = ()
        while is_open(size) or size > 1:
            if not pending:
                return None
            count, stride = pending.pop()
            taken, other = sorted((count, size), key=magnitude)
            if not divides(taken, other):
                return None
            pending += [(count // taken, stride * taken)] * (count != taken)
            own, size = ((taken, stride), *own), size // taken
        found.append(own)
    return found[::-1]


def axis_strides(view: Strided) -> list[int] | None:
    """A stride for each axis of the result, as in NumPy. An axis of size 1 has 0."""
    axes = by_axis(view.runs, view.shape)
    if axes is None or any(len(runs) > 1 for runs in axes):
        return None
    return [runs[0][1] if runs else 0 for runs in axes]


def coordinates(flat: int, shape: Shape) -> list[int]:
    """Of a position within `shape`."""
    found = []
    for unit in strides(shape):
        at, flat = divmod(flat, unit)
        found.append(at)
    return found


class Walk(NamedTuple):
    """A view's positions as coordinates in some shape, where each run moves along one axis."""

    size: int  # Of that shape.
    corner: list[int]
    moves: list[tuple[int, int, int]]  # For each run its count, its axis, and its step there.

    def stays(self, axis: int, start: int, stop: int) -> bool:
        """Whether the coordinate on `axis` is always from `start` up to `stop`."""
        ends = [self.corner[axis]] * 2
        for count, own, step in self.moves:
            if own == axis:
                ends[at_least(step, 0) or not step <= 0] += (count - 1) * step
        # Where the tensor is empty, nothing is read.
        factors = [each for each in dimensions_in(self.size) if divides(each.size, self.size)]
        margins = ends[0] - start, stop - 1 - ends[1]
        return all(at_least(if_positive(x, factors) if factors else x, 0) for x in margins)

    def reading(self, start: int, units: Sequence[int], shape: Shape) -> Strided:
        """The view that reads `start`, plus each coordinate times its unit."""
        start += sum(at * unit for at, unit in zip(self.corner, units, strict=True))
        return strided(start, [(n, step * units[axis]) for n, axis, step in self.moves], shape)


def walk(view: Strided, shape: Shape) -> Walk:
    """These are the true coordinates only if they stay on each axis but the first."""
    units = strides(shape)
    moves = [move for run in view.runs for move in _moves(*run, units)]
    return Walk(math.prod(shape), coordinates(view.start, shape), moves)


def _moves(count: int, stride: int, units: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """A run that wraps around its axis a whole number of times goes on along the one before."""
    axis = next(axis for axis, unit in enumerate(units) if divides(unit, stride))
    around = units[axis - 1]
    may_wrap = axis and at_least(stride, 0) and divides(stride, around)
    if may_wrap and divides(turn := around // stride, count):
        yield from _moves(count // turn, around, units)
        count = turn
    yield count, axis, stride // units[axis]


def range_along(size: int, unit: int, start: int, count: int, stride: int) -> range | None:
    """A run as positions on an axis whose own stride is `unit`, if it stays on that axis."""
    if not divides(unit, stride) or is_open(step := stride // unit) or not step:
        return None
    last = start + (count - 1) * step
    fits = less(last, size) if step > 0 else at_least(last, 0)
    return positions(start, count, step) if fits else None


class ViewChain(NamedTuple):
    """`x.reshape(grid).slice(ranges).transpose(perm).reshape(thin).broadcast(wide)`."""

    grid: Shape
    ranges: Ranges
    perm: Perm
    thin: Shape
    wide: Shape


def as_view_chain(view: Strided, source: Shape) -> ViewChain | None:
    """The chain with the fewest steps that do anything. Runs that overlap have none."""

    def chain(runs: Runs, reshapes: bool) -> ViewChain | None:
        return _on_grid(_grid(runs, math.prod(source)) if reshapes else source, view.start, runs)

    finer = tuple(itertools.chain(*by_axis(view.runs, view.shape) or [view.runs]))
    ways = itertools.product([finer, view.runs][: 1 + (finer != view.runs)], [False, True])
    return _shortest([partial(chain, *way) for way in ways], source, view.shape)


def _shortest(
    ways: Sequence[Callable[[], ViewChain | None]], source: Shape, result: Shape
) -> ViewChain | None:
    found = [chain for way in ways if (chain := way())]
    return min(found, key=lambda chain: _steps(chain, source, result), default=None)


def _grid(runs: Runs, size: int) -> Shape:
    """A shape with an axis for each run."""
    moving = sorted((abs(stride) for _, stride in runs if stride != 0), key=magnitude, reverse=True)
    edges = [*itertools.accumulate(moving[:-1], gcd, initial=size), 1]
    return tuple(outer // inner for outer, inner in itertools.pairwise(edges))


def _on_grid(grid: Shape, start: int, runs: Runs) -> ViewChain | None:
    units = strides(grid)
    corner = coordinates(start, grid)
    taken: dict[int, range] = {}  # By axis, in the order of the runs.
    for count, stride in runs:
        if stride != 0:
            axis = next(
                i for i, unit in enumerate(units) if magnitude(unit) <= abs(magnitude(stride))
            )
            own = range_along(grid[axis], units[axis], corner[axis], count, stride)
            if own is None or axis in taken:
                return None
            taken[axis] = own
    ranges = tuple(taken.get(axis, positions(at, 1)) for axis, at in enumerate(corner))
    moved = iter(taken)
    perm = tuple(next(moved) if axis in taken else axis for axis in range(len(grid)))
    if all(stride != 0 for _, stride in runs):
        shape = tuple(count_of(ranges[axis]) for axis in perm)
        return ViewChain(grid, ranges, perm, shape, shape)
    thin = tuple(1 if stride == 0 else count for count, stride in runs)
    return ViewChain(grid, ranges, perm, thin, tuple(count for count, _ in runs))


def _steps(chain: ViewChain, source: Shape, result: Shape) -> int:
    grid, ranges, perm, thin, wide = chain
    changes: Sequence[tuple[object, object]] = [
        (source, grid),
        (whole(grid), ranges),
        (tuple(sorted(perm)), perm),
        (tuple(count_of(ranges[axis]) for axis in perm), thin),
        (thin, wide),
        (wide, result),
    ]
    return sum(before != after for before, after in changes)
