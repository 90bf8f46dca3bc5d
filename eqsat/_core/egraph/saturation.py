"""Runs rules over a graph, stage by stage, within a budget."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat._core.egraph.database import new_database
from eqsat._core.egraph.engine import EgglogGraph, TooManyMatchesError
from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Rule, Stage
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir.graph import Graph, Node


@dataclass(frozen=True)
class Budget:
    """Iterations and e-nodes count work, so results repeat. The clock is a backstop."""

    iterations: int = 5_000
    enodes: int = 100_000
    seconds: float = 60.0
    rounds: int = 3  # Of the rules that grow the e-graph.
    match_limit_scale: float = 1  # Multiplies each rule's own limit on matches.
    probes: bool = True  # Whether to find out if more could be added. If not, that is assumed.


# One phase of the schedule has room for so many new e-nodes, and more for each node of the graph.
PHASE_ENODES, PHASE_ENODES_PER_NODE = 2500, 30
SCALARS_PER_TENSOR = 12  # Fusion has more room for each tensor that the other rules have made.
MATCHES_PER_ENODE = 4  # Of that room, in one iteration. Most fail a guard or add nothing.

# The first of these that applies says why a search ended.
STOP_REASONS = (
    "time_limit",
    "node_limit",
    "iteration_limit",
    "round_limit",  # The schedule ended, and a further round would have added more.
    "match_limit",  # It would not, but for the limits on single rules and phases.
    "saturated",  # No rule can add anything.
)
GOAL_MET = "goal_met"  # A search that has a goal ends with this, once it is reached.
_GOAL = "Goal"  # A relation with a row for both tensors of each pair. Equal ones share a row.


@dataclass(frozen=True)
class Saturation:
    egraph: Snapshot
    stop_reason: str
    unfinished: list[str]  # The rules that still had matches.
    growth: list[int]  # The e-nodes before each iteration.
    enodes: int
    fired: dict[str, int]  # The matches of each rule that had any.


class _Phase(NamedTuple):
    """Its stages take turns until none changes the e-graph or, with `once`, have one turn each."""

    stages: tuple[Stage, ...]
    once: bool = False


# Fusion comes before the rules that grow the e-graph, so a run that ends early has it, and again
# after them. Within it, the rows of reductions are inlined first, while no limit is reached yet.
_FUSE = [_Phase((stage,)) for stage in (Stage.ROWS, Stage.INLINE, Stage.STORE, Stage.INLINE)]
_SIMPLIFY = _Phase((Stage.SIMPLIFY,))
_SHRINK = _Phase((Stage.ALGEBRA, Stage.SIMPLIFY))


def _schedule(rounds: int) -> list[_Phase]:
    grow = [_Phase((Stage.GROW,), once=True), _SHRINK] * rounds
    return [_SIMPLIFY, *_FUSE, _SHRINK, *grow, _Phase((Stage.ONCE,), once=True), _SIMPLIFY, *_FUSE]


def saturate(
    graph: Graph,
    rules: Sequence[Rule],
    factors: Factors,
    budget: Budget,
    progress: Callable[[str], None] = lambda _: None,
    watch: Callable[[Rule, Snapshot], None] | None = None,
    goal: Sequence[tuple[Node, Node]] = (),
) -> Saturation:
    """With a `goal`, it ends as soon as the nodes of each pair are equal."""
    with new_database() as database:
        egraph = EgglogGraph(graph, rules, factors, database, watch, budget.match_limit_scale)
        for number, pair in enumerate(goal):
            for node in pair:
                egraph.tables.add(_GOAL, [number], node)
        runner = _Runner(egraph, budget, progress, len(goal))
        reason = runner.run()
        snapshot, enodes, limited = (
            egraph.tables.snapshot(),
            egraph.tables.size,
            egraph.limited | runner.limited,
        )
        fired = {rule.name: egraph.fired[rule.name] for rule in rules if egraph.fired[rule.name]}
        growing = runner.still_growing() if budget.probes and not watch else None
    if not reason and runner.is_late:
        reason = "time_limit"
    elif not reason:
        has_more = growing is None or bool(growing - limited)
        reason = "round_limit" if has_more else "match_limit" if limited else "saturated"
    unfinished = [rule.name for rule in rules if rule.name in limited.union(growing or ())]
    return Saturation(snapshot, reason, unfinished, runner.growth, enodes, fired)


class _Runner:
    """A running iteration cannot be interrupted, so the limits are checked between them."""

    def __init__(
        self, egraph: EgglogGraph, budget: Budget, progress: Callable[[str], None], pairs: int = 0
    ) -> None:
        self._pairs = pairs  # Of the goal.
        self.growth: list[int] = []
        self.limited: set[str] = set()  # The rules of phases that were cut short.
        self._egraph, self._budget, self._progress = egraph, budget, progress
        self._deadline = time.monotonic() + budget.seconds
        self._settled: set[Stage] = set()  # Those that have nothing to add to the e-graph as it is.
        self._graph_nodes = egraph.tables.size

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def _has_met_goal(self) -> bool:
        return self._egraph.tables.rows(_GOAL) == self._pairs > 0

    def run(self) -> str | None:
        """Runs the schedule, and names what ended it early, if anything did."""
        if self._has_met_goal:
            return GOAL_MET
        for phase in _schedule(self._budget.rounds):
            try:
                if reason := self._run_phase(phase):
                    return reason
            except TooManyMatchesError as error:
                self.limited.update(error.args)
        return None

    def still_growing(self) -> set[str]:
        """The rules with new matches, in each stage that one more turn would let add something.

        One match of each equation usually shows that, so all are tried only if those add nothing.
        """
        found: set[str] = set()
        for max_answers in 1, math.inf:
            for stage in () if found else Stage:
                try:
                    found |= self._step(stage, max_answers)
                except TooManyMatchesError as error:
                    found.update(error.args)
        return found

    def _run_phase(self, phase: _Phase) -> str | None:
        """One that outgrows its room is cut short, so that the later ones still get their turn."""
        egraph, most = self._egraph, self._egraph.tables.size + self._room(phase.stages[0])
        for stage in phase.stages if phase.once else itertools.cycle(phase.stages):
            if self._settled.issuperset(phase.stages):
                break
            if stage in self._settled:
                continue
            if len(self.growth) >= self._budget.iterations:
                return "iteration_limit"
            if egraph.tables.size >= self._budget.enodes:
                return "node_limit"
            self.growth.append(egraph.tables.size)
            self._progress(
                f"Saturating: iteration {len(self.growth)}, {egraph.tables.size:,} e-nodes"
            )
            fired = self._step(stage)
            if self._has_met_goal:
                return GOAL_MET
            if self.is_late:
                return "time_limit"
            self._settled = set() if fired else {*self._settled, stage}
            if egraph.tables.size > most and not phase.once:
                self.limited |= fired
                break
        return None

    def _room(self, stage: Stage) -> float:
        room = PHASE_ENODES + PHASE_ENODES_PER_NODE * self._graph_nodes
        if _Phase((stage,)) in _FUSE:
            room += SCALARS_PER_TENSOR * self._egraph.tables.tensors
        return room * max(self._budget.match_limit_scale, 1)

    def _step(self, stage: Stage, max_answers: float = math.inf) -> set[str]:
        """The rules that matched, if the e-graph changed."""
        egraph, before = self._egraph, self._egraph.fired.copy()
        max_matches = MATCHES_PER_ENODE * self._room(stage)
        changed = not self.is_late and egraph.step(stage, self._deadline, max_matches, max_answers)
        return set(egraph.fired - before) if changed else set()
