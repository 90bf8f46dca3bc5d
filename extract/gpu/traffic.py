"""How well a warp's accesses coalesce."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eqsat._core.gpu.lanes import Packing, Walk
from eqsat._core.gpu.schedule import WARP
from eqsat._core.index.expressions import Index

SECTOR_BYTES = 32  # The unit of transfer between DRAM, L2 and an SM.
LINE_BYTES = 128  # L1 serves one line a cycle.
SAMPLED_THREADS = 4 * WARP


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
