"""What a call does around its kernels: scratch space, streams, graphs, the cache and the timer."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eqsat import EqsatError
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.reductions import SUM
from eqsat._program import Program
from eqsat.runtime._arena import arena_of
from eqsat.runtime._executor import Executor
from eqsat.runtime.cuda.backend import CudaMachine
from eqsat.runtime.cuda.detection import gpu_name
from tests import fake_cupy
from tests.helpers import BACKENDS, graph_of, planned, tensor

X = np.arange(64, dtype=np.float32)


@pytest.fixture
def cupy(monkeypatch):
    fake_cupy.install(monkeypatch)
    return fake_cupy


def counting(steps):
    """A plan that adds 1 in each of its kernels."""
    x = tensor(64)
    for _ in range(steps):
        x = b.apply("add", x, 1)
    return graph_of(x), planned(graph_of(x), disable=["fusion", "chains"])


def test_intermediates_reuse_memory():
    assert arena_of(counting(9)[1]).bytes == 2 * X.nbytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_last_block_combines_in_every_call_from_any_thread(backend):
    graph = graph_of(b.reduce(SUM, tensor(400_000)))
    plan = planned(graph, "a100")
    assert [bool(step.finisher) for step in plan.steps] == [True]
    program = Program(graph, plan, backend)
    with ThreadPoolExecutor(2) as pool:
        totals = pool.map(lambda k: program(np.full(400_000, k, np.float32))[0], range(6))
    assert list(totals) == [400_000 * k for k in range(6)]


def test_threads_and_streams_share_no_scratch_space(cupy):
    _, plan = counting(2)
    executor, (scratch,) = Executor(plan, CudaMachine(plan)), arena_of(plan).offsets

    def address():
        return executor.bound([X])[0][scratch].data.ptr

    with cupy.Stream() as stream:
        other = address()
        executor([X], to_host=False)
    assert {on for name, on in cupy.log if name != "nvrtc"} == {stream}
    with ThreadPoolExecutor(1) as pool:
        assert len({address(), address(), other, pool.submit(address).result()}) == 3


def test_a_graph_replays_only_at_the_addresses_that_it_holds(cupy):
    _, plan = counting(3)
    executor = Executor(plan, CudaMachine(plan))
    workspace, x = executor._workspace(), cupy.asarray(X.copy())
    memory, (y,) = executor.bound([x])
    for turn in range(3):
        x[:] = turn
        cupy.log.clear()
        workspace.run(memory)
        assert [name for name, _ in cupy.log] == (["graph"] if turn else ["kernel0"] * 3)
        assert y.tolist() == [turn + 3] * 64
    assert executor([X], to_host=True)[0].tolist() == (X + 3).tolist()
    assert y.tolist() == [5] * 64


def test_compiled_kernels_are_cached_and_a_damaged_entry_is_rebuilt(cupy, cache):
    _, plan = counting(1)
    for compilations in 1, 1, 2:
        if compilations == 2:
            (entry,) = cache.glob("kernels/*")
            entry.write_bytes(entry.read_bytes()[:-1])
        CudaMachine(plan)
        assert len(cupy.log) == compilations


def test_a_cache_that_cannot_be_written_costs_only_time(cupy, cache):
    (cache / "kernels").write_text("in the way")
    assert Program(*counting(1), "cuda")(X)[0].tolist() == (X + 1).tolist()


def test_clusters_are_refused_on_a_gpu_without_them(cupy, monkeypatch):
    monkeypatch.setattr(cupy.device, "compute_capability", "80")
    with pytest.raises(EqsatError, match="clusters"):
        CudaMachine(planned(graph_of(composites.softmax(tensor(900, 100_000), [1]))))


@pytest.mark.parametrize("real", [False, True])
def test_bench_times_both_plans_and_the_floor(cli, monkeypatch, real):
    if not real:
        fake_cupy.install(monkeypatch)
    elif not gpu_name():
        pytest.skip("needs a GPU")
    found = json.loads(cli("bench m.onnxtxt --dim n=50 --json")[1])
    assert found["floor"]["bytes_moved"] == 2 * 50 * 6 * 4
    for plan in found["before"], found["after"]:
        assert len(plan["steps"]) == plan["kernels"]
        assert min(step["measured_us"] for step in plan["steps"]) > 0
        assert plan["floor_share"] == found["floor"]["measured_us"] / plan["measured_us"]
    assert "of the floor" in cli("bench m.onnxtxt --dim n=50")[1]


@pytest.mark.skipif(bool(gpu_name()), reason="there is a GPU")
def test_bench_measures_nothing_without_a_gpu(cli):
    status, out = cli("bench m.onnxtxt --dim n=5 --device h100")
    assert ("no GPU was found, so nothing was measured" in status, out) == (True, "")
