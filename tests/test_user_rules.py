"""The commands `rules` and `verify`, and files of a user's own rules."""

import json
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat._core.index.sizes import dimension
from eqsat._core.ir import builder as b
from eqsat.rules._catalog import RULES
from eqsat.rules._user import load_rules
from eqsat.rules._verifier import checks
from tests.helpers import onnx_text, reaches, tensor

HEAD = "from eqsat.rules import *\n\n@rule\n"
TWICE = HEAD + "def negated_twice(x: Tensor) -> Equation:\n    return equal(-(-x), x)\n"
MODEL = onnx_text("m (float[4] x) => (float[4] y) { n = Neg(x)\n y = Neg(n) }")


def test_rules_are_listed(cli):
    Path("own.py").write_text(TWICE)
    listed = json.loads(cli("rules --json --rules own.py")[1])
    assert [rule["name"] for rule in listed] == [*(rule.name for rule in RULES), "negated_twice"]
    assert listed[-1].items() >= {"group": "user", "mark": "exact"}.items()
    assert listed[-1]["equation"] == "neg(neg(x)) = x"
    assert "x.reshape(s).reshape(t) = x.reshape(t)" in cli("rules")[1]


@pytest.mark.parametrize("text", [TWICE.encode(), TWICE.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_users_rule_is_verified_and_fires(cli, text):
    Path("own.py").write_bytes(text)
    Path("n.onnxtxt").write_text(MODEL)
    assert cli("verify user --rules own.py --examples 10")[0] == 0
    report = json.loads(cli("optimize n.onnxtxt --rules own.py --json")[1])
    assert (report["rules"]["negated_twice"] > 0, report["after"]["kernels"]) == (True, 0)
    assert cli("run n.onnxtxt --rules own.py --check")[0] == 0
    program = eqsat.compile("n.onnxtxt", rules=["own.py"])
    assert "neg" not in str(program)
    assert program(np.float32([1, 2, 3, 4]))[0].tolist() == [1, 2, 3, 4]


def test_a_failure_shows_its_evidence_and_repeats(cli):
    Path("own.py").write_text(TWICE.replace("-(-x)", "-x"))
    status, out = cli("verify negated_twice reshape_twice --rules own.py --seed 7 --examples 9")
    assert "1 of 2 checks failed: negated_twice; repeat with --seed 7" in status
    assert all(part in out for part in ("ok      reshape_twice", "x = ", "left = ", "right = "))
    assert cli("verify negated_twice reshape_twice --rules own.py --seed 7 --examples 9")[1] == out
    (check,) = json.loads(cli("verify user --rules own.py --json")[1])["checks"]
    assert check["passed"] is False
    assert check["left"] != check["right"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def r(x: Tensor)\n    pass", "own.py:4: expected ':'"),
        ("def r(x):\n    return equal(x, x)", "own.py:3: TypeError: the variable x needs a type"),
        ("def r(x: Tensor):\n    return x", "own.py:3: TypeError: a rule must return equal"),
        ("def r(x: Tensor, y: Tensor):\n    return equal(-x, y)", "does not bind y"),
        ("def r(x: Tensor):\n    return equal(x.spin(), x)", "own.py:5: AttributeError"),
        ("def r(x: Tensor):\n    return equal(apply('nag', x), x)", "own.py:5: TypeError: no func"),
        (
            "def r(x: Tensor):\n    if x.size:\n        pass",
            "own.py:5: TypeError: an attribute",
        ),
        ("def r(x: Tensor):\n    return equal(-x, x, when=x.shape[9])", "r failed at own.py:3"),
        ("def views(x: Tensor):\n    return equal(-x, x)", "own.py:3: the name views is taken"),
        ("def r(x: Tensor):\n    return equal(x, x)\n1 / 0", "own.py:6: ZeroDivisionError"),
    ],
)
def test_a_malformed_rule_gets_its_line_named(cli, text, message):
    Path("own.py").write_text(HEAD + text)
    Path("n.onnxtxt").write_text(MODEL)
    status, out = cli("optimize n.onnxtxt --rules own.py")
    assert message in status
    assert not out


def negated_twice_if(guard):
    """A rule with that guard, and a function for it to call."""
    function = "@computed\ndef is_long(shape):\n    return shape[0] not in (1, 2)\n\n@rule"
    return TWICE.replace("@rule", function).replace("(-x), x)", f"(-x), x, when={guard})")


@pytest.mark.parametrize(
    ("guard", "fires"),
    [
        ("True", True),
        ("x.dtype.is_float", True),
        ("x.shape[2] == 4", True),
        ("x.size % 2 == 0", True),
        ("x.size >= 4", True),
        ("x.shape[0] != x.shape[0] + 1", True),
        ("x.shape != (1, 1, 5)", True),
        ("x.size > 4", False),
        ("x.shape[0] != 1", False),
        ("x.shape[0] == 1", False),
        ("x.shape[0] != x.shape[1]", False),
        ("x.shape != (1, 1, 4)", False),
        ("x.shape[0] - 1", False),
        ("x.shape[0] % 2 != 1", False),
        ("x.shape.count(1) == 0", False),
        ("x.size / 2 != 2", False),
        ("is_long(x.shape)", False),
        ("is_long(x.shape[2:])", True),
    ],
)
def test_on_open_sizes_a_guard_holds_only_if_it_does_for_all(tmp_path, guard, fires):
    (tmp_path / "own.py").write_text(negated_twice_if(guard))
    x = tensor(dimension("n", 1), dimension("m", 1), 4)
    y = b.apply("neg", b.apply("neg", x))
    assert reaches(y, x, load_rules(tmp_path / "own.py")) == fires


def test_a_rule_for_known_shapes_is_verified_on_open_ones_and_serves_every_size(cli):
    Path("own.py").write_text(TWICE)
    (check,) = json.loads(cli("verify user --rules own.py --examples 10 --json")[1])["checks"]
    assert (check["passed"], check["open_examples"]) == (True, 2)
    Path("n.onnxtxt").write_text(MODEL.replace("[4]", "[n]"))
    program = eqsat.compile("n.onnxtxt", "numpy", rules=["own.py"])
    assert "neg" not in str(program)
    for x in np.float32([7]), np.float32([1, 2, 3]):
        assert program(x)[0].tolist() == x.tolist()


def test_a_missing_file_and_an_unknown_name_are_refused(cli):
    assert "no such file" in cli("verify --rules absent.py")[0]
    assert "did you mean transpose_twice" in cli("verify transpose_twise")[0]


def test_editing_what_a_rules_file_imports_gives_a_new_plan(tmp_path):
    (tmp_path / "n.onnxtxt").write_text(MODEL)
    guarded = TWICE.replace("(-x), x)", "(-x), x, when=x.size > sizes.LEAST)")
    (tmp_path / "own.py").write_text(f"import sizes\n{guarded}")
    for least, kernels in (1, 0), (100, 1):
        (tmp_path / "sizes.py").write_text(f"LEAST = {least}")
        program = eqsat.compile(tmp_path / "n.onnxtxt", "numpy", rules=[tmp_path / "own.py"])
        assert program.kernels == kernels


def test_a_wrong_rule_is_warned_of_each_time_and_checked_once_for_each_text(cli, monkeypatch):
    Path("own.py").write_text(TWICE.replace("-(-x)", "-x"))
    Path("n.onnxtxt").write_text(MODEL)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=r"(?s)negated_twice in own.py fails.*right = "):
            eqsat.compile("n.onnxtxt", rules=["own.py"], backend="numpy")
        monkeypatch.setattr(checks, "check_quickly", lambda _: pytest.fail("it was checked"))
    Path("own.py").write_text(TWICE)
    with pytest.raises(pytest.fail.Exception, match="it was checked"):
        eqsat.compile("n.onnxtxt", rules=["own.py"], backend="numpy")


def test_a_rules_file_becomes_tests(tmp_path):
    wrong = "\n@rule\ndef negated_once(x: Tensor):\n    return equal(-x, x)\n"
    (tmp_path / "own.py").write_text(TWICE + wrong)
    test = eqsat.rules.as_tests(tmp_path / "own.py", examples=3)
    right, wrong = test.pytestmark[0].args[1]
    test(right)
    with pytest.raises(pytest.fail.Exception, match="the bits differ"):
        test(wrong)
