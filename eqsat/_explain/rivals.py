"""The plans that lost: the runners-up, and what a search finds without some of the rules."""

import math
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat._attribution.plans import Attributor
from eqsat._core.egraph.saturation import saturate
from eqsat._core.plan.plan import Step
from eqsat._core.support.collector import seldom_collecting
from eqsat._explain.naming import NamedBuffer, named_buffers, purpose
from eqsat._explain.steps import anonymous, arithmetic
from eqsat._optimizer import Optimization
from eqsat._settings import Settings
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.search import Extracted, Extraction
from eqsat.extract.tuning.alternatives import recut, reshaped
from eqsat.rules._catalog import enabled_rules

OVERLAP = "overlap"
SPARE = 0.01  # Rules are spare if the plan is dearer without them by this share at most.
LEAST_DECIMALS, MOST_DECIMALS = 2, 6


class Term(NamedTuple):
    """What the runner-up pays more, or less, in whole units of the last decimal shown."""

    units: int
    label: str
    detail: str = ""
    step: str = ""  # The name of a step of the plan, which the runner-up does without.


class RivalStep(NamedTuple):
    heading: str
    predicted_us: float
    bytes_moved: int
    equations: list[str]
    buffers: list[NamedBuffer]


class Rival(NamedTuple):
    title: str
    steps: list[RivalStep]
    decimals: int
    units: int  # By which it is dearer. Each list of terms adds up to this.
    by_step: list[Term]
    by_resource: list[Term]  # Empty unless the cost model is the analytic one.


class Worth(NamedTuple):
    """How much dearer a partition's plan is without some groups of rules, in microseconds."""

    needed: dict[str, float]  # Each was left out along with the spare ones that came before it.
    spare: list[str]
    spare_us: float  # Without all of those. It is below 0 if the search then does better.


def resources(step: Step, pricer: Pricer) -> dict[str, float]:
    """They add up to its price. Only the analytic model has such terms."""
    if pricer.model is not pricer.target.models["analytic"]:
        return {}
    parts = [pricer.target.breakdown(part, pricer.device) for part in pricer.parts(step)]
    alone = {resource: sum(part[resource] for part in parts) for resource in parts[0]}
    return alone | {OVERLAP: step.predicted_us - sum(alone.values())}


@seldom_collecting()
def rivals_of(
    result: Optimization,
    attributor: Attributor,
    key: Hashable,
    cheapest: Extracted,
    names: Sequence[str],
    settings: Settings,
) -> list[Rival]:
    """`names` are those of the chosen steps, which are not the `cheapest` if timing chose them."""
    extraction, chosen = _with_more_time(result.extraction, settings), result.parts[key]
    own, found = _outline(chosen, result), []
    kinds = {
        "other kernels": [cheapest, *recut(extraction, key, chosen)],
        "another launch shape": [cheapest, *reshaped(extraction, chosen)],
    }
    for is_reshaped, (title, others) in enumerate(kinds.items()):
        for other in sorted(others, key=lambda other: other.predicted_us):
            if (_works(other) == _works(chosen)) == is_reshaped and _outline(other, result) != own:
                found.append(_rival(title, result, attributor, key, other, names))
                break
    return found


def _works(part: Extracted) -> Counter[Hashable]:
    return Counter(anonymous(step).work for step in part.steps)


def _outline(part: Extracted, result: Optimization) -> Counter[Hashable]:
    """A plan that reads just as the chosen one does explains nothing."""
    return Counter(_detail(step, result) for step in part.steps)


def _rival(
    title: str,
    result: Optimization,
    attributor: Attributor,
    key: Hashable,
    other: Extracted,
    names: Sequence[str],
) -> Rival:
    chosen, pricer = result.parts[key], result.extraction.pricer
    found = attributor.part(result.search.solved[key].partition, other)
    steps = []
    for place, step in enumerate(found.plan.steps[: len(other.steps)]):
        heading = ": ".join(filter(None, (f"its {step.kind}", purpose(found, place))))
        equations, buffers = found.plan.equations(step.work), named_buffers(found, place)
        steps.append(RivalStep(heading, step.predicted_us, step.bytes_moved, equations, buffers))

    terms = [
        (steps[i].predicted_us, Term(0, steps[i].heading, _detail(other.steps[i], result)))
        for i in _not_among(other.steps, chosen.steps)
    ] + [
        (-chosen.steps[i].predicted_us, Term(0, "", _detail(chosen.steps[i], result), names[i]))
        for i in _not_among(chosen.steps, other.steps)
    ]
    more: dict[str, float] = {}
    for sign, part in (1, other), (-1, chosen):
        for resource, us in (x for step in part.steps for x in resources(step, pricer).items()):
            more[resource] = more.get(resource, 0) + sign * us

    margin_us = other.predicted_us - chosen.predicted_us
    decimals = _decimals(margin_us)
    units = round(margin_us * 10**decimals)
    by_resource = _rounded([(us, Term(0, name)) for name, us in more.items()], decimals, units)
    by_resource = sorted((x for x in by_resource if x.units), key=lambda x: -x.units)
    return Rival(title, steps, decimals, units, _rounded(terms, decimals, units), by_resource)


def _detail(step: Step, result: Optimization) -> str:
    return arithmetic(step) + (f"; {result.target.describe(step)}" if step.segments else "")


def _not_among(steps: Sequence[Step], others: Iterable[Step]) -> Iterator[int]:
    """A step that both plans have costs the same in each, and so is no term."""
    left = Counter(map(anonymous, others))
    for place, step in enumerate(map(anonymous, steps)):
        left[step] -= 1
        if left[step] < 0:
            yield place


def _decimals(margin_us: float) -> int:
    """Enough for two digits of it, unless it is a tie."""
    wanted = 1 - math.floor(math.log10(abs(margin_us))) if margin_us else 0
    return wanted if LEAST_DECIMALS < wanted <= MOST_DECIMALS else LEAST_DECIMALS


def _rounded(terms: Sequence[tuple[float, Term]], decimals: int, total: int) -> list[Term]:
    """By the largest remainder method, so that the figures on the page add up to `total`."""
    exact = [us * 10**decimals for us, _ in terms]
    units = list(map(round, exact))
    for _ in range(abs(short := total - sum(units)) if terms else 0):
        sign = 1 if short > 0 else -1
        units[max(range(len(units)), key=lambda i: sign * (exact[i] - units[i]))] += sign
    return [term._replace(units=own) for (_, term), own in zip(terms, units, strict=True)]


@seldom_collecting()
def worth_of_groups(
    result: Optimization, key: Hashable, cheapest_us: float, settings: Settings
) -> Worth:
    """Searches a partition again without each group of rules that fired, in turn.

    A group that was spare stays out. So two that can stand in for each other are not both called
    spare, and the later searches are small, since the busiest groups go first.
    """
    partition, saturation = result.search.solved[key]
    budget = replace(settings.budget, seconds=settings.budget.seconds / 2, probes=False)
    unfused_us, worth = result.extraction.unfused_steps(key).predicted_us, Worth({}, [], 0.0)
    matches = Counter[str]()
    for rule in settings.rules:
        matches[rule.group] += saturation.fired.get(rule.name, 0)
    for group, _ in (+matches).most_common():
        disabled = [*settings.disable, *worth.spare, group]
        rules = enabled_rules(settings.rules, result.search.is_exact, disabled)
        egraph = saturate(partition.graph, rules, settings.factors, budget).egraph
        egraphs = {key: (partition, egraph.in_primitives)}
        again = replace(_with_more_time(result.extraction, settings), egraphs=egraphs)
        more_us = min(again.best_steps(key, again.pricer).predicted_us, unfused_us) - cheapest_us
        if more_us > cheapest_us * SPARE:
            worth.needed[group] = more_us
        else:
            worth = Worth(worth.needed, [*worth.spare, group], more_us)
    return worth


def _with_more_time(extraction: Extraction, settings: Settings) -> Extraction:
    """The time limit holds for each search. They share the prices that are known."""
    extraction.pricer.deadline = time.monotonic() + settings.budget.seconds
    return replace(extraction, deadline=extraction.pricer.deadline)
