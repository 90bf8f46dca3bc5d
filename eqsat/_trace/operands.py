"""The operands of NumPy's functions as nodes, and the types of their results.

Those are found by running NumPy itself on arrays of one element.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat import _arrays
from eqsat._core.index.sizes import Size, is_open, typical
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Input
from eqsat._core.support.errors import EqsatError
from eqsat._trace.trees import leaves, mapped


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
    if isinstance(x, list | tuple) and any(isinstance(each, Node) for each in leaves(x)):
        parts = [tensor(each) for each in x]
        dtype = dtype or promoted(*parts)
        return builder.concat([builder.unsqueeze(tensor(each, dtype), [0]) for each in parts], 0)
    if not isinstance(x, Node):
        data = copied(mapped(lambda each: int(each) if isinstance(each, Size) else each, x))
        return builder.constant(data.astype((dtype or dtype_of(data.dtype)).numpy))
    if dtype in (None, x.dtype):
        return x
    widens = x.dtype.is_float and dtype.holds(x.dtype)
    return builder.carried_as(x, dtype) if widens else builder.cast(x, dtype)


def converted(x: Any, dtype: DType) -> Node:
    """As in an assignment, which refuses a Python number that does not fit."""
    if is_number(x):
        with np.errstate(all="ignore"):
            np.empty(1, dtype.numpy)[0] = typical(x)
    return tensor(x, dtype)


def mask_of(where: Any, x: Node) -> Node:
    """The argument `where`, at the shape of `x`."""
    if (mask := tensor(where)).dtype is not DType.BOOL:
        raise TypeError(f"where must hold bools, got {mask.dtype}")
    return builder.broadcast(mask, x.shape)


def promoted(*nodes: Node) -> DType:
    return dtype_of(np.result_type(*(x.dtype.numpy for x in nodes)))


def integers(given: Any) -> list[int]:
    """A shape, or one size."""
    return [integer(n) for n in (leaves(given) if any_open(given) else np.atleast_1d(given))]


def any_open(*trees: Any) -> bool:
    return is_open(*leaves(trees))


def flat(x: Any) -> Node:
    node = tensor(x)
    return builder.reshape(node, [node.type.size])


def along(x: Any, axis: int | None) -> tuple[Node, int]:
    """With no axis, NumPy works on the flat array."""
    node = tensor(x)
    node = flat(node) if axis is None or not node.rank else node
    return node, normalize_axis_index(axis or 0, node.rank)


def axes_of(x: Node, axis: Any) -> Shape:
    if axis is None or (x.rank == 0 and axis in (0, -1)):
        return tuple(range(x.rank))
    return normalize_axis_tuple(axis, x.rank)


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
