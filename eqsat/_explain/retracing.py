"""Finds the search behind a plan.

A program holds only its plan, so the e-graphs are built again. What they show is used only as far
as they lead to that very plan.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from eqsat._core.plan.plan import Plan
from eqsat._core.support.progress import Progress
from eqsat._explain.subject import Subject
from eqsat._optimizer import Optimization, extract, search
from eqsat.extract.fusion.search import Parts
from eqsat.extract.tuning.alternatives import ranked_plans


class Retraced(NamedTuple):
    plan: Plan
    result: Optimization | None  # Its `after` has the plan's kernels. None if no search gave them.
    cheapest: Parts  # By the cost model, which autotuning may overrule.
    rank: int | None  # Of the plan, from 1. None unless `result` has its schedules and prices too.


def retraced(subject: Subject, progress: Progress) -> Retraced:
    settings = subject.settings
    found = search(subject.graph, settings, progress)
    best = extract(found, replace(settings, autotune=1), progress)
    plan = (
        subject.plan
        or (extract(found, settings, progress) if settings.autotune > 1 else best).after
    )
    wanted = _priced(plan)
    if _priced(best.after) == wanted:
        return Retraced(plan, best, best.parts, 1)
    if plan.predicted_us >= best.after.predicted_us and best.target is subject.target:
        progress("Looking for the plan among the runners-up")
        for rank, (other, parts) in enumerate(ranked_plans(best.extraction, best.parts), 1):
            if _priced(other) == wanted:
                return Retraced(plan, replace(best, after=other, parts=parts), best.parts, rank)
            if other.predicted_us > plan.predicted_us * (1 + 1e-9):
                break
    return Retraced(plan, best if _works(best.after) == _works(plan) else None, best.parts, None)


def _works(plan: Plan) -> Hashable:
    return plan.always_round, *(tuple(plan.equations(step.work)) for step in plan.steps)


def _priced(plan: Plan) -> Hashable:
    return _works(plan), *((step.schedule, step.predicted_us) for step in plan.steps)
