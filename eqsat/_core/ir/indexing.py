"""Selection by position, assignment and sorting in terms of primitives, for every front end."""

import math
from collections.abc import Mapping

from eqsat._core.ir import ops
from eqsat._core.ir.builder import (
    apply,
    axis_of,
    broadcast,
    carried_as,
    concat,
    fill,
    flip,
    node,
    reshape,
    take_ranges,
    transpose,
    unsqueeze,
    widened,
)
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import count_of, last_of, whole_axis
from eqsat._core.ir.ranges import positions as counted
from eqsat._core.ir.reductions import Reduction
from eqsat._core.support.errors import ShapeError


def take_along_axis(x: Node, positions: Node, axis: int) -> Node:
    """On the other axes the two broadcast, as in NumPy."""
    axis = axis_of(x.rank, axis)
    _require_same_rank(x, positions)
    others = ops.broadcast_shape(*(ops.resized(t.shape, axis, 1) for t in (x, positions)))
    x, positions = (broadcast(t, ops.resized(others, axis, t.shape[axis])) for t in (x, positions))
    return node(ops.GatherAlong(axis), x, positions)


def scatter(
    x: Node, positions: Node, updates: Node, axis: int, kind: Reduction | None = None
) -> Node:
    """Puts `updates` where `builder.gather` would take them from."""
    axis = axis_of(x.rank, axis)
    updates = broadcast(updates, (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))
    return _scattered(x, reshape(positions, (1, positions.type.size, 1)), updates, axis, kind)


def scatter_along_axis(
    x: Node, positions: Node, updates: Node, axis: int, kind: Reduction | None = None
) -> Node:
    """Puts `updates` where `take_along_axis` would take them from."""
    axis = axis_of(x.rank, axis)
    _require_same_rank(x, positions)
    shape = ops.resized(x.shape, axis, positions.shape[axis])
    places = reshape(broadcast(positions, shape), _around(shape, axis))
    return _scattered(x, places, broadcast(updates, shape), axis, kind)


def _scattered(x: Node, positions: Node, updates: Node, axis: int, kind: Reduction | None) -> Node:
    if updates.dtype is not x.dtype:
        raise ShapeError(f"cannot scatter {updates.type} into {x.type}")
    if updates.type.size == 0:
        return x
    outer, size, inner = _around(x.shape, axis)
    target, updates = (widened(t) if kind else t for t in (x, updates))
    result = node(
        ops.Scatter(kind),
        reshape(target, (outer, size, inner)),
        positions,
        reshape(updates, (outer, positions.shape[1], inner)),
    )
    return carried_as(reshape(result, x.shape), x.dtype)


def _around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _require_same_rank(x: Node, positions: Node) -> None:
    if x.rank != positions.rank:
        raise ShapeError(f"the indices {positions.type} must have the rank of {x.type}")


def with_slice(x: Node, ranges: Mapping[int, range], updates: Node) -> Node:
    """`x` after `x[ranges] = updates`, as concats of the updates and of what lies around them."""
    if updates.dtype is not x.dtype:
        raise ShapeError(f"cannot put {updates.type} into {x.type}")
    updates = broadcast(updates, take_ranges(x, dict(ranges)).shape)
    if updates.type.size == 0:
        return x
    axes = [axis for axis in sorted(ranges) if ranges[axis] != whole_axis(x.shape[axis])]
    for done in reversed(range(len(axes))):
        around = take_ranges(x, {axis: ranges[axis] for axis in axes[:done]}) if done else x
        updates = _with_range(around, axes[done], ranges[axes[done]], updates)
    return updates


def _with_range(x: Node, axis: int, taken: range, updates: Node) -> Node:
    first, last, step = taken.start, last_of(taken), taken.step
    if step < 0:
        first, last, step, updates = last, first, -step, flip(updates, axis)

    def part(start: int, stop: int) -> Node:
        return take_ranges(x, {axis: counted(start, stop - start)})

    if step != 1 and count_of(taken) != 1:
        updates = _interleaved(part(first, last + 1), axis, step, updates)
    parts = part(0, first), updates, part(last + 1, x.shape[axis])
    return concat([each for each in parts if each.shape[axis] != 0], axis)


def _interleaved(x: Node, axis: int, step: int, updates: Node) -> Node:
    """`x` with the updates in its first element, its last, and every `step` between them."""
    spaced = unsqueeze(updates, [axis + 1])
    repeated = broadcast(spaced, ops.resized(spaced.shape, axis + 1, step))
    flat = reshape(repeated, ops.resized(x.shape, axis, updates.shape[axis] * step))
    at = node(ops.Iota(ops.resized((1,) * x.rank, axis, x.shape[axis])))
    is_taken = apply("equal", apply("fmod", at, fill(step, DType.I64)), 0)
    return apply("where", is_taken, take_ranges(flat, {axis: whole_axis(x.shape[axis])}), x)


def sort(x: Node, axis: int, descending: bool = False, count: int | None = None) -> Node:
    """With a `count`, only the first so many."""
    return _sorted(x, axis, descending, count, finds_position=False)


def argsort(x: Node, axis: int, descending: bool = False, count: int | None = None) -> Node:
    return _sorted(x, axis, descending, count, finds_position=True)


def _sorted(x: Node, axis: int, descending: bool, count: int | None, finds_position: bool) -> Node:
    axis = axis_of(x.rank, axis)
    op = ops.Sort(x.shape[axis] if count is None else count, descending, finds_position)
    if axis == x.rank - 1:
        return node(op, x)
    to_last = ops.Transpose((*(a for a in range(x.rank) if a != axis), axis))
    return transpose(node(op, node(to_last, x)), to_last.inverse.perm)
