"""The schedules worth pricing for a kernel. Each of them is right; the cost model picks one.

Where sizes are open, what makes a schedule right is proved for all of them. Their `typical` values
only decide what is worth offering.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from eqsat._core.gpu.grid import MAX_SHARED_BYTES
from eqsat._core.gpu.lanes import VECTOR_BYTES
from eqsat._core.gpu.schedule import WARP, Deinterleave, Rows, Schedule, Side, Tiles
from eqsat._core.index import access
from eqsat._core.index.expressions import Atom, Index, Quotient, Remainder, Variable, variable
from eqsat._core.index.sizes import divides, gcd, is_open, typical
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup, Scalar, Store, Sweep
from eqsat._core.support.integers import ceil_div
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.features import BASE_REGISTERS, resident_registers, scan_registers

BLOCK_THREADS = 256
SHORT_ROW_STEPS = 8  # A row gets less than a warp only if that leaves a thread so few steps.
MAX_HELD_REGISTERS = 64
REGISTERS_PER_LOAD = 8  # A pack in flight, and its lanes widened.
MINOR_ACCESS = 64  # What is read so many times over comes from cache, in any direction.
MAX_TILE_SIDE = 8
MAX_TILE_LANES = 128
MAX_INTERLEAVED = 4
# The threads of a scan wait for each other in every step, so longer steps are offered too: of up
# to so many lanes, and across rows of up to so many columns.
SCAN_LANES, SCAN_COLUMNS = 16, 8


def schedules(kernel: Kernel, device: Device) -> Iterator[Schedule]:
    if not kernel.scans:
        yield from _schedules(kernel, device)
        return
    offered = [x for x in _schedules(kernel, device) if isinstance(x, Rows)]
    budgeted = [_with_registers_for_scans(kernel, x) for x in dict.fromkeys(offered)]
    fitting = [x for x in budgeted if x.registers * x.threads <= device.sm_registers]
    yield from fitting or budgeted


def _schedules(kernel: Kernel, device: Device) -> Iterator[Schedule]:
    # Neighbouring threads should go the way that some access is most nearly contiguous.
    innermost = {
        name
        for buffer, index in _swept(kernel)
        if "c" in index.sizes and (kernel.rows == 1 or "r" in index.sizes)
        if typical(buffer.size) * MINOR_ACCESS >= typical(kernel.rows * access.columns(index))
        for name in Index(index.terms[-1:], 0).sizes
    }
    if kernel.group > 1 or kernel.folds:
        lanes = max(_widest_lanes(kernel, "c"), kernel.group // device.max_block_threads)
        yield from _along_rows(kernel, device, Rows(lanes=lanes))
        return
    if kernel.sweeps and innermost != {"r"}:
        for step in _column_vectors(kernel):
            yield from _along_rows(kernel, device, step)
            if kernel.scans and 2 * step.lanes <= SCAN_LANES:
                yield from _along_rows(kernel, device, replace(step, lanes=2 * step.lanes))
    if not kernel.sweeps or (kernel.rows != 1 and innermost != {"c"}):
        widest = Rows(row_lanes=gcd(_widest_lanes(kernel, "r"), kernel.rows))
        for step in dict.fromkeys([widest] if _is_wide(kernel, widest) else [widest, Rows()]):
            yield from _across_rows(kernel, device, step)
            if kernel.scans and (lanes := min(SCAN_LANES // step.row_lanes, SCAN_COLUMNS)) > 1:
                yield from _across_rows(kernel, device, replace(step, lanes=lanes))
    if len(innermost) > 1 and kernel.rows != 1:
        yield from _across_rows(kernel, device, _turning_tile(kernel))
    for step in _flat_tiles(kernel):
        yield from _along_rows(kernel, device, step)
    if kernel.rows == len(kernel.sweeps) == 1 and not (kernel.needs_rows or kernel.row_stores):
        yield from _tiles(kernel, _block(device))
        for step in _deinterleaving(kernel):
            yield from _along_rows(kernel, device, step)


def _block(device: Device) -> int:
    return min(BLOCK_THREADS, device.max_block_threads)


def _column_vectors(kernel: Kernel) -> list[Rows]:
    """The widest vectors alone if they serve. Else aligned narrower ones too, and a peeled head."""
    widest = Rows(lanes=_widest_lanes(kernel, "c"))
    columns = [sweep.columns for sweep in kernel.sweeps]
    if _is_wide(kernel, widest):
        return [widest]
    found = [widest, Rows(lanes=gcd(widest.lanes, *columns)), Rows()]
    if kernel.scans:  # A peeled head is taken last, and a scan needs it first.
        return list(dict.fromkeys(found))
    for _, index in reversed(_swept(kernel)):  # Stores first, since only a load can be misaligned.
        start = index - variable("c", access.columns(index))
        is_aligned = all(divides(widest.lanes, k) for _, k in start.terms)
        is_long = typical(access.columns(index)) >= 4 * widest.lanes
        if "c" not in start.sizes and not is_aligned and is_long:
            found.append(replace(widest, anchor=start))
            break
    return list(dict.fromkeys(found))


def _turning_tile(kernel: Kernel) -> Rows:
    """A thread's tile is a vector each way, so a transpose happens in its registers."""
    rows = gcd(_widest_lanes(kernel, "r"), kernel.rows, MAX_TILE_SIDE)
    columns = (sweep.columns for sweep in kernel.sweeps)
    return Rows(row_lanes=rows, lanes=gcd(_widest_lanes(kernel, "c"), MAX_TILE_SIDE, *columns))


def _flat_tiles(kernel: Kernel) -> Iterator[Rows]:
    """Narrow rows, or a few interleaved ones, are read flat: a tile of them is whole vectors."""
    vector = _widest_lanes(kernel, "c")
    widths = {sweep.columns for sweep in kernel.sweeps}
    pitches = {k for _, index in _swept(kernel) for atom, k in index.terms if str(atom) == "c"}
    widths, pitches = ({n for n in sizes if not is_open(n)} for sizes in (widths, pitches))
    found = [Rows(lanes=n, row_lanes=vector // gcd(vector, n)) for n in sorted(widths)]
    found += [Rows(row_lanes=n, lanes=vector // gcd(vector, n)) for n in sorted(pitches)]
    for step in found:
        fits = step.row_lanes > 1 and 1 < step.lanes * step.row_lanes <= MAX_TILE_LANES
        if fits and kernel.rows % step.row_lanes == 0 and _is_wide(kernel, step):
            yield step


def _deinterleaving(kernel: Kernel) -> Iterator[Rows]:
    (sweep,), vector = kernel.sweeps, _widest_lanes(kernel, "c")
    for apart, count in dict.fromkeys(
        filter(None, (_contiguous_run(x.index) for x in sweep.loads))
    ):
        is_few = not is_open(count) and count <= MAX_INTERLEAVED
        if is_few and divides(vector, apart) and divides(apart * count, sweep.columns):
            yield Rows(lanes=vector, deinterleave=Deinterleave(count, apart))


def _along_rows(kernel: Kernel, device: Device, step: Rows) -> Iterator[Rows]:
    block, longest = _block(device), _longest(kernel.sweeps)
    vectors = _round_up(max(longest // step.lanes, 1))
    least = max(min(WARP, vectors // SHORT_ROW_STEPS), kernel.group // step.lanes)
    if not all(divides(step.lanes, x.columns) for x in kernel.sweeps):  # The rest go one a thread.
        least = max(least, min(kernel.group, step.lanes))
    options = _powers_of_two(min(device.max_block_threads, max(vectors, least)))
    rows = kernel.owned_rows if kernel.folds else kernel.rows // step.row_lanes
    if _is_open_map(kernel):
        options = [max(block, least)]
    elif not (kernel.needs_rows or kernel.folds):
        options = [min(max(block, least), options[-1])]
    for threads in (threads for threads in options if threads >= least):
        for size in dict.fromkeys([block, device.max_block_threads if kernel.folds else block]):
            row_threads = max(min(size // threads, _round_up(rows)), WARP // threads, 1)
            schedule = replace(step, row_threads=row_threads, column_threads=threads)
            yield from _variants(kernel, device, schedule)
        if kernel.reductions and threads >= block and not (kernel.folds or kernel.scans):
            yield from _clusters(kernel, device, replace(step, column_threads=threads), vectors)


@lru_cache(1 << 8)
def _is_open_map(kernel: Kernel) -> bool:
    """One long row with no reduction. The schedules of a large one serve a small one as well."""
    is_flat = kernel.rows == len(kernel.sweeps) == 1 and not (kernel.needs_rows or kernel.folds)
    return is_flat and is_open(kernel.sweeps[0].columns)


def _clusters(kernel: Kernel, device: Device, schedule: Rows, vectors: int) -> Iterator[Rows]:
    """For a row that one block cannot hold, or for rows too few to fill the GPU."""
    for cluster in _powers_of_two(min(device.max_cluster, vectors // schedule.threads))[1:]:
        shared = _held_if_it_fits(kernel, device, replace(schedule, cluster=cluster))
        if shared.held or typical(kernel.rows) * cluster <= 2 * device.sms:
            yield shared


def _across_rows(kernel: Kernel, device: Device, step: Rows) -> Iterator[Rows]:
    block, longest = _block(device), _longest(kernel.sweeps) or 1
    vectors = _round_up(longest // step.lanes)
    most = min(block, _round_up(kernel.rows // step.row_lanes))
    shapes = [
        (rows, min(threads // rows, vectors))
        for rows in _powers_of_two(most)
        for threads in (block, device.max_block_threads if step.lanes == 1 else 2 * block)
        if threads <= device.max_block_threads and (rows == most or threads // rows <= vectors)
    ]
    for rows, threads in dict.fromkeys(shapes):
        shape = replace(step, row_threads=max(rows, WARP // threads), column_threads=threads)
        yield from _variants(kernel, device, replace(shape, across=True))


def _is_wide(kernel: Kernel, step: Rows) -> bool:
    """Whether every access that differs by lane is made in aligned vectors."""
    walks = [(step.loops(kernel, s)[0].walk, s.scalars, s.stores) for s in kernel.sweeps]
    for walk, scalars, stores in walks or [(step.row_walk(kernel), kernel.scalars, kernel.stores)]:
        for buffer, index in _accesses(scalars, stores):
            packing = walk.packing(buffer, index)
            is_narrow = packing.width * buffer.dtype.itemsize < VECTOR_BYTES or not packing.is_dense
            if walk.lanes < step.lanes or (is_narrow and len(packing.starts) > 1):
                return False
    return True


def _swept(kernel: Kernel) -> list[tuple[Buffer, Index]]:
    return [found for sweep in kernel.sweeps for found in _accesses(sweep.scalars, sweep.stores)]


def _accesses(scalars: Iterable[Scalar], stores: Iterable[Store]) -> list[tuple[Buffer, Index]]:
    reads = [(s.buffer, s.index) for s in scalars if isinstance(s, Load | Lookup)]
    return reads + [(store.buffer, store.layout) for store in stores]


def _held_if_it_fits(kernel: Kernel, device: Device, schedule: Rows) -> Rows:
    if kernel.reread:
        held = replace(schedule, held=True)
        resident = resident_registers(kernel, held)
        loads = max(len(kernel.inputs), *(len(sweep.loads) for sweep in kernel.sweeps))
        working = REGISTERS_PER_LOAD * loads + 4 * (schedule.row_lanes - 1)
        budget = BASE_REGISTERS + resident + max(working, _early_registers(kernel, held))
        budget += scan_registers(kernel, held)
        if resident <= MAX_HELD_REGISTERS and budget * held.threads <= device.sm_registers:
            return replace(held, registers=budget)
    return schedule


def _with_registers_for_scans(kernel: Kernel, schedule: Rows) -> Rows:
    """With no budget, the compiler saves registers by starting each load late, or by spilling."""
    loads = max(len(sweep.loads) for sweep in kernel.sweeps) + 1  # One is of the next step.
    kept = BASE_REGISTERS + resident_registers(kernel, schedule) + scan_registers(kernel, schedule)
    return replace(schedule, registers=schedule.registers or kept + REGISTERS_PER_LOAD * loads)


def _early_registers(kernel: Kernel, schedule: Rows) -> int:
    """A sweep over a held row is unrolled whole, and its other loads all start at once."""
    most = 0
    for sweep in kernel.sweeps:
        others = [x for x in sweep.loads if x.per_column and x not in kernel.reread]
        if len(others) < len(sweep.loads):
            loop = schedule.loops(kernel, sweep)[0]
            packs = [(loop.walk.packing(x.buffer, x.index), x.dtype.itemsize) for x in others]
            words = sum(ceil_div(len(p.starts) * p.width * size, 4) + 1 for p, size in packs)
            most = max(most, words * loop.most_steps)
    return min(most, MAX_HELD_REGISTERS)


def _variants(kernel: Kernel, device: Device, schedule: Rows) -> Iterator[Rows]:
    """The schedule with its row held if that fits, and with its stores spread over more blocks."""
    is_open_map = _is_open_map(kernel)
    if not is_open_map:
        yield _held_if_it_fits(kernel, device, schedule)

    stored = max((x.columns for x in kernel.sweeps if x.stores), key=typical, default=0)
    if any(sweep.stores and sweep.scans for sweep in kernel.sweeps):  # A carry stays in its block.
        return
    reducing = [sweep for sweep in kernel.sweeps if sweep.reductions]
    # Every block would repeat the reductions, so they must be short and must store nothing.
    if not any(sweep.stores for sweep in reducing) and _longest(reducing) * 4 <= typical(stored):
        per_step = schedule.column_threads * schedule.lanes * (schedule.deinterleave or [1])[0]
        for steps in (4, 16) if kernel.reductions else (1, 4):
            if typical(stored) > per_step * steps or (is_open_map and steps == 1):
                yield replace(schedule, spread=ceil_div(stored, per_step * steps))


def _tiles(kernel: Kernel, threads: int) -> Iterator[Tiles]:
    (sweep,) = kernel.sweeps
    runs = {load: run for load in sweep.loads if (run := _contiguous_run(load.index))}
    for stride, size in dict.fromkeys(runs.values()):
        if not divides(stride, sweep.columns):
            continue
        length = size if divides(stride * size, sweep.columns) else sweep.columns // stride
        staged = tuple(load for load, run in runs.items() if run[0] == stride)
        read_lanes = gcd(length, VECTOR_BYTES // min(load.dtype.itemsize for load in staged))
        write_lanes = gcd(stride, _widest_lanes(kernel, "c"))
        for side in (64, 32):
            # When one direction is short, the other takes the rest of the tile.
            write = min(_round_up(stride), side * side // min(side, _round_up(length)))
            write = min(write, threads * write_lanes)
            read = min(_round_up(length), side * side // write, threads * read_lanes)
            sides = Side(length, read, min(read, read_lanes)), Side(stride, write, write_lanes)
            if (tiles := Tiles(*sides, staged, threads)).shared_bytes <= MAX_SHARED_BYTES:
                yield tiles


def _contiguous_run(index: Index) -> tuple[int, int] | None:
    """How many columns apart a load's neighbouring elements are, and how many make a run."""
    atom: Atom | None = None
    stride, size = 1, 0
    while not isinstance(atom, Variable):
        if not index.terms or index.terms[-1][1] not in (1, -1):
            return None
        atom = index.terms[-1][0]
        if isinstance(atom, Quotient):
            stride *= atom.by
        elif isinstance(atom, Remainder) and stride == 1:
            size = atom.by if size == 0 else size
        if not isinstance(atom, Variable):
            index = atom.of
    if stride == 1:
        return None
    return stride, ceil_div(atom.size, stride) if size == 0 else size


@lru_cache(1 << 8)
def _widest_lanes(kernel: Kernel, name: str) -> int:
    """Enough lanes to fill a vector access of the narrowest type that varies with `name`."""
    accesses = _accesses(kernel.scalars, kernel.stores)
    sizes = [buffer.dtype.itemsize for buffer, index in accesses if name in index.sizes]
    return VECTOR_BYTES // min(sizes, default=VECTOR_BYTES)


def _longest(sweeps: Iterable[Sweep]) -> int:
    return max((typical(sweep.columns) for sweep in sweeps), default=0)


def _round_up(n: int) -> int:
    """To a power of two."""
    return 1 << (typical(n) - 1).bit_length()


def _powers_of_two(limit: int) -> list[int]:
    return [1 << exponent for exponent in range(limit.bit_length())]
