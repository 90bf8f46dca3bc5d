"""`eqsat.compile` of a model with open dimensions, judged by onnxruntime."""

import concurrent.futures
import json

import numpy as np
import onnx
import pytest

import eqsat
from eqsat import EqsatError, _open_program
from tests.helpers import FASTEST, SHARED, in_onnxruntime, model_of

ADD = "m (float[n,d] x, float[n,d] y) => (float[n,d] z) { z = Add(x, y) }"
ATTENTION = """m (float[b,s,8] x, float[b,p,8] past, float[b,t] mask)
    => (float[b,s,8] y, float[b,?,8] k) <int64[1] one = {1}> {
    k = Concat<axis=1>(past, x)  kt = Transpose<perm=[0,2,1]>(k)  scores = MatMul(x, kt)
    wide = Unsqueeze(mask, one)  masked = Add(scores, wide)  w = Softmax(masked)
    y = MatMul(w, k) }"""
HALVES = """m (float[n,d] x) => (float[?,2] y) <int64[2] shape = {-1, 2}> {
    z = Reshape(x, shape)  y = Relu(z) }"""
POSITIONS = """m (float[n] x) => (float[n] y)
    <float[4] table = {1, 2, 3, 4}, int64 zero = {0}, int64 one = {1}> {
    shape = Shape(x)  n = Gather(shape, zero)  at = Range(zero, n, one)
    picked = Gather(table, at)  y = Add(x, picked) }"""


def floats(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def assert_agrees(program, model, arrays, tolerance=1e-5):
    _, expected = in_onnxruntime(model, dict(zip(program.input_names, arrays, strict=True)))
    for y, want in zip(program(*arrays), expected, strict=True):
        np.testing.assert_allclose(y, want, tolerance, tolerance, strict=True)


def attention_inputs(batch, length, past):
    return floats((batch, length, 8), (batch, past, 8), (batch, past + length))


def test_one_search_serves_every_size_and_so_does_the_saved_program(searches, tmp_path):
    model = model_of(ATTENTION)
    program = eqsat.compile(model, FASTEST)
    program.save(tmp_path / "p.plan")
    for each in program, eqsat.load(tmp_path / "p.plan", "numpy"):
        for sizes in (1, 1, 1), (3, 3, 3), (2, 17, 5), (1, 1, 130), (5, 64, 1):
            assert_agrees(each, model, attention_inputs(*sizes))
    assert len(searches) == 1
    assert program.kernels > 0
    assert "matmul" in str(program)


@pytest.mark.slow
def test_a_size_of_zero_gets_plans_of_its_own_and_they_are_saved_too(searches, tmp_path):
    model = model_of(ATTENTION)
    program = eqsat.compile(model, "numpy", dims={"b": 2}, effort="quick")
    program.save(tmp_path / "before.plan")
    for length in 3, 1, 20:
        assert_agrees(program, model, attention_inputs(2, length, 0))
    assert len(searches) == 2
    program.save(tmp_path / "after.plan")
    assert_agrees(eqsat.load(tmp_path / "after.plan", "numpy"), model, attention_inputs(2, 5, 0))
    with pytest.raises(EqsatError, match=r"'past'\) is 0, but must be at least 1; a saved program"):
        eqsat.load(tmp_path / "before.plan")(*attention_inputs(2, 5, 0))


def test_a_dimension_that_is_broadcast_at_a_call_is_not_taken_for_equal():
    model = model_of("m (float[n] x, float[k] y) => (float[?] z) { z = Add(x, y) }")
    program = eqsat.compile(model, FASTEST)
    for shapes in (5, 5), (5, 1), (1, 7), (1, 1):
        assert_agrees(program, model, floats(*shapes))
    with pytest.raises(EqsatError, match=r"'x' of \[5\], 'y' of \[3\].*cannot broadcast"):
        program(*floats(5, 3))


@pytest.mark.parametrize(
    ("body", "shapes", "message"),
    [
        (
            ADD,
            [(2, 3), (2, 4)],
            r"'d' \(axis 1 of the input 'y'\) is 4, but it is 3 in the input 'x'",
        ),
        (ADD, [(2, 3), (6,)], r"'y' must have the shape \[n, d\], got \[6\]"),
        (ADD, [(2, 3)], r"takes 2 inputs"),
        (HALVES.replace("n,d", "3,d"), [(4, 2)], r"axis 0 of the input 'x' is 4, but must be 3"),
        (HALVES.replace("n,d", "3,d"), [(3, 5)], r"'d' .* 'x'\) is 5, but must be a multiple of 2"),
        (HALVES, [(3, 5)], r"'x' of \[3, 5\].*cannot reshape"),
        (POSITIONS, [(5,)], r"'n' \(axis 0 of the input 'x'\) is 5, but must be at most 4"),
    ],
)
def test_bad_sizes_are_named_before_anything_runs(body, shapes, message):
    with pytest.raises(EqsatError, match=message):
        eqsat.compile(model_of(body), "numpy", effort="quick")(*floats(*shapes))


def test_positions_that_several_sizes_decide_are_checked_at_each_call():
    body = POSITIONS.replace("float[n] x", "float[n] x, float[k] table")
    model = model_of(body.replace("float[4] table = {1, 2, 3, 4}, ", ""))
    program = eqsat.compile(model, FASTEST)
    assert_agrees(program, model, floats(3, 7))
    with pytest.raises(EqsatError, match="index 6 is outside an axis of size 3"):
        program(*floats(7, 3))


def test_a_dimension_whose_value_the_model_needs_is_planned_for_each_and_few_are_kept(
    searches, monkeypatch
):
    monkeypatch.setattr(_open_program, "MAX_VARIANTS", 2)
    model = model_of(
        """m (float[b,n] x) => (float[b,?] y) <float[2] scales = {1, 1.7}> {
        y = Resize<mode="cubic">(x, , scales) }"""
    )
    program = eqsat.compile(model, "numpy", effort="quick")
    with pytest.raises(EqsatError, match="call it first"):
        str(program)
    for shape in (2, 4), (5, 4), (2, 6), (2, 7):
        assert_agrees(program, model, floats(shape))
    assert (len(searches), len(program._variants)) == (3, 2)


@pytest.mark.parametrize(
    ("transform", "scale"),
    [("half_pixel", 2), ("half_pixel", 0.5), ("asymmetric", 3), ("align_corners", 2)],
)
def test_a_linear_resize_takes_any_size(transform, scale, searches):
    model = model_of(
        f"""m (float[1,1,2,w] x) => (float[1,1,2,?] y) <float[4] scales = {{1, 1, 1, {scale}}}> {{
        y = Resize<mode="linear", coordinate_transformation_mode="{transform}">(x, , scales) }}"""
    )
    program = eqsat.compile(model, "numpy", effort="quick")
    for width in 2, 3, 8, 21:
        assert_agrees(program, model, floats((1, 1, 2, width)))
    assert len(searches) == 1


def test_few_long_rows_are_split_and_many_short_ones_are_not():
    model = model_of(
        "m (float[n,d] x) => (float[n,1] y) <int64[1] a = {1}> { y = ReduceSum(x, a) }"
    )
    (variant,) = eqsat.compile(model, "numpy", "h100")._variants
    few, many = (variant.at((shape,))._plan for shape in ((2, 1 << 24), (1 << 20, 30)))
    assert (len(few.segments), len(many.segments)) == (2, 1)


@pytest.mark.slow
def test_threads_call_at_different_sizes_at_once():
    program = eqsat.compile(model_of(ATTENTION), "cpu", dims={"b": 1})
    calls = [attention_inputs(1, 1 + 37 * n % 90, 1 + n % 7) for n in range(40)]
    alone = [program(*arrays)[0] for arrays in calls]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for y, want in zip(pool.map(lambda x: program(*x)[0], calls), alone, strict=True):
            np.testing.assert_array_equal(y, want)


def test_the_command_line_runs_a_saved_program_at_the_sizes_of_its_inputs(cli, tmp_path):
    eqsat.compile(model_of(ADD), "numpy").save(tmp_path / "p.plan")
    x, y = floats((3, 5), (3, 5))
    np.savez(tmp_path / "in.npz", x=x, y=y)
    assert not cli("run p.plan --inputs in.npz --outputs out.npz --check")[0]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["z"], x + y)
    assert "give some with --inputs" in cli("run p.plan")[0]


@pytest.mark.shared
def test_a_decoder_runs_at_any_size_after_one_search(searches):
    manifest = json.loads((SHARED / "models" / "manifest.json").read_text())
    entry = next(x for x in manifest if x["file"].startswith("llama_kv") and x["dims"])
    model, random = onnx.load(SHARED / "models" / entry["file"]), np.random.default_rng(0)
    program = eqsat.compile(model, FASTEST)

    def drawn(value, dims):
        shape = [dims.get(x.dim_param, x.dim_value) for x in value.type.tensor_type.shape.dim]
        low, high = entry["int_ranges_inclusive"].get(value.name, (None, None))
        return floats(shape)[0] if low is None else random.integers(1, high + 1, shape)

    ones = dict.fromkeys(entry["dims"], 1) | {"total": 2}
    for dims in entry["dims"], entry["other_dims"], ones:
        assert_agrees(program, model, [drawn(x, dims) for x in model.graph.input], 1e-4)
    assert len(searches) == 1


def test_the_logarithm_of_a_softmax_sum_keeps_its_small_terms_in_an_open_row():
    model = model_of("m (float[n] x) => (float[n] y) { y = LogSoftmax(x) }")
    (y,) = eqsat.compile(model, "numpy", effort="quick")(np.float32([0, -20]))
    np.testing.assert_allclose(y[0], -np.log1p(np.exp(-20.0)), 1e-6)
