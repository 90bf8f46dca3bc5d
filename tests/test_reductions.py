"""Reductions and chains: what their rules reach, and the work that this saves."""

from functools import partial, reduce

import numpy as np
import pytest

import eqsat
from eqsat._core.egraph.saturation import Budget
from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.numerics import has_ties
from eqsat._core.ir.reductions import ARGMAX, MAX, SUM
from eqsat._optimizer import optimize
from eqsat._settings import Settings
from tests import helpers
from tests.helpers import (
    FASTEST,
    assert_gives,
    graph_of,
    parsed,
    planned,
    points,
    reaches,
    tensor,
)

X, Y = (tensor(4, 5, 6, name=name) for name in "xy")
add = partial(b.apply, "add")

assert_right = partial(helpers.assert_right, backends=[FASTEST])


def kept(kind, x, *axes):
    return b.reduce(kind, x, axes, keepdims=True)


def test_a_reduction_of_a_concat_combines_those_of_its_parts():
    both = b.concat([X, Y], 1)
    assert reaches(kept(MAX, both, 1), b.apply("max", kept(MAX, X, 1), kept(MAX, Y, 1)))
    assert reaches(kept(SUM, both, 2), b.concat([kept(SUM, X, 2), kept(SUM, Y, 2)], 1))


def test_a_reduction_moves_through_a_transpose_and_a_reshape():
    transposed = partial(b.transpose, perm=(2, 0, 1))
    assert reaches(kept(SUM, transposed(X), 0), transposed(kept(SUM, X, 2)))
    assert reaches(kept(SUM, b.reshape(X, (4, 30)), 1), b.reshape(kept(SUM, X, 1, 2), (4, 1)))


def test_a_position_counts_in_the_order_of_its_own_axes():
    transposed = kept(ARGMAX, b.transpose(X, (0, 2, 1)), 1, 2)
    assert not reaches(transposed, kept(ARGMAX, X, 1, 2), beside=[kept(ARGMAX, X, 1, 2)])


def test_nested_reductions_merge():
    assert reaches(kept(SUM, kept(SUM, X, 0), 2), kept(SUM, X, 0, 2))


def test_a_reduction_over_a_broadcast_axis_simplifies():
    x = tensor(4, 1, 6)
    wide = b.broadcast(x, (4, 7, 6))
    assert reaches(kept(MAX, wide, 1), x)
    assert reaches(kept(SUM, wide, 1), b.apply("mul", x, 7))


def test_a_constant_factor_leaves_a_sum_and_only_a_positive_one_a_max():
    factor = tensor(4, 1, 6, name="y")
    scaled = kept(SUM, b.apply("mul", X, factor), 1)
    assert reaches(scaled, b.apply("mul", kept(SUM, X, 1), factor))
    for scale in 2, -2:
        moved = b.apply("mul", kept(MAX, X, 1), scale)
        assert reaches(kept(MAX, b.apply("mul", X, scale), 1), moved, beside=[moved]) == (scale > 0)


def test_a_factor_stays_inside_a_sum_that_a_mask_flows_into():
    masked = add(X, b.constant(np.float32([0, 0, 0, 0, -3e38, -3e38])))
    moved = b.apply("mul", kept(SUM, masked, 2), 0.25)
    assert not reaches(kept(SUM, b.apply("mul", masked, 0.25), 2), moved, beside=[moved])


def test_sums_add_before_or_after_reducing():
    x, y = (tensor(4, 6, dtype=DType.I32, name=name) for name in "xy")
    before, after = kept(SUM, add(x, y), 1), add(kept(SUM, x, 1), kept(SUM, y, 1))
    assert reaches(before, after)
    assert reaches(after, before)


@pytest.mark.parametrize("name", ["add", "max"])
def test_a_chain_is_its_balanced_tree_and_a_reduced_stack(name):
    join, xs = partial(b.apply, name), [tensor(6, name=f"x{i}") for i in range(5)]
    chain = reduce(join, xs)
    assert reaches(chain, join(join(join(*xs[:2]), join(*xs[2:4])), xs[4]))
    stack = b.concat([b.unsqueeze(x, [0]) for x in xs], 0)
    assert reaches(chain, b.reduce(SUM if name == "add" else MAX, stack, [0]))


@pytest.mark.parametrize("activation", [lambda x: x, partial(b.apply, "relu")])
def test_a_tree_with_its_maps_is_one_kernel_and_keeps_its_bias(activation):
    def combined(*shape):
        parts = [b.apply("abs", tensor(*shape, name=f"x{i}")) for i in range(7)]
        return graph_of(activation(add(reduce(add, parts), tensor(shape[-1], name="z"))))

    assert len(planned(combined(3000, 700)).launches) == 1
    assert_gives(combined(2), [np.float32([-1, 2])] * 7 + [np.float32([100, 10])], [[107, 24]])


def test_partials_from_one_kernel_are_combined_in_it():
    x = tensor(20_000, 512)
    parts = [b.reduce(SUM, b.take_ranges(x, {1: range(n, n + 128)}), [1]) for n in (0, 128, 384)]
    plan = planned(graph_of(reduce(add, parts)))
    assert [len(step.work.outputs) for step in plan.steps] == [1]


@pytest.mark.parametrize("dtype", [DType.F32, DType.F16])
def test_a_large_intermediate_is_never_formed_even_inside_a_kernel(dtype):
    x, y = (tensor(50, 3001, 1, dtype=dtype, name=name) for name in "xy")
    outer = b.apply("mul", x, b.transpose(y, (0, 2, 1)))
    repeated = b.reshape(b.broadcast(x, (50, 3001, 64)), (50, 3001 * 64))
    for large in outer, repeated:
        plan = planned(graph_of(b.reduce(SUM, large, [-1])))
        assert points(plan) < 5 * x.type.size


def test_a_value_that_meets_its_own_maximum_is_computed_in_one_order():
    total = b.reduce(SUM, tensor(3, 4000), [1])
    top = b.reduce(MAX, total)
    assert not has_ties(graph_of(b.apply("less", total, 0), b.apply("sub", total, top)))
    for tie in b.apply("equal", total, top), b.apply("sign", b.apply("sub", total, top)):
        assert has_ties(graph_of(tie))
        assert_right(graph_of(tie), planned(graph_of(tie), "tiny"))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceSum"])
def test_a_reduction_of_a_repeated_operand_does_not_run_away(op, size):
    graph = parsed(f"""m (float[{size}] x) => (float[1] y)
        {{ t = Transpose<perm=[0]>(x)\n c = Concat<axis=0>(t, t, t)\n y = {op}(c) }}""")
    result = optimize(graph, Settings(budget=Budget(enodes=3000)))
    assert result.stop_reason in ("saturated", "round_limit", "match_limit")
    assert_right(graph, result.after)


def test_a_maximum_that_equals_its_own_operands_does_not_run_away():
    graph = parsed("""m (int64[3,8] x) => (int64[1,1] y) {
        c = Concat<axis=0>(x, x)  m = ReduceMax(c)  d = Concat<axis=1>(m, m, m)  y = ReduceProd(d)
    }""")
    for disable in [], ["idempotent"]:
        result = optimize(graph, Settings(disable=disable, budget=Budget(enodes=3000)))
        assert result.stop_reason != "node_limit"


def test_a_product_of_many_repeats_does_not_multiply_a_rounding_error():
    x = np.float32([1.1, 1.3, 1 / 1.43])

    def product(x):
        return np.broadcast_to(x, (100_000, 3)).prod()

    program = eqsat.jit(product, backend="numpy").program(x)
    assert "pow" in str(program)
    np.testing.assert_allclose(program(x)[0], product(x.astype(np.float64)), 1e-5)
