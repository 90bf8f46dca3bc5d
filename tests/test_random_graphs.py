"""Random graphs agree with the interpreter on every back end."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from benchmarks.random_graphs import open_faults
from benchmarks.random_programs import drawn, faults
from eqsat._core.egraph.saturation import Budget
from eqsat._core.index.sizes import dimension
from eqsat._core.ir import builder as b
from eqsat._core.ir.numerics import check
from eqsat._core.ir.reductions import SUM
from eqsat._open_executors import OpenExecutors
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile
from eqsat._variant import Variant
from eqsat.rules._verifier.graphs import draw_case
from tests.front_ends import FRONT_ENDS
from tests.helpers import assert_right, graph_of, planned_at_random, tensor

ROOM = Budget(enodes=30_000, seconds=math.inf)  # A search that fills it has run away.


def cases():
    """A graph and its inputs."""
    return st.builds(
        draw_case, st.randoms(use_true_random=True), st.integers(2, 10), st.just(20_000)
    )


@pytest.mark.parametrize(
    ("device", "exact"),
    [
        ("h100", False),
        *(pytest.param("tiny", exact, marks=pytest.mark.slow) for exact in (False, True)),
    ],
)
def test_the_chosen_plan_is_right_and_no_costlier_than_the_unfused(device, exact):
    @seed(f"{device}{exact}")
    @given(cases())
    @settings(max_examples=15)
    def run(case):
        graph, inputs = case
        result = optimize(graph, Settings(profile(device), exact, budget=ROOM))
        assert result.stop_reason in ("saturated", "round_limit", "match_limit")
        assert result.after.predicted_us <= result.before.predicted_us
        assert_right(graph, result.after, inputs)

    run()


@pytest.mark.parametrize(
    ("backend", "first"),
    [
        *(("numpy", first) for first in (1, 2)),
        ("cpu", 3),
        *(pytest.param("cpu", first, marks=pytest.mark.slow) for first in range(4, 8)),
    ],
)
def test_a_graph_with_open_dimensions_is_right_at_three_sizes(backend, first, monkeypatch):
    if backend == "cpu":
        monkeypatch.setattr(OpenExecutors, "at", lambda *_: pytest.fail("it needed the sizes"))
    counts = Counter()
    assert not open_faults(first, backend, "quick", counts)
    assert counts["calls"] == 6


@pytest.mark.parametrize(
    "front_end", ["onnx", "numpy", pytest.param("torch", marks=pytest.mark.frameworks)]
)
def test_random_graphs_are_right_through_a_front_end(front_end):
    assert faults(range(4), front_end, 5, "quick", Counter()) == {}


def test_a_graph_is_written_in_numpy_as_numpy_means_it():
    for number in range(100):
        graph, inputs = drawn(number, "numpy", 4)
        if not any(x.dtype.is_half for x in graph.nodes):  # NumPy rounds those after each op.
            verdicts = check(graph, inputs, FRONT_ENDS["numpy"](graph).by_library(inputs))
            assert not any(verdict.fault for verdict in verdicts), graph


def test_no_sample_makes_a_broadcast_too_large_to_index():
    n, m = dimension("n", 1), dimension("m", 1, order=1)
    x, y = tensor(n), tensor(m, name="y")
    graph = graph_of(b.reduce(SUM, b.broadcast(x, (4 * m, m + n, n))), b.reduce(SUM, y))
    variant = Variant.planned(graph, Settings(profile("h100")), "numpy")
    total, _ = variant.at(((2,), (2,)))(np.float32([1, 2]), np.float32([1, 2]))
    assert total == 8 * 4 * 3


@given(cases(), st.integers(0, 1000))
@settings(max_examples=14)
def test_any_plan_in_the_egraph_is_right(case, whim):
    graph, inputs = case
    assert_right(graph, planned_at_random(graph, whim), inputs)
