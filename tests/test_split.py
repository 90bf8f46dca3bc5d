"""When reductions are split, and that the parts add up."""

import numpy as np
import pytest

from eqsat._core.gpu.grid import grid_of
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import MAX, MIN, PROD, REDUCTIONS, SUM
from eqsat._settings import profile
from tests.helpers import assert_gives, assert_right, graph_of, planned, run_everywhere, tensor


def fills_the_gpu(plan):
    """Whether each kernel that moves much has a block for nearly every SM."""
    heavy = [step for step in plan.steps if step.bytes_moved > plan.bytes_moved / 10]
    return all(grid_of(step).blocks >= 0.95 * profile("h100").sms for step in heavy)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((50_000_017,), [0]),
        ((3_000_000, 8), [0]),
        ((3, 9_000_000), [1]),
        ((999, 2, 40_000), [0, 2]),
    ],
)
def test_a_long_reduction_is_spread_over_the_gpu(shape, axes):
    plan = planned(graph_of(b.reduce(SUM, b.apply("abs", tensor(*shape)), axes)))
    assert len(plan.launches) <= 2
    assert fills_the_gpu(plan)


@pytest.mark.parametrize("shape", [(20_000, 3000), (4, 500)])
def test_many_or_short_rows_are_not_split(shape):
    assert len(planned(graph_of(b.reduce(SUM, tensor(*shape), [1]))).launches) == 1


def test_any_number_of_reductions_split_in_one_read():
    x = tensor(40_000_000)
    plan = planned(graph_of(*(b.reduce(kind, x) for kind in (SUM, MAX, MIN, PROD))))
    assert plan.bytes_moved < 1.01 * 4 * x.type.size


@pytest.mark.parametrize("kind", REDUCTIONS)
def test_every_reduction_splits_at_a_prime_length(kind):
    dtype = DType.I32 if DType.I32 in kind.accepts else DType.BOOL
    graph = graph_of(b.reduce(kind, tensor(2, 4099, dtype=dtype), [1]))
    plan = planned(graph, "tiny")
    assert max(r.columns for kernel, _ in plan.segments for r in kernel.reductions) < 4099
    rows = np.random.default_rng(0).integers(-9, 0, (2, 4099)) * 2 + 1
    assert_right(graph, plan, [rows.astype(dtype.numpy)])


def test_partials_of_a_sixteen_bit_sum_do_not_overflow():
    values = np.repeat(np.float16([60_000, -60_000]), 2048)
    assert_gives(graph_of(b.reduce(SUM, tensor(4096, dtype=DType.F16))), [values], [0], "tiny")


def test_exact_mode_splits_a_max_and_not_a_sum():
    x = tensor(40_000_000)
    assert fills_the_gpu(planned(graph_of(b.reduce(MAX, x)), exact=True))
    assert not fills_the_gpu(planned(graph_of(b.reduce(SUM, x)), exact=True))


def test_a_cheap_value_needed_on_both_sides_of_a_split_is_recomputed():
    y = b.apply("abs", tensor(40_000_000))
    plan = planned(graph_of(b.apply("div", y, b.reduce(SUM, y))))
    assert plan.bytes_moved < 3.01 * 4 * y.type.size


def test_two_runs_give_the_same_bits():
    graph = graph_of(b.reduce(SUM, tensor(30_011)))
    plan, values = planned(graph, "tiny"), np.random.default_rng(0).random(30_011, np.float32)
    assert run_everywhere(graph, plan, [values]) == run_everywhere(graph, plan, [values])


@pytest.mark.parametrize(
    ("statistic", "shape"),
    [(f, (5, 3_000_017)) for f in (composites.softmax, composites.logsumexp, composites.variance)]
    + [(composites.softmax, (3, 6_000_000))],
)
def test_dependent_reductions_split_in_one_pass(statistic, shape):
    x = tensor(*shape)
    plan = planned(graph_of(statistic(x, [1])))
    passes = 3 if statistic is composites.softmax else 1  # It also reads again, and writes.
    assert plan.bytes_moved < (passes + 0.02) * 4 * x.type.size
    assert len(plan.launches) <= 2
    assert fills_the_gpu(plan)
