"""eqsat works with the real CuPy for CUDA 12 and 13, and at the least versions that it declares."""

import platform
import sys
import tomllib

import pytest

from eqsat.runtime.cuda.detection import driver_version
from tests.helpers import ROOT
from tests.test_packaging import run

pytestmark = [
    pytest.mark.packaging,
    pytest.mark.skipif(platform.system() != "Linux", reason="needs CuPy's wheels for Linux"),
]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ON_SIMULATED_GPUS = [
    "tests/test_calls.py",
    "tests/test_open_cuda_calls.py",
    "tests/test_gpu_calls.py",
    "tests/test_detection.py",
    "tests/with_real_cupy.py",
]
SLOW_IN_THE_EMULATOR = "floor[True]"
# These use no part of CuPy that the others do not.
ALIKE_IN_ANY_VERSION = "floor or doctors or profiles or replayed] or short_sorts or onnxruntime"
# With the commands below, they use each of the other dependencies.
ON_THE_HOST = ["tests/test_cpu_products.py", "tests/test_explain.py", "tests/test_index.py"]


def environment(folder, extra, requirements, *options):
    """With CuPy as the extra has it, but only those parts of CUDA that we use: the rest is 1 GB."""
    (cupy,) = PROJECT["optional-dependencies"][extra]
    uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / "bin" / "python"
    toolkit = f"cuda-toolkit[cublas,cudart,nvrtc]=={extra.removeprefix('cuda')}.*"
    run(*uv, "venv", "--python", sys.executable, folder, cwd=ROOT)
    install = [*uv, "pip", "install", "--python", python]
    run(*install, *options, cupy.replace("[ctk]", ""), *requirements, cwd=folder)
    run(*install, toolkit, cwd=folder)
    (metadata,) = folder.glob("lib/*/site-packages/cupy_*.dist-info/METADATA")
    (ctk,) = (line for line in metadata.read_text().splitlines() if 'extra == "ctk"' in line)
    assert "[ctk]" in cupy
    assert all(part in ctk for part in ("cublas", "cudart", "nvrtc"))
    return python


def on_simulated_gpus(python, leave_out):
    line = python, "-m", "pytest", "-q", "-p", "tests.real_cupy", *ON_SIMULATED_GPUS
    run(*line, "-k", f"not ({leave_out})", cwd=ROOT)


def test_the_newest_cupy_for_cuda_13(tmp_path):
    python = environment(tmp_path / "env", "cuda13", ["--no-deps", "cuda-pathfinder"])
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "others.pth").write_text(
        "\n".join(x for x in sys.path if x.endswith("site-packages"))
    )
    on_simulated_gpus(python, SLOW_IN_THE_EMULATOR)
    if not driver_version():  # With no simulation: to have no driver is no fault.
        asks = "from eqsat.runtime.cuda.detection import cuda_fault; print(cuda_fault())"
        assert run(python, "-c", asks, cwd=ROOT) == "None\n"


def test_the_least_versions_with_cuda_12(tmp_path):
    requirements = [*PROJECT["dependencies"], "pytest>=8"]
    least = "--resolution", "lowest-direct", "--only-binary", ":all:"
    python = environment(tmp_path / "env", "cuda12", requirements, *least)
    on_simulated_gpus(python, f"{SLOW_IN_THE_EMULATOR} or {ALIKE_IN_ANY_VERSION}")
    run(python, "-m", "pytest", "-q", *ON_THE_HOST, cwd=ROOT)
    example = ROOT / "examples" / "residual_norm.onnxtxt"
    for command in (
        ["run", "--help"],
        ["optimize", example, "-o", tmp_path / "m.onnx", "--check"],
        ["sweep", example, "--extractor", "ilp", "--vary", "sms=66", "-o", tmp_path / "s.csv"],
    ):
        run(python, "-m", "eqsat", *command, cwd=ROOT)
