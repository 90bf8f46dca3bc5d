"""NumPy's indexing, to read and to write: slices, integers, new axes, and arrays of positions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat._core.index.sizes import Size
from eqsat._core.ir import builder, indexing, ops, reductions
from eqsat._core.ir.builder import apply
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import count_of, sliced, whole_axis
from eqsat._core.ir.requirements import require_equal
from eqsat._core.support.errors import EqsatError
from eqsat._trace import pieces
from eqsat._trace.operands import converted, integer, tensor
from eqsat._trace.recording import Checked

OUTSIDE = "an index is outside its axis"
_INVERTIBLE = ops.Reshape | ops.Transpose | ops.Slice | ops.Gather


def positions(given: Any, size: int) -> Node:
    node = tensor(given)
    if node.type.size and not node.dtype.is_integer:
        raise EqsatError(f"an index must hold integers, got {node.dtype}")
    if _is_constant(node) and node.type.size:
        ops.check_positions(node.op.evaluate(), size)
    return node if node.dtype is DType.I32 else tensor(node, DType.I64)


def are_inside(places: Node, size: int, may_wrap: bool = True) -> Node | None:
    """A scalar that says whether all the positions are on such an axis. None if they must be."""
    source = places
    while isinstance(source.op, _INVERTIBLE | ops.Broadcast):
        source = source.operands[0]
    match source.op:
        case ops.Reduce(kind=kind) as op if kind.finds_position:
            is_sure = op.length(source.operands[0].shape) == size
        case ops.Sort(finds_position=True):
            is_sure = source.operands[0].shape[-1] == size
        case _:
            is_sure = may_wrap and _is_constant(places)  # `positions` has checked it.
    if is_sure:
        return None
    wide = tensor(places, DType.I64)
    least = -size if may_wrap else 0
    inside = apply("and", apply("less_equal", least, wide), apply("less", wide, size))
    return builder.reduce(reductions.ALL, builder.unsqueeze(inside, [0]))


def _is_constant(x: Node) -> bool:
    return isinstance(x.op, ops.Constant | ops.Fill)


def indexed(x: Node, key: Any) -> Node:
    return _indexed(x, key, pieces.taken)[0]


def assigned(x: Node, key: Any, value: Any, kind: reductions.Reduction | None = None) -> Checked:
    """`x` after `x[key] = value`. With a `kind`, each value is merged into its place."""
    part, arrays = _indexed(x, key, builder.take_ranges)
    new = fitted(value, part)
    if kind and not arrays and part.type.size != 0:
        new = apply(kind.merge, part, new)
    holds = None
    for inside in filter(None, (are_inside(*pair) for pair in arrays)):
        holds = apply("and", holds, inside) if holds else inside
    return Checked(written_back(x, part, new, kind), holds, OUTSIDE)


def fitted(value: Any, target: Node) -> Node:
    """The value as it is assigned to an array of the target's type."""
    new = converted(value, target.dtype)
    if new.rank > target.rank:
        new = builder.squeeze(new, range(new.rank - target.rank))
    return builder.broadcast(new, target.shape)


def is_view(x: Node, of: Node) -> bool:
    while x is not of and isinstance(x.op, _INVERTIBLE):
        x = x.operands[0]
    return x is of


def written_back(x: Node, view: Node, new: Node, kind: reductions.Reduction | None = None) -> Node:
    """`x` after its `view` has become `new`. The ops between the two are undone one by one."""
    if view.type.size == 0:
        return x
    while view is not x:
        source = view.operands[0]
        match view.op:
            case ops.Reshape():
                new = builder.reshape(new, source.shape)
            case ops.Transpose() as op:
                new = builder.node(op.inverse, new)
            case ops.Slice(ranges):
                new = pieces.replaced(source, dict(enumerate(ranges)), new)
            case ops.Gather(axis):
                new = indexing.scatter(source, view.operands[1], new, axis, kind)
            case _:
                raise EqsatError("cannot write to a view whose elements overlap; write to a copy")
        view = source
    return new


def _without_masks(x: Node, keys: list[Any]) -> list[Any]:
    """A mask whose values are known stands for its positions."""
    masks = {}
    for i, k in enumerate(keys):
        if isinstance(k, list | np.ndarray | Node) and (mask := tensor(k)).dtype is DType.BOOL:
            if not (_is_constant(mask) and mask.rank):
                raise EqsatError("a traced mask cannot index here; use np.where")
            masks[i] = mask.op.evaluate()
    spans = [masks[i].ndim if i in masks else int(not is_filler(k)) for i, k in enumerate(keys)]
    for i, values in masks.items():
        start = x.rank - sum(spans[i:]) if any(k is ... for k in keys[:i]) else sum(spans[:i])
        fault = f"a mask of shape {values.shape} does not match an array of shape {x.shape}"
        for size, own in zip(x.shape[start:], values.shape, strict=False):
            require_equal(size, own, fault.__str__)
    return [
        each for i, k in enumerate(keys) for each in (masks[i].nonzero() if i in masks else [k])
    ]


def is_filler(key: object) -> bool:
    """Whether it stands for no particular axis."""
    return key is None or key is ...


def _indexed(
    x: Node, key: Any, take: Callable[[Node, dict[int, range]], Node]
) -> tuple[Node, list[tuple[Node, int]]]:
    """With each array of positions, and the size of its axis."""
    keys = _without_masks(x, list(key) if isinstance(key, tuple) else [key])
    fancy = [i for i, k in enumerate(keys) if not (is_filler(k) or isinstance(k, slice))]
    spanned = x.rank - sum(not is_filler(k) for k in keys)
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
    y = builder.reshape(take(x, ranges), shape)
    if not arrays:
        return y, []
    # Beside an array, an integer counts as one. If a slice parts them, their axes come first.
    at = 0 if fancy[-1] - fancy[0] >= len(fancy) else min(arrays)
    return _picked(y, arrays, at), [(places, shape[axis]) for axis, places in arrays.items()]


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
        flat = apply("add", apply("mul", flat, size), wrapped)
    return builder.gather(table, flat, at)
