"""The bytes that accesses cover, where memory is moved in whole sectors or cache lines."""

import math
from collections.abc import Sequence
from functools import lru_cache

from eqsat._core.index.access import Access
from eqsat._core.index.expressions import Index
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup, below


@lru_cache(256)
def compulsory_bytes(kernel: Kernel, sector_bytes: int) -> int:
    """Each input element once, and the outputs."""
    reads = [scalar for scalar in kernel.scalars if isinstance(scalar, Load | Lookup)]
    written = sum(store.size * store.buffer.dtype.itemsize for store in kernel.stores)
    return bytes_read(reads, sector_bytes) + written


def bytes_read(reads: Sequence[Load | Lookup], sector_bytes: int) -> int:
    """The bytes that DRAM must supply for `reads`. An element counts once, however often read."""
    accesses: dict[Buffer, list[Access]] = {}
    elements: dict[Buffer, int] = {}
    for read in reads:
        if isinstance(read, Load):
            accesses.setdefault(read.buffer, []).append(read.index)
        else:
            elements[read.buffer] = elements.get(read.buffer, 0) + _lookups(read)
    for buffer, found in accesses.items():
        covered = _union(tuple(found), sector_bytes // buffer.dtype.itemsize)
        elements[buffer] = elements.get(buffer, 0) + covered
    return sum(min(n, buffer.size) * buffer.dtype.itemsize for buffer, n in elements.items())


def _lookups(read: Lookup) -> int:
    """The elements gathered, if no position repeats."""
    indices = (scalar.index for scalar in below(read.operands) if scalar.index)
    return _count(read.index) * min(max(map(_count, indices), default=1), read.table.size)


def _count(index: Index) -> int:
    """At most how many values an index takes."""
    combinations = math.prod(atom.bounds[1] - atom.bounds[0] + 1 for atom, _ in index.terms)
    return min(combinations, math.prod(index.sizes.values()), index.high - index.low + 1)


@lru_cache(1 << 14)
def _union(accesses: tuple[Access, ...], per_sector: int) -> int:
    """A bound on the elements in the sectors that the accesses touch.

    The terms that all of them share pick the same outer positions, within which the rest of each
    access lies in one common span.
    """

    def covered(starts: Index, run: int = 1) -> int:
        gap = min((abs(k) for _, k in starts.terms), default=1)
        each = max(run, min(gap, per_sector))
        return min(_count(starts) * each, starts.high - starts.low + each)

    shared = tuple(t for t in accesses[0].terms if all(t in other.terms for other in accesses))
    rests = [Index(tuple(t for t in a.terms if t not in shared), a.offset) for a in accesses]
    span = max(rest.high for rest in rests) - min(rest.low for rest in rests) + 1
    return min(sum(map(covered, accesses)), covered(Index(shared, 0), span))
