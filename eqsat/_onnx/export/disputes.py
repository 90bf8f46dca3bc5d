"""Nodes that the specification, ONNX's inference and onnxruntime do not agree on.

Such a node is written back as it was.
"""

import contextlib
from collections.abc import Sequence

import numpy as np
import onnx

from eqsat._core.index.sizes import UndecidedError, is_open
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import EqsatError
from eqsat._onnx.converting import require_well_formed
from eqsat._onnx.inference import PartialType, nothing_known, with_shape
from eqsat._onnx.ops.call import Call, is_constant, is_foldable

POOLS = ("MaxPool", "AveragePool", "LpPool")
RESIZES = ("Resize", "Upsample")
_COMPUTED_OTHERWISE = (
    "Attention",  # onnxruntime gives a single query no causal mask.
    "MeanVarianceNormalization",  # It leaves out epsilon.
    "Shrink",  # It computes in float32.
)


def has_disputed_shape(node: onnx.NodeProto, call: Call) -> bool:
    """Then nothing is concluded from the shape of its result."""
    if node.op_type not in _SHAPE_TESTS:
        return False
    require_well_formed(node, call.opset)
    try:
        return _SHAPE_TESTS[node.op_type](call)
    except UndecidedError:  # Then it may be, at some sizes.
        return True


def has_disputed_values(op_type: str, call: Call) -> bool:
    """Then it is not folded, even if its operands are constants."""
    if op_type in POOLS:  # onnxruntime may pad by less than 0, and a window may miss the image.
        return _is_padded_to_same(call) or _is_dilated(call)
    if op_type in RESIZES:  # onnxruntime rounds coordinates, and skips scales that keep the shape.
        return call.attribute("mode", "nearest") == "nearest" or not call.optional(3)
    if op_type == "Dropout":  # Before opset 12, onnxruntime's mask is all false.
        return call.opset < 12 and call.output_count > 1
    return op_type in _COMPUTED_OTHERWISE


def may_run_regardless(op_type: str, call: Call) -> bool:
    """Whether onnxruntime may run a node whose operands do not fit it.

    It takes a window that is larger than the image, and checks little of an empty tensor.
    """
    return op_type in POOLS or any(x.type.size == 0 for x in call.given)


def undisputed_type(op_type: str, call: Call) -> PartialType:
    """What all agree on, of a pool's first result or of a resize, where the sizes are open."""
    x = call[0]
    if op_type in POOLS and x.rank > 2:
        return with_shape(x, (*x.shape[:2], *[None] * (x.rank - 2)))
    if op_type in RESIZES:
        with contextlib.suppress(EqsatError):
            return with_shape(x, _resized(call))
        return with_shape(x, (None,) * x.rank)
    return nothing_known()


def _resized(call: Call) -> tuple[int | None, ...]:
    shape, policy = call[0].shape, call.attribute("keep_aspect_ratio_policy", "stretch")
    transform = call.attribute("coordinate_transformation_mode")
    if policy == "stretch" and not call.attribute("axes") and transform != "tf_crop_and_resize":
        if len(sizes := call.integers(3) or ()) == len(shape):
            return tuple(sizes)
        given = call.constant(2 if call.opset > 10 else 1)
        scales = call.attribute("scales", []) if given is None else given.reshape(-1).tolist()
        if len(scales) == len(shape):
            pairs = zip(shape, scales, strict=True)
            return tuple(n * int(k) if k >= 1 and k % 1 == 0 else None for n, k in pairs)
    return (None,) * len(shape)


def _is_padded_to_same(call: Call) -> bool:
    return call.attribute("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _is_dilated(call: Call) -> bool:
    return bool(max(call.attribute("dilations") or [1]) > 1)


def _pool(call: Call) -> bool:
    is_dilated = _is_padded_to_same(call) and _is_dilated(call)
    is_automatic = call.attribute("auto_pad", "NOTSET") != "NOTSET"
    return is_dilated or (is_automatic and bool(call.attribute("ceil_mode", 0)))


def _conv_transpose(call: Call) -> bool:
    """onnxruntime does not widen a result to the size that SAME asks for."""
    kernel = call[1].shape[2:]
    steps, dilations = (call.attribute(x, [1] * len(kernel)) for x in ("strides", "dilations"))
    return _is_padded_to_same(call) and any(
        (size - 1) * dilation + 1 < step
        for size, dilation, step in zip(kernel, dilations, steps, strict=False)
    )


def _squeeze(call: Call) -> bool:
    axes = call.optional(1)
    return axes.type.size == 0 if axes else call.attribute("axes") == []


def _slice(call: Call) -> bool:
    ends, steps = _known(call.optional(2)), _known(call.optional(4))
    largest = np.iinfo(np.int32).max, np.iinfo(np.int64).max
    return any(end in largest and step < 0 for end, step in zip(ends, steps, strict=False))


def _resize(call: Call) -> bool:
    x = call[0]
    axes = call.attribute("axes", range(x.rank))
    keeps_ratio = call.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
    if keeps_ratio and min(axes, default=0) < 0:  # onnxruntime then skips the negative axes.
        return True
    scales = call.attribute("scales") or _known(call.optional(2 if call.opset > 10 else 1))
    sizes = [x.shape[axis] for axis in axes if -x.rank <= axis < x.rank]
    pairs = zip(sizes, scales, strict=False)
    products = (size * scale for size, scale in pairs if not is_open(size) or scale % 1)
    # A runtime multiplies in float32, and the inference in float64.
    return any(np.floor(np.float32(exact)) != np.floor(exact) for exact in products)


def _known(x: Node | None) -> Sequence[float]:
    return constant_value(x).reshape(-1).tolist() if x and is_constant(x) and is_foldable(x) else []


_SHAPE_TESTS = {
    **dict.fromkeys(POOLS, _pool),
    **dict.fromkeys(RESIZES, _resize),
    "ConvTranspose": _conv_transpose,
    "Squeeze": _squeeze,
    "Slice": _slice,
}
