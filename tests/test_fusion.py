"""Which graphs become how many kernels."""

import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import MAX, SUM
from tests.helpers import ON_CUDA, assert_right, graph_of, planned, tensor

PRODUCERS = {
    "elementwise": lambda x: b.apply("exp", x),
    "broadcast": lambda x: b.broadcast(b.unsqueeze(x, [0]), (5, *x.shape)),
    "injective": lambda x: b.take_ranges(x, {0: range(1, x.shape[0], 2)}),
    "reduction": lambda x: b.reduce(SUM, x, [-1]),
}


@pytest.mark.parametrize("consumer", PRODUCERS)
@pytest.mark.parametrize("producer", ["elementwise", "broadcast", "injective"])
def test_a_producer_joins_its_consumer(producer, consumer):
    graph = graph_of(PRODUCERS[consumer](PRODUCERS[producer](tensor(4096, 96))))
    assert len(planned(graph).launches) == 1


def shuffled(x, y):
    both = b.reshape(b.concat([x, b.apply("relu", y)], 1), (x.shape[0], 2, *x.shape[1:]))
    return b.transpose(both, (0, 2, 1, 3))


def upsampled(x, y):
    doubled = b.reshape(
        b.broadcast(b.unsqueeze(x, [3]), (*x.shape, 2)), (*x.shape[:2], 2 * x.shape[2])
    )
    return b.concat([doubled, b.concat([y, y], 2)], 1)


def residual_norm(x, y):
    total = b.apply("add", x, y)
    return total, composites.standardized(total, [2], 1e-5)[0]


def softmax_with_sink(x, y):
    joined = b.concat([x, b.take_ranges(y, {2: range(1)})], 2)
    return b.take_ranges(composites.softmax(joined, [2]), {2: range(x.shape[2])})


ONE_KERNEL = {
    "softmax": lambda x, y: composites.softmax(x, [2]),
    "softmax_over_the_middle": lambda x, y: composites.softmax(x, [1]),
    "residual_norm": residual_norm,
    "shuffle": shuffled,
    "upsample_concat": upsampled,
    "softmax_with_sink": softmax_with_sink,
    "norm_then_transpose": lambda x, y: b.transpose(residual_norm(x, y)[1], (1, 0, 2)),
    "reduce_then_map": lambda x, y: b.apply("tanh", b.reduce(MAX, x, [2])),
    "reduce_then_slice": lambda x, y: b.take_ranges(b.reduce(MAX, x, [2]), {1: range(1, 5)}),
    "two_reductions": lambda x, y: (b.reduce(MAX, x, [2]), b.reduce(SUM, x, [2])),
    "shared_producer": lambda x, y: tuple(b.apply(f, b.apply("exp", x), y) for f in ("add", "mul")),
}


def built(name, shape):
    outputs = ONE_KERNEL[name](tensor(*shape), tensor(*shape, name="y"))
    return graph_of(*outputs) if isinstance(outputs, tuple) else graph_of(outputs)


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    for shape in [(300, 50, 640), (1111, 24, 100)]:
        assert len(planned(built(name, shape)).launches) == 1
    assert_right(built(name, (3, 6, 20)), backends=ON_CUDA)


def test_the_epilogue_of_a_matmul_joins_the_next_kernel():
    product = b.matmul(tensor(64, 32), tensor(32, 48, name="y"))
    graph = graph_of(composites.softmax(b.apply("add", product, tensor(48, name="z")), [1]))
    plan = planned(graph)
    assert (plan.library_calls, len(plan.launches)) == (1, 1)
    assert_right(graph, plan)


def test_a_costly_value_is_stored_before_a_large_broadcast():
    weights = b.reduce(SUM, tensor(4096, 4096), [1])
    plan = planned(graph_of(b.apply("mul", b.unsqueeze(weights, [1]), weights)))
    assert plan.bytes_moved < 1.01 * 2 * 4 * 4096**2
    assert len(plan.launches) == 2


@pytest.mark.parametrize("off", ["fusion", "inline_elementwise"])
def test_without_the_fusion_rules_every_op_is_a_kernel(off):
    graph = graph_of(b.apply("exp", b.apply("neg", b.apply("abs", tensor(99)))))
    plan = planned(graph, disable=[off])
    assert len(plan.launches) == 3
    assert_right(graph, plan)


def test_a_value_that_is_the_same_in_every_row_serves_kernels_of_different_rows():
    wide = b.broadcast(tensor(33, 64, 1, dtype=DType.F64), (33, 64, 8))
    graph = graph_of(composites.softmax(b.apply("tanh", wide), [0, 1]), wide)
    assert_right(graph, planned(graph, "tiny"))


def test_a_chain_of_rolls_stays_within_its_budget():
    x = tensor(64)
    for _ in range(12):
        rolled = b.concat([b.take_ranges(x, {0: part}) for part in (range(3, 64), range(3))], 0)
        x = b.apply("add", x, rolled)
    assert_right(graph_of(x))
