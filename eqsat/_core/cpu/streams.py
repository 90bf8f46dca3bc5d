"""How an access moves through memory as the loops of a nest advance."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from eqsat._core.cpu.axes import slopes
from eqsat._core.cpu.nest import Nest
from eqsat._core.cpu.reuse import instructions
from eqsat._core.cpu.schedule import MIN_STREAMED_BYTES
from eqsat._core.index.expressions import Index
from eqsat._core.index.sizes import magnitude, typical
from eqsat._core.plan.kernel import Kernel, Load, Store, Sweep
from eqsat._core.support.integers import ceil_div

AHEAD_BYTES = 4096  # About what memory delivers to a core while it answers a request.
MIN_PREFETCHED_BYTES = 1 << 18
# The next task's rows are fetched if they fit the second-level cache beside these. After a busy
# sweep, they may wait in the third.
MAX_NEXT_TASK_BYTES = 1 << 18
MAX_NEXT_BUSY_TASK_BYTES = 1 << 22
BUSY_INSTRUCTIONS = 12


class Level(NamedTuple):
    """A loop as an access sees it: `steps` times, it moves by `stride` elements."""

    steps: int
    stride: float


class Levels(NamedTuple):
    """The innermost come first."""

    tile: list[Level]  # The vector's axis, and the jammed one.
    task: list[Level]
    outer: list[Level]


def levels(nest: Nest, columns: int, index: Index) -> Levels:
    body = nest.bodies[columns]
    loops = (*nest.outer, *body.loops)
    axes = tuple(sorted((loop.axis for loop in loops), key=lambda a: (a.of, -magnitude(a.stride))))
    slope = dict(zip(axes, slopes(index, axes), strict=True))
    tile = {x.axis: Level(min(x.tile, typical(x.axis.size)), slope[x.axis]) for x in loops}
    strips = [
        Level(min(x.strip, typical(x.steps)), slope[x.axis] * x.tile) for x in reversed(nest.outer)
    ]
    inner = [Level(typical(x.steps), slope[x.axis] * x.tile) for x in reversed(body.loops)]
    outer = [
        Level(typical(x.tasks), slope[x.axis] * x.tile * x.strip) for x in reversed(nest.outer)
    ]
    task = inner + strips if nest.has_folds else strips + inner
    tiled = [tile.get(axis, Level(1, 0)) for axis in (body.vector, body.jam)]  # type: ignore[arg-type]
    return Levels(tiled, *([x for x in part if x.steps > 1] for part in (task, outer)))


def elements(within: list[Level]) -> int:
    return math.prod(level.steps for level in within if level.stride)


def can_stream(store: Store) -> bool:
    return typical(store.buffer.bytes) >= MIN_STREAMED_BYTES and store.sharing.columns == 1


def peeled_store(sweep: Sweep) -> Store | None:
    """The store that a sweep's loop may be aligned to. Some columns then run twice."""
    if sweep.reductions or sweep.scans or any(s.sharing.fold for s in sweep.stores):
        return None
    return next(filter(can_stream, sweep.stores), None)


class Prefetch(NamedTuple):
    load: Load
    sweep: Sweep  # The one that asks for it.
    ahead: int  # In elements.
    to_l1: bool


def prefetches(kernel: Kernel, nest: Nest) -> Iterator[Prefetch]:
    """A kernel of several sweeps fetches the next task's row during its busiest one."""
    for load in dict.fromkeys(load for sweep in kernel.sweeps for load in sweep.loads):
        if typical(load.buffer.bytes) < MIN_PREFETCHED_BYTES:
            continue
        sweeps = [sweep for sweep in kernel.sweeps if load in sweep.loads]
        tile, task, outer = levels(nest, sweeps[0].columns, load.index)
        row_bytes = elements(tile + task) * load.dtype.itemsize
        is_busy = [_instructions(sweep) >= BUSY_INSTRUCTIONS for sweep in sweeps]
        limit = MAX_NEXT_BUSY_TASK_BYTES if any(is_busy) else MAX_NEXT_TASK_BYTES
        if len(sweeps) > 1 and row_bytes <= limit and not (kernel.folds or is_busy[0]):
            sweep, covered, loops = max(sweeps[1:], key=_work), row_bytes, outer
        else:
            sweep, covered, loops = sweeps[0], elements(tile) * load.dtype.itemsize, task + outer
        for steps, stride in loops:
            if not 0 < abs(stride) < math.inf:
                break
            if covered * steps >= 4 * AHEAD_BYTES:
                ahead = ceil_div(AHEAD_BYTES, covered) * int(stride)
                yield Prefetch(load, sweep, ahead, covered <= AHEAD_BYTES)
                break
            covered *= steps


def _work(sweep: Sweep) -> int:
    """Stores keep memory busy by themselves."""
    return _instructions(sweep) // (4 if sweep.stores else 1)


def _instructions(sweep: Sweep) -> int:
    return sum(instructions(scalar) for scalar in sweep.scalars if scalar.per_column)
