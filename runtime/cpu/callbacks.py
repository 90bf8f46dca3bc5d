"""Sorts and runs of onnxruntime, for which a plan's native code calls back into Python.

The libraries release the GIL, so our threads sort their rows side by side.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.ops import Sort
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer
from eqsat.runtime._foreign import bound_call
from eqsat.runtime.cpu.codegen import Routine, routine
from eqsat.runtime.cpu.llvm import PTR, VOID, IrFunction
from eqsat.runtime.cpu.sorting import sort_rows

SORTED_PER_CHUNK = 1 << 15

_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64, ctypes.c_int64)


def chunks_of(call: Call) -> int:
    return call.inputs[0].size // SORTED_PER_CHUNK if isinstance(call.op, Sort) else 1


def generate_callback(call: Call) -> Routine:
    """Its arguments are the function, the inputs and the outputs. A task is a sort's row."""
    buffers = len(call.inputs) + len(call.outputs)

    def write(function: IrFunction) -> tuple[int, Sequence[int]]:
        callback, *pointers, first, stop, _ = function.parameters
        addresses = function.variable(PTR.of(buffers))
        for i, pointer in enumerate(pointers):
            addresses.at(PTR, i).store(pointer)
        function.call(VOID, callback.name, addresses, first, stop)
        return math.prod(call.operands[0].shape[:-1]) if isinstance(call.op, Sort) else 1, ()

    return routine(1 + buffers, write)


class Callbacks:
    """Those of one workspace. Native code cannot unwind, so an error waits for the plan's end."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._functions: list[Any] = []  # They must stay alive.
        self._errors: list[BaseException] = []

    def address(self, call: Call) -> int:
        """Of a function that does the call, whose sizes are known."""
        buffers, errors, threads = (*call.inputs, *call.outputs), self._errors, self._threads

        def memory_at(addresses: Sequence[int]) -> dict[Buffer, Array]:
            return {b: _array(b, addresses[i]) for i, b in enumerate(buffers)}

        @functools.lru_cache(1)  # Only the plan's inputs and outputs move from call to call.
        def in_onnxruntime(*addresses: int) -> Callable[[], None]:
            return bound_call(call, memory_at(addresses), threads)

        def callback(addresses: Sequence[int], first: int, stop: int) -> None:
            try:
                if errors:
                    return
                if isinstance(call.op, Sort):
                    _sort(call.op, call, memory_at(addresses), slice(first, stop))
                else:
                    in_onnxruntime(*addresses[: len(buffers)])()
            except BaseException as error:
                errors.append(error)

        self._functions.append(_FUNCTION(callback))
        return ctypes.cast(self._functions[-1], ctypes.c_void_p).value or 0

    def raising(self, entry: Callable[..., bool], *arguments: object) -> bool:
        self._errors.clear()
        has_run = entry(*arguments)
        if self._errors:
            raise self._errors.pop(0)
        return has_run


def _sort(op: Sort, call: Call, memory: dict[Buffer, Array], rows: slice) -> None:
    given = memory[call.inputs[0]].reshape(-1, call.operands[0].shape[-1])
    sort_rows(op, given[rows], memory[call.outputs[0]].reshape(len(given), -1)[rows])


def _array(buffer: Buffer, address: int) -> Array:
    memory = (ctypes.c_char * buffer.bytes).from_address(address)
    return np.frombuffer(memoryview(memory), buffer.dtype.numpy)
