"""Vector accesses. A thread works on a few neighbouring points at once, one in each lane `j`.

The cost model and the code generator both ask here which packs cover those points.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from eqsat._core.index.expressions import (
    ZERO,
    Atom,
    Clamp,
    Index,
    Remainder,
    Variable,
    constant,
    factorings,
    variable,
    weighted,
)
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import gcd, is_open, typical
from eqsat._core.plan.kernel import Buffer

VECTOR_BYTES = 16  # The widest access that one CUDA thread can make.
SHORTEST_RUN = 4  # In vectors. Where an index jumps more often, most threads would meet a jump.


@dataclass(frozen=True)
class WalkAxis:
    """One direction of a walk: `threads` neighbours start together on `count` positions."""

    name: str
    count: int
    threads: int

    @property
    def index(self) -> Index:
        return variable(self.name, self.count)


@dataclass(frozen=True)
class Walk:
    """How threads cover a domain: `r` and `c` in terms of a thread's position and its lane.

    Consecutive threads differ along `fast` first, and then along `slow`. If the columns start
    after a `head`, it was chosen to make `aligned` a multiple of the lanes.
    """

    r: Index
    c: Index
    lanes: int
    fast: WalkAxis
    slow: WalkAxis
    aligned: Index = ZERO

    def place(self, index: Index) -> Index:
        """`index` in terms of the thread's position and its lane."""
        return _substitute(index, (("r", self.r), ("c", self.c)))

    def packing(self, buffer: Buffer, index: Index, whole: bool = False) -> "Packing":
        """A store needs `whole` packs. A load may bring elements that no lane wants."""
        placed = self.place(index)
        known = self.aligned if "head" in placed.sizes else ZERO
        return _packing(placed, known, self.lanes, buffer.dtype.itemsize, buffer.size, whole)

    def run(self, buffer: Buffer, index: Index) -> "Run | None":
        """How to load what has no aligned packs, but lies side by side for most threads."""
        width = VECTOR_BYTES // buffer.dtype.itemsize
        if width < 4 or self.lanes % width or self.packing(buffer, index).width * 2 >= width:
            return None
        return _run(self.place(index), self.lanes, width)


@dataclass(frozen=True)
class Packing:
    """Aligned packs of `width` elements, and for each lane its pack and its place in that pack."""

    width: int
    starts: tuple[Index, ...]
    picks: tuple[tuple[int, int], ...]

    @property
    def is_dense(self) -> bool:
        """Whether the lanes use every element of their packs."""
        return len(set(self.picks)) == self.width * len(self.starts)


@dataclass(frozen=True)
class Run:
    """Packs at any alignment, each cut from two aligned ones.

    The lanes are side by side unless the two indices of a pair in `jumps` differ. A thread that
    meets such a jump loads lane by lane.
    """

    packing: Packing
    jumps: tuple[tuple[Index, Index], ...]


def varies(index: Index) -> bool:
    """Whether a placed index differs among a thread's lanes."""
    return "j" in index.sizes


def in_lane(index: Index, lane: int) -> Index:
    return _substitute(index, (("j", constant(lane)),))


@lru_cache(1 << 14)
def _packing(
    index: Index, aligned: Index, lanes: int, itemsize: int, size: int, whole: bool
) -> Packing:
    """The fewest packs that stay inside the buffer, and of those the narrowest."""
    elements = [in_lane(index, lane) for lane in range(lanes)]
    rests = elements if aligned is ZERO else [element - aligned for element in elements]
    multiples, found = {k for rest in rests for _, k in rest.terms}, []
    for width in (1, 2, 4, 8, 16):
        if width * itemsize > VECTOR_BYTES or any(k % width != 0 for k in multiples):
            break
        if aligned is not ZERO and lanes % width:
            break
        places = [rest.offset % width for rest in rests]
        if is_open(*places):
            break
        own = [element - place for element, place in zip(elements, places, strict=True)]
        starts = {start: number for number, start in enumerate(dict.fromkeys(own))}
        packing = Packing(
            width, tuple(starts), tuple(zip(map(starts.__getitem__, own), places, strict=True))
        )
        if packing.is_dense or (size % width == 0 and not whole):
            found.append(packing)
    return min(found, key=lambda packing: len(packing.starts))


@lru_cache(1 << 12)
def _run(index: Index, lanes: int, width: int) -> Run | None:
    steady: list[Index] = []  # What must be the same in the first lane and in the last.

    def slope(of: Index) -> float:
        slopes = ((k, of_atom(atom)) for atom, k in of.terms)
        return sum(math.nan if is_open(k) else k * own for k, own in slopes if own)

    def of_atom(atom: Atom) -> float:
        if isinstance(atom, Variable):
            return atom.name == "j"
        if not varies(atom.of):
            return 0
        inner = slope(atom.of)
        if isinstance(atom, Clamp):  # Wholly outside it, any elements will do.
            edges = [edge for edge in (atom.bounds[0], atom.bounds[1] + 1) if edge != 0]
            if any(is_open(edge) and not at_least(edge, 1) for edge in edges):
                return math.nan
            steady.extend((atom.of // edge).clamp(0, 1) for edge in edges)
            return inner
        steady.append(atom.of // atom.by)
        if typical(atom.by) < SHORTEST_RUN * lanes * abs(inner):
            return math.nan
        return inner if isinstance(atom, Remainder) else inner * 0

    if slope(index) != 1:
        return None
    ends = dict.fromkeys((in_lane(e, 0), in_lane(e, lanes - 1)) for e in steady)
    starts = tuple(in_lane(index, lane) for lane in range(0, lanes, width))
    packing = Packing(width, starts, tuple(divmod(lane, width) for lane in range(lanes)))
    return Run(packing, tuple((first, last) for first, last in ends if first is not last))


@lru_cache(1 << 16)
def _substitute(index: Index, values: tuple[tuple[str, Index], ...]) -> Index:
    def replace(atom: Atom) -> Index:
        if isinstance(atom, Variable):
            return dict(values).get(atom.name, variable(atom.name, atom.size))
        operand = _substitute(atom.of, values)
        if isinstance(atom, Clamp):
            return _clamp_whole_vectors(operand, *atom.bounds)
        replaced: Index = atom.redo(operand)
        return replaced

    return weighted([(replace(atom), k) for atom, k in index.terms], index.offset)


def _clamp_whole_vectors(index: Index, low: int, high: int) -> Index:
    """Clamps a thread's lanes together when they are all inside or all outside, so packs survive.

    Outside the bounds this differs from a clamp. That is sound because a clamp is only ever active
    on the side of a `Select` that is not taken, where any element in bounds will do.
    """
    if varies(index):
        for g, whole, rest in factorings(index, gcd(low, high + 1)):
            if not varies(whole):
                return whole.clamp(low // g, high // g) * g + rest
    return index.clamp(low, high)
