"""NumPy's functions that make new arrays, and those that only ask about a type or a shape."""

import math
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.index.sizes import Size, larger
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace.indexing import fitted
from eqsat._trace.operands import axes_of, dtype_of, integers, stand_in, tensor
from eqsat._trace.registry import Result, composite, primitive
from eqsat._trace.tracer import as_array, call

new_array = partial(primitive, result=Result.ARRAY)


@new_array("full")
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Node:
    own = tensor(fill_value).dtype if dtype is None else dtype_of(dtype)
    if any(size < 0 for size in integers(shape)):
        raise ValueError("negative dimensions are not allowed")
    return fitted(fill_value, builder.fill(0, own, tuple(integers(shape))))


def _filled(
    value: int, shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Node:
    return _full(shape, value, np.dtype(dtype))


@new_array("full_like")
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Node:
    model = tensor(a)
    own = model.dtype.numpy if dtype is None else dtype
    return _full(model.shape if shape is None else shape, fill_value, own)


def _filled_like(
    value: int,
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Node:
    return _full_like(a, value, dtype, shape=shape)


for _name, _value in ("zeros", 0), ("empty", 0), ("ones", 1):
    new_array(_name)(partial(_filled, _value))
    new_array(f"{_name}_like")(partial(_filled_like, _value))


@new_array("copy")
def _copy(a: Any, order: str = "K", subok: bool = False) -> Node:
    return tensor(a)


@new_array("imag")
def _imag(val: Node) -> Node:
    return builder.fill(0, val.dtype, val.shape)


@primitive("arange")
def _arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Node:
    start, stop = (0, start) if stop is None else (start, stop)
    if any(isinstance(x, Node) for x in (start, stop, step)):
        raise EqsatError("the bounds of np.arange decide a shape, so they cannot be traced")
    if not all(type(x) in (int, Size) for x in (start, stop, step)) or step == 0:
        plain = (int(x) if isinstance(x, Size) else x for x in (start, stop, step))
        return tensor(np.arange(*plain, dtype=dtype))
    count = larger(-((start - stop) // int(step)), 0)
    y = builder.node(ops.Iota((count,)))
    y = apply("add", apply("mul", y, step), start) if (start, step) != (0, 1) else y
    return tensor(y, None if dtype is None else dtype_of(dtype))


def diagonal_offsets(rows: int, columns: int) -> Node:
    """Which diagonal each element of a matrix is on."""
    down, across = (builder.node(ops.Iota(shape)) for shape in ((rows, 1), (1, columns)))
    return apply("sub", across, down)


@primitive("eye")
def _eye(
    N: int,  # noqa: N803
    M: int | None = None,  # noqa: N803
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Node:
    offsets = diagonal_offsets(*integers([N, N if M is None else M]))
    return tensor(apply("equal", offsets, k), dtype_of(dtype))


def _triangle(is_lower: bool, m: Node, k: int = 0) -> Node:
    offsets = diagonal_offsets(*(m.shape * 2)[-2:])
    is_kept = apply("less_equal", offsets, k) if is_lower else apply("less_equal", k, offsets)
    return apply("where", is_kept, m, 0)


primitive("tril")(partial(_triangle, True))
primitive("triu")(partial(_triangle, False))


@composite("diag", result=Result.OWN)
def _diag(v: Any, k: int = 0) -> Any:
    if (v := as_array(v)).ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    row = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(call(np.eye, row.shape[0], k=k, dtype=bool), row, v.dtype.type(0))


@composite("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    own = np.result_type(start, stop, 1.0)
    start, stop = (as_array(x).astype(own) for x in (start, stop))
    counts = np.arange(num, dtype=own).reshape(-1, *[1] * max(start.ndim, stop.ndim))
    step = (stop - start) / max(num - endpoint, 1)
    y = counts * step + start
    if endpoint and num > 1:
        y = np.where(counts == num - 1, stop, y)
    is_whole = dtype is not None and np.issubdtype(dtype, np.integer)
    y = np.moveaxis(np.floor(y) if is_whole else y, 0, axis).astype(dtype or own)
    return (y, step if num > endpoint else math.nan) if retstep else y


@composite("meshgrid")
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    np.meshgrid(indexing=indexing)  # type: ignore[call-overload]
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = (
        as_array(x).reshape([-1 if axis == own else 1 for axis in range(len(xi))])
        for x, own in zip(xi, axes, strict=True)
    )
    return tuple(lines) if sparse else np.broadcast_arrays(*lines)


def _plain(x: Any) -> Any:
    return stand_in(x) if isinstance(x, Node | Size) else x


primitive("shape")(lambda a: tensor(a).shape)
composite("ndim")(lambda a: as_array(a).ndim)
primitive("size")(lambda a, axis=None: math.prod(a.shape[each] for each in axes_of(a, axis)))
primitive("result_type")(lambda *given: np.result_type(*map(_plain, given)))
composite("can_cast")(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
composite("iscomplexobj")(lambda x: False)
composite("isrealobj")(lambda x: True)
