"""What a report is asked about."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.plugins import name_of
from eqsat._settings import DEFAULT_TARGET, Settings, settings_of
from eqsat.extract._targets import target_of, target_of_plan
from eqsat.extract.target import AnyTarget


@dataclass(frozen=True)
class Subject:
    graph: Graph
    plan: Plan | None  # None stands for the one that a search will choose.
    settings: Settings
    made_from: Path | Callable[..., Any] | None
    is_loaded: bool = False  # Then `settings` are a guess, for a saved plan does not record them.
    # The values of some flags as the user wrote them, where `settings` hold only what they named.
    flags: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        if isinstance(self.made_from, Path):
            return self.made_from.name
        return name_of(self.made_from) if self.made_from else "program"

    @property
    def target(self) -> AnyTarget:
        return (self.plan and target_of_plan(self.plan)) or target_of(self.settings.device)


def subject_of(
    graph: Graph,
    plan: Plan,
    settings: Settings | None,
    made_from: Path | Callable[..., Any] | None,
    backend: str,
    threads: int | None,
) -> Subject:
    """That of a program. A loaded one has no settings, so the default ones are tried."""
    if settings:
        return Subject(graph, plan, settings, made_from)
    device = likely_device(plan, "cpu" if backend == "cpu" else DEFAULT_TARGET)
    return Subject(graph, plan, settings_of(device, threads=threads), made_from, is_loaded=True)


def likely_device(plan: Plan, otherwise: str) -> str:
    """A plan's schedules tell its target, whose name stands for the processor at hand."""
    return target.name if (target := target_of_plan(plan)) else otherwise
