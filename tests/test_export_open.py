"""Models that are written back with their dimensions open, judged by onnxruntime at many sizes."""

import itertools
import json

import numpy as np
import onnx
import pytest

import eqsat
from eqsat._onnx.export import barriers
from eqsat._onnx.model import read_model
from tests.helpers import model_of
from tests.random_onnx.oracle import session_of
from tests.random_onnx.written_open import chain_fault, judge_written, node_fault
from tests.test_export import TURNED, op_types

NUMBERS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64[1] far = {9223372036854775807}, int64 start = {0}, int64 step = {1}>"""


def names_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def written_open(model, sizes=(0, 1, 2, 5), least=2, **options):
    """The result, which must agree with the original at all those sizes at which that runs."""
    result = eqsat.optimize(model, **options)
    onnx.checker.check_model(result, full_check=True)
    shapes = {x.name: names_of(x) for x in result.graph.input}
    names = sorted({n for shape in shapes.values() for n in shape if isinstance(n, str)})
    before, after, draw, runs = session_of(model), session_of(result), np.random.default_rng(0), 0
    for values in itertools.product(sizes, repeat=len(names)):
        at = dict(zip(names, values, strict=True))
        feed = {x: draw.standard_normal([at.get(n, n) for n in shapes[x]], "f4") for x in shapes}
        try:
            expected = before.run(None, feed)
        except Exception:  # onnxruntime's errors share no base.
            continue
        runs += 1
        for got, want in zip(after.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True, err_msg=str(at))
    assert runs >= least
    return result


def test_dimensions_keep_their_names_unless_they_are_bound():
    model = model_of(TURNED.replace("4", "m"))
    result = written_open(model)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert "Transpose" not in op_types(result)
    bound = written_open(model, dims={"m": 3})
    assert [names_of(x) for x in (*bound.graph.input, *bound.graph.output)] == [["n", 3]] * 3


@pytest.mark.parametrize("opset", [11, 14])
def test_a_computed_shape_becomes_a_constant_that_copies_sizes(opset):
    body = f"""m (float[b,s,4] x) => (float[b,s,2,2] y) {NUMBERS} {{
        all = Shape(x) rows = Slice(all, zero, two) shape = Concat<axis=0>(rows, two, two)
        y = Reshape(x, shape) }}"""
    assert op_types(written_open(model_of(body, opset))) == ["Reshape"]


@pytest.mark.parametrize("opset", [11, 14, 18])
def test_a_cache_may_be_empty_and_its_length_is_computed_once(opset):
    size = "Squeeze(length, zero)" if opset >= 13 else "Squeeze<axes=[0]>(length)"
    body = f"""m (float[b,past,2] cache, float[b,seq,2] x) => (float[b,?,2] all, float[?,?] y)
        {NUMBERS} {{
        all = Concat<axis=1>(cache, x) shape = Shape(all) length = Gather(shape, one) n = {size}
        i = Range(start, n, step) f = Cast<to=1>(i)
        again = Shape(all) pair = Slice(again, zero, two) y = Expand(f, pair) }}"""
    result = written_open(model_of(body, opset), least=64)
    assert {x.input[0] for x in result.graph.node if x.op_type == "Shape"} <= {"cache", "x"}


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Add(x, w) shape = Shape(s) y = ConstantOfShape(shape)",
        "shape = Shape(w) e = Expand(x, shape) y = Transpose(e)",
        "s = Add(x, w) t = Transpose(s) y = MatMul(x, t)",
    ],
    ids=["its shape is read", "expand", "a product then fixes it"],
)
def test_sizes_that_meet_in_broadcasting_are_not_taken_for_equal(nodes):
    written_open(
        model_of(f"m (float[2,a] x, float[2,b] w) => (float[?,?] y) {{ {nodes} }}"), least=7
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, last, far, one)",
        "t = Slice(x, one, far, one) y = Slice(t, zero, last, one)",
        "t = Slice(x, zero, two, one) y = Slice(t, one, far, one)",
        "end = Neg(far) t = Slice(x, last, end, one, last) y = Slice(t, zero, far, one, two)",
        "s = Shape(x) n = Gather(s, one) h = Div(n, two) y = Slice(x, h, n, one)",
        """s = Shape(x) n = Gather(s, one) k = Concat<axis=0>(last, n)
        t = Transpose(x) y = Reshape(t, k)""",
        "s = Shape(x) k = Concat<axis=0>(s, one) t = Transpose(x) u = Reshape(t, k) y = Flatten(u)",
        "p, q = Split<axis=1>(x) y = Concat<axis=1>(q, p)",
    ],
)
def test_views_are_right_where_bounds_clamp_and_sizes_are_zero(nodes):
    written_open(model_of(f"m (float[a,b] x) => (float[?,?] y) {NUMBERS} {{ {nodes} }}", 13))


def test_rules_work_behind_a_size_that_the_data_decides():
    body = """m (float[n] x) => (float[1,?] y) {
        r = Relu(x) i = NonZero(r) f = Cast<to=1>(i)
        t = Transpose(f) e = Exp(t) y = Transpose(e) }"""
    assert "Transpose" not in op_types(written_open(model_of(body)))


def test_a_barrier_that_only_gives_a_size_is_kept():
    body = """m (float[n] x) => (float[?,?] y) {
        r = Relu(x) i = NonZero(r) shape = Shape(i) y = ConstantOfShape(shape) }"""
    assert "NonZero" in op_types(written_open(model_of(body)))


def test_an_input_of_no_known_rank_passes_through():
    model = model_of(TURNED)
    for value in *model.graph.input, *model.graph.output:
        value.type.tensor_type.ClearField("shape")
    assert op_types(eqsat.optimize(model)) == op_types(model)


def test_refining_fresh_dimensions_takes_linear_time(monkeypatch):
    layer = "i{1} = NonZero(x{0}) f{1} = Cast<to=1>(i{1}) x{1} = Concat<axis=0>(x, f{1})"
    layers = " ".join(layer.format(i or "", i + 1) for i in range(50))
    model = read_model(model_of(f"m (float[a,b] x) => (float[?,?] x50) {{ {layers} }}"))
    calls, results = itertools.count(), barriers._BarrierImporter.results
    monkeypatch.setattr(
        barriers._BarrierImporter, "results", lambda *given: (next(calls), results(*given))[1]
    )
    imported = barriers.import_around_barriers(model, {}, {})
    assert imported.graph.outputs[0].shape[1] == imported.graph.inputs[0].shape[1]
    assert next(calls) <= 2 * len(model.nodes)


def test_the_check_says_which_sizes_it_compared(cli):
    body = """m (float[b,past] cache, float[b,seq] x, float[b,total] mask) => (float[b,total] y)
        { all = Concat<axis=1>(cache, x) y = Add(all, mask) }"""
    onnx.save(model_of(body), "m.onnx")
    status, out = cli("optimize m.onnx -o out.onnx --check")
    assert (status, "Open dimensions: b, past, seq, total\nCompared at: b=1, " in out) == (0, True)
    found = json.loads(cli("optimize m.onnx -o out.onnx --check --dim b=2 --json")[1])
    assert (found["fixed_dims"], found["open_dims"]) == ({"b": 2}, ["past", "seq", "total"])
    assert {0, 1} < {dims["past"] for dims in found["checked_dims"]}
    assert all(x["total"] in (1, x["past"] + x["seq"]) for x in found["checked_dims"])


def test_the_check_finds_a_fault_that_shows_only_at_some_sizes(cli, tmp_path):
    (tmp_path / "bad.py").write_text(
        "from eqsat.rules import Perm, Tensor, equal, rule\n"
        "@rule\n"
        "def unmoved(x: Tensor, p: Perm):\n"
        "    return equal(x.transpose(p), x)\n"
    )
    onnx.save(
        model_of("m (float[n,n] x) => (float[n,n] y) { t = Transpose(x) y = Neg(t) }"), "m.onnx"
    )
    assert (
        "differs from the original's at n=3"
        in cli("optimize m.onnx -o o.onnx --check --rules bad.py")[0]
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": (3,), "w": (4,)}, "the input 'w' must have the shape [n=3], got [4]"),
        ({"x": (3,), "w": (3,)}, "'n' (axis 0 of the input 'x') is 3, but must be a multiple of 2"),
    ],
    ids=["two sizes for a name", "a size that does not divide"],
)
def test_bad_sizes_for_the_check_are_named(cli, tmp_path, arrays, message):
    body = """m (float[n] x, float[n] w) => (float[?,2] y) <int64[2] pairs = {-1, 2}>
        { s = Add(x, w) y = Reshape(s, pairs) }"""
    onnx.save(model_of(body), "m.onnx")
    np.savez("in.npz", **{name: np.ones(shape, "f4") for name, shape in arrays.items()})
    assert message in cli("optimize m.onnx -o out.onnx --check --inputs in.npz")[0]
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(("fault_of", "count"), [(chain_fault, 15), (node_fault, 25)])
def test_random_models_agree_at_several_sizes(fault_of, count):
    compared, faults = judge_written(fault_of, range(count))
    assert not faults, "\n\n".join(faults)
    assert compared > count
