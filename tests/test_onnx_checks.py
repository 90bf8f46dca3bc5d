"""What stands between a rewritten model and its file: the checks, and `--check`."""

import numpy as np
import onnx
import pytest

import eqsat
from eqsat import EqsatError
from eqsat._cli.exporting import export
from eqsat._cli.options import DEFAULTS
from eqsat._core.ir.dtypes import DType
from eqsat._onnx.export.assembling import OpenDimensionsWarning
from eqsat._onnx.export.onnx_builder import OnnxBuilder
from eqsat._onnx.export.vocabulary import Vocabulary
from eqsat._onnx.model import read_model
from tests.helpers import model_of
from tests.test_onnx_edges import assert_written_back


def sizes(value):
    return [dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("op_type", "attributes", "check"),
    [
        ("Neg", {"loud": 1}, "ONNX's checker"),
        ("Transpose", {}, "ONNX's full check"),
        ("Acos", {}, "to load in onnxruntime"),
    ],
)
def test_a_model_that_fails_a_check_is_never_written(
    tmp_path, monkeypatch, op_type, attributes, check
):
    def spoil(onnx_builder, *arguments, finish=OnnxBuilder.finish):
        finish(onnx_builder, *arguments)
        onnx_builder.nodes[0] = onnx.helper.make_node(op_type, ["x"], ["y"], **attributes)

    monkeypatch.setattr(OnnxBuilder, "finish", spoil)
    model = model_of("m (double[2,3] x) => (double[2,3] y) { y = Abs(x) }")
    for output in None, tmp_path / "out.onnx":
        with pytest.raises(EqsatError, match=f"the rewritten model fails {check}"):
            eqsat.optimize(model, output)
    assert not list(tmp_path.iterdir())


DILATED = 'MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x)'


def test_an_outputs_size_goes_where_the_inference_denies_it():
    model = model_of(f"m (float[1,1,n] x) => (float[1,1,5] y) {{ y = {DILATED} }}")
    written = assert_written_back(model, {"x": np.ones((1, 1, 6), "f4")}, dims={"n": 6})
    assert (sizes(written.graph.input[0]), sizes(written.graph.output[0])) == ([1, 1, 6], [""] * 3)


@pytest.mark.parametrize(
    ("nodes", "size"),
    [
        (f"p = {DILATED}\n y = Add(p, five)", 6),
        ("p = MaxPool<kernel_shape=[3]>(x)\n y = Slice(p, zero, two, two)", 0),
    ],
    ids=["a wrong size", "a negative size"],
)
def test_inputs_stay_open_where_the_inference_fails_at_their_sizes(nodes, size):
    model = model_of(f"""m (float[1,1,n] x) => (float[?,?,?] y)
        <float[5] five = {{1,2,3,4,5}}, int64[1] zero = {{0}}, int64[1] two = {{2}}>
        {{ {nodes} }}""")
    with pytest.warns(OpenDimensionsWarning, match="works at those sizes only"):
        written = eqsat.optimize(model, dims={"n": size})
    assert written.graph.input == model.graph.input
    onnx.checker.check_model(written, full_check=True)


@pytest.mark.parametrize(
    ("opset", "op_type", "dtype", "is_there"),
    [
        (7, "Expand", DType.F32, False),
        (8, "Expand", DType.F32, True),
        (8, "Less", DType.I64, False),
        (10, "Range", DType.I64, False),
        (21, "Neg", DType.U8, False),
        (21, "Where", DType.I16, False),  # onnxruntime has no kernel.
        *(
            (opset, op_type, dtype, True)
            for opset in (9, 13, 21)
            for op_type in ("Cast", "Concat", "Gather", "MatMul", "Pow", "Slice", "Split", "Where")
            for dtype in (DType.F16, DType.F32)
        ),
    ],
)
def test_only_ops_that_exist_are_written(opset, op_type, dtype, is_there):
    model = read_model(model_of("m (float x) => (float y) { y = Abs(x) }", opset))
    assert Vocabulary(model).has(op_type, dtype) is is_there


# The ids count from 100.
LOOKUP = """m (int64[n] ids, float scale = {2}) => (float[n] y)
    <float[3] table = {1, 2, 3}, int64 first = {100}>
    { i = Sub(ids, first)\n g = Gather(table, i)\n y = Mul(g, scale) }"""
IDS = np.int64([102, 100])


@pytest.fixture
def checked(tmp_path, capsys):
    """`optimize -o --check --inputs` on a file that holds the arrays, and what it prints."""

    def run(arrays, body=LOOKUP, check=True, output="out.onnx"):
        onnx.save(model_of(body), tmp_path / "m.onnx")
        if isinstance(arrays, dict):
            np.savez(tmp_path / "in.npz", **arrays)
        elif arrays:
            (tmp_path / "in.npz").write_bytes(arrays)
        export(tmp_path / "m.onnx", tmp_path / output, DEFAULTS, check, False, tmp_path / "in.npz")
        return capsys.readouterr().out

    return run


def test_seeded_inputs_that_the_original_refuses_lead_to_the_flag(cli, tmp_path):
    onnx.save(model_of(LOOKUP), "l.onnx")
    message, _ = cli("optimize l.onnx -o out.onnx --dim n=2 --check")
    assert "original model on seeded inputs" in message
    assert "--inputs IN.npz" in message
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("arrays", [{"ids": IDS}, {"ids": IDS, "scale": np.float32(3)}])
def test_given_inputs_are_checked_and_leave_the_dimensions_open(checked, arrays):
    out = checked(arrays)
    assert "'y': ok" in out
    assert "Open dimensions: n\nCompared at: n=2" in out


def test_given_inputs_may_be_text(checked):
    body = "m (string[2] s) => (float[2] y) { c = Cast<to=1>(s)\n y = Neg(c) }"
    assert "'y': ok" in checked({"s": np.array(["1.5", "2"])}, body)


def test_the_original_does_not_change_the_inputs_of_the_rewrite(checked):
    body = """m (float[2,1] x, float[1] s, float[1] m, float[1] v) => (float[2,1] y, float[1] a)
        { y, a, b = BatchNormalization<training_mode=1>(x, s, s, m, v) }"""
    arrays = {"x": np.float32([[4], [8]])} | {name: np.float32([1]) for name in "smv"}
    assert "'a': ok" in checked(arrays, body)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (None, {}, "cannot read .*in.npz"),
        (b"text", {}, "not a whole .npz archive"),
        ({"id": IDS}, {}, "no array named 'ids'"),
        ({"ids": IDS[None]}, {}, r"must have the shape \[n\], got \[1, 2\]"),
        ({"ids": np.int32(IDS)}, {}, "must have the dtype int64, got int32"),
        (
            {"ids": IDS + 5},
            {},
            "original model on .*in.npz at n=2, so nothing was checked or written",
        ),
        ({"ids": IDS}, {"check": False}, "add --check"),
        ({"ids": IDS}, {"output": "in.npz"}, "would overwrite an input"),
    ],
)
def test_bad_inputs_are_named(checked, tmp_path, arrays, options, message):
    with pytest.raises(EqsatError, match=message):
        checked(arrays, **options)
    assert not (tmp_path / "out.onnx").exists()
