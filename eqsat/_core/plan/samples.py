"""The sizes at which a graph with open dimensions is priced: a geometric grid."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from eqsat._core.index.sizes import Dimension, substituted
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph
from eqsat._core.support.integers import ceil_div

SMALLEST = 3  # So none is a power of two, whose schedules might suit no size beside it.
RATIOS = (8, 16, 32, 128, 1024)  # Between neighbours: the least that leaves few enough.
MAX_SAMPLES = 32
MIN_BYTES, MAX_BYTES = 1 << 10, 1 << 28  # Of the largest tensor. Beyond, plans differ little.
UNSTORED_SHARE = 1 << 12
MAX_CORNERS = 3
MIN_LONG = 4096  # A dimension that stays below this calls for no kernels of its own.

Sample: TypeAlias = tuple[int, ...]  # A value for each dimension.


def samples_of(graph: Graph, dimensions: Sequence[Dimension], are_odd: bool) -> list[Sample]:
    sizes = _open_bytes(graph)

    def largest(sample: Sample) -> int:
        values = dict(zip(dimensions, sample, strict=True))
        return max(substituted(size, values) for size in sizes)

    for ratio in RATIOS:
        steps = [_steps(each, ratio, are_odd) for each in dimensions]
        grid = [tuple(own[0] for own in steps)]
        for i, own in enumerate(steps):
            along = ((*x[:i], n, *x[i + 1 :]) for x in list(grid) for n in own[1:])
            grid += itertools.islice((x for x in along if largest(x) <= MAX_BYTES), 4 * MAX_SAMPLES)
        grid = [x for x in grid if largest(x) >= MIN_BYTES] or grid[-1:]
        if len(grid) <= MAX_SAMPLES:
            break
    return grid[:: ceil_div(len(grid), MAX_SAMPLES)]


def corners_of(samples: Sequence[Sample]) -> list[Sample]:
    """The most even of the large ones, the longest along each dimension, and the smallest."""
    even = max(samples, key=lambda x: (min(x), sum(x)))
    longest = (max(samples, key=lambda x: (x[i], -sum(x))) for i in range(len(even)))
    far = sorted((x for x in longest if max(x) >= MIN_LONG), key=max, reverse=True)
    return list(dict.fromkeys([even, *far, min(samples, key=sum)]))[:MAX_CORNERS]


def _steps(each: Dimension, ratio: int, are_odd: bool) -> list[int]:
    steps = (SMALLEST * ratio**n | are_odd for n in range(10))
    top = MAX_BYTES if each.most is None else each.most
    return list(dict.fromkeys(max(min(n, top), each.least) for n in steps))


def _open_bytes(graph: Graph) -> set[int]:
    """Of the tensors that a plan might store. A view or a fill may be far larger than any.

    It counts for a small share of its size, so that no sample gives it more than can be indexed.
    """
    kinds = ops.Input | ops.MatMul | ops.Reduce | ops.Scan | ops.LibraryOp
    stored = (x for x in graph.nodes if isinstance(x.op, kinds))
    nodes = [x for x in (*stored, *graph.outputs) if x.type.is_open]
    shares = {x.type.size // UNSTORED_SHARE for x in graph.nodes if x.type.is_open}
    return {x.type.size * x.dtype.itemsize for x in nodes} | shares
