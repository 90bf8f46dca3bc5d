"""What timing a plan asks of a target's hardware."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from eqsat._core.plan.plan import Plan


class Timing(NamedTuple):
    total_us: float  # Of the plan as a call runs it, with the gaps between its kernels.
    steps_us: list[float]  # Of each step alone.


class Timer(Protocol):
    def typical_us(self, run: Callable[[], object]) -> float:
        """The median time of `run`."""

    def copy(self, moved_bytes: int) -> Callable[[], object]:
        """Work that only moves so many bytes, which is the floor for any plan that must."""

    def uploaded(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays where the hardware reads them, for plans that share their inputs."""

    def plan(self, plan: Plan, inputs: Sequence[Any], by_step: bool = True) -> Timing: ...
