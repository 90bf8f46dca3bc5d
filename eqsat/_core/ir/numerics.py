"""The numerics contract: when 16-bit rounding may be skipped, and when an output is right."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, convert
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.interpreter import evaluate_float64, in_float64, propagate, step_float64
from eqsat._core.ir.reductions import MAX

# The largest error allowed, as a share of the output's scale, by the narrowest type on the way.
TOLERANCES = {DType.F64: 1e-12, DType.F32: 1e-5, DType.F16: 2e-3, DType.BF16: 1.6e-2}
NETWORK_MATMULS = 6  # So many on the way make a whole network, which gets ten times as much.


def must_always_round(graph: Graph) -> bool:
    """Whether skipping the rounding between 16-bit ops could do more than gain precision.

    In `y == max(y)`, one kernel might store the rounded maximum and another recompute `y`
    unrounded, and no element would be equal. And a user's cast of a 16-bit value to its own type
    must round, although the view rules remove it.
    """
    uses = Counter(x for node in graph.nodes for x in set(node.operands))
    pending: dict[Node, set[DType]] = {}  # Roundings that fusion may have skipped in this value.
    inexact: set[Node] = set()
    divergent: set[Node] = set()
    for node in graph.nodes:
        inherited = set[DType]().union(*(pending[x] for x in node.operands))
        if isinstance(node.op, ops.Cast) and not node.op.implicit:
            if node.dtype in inherited:
                return True
            pending[node] = inherited
        elif _only_moves(node.op):
            pending[node] = inherited
        else:
            pending[node] = {node.dtype} if node.dtype.is_half and node.operands else set()
        if pending[node] or inexact.intersection(node.operands):
            inexact.add(node)
        if divergent.intersection(node.operands):
            if isinstance(node.op, ops.Map) and node.op.name in _TIE_SENSITIVE:
                return True
            divergent.add(node)
        elif node in inexact and uses[node] > 1:
            divergent.add(node)
    return False


def has_ties(graph: Graph) -> bool:
    """Whether a computed float meets itself in a comparison, as in `y == max(y)`.

    Two kernels could then compute `y` in two orders, so no rule may reorder anything.
    """
    origins: dict[Node, frozenset[Node]] = {}  # The computed values that each may be a copy of.
    cancelling: set[Node] = set()  # What is exactly 0 at a tie.
    for node in graph.nodes:
        op, found = node.op, [origins[operand] for operand in node.operands]
        name = op.name if isinstance(op, ops.Map) else ""
        meets_itself = len(found) == 2 and not found[0].isdisjoint(found[1])
        at_zero = not cancelling.isdisjoint(node.operands)
        if name in _TIE_SENSITIVE and (meets_itself or at_zero):
            return True
        selects = isinstance(op, ops.Reduce | ops.Scan) and op.kind.selects
        if selects or _only_moves(op) or isinstance(op, ops.Cast) or name in _SELECTING:
            origins[node] = frozenset[Node]().union(*found)
        else:
            origins[node] = frozenset([node] if node.dtype.is_float and found else [])
        if (name == "sub" and meets_itself) or (at_zero and node not in origins[node]):
            cancelling.add(node)
    return False


def _only_moves(op: ops.Op) -> bool:
    """Whether each float of its result is one of an operand's."""
    return isinstance(op, ops.Movement | ops.Sort) or op == ops.Scatter(None)


_SELECTING = ("max", "min", "where", "abs", "neg", "relu")
_TIE_SENSITIVE = ("equal", "less", "less_equal", "sign", "floor", "ceil")


@dataclass(frozen=True)
class Verdict:
    """How one output compares with the float64 evaluation. Errors are shares of its scale."""

    name: str
    error: float
    tolerance: float
    fault: str | None


def check(graph: Graph, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Verdict]:
    references = evaluate_float64(graph, inputs)
    verdicts = []
    for name, node, got, want in zip(
        graph.output_names, graph.outputs, outputs, references, strict=True
    ):
        verdict = _compare(name, node, got, want, fed_by=0.0)
        if verdict.fault and verdict.tolerance:
            verdict = _compare(name, node, got, want, largest_terms(graph, node, inputs))
        verdicts.append(verdict)
    return verdicts


def tolerance(output: Node) -> float:
    """Zero for integers, booleans and data that is only moved."""
    path = upstream([output])
    if not output.dtype.is_float or all(_only_moves(x.op) or not x.operands for x in path):
        return 0.0
    return max(TOLERANCES.get(node.dtype, 0.0) for node in path) * network_factor(path)


def network_factor(path: Sequence[Node]) -> int:
    kinds = ops.MatMul | ops.Convolution | ops.Opaque | ops.Foreign
    layers = sum(isinstance(node.op, kinds) for node in path)
    return 10 if layers >= NETWORK_MATMULS else 1


def _compare(name: str, node: Node, got: Array, want: Array, fed_by: Array | float) -> Verdict:
    allowed = tolerance(node)
    if (got.dtype, got.shape) != (node.dtype.numpy, node.shape):
        return Verdict(name, np.inf, allowed, f"expected {node.type}, got {got.dtype}{got.shape}")
    return compare_arrays(name, got, want, allowed, fed_by)


def compare_arrays(
    name: str, got: Array, want: Array, allowed: float, fed_by: Array | float = 0.0
) -> Verdict:
    if got.shape != want.shape:
        return Verdict(name, np.inf, allowed, f"expected the shape {want.shape}, got {got.shape}")
    dtype, got, want = DType.of(got), in_float64(got), in_float64(want)
    with np.errstate(all="ignore"):
        # The nearest value of the output's type is right, even if it has overflowed or underflowed.
        nearest = in_float64(convert(want, dtype))
        same = (got == nearest) | ((got != got) & (want != want))
        errors = np.where(same, 0.0, np.inf)
        if allowed:
            scale = np.fmax(np.abs(want[np.isfinite(want)]).max(initial=0.0), _finite(fed_by))
            distance = np.maximum(np.abs(got - want) - spacing(dtype), 0.0)
            share = np.where(distance == 0, 0.0, distance / scale)
            errors = np.where(np.isfinite(share), share, errors)
    worst = float(errors.max(initial=0.0))
    if worst <= allowed:
        return Verdict(name, worst, allowed, None)
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    count = int((errors > allowed).sum())
    fault = f"{count} of {got.size} values differ; at {list(at)} got {got[at]}, expected {want[at]}"
    return Verdict(name, worst, allowed, fault)


def spacing(dtype: DType) -> float:
    """The smallest positive value."""
    return float(np.ones((), f"u{dtype.itemsize}").view(dtype.numpy))


def _finite(x: Array | float) -> Array:
    return np.where(np.isfinite(x), x, 0.0)


def largest_terms(graph: Graph, output: Node, inputs: Sequence[Array]) -> Array:
    """For each element, the largest magnitude that was added into it: its scale, if it cancels."""

    def step(node: Node, operands: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        values, sizes = [v for v, _ in operands], [size for _, size in operands]
        value = step_float64(node, values)
        if not node.dtype.is_float:
            return value, _magnitude(value)
        return value, np.fmax(_magnitude(value), _inherited(node.op, value, values, sizes))

    wide = map(in_float64, inputs)
    given = {node: (x, _magnitude(x)) for node, x in zip(graph.inputs, wide, strict=True)}
    return propagate([output], given, step)[0][1]


def _magnitude(x: Array) -> Array:
    return np.asarray(np.abs(x.astype(np.float64)))


def _inherited(op: ops.Op, result: Array, values: list[Array], sizes: list[Array]) -> Any:
    """Scales pass through linear ops only, so a mask of -1e9 does not excuse a wrong softmax."""
    match op:
        case ops.Gather() | ops.GatherAlong():
            return op.evaluate(sizes[0], values[1])
        case _ if isinstance(op, ops.Movement):
            return op.evaluate(*sizes)
        case ops.Cast() | ops.Map("neg" | "abs"):
            return sizes[0]
        case ops.Map("add" | "sub"):
            return np.fmax(*sizes)
        case ops.Map("mul"):
            return np.fmax(sizes[0] * np.abs(values[1]), np.abs(values[0]) * sizes[1])
        case ops.Map("div"):
            return sizes[0] / np.abs(values[1])
        case ops.Map("relu" | "max" | "min"):
            return np.where(
                result == values[0], sizes[0], np.where(result == values[-1], sizes[-1], 0)
            )
        case ops.Map("where"):
            return np.where(values[0], *sizes[1:])
        case ops.Reduce(kind, axes) if kind.is_linear or kind.selects:
            counted = kind.is_linear | (values[0] == result)
            return np.where(counted, sizes[0], 0.0).max(axes, keepdims=True, initial=0.0)
        case ops.Scan(kind, axis) if kind.is_linear:
            return np.fmax.accumulate(np.fmax(sizes[0], np.abs(result)), axis)
        case ops.Sort(count, descending):
            order = ops.Sort(count, descending, finds_position=True).evaluate(values[0])
            return np.take_along_axis(sizes[0], order, -1)
        case ops.Scatter(kind) if kind is None or kind.is_linear:
            return ops.Scatter(kind and MAX).evaluate(sizes[0], values[1], sizes[2])
        case ops.MatMul():
            a, b = op.transposed(*sizes)
            return a.max(-1, keepdims=True, initial=0.0) * b.max(-2, keepdims=True, initial=0.0)
        case ops.Convolution():
            return np.maximum(sizes[0].max(initial=0.0) * sizes[1].max(), sizes[2].max())
    return 0.0
