"""The judge of results must be able to fail."""

import numpy as np
import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir import composites, indexing
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.numerics import check
from tests.helpers import graph_of, tensor

ROWS = np.random.default_rng(0).standard_normal((2, 50_000), np.float32)
X = tensor(*ROWS.shape)


def fault(node, spoil, rows=ROWS):
    graph = graph_of(node)
    (verdict,) = check(graph, [rows], [spoil(evaluate(graph, [rows])[0].copy())])
    return verdict.fault


def with_one(value):
    def spoil(y):
        y[1, 5] = value
        return y

    return spoil


@pytest.mark.parametrize(
    "spoil",
    [np.zeros_like, lambda y: y * 1.0001, with_one(np.nan), with_one(np.inf), np.float64, np.ravel],
)
def test_a_wrong_softmax_is_caught(spoil):
    assert not fault(composites.softmax(X, [1]), lambda y: y)
    assert fault(composites.softmax(X, [1]), spoil)


def test_a_mask_excuses_nothing():
    masked = b.apply("add", X, b.constant(np.float32([0, -1e9] * 25_000)))
    assert fault(composites.softmax(masked, [1]), np.zeros_like)


def test_moved_data_is_compared_exactly():
    assert "at [0, 0]" in fault(b.transpose(X, (1, 0)), lambda y: np.nextafter(y, np.inf))


def test_the_narrowest_type_on_the_way_sets_the_tolerance():
    through_half = b.cast(b.apply("exp", b.cast(X, DType.F16)), DType.F32)
    assert not fault(through_half, lambda y: y * 1.001)
    assert fault(through_half, lambda y: y * 1.004)


def test_an_output_that_cancels_is_judged_by_what_feeds_it():
    nothing = composites.total(composites.centred(X, [1]), [1])
    assert not fault(nothing, lambda y: np.full_like(y, 1e-5))
    assert fault(nothing, lambda y: np.full_like(y, 1e-2))


def test_a_sorted_value_keeps_the_scale_of_what_cancelled_in_it():
    nothing = indexing.sort(b.apply("sub", X, X), 1, descending=True, count=1)
    rows = np.ones_like(ROWS)
    assert not fault(nothing, lambda y: np.full_like(y, 1e-6), rows)
    assert fault(nothing, lambda y: np.full_like(y, 1e-3), rows)
