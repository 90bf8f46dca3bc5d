"""Matrix products on the CPU: in BLAS, on packed weights, and as plain kernels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType, convert
from eqsat._inputs import Signature
from eqsat._program import Program
from eqsat.runtime.cpu import panels
from eqsat.runtime.cpu.jit import instruction_set
from eqsat.runtime.cpu.jobs import jobs_of
from tests.cpu_helpers import FEATURES, assert_right_guarded
from tests.helpers import graph_of, planned, sliced, tensor


def weights(*shape, dtype=DType.F32):
    return b.constant(convert(np.random.default_rng(1).standard_normal(shape), dtype))


def kinds_of_argument(plan):
    return {type(x) for job in jobs_of(plan, instruction_set())[0] for x in job.arguments}


def assert_right_by(kind, *outputs):
    graph = graph_of(*outputs)
    plan = planned(graph, "cpu", disable=["matmul_as_sum"])
    assert kinds_of_argument(plan) & {panels.Panels, DType} == ({kind} - {None})
    assert_right_guarded(graph, plan, Signature(graph).draw())


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("dtype", [DType.F32, DType.F64, DType.BF16])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 3, 2), (6, 16, 64), (203, 1031, 215)])
def test_constant_weights_are_packed(m, k, n, dtype, features, monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", features)
    assert_right_by(panels.Panels, b.matmul(tensor(m, k, dtype=dtype), weights(k, n, dtype=dtype)))


def test_packed_weights_meet_strided_operands_and_results():
    x, w = tensor(3, 29, 41), weights(50, 37)
    assert_right_by(panels.Panels, b.matmul(sliced(x, 2, 4, None), b.transpose(w, (1, 0))))
    assert_right_by(panels.Panels, b.matmul(b.transpose(tensor(50, 9), (1, 0)), w))
    parts = [b.matmul(tensor(9, 50, name=name), w) for name in "xy"]
    assert_right_by(panels.Panels, b.concat(parts, 1))


def test_weights_past_the_limit_go_to_blas(monkeypatch):
    monkeypatch.setattr(panels, "MAX_PACKED_BYTES", 100)
    assert_right_by(DType, b.matmul(tensor(5, 9), weights(9, 7)))


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64, DType.F16])
def test_blas_reads_heads_and_transposes_where_they_lie(dtype):
    q, k = (b.transpose(tensor(2, 19, 3, 11, dtype=dtype, name=n), (0, 2, 1, 3)) for n in "qk")
    scores = b.matmul(q, b.transpose(k, (0, 1, 3, 2)))
    assert not planned(graph_of(scores), "cpu").launches
    assert_right_by(DType, scores)


def test_no_more_threads_enter_blas_than_it_can_hold():
    plan = planned(graph_of(b.matmul(*(tensor(1024, 400, 400, name=n) for n in "xy"))), "cpu")
    assert [job.chunks for job in jobs_of(plan, instruction_set())[0]] == [64]


def test_a_product_of_integers_is_a_kernel():
    assert_right_by(None, b.matmul(*(tensor(13, 13, dtype=DType.I32, name=name) for name in "xy")))


def test_blas_gives_the_same_bits_on_any_threads_and_gets_its_own_back():
    graph = graph_of(b.matmul(tensor(301, 257), tensor(257, 403, name="y")))
    plan, inputs = planned(graph, "cpu"), Signature(graph).draw()
    import scipy.linalg  # noqa: F401  It loads the BLAS that eqsat calls.

    before = [pool["num_threads"] for pool in threadpool_info()]

    def bits(threads):
        return Program(graph, plan, "cpu", threads)(*inputs)[0].tobytes()

    with ThreadPoolExecutor(2) as callers:
        assert len({bits(1), *callers.map(bits, (1, 2, 5, 2))}) == 1
    assert [pool["num_threads"] for pool in threadpool_info()] == before
