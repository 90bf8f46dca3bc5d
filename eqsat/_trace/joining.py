"""NumPy's functions that copy arrays into a new arrangement."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat._core.index.sizes import is_open
from eqsat._core.ir import builder
from eqsat._core.ir.builder import reshape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import sliced
from eqsat._core.support.errors import EqsatError
from eqsat._trace.indexing import indexed
from eqsat._trace.operands import along, dtype_of, flat, integer, integers, promoted, tensor
from eqsat._trace.registry import composite, primitive
from eqsat._trace.tracer import as_array, call


def _parts(arrays: Any) -> list[Any]:
    is_one = isinstance(arrays, Node)
    return [indexed(arrays, i) for i in range(arrays.shape[0])] if is_one else list(arrays)


@primitive("concatenate")
def _concatenate(
    arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Node:
    parts = [along(x, axis)[0] for x in _parts(arrays)]
    np.concatenate([np.empty(0, x.dtype.numpy) for x in parts], dtype=dtype, casting=casting)
    own = promoted(*parts) if dtype is None else dtype_of(dtype)
    return builder.concat([tensor(x, own) for x in parts], axis or 0)


@primitive("stack")
def _stack(
    arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Node:
    parts = [builder.unsqueeze(tensor(x), [axis]) for x in _parts(arrays)]
    return _concatenate(parts, axis, dtype=dtype, casting=casting)


@composite("hstack")
def _hstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [np.atleast_1d(as_array(x)) for x in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@composite("vstack")
def _vstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return np.concatenate([np.atleast_2d(as_array(x)) for x in tup], dtype=dtype, casting=casting)


@composite("dstack")
def _dstack(tup: Sequence[Any]) -> Any:
    return np.concatenate([np.atleast_3d(as_array(x)) for x in tup], 2)


@composite("column_stack")
def _column_stack(tup: Sequence[Any]) -> Any:
    return np.concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(as_array, tup)], 1)


@composite("append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate([as_array(arr), as_array(values)], axis)


@composite("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x = as_array(arr).ravel() if axis is None else as_array(arr)
    x, new = np.moveaxis(x, axis or 0, 0), call(np.array, values, x.dtype, ndmin=x.ndim)
    if not isinstance(obj, int | np.integer):
        raise EqsatError("np.insert is supported at one position, which is an int")
    if not -x.shape[0] <= obj <= x.shape[0]:
        raise IndexError(f"index {obj} is out of bounds for an axis of size {x.shape[0]}")
    new = np.broadcast_to(new, (new.shape[0], *x.shape[1:]))
    return np.moveaxis(np.concatenate([x[:obj], new, x[obj:]]), 0, axis or 0)


@composite("block")
def _block(arrays: Any) -> Any:
    def depth(x: Any) -> int:
        return 1 + depth(x[0]) if type(x) is list else 0

    def joined(x: Any, level: int) -> Any:
        if depth(x) != level:
            raise ValueError("List depths are mismatched")
        parts = [joined(each, level - 1) for each in x] if level else [as_array(x)]
        rank = max(level, *(part.ndim for part in parts))
        parts = [call(np.array, part, ndmin=rank) for part in parts]
        return np.concatenate(parts, -level) if level else parts[0]

    return joined(arrays, depth(arrays))


@primitive("delete")
def _delete(arr: Node, obj: Any, axis: int | None = None) -> Node:
    x, axis = along(arr, axis)
    if isinstance(obj, Node):
        raise EqsatError("what np.delete drops decides a shape, so it cannot be traced")
    return builder.gather(x, np.delete(np.arange(int(x.shape[axis])), obj), axis)


@primitive("roll")
def _roll(a: Node, shift: Any, axis: Any = None) -> Node:
    y = flat(a) if axis is None else a
    for steps, each in np.broadcast(shift, 0 if axis is None else axis):
        if isinstance(steps, Node):
            raise EqsatError("the shift of np.roll cannot be traced; pass an int")
        y = builder.roll(y, int(each), integer(steps))
    return reshape(y, a.shape)


@primitive("repeat")
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Node:
    x, axis = along(a, axis)
    if isinstance(repeats, Node):
        raise EqsatError("the repeats decide a shape, so they cannot be traced; pass an int")
    if np.ndim(repeats):
        return builder.gather(x, np.repeat(np.arange(int(x.shape[axis])), repeats), axis)
    return builder.repeat(x, axis, integer(repeats))


@primitive("tile")
def _tile(A: Node, reps: Any) -> Node:  # noqa: N803
    counts = integers(reps)
    rank = max(A.rank, len(counts))
    pairs = list(
        zip([1] * (rank - len(counts)) + counts, [1] * (rank - A.rank) + list(A.shape), strict=True)
    )
    spaced = reshape(A, (n for _, size in pairs for n in (1, size)))
    return reshape(builder.broadcast(spaced, tuple(itertools.chain(*pairs))), map(math.prod, pairs))


@primitive("pad")
def _pad(array: Node, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Node:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise EqsatError("np.pad takes the modes constant, edge, reflect, symmetric and wrap")
    if isinstance(pad_width, dict):
        raise EqsatError("np.pad takes its widths as a number or as pairs")
    y, values = array, tensor(constant_values, array.dtype)
    for axis, widths in enumerate(np.broadcast_to(pad_width, (y.rank, 2)).tolist()):
        if not is_open(*widths):
            np.pad([0], widths)  # It raises whatever NumPy would.
        if mode == "constant":
            pairs = builder.broadcast(values, (y.rank, 2))
            first, last = (indexed(pairs, (axis, i)) if values.rank else values for i in (0, 1))
            if values.rank:
                y, widths = builder.pad(y, axis, widths[0], 0, first), [0, widths[1]]
            y = builder.pad(y, axis, widths[0], widths[1], last)
        elif any(widths):
            y = _padded_with_itself(y, axis, *map(int, widths), mode=mode)
    return y


def _padded_with_itself(x: Node, axis: int, *widths: int, mode: Any) -> Node:
    size, (before, after) = x.shape[axis], widths
    if mode != "edge" and max(widths) >= size:  # The padding repeats.
        return builder.gather(x, np.pad(np.arange(int(size)), widths, mode), axis)
    if size == 0:
        raise ValueError("can't extend an empty axis, but by a constant")

    def part(start: int | None, stop: int | None, step: int = 1) -> Node:
        return builder.take_ranges(x, {axis: sliced(size, start, stop, step)})

    if mode == "edge":
        return builder.pad(
            builder.pad(x, axis, before, 0, part(0, 1)), axis, 0, after, part(-1, None)
        )
    if mode == "wrap":
        ends = [part(size - before, size), part(0, after)]
    else:
        skip = int(mode == "reflect")
        inner = part(skip, skip + before), part(size - skip - after, size - skip)
        ends = [builder.flip(each, axis) for each in inner]
    return builder.concat([ends[0]] * (before > 0) + [x] + [ends[1]] * (after > 0), axis)
