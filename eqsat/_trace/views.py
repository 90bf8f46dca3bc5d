"""NumPy's functions whose results may be views of their arguments."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eqsat._core.index.expressions import strides
from eqsat._core.index.sizes import is_open, larger, smaller
from eqsat._core.ir import builder
from eqsat._core.ir.builder import reshape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import positions, sliced
from eqsat._core.ir.requirements import require_at_least, require_equal
from eqsat._core.ir.strides import strided
from eqsat._core.support.errors import EqsatError
from eqsat._trace.operands import along, any_open, axes_of, dtype_of, integers, tensor
from eqsat._trace.registry import Result, composite, primitive
from eqsat._trace.tracer import as_array

view = partial(primitive, result=Result.VIEW)
view_or_copy = partial(primitive, result=Result.VIEW_OR_COPY)
composite_view = partial(composite, result=Result.OWN)


def _hollow(x: Node) -> Any:
    """An array with no bytes in it, on which NumPy works out shapes. An open size counts as 2."""
    return np.empty([2 if is_open(size) else size for size in x.shape], np.dtype([]))


def _only_reshapes(function: Callable[..., Any], a: Node, *rest: Any, **options: Any) -> Node:
    """It adds or drops axes of size 1."""
    others = (size for size in a.shape if size != 1)
    shape = function(_hollow(a), *rest, **options).shape
    return reshape(a, [1 if size == 1 else next(others) for size in shape])


def _only_transposes(function: Callable[..., Any], a: Node, *rest: Any, **options: Any) -> Node:
    """The strides of a view tell where its axes went."""
    marked = np.lib.stride_tricks.as_strided(
        np.empty(1), (1,) * a.rank, range(8, 8 * a.rank + 8, 8)
    )
    return builder.transpose(a, (s // 8 - 1 for s in function(marked, *rest, **options).strides))


view("expand_dims")(partial(_only_reshapes, np.expand_dims))
for _name in "transpose", "swapaxes", "moveaxis", "rollaxis", "matrix_transpose":
    view(_name)(partial(_only_transposes, getattr(np, _name)))
view("linalg.matrix_transpose")(partial(_only_transposes, np.matrix_transpose))
view("real")(lambda val: val)


def _at_least(rank: int, *arrays: Any) -> Any:
    def raised(x: Any) -> Any:
        if x.ndim >= rank:
            return x
        return x[(None,) * (rank - x.ndim)] if rank < 3 else _at_least(2, x)[..., None]

    results = tuple(raised(as_array(x)) for x in arrays)
    return results[0] if len(results) == 1 else results


for _rank in 1, 2, 3:
    composite_view(f"atleast_{_rank}d")(partial(_at_least, _rank))


@view("squeeze")
def _squeeze(a: Node, axis: Any = None) -> Node:
    for each in axes_of(a, axis) if a.type.is_open else ():
        bool(a.shape[each] - 1)  # It must be known whether the size is 1.
    return _only_reshapes(np.squeeze, a, axis)


@view_or_copy("reshape")
def _reshape(a: Node, shape: Any, order: str = "C", *, copy: bool | None = None) -> Node:
    if any_open(a.shape, shape):
        given = math.prod(size for size in integers(shape) if size >= 0)
        sizes = [size if size >= 0 else a.type.size // given for size in integers(shape)]
    else:
        sizes = list(np.reshape(_hollow(a), shape).shape)
    if order == "F":
        turned = reshape(builder.transpose(a, reversed(range(a.rank))), reversed(sizes))
        return builder.transpose(turned, reversed(range(len(sizes))))
    if order not in ("C", None):
        raise EqsatError(f"the order must be 'C' or 'F', got {order!r}")
    return reshape(a, sizes)


@view_or_copy("ravel")
def _ravel(a: Node, order: str = "C") -> Node:
    return _reshape(a, a.type.size, order)


def _conversion(x: Any, dtype: Any) -> Node:
    node = tensor(x)
    return (
        node
        if dtype is None or dtype_of(dtype) is node.dtype
        else builder.cast(node, dtype_of(dtype))
    )


@view_or_copy("astype")
def _astype(x: Node, dtype: Any, *, copy: bool = True, device: Any = None) -> Node:
    return _conversion(x, dtype)


@view_or_copy("ndarray.astype")
def _astype_method(
    x: Node,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Node:
    np.empty(0, x.dtype.numpy).astype(dtype, casting=casting)  # It raises whatever NumPy would.
    return _conversion(x, dtype)


@view_or_copy("array")
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Node:
    x = _conversion(object, dtype)
    return reshape(x, (1,) * (ndmin - x.rank) + x.shape) if x.rank < ndmin else x


@view_or_copy("asarray", "asanyarray", "from_dlpack")
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Node:
    return _conversion(a, dtype)


@view_or_copy("ascontiguousarray", "asfortranarray")
def _contiguous(a: Any, dtype: Any = None) -> Node:
    return _array(a, dtype, ndmin=1)


@primitive("broadcast_to", result=Result.READ_ONLY)
def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Node:
    x = tensor(array)
    if not any_open(x.shape, shape):
        shape = np.broadcast_to(_hollow(x), shape).shape
    return builder.broadcast(x, tuple(integers(shape)))


@composite_view("broadcast_arrays")
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [as_array(x) for x in args]
    shape = sum(np.zeros_like(x, np.int8) for x in arrays).shape  # type: ignore[union-attr]
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


def _split(
    function: Callable[..., Any], ary: Node, indices_or_sections: Any, axis: int = 0
) -> list[Node]:
    x, axis = along(ary, axis)
    if any_open(x.shape[axis], indices_or_sections):
        bounds = _bounds(x.shape[axis], indices_or_sections, are_even=function is np.split)
        parts = (sliced(x.shape[axis], *pair, 1) for pair in itertools.pairwise(bounds))
        return [builder.take_ranges(x, {axis: part}) for part in parts]
    runs = function(np.arange(x.shape[axis]), indices_or_sections)
    return [
        builder.take_ranges(x, {axis: range(r[0], r[-1] + 1) if len(r) else range(0)}) for r in runs
    ]


def _bounds(size: int, indices_or_sections: Any, are_even: bool) -> list[int]:
    """Where the parts of a split begin and end."""
    if np.ndim(indices_or_sections):
        return [0, *integers(indices_or_sections), size]
    count = int(indices_or_sections)
    each, left = divmod(size, count)
    if are_even:
        require_equal(left, 0, lambda: f"cannot split {size} into {count} equal parts")
    return [*(each * part + smaller(part, left) for part in range(count)), size]


view("split")(partial(_split, np.split))
view("array_split")(partial(_split, np.array_split))
view("vsplit")(partial(_split, np.split, axis=0))
view("dsplit")(partial(_split, np.split, axis=2))


@view("hsplit")
def _hsplit(ary: Node, indices_or_sections: Any) -> list[Node]:
    return _split(np.split, ary, indices_or_sections, int(ary.rank > 1))


@composite_view("unstack")
def _unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@view("flip")
def _flip(m: Node, axis: Any = None) -> Node:
    return builder.take_ranges(m, {a: sliced(m.shape[a], None, None, -1) for a in axes_of(m, axis)})


view("flipud")(partial(_flip, axis=(0,)))
view("fliplr")(partial(_flip, axis=(1,)))


@composite_view("rot90")
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, m.ndim)
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, second), first, second)
    return m[...]


@primitive("diagonal", result=Result.READ_ONLY)
def diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    """The two axes are joined, and then sliced with a step of one more than a row."""
    pair = normalize_axis_tuple((axis1, axis2), a.rank)
    moved = builder.transpose(a, [*(axis for axis in range(a.rank) if axis not in pair), *pair])
    *others, rows, columns = moved.shape
    down, right = (0, offset) if offset >= 0 else (-offset, 0)
    count = larger(smaller(rows - down, columns - right), 0)
    line = positions(down * columns + right, count, int(columns) + 1)
    return builder.take_ranges(reshape(moved, [*others, rows * columns]), {len(others): line})


@primitive("linalg.diagonal", result=Result.READ_ONLY)
def _last_diagonal(x: Node, *, offset: int = 0) -> Node:
    return diagonal(x, offset, -2, -1)


@primitive("lib.stride_tricks.sliding_window_view", result=Result.READ_ONLY)
def sliding_windows(x: Node, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Node:
    widths = integers(window_shape)
    axes = range(x.rank) if axis is None else normalize_axis_tuple(axis, x.rank, None, True)
    if len(widths) != len(axes) or any(width < 0 for width in widths):
        raise ValueError(
            f"the window {widths} needs one size, of 0 or more, for each of {len(axes)} axes"
        )
    shape, steps = list(x.shape), strides(x.shape)
    for each, width in zip(axes, widths, strict=True):
        require_at_least(shape[each], width, lambda: f"the window {widths} is larger than {x.type}")
        shape[each] -= width - 1
    whole = (*shape, *widths)
    if 0 in whole:
        return builder.fill(0, x.dtype, whole)
    runs = zip(whole, [*steps, *(steps[each] for each in axes)], strict=True)
    return builder.node(strided(0, runs, whole), x)
