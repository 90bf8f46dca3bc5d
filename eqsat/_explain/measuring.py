"""Times a plan's steps on this machine, each beside a copy of as many bytes."""

from typing import NamedTuple

from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._inputs import Signature
from eqsat._toolchains import TOOLCHAINS
from eqsat.extract.target import AnyTarget


class Measured(NamedTuple):
    hardware: str
    call_us: float
    steps_us: list[float]  # Of each step alone.
    floors_us: list[float]  # For each step, the time of a copy that moves as many bytes.


class Stopwatch:
    """It is made before the search, so that missing hardware costs the user no wait."""

    def __init__(self, target: AnyTarget, threads: int | None) -> None:
        toolchain = TOOLCHAINS[target.name]
        if not (hardware := toolchain.hardware()):
            raise EqsatError(
                f"the plan is for a {target.name.upper()}, and none was found to measure it on; "
                "plan for the device cpu, or do not measure"
            )
        self._hardware, self._timer = hardware, toolchain.timer(threads)

    def measured(self, graph: Graph, plan: Plan) -> Measured:
        timer = self._timer
        call_us, steps_us = timer.plan(plan, timer.uploaded(Signature(graph).draw()))
        assert len(steps_us) == len(plan.steps), "a step was not timed"
        sizes = [step.bytes_moved for step in plan.steps]
        floor_us = {size: timer.typical_us(timer.copy(size)) for size in dict.fromkeys(sizes)}
        return Measured(self._hardware, call_us, steps_us, [floor_us[size] for size in sizes])
