"""Scans agree with NumPy, fuse with their neighbours, and split when they are long."""

from random import Random

import numpy as np
import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import ALL, ANY_OF, MAX, MIN, PROD, SUM
from eqsat._inputs import Signature
from eqsat._program import Program
from eqsat._settings import profile
from eqsat.extract.cpu.schedules import schedules
from eqsat.runtime import _numpy
from tests.cpu_helpers import assert_right_guarded, scheduled, wild_schedule
from tests.helpers import assert_gives, graph_of, planned, points, sliced, tensor


def test_each_kind_of_scan_is_numpys():
    x = np.random.default_rng(0).integers(-2, 3, (5, 19)).astype(np.float32)
    x[1, 7] = np.nan
    given, flags = tensor(5, 19), b.apply("less", tensor(5, 19, name="y"), 1)
    outputs = {
        b.scan(SUM, given, 1): np.cumsum(x, 1),
        b.scan(PROD, given, 0): np.cumprod(x, 0),
        b.scan(MAX, given, 1): np.maximum.accumulate(x, 1),
        b.scan(MIN, given, 0, reverse=True): np.minimum.accumulate(x[::-1])[::-1],
        b.scan(SUM, given, -1, exclusive=True): np.cumsum(np.pad(x, [(0, 0), (1, 0)]), 1)[:, :-1],
        b.scan(ALL, flags, 1): np.logical_and.accumulate(x < 1, 1),
        b.scan(ANY_OF, flags, 0): np.logical_or.accumulate(x < 1, 0),
    }
    assert_gives(graph_of(*outputs), [x, x], outputs.values())


def drawdown(x):
    """Two scans and a reduction in one sweep, and the scans again in a second."""
    wealth = b.scan(SUM, b.apply("tanh", x), -1)
    below = b.apply("sub", wealth, b.scan(MAX, wealth, -1))
    return b.apply("sub", below, b.reduce(MIN, below, [-1], keepdims=True))


def across_seams(x):
    """The columns have two digits and a seam, and the rows have a seam too."""
    mixed = b.reshape(b.transpose(b.reshape(x, (7, 5, 9)), (0, 2, 1)), (7, 45))
    return b.concat([b.scan(SUM, b.concat([sliced(x, 1, 3), mixed], 1), 1)] * 2, 0)


@pytest.mark.parametrize("device", ["cpu", "h100"])
def test_scans_fuse_with_what_is_around_them(device):
    assert len(planned(graph_of(drawdown(tensor(4096, 512))), device).steps) == 1


@pytest.mark.parametrize(
    ("build", "shape", "dtype"),
    [
        (drawdown, (11, 37), DType.F32),
        (across_seams, (7, 45), DType.I16),
        (lambda x: b.scan(SUM, x, 0), (23, 41), DType.BF16),
    ],
)
def test_a_scan_is_right_under_any_cpu_schedule(build, shape, dtype):
    graph, random = graph_of(build(tensor(*shape, dtype=dtype))), Random(0)
    plan, inputs = planned(graph, "cpu"), Signature(graph).draw()
    for _ in range(3):
        for choose in (
            lambda kernel: random.choice(list(schedules(kernel, profile("cpu")))),
            lambda kernel: wild_schedule(random, kernel),
        ):
            assert_right_guarded(graph, scheduled(plan, choose), inputs)


def test_the_numpy_back_end_carries_a_scan_from_slab_to_slab(monkeypatch):
    monkeypatch.setattr(_numpy, "SLAB", 16)
    graph, x = graph_of(b.scan(SUM, tensor(2, 50, dtype=DType.I32), 1)), np.ones((2, 50), np.int32)
    np.testing.assert_array_equal(Program(graph, planned(graph), "numpy")(x)[0], x.cumsum(1))


def test_a_long_scan_is_split_and_its_work_grows_in_proportion():
    short, long = (planned(graph_of(b.scan(SUM, tensor(n), 0))) for n in (1 << 20, 1 << 24))
    assert min(kernel.rows for kernel, _ in short.segments if kernel.scans) == 1
    assert max(kernel.rows for kernel, _ in short.segments if kernel.scans) >= 64
    assert points(long) <= 17 * points(short)


@pytest.mark.parametrize("disable", [[], ["split"]])
def test_a_long_running_sum_does_not_drift(disable):
    graph, x = graph_of(b.scan(SUM, tensor(1 << 21), 0)), np.full(1 << 21, 0.1, np.float32)
    (sums,) = Program(graph, planned(graph, "cpu", disable=disable), "cpu")(x)
    np.testing.assert_allclose(sums, x.cumsum(dtype=np.float64), 3e-6)
