"""Vector sines, their inverses and the hyperbolic functions, within 4 ulp in float32 and float64.

Coefficients start at the constant term, and each comment gives the error of the fit itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.runtime.cpu.llvm import Value
from eqsat.runtime.cpu.maths import Maths, fma, polynomial


class _Format(NamedTuple):
    fraction_bits: int
    pi: Sequence[float]  # They add up to it.
    max_angle: float  # Beyond it, those parts are too few.
    sine: Sequence[float]  # (sin(x) / x - 1) / x² in x², for |x| <= π/2.
    asin: Sequence[float]  # Likewise, for |x| <= 1/2,
    atan: Sequence[float]  # and for |x| <= 1.


# fmt: off
_FORMATS = {
    32: _Format(
        23, (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15), 2.0**18,
        (-0.16666667, 0.00833333, -0.00019840697, 2.7516933e-06, -2.374555e-08),  # 5e-11
        (0.16666673, 0.07498855, 0.04500138, 0.026554542, 0.038085025),  # 7e-8
        (-0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154,
         0.013507771, -0.0023869972),  # 2e-8
    ),
    64: _Format(
        52, (3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33), 2.0**32,
        (-0.16666666666666666, 0.008333333333333314, -0.0001984126984125376,
         2.7557319218837673e-06, -2.505210757580932e-08, 1.605897465969838e-10,
         -7.643886158204389e-13, 2.730402537561207e-15),  # 4e-19
        (0.1666666666666665, 0.07500000000020764, 0.044642857103423646, 0.03038194736709848,
         0.02237204763174451, 0.017355259955786323, 0.013929652902326633, 0.011875494382636922,
         0.0078029494773533175, 0.01603551434914882, -0.010749050339697808,
         0.028169218060881414),  # 2e-16
        (-0.3333333333333333, 0.1999999999999753, -0.14285714285384132, 0.11111111093490827,
         -0.09090908590891934, 0.07692298971033217, -0.06666564699289104, 0.05881506877793656,
         -0.052579733342841106, 0.04737749579527779, -0.04260356632601652, 0.03749486812535247,
         -0.031277189066996385, 0.023696731580048622, -0.015535152475414177,
         0.008368931178450162, -0.0034958859739163094, 0.0010496035084968515,
         -0.00019996189377901382, 1.806195461861215e-05),  # 3e-17
    ),
}
# fmt: on
_HUGE = 2.0**28  # Beside its square, 1 is nothing.


def limit(name: str, bits: int) -> float:
    """The largest |x| that the function takes. The C library must do the rest."""
    form = _FORMATS[bits]
    return {"sin": form.max_angle, "cos": form.max_angle, "sinh": 80, "cosh": 80}.get(
        name, math.inf
    )


def sin(_: Maths, x: Value) -> Value:
    return _sine(x, is_cosine=False)


def cos(_: Maths, x: Value) -> Value:
    return _sine(x, is_cosine=True)


def _sine(x: Value, is_cosine: bool) -> Value:
    """With |x| = n·π + r, the sine of r has the right size."""
    form, integer, top = _FORMATS[x.type.bits], x.type._replace(kind="signed"), x.type.bits - 1
    rounder, size = 1.5 * 2.0**form.fraction_bits, abs(x)
    shifted = fma(size, 1 / math.pi, 0.5 * is_cosine) + rounder
    n, r = shifted - rounder - 0.5 * is_cosine, size
    for part in form.pi:
        r = fma(n, -part, r)
    flipped = _odd(r, r * r, form.sine).bitcast(integer) ^ (shifted.bitcast(integer) << top)
    return (flipped if is_cosine else flipped ^ (x.bitcast(integer) & -(1 << top))).bitcast(x.type)


def asin(_: Maths, x: Value) -> Value:
    is_near, angle = _arc(x)
    return is_near.select(angle, fma(angle, -2, math.pi / 2)).intrinsic("copysign", x)


def acos(_: Maths, x: Value) -> Value:
    is_near, angle = _arc(x)
    far = (x < 0).select(fma(angle, -2, math.pi), 2 * angle)
    return is_near.select(math.pi / 2 - angle.intrinsic("copysign", x), far)


def _arc(x: Value) -> tuple[Value, Value]:
    """Whether |x| is near 0. Then its arcsine, and else half of its arccosine."""
    is_near = abs(x) <= 0.5
    square = is_near.select(x * x, 0.5 * (1 - abs(x)))
    side = is_near.select(abs(x), square.intrinsic("sqrt"))
    return is_near, _odd(side, square, _FORMATS[x.type.bits].asin)


def atan(_: Maths, x: Value) -> Value:
    is_steep = abs(x) > 1
    slope = is_steep.select(1 / abs(x), abs(x))
    angle = _odd(slope, slope * slope, _FORMATS[x.type.bits].atan)
    return is_steep.select(math.pi / 2 - angle, angle).intrinsic("copysign", x)


def _odd(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    return fma(square * x, polynomial(square, coefficients), x)


def sinh(maths: Maths, x: Value) -> Value:
    e = maths.expm1(abs(x))
    return (0.5 * (e + e / (e + 1))).intrinsic("copysign", x)


def cosh(maths: Maths, x: Value) -> Value:
    e = maths.exp(abs(x))
    return fma(e, 0.5, 0.5 / e)


def asinh(maths: Maths, x: Value) -> Value:
    size = abs(x)
    excess = size + x * x / (1 + fma(x, x, 1).intrinsic("sqrt"))
    return _log_of_about_twice(maths, size, excess).intrinsic("copysign", x)


def acosh(maths: Maths, x: Value) -> Value:
    above = x - 1
    excess = above + fma(above, above, 2 * above).intrinsic("sqrt")
    return (x < 1).select(math.nan, _log_of_about_twice(maths, x, excess))


def _log_of_about_twice(maths: Maths, x: Value, excess: Value) -> Value:
    """log(1 + excess), which for a huge x is log(2x), although `excess` may have overflowed."""
    is_huge = x > _HUGE
    return maths.log1p(is_huge.select(x - 1, excess)) + is_huge.select(x.like(math.log(2)), 0)


def atanh(maths: Maths, x: Value) -> Value:
    size = abs(x)
    return (0.5 * maths.log1p(2 * size / (1 - size))).intrinsic("copysign", x)


FUNCTIONS = {f.__name__: f for f in (sin, cos, asin, acos, atan, sinh, cosh, asinh, acosh, atanh)}
