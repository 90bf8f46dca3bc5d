"""Saturates a random graph and evaluates every e-node, which shows faults between rules too."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph
from eqsat._core.support.errors import RuleError
from eqsat.rules._verifier.factors import SMALL_FACTORS
from eqsat.rules._verifier.graphs import draw_case
from eqsat.rules._verifier.judging import Counterexample, disagreement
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


def of_graph(
    graph: Graph, arrays: Sequence[Array], rules: Sequence[Rule], exact: bool
) -> Counterexample | None:
    """After a fault, the rules run again one at a time, to find which made the bad union."""
    try:
        first = disagreement(
            saturate(graph, rules, SMALL_FACTORS, BUDGET).egraph, graph, arrays, exact
        )
    except RuleError as error:
        first = Counterexample(str(error), str(graph), {})
    if first is None:
        return None

    def watch(rule: Rule, egraph: Snapshot) -> None:
        if found := disagreement(egraph, graph, arrays, exact):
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
