"""Scans inside a kernel. The threads of a row take its columns in order, a step at a time."""

from eqsat._core.gpu.scans import carry_dtype, rows_together, step_dtype
from eqsat._core.gpu.schedule import Rows, ThreadLoop
from eqsat._core.plan.kernel import RowScan
from eqsat.runtime.cuda.scope import CudaValue, Scope
from eqsat.runtime.cuda.writer import converted, literal


class Scanner:
    """One scan in one sweep: its carry before the loops, and its step inside each."""

    def __init__(self, row: Scope, scan: RowScan, schedule: Rows, loop: ThreadLoop) -> None:
        self._scan, self._schedule, self._dtype = scan, schedule, step_dtype(scan)
        carried = carry_dtype(scan, loop.steps)
        mergers = {x: row.merger(scan.kind, x) for x in dict.fromkeys([self._dtype, carried])}
        self._mergers = f"{mergers[self._dtype]}, {mergers[carried]}"
        self._identity = literal(scan.kind.identity(self._dtype))
        self._carry = row.out.name("carry")
        row.out.line(f"{carried} {self._carry}[{row.walk.lanes}];")
        row.each_lane(f"{self._carry}[j] = {self._identity};")

    def step(self, scope: Scope, guards: list[str]) -> None:
        scan, schedule, dtype = self._scan, self._schedule, self._dtype
        value = scope.value(scan.operands[0]).to(dtype)
        if guards:  # A thread past the end must add nothing to the carry.
            value = f"{' && '.join(guards)} ? {value} : {self._identity}"
        name = scope.out.name(f"running_{scan.kind}")
        scope.out.line(f"{dtype} {name}[{scope.walk.lanes}];")
        scope.each_lane(f"{name}[j] = {value};")
        stride = schedule.row_threads if schedule.across else 1
        together = rows_together(scan, schedule.row_lanes)
        call = f"scan_step<{schedule.threads}, {stride}, {schedule.column_threads}, {together}>"
        scope.out.line(f"{call}({name}, {self._carry}, {self._identity}, {self._mergers});")
        held_as = scan.dtype if scope.always_round else scan.dtype.compute
        scope.known[scan] = CudaValue(converted(f"{name}[j]", dtype, held_as), held_as, True)
