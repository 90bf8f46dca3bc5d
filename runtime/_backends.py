"""The back ends by name."""

import warnings
from collections.abc import Callable

from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat.runtime._executor import Machine
from eqsat.runtime._numpy import NumpyMachine
from eqsat.runtime.cuda.backend import CudaMachine
from eqsat.runtime.cuda.detection import cuda_fault, gpu_name, require_gpu
from eqsat.runtime.cuda.emulate import EmulatedMachine

MACHINES: dict[str, Callable[[Plan], Machine]] = {
    "cuda": CudaMachine,
    "emulate": EmulatedMachine,
    "numpy": NumpyMachine,
}


def resolve_backend(name: str) -> str:
    """The back end that `name` stands for here. One that cannot run fails before planning."""
    if name == "auto":
        if fault := cuda_fault():
            warnings.warn(f"eqsat runs on the host, because {fault}", RuntimeWarning, stacklevel=3)
        return "cuda" if gpu_name() else "numpy"
    if name not in MACHINES:
        raise EqsatError(f"no back end is named {name!r}; choose from auto, {', '.join(MACHINES)}")
    if name == "cuda":
        require_gpu()
    return name
