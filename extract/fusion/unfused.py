"""One kernel for one op: the baseline plan, and what extraction can always fall back on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.expressions import constant, variable
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    Immediate,
    Kernel,
    Load,
    Lookup,
    Position,
    RowReduce,
    RowScan,
    Scalar,
    Select,
    Shaped,
    Store,
)
from eqsat._core.plan.plan import Work
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat._core.support.dag import postorder


@dataclass(frozen=True)
class Operand:
    tensor: Shaped
    read: Callable[[Access], Scalar]

    @staticmethod
    def stored(tensor: Shaped) -> "Operand":
        return Operand(tensor, partial(Load, tensor.buffer))


def lower(op: ops.Op, operands: Sequence[Operand], result: Shaped) -> Work:
    if isinstance(op, ops.MatMul):
        a, b = (MatrixView.dense(*operand.tensor) for operand in operands)
        return Gemm(
            a.transposed(op.transpose_a), b.transposed(op.transpose_b), MatrixView.dense(*result)
        )
    if isinstance(op, ops.Sort | ops.Scatter):
        return Call(op, tuple(operand.tensor for operand in operands), (result,))
    if isinstance(op, ops.Scan):
        layout = access.in_rows(result.shape, [op.axis])
    else:
        layout = variable("r" if isinstance(op, ops.Reduce) else "c", result.buffer.size)
    return Kernel((Store(result.buffer, layout, _element(op, operands, result, layout)),))


def unfused(graph: Graph) -> tuple[list[Work], dict[Node, Buffer]]:
    """The work of running the ops one by one, and each node's buffer.

    As in an eager framework, a reshape is free, and a broadcast or a number is read in place.
    """
    values: dict[Node, Operand] = {}
    makers: dict[Buffer, Work] = {}
    for number, node in enumerate(graph.nodes):
        operands = [values[operand] for operand in node.operands]
        if isinstance(node.op, ops.Reshape):
            values[node] = Operand.stored(Shaped(operands[0].tensor.buffer, node.shape))
            continue
        result = Shaped(Buffer(number, node.dtype, node.type.size), node.shape)
        if isinstance(node.op, ops.Broadcast | ops.Fill):
            values[node] = Operand(result, partial(_element, node.op, operands, result))
        else:
            values[node] = Operand.stored(result)
        if node.type.size and not isinstance(node.op, ops.Input | ops.Constant | ops.Foreign):
            makers[result.buffer] = lower(node.op, operands, result)
    makers |= foreign_calls(graph, lambda node: values[node].tensor)
    buffers = {node: value.tensor.buffer for node, value in values.items()}
    outputs = (buffers[node] for node in graph.outputs)
    needed = postorder(outputs, lambda buffer: makers[buffer].inputs if buffer in makers else ())
    return list(dict.fromkeys(makers[buffer] for buffer in needed if buffer in makers)), buffers


def foreign_calls(graph: Graph, tensor: Callable[[Node], Shaped]) -> dict[Buffer, Call]:
    """The run of onnxruntime that makes each of those buffers. One run may make several."""
    runs: dict[int, dict[ops.Foreign, Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Foreign):
            runs.setdefault(id(node.op.model), {})[node.op] = node
    calls = []
    for nodes in runs.values():
        first, made = next(iter(nodes)), {op.output: tensor(node) for op, node in nodes.items()}
        results = tuple(map(made.get, range(len(first.results))))
        calls.append(Call(first, tuple(map(tensor, nodes[first].operands)), results))
    return {buffer: call for call in calls for buffer in call.outputs}


def _element(op: ops.Op, operands: Sequence[Operand], result: Shaped, at: Access) -> Scalar:
    shapes = [operand.tensor.shape for operand in operands]
    match op:
        case ops.Fill():
            return Immediate(op.value)
        case ops.Iota():
            return Position(at)
        case ops.Sizes():
            value: Scalar = Position(constant(op.values[-1]))
            for i in reversed(range(len(op.values) - 1)):
                value = Select(at // (i + 1), Position(constant(op.values[i])), value)
            return value if op.type.dtype is DType.I64 else Apply(ops.Cast(op.type.dtype), value)
        case ops.Map() | ops.Cast():
            return Apply(op, *(operand.read(at) for operand in operands))
        case ops.Concat():
            return _joined(op.axis, [o for o in operands if math.prod(o.tensor.shape)], at)
        case ops.Gather():
            pick = access.through_gather(op, shapes[0], shapes[1], at)
            return Lookup(operands[0].tensor.buffer, pick.table, operands[1].read(pick.position))
        case ops.GatherAlong():
            pick = access.through_gather_along(op, shapes[0], shapes[1], at)
            return Lookup(operands[0].tensor.buffer, pick.table, operands[1].read(at))
        case ops.Scan():
            return RowScan(op.kind, result.shape[op.axis], operands[0].read(at))
        case ops.Reduce():
            row = operands[0].read(access.through_reduce(op, shapes[0], at))
            return RowReduce(op.kind, op.length(shapes[0]), row)
    assert isinstance(op, ops.View), op
    return operands[0].read(access.through_view(op, shapes[0], result.shape, at))


def _joined(axis: int, parts: Sequence[Operand], at: Access) -> Scalar:
    if len(parts) == 1:
        return parts[0].read(at)
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    first, second = (
        ops.resized(parts[0].tensor.shape, axis, sum(part.tensor.shape[axis] for part in half))
        for half in halves
    )
    fork = access.through_concat(axis, first, second, at)
    return Select(
        fork.side, _joined(axis, halves[0], fork.first), _joined(axis, halves[1], fork.second)
    )
