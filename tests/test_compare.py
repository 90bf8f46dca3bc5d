"""`eqsat.compare`."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import eqsat
from eqsat.rules._catalog import RULES
from tests.helpers import SHARED, model_of

W = "<float[4,4] w = {1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,%s}>"


def model(body, inputs="x, z", constants="", output="float[4,4] y"):
    given = ", ".join(f"float[4,4] {name}" for name in inputs.split(", "))
    return model_of(f"m ({given}) => ({output}) {constants} {{ {body} }}")


def scaled(number):
    return model("y = Mul(x, n)", constants=f"<float n = {{{number}}}>")


TWICE = model("t = Transpose(x)  u = Transpose(t)  y = Add(u, z)")
SQUARE = model("y = Pow(x, n)", constants="<float n = {2}>"), model("y = Mul(x, x)")
CUBE = model("y = Pow(x, n)", constants="<float n = {3}>"), model("s = Mul(x, x) y = Mul(s, x)")


@pytest.mark.parametrize(
    ("a", "b", "mark"),
    [(TWICE, model("y = Add(x, z)"), "exact"), (*SQUARE, "reordering"), (*CUBE, "finite")],
)
def test_equal_graphs_get_the_strictest_mark_and_only_the_rules_that_are_needed(a, b, mark):
    found = eqsat.compare(a, b)
    assert (bool(found), found.verdict, found.mark) == (True, "equal", mark)
    others = [rule.name for rule in RULES if rule.name not in found.rules]
    assert eqsat.compare(a, b, disable=others).rules == found.rules != ()
    for name in found.rules:
        assert eqsat.compare(a, b, disable=[*others, name]).verdict == "not shown equal"


def test_any_two_sources_compare(tmp_path):
    x = np.zeros((4, 4), np.float32)
    program = eqsat.jit(lambda p, q: p + q, backend="numpy").program(x, x)
    program.save(tmp_path / "f.plan")
    assert str(eqsat.compare(program, tmp_path / "f.plan")).startswith("Equal (exact), by no rule")
    open_sum = model_of("m (float[n,4] a, float[n,4] b) => (float[n,4] c) { c = Add(a, b) }")
    assert eqsat.compare(open_sum, model("y = Add(x, z)"), dims={"n": 4})
    assert eqsat.compare(program, open_sum, dims={"n": 4})


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (scaled(2), scaled(2.1), "different"),
        (scaled(2), scaled(2.0000002), "not shown equal"),
        (scaled(0.0), scaled("-0.0"), "not shown equal"),
        (model("y = Sub(x, z)"), model("y = Sub(z, x)"), "different"),
        (model("y = Identity(x)"), model("y = Transpose(x)"), "different"),
        (model("y = Abs(x)"), model("r = Sqrt(x)  y = Mul(r, r)"), "different"),
        (*(model("y = Mul(x, w)", constants=W % n) for n in (16, 17)), "different"),
        (*(model("y = Mul(x, w)", constants=W % n) for n in (16, 16.000002)), "not shown equal"),
        (*[model("r = RandomNormalLike(x)  y = Add(r, z)")] * 2, "not shown equal"),
        # These are equal in the reals, and the second's result is nothing but rounding errors.
        (
            model("y = Sub(x, x)"),
            model("s = Add(x, z)  t = Sub(s, z)  d = Sub(t, x)  a = Abs(d)  y = Sqrt(a)"),
            "not shown equal",
        ),
    ],
)
def test_graphs_that_are_nearly_equal_are_not_called_equal(a, b, verdict):
    found = eqsat.compare(a, b, effort="quick")
    assert (bool(found), found.verdict, found.mark) == (False, verdict, None)
    assert ("does not mean different" in str(found)) == (verdict != "different")
    if verdict == "different":
        feed = dict(zip("xz", found.counterexample, strict=True))
        with np.errstate(invalid="ignore"):
            ours, theirs = (ReferenceEvaluator(m).run(None, feed) for m in (a, b))
        assert not np.allclose(ours, theirs, equal_nan=True)


def test_other_types_are_different():
    wide = model("y = Cast<to = 11>(x)", output="double[4,4] y")
    assert "'y' is f32[4,4] in the first, and f64[4,4]" in str(eqsat.compare(TWICE, wide))
    assert "inputs is 2 and 1" in str(eqsat.compare(TWICE, model("y = Neg(x)", "x")))


def test_inputs_whose_names_and_positions_disagree_need_a_choice():
    a, b = model("y = Sub(x, z)"), model("y = Sub(x, z)", "z, x")
    with pytest.raises(eqsat.EqsatError, match="'x' has another position"):
        eqsat.compare(a, b)
    assert eqsat.compare(a, b, pair_by="name")
    assert eqsat.compare(a, b, pair_by="position").verdict == "different"
    with pytest.raises(eqsat.EqsatError, match="by name"):
        eqsat.compare(a, model("y = Sub(x, q)", "q, x"), pair_by="name")


def test_weights_are_known_by_their_values_even_if_folded():
    a = model("t = Transpose(w)  y = Add(x, t)", constants=W % 16)
    folded = "<float[4,4] v = {1,5,9,13,2,6,10,14,3,7,11,15,4,8,12,%s}>"
    assert eqsat.compare(a, model("y = Add(x, v)", constants=folded % 16)).mark == "exact"
    assert not eqsat.compare(a, model("y = Add(x, v)", constants=folded % 16.000002))


@pytest.mark.shared
def test_a_bert_equals_what_it_is_written_back_as():
    path = SHARED / "models" / "bert_legacy13_static.onnx"
    found = eqsat.compare(path, eqsat.optimize(path), time_limit=600)
    assert (found.mark, "matmul_siblings" in found.rules) == ("exact", True)


def test_an_op_of_onnxruntime_equals_itself_alone():
    a, b = (model(f"y = Det({x})", output="float y") for x in "xz")
    renamed = model("t = Transpose(x)  u = Transpose(t)  d = Det(u)", output="float d")
    assert eqsat.compare(a, renamed).mark == "exact"
    assert eqsat.compare(a, b).verdict == "different"


def test_a_graph_with_ties_gets_only_exact_rules():
    tail = "t = ReduceMax(s)  y = Equal(s, t)"
    options = {"constants": "<float n = {2}>", "output": "bool[4,4] y"}
    a, b = (model(f"s = {s}  {tail}", **options) for s in ("Pow(x, n)", "Mul(x, x)"))
    assert eqsat.compare(a, b, effort="quick").verdict == "not shown equal"


def test_a_search_that_runs_out_of_time_says_so():
    assert "time_limit" in eqsat.compare(*SQUARE, time_limit=0).reason
