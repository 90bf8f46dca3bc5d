"""The cpu back end's threads, memory, cache and errors."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import eqsat
from eqsat import EqsatError
from eqsat._core.ir.dtypes import DType
from eqsat.runtime.cpu import allocator, detection, jit
from tests.helpers import ROOT, model_of, onnx_text

WIDE = "m (float[300,1000] x) => (float[300,1000] y) { y = Softmax(x) }"
X = np.random.default_rng(0).standard_normal((300, 1000), np.float32)
needs_linux = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")


@pytest.fixture
def program():
    return eqsat.compile(model_of(WIDE), "cpu", threads=3)


def assert_is_softmax(program, x=X):
    np.testing.assert_allclose(program(x)[0], special.softmax(x.astype(np.float64), 1), 1e-5)


def in_a_new_process(script, **variables):
    head = "import os, time, eqsat, numpy as np, onnx.parser\n"
    head += f"model = onnx.parser.parse_model({onnx_text(WIDE)!r})\n"
    line, environment = [sys.executable, "-c", head + script], os.environ | variables
    done = subprocess.run(
        line, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@needs_linux
def test_workers_start_as_asked_and_then_sleep():
    script = """
x, ours = np.ones((300, 1000), np.float32), set()
for threads in 1, None, 5:
    program = eqsat.compile(model, "cpu", threads=threads)
    before = set(os.listdir("/proc/self/task"))
    program(x)
    ours |= set(os.listdir("/proc/self/task")) - before
    print(len(ours))
while not all("sleeping" in open(f"/proc/self/task/{n}/status").read() for n in ours):
    time.sleep(0.01)
print(program(x)[0].sum().round())
"""
    assert in_a_new_process(script, EQSAT_NUM_THREADS="3") == ["0", "2", "4", "300.0"]


def test_python_runs_on_during_a_call():
    """With a switch interval of an hour, the other thread runs only if a call releases the GIL."""
    program = eqsat.compile(model_of(WIDE), "cpu", threads=1)
    has_run, may_go, interval = [], threading.Lock(), sys.getswitchinterval()
    may_go.acquire()
    other = threading.Thread(target=lambda: has_run.append(may_go.acquire()))
    other.start()
    program(X)
    sys.setswitchinterval(3600)
    try:
        may_go.release()
        ran_meanwhile = any(program(X) and has_run for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_meanwhile


def test_many_threads_share_one_program(program):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: assert_is_softmax(program, X * n), [n / 24 for n in range(24)]))


@needs_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_fork_starts_workers_of_its_own(program):
    def child():
        assert_is_softmax(program)
        held[...] = 0
        assert len(os.listdir("/proc/self/task")) >= 3

    (held,) = program(X)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert (process.exitcode, held.all()) == (0, True)
    assert_is_softmax(program)


@needs_linux
@pytest.mark.slow
def test_a_fork_may_come_while_another_thread_is_in_blas():
    script = """
import threading
product, x = eqsat.jit(lambda a: a @ (a + 1), backend="cpu"), np.ones((400, 400), np.float32)
product(x)
threading.Thread(target=lambda: all(product(x).all() for _ in iter(int, 1)), daemon=True).start()
for _ in range(10):
    if not (child := os.fork()):
        os._exit(int(product(x)[0, 0] != 800))
    print(os.waitpid(child, 0)[1])
os._exit(0)
"""
    assert in_a_new_process(script, PYTHONUNBUFFERED="1") == ["0"] * 10


def test_any_byte_but_0_is_true():
    flags = np.uint8([0, 1, 2, 255]).view(bool)
    total, doubled = eqsat.jit(lambda x: (x.sum(), x.astype("f4") * 2), backend="cpu")(flags)
    assert (total, doubled.tolist()) == (3, [0, 2, 2, 2])


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, 1025])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(EqsatError, match="threads must be a whole number from 1 to 1024"):
        eqsat.compile(model_of(WIDE), threads=threads)


@pytest.mark.parametrize("text", ["0", "two", "1.5", "-3", "²"])
def test_a_bad_thread_count_in_the_environment_is_refused(text, monkeypatch):
    monkeypatch.setenv("EQSAT_NUM_THREADS", text)
    with pytest.raises(EqsatError, match="EQSAT_NUM_THREADS must be a whole number"):
        eqsat.compile(model_of(WIDE), "cpu")


@needs_linux
def test_the_default_is_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.delenv("EQSAT_NUM_THREADS", raising=False)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert detection.thread_count() == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1],
        X.astype(">f4"),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
        np.broadcast_to(X[0], X.shape),
        X.view(type("Mine", (np.ndarray,), {})),
    ],
    ids=["by columns", "reversed", "big-endian", "misaligned", "broadcast", "subclass"],
)
def test_an_array_may_lie_in_memory_in_any_way(program, x):
    assert_is_softmax(program, x)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([X.view(np.int32)], "dtype"),
        ([X[1:]], "shape"),
        ([X.ravel()], "shape"),
        ([], "got 0"),
        ([None], "array"),
    ],
)
def test_the_native_checks_let_no_wrong_array_through(program, arrays, message):
    with pytest.raises(EqsatError, match=message):
        program(*arrays)


def test_an_output_is_reused_only_once_its_last_view_has_died(program):
    view = program(X)[0][5:]
    expected, address = view.copy(), view.base.ctypes.data
    assert program(-X)[0].ctypes.data != address
    np.testing.assert_array_equal(view, expected)
    del view
    assert program(X)[0].ctypes.data == address


def test_the_memory_that_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(allocator, "MAX_KEPT_BYTES", 1 << 20)
    for size in range(100_000, 100_030):
        allocator.maker((size,), DType.U8)()
    assert 0 < sum(block.size for block in allocator._free) <= 1 << 20


def test_memory_that_cannot_be_had_is_one_clear_error():
    side = 1 << 24
    body = (
        f"m (float[{side},1] x, float[1,{side}] y) => (float[{side},{side}] z) {{ z = Add(x, y) }}"
    )
    with pytest.raises(EqsatError, match="out of memory"):
        eqsat.compile(model_of(body), "cpu")(np.zeros((side, 1), "f"), np.zeros((1, side), "f"))


def test_compiled_code_is_cached_by_instruction_set(monkeypatch):
    compiled, optimised = [], jit._optimised
    monkeypatch.setattr(
        jit, "_optimised", lambda *given: compiled.append(given[1]) or optimised(*given)
    )
    older = jit.instruction_set()._replace(
        cpu="generic", features=jit.instruction_set().features - {"aes"}
    )
    source = "define void @f() { ret void }"
    for isa in jit.instruction_set(), older, jit.instruction_set(), older:
        assert jit.Library([source], isa).address("f")
    assert compiled == [jit.instruction_set(), older]


def test_an_old_processor_is_refused_by_name_and_auto_falls_back(monkeypatch):
    old = jit.InstructionSet("x86_64-unknown-linux-gnu", "nehalem", frozenset({"sse4.2"}))
    monkeypatch.setattr(jit, "_detected", lambda: old)
    monkeypatch.setattr("eqsat.runtime._backends.gpu_name", lambda: None)
    with pytest.raises(EqsatError, match=r"needs x86-64 with AVX2.*nehalem"):
        eqsat.compile(model_of(WIDE), "cpu")
    with pytest.warns(RuntimeWarning, match="nehalem"):
        program = eqsat.compile(model_of(WIDE))
    assert program.backend == "numpy"
    assert_is_softmax(program)


def test_unknown_features_are_refused(monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", "sse")
    with pytest.raises(EqsatError, match="must be native or avx2"):
        eqsat.compile(model_of(WIDE), "cpu")
