"""NumPy's types for an operation, found by running NumPy itself on arrays of one element."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat import _arrays
from eqsat._core.index.sizes import Size, typical
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Input
from eqsat._core.support.errors import EqsatError
from eqsat._trace.trees import mapped


def dtype_of(given: Any) -> DType:
    dtype = np.dtype(given).newbyteorder("=")
    for known in DType:
        if known.numpy == dtype:
            return known
    raise EqsatError(f"the type {dtype} is not supported; use a float, an integer or bool")


def is_number(x: object) -> bool:
    """A Python number, which takes the type of the array that it meets."""
    return type(x) in (int, float, Size)


def integer(x: Any) -> int:
    """A Python integer, unless it is open."""
    return x if isinstance(x, Size) else int(x)


def fits(number: float, dtype: DType) -> bool:
    """Whether it is in the range of an integer type. A size is taken not to outgrow 64 bits."""
    low, high = dtype.extremes
    if isinstance(number, Size) and dtype.itemsize == 8:
        return low < 0 or number >= 0
    return low <= number <= high


def copied(x: Any) -> Array:
    """Its values as they are now, on the host."""
    x = _arrays.native(x)
    return np.array(x.get() if _arrays.is_on_gpu(x) else x, order="C")


def tensor(x: Any, dtype: DType | None = None) -> Node:
    """A traced value, or a constant as it is now."""
    if isinstance(x, Size) and (dtype is None or not dtype.is_integer or fits(x, dtype)):
        return builder.fill(x, dtype or DType.I64)
    if not isinstance(x, Node):
        data = copied(mapped(lambda each: int(each) if isinstance(each, Size) else each, x))
        return builder.constant(data.astype((dtype or dtype_of(data.dtype)).numpy))
    if dtype in (None, x.dtype):
        return x
    widens = x.dtype.is_float and dtype.holds(x.dtype)
    return builder.carried_as(x, dtype) if widens else builder.cast(x, dtype)


def stand_in(x: Any) -> Any:
    if x is None or is_number(x):
        return typical(x)
    node = tensor(x)
    ones = np.ones([1 if size else 0 for size in node.shape], node.dtype.numpy)
    is_given = isinstance(node.op, Input)
    return ones if is_given else ones[()]  # NumPy gives a result of rank 0 as a scalar.


def tried(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """It raises whatever NumPy would, too."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*map(stand_in, operands), **options)


def result_type(function: Callable[..., Any], *operands: Any, **options: Any) -> DType:
    return dtype_of(tried(function, *operands, **options).dtype)
