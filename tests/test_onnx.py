"""The importer: what ONNX's own node tests leave out."""

import numpy as np
import onnx
import pytest

import eqsat
from eqsat import EqsatError
from eqsat._core.generalising import Mismatch, generalised, matched
from eqsat._core.ir.interpreter import evaluate
from eqsat._onnx import structure
from eqsat._onnx.importer import import_model, open_model
from eqsat._onnx.model import read_model
from tests.helpers import FASTEST, assert_gives, graph_of, in_onnxruntime, model_of, parsed, planned


def test_before_opset_13_a_softmax_takes_all_the_trailing_axes():
    body = "m (float[1,2,2] x) => (float[1,2,2] y) { y = Softmax<axis=1>(x) }"
    for opset, share in ((11, 0.25), (13, 0.5)):
        zeros = np.zeros((1, 2, 2), np.float32)
        assert evaluate(parsed(body, opset), [zeros])[0].tolist() == (zeros + share).tolist()


def test_no_axes_means_all_unless_it_means_none():
    graph = parsed("""m (int32[2] x) => (int32 all, int32[2] none) {
        all = ReduceSum<keepdims=0>(x)
        none = ReduceL1<noop_with_empty_axes=1>(x)
    }""")
    assert_gives(graph, [np.int32([-5, 2])], [-3, [5, 2]])


def test_slices_clamp_as_onnx_says():
    graph = parsed("""m (int32[5] x) => (int32[3] y)
        <int64[1] from = {9223372036854775807}, int64[1] to = {-9223372036854775807},
         int64[1] axis = {-1}, int64[1] step = {-2}>
        { y = Slice(x, from, to, axis, step) }""")
    assert_gives(graph, [np.arange(5, dtype=np.int32)], [[4, 2, 0]])


def test_shape_arithmetic_is_folded_and_empty_tensors_pass():
    graph = parsed("""m (float[0,3] x, float s) => (float[0,3] y, float[3] z) {
        shape = Shape(x)
        wide = Expand(s, shape)
        y = Add(x, wide)
        axis = Constant<value_ints=[0]>()
        z = ReduceProd<keepdims=0>(y, axis)
    }""")
    assert_gives(graph, [np.zeros((0, 3), np.float32), np.float32(2)], [np.zeros((0, 3)), [1] * 3])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, y)", "cycle: the tensor 'y'"),
        ("y = Add(x, z)", "defines the tensor 'z'"),
        ("y = Neg(x)\ny = Abs(x)", "defined twice"),
        ("y = Add(x, n)", "Add node 'y'"),
        ("y = Cast<to=7>(x)", "declared f32 but is i64"),
        ("y = Cast<to=8>(x)", "gives a tensor of string"),
        ("y = Transpose<perm=[1]>(x)", "out of range"),
        ("y = Neg<loud=1>(x)", "loud"),
        ("i = Constant<value_ints=[2]>()\ny = Gather(x, i)", "index 2 is outside"),
        ("y = my.domain.Neg(x)", "does not model the op 'my.domain.Neg', and onnxruntime cannot"),
    ],
)
def test_a_bad_graph_is_refused_by_name(nodes, message):
    with pytest.raises(EqsatError, match=message):
        parsed(f"m (float[2] x, int64[1] n) => (float[2] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    "node",
    [
        "Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2]>(x, w)",
        'Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w, b)',
        "Conv<group=4, pads=[1,1,1,1]>(x, d, b)",
        "ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,0]>(x, w, b)",
        "ConvTranspose<group=4, dilations=[2,1]>(x, d)",
        "ConvTranspose<strides=[2,2], output_shape=[14,16]>(x, w)",
        "MaxPool<kernel_shape=[3,2], strides=[2,3], ceil_mode=1, pads=[1,0,1,1]>(x)",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, pads=[1,1,1,1]>(x)",
        "AveragePool<kernel_shape=[3,2], pads=[2,1,0,1], count_include_pad=1>(x)",
        "LRN<size=3, alpha=0.5>(x)",
        "CumSum<exclusive=1, reverse=1>(x, axis)",
        'Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , scales)',
        'Resize<mode="cubic">(x, , scales)',
    ],
)
def test_windows_and_scans_agree_with_onnxruntime(node):
    model = model_of(f"""m (float[2,4,7,8] x, float[4,4,3,2] w, float[4,1,3,3] d, float[4] b)
        => (float[?,?,?,?] y) <int64 axis = {{2}}, float[4] scales = {{1, 1, 1.5, 0.6}}>
        {{ y = {node} }}""")
    inputs, (want,) = in_onnxruntime(model)
    (got,) = eqsat.compile(model, FASTEST, effort="quick")(*inputs.values())
    np.testing.assert_allclose(got, want, 0, 1e-5 * np.abs(want).max(), strict=True)


def test_a_local_function_and_a_known_branch_are_inlined():
    model = model_of(
        """m (float[2] x) => (float[2] y) <bool yes = {1}> {
            y = If(yes) <then_branch = a () => (float[2] t) { t = my.Twice<k=3.0>(x) },
                         else_branch = b () => (float[2] e) { e = Abs(x) }>
        }
        <domain: "my", opset_import: ["" : 21]>
        Twice<k>(v) => (r) { c = Constant<value_float: float = @k>()
                             r = Mul(v, c) }"""
    )
    assert eqsat.compile(model, "numpy")(np.float32([1, -2]))[0].tolist() == [3, -6]


def test_an_initializer_that_is_an_input_may_be_given(cli, tmp_path):
    body = "m (float[2] x, float[2] w = {10, 20}) => (float[2] y) { y = Add(x, w) }"
    onnx.save(model_of(body), tmp_path / "w.onnx")
    ones = np.ones(2, np.float32)
    for given, expected in ({"x": ones}, [11, 21]), ({"x": ones, "w": ones}, [2, 2]):
        np.savez("in.npz", **given)
        assert cli("run w.onnx --inputs in.npz --outputs out.npz")[0] == 0
        assert np.load("out.npz")["y"].tolist() == expected


def nested(depth):
    inner = "y0 = Neg(x)"
    for i in range(depth):
        branches = f"then_branch = t () => (float y{i}) {{ {inner} }}"
        inner = f"y{i + 1} = If(c) <{branches}, else_branch = e () => (float z) {{ z = Abs(x) }}>"
    return f"m (float x, bool c) => (float y{depth}) {{ {inner} }}"


def doubling(depth):
    head = '<domain: "my", opset_import: ["" : 21, "my" : 1]>'
    bodies = [
        f"{head} F{i} (v) => (r) {{ t = my.F{i + 1}(v)\nr = my.F{i + 1}(t) }}" for i in range(depth)
    ]
    last = f"{head} F{depth} (v) => (r) {{ r = Neg(v) }}"
    return "\n".join(["m (float x) => (float y) { y = my.F0(x) }", *bodies, last])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (nested(structure.MAX_NESTING + 1), "nested more than 24"),
        (doubling(40), "nodes, and the limit is 500,000"),
        (doubling(1).replace("Neg", "my.F0"), "calls itself"),
        (f"m (float[{','.join('1' * 33)}] x) => (float y) {{ y = Neg(x) }}", "rank 33"),
    ],
    ids=["nesting", "nodes", "recursion", "rank"],
)
@pytest.mark.parametrize("entry", ["compile", "optimize"])
def test_a_model_past_a_limit_is_refused(body, message, entry):
    with pytest.raises(EqsatError, match=message):
        getattr(eqsat, entry)(model_of(body))


def test_an_axis_that_is_half_of_a_later_one_stays_open():
    body = """m (float[1,blocks] s, int8[1,n] q) => (float[1,n] y)
        { y = DequantizeLinear<block_size=2>(q, s) }"""
    model = open_model(read_model(model_of(body)), None, None)
    graph = generalised(model.trace, list(model.shapes.values()), None)
    patterns = [x.shape for x in graph.inputs]
    assert not isinstance(matched(patterns, [(1, 3), (1, 5)]), Mismatch)
    assert isinstance(matched(patterns, [(1, 2), (1, 5)]), Mismatch)


def test_quantising_fuses_and_has_the_bits_of_onnxruntime():
    model = model_of("""m (float[4,64] x, float[4] s) => (float[4,64] y, uint8[4,64] d, float k,
        uint8 z) <int8[4] zero = {0, 3, -128, 127}> {
        n = Neg(x) q = QuantizeLinear<axis=0>(n, s, zero) y = DequantizeLinear<axis=0>(q, s, zero)
        d, k, z = DynamicQuantizeLinear(y) }""")
    scales = np.float32([1, 0.1, 0.03, 7])
    x = (np.arange(64, dtype=np.float32) * 5 - 160.5) * scales[:, None]  # Ties, or nearly.
    x[:, :3] = np.nan, np.inf, -np.inf
    inputs, expected = in_onnxruntime(model, {"x": x, "s": scales}, optimised=False)
    graph = import_model(read_model(model))
    assert_gives(graph, list(inputs.values()), expected)
    assert len(planned(graph_of(graph.outputs[0])).steps) == 1


def test_a_scatter_never_moves_an_update_from_outside_an_axis_to_another_row():
    graph = parsed("""m (float[2,2] x, float[2,2] at, float[2] u) => (float[2,2] y)
        { i = Cast<to=7>(at) y = ScatterND<reduction="add">(x, i, u) }""")
    inputs = np.zeros((2, 2), np.float32), np.float32([[0, 2], [-1, -1]]), np.float32([5, 7])
    assert evaluate(graph, inputs)[0].tolist() == [[0, 0], [0, 7]]


def test_a_running_sum_of_any_length_is_one_scan():
    body = "m (int32[100000] x) => (int32[100000] y) <int64 a = {0}> { y = CumSum(x, a) }"
    assert max(node.type.size for node in parsed(body).nodes) == 100_000


@pytest.mark.parametrize("opset", [21, 23])
def test_a_float16_quotient_is_rounded_from_opset_23_on(opset):
    body = "m (float16[2] x, float16 s) => (uint8[2] y) { y = QuantizeLinear(x, s) }"
    inputs = [np.float16([2.5, 1]), np.array(0.03598, np.float16)]  # 69.48, or 69.5 in float16.
    assert evaluate(parsed(body, opset), inputs)[0].tolist() == [69 + (opset == 23), 28]
