"""NumPy's products and norms."""

import functools
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eqsat._core.ir import composites, contractions
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace import ufuncs
from eqsat._trace.indexing import is_view
from eqsat._trace.operands import dtype_of, integers, promoted, result_type, tensor
from eqsat._trace.registry import Implementation, Result, composite, primitive
from eqsat._trace.statistics import statistic
from eqsat._trace.tracer import as_array, call, call_own


@composite("einsum", result=Result.OWN)
def _einsum(
    *operands: Any,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    """We choose the order of the products, whatever `optimize` says."""
    equation, arrays = _equation(operands)
    arrays = [as_array(x) for x in arrays]
    own = np.result_type(*arrays) if dtype is None else np.dtype(dtype)
    for x in arrays:
        np.empty(0, x.dtype).astype(own, casting=casting)  # It raises whatever NumPy would.

    def numpys(*given: Any) -> Any:
        return np.einsum(
            equation, *given, dtype=dtype, order=order, casting=casting, optimize=optimize
        )  # type: ignore[call-overload]

    def ours(*given: Any) -> Node:
        nodes = [tensor(x, dtype_of(own)) for x in given]
        multiply = partial(contractions.einsum, equation)
        if own.kind == "b" and len(nodes) == 1:  # Its view must not pass through floats.
            floats = tensor(nodes[0], DType.F32)
            if is_view(multiply(floats), floats):
                return multiply(*nodes)
        return ufuncs.product(multiply, *nodes)

    result = Result.VIEW_OR_COPY if len(arrays) == 1 else Result.NEW
    y = call_own(numpys, Implementation(ours, result), *arrays)
    return y if y.ndim else y[()]


def _equation(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """NumPy also takes each array followed by a list of its axes' numbers."""
    if isinstance(operands[0], str):
        return operands[0], operands[1:]
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(labels: Sequence[Any]) -> str:
        return "".join("..." if label is ... else letters[label] for label in labels)

    arrow = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + arrow, operands[:-1:2]


@primitive("tensordot", "linalg.tensordot", result=Result.ARRAY)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    x, y = tensor(a), tensor(b)
    own, other = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    multiply = partial(contractions.tensordot, axes_a=integers(own), axes_b=integers(other))
    return ufuncs.product(multiply, tensor(x, promoted(x, y)), tensor(y, promoted(x, y)))


@primitive("dot")
def _dot(a: Any, b: Any) -> Any:
    x, y = tensor(a), tensor(b)
    if y.rank > 2 and x.rank > 1:
        return _tensordot(x, y, (-1, -2))
    return ufuncs.call(np.matmul if x.rank and y.rank else np.multiply, x, y)


@primitive("inner")
def _inner(a: Any, b: Any) -> Node:
    x, y = tensor(a), tensor(b)
    return _tensordot(x, y, (-1, -1) if x.rank and y.rank else 0)


composite("vdot")(lambda a, b: np.inner(as_array(a).ravel(), as_array(b).ravel()))
composite("outer", "linalg.outer")(lambda a, b: as_array(a).reshape(-1, 1) * as_array(b).ravel())
composite("linalg.matmul")(lambda x1, x2: np.matmul(x1, x2))
composite("linalg.vecdot")(lambda x1, x2, *, axis=-1: np.vecdot(x1, x2, axis=axis))  # type: ignore[call-overload]
composite("linalg.multi_dot")(lambda arrays: functools.reduce(np.dot, arrays))


@composite("kron")
def _kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    x, y = (call(np.array, each, ndmin=rank) for each in (a, b))
    blocks = np.expand_dims(x, tuple(range(1, 2 * rank, 2))) * np.expand_dims(
        y, tuple(range(0, 2 * rank, 2))
    )
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@composite("trace")
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


composite("linalg.trace")(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@composite("cross")
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise EqsatError("np.cross is supported for vectors of length 3")
    pairs = (1, 2), (2, 0), (0, 1)
    return np.stack([x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in pairs], axisc)


composite("linalg.cross")(lambda x1, x2, *, axis=-1: _cross(x1, x2, axis=axis))


@composite("linalg.matrix_power")
def _matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else np.broadcast_to(call(np.eye, a.shape[-1], dtype=a.dtype), a.shape)
    root = _matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


def _euclidean(x: Node, axis: Any, keepdims: bool) -> Node:
    result = result_type(np.linalg.norm, x)
    return statistic(composites.l2_norm, tensor(x, result), axis, result, keepdims)


@composite("linalg.vector_norm")
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord == 2:
        numpys = partial(np.linalg.vector_norm, axis=axis, keepdims=keepdims)
        return call_own(
            numpys, Implementation(partial(_euclidean, axis=axis, keepdims=keepdims)), x
        )
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    sizes = abs(x.astype(np.result_type(x, 1.0)))
    if ord == np.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    return ((sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)).astype(sizes.dtype)


@composite("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_array(x)
    if ord is None and axis is None:
        return _vector_norm(x, keepdims=keepdims)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm.")
    if len(axes) == 1 or ord in (None, "fro", "f"):
        is_plain = ord is None or len(axes) == 2
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if is_plain else ord)
    if ord not in (1, -1, np.inf, -np.inf):
        raise EqsatError(f"the matrix norm of order {ord!r} is not supported")
    sums = _vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return _vector_norm(sums, axis=axes, keepdims=keepdims, ord=ord * np.inf)


@composite("linalg.matrix_norm")
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
