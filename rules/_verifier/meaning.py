"""The value of every e-node in an e-graph, so that those of one class can be compared."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from eqsat._core.egraph.snapshot import ENode, Snapshot
from eqsat._core.index import access
from eqsat._core.index.expressions import Index
from eqsat._core.ir import ops
from eqsat._core.ir.definitions import decomposition
from eqsat._core.ir.dtypes import Array, DType, TensorType, convert
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import in_float64, propagate
from eqsat._core.ir.reductions import SUM, Reduction
from eqsat._core.plan.kernel import Sharing


class NotALayoutError(Exception):
    """A store would miss an element, or write one twice."""


class Meaning:
    """A scalar's value has a row for each `r` and a column for each `c`, or one if all are alike.

    With `exact`, every op rounds to its type, in a way that no order of its operands' elements can
    change. Otherwise floats are carried in float64.
    """

    def __init__(self, egraph: Snapshot, inputs: Mapping[str, Array], exact: bool) -> None:
        self._egraph, self._inputs, self._exact = egraph, inputs, exact
        self.classes: list[Array] = []
        for number in range(len(egraph.classes)):
            self.classes.append(self.of(egraph.earliest(number)))

    @np.errstate(all="ignore")
    def of(self, enode: ENode) -> Array:
        operands = [self.classes[child] for child in enode.children]
        if enode.head == "Store":
            return self._stored(*enode.attributes, *operands)
        is_tensor = isinstance(enode.attributes[0], ops.Op) and not enode.head.startswith("Apply")
        value = (
            self._op(enode.attributes[0], operands) if is_tensor else self._scalar(enode, operands)
        )
        value = np.asarray(value) if is_tensor else _collapsed(np.atleast_2d(value))
        return value if self._exact else in_float64(value)

    def _scalar(self, enode: ENode, operands: list[Array]) -> Any:
        spelled: tuple[Any, ...] = enode.head, *enode.attributes
        match spelled:
            case "Immediate", number:
                return number.array
            case "Position", index:
                return enumerated(index)
            case "Load", index:
                return _elements(operands[0], enumerated(index))
            case "Lookup", table:
                inside = _clamped(operands[1], table.size)
                return _elements(operands[0], enumerated(table.start) + inside * table.stride)
            case "Select", side:
                return np.where(enumerated(side) == 0, *operands)
            case "RowReduce", kind, columns:
                rows = np.broadcast_to(operands[0], (len(operands[0]), columns))
                return self._op(ops.Reduce(kind, (1,)), [rows])
            case "RowScan", kind, columns:
                rows = np.broadcast_to(operands[0], (len(operands[0]), columns))
                return self._op(ops.Scan(kind, 1), [rows])
            case "GroupReduce", kind, group, columns:
                rows = np.broadcast_to(operands[0], (len(operands[0]), columns))
                groups = self._op(ops.Reduce(kind, (2,)), [rows.reshape(len(rows), -1, group)])
                return groups.repeat(group, 2).reshape(rows.shape)
        return self._op(enode.attributes[0], list(np.broadcast_arrays(*operands)))

    def _stored(self, layout: Index, like: Any, sharing: Sharing, value: Array) -> Array:
        places = enumerated(layout)
        value, once = (
            np.broadcast_to(value, places.shape),
            np.s_[:: sharing.rows, :: sharing.columns],
        )
        if sharing.fold:
            start = convert(sharing.fold.identity(like.dtype).array, DType.of(value))
            padded = np.pad(value, [(0, -len(value) % sharing.rows), (0, 0)], constant_values=start)
            parts = padded.reshape(-1, sharing.rows, value.shape[1])
            merged = self._op(ops.Reduce(sharing.fold, (1,)), [parts])
            value = merged.repeat(sharing.rows, 1).reshape(padded.shape)[: len(value)]
        _require_once(places[once], like.size, layout)
        flat = np.empty(like.size, value.dtype)
        flat[places[once]] = value[once]
        if not same_bits(flat[places], value).all():
            raise NotALayoutError(f"{layout} sends different values to one element")
        return flat.reshape(like.shape)

    def _step(self, node: Node, operands: list[Array]) -> Array:
        value = np.asarray(self._op(node.op, operands))
        return value if self._exact else in_float64(value)

    def _op(self, op: ops.Op, operands: list[Array]) -> Array:
        if isinstance(op, ops.Input):
            return self._inputs[op.name]
        if isinstance(op, ops.Composite):
            graph = decomposition(op, *(TensorType(DType.of(x), x.shape) for x in operands))
            given = dict(zip(graph.inputs, operands, strict=True))
            return propagate(graph.outputs, given, self._step)[0]
        if isinstance(op, ops.Gather | ops.GatherAlong):
            operands = [operands[0], _clamped(operands[1], operands[0].shape[op.axis])]
        if isinstance(op, ops.Movement | ops.Rowwise) or not operands or not self._exact:
            return op.evaluate(*operands)
        dtype = DType.of(operands[-1])
        if isinstance(op, ops.Elementwise):
            dtype = op.result_dtype(dtype)
        elif isinstance(op, ops.Reduce):
            dtype = op.kind.result_dtype(dtype)
        elif isinstance(op, ops.Sort) and op.finds_position:
            dtype = DType.I64
        return convert(
            _in_any_order(op, [convert(x, DType.of(x).compute) for x in operands]), dtype
        )


def enumerated(index: Index) -> Array:
    """The index at every row and column."""
    r, c = np.ogrid[: access.rows(index), : access.columns(index)]
    return np.broadcast_to(index.evaluate({"r": r, "c": c}), (r.size, c.size)).astype(np.int64)


def require_layout(layout: Index, size: int) -> None:
    _require_once(enumerated(layout), size, layout)


def _require_once(places: Array, size: int, layout: Index) -> None:
    if not np.array_equal(np.sort(places, None), np.arange(size)):
        raise NotALayoutError(f"{layout} does not reach each of {size} elements once")


def same_bits(a: Array, b: Array) -> Array:
    """Any NaN is the same as any other."""
    words = f"u{a.itemsize}"
    return np.asarray((a.view(words) == b.view(words)) | ((a != a) & (b != b)))


def _in_any_order(op: ops.Op, operands: list[Array]) -> Array:
    match op:
        case ops.Reduce(kind, axes):
            rows = np.moveaxis(operands[0], axes, range(-len(axes), 0))
            shape = op.result_shape(operands[0].shape)
            rows = rows.reshape(math.prod(shape), op.length(operands[0].shape))
            return _folded(kind, rows).reshape(shape)
        case ops.MatMul():
            a, b = op.transposed(*operands)
            return _folded(SUM, a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :])
        case ops.Scan(kind, axis):
            (x,) = operands
            return _running_zero_by_sign(kind, x, axis) if kind.selects else op.evaluate(x)
        case ops.Sort() | ops.Scatter():
            return op.evaluate(*operands)
        case ops.Map("max" | "min" as name):
            return _zero_by_sign(name, op.evaluate(*operands), np.stack(operands, -1))
    # NumPy has other loops, which round otherwise, for strided and for lone operands.
    result = op.evaluate(*(np.tile(x.reshape(-1), 2) for x in operands))
    return result[: operands[0].size].reshape(operands[0].shape)


def _folded(kind: Reduction, rows: Array) -> Array:
    if kind.rounds(DType.of(rows)):
        # By their bits, since NumPy's sort of floats may change the sign of a zero.
        return kind.along_rows(np.sort(rows.view(f"u{rows.itemsize}")).view(rows.dtype))
    return _zero_by_sign(kind.merge, kind.along_rows(rows), rows)


def _zero_by_sign(name: str, result: Array, among: Array) -> Array:
    """Which zero a max or a min gives is left open. Here -0.0 counts as the smaller."""
    if not DType.of(result).is_float:
        return result
    is_min = name == "min"
    has_best = ((among == 0) & (np.signbit(among) == is_min)).any(-1)
    zero = np.where(has_best == is_min, -0.0, 0.0).astype(result.dtype)
    return np.where(result == 0, zero, result)


def _running_zero_by_sign(kind: Reduction, x: Array, axis: int) -> Array:
    result, is_min = kind.running(x, axis), kind.merge == "min"
    if not DType.of(result).is_float:
        return result
    has_best = np.logical_or.accumulate((x == 0) & (np.signbit(x) == is_min), axis)
    zero = np.where(has_best == is_min, -0.0, 0.0).astype(result.dtype)
    return np.where(result == 0, zero, result)


def _elements(tensor: Array, places: Array) -> Array:
    if places.min() < 0 or places.max() >= tensor.size:
        raise IndexError(f"an access reaches outside {tensor.size} elements")
    return np.asarray(tensor.reshape(-1)[places])


def _clamped(positions: Array, size: int) -> Array:
    wide = positions.astype(np.int64)
    return np.asarray(np.clip(wide + size * (wide < 0), 0, size - 1))


def _collapsed(value: Array) -> Array:
    value = value[:1] if same_bits(value, value[:1]).all() else value
    return value[:, :1] if same_bits(value, value[:, :1]).all() else value
