"""Works out the small integer tensors that open sizes decide, as polynomials."""

import operator
from collections.abc import Callable

import numpy as np

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import UndecidedError, is_open, larger, smaller
from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value, propagate
from eqsat._core.ir.reductions import PROD, SUM


def _truncating(a: int, b: int) -> int:
    return 0 if not b else abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1)


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "div": _truncating,
    "mod": lambda a, b: a % b if b else 0,
    "fmod": lambda a, b: a - _truncating(a, b) * b if b else 0,
    "min": smaller,
    "max": larger,
    "equal": lambda a, b: not a - b,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda holds, a, b: a if holds else b,
}
# A size is taken to fit these.
_WIDE = DType.I32, DType.I64


def size_values(x: Node) -> Array:
    """The value of a node that only sizes and constants decide. Open elements make it of objects.

    It raises `UndecidedError` if they are no polynomials.
    """
    return propagate([x], {}, _step)[0]


def as_sizes(x: Node) -> Node:
    """One node with the same value."""
    values = size_values(x)
    return builder.sizes(list(values.flat), x.shape, x.dtype) if _is_open(values) else _data(values)


def last_and_largest(x: Node, depth: int = 16) -> int | None:
    """Its last element, if it is never empty, never negative, and nowhere larger than there."""
    if not (depth and x.dtype in _WIDE and at_least(x.type.size, 1)):
        return None
    match x.op:
        case ops.Iota():
            return x.type.size - 1
        case ops.Fill(number) if number.value >= 0:
            return int(number.value)
        case ops.Sizes([size]) if at_least(size, 0):
            return size
        case ops.Reshape() | ops.Broadcast() | ops.Transpose() | ops.Cast():
            return last_and_largest(x.operands[0], depth - 1)
        case ops.Map("add" | "mul" as name):
            a, b = (last_and_largest(each, depth - 1) for each in x.operands)
            if a is not None and b is not None:
                return a + b if name == "add" else a * b
    return None


def _data(values: Array) -> Node:
    return builder.constant(np.ascontiguousarray(values).reshape(values.shape))


def _is_open(values: Array) -> bool:
    return values.dtype == object


def _step(node: Node, operands: list[Array]) -> Array:
    if node.type.is_open:
        raise UndecidedError(next(filter(is_open, node.shape)))
    if isinstance(node.op, ops.Sizes):
        return _objects(list(node.op.values), node)
    if not any(map(_is_open, operands)):
        return constant_value(Node(node.op, tuple(map(_data, operands)), node.type))
    lists = [
        [n if is_open(n) else n.item() if hasattr(n, "item") else n for n in x.flat]
        for x in operands
    ]
    match node.op:
        case ops.Map(name) if name in _FUNCTIONS and node.operands[-1].dtype in _WIDE:
            return _objects(list(map(_FUNCTIONS[name], *lists)), node)
        case ops.Cast(dtype) if dtype in (*_WIDE, DType.BOOL):
            return _objects(lists[0] if dtype in _WIDE else list(map(bool, lists[0])), node)
        case ops.Reduce(kind, axes) if kind in (SUM, PROD):
            return _objects(
                list((np.sum if kind is SUM else np.prod)(operands[0], axes, keepdims=True).flat),
                node,
            )
        case ops.Gather() if _is_open(operands[1]):
            operands = operands[1:]
        case _ if isinstance(node.op, ops.Movement):
            return _objects(list(np.asarray(node.op.evaluate(*operands), object).flat), node)
    raise UndecidedError(next(n for x in operands for n in x.flat if is_open(n)))


def _objects(values: list[int], like: Node) -> Array:
    if not is_open(*values):
        return (
            np.array([int(n) % 2**64 for n in values], np.uint64)
            .astype(like.dtype.numpy)
            .reshape(like.shape)
        )
    array = np.empty(len(values), object)
    array[:] = [n if is_open(n) else int(n) for n in values]
    return array.reshape(like.shape)
