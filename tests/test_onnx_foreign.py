"""Nodes that run in onnxruntime between our kernels. It judges too, on the whole model."""

import json
import os
import signal

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import eqsat
from eqsat import EqsatError, onnx_backend
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.ops import Foreign
from eqsat._inputs import Signature
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from tests.helpers import FASTEST, SHARED, in_onnxruntime, model_of


def mixed(body, opset=21):
    """An initializer whose name starts with `w` is filled in with seeded values."""
    model, draw = model_of(body, opset), np.random.default_rng(0)
    model.opset_import.add(domain="com.microsoft", version=1)
    for value in [x for x in model.graph.input if x.name.startswith("w")]:
        tensor = value.type.tensor_type
        values = draw.uniform(-2, 2, [dim.dim_value for dim in tensor.shape.dim])
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(dtype), value.name))
        model.graph.input.remove(value)
    return model


def calls_in(graph):
    models = {id(x.op.model): x.op for x in graph.nodes if isinstance(x.op, Foreign)}
    return [op.name for op in models.values()]


def assert_agrees(got, model, inputs):
    for ours, theirs in zip(got, in_onnxruntime(model, inputs, optimised=False)[1], strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


RECURRENT = """m (float[n,2,3] x, float[1,16,3] w, float[1,16,4] wr)
    => (float[?,?,?,?] y, float s) {
    e = Exp(x)
    all, last = LSTM<hidden_size=4>(e, w, wr)
    y = Neg(all)
    s = ReduceSum<keepdims=0>(last)
}"""
SELECTED = "zero = Constant<value_float=0.0>() above = Greater(x, zero) at = NonZero(above)"
CASES = {
    "an op of onnxruntime's own": (
        "g = com.microsoft.BiasGelu(x, w) shape = Shape(g) y = Reshape(g, shape)",
        ["com.microsoft.BiasGelu"],
    ),
    "an op that has no inference": (
        "s = SimplifiedLayerNormalization(x, w) i = com.microsoft.Inverse(s) y = Neg(i)",
        ["SimplifiedLayerNormalization", "com.microsoft.Inverse"],
    ),
    "a form of a known op": (
        """roi = Constant<value_floats=[0.2,0.1,0.9,0.7]>() by = Constant<value_floats=[1.0,1.7]>()
        r = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, by) y = Abs(r)""",
        ["Resize"],
    ),
    "an axis that is computed": (
        "s = ReduceSum<keepdims=0>(x) p = Less(s, s) a = Cast<to=7>(p) c = CumSum(x, a) y = Abs(c)",
        ["CumSum"],
    ),
    "branches that capture": (
        """e = Exp(x) s = ReduceSum<keepdims=0>(x) m = ReduceMean<keepdims=0>(x) c = Less(s, m)
        i = If(c) <then_branch = a () => (float[?,?] t) { t = Add(e, w) },
                   else_branch = b () => (float[?,?] f) { n = Shape(x) f = Expand(w, n) }>
        y = Abs(i)""",
        ["If"],
    ),
    "a branch that is known": (
        """c = Constant<value = bool {1}>()
        y = If(c) <then_branch = a () => (float[?,?] t) { u = Det(x) t = Mul(u, x) },
                   else_branch = b () => (float[?,?] t) { u = Neg(x) t = Abs(u) }>""",
        ["Det"],
    ),
    "a loop of known length": (
        """n = Constant<value_int=3>() e = Sin(x)
        v, rows = Loop(n, , x) <body = b (int64 i, bool c, float[?,?] old)
            => (bool d, float[?,?] new, float[?,?] row)
            { d = Identity(c) new = Add(old, e) row = Neg(new) }>
        z = Mul(rows, v) y = ReduceMax<keepdims=0>(z, first)""",
        ["Loop"],
    ),
    "a loop that grows its value": (
        """n = Constant<value_int=2>()
        v = Loop(n, , x) <body = b (int64 i, bool c, float[?,?] old) => (bool d, float[?,?] new)
            { d = Identity(c) new = Concat<axis=0>(old, x) }>
        k = Size(v) s = Cast<to=1>(k) y = Mul(x, s)""",
        ["Loop+Size"],
    ),
    "a shape that data decides": (
        f"""{SELECTED} t = Transpose(at) g = GatherND(x, t) s = ReduceSum<keepdims=0>(g)
        n = Size(g) f = Cast<to=1>(n) m = Div(s, f) y = Sub(x, m)""",
        ["NonZero+Transpose+GatherND+ReduceSum+Size"],
    ),
    "a node of ours between two of its": (
        f"""{SELECTED} t = Transpose(at) g = GatherND(x, t) s = ReduceSum<keepdims=0>(g)
        e = Cos(s) u = Mul(g, e) z = ScatterND(x, t, u) y = Add(z, e)""",
        ["NonZero+Transpose+GatherND+ReduceSum+Cos+Mul+ScatterND"],
    ),
    "a sequence": (
        "q = SplitToSequence(x) c = ConcatFromSequence<axis=1>(q) y = Abs(c)",
        ["SplitToSequence+ConcatFromSequence"],
    ),
    "text": ("i = Cast<to=7>(x) t = Cast<to=8>(i) f = Cast<to=1>(t) y = Add(f, x)", ["Cast"]),
    "8-bit floats": (
        """s = Constant<value_float=0.5>() z = Constant<value = float8e4m3fn {0}>()
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Abs(d)""",
        ["Constant+QuantizeLinear+DequantizeLinear"],
    ),
    "constants only": (
        "at = NonZero(w) f = Cast<to=1>(at) y = Add(x, f)",
        [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_must_run_in_onnxruntime_does(name):
    nodes, calls = CASES[name]
    head = "m (float[3,3] x, float[3] w) => (float[?,?] y) <int64[1] first = {0}>"
    graph = import_model(read_model(model := mixed(f"{head} {{ {nodes} }}")))
    assert calls_in(graph) == calls
    for x in drawn(3, 3), -drawn(3, 3):
        assert_agrees(evaluate(graph, [x]), model, {"x": x})


def test_weights_are_initializers_and_one_plan_serves_every_size(tmp_path, searches):
    program = eqsat.compile(model := mixed(RECURRENT), FASTEST, effort="quick", threads=2)
    program.save(tmp_path / "m.plan")
    for each in program, eqsat.load(tmp_path / "m.plan", "numpy"):
        for x in drawn(5, 2, 3), drawn(1, 2, 3):
            assert_agrees(each(x), model, {"x": x})
    (graph,) = searches
    call = next(x for x in graph.nodes if isinstance(x.op, Foreign))
    weights = onnx.load_from_string(call.op.model.tobytes()).graph.initializer
    assert ([x.name for x in weights], len(call.operands)) == (["w", "wr"], 1)
    assert str(program).count("onnxruntime<'LSTM'>") == 1


def test_a_shape_that_only_a_run_tells_is_planned_for_each_size():
    body = """m (float[1,1,n] x) => (float[?,?,?] y)
        { p = LpPool<kernel_shape=[2], strides=[3], ceil_mode=1>(x) y = Neg(p) }"""
    program = eqsat.compile(model := mixed(body), FASTEST, effort="quick")
    for x in drawn(1, 1, 6), drawn(1, 1, 7):
        assert_agrees(program(x), model, {"x": x})


def test_a_function_that_holds_such_an_op_is_opened():
    model = model_of("""m (float[3,3] x) => (float y) { y = my.Volume(x) }
        <domain: "my", opset_import: ["" : 21]> Volume(v) => (r) { d = Det(v) r = Abs(d) }""")
    assert calls_in(import_model(read_model(model))) == ["Det"]


def test_4_bit_weights_in_a_file_are_dequantised_once(tmp_path):
    model = mixed("""m (float[2,4] x) => (float[2,4] y) <float s = {0.5}>
        { d = DequantizeLinear(q, s) y = Mul(x, d) }""")
    packed = helper.make_tensor("q", onnx.TensorProto.INT4, [4], b"\x1f\x87", raw=True)
    model.graph.initializer.append(packed)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    graph = import_model(read_model(tmp_path / "m.onnx"))
    assert not calls_in(graph)
    assert evaluate(graph, [np.ones((2, 4), np.float32)])[0][0].tolist() == [-0.5, 0.5, 3.5, -4]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (f"{SELECTED} y = Cast<to=1>(at)", "output 'y' .* data decides .* NonZero node 'at'"),
        (f"{SELECTED} n = Shape(at) y = ConstantOfShape(n)", "values in 'n' decide the shape"),
        ("y = Reshape(x, k)", "the values in 'k' decide the shape that the Reshape node 'y' gives"),
        ("y = com.microsoft.Nothing(x)", "does not model .* onnxruntime cannot load .*Nothing"),
        ("d = Cast<to=16>(x) e = Det(d) y = Cast<to=1>(e)", "Det node 'e': .* cannot load 'Det'"),
    ],
)
def test_what_cannot_run_is_refused_before_any_search(nodes, message, searches):
    with pytest.raises(EqsatError, match=message):
        eqsat.compile(mixed(f"m (float[3,3] x, int64[2] k) => (float[?,?] y) {{ {nodes} }}"))
    assert not searches


@pytest.mark.parametrize("backend", ["numpy", FASTEST])
def test_a_run_checks_each_shape_that_was_not_proven(backend):
    body = "m (float[6] x, int64[2] k) => (float[2,3] y) { e = Neg(x) y = Reshape(e, k) }"
    program, x = eqsat.compile(mixed(body), backend, effort="quick"), drawn(6)
    with pytest.raises(EqsatError, match=r"made 'y' f32\[3,2\], but the plan is for f32\[2,3\]"):
        program(x, np.int64([3, 2]))
    with pytest.raises(EqsatError, match=r"^onnxruntime cannot run 'Reshape': [^/]*reshaped"):
        program(x, np.int64([4, 4]))
    np.testing.assert_array_equal(program(x, np.int64([2, 3]))[0], -x.reshape(2, 3))


def test_a_product_of_empty_matrices_is_zero():
    body = "m (uint8[2,0] a, int8[0,4] b) => (int32[2,4] y) { y = MatMulInteger(a, b) }"
    for backend in "numpy", FASTEST:
        program = eqsat.compile(mixed(body), backend, effort="quick")
        assert not program(np.empty((2, 0), np.uint8), np.empty((0, 4), np.int8))[0].any()


def test_a_guessed_shape_is_not_folded_where_no_run_would_check_it():
    """Its first branch is one that we refuse, and that onnxruntime runs."""
    model = mixed("""m (float[1,1,2] x, bool c) => (int64 y) {
        i = If(c) <then_branch = a () => (float[?,?,?] t) { t = MaxPool<kernel_shape=[3]>(x) },
                   else_branch = b () => (float[?,?,?] f) { f = Neg(x) }>
        y = Size(i) }""")
    graph = import_model(read_model(model))
    for c in True, False:
        inputs = {"x": drawn(1, 1, 2), "c": np.array(c)}
        assert_agrees(evaluate(graph, list(inputs.values())), model, inputs)


RANDOM = """m (float[64] x) => (float[64] y, float[64] z, float[64] same, float[64] plain) {
    a = RandomUniform<shape=[64]>() b = RandomUniform<shape=[64]>()
    y = Add(x, a) z = Add(x, b) same = Sub(a, a) plain = Neg(x) }"""


def test_random_numbers_are_drawn_once_for_each_node_at_each_call():
    program, x = eqsat.compile(mixed(RANDOM), "numpy", effort="quick"), np.zeros(64, np.float32)
    (y, z, same, _), (later, *_) = program(x), program(x)
    assert ((y != z).any(), (y != later).any(), same.any()) == (True, True, False)


def test_the_commands_say_what_onnxruntime_runs(cli, tmp_path):
    onnx.save(mixed(RECURRENT), "r.onnx")
    onnx.save(mixed(RANDOM), "random.onnx")
    flags = "r.onnx --dim n=2 --effort quick"
    report = json.loads(cli(f"optimize {flags} --json --save-plan r.plan")[1])
    assert report["onnxruntime"] == {"LSTM": 1}
    assert [step["kind"] for step in report["steps"]].count("onnxruntime") == 1
    for line in f"optimize {flags}", "run r.plan --check --backend numpy":
        status, out = cli(line)
        assert (status, "Left to onnxruntime: 'LSTM'" in out) == (0, True)
    assert cli(f"explain {flags} -o r.html")[0] == 0
    assert "<code>LSTM</code>" in (tmp_path / "r.html").read_text()
    status, out = cli("run random.onnx --check --backend numpy --effort quick")
    assert (status, out.count("it is random"), out.count("ok, ")) == (0, 3, 1)


def test_the_standard_backend_binds_the_sizes_that_such_an_op_takes():
    body = """m (int64[2] i, int64 depth) => (float[?,?] y) <float[2] v = {0, 1}>
        { y = OneHot(i, depth, v) }"""
    prepared = onnx_backend.prepare(model_of(body), backend="numpy")
    for depth in 2, 3:
        np.testing.assert_array_equal(
            prepared.run([np.int64([1, 0]), np.int64(depth)]).y, np.eye(depth)[[1, 0]]
        )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_fork_gets_threads_of_its_own():
    body = """m (uint8[256,256] x, int8[256,256] w) => (int32[256,256] y)
        { y = MatMulInteger(x, w) }"""
    program, x = eqsat.compile(mixed(body), "cpu", threads=2), np.ones((256, 256), np.uint8)
    (expected,) = program(x)
    if not (child := os.fork()):
        signal.alarm(20)
        is_right = (program(x)[0] == expected).all()
        del program
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.shared
def test_a_quantised_network_agrees_with_onnxruntime(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(SHARED / "models" / "bert_legacy13_static.onnx", path := tmp_path / "q.onnx")
    graph = import_model(read_model(path))
    assert set(calls_in(graph)) == {"MatMulInteger"}
    inputs = dict(zip(graph.input_names, Signature(graph).draw(), strict=True))
    outputs = eqsat.compile(path, "cpu", effort="quick")(*inputs.values())
    for got, want in zip(outputs, in_onnxruntime(path, inputs, optimised=False)[1], strict=True):
        # The last bit of a float may move a value to the next of its 256 levels.
        np.testing.assert_allclose(got, want, 0, np.ptp(want) / 255, strict=True)
