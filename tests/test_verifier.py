"""The verifier passes our rules, and catches wrong ones."""

import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from benchmarks.mutants import CAUGHT, explanations, verdict
from benchmarks.mutations import MODULES, mutants
from eqsat._core.egraph.rule import Group, Stage, equal
from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.egraph.terms import Tensor
from eqsat._core.index import expressions as index
from eqsat._core.index.sizes import dimension
from eqsat._core.ir import builder as b
from eqsat._core.ir.reductions import MAX, PROD, SUM
from eqsat.rules._catalog import RULES
from eqsat.rules._user import load_rules
from eqsat.rules._verifier import audit, checks
from eqsat.rules._verifier.factors import SMALL_FACTORS
from eqsat.rules._verifier.open_sizes import least_dimension
from tests import wrong_rules
from tests.helpers import SHARED, graph_of, reaches, tensor

WRONG = {rule.name: rule for rule in wrong_rules.rule.rules}
WRONG_IF_OPEN = {rule.name: rule for rule in wrong_rules.open_rule.rules}
# Each of these needs a constant of the shape of its result, or a size as a number.
NEVER_OPEN = "uniform_constant", "scale_into_bias", "gather_of_flat_repeats"


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_passes(rule):
    outcome = checks.check_rule(rule, examples=5, seed=0)
    assert outcome.failure is None
    assert outcome.examples >= 5


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rule_is_caught_at_the_default_settings(name):
    failure = checks.check_rule(WRONG[name], examples=100, seed=0, shrinks=False).failure
    assert failure.reason != "it never matched"


@pytest.mark.shared
def test_the_wrong_rules_that_plain_draws_miss_are_caught():
    for rule in load_rules(SHARED / "faults" / "wrong_rules.py"):
        failure = checks.check_rule(rule, examples=100, seed=0, shrinks=False).failure
        assert failure.reason != "it never matched"


def test_each_explained_mutant_is_still_one():
    keys = {mutant.key for module in MODULES for mutant in mutants(module)}
    assert explanations().keys() - keys == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "line"),
    [
        ("elementwise_after_concat", "when=True"),  # For casts from two types.
        ("same_rows", "not op.transpose_a and old[-1]"),  # For a scalar made a matrix.
        ("gathered", "low < 1 <= high"),  # For positions at both ends of an open axis.
        ("log_softmax_by_finite_shift", "- shifted"),  # Its left side has an infinite number.
        ("with_room", "DType.F64 if dtype is not"),  # For huge factors that cancel tiny ones.
        ("channel_scale_into_convolution", "[by_channel(c.shape)]"),  # For tiny float16 weights.
    ],
)
def test_a_mutant_that_is_seldom_wrong_is_caught(function, line):
    every = (mutant for module in MODULES for mutant in mutants(module))
    (mutant,) = (x for x in every if x.function == function and line in x.line)
    assert verdict(mutant) == CAUGHT


@pytest.mark.parametrize("name", WRONG_IF_OPEN)
def test_a_rule_that_is_wrong_at_some_value_of_an_open_size_is_caught(name):
    failure = checks.check_open_sizes(WRONG_IF_OPEN[name], 20, Random(0)).failure
    assert re.search(r" at [nmk] = \d", failure.reason)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(WRONG_IF_OPEN)[:2])
def test_such_a_rule_passes_on_known_sizes_and_is_caught_at_the_default_settings(name):
    outcome = checks.check_rule(WRONG_IF_OPEN[name], examples=100, seed=0)
    assert outcome.examples >= 100
    assert re.search(r" at [nmk] = \d", outcome.failure.reason)


@pytest.mark.slow
@pytest.mark.parametrize("name", [rule.name for rule in RULES if rule.name not in NEVER_OPEN])
def test_a_rule_fires_on_open_sizes_and_is_right_on_them(name, monkeypatch):
    monkeypatch.setattr(checks, "OPEN_ATTEMPTS", 10_000)
    rule = next(rule for rule in RULES if rule.name == name)
    outcome = checks.check_open_sizes(rule, 1, Random(1))
    assert (outcome.failure, outcome.open_examples) == (None, 1)


def test_a_failure_is_shrunk():
    failure = checks.check_rule(WRONG["transpose_that_keeps_the_shape"], 100, 0).failure
    left, right = failure.results
    assert failure.inputs["x"].shape == (2, 2)
    np.testing.assert_array_equal(left, right.T)


def test_a_rule_that_never_matches_fails():
    @Group("wrong", Stage.SIMPLIFY)
    def dead(x: Tensor):
        return equal(x + x, x * 2, when=x.size < 0)

    assert checks.check_rule(dead, 5, 0).failure.reason == "it never matched"


def test_the_simplifier_agrees_with_brute_force_unless_it_is_broken(monkeypatch):
    assert checks.check_simplifier(100, 0).failure is None
    monkeypatch.setattr(index.Index, "__mod__", lambda self, k: self)
    assert checks.check_simplifier(100, 0).failure.reason == "the values differ"


@pytest.mark.slow
def test_random_graphs_pass_the_audit():
    assert checks.check_audit(RULES, 25, 0).failure is None


def test_the_audit_names_the_rule_that_made_a_bad_union():
    """No transpose of a transpose is there until another rule has moved the negation away."""
    x = tensor(2, 2, 2)
    graph = graph_of(b.transpose(b.apply("neg", b.transpose(x, (1, 0, 2))), (0, 2, 1)))
    arrays, wrong = (
        [np.arange(8, dtype=np.float32).reshape(x.shape)],
        "transposes_in_the_wrong_order",
    )
    assert audit.of_graph(graph, arrays, [WRONG[wrong]], exact=True) is None
    assert wrong in audit.of_graph(graph, arrays, [*RULES, WRONG[wrong]], exact=True).reason


@pytest.mark.slow
def test_the_audit_judges_an_open_graph_at_several_sizes():
    wrong = WRONG_IF_OPEN["inline_reshape_at_the_sample"]
    wrong = replace(wrong, stage=Stage.INLINE)
    found = (audit.of_random_open_graph([*RULES, wrong], 3, seed, True) for seed in range(1, 40, 2))
    assert wrong.name in next(filter(None, found)).reason


def test_the_maximum_of_repeats_that_may_be_none_is_not_that_of_one():
    x = tensor(1, 3)
    once = b.reduce(MAX, x, [0], keepdims=True)
    for least in 0, 1:
        repeated = b.broadcast(x, (dimension("n", least, 512), 3))
        rules = [rule for rule in RULES if not least_dimension(rule)]
        found = reaches(b.reduce(MAX, repeated, [0], keepdims=True), once, rules, [once])
        assert found == bool(least)


def test_an_infinite_scale_stays_inside_a_sum_that_may_have_no_terms():
    rules = [rule for rule in RULES if rule.name == "scale_out_of_sum"]
    for least in 0, 1:
        y = b.reduce(SUM, b.apply("mul", tensor(dimension("n", least)), np.inf), keepdims=True)
        assert bool(saturate(graph_of(y), rules, SMALL_FACTORS, Budget()).fired) == bool(least)


def test_slices_a_whole_open_row_apart_join_into_one_view():
    x = tensor(4, n := dimension("n"))
    joined = b.concat([b.take_ranges(x, {0: range(i, 4, 2)}) for i in (0, 1)], 0)
    turned = b.transpose(b.reshape(x, (2, 2, n)), (1, 0, 2))
    assert reaches(joined, b.reshape(turned, x.shape), [r for r in RULES if r.group == "views"])


def test_a_product_of_signed_zeros_raises_no_false_alarm():
    x = tensor(64, 6, 7)
    graph = graph_of(b.reduce(PROD, b.transpose(x, (0, 2, 1)), [1, 2]))
    zeros = np.random.default_rng(0).choice(np.float32([0.0, -0.0, 1, -1]), x.shape)
    assert audit.of_graph(graph, [zeros], RULES, exact=True) is None
