"""Nodes whose shapes the specification, ONNX's inference and onnxruntime do not agree on.

Such a node is written back as it was, and nothing is concluded from its shape.
"""

from collections.abc import Sequence

import numpy as np

from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._onnx.ops.call import Call, is_constant

POOLS = ("MaxPool", "AveragePool", "LpPool")


def is_disputed(op_type: str, call: Call) -> bool:
    if op_type in POOLS:
        padding, dilations = call.attribute("auto_pad", "NOTSET"), call.attribute("dilations", [1])
        is_dilated = padding.startswith("SAME") and max(dilations, default=1) > 1
        return is_dilated or (padding != "NOTSET" and bool(call.attribute("ceil_mode", 0)))
    if op_type == "Squeeze":
        axes = call.optional(1)
        return not axes.type.size if axes else call.attribute("axes") == []
    if op_type == "Slice":
        ends, steps = _known(call.optional(2)), _known(call.optional(4))
        largest = np.iinfo(np.int32).max, np.iinfo(np.int64).max
        return any(end in largest and step < 0 for end, step in zip(ends, steps, strict=False))
    if op_type in ("Upsample", "Resize"):
        x, scales = (
            call[0],
            _known(call.optional(2 if op_type == "Resize" and call.opset > 10 else 1)),
        )
        sizes = [
            x.shape[axis]
            for axis in call.attribute("axes", range(x.rank))
            if -x.rank <= axis < x.rank
        ]
        products = (size * scale for size, scale in zip(sizes, scales, strict=False))
        # A runtime multiplies in float32, and the inference in float64.
        return any(np.floor(np.float32(exact)) != np.floor(exact) for exact in products)
    return False


def _known(x: Node | None) -> Sequence[float]:
    return constant_value(x).reshape(-1).tolist() if x and is_constant(x) else []
