"""What a written model folds and rebuilds, what it does in bodies, and the names that it keeps."""

import numpy as np
import pytest
from onnx import numpy_helper

import eqsat
from tests.helpers import model_of
from tests.test_export import op_types, rewritten
from tests.test_export_open import written_open

NUMBERS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3},
    float root = {1.4142135}, float cubic = {0.044715}, float slope = {0.7978846},
    float tiny = {1e-5}, float mask = {-1e9}, int64[1] last = {-1}>"""


def with_random(model, **shapes):
    draw = np.random.default_rng(1)
    for name, shape in shapes.items():
        values = draw.uniform(0.5, 1.5, shape) * (1 if name == "v" else draw.choice([-1, 1], shape))
        model.graph.initializer.append(numpy_helper.from_array(values.astype("f4"), name))
    return model


def convolving(nodes, w=(4, 2, 3, 3)):
    model = model_of(f"m (float[n,4,h,5] x) => (float[n,4,?,?] y) {NUMBERS} {{ {nodes} }}", 13)
    return with_random(model, w=w, b=[4], g=[4], m=[4], v=[4], c=[4, 1, 1], row=[5])


@pytest.mark.parametrize(
    "conv",
    [
        "Conv<group=2, pads=[1,0,1,2], strides=[2,1], dilations=[1,2]>(x, w)",
        'Conv<group=2, auto_pad="SAME_LOWER", strides=[2,2]>(x, w, b)',
        "ConvTranspose<group=2, strides=[2,2], pads=[1,0,0,1], output_padding=[1,0]>(x, w, b)",
    ],
)
def test_a_convolution_absorbs_a_batch_norm_scales_and_biases(conv):
    model = convolving(f"""p = {conv} q = BatchNormalization(p, g, b, m, v)
        r = Mul(c, q) s = Add(r, half) t = Div(s, three) y = Sub(t, c)""")
    assert op_types(written_open(model, (1, 2, 5))) == op_types(model)[:1]


def test_a_batch_norm_is_folded_where_nothing_is_broadcast_but_not_if_bits_must_stay():
    model = convolving(
        "p = Conv<group=2>(x, w) y = BatchNormalization(p, g, b, m, v)", (4, 2, 3, 5)
    )
    assert op_types(written_open(model, least=1, dims={"n": 1, "h": 3})) == ["Conv"]
    assert op_types(eqsat.optimize(model, exact=True)) == op_types(model)


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("s = Mul(x, half) y = Conv<group=2, pads=[1,1,1,1]>(s, w, b)", ["Conv"]),
        ("s = Add(x, half) y = Conv<group=2, pads=[1,1,1,1]>(s, w, b)", ["Add", "Conv"]),
        ("p = Conv<group=2, pads=[1,1,1,1]>(x, w) y = Mul(p, row)", ["Conv", "Mul"]),
        ("p = Conv<group=2, pads=[1,1,1,1]>(x, w) y = Sub(c, p)", ["Conv", "Sub"]),
        ("p = Conv<group=2>(x, w) q = Mul(p, c) y = Max(p, q)", ["Conv", "Mul", "Max"]),
    ],
    ids=["a scale before", "padding", "not by channel", "from a bias", "needed twice"],
)
def test_a_convolution_absorbs_only_what_it_can_and_what_pays(nodes, left):
    assert op_types(written_open(convolving(nodes), (1, 3, 4))) == left


CENTRED = "u = ReduceMean(x, last) c = Sub(x, u)"
SHIFTED = "top = ReduceMax(x, last) s = Sub(x, top) e = Exp(s) t = ReduceSum(e, last)"
SPELLED = [
    (
        "LayerNormalization",
        f"""{CENTRED} p = Pow(c, two) q = ReduceMean(p, last) r = Add(q, tiny) s = Sqrt(r)
        z = Div(c, s) t = Mul(z, g) y = Add(t, b)""",
    ),
    (
        "LayerNormalization",
        f"""{CENTRED} p = Mul(c, c) q = ReduceMean(p, last) r = Add(tiny, q) s = Sqrt(r)
        i = Reciprocal(s) y = Mul(i, c)""",
    ),
    ("Gelu", "a = Div(x, root) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"),
    (
        "Gelu",
        """h = Mul(x, half) p = Pow(x, three) q = Mul(p, cubic) s = Add(x, q) a = Mul(s, slope)
        t = Tanh(a) gate = Add(t, one) y = Mul(h, gate)""",
    ),
    ("Softmax", f"{SHIFTED} y = Div(e, t)"),
    ("LogSoftmax", f"{SHIFTED} l = Log(t) y = Sub(s, l)"),
    ("LogSoftmax", "s = Softmax(x) y = Log(s)"),
    ("LogSoftmax", "l = ReduceLogSumExp(x, last) y = Sub(x, l)"),
    ("Gemm", "p = MatMul(x, w) y = Add(b, p)"),
]


def on_rows(nodes, opset=20):
    model = model_of(f"m (float[n,6] x) => (float[n,6] y) {NUMBERS} {{ {nodes} }}", opset)
    return with_random(model, g=[6], b=[6], w=[6, 6])


@pytest.mark.parametrize(("op_type", "nodes"), SPELLED, ids=[name for name, _ in SPELLED])
def test_an_op_that_is_spelled_out_is_rebuilt_unless_bits_must_stay(op_type, nodes):
    model = on_rows(nodes)
    assert op_types(written_open(model, (1, 6))) == [op_type]
    assert sorted(op_types(eqsat.optimize(model, exact=True))) == sorted(op_types(model))


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        (SPELLED[2][1], 19),
        (SPELLED[2][1].replace("root", "two"), 20),
        (SPELLED[0][1].replace("Pow(c", "Pow(x"), 20),
        ("k = Less(x, half) m = Where(k, mask, x) s = Softmax(m) y = Log(s)", 20),
    ],
    ids=["not in the opset", "another constant", "another variance", "under a mask"],
)
def test_what_only_looks_like_such_an_op_stays(nodes, opset):
    model = on_rows(nodes, opset)
    result = written_open(model, (1, 6))
    assert (sorted(op_types(result)), result.opset_import) == (
        sorted(op_types(model)),
        model.opset_import,
    )


def bodies_of(model):
    (node,) = (node for node in model.graph.node if node.op_type in ("If", "Loop"))
    return [sorted(x.op_type for x in attribute.g.node) for attribute in node.attribute]


def test_the_branches_of_an_if_are_rewritten_with_the_weights_that_they_capture():
    model = convolving("""top = ReduceSum<keepdims=0>(x) k = Less(top, half)
        y = If(k) <then_branch = a () => (float[?,4,?,?] p)
                   { o = Conv<group=2, pads=[1,1,1,1]>(x, w)
                     p = BatchNormalization(o, g, b, m, v) },
                   else_branch = z () => (float[?,4,?,?] q)
                   { t = Transpose(x) r = Relu(t) q = Transpose(r) }>""")
    result = written_open(model, (1, 2, 3))
    assert bodies_of(result) == [["Conv"], ["Relu"]]
    assert [x.name for x in result.graph.initializer] == ["half"]


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("t = Transpose(s) r = Tanh(t) u = Transpose(r) z = Add(u, x)", ["Add", "Tanh"]),
        ("k = Shape(s) o = ConstantOfShape(k) z = Concat<axis=1>(s, o)", None),
        ("t = Transpose(s) u = Neg(t) z = Identity(u)", ["Neg", "Transpose"]),
    ],
    ids=["it keeps its shape", "it grows", "it turns"],
)
def test_a_loops_body_is_rewritten_for_every_shape_that_it_carries(nodes, left):
    model = model_of(f"""m (float[n,2] x) => (float[?,?] y) <int64 count = {{3}}> {{
        y = Loop(count, , x) <body = b (int64 i, bool go, float[?,?] s) => (bool on, float[?,?] z)
                              {{ on = Identity(go) {nodes} }}> }}""")
    (body,) = bodies_of(written_open(model, (1, 2, 3)))
    assert left is None or body == sorted(["Identity", *left])


def named(model):
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    return model


def test_a_convolution_keeps_its_name_and_takes_that_of_its_new_value():
    model = convolving("p = Conv<group=2>(x, w) q = BatchNormalization(p, g, b, m, v) y = Relu(q)")
    nodes = eqsat.optimize(named(model)).graph.node
    assert [(node.name, *node.output) for node in nodes] == [("/p", "q"), ("/y", "y")]


def test_layers_that_are_searched_once_keep_their_own_names():
    layers = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Tanh(p{i})" for i in range(50))
    model = model_of(f"m (float[2,4] x0) => (float[2,4] x50) {{ {layers} }}")
    model = named(with_random(model, w=[4, 4]))
    assert rewritten(model).graph.node == model.graph.node


def test_with_these_rules_left_out_onnxruntime_finds_attention():
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    heads = " ".join(
        f"""{x}0 = MatMul(n, {x}w) {x}1 = Add({x}b, {x}0) {x}2 = Reshape({x}1, split)
        {x} = Transpose<perm=[0,2,{order}]>({x}2)"""
        for x, order in [("q", "1,3"), ("k", "3,1"), ("u", "1,3")]
    )
    model = model_of(
        f"""m (float[batch,seq,8] x, int64[batch,seq] mask) => (float[batch,seq,8] y)
        <int64[1] first = {{1}}, int64[1] second = {{2}}, int64[2] two_by_four = {{2, 4}},
         int64[3] joined = {{0, -1, 8}}, float one = {{1}}, float two = {{2}},
         float low = {{-10000}}>
        {{ m1 = Unsqueeze(mask, first) m2 = Unsqueeze(m1, second) m3 = Cast<to=1>(m2)
           m4 = Sub(one, m3) m5 = Mul(m4, low) n = LayerNormalization(x, g, b)
           rows = Shape<end=2>(n) split = Concat<axis=0>(rows, two_by_four) {heads}
           s = MatMul(q, k) d = Div(s, two) e = Add(d, m5) p = Softmax(e) a = MatMul(p, u)
           t = Transpose<perm=[0,2,1,3]>(a) r = Reshape(t, joined) o = MatMul(r, w) ob = Add(b, o)
           z = Add(ob, n) y = LayerNormalization(z, g, b) }}""",
        17,
    )
    weights = {f"{x}w": [8, 8] for x in "qku"} | {f"{x}b": [8] for x in "qku"}
    with_random(named(model), w=[8, 8], g=[8], b=[8], **weights)
    result = eqsat.optimize(model, disable=["views", "elementwise", "matmul"])
    assert "Shape" not in op_types(result)
    fused = optimizer.optimize_model(result, "bert", 2, 8, opt_level=0)
    assert fused.get_fused_operator_statistics()["Attention"] == 1
