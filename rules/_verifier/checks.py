"""The checks that `eqsat verify` runs. Hypothesis draws their examples and shrinks a failure."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import TypeVar

import hypothesis
from hypothesis import strategies as st

from eqsat._core.egraph.database import new_database
from eqsat._core.egraph.engine import EgglogGraph
from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir.dtypes import Array, DType, TensorType
from eqsat._core.ir.graph import Graph
from eqsat._core.substitution import dimensions_of
from eqsat._core.support.errors import RuleError
from eqsat._core.support.integers import ceil_div
from eqsat.rules._printing import printed
from eqsat.rules._verifier import audit, simplifier
from eqsat.rules._verifier.drawing import MAX_ELEMENTS, MAX_RANK, SIZES, Drawing
from eqsat.rules._verifier.edges import constants_in, edge_shapes
from eqsat.rules._verifier.factors import SMALL_FACTORS
from eqsat.rules._verifier.instances import (
    Instance,
    draw_edge_instance,
    draw_instance,
    try_open_instance,
)
from eqsat.rules._verifier.judging import (
    Counterexample,
    at_several_sizes,
    beyond_rounding,
    disagreement,
)
from eqsat.rules._verifier.open_sizes import least_dimension
from eqsat.rules._verifier.screening import rare_instances
from eqsat.rules._verifier.values import inputs_for

_T = TypeVar("_T")

SMALLER_DRAWS = 300  # After a failure. Hypothesis cannot shrink what a seed decides.
QUICK_EXAMPLES = 16
PROBES = 20  # Instances of an equation that must all fail to fire before it counts as dead.
EDGE_SHARE = 2  # One try at the edges is added for so many examples.
OPEN_SHARE = 5  # One example with open dimensions is added for so many without.
OPEN_ATTEMPTS = 100  # For each of those. Some rules never fire on open sizes, which is no fault.

_SEEDS = st.integers(0, 2**32 - 1)
# Floats come twice, since they have the most ways to go wrong. The first is the simplest.
_DTYPES = [DType.F32, DType.I32, *DType, DType.F32, DType.F16, DType.BF16, DType.F64]
_CUBES = st.builds(lambda size, rank: (size,) * rank, st.integers(2, 4), st.integers(2, MAX_RANK))
_ANY_SHAPES = st.lists(st.sampled_from(SIZES), max_size=MAX_RANK).map(tuple)
_SHAPES = st.sampled_from([_ANY_SHAPES, _ANY_SHAPES, _CUBES]).flatmap(lambda shapes: shapes)
_TYPES = st.builds(
    TensorType, st.sampled_from(_DTYPES), _SHAPES.filter(lambda s: math.prod(s) <= MAX_ELEMENTS)
)


@dataclass(frozen=True)
class Outcome:
    name: str
    examples: int
    failure: Counterexample | None
    open_examples: int = 0  # These come on top, and each is judged at several sizes.


def check_rule(rule: Rule, examples: int, seed: int, shrinks: bool = True) -> Outcome:
    """Every equation of the rule is seen to fire once, and then Hypothesis chooses among them."""
    trials, random = _Trials(rule), Random(f"{rule.name} {seed}")
    if dead := trials.dead_equation(random):
        return Outcome(rule.name, 0, dead)
    cases = st.tuples(st.integers(0, len(rule.equations) - 1), _TYPES, _SEEDS)
    _search(cases, trials.run, examples, random, shrinks)
    for _ in range(PROBES):  # Some instances, such as masked ones, never fire.
        if trials.fired < examples and not trials.failure:
            _search(cases, trials.run, examples - trials.fired + 1, random, shrinks)
    trials.try_edges(examples // EDGE_SHARE, random)
    trials.try_rare(examples, random)
    if trials.failure:
        trials.look_for_smaller(SMALLER_DRAWS * shrinks, random)
        return Outcome(rule.name, trials.fired, trials.failure)
    return replace(
        check_open_sizes(rule, ceil_div(examples, OPEN_SHARE), random), examples=trials.fired
    )


def check_quickly(rule: Rule) -> Counterexample | None:
    """It takes a second or two, and so finds less."""
    trials, random = _Trials(rule), Random(rule.name)
    if dead := trials.dead_equation(random):
        return dead
    trials.try_any(QUICK_EXAMPLES, random)
    trials.try_edges(QUICK_EXAMPLES, random)
    trials.look_for_smaller(QUICK_EXAMPLES, random)
    return trials.failure


def check_open_sizes(rule: Rule, examples: int, random: Random) -> Outcome:
    """The rule's guards see open sizes, and what it makes of them is judged at several values."""
    fired = 0
    for _ in range(examples * OPEN_ATTEMPTS):
        equation, dtype = random.choice(rule.equations), random.choice(_DTYPES)
        if instance := try_open_instance(equation, dtype, least_dimension(rule), random):
            has_fired, failure = _run(rule, instance, random.getrandbits(32))
            fired += has_fired
            if failure or fired == examples:
                return Outcome(rule.name, 0, failure, fired)
    return Outcome(rule.name, 0, None, fired)


def check_simplifier(examples: int, seed: int) -> Outcome:
    """An expression costs so little that each example is ten of them."""
    failure = _search(simplifier.expressions(), simplifier.fault, 10 * examples, Random(seed))
    return Outcome("simplifier", examples, failure)


def check_audit(rules: list[Rule], examples: int, seed: int) -> Outcome:
    def trial(case: tuple[int, int, bool]) -> Counterexample | None:
        return audit.of_random_graph(rules, *case)

    def open_trial(case: tuple[int, int, bool]) -> Counterexample | None:
        return audit.of_random_open_graph(rules, *case)

    cases = st.tuples(st.integers(1, audit.MAX_STEPS), _SEEDS, st.booleans())
    if failure := _search(cases, trial, examples, Random(seed)):
        return Outcome("audit", examples, failure)
    more = ceil_div(examples, OPEN_SHARE)
    return Outcome("audit", examples, _search(cases, open_trial, more, Random(seed)), more)


class _Trials:
    """Runs instances of a rule, and keeps the smallest that fails."""

    def __init__(self, rule: Rule) -> None:
        self.fired = 0
        self.failure: Counterexample | None = None
        self._rule = rule
        self._failing = 0  # The number of the equation.

    def dead_equation(self, random: Random) -> Counterexample | None:
        for number, equation in enumerate(self._rule.equations):
            if not self._can_fire(number, random):
                return Counterexample("it never matched", printed(equation), {})
        return None

    def _can_fire(self, number: int, random: Random) -> bool:
        before = self.fired
        for _ in range(PROBES):
            instance = self._any_instance(number, random)
            if instance is None:
                break
            self._judge(number, instance, random.getrandbits(32))
            if self.fired > before:
                break
        return self.fired > before

    def run(self, case: tuple[int, TensorType, int]) -> Counterexample | None:
        number, first, seed = case
        instance = draw_instance(self._rule.equations[number], first, Random(seed))
        return self._judge(number, instance, seed) if instance else None

    def try_any(self, count: int, random: Random) -> None:
        for _ in range(count):
            number = random.randrange(len(self._rule.equations))
            if not self.failure and (instance := self._any_instance(number, random)):
                self._judge(number, instance, random.getrandbits(32))

    def try_edges(self, count: int, random: Random) -> None:
        equations = self._rule.equations
        constants = [x for equation in equations for x in constants_in(equation)]
        for shape in itertools.islice(edge_shapes(random, constants), count):
            number = random.randrange(len(equations))
            if not self.failure and (
                instance := draw_edge_instance(equations[number], shape, random)
            ):
                self._judge(number, instance, random.getrandbits(32))

    def try_rare(self, count: int, random: Random) -> None:
        for number, instance in itertools.islice(rare_instances(self._rule, count, random), count):
            if self.failure or self._judge(number, instance, random.getrandbits(32)):
                break

    def look_for_smaller(self, count: int, random: Random) -> None:
        for _ in range(count):
            instance = self._any_instance(self._failing, random)
            if instance is None or self.failure is None:
                break
            if sum(x.type.size for x in instance.graph.inputs) < self.failure.elements:
                self._judge(self._failing, instance, random.getrandbits(32))

    def _any_instance(self, number: int, random: Random) -> Instance | None:
        first = TensorType(random.choice(_DTYPES), Drawing(random).shape())
        return draw_instance(self._rule.equations[number], first, random)

    def _judge(self, number: int, instance: Instance, seed: int) -> Counterexample | None:
        fired, failure = _run(self._rule, instance, seed)
        self.fired += fired
        if failure and _smallest([self.failure, failure]) is failure:
            self.failure, self._failing = failure, number
        return failure


def _run(rule: Rule, instance: Instance, seed: int) -> tuple[bool, Counterexample | None]:
    """Runs the rule in egglog, as the optimizer does, and judges the e-graph that it leaves."""
    graph = instance.graph
    with new_database() as database:
        egraph = EgglogGraph(graph, [rule], SMALL_FACTORS, database)
        for extra in instance.extras:
            egraph.tables.add(*extra)
        try:
            egraph.step(rule.stage)
        except RuleError as error:
            return True, Counterexample(f"it {error.fault}", str(graph), {})
        if not egraph.fired[rule.name]:
            return False, None
        snapshot = egraph.tables.snapshot()

    def judge(egraph: Snapshot, graph: Graph, flavours: int | None = None) -> Counterexample | None:
        inputs = list(itertools.islice(inputs_for(graph, rule.mark, seed), flavours))
        return next(filter(None, _failures(egraph, graph, inputs, rule.mark)), None)

    if dimensions_of(graph):  # What depends on the size shows on plain values.
        return True, at_several_sizes(snapshot, graph, seed, partial(judge, flavours=2))
    is_long = max(x.type.size for x in graph.nodes) > 8 * MAX_ELEMENTS
    return True, judge(snapshot, graph, flavours=4 if is_long else None)


def _failures(
    egraph: Snapshot, graph: Graph, inputs: list[list[Array]], mark: Mark
) -> Iterator[Counterexample | None]:
    for arrays in inputs:
        if mark is Mark.EXACT:
            yield disagreement(egraph, graph, arrays, exact=True)
        else:
            yield beyond_rounding(egraph, graph, arrays, mark)
    if mark is not Mark.EXACT and len(egraph.classes) > len(egraph.types):
        yield disagreement(
            egraph, graph, inputs[0], False
        )  # It made scalars, which no graph spells.


def _search(
    cases: st.SearchStrategy[_T],
    trial: Callable[[_T], Counterexample | None],
    examples: int,
    random: Random,
    shrinks: bool = True,
) -> Counterexample | None:
    """The smallest failure that Hypothesis meets while it searches and shrinks."""
    found: list[Counterexample | None] = []

    def fails(case: _T) -> bool:
        found.append(trial(case))
        return found[-1] is not None

    settings = hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrinks],
    )
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        hypothesis.find(cases, fails, settings=settings, random=random)
    return _smallest(found)


def _smallest(found: list[Counterexample | None]) -> Counterexample | None:
    return min(filter(None, found), key=lambda failure: failure.size, default=None)
