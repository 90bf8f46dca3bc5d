"""The user's names reach plans, source, errors and files, and never change what is computed."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from llvmlite import binding
from onnx import numpy_helper

import eqsat
from eqsat._core.encoding import fingerprint
from eqsat._core.ir.names import Origin
from tests.helpers import ROOT, in_onnxruntime, model_of

AWKWARD = {"x": 'x"\nint oops; \\', "w": "*/ größe\r\x1b[2J", "m": "</script>[bold]", "y": "y??/"}
LAYERS = """m (float[8,32] x) => (float[8,32] y) {
    m = MatMul(x, w)
    t = Tanh(m)
    n = MatMul(t, v)
    y = Tanh(n)
}"""


def layers(tensors=None, node_name=lambda output: f"/{output}", text=LAYERS):
    model, new, draw = model_of(text), tensors or {}, np.random.default_rng(0)
    for name in "wv":
        value = draw.standard_normal((32, 32), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(value, new.get(name, name)))
    for node in model.graph.node:
        node.name = node_name(node.output[0])
        for names in node.input, node.output:
            names[:] = [new.get(name, name) for name in names]
    for value in *model.graph.input, *model.graph.output:
        value.name = new.get(value.name, value.name)
    return model


def names_in(graph):
    return [(graph.names.origins.get(x), graph.names.tensors.get(x)) for x in graph.nodes]


def code_of(source, comment):
    return [line for line in source.splitlines() if not line.startswith(comment)]


def test_names_change_no_key_and_a_cached_plan_has_those_of_its_own_graph(searches):
    first = eqsat.compile(layers(), "numpy")
    second = eqsat.compile(layers({"w": "other", "m": "inner"}, str.upper), "numpy")
    assert fingerprint(first._graph, []) == fingerprint(second._graph, [])
    assert len(searches) == 1
    assert str(first) == str(second)
    assert names_in(second._graph)[:3] == [
        (None, ("x",)),
        (None, ("other",)),
        (Origin("M", "MatMul"), ("inner",)),
    ]
    assert "// const0 is 'w'\n" in first.source()
    assert "// const0 is 'other'\n" in second.source()


def test_source_names_buffers_as_the_plan_does_and_has_each_kernel_once():
    program = eqsat.compile(layers(), "numpy")
    assert "tmp1[c] = tanh(tmp0[c])" in str(program)
    cuda, llvm = program.source(), program.source("cpu")
    assert "kernel0(const f32* __restrict__ tmp0, f32* __restrict__ tmp1)" in cuda
    assert cuda.count("__global__") == 1
    assert "// kernel1 is kernel0(tmp2, out0)." in cuda
    assert "@kernel0.tasks(ptr noalias %tmp0, ptr noalias %tmp1," in llvm
    assert "; kernel1 is kernel0(tmp2, out0)." in llvm
    binding.parse_assembly(llvm).verify()
    with pytest.raises(eqsat.EqsatError, match="'cuda' and 'cpu', got 'numpy'"):
        program.source("numpy")


@pytest.mark.parametrize("name", ["format2.plan", "format3.plan", "format5.plan"])
def test_the_llvm_of_a_plan_from_an_older_release_is_one_valid_module(name):
    program = eqsat.load(ROOT / "tests" / "stored" / name, "numpy")
    binding.parse_assembly(source := program.source("cpu")).verify()
    assert f"; in0 is {program.input_names[0]!r}" in source


def test_open_dimensions_have_no_one_source():
    program = eqsat.load(ROOT / "tests" / "stored" / "format4.plan", "numpy")
    with pytest.raises(eqsat.EqsatError, match="dims="):
        program.source()


def test_any_text_stays_text_in_source_and_in_what_optimize_prints(cli):
    plain = eqsat.compile(layers(), "numpy")
    model = layers(AWKWARD, lambda output: "" if output == "t" else "same\n[/x]")
    awkward = eqsat.compile(model, "numpy")
    for backend, comment in ("cuda", "//"), ("cpu", ";"):
        source = awkward.source(backend)
        assert code_of(source, comment) == code_of(plain.source(backend), comment)
        assert f"{comment} in0 is {AWKWARD['x']!r}\n" in source
    onnx.save(model, "awkward.onnx")
    status, out = cli("optimize awkward.onnx")
    assert (status, "\x1b" in out, "\r" in out) == (0, False, False)
    assert "  for same\\n[/x] (MatMul)\n" in out
    assert "  where const0: */ größe\\r\\x1b[2J; tmp0: </script>[bold]\n" in out
    report = json.loads(cli("optimize awkward.onnx --json")[1])
    assert report["steps"][1]["nodes"] == [{"name": "t", "op": "Tanh"}]
    assert report["buffers"]["const0"] == {"tensors": [AWKWARD["w"]], "nodes": [], "weights": []}


def test_a_name_that_is_not_utf8_is_shown_with_escapes(cli):
    model = layers({"m": "inner"}, lambda output: f"node{output}").SerializeToString()
    Path("odd.onnx").write_bytes(
        model.replace(b"inner", b"inn\xffr").replace(b"nodem", b"nod\xffm")
    )
    status, out = cli("optimize odd.onnx --save-plan odd.plan")
    assert (status, "nod\\xffm (MatMul)" in out, "inn\\xffr" in out) == (0, True, True)


def test_a_saved_plan_keeps_its_names_apart_and_gives_its_cuda(cli):
    program = eqsat.compile(layers(AWKWARD), "numpy")
    program.save("m.plan")
    assert names_in(eqsat.load("m.plan", "numpy")._graph) == names_in(program._graph)
    with zipfile.ZipFile("m.plan") as archive:
        assert json.loads(archive.read("plan.json"))["format"] == 1
    assert cli("optimize m.plan --emit-cuda out")[0] == 0
    assert Path("out/m.cu").read_text(encoding="utf-8") == program.source()
    assert "only --emit-cuda" in cli("optimize m.plan --emit-cuda out --exact")[0]


def test_a_weight_that_the_import_folds_is_known_by_the_tensor_that_it_went_into(tmp_path):
    text = """m (float[2] x) => (float[2] y) <float[3] table = {1,2,3}, float[2] w = {4,5}> {
        at = Constant<value = int64[2] {2,0}>()
        rows = Gather(table, at)
        bias = Neg(rows)
        scaled = Mul(x, w)
        y = Add(scaled, bias)
    }"""
    eqsat.compile(model_of(text), "numpy", time_limit=0).save(tmp_path / "m.plan")
    assert eqsat.load(tmp_path / "m.plan", "numpy")._graph.names.folded == {"bias": ("table",)}


def test_names_pass_ops_that_onnxruntime_runs_and_open_dimensions():
    text = "m (float[n,2,2] x) => (float[n] y) { e = Exp(x) d = Det(e) y = Abs(d) }"
    (variant,) = eqsat.compile(model_of(text), "numpy")._variants
    assert [(str(origin), tensors) for origin, tensors in names_in(variant.graph)[1:]] == [
        ("e (Exp)", ("e",)),
        ("d (Det)", ("d",)),
        ("y (Abs)", ("y",)),
    ]


def test_a_traced_function_gives_its_lines_and_the_names_of_its_arguments():
    def layer(x, *rest, weights):
        scaled = x * rest[0]
        return np.tanh(scaled + weights["bias"][0])

    x, line = np.ones(4, np.float32), layer.__code__.co_firstlineno
    program = eqsat.jit(layer, backend="numpy").program(x, x, weights={"bias": [x]})
    assert names_in(program._graph) == [
        *((None, (name,)) for name in ("x", "rest[0]", "weights['bias'][0]")),
        *((Origin(file=__file__, line=line + n), None) for n in (1, 2, 2)),
    ]


def test_a_bad_index_names_its_node_or_line_and_its_input(searches):
    text = "m (float[3] x, int64[2] ids) => (float[2] y) { y = Gather(x, ids) }"
    x, ids = np.ones(3, np.float32), np.array([0, 7])
    with pytest.raises(eqsat.EqsatError, match=r"^y \(Gather\): in the input 'ids', .* 7 is"):
        eqsat.compile(model_of(text), "numpy")(x, ids)

    @eqsat.jit(backend="numpy")
    def pick(table, **named):
        return table[next(iter(named.values()))]

    line = pick.__wrapped__.__code__.co_firstlineno + 2
    for name in "rows", "columns":  # The two calls share a plan.
        with pytest.raises(eqsat.EqsatError, match=f"test_names.py:{line}: in the input '{name}'"):
            pick(x, **{name: ids})
    assert len(searches) == 2


def test_what_write_back_adds_is_named_for_the_users_weights_and_nodes():
    text = """m (float[8,32] x) => (float[8,32] y) <float two = {2}> {
        m = MatMul(x, w)
        s = Mul(m, two)
        t = Tanh(s)
        y = MatMul(t, v)
    }"""
    written = eqsat.optimize(model := layers(text=text))
    weights = sorted(re.sub(r"\d+", "", x.name) for x in written.graph.initializer)
    assert weights == ["v", "w_eqsat_"]
    assert [node.name for node in written.graph.node] == ["/m", "/t", "/y"]
    np.testing.assert_allclose(in_onnxruntime(written)[1], in_onnxruntime(model)[1], atol=1e-4)
