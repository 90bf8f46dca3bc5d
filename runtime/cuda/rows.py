"""The main template: groups of threads sweep along rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from eqsat._core.gpu.lanes import Walk
from eqsat._core.gpu.schedule import Rows, ThreadLoop, is_ragged
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import is_open
from eqsat._core.plan.kernel import Kernel, Load, Store, Sweep
from eqsat.runtime.cuda.folds import ColumnFold, RowFold
from eqsat.runtime.cuda.scans import Scanner
from eqsat.runtime.cuda.scope import Scope, position


class RowsWriter:
    def __init__(self, row: Scope, kernel: Kernel, schedule: Rows) -> None:
        self._row, self._out, self._kernel, self._schedule = row, row.out, kernel, schedule
        self._held: dict[tuple[Load, Walk], list[str]] = {}
        self._partials: dict[tuple[Store, ThreadLoop], ColumnFold] = {}
        self._row_guards: list[str] = []

    def write(self) -> None:
        out, schedule = self._out, self._schedule
        rows, columns, blocks = (
            schedule.row_threads,
            schedule.column_threads,
            schedule.blocks_per_row,
        )
        if schedule.across:
            row, member = f"threadIdx.x % {rows}", f"threadIdx.x / {rows}"
        else:
            row, member = f"threadIdx.x / {columns}", f"threadIdx.x % {columns}"
        out.line(f"[[maybe_unused]] const idx member = {member};  // Among the threads of a row.")
        group = "block"
        if blocks != 1:
            out.line(f"const idx spread = block % {out.divisor(blocks)} * {columns} + member;")
            group += f" / {out.divisor(blocks)}"
        if schedule.cluster > 1:
            out.line("u32 cluster_turn = 0;")
        if self._kernel.folds:
            self._owned_rows(row)
        else:
            axis = schedule.row_axis(self._kernel)
            unclamped = f"{group} * {rows} + {row}"
            self._one_row(position(out, axis, unclamped, is_ragged(axis.count, rows)))
        if schedule.cluster > 1:
            out.line("leave_cluster();")

    def _owned_rows(self, row: str) -> None:
        """The block takes its rows by turns, and then stores their column partials."""
        out, kernel, schedule = self._out, self._kernel, self._schedule
        sweeps = {store: sweep for sweep in kernel.sweeps for store in sweep.stores}
        for store in kernel.folds:
            for loop in schedule.loops(kernel, sweeps[store]):
                self._partials[store, loop] = ColumnFold(self._row, store, schedule, loop)
        owned, turns = out.size(kernel.owned_rows), out.size(schedule.turns(kernel))
        out.line(f"const idx first_row = block * {owned};")
        out.line("#pragma unroll 1")
        with out.block(f"for (idx turn = 0; turn < {turns}; turn++)"):
            out.line(f"const idx own = turn * {schedule.row_threads} + {row};")
            inside = f"own < {owned} && first_row + own < {out.size(kernel.rows)}"
            out.line(f"const bool has_row = {inside};")
            out.line("const idx row = has_row ? first_row + own : first_row;")
            self._one_row(["has_row"])
        out.line("const idx row = first_row;")
        for (_, loop), partials in self._partials.items():
            with self._steps(loop, whole=True) as (scope, guards):
                partials.finish(scope, guards)

    def _one_row(self, guards: list[str]) -> None:
        schedule, self._row_guards = self._schedule, guards
        if schedule.anchor:
            start = self._out.index(self._row.walk.place(schedule.anchor))
            self._out.line(
                f"const idx head = (0 - ({start})) % {schedule.lanes};  // Up to alignment."
            )
        for sweep in self._kernel.sweeps:
            self._sweep(sweep)
        leader = "spread == 0" if schedule.blocks_per_row != 1 else "member == 0"
        for store in self._kernel.row_stores:
            self._row.store(store, [*guards, leader])

    def _sweep(self, sweep: Sweep) -> None:
        self._out.line()
        loops = self._schedule.loops(self._kernel, sweep)
        earlier = set(self._held)
        for loop in loops if self._schedule.held else ():
            self._hold(sweep, loop)
        for scalar in sweep.scalars:
            if not scalar.per_column:
                self._row.value(scalar)
        folds = [RowFold(self._row, each, self._schedule, loops[0]) for each in sweep.reductions]
        scanners = [Scanner(self._row, each, self._schedule, loops[0]) for each in sweep.scans]
        for loop in loops:
            held = {load: self._held.get((load, loop.walk), []) for load in sweep.loads}
            whole = any(held.values()) or any(store.sharing.fold for store in sweep.stores)
            # What is left over takes a step or two, however long an open row is.
            whole |= loop is not loops[0] and is_open(loop.steps)
            with self._steps(loop, whole) as (scope, guards):
                for load, packs in held.items():
                    for pack in packs if (load, loop.walk) in earlier else ():
                        self._out.line(f"{pack} = opaque({pack});")
                    if packs:
                        scope.unpack(load, packs)
                # Even where a select leaves a scan unread, its carry must take in these columns.
                for scanner in scanners:
                    scanner.step(scope, guards)
                for fold in folds:
                    fold.step(scope, guards)
                for store in sweep.stores:
                    if store.sharing.fold:
                        self._partials[store, loop].step(scope, self._row_guards)
                    else:
                        scope.store(store, self._row_guards + guards)
        for fold in folds:
            fold.finish()

    def _hold(self, sweep: Sweep, loop: ThreadLoop) -> None:
        """Reads into registers whatever this sweep is the first of several to need."""
        statements = []
        for load in sweep.loads:
            if load in self._kernel.reread and (load, loop.walk) not in self._held:
                packs = self._held[load, loop.walk] = []
                for kind, call in self._row.inner(loop.walk).loads(load):
                    name = self._out.name("held")
                    self._out.line(f"{kind} {name}[{loop.most_steps}];")
                    packs.append(f"{name}[i]")
                    statements.append(f"{name}[i] = {call};")
        if statements:
            with self._steps(loop, whole=True):
                for statement in statements:
                    self._out.line(statement)

    @contextmanager
    def _steps(self, loop: ThreadLoop, whole: bool) -> Iterator[tuple[Scope, list[str]]]:
        """A loop must be unrolled `whole` if it indexes registers."""
        out, count, steps = self._out, loop.axis.count, loop.steps
        first = "member" if loop.stride == self._schedule.column_threads else "spread"
        if is_open(steps) and (whole or at_least(loop.stride, count)):
            steps = loop.most_steps if whole else 1
        stride = out.size(loop.stride)
        out.line("#pragma unroll" if whole else f"#pragma unroll {loop.unroll}")
        with out.block(f"for (idx i = 0; i < {out.size(steps)}; i++)"):
            if steps != loop.steps and not less((steps - 1) * loop.stride, count):
                out.line(f"if (i * {stride} >= {out.size(count)}) break;")
            guards = position(out, loop.axis, f"{first} + i * {stride}", loop.is_ragged)
            yield self._row.inner(loop.walk), guards
