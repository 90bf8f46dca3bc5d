"""Reductions inside a kernel: along a row, and down the rows that a block owns."""

import math

from eqsat._core.gpu.schedule import Rows, ThreadLoop
from eqsat._core.index.sizes import is_open, typical
from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.kernel import RowReduce, Store
from eqsat.runtime.cuda.scope import CudaValue, Scope, guarded
from eqsat.runtime.cuda.writer import converted, literal

MAX_SERIAL_SUM = 128  # Rounding errors grow with a sum's length, so longer ones go in two levels.


class RowFold:
    """One reduction: its start before a sweep, its step inside, and the combine after it."""

    def __init__(self, row: Scope, reduction: RowReduce, schedule: Rows, loop: ThreadLoop) -> None:
        self._row, self._reduction, self._schedule = row, reduction, schedule
        out, kind = row.out, reduction.kind
        self._dtype = dtype = reduction.operands[0].dtype.compute
        self._by_lane = row.walk.lanes > 1
        self._name = out.name(f"{kind}_")
        self._merge = row.merger(kind, dtype)
        self._type, self._start = str(dtype), literal(kind.identity(dtype))
        if kind.finds_position:
            self._type = f"Best<{dtype}, idx>"
            self._start = f"{self._type}{{{self._start}, ~idx(0)}}"
        self._state = self._declare(self._name)

        per_step = loop.walk.lanes // row.walk.lanes
        self._period, self._older = 0, ""
        # The longest row of a size class is about twice its sample.
        steps = 2 * typical(loop.steps) if is_open(loop.steps) else loop.steps
        if kind.rounds(dtype) and steps * per_step > MAX_SERIAL_SUM:
            self._period = 1 << (math.isqrt(steps // per_step) or 1).bit_length()
            self._older = self._declare(f"older_{self._name}")

    def step(self, scope: Scope, guards: list[str]) -> None:
        value = scope.value(self._reduction.operands[0]).to(self._dtype)
        if self._reduction.kind.finds_position:
            value = f"{{{value}, idx({scope.out.index(scope.walk.c)})}}"
        state = self._row.seen_from(scope.walk, self._state)
        scope.each_lane(guarded(guards, f"{state} = {self._merge}({state}, {value});"))
        if self._older:
            with scope.out.block(f"if (i % {self._period} == {self._period - 1})"):
                self._each(f"{self._older} = {self._merge}({self._older}, {self._state});")
                self._each(f"{self._state} = {self._start};")

    def finish(self) -> None:
        schedule, reduction, state = self._schedule, self._reduction, self._state
        if self._older:
            self._each(f"{state} = {self._merge}({self._older}, {state});")
        if schedule.column_threads > 1:
            stride = schedule.row_threads if schedule.across else 1
            combine = f"combine<{schedule.threads}, {stride}, {schedule.column_threads}>"
            self._each(f"{state} = {combine}({state}, {self._merge});")
        if schedule.cluster > 1:
            combine = f"combine_cluster<{schedule.cluster}>"
            self._each(f"{state} = {combine}({state}, {self._merge}, cluster_turn++);")
        if reduction.kind.finds_position:
            result = CudaValue(f"i64({state}.at)", DType.I64, self._by_lane)
        else:
            dtype = reduction.dtype if self._row.always_round else self._dtype
            result = CudaValue(converted(state, self._dtype, dtype), dtype, self._by_lane)
        self._row.known[reduction] = result

    def _declare(self, name: str) -> str:
        if not self._by_lane:
            self._row.out.line(f"{self._type} {name} = {self._start};")
            return name
        self._row.out.line(f"{self._type} {name}[{self._row.walk.lanes}];")
        self._each(f"{name}[j] = {self._start};")
        return f"{name}[j]"

    def _each(self, statement: str) -> None:
        self._row.each_lane(statement, self._by_lane)


class ColumnFold:
    """A thread's partials for the columns that it takes in one loop, kept from row to row."""

    def __init__(self, row: Scope, store: Store, schedule: Rows, loop: ThreadLoop) -> None:
        assert store.sharing.fold
        self._store, self._schedule = store, schedule
        self._dtype = dtype = store.value.dtype.compute
        self._merge = row.merger(store.sharing.fold, dtype)
        name, start = row.out.name("partial"), literal(store.sharing.fold.identity(dtype))
        self._state = f"{name}[i][j]"
        row.out.line(f"{dtype} {name}[{loop.most_steps}][{loop.walk.lanes}];")
        with row.out.block(f"UNROLLED for (idx i = 0; i < {loop.most_steps}; i++)"):
            row.inner(loop.walk).each_lane(f"{self._state} = {start};")

    def step(self, scope: Scope, guards: list[str]) -> None:
        value = scope.value(self._store.value).to(self._dtype)
        scope.each_lane(guarded(guards, f"{self._state} = {self._merge}({self._state}, {value});"))

    def finish(self, scope: Scope, guards: list[str]) -> None:
        schedule, state = self._schedule, self._state
        if schedule.row_threads > 1:
            combine = (
                f"combine<{schedule.threads}, {schedule.column_threads}, {schedule.row_threads}>"
            )
            scope.each_lane(f"{state} = {combine}({state}, {self._merge});")
        leads = f"threadIdx.x < {schedule.column_threads}"
        scope.store(self._store, [*guards, leads], CudaValue(state, self._dtype, True))
