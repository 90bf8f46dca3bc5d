"""A user's rule that never matches is reported, with the reason."""

import json
from pathlib import Path

import pytest

import eqsat
from eqsat import _settings
from tests.helpers import model_of, onnx_text
from tests.test_inspection import stack

LOG_SOFTMAX = "m (float[4,8] x) => (float[4,8] y) { p = Softmax(x)  y = Log(p) }"
MIXED = """m (float[4,8] a, float[4,8] b, int32[4] i) =>
    (float[4,8] s, float[4,1] top, int32[4] j, float[4,8] e, float[8,4] c, float[2,8] g)
    <float two = {2}, float mask = {-1e9}, int64[1] last = {1}, int64[2] rows = {3, 1}> {
    d = Mul(two, a)  s = Sub(d, b)
    top = ReduceMax(a, last)
    n = Neg(i)  j = Neg(n)
    masked = Add(a, mask)  e = Cosh(masked)
    sine = Sin(b)  t = Transpose(sine)  c = Cos(t)
    g = Gather(b, rows) }"""

# Each rule's left side and options, then the cause and a part of what is said.
CASES = {
    "swapped": ("x * 2, x + x", "form", "graph has 2.0 * x, with the operands in the other order"),
    "number": ("3 * x, x + x + x", "form", "rule has 3, the graph has 2.0"),
    "axes": ('x.reduce("max", (0,)), x', "form", "graph has x.reduce(max, (1,))"),
    "same": ("2 * x - x, x", "form", "graph has 'a' in one and 'b' in another"),
    "other_op": ("2 * x + y, y", "form", "rule has (2 * x) + y, the graph has (2.0 * x) - 'b'"),
    "absent": ('apply("tanh", x), x', "form", "The graph has no tanh."),
    "dtype": ("-(-x), x, when=x.dtype.is_float", "guard", "is false, where x.dtype is i32"),
    "size": ("-(-x), x, when=[x.size > 2, x.shape[0] % 3 == 0]", "guard", "x.shape[0] % 3 is 1"),
    "computed": ("-(-x), x, when=never(x.shape)", "guard", "has no value, where x.shape is (4,)"),
    "unmade": ("-(-x), x * 0.5", "right_side", "0.5 does not fit its type, where x.dtype is i32"),
    "masked": ('apply("cosh", x + y), x', "mask", "-10,000 or less flows into"),
    "late": ('t := apply("sin", x.transpose((1, 0))), t', "limit", "after the last round"),
}

COMPOSITE_RULES = """
from eqsat.rules import *
@elementwise
def Squash(x: Tensor, k: float = 2.0):
    return apply("tanh", x * k)
@rule
def columns(x: Tensor):
    return equal(apply("softmax", x, axes=0), x)
@rule
def steep(x: Tensor, k: float):
    return equal(apply("gelu", Squash(x, k=k)), x, when=k > 10)
@rule
def picked(x: Tensor, i: Tensor):
    return equal(x.gather(i, 1), x)
"""


def write_rules(path, **equations):
    """Nothing checks them, so they may be false: no test lets such a one match."""
    text = "from eqsat.rules import *\nnever = computed(lambda shape: None)\n"
    for name, equation in equations.items():
        mark = "finite" if name == "masked" else "exact"
        text += f"@rule(mark={mark!r})\ndef {name}(x: Tensor, y: Tensor, s: Tensor):\n"
        text += f"    return equal({equation})\n"
    Path(path).write_text(text)
    return path


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setattr(_settings, "warn_if_wrong", lambda *_: None)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    equations = {name: equation for name, (equation, *_) in CASES.items()}
    path = write_rules(tmp_path_factory.mktemp("rules") / "r.py", fires="-(-x), x", **equations)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_settings, "warn_if_wrong", lambda *_: None)
        return eqsat.saturate(model_of(MIXED), rules=[path])


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_found(mixed, name):
    (found,) = (each for each in mixed.unmatched if each.name == name)
    assert found.cause == CASES[name][1]
    assert CASES[name][2] in found.reason
    assert str(found) in str(mixed)


def test_a_rule_that_fired_or_was_disabled_is_not_reported(mixed, tmp_path):
    assert [each.name for each in mixed.unmatched] == list(CASES)
    path = write_rules(tmp_path / "r.py", unused="-(-x), x")
    assert eqsat.saturate(model_of(LOG_SOFTMAX), rules=[path], disable=["user"]).unmatched == ()


def test_every_command_shows_the_reciprocal_of_a_softmax(cli, searches):
    Path("m.onnxtxt").write_text(onnx_text(LOG_SOFTMAX))
    write_rules("r.py", log_ratio='apply("log", apply("exp", x) / s), x - apply("log", s)')
    options = "m.onnxtxt --rules r.py --effort quick"
    (found,) = json.loads(cli(f"optimize {options} --json")[1])["unmatched"]
    assert (found["name"], found["cause"], found["origin"]) == ("log_ratio", "form", "y (Log)")
    nearest = "log(exp(x) * reciprocal(...).broadcast((4, 8)))"
    assert found["nearest"] == nearest
    for command in "optimize", "saturate", "run --backend numpy":
        assert nearest in cli(f"{command} {options}")[1]
    searches.clear()
    assert (nearest in cli(f"run --backend numpy {options}")[1], searches) == (True, [])


def test_write_back_shows_whole_ops_and_open_sizes_and_looks_in_bodies(cli):
    body = """m (float[n,8] x, bool c) => (float[n,8] y, float[n,8] z) {
        p = Softmax(x)  y = Log(p)
        z = If(c) <then_branch = t () => (float[n,8] u) { v = Neg(x)  u = Neg(v) },
                   else_branch = e () => (float[n,8] w) { w = Abs(x) }> }"""
    Path("m.onnxtxt").write_text(onnx_text(body))
    write_rules(
        "r.py",
        log_ratio='apply("log", apply("exp", x) / s), x',
        many_rows='apply("log", x), x, when=x.shape[0] > 1',
        in_body="-(-x), x",
    )
    line = "optimize m.onnxtxt -o o.onnx --rules r.py"
    ratio, rows = json.loads(cli(f"{line} --json")[1])["unmatched"]
    assert ("softmax(" in ratio["nearest"].lower(), ratio["origin"]) == (True, "y (Log)")
    assert "cannot be decided for every size, where x.shape[0] is n" in rows["reason"]
    assert rows["reason"] in cli(line)[1]


def test_a_rule_that_exact_leaves_out_is_reported(tmp_path):
    path = write_rules(tmp_path / "r.py", masked='apply("log", x), x')
    (found,) = eqsat.saturate(model_of(LOG_SOFTMAX), rules=[path], exact=True).unmatched
    assert (found.cause, "mark is finite" in found.reason) == ("exact", True)


def test_a_term_that_a_cut_divides_is_found(tmp_path):
    path = write_rules(tmp_path / "r.py", across='apply("tanh", x) @ y, x')
    (found,) = eqsat.saturate(stack(22), rules=[path], effort="quick").unmatched
    assert (found.cause, found.origin) == ("cut", "p1 (MatMul)")


def test_composite_ops_gathers_and_the_users_own_ops_are_told_apart(tmp_path):
    (path := tmp_path / "r.py").write_text(COMPOSITE_RULES)
    body = """m (float[4,8] x, int64[2] i) => (float[4,8] y, float[4,8] g, float[2,8] r) {
        y = Softmax(x)  s = my.Squash<k = 5.0>(x)  g = Gelu(s)  r = Gather(x, i) }"""
    egraph = eqsat.saturate(model_of(body), rules=[path], effort="quick")
    assert [each.reason for each in egraph.unmatched] == [
        "Where the rule has softmax(x, (0,)), the graph has softmax(x, (1,)).",
        "The guard k > 10 is false, where k is 5.0.",
        "Where the rule has x.gather(i, 1), the graph has x.gather(i, 0).",
    ]
