"""Elementwise ops that a rules file defines. onnxruntime's own custom ops are the reference."""

import json

import numpy as np
import onnx
import pytest

import eqsat
from eqsat.rules._user import load_rules
from eqsat.rules._verifier.checks import check_quickly
from tests.helpers import in_onnxruntime, model_of
from tests.test_composite_rules import rules_file  # noqa: F401 (a fixture)

# ruff: noqa: F811 (the fixture again)

OPS = """
@elementwise
def QuickGelu(x: Tensor, alpha: float = 1.702) -> Tensor:
    return x * apply("sigmoid", alpha * x)

@elementwise
def BiasGelu(x: Tensor, bias: Tensor) -> Tensor:
    return apply("gelu", x + bias)
"""
RULES = """
@rule(mark="finite")
def odd_part(x: Tensor, alpha: float):
    return equal(QuickGelu(x, alpha) - QuickGelu(-x, alpha=alpha), x, when=x.dtype.is_float)

@rule
def fuse_bias(x: Tensor, bias: Tensor):
    return equal(apply("gelu", x + bias), BiasGelu(x, bias), when=x.dtype == x.dtype.compute)
"""
QUICK = {"backend": "numpy", "effort": "quick"}


def custom(nodes, x="float[2,3,4]", y="float[2,3,4]", more=""):
    body = f"m ({x} x) => ({y} y) <float[4] b = {{1, -2, 3, 0.5}}{more}> {{ {nodes} }}"
    model = model_of(body.replace("ms.", "com.microsoft."))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


# The reshape needs the shape that the custom nodes give, which the model does not declare.
CHAIN = "q = ms.QuickGelu<alpha=0.75>(x) g = ms.BiasGelu(q, b) s = Shape(g) y = Reshape(g, s)"


def test_a_custom_node_runs_as_its_decomposition_at_any_size(rules_file, tmp_path):
    model = custom(CHAIN, "float[n,3,4]", "float[n,3,4]")
    program = eqsat.compile(model, rules=rules_file(OPS), **QUICK)
    assert "onnxruntime" not in str(program)
    program.save(tmp_path / "m.plan")
    (tmp_path / "own.py").unlink()
    x = np.linspace(-3, 3, 60, dtype=np.float32).reshape(5, 3, 4)
    (want,) = in_onnxruntime(model, {"x": x})[1]
    for each in program, eqsat.load(tmp_path / "m.plan", "numpy"):
        np.testing.assert_allclose(each(x)[0], want, 1e-5, 1e-6)


@pytest.mark.slow
def test_the_commands_take_an_op_that_no_runtime_has(rules_file, cli):
    path = rules_file("""
@elementwise
def Blend(mask: Tensor, x: Tensor, y: Tensor, *, weight: float) -> Tensor:
    return apply("where", mask, x * weight + y * (1 - weight), y)
""")
    body = "m (bool[3] m, float16[2,1] a, float16 b) => (float16[3,2] y) { "
    onnx.save(model_of(body + "z = my.Blend<weight=0.1>(m, a, b) y = Transpose(z) }"), "b.onnx")
    for line in "run b.onnx --check --backend numpy", "explain b.onnx", "optimize b.onnx -o o.onnx":
        assert cli(f"{line} --rules {path} --effort quick")[0] == 0
    onnx.checker.check_model("o.onnx", full_check=True)
    arrays = np.array([True, False, True]), np.float16([[10], [20]]), np.array(1000, np.float16)
    (y,) = eqsat.saturate("o.onnx", rules=path, effort="quick").extract(backend="numpy")(*arrays)
    assert y.tolist() == [[901, 902], [1000, 1000], [901, 902]]
    (listed,) = (
        x for x in json.loads(cli(f"rules --json --rules {path}")[1]) if "Blend" in x["name"]
    )
    assert listed["equation"].endswith("= where(mask, (x * weight) + (y * (1 - weight)), y)")


ODD = "n = Neg(x) p = ms.QuickGelu<alpha={}>(x) q = ms.QuickGelu<alpha=2.0>(n) y = Sub(p, q)"


@pytest.mark.parametrize(("alpha", "fires"), [(2.0, True), (3.0, False)])
def test_a_rule_names_the_op_in_a_plan(rules_file, alpha, fires):
    program = eqsat.compile(custom(ODD.format(alpha)), rules=rules_file(OPS + RULES), **QUICK)
    assert ("sigmoid" not in str(program)) == fires


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (CHAIN, "QuickGelu BiasGelu"),
        (ODD.format(2.0), "Identity"),
        ("t = Transpose(x) q = ms.QuickGelu(t) y = Transpose(q)", "QuickGelu"),
        ("g = ms.BiasGelu(x, b) a = Add(g, b) y = Gelu(a)", "BiasGelu BiasGelu"),
        # onnxruntime's kernel takes only a vector as its bias, and the model shows no other use.
        ("g = ms.BiasGelu(x, b) a = Add(g, x) y = Gelu(a)", "BiasGelu Add Gelu"),
        ("a = Add(x, b) y = Gelu(a)", "Add Gelu"),
    ],
)
def test_a_custom_node_stays_or_is_rewritten(rules_file, nodes, expected):
    model = custom(nodes)
    result = eqsat.optimize(model, rules=rules_file(OPS + RULES))
    assert [node.op_type for node in result.graph.node] == expected.split()
    onnx.checker.check_model(result, full_check=True)
    inputs, (want,) = in_onnxruntime(model)
    np.testing.assert_allclose(in_onnxruntime(result, inputs)[1][0], want, 1e-5, 1e-6)


@pytest.mark.slow
def test_a_wrong_rule_about_an_op_is_caught(rules_file):
    wrong, right = load_rules(rules_file(OPS + RULES.replace("-x, alpha=alpha", "-x")))
    assert "differ" in check_quickly(wrong).reason
    assert check_quickly(right) is None


def test_each_call_sees_only_its_own_ops_and_the_cache_sees_a_change(tmp_path):
    model, x = model_of("m (float[2] x) => (float[2] y) { y = my.Own(x) }"), np.float32([1, 2])
    head = "from eqsat.rules import *\n@elementwise\ndef Own(x: Tensor):\n    return x * "
    for name, factor in ("a", 2), ("b", 3), ("a", 4):
        (path := tmp_path / f"{name}.py").write_text(f"{head}{factor}")
        assert eqsat.compile(model, rules=path, **QUICK)(x)[0].tolist() == [factor, 2 * factor]
    with pytest.raises(eqsat.EqsatError, match="does not model the op"):
        eqsat.compile(model, **QUICK)
    with pytest.raises(eqsat.EqsatError, match=r"b.py:2: the name Own is taken"):
        eqsat.compile(model, rules=[tmp_path / "a.py", tmp_path / "b.py"], **QUICK)


def test_two_files_may_import_the_same_ops(rules_file, tmp_path):
    paths = [rules_file(OPS)]
    for name, text in zip("ab", RULES.split("\n\n"), strict=True):
        paths.append(tmp_path / f"{name}.py")
        paths[-1].write_text(f"from own import *\n{text}")
    result = eqsat.optimize(custom(ODD.format(2.0)), rules=paths)
    assert [node.op_type for node in result.graph.node] == ["Identity"]


def test_sizes_stay_open_around_a_custom_node_that_may_broadcast(rules_file):
    nodes = "q = ms.BiasGelu(x, b) t = Transpose(q) e = Exp(t) y = Transpose(e)"
    model = model_of(
        f"m (float[n,m] x, float[k] b) => (float[n,m] y) {{ {nodes} }}".replace("ms.", "my.")
    )
    result = eqsat.optimize(model, rules=rules_file(OPS))
    assert [node.op_type for node in result.graph.node] == ["BiasGelu", "Exp"]
    onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("BiasGelu(x)", r"it has 1 inputs and 1 outputs, but the op at .*own.py:7 takes 2"),
        ("QuickGelu<beta=1.0>(x)", "has no attribute 'beta'"),
        ('QuickGelu<alpha="one">(x)', "takes a number as its attribute 'alpha'"),
        ("Scaled(x)", "it lacks the attribute 'by'"),
        ("Scaled<by=0.0>(x)", "Scaled<by=0> is not defined on .*ZeroDivisionError"),
        ("BiasGelu(x, three)", r"cannot broadcast \[2, 3, 4\] with \[3\]"),
        ("BiasGelu(x, whole)", r"BiasGelu is not defined on f32\[2,3,4\] and i64"),
    ],
)
def test_a_node_that_does_not_fit_its_op_is_refused(rules_file, node, message):
    path = rules_file(
        OPS + "@elementwise\ndef Scaled(x: Tensor, by: float):\n    return x * (1 / by)"
    )
    model = custom(f"y = ms.{node}", more=", float[3] three = {1, 2, 3}, int64 whole = {1}")
    for way in eqsat.compile, eqsat.optimize:
        with pytest.raises(eqsat.EqsatError, match=message):
            way(model, rules=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Relu(x: Tensor): return -x", "own.py:2: the name Relu is taken by eqsat's own relu"),
        ("Shrink(x: Tensor): return -x", "own.py:2: the name Shrink is taken by a standard ONNX"),
        ("F(x: Tensor): return x.reduce('sum', (0,))", "F is not elementwise: it uses reduce"),
        ("F(x: Tensor): return x.transpose((1, 0))", "not elementwise: it uses transpose"),
        ("F(x: Tensor): return apply('softmax', x, axes=0)", "not elementwise: it uses softmax"),
        ("F(x: Tensor): return x / x.shape[-1]", "not elementwise: it uses a shape"),
        ("F(x: Tensor, y: Tensor): return -x", "F does not use its operand y"),
        ("F(x: Tensor, n: int): return x * n", "parameter n of the op F must be"),
        ("F(a: float): return a", "F must take from 1 to 4 tensors"),
        ("F(x: Tensor): return 1", "F must return a tensor"),
        ("F(x: Tensor): return apply('not', apply('exp', x))", "ill-typed"),
        ("F(x: Tensor): return -x\n@rule\ndef r(x: Tensor): return equal(F(x, x), x)", "F takes x"),
        ("F(x: Tensor): return -x\n@rule\ndef r(x: Tensor): return equal(F(x, a=1), x)", "no attr"),
    ],
)
def test_a_malformed_op_is_refused(rules_file, text, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.compile(custom("y = Neg(x)"), rules=rules_file(f"@elementwise\ndef {text}"), **QUICK)
