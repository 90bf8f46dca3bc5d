"""Parts of a kernel's domain. Loops are cut at the seams of concats and rolls, and at ragged ends.

Each part gets code of its own, in which the selects and clamps have simplified away.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from eqsat._core.cpu.axes import MAX_WRAPS, Axis, Threshold, indices_of, threshold
from eqsat._core.index.expressions import Clamp, Index, Variable, total, variable
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import divides, is_open, smaller
from eqsat._core.plan.kernel import Scalar, Select, Store
from eqsat._core.support.dag import postorder
from eqsat._core.support.integers import ceil_div

OPEN_COPIES = 3  # A loop of an open size has about so many bodies.
MAX_OPEN_CUTS = 4  # The prover may never see that such a cut has settled its seam.
MAX_SCALARS = 600  # Summed over the parts of a kernel. Past that, selects and gathers stay.


@dataclass(frozen=True)
class Box:
    """The coordinate on each axis, in terms of loop counters and of what the axis has left."""

    coordinates: tuple[tuple[Axis, Index], ...] = ()
    budget: float = MAX_SCALARS

    def __getitem__(self, axis: Axis) -> Index:
        return dict(self.coordinates)[axis]

    def extended(self, axes: Iterable[Axis]) -> Box:
        return replace(self, coordinates=(*self.coordinates, *((a, a.digit) for a in axes)))

    def extent(self, axis: Axis) -> int:
        return self[axis].sizes.get(axis.name, 1)

    def moved(self, axis: Axis, to: Index) -> Box:
        """With `to` in place of what the axis has left."""
        new = dict(self.coordinates) | {axis: _substituted(self[axis], ((axis.name, to),))}
        return replace(self, coordinates=tuple(new.items()))

    def part(self, axis: Axis, start: int, stop: int) -> Box:
        return self.moved(axis, variable(axis.name, stop - start) + start)

    def place(self, index: Index) -> Index:
        return _substituted(index, self._wholes)

    def side(self, select: Select) -> Threshold:
        of, bound = threshold(select.index)
        return Threshold(self.place(of), bound)

    def operands(self, scalar: Scalar) -> tuple[Scalar, ...]:
        """Those that can matter here."""
        if isinstance(scalar, Select):
            of, bound = edge = self.side(scalar)
            if _is_decided(edge):
                return (scalar.operands[at_least(of.low, bound)],)
        return scalar.operands

    @cached_property
    def _wholes(self) -> tuple[tuple[str, Index], ...]:
        directions = sorted({axis.of for axis, _ in self.coordinates})
        return tuple(
            (of, total(at * axis.stride for axis, at in self.coordinates if axis.of == of))
            for of in directions
        )


@lru_cache(1 << 16)
def _substituted(index: Index, values: tuple[tuple[str, Index], ...]) -> Index:
    return index.substituted(**dict(values))


class Span(NamedTuple):
    """The steps of one loop, in each of which the axis has the same extent left."""

    box: Box
    counter: str
    steps: int


def spans(box: Box, axis: Axis, counter: str, *extents: int, lanes: int = 0) -> Iterator[Span]:
    """Steps of the first extent, and then one for the multiples of each smaller one left.

    Code needs to know its extent, so what is left of an open size takes as many steps of each
    smaller one as it must. If vectors of so many `lanes` lie along the axis, the last is masked.
    """
    start, size = 0, box.extent(axis)
    units = [*extents, lanes] if lanes and is_open(size) else [*extents, 1]
    for number, unit in enumerate(dict.fromkeys(units)):
        whole = (size - start) // unit * unit
        if whole != 0:
            extent = whole if number and not is_open(whole) else unit
            at = variable(counter, whole // extent) * extent + variable(axis.name, extent) + start
            yield Span(box.moved(axis, at), counter, whole // extent)
        start += whole
    if start != size:
        yield _rest(box, axis, counter, start)


def blocks(box: Box, axis: Axis, counter: str, extent: int) -> Iterator[Span]:
    """Steps of that extent, and then one for what is left, however much that is."""
    steps, left = divmod(box.extent(axis), extent)
    if steps != 0:
        at = variable(counter, steps) * extent + variable(axis.name, extent)
        yield Span(box.moved(axis, at), counter, steps)
    if left != 0:
        yield _rest(box, axis, counter, steps * extent)


def _rest(box: Box, axis: Axis, counter: str, start: int) -> Span:
    """One step, unless nothing is left."""
    size = box.extent(axis)
    return Span(box.part(axis, start, size), counter, smaller(size - start, 1))


class Seams:
    """Finds where the code for some values and stores changes along an axis."""

    def __init__(
        self, roots: Sequence[Scalar], stores: Sequence[Store], vector: Axis, group: int = 1
    ) -> None:
        self._roots, self._stores, self._vector, self._group = roots, stores, vector, group

    def pieces(self, box: Box, axis: Axis) -> list[Box]:
        """In order along the axis. A box whose pieces would make too much code stays whole."""
        done: list[tuple[Box, int]] = []
        pending, spent, open_cuts = [box], 0, 0
        while pending:
            piece = pending.pop()
            live, size = postorder(self._roots, piece.operands), piece.extent(axis)
            unit = self._group if axis.name == "c1" else 1
            cuts = (cut for edge in self._edges(piece, live) for cut in _cuts(edge, axis, size))
            inside = (cut for cut in cuts if _is_inside(cut, size) and divides(unit, cut))
            if (cut := next(inside, None)) is not None and open_cuts < MAX_OPEN_CUTS:
                open_cuts += is_open(cut, size)
                pending.append(piece.part(axis, cut, size))
                pending.append(piece.part(axis, 0, cut))
            elif (spent := spent + len(live) * (OPEN_COPIES if is_open(size) else 1)) > box.budget:
                return [box]
            else:
                done.append((piece, len(live)))
        return [replace(piece, budget=box.budget * own / max(spent, 1)) for piece, own in done]

    def _edges(self, box: Box, live: Sequence[Scalar]) -> Iterator[Threshold]:
        """Those of the selects first, since they make clamps vanish."""
        sides = [box.side(s) for s in live if isinstance(s, Select) and len(box.operands(s)) > 1]
        yield from sides
        in_sides = {atom for side in sides for atom in side.of.atoms}
        for index in indices_of(live, self._stores):
            for atom in box.place(index).atoms:
                if isinstance(atom, Variable):
                    continue
                if atom in in_sides or self._is_in_lanes(box, atom.of):
                    if isinstance(atom, Clamp):
                        edges: Iterable[int] = atom.bounds[0], atom.bounds[1] + 1
                    else:
                        wraps = atom.of.high // atom.by
                        is_few = not is_open(wraps) and wraps <= MAX_WRAPS
                        edges = [atom.by * (i + 1) for i in range(wraps if is_few else 0)]
                    yield from (Threshold(atom.of, edge) for edge in edges)

    def _is_in_lanes(self, box: Box, index: Index) -> bool:
        has_columns = any(axis.of == "c" for axis, _ in box.coordinates)
        name = self._vector.name if has_columns or self._vector.of == "r" else "c"
        return name in index.sizes


def _cuts(edge: Threshold, axis: Axis, size: int) -> tuple[int, ...]:
    """Between the two, it is the other variables that decide on which side of the edge we are."""
    k = dict(edge.of.terms).get(Variable(axis.name, size), 0)
    if k == 0 or _is_decided(edge):
        return ()
    rest = edge.of - variable(axis.name, size) * k
    gaps = edge.bound - rest.high, edge.bound - rest.low
    low, high = (
        (ceil_div(gap, k) for gap in gaps) if k > 0 else (gap // k + 1 for gap in gaps[::-1])
    )
    if is_open(high - low):  # One position at most is in doubt, or else we do not know how many.
        return (high - 1, high) if at_least(1, high - low) else ()
    return (low, high) if high - low <= 1 or at_least(size // 2, high - low) else ()


def _is_decided(edge: Threshold) -> bool:
    return less(edge.of.high, edge.bound) or at_least(edge.of.low, edge.bound)


def _is_inside(cut: int, size: int) -> bool:
    return cut not in (0, size) and at_least(cut, 0) and at_least(size, cut)
