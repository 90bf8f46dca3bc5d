"""Elementwise functions and casts as z3's IEEE floats and bit vectors."""

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import z3

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, Number, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.dag import postorder
from eqsat.rules._prover.paths import chosen, current
from eqsat.rules._prover.values import Call, Literal, Read, Value
from eqsat.rules._verifier.meaning import same_bits

RESOURCE_LIMIT = 3_000_000
WITNESS = object()  # A note on a path: for each variable, an element at which two values differ.

_OF_FLOATS: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "less": operator.lt,
    "less_equal": operator.le,
    "abs": lambda x: z3.fpAbs(x, x.ctx),
    "sqrt": lambda x: z3.fpSqrt(z3.RNE(x.ctx), x, x.ctx),
    "reciprocal": lambda x: 1.0 / x,
    "relu": lambda x: z3.If(x < 0.0, z3.fpPlusZero(x.sort()), x),
    "isnan": lambda x: z3.fpIsNaN(x, x.ctx),
    "equal": lambda x, y: z3.fpEQ(x, y, x.ctx),
    # Of the two zeros, -0.0 counts as the smaller.
    "max": lambda x, y: z3.If(z3.Or(z3.fpIsNaN(x, x.ctx), _is_before(y, x)), x, y),
    "min": lambda x, y: z3.If(z3.Or(z3.fpIsNaN(x, x.ctx), _is_before(x, y)), x, y),
}
_OF_BITS: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "not": operator.invert,
    "invert": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "equal": operator.eq,
}


def _is_before(x: Any, y: Any) -> Any:
    return z3.Or(x < y, z3.And(z3.fpEQ(x, y, x.ctx), z3.fpIsNegative(x, x.ctx)))


def _is_signed(dtype: DType) -> bool:
    return dtype.extremes[0] < 0


def sort_of(dtype: DType, context: Any) -> Any:
    """A truth value is one bit."""
    if not dtype.is_float:
        return z3.BitVecSort(1 if dtype is DType.BOOL else 8 * dtype.itemsize, context)
    limits = ml_dtypes.finfo(dtype.numpy)
    return z3.FPSort(int(limits.nexp), int(limits.nmant) + 1, context)


def constant(number: Number, context: Any) -> Any:
    sort, word = sort_of(number.dtype, context), int(number.array.view(f"u{len(number.bits)}"))
    if not number.dtype.is_float:
        return z3.BitVecVal(word, sort)
    return z3.fpBVToFP(z3.BitVecVal(word, 8 * len(number.bits), context), sort, context)


def cast(x: Any, old: DType, new: DType) -> Any:
    """As `convert`. None where NumPy may round twice, by way of a wider float."""
    context, sort = x.ctx, sort_of(new, x.ctx)
    if old is new:
        return x
    if new is DType.BOOL:
        return _bit(z3.Not(z3.fpIsZero(x, context)) if old.is_float else x != 0)
    if new.is_float:
        if new.is_half and old not in (DType.F32, DType.F16, DType.BF16) and old.itemsize > 2:
            return None
        signed = z3.fpSignedToFP if _is_signed(old) else z3.fpUnsignedToFP
        return (z3.fpFPToFP if old.is_float else signed)(z3.RNE(context), x, sort, context)
    if old.is_float:
        x, old = _truncated(cast(x, old, DType.F64), new is DType.U64), DType.I64
    if sort.size() <= x.size():
        return z3.Extract(sort.size() - 1, 0, x)
    return (z3.SignExt if _is_signed(old) else z3.ZeroExt)(sort.size() - x.size(), x)


def _truncated(x: Any, is_unsigned: bool) -> Any:
    context, wide = x.ctx, DType.U64 if is_unsigned else DType.I64
    low, high = (constant(Number.of(end, wide), context) for end in wide.extremes)
    below, above = (constant(Number.of(float(end), DType.F64), context) for end in wide.extremes)
    whole = (z3.fpToUBV if is_unsigned else z3.fpToSBV)(z3.RTZ(context), x, low.sort(), context)
    saturated = z3.If(x <= below, low, z3.If(x >= above, high, whole))
    return z3.If(z3.fpIsNaN(x, context), z3.BitVecVal(0, low.sort()), saturated)


def function(name: object, dtype: DType, *operands: Any) -> Any:
    """A row of `FUNCTIONS` on operands of that type, or None if it has no model."""
    if name == "where":
        return z3.If(operands[0] == 1, *operands[1:])
    if dtype.is_float and name in ("max", "min"):
        return _OF_FLOATS[name](*operands)
    if dtype.is_float and name in _OF_FLOATS:
        result = _OF_FLOATS[name](*(cast(x, dtype, dtype.compute) for x in operands))
        return _bit(result) if z3.is_bool(result) else cast(result, dtype.compute, dtype)
    less = operator.lt if _is_signed(dtype) else z3.ULT
    known: dict[Any, Callable[..., Any]] = {
        **_OF_BITS,
        "less": less,
        "less_equal": lambda x, y: z3.Not(less(y, x)),
        "max": lambda x, y: z3.If(less(x, y), y, x),
        "min": lambda x, y: z3.If(less(x, y), x, y),
    }
    if dtype.is_float or name not in known:
        return None
    return _bit(result) if z3.is_bool(result := known[name](*operands)) else result


def _bit(truth: Any) -> Any:
    return z3.If(truth, z3.BitVecVal(1, 1, truth.ctx), z3.BitVecVal(0, 1, truth.ctx))


def same(a: Value, b: Value, is_same: Callable[[Value, Value], bool]) -> bool:
    """Whether the bits are equal, NaN's aside, whatever those of all that has no model."""
    if not any(isinstance(x, Call) for x in (a, b)):
        return False
    solver = current().solver
    if (tried := _by_every_value(a, b, is_same)) is not None:
        return tried
    leaves: list[tuple[Value, Any]] = []

    def encoded(x: Value) -> Any:
        dtype, found = chosen(x.dtype), None
        if isinstance(x, Literal) and type(x.value) in (int, float, bool):
            found = constant(Number.of(x.value, dtype), solver.context)
        elif isinstance(x, Call) and isinstance(x.function, str):
            operands, old = list(map(encoded, x.operands)), chosen(x.operands[-1].dtype)
            is_cast = x.function == "cast"
            found = cast(*operands, old, dtype) if is_cast else function(x.function, old, *operands)  # type: ignore[call-arg]
        if found is None:
            alike = (leaf for y, leaf in leaves if chosen(y.dtype) is dtype and is_same(x, y))
            found = next(alike, None)
        if found is None:
            found = z3.Const(f"leaf{len(leaves)}", sort_of(dtype, solver.context))
            leaves.append((x, found))
        return found

    left, right = encoded(a), encoded(b)
    if left.sort() != right.sort():
        return False
    is_proved, model = solver.about_bits(left == right, RESOURCE_LIMIT)
    if model is not None:
        reads = [(x, leaf) for x, leaf in leaves if isinstance(x, Read)]
        current().notes[WITNESS] = {x.name: _array(model, y, chosen(x.dtype)) for x, y in reads}
    return is_proved


def _by_every_value(a: Value, b: Value, is_same: Callable[[Value, Value], bool]) -> bool | None:
    """The interpreter tries all values of one narrow element. None if there is more to try."""
    parts = postorder([a, b], lambda x: x.operands if isinstance(x, Call) else ())
    reads = [x for x in parts if isinstance(x, Read)]
    calls = [x for x in parts if isinstance(x, Call) and isinstance(x.function, str)]
    known = [x for x in parts if isinstance(x, Literal) and type(x.value) in (int, float, bool)]
    if not reads or len(reads + calls + known) < len(parts):
        return None
    dtype = chosen(reads[0].dtype)
    if dtype.itemsize > 2 or not all(is_same(reads[0], x) for x in reads[1:]):
        return None
    count = 2 if dtype is DType.BOOL else 256**dtype.itemsize
    every = np.arange(count, dtype=f"u{dtype.itemsize}").view(dtype.numpy)
    nodes: dict[Value, Node] = {}
    for x in parts:
        result = TensorType(chosen(x.dtype), every.shape)
        if isinstance(x, Call):
            op = ops.Cast(result.dtype) if x.function == "cast" else ops.Map(x.function)
            nodes[x] = Node(op, tuple(nodes[operand] for operand in x.operands), result)
        elif isinstance(x, Literal):
            nodes[x] = Node(ops.Fill(Number.of(x.value, result.dtype), every.shape), (), result)
        else:
            nodes[x] = Node(ops.Constant(every), (), result)
    with np.errstate(all="ignore"):
        agrees = same_bits(constant_value(nodes[a]), constant_value(nodes[b]))
    current().notes[WITNESS] = {reads[0].name: every[np.argmin(agrees)]}
    return bool(agrees.all())


def _array(model: Any, leaf: Any, dtype: DType) -> Array:
    value = model.eval(leaf, model_completion=True)
    if dtype.is_float and value.isNaN():
        return Number.of(np.nan, dtype).array
    word = z3.simplify(z3.fpToIEEEBV(value, value.ctx)) if dtype.is_float else value
    return np.array(word.as_long(), f"u{dtype.itemsize}").view(dtype.numpy)
