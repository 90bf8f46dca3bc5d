"""Selection against brute force, the cost model's sense, and the budgets."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eqsat._core.egraph.saturation import Budget
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.reductions import SUM
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile
from eqsat.extract.solve.greedy import greedy
from eqsat.extract.solve.ilp import solve
from eqsat.extract.solve.local import local_search
from eqsat.extract.solve.problem import Option, Problem
from eqsat.extract.solve.selection import select
from tests.helpers import assert_right, graph_of, planned, tensor


@st.composite
def problems(draw):
    """A value's first option needs only earlier values. Its others may close cycles."""
    count = draw(st.integers(2, 6))
    options = [
        Option(
            draw(st.integers(0, 20)),
            (value,),
            tuple(draw(st.sets(st.integers(0, limit - 1), max_size=3))) if limit else (),
        )
        for value in range(count)
        for limit in [value, count, count][: draw(st.integers(1, 3))]
    ]
    return Problem(options, [count - 1, draw(st.integers(0, count - 1))])


@given(problems())
def test_selection_finds_what_brute_force_does(problem):
    every = itertools.product(*problem.producers.values())
    choices = (dict(zip(problem.producers, numbers, strict=True)) for numbers in every)
    least = min(problem.cost(choice) for choice in choices if not problem.cycles(choice))
    exact, start = solve(problem, 10), greedy(problem)
    found = [exact.choice, select(problem, 10), local_search(problem, start), start]
    costs = list(map(problem.cost, found))
    assert not any(map(problem.cycles, found))
    assert costs[0] == costs[1] == least == pytest.approx(exact.bound, abs=1e-5)
    assert costs == sorted(costs)


def test_a_copy_is_priced_near_the_bandwidth_of_its_device():
    graph = graph_of(b.apply("neg", tensor(1 << 26)))
    for device, bytes_per_us in (("h100", 3.0e6), ("h200", 4.3e6)):
        plan = planned(graph, device)
        assert plan.bytes_moved == 8 << 26
        assert 1 < plan.predicted_us / (plan.bytes_moved / bytes_per_us) < 1.15


def test_a_buffer_costs_only_the_elements_read_and_each_once():
    half = b.take_ranges(tensor(4096, 4096), {1: range(2048)})
    assert planned(graph_of(b.apply("mul", half, half))).bytes_moved == 8 * half.type.size


@pytest.mark.parametrize(
    ("budget", "reason"),
    [
        (Budget(), "saturated"),
        (Budget(iterations=6), "iteration_limit"),
        (Budget(enodes=60), "node_limit"),
        (Budget(seconds=0), "time_limit"),
    ],
)
def test_a_search_says_why_it_stopped_and_is_still_right(budget, reason):
    graph = graph_of(b.reduce(SUM, composites.softmax(tensor(5, 300), [1]), [0]))
    result = optimize(graph, Settings(profile("h100"), budget=budget))
    assert result.stop_reason == reason
    assert result.after.predicted_us <= result.before.predicted_us
    assert_right(graph, result.after)
