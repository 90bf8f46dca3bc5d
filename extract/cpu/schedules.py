"""The CPU schedules worth pricing for a kernel. Each of them is right; the cost model picks one."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat._core.cpu.axes import Axis, domain_of, slopes
from eqsat._core.cpu.nest import even_strip, is_map, largest_access, longest, nest_of
from eqsat._core.cpu.reuse import instructions, kept_values
from eqsat._core.cpu.schedule import LINE_BYTES, Loops, Tiling
from eqsat._core.cpu.streams import can_stream
from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.kernel import Kernel, Load, Lookup, RowReduce, Scalar, Select
from eqsat._core.support.integers import ceil_div
from eqsat.extract.cpu.accesses import PAGE_BYTES, reads_long_runs, streams_well
from eqsat.extract.cpu.device import CpuDevice

MINOR_ACCESS = 32  # What is read so many times over comes from cache, in any direction.
MAX_UNROLL = 4  # So many independent vectors hide the latency of a long chain of instructions.
MAX_TILE_INSTRUCTIONS = 1536
DEEP_INSTRUCTIONS = 96  # A dependency chain as long as this is unrolled twice as far.
LIGHT_INSTRUCTIONS = 16  # So short a body waits for memory, and has registers to spare.
MAX_PERIOD_VECTORS = 8
SHORT_ROW_VECTORS = 16  # Shorter rows go a few at a time, to hide the latency of their reductions.
STRIP_BYTES = (1 << 10, 1 << 14)  # Of accumulators, in a column reduction.
TRANSPOSE_SIDE = 4  # Of a cache tile, in register tiles.
CHUNK_INSTRUCTIONS = 1 << 13  # About a microsecond,
CHUNK_BYTES = 1 << 16  # as is this.
MIN_SHARED_CHUNKS = 64  # With less work, one thread is priced too.
MAX_CHUNKS = 4096
MAX_JAMMED_BYTES = 1 << 15  # Of the rows that several sweeps go over together.


class _Tile(NamedTuple):
    vector: Axis
    jam: Axis | None = None
    jam_extent: int = 1
    period: int = 1


def schedules(kernel: Kernel, device: CpuDevice) -> Iterator[Loops]:
    lanes, work = _lanes(kernel, device), _work(kernel)
    points = kernel.rows * sum(max(sweep.columns, 1) for sweep in kernel.sweeps) or kernel.rows
    moved = sum(min(b.size, points) * b.dtype.itemsize for b in (*kernel.inputs, *kernel.outputs))
    chunks = max(points // lanes * work // CHUNK_INSTRUCTIONS, moved // CHUNK_BYTES, 1)
    may_stream = any(map(can_stream, kernel.stores)) and moved > device.l3_bytes * 3 // 4
    is_far = moved > device.l2_bytes * device.cores
    is_light = len(kernel.sweeps) == 1 and work <= LIGHT_INSTRUCTIONS + 2 * len(kernel.inputs)
    found = (
        variant
        for tile in dict.fromkeys(_tiles(kernel, lanes, work))
        for tiled in _tilings(kernel, tile, lanes, work)
        for variant in _variants(kernel, tiled, device)
    )
    for schedule in dict.fromkeys(found):
        # The processor's own prefetcher serves a loop that does little but walk along long runs.
        prefetches = is_far and not (is_light and reads_long_runs(kernel, schedule))
        shared = min(chunks, nest_of(kernel, schedule).tasks, MAX_CHUNKS)
        counts = [shared, 1] if shared > 1 and chunks < MIN_SHARED_CHUNKS else [shared]
        streaming = [False, True] if may_stream and streams_well(kernel, schedule) else [False]
        for count, streams in itertools.product(counts, streaming):
            yield replace(schedule, chunks=count, streams=streams, prefetches=prefetches)


def _lanes(kernel: Kernel, device: CpuDevice) -> int:
    """A vector of the widest values. 64-bit integers are mostly positions, and take two."""

    def size(dtype: DType, is_moved: bool) -> int:
        own = dtype.itemsize if is_moved else dtype.compute.itemsize
        return own if dtype.is_float else min(own, 4)

    sizes = (size(s.dtype, isinstance(s, Load | Lookup | Select)) for s in kernel.scalars)
    return device.vector_bytes // max(2, *sizes)


def _work(kernel: Kernel) -> int:
    """About how many instructions a vector of points takes in one sweep."""
    sweeps = [[s for s in sweep.scalars if s.per_column] for sweep in kernel.sweeps]
    each = (sum(max(instructions(s), 1) for s in own) for own in sweeps or [kernel.scalars])
    return max(each) + 2 * len(kernel.stores)


def _depth(kernel: Kernel) -> int:
    """The instructions on the longest path through one sweep."""
    depths: dict[Scalar, int] = {}
    for scalar in kernel.scalars:
        before = [] if isinstance(scalar, RowReduce) else [depths[x] for x in scalar.operands]
        depths[scalar] = instructions(scalar) + max(before, default=0)
    return max(depths.values())


def _tiles(kernel: Kernel, lanes: int, work: int) -> Iterator[_Tile]:
    """Vectors lie the way that some large access is contiguous."""
    domain = domain_of(kernel)
    columns = domain.columns[longest(kernel)]
    if kernel.folds or kernel.group > 1:
        yield _Tile(columns[-1])
        if kernel.folds and kernel.group == 1:
            yield from _rows_together(kernel, columns[-1], lanes, work)
        return
    orders = _innermost_axes(kernel, (*domain.rows, *columns))
    innermost = list(dict.fromkeys(order[0] for order in orders))
    for first, *others in orders:
        is_short = first.size < 2 * lanes and first.size % lanes and others
        if first.size > lanes // 4 or not others:
            across = [axis for axis in innermost if axis != first]
            is_square = is_map(kernel) and any(min(a.size, first.size) >= lanes for a in across)
            if not is_square:
                yield _Tile(first)
            # A square tile lies along the stores, so that they fill whole cache lines.
            if not is_square or first == orders[-1][0]:
                yield from (_Tile(first, other, min(other.size, lanes)) for other in across)
            if kernel.needs_rows and first.of == "r":
                # Walking through several parts of one page at once misleads the prefetcher.
                if not 4 * LINE_BYTES <= first.size * _itemsize(kernel) < PAGE_BYTES:
                    yield _Tile(first, columns[-1], min(columns[-1].size, MAX_UNROLL))
            elif kernel.needs_rows:
                yield from _rows_together(kernel, first, lanes, work)
        if is_short:
            yield _Tile(others[0], first, first.size)
            is_next = (first.stride, others[0].of, others[0].stride) == (1, first.of, first.size)
            if is_next and math.lcm(first.size, lanes) <= MAX_PERIOD_VECTORS * lanes:
                yield _Tile(first._replace(size=first.size * others[0].size), period=first.size)


def _itemsize(kernel: Kernel) -> int:
    return largest_access(kernel, longest(kernel), is_store=False)[0].dtype.itemsize


def _rows_together(kernel: Kernel, vector: Axis, lanes: int, work: int) -> Iterator[_Tile]:
    """A few rows at a time hide the latency of memory, and that of each other's reductions."""
    rows, length = domain_of(kernel).rows[-1], longest(kernel)
    stays_near = len(kernel.sweeps) == 1 or MAX_UNROLL * 4 * length <= MAX_JAMMED_BYTES
    is_light = work <= LIGHT_INSTRUCTIONS
    if rows.size > 1 and (length <= SHORT_ROW_VECTORS * lanes or (is_light and stays_near)):
        yield _Tile(vector, rows, min(rows.size, MAX_UNROLL))


def _innermost_axes(kernel: Kernel, axes: tuple[Axis, ...]) -> list[list[Axis]]:
    """For each large load and then each store, the axes that it moves along, by their strides."""
    columns = longest(kernel)
    scalars = [s for sweep in kernel.sweeps if sweep.columns == columns for s in sweep.scalars]
    loads = [s for s in scalars or kernel.scalars if isinstance(s, Load | Lookup)]
    accesses = [(load.buffer, load.index) for load in loads]
    accesses += [(s.buffer, s.layout) for s in kernel.stores if s.columns == columns]
    orders = []
    for buffer, index in accesses:
        if index.sizes.get("c", 1 if kernel.reductions else columns) == columns:
            moving = [(abs(s), a) for a, s in zip(axes, slopes(index, axes), strict=True) if s]
            reached = min(buffer.size, math.prod(axis.size for _, axis in moving))
            if reached * MINOR_ACCESS >= kernel.rows * columns:
                orders.append([axis for _, axis in sorted(moving)])
    fallback = sorted(axes, key=lambda axis: (axis.size == 1, axis.of, axis.stride))
    return [order for order in orders if order] or [fallback]


def _tilings(kernel: Kernel, tile: _Tile, lanes: int, work: int) -> Iterator[Loops]:
    axis, jam = tile.vector, tile.jam
    # A step should write whole lines, or a streaming store would send them to memory in parts.
    narrowest = min(buffer.dtype.itemsize for buffer in kernel.outputs)
    is_doubled = work <= LIGHT_INSTRUCTIONS if jam else _depth(kernel) >= DEEP_INSTRUCTIONS
    in_tile = MAX_UNROLL * (2 if is_doubled else 1)
    unroll = max(min(MAX_TILE_INSTRUCTIONS // work, in_tile) // tile.jam_extent, 1)
    unroll = max(1 << unroll.bit_length() - 1, min(LINE_BYTES // (lanes * narrowest), 2))
    vectors = ceil_div(axis.size, lanes)
    extent = math.lcm(lanes * (vectors if vectors < 2 * unroll else unroll), tile.period)
    steps = max(axis.size // extent, 1)
    strips = [(1, 1)]
    if is_map(kernel) and jam and tile.jam_extent < jam.size:
        strips = [(TRANSPOSE_SIDE, TRANSPOSE_SIDE)]
    elif kernel.needs_rows and axis.of == "r":
        each = 4 * extent * (len(kernel.reductions) + 2 * len(kernel.scans))
        strips = [(even_strip(steps, max(size // each, 1)), 1) for size in STRIP_BYTES]
    for strip, jam_strip in strips:
        vector = Tiling(axis.of == "r", axis.stride, extent, min(strip, steps))
        second = jam and Tiling(jam.of == "r", jam.stride, tile.jam_extent, jam_strip)
        yield Loops(lanes, vector, second, tile.period)


def _variants(kernel: Kernel, schedule: Loops, device: CpuDevice) -> Iterator[Loops]:
    nest = nest_of(kernel, schedule)
    is_square = is_map(kernel) and schedule.jam and schedule.jam.extent == schedule.lanes
    yield schedule
    if not is_square and nest_of(kernel, other := replace(schedule, in_store_order=True)) != nest:
        yield other
    room = max(2 * device.l2_bytes, device.l3_bytes // device.cores // 2)
    for packs in (False, True) if schedule.vector.on_rows else (False,):
        keeping = replace(schedule, keeps=True, packs=packs)
        kept = kept_values(kernel, keeping).items()
        row_bytes = sum(x.dtype.compute.itemsize * sweep.columns for x, sweep in kept)
        if 0 < nest.rows_at_once * row_bytes <= room:
            yield keeping
