"""The ONNX nodes of the composite ops that users' rules name: how to read one, and to write one."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from eqsat._core.index.sizes import is_open
from eqsat._core.ir import builder, composites, ops
from eqsat._core.ir.definitions import Definition
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._onnx.ops.call import Call

_ACTIVATIONS = {
    "gelu": "Gelu",
    "gelu_tanh": "Gelu",
    "silu": "Swish",
    "mish": "Mish",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "leaky_relu": "LeakyRelu",
    "thresholded_relu": "ThresholdedRelu",
    "elu": "Elu",
    "celu": "Celu",
    "selu": "Selu",
    "hard_sigmoid": "HardSigmoid",
    "hard_swish": "HardSwish",
}
_SOFTMAXES = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}
_NORMS = {"layer_norm": "LayerNormalization", "rms_norm": "RMSNormalization"}
_REDUCTIONS = {
    "mean": "ReduceMean",
    "logsumexp": "ReduceLogSumExp",
    "l1_norm": "ReduceL1",
    "l2_norm": "ReduceL2",
}
OP_TYPES = _ACTIVATIONS | _SOFTMAXES | _NORMS | _REDUCTIONS

# For each operand: its element type and, unless it has the result's shape, its axes of size 1.
Signature: TypeAlias = tuple[tuple[DType, tuple[bool, ...] | None], ...]


class Spelling(NamedTuple):
    """A node on one operand, which may take a scale of 1 in some shape, or a list of axes."""

    op_type: str
    attributes: dict[str, Any]
    scale: Shape | None = None
    axes: ops.Axes | None = None


def as_composite(
    node: onnx.NodeProto, call: Call, result: Node, named: Iterable[Definition]
) -> Node | None:
    """The `result` of a standard node, stated with one of the `named` ops, if it is one."""
    other_gelu = "gelu" if call.attribute("approximate") == "tanh" else "gelu_tanh"
    own = (x for x in named if OP_TYPES.get(x.name) == node.op_type and x.name != other_gelu)
    definition = next(own, None)
    if not definition or len(node.output) > 1 or call.attribute("stash_type", 1) != 1:
        return None
    x, schema = call[0], onnx.defs.get_schema(node.op_type, call.opset)
    if not _is_alike(definition, x.dtype) or result.dtype is not x.dtype or x.type.size == 0:
        return None
    if (axes := _axes(definition.name, call)) is None:
        return None
    defaults = {key: schema.attributes[key].default_value.f for key in definition.defaults}
    op = ops.Composite(definition, axes, tuple(call.attribute(*x) for x in defaults.items()))
    if definition.name in _NORMS:
        scaled = composites.affine(builder.node(op, builder.widened(x)), call[1], call.optional(2))
        return builder.carried_as(scaled, x.dtype)
    y = builder.node(op, x)
    return y if y.shape == result.shape else builder.reshape(y, result.shape)


def _is_alike(definition: Definition, dtype: DType) -> bool:
    """ONNX's `HardSwish` has a float32 slope, and its norms may compute in float32."""
    in_float32 = definition.name in ("hard_swish", *_NORMS)
    return dtype.is_float and not (in_float32 and dtype is DType.F64)


def _axes(name: str, call: Call) -> ops.Axes | None:
    rank = call[0].rank
    if name in _ACTIVATIONS:
        return ()
    if name in _REDUCTIONS:
        every = () if call.attribute("noop_with_empty_axes", 0) else range(rank)
        return builder.axes_of(rank, call.integers(1, "axes") or every) or None
    is_old = name in _SOFTMAXES and call.opset < 13
    axis = builder.axis_of(rank, call.attribute("axis", 1 if is_old else -1))
    return tuple(range(axis, rank)) if is_old or name in _NORMS else (axis,)


def spelling(op: ops.Composite, x: TensorType, opset: int) -> Spelling | None:
    """The standard node that computes the op, if these axes and attributes have one."""
    name, rank, attributes = op.definition.name, len(x.shape), dict[str, Any](op.attributes)
    fits = all(n == float(np.float32(n)) for n in op.numbers)
    if name not in OP_TYPES or not (fits and _is_alike(op.definition, x.dtype)):
        return None
    if name in _ACTIVATIONS:
        attributes |= {"approximate": "tanh"} if name == "gelu_tanh" else {}
        return Spelling(OP_TYPES[name], attributes)
    if not (axes := builder.axes_of(rank, op.axes)):
        return None
    if name in _REDUCTIONS:
        return reduction(OP_TYPES[name], axes, opset)
    attributes["axis"], is_trailing = axes[0], len(axes) == rank - axes[0]
    if name in _NORMS:
        row = x.shape[axes[0] :]
        return (
            Spelling(OP_TYPES[name], attributes, row) if is_trailing and not is_open(*row) else None
        )
    is_one_row = len(axes) == 1 if opset >= 13 else is_trailing
    return Spelling(OP_TYPES[name], attributes) if is_one_row else None


def reduction(op_type: str, axes: ops.Axes, opset: int) -> Spelling:
    takes_axes = opset >= (13 if op_type == "ReduceSum" else 18)
    return Spelling(op_type, {}, axes=axes) if takes_axes else Spelling(op_type, {"axes": axes})


def signature(operands: Sequence[TensorType], result: Shape) -> Signature:
    """A runtime's kernel for a custom op may take only some types, and broadcast only some ways."""
    return tuple(
        (x.dtype, None if x.shape == result else tuple(size == 1 for size in x.shape))
        for x in operands
    )
