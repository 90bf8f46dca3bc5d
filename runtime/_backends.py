"""The back ends by name."""

from collections.abc import Callable

from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat.runtime._executor import Machine
from eqsat.runtime._numpy import NumpyMachine
from eqsat.runtime.cuda.backend import CudaMachine, gpu_name, require_gpu
from eqsat.runtime.cuda.emulate import EmulatedMachine

MACHINES: dict[str, Callable[[Plan], Machine]] = {
    "cuda": CudaMachine,
    "emulate": EmulatedMachine,
    "numpy": NumpyMachine,
}


def resolve_backend(name: str) -> str:
    """The back end that `name` stands for here. One that cannot run fails before planning."""
    if name == "auto":
        return "cuda" if gpu_name() else "numpy"
    if name not in MACHINES:
        raise EqsatError(f"no back end is named {name!r}; choose from auto, {', '.join(MACHINES)}")
    if name == "cuda":
        require_gpu()
    return name
