"""Indices as LLVM values, and the loads and stores of a register tile.

Where a tile's elements lie at constant distances, whole vectors are moved and then shuffled.
Anything else is a gather or a scatter. No access touches a byte outside its buffer.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eqsat._core.cpu.schedule import LINE_BYTES, MIN_STREAMED_ALIGNMENT
from eqsat._core.index.expressions import Atom, Clamp, Index, Quotient, Variable, variable
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import is_open, magnitude, terms_of
from eqsat._core.substitution import dimensions_of
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.llvm import BIT, I32, U32, U64, VOID, IrFunction, Type, Value
from eqsat.runtime.cpu.shuffles import Element, rearranged

LANE = "lane"  # The variable that tells the lanes of a vector apart.
MIN_ELEMENTS_PER_RUN = 2  # With fewer, a gather is as good.


class BufferAddress(NamedTuple):
    start: Value
    element: Type
    size: int


class VectorAccess(NamedTuple):
    """The index of each of the first `active` lanes of one vector."""

    at: Index
    active: int


class _Run(NamedTuple):
    start: int
    length: int


class MemoryWriter:
    """`counters` holds the present value of each loop's variable."""

    def __init__(self, function: IrFunction, isa: InstructionSet, lanes: int) -> None:
        self.function, self.isa, self.lanes = function, isa, lanes
        self.counters: dict[str, Value] = {}

    def scalar(self, index: Index) -> Value:
        return self._evaluated(index, U64)

    def vector(self, index: Index) -> Value:
        """In 32 bits if every step of the computation fits."""
        inner = (atom.of.high for atom in index.atoms if not isinstance(atom, Variable))
        is_small = all(less(high, 1 << 31) for high in (index.high, *inner))
        return self._evaluated(index, (U32 if is_small else U64).of(self.lanes)).to(U64)

    def first_lanes(self, count: int) -> Value:
        if is_open(count):
            return self.function.vector(U32, range(self.lanes)) < count
        return self.function.vector(BIT, [lane < count for lane in range(self.lanes)])

    def load(self, array: BufferAddress, accesses: Sequence[VectorAccess]) -> list[Value]:
        found = {x: self._masked_load(array, x) for x in accesses if is_open(x.active)}
        for base, every in _by_base(accesses).items():
            # An access of one element is never shuffled out of a vector. On AVX-512, LLVM 22 takes
            # the wrong one of two 64-bit integers if only the first lane of a shuffle is used.
            for access in every:
                if base is not None and len(set(own := _offsets(access))) == 1:
                    at = self._address(array, base + own[0])
                    found[access] = at.load(array.element).splat(self.lanes)
            if not (group := [access for access in every if access not in found]):
                continue
            offsets = [_offsets(access) for access in group]
            if base is not None and (runs := self._covering(offsets, allows_gaps=True)):
                elements: dict[int, Element] = {}
                for run in runs:
                    vector = self._load_run(array, base + run.start, run.length)
                    elements |= {run.start + i: Element(vector, i) for i in range(run.length)}
                values = rearranged([[elements[offset] for offset in own] for own in offsets])
            else:
                values = [self.gather(array, self.vector(at), count) for at, count in group]
            found.update(zip(group, values, strict=True))
        return [found[access] for access in accesses]

    def gather(self, array: BufferAddress, at: Value, count: int) -> Value:
        type, addresses = array.element.of(self.lanes), array.start.at(array.element, at)
        name = f"@llvm.masked.gather.{type.suffix}.{addresses.type.suffix}"
        rest = self._alignment(type), self.first_lanes(count), self.function.constant(type, 0)
        return self.function.call(type, name, addresses, *rest)

    def store(
        self,
        array: BufferAddress,
        values: Mapping[VectorAccess, Value],
        line_starts: Sequence[Index] = (),
    ) -> None:
        """With indices at which cache lines are known to start, it stores past the caches."""
        for access in (access for access in values if is_open(access.active)):
            self._masked_store(array, access, values[access])
        for base, group in _by_base(values).items():
            offsets = [_offsets(access) for access in group]
            if base is not None and (runs := self._covering(offsets, allows_gaps=False)):
                elements = {
                    offset: Element(values[access], lane)
                    for access, own in zip(group, offsets, strict=True)
                    for lane, offset in enumerate(own)
                }
                wanted = [[elements[start + i] for i in range(length)] for start, length in runs]
                for run, vector in zip(runs, rearranged(wanted), strict=True):
                    self._store_run(array, base + run.start, run.length, vector, line_starts)
            else:
                for access in group:
                    self._scatter(array, access, values[access])

    def prefetch(
        self, array: BufferAddress, accesses: Sequence[VectorAccess], ahead: int, to_l1: bool
    ) -> None:
        """Asks for each line that the accesses will touch so many elements further on."""
        for base, group in _by_base(accesses).items():
            reached = -math.inf
            for offset in _in_order(map(_offsets, group)) if base else ():
                if base and magnitude(offset) >= reached:
                    reached = magnitude(offset) + LINE_BYTES // array.element.bytes
                    self._address(array, base + (offset + ahead)).prefetch(to_l1)

    def _evaluated(self, index: Index, type: Type) -> Value:
        result = None
        for atom, k in index.terms:
            term = self._atom(atom, type) if k == 1 else self._atom(atom, type) * k
            result = term if result is None else result + term
        if result is None:
            return self.function.constant(type, index.offset)
        return result if index.offset == 0 else result + index.offset

    def _atom(self, atom: Atom, type: Type) -> Value:
        if isinstance(atom, Variable) and atom.name == LANE:
            if is_open(atom.size):
                return self.function.vector(type, range(self.lanes)).intrinsic(
                    "umin", atom.size - 1
                )
            return self.function.vector(type, [min(i, atom.size - 1) for i in range(self.lanes)])
        if type.lanes and (isinstance(atom, Variable) or LANE not in atom.of.sizes):
            return self._atom(atom, U64).to(type).splat(self.lanes)
        if isinstance(atom, Variable):
            return self.counters[atom.name]
        of = self._evaluated(atom.of, type)
        if isinstance(atom, Clamp):
            return of.intrinsic("umax", atom.bounds[0]).intrinsic("umin", atom.bounds[1])
        return of // atom.by if isinstance(atom, Quotient) else of % atom.by

    def _address(self, array: BufferAddress, at: Index) -> Value:
        """The constant comes last, so that the accesses of a tile share the rest."""
        last = dict(terms_of(at.offset)).get((), 0)
        base = array.start.at(array.element, self.scalar(Index(at.terms, 0)))
        return base.at(array.element, at.offset - last).at(array.element, last)

    def _covering(self, offsets: Sequence[Sequence[int]], allows_gaps: bool) -> list[_Run]:
        """Runs of one vector at most that hold the offsets, or none if those lie too far apart."""
        are_dense = all(offset == own[0] + i for own in offsets for i, offset in enumerate(own))
        if are_dense and (len(offsets) == 1 or max(map(len, offsets)) > 1):
            return list(dict.fromkeys(_Run(own[0], len(own)) for own in offsets))
        wanted, runs = _in_order(offsets), list[_Run]()
        for offset in wanted:
            length = offset - runs[-1].start + 1 if runs else self.lanes + 1
            is_near = not is_open(length) and length <= self.lanes
            if is_near and (allows_gaps or length == runs[-1].length + 1):
                runs[-1] = _Run(runs[-1].start, length)
            else:
                runs.append(_Run(offset, 1))
        return runs if len(runs) <= max(len(wanted) / MIN_ELEMENTS_PER_RUN, len(offsets)) else []

    def _masked_load(self, array: BufferAddress, access: VectorAccess) -> Value:
        if LANE not in access.at.sizes:
            return self._address(array, access.at).load(array.element).splat(self.lanes)
        if (start := _dense_from(access)) is None:
            return self.gather(array, self.vector(access.at), access.active)
        return self._load_lanes(array.element, self._address(array, start), access.active)

    def _masked_store(self, array: BufferAddress, access: VectorAccess, x: Value) -> None:
        if (start := _dense_from(access)) is None:
            self._scatter(array, access, x)
        else:
            self._store_lanes(self._address(array, start), x, access.active)

    def _load_lanes(self, element: Type, at: Value, count: int) -> Value:
        type = element.of(self.lanes)
        rest = self._alignment(type), self.first_lanes(count), self.function.constant(type, 0)
        return self.function.call(type, f"@llvm.masked.load.{type.suffix}.p0", at, *rest)

    def _store_lanes(self, at: Value, x: Value, count: int) -> None:
        rest = self._alignment(x.type), self.first_lanes(count)
        self.function.call(VOID, f"@llvm.masked.store.{x.type.suffix}.p0", x, at, *rest)

    def _load_run(self, array: BufferAddress, start: Index, length: int) -> Value:
        type, at = array.element.of(self.lanes), self._address(array, start)
        if length == self.lanes or at_least(array.size, start.high + self.lanes):
            return at.load(type)
        if self.isa.has_avx512:
            return self._load_lanes(array.element, at, length)
        part = at.load(type.of(length))
        return part.shuffle(part.like(0), [min(lane, length) for lane in range(self.lanes)])

    def _store_run(
        self,
        array: BufferAddress,
        start: Index,
        length: int,
        x: Value,
        line_starts: Sequence[Index],
    ) -> None:
        at, part = self._address(array, start), x.shuffle(x, range(length))
        elements = max((math.gcd(divisor(start - x), length) for x in line_starts), default=1)
        alignment = math.gcd(elements * array.element.bytes, LINE_BYTES)
        if alignment >= MIN_STREAMED_ALIGNMENT:
            self._stream(at, x, length, alignment // array.element.bytes, array.element)
        elif length & (length - 1) and self.isa.has_avx512:
            self._store_lanes(at, x, length)
        else:
            at.store(part)

    def _stream(self, at: Value, x: Value, length: int, width: int, element: Type) -> None:
        """Each store must be aligned to its own size. The processor joins them into lines."""
        for first in range(0, length, width):
            part, to = x.shuffle(x, range(first, first + width)), at.at(element, first)
            self.function.emit(
                VOID, f"store {part}, {to}, align {part.type.bytes}, !nontemporal !0"
            )

    def _scatter(self, array: BufferAddress, access: VectorAccess, x: Value) -> None:
        addresses = array.start.at(array.element, self.vector(access.at))
        name = f"@llvm.masked.scatter.{x.type.suffix}.{addresses.type.suffix}"
        rest = self._alignment(x.type), self.first_lanes(access.active)
        self.function.call(VOID, name, x, addresses, *rest)

    def _alignment(self, type: Type) -> Value:
        return self.function.constant(I32, type.bits // 8)


def divisor(index: Index) -> int:
    """Of all its values."""
    sizes = index.offset, *(k for _, k in index.terms)
    return math.gcd(*(k for size in sizes for _, k in terms_of(size)))


def _dense_from(access: VectorAccess) -> Index | None:
    """Where its first lane lies, if the others follow side by side."""
    start = access.at - variable(LANE, access.active)
    return None if LANE in start.sizes else start


def _in_order(offsets: Iterable[Iterable[int]]) -> list[int]:
    """Those that lie at known distances from each other are neighbours."""

    def key(offset: int) -> tuple[int, str, int]:
        known = dict(terms_of(offset)).get((), 0)
        return magnitude(offset - known), str(offset - known), known

    return sorted({offset for own in offsets for offset in own}, key=key)


def _by_base(accesses: Iterable[VectorAccess]) -> dict[Index | None, list[VectorAccess]]:
    """By the part of the index that all lanes share, or under None if the rest is no constant.

    Those with an open count of lanes are left out.
    """
    groups: dict[Index | None, list[VectorAccess]] = {}
    for access in dict.fromkeys(x for x in accesses if not is_open(x.active)):
        shared = tuple(term for term in access.at.terms if not _is_known_by_lane(term[0]))
        is_constant = not any(LANE in _variables(atom) for atom, _ in shared)
        groups.setdefault(Index(shared, 0) if is_constant else None, []).append(access)
    return groups


@lru_cache(1 << 12)
def _is_known_by_lane(atom: Atom) -> bool:
    return _variables(atom) == {LANE} and (
        isinstance(atom, Variable) or not dimensions_of(Index(((atom, 1),), 0))
    )


def _variables(atom: Atom) -> set[str]:
    return {atom.name} if isinstance(atom, Variable) else set(atom.of.sizes)


@lru_cache(1 << 12)
def _offsets(access: VectorAccess) -> list[int]:
    own = tuple(term for term in access.at.terms if _is_known_by_lane(term[0]))
    lanes, offsets = np.arange(access.active), [access.at.offset] * access.active
    for atom, k in own:
        values = Index(((atom, 1),), 0).evaluate({LANE: lanes}).tolist()
        offsets = [offset + k * value for offset, value in zip(offsets, values, strict=True)]
    return offsets
