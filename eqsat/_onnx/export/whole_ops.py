"""Nodes that stay whole, and that rules still know something of: row-wise ops and convolutions."""

from typing import Any

import onnx
from onnx import helper

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open, larger
from eqsat._core.ir import builder, ops
from eqsat._core.ir.convolution import Window
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.requirements import require_at_least
from eqsat._onnx.ops.call import Call, Origin, is_data

ROW_REDUCTIONS = ("ReduceMean", "ReduceMax", "ReduceSum", "ReduceLogSumExp")
_ACTIVATIONS = {
    *("Celu", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu"),
    *("Softplus", "Softsign", "Swish", "ThresholdedRelu"),
}
_ALONG_AN_AXIS = ["Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"]


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {a.name: helper.get_attribute_value(a) for a in node.attribute if a.type != a.TENSOR}


def as_rowwise(origin: Origin, result: Node, opset: int) -> Node | None:
    """The node as an op on rows, if it says the same of a tensor of any rank."""
    if not origin.operands or not result.operands:
        return None
    node, (x, *others) = origin.proto, origin.operands.values()
    if node.op_type == "Mul" and _ends_a_gelu(result) and others and others[0].rank == 0:
        return Node(ops.Rowwise("Mul", None, origin=origin), (x,), result.type)
    is_plain = all(is_data(y) and y.rank <= 1 for y in others)
    if len(node.output) > 1 or not is_plain or x.type.size == 0 or result.dtype is not x.dtype:
        return None
    if node.op_type in _ACTIVATIONS:
        return Node(ops.Rowwise(node.op_type, None, origin=origin), (x,), result.type)
    settings = settings_of(node)
    axis = settings.get("axis", -1 if opset >= 13 else 1)
    if node.op_type in _ALONG_AN_AXIS and axis in (-1, x.rank - 1):
        anywhere = onnx.NodeProto()
        anywhere.CopyFrom(node)
        anywhere.ClearField("attribute")
        anywhere.attribute.extend(
            helper.make_attribute(*a) for a in (settings | {"axis": -1}).items()
        )
        is_bounded = node.op_type != "LogSoftmax"
        op = ops.Rowwise(node.op_type, x.shape[-1], is_bounded, origin._replace(proto=anywhere))
        return Node(op, (x,), result.type)
    if node.op_type in ROW_REDUCTIONS and x.rank:
        axes = constant_value(others[0]).tolist() if others else settings.get("axes")
        if axes in ([-1], [x.rank - 1]):
            reduced = builder.node(ops.Rowwise(node.op_type, 1), x)
            return reduced if result.rank == x.rank else builder.squeeze(reduced, [-1])
    return None


def _ends_a_gelu(node: Node) -> bool:
    """A runtime makes one op of a spelled-out GELU, unless its half has gone into a weight."""
    if node.op != ops.Map("mul") or not isinstance(half := node.operands[1].op, ops.Fill):
        return False
    steps = (z.op for x in node.operands[:1] for y in x.operands for z in y.operands)
    return half.value.value == 0.5 and not {ops.Map("erf"), ops.Map("tanh")}.isdisjoint(steps)


def as_convolution(node: onnx.NodeProto, call: Call) -> Node | None:
    """A `Conv` or a `ConvTranspose`, unless something is odd about it."""
    x, w, settings = call[0], call[1], settings_of(node)
    is_transposed, groups = node.op_type == "ConvTranspose", settings.get("group", 1)
    kernel, window = w.shape[2:], _window(settings, w.rank - 2)
    if not window or x.rank != w.rank or is_open(*w.shape) or 0 in (*x.shape, *w.shape):
        return None
    if tuple(settings.get("kernel_shape", kernel)) != kernel or "output_shape" in settings:
        return None
    if groups < 1 or (is_transposed and window.auto_pad != "NOTSET"):
        return None
    count = _scattered_count if is_transposed else _window_count
    positions = tuple(count(x, axis, size, window) for axis, size in enumerate(kernel))
    channels = w.shape[1] * groups if is_transposed else w.shape[0]
    bias = call.optional(2) or builder.fill(-0.0, x.dtype, (channels,))
    return builder.node(ops.Convolution(window, groups, positions, is_transposed), x, w, bias)


def _window(settings: dict[str, Any], rank: int) -> Window | None:
    strides, dilations = (tuple(settings.get(x, [1] * rank)) for x in ("strides", "dilations"))
    pads = tuple(settings.get("pads", [0] * 2 * rank))
    extra = tuple(settings.get("output_padding", [0] * rank))
    mode = settings.get("auto_pad", b"NOTSET").decode(errors="replace")
    if rank < 1 or {len(strides), len(dilations), len(extra), len(pads) / 2} != {rank}:
        return None
    is_known = mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not is_known or min(strides + dilations) < 1 or min(pads) < 0:
        return None
    if mode != "NOTSET" and any(pads):
        return None
    return Window(strides, dilations, pads, mode.replace("VALID", "NOTSET"), extra)


def _window_count(x: Node, axis: int, size: int, window: Window) -> int:
    length, stride = _length(x, axis), window.strides[axis]
    if window.auto_pad != "NOTSET":
        return (length + stride - 1) // stride
    reach = (size - 1) * window.dilations[axis] + 1
    room = length + sum(window.pads[axis :: x.rank - 2]) - reach
    # onnxruntime rounds towards 0, so it makes one window that overhangs by less than a stride.
    overhang = stride - 1 if is_open(room) else 0
    require_at_least(
        room, -overhang, lambda: f"a window of {reach} does not fit axis {axis + 2} of {x.type}"
    )
    return (room if at_least(room, 0) else larger(room, 0)) // stride + 1


def _scattered_count(x: Node, axis: int, size: int, window: Window) -> int:
    full = (_length(x, axis) - 1) * window.strides[axis] + (size - 1) * window.dilations[axis] + 1
    count = full + window.output_padding[axis] - sum(window.pads[axis :: x.rank - 2])
    require_at_least(count, 1, lambda: f"the padding leaves nothing of axis {axis + 2} of {x.type}")
    return count


def _length(x: Node, axis: int) -> int:
    require_at_least(x.shape[axis + 2], 1, lambda: f"the image {x.type} is empty")
    return x.shape[axis + 2]
