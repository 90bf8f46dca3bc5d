"""Evaluates a graph with NumPy, one op at a time. It is the oracle for everything else."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, convert
from eqsat._core.ir.graph import Graph, Node, upstream

_Value = TypeVar("_Value")


def evaluate(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """The outputs, with every op rounded to its declared type."""
    given = dict(zip(graph.inputs, arrays, strict=True))
    return propagate(graph.outputs, given, _declared)


def evaluate_float64(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """The outputs with all floats carried in float64. Only the user's own casts round."""
    given = {node: in_float64(x) for node, x in zip(graph.inputs, arrays, strict=True)}
    return propagate(graph.outputs, given, step_float64)


def constant_value(node: Node) -> Array:
    """The value of a node that depends on no input."""
    return propagate([node], {}, _declared)[0]


def propagate(
    outputs: Sequence[Node],
    given: Mapping[Node, _Value],
    step: Callable[[Node, list[_Value]], _Value],
) -> list[_Value]:
    """Runs `step` on each node in turn, and drops each value after its last use."""
    nodes = upstream(outputs)
    uses = Counter([*outputs, *(operand for node in nodes for operand in node.operands)])
    values = dict(given)
    with np.errstate(all="ignore"):
        for node in nodes:
            if node not in given:
                values[node] = step(node, [values[operand] for operand in node.operands])
            uses.subtract(node.operands)
            for operand in node.operands:
                if not uses[operand]:
                    values.pop(operand, None)
    return [values[node] for node in outputs]


def in_float64(array: Array) -> Array:
    return convert(array, DType.F64) if DType.of(array).is_float else array


def step_float64(node: Node, operands: list[Array]) -> Array:
    return in_float64(node.op.evaluate(*operands))


def _declared(node: Node, operands: list[Array]) -> Array:
    wide = (convert(x, DType.of(x).compute) for x in operands)
    return convert(node.op.evaluate(*wide), node.dtype)
