"""A program's `cpu` executor as PyTorch needs it: on its threads, and updating tensors in place."""

import ctypes
from functools import cache
from typing import TypeAlias

import torch

from eqsat._program import Program
from eqsat._toolchains import runnable_on
from eqsat.runtime.cpu.compiler import Compiler
from eqsat.runtime.cpu.executor import CpuExecutor
from eqsat.runtime.cpu.in_place import may_overwrite

# The number of an output, and that of the input which it replaces.
Updates: TypeAlias = tuple[tuple[int, int], ...]


def executor_for(program: Program, updates: Updates) -> tuple[CpuExecutor, dict[int, int]]:
    """With the updates that it can do in place."""
    executor, in_place = program._executor, {}
    assert isinstance(executor, CpuExecutor)
    if updates:
        plan = runnable_on("cpu", program._plan)
        pairs = {(y, x): (plan.inputs[x], plan.outputs[y].buffer) for y, x in updates}
        safe = {update: pair for update, pair in pairs.items() if may_overwrite(plan, *pair)}
        if in_place := dict(safe.keys()):
            code = Compiler().code(plan, successors=dict(safe.values()))
            executor = CpuExecutor(code, [(x.size,) for x in plan.inputs], executor._threads)
    executor.borrow_threads(_gomp_parallel())
    return executor, in_place


@cache
def _gomp_parallel() -> int:
    """Its address in the OpenMP library that PyTorch uses. Without one, it is 0."""
    try:
        return ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0
