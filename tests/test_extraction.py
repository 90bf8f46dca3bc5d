"""Selection against brute force, the cost model's sense, and the budgets."""

import itertools
import json
import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.monotonicity import ALLOWED, gains, model_graph, random_graph
from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.reductions import SUM
from eqsat._core.plan.plan import Bundle
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.pool import Pool
from eqsat.extract.gpu.target import FACTORS
from eqsat.extract.solve.greedy import greedy
from eqsat.extract.solve.ilp import solve
from eqsat.extract.solve.local import local_search
from eqsat.extract.solve.problem import Option, Problem
from eqsat.extract.solve.selection import select
from eqsat.rules._catalog import RULES
from eqsat.rules._verifier.graphs import draw_case
from tests.helpers import FASTEST, ROOT, assert_right, graph_of, planned, tensor, unprobed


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
    least = least_cost(problem)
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


def saturation_of(y, **limits):
    return saturate(graph_of(y), RULES, FACTORS, Budget(**limits))


def test_saturated_means_that_more_rounds_and_matches_add_nothing():
    y = composites.softmax(b.transpose(b.apply("abs", tensor(6, 5)), (1, 0)), [1])
    few, enough = saturation_of(y, rounds=0), saturation_of(y)
    assert (few.stop_reason, few.enodes < enough.enodes) == ("round_limit", True)
    assert "binary_before_transpose" in few.unfinished
    plain = composites.softmax(tensor(6, 5), [1])
    enough, ample = saturation_of(plain), saturation_of(plain, rounds=9, match_limit_scale=9)
    assert (enough.stop_reason, enough.unfinished) == ("saturated", [])
    assert enough.enodes == ample.enodes


def test_a_rule_that_its_own_limit_holds_back_is_named():
    y = tensor(64)
    for _ in range(20):
        y = b.apply("add", y, b.roll(y, 0, 1))
    fusion = [rule for rule in RULES if rule.group == "fusion"]
    found = saturate(graph_of(y), fusion, FACTORS, Budget())
    assert (found.stop_reason, found.unfinished) == ("match_limit", ["inline_view"])


def test_an_iteration_with_far_too_many_matches_is_not_run():
    products = [b.matmul(tensor(4, 4), tensor(4, 4, name=f"w{i}")) for i in range(400)]
    siblings = [rule for rule in RULES if rule.name == "matmul_siblings"]
    found = saturate(graph_of(*products), siblings, FACTORS, Budget())
    assert (found.stop_reason, found.fired) == ("match_limit", {})
    assert found.unfinished == ["matmul_siblings"]


def test_more_effort_searches_further(cli):
    line = f"optimize {ROOT}/examples/attention.onnxtxt --dim batch=8 --json --effort"
    found = [json.loads(cli(f"{line} {level}")[1]) for level in ("quick", "normal", "thorough")]
    assert found[0]["enodes"] < found[1]["enodes"] <= found[2]["enodes"]
    quick, normal, thorough = (each["after"]["predicted_us"] for each in found)
    assert quick > normal >= thorough
    assert "choose from quick, normal, thorough" in cli(f"{line} most")[0]


@pytest.mark.parametrize("device", ["h100", pytest.param("zen3", marks=pytest.mark.slow)])
def test_the_plan_costs_the_least_that_brute_force_finds_among_the_candidates(device):
    compared = 0
    for seed in range(16):
        result = optimize(draw_case(Random(seed), 5, 3000)[0], unprobed(device))
        (selection,) = result.selections
        if math.prod(map(len, selection.problem.producers.values())) <= 500:
            assert result.after.predicted_us == pytest.approx(least_cost(selection.problem))
            compared += len(selection.problem.options) > 1
    assert compared >= 8


def least_cost(problem):
    choices = (
        dict(zip(problem.producers, numbers, strict=True))
        for numbers in itertools.product(*problem.producers.values())
    )
    return min(problem.cost(choice) for choice in choices if not problem.cycles(choice))


RARE_CANDIDATES = [65, 102, 274, 301, 332]  # The graph of each seed needs one.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "device"),
    [
        *zip(range(12), itertools.cycle(["h100", "zen3"])),
        *itertools.product(RARE_CANDIDATES, ["h100", "zen3"]),
    ],
)
def test_leaving_out_a_group_of_rules_gains_nothing(seed, device):
    found = gains(random_graph(seed), unprobed(device))
    assert max(found.values()) <= ALLOWED, found


def test_transposes_that_can_share_a_kernel_beat_a_strided_product():
    graph = model_graph(ROOT / "examples" / "attention.onnxtxt")
    every, fewer = (planned(graph, disable=names).predicted_us for names in ([], ["views"]))
    assert every <= fewer * (1 + ALLOWED)


def test_two_chosen_launches_never_write_one_buffer():
    x = tensor(64)
    y = b.apply("exp", x)
    graph = graph_of(y, b.apply("neg", y), b.apply("abs", y))
    result = optimize(graph, Settings(profile("h100")))
    ((partition, egraph),), pricer = result.extraction.egraphs.values(), result.extraction.pricer
    buffers = Buffers(partition.graph, egraph, owns_outputs=True)
    shared, *others = (
        next(
            s.work
            for s in result.selections[0].pool
            if s.work.outputs == (buffer,) and buffers.sources >= set(s.work.inputs)
        )
        for buffer in buffers.outputs
    )
    pool = Pool([pricer.price(Bundle((shared, other))) for other in others], buffers, pricer)
    problem = pool.problem({})
    written = [x for step in pool.chosen(problem, problem.start) for x in step.work.outputs]
    assert len(written) == len(set(written)) == 4
    assert set(written) > set(buffers.outputs)


def test_an_output_that_is_given_twice_is_written_by_one_kernel():
    y = b.apply("exp", tensor(64, 64))
    plan = planned(graph := graph_of(y, y))
    assert len(plan.steps) == 1
    assert_right(graph, plan)


@pytest.mark.parametrize("device", ["h100", "zen3"])
def test_a_concat_too_wide_for_one_kernel_still_moves_its_data_once(device):
    graph = graph_of(b.concat([tensor(256, 64, name=f"x{i:02}") for i in range(70)], 1))
    plan = planned(graph, device)
    assert (plan.bytes_moved, len(plan.launches)) == (graph.least_bytes, 2)
    assert_right(graph, plan, backends=["numpy" if device == "h100" else FASTEST])
