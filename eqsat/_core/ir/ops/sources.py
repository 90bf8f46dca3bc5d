"""The ops that have no operands."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, Number, Shape, TensorType, convert
from eqsat._core.ir.ops.base import Op
from eqsat._core.support.errors import NotConstantError
from eqsat._core.support.storage import in_chunks


@dataclass(frozen=True)
class Input(Op):
    ARITIES = (0,)
    name: str
    type: TensorType
    is_masked: bool = False  # It stands for a value of a larger graph, into which a mask flows.

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *operands: Array) -> Array:
        raise NotConstantError(self.name)

    def __str__(self) -> str:
        return f"input<{self.name!r}>"


def holds_mask(values: Array) -> bool:
    """Masks are -10000, -65504, -1e9, the lowest float32, or -inf."""
    dtype = DType.of(values)
    return dtype.is_float and bool(np.any(convert(values, dtype.compute) <= -9900))


@dataclass(frozen=True, eq=False)
class Constant(Op):
    ARITIES = (0,)
    value: Array

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.of(self.value), self.value.shape)

    def evaluate(self, *operands: Array) -> Array:
        return self.value

    @cached_property
    def sole_value(self) -> Number | None:
        """Weights differ within their first few values, so the rest of them is never read."""
        bits = self.value.view(f"u{self.value.itemsize}")
        parts = itertools.chain([bits.flat[:16]], in_chunks(bits))
        if not bits.size or any((part != bits.flat[0]).any() for part in parts):
            return None
        return Number(DType.of(self.value), bits.flat[0].tobytes())

    @cached_property
    def holds_mask(self) -> bool:
        return any(map(holds_mask, in_chunks(self.value)))

    def __str__(self) -> str:
        return f"constant<{self.value.tolist() if self.value.size <= 8 else '...'}>"


@dataclass(frozen=True)
class Fill(Op):
    """One value everywhere. Kernels take it as an immediate."""

    ARITIES = (0,)
    value: Number
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.value.dtype, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(self.value.array, self.shape)

    def __str__(self) -> str:
        return f"fill<{self.value}>"


@dataclass(frozen=True)
class Iota(Op):
    """Each element's own flat position."""

    ARITIES = (0,)
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.I64, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.arange(math.prod(self.shape), dtype=np.int64).reshape(self.shape)


@dataclass(frozen=True)
class Sizes(Op):
    """A few integers that open dimensions decide, such as a tensor's shape."""

    ARITIES = (0,)
    values: tuple[int, ...]  # In row-major order.
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *operands: Array) -> Array:
        known = np.array(list(map(int, self.values)), np.int64)
        return convert(known, self.type.dtype).reshape(self.type.shape)

    def __str__(self) -> str:
        return f"sizes<{', '.join(map(str, self.values))}>"
