"""Saturates a random graph and evaluates every e-node, which shows faults between rules too."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph
from eqsat._core.support.errors import RuleError
from eqsat.rules._verifier.factors import SMALL_FACTORS
from eqsat.rules._verifier.graphs import draw_case, draw_inputs
from eqsat.rules._verifier.judging import Counterexample, at_several_sizes, disagreement
from eqsat.rules._verifier.open_graphs import draw_open_graph
from eqsat.rules._verifier.open_sizes import least_dimension
from eqsat.rules._verifier.values import inputs_for

MAX_STEPS = 10
MAX_ELEMENTS = 2_000
BUDGET = Budget(enodes=5_000)


def of_random_graph(
    rules: Sequence[Rule], steps: int, seed: int, exact: bool
) -> Counterexample | None:
    """The `exact` rules alone must keep the bits of any input, and all rules the usual values."""
    random = Random(seed)
    graph, arrays = draw_case(random, steps, MAX_ELEMENTS)
    if exact:
        rules = [rule for rule in rules if rule.mark is Mark.EXACT]
        arrays = random.choice(list(inputs_for(graph, Mark.EXACT, seed)))
    return of_graph(graph, arrays, rules, exact)


def of_random_open_graph(
    rules: Sequence[Rule], steps: int, seed: int, exact: bool
) -> Counterexample | None:
    """It is saturated once, and judged at several sizes. Half are programs, the others from 0."""
    random, least = Random(seed), seed % 2
    graph = draw_open_graph(random, steps, MAX_ELEMENTS // 4, least)
    rules = [rule for rule in rules if least_dimension(rule) <= least]
    rules = [rule for rule in rules if rule.mark is Mark.EXACT or not exact]

    def judge(egraph: Snapshot, sized: Graph) -> Counterexample | None:
        return disagreement(egraph, sized, draw_inputs(Random(seed), sized), exact)

    return _first_fault(graph, rules, lambda egraph: at_several_sizes(egraph, graph, seed, judge))


def of_graph(
    graph: Graph, arrays: Sequence[Array], rules: Sequence[Rule], exact: bool
) -> Counterexample | None:
    return _first_fault(graph, rules, lambda egraph: disagreement(egraph, graph, arrays, exact))


def _first_fault(
    graph: Graph, rules: Sequence[Rule], judge: Callable[[Snapshot], Counterexample | None]
) -> Counterexample | None:
    """After a fault, the rules run again one at a time, to find which made the bad union."""
    try:
        first = judge(saturate(graph, rules, SMALL_FACTORS, BUDGET).egraph)
    except RuleError as error:
        first = Counterexample(str(error), str(graph), {})
    if first is None:
        return None

    def watch(rule: Rule, egraph: Snapshot) -> None:
        if found := judge(egraph):
            raise _BadUnionError(
                replace(found, reason=f"after the rule {rule.name}, {found.reason}")
            )

    try:
        saturate(graph, rules, SMALL_FACTORS, replace(BUDGET, seconds=600), watch=watch)
    except _BadUnionError as error:
        first = error.args[0]
    except RuleError as error:
        first = Counterexample(str(error), str(graph), {})
    return first


class _BadUnionError(Exception):
    pass
