"""From a graph to a plan: saturate, then extract."""

import itertools
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.saturation import STOP_REASONS, Saturation, saturate
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.numerics import has_ties, must_always_round
from eqsat._core.ir.partitions import Partition, partitions_of
from eqsat._core.plan.plan import Plan
from eqsat._core.support.cache import cached
from eqsat._core.support.collector import seldom_collecting
from eqsat._core.support.progress import Progress
from eqsat._inputs import Signature
from eqsat._settings import Settings
from eqsat._toolchains import toolchain_of
from eqsat.extract._profile import Profile
from eqsat.extract._targets import pricer_for
from eqsat.extract.fusion.generation import Selection
from eqsat.extract.fusion.search import Extracted, Extraction, Parts
from eqsat.extract.target import AnyTarget
from eqsat.extract.tuning.alternatives import described, ranked_plans
from eqsat.rules._catalog import enabled_rules

MAX_PROBED = 2  # The rules that still have matches are named from so many partitions.


class SaturatedPartition(NamedTuple):
    partition: Partition
    saturation: Saturation


@dataclass(frozen=True)
class Search:
    """A graph's e-graphs, one for each kind of partition.

    They serve any cost model, and any device whose target offers the same `factors`.
    """

    graph: Graph
    partitions: list[Partition]
    solved: dict[Hashable, SaturatedPartition]
    factors: Factors
    is_exact: bool
    seconds: float

    @property
    def saturations(self) -> list[Saturation]:
        return [solved.saturation for solved in self.solved.values()]

    @property
    def enodes(self) -> int:
        return sum(each.enodes for each in self.saturations)

    @property
    def iterations(self) -> int:
        return sum(len(each.growth) for each in self.saturations)

    @property
    def fired(self) -> dict[str, int]:
        return dict(sum((Counter(each.fired) for each in self.saturations), Counter()))

    @property
    def stop_reason(self) -> str:
        return min((each.stop_reason for each in self.saturations), key=STOP_REASONS.index)

    @property
    def unfinished(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.saturations for name in each.unfinished))


@dataclass(frozen=True)
class Optimization:
    search: Search
    extraction: Extraction
    before: Plan
    after: Plan
    parts: Parts  # Of `after`.
    selections: list[Selection]  # What the extractor was given and chose, by kind of partition.
    stop_reason: str
    seconds: float

    @property
    def device(self) -> Profile:
        device: Profile = self.extraction.pricer.device
        return device

    @property
    def target(self) -> AnyTarget:
        return self.extraction.pricer.target


@seldom_collecting()
def search(graph: Graph, settings: Settings, progress: Progress = lambda _: None) -> Search:
    """Saturation may use half of the budget's time, so that some is left for extraction."""
    start, exact = time.monotonic(), settings.exact or has_ties(graph)
    rules = enabled_rules(settings.rules, exact, settings.disable)
    partitions, solved = partitions_of(graph), dict[Hashable, SaturatedPartition]()
    for partition in partitions:
        if partition.key not in solved:
            seconds = max(start + settings.budget.seconds / 2 - time.monotonic(), 0)
            unfinished = sum(bool(each.saturation.unfinished) for each in solved.values())
            probes = settings.budget.probes and unfinished < MAX_PROBED
            budget = replace(settings.budget, seconds=seconds, probes=probes)
            saturation = saturate(partition.graph, rules, settings.factors, budget, progress)
            solved[partition.key] = SaturatedPartition(partition, saturation)
    return Search(graph, partitions, solved, settings.factors, exact, time.monotonic() - start)


def extraction_of(found: Search, settings: Settings) -> Extraction:
    pricer = pricer_for(settings.device, settings.cost_model)
    pricer.deadline = time.monotonic() - found.seconds + settings.budget.seconds
    return Extraction(
        found.graph,
        found.partitions,
        {
            key: (partition, saturation.egraph.in_primitives)
            for key, (partition, saturation) in found.solved.items()
        },
        found.is_exact or must_always_round(found.graph),
        pricer,
        settings.extractor,
        settings.effort,
        pricer.deadline,
    )


@seldom_collecting()
def extract(found: Search, settings: Settings, progress: Progress = lambda _: None) -> Optimization:
    """Unless it is tuned, the plan is never priced above the unfused one."""
    progress("Pricing the unfused plan")
    start, extraction = time.monotonic() - found.seconds, extraction_of(found, settings)
    before = extraction.unfused_plan()

    def best_steps(number: int, key: Hashable) -> Extracted:
        progress(f"Extracting part {number} of {len(found.solved)}")
        return extraction.best_steps(key, extraction.pricer)

    parts: Parts = {key: best_steps(number, key) for number, key in enumerate(found.solved, 1)}
    selections = [part.selection for part in parts.values() if part.selection]
    if (after := extraction.assembled(parts)).predicted_us > before.predicted_us:
        after, parts = before, {key: extraction.unfused_steps(key) for key in parts}
    reason = "time_limit" if time.monotonic() >= extraction.deadline else found.stop_reason
    if settings.autotune > 1:
        progress(f"Timing the {settings.autotune} best plans")
        after, parts = _fastest(extraction, parts, settings)
    seconds = time.monotonic() - start
    return Optimization(found, extraction, before, after, parts, selections, reason, seconds)


def optimize(graph: Graph, settings: Settings, progress: Progress = lambda _: None) -> Optimization:
    return extract(search(graph, settings, progress), settings, progress)


def _fastest(extraction: Extraction, best: Parts, settings: Settings) -> tuple[Plan, Parts]:
    """The winner is remembered, for these plans on this kind of processor."""
    rivals = list(itertools.islice(ranked_plans(extraction, best), settings.autotune))
    target, device = extraction.pricer.target, extraction.pricer.device
    toolchain = toolchain_of(device)

    def timed() -> bytes:
        timer = toolchain.timer(settings.threads)
        inputs = timer.uploaded(Signature(extraction.graph).draw())
        times_us = toolchain.times_us(timer, [plan for plan, _ in rivals], inputs)
        return b"%d" % times_us.index(min(times_us))

    types = [x.type for x in extraction.graph.inputs]
    key = repr(
        (
            toolchain.hardware(),
            settings.threads,
            types,
            [described(plan, target) for plan, _ in rivals],
        )
    )
    return rivals[int(cached("tuned", key, timed))]
