"""ONNX's own node tests, through `eqsat.onnx_backend`. Their stored outputs are the oracle."""

import functools
import math
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from eqsat import EqsatError, onnx_backend
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.interpreter import evaluate, evaluate_float64
from eqsat._core.ir.numerics import check
from eqsat._core.ir.ops import Foreign
from eqsat._onnx.converting import CONVERTERS
from eqsat._onnx.importer import import_at
from eqsat._onnx.model import read_model
from tests.cpu_helpers import FEATURES
from tests.helpers import SHARED, model_of

SHARDS = 2
PLANNED_PER_OP = 6
# Their stored softmax rounds after each step, and ours once. Ours must be the nearer to float64.
SUMMED_IN_FLOAT16 = ("test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded")
# Every case of these ops must pass too, unless it has a type that no plan holds.
BEYOND_THE_LIST = """CumProd CumSum DequantizeLinear DynamicQuantizeLinear Einsum QuantizeLinear
    Scatter ScatterElements ScatterND TopK"""
LACKING_TYPES = "e4m3fn e5m2 float4e2m1 int2 int4"
IN_ONNXRUNTIME = """test_gru_defaults test_lstm_with_peepholes test_loop11 test_matmulinteger
    test_nonmaxsuppression_two_classes test_qlinearconv test_scan9_sum test_linear_attention_gated
    test_ai_onnx_ml_binarizer test_onehot_with_axis test_resize_tf_crop_and_resize"""


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def cases_of(op):
    return [c for c in cases().values() if [n.op_type for n in c.model.graph.node] == [op]]


def passes(case, backend):
    """False if it is refused, or left to onnxruntime. A wrong result fails the test."""
    try:
        return not any(isinstance(x.op, Foreign) for x in checked_graph(case, backend).nodes)
    except EqsatError:
        return False


def checked_graph(case, backend):
    """With no `backend`, the interpreter runs it."""
    inputs, expected = (
        [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
        for values in case.data_sets[0]
    )
    arrays = {x.name: np.asarray(y) for x, y in zip(case.model.graph.input, inputs, strict=True)}
    graph = import_at(read_model(case.model), arrays, set())
    if backend:
        outputs = onnx_backend.prepare(case.model, backend=backend).run(inputs)
    else:
        outputs = evaluate(graph, [arrays[name] for name in graph.input_names])
    if case.name in SUMMED_IN_FLOAT16:
        assert not any(verdict.fault for verdict in check(graph, inputs, outputs))
        exact = evaluate_float64(graph, inputs)[0]
        assert np.abs(outputs[0] - exact).mean() < np.abs(expected[0] - exact).mean()
        return graph
    try:
        Runner.assert_similar_outputs(
            list(map(np.asarray, expected)), outputs, case.rtol, case.atol
        )
    except AssertionError as error:
        pytest.fail(f"{case.name}: {error}")
    return graph


def worth_planning(names):
    """The others only repeat the kernels of these, so the interpreter checks their import.

    An expanded case is another with its op spelled out, and an op's many cases are much alike.
    """
    by_op = defaultdict(list)
    for name in names:
        if "_expanded" not in name or name.partition("_expanded")[0] not in names:
            by_op[cases()[name].model.graph.node[0].op_type].append(name)
    spread = (own[:: math.ceil(len(own) / PLANNED_PER_OP)] for own in by_op.values())
    return {*SUMMED_IN_FLOAT16}.union(*spread)


@pytest.mark.slow
def test_each_op_passes_a_case_on_emulate():
    for op in CONVERTERS:
        backend = None if op.lower() in FUNCTIONS else "emulate"  # `test_functions` has their CUDA.
        assert any(passes(case, backend) for case in cases_of(op)), op


@pytest.mark.shared
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_listed_cases_pass(shard, monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", FEATURES[shard % len(FEATURES)])
    names = (SHARED / "models" / "conformance_cases.txt").read_text().split()
    backends = dict.fromkeys(worth_planning(names), "cpu")
    own = sorted(names, key=backends.__contains__)[shard::SHARDS]
    refused = [name for name in own if not passes(cases()[name], backends.get(name))]
    assert [name for name in refused if "tf_crop_and_resize" not in name] == []


@pytest.mark.slow
def test_the_cases_of_ops_beyond_the_list_pass():
    for op in BEYOND_THE_LIST.split():
        own = [c for c in cases_of(op) if not any(x in c.name for x in LACKING_TYPES.split())]
        assert own, op
        assert [case.name for case in own if not passes(case, "cpu")] == []
    for name in IN_ONNXRUNTIME.split():
        assert any(isinstance(x.op, Foreign) for x in checked_graph(cases()[name], "cpu").nodes)


def test_an_input_that_sets_a_shape_is_bound_at_each_call():
    body = "m (float[6] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }"
    prepared, x = onnx_backend.prepare(model_of(body)), np.arange(6, dtype=np.float32)
    for shape in (2, 3), (3, 2), (2, 3):
        np.testing.assert_array_equal(prepared.run([x, np.array(shape)]).y, x.reshape(shape))


def test_one_node_runs():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert onnx_backend.run_node(node, [np.int32([5]), np.int32([7])])[0].tolist() == [-2]
    assert not onnx_backend.supports_device("TPU")
