"""ONNX's ops that compute with positions."""

import math
from functools import partial, reduce

import numpy as np

from eqsat._core.index.expressions import strides
from eqsat._core.index.sizes import UndecidedError, dimensions_in, is_open
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply, axis_of, carried_as, reshape, widened
from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.reductions import ARGMAX, SUM
from eqsat._core.ir.requirements import require_at_least
from eqsat._core.ir.shape_arithmetic import last_and_largest
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._onnx.ops.call import Call, converts, folded, is_constant, reads_inputs

FAR_OUTSIDE = 1 << 32
MAX_SCAN = 8192  # A running sum is spelled as a triangle of sums, so its work is quadratic.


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


def _known(positions: Node) -> Array:
    for node in upstream([positions]):
        if node.type.is_open:
            raise UndecidedError(next(filter(is_open, node.shape)))
    return constant_value(positions)


def _within(positions: Node, size: int) -> Node:
    """Counted from the front, and clamped into the axis as any gather's are."""
    at = builder.cast(_checked(positions, size), DType.I64)
    at = apply("where", apply("less", at, 0), apply("add", at, size), at)
    if not (is_constant(at) or reads_inputs(at)):  # Sizes decide it, and each call checks it.
        is_inside = apply("and", apply("less_equal", 0, at), apply("less", at, size))
        return apply("where", is_inside, at, FAR_OUTSIDE)
    return apply("min", apply("max", at, 0), size - 1)


def _flat(coordinates: list[Node], shape: Shape) -> Node:
    terms = (apply("mul", i, unit) for i, unit in zip(coordinates, strides(shape), strict=True))
    return folded(reduce(partial(apply, "add"), terms))


@converts("Gather")
def _gather(call: Call) -> Node:
    x, axis = call[0], axis_of(call[0].rank, call.attribute("axis", 0))
    return builder.gather(x, _checked(call[1], x.shape[axis]), axis)


@converts("GatherElements")
def _gather_elements(call: Call) -> Node:
    x, picks, axis = call[0], call[1], axis_of(call[0].rank, call.attribute("axis", 0))
    others = zip(*(ops.resized(shape, axis, 0) for shape in (picks.shape, x.shape)), strict=False)
    if picks.rank != x.rank or any(taken > size for taken, size in others):
        raise ShapeError(f"the indices {picks.type} do not fit {x.type}")
    at = [_within(picks, x.shape[a]) if a == axis else along(picks.shape, a) for a in range(x.rank)]
    return builder.gather(reshape(x, [x.type.size]), _flat(at, x.shape), 0)


def _addressed(x: Node, picks: Node, batch: int) -> tuple[Node, Shape]:
    """Flat positions among the leading axes of `x`, and the shape that each of them picks."""
    depth = batch + picks.shape[-1] if picks.rank else -1
    if not batch < depth <= x.rank or picks.shape[:-1][:batch] != x.shape[:batch]:
        raise ShapeError(f"the indices {picks.type} do not fit {x.type}")
    at = [along(picks.shape[:-1], axis) for axis in range(batch)]
    for i, size in enumerate(x.shape[batch:depth]):
        column = builder.take_ranges(picks, {picks.rank - 1: range(i, i + 1)})
        at.append(_within(reshape(column, picks.shape[:-1]), size))
    return _flat(at, x.shape[:depth]), x.shape[depth:]


@converts("GatherND")
def _gather_nd(call: Call) -> Node:
    x = call[0]
    places, item = _addressed(x, call[1], call.attribute("batch_dims", 0))
    return builder.gather(reshape(x, (math.prod(x.shape[: x.rank - len(item)]), *item)), places, 0)


@converts("ScatterND")
def _scatter_nd(call: Call) -> Node:
    """At constant positions, it is a gather from the data and the updates joined."""
    call.choice("reduction", "none")
    x, (places, item) = call[0], _addressed(call[0], call[1], 0)
    count, targets = int(math.prod(x.shape[: x.rank - len(item)])), _known(places).reshape(-1)
    picks = np.arange(count)
    picks[targets] = count + np.arange(targets.size)
    both = builder.concat([reshape(x, (count, *item)), reshape(call[2], (targets.size, *item))], 0)
    return reshape(builder.gather(both, picks, 0), x.shape)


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


@converts("CumSum")
def _cumulative_sum(call: Call) -> Node:
    x, axis = call[0], axis_of(call[0].rank, call.scalar(1))
    if x.shape[axis] > MAX_SCAN:
        raise NotModelledError(f"its axis is {x.shape[axis]:,} long, and the limit is {MAX_SCAN:,}")
    terms = builder.unsqueeze(widened(x), [axis])
    square = ops.resized(terms.shape, axis, x.shape[axis])
    pair = along(square, axis + 1), along(square, axis)
    comparison = "less" if call.attribute("exclusive", 0) else "less_equal"
    counts = apply(comparison, *(pair[::-1] if call.attribute("reverse", 0) else pair))
    return carried_as(builder.reduce(SUM, apply("where", counts, terms, 0), [axis + 1]), x.dtype)
