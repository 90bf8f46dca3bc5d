"""`eqsat optimize -o`, and `eqsat.optimize`."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import eqsat
from eqsat import EqsatError
from eqsat._onnx.export import saving
from tests.helpers import FASTEST, in_onnxruntime, model_of

TURNED = """m (float[n,4] x) => (float[n,4] y, float[n,4] same) {
    t = Transpose(x)
    r = Relu(t)
    u = Transpose(r)
    y = Softmax(u)
    same = Identity(x)
}"""


def op_types(model):
    return [node.op_type for node in model.graph.node]


def rewritten(model, inputs=None, **options):
    """The result, which must be valid and agree with the original."""
    before, result = model.SerializeToString(), eqsat.optimize(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    inputs, outputs = in_onnxruntime(result, inputs)
    for got, want in zip(outputs, in_onnxruntime(model, inputs)[1], strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True)
    return result


def with_weights(folder, name="w.onnx"):
    model = model_of("""m (float[2,32] x) => (float[2,32] y) <float half = {0.5}> {
        p = MatMul(x, w)
        q = Mul(p, half)
        y = MatMul(q, v)
    }""")
    for seed, tensor in enumerate("wv"):
        values = np.random.default_rng(seed).standard_normal((32, 32), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, tensor))
    onnx.save(model, folder / name, save_as_external_data=True, location=f"{name}.data")
    return folder / name


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_movement_goes_and_the_interface_stays():
    model = model_of(TURNED, 17)
    model.doc_string, model.producer_name = "doc", "me"
    model.metadata_props.add(key="k", value="v")
    result = rewritten(model, dims={"n": 3})
    assert sorted(op_types(result)) == ["Identity", "Relu", "Softmax"]
    assert [y.name for y in result.graph.output] == ["y", "same"]
    for field in "opset_import", "metadata_props", "doc_string", "producer_name":
        assert getattr(result, field) == getattr(model, field)


def test_the_command_checks_and_says_what_it_fixed(cli, tmp_path):
    onnx.save(model_of(TURNED), tmp_path / "t.onnx")
    status, out = cli("optimize t.onnx -o out.onnx --dim n=3 --check")
    assert (status, "Fixed dimensions: n=3" in out, "'y': ok" in out) == (0, True, True)
    found = json.loads(cli("optimize t.onnx -o out.onnxtxt --dim n=3 --check --json")[1])
    assert (found["before"]["movement"], found["after"]["movement"]) == (3, 1)


def test_a_failed_check_writes_nothing(cli, tmp_path):
    (tmp_path / "bad.py").write_text(
        "from eqsat.rules import Tensor, equal, rule\n"
        "@rule\n"
        "def lost(x: Tensor):\n"
        "    return equal(-x, x)\n"
    )
    onnx.save(model_of("m (float[4] x) => (float[4] y) { t = Neg(x)\ny = Exp(t) }"), "n.onnx")
    assert "differs" in cli("optimize n.onnx -o out.onnx --check --rules bad.py")[0]
    assert not (tmp_path / "out.onnx").exists()


def test_a_custom_op_survives_and_is_named_when_it_stops_a_run():
    model = model_of(TURNED.replace("Softmax", 'my.Odd<mode="a\\"b", ks=[1,2]>'))
    result = eqsat.optimize(model, dims={"n": 3})
    (odd,) = (node for node in result.graph.node if node.domain)
    assert (odd.attribute, result.opset_import) == (
        model.graph.node[3].attribute,
        model.opset_import,
    )
    assert "Transpose" not in op_types(result)
    with pytest.raises(EqsatError, match=r"onnxruntime cannot load 'my\.Odd'"):
        eqsat.compile(model, dims={"n": 3})


@pytest.mark.parametrize(
    "nodes",
    [
        """y = If(c) <then_branch = a () => (float[3,4] p) { p = Add(u, w) },
                      else_branch = b () => (float[3,4] q) { q = Neg(u) }>""",
        """y = Loop(n, , x) <body = a (int64 i, bool go, float[3,4] s) => (bool on, float[3,4] z)
                            { on = Identity(go)\nz = Add(s, u) }>""",
        "q = QuantizeLinear(u, w, zero)\ny = DequantizeLinear(q, w, zero)",
        """i = NonZero(u)\nj = Transpose(i)\ng = GatherND(x, j)
           s = ReduceSum<keepdims=0>(g)\ny = Add(u, s)""",
        "list = SplitToSequence(u)\ny = ConcatFromSequence<axis=0>(list)",
        "text = Cast<to=8>(n)\nk = Cast<to=1>(text)\ny = Mul(u, k)",
    ],
    ids=["if", "loop", "quantised", "nonzero", "sequence", "string"],
)
def test_a_barrier_survives_with_what_it_captures(nodes):
    model = model_of(f"""m (float[3,4] x, bool c) => (float[3,4] y)
        <float w = {{0.25}}, int64 n = {{3}}, int8 zero = {{1}}>
        {{ t = Transpose(x)\nr = Relu(t)\nu = Transpose(r)\n{nodes} }}""")
    x = np.arange(-5, 7, dtype=np.float32).reshape(3, 4)
    for c in True, False:
        result = rewritten(model, {"x": x, "c": np.array(c)})
    assert sorted(op_types(result)) == sorted(["Relu", *op_types(model)[3:]])


def test_random_ops_are_never_merged_or_folded(cli):
    body = """m (float[8] x) => (float[8] y) {
        a = RandomUniform<shape=[8]>()
        b = RandomUniform<shape=[8]>()
        y = Sub(a, b)
    }"""
    onnx.save(model_of(body), "r.onnx")
    assert "not compared" in cli("optimize r.onnx -o r.onnx --check")[1]
    assert op_types(onnx.load("r.onnx")) == ["RandomUniform", "RandomUniform", "Sub"]


def test_an_initializer_that_is_an_input_can_still_be_overridden():
    model = model_of("""m (float[2] x, float[2] w = {1, 1}) => (float[2] y)
        { t = Neg(w)\ny = Mul(x, t) }""")
    rewritten(model)
    rewritten(model, {"x": np.float32([1, 2]), "w": np.float32([3, 4])})


def test_folding_does_not_blow_up_the_file():
    model = model_of("""m (float[512,512] x) => (float[512,512] y, float[1024,512] z)
        <int64[2] shape = {512, 512}, int64[2] times = {256, 256}, float[4,2] w = {1,2,3,4,5,6,7,8}>
        { c = ConstantOfShape<value = float[1] {2}>(shape)
          y = MatMul(x, c)
          z = Tile(w, times) }""")
    assert rewritten(model).ByteSize() < 20_000


def test_any_text_is_a_name():
    model, names = model_of(TURNED), {"x": 'x"); //\n', "y": "größe */", "r": "eqsat_0"}
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names.get(n, n) for n in ns] for ns in (node.input, node.output)
        )
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    inputs, expected = in_onnxruntime(rewritten(model, dims={"n": 3}))
    for backend in "numpy", FASTEST:
        program = eqsat.compile(model, backend, dims={"n": 3})
        assert program.output_names == ("größe */", "same")
        np.testing.assert_allclose(program(*inputs.values()), expected, 1e-5)


@pytest.mark.parametrize("target", ["w.onnx", "out.onnx", "inner/out.onnx"])
def test_external_data_goes_through_and_the_inputs_data_is_kept(tmp_path, target):
    path = with_weights(tmp_path)
    (inputs, (want,)), data = in_onnxruntime(path), (tmp_path / "w.onnx.data").read_bytes()
    for _ in range(2):
        eqsat.optimize(path, tmp_path / target)
        np.testing.assert_allclose(
            in_onnxruntime(tmp_path / target, inputs)[1][0], want, 1e-5, 1e-4
        )
    assert op_types(onnx.load(tmp_path / target)) == ["MatMul", "MatMul"]
    assert (tmp_path / "w.onnx.data").read_bytes() == data
    np.testing.assert_allclose(eqsat.compile(path, "numpy")(inputs["x"])[0], want, 1e-5, 1e-4)


def test_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    path = with_weights(tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(saving._Weights, "add", full)
    with pytest.raises(EqsatError, match="No space"):
        eqsat.optimize(path, path)
    assert contents(tmp_path) == before


def test_the_output_never_replaces_the_inputs_data(tmp_path):
    path = with_weights(tmp_path)
    with pytest.raises(EqsatError, match="holds the model's weights"):
        eqsat.optimize(path, tmp_path / "w.onnx.data")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../w.onnx.data", "outside"),
        ("link", "outside"),
        ("absent", "cannot be read"),
        ("cut", "too short"),
    ],
)
def test_external_data_that_is_not_there_is_named(tmp_path, location, message):
    model = onnx.load(with_weights(tmp_path), load_external_data=False)
    (folder := tmp_path / "inner").mkdir()
    os.symlink(tmp_path / "w.onnx.data", folder / "link")
    (folder / "cut").write_bytes(bytes(100))
    model.graph.initializer[1].external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(EqsatError, match=f"'w' lies in .*{message}"):
        eqsat.optimize(folder / "m.onnx")


@pytest.mark.parametrize("call", ["my.Outer(x)", "my.Outer<k=1>(x)", "my.Inner(x)"])
def test_a_functions_defaults_and_imports_are_kept(call):
    model = model_of(f"""m (float[2,3] x) => (float[2,3] y) {{ y = {call} }}
        <domain: "my", opset_import: ["my" : 1]>
        Outer<k: int = 0>(p) => (q) {{ q = my.Inner<axis: int = @k>(p) }}
        <domain: "my", opset_import: ["" : 21, "com.microsoft" : 1]>
        Inner<axis: int = 0>(p) => (q) {{ s = Softmax<axis: int = @axis>(p)
                                          q = com.microsoft.Gelu(s) }}""")
    (softmax, _) = rewritten(model).graph.node
    assert softmax.attribute[0].i == (-1 if "k=1" in call else 0)


def test_a_loops_own_variable_captures_nothing():
    rewritten(
        model_of("""m (float[2] x, float[2] v) => (float[2] y) <int64 n = {3}> {
            a = Identity(v)
            y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] o)
                             { d = Identity(c) o = Add(v, a) }>
        }""")
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Slice(x, zero, zero) y = MatMul(e, e)",
        """t = Transpose(x) p = Less(t, t) q = Equal(t, t) b = Or(p, q) u = Transpose(b)
           y = Where(u, x, x)""",
        """p = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)
           y = Neg(p)""",
    ],
    ids=["empty product", "logic", "ceil mode"],
)
def test_what_is_written_is_valid_at_the_models_opset(nodes):
    head = "m (float[2,2,5,5] x) => (float[?,?,?,?] y) <int64[1] zero = {0}>"
    rewritten(model_of(f"{head} {{ {nodes} }}", 14))


def test_text_that_would_lose_weights_is_not_written(tmp_path):
    model = model_of("""m (float[2] x) => (float[2] y) <int4[2] w = {33}, float s = {1}>
        { c = DequantizeLinear(w, s) y = Mul(x, c) }""")
    with pytest.raises(EqsatError, match="cannot hold this model"):
        eqsat.optimize(model, tmp_path / "q.onnxtxt")
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "optimize w.onnx --save-plan w.onnx.data",
        "run w.onnx --outputs w.onnx.data",
        "explain w.onnx --device d.toml -o d.toml",
        "sweep w.onnx --vary sms=1 --cost-model c.py:f -o c.py",
    ],
)
def test_no_command_overwrites_a_file_that_it_reads(cli, tmp_path, line):
    with_weights(tmp_path)
    (tmp_path / "d.toml").write_text('format = 1\nbase = "h100"')
    (tmp_path / "c.py").write_text("f = lambda kernel, device: 1")
    assert "would overwrite" in cli(line)[0]


def test_a_gelu_that_is_spelled_out_keeps_its_last_factor():
    model = model_of(
        """m (float[3,2] x) => (float[3,2] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}, float[2,2] w = {1,2,3,4}>
        { a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) e = Mul(d, half)
          y = MatMul(e, w) }""",
        17,
    )
    assert op_types(rewritten(model)) == op_types(model)
