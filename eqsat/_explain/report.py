"""Gathers what the page shows, as plain values.

A layer that repeats is shown once, so that a network stays small. A step's *place* is its index in
`Plan.steps`.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from eqsat._attribution.plans import Attribution, Attributor
from eqsat._core.ir.partitions import Partition
from eqsat._core.plan.plan import Plan
from eqsat._core.support.plugins import name_of
from eqsat._core.support.progress import Progress
from eqsat._explain.diagrams import op_boxes, step_boxes
from eqsat._explain.drawing import Diagram, Vertex, drawn
from eqsat._explain.measuring import Measured, Stopwatch
from eqsat._explain.naming import (
    Index,
    NamedBuffer,
    attribution_of,
    named_buffers,
    purpose,
    with_code,
)
from eqsat._explain.recipe import Recipe, recipe
from eqsat._explain.retracing import Retraced, retraced
from eqsat._explain.rivals import Rival, Worth, resources, rivals_of, worth_of_groups
from eqsat._explain.steps import alike, arithmetic, step_names
from eqsat._explain.subject import Subject
from eqsat._optimizer import Optimization
from eqsat._toolchains import TOOLCHAINS
from eqsat.extract.tuning.alternatives import KINDS_VARIED
from eqsat.rules._printing import as_record

MAX_BOXES = 600  # A larger picture is left out.


class Totals(NamedTuple):
    kernels: int
    library_calls: int
    bytes_moved: int
    predicted_us: float

    @staticmethod
    def of(plan: Plan) -> "Totals":
        return Totals(len(plan.launches), plan.library_calls, plan.bytes_moved, plan.predicted_us)


class Card(NamedTuple):
    """A step, which stands for its repeats too. Its figures are for one run."""

    name: str
    places: Sequence[int]  # Of the step and of its repeats, in the plan.
    purpose: str
    arithmetic: str
    schedule: str
    origins: list[str]
    buffers: list[NamedBuffer]
    equations: list[str]
    source: str
    runs: dict[str, list[str]]  # The user's names, by the name of each repeat.
    bytes_moved: int
    predicted_us: float
    resources: dict[str, float]
    measured_us: float | None
    floor_us: float | None

    @property
    def total_us(self) -> float:
        """Of all its runs: as measured, if they were."""
        each = self.predicted_us if self.measured_us is None else self.measured_us
        return len(self.places) * each


@dataclass
class Part:
    """A kind of partition, or else the steps that are known to belong to none."""

    repeats: int
    cards: list[Card]
    predicted_us: float  # Of one repeat.
    before: Diagram | None
    after: Diagram | None
    is_open: bool = False
    # These come of the search.
    rivals: list[Rival] = field(default_factory=list)
    worth: Worth | None = None
    growth: list[int] = field(default_factory=list)


class Searched(NamedTuple):
    device: str
    cost_model: str
    autotune: int
    rank: int
    before: Totals
    enodes: int
    stop_reason: str
    rules: list[dict[str, str]]  # Those that fired.
    matches: dict[str, int]


class Report(NamedTuple):
    title: str
    target: str
    language: str
    is_loaded: bool
    knows_ops: bool  # Whether it is known which steps compute each op.
    totals: Totals
    onnxruntime_calls: dict[str, int]
    parts: list[Part]
    other_names: list[str]
    searched: Searched | None  # None unless a search led to this very plan.
    measured: Measured | None
    recipe: Recipe


class _Stretch(NamedTuple):
    """The steps of a part, by their places in the plan."""

    partition: Partition | None  # The first repeat.
    repeats: int
    first: Sequence[int]  # The steps of the first repeat.
    cards: Sequence[Sequence[int]]


def report(subject: Subject, measure: bool, progress: Progress) -> Report:
    stopwatch = Stopwatch(subject.target, subject.settings.threads) if measure else None
    found = retraced(subject, progress)
    graph, plan, result = subject.graph, found.plan, found.result
    progress("Timing each step" if stopwatch else "Naming the steps")
    measured = stopwatch.measured(graph, plan) if stopwatch else None
    attributor = Attributor(result) if result else None
    writer = _PartWriter(subject, found, attribution_of(graph, plan, attributor), measured)

    stretches = list(_stretches(subject, plan, result))
    parts = list(map(writer.part, stretches))
    for part in sorted(parts, key=lambda x: -x.repeats * x.predicted_us)[:KINDS_VARIED]:
        part.is_open = True
    for number, (part, stretch) in enumerate(zip(parts, stretches, strict=True), 1):
        if found.rank and attributor and result and stretch.partition:
            progress(f"Finding the runners-up of part {number} of {len(parts)}")
            key, names = stretch.partition.key, [card.name for card in part.cards]
            if key not in result.parts:  # The unfused plan of a graph that has several partitions.
                continue
            cheapest, saturation = found.cheapest[key], result.search.solved[key].saturation
            part.rivals = rivals_of(result, attributor, key, cheapest, names, subject.settings)
            part.growth = [*saturation.growth, saturation.enodes]
            if part.is_open:
                progress(f"Searching part {number} again without each group of rules")
                part.worth = worth_of_groups(result, key, cheapest.predicted_us, subject.settings)
    return Report(
        subject.title,
        subject.target.name,
        TOOLCHAINS[subject.target.name].language,
        subject.is_loaded,
        result is not None,
        Totals.of(plan),
        plan.onnxruntime_calls,
        parts,
        writer.index.of_the_rest(),
        _searched(subject, result, found.rank) if result and found.rank else None,
        measured,
        recipe(subject, measure),
    )


def _stretches(subject: Subject, plan: Plan, result: Optimization | None) -> Iterator[_Stretch]:
    everything = range(len(plan.steps))
    if result and len(result.search.partitions) == 1:
        yield _Stretch(result.search.partitions[0], 1, everything, [[i] for i in everything])
    elif result and result.after is not result.before:
        runs: dict[Hashable, list[range]] = {}
        end = 0
        for partition in result.search.partitions:
            start, end = end, end + len(result.parts[partition.key].steps)
            runs.setdefault(partition.key, []).append(range(start, end))
        for key, own in runs.items():
            first = result.search.solved[key].partition
            yield _Stretch(first, len(own), own[0], list(zip(*own, strict=True)))
        if copies := everything[end:]:
            yield _Stretch(None, 1, copies, alike(plan, copies))
    else:
        whole = Partition(subject.graph, {node: node for node in subject.graph.nodes})
        yield _Stretch(whole, 1, everything, alike(plan, everything))


class _PartWriter:
    def __init__(
        self, subject: Subject, found: Retraced, named: Attribution, measured: Measured | None
    ) -> None:
        self.index = Index(named)
        self._subject, self._named, self._measured = subject, named, measured
        self._plan, self._names = found.plan, step_names(found.plan)
        self._pricer = found.result.extraction.pricer if found.result and found.rank else None
        self._sources = TOOLCHAINS[subject.target.name].sources(found.plan)

    def part(self, stretch: _Stretch) -> Part:
        partition, repeats, first, cards = stretch
        own = {place: self._names[place] for place in first}
        before = op_boxes(self._named, partition, own) if partition else []
        after = step_boxes(self._named, first, self._names)
        return Part(
            repeats,
            list(map(self._card, cards)),
            sum(self._plan.steps[place].predicted_us for place in first),
            _picture(before),
            _picture(after),
        )

    def _card(self, places: Sequence[int]) -> Card:
        place, measured = places[0], self._measured
        step = self._plan.steps[place]
        written = with_code if callable(self._subject.made_from) else str
        return Card(
            self._names[place],
            places,
            purpose(self._named, place),
            arithmetic(step),
            self._subject.target.describe(step) if step.segments else "",
            list(map(written, self._named.origins(place))),
            named_buffers(self._named, place),
            self._plan.equations(step.work),
            self._sources.get(step.work, ""),
            {self._names[each]: self.index.of_step(each) for each in places},
            step.bytes_moved,
            step.predicted_us,
            resources(step, self._pricer) if self._pricer else {},
            fmean(measured.steps_us[each] for each in places) if measured else None,
            measured.floors_us[place] if measured else None,
        )


def _picture(boxes: Sequence[Vertex]) -> Diagram | None:
    return drawn(boxes) if 0 < len(boxes) <= MAX_BOXES else None


def _searched(subject: Subject, result: Optimization, rank: int) -> Searched:
    settings, fired = subject.settings, result.search.fired
    return Searched(
        result.device.name,
        name_of(settings.cost_model),
        settings.autotune,
        rank,
        Totals.of(result.before),
        result.search.enodes,
        result.stop_reason,
        [as_record(rule) for rule in settings.rules if rule.name in fired],
        fired,
    )
