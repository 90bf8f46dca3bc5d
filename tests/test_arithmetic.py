"""Every function, cast and reduction means the same on each back end, at the extremes too."""

import itertools

import numpy as np
import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType, convert
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.numerics import TOLERANCES
from eqsat._core.ir.reductions import ARGMAX, ARGMIN, MAX, MIN, REDUCTIONS, SUM
from tests.helpers import assert_gives, assert_right, graph_of, planned, run_everywhere, tensor


def awkward(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        ordinary = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 64]).astype(dtype.numpy)
        return np.concatenate([ordinary, np.array(dtype.extremes, dtype.numpy)])
    values = [0, -0.0, 1, -1, 0.5, 2.5, -3.5, 7, 300, 1e-7, -65504, 3e38, np.inf, -np.inf, np.nan]
    return convert(np.array(values), dtype)


def assert_as_interpreted(graph, inputs, labels, device="h100", rounding=True):
    expected = evaluate(graph, inputs)
    for outputs in run_everywhere(graph, planned(graph, device), inputs):
        for label, node, got, want in zip(labels, graph.outputs, outputs, expected, strict=True):
            got, want = (convert(x, node.dtype.compute) for x in (got, want))
            if rounding and node.dtype.is_float:
                tolerance = TOLERANCES[node.dtype]
                np.testing.assert_allclose(got, want, tolerance, err_msg=label, strict=True)
            else:
                np.testing.assert_array_equal(got, want, label, strict=True)


LIKE_OTHERS = DType.I16, DType.U16, DType.U32, DType.F64  # The quick tests have their neighbours.


@pytest.mark.parametrize(
    "dtype", [pytest.param(x, marks=[pytest.mark.slow] * (x in LIKE_OTHERS)) for x in DType]
)
def test_functions(dtype):
    pairs = np.array(list(itertools.product(awkward(dtype), repeat=2)), dtype.numpy)
    x, y = (tensor(len(pairs), dtype=dtype, name=name) for name in "xy")
    operands = {1: [x], 2: [x, y], 3: [b.apply("less", x, y), x, y]}
    names = [name for name, function in FUNCTIONS.items() if dtype in function.accepts]
    graph = graph_of(*(b.apply(name, *operands[FUNCTIONS[name].arity]) for name in names))
    assert_as_interpreted(graph, list(pairs.T), names)


@pytest.mark.parametrize("dtype", DType)
def test_casts(dtype):
    x = tensor(len(awkward(dtype)), dtype=dtype)
    graph = graph_of(*(b.cast(x, target) for target in DType))
    assert_as_interpreted(graph, [awkward(dtype)], list(map(str, DType)), rounding=False)


@pytest.mark.parametrize(
    ("dtype", "device"),
    [(dtype, "tiny") for dtype in (DType.BOOL, DType.I8, DType.U64, DType.F16, DType.F64)]
    + [(DType.U64, "h100"), (DType.F16, "h100")],
)
def test_reductions(dtype, device):
    """Each row is ones but for one awkward value."""
    values = awkward(dtype)
    rows = np.ones((len(values), 1031), dtype.numpy)
    rows[np.arange(len(values)), np.arange(len(values)) * 70] = values
    kinds = [kind for kind in REDUCTIONS if dtype in kind.accepts]
    x = tensor(*rows.shape, dtype=dtype)
    graph = graph_of(*(b.reduce(kind, x, [1]) for kind in kinds))
    assert_as_interpreted(graph, [rows], list(map(str, kinds)), device)


def test_integer_division_truncates_and_never_traps():
    x, y = (tensor(4, dtype=DType.I32, name=name) for name in "xy")
    inputs = [np.int32([-7, 7, 5, -(2**31)]), np.int32([2, -2, 0, -1])]
    graph = graph_of(b.apply("div", x, y), b.apply("mod", x, y))
    assert_gives(graph, inputs, [[-3, -3, 0, -(2**31)], [1, -1, 0, 0]])


@pytest.mark.parametrize("device", ["h100", "tiny"])
def test_the_first_of_equals_wins_and_nan_beats_all(device):
    rows = np.full((3, 5000), -3, np.float32)
    rows[0, [77, 4000]] = -1
    rows[1, [10, 3000, 4500]] = 9, np.nan, np.nan
    x = tensor(3, 5000)
    graph = graph_of(*(b.reduce(kind, x, [1]) for kind in (ARGMAX, ARGMIN, MAX, MIN)))
    expected = [[77, 3000, 0], [0, 3000, 0], [-1, np.nan, -3], [-3, np.nan, -3]]
    assert_gives(graph, [rows], expected, device)


@pytest.mark.parametrize(
    ("statistic", "device"),
    [(composites.softmax, "h100")]
    + [(f, "tiny") for f in (composites.softmax, composites.log_softmax, composites.logsumexp)],
)
def test_masks_behave_in_long_rows(statistic, device):
    rows = np.random.default_rng(0).standard_normal((7, 6001), np.float32)
    for row, mask in enumerate([-np.inf, -65504, -3.4e38]):
        rows[row, :5900] = rows[row + 3] = mask
    rows[6, 17] = np.inf
    graph = graph_of(statistic(tensor(*rows.shape), [1]))
    assert_right(graph, planned(graph, device), [rows])


@pytest.mark.parametrize("device", ["h100", "tiny"])
def test_a_variance_does_not_cancel(device):
    rows = 1000 + np.random.default_rng(0).standard_normal((2, 9001), np.float32)
    graph = graph_of(composites.variance(tensor(*rows.shape), [1]))
    for (got,) in run_everywhere(graph, planned(graph, device), [rows]):
        np.testing.assert_allclose(got, rows.var(1, np.float64, keepdims=True), 1e-5)


def test_a_long_unsplit_sum_stays_accurate():
    graph = graph_of(b.reduce(SUM, tensor(1 << 20)))
    plan = planned(graph, "tiny", disable=["split"])
    assert_right(graph, plan, [np.full(1 << 20, 0.1, np.float32)])


def test_a_users_cast_rounds_inside_a_kernel():
    x = tensor(1, dtype=DType.F16)
    through = b.cast(b.cast(b.apply("add", x, 1), DType.F16), DType.F32)
    assert_gives(graph_of(through), [np.float16([2048])], [[2048]])


def test_exact_mode_rounds_after_every_op():
    x = tensor(1, dtype=DType.F16)
    graph = graph_of(b.apply("sub", b.apply("add", x, 1), x))
    assert_gives(graph, [np.float16([2048])], [[1]])
    assert_gives(graph, [np.float16([2048])], [[0]], exact=True)


def test_a_value_still_equals_its_own_maximum():
    y = b.apply("mul", tensor(2, 5000, dtype=DType.F16), 0.3)
    is_top = b.apply("equal", y, b.reduce(MAX, y, [1], keepdims=True))
    rows = np.zeros((2, 5000), np.float16)
    rows[:, 7] = 1.1
    assert_gives(graph_of(is_top), [rows], [rows > 0], "tiny")
