"""ONNX's ops that compute with positions."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from eqsat._core.index.expressions import strides
from eqsat._core.index.sizes import dimensions_in, is_open
from eqsat._core.ir import builder, composites, indexing, ops
from eqsat._core.ir.builder import apply, axis_of, reshape
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.ranges import whole_axis
from eqsat._core.ir.reductions import ALL, ANY_OF, ARGMAX, MAX, MIN, PROD, SUM, Reduction
from eqsat._core.ir.requirements import require_at_least
from eqsat._core.ir.shape_arithmetic import last_and_largest
from eqsat._core.support.errors import ShapeError
from eqsat._onnx.ops.call import (
    Call,
    converts,
    folded,
    is_constant,
    is_data,
    reads_inputs,
    require_shape,
)

FAR_OUTSIDE = 1 << 32


def along(shape: Shape, axis: int) -> Node:
    """Each element's position on one axis, ready to broadcast."""
    return builder.node(ops.Iota(ops.resized((1,) * len(shape), axis, shape[axis])))


def _checked(positions: Node, size: int) -> Node:
    positions = folded(positions)
    if isinstance(positions.op, ops.Constant | ops.Fill) and not positions.type.is_open:
        ops.check_positions(constant_value(positions), size)
    elif (last := last_and_largest(positions)) is not None and len(dimensions_in(size - last)) < 2:
        # No bound on one dimension could say it of several, so those are left to each call.
        fault = f"the gather index {last!s} is outside an axis of size {size!s}"
        require_at_least(size, last + 1, fault.__str__)
    return positions


def _within(positions: Node, size: int, clamps: bool) -> Node:
    """Counted from the front. One outside the axis is clamped, or else stays outside when flat."""
    at = builder.cast(_checked(positions, size), DType.I64)
    at = apply("where", apply("less", at, 0), apply("add", at, size), at)
    if clamps and (is_constant(at) or reads_inputs(at)):  # Each call checks what sizes decide.
        return apply("min", apply("max", at, 0), size - 1)
    is_inside = apply("and", apply("less_equal", 0, at), apply("less", at, size))
    return apply("where", is_inside, at, FAR_OUTSIDE)


def _flat(coordinates: list[Node], shape: Shape) -> Node:
    terms = (apply("mul", i, unit) for i, unit in zip(coordinates, strides(shape), strict=True))
    return folded(reduce(partial(apply, "add"), terms))


@converts("Gather")
def _gather(call: Call) -> Node:
    x, axis = call[0], axis_of(call[0].rank, call.attribute("axis", 0))
    return builder.gather(x, _checked(call[1], x.shape[axis]), axis)


def _reached(x: Node, picks: Node, axis: int) -> dict[int, range]:
    """The part of `x` that has positions: they may be fewer than its rows."""

    def fault() -> str:
        return f"the indices {picks.type} do not fit {x.type}"

    if picks.rank != x.rank:
        raise ShapeError(fault())
    fewer = [a for a in range(x.rank) if a != axis and picks.shape[a] != x.shape[a]]
    for a in fewer:
        require_at_least(x.shape[a], picks.shape[a], fault)
    return {a: whole_axis(picks.shape[a]) for a in fewer}


@converts("GatherElements")
def _gather_elements(call: Call) -> Node:
    x, picks, axis = call[0], call[1], axis_of(call[0].rank, call.attribute("axis", 0))
    part = _reached(x, picks, axis)
    if is_constant(picks):  # Rules turn evenly spaced positions of a plain gather into views.
        at = [along(picks.shape, a) for a in range(x.rank)]
        at[axis] = _within(picks, x.shape[axis], clamps=True)
        return builder.gather(reshape(x, [x.type.size]), _flat(at, x.shape), 0)
    rows = builder.take_ranges(x, part) if part else x
    return indexing.take_along_axis(rows, _checked(picks, x.shape[axis]), axis)


def _addressed(x: Node, picks: Node, batch: int, clamps: bool) -> tuple[Node, Node]:
    """`x` with the axes that `picks` address as one, and flat positions on that."""
    depth = batch + picks.shape[-1] if picks.rank else -1
    if not batch < depth <= x.rank or picks.shape[:-1][:batch] != x.shape[:batch]:
        raise ShapeError(f"the indices {picks.type} do not fit {x.type}")
    items = reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    if depth == 1 and not clamps:
        return items, _checked(reshape(picks, picks.shape[:-1]), x.shape[0])
    at = [along(picks.shape[:-1], axis) for axis in range(batch)]
    for i, size in enumerate(x.shape[batch:depth]):
        column = builder.take_ranges(picks, {picks.rank - 1: range(i, i + 1)})
        at.append(_within(reshape(column, picks.shape[:-1]), size, clamps))
    return items, _flat(at, x.shape[:depth])


@converts("GatherND")
def _gather_nd(call: Call) -> Node:
    items, places = _addressed(call[0], call[1], call.attribute("batch_dims", 0), clamps=True)
    return builder.gather(items, places, 0)


_Scatter = Callable[[Node, Node, Reduction | None], Node]
_MERGES = {"none": None, "add": SUM, "mul": PROD, "max": MAX, "min": MIN}
_OF_BOOLEANS = {SUM: ANY_OF, MAX: ANY_OF, PROD: ALL, MIN: ALL}


def _merged(call: Call, scatter: _Scatter, x: Node, updates: Node) -> Node:
    """`scatter` takes a target, the updates, and how they merge."""
    if updates.dtype is not x.dtype:
        raise ShapeError(f"the updates {updates.type} do not fit {x.type}")
    if (name := call.choice("reduction", *_MERGES, "mean")) != "mean":
        kind = _MERGES[name]
        return scatter(x, updates, _OF_BOOLEANS[kind] if kind and x.dtype is DType.BOOL else kind)
    if x.dtype is DType.BOOL:
        raise ShapeError("booleans have no mean")
    wide = DType.F64 if x.dtype.is_float else DType.U64 if x.dtype is DType.U64 else DType.I64
    total = scatter(builder.cast(x, wide), builder.cast(updates, wide), SUM)
    count = scatter(builder.fill(1, wide, x.shape), builder.fill(1, wide, updates.shape), SUM)
    mean = apply("div", total, count) if wide.is_float else composites.floor_divide(total, count)
    return builder.cast(mean, x.dtype)


@converts("ScatterElements", "Scatter")
def _scatter_elements(call: Call) -> Node:
    x, axis = call[0], axis_of(call[0].rank, call.attribute("axis", 0))
    part, places = _reached(x, call[1], axis), _checked(call[1], x.shape[axis])
    require_shape(call[2], places.shape, "the updates")

    def scatter(target: Node, updates: Node, kind: Reduction | None) -> Node:
        return indexing.scatter_along_axis(target, places, updates, axis, kind)

    if not part:
        return _merged(call, scatter, x, call[2])
    updated = _merged(call, scatter, builder.take_ranges(x, part), call[2])
    return indexing.with_slice(x, part, updated)


@converts("ScatterND")
def _scatter_nd(call: Call) -> Node:
    """At constant positions it is a gather from the data and the updates joined, which fuses."""
    x, (items, places) = call[0], _addressed(call[0], call[1], 0, clamps=False)
    count, *item = items.shape
    require_shape(call[2], (*places.shape, *item), "the updates")

    def scatter(target: Node, updates: Node, kind: Reduction | None) -> Node:
        if kind or is_open(count) or not is_data(places):
            return indexing.scatter(target, places, updates, 0, kind)
        picks, targets = np.arange(count), constant_value(places).reshape(-1)
        picks[targets] = count + np.arange(targets.size)
        both = builder.concat([target, reshape(updates, (targets.size, *item))], 0)
        return builder.gather(both, picks, 0)

    return reshape(_merged(call, scatter, items, call[2]), x.shape)


@converts("TopK")
def _top_k(call: Call) -> list[Node]:
    call.ignore("sorted")  # Any order is right then, and so is the sorted one.
    x, axis = call[0], axis_of(call[0].rank, call.attribute("axis", -1))
    count = call.scalar(1) if call.optional(1) else call.attribute("k")
    order = indexing.argsort(x, axis, bool(call.attribute("largest", 1)), count)
    return [indexing.take_along_axis(x, order, axis), order]


@converts("Trilu")
def _trilu(call: Call) -> Node:
    x, diagonal = call[0], reshape(call.optional(1) or builder.fill(0, DType.I64), ())
    rows, columns = (along(x.shape, axis_of(x.rank, axis)) for axis in (-2, -1))
    pair = apply("sub", columns, rows), diagonal
    kept = apply("less_equal", *(pair[::-1] if call.attribute("upper", 1) else pair))
    return apply("where", kept, x, 0)


@converts("Hardmax")
def _hardmax(call: Call) -> Node:
    x = call[0]
    given = call.attribute("axis", -1 if call.opset >= 13 else 1)
    if x.type.size == 0:
        return x
    axis = axis_of(x.rank, given)
    rows = x if call.opset >= 13 else reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    first = builder.reduce(ARGMAX, rows, [axis], keepdims=True)
    return reshape(builder.cast(apply("equal", along(rows.shape, axis), first), x.dtype), x.shape)
