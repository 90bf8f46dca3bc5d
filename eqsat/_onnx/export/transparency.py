"""Which nodes are their primitives, so that rules may take them apart."""

import math
from collections.abc import Sequence

import numpy as np

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._onnx.converting import SMALL
from eqsat._onnx.export.views import copies_no_other_size
from eqsat._onnx.export.whole_ops import settings_of
from eqsat._onnx.ops.call import Call, Origin, is_constant, is_data
from eqsat._onnx.ops.elementwise import FUNCTION_OF

BROADCASTING = {*FUNCTION_OF, "Where", "Greater", "GreaterOrEqual", "Max", "Min", "Pow"}
_TRANSPARENT = {
    *BROADCASTING,
    *("Cast", "CastLike", "Identity", "Constant", "ConstantOfShape", "Shape", "Size"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Concat", "Pad", "MatMul", "Gemm"),
    *("Gather", "GatherND", "GatherElements", "DepthToSpace", "SpaceToDepth"),
}


def is_transparent(origin: Origin, results: Sequence[Node]) -> bool:
    """Not where its primitives would be more work than it is, or of types that it never had."""
    node, operands = origin.proto, list(origin.operands.values())
    if all(map(is_folded, results)):  # Each runtime has its own way with a NaN in a reduction.
        return node.op_type in _TRANSPARENT or not any(map(_holds_nan, (*operands, *results)))
    if any(x.type.is_open and x.type.size == 0 for x in results):
        return False  # An old opset has no other way to make it.
    settings = settings_of(node)
    match node.op_type:
        case "BatchNormalization":
            is_float32 = all(x.dtype is DType.F32 for x in operands)
            is_frozen = len(node.output) == 1 and not settings.get("training_mode")
            return is_float32 and is_frozen and all(map(is_data, operands[1:]))
        case "Range":
            return results[0].type.is_open and results[0].dtype is DType.I64
        case "Gemm":
            adds_before_rounding = len(operands) > 2 and operands[0].dtype.is_half
            is_unscaled = settings.get("alpha", 1) == settings.get("beta", 1) == 1
            return is_unscaled and not adds_before_rounding
        case "MatMul":
            return min(x.rank for x in operands) > 1
        case "Pow":
            return operands[0].dtype is operands[-1].dtype
        case "GatherND" | "GatherElements":
            return is_constant(operands[-1])
        case "Pad":
            return bool(settings.get("mode", b"constant") == b"constant")
    return node.op_type in _TRANSPARENT


def is_folded(x: Node) -> bool:
    return not x.operands and (is_constant(x) or isinstance(x.op, ops.Sizes))


def _holds_nan(x: Node) -> bool:
    if isinstance(x.op, ops.Fill):
        return math.isnan(x.op.value.value)
    is_small = isinstance(x.op, ops.Constant) and x.type.size <= SMALL
    return is_small and bool(np.isnan(constant_value(x)).any())


def divisors(op_type: str, call: Call) -> list[int]:
    """The open sizes that it divides by. A runtime fails where one is 0."""
    found: Sequence[int] = ()
    if op_type == "Div" and isinstance(divisor := call[1].op, ops.Sizes):
        found = divisor.values if isinstance(call[0].op, ops.Sizes) else ()
    elif op_type == "Reshape" and -1 in (asked := _asked_shape(call)):
        olds, is_literal = (*call[0].shape, *asked), call.attribute("allowzero", 0)
        found = [
            old if n == 0 else n
            for n, old in zip(asked, olds, strict=False)
            if is_literal or copies_no_other_size((n,), (old,))
        ]
    return [size for size in found if is_open(size) and at_least(size, 0)]


def may_copy_a_size(op_type: str, call: Call) -> bool:
    """Whether it is a `Reshape` to a size that may be 0, and would then stand for another."""
    if op_type != "Reshape" or call.attribute("allowzero", 0):
        return False
    return not copies_no_other_size(_asked_shape(call), call[0].shape)


def requires_as_its_primitives(op_type: str) -> bool:
    """Whether the node itself fails wherever one of them would."""
    return op_type in _TRANSPARENT - {"Pad", "GatherND", "GatherElements"}


def _asked_shape(call: Call) -> Shape:
    is_known = isinstance(call[1].op, ops.Sizes) or is_data(call[1])
    return tuple(call.integers(1) or ()) if is_known else ()
