"""ONNX's elementwise ops, casts and constants."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from eqsat._core.index.sizes import is_open, larger
from eqsat._core.ir import activations, builder, composites
from eqsat._core.ir.builder import apply, carried_as, widened
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.ops import Constant, Fill, Iota
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._onnx.ops.call import (
    CONVERTERS,
    Call,
    array_of,
    converted,
    converts,
    dense_array_of,
    dtype_of,
    folded,
)

_SAME_NAME = """Neg Abs Sign Relu Reciprocal Sigmoid Floor Ceil Round Sqrt Exp Log Erf Sin Cos Tan
    Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNaN Not Add Sub Mul Div And Or Xor Equal
    Less Expm1 Log1p"""
FUNCTION_OF = {name: name.lower() for name in _SAME_NAME.split()} | {
    "LessOrEqual": "less_equal",
    "BitwiseNot": "invert",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
}


def _direct(name: str, call: Call) -> Node:
    return apply(name, *call.operands)


@converts("Where")
def _where(call: Call) -> Node:
    return apply("where", folded(call[0]), call[1], call[2])


def _erf(call: Call) -> Node:
    if call[0].dtype.is_integer:  # Before opset 13 that is valid, with no word on the rounding.
        raise NotModelledError("erf is supported on floats only")
    return apply("erf", call[0])


def _swapped(name: str, call: Call) -> Node:
    return apply(name, call[1], call[0])


def _variadic(name: str, call: Call) -> Node:
    return reduce(partial(apply, name), call.operands)


CONVERTERS.update({op: partial(_direct, name) for op, name in FUNCTION_OF.items()})
CONVERTERS.update(Greater=partial(_swapped, "less"), GreaterOrEqual=partial(_swapped, "less_equal"))
CONVERTERS.update(Log=lambda call: composites.log(call[0]), Erf=_erf)
CONVERTERS.update(Max=partial(_variadic, "max"), Min=partial(_variadic, "min"))


@converts("Sum")
def _sum(call: Call) -> Node:
    return carried_as(reduce(partial(apply, "add"), map(widened, call.operands)), call[0].dtype)


@converts("Mean")
def _mean(call: Call) -> Node:
    total = reduce(partial(apply, "add"), map(widened, call.operands))
    return carried_as(apply("div", total, len(call.operands)), call[0].dtype)


@converts("Pow")
def _pow(call: Call) -> Node:
    base, exponent = call[0], call[1]
    if base.dtype is exponent.dtype:
        return apply("pow", base, exponent)
    if base.dtype.is_float:
        working = base.dtype.compute if _fits_float32(exponent) else DType.F64
        return carried_as(
            apply("pow", carried_as(base, working), converted(exponent, working)), base.dtype
        )
    working = DType.F64 if exponent.dtype.is_float else DType.I64
    return converted(
        apply("pow", converted(base, working), converted(exponent, working)), base.dtype
    )


def _fits_float32(x: Node) -> bool:
    """A large integer would round to an even one, and a power by it would lose its sign."""
    if x.dtype.is_integer and isinstance(x.op, Constant | Fill):
        values = constant_value(x) if isinstance(x.op, Constant) else x.op.value.array
        return bool((abs(values.astype(np.float64)) <= 2**24).all())
    return DType.F32.holds(x.dtype)


@converts("Mod")
def _mod(call: Call) -> Node:
    return apply("fmod" if call.attribute("fmod", 0) else "mod", *call.operands)


@converts("BitShift")
def _bit_shift(call: Call) -> Node:
    return apply(f"shift_{call.choice('direction', 'LEFT', 'RIGHT').lower()}", *call.operands)


@converts("Clip")
def _clip(call: Call) -> Node:
    """A bound that is left out is the end of the finite range, so it clips an infinity.

    Runtimes clip 16-bit floats in float32, whose range ends at their infinity.
    """
    x = call[0]
    for position, attribute, function in ((1, "min", "max"), (2, "max", "min")):
        bound = call.optional(position) or call.attribute(attribute)
        if isinstance(bound, Node) and bound.rank > x.rank:
            bound = builder.reshape(bound, ())
        if bound is None and x.dtype in (DType.F32, DType.F64):
            bound = float(getattr(np.finfo(x.dtype.numpy), attribute))
        if bound is not None:
            x = apply(function, x, bound)
    return x


@converts("Shrink")
def _shrink(call: Call) -> Node:
    """ONNX's own definition rounds the attributes to the input's type, which may be unsigned."""
    x = widened(call[0]) if call[0].dtype.is_float else builder.cast(call[0], DType.F64)
    bias, limit = call.attribute("bias", 0.0), call.attribute("lambd", 0.5)
    y = apply("where", apply("less", limit, x), apply("sub", x, bias), 0)
    y = apply("where", apply("less", x, -limit), apply("add", x, bias), y)
    return (carried_as if call[0].dtype.is_float else builder.cast)(y, call[0].dtype)


@converts("IsInf")
def _is_inf(call: Call) -> Node:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    tests = [
        apply("equal", call[0], value) for name, value in signs.items() if call.attribute(name, 1)
    ]
    return (
        reduce(partial(apply, "or"), tests) if tests else builder.fill(0, DType.BOOL, call[0].shape)
    )


@converts("PRelu")
def _prelu(call: Call) -> Node:
    return activations.if_negative(call[0], apply("mul", call[0], call[1]))


def activation(op_type: str) -> Callable[[Callable[[Node, Call], Node]], None]:
    """An op of several steps, which 16-bit floats go through in float32."""

    def register(function: Callable[[Node, Call], Node]) -> None:
        CONVERTERS[op_type] = lambda call: carried_as(
            function(widened(call[0]), call), call[0].dtype
        )

    return register


@activation("LeakyRelu")
def _leaky_relu(x: Node, call: Call) -> Node:
    return activations.leaky_relu(x, call.attribute("alpha", 0.01))


@activation("ThresholdedRelu")
def _thresholded_relu(x: Node, call: Call) -> Node:
    return activations.thresholded_relu(x, call.attribute("alpha", 1.0))


@activation("Elu")
def _elu(x: Node, call: Call) -> Node:
    return activations.elu(x, call.attribute("alpha", 1.0))


@activation("Selu")
def _selu(x: Node, call: Call) -> Node:
    alpha = call.attribute("alpha", activations.SELU_ALPHA)
    return activations.elu(x, alpha, call.attribute("gamma", activations.SELU_GAMMA))


@activation("Celu")
def _celu(x: Node, call: Call) -> Node:
    return activations.celu(x, call.attribute("alpha", 1.0))


@activation("HardSigmoid")
def _hard_sigmoid(x: Node, call: Call) -> Node:
    return activations.hard_sigmoid(x, call.attribute("alpha", 0.2), call.attribute("beta", 0.5))


@activation("HardSwish")
def _hard_swish(x: Node, call: Call) -> Node:
    return activations.hard_swish(x, slope=float(np.float32(1 / 6)))


@activation("Swish")
def _swish(x: Node, call: Call) -> Node:
    return activations.silu(x, call.attribute("alpha", 1.0))


@activation("Gelu")
def _gelu(x: Node, call: Call) -> Node:
    return activations.gelu(x, call.choice("approximate", "none", "tanh"))


activation("Softplus")(lambda x, _: activations.softplus(x))
activation("Softsign")(lambda x, _: activations.softsign(x))
activation("Mish")(lambda x, _: activations.mish(x))


@converts("Identity")
def _identity(call: Call) -> Node:
    return call[0]


@converts("Dropout")
def _dropout(call: Call) -> list[Node]:
    call.ignore("seed", "ratio")
    if call.optional(2) and call.scalar(2):
        raise NotModelledError("it is random in training mode")
    return [call[0], builder.fill(1, DType.BOOL, call[0].shape)][: 1 + (call.opset >= 10)]


@converts("Cast", "CastLike")
def _cast(call: Call) -> Node:
    call.ignore("saturate", "round_mode")  # They concern 8-bit floats only.
    like = call.optional(1)
    dtype = like.dtype if like else dtype_of(call.attribute("to"))
    return (
        converted(call[0], dtype) if isinstance(call[0].op, Fill) else builder.cast(call[0], dtype)
    )


@converts("Constant")
def _constant(call: Call) -> Node:
    if (tensor := call.attribute("value")) is not None:
        return builder.constant(array_of(tensor))
    if (sparse := call.attribute("sparse_value")) is not None:
        return builder.constant(dense_array_of(sparse))
    for kind, dtype in (("float", np.float32), ("int", np.int64)):
        for name in (f"value_{kind}", f"value_{kind}s"):
            if (value := call.attribute(name)) is not None:
                return builder.constant(np.array(value, dtype))
    raise NotModelledError("only constants that hold numbers are supported")


@converts("ConstantOfShape")
def _constant_of_shape(call: Call) -> Node:
    tensor = call.attribute("value")
    value = np.zeros(1, np.float32) if tensor is None else array_of(tensor)
    if value.size != 1:
        raise ShapeError(f"the value must have one element, got {value.size}")
    return builder.broadcast(builder.constant(value.reshape(())), tuple(call.integers(0) or ()))


@converts("Range")
def _range(call: Call) -> Node:
    start, limit, delta = (call.scalar(position) for position in range(3))
    if not delta or not (is_open(start, limit, delta) or math.isfinite(limit - start + delta)):
        raise ShapeError(f"cannot count from {start} to {limit} in steps of {delta}")
    call.ignore("stash_type")
    count = (
        -((start - limit) // delta)
        if call[0].dtype.is_integer
        else math.ceil((limit - start) / delta)
    )
    steps = converted(builder.node(Iota((larger(count, 0),))), call[0].dtype.compute)
    return carried_as(apply("add", apply("mul", steps, delta), start), call[0].dtype)
