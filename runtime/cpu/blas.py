"""Matrix products in SciPy's BLAS, which reads strided operands where they lie.

Our threads each call it on one block of the result, with its own threads switched off. So the two
pools never compete, and the bits do not depend on how many threads there are.
"""

import ctypes
import importlib
import math
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from eqsat._core.index.expressions import total, unravel, variable
from eqsat._core.index.sizes import is_open, smaller, typical
from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.products import Gemm
from eqsat._core.support.extensions import extension
from eqsat._core.support.integers import ceil_div
from eqsat.runtime.cpu.casts import stored_type
from eqsat.runtime.cpu.codegen import Routine, routine
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.llvm import I32, U8, VOID, IrFunction, Value
from eqsat.runtime.cpu.memory import MemoryWriter

MIN_TASK_FLOPS = 1 << 19
MAX_CALLERS = 64  # OpenBLAS crashes if too many threads are inside it at once.
MAX_SIZE = 1 << 31
MIN_BLOCK_SIDE = 64
BLOCK_MULTIPLE = 16  # Blocks then start on cache lines.


def takes(product: Gemm) -> bool:
    """Whether BLAS has the type, and its 32-bit integers hold the sizes."""
    sizes = (n for x in product.tensors for n in (*x.shape[-2:], x.lines.pitch if x.lines else 0))
    is_float = all(x.buffer.dtype in (DType.F32, DType.F64) for x in product.tensors)
    return is_float and all(is_open(n) or 0 < n < MAX_SIZE for n in sizes)


def gemm_address(dtype: DType) -> int:
    capsule = _library().__pyx_capi__["sgemm" if dtype is DType.F32 else "dgemm"]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name(capsule)))


def generate_product(product: Gemm, isa: InstructionSet) -> Routine:
    """Its arguments are both operands, the result, and the address of BLAS's function."""
    a, b, result = product.tensors
    (m, k), n, element = a.shape[-2:], b.shape[-1], stored_type(result.buffer.dtype)
    batches = product.batches
    height, width = (
        size if part == 1 else smaller(ceil_div(size, part * BLOCK_MULTIPLE) * BLOCK_MULTIPLE, size)
        for size, part in zip((m, n), parts_of(product), strict=True)
    )
    shape = *(batch.size for batch in batches), ceil_div(m, height), ceil_div(n, width)
    *positions, i, j = unravel(variable("task", math.prod(shape)), shape)
    corners = (i * height, 0 * i), (0 * j, j * width), (i * height, j * width)

    def write(function: IrFunction) -> tuple[int, list[int]]:
        def reference(value: Value) -> Value:
            (address := function.variable(value.type)).store(value)
            return address

        def integer(value: int) -> Value:
            return reference(function.constant(I32, value))

        *pointers, gemm, first, stop, _ = function.parameters
        memory = MemoryWriter(function, isa, 1)
        with function.loop(stop, first) as memory.counters["task"]:
            matrices, turns = [], []
            for number, (x, (row, column)) in enumerate(zip(product.tensors, corners, strict=True)):
                assert x.lines
                within = row * x.strides[-2] + column * x.strides[-1] + x.start
                start = total(
                    p * batch.strides[number] for p, batch in zip(positions, batches, strict=True)
                )
                address = pointers[number].at(element, memory.scalar(start + within))
                matrices.append((address, integer(x.lines.pitch)))
                turns.append(reference(function.constant(U8, ord("NT"[x.lines.are_columns]))))
            rows, columns = (
                reference((size - memory.scalar(at * side)).intrinsic("umin", side).to(I32))
                for size, at, side in ((m, i, height), (n, j, width))
            )
            one, zero = (reference(function.constant(element, value)) for value in (1, 0))
            # BLAS is column-major, so it is asked for the transpose: bᵀ·aᵀ.
            sizes, factors = (columns, rows, integer(k)), (one, *matrices[1], *matrices[0])
            function.call(VOID, gemm.name, turns[1], turns[0], *sizes, *factors, zero, *matrices[2])
        return math.prod(shape), []

    return routine(4, write)


def parts_of(product: Gemm) -> tuple[int, int]:
    """How many blocks go down the result, and how many across.

    BLAS packs both operands of each block again, so blocks are as few and square as can be.
    """
    m, k, n = map(typical, (*product.a.shape[-2:], product.b.shape[-1]))
    count = math.prod(typical(batch.size) for batch in product.batches)
    parts, cores = [1, 1], min(os.cpu_count() or 1, MAX_CALLERS)
    while count * math.prod(parts) < cores:
        sides = m / parts[0], n / parts[1]
        if max(sides) < 2 * MIN_BLOCK_SIDE or math.prod(sides) * k < MIN_TASK_FLOPS:
            break
        parts[sides[1] > sides[0]] *= 2
    return parts[0], parts[1]


def _library() -> Any:
    return extension("scipy.linalg.cython_blas")


@cache
def _thread_controls() -> list[tuple[Callable[[], int], Callable[[int], object]]]:
    """What reads and what sets the thread count of each BLAS that SciPy may call."""
    _library()
    controller = importlib.import_module("threadpoolctl").ThreadpoolController()
    found = controller.select(user_api="blas").lib_controllers
    # SciPy's wheel brings a copy of its own, and then NumPy's need not be touched.
    own = [each for each in found if Path(each.filepath).parent.name.startswith("scipy")]

    def setter(library: Any) -> Any:
        # threadpoolctl lets only one Python thread set OpenBLAS's count, and any may call a plan.
        names = (f"{prefix}openblas_set_num_threads" for prefix in ("scipy_", ""))
        functions = (getattr(library.dynlib, name, None) for name in names)
        return next(filter(None, functions), library.set_num_threads)

    return [(library.get_num_threads, setter(library)) for library in own or found]


class _SingleThreaded:
    """Switches BLAS's threads off for as long as any plan is running.

    `fork` waits until none is, since a child could inherit one of BLAS's locks while it is held.
    """

    def __init__(self) -> None:
        self._entrance, self._changed = threading.Lock(), threading.Condition(threading.Lock())
        self._users, self._before = 0, list[int]()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close,
                after_in_parent=self._entrance.release,
                after_in_child=self._entrance.release,
            )

    def run(self, entry: Callable[..., bool], *arguments: object) -> bool:
        controls = _thread_controls()
        with self._entrance, self._changed:
            if not self._users:
                self._before = [get() for get, _ in controls]
                for _, set_count in controls:
                    set_count(1)
            self._users += 1
        try:
            return entry(*arguments)
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    for (_, set_count), count in zip(controls, self._before, strict=True):
                        set_count(count)
                    self._changed.notify_all()

    def _close(self) -> None:
        self._entrance.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not self._users)


single_threaded = _SingleThreaded().run
