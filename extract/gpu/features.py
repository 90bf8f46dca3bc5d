"""Counts what a kernel does under a schedule. Nothing here depends on the device."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from eqsat._core.gpu.functions import SHARED_DIVISION_INSTRUCTIONS, cuda_function, shares_divisor
from eqsat._core.gpu.grid import register_limit, shared_bytes
from eqsat._core.gpu.lanes import VECTOR_BYTES, Walk, varies
from eqsat._core.gpu.scans import carry_dtype, rows_together, step_dtype
from eqsat._core.gpu.schedule import WARP, Rows, Schedule, Tiles
from eqsat._core.index.expressions import Index, Quotient
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Map
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    GroupReduce,
    Immediate,
    Kernel,
    Load,
    Lookup,
    RowScan,
    Scalar,
    Select,
    Store,
    Sweep,
)
from eqsat._core.plan.plan import Copy, Segment
from eqsat._core.plan.products import Gemm
from eqsat._core.support.integers import ceil_div
from eqsat.extract.fusion.traffic import bytes_read, compulsory_bytes
from eqsat.extract.gpu.calls import launches_and_bytes
from eqsat.extract.gpu.traffic import SECTOR_BYTES, warp_request

# Assumed figures.
BASE_REGISTERS = 24
L1_RESIDENT_BYTES = 32 * 1024  # What is this small and read again comes from L1.
L1_COPIES = 256  # Such data is still fetched once by each SM.
COMBINE_TRIPS = 0.03  # One level of shuffles, in trips to DRAM.
COMBINE_INSTRUCTIONS = 4
BARRIER_LEVELS = 2  # A write to shared memory, two barriers and a read, in levels of shuffles.
STEPS_PAST_BARRIERS = 2  # The compiler starts the loads of so many steps of a scan together.
SCAN_STATES = 5  # Two prefixes, and what is being read from another thread.
WIDE_CARRY_INSTRUCTIONS = 20  # Two conversions and an addition in float64.
CLUSTER_TRIPS = 0.7  # A barrier among blocks with its fence, and a read of their shared memory.
L1_TRIPS = 0.3
L1_CYCLES = 4  # The least that one instruction takes, however narrow.
RUN_INSTRUCTIONS = 20  # To cut a pack out of two aligned ones.
RUN_REGISTERS = 8
MISALIGNED_SLOWDOWN = 3  # Of the arithmetic of a 16-bit matrix product.


@dataclass(kw_only=True)
class Features:
    """What a launch or a library call does. eqsat makes these, and may come to add fields."""

    launches: int = 1  # 0 for work that the last block of the launch before does alone.
    blocks: int = 0  # 0 for a library call.
    threads: int = 0  # Of one block.
    registers: int = 0  # Of one thread, estimated.
    cluster: int = 1
    shared_bytes: int = 0
    compulsory_bytes: int = 0  # Each input element once, and the outputs.
    reread_bytes: int = 0  # Loaded again by a later sweep, from L2 if it is still there.
    l2_bytes: float = 0.0  # Whole sectors, between L2 and the SMs.
    l1_lines: float = 0.0
    instructions: float = 0.0  # Of one thread.
    trips: float = 0.0  # To memory, one after another, by one thread.
    holds_rows: bool = False  # A block loads all its data before it computes or stores any.
    matmul_flops: int = 0
    half_matmul_flops: int = 0


def of_call(work: Gemm | Call | Copy) -> Features:
    if isinstance(work, Copy):
        return Features(compulsory_bytes=2 * work.source.bytes)
    if isinstance(work, Call):
        launches, moved_bytes = launches_and_bytes(work)
        return Features(launches=launches, compulsory_bytes=moved_bytes)
    is_half = work.a.buffer.dtype.is_half
    return Features(
        launches=work.calls,
        compulsory_bytes=sum(x.bytes for x in dict.fromkeys(work.tensors)),
        matmul_flops=work.flops * (not is_half),
        half_matmul_flops=work.flops * is_half * (1 if _is_aligned(work) else MISALIGNED_SLOWDOWN),
    )


def _is_aligned(product: Gemm) -> bool:
    """cuBLAS has its fastest 16-bit kernels only for lines that all start at whole vectors."""
    for i, x in enumerate(product.tensors):
        batches = [batch.strides[i] for batch in product.batches]
        steps = x.start, x.lines.pitch if x.lines else 0, *batches
        if any(step * x.buffer.dtype.itemsize % VECTOR_BYTES for step in steps):
            return False
    return True


def features(kernel: Kernel, schedule: Schedule) -> Features:
    counted = Features(
        blocks=schedule.blocks(kernel), threads=schedule.threads, registers=BASE_REGISTERS
    )
    counted.compulsory_bytes = compulsory_bytes(kernel, SECTOR_BYTES)
    counted.shared_bytes = shared_bytes([Segment(kernel, schedule)])
    if isinstance(schedule, Tiles):
        _count_tiles(counted, kernel, schedule)
    else:
        _count_rows(counted, kernel, schedule)
    return counted


def resident_registers(kernel: Kernel, schedule: Rows) -> int:
    """What a thread keeps from sweep to sweep: its part of the row, and its column partials."""
    words = 0
    held = set(kernel.reread if schedule.held else ())
    for sweep in kernel.sweeps:
        own = held.intersection(sweep.loads)
        held -= own
        sizes = [store.value.dtype.compute.itemsize for store in sweep.stores if store.sharing.fold]
        sizes += [load.dtype.itemsize for load in own]
        for loop in schedule.loops(kernel, sweep) if sizes else ():
            # A misaligned pack arrives as two.
            second = [x.dtype.itemsize for x in own if loop.walk.run(x.buffer, x.index)]
            words += loop.most_steps * sum(ceil_div(loop.walk.lanes * n, 4) for n in sizes + second)
            words += RUN_REGISTERS * bool(second)
    return words


def _count_rows(counted: Features, kernel: Kernel, schedule: Rows) -> None:
    turns, counted.cluster = schedule.turns(kernel), schedule.cluster
    per_row = [scalar for scalar in kernel.scalars if not scalar.per_column]
    _count_steps(counted, schedule.row_walk(kernel), turns, per_row, kernel.row_stores)
    trips = 0.0
    loaded: set[Load] = set()
    for sweep in kernel.sweeps:
        again = [load for load in sweep.loads if load in loaded]
        loaded.update(sweep.loads)
        if again and not schedule.held:
            counted.reread_bytes += bytes_read(again, SECTOR_BYTES)
        per_column = [
            s for s in sweep.scalars if s.per_column and not (schedule.held and s in again)
        ]
        folds = [store for store in sweep.stores if store.sharing.fold]
        stores = [store for store in sweep.stores if not store.sharing.fold]
        reads = [scalar for scalar in per_column if isinstance(scalar, Load | Lookup)]
        at_once = schedule.held and set(kernel.reread).issuperset(reads)
        wait = L1_TRIPS if all(map(_stays_in_l1, (read.buffer for read in reads))) else 1
        for loop in schedule.loops(kernel, sweep):
            steps = loop.steps * turns
            _count_steps(counted, loop.walk, steps, per_column, stores, _shares(sweep, loop.walk))
            _count_steps(counted, loop.walk, loop.steps / schedule.row_threads, (), folds)
            counted.instructions += steps * loop.walk.lanes * (len(sweep.reductions) + len(folds))
            has_barriers = sweep.scans and _warps_sharing_a_row(schedule) > 1
            in_flight = min(loop.unroll, STEPS_PAST_BARRIERS) if has_barriers else loop.unroll
            if reads:
                trips += wait * (1 if at_once else ceil_div(loop.steps, in_flight))
            for scan in sweep.scans:
                each, levels = _scan_step(scan, schedule, loop.steps)
                counted.instructions += steps * each
                trips += levels * COMBINE_TRIPS * loop.steps / (1 if has_barriers else in_flight)
            counted.registers = max(counted.registers, BASE_REGISTERS + min(loop.walk.lanes, 16))
    accumulators = len(kernel.reductions) * schedule.row_lanes
    levels = (schedule.column_threads * schedule.cluster).bit_length() - 1
    counted.instructions += turns * accumulators * levels * COMBINE_INSTRUCTIONS
    trips += len(kernel.reductions) * (
        levels * COMBINE_TRIPS + (schedule.cluster > 1) * CLUSTER_TRIPS
    )
    counted.trips = turns * max(trips, any(isinstance(x, Load | Lookup) for x in per_row))
    counted.registers += accumulators + resident_registers(kernel, schedule)
    counted.registers += scan_registers(kernel, schedule)
    counted.registers += (schedule.row_lanes - 1) * max(map(_row_values, kernel.sweeps), default=0)
    allowed = register_limit(schedule.registers, schedule.threads)
    counted.registers = max(counted.registers, schedule.registers, allowed)
    counted.holds_rows = schedule.held or bool(kernel.folds)


def _warps_sharing_a_row(schedule: Rows) -> int:
    apart = schedule.row_threads if schedule.across else 1
    return ceil_div(schedule.column_threads * min(apart, WARP), WARP)


def _scan_step(scan: RowScan, schedule: Rows, steps: int) -> tuple[int, int]:
    """The instructions that a step needs beyond its lanes, and the levels that it waits for."""
    warps, rows, dtype = _warps_sharing_a_row(schedule), schedule.row_lanes, step_dtype(scan)
    levels = (schedule.column_threads // warps).bit_length() - 1
    if warps > 1:
        is_serial = schedule.across and schedule.row_threads > 1
        levels += BARRIER_LEVELS + (warps // 2 if is_serial else warps.bit_length())
    turns = rows // rows_together(scan, rows) if warps > 1 else 1
    widening = WIDE_CARRY_INSTRUCTIONS * (carry_dtype(scan, steps) is not dtype)
    each = rows * (1 + levels * COMBINE_INSTRUCTIONS + widening)
    return each * ceil_div(dtype.itemsize, 4), levels * turns


def scan_registers(kernel: Kernel, schedule: Rows) -> int:
    """A scan has all the lanes of a step, a wide carry for each row, and states in transit."""
    rows, in_transit = schedule.row_lanes, SCAN_STATES * (schedule.column_threads > 1)

    def words(scan: RowScan) -> int:
        values = schedule.lanes * rows + in_transit * rows_together(scan, rows)
        return ceil_div(step_dtype(scan).itemsize, 4) * values + 2 * rows

    return max(sum(map(words, sweep.scans)) for sweep in kernel.sweeps) if kernel.scans else 0


def _row_values(sweep: Sweep) -> int:
    """Those that a sweep's steps read, which stay in registers throughout."""
    read = {x for scalar in sweep.scalars if scalar.per_column for x in scalar.operands}
    return sum(not (x.per_column or isinstance(x, Immediate)) for x in read)


def _stays_in_l1(buffer: Buffer) -> bool:
    return buffer.bytes <= L1_RESIDENT_BYTES


def _count_tiles(counted: Features, kernel: Kernel, schedule: Tiles) -> None:
    reading, writing = schedule.loop(kernel, reading=True), schedule.loop(kernel, reading=False)
    others = [scalar for scalar in kernel.scalars if scalar not in schedule.staged]
    _count_steps(counted, reading.walk, reading.steps, schedule.staged, ())
    _count_steps(counted, writing.walk, writing.steps, others, kernel.stores)
    # Each staged element is written to shared memory and read back.
    moves = 2 * len(schedule.staged) * writing.steps * writing.walk.lanes
    counted.instructions += moves
    counted.l1_lines += moves * counted.blocks * counted.threads / WARP
    counted.trips = 1 + any(isinstance(scalar, Load | Lookup) for scalar in others)
    counted.holds_rows = True


def _count_steps(
    counted: Features,
    walk: Walk,
    steps: float,
    scalars: Iterable[Scalar],
    stores: Collection[Store],
    shares: dict[Scalar, float] | None = None,
) -> None:
    def access(buffer: Buffer, index: Index, times: float, is_store: bool) -> None:
        run = None if is_store else walk.run(buffer, index)
        packing = run.packing if run else walk.packing(buffer, index, whole=is_store)
        request = warp_request(walk, packing, buffer.dtype.itemsize)
        requests = times * counted.blocks * counted.threads / WARP
        fetched = requests * request.sectors * SECTOR_BYTES
        is_cached = not is_store and _stays_in_l1(buffer)
        counted.l2_bytes += min(fetched, buffer.bytes * L1_COPIES) if is_cached else fetched
        counted.l1_lines += (
            requests * max(request.lines, L1_CYCLES * len(packing.starts)) * (2 if run else 1)
        )
        # Packs that differ only in their offset share their address arithmetic.
        addresses = {start.terms: len(start.atoms) for start in packing.starts}
        each = RUN_INSTRUCTIONS + 4 * len(run.jumps) if run else 1
        counted.instructions += times * (each * len(packing.starts) + 1 + sum(addresses.values()))

    alike: set[Scalar] = set()  # In all of a thread's lanes, and so computed once.
    for scalar in scalars:
        times = steps * (shares[scalar] if shares else 1)
        same = [(x in alike or not x.per_column) and not varies(walk.r) for x in scalar.operands]
        is_alike, each = isinstance(scalar, Apply) and all(same), instructions(scalar)
        if (
            isinstance(scalar, Apply)
            and same == [False, True]
            and shares_divisor(scalar, walk.lanes)
        ):
            each = SHARED_DIVISION_INSTRUCTIONS
        counted.instructions += times * (1 if is_alike else walk.lanes) * each
        if is_alike or (isinstance(scalar, GroupReduce) and scalar.group >= walk.lanes):
            alike.add(scalar)
        if isinstance(scalar, Load | Lookup):
            access(scalar.buffer, scalar.index, times, is_store=False)
    for store in stores:
        access(store.buffer, store.layout, steps, is_store=True)


@lru_cache(1 << 12)
def instructions(scalar: Scalar) -> int:
    if isinstance(scalar, Apply) and isinstance(scalar.op, Map):
        return cuda_function(scalar, False).instructions * (4 if scalar.dtype is DType.F64 else 1)
    if isinstance(scalar, GroupReduce | RowScan):
        return 2
    return int(isinstance(scalar, Apply | Select | Lookup))


def _shares(sweep: Sweep, walk: Walk) -> dict[Scalar, float] | None:
    """In what share of the steps each scalar is computed, where selects become branches."""
    if not any(isinstance(scalar, Select) for scalar in sweep.scalars):
        return None
    shares = dict.fromkeys(sweep.results, 1.0)
    for scalar in reversed(sweep.scalars):
        weights = [1.0] * len(scalar.operands)
        if (
            isinstance(scalar, Select)
            and not scalar.has_groups
            and not varies(side := walk.place(scalar.index))
        ):
            first = _share_of_zero(side)
            weights = [first, 1 - first]
        for operand, weight in zip(scalar.operands, weights, strict=True):
            shares[operand] = min(1.0, shares.get(operand, 0.0) + weight * shares[scalar])
    return shares


def _share_of_zero(side: Index) -> float:
    if isinstance(atom := side.sole_atom, Quotient):
        return atom.by / (atom.of.high + 1)
    return 0.0 if side.low > 0 else 1 / (side.high - side.low + 1)


def side_by_side(segments: Sequence[Features]) -> Features:
    """Segments of one launch, which has all their traffic and their average thread."""
    blocks = sum(segment.blocks for segment in segments)
    together = Features(blocks=blocks, threads=segments[0].threads)
    for segment in segments:
        together.compulsory_bytes += segment.compulsory_bytes
        together.reread_bytes += segment.reread_bytes
        together.l2_bytes += segment.l2_bytes
        together.l1_lines += segment.l1_lines
        together.holds_rows |= segment.holds_rows
        together.instructions += segment.instructions * segment.blocks / blocks
        together.trips += segment.trips * segment.blocks / blocks
    return together
