"""The differences from onnxruntime that are no fault of eqsat's, each with its reason.

Such cases are still drawn and compared. A reason is looked for only once they have differed.
"""

import numpy as np
import onnx
from onnx import helper

from eqsat._core.ir.dtypes import DType
from tests.random_onnx.cases import declared
from tests.random_onnx.oracle import NEWEST_OPSET, RefusedError, outputs_of

# What eqsat may leave to onnxruntime, by a part of its message. It must write these back too.
NOT_MODELLED = {
    "is supported on floats only": "no rounding is specified for an integer's resize or erf",
    "'tf_crop_and_resize' is not supported": "a resize that crops is not supported",
    "does not model the op": "its definition needs an op that is not supported",
    "need a whole alpha and beta": "no rounding of a scaled product of integers is specified",
    "only the first 1 of its outputs": "the mask of a Dropout before opset 10 is not specified",
}
# What it may refuse to run at all.
REFUSALS = {
    "align_corners is undefined": "a grid of one element has no corners",
    "cannot pad axis": "a pad that crops an axis away has no edge to repeat",
    "does not fit axis": "the specification has no window that is larger than its image",
    "needs the other axes and the types to agree": "the specification has no such empty operand",
}


def is_left_to_onnxruntime(case, message):
    return case.choices.opset <= NEWEST_OPSET and any(text in message for text in NOT_MODELLED)


def refusal(message, stage):
    reasons = REFUSALS | NOT_MODELLED if stage == "run" else REFUSALS
    return next((reason for text, reason in reasons.items() if text in message), None)


def refusal_to_write(case, message):
    if _is_invalid_concat(case) and "the rewritten model fails" in message:
        return "an invalid Concat, which passed the checks only while its sizes were open"
    c = case.choices
    is_invalid = c.op == "Unsqueeze" and c.opset < 11 and min(c.attributes["axes"], default=0) < 0
    if is_invalid and "the rewritten model fails" in message:
        return "an Unsqueeze with negative axes before opset 11, whose rank is inferred wrongly"
    return None


def crashes_onnxruntime(case):
    """On some empty images, and where it infers a negative size for what a Slice then reads."""
    op = case.choices.op
    if op in ("ConvTranspose", "InstanceNormalization") and 0 in case.operands[0].shape[2:]:
        return True
    if "Conv" not in op and "Pool" not in op:
        return False
    model, inputs = case.built()
    declared(model.graph.input, inputs.values(), is_open=False)
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    sizes = [dim.dim_value for value in values for dim in value.type.tensor_type.shape.dim]
    return min(sizes, default=0) < 0 and any(node.op_type == "Slice" for node in model.graph.node)


def when_written(case):
    """A written model may differ only where a fold of constants meets an open result."""
    c, x = case.choices, case.operands[0] if case.operands else None
    if c.op == "Sign" and np.isnan(x).any():
        return "open: the sign of a NaN"
    if _is_invalid_concat(case) and not any(y.size for y in case.operands):
        return "onnxruntime makes a result of no elements, and leaves it unset"
    if c.op in ("Cast", "CastLike") and c.dtype.is_float and _leaves_integers(case):
        return "open: a float that its integer type cannot hold"
    if c.op == "Pow" and c.dtype.is_integer and _power_leaves_integers(case):
        return "open: a float that its integer type cannot hold"
    if c.op in ("ReduceLogSum", "ReduceLogSumExp") and c.dtype.is_integer:
        return "open: the rounding of an integer's logarithm"
    return None


def when_run(case):
    """Here onnxruntime may also contradict the specification, which eqsat follows."""
    c, x = case.choices, case.operands[0] if case.operands else None
    get, is_pool = c.attributes.get, c.op in ("AveragePool", "MaxPool")
    is_same = get("auto_pad", "").startswith("SAME")
    if is_pool and is_same and max(get("dilations", [1])) > 1:
        return "onnxruntime pads to SAME without the dilations"
    if is_pool and is_same and _strides_past(c, get("kernel_shape")):
        return "onnxruntime pads to SAME by less than 0"
    if is_pool and get("auto_pad") == "VALID" and get("ceil_mode"):
        return "onnxruntime rounds a VALID pool up"
    if c.op == "ConvTranspose" and is_same and _strides_past(c, case.operands[1].shape[2:]):
        return "onnxruntime does not widen a transposed convolution to SAME"
    if c.op == "Slice" and len(case.operands) == 5 and _ends_at_largest(*case.operands[2::2]):
        return "onnxruntime takes the largest end of a backward slice for the smallest"
    if c.op == "Squeeze" and (get("axes") == [] or any(not y.size for y in case.operands[1:])):
        return "onnxruntime takes an empty list of axes for all of them"
    keeps_ratio = get("keep_aspect_ratio_policy", "stretch") != "stretch"
    if keeps_ratio and min(get("axes", [0])) < 0:
        return "onnxruntime skips negative axes when it keeps the aspect ratio"
    if c.op in ("Resize", "Upsample") and _keeps_its_shape(case):
        return "onnxruntime skips scales that keep the shape"
    if c.op == "Dropout" and c.opset < 12 and any(c.outputs[1:]):
        return "onnxruntime's mask is all false before opset 12"
    if c.op == "Shrink" and (c.dtype is DType.F64 or (c.dtype.is_integer and c.has_edges)):
        return "onnxruntime shrinks in float32"
    if c.op == "Shrink" and c.dtype is DType.U64 and (x < get("bias", 0)).any():
        return "open: a float that its integer type cannot hold"
    if c.op == "Attention" and get("is_causal") and x.shape[-2] == 1 and "keys" in c.outputs:
        return "onnxruntime gives a single query no causal mask"
    if is_pool and _misses_the_image(c, x):
        return "open: a window that holds only padding"
    if c.op == "Attention" and get("qk_matmul_output_mode") == 2 and "scores" in c.outputs:
        return "onnxruntime masks scores with the lowest float, and not with -inf"
    if c.op == "MeanVarianceNormalization" and _is_flat(x, get("axes", [0, 2, 3])):
        return "onnxruntime leaves out epsilon, and divides 0 by 0"
    if c.op == "InstanceNormalization" and _is_flat(x, range(2, x.ndim)):
        return "onnxruntime scales before it subtracts the mean, and so cancels"
    if c.op == "LogSoftmax" and np.isposinf(x).any():
        return "onnxruntime leaves the NaN of inf - inf out of a row's sum"
    if c.op == "QuantizeLinear" and not np.isfinite(x).all() and _lacks_kernel(case):
        return "ONNX's reference converts an infinity to an integer before it saturates"
    if c.op in _ORDERING.split() and np.isnan(x).any():
        return "open: how a NaN is ordered"
    if c.op.endswith(("ReduceMean", "Loss")) and not x.size:
        return "open: the mean of nothing"
    return when_written(case)


_ORDERING = "ArgMax ArgMin Hardmax LogSoftmax ReduceLogSumExp ReduceMax ReduceMin TopK"


def _lacks_kernel(case):
    try:
        outputs_of(*case.built())
    except RefusedError as refusal:
        return refusal.lacks_kernel
    return case.choices.opset > NEWEST_OPSET


def _outside(values, dtype):
    lowest, highest = dtype.extremes
    return not ((lowest <= np.trunc(values)) & (values < float(highest) + 1)).all()


def _leaves_integers(case):
    to = case.choices.attributes.get("to")
    dtype = (
        DType.of(np.empty(0, helper.tensor_dtype_to_np_dtype(to)))
        if to
        else DType.of(case.operands[1])
    )
    return dtype.is_integer and _outside(case.operands[0].astype(np.float64), dtype)


@np.errstate(all="ignore")
def _power_leaves_integers(case):
    return _outside(np.power(*(x.astype(np.float64) for x in case.operands)), case.choices.dtype)


def _strides_past(c, kernel):
    steps, dilations = (c.attributes.get(name, 1) for name in ("strides", "dilations"))
    return ((np.array(kernel) - 1) * dilations + 1 < steps).any()


def _keeps_its_shape(case):
    c, x = case.choices, case.operands[0]
    scales = c.attributes.get("scales", case.operands[-1])
    sizes = np.take(x.shape, c.attributes.get("axes", range(x.ndim)))
    if len(case.operands) == 4:
        return False
    is_kept = np.floor(sizes * np.float32(scales)) == sizes
    # When it filters, it does so axis by axis.
    return is_kept.all() or (c.attributes.get("antialias") and (is_kept & (scales != 1)).any())


def _misses_the_image(c, x):
    """Whether a dilated window can step over a whole axis."""
    return (
        "pads" in c.attributes and (np.array(x.shape[2:]) < c.attributes.get("dilations", 1)).any()
    )


def _ends_at_largest(ends, steps):
    return (np.isin(ends, [2**31 - 1, 2**63 - 1]) & (steps < 0)).any()


def _is_flat(x, axes):
    return x.size and (x.astype(np.float64).var(tuple(axes)) < 1e-3).any()


def _is_invalid_concat(case):
    axis = case.choices.attributes.get("axis")
    shapes = (tuple(np.delete(x.shape, axis)) for x in case.operands)
    return case.choices.op == "Concat" and len(set(shapes)) > 1
