"""The back ends by name."""

import warnings
from collections.abc import Callable, Sequence

from eqsat._core.ir.dtypes import Shape
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat.runtime._executor import Executor, Machine
from eqsat.runtime._numpy import NumpyMachine
from eqsat.runtime.cpu.detection import cpu_fault, thread_count
from eqsat.runtime.cpu.executor import CpuExecutor
from eqsat.runtime.cpu.jit import instruction_set
from eqsat.runtime.cuda.backend import CudaMachine
from eqsat.runtime.cuda.detection import cuda_fault, gpu_name, require_gpu
from eqsat.runtime.cuda.emulate import EmulatedMachine

MACHINES: dict[str, Callable[[Plan], Machine]] = {
    "cuda": CudaMachine,
    "emulate": EmulatedMachine,
    "numpy": NumpyMachine,
}
NAMES = ("cpu", *MACHINES)


def resolve_backend(name: str) -> str:
    """The back end that `name` stands for here. One that cannot run fails before planning."""
    if name == "auto":
        if fault := cuda_fault():
            warnings.warn(f"eqsat runs on the host, because {fault}", RuntimeWarning, stacklevel=3)
        return "cuda" if gpu_name() else host_backend()
    if name not in NAMES:
        raise EqsatError(f"no back end is named {name!r}; choose from auto, {', '.join(NAMES)}")
    if name == "cuda":
        require_gpu()
    if name == "cpu":
        instruction_set()
    return name


def host_backend() -> str:
    if fault := cpu_fault():
        warnings.warn(f"eqsat runs slowly, in NumPy: {fault}", RuntimeWarning, stacklevel=4)
    return "numpy" if fault else "cpu"


def executor_for(
    backend: str, plan: Plan, shapes: Sequence[Shape], threads: int | None
) -> Executor | CpuExecutor:
    if backend == "cpu":
        return CpuExecutor(plan, shapes, thread_count(threads))
    return Executor(plan, MACHINES[backend](plan))
