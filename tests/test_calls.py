"""What a call does around its kernels: scratch space, streams, graphs, the cache and the timer."""

import functools
import gc
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import EqsatError
from eqsat._core.gpu.schedule import Rows
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import SUM
from eqsat._core.plan.plan import Segment
from eqsat._program import Program
from eqsat.runtime._arena import arena_of
from eqsat.runtime._executor import Executor
from eqsat.runtime.cuda import blas, streams
from eqsat.runtime.cuda.backend import CudaMachine
from eqsat.runtime.cuda.detection import gpu_name
from eqsat.runtime.cuda.streams import lent, on_stream
from tests import fake_cupy
from tests import simulated_gpu as gpu
from tests.helpers import BACKENDS, graph_of, planned, tensor

X = np.arange(64, dtype=np.float32)
HAS_REAL_GPU = bool(gpu_name()) and "tests.real_cupy" not in sys.modules
on_any_gpu = pytest.mark.parametrize("cupy", ["simulated"] + ["real"] * HAS_REAL_GPU, indirect=True)


@functools.cache
def counting(steps):
    """A plan that adds 1 in each of its kernels."""
    x = tensor(64)
    for _ in range(steps):
        x = b.apply("add", x, 1)
    return graph_of(x), planned(graph_of(x), disable=["fusion", "chains"])


def layers(kernels=1):
    """Three layers, each of which multiplies by the identity, and adds 1 in each of its kernels."""
    return Program(*_layers(kernels), "cuda")


@functools.cache
def _layers(kernels):
    x = tensor(64)
    for _ in range(3):
        x = b.reshape(b.matmul(b.reshape(x, (8, 8)), b.constant(np.eye(8, dtype="f"))), (64,))
        for _ in range(kernels):
            x = b.apply("add", x, 1)
    return graph_of(x), planned(graph_of(x), disable=["fusion", "chains", "matmul"])


def test_intermediates_reuse_memory():
    assert arena_of(counting(9)[1]).bytes == 2 * X.nbytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_last_block_combines_in_every_call_from_any_thread(backend):
    graph = graph_of(b.reduce(SUM, tensor(400_000)))
    plan = planned(graph, "a100")
    assert [bool(step.last_block) for step in plan.steps] == [True]
    program = Program(graph, plan, backend)
    with ThreadPoolExecutor(2) as pool:
        totals = pool.map(lambda k: program(np.full(400_000, k, np.float32))[0], range(6))
    assert list(totals) == [400_000 * k for k in range(6)]


def queued():
    """What the host has queued since this was last asked."""
    names = [name for name, _ in gpu.log if name != "nvrtc"]
    gpu.log.clear()
    return names


def test_threads_and_streams_share_no_scratch_space(cupy):
    _, plan = counting(2)
    executor, (scratch,) = Executor(plan, CudaMachine(plan)), arena_of(plan).offsets

    def address():
        return executor.bound([X])[0][scratch].data.ptr

    with cupy.cuda.Stream() as stream:
        other = address()
        executor([X], to_host=False)
    assert {on for name, on in gpu.log if name != "nvrtc"} == {stream.ptr}
    with ThreadPoolExecutor(1) as pool:
        assert len({address(), address(), other, pool.submit(address).result()}) == 3


def test_a_loop_replays_a_whole_model_as_one_graph(cupy):
    program, x = layers(), cupy.asarray(X)
    for _ in range(4):
        queued()
        assert program(x)[0].tolist() == (X + 3).tolist()
    assert [name for name in queued() if name != "memcpy"] == ["graph"]


def test_fresh_addresses_leave_only_the_steps_that_touch_them_outside_the_graph(cupy):
    program, inputs = layers(), [cupy.asarray(X + turn) for turn in range(4)]
    queued()
    outputs = [program(x)[0] for x in inputs]
    singly = ["gemm", "kernel0"] * 3
    assert queued() == singly + ["gemm", "graph", "kernel0"] * 3
    assert [y.tolist() for y in outputs] == [(X + turn + 3).tolist() for turn in range(4)]


def test_a_product_that_cupy_makes_lies_between_graphs(cupy, monkeypatch):
    monkeypatch.setattr(blas, "suits_cublas", lambda _: False)
    monkeypatch.setattr(blas, "multiply_in_cupy", lambda *_: gpu.log.append(("matmul", 0)))
    program, x = layers(kernels=2), cupy.asarray(X)
    for _ in range(4):
        queued()
        program(x)
    assert queued() == ["matmul", "graph"] * 3


def test_a_capture_that_fails_costs_only_time(cupy, monkeypatch):
    def set_stream(handle, stream, real=gpu.CUBLAS.cublasSetStream_v2):
        return 13 if gpu.streamIsCapturing(stream) else real(handle, stream)

    monkeypatch.setattr(gpu.CUBLAS, "cublasSetStream_v2", set_stream)
    program, x = layers(), cupy.asarray(X)
    with pytest.warns(RuntimeWarning, match="cannot replay") as warned:
        outputs = [program(x)[0].tolist() for _ in range(5)]
    assert (outputs, len(warned)) == ([(X + 3).tolist()] * 5, 2)  # For the whole, and the middle.


@on_any_gpu
def test_weights_have_arrived_before_another_stream_reads_them(cupy):
    program = layers()
    with cupy.cuda.Stream(non_blocking=True):
        assert program(X)[0].tolist() == (X + 3).tolist()


@on_any_gpu
def test_a_first_call_on_a_stream_can_be_captured_by_the_user(cupy):
    graph = graph_of(b.reduce(SUM, b.apply("mul", tensor(150_000), tensor(name="y"))))
    plan = planned(graph, "a100")
    assert plan.steps[0].last_block
    program, x = Program(graph, plan, "cuda"), cupy.asarray(np.ones(150_000, "f"), blocking=True)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        (y,) = program(x, np.float32(2))
        with pytest.raises(EqsatError, match="while a CUDA graph is captured"):
            program(np.ones(150_000, "f"), np.float32(2))
        recording = stream.end_capture()
        for _ in range(2):
            y.data.memset_async(0, y.nbytes)
            recording.launch()
            assert y.tolist() == 300_000


@on_any_gpu
def test_the_memory_of_a_captured_call_is_never_reused(cupy):
    program, x = layers(), cupy.asarray(X, blocking=True)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        program(x)
        recording = stream.end_capture()
        others = [cupy.zeros(size, "f") for size in (64, 128) * 4]
        recording.launch()
        assert not any(other.get().any() for other in others)


def test_a_scalar_goes_to_the_gpu_once_and_keeps_its_sign(cupy):
    scaled, x = eqsat.jit(lambda x, k: x * k), cupy.asarray(X + 1)
    for k in 2.0, 0.0, -0.0, 2.0:
        assert scaled(x, k).get().tobytes() == ((X + 1) * np.float32(k)).tobytes()
    queued()
    scaled(x, -0.0)
    assert queued() == ["kernel0"]


def test_a_function_of_no_module_is_traced_while_cupy_is_imported(cupy):
    following = eqsat.jit(eval("lambda x: x + 1", {}))
    assert following(cupy.asarray(X)).tolist() == (X + 1).tolist()


@on_any_gpu
def test_a_constant_of_no_dimensions_keeps_its_sign(cupy):
    constant = CudaMachine(counting(1)[1]).constant(np.array(-0.0, np.float32))
    assert np.signbit(constant.get()).all()


@on_any_gpu
def test_an_output_that_is_an_input_is_copied(cupy):
    x = cupy.asarray(X)
    (y,) = Program(graph := graph_of(tensor(64)), planned(graph), "cuda")(x)
    assert (y.data.ptr != x.data.ptr, y.tolist()) == (True, X.tolist())


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
@on_any_gpu
def test_cublas_sums_in_float32(cupy, dtype):
    graph = graph_of(b.matmul(tensor(8, 8, dtype=dtype), tensor(8, 8, dtype=dtype, name="y")))
    x = np.tile([4096, 1, 0, 0, -4096, 0, 0, 0], (8, 1)).astype(dtype.numpy)
    (y,) = Program(graph, planned(graph), "cuda")(x, np.ones((8, 8), dtype.numpy))
    assert (y == 1).all()


def test_a_function_runs_on_the_gpu_that_its_arrays_are_on(cupy):
    following = eqsat.jit(lambda x: x + 1)
    with cupy.cuda.Device(1):
        there = cupy.asarray(X)
    here = cupy.asarray(X)
    for x in there, here, there:
        y = following(x)
        assert (y.device.id, y.tolist()) == (x.device.id, (X + 1).tolist())
    with pytest.raises(EqsatError, match="on GPU 1 and another on GPU 0"):
        eqsat.jit(np.add)(here, there)


def test_a_saved_plan_that_the_gpu_cannot_launch_is_scheduled_again(cupy, tmp_path):
    graph = graph_of(composites.softmax(tensor(2, 8192), [1]))
    plan = planned(graph, disable=["split"])
    clustered = Segment(plan.steps[0].work, Rows(column_threads=256, lanes=4, cluster=2))
    plan = replace(plan, steps=(replace(plan.steps[0], segments=(clustered,)),))
    Program(graph, plan, "numpy").save(tmp_path / "h100.plan")
    with cupy.cuda.Device(1):
        with pytest.raises(EqsatError, match="clusters"):
            CudaMachine(plan)
        (y,) = eqsat.load(tmp_path / "h100.plan", "cuda")(np.zeros((2, 8192), "f"))
    assert (y == 1 / 8192).all()


class Foreign:
    """An array of a library with streams of its own, as JAX has."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@on_any_gpu
def test_another_library_may_reuse_an_input_as_soon_as_the_call_returns(cupy):
    x = cupy.asarray(X, blocking=True)
    (y,) = Program(*counting(1), "cuda")(Foreign(x))
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        x.data.memset_async(0, x.nbytes)
        theirs.synchronize()
    assert y.tolist() == (X + 1).tolist()


@on_any_gpu
def test_a_result_is_not_reused_while_another_library_may_read_it(cupy):
    program, x = Program(*counting(1), "cuda"), cupy.asarray(X, blocking=True)
    kept, given = cupy.ndarray((64,), "f"), cupy.from_dlpack(Foreign(lent(program(Foreign(x))[0])))
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        kept.data.copy_from_device_async(given.data, given.nbytes)
    del given
    assert not cupy.zeros((64,), "f").get().any()
    theirs.synchronize()
    assert kept.tolist() == (X + 1).tolist()
    program(Foreign(x))
    assert not streams._given_back[0]


def test_work_can_go_on_a_stream_of_another_library(cupy):
    program, theirs = Program(*counting(1), "cuda"), cupy.cuda.Stream(non_blocking=True)
    with on_stream(cupy, 0, theirs.ptr):
        assert program(X)[0].tolist() == (X + 1).tolist()
    assert {on for name, on in gpu.log if name != "nvrtc"} == {theirs.ptr}


def test_compiled_kernels_are_cached_and_a_damaged_entry_is_rebuilt(cupy, cache):
    _, plan = counting(1)
    for compilations in 1, 1, 2:
        if compilations == 2:
            (entry,) = cache.glob("kernels/*")
            entry.write_bytes(entry.read_bytes()[:-1])
        CudaMachine(plan)
        assert len(gpu.log) == compilations


def test_a_cache_that_cannot_be_written_costs_only_time(cupy, cache):
    (cache / "kernels").write_text("in the way")
    assert Program(*counting(1), "cuda")(X)[0].tolist() == (X + 1).tolist()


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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_emulated_program_is_unloaded_once_it_is_dropped():
    def libraries():
        gc.collect()
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[5] for line in lines if "kernels.so" in line}

    graph, before = graph_of(b.reduce(SUM, tensor(3, 700), [1])), libraries()
    program = Program(graph, planned(graph), "emulate")
    program(np.ones((3, 700), np.float32))
    assert len(libraries() - before) == 1
    del program
    assert libraries() <= before
