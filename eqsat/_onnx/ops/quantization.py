"""ONNX's linear quantisation, as elementwise arithmetic that rounds where onnxruntime's does."""

from eqsat._core.index.sizes import is_open
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply, axis_of, cast, reshape, widened
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import whole_axis
from eqsat._core.ir.reductions import MAX, MIN
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._onnx.ops.call import Call, converted, converts, dtype_of, folded, require_shape

QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_LEVELS = (DType.I8, DType.U8, DType.I16, DType.U16)


def _spread(values: Node, call: Call, dtype: DType) -> Node:
    """A scale or a zero point, which is for the whole tensor, each slice or each block."""
    x, axis, block = call[0], call.attribute("axis", 1), call.attribute("block_size", 0)
    values = converted(values, dtype)
    # Unlike `==`, an ordering narrows an open size that may be 1.
    if (values.rank <= 1 or not block) and 0 < values.type.size <= 1:
        return folded(reshape(values, ())) if values.rank else values
    axis = axis_of(x.rank, axis)
    size = x.shape[axis]
    expected = ops.resized(x.shape, axis, -(-size // block)) if block > 0 else (size,)
    require_shape(values, expected, f"a scale or a zero point of {x.type}")
    if block <= 0:
        return reshape(values, ops.resized((1,) * x.rank, axis, size))
    repeated = builder.repeat(values, axis, block if is_open(size) else min(block, size))
    return builder.take_ranges(repeated, {axis: whole_axis(size)})


def _divided(a: Node, b: Node | float, precision: DType = DType.F32) -> Node:
    """The cast makes a float64 reference round too, for the last bit decides a tie."""
    return widened(cast(apply("div", a, b), precision))


def _saturated(levels: Node, dtype: DType) -> Node:
    """A NaN becomes the lowest level, as it does in onnxruntime."""
    lowest, highest = dtype.extremes
    raised = apply("where", apply("less", lowest, levels), levels, lowest)
    return cast(apply("min", raised, highest), dtype)


def _quantized(quotient: Node, zero: Node | None, dtype: DType) -> Node:
    """The zero point comes first. A large graph is cut after it if a library call reads it too."""
    levels = apply("round", quotient)
    return _saturated(apply("add", zero, levels) if zero else levels, dtype)


@converts("QuantizeLinear")
def _quantize(call: Call) -> Node:
    call.ignore("saturate")  # It concerns 8-bit floats only.
    x, scale, zero = call[0], call[1], call.optional(2)
    asked = call.attribute("output_dtype", 0)
    dtype = dtype_of(asked) if asked else zero.dtype if zero else DType.U8
    if dtype not in _LEVELS or (zero and zero.dtype is not dtype):
        raise ShapeError(f"cannot quantise to {dtype}" + (f" around {zero.type}" if zero else ""))
    default = scale.dtype if call.opset >= 23 else scale.dtype.compute  # Unspecified before that.
    precision = dtype_of(code) if (code := call.attribute("precision", 0)) else default
    if not precision.is_float:
        raise NotModelledError(f"a division in {precision} is not supported")
    x, scale = widened(converted(x, precision)), widened(_spread(scale, call, precision))
    return _quantized(_divided(x, scale, precision), zero and _spread(zero, call, x.dtype), dtype)


@converts("DequantizeLinear")
def _dequantize(call: Call) -> Node:
    x, scale, zero = call[0], call[1], call.optional(2)
    dtype = dtype_of(code) if (code := call.attribute("output_dtype", 0)) else scale.dtype
    if not (x.dtype.is_integer and scale.dtype.is_float and dtype.is_float):
        raise ShapeError(f"cannot dequantise {x.type} by {scale.type} to {dtype}")
    exact = DType.F32 if DType.F32.holds(x.dtype) else x.dtype
    levels = converted(x, exact)
    if zero:
        levels = apply("sub", levels, _spread(zero, call, exact))
    product = apply("mul", converted(levels, DType.F32), _spread(scale, call, DType.F32))
    return cast(product, dtype)  # A large graph can be cut at a cast, but not at a scale.


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call) -> list[Node]:
    if (x := call[0]).dtype is not DType.F32:
        raise ShapeError(f"the input must be float32, got {x.type}")
    low, high = apply("min", builder.reduce(MIN, x), 0), apply("max", builder.reduce(MAX, x), 0)
    step = _divided(cast(apply("sub", high, low), DType.F32), DType.U8.extremes[1])
    scale = apply("where", apply("equal", step, 0), 1, step)
    zero = _quantized(_divided(apply("neg", low), scale), None, DType.U8)
    return [_quantized(_divided(x, scale), cast(zero, DType.F32), DType.U8), scale, zero]
