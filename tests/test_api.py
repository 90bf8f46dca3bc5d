"""`eqsat.compile` and the programs that it returns."""

import pkgutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eqsat
from eqsat.runtime.cuda.detection import gpu_name
from tests import fake_cupy
from tests.helpers import BACKENDS, ROOT, onnx_text

MODEL = """m (float[rows,12] x, float[12,12] w) => (float[rows,12] y, float[rows,12] same) {
    p = MatMul(x, w)
    y = Relu(p)
    same = Identity(x)
}"""
X = np.arange(-30, 30, dtype=np.float32).reshape(5, 12)
W = np.arange(144, dtype=np.float32).reshape(12, 12) % 5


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
    program = eqsat.compile(path, backend, dims={"rows": 5})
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
    program = eqsat.compile(str(path), backend, dims={"rows": 5})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: program(X + k, W)[0], range(40)))
    for k, y in enumerate(results):
        np.testing.assert_array_equal(y, np.maximum((X + k) @ W, 0))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X,), "takes 2 inputs"),
        ((X[:2], W), r"'x' must have the shape \[5, 12\], got \[2, 12\]"),
        ((X, W.astype(np.float64)), "'w' must have the dtype float32, got float64"),
        ((X.tolist(), W), "must be an array, got a list"),
    ],
)
def test_a_wrong_input_is_named(path, arrays, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.compile(path, "numpy", dims={"rows": 5})(*arrays)


def test_auto_takes_the_gpu_if_there_is_one(path):
    assert eqsat.compile(path, dims={"rows": 5}).backend == ("cuda" if gpu_name() else "cpu")


@pytest.mark.parametrize("real", [False, True])
def test_gpu_arrays_stay_on_the_gpu(path, monkeypatch, real):
    if not real:
        fake_cupy.install(monkeypatch)
    elif not gpu_name():
        pytest.skip("needs a GPU")
    import cupy

    program = eqsat.compile(path, dims={"rows": 5})
    assert program.backend == "cuda"
    shifted = cupy.asarray(np.append(np.float32(0), X))[1:].reshape(X.shape)
    y, _ = program(shifted, cupy.asarray(W.T.copy()).T)
    np.testing.assert_array_equal(y.get(), np.maximum(X @ W, 0))
    assert type(program(X, W)[0]) is np.ndarray
    with pytest.raises(eqsat.EqsatError, match="takes arrays on the host"):
        eqsat.compile(path, "numpy", dims={"rows": 5})(shifted, W)


def test_the_public_names():
    assert dir(eqsat) == [
        "Comparison",
        "EClass",
        "EGraph",
        "EqsatError",
        "Program",
        "UnmatchedRule",
        "compare",
        "compile",
        "jit",
        "load",
        "optimize",
        "saturate",
    ]


def negated_twice(x):
    return x


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": [negated_twice]}, "paths of Python files .* got the function negated_twice"),
        ({"rules": negated_twice}, "paths of Python files"),
        ({"disable": [3]}, "names of rules or groups, got 3"),
        ({"time_limit": "5"}, "time limit must be 0 seconds or more, got '5'"),
        ({"extractor": ["ilp"]}, "no extractor is named"),
    ],
)
def test_an_option_of_the_wrong_kind_is_named(path, options, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.compile(path, dims={"rows": 5}, **options)


FORKING = """
import multiprocessing, sys, numpy as np, eqsat

def last_row(rows):
    program = eqsat.compile(sys.argv[1], "numpy", dims={"rows": rows})
    return program(np.full((rows, 12), rows, "f4"), np.eye(12, dtype="f4"))[0][-1, 0], str(program)

last_row(2)
with multiprocessing.get_context("fork").Pool(2) as pool:
    (three, _), (four, plan) = pool.map_async(last_row, [3, 4]).get(60)
assert (three, four) == (3, 4)
assert plan == str(eqsat.saturate(sys.argv[1], dims={"rows": 4}).extract(backend="numpy"))
import egglog
assert egglog.bindings.EGraph and egglog.EGraph()
"""


@pytest.mark.slow
def test_a_child_of_fork_searches_as_its_parent_does(path):
    subprocess.run([sys.executable, "-c", FORKING, path], check=True)


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [each.name for each in pkgutil.walk_packages(eqsat.__path__, "eqsat.") if each.ispkg]
    assert sorted(listed) == sorted(["eqsat", *found])
