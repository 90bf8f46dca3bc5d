"""Constants, and cheaper spellings of elementwise arithmetic."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from eqsat._core.egraph.analysis import UNMASKED
from eqsat._core.egraph.rule import Equation, Group, Mark, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, constant, either_order, fill, having, like
from eqsat._core.ir.dtypes import DType, Number, Shape, convert
from eqsat._core.ir.ops import Cast, Constant, Elementwise, Map, Reshape, View

rule = Group("arithmetic", Stage.SIMPLIFY)

MAX_POWER = 16


@rule(Mark.REORDERING)
def square(x: Tensor, n: Number, shape: Shape) -> Equation:
    """Exporters write a square as a power, which costs a logarithm and an exponential."""
    return equal(apply("pow", x, fill(n, shape)), x * x, when=n.value == 2)


@rule(Mark.FINITE)
def small_power(x: Tensor, n: Number, shape: Shape) -> Iterator[Equation]:
    """Other whole powers are a few products too, and those ending in .5 need one square root."""
    y, e, is_small = apply("pow", x, fill(n, shape)), n.value, is_small_power(n)

    def power(base: Tensor, exponent: float) -> Tensor:
        return apply("pow", base, having(like(base, exponent), UNMASKED))  # So it matches in turn.

    # The roots of -0.0 and -inf are -0.0 and NaN, but their powers are 0.0 and inf.
    zero, infinity = (having(like(x, value), UNMASKED) for value in (0, math.inf))
    base = apply("where", apply("equal", apply("abs", x), infinity), infinity, x + zero)
    root, half = apply("sqrt", base), power(x, e / 2)
    yield equal(y, x, when=e == 1)
    yield equal(y, root, when=[is_small, e == 0.5])
    yield equal(y, half * half, when=[is_small, e >= 4, e % 2 == 0])
    yield equal(y, power(x, e - 1) * x, when=[is_small, e >= 3, e % 2 == 1])
    yield equal(y, power(base, e - 0.5) * root, when=[is_small, e >= 1.5, e % 1 == 0.5])
    yield equal(y, apply("reciprocal", power(x, -e)), when=[is_small, e < 0, n.dtype.is_float])


@rule(Mark.REORDERING)
def neutral_number(x: Tensor, n: Number, shape: Shape) -> Iterator[Equation]:
    """Among floats only -0.0 adds nothing: -0.0 + 0.0 is 0.0, whose reciprocal is +inf."""
    for name, is_neutral in ("add", adds_nothing(n)), ("mul", n.value == 1):
        for f in either_order(name):
            yield equal(f(x, fill(n, shape)), x, when=is_neutral)


@rule
def neutral_truth(x: Tensor, n: Number, shape: Shape) -> Iterator[Equation]:
    """Exporters start a mask from true."""
    for name, neutral in ("and", 1), ("or", 0):
        for f in either_order(name):
            yield equal(f(x, fill(n, shape)), x, when=[n.dtype == DType.BOOL, n.value == neutral])


@rule
def idempotent(op: Map, x: Tensor) -> Equation:
    return equal(apply(op, x, x), x, when=op.function.is_idempotent)


@rule
def uniform_constant(data: Constant) -> Equation:
    """A constant with one value throughout needs no memory."""
    return equal(constant(data), like(constant(data), cast(Number, data.sole_value)))


@rule
def view_of_fill(n: Number, shape: Shape, view: View | Reshape) -> Equation:
    y = apply(view, fill(n, shape))
    return equal(y, fill(n, y.shape))


@rule(Mark.REORDERING)
def fold_numbers(op: Map, to: Cast, m: Number, n: Number, shape: Shape) -> Iterator[Equation]:
    """The host's exp or pow may round differently from the GPU's."""
    yield equal(apply(to, fill(m, shape)), fill(folded(to, m), shape))
    yield equal(apply(op, fill(m, shape)), fill(folded(op, m), shape))
    yield equal(apply(op, fill(m, shape), fill(n, shape)), fill(folded(op, m, n), shape))


@rule
def where_uniform(holds: Number, shape: Shape, x: Tensor, y: Tensor) -> Iterator[Equation]:
    chosen = apply("where", fill(holds, shape), x, y)
    yield equal(chosen, x, when=holds.value != 0)
    yield equal(chosen, y, when=holds.value == 0)


@computed
def is_small_power(n: Number) -> bool:
    """Each product adds to the error, and a 16-bit one might be rounded."""
    return not n.dtype.is_half and abs(n.value) <= MAX_POWER and 2 * n.value % 1 == 0


@computed
def adds_nothing(n: Number) -> bool:
    return n.value == 0 and (not n.dtype.is_float or math.copysign(1, n.value) < 0)


@computed
def folded(op: Elementwise, *numbers: Number) -> Number:
    operands = (convert(n.array, n.dtype.compute).reshape(1) for n in numbers)
    with np.errstate(all="ignore"):
        return Number.of(op.evaluate(*operands)[0], op.result_dtype(numbers[-1].dtype))
