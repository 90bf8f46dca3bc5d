"""Writes the ops on a channels-last image in the order in which it lies in memory.

Such an image enters a graph as a transpose, and a kernel stores an intermediate result in the order
of its axes. Rules move a transpose by one op a round, which is too slow for a norm's gradient.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from eqsat._core.index.sizes import is_open
from eqsat._core.ir import builder, ops, strides
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.names import Namer

MIN_RANK = 4

_T = TypeVar("_T")


def in_memory_order(outputs: Sequence[Node], namer: Namer) -> tuple[Node, ...]:
    new: dict[Node, Node] = {}
    for node in upstream(outputs):
        operands = tuple(new[x] for x in node.operands)
        own = node if operands == node.operands else Node(node.op, operands, node.type)
        is_on_image = node.rank >= MIN_RANK and any(map(_is_image, operands))
        if is_on_image and isinstance(node.op, ops.Transpose):
            own = _transposed(operands[0], node.op.perm)
        elif is_on_image and (stored := _on_stored_images(node.op, operands)):
            own = builder.transpose(stored, _channels_first(node.rank))
        new[node] = own
        namer.replaced(node, own)
    return tuple(new[y] for y in outputs)


def _channels_first(rank: int) -> ops.Perm:
    return 0, rank - 1, *range(1, rank - 1)


def _channels_last(axes: Sequence[_T]) -> tuple[_T, ...]:
    return axes[0], *axes[2:], axes[1]


def _is_image(x: Node) -> bool:
    return x.rank >= MIN_RANK and x.op == ops.Transpose(_channels_first(x.rank))


def _transposed(x: Node, perm: Sequence[int]) -> Node:
    if isinstance(x.op, ops.Transpose):
        perm = [x.op.perm[axis] for axis in perm]
        (x,) = x.operands
    return x if list(perm) == sorted(perm) else builder.transpose(x, perm)


def _stored(x: Node) -> Node:
    """With its channels last."""
    if isinstance(x.op, ops.Fill):
        return builder.node(ops.Fill(x.op.value, _channels_last(x.shape)))
    if isinstance(x.op, ops.Broadcast):
        return builder.broadcast(_stored(x.operands[0]), _channels_last(x.shape))
    return _transposed(x, _channels_last(range(x.rank)))


def _on_stored_images(op: ops.Op, operands: Sequence[Node]) -> Node | None:
    """The result with its channels last, if the op leaves the batch and the channels apart."""
    x = operands[0]
    moved, own = _channels_first(max(x.rank, 2)), op
    match op:
        case ops.Map() | ops.Cast():
            pass
        case ops.Reduce(kind, axes) if not (kind.finds_position and 1 in axes):
            own = ops.Reduce(kind, tuple(sorted(moved[axis] for axis in axes)))
        case ops.Concat(axis):
            own = ops.Concat(moved[axis])
        case ops.Slice(ranges):
            own = ops.Slice(_channels_last(ranges))
        case ops.Broadcast(shape):
            own = ops.Broadcast(_channels_last(shape))
        case ops.Reshape(shape) if shape[:2] == x.shape[:2]:
            own = ops.Reshape(_channels_last(shape))
        case ops.Strided() if view := _within_planes(op, x):
            own = view
        case _:
            return None
    return builder.node(own, *map(_stored, operands))


def _within_planes(view: ops.Strided, x: Node) -> ops.Strided | None:
    """A view that takes the same from each channel of each image, as sliding windows do."""
    (batch, channels), plane = x.shape[:2], math.prod(x.shape[2:])
    if view.shape[:2] != (batch, channels) or is_open(plane, *view.shape[2:]):
        return None
    parts = strides.by_axis(view.runs, (batch * channels, math.prod(view.shape[2:])))
    if parts is None or parts[0] != ((batch * channels, plane),) or view.start:
        return None
    if any(stride < 0 for _, stride in parts[1]):
        return None
    inner = [(count, stride * channels) for count, stride in parts[1]]
    runs = [(batch, plane * channels), *inner, (channels, 1)]
    return strides.strided(0, runs, _channels_last(view.shape))
