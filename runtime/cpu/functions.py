"""The rows of `FUNCTIONS` on vectors. Integers wrap and never trap, and max and min keep a NaN."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from eqsat.runtime.cpu import trigonometry
from eqsat.runtime.cpu.llvm import U8, U64, IrFunction, Value
from eqsat.runtime.cpu.maths import Maths

_T = TypeVar("_T")


def apply(name: str, maths: Maths, *operands: Value) -> Value:
    """The operands are in the type that arithmetic runs in."""
    x = operands[0]
    if name in _ANY_TYPE:
        return _ANY_TYPE[name](*operands)
    if not x.is_float:
        return _INTEGERS[name](*operands)
    if name in _FLOATS:
        return _FLOATS[name](*operands)
    if name in trigonometry.FUNCTIONS:
        usual, limit = trigonometry.FUNCTIONS[name](maths, x), trigonometry.limit(name, x.type.bits)
        return (abs(x) > limit).select_rarely(lambda: _by_lane(name, x), usual)
    if hasattr(Maths, name):
        result: Value = getattr(maths, name)(*operands)
        return result
    return _by_lane(name, *operands)


def tree(merge: Callable[[_T, _T], _T], parts: Sequence[_T]) -> _T:
    """Merges neighbours in pairs, and so on."""
    if len(parts) == 1:
        return parts[0]
    half = 1 << (len(parts) - 1).bit_length() - 1
    return merge(tree(merge, parts[:half]), tree(merge, parts[half:]))


def extreme(name: str, first: Value, *others: Value) -> Value:
    """The processor's own max and min keep a NaN in one operand, so the others are tested apart."""

    def better(a: Value, b: Value) -> Value:
        return (b > a if name == "max" else b < a).select(b, a)

    result = better(first, tree(better, others))
    if not first.is_float:
        return result
    has_nan = tree(operator.or_, [x.ne(x) for x in others])
    bits = first.type._replace(kind="signed")
    return has_nan.select(-1, result.bitcast(bits)).bitcast(first.type)  # All ones are a NaN.


def _sign(x: Value) -> Value:
    sign = (x > 0).select(x.like(1), (x < 0).select(x.like(-1), 0))
    return x.ne(x).select(x, sign)


def _divisor(b: Value) -> Value:
    """1 in place of the divisors that could trap."""
    traps = b.eq(0) | b.eq(-1) if b.type.kind == "signed" else b.eq(0)
    return traps.select(1, b)


def _quotient(a: Value, b: Value) -> Value:
    return _divisor(b).ne(b).select(a * b, a // _divisor(b))


def _truncated_mod(a: Value, b: Value) -> Value:
    if not a.is_float:
        return a % _divisor(b)
    # The rounded quotient may be one too many. With the right one, the remainder is exact.
    size, unit = abs(a), abs(b)
    times = (size / unit).intrinsic("floor")
    times = (times.intrinsic("fma", -unit, size) < 0).select(times - 1, times)
    usual = times.intrinsic("fma", -unit, size).intrinsic("copysign", a)
    is_usual = (times < 2.0**22) & (unit < math.inf)
    return (~is_usual).select_rarely(lambda: _by_lane("fmod", a, b), usual)


def _floored_mod(a: Value, b: Value) -> Value:
    rest = _truncated_mod(a, b)
    zero = b.like(0).intrinsic("copysign", b) if a.is_float else rest
    return rest.eq(0).select(zero, (rest < 0).ne(b < 0).select(rest + b, rest))


def _power(base: Value, exponent: Value) -> Value:
    """By squaring. A negative power truncates to 0 unless the base is 1 or -1."""
    function = base.function
    result, square = function.variable(base.type), function.variable(base.type)
    result.store(base.like(1))
    square.store(base)
    with function.loop(base.type.bits) as bit:
        is_set = ((exponent >> bit.to(base.type).splat(base.type.lanes)) & 1).ne(0)
        so_far, factor = result.load(base.type), square.load(base.type)
        result.store(is_set.select(so_far * factor, so_far))
        square.store(factor * factor)
    return ((exponent < 0) & abs(base).ne(1)).select(0, result.load(base.type))


def _fits(count: Value) -> Value:
    return count.to(count.type._replace(kind="unsigned")) < count.type.bits


def _shift_right(a: Value, count: Value) -> Value:
    return _fits(count).select(a >> count, a >> (a.type.bits - 1) >> 1)


def _by_lane(name: str, *operands: Value) -> Value:
    """The C library's function, in one loop that the whole module shares."""
    type, module = operands[0].type, operands[0].function.module
    helper = f"{name}.{type.suffix}"
    if f"@{helper}" not in module.functions:
        function = module.define(helper, type, *(x.type for x in operands), is_inner=True)
        _define_by_lane(function, f"@{name}{'f' * (type.bits == 32)}")
    return module.functions[f"@{helper}"](*operands)


def _define_by_lane(function: IrFunction, callee: str) -> None:
    type, result = function.result, function.variable(function.result)
    with function.loop(type.lanes) as lane:
        at = lane.to(U64)
        arguments = (
            function.pure(type.of(0), f"extractelement {x}, {at}") for x in function.parameters
        )
        result.at(type.of(0), at).store(function.call(type.of(0), callee, *arguments))
    function.give(result.load(type))


_ANY_TYPE: dict[str, Callable[..., Value]] = {
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "relu": lambda x: (x < 0).select(0, x),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fmod": _truncated_mod,
    "mod": _floored_mod,
    "max": lambda a, b: extreme("max", b, a),
    "min": lambda a, b: extreme("min", b, a),
    "equal": lambda a, b: a.eq(b).to(U8),
    "less": lambda a, b: (a < b).to(U8),
    "less_equal": lambda a, b: (a <= b).to(U8),
}
_FLOATS: dict[str, Callable[..., Value]] = {
    "reciprocal": lambda x: 1 / x,
    "div": operator.truediv,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "isnan": lambda x: x.ne(x).to(U8),
}
_INTEGERS: dict[str, Callable[..., Value]] = {
    "not": lambda x: x.eq(0).to(U8),
    "invert": operator.invert,
    "div": _quotient,
    "pow": _power,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": lambda a, count: _fits(count).select(a << count, 0),
    "shift_right": _shift_right,
}
