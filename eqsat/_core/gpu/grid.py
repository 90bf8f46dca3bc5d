"""The grid of blocks that a step is launched in, and what each block takes of an SM."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from eqsat._core.gpu.scans import rows_together, step_dtype
from eqsat._core.gpu.schedule import WARP, Rows, Schedule, Tiles
from eqsat._core.index.expressions import Variable
from eqsat._core.index.proofs import less
from eqsat._core.plan.kernel import GroupReduce, Kernel
from eqsat._core.plan.plan import Segment, Step
from eqsat._core.support.integers import ceil_div

SM_REGISTERS = 1 << 16
MAX_REGISTERS = 255  # Of one thread.
MAX_SHARED_BYTES = 48 * 1024  # CUDA's limit on a block's static shared memory.
_SPARE_REGISTERS = 8
_CLUSTER_SCRATCH_BYTES = 32
_FLAG_BYTES = 4  # What tells a block that it is the last.


class Grid(NamedTuple):
    blocks: int
    threads: int  # Of one block.
    cluster: int
    registers: int  # What a thread may use, or 0 if the compiler decides.


def schedule_of(segment: Segment) -> Schedule:
    assert isinstance(segment.schedule, Rows | Tiles), "a kernel is scheduled for another target"
    return segment.schedule


def blocks_of(segment: Segment) -> int:
    return schedule_of(segment).blocks(segment.kernel)


def grid_of(step: Step) -> Grid:
    rows = [schedule for _, schedule in step.segments if isinstance(schedule, Rows)]
    return Grid(
        blocks=sum(map(blocks_of, step.side_by_side)),
        threads=schedule_of(step.segments[0]).threads,
        cluster=max((schedule.cluster for schedule in rows), default=1),
        registers=max((schedule.registers for schedule in rows), default=0),
    )


def max_cluster(capability: int) -> int:
    """The blocks that a cluster may have, by compute capability: 90 for 9.0."""
    return 8 if capability >= 90 else 1


def can_launch(step: Step, capability: int) -> bool:
    """The other limits, on a block's threads and registers, are the same for every GPU."""
    fits = shared_bytes(step.segments, bool(step.last_block)) <= MAX_SHARED_BYTES
    return fits and grid_of(step).cluster <= max_cluster(capability)


def register_limit(estimate: int, threads: int) -> int:
    """What the compiler is allowed, and so may take. Given no slack, it would spill."""
    return min(
        estimate and _in_eights(estimate + _SPARE_REGISTERS), MAX_REGISTERS, SM_REGISTERS // threads
    )


@lru_cache(1 << 8)
def index_bytes(kernel: Kernel) -> int:
    indices = [s.index for s in kernel.scalars if s.index] + [s.layout for s in kernel.stores]
    inner = [a.of for index in indices for a in index.atoms if not isinstance(a, Variable)]
    sizes = [sweep.columns for sweep in kernel.sweeps] + [buffer.size for buffer in kernel.inputs]
    sizes += [n for index in indices + inner for n in (index.high, -index.low)]
    return 4 if all(less(size, 1 << 31) for size in sizes) else 8


def shared_bytes(segments: Iterable[Segment], has_last_block: bool = False) -> int:
    """Of one block: every tile, and the reductions' scratch space once for each distinct size."""
    own, scratch = 0, {_FLAG_BYTES} if has_last_block else set()
    for segment in segments:
        if isinstance(schedule := schedule_of(segment), Tiles):
            own += _in_eights(schedule.shared_bytes)
        else:
            own += _CLUSTER_SCRATCH_BYTES * (schedule.cluster > 1)
            scratch.update(_scratch_sizes(segment.kernel, schedule))
    return own + sum(map(_in_eights, scratch))


def _scratch_sizes(kernel: Kernel, schedule: Rows) -> Iterator[int]:
    """As the prelude's `combine` and `prefix` ask: a state for each warp, or for each thread."""
    rows, columns = schedule.row_threads, schedule.column_threads
    apart = rows if schedule.across else 1
    combines = []  # The bytes of a state, and the stride and the count of the threads.
    for reduction in kernel.reductions:
        state = reduction.operands[0].dtype.compute.itemsize
        if reduction.kind.finds_position:
            state = 2 * max(state, index_bytes(kernel))
        combines.append((state, apart, columns))
    for scan in kernel.scans:
        state = step_dtype(scan).itemsize * rows_together(scan, schedule.row_lanes)
        combines.append((state, apart, columns))
    combines += [(store.value.dtype.compute.itemsize, columns, rows) for store in kernel.folds]
    for x in kernel.scalars if kernel.group > 1 else ():
        if isinstance(x, GroupReduce):
            combines.append((x.dtype.compute.itemsize, 1, x.group // schedule.lanes))
    for state, stride, count in combines:
        if count > 1 and stride * count > WARP:
            yield state * schedule.threads // (WARP if stride == 1 else 1)


def _in_eights(count: int) -> int:
    """So a thread's registers are handed out, and the bytes of scratch space."""
    return ceil_div(count, 8) * 8
