"""What one load or store costs under a schedule: in instructions, and in jumps through memory."""

import math
from collections.abc import Sequence

from eqsat._core.cpu.nest import nest_of
from eqsat._core.cpu.schedule import (
    LINE_BYTES,
    MIN_PEELED_LINES,
    MIN_STREAMED_ALIGNMENT,
    Loops,
)
from eqsat._core.cpu.streams import (
    MIN_PREFETCHED_BYTES,
    Level,
    Levels,
    can_stream,
    elements,
    levels,
    peeled_store,
)
from eqsat._core.plan.kernel import Kernel, Store

# Assumed figures.
GATHER_INSTRUCTIONS = 4  # For each lane.
MAX_STREAMS = 8  # The processor's prefetcher follows so many runs of one access.
PAGE_BYTES = 4096
L1_BYTES = 1 << 15


def moves(tile: Sequence[Level], schedule: Loops, itemsize: int) -> float:
    """The instructions that bring one vector from memory into its lanes, or take it there."""
    (length, stride), (height, across), lanes = *tile, schedule.lanes
    if math.isinf(stride):
        return 2 if schedule.period > 1 else lanes * GATHER_INSTRUCTIONS
    if stride in (0, 1) or length == 1:
        return 1
    # Only AVX-512 has an instruction that picks freely from two vectors.
    shuffle = 1 if lanes * max(itemsize, 4) == 64 else 3
    sources = min(abs(stride), length, lanes)
    if height > 1 and abs(across) == 1:  # A transpose, by rounds of shuffles.
        is_square = height % lanes == 0
        return 2 * max(sources / height, 1) + math.log2(sources) * (1 if is_square else shuffle)
    if sources <= lanes / 2:
        return sources + max(sources - 1, 1) * shuffle
    return min(length, lanes) * GATHER_INSTRUCTIONS


def runs_of(loops: Levels, itemsize: int) -> tuple[float, int]:
    """The elements in each run of memory that an access makes, and the runs that a tile spans."""
    length, streams, gap = 1.0, 1, LINE_BYTES // itemsize
    tile = sorted(loops.tile, key=lambda level: abs(level.stride))
    for steps, stride in (*tile, *loops.task, *loops.outer):
        if abs(stride) <= length + gap:
            length += abs(stride) * (steps - 1)
        elif (streams := streams * steps) > MAX_STREAMS:
            break
    apart = math.prod(x.steps for x in tile if abs(x.stride) * itemsize >= PAGE_BYTES)
    return length, apart if length * itemsize >= PAGE_BYTES else 1


def repetition(loops: Levels) -> tuple[int, int]:
    """The elements that an access covers before it starts again, and how often it starts."""
    footprint, passes, within = 0, 1, list(loops.tile)
    for level in (*loops.task, *loops.outer):
        if not level.stride and elements(within) > elements(loops.tile):
            footprint, passes = footprint or elements(within), passes * level.steps
        within.append(level)
    return footprint, passes


def reads_long_runs(kernel: Kernel, schedule: Loops) -> bool:
    nest = nest_of(kernel, schedule)
    return all(
        runs_of(levels(nest, sweep.columns, load.index), load.dtype.itemsize)[0]
        * load.dtype.itemsize
        >= PAGE_BYTES
        for sweep in kernel.sweeps
        for load in sweep.loads
        if load.buffer.bytes >= MIN_PREFETCHED_BYTES
    )


def streams_well(kernel: Kernel, schedule: Loops) -> bool:
    """Past the caches, a line that is written in parts goes to memory once for each part."""
    return all(
        _fills_lines(kernel, schedule, store) for store in kernel.stores if can_stream(store)
    )


def _fills_lines(kernel: Kernel, schedule: Loops, store: Store) -> bool:
    nest, size = nest_of(kernel, schedule), store.buffer.dtype.itemsize
    tile, task, outer = levels(nest, store.columns, store.layout)
    loops = [*sorted(tile, key=lambda level: abs(level.stride)), *task, *outer]
    jumps = [level for level in loops if level.steps > 1 and level.stride]
    run = 1  # The elements that are written one after another.
    while jumps and abs(jumps[0].stride) == run:
        run *= jumps.pop(0).steps
    unit = size * math.gcd(run, *(int(x.stride) if math.isfinite(x.stride) else run for x in jumps))
    if run * size < 2 * MIN_PEELED_LINES * LINE_BYTES:
        return unit % LINE_BYTES == 0
    is_plain = tile[0].stride == tile[1].steps == kernel.group == 1
    return unit % MIN_STREAMED_ALIGNMENT == 0 or (
        is_plain and any(peeled_store(sweep) is store for sweep in kernel.sweeps)
    )
