"""Finds CuPy and a GPU, and tells a machine that has none from a broken installation."""

import importlib
from typing import Any

from eqsat._core.support.errors import EqsatError, described

_NO_DEVICE = 100  # cudaErrorNoDevice
_EXTRAS = "install eqsat with the extra cuda12 or cuda13"


class BrokenCudaError(EqsatError):
    """CuPy is installed, and something other than the lack of a GPU keeps it from working."""


def require_gpu() -> Any:
    """CuPy, if it sees a GPU and can compile and multiply there."""
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # What fails to load may raise anything.
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise EqsatError(
                f"the cuda back end needs a GPU and CuPy, which cannot be imported; {_EXTRAS}, "
                "or use the cpu back end"
            ) from None
        raise BrokenCudaError(f"CuPy cannot be imported ({described(error)}); {_EXTRAS}") from None
    if not cupy.cuda.is_available():
        _require_working_driver(cupy.cuda.runtime)
        raise EqsatError("the cuda back end found no GPU; use the cpu back end")
    try:  # CuPy loads both on first use, which would be after planning.
        cupy.cuda.nvrtc.getVersion()
        _ = cupy.cuda.cublas
    except Exception as error:
        raise BrokenCudaError(
            f"CuPy cannot load NVRTC or cuBLAS ({described(error)}); {_EXTRAS}"
        ) from None
    return cupy


def _require_working_driver(runtime: Any) -> None:
    """CUDA gives one error for an old driver and for none, but the latter has version 0."""
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE and (version := runtime.driverGetVersion()):
            raise BrokenCudaError(
                f"CuPy cannot use the NVIDIA driver, which is for CUDA {version // 1000}."
                f"{version % 1000 // 10} ({described(error)}); update the driver, or {_EXTRAS}, "
                "whichever it supports"
            ) from None


def cuda_fault() -> str | None:
    """What is wrong with the installation. To have no CuPy or no GPU is no fault."""
    try:
        require_gpu()
    except EqsatError as error:
        return str(error) if isinstance(error, BrokenCudaError) else None
    return None


def gpu_name() -> str | None:
    try:
        cupy = require_gpu()
    except EqsatError:
        return None
    name: bytes = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"]
    return name.decode()


def gpu_capability() -> int:
    """90 for compute capability 9.0. It is not among the attributes."""
    return int(require_gpu().cuda.Device().compute_capability)


def gpu_attributes() -> dict[str, int]:
    return dict(require_gpu().cuda.Device().attributes)
