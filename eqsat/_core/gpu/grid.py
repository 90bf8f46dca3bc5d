"""The grid of blocks that a step is launched in."""

from typing import NamedTuple

from eqsat._core.gpu.schedule import Rows, Schedule, Tiles
from eqsat._core.plan.plan import Segment, Step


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
