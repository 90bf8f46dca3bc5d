"""Nodes at the edges of ONNX's specification, run and written back. onnxruntime is the judge."""

import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import eqsat
from eqsat._core.ir.interpreter import evaluate
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from tests.helpers import BACKENDS, FASTEST, SHARED, in_onnxruntime, model_of, onnx_text
from tests.random_onnx.cases import declared
from tests.random_onnx.oracle import checks_passed

EDGES = np.float32([-0.0, 0.0, -np.inf, np.inf, -1, 4])
# Its own optimiser believes the inference about a disputed shape.
as_written = partial(in_onnxruntime, optimised=False)


def assert_same(outputs, expected):
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


def assert_written_back(model, inputs=None, **options):
    inputs, expected = as_written(model, inputs)
    written = eqsat.optimize(model, **options)
    assert checks_passed(written) >= checks_passed(model)
    assert_same(as_written(written, inputs)[1], expected)
    return written


def op_types(model):
    return sorted(node.op_type for node in model.graph.node)


def assert_runs(model, inputs=None, expected=None, backends=("numpy", FASTEST)):
    inputs, theirs = as_written(model, inputs)
    for backend in backends:
        assert_same(eqsat.compile(model, backend)(*inputs.values()), expected or theirs)


@pytest.mark.parametrize(
    ("constant", "node", "expected"),
    [
        ("float e = {0}", "Add(x, e)", EDGES + 0),
        ("float e = {0.5}", "Pow(x, e)", [0, 0, np.inf, np.inf, np.nan, 2]),
        ("int64 e = {16777217}", "Pow(x, e)", [-0.0, 0, -np.inf, np.inf, -1, np.inf]),
    ],
)
def test_zeros_and_infinities_keep_their_signs(constant, node, expected):
    body = f"m (float[6] x) => (float[6] y) <{constant}> {{ t = {node}\n y = Reciprocal(t) }}"
    with np.errstate(all="ignore"):
        assert_runs(model_of(body), {"x": EDGES}, [1 / np.float32(expected)])
    assert_written_back(model_of(body), {"x": EDGES})


@pytest.mark.parametrize(
    ("transform", "rounding", "position"),
    [
        ("asymmetric", "floor", lambda i, old, new: i * old // new),
        ("asymmetric", "ceil", lambda i, old, new: -(-i * old // new)),
        ("half_pixel", "round_prefer_ceil", lambda i, old, new: (2 * i + 1) * old // (2 * new)),
    ],
)
def test_a_nearest_resize_has_exact_coordinates(transform, rounding, position):
    for old, new in itertools.product((7, 14, 26), (9, 18, 22, 46)):
        model = model_of(f"""m (float[{old}] x) => (float[{new}] y) <int64[1] s = {{{new}}}> {{
            y = Resize<coordinate_transformation_mode="{transform}", nearest_mode="{rounding}">
                (x, "", "", s) }}""")
        (y,) = eqsat.compile(model, "numpy")(np.arange(old, dtype=np.float32))
        assert y.tolist() == np.minimum(position(np.arange(new), old, new), old - 1).tolist()


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (21, """(float[0,1,2,2] x) => (float[0,1,4,4] y) <float[4] s = {1,1,2,2}>
            { y = Resize(x, "", s) }"""),
        (10, """(float[1,1,5,4] x) => (float[1,1,3,6] y) <float[4] s = {1,1,0.625,1.5}>
            { y = Resize(x, s) }"""),
        (10, """(float[1,1,5,4] x) => (float[1,1,3,6] y) <float[4] s = {1,1,0.625,1.5}>
            { y = Resize<mode="linear">(x, s) }"""),
        (21, "(float[1,0] x, float[0] v) => (float[1] y) { y = MatMul(x, v) }"),
        (18, """(float[1,2,3] x, float[1] s) => (float[1,2,3] y)
            { y = GroupNormalization<num_groups=1>(x, s, s) }"""),
        (9, "(float[2,3] x) => (float[2,3] y) { d, mask = Dropout<ratio=0.5>(x)\n y = Relu(d) }"),
        (18, """(float[3] x) => (float[3] y) { y = my.f(x) }
            <domain: "my", opset_import: ["" : 17]> f (p) => (q) { t = Relu(p) q = Add(t, p) }"""),
        (21, """(float[2,3] eqsat_4) => (float[2,3] y)
            { t = Transpose(eqsat_4)\n u = Transpose(t)\n y = Relu(u) }"""),
    ],
)  # fmt: skip
def test_an_ordinary_model_runs_and_is_written_back(opset, body):
    assert_runs(model_of(f"m {body}", opset), backends=["cpu"])
    assert_written_back(model_of(f"m {body}", opset))


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (17, "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"),
        (21, 'MaxPool<kernel_shape=[2,2], strides=[2,2], auto_pad="VALID", ceil_mode=1>(x)'),
        (21, 'MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x)'),
        (21, "AveragePool<kernel_shape=[7,7], strides=[7,7]>(x)"),
        (21, 'ConvTranspose<strides=[2,2], output_padding=[1,1], auto_pad="SAME_UPPER">(x, x)'),
        (9, "Upsample(x, scales)"),
        (21, 'Resize(x, "", scales)'),
        (21, "Slice(x, two, largest, two, back)"),
        (11, "Slice(x, two, largest, two, back)"),
        (21, "Squeeze(x, none)"),
        (21, 'AveragePool<kernel_shape=[2,2], strides=[2,2], auto_pad="VALID", ceil_mode=1>(x)'),
        (21, 'LpPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_LOWER">(x)'),
        (21, 'ConvTranspose<strides=[7,7], auto_pad="SAME_LOWER">(x, x)'),
        (7, "Upsample<scales=[1.0, 1.0, 2.6, 3.8]>(x)"),
        (21, 'Resize<axes=[-1], keep_aspect_ratio_policy="not_larger">(x, "", "", two)'),
    ],
)
def test_nothing_is_concluded_from_a_disputed_shape(opset, node):
    constants = """float[4] scales = {1, 1, 2.6, 3.8}, int64[1] two = {2}, int64[1] back = {-1},
        int64[1] largest = {9223372036854775807}, int64[0] none = {}"""
    zeros = "ConstantOfShape(size)" if opset >= 9 else "Reshape(r, size)"
    body = f"""m (float[1,1,5,5] x) => (float[?,?,?,?] y, int64[?] size) <{constants}>
        {{ r = {node}\n size = Shape(r)\n z = {zeros}\n y = Concat<axis=1>(r, z) }}"""
    model = model_of(body, opset)
    assert op_types(assert_written_back(model)) == op_types(model)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (21, 'MaxPool<kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER", storage_order=1>(c)'),
        (21, 'Resize<mode="linear">(c, "", scales)'),
        (21, "MeanVarianceNormalization<axes=[0]>(c)"),
        (21, "ReduceMean(nothing)"),
    ],
)
def test_a_disputed_value_is_not_folded(opset, node):
    model = model_of(
        f"""m () => (float[?,?,?] y) <float[1,1,3] c = {{1,2,4}}, float[3] scales = {{1,1,1.25}},
        float[1,1,0] nothing = {{}}>
        {{ y = {node} }}""",
        opset,
    )
    assert op_types(assert_written_back(model)) == op_types(model)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (17, 'STFT(u, step, "", length)'),
        (13, "LayerNormalization(u, scale)"),
        (9, "ThresholdedRelu<alpha=0.5>(u)"),
        (8, "MeanVarianceNormalization<across_channels=1>(image)"),
        (13, "SimplifiedLayerNormalization(u, scale)"),
    ],
)
def test_a_node_that_only_onnxruntime_accepts_passes_through(opset, node):
    model = model_of(
        f"""m (float[2,8] x, float[8] scale, float[1,2,2,2] image) => (float[?] y, int64[?] size)
        <int64 step = {{2}}, int64 length = {{4}}, int64[1] flat = {{-1}}>
        {{ t = Transpose(x)\n u = Transpose(t)\n r = {node}
           size = Shape(r)\n y = Reshape(r, flat) }}""",
        opset,
    )
    assert checks_passed(model) < 2
    assert op_types(assert_written_back(model)) == [
        op for op in op_types(model) if op != "Transpose"
    ]


@pytest.mark.parametrize("opset", [7, 8])
def test_the_oldest_opsets_are_rewritten_in_their_own_ops(opset):
    model = model_of(
        """m (float[2,3,4,4] x) => (float[8,6] y, float[2,3,4,4] z)
        <int64[2] rows = {6, 8}, int64[4] times = {2,3,4,4}, float[1,1,1,1] floor = {0.5}> {
            a = Transpose<perm=[0,2,3,1]>(x)
            b = Slice<starts=[1], ends=[3], axes=[1]>(a)
            c = Relu(b)
            d = Transpose<perm=[0,3,1,2]>(c)
            e = Reshape(d, rows)
            f = Softmax(e)
            y = Transpose(f)
            wide = Tile(floor, times)
            z = Max(x, wide)
        }""",
        opset,
    )
    written = assert_written_back(model)
    assert op_types(written).count("Transpose") == 1
    assert written.opset_import == model.opset_import
    assert all(a.i >= 0 for node in written.graph.node for a in node.attribute)
    inputs, expected = as_written(model)
    assert_same(evaluate(import_model(read_model(model)), list(inputs.values())), expected)


LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("opset", "constants", "node", "x", "expected"),
    [
        (21, "float[1] s = {0.6}", 'Resize<nearest_mode="floor", '
         'coordinate_transformation_mode="asymmetric">(x, "", s)',
         np.arange(7, dtype="f4"), [0, 1, 3, 5]),
        (7, "", "Upsample<scales=[1.5]>(x)", np.float32([1, 2]), [1, 1, 2]),
        (21, "float top = {1}", 'Clip(x, "", top)', np.float32([-np.inf, 2]), [LOWEST, 1]),
        (21, "float[1] top = {1}", "Clip(x, top, top)", np.array(2, "f4"), 1),
        (21, "", "Shrink<bias=1.0, lambd=1.5>(x)", np.uint8([0, 1, 2, 9]), [0, 0, 1, 8]),
        (21, "", "HardSigmoid(x)", np.float64([1]), [float(np.float32(0.2)) + 0.5]),
        (21, "int64[4] size = {1,1,1,2}", "AffineGrid(x, size)",
         np.float32([[[2, 0, 0], [0, 1, 3]]]), [[[[-1, 3], [1, 3]]]]),
        (21, "float[1] one = {1}", "BatchNormalization<epsilon=3.0>(x, one, one, one, one)",
         np.float32([1, 5]), [1, 3]),
        (7, "float[1,2] c = {1, 4}", "BatchNormalization<epsilon=0.0, spatial=0>(x, c, c, c, c)",
         np.float32([[[2, 5]]]), [[[2, 6]]]),
        (18, "float[1] one = {1}", "GroupNormalization<epsilon=0.0, num_groups=1>(x, one, one)",
         np.float32([[[1], [3]]]), [[[0], [2]]]),
        (21, "float[0] c = {}", "InstanceNormalization(x, c, c)", np.ones((1, 0, 2), "f4"), None),
        (21, "", "LRN<size=3>(x)", np.ones((1, 0, 2, 2), "f4"), None),
        (21, "", "Hardmax(x)", np.ones((2, 0), "f4"), None),
        (21, "", "ArgMax<axis=1>(x)", np.ones((0, 0), "i8"), np.ones((0, 1))),
    ],
)  # fmt: skip
def test_a_node_that_random_drawing_found_gives_its_value(opset, constants, node, x, expected):
    model = model_of(f"m (float x) => (y) <{constants}> {{ y = {node} }}".replace("<>", ""), opset)
    declared(model.graph.input, [x], is_open=False)
    (y,) = evaluate(import_model(read_model(model)), [x])
    np.testing.assert_array_equal(
        y, np.asarray(x if expected is None else expected, x.dtype), strict=True
    )


DEAD_SQUEEZE = "{ a = Squeeze(x, axes) }"


@pytest.mark.parametrize(
    "node",
    [
        f"""If(is_one) <then_branch = t () => (float[?] a) {DEAD_SQUEEZE},
            else_branch = e () => (float[?,?] b) {{ b = Softmax(x) }}>""",
        """Loop(one, is_one, x) <body = t (int64 i, bool go, float[?,?] v) =>
            (bool on, float[?,?] w)
            { on = Identity(go)\n a = Squeeze(x, axes)\n w = Unsqueeze(a, axes) }>""",
    ],
    ids=["If", "Loop"],
)
def test_code_that_is_dead_at_the_fixed_sizes_goes(node):
    model = model_of(f"""m (float[N,C] x) => (float[N,C] y)
        <int64 one = {{1}}, int64[1] axes = {{1}}>
        {{ s = Shape(x)\n c = Gather(s, one)\n is_one = Equal(c, one)\n y = {node} }}""")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    written = assert_written_back(model, {"x": x}, dims={"N": 2, "C": 3})
    assert {"If", "Loop"}.isdisjoint(each.op_type for each in written.graph.node)


def test_a_question_mark_names_no_dimension():
    model = model_of("m (float[1,a,b] x) => (float[?,?,?] y) { y = Neg(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]:
        dim.dim_param = "?"
    for options, shape in (
        ({"input_shapes": {"x": (1, 4, 9)}}, (1, 4, 9)),
        ({"dims": {"?": 2}}, (1, 2, 2)),
    ):
        assert eqsat.compile(model, "numpy", **options)(np.ones(shape, "f4"))[0].shape == shape


ONLY_WRITTEN_BACK = ["upsample_shape_folded", "pool_window_too_large"]
MENDED = """add_zero_sign ceil_pool_shape convtranspose_same_shape dropout_unused_mask
    function_other_opset if_dead_branch input_named_eqsat pow_half_of_minus_inf pow_odd_exponent
    resize_empty_batch resize_nearest_tie half_bias_late scatter_input_indices"""


@pytest.mark.shared
@pytest.mark.parametrize("name", [*MENDED.split(), *ONLY_WRITTEN_BACK])
def test_a_reported_fault_gives_its_stored_outputs(name):
    path = SHARED / "faults" / f"{name}.onnxtxt"
    model, stored = onnx.parser.parse_model(path.read_text()), np.load(path.with_suffix(".npz"))
    inputs = {x.name: stored[x.name] for x in model.graph.input}
    shapes, expected = (
        {n: x.shape for n, x in inputs.items()},
        [stored[y.name] for y in model.graph.output],
    )
    assert_same(
        as_written(assert_written_back(model, inputs, input_shapes=shapes), inputs)[1], expected
    )
    for backend in [] if name in ONLY_WRITTEN_BACK else BACKENDS:
        assert_same(eqsat.compile(model, backend, input_shapes=shapes)(*inputs.values()), expected)


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ("00 01 10 11", ["SpaceToDepth"]),
        ("00 10 01 11", ["SpaceToDepth", "Gather"]),
    ],
)
def test_strided_slices_that_are_joined_become_space_to_depth(corners, expected):
    starts = "".join(f", int64[2] s{c} = {{{c[0]}, {c[1]}}}" for c in corners.split())
    slices = "\n".join(f"p{c} = Slice(x, s{c}, ends, axes, two)" for c in corners.split())
    model = model_of(f"""m (float[2,3,8,12] x) => (float[2,12,4,6] y)
        <int64[2] ends = {{99, 99}}, int64[2] axes = {{2, 3}}, int64[2] two = {{2, 2}} {starts}>
        {{ {slices}  y = Concat<axis=1>({", ".join(f"p{c}" for c in corners.split())}) }}""")
    assert [node.op_type for node in assert_written_back(model).graph.node] == expected


@pytest.mark.parametrize(
    ("value", "settings", "is_absorbed"),
    [
        (0, "pads=[1,0,0,2]", True),
        (0, "strides=[2,1]", True),
        (0, 'auto_pad="SAME_UPPER"', False),
        (1, "group=1", False),
    ],
)
def test_a_convolution_absorbs_the_zeros_before_it(value, settings, is_absorbed):
    model = model_of(f"""m (float[1,2,5,6] x, float[3,2,3,3] w) => (float[?,?,?,?] y)
        <int64[8] pads = {{0, 0, 2, 0, 0, 0, 1, 3}}, float value = {{{value}}}>
        {{ p = Pad(x, pads, value)  y = Conv<{settings}>(p, w) }}""")
    assert (len(assert_written_back(model).graph.node) == 1) == is_absorbed


def test_views_of_a_uniform_constant_do_not_run_away(cli):
    Path("u.onnxtxt").write_text(
        onnx_text("""m (float[2,1,3] x) => (float[1,1,3] y)
        <float[2,1,3] c = {2, 2, 2, 2, 2, 2}, int64[1] i = {3}>
        { t = Concat<axis=0>(x, c)  g = Gather(t, i)  y = Max(g, g) }""")
    )
    report = json.loads(cli("optimize u.onnxtxt -o o.onnx --check --json")[1])
    assert report["enodes"] < 20_000


def test_the_check_takes_the_inputs_that_a_model_needs(cli):
    Path("r.onnxtxt").write_text(
        onnx_text("m (float[6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
    )
    np.savez("in.npz", x=np.ones(6, np.float32), s=np.int64([2, 3]))
    assert "--inputs" in cli("optimize r.onnxtxt -o o.onnx --check")[0]
    assert cli("optimize r.onnxtxt -o o.onnx --check --inputs in.npz")[0] == 0
    assert "add that flag" in cli("optimize r.onnxtxt -o o.onnx --inputs in.npz")[0]
