"""The elementwise functions: one row each, with its NumPy meaning and its CUDA spelling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from eqsat._core.ir.dtypes import Array, DType

FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
BOOLS = frozenset({DType.BOOL})
NUMBERS = FLOATS | INTEGERS
ANY = NUMBERS | BOOLS


@dataclass(frozen=True)
class Function:
    """In `cuda`, `{0}` is an operand and `{f}` is the suffix of C's float32 functions."""

    arity: int
    accepts: frozenset[DType]
    reference: Callable[..., Array]
    cuda: str
    cuda_integer: str | None = None  # Integers wrap and never trap, which C does not promise.
    instructions: int = 1  # A rough count for float32, for the cost model.
    is_predicate: bool = False
    fast: "Function | None" = None  # For float32 that has been 16 bits wide on its way.

    def spelling(self, dtype: DType, *operands: str) -> str:
        template = self.cuda_integer if dtype.is_integer and self.cuda_integer else self.cuda
        return template.format(*operands, f="" if dtype is DType.F64 else "f")


def _divide(a: Array, b: Array) -> Array:
    if DType.of(a).is_float:
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)  # Integers truncate, and x / 0 is 0.


def _power(a: Array, b: Array) -> Array:
    if DType.of(a).is_float:
        return np.asarray(np.power(a, b))
    # A negative power truncates to 0 unless the base is 1 or -1.
    magnitude = np.power(a, np.where(b < 0, b % 2, b))
    return np.where((b < 0) & (np.abs(a) != 1), np.zeros_like(a), magnitude)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _libm(name: str, reference: Callable[..., Array], instructions: int = 25) -> Function:
    return Function(1, FLOATS, reference, name + "{f}({0})", instructions=instructions)


def _with_fast(function: Function, cuda: str, instructions: int) -> Function:
    return replace(function, fast=replace(function, cuda=cuda, instructions=instructions))


def _comparison(reference: Callable[..., Array], operator: str) -> Function:
    return Function(2, ANY, reference, f"{{0}} {operator} {{1}}", is_predicate=True)


_SIGMOID = Function(1, FLOATS, lambda x: 1 / (1 + np.exp(-x)), "sigmoid({0})", instructions=18)

FUNCTIONS: dict[str, Function] = {
    "neg": Function(1, NUMBERS, np.negative, "-{0}", "wrapping_neg({0})"),
    "abs": Function(1, NUMBERS, np.abs, "fabs{f}({0})", "{0} < 0 ? wrapping_neg({0}) : {0}"),
    "sign": Function(1, NUMBERS, np.sign, "sign({0})", instructions=3),
    "relu": Function(1, NUMBERS, lambda x: np.where(x < 0, 0, x), "{0} < 0 ? 0 : {0}"),
    "reciprocal": Function(1, FLOATS, np.reciprocal, "1 / {0}", instructions=8),
    "sigmoid": _with_fast(_SIGMOID, "fast_sigmoid({0})", 7),
    "floor": _libm("floor", np.floor, 1),
    "ceil": _libm("ceil", np.ceil, 1),
    "round": _libm("rint", np.rint, 1),
    "sqrt": _libm("sqrt", np.sqrt, 8),
    "exp": _with_fast(_libm("exp", np.exp, 8), "fast_exp({0})", 4),
    "expm1": _libm("expm1", np.expm1),
    "log": _libm("log", np.log),
    "log1p": _libm("log1p", np.log1p),
    "erf": _libm("erf", _erf),
    "sin": _libm("sin", np.sin),
    "cos": _libm("cos", np.cos),
    "tan": _libm("tan", np.tan),
    "asin": _libm("asin", np.arcsin),
    "acos": _libm("acos", np.arccos),
    "atan": _libm("atan", np.arctan),
    "sinh": _libm("sinh", np.sinh),
    "cosh": _libm("cosh", np.cosh),
    "tanh": _libm("tanh", np.tanh),
    "asinh": _libm("asinh", np.arcsinh),
    "acosh": _libm("acosh", np.arccosh),
    "atanh": _libm("atanh", np.arctanh),
    "isnan": Function(1, FLOATS, np.isnan, "{0} != {0}", is_predicate=True),
    "not": Function(1, BOOLS, np.logical_not, "!{0}"),
    "invert": Function(1, INTEGERS, np.invert, "~{0}"),
    "add": Function(2, NUMBERS, np.add, "{0} + {1}", "wrapping_add({0}, {1})"),
    "sub": Function(2, NUMBERS, np.subtract, "{0} - {1}", "wrapping_sub({0}, {1})"),
    "mul": Function(2, NUMBERS, np.multiply, "{0} * {1}", "wrapping_mul({0}, {1})"),
    "div": Function(2, NUMBERS, _divide, "{0} / {1}", "quotient({0}, {1})", 10),
    "fmod": Function(2, NUMBERS, np.fmod, "truncated_mod({0}, {1})", instructions=30),
    "mod": Function(2, NUMBERS, np.mod, "floored_mod({0}, {1})", instructions=30),
    "pow": Function(2, NUMBERS, _power, "pow{f}({0}, {1})", "integer_power({0}, {1})", 60),
    "max": Function(2, ANY, np.maximum, "maximum({0}, {1})"),
    "min": Function(2, ANY, np.minimum, "minimum({0}, {1})"),
    "and": Function(2, BOOLS | INTEGERS, np.bitwise_and, "{0} & {1}"),
    "or": Function(2, BOOLS | INTEGERS, np.bitwise_or, "{0} | {1}"),
    "xor": Function(2, BOOLS | INTEGERS, np.bitwise_xor, "{0} ^ {1}"),
    "shift_left": Function(2, INTEGERS, np.left_shift, "shift_left({0}, {1})"),
    "shift_right": Function(2, INTEGERS, np.right_shift, "shift_right({0}, {1})"),
    "equal": _comparison(np.equal, "=="),
    "less": _comparison(np.less, "<"),
    "less_equal": _comparison(np.less_equal, "<="),
    "where": Function(3, ANY, np.where, "{0} ? {1} : {2}"),
}
