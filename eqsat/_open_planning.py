"""From a graph with open dimensions to the few plans that its sizes need, by one search."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.open_plan import OpenPlan, Sampled
from eqsat._core.plan.plan import Plan, Step, Work
from eqsat._core.plan.renaming import renumbered
from eqsat._core.plan.samples import corners_of, samples_of
from eqsat._core.substitution import dimensions_of
from eqsat._core.support.collector import seldom_collecting
from eqsat._core.support.progress import Progress
from eqsat._optimizer import Search, extraction_of
from eqsat._settings import Settings
from eqsat.extract.fusion.pricing import Pricer

TOLERANCE = 0.05  # Of a price. Code that is compiled anyway may cost so much more.


@seldom_collecting()
def open_plan(found: Search, settings: Settings, progress: Progress) -> OpenPlan:
    """Kernels are extracted at the corners of a grid of samples, and priced at all its points."""
    dimensions = tuple(dimensions_of([x.shape for x in found.graph.inputs]))
    extraction = extraction_of(found, settings)
    samples = samples_of(found.graph, dimensions, extraction.pricer.target.ignores_alignment)
    pricers = {x: extraction.pricer.at(dict(zip(dimensions, x, strict=True))) for x in samples}
    rivals: dict[tuple[Work, ...], Plan] = {}
    for number, sample in enumerate(corners := corners_of(samples), 1):
        if rivals and time.monotonic() >= extraction.deadline:
            break
        progress(f"Extracting for size {number} of {len(corners)}")
        own = replace(extraction, pricer=pricers[sample])
        plan = own.assembled({key: own.best_steps(key, own.pricer) for key in found.solved})
        rivals.setdefault(tuple(step.work for step in plan.steps), plan)
    progress(f"Pricing {len(rivals)} plans at {len(samples)} sizes")

    chooser = _Chooser(rivals)
    largest_first = sorted(samples, key=lambda x: (x != corners[0], -math.prod(x)))
    return OpenPlan(dimensions, tuple(Sampled(x, chooser.plan(pricers[x])) for x in largest_first))


class _Chooser:
    """Each kernel and schedule must be compiled, so one in use is kept if it is nearly best."""

    def __init__(self, rivals: Mapping[tuple[Work, ...], Plan]) -> None:
        self._rivals = rivals
        self._used: set[tuple[Work, ...]] = set()
        self._schedules: dict[Kernel, list[Hashable]] = defaultdict(list)

    def plan(self, pricer: Pricer) -> Plan:
        priced = {works: list(map(pricer.price, works)) for works in self._rivals}
        totals = {works: sum(x.predicted_us for x in steps) for works, steps in priced.items()}
        works = min(totals, key=lambda x: totals[x] * (1 if x in self._used else 1 + TOLERANCE))
        self._used.add(works)
        slack_us = totals[works] * TOLERANCE / max(len(works), 1)
        steps = tuple(self._step(step, pricer, slack_us) for step in priced[works])
        return replace(self._rivals[works], steps=steps)

    def _step(self, best: Step, pricer: Pricer, slack_us: float) -> Step:
        if not isinstance(best.work, Kernel):
            return best
        known = self._schedules[renumbered(best.work)]
        options = filter(None, (pricer.with_schedule_like(best, schedule) for schedule in known))
        step = min(options, key=lambda step: step.predicted_us, default=None)
        if step and step.predicted_us <= best.predicted_us * (1 + TOLERANCE) + slack_us:
            return step
        known.append(best.segments[0].schedule)
        return best
