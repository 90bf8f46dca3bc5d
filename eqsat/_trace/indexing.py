"""NumPy's indexing: slices, integers, new axes, and arrays of positions."""

import math
from typing import Any

import numpy as np

from eqsat._core.index.sizes import Size
from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import count_of, sliced, whole_axis
from eqsat._core.support.errors import EqsatError
from eqsat._trace.operands import integer, tensor


def positions(given: Any, size: int) -> Node:
    node = tensor(given)
    if node.type.size and not node.dtype.is_integer:
        raise EqsatError(f"an index must hold integers, got {node.dtype}; for a mask, use np.where")
    if not isinstance(given, Node) and node.type.size:
        ops.check_positions(node.op.evaluate(), size)
    return node if node.dtype is DType.I32 else tensor(node, DType.I64)


def indexed(x: Node, key: Any) -> Node:
    keys = list(key) if isinstance(key, tuple) else [key]
    fancy = [i for i, k in enumerate(keys) if not (k is None or k is ... or isinstance(k, slice))]
    spanned = x.rank - sum(k is not None and k is not ... for k in keys)
    dots = [i for i, k in enumerate(keys) if k is ...] or [len(keys)]
    if spanned < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    keys[dots[0] : dots[0] + 1] = [slice(None)] * spanned

    ranges, shape, arrays = dict[int, range](), list[int](), dict[int, Node]()
    for k in keys:
        if k is None:
            shape.append(1)
            continue
        axis, size = len(ranges), x.shape[len(ranges)]
        if type(k) in (int, Size) or isinstance(k, np.integer):
            ranges[axis] = _one_position(integer(k), size)
            continue
        if isinstance(k, slice):
            ranges[axis] = sliced(size, k.start, k.stop, k.step)
        else:
            ranges[axis], arrays[len(shape)] = whole_axis(size), positions(k, size)
        shape.append(count_of(ranges[axis]))
    y = builder.reshape(builder.take_ranges(x, ranges), shape)
    if not arrays:
        return y
    # Beside an array, an integer counts as one. If a slice parts them, their axes come first.
    return _picked(y, arrays, at=0 if fancy[-1] - fancy[0] >= len(fancy) else min(arrays))


def _one_position(index: int, size: int) -> range:
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for an axis of size {size}")
    start = index + size if index < 0 else index
    return sliced(size, start, start + 1, 1)


def _picked(x: Node, arrays: dict[int, Node], at: int) -> Node:
    """The indexed axes become one, `at` that place, and their positions become one position."""
    others = [axis for axis in range(x.rank) if axis not in arrays]
    sizes, rest = [x.shape[axis] for axis in arrays], [x.shape[axis] for axis in others]
    moved = builder.transpose(x, [*others[:at], *arrays, *others[at:]])
    table = builder.reshape(moved, [*rest[:at], math.prod(sizes), *rest[at:]])
    if len(arrays) == 1:
        return builder.gather(table, arrays[min(arrays)], at)
    flat = builder.fill(0, DType.I64)
    for size, places in zip(sizes, arrays.values(), strict=True):
        wrapped = builder.gather(builder.node(ops.Iota((size,))), places, 0)
        flat = builder.apply("add", builder.apply("mul", flat, size), wrapped)
    return builder.gather(table, flat, at)
