"""What a matrix product absorbs, and how it reaches the library."""

import numpy as np
import pytest

import eqsat
from eqsat._core.ir import builder as b
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.numerics import check
from eqsat._inputs import Signature
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._program import Program
from tests import fake_cupy
from tests.helpers import (
    assert_gives,
    assert_right,
    graph_of,
    model_of,
    planned,
    reaches,
    sliced,
    tensor,
)

X = tensor(5, 8)
V, W = (b.constant(np.random.default_rng(n).random((8, n), np.float32)) for n in (3, 4))


def test_a_transpose_is_absorbed():
    y = tensor(4, 8, name="y")
    assert reaches(b.matmul(X, b.transpose(y, (1, 0))), b.node(ops.MatMul(False, True), X, y))


def test_siblings_merge_and_are_split_again_by_slices():
    def both_from(merged):
        return b.apply("max", sliced(merged, 1, 3), sliced(merged, 1, 3, 6))

    merged, first, second = b.matmul(X, b.concat([V, W], 1)), b.matmul(X, V), b.matmul(X, W)
    assert reaches(first, sliced(merged, 1, 3), beside=[second])
    assert reaches(b.apply("max", first, sliced(second, 1, 3)), both_from(merged))


def test_a_scale_is_folded_only_into_a_constant_weight():
    for weight in W, tensor(8, 4, name="y"):
        folded = b.matmul(X, b.apply("mul", weight, 0.125))
        assert reaches(b.apply("mul", b.matmul(X, weight), 0.125), folded) == (weight is W)


def heads(x):
    return b.transpose(b.reshape(x, (1, 7, 3, 4)), (0, 2, 1, 3))


def transposed(x):
    return b.transpose(x, (*range(x.rank - 2), -1, -2))


OPERANDS = {
    "transposed": ((5, 4), transposed, (3, 5), transposed),
    "heads": ((7, 12), heads, (7, 12), lambda y: transposed(heads(y))),
    "sliced": ((6, 9), lambda x: sliced(x, 1, 2, 7), (5, 3), None),
    "one_weight": ((3, 6, 5), None, (5, 4), None),
    "broadcast": ((3, 1, 6, 5), None, (2, 5, 4), None),
    "vectors": ((5,), None, (5,), None),
}


def product(name, dtype):
    first, first_view, second, second_view = OPERANDS[name]
    x, y = tensor(*first, dtype=dtype), tensor(*second, dtype=dtype, name="y")
    return b.matmul(first_view(x) if first_view else x, second_view(y) if second_view else y)


@pytest.mark.parametrize("dtype", [DType.F32, DType.BF16, DType.F64, DType.I32])
@pytest.mark.parametrize("name", OPERANDS)
def test_the_library_takes_operands_as_they_lie(name, dtype, monkeypatch):
    graph = graph_of(product(name, dtype))
    plan, inputs = planned(graph, disable=["matmul_as_sum"]), Signature(graph).draw()
    assert (plan.library_calls, plan.launches) == (1, [])
    assert_right(graph, plan, inputs)
    fake_cupy.install(monkeypatch)
    assert not check(graph, inputs, Program(graph, plan, "cuda")(*inputs))[0].fault


@pytest.mark.parametrize("node", ["Gemm", "Conv"])
@pytest.mark.parametrize(
    ("terms", "bias", "expected"), [([2048, 1.5], -2048, 1.5), ([60000, 50000], -60000, 50000)]
)
def test_a_16_bit_bias_is_added_before_rounding(node, terms, bias, expected):
    tail = ",1" * (node == "Conv")
    model = model_of(f"""m (float16[1,2{tail}] x, float16[2,2{tail}] w, float16[2] d)
        => (float16[1,2{tail}] y) {{ y = {node}(x, w, d) }}""")
    graph = import_model(read_model(model))
    values = terms, [1] * 4, [bias] * 2
    inputs = [np.float16(v).reshape(x.shape) for v, x in zip(values, graph.inputs, strict=True)]
    assert_gives(graph, inputs, [np.full(graph.outputs[0].shape, np.float16(expected))])
    assert [x.op_type for x in eqsat.optimize(model).graph.node] == [node]
