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

# Pairs of an output's number, and that of an input whose memory it may take. The best come first.
Reuses: TypeAlias = tuple[tuple[int, int], ...]


def executor_for(program: Program, reuses: Reuses) -> tuple[CpuExecutor, dict[int, int]]:
    """With the input that each of some outputs must be written into."""
    executor, in_place = program._executor, dict[int, int]()
    assert isinstance(executor, CpuExecutor)
    if reuses:
        plan = runnable_on("cpu", program._plan)
        for y, x in reuses:
            is_free = y not in in_place and x not in in_place.values()
            if is_free and may_overwrite(plan, plan.inputs[x], plan.outputs[y].buffer):
                in_place[y] = x
    if in_place:
        successors = {plan.inputs[x]: plan.outputs[y].buffer for y, x in in_place.items()}
        code = Compiler().code(plan, successors=successors)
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
