"""PyTorch's ops that read or write by position, and its sorts.

A converter takes the type of the first result, and then the op's arguments. PyTorch raises for a
position outside its axis, and a kernel cannot. So each converter also says whether all were inside.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eqsat._core.ir import builder, indexing, ops
from eqsat._core.ir.builder import apply, reshape
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.ranges import positions, sliced, whole_axis
from eqsat._core.ir.reductions import ALL, MAX, MIN, PROD, SUM, Reduction
from eqsat._core.support.errors import NotModelledError

_MERGES = {"add": SUM, "sum": SUM, "multiply": PROD, "prod": PROD, "amax": MAX, "amin": MIN}


class Guarded(NamedTuple):
    """Where a condition has a false element, PyTorch raises and the value means nothing."""

    value: Node
    conditions: Sequence[Node]


def all_hold(conditions: Sequence[Node]) -> Node:
    first, *others = (builder.reduce(ALL, each) for each in conditions)
    for other in others:
        first = apply("and", first, other)
    return first


def _clamped(index: Node, size: int, wraps: bool = False) -> Guarded:
    """With `wraps`, a negative position counts from the end."""
    if index.dtype not in (DType.I32, DType.I64):
        raise NotModelledError("it selects by a mask")
    if not size:
        raise NotModelledError("it indexes an empty axis")
    if wraps:
        index = apply("where", apply("less", index, 0), apply("add", index, size), index)
    inside = apply("min", apply("max", index, 0), size - 1)
    return Guarded(inside, [apply("equal", inside, index)])


def _axis(x: Node, dim: int) -> int:
    if not x.rank:
        raise NotModelledError("it works along a tensor with no axes")
    return builder.axis_of(x.rank, dim)


def _corner(x: Node, shape: Shape) -> Node:
    return builder.take_ranges(x, dict(enumerate(map(whole_axis, shape))))


def _index_select(out: TensorType, x: Node, dim: int, index: Node) -> Guarded:
    places, conditions = _clamped(index, x.shape[_axis(x, dim)])
    return Guarded(builder.gather(x, places, dim), conditions)


def _gather(out: TensorType, x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Guarded:
    axis = _axis(x, dim)
    places, conditions = _clamped(_ranked_like(x, index), x.shape[axis])
    table = _corner(x, ops.resized(places.shape, axis, x.shape[axis]))
    return Guarded(indexing.take_along_axis(table, places, axis), conditions)


def _ranked_like(x: Node, index: Node) -> Node:
    if index.rank != x.rank:
        raise NotModelledError("its index has another rank")
    return index


def _merged(x: Node, kind: Reduction | None) -> Reduction | None:
    if kind and x.dtype is DType.BOOL:
        raise NotModelledError("it merges booleans")
    return kind


def _scatter(
    out: TensorType, x: Node, dim: int, index: Node, src: Any, reduce: str | None = None
) -> Guarded:
    if reduce and reduce not in _MERGES:
        raise NotModelledError(f"it merges by {reduce}")
    axis, kind = _axis(x, dim), _merged(x, _MERGES.get(reduce or ""))
    places, conditions = _clamped(_ranked_like(x, index), x.shape[axis])
    if isinstance(src, Node):
        updates = _corner(_ranked_like(x, src), places.shape)
    else:
        updates = builder.fill(src, x.dtype)
    touched = ops.resized(places.shape, axis, x.shape[axis])
    new = indexing.scatter_along_axis(_corner(x, touched), places, updates, axis, kind)
    return Guarded(
        indexing.with_slice(x, dict(enumerate(map(whole_axis, touched))), new), conditions
    )


def _scatter_reduce(
    out: TensorType,
    x: Node,
    dim: int,
    index: Node,
    src: Node,
    reduce: str,
    include_self: bool = True,
) -> Guarded:
    if not include_self:
        raise NotModelledError("it leaves out the old values")
    return _scatter(out, x, dim, index, src, reduce)


def _index_update(
    kind: Reduction | None,
    out: TensorType,
    x: Node,
    dim: int,
    index: Node,
    source: Node,
    alpha: Any = 1,
) -> Guarded:
    places, conditions = _clamped(reshape(index, [index.type.size]), x.shape[_axis(x, dim)])
    updates = source if alpha == 1 else apply("mul", source, alpha)
    return Guarded(indexing.scatter(x, places, updates, dim, _merged(x, kind)), conditions)


def _index_fill(out: TensorType, x: Node, dim: int, index: Node, value: Any) -> Guarded:
    value = (
        builder.cast(value, x.dtype) if isinstance(value, Node) else builder.fill(value, x.dtype)
    )
    return _index_update(None, out, x, dim, index, value)


def _embedding_backward(
    out: TensorType, grad: Node, index: Node, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Node:
    """The forward pass has checked the positions."""
    if scale_grad_by_freq:
        raise NotModelledError("it scales by frequency")
    if padding_idx >= 0:
        is_padding = builder.unsqueeze(apply("equal", index, padding_idx), [-1])
        grad = apply("where", is_padding, 0, grad)
    return indexing.scatter(builder.fill(0, out.dtype, out.shape), index, grad, 0, SUM)


class _Selection(NamedTuple):
    """`x[indices]` is a gather from `table`, which is `x` with the indexed axes moved into one."""

    table: Node
    axis: int
    places: Node
    order: list[int]  # Of the axes of `x` in the table.
    conditions: Sequence[Node]


def _selection(x: Node, indices: Sequence[Node | None]) -> _Selection:
    given = {axis: index for axis, index in enumerate(indices) if index}
    places, conditions = builder.fill(0, DType.I64), list[Node]()
    for axis, index in given.items():
        own, inside = _clamped(index, x.shape[axis], wraps=True)
        places = apply("add", apply("mul", places, x.shape[axis]), builder.cast(own, DType.I64))
        conditions += inside
    # As in NumPy, indexed axes that are apart go first.
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [axis for axis in range(x.rank) if axis not in given]
    order = [*others[:first], *given, *others[first:]]
    shape = [x.shape[axis] for axis in others]
    shape.insert(first, math.prod(x.shape[axis] for axis in given))
    return _Selection(reshape(builder.transpose(x, order), shape), first, places, order, conditions)


def _index(out: TensorType, x: Node, indices: Sequence[Node | None]) -> Guarded:
    table, axis, places, _, conditions = _selection(x, indices)
    return Guarded(builder.gather(table, places, axis), conditions)


def _index_put(
    out: TensorType, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False
) -> Guarded:
    table, axis, places, order, conditions = _selection(x, indices)
    rank = table.rank - 1 + places.rank
    updates = builder.squeeze(values, range(values.rank - rank))
    new = indexing.scatter(table, places, updates, axis, _merged(x, SUM if accumulate else None))
    moved = reshape(new, [x.shape[each] for each in order])
    return Guarded(builder.transpose(moved, map(order.index, range(x.rank))), conditions)


def _unsafe_index(out: TensorType, x: Node, indices: Sequence[Node | None]) -> Node:
    """Its positions are known to be valid. An upsampling has a list for each of the last axes."""
    lists = {axis: index for axis, index in enumerate(indices) if index}
    if None in indices[min(lists) :] or any(
        index.shape != (index.type.size,) + (1,) * (x.rank - 1 - axis)
        for axis, index in lists.items()
    ):
        return _index(out, x, indices).value
    for axis, index in lists.items():
        places = reshape(index, [index.type.size])
        if not any(ops.varies(y.op) or y.type.is_open for y in upstream([places])):
            places = builder.constant(np.array(constant_value(places)))
        x = builder.gather(x, places, axis)
    return x


def _slice_scatter(
    out: TensorType,
    x: Node,
    src: Node,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Node:
    """PyTorch's own count may be simpler than ours, since it knows its guards."""
    first = sliced(x.shape[dim], start, end, step).start
    taken = {dim % x.rank: positions(first, src.shape[dim], int(step))}
    return indexing.with_slice(
        x, taken, src if src.dtype is x.dtype else builder.cast(src, x.dtype)
    )


def _select_scatter(out: TensorType, x: Node, src: Node, dim: int, index: int) -> Node:
    first = index + x.shape[dim] if index < 0 else index
    return _slice_scatter(out, x, builder.unsqueeze(src, [dim]), dim, first)


def _into_zeros(
    scatter: Callable[..., Node], out: TensorType, grad: Node, sizes: Shape, *where: Any
) -> Node:
    return scatter(out, builder.fill(0, out.dtype, out.shape), grad, *where)


def _sort(
    out: TensorType, x: Node, dim: int = -1, descending: bool = False, stable: Any = None
) -> tuple[Node, Node]:
    order = indexing.argsort(x, axis := _axis(x, dim), descending, out.shape[axis])
    return indexing.take_along_axis(x, order, axis), order


def _top(
    out: TensorType, x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Node, Node]:
    return _sort(out, x, dim, largest)


INDEXING: dict[str, Callable[..., Any]] = {
    "embedding": lambda out, table, index, *_: _index_select(out, table, 0, index),
    "embedding_dense_backward": _embedding_backward,
    "index_select": _index_select,
    "gather": _gather,
    "index": _index,
    "_unsafe_index": _unsafe_index,
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduce="add"),
    "scatter_reduce": _scatter_reduce,
    "index_add": partial(_index_update, SUM),
    "index_copy": partial(_index_update, None),
    "index_fill": _index_fill,
    "index_put": _index_put,
    "_unsafe_index_put": lambda *given, **named: _index_put(*given, **named).value,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "slice_backward": partial(_into_zeros, _slice_scatter),
    "select_backward": partial(_into_zeros, _select_scatter),
    "sort": _sort,
    "topk": _top,
}
