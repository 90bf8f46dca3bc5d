"""Memory for outputs. A fresh page costs more than most kernels, so freed blocks are used again."""

import contextlib
import ctypes
import math
import mmap
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.cpu.schedule import LINE_BYTES
from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.integers import ceil_div

MIN_POOLED_BYTES = 1 << 16  # For less, NumPy's own allocator is faster.
MAX_KEPT_BYTES = 1 << 30
MAX_KEPT_BLOCKS = 64
HUGE_PAGE_BYTES = 1 << 21


class Block:
    """Uninitialised memory that starts on a pair of cache lines."""

    def __init__(self, size: int) -> None:
        alignment = HUGE_PAGE_BYTES if size >= HUGE_PAGE_BYTES else 2 * LINE_BYTES
        self.size, self._memory = size, np.frombuffer(_mapped(size + alignment), np.uint8)
        self.address: int = self._memory.ctypes.data + -self._memory.ctypes.data % alignment


# Oldest first. A block comes back whenever an array dies, on any thread and even inside these
# functions. So there is no lock, and a block belongs to whoever pops it.
_free: dict[Block, bool] = {}


def maker(shape: Shape, dtype: DType, is_aligned: bool = False) -> Callable[[], Array]:
    """A function that gives a new, uninitialised array. A large one is always aligned."""
    size, element = math.prod(shape) * dtype.itemsize, dtype.numpy
    if size < MIN_POOLED_BYTES and not (is_aligned and size):
        return partial(np.empty, shape, element)
    if size >= 1 << 62:
        raise _out_of_memory(size)
    rounded = size_class(size)

    class Lease(ctypes.c_char * size):  # type: ignore[misc]
        """The base of an array and of all its views, so it dies with the last of them."""

        block: Block | None = None

        def __del__(self, give_back: Callable[[Block], None] = _give_back) -> None:
            if self.block:
                give_back(self.block)

    def make() -> Array:
        block = _take(rounded)
        lease: Any = Lease.from_address(block.address)
        lease.block = block
        return np.ndarray(shape, element, lease)

    return make


def size_class(size: int) -> int:
    """Up to a quarter more, so that a block serves other sizes too. Unused pages cost nothing."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return ceil_div(size, unit) * unit


def _take(size: int) -> Block:
    for block in reversed(list(_free)):
        if block.size == size and _free.pop(block, False):
            return block
    return Block(size)


def _give_back(block: Block) -> None:
    _free[block] = True
    kept = list(_free)
    if len(kept) > MAX_KEPT_BLOCKS or block.size * MAX_KEPT_BLOCKS > MAX_KEPT_BYTES // 8:
        total = 0
        for count, each in enumerate(reversed(kept), 1):
            total += each.size
            if count > MAX_KEPT_BLOCKS or total > MAX_KEPT_BYTES:
                _free.pop(each, None)


def _mapped(size: int) -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # Private, also after a fork.
    except (OSError, OverflowError):
        if not _free:
            raise _out_of_memory(size) from None
        _free.clear()
        return _mapped(size)
    if size > HUGE_PAGE_BYTES:
        with contextlib.suppress(AttributeError, OSError):  # Only Linux has them on request.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _out_of_memory(size: int) -> EqsatError:
    return EqsatError(
        f"out of memory: the plan needs {size / 1e9:,.2f} GB in one block; use smaller sizes"
    )
