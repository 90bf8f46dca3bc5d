"""Buffers in host memory, for the back ends that need no GPU."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, Shape, convert
from eqsat._core.ir.ops import Foreign
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Work
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat.runtime._executor import Action, Memory, in_order

ALIGNMENT = 16  # Bytes. NumPy's own arrays have as much, so they need no copy.


class HostMemory:
    def empty(self, shape: Shape, dtype: DType) -> Array:
        """All bits are set, so that an element which no kernel writes shows as NaN."""
        return _aligned(math.prod(shape) * dtype.itemsize).view(dtype.numpy).reshape(shape)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        return self.adopt(np.zeros(shape, dtype.numpy))

    def constant(self, array: Array) -> Array:
        return self.adopt(array)

    def adopt(self, array: Array) -> Array:
        if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
            return array
        dense = self.empty(array.shape, DType.of(array))
        dense[...] = array
        return dense

    def to_host(self, array: Array) -> Array:
        return array

    def stream(self) -> None:
        return None

    def is_capturing(self) -> bool:
        return False

    def library_scratch(self) -> Memory:
        return {}

    def copy(self, source: Array, target: Array) -> None:
        target.reshape(-1)[...] = source.reshape(-1)

    def sequence(
        self, works: Sequence[Work], actions: Sequence[Action], varying: Sequence[Buffer]
    ) -> Action:
        return partial(in_order, actions)

    def multiplier(self, product: Gemm) -> Action:
        return partial(_multiply, product)

    def caller(self, call: Call) -> Action:
        return partial(run_call, call)


def run_call(call: Call, memory: Memory) -> None:
    """By the op's own meaning in NumPy, or in onnxruntime."""
    operands = [
        memory[buffer].reshape(shape) if buffer.size else np.empty(shape, buffer.dtype.numpy)
        for buffer, shape in call.operands
    ]
    if isinstance(call.op, Foreign):
        results = call.op.all_results(*operands)
    else:
        with np.errstate(all="ignore"):
            results = [call.op.evaluate(*(convert(x, DType.of(x).compute) for x in operands))]
    for target, result in zip(call.results, results, strict=True):
        if target and target.buffer.size:
            memory[target.buffer].reshape(target.shape)[...] = convert(result, target.buffer.dtype)


def _multiply(product: Gemm, memory: Memory) -> None:
    a, b, result = (view_of(np, memory[x.buffer], x) for x in product.tensors)
    dtype = DType.of(result)  # Its compute type is also that of the operands.
    with np.errstate(all="ignore"):
        result[...] = convert(convert(a, dtype.compute) @ convert(b, dtype.compute), dtype)


def view_of(library: Any, dense: Any, x: MatrixView) -> Any:
    """`library` is NumPy or CuPy. They take strides of integers, but not of bfloat16."""
    size, flat = x.buffer.dtype.itemsize, dense.reshape(-1)
    words, strides = flat[x.start :].view(f"u{size}"), [stride * size for stride in x.strides]
    return library.lib.stride_tricks.as_strided(words, x.shape, strides).view(flat.dtype)


def _aligned(size: int) -> Array:
    memory = np.full(size + ALIGNMENT, 0xFF, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]
