"""`eqsat.compile` and the programs that it returns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eqsat
from eqsat.runtime.cuda.detection import gpu_name
from tests import fake_cupy
from tests.helpers import BACKENDS, onnx_text

MODEL = """m (float[rows,8] x, float[8,8] w) => (float[rows,8] y, float[rows,8] same) {
    p = MatMul(x, w)
    y = Relu(p)
    same = Identity(x)
}"""
X = np.arange(-12, 12, dtype=np.float32).reshape(3, 8)
W = np.arange(64, dtype=np.float32).reshape(8, 8) % 5


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(onnx_text(MODEL))
    return tmp_path / "m.onnxtxt"


def misaligned(array):
    memory = np.zeros(array.size + 1, array.dtype)[1:].reshape(array.shape)
    memory[...] = array
    return memory


@pytest.mark.parametrize("backend", BACKENDS)
def test_inputs_may_be_any_view_and_are_never_changed(path, backend):
    program = eqsat.compile(path, backend, dims={"rows": 3})
    assert (program.input_names, program.output_names) == (("x", "w"), ("y", "same"))
    for x in (X.copy(), np.asfortranarray(X), misaligned(X), X[::-1].copy()[::-1], X.astype(">f4")):
        x.flags.writeable = False
        y, same = program(x, W)
        assert type(y) is np.ndarray
        np.testing.assert_array_equal(y, np.maximum(X @ W, 0), strict=True)
        np.testing.assert_array_equal(same, X, strict=True)
        assert not np.shares_memory(same, x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_calls_share_nothing(path, backend):
    program = eqsat.compile(str(path), backend, dims={"rows": 3})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: program(X + k, W)[0], range(40)))
    for k, y in enumerate(results):
        np.testing.assert_array_equal(y, np.maximum((X + k) @ W, 0))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X,), "takes 2 inputs"),
        ((X[:2], W), r"'x' must have the shape \[3, 8\], got \[2, 8\]"),
        ((X, W.astype(np.float64)), "'w' must have the dtype float32, got float64"),
        ((X.tolist(), W), "must be an array, got a list"),
    ],
)
def test_a_wrong_input_is_named(path, arrays, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.compile(path, "numpy", dims={"rows": 3})(*arrays)


def test_auto_takes_the_gpu_if_there_is_one(path):
    assert eqsat.compile(path, dims={"rows": 3}).backend == ("cuda" if gpu_name() else "cpu")


@pytest.mark.parametrize("real", [False, True])
def test_gpu_arrays_stay_on_the_gpu(path, monkeypatch, real):
    if not real:
        fake_cupy.install(monkeypatch)
    elif not gpu_name():
        pytest.skip("needs a GPU")
    import cupy

    program = eqsat.compile(path, dims={"rows": 3})
    assert program.backend == "cuda"
    shifted = cupy.asarray(np.append(np.float32(0), X))[1:].reshape(X.shape)
    y, _ = program(shifted, cupy.asarray(W.T.copy()).T)
    np.testing.assert_array_equal(y.get(), np.maximum(X @ W, 0))
    assert type(program(X, W)[0]) is np.ndarray
    with pytest.raises(eqsat.EqsatError, match="takes arrays on the host"):
        eqsat.compile(path, "numpy", dims={"rows": 3})(shifted, W)


def test_the_public_names():
    assert dir(eqsat) == [
        "EGraph",
        "EqsatError",
        "Program",
        "compile",
        "jit",
        "load",
        "optimize",
        "saturate",
    ]
