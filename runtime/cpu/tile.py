"""Writes straight-line code for the scalars of one register tile."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from eqsat._core.cpu.axes import Axis
from eqsat._core.cpu.signs import function_of
from eqsat._core.index.expressions import Index, constant, variable
from eqsat._core.index.sizes import is_open
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Cast, Map
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    GroupReduce,
    Immediate,
    Load,
    Lookup,
    Position,
    RowScan,
    Scalar,
    Select,
    below,
)
from eqsat._core.support.dag import postorder
from eqsat.runtime.cpu import functions
from eqsat.runtime.cpu.boxes import Box
from eqsat.runtime.cpu.casts import converted, from_memory, immediate, rounded, widened
from eqsat.runtime.cpu.llvm import I64, Value
from eqsat.runtime.cpu.maths import Maths
from eqsat.runtime.cpu.memory import LANE, BufferAddress, MemoryWriter, VectorAccess


class Place(NamedTuple):
    """One vector of a tile: where it starts along both axes."""

    jam: int
    vector: int


Values: TypeAlias = dict[Place, Value]
ValueSource: TypeAlias = Callable[["Tile", Sequence[Place]], Iterable[Value]]
Scanner: TypeAlias = Callable[["Tile", Values], Iterable[Value]]  # It takes the operand.


@dataclass(frozen=True)
class Context:
    memory: MemoryWriter
    arrays: Mapping[Buffer, BufferAddress]
    always_round: bool

    def combine(self, name: str, *operands: Value, is_coarse: bool = False) -> Value:
        return functions.apply(name, Maths(self.memory.isa.has_avx512, is_coarse), *operands)

    def merged(self, name: str, total: Value, parts: Sequence[Value]) -> Value:
        """The parts merge as a tree, so that only one instruction waits for the total."""
        if name in ("max", "min") and parts:
            return functions.extreme(name, total, *parts)
        return (
            self.combine(name, total, functions.tree(partial(self.combine, name), parts))
            if parts
            else total
        )


class Tile:
    """What the box has left of two axes. Scalars in `sources` are fetched, and not computed.

    Every value is a vector, even one that all lanes share.
    """

    def __init__(
        self,
        context: Context,
        box: Box,
        vector: Axis,
        jam: Axis | None,
        sources: Mapping[Scalar, ValueSource],
    ) -> None:
        self.context, self.vector, self.jam, self._sources = context, vector, jam, sources
        self._memory, lanes, length = context.memory, context.memory.lanes, box.extent(vector)
        self.boxes: dict[Place, Box] = {}
        self.active: dict[Place, int] = {}  # The lanes in use. An open count is below a vector's.
        for i in range(box.extent(jam) if jam else 1):
            line = box.moved(jam, constant(i)) if jam else box
            for first in [0] if is_open(length) else range(0, length, lanes):
                active = length if is_open(length) else min(lanes, length - first)
                self.active[Place(i, first)] = active
                self.boxes[Place(i, first)] = line.moved(vector, variable(LANE, active) + first)

    def row_of(self, place: Place) -> Place:
        """The place of the same rows in a tile that has no columns."""
        is_jammed = self.jam is not None and self.jam.of == "r"
        return Place(place.jam * is_jammed, place.vector * (self.vector.of == "r"))

    def accesses(self, index: Index, places: Iterable[Place] | None = None) -> list[VectorAccess]:
        return [
            VectorAccess(self.boxes[p].place(index), self.active[p]) for p in places or self.boxes
        ]

    def values(
        self, roots: Sequence[Scalar], scanners: Mapping[Scalar, Scanner] | None = None
    ) -> dict[Scalar, Values]:
        order = postorder(roots, lambda s: () if s in self._sources else s.operands)
        needed: dict[Scalar, set[Place]] = {scalar: set() for scalar in order}
        for root in roots:
            needed[root].update(self.boxes)
        for scalar in reversed(order):
            if isinstance(scalar, GroupReduce | RowScan) and needed[scalar]:
                needed[scalar].update(self.boxes)
            for place in () if scalar in self._sources else needed[scalar]:
                for operand in self.boxes[place].operands(scalar):
                    needed[operand].add(place)
        known: dict[Scalar, Values] = {}
        for scalar in (scalar for scalar in order if needed[scalar]):
            places = sorted(needed[scalar])
            if scanners and scalar in scanners and scalar not in self._sources:
                written = scanners[scalar](self, known[scalar.operands[0]])
            else:
                written = self._written(scalar, places, known)
            known[scalar] = dict(zip(places, written, strict=True))
        return known

    def _written(
        self, scalar: Scalar, places: list[Place], known: Mapping[Scalar, Values]
    ) -> Iterable[Value]:
        memory = self._memory
        if scalar in self._sources:
            return self._sources[scalar](self, places)
        match scalar:
            case Immediate():
                return [immediate(memory.function, scalar.value, memory.lanes)] * len(places)
            case Position():
                return (memory.vector(at).to(I64) for at, _ in self.accesses(scalar.index, places))
            case Load():
                array = self.context.arrays[scalar.buffer]
                loaded = memory.load(array, self.accesses(scalar.index, places))
                return (from_memory(x, scalar.dtype) for x in loaded)
            case Lookup():
                found = (self._lookup(scalar, p, known[scalar.operands[0]][p]) for p in places)
                return (from_memory(x, scalar.dtype) for x in found)
            case Apply():
                return (self._apply(scalar, [known[x][p] for x in scalar.operands]) for p in places)
            case Select():
                return (self._select(scalar, p, known) for p in places)
        assert isinstance(scalar, GroupReduce), "reductions and scans come from the sweep"
        return (self._group_reduce(scalar, p, known[scalar.operands[0]]) for p in places)

    def _apply(self, scalar: Apply, operands: list[Value]) -> Value:
        op, dtype, given = scalar.op, scalar.dtype, scalar.operands[-1].dtype
        always_round = self.context.always_round
        if isinstance(op, Cast):
            if op.implicit and not always_round:
                return converted(widened(operands[0], given), given.compute, dtype.compute)
            return converted(operands[0], given, dtype)
        assert isinstance(op, Map)
        if op.name == "where":
            return _either(operands[0].ne(0), operands[1], operands[2], dtype)
        is_coarse = scalar.may_approximate(always_round)
        wide = (widened(x, given) for x in operands)
        result = self.context.combine(function_of(scalar), *wide, is_coarse=is_coarse)
        return rounded(result, dtype) if always_round else result

    def _select(self, select: Select, place: Place, known: Mapping[Scalar, Values]) -> Value:
        first, *second = (known[x][place] for x in self.boxes[place].operands(select))
        if not second:
            return first
        of, bound = self.boxes[place].side(select)
        side = self._memory.vector(of) if LANE in of.sizes else self._memory.scalar(of)
        return _either(side < bound, first, second[0], select.dtype)

    def _lookup(self, lookup: Lookup, place: Place, position: Value) -> Value:
        array, table, box = self.context.arrays[lookup.buffer], lookup.table, self.boxes[place]
        position = position.to(I64)
        inside = (position < 0).select(position + table.size, position)
        offset = inside.intrinsic("smax", 0).intrinsic("smin", table.size - 1) * table.stride
        start = VectorAccess(box.place(table.start), self.active[place])
        indices = (s.index for s in below(lookup.operands) if s.index)
        has_lanes = lookup.has_groups or any(LANE in box.place(x).sizes for x in indices)
        if has_lanes:
            return self._memory.gather(array, self._memory.vector(start.at) + offset, start.active)
        # All lanes chose the same entry, so what is left is an ordinary load.
        entry = array.start.at(array.element, offset.lane(0))
        size = array.size - (table.size - 1) * table.stride
        return self._memory.load(BufferAddress(entry, array.element, size), [start])[0]

    def _group_reduce(self, scalar: GroupReduce, place: Place, operand: Values) -> Value:
        """The group's vectors first, and then a butterfly that leaves its result in every lane."""
        lanes, first = self._memory.lanes, place.vector - place.vector % scalar.group
        starts = (
            range(first, first + scalar.group, lanes) if scalar.group > lanes else [place.vector]
        )
        x, *others = (widened(operand[Place(place.jam, at)], scalar.dtype) for at in starts)
        x = self.context.merged(scalar.kind.merge, x, others)
        for distance in (1 << bit for bit in range(min(scalar.group, lanes).bit_length() - 1)):
            partner = x.shuffle(x, [lane ^ distance for lane in range(lanes)])
            x = self.context.combine(scalar.kind.merge, x, partner)
        return rounded(x, scalar.dtype) if self.context.always_round else x


def _either(condition: Value, a: Value, b: Value, dtype: DType) -> Value:
    if a.type != b.type:
        a, b = widened(a, dtype), widened(b, dtype)
    return condition.select(a, b)
