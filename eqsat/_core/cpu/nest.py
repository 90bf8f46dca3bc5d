"""The loop nest that a schedule gives a kernel. The cost model and the code generator both read it.

    for each task:                  # Any thread may run it.
        for each sweep:
            for the columns:
                for the tiles of the task's strip of rows:
                    one register tile

A *map* has no reduction or scan and one sweep at most, so its tasks are blocks of any shape.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from eqsat._core.cpu.axes import Axis, domain_of, slopes
from eqsat._core.cpu.schedule import Loops, Tiling
from eqsat._core.index.expressions import Index
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open, magnitude, typical
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup
from eqsat._core.support.integers import ceil_div

MIN_TASK_POINTS = 2048  # Of a map, so that finding a task's place costs next to nothing.


class Loop(NamedTuple):
    axis: Axis
    tile: int = 1  # The positions in one step.
    strip: int = 1  # The steps in one task.

    @property
    def steps(self) -> int:
        return ceil_div(self.axis.size, self.tile)

    @property
    def tasks(self) -> int:
        return ceil_div(self.steps, self.strip)

    @property
    def is_in_one_task(self) -> bool:
        """If it is so at the sample, a map keeps it so at any size, and has less code."""
        return self.tile * self.strip >= typical(self.axis.size)


class Body(NamedTuple):
    """The loops over a sweep's columns, and the two axes of its register tile."""

    loops: tuple[Loop, ...]
    vector: Axis
    jam: Axis | None
    group: int


class Nest(NamedTuple):
    outer: tuple[Loop, ...]
    bodies: dict[int, Body]  # By the sweep's count of columns.
    has_folds: bool = False  # Then the strip of rows is the loop outside the sweeps.

    @property
    def tasks(self) -> int:
        return math.prod(loop.tasks for loop in self.outer)

    @property
    def is_unrolled(self) -> bool:
        """Whether one tile holds whole rows. Each tile of a strip then ends before the next."""
        columns = (loop for body in self.bodies.values() for loop in body.loops)
        return not self.has_folds and all(loop.steps == 1 for loop in columns)

    @property
    def rows_at_once(self) -> int:
        """Those that each sweep goes over before the next begins."""
        if self.has_folds:
            return self.outer[0].tile
        strips = (loop.tile * (1 if self.is_unrolled else loop.strip) for loop in self.outer)
        return math.prod(map(min, strips, (loop.axis.size for loop in self.outer)))


def is_map(kernel: Kernel) -> bool:
    return not (kernel.needs_rows or kernel.folds) and len({s.columns for s in kernel.stores}) == 1


def largest_access(kernel: Kernel, columns: int, is_store: bool) -> tuple[Buffer, Index]:
    """Among those that a sweep of so many columns makes."""
    sweeps = [sweep for sweep in kernel.sweeps if sweep.columns == columns]
    scalars = [s for sweep in sweeps for s in sweep.scalars] if sweeps else kernel.scalars
    reads = [(s.buffer, s.index) for s in scalars if isinstance(s, Load | Lookup)]
    reads = [(buffer, index) for buffer, index in reads if index.sizes.get("c", columns) == columns]
    writes = [(store.buffer, store.layout) for store in kernel.stores if store.columns == columns]
    found = (writes or reads if is_store else reads or writes) or [
        (kernel.outputs[0], Index((), 0))
    ]
    return max(found, key=lambda x: min(map(typical, (x[0].size, math.prod(x[1].sizes.values())))))


def longest(kernel: Kernel) -> int:
    return max([1, *(sweep.columns for sweep in kernel.sweeps)], key=magnitude)


@lru_cache(1 << 10)
def nest_of(kernel: Kernel, schedule: Loops) -> Nest:
    domain, vector, jam = domain_of(kernel), schedule.vector, schedule.jam
    if kernel.folds or kernel.group > 1:  # Their vectors lie along the rows.
        vector = Tiling(False, 1, vector.extent, vector.strip)
        if kernel.group > 1 or not (jam and jam.on_rows and kernel.owned_rows % jam.extent == 0):
            jam = None
    if kernel.scans:  # A tile takes neighbouring columns, along one of its axes.
        vector = vector if vector.on_rows else replace(vector, stride=1)
        jam = jam if jam and (jam.on_rows or (vector.on_rows and jam.stride == 1)) else None
    period = schedule.period if vector.stride == 1 else 1
    rows = _merged(domain.rows, period if vector.on_rows else 1)
    outer, bodies = list[Loop](), {}
    for count, digits in domain.columns.items():
        columns, group = _merged(digits, 1 if vector.on_rows else period), domain.groups[count]
        lanes_axis = _axis(vector, rows, columns) or (rows if vector.on_rows else columns)[-1]
        jam_axis = _axis(jam, rows, columns) if jam else None
        tiled = {jam_axis: Loop(jam_axis, jam.extent, jam.strip)} if jam and jam_axis else {}
        tiled[lanes_axis] = Loop(lanes_axis, math.lcm(vector.extent, group), vector.strip)
        _, index = largest_access(kernel, count, schedule.in_store_order)
        loops = [tiled.get(axis, Loop(axis)) for axis in _outermost_first(rows + columns, index)]
        inner = [] if is_map(kernel) else [loop for loop in loops if loop.axis.of == "c"]
        if kernel.scans or any(reduction.kind.finds_position for reduction in kernel.reductions):
            inner.sort(key=lambda loop: -magnitude(loop.axis.stride))
        jam_axis = None if jam_axis == lanes_axis else jam_axis
        bodies[count] = Body(tuple(inner), lanes_axis, jam_axis, group)
        if count == longest(kernel):
            outer = [loop for loop in loops if loop not in inner]
    if is_map(kernel):
        return Nest(_in_full_tasks(outer), bodies)
    if kernel.folds:
        height = jam.extent if jam and bodies[1].jam else 1
        return Nest((Loop(rows[0], height, kernel.owned_rows // height),), bodies, has_folds=True)
    strips = (loop if loop.axis == bodies[1].vector else loop._replace(strip=1) for loop in outer)
    return Nest(tuple(strips), bodies)


def _axis(tiling: Tiling, rows: Sequence[Axis], columns: Sequence[Axis]) -> Axis | None:
    return next(
        (a for a in (rows if tiling.on_rows else columns) if typical(a.stride) == tiling.stride),
        None,
    )


def _merged(axes: tuple[Axis, ...], period: int) -> tuple[Axis, ...]:
    """The digits up to the place value `period` become one."""
    inner = [axis for axis in axes if at_least(period, axis.stride)]
    return *axes[: -len(inner)], Axis(axes[0].of, 1, math.prod(axis.size for axis in inner))


def _outermost_first(axes: tuple[Axis, ...], index: Index) -> list[Axis]:
    """By the access's strides. An axis that it does not move along stays inside the one before."""
    keys: dict[Axis, float] = {}
    before = math.inf
    for axis, slope in zip(axes, slopes(index, axes), strict=True):
        before = keys[axis] = abs(slope) if 0 < abs(slope) < math.inf else before
    return sorted(axes, key=lambda axis: -keys[axis])


def _in_full_tasks(loops: Sequence[Loop]) -> tuple[Loop, ...]:
    """Longer strips, from the innermost loop outwards, until a task is worth finding."""
    points = math.prod(min(loop.tile * loop.strip, typical(loop.axis.size)) for loop in loops)
    found = []
    for loop in reversed(loops):
        strip = min(loop.strip, typical(loop.steps))
        wanted = strip * ceil_div(MIN_TASK_POINTS, points)
        found.append(
            loop._replace(strip=wanted if is_open(loop.steps) else even_strip(loop.steps, wanted))
        )
        points = points * min(found[-1].strip, typical(loop.steps)) // strip
    return tuple(reversed(found))


def even_strip(steps: int, wanted: int) -> int:
    """At least `wanted`, and if possible a divisor, which leaves no shorter last strip."""
    nearby: Iterable[int] = range(wanted, min(2 * wanted, steps) + 1)
    return next((n for n in nearby if steps % n == 0), min(wanted, steps))
