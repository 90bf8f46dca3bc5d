"""From a graph with open dimensions to the few plans that its sizes need, by one search."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from eqsat._core.index.sizes import Dimension, substituted
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.open_plan import OpenPlan, Sampled
from eqsat._core.plan.plan import Plan, Step, Work
from eqsat._core.plan.renaming import renumbered
from eqsat._core.substitution import dimensions_of
from eqsat._core.support.collector import seldom_collecting
from eqsat._core.support.progress import Progress
from eqsat._optimizer import Search, extraction_of
from eqsat._settings import Settings
from eqsat.extract.fusion.pricing import Pricer

SMALLEST_SAMPLE = 3
SAMPLE_RATIOS = (8, 16, 32, 128, 1024)  # Between neighbours: the least that leaves few enough.
MAX_SAMPLES = 32
MAX_CORNERS = 3
MIN_LONG = 4096  # A dimension that stays below this calls for no kernels of its own.
TOLERANCE = 0.05
MAX_SAMPLED_BYTES = 1 << 28  # Of one tensor. Plans for larger ones differ little.
MIN_SAMPLED_BYTES = 1 << 10
UNSTORED_SHARE = 1 << 12

Sample = tuple[int, ...]


@seldom_collecting()
def open_plan(found: Search, settings: Settings, progress: Progress) -> OpenPlan:
    """Kernels are extracted at the corners of a grid of samples, and priced at all its points."""
    dimensions = tuple(dimensions_of([x.shape for x in found.graph.inputs]))
    extraction = extraction_of(found, settings)
    samples = _samples(found.graph, dimensions, extraction.pricer.target.ignores_alignment)
    pricers = {x: extraction.pricer.at(dict(zip(dimensions, x, strict=True))) for x in samples}
    rivals: dict[tuple[Work, ...], Plan] = {}
    for number, sample in enumerate(corners := _corners(samples), 1):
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


def _samples(graph: Graph, dimensions: Sequence[Dimension], are_odd: bool) -> list[Sample]:
    """A geometric grid, as far as tensors are neither tiny nor huge."""
    sizes = _open_bytes(graph)

    def largest(sample: Sample) -> int:
        values = dict(zip(dimensions, sample, strict=True))
        return max(substituted(size, values) for size in sizes)

    for ratio in SAMPLE_RATIOS:
        grid: list[Sample] = [tuple(_steps(each, ratio, are_odd)[0] for each in dimensions)]
        for i, each in enumerate(dimensions):
            along = (
                (*x[:i], n, *x[i + 1 :])
                for x in list(grid)
                for n in _steps(each, ratio, are_odd)[1:]
            )
            grid += itertools.islice(
                (x for x in along if largest(x) <= MAX_SAMPLED_BYTES), 4 * MAX_SAMPLES
            )
        if (
            len(grid := [x for x in grid if largest(x) >= MIN_SAMPLED_BYTES] or grid[-1:])
            <= MAX_SAMPLES
        ):
            break
    return grid[:: -(-len(grid) // MAX_SAMPLES)]


def _steps(each: Dimension, ratio: int, are_odd: bool) -> list[int]:
    """None is a power of two, whose schedules might suit no size beside it."""
    steps = (SMALLEST_SAMPLE * ratio**n | are_odd for n in range(10))
    top = MAX_SAMPLED_BYTES if each.most is None else each.most
    return list(dict.fromkeys(max(min(n, top), each.least) for n in steps))


def _corners(samples: list[Sample]) -> list[Sample]:
    """The most even of the large ones, the longest along each dimension, and the smallest."""
    even = max(samples, key=lambda x: (min(x), sum(x)))
    longest = (max(samples, key=lambda x: (x[i], -sum(x))) for i in range(len(even)))
    far = sorted((x for x in longest if max(x) >= MIN_LONG), key=max, reverse=True)
    return list(dict.fromkeys([even, *far, min(samples, key=sum)]))[:MAX_CORNERS]


def _open_bytes(graph: Graph) -> set[int]:
    """Of the tensors that a plan might store. A view or a fill may be far larger than any.

    It counts for a small share of its size, so that no sample gives it more than can be indexed.
    """
    stored = (x for x in graph.nodes if isinstance(x.op, ops.Input | ops.MatMul | ops.Reduce))
    nodes = [x for x in (*stored, *graph.outputs) if x.type.is_open]
    shares = {x.type.size // UNSTORED_SHARE for x in graph.nodes if x.type.is_open}
    return {x.type.size * x.dtype.itemsize for x in nodes} | shares
