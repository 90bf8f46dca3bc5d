"""What accesses cost the memory system: the bytes that they cover, and how well they coalesce."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eqsat._core.gpu.lanes import Packing, Walk
from eqsat._core.gpu.schedule import WARP
from eqsat._core.index.access import Access
from eqsat._core.index.expressions import Index
from eqsat._core.plan.kernel import Buffer, Load, Lookup, below

SECTOR_BYTES = 32  # The unit of transfer between DRAM, L2 and an SM.
LINE_BYTES = 128  # L1 serves one line a cycle.
SAMPLED_THREADS = 4 * WARP


def bytes_read(reads: Sequence[Load | Lookup]) -> int:
    """The bytes that DRAM must supply for `reads`. An element counts once, however often read."""
    accesses: dict[Buffer, list[Access]] = {}
    elements: dict[Buffer, int] = {}
    for read in reads:
        if isinstance(read, Load):
            accesses.setdefault(read.buffer, []).append(read.index)
        else:
            elements[read.buffer] = elements.get(read.buffer, 0) + _lookups(read)
    for buffer, found in accesses.items():
        covered = _union(tuple(found), SECTOR_BYTES // buffer.dtype.itemsize)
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


class Request(NamedTuple):
    """What an average warp asks of memory in one step."""

    sectors: float  # From L2. Neighbouring warps share them through L1.
    lines: float  # From L1, summed over the warp's instructions.


def warp_request(walk: Walk, packing: Packing, itemsize: int) -> Request:
    threads = min(walk.fast.threads, SAMPLED_THREADS)
    return _sample(
        packing.starts,
        itemsize,
        (walk.fast.name, walk.fast.count, threads),
        (walk.slow.name, walk.slow.count, min(walk.slow.threads, SAMPLED_THREADS // threads)),
    )


@lru_cache(1 << 14)
def _sample(starts: tuple[Index, ...], itemsize: int, *axes: tuple[str, int, int]) -> Request:
    """The worst of a few warps at the start, the middle and the end, as a clamp may pin some."""
    (_, _, fast), (_, _, slow) = axes
    thread = np.arange(fast * slow)
    at = dict.fromkeys(("plane", "head"), np.zeros((3, thread.size), np.int64))
    for (name, count, threads), offset in zip(axes, (thread % fast, thread // fast), strict=True):
        last = max(count // threads - 1, 0)
        at[name] = np.minimum(np.array([[0], [last // 2], [last]]) * threads + offset, count - 1)
    addresses = np.stack([at["plane"] + start.evaluate(at) for start in starts], 1) * itemsize
    together = addresses.reshape(3, -1)
    # DRAM moves two sectors at a time, so a line of which one is wanted costs as much as two.
    sectors = np.maximum(_distinct(together // SECTOR_BYTES), 2 * _distinct(together // LINE_BYTES))
    lines = _distinct(addresses.reshape(3, -1, WARP) // LINE_BYTES).sum(1)
    warps = thread.size // WARP
    return Request(int(sectors.max()) / warps, int(lines.max()) / warps)


def _distinct(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return np.asarray(1 + (ordered[..., 1:] != ordered[..., :-1]).sum(-1))
