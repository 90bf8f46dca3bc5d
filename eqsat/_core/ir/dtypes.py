"""Element types, tensor types, and what a conversion between element types means."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from eqsat._core.index.sizes import is_open

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DType(Enum):
    """An element type. It prints as its short name, which is also its name in CUDA source."""

    BOOL = np.bool_
    I8 = np.int8
    I16 = np.int16
    I32 = np.int32
    I64 = np.int64
    U8 = np.uint8
    U16 = np.uint16
    U32 = np.uint32
    U64 = np.uint64
    F16 = np.float16
    BF16 = ml_dtypes.bfloat16
    F32 = np.float32
    F64 = np.float64

    def __init__(self, scalar_type: type) -> None:
        self.numpy: np.dtype[Any] = np.dtype(scalar_type)
        self.itemsize = self.numpy.itemsize
        self.is_integer = self.numpy.kind in "iu"
        self.is_float = self.numpy.kind not in "biu"
        self.is_half = self.is_float and self.itemsize == 2

    def __str__(self) -> str:
        return self.name.lower()

    __repr__ = __str__
    __hash__ = object.__hash__  # Enum's own runs in Python, and every type's hash needs it.

    @staticmethod
    def of(array: Array) -> DType:
        return _BY_NUMPY[array.dtype]

    @property
    def compute(self) -> DType:
        """The type that arithmetic runs in: 16-bit floats compute in float32."""
        return DType.F32 if self.is_half else self

    @property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_integer:
            return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max
        return (-math.inf, math.inf) if self.is_float else (False, True)

    def holds(self, other: DType) -> bool:
        """Whether every value of `other` is a value of this type."""
        lowest, highest = other.extremes
        if not self.is_float:
            return self.extremes[0] <= lowest and highest <= self.extremes[1]
        mine = ml_dtypes.finfo(self.numpy)
        if not other.is_float:
            return bool(highest <= 2 ** (mine.nmant + 1))
        theirs = ml_dtypes.finfo(other.numpy)
        return bool(mine.nmant >= theirs.nmant and mine.nexp >= theirs.nexp)


# By dtype and not by scalar type, of which NumPy has two for each 64-bit integer.
_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}


@dataclass(frozen=True)
class TensorType:
    """A dense, row-major tensor's element type and shape."""

    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_open(self) -> bool:
        """Whether a size is not known until a call."""
        return is_open(*self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Number:
    """One value of a type, kept as bits so that NaN equals NaN and -0.0 differs from 0.0."""

    dtype: DType
    bits: bytes

    @staticmethod
    def of(value: float | Array, dtype: DType) -> Number:
        return Number(dtype, convert(np.asarray(value), dtype).tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.bits, self.dtype.numpy).reshape(())

    @property
    def value(self) -> float:
        """As a Python float, int or bool."""
        plain: float = self.array.astype(self.dtype.compute.numpy).item()
        return plain

    def __str__(self) -> str:
        return str(self.array.astype(self.dtype.compute.numpy)[()])


@np.errstate(over="ignore", invalid="ignore")
def convert(array: Array, dtype: DType) -> Array:
    """The meaning of a cast.

    C leaves a float that does not fit an integer type undefined. Ours is the same everywhere:
    NaN is 0, and the rest truncates, saturates at 64 bits, then wraps as integers do.
    """
    if dtype.is_integer and DType.of(array).is_float:
        wide = DType.U64 if dtype is DType.U64 else DType.I64
        lowest, highest = wide.extremes
        value = np.maximum(np.nan_to_num(array.astype(np.float64)), float(lowest))
        too_high = value >= float(highest)
        fitting = np.where(too_high, 0.0, value).astype(wide.numpy)
        array = np.where(too_high, np.asarray(highest, wide.numpy), fitting)
    return array.astype(dtype.numpy, copy=False)
