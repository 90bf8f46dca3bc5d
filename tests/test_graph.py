"""Types, the printed form, and the interpreter."""

import numpy as np
import pytest

from eqsat import EqsatError
from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType, convert
from eqsat._core.ir.interpreter import evaluate, evaluate_float64
from eqsat._core.ir.reductions import ALL, ARGMAX, MAX, PROD, SUM
from tests.helpers import graph_of, tensor

X = tensor(2, 3)


def test_a_graph_prints_with_its_types():
    assert str(graph_of(b.reduce(SUM, b.apply("exp", X), [-1]))).splitlines() == [
        "%0: f32[2,3] = input<'x'>",
        "%1: f32[2,3] = exp(%0)",
        "%2: f32[2,1] = sum<1>(%1)",
        "%3: f32[2] = reshape<(2,)>(%2)",
        "return 'y0': %3",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: b.reshape(X, (4, 2)), r"cannot reshape f32\[2,3\] to \[4, 2\]"),
        (lambda: b.transpose(X, (0, 0)), "not a permutation"),
        (lambda: b.concat([X, tensor(3, 2)], 0), r"f32\[2,3\] and f32\[3,2\]"),
        (lambda: b.apply("add", X, tensor(2)), "cannot broadcast"),
        (lambda: b.apply("add", X, tensor(3, dtype=DType.F16)), "add needs"),
        (lambda: b.apply("exp", tensor(3, dtype=DType.I32)), "not defined on i32"),
        (lambda: b.reduce(SUM, X, [1, -1]), "name an axis twice"),
        (lambda: b.reduce(SUM, X, [2]), "out of range"),
        (lambda: b.reduce(ALL, X), "not defined on f32"),
        (lambda: b.reduce(ARGMAX, tensor(2, 0), [1]), "at least one value"),
        (lambda: b.matmul(X, X), "cannot multiply"),
    ],
)
def test_an_ill_typed_op_shows_what_it_got(build, message):
    with pytest.raises(EqsatError, match=message):
        build()


def test_a_full_reduction_has_rank_zero():
    assert b.reduce(SUM, X).shape == ()
    assert b.reduce(SUM, X, keepdims=True).shape == (1, 1)


def test_reducing_nothing_gives_the_identity():
    x = tensor(2, 0)
    graph = graph_of(*(b.reduce(kind, x, [1]) for kind in (SUM, PROD, MAX)))
    results = evaluate(graph, [])
    assert [r.tolist() for r in results] == [[0, 0], [1, 1], [-np.inf, -np.inf]]


def test_sixteen_bit_sums_accumulate_in_float32():
    graph = graph_of(b.reduce(SUM, tensor(4096, dtype=DType.BF16)))
    assert evaluate(graph, [np.ones(4096, DType.BF16.numpy)]) == [4096]


def test_float64_evaluation_rounds_only_where_the_user_casts():
    x = tensor(1)
    plus = b.apply("add", x, 1e-9)
    ours, theirs = b.carried_as(plus, DType.F16), b.cast(plus, DType.F16)
    kept, rounded = evaluate_float64(graph_of(ours, theirs), [np.ones(1, np.float32)])
    assert kept > 1
    assert rounded == 1


@pytest.mark.parametrize("narrow", [d for d in DType if d.itemsize <= 2])
def test_a_type_holds_another_only_if_every_value_survives(narrow):
    bits = np.arange(2 if narrow is DType.BOOL else 256**narrow.itemsize)
    values = bits.astype(f"u{narrow.itemsize}").view(narrow.numpy)
    exact = convert(values, DType.F64)
    for wide in DType:
        survives = np.array_equal(convert(convert(values, wide), DType.F64), exact, equal_nan=True)
        assert wide.holds(narrow) == survives, wide
