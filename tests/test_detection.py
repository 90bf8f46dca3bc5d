"""`auto` tells a machine without a GPU from one whose CUDA is broken."""

import sys
import tomllib

import pytest

from eqsat import EqsatError
from eqsat._settings import profile
from eqsat.runtime._backends import resolve_backend
from tests import fake_cupy
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("error")

OLD_DRIVER, NO_DEVICE = 35, 100


@pytest.fixture
def cuda(monkeypatch):
    fake_cupy.install(monkeypatch)
    return fake_cupy.cuda


def failing(error):
    def fail():
        raise error

    return fail


def without_devices(monkeypatch, cuda, status, driver):
    monkeypatch.setattr(cuda, "is_available", lambda: False)
    monkeypatch.setattr(cuda.runtime, "getDeviceCount", failing(fake_cupy.CUDARuntimeError(status)))
    monkeypatch.setattr(cuda.runtime, "driverGetVersion", lambda: driver)


def assert_reported(message):
    with pytest.warns(RuntimeWarning, match=message):
        assert resolve_backend("auto") != "cuda"
    with pytest.raises(EqsatError, match=message):
        resolve_backend("cuda")


def test_a_working_gpu_is_used_and_planned_for(cuda):
    assert (resolve_backend("auto"), profile().name) == ("cuda", "h200")


@pytest.mark.parametrize(("status", "driver"), [(OLD_DRIVER, 0), (NO_DEVICE, 13000)])
def test_having_no_gpu_is_no_fault(cuda, monkeypatch, status, driver):
    without_devices(monkeypatch, cuda, status, driver)
    assert resolve_backend("auto") != "cuda"


def test_an_old_driver_is_reported(cuda, monkeypatch):
    without_devices(monkeypatch, cuda, OLD_DRIVER, 12040)
    assert_reported(r"for CUDA 12\.4.*update the driver")


def test_a_missing_compiler_is_reported(cuda, monkeypatch):
    monkeypatch.setattr(cuda.nvrtc, "getVersion", failing(RuntimeError("no libnvrtc.so")))
    assert_reported("no libnvrtc")


def test_a_missing_cublas_is_reported(cuda, monkeypatch):
    monkeypatch.delattr(cuda, "cublas")
    assert_reported("cuBLAS")


def test_a_cupy_that_fails_to_import_is_reported(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ImportError('no libcudart.so')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert_reported("no libcudart")


@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_an_extra_brings_the_cuda_libraries(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "[ctk]" in project["optional-dependencies"][extra][0]
