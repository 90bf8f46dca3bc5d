"""Vector `exp`, `log`, `tanh`, `erf` and their relatives, within 4 ulp in float32 and float64.

Coefficients start at the constant term. They are minimax fits, weighted by their effect on the
function's result, and each comment gives the error of the fit itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.runtime.cpu.llvm import F32, F64, I32, I64, U8, U16, Type, Value, ValueLike


class _Format(NamedTuple):
    integer: Type
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]  # The first ends in zeros, so its multiples are exact.
    expm1: Sequence[float]  # (e^r - 1 - r) / r², for |r| <= ln(2) / 2.
    log_terms: int
    erf_near: Sequence[float]  # erf(x) / x - 1 in x², for |x| <= 1.
    erf_far: Sequence[float]  # ln(erfc(1 + t)), up to where erf rounds to 1.
    erf_is_one: float


# fmt: off
_FORMATS = {
    32: _Format(
        I32, 23, 127, (0.693145751953125, 1.428606765330187e-06),
        (0.49999997, 0.16666543, 0.041667204, 0.00836655, 0.0013882288),  # 1e-8
        4,
        (0.12837912, -0.37612355, 0.11280409, -0.026717644, 0.004924718, -0.0005659868),  # 4e-8
        (-1.8496056, -2.6389585, -0.84322673, -0.041026667, 0.009026976, -0.0011508222),  # 2e-8
        4.0,
    ),
    64: _Format(
        I64, 52, 1023, (0.6931471803691238, 1.9082149292705877e-10),
        (0.5000000000000006, 0.16666666666666602, 0.04166666666657485, 0.008333333333381203,
         0.0013888888932051088, 0.00019841269737754696, 2.480150478007653e-05,
         2.755739032664583e-06, 2.762621141941507e-07, 2.505934630507815e-08),  # 2e-17
        10,
        (0.12837916709551256, -0.3761263890318355, 0.11283791670945247, -0.026866170643275133,
         0.0052239776074150665, -0.0008548325989315822, 0.00012055295309694912,
         -1.4924744466232025e-05, 1.644751536205042e-06, -1.6209158985444323e-07,
         1.3722906241267096e-08, -7.801063599816667e-10),  # 7e-18
        (-1.8496055099332485, -2.6389675142347255, -0.8431072563621789, -0.04156109796683616,
         0.01003382455188706, -0.0019778972283055743, 0.0002373001515019117,
         2.634140253564679e-05, -2.728660676012452e-05, 9.793797161283072e-06,
         -2.2564531875759473e-06, 2.9745932991242963e-07, 7.772577874798668e-09,
         -1.3817336137293433e-08, 3.19587528111024e-09, -3.6231156940079256e-10,
         1.7388071327198095e-11),  # 3e-17
        6.0,
    ),
}
# fmt: on
_COARSE_EXP = (1, 1, 0.5000514, 0.16753615, 0.04127627)  # 5e-6
_EXP = {
    32: (1, 0.9999997, 0.49999145, 0.1666764, 0.04189839, 0.00829023),  # 9e-8
    64: (1, 1, *_FORMATS[64].expm1),
}
_TWO_THIRDS = 2 / 3, 3.700743415417188e-17  # They add up to it.


def fma(a: Value, b: ValueLike, c: ValueLike) -> Value:
    return a.intrinsic("fmuladd", b, c)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _at_most(x: Value, limit: float) -> Value:
    """A NaN stays."""
    return (x > limit).select(limit, x)


def _at_least(x: Value, limit: float) -> Value:
    return (x < limit).select(limit, x)


def _near_one(x: Value) -> tuple[Value, Value]:
    """n and f, where x = 2^n·(1 + f), and 1 + f is from √½ to √2."""
    form = _FORMATS[x.type.bits]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = is_subnormal.select(x * 2.0**form.fraction_bits, x).bitcast(form.integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast(form.integer)) >> form.fraction_bits
    f = (bits - (exponent << form.fraction_bits)).bitcast(x.type) - 1
    return exponent.to(I32).to(x.type) - is_subnormal.select(x.like(form.fraction_bits), 0), f


def _with_edges_of_log(x: Value, usual: Value) -> Value:
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(usual, special)


def _error_of_product(a: Value, b: ValueLike) -> Value:
    """What `a * b` loses by rounding."""
    return a.intrinsic("fma", b, -(a * b))


def _log_in_two_parts(x: Value) -> tuple[Value, Value]:
    """Of a float64, to 64 bits. As in `Maths.log`, with the errors of the leading terms kept."""
    (n, f), ln2, (third, third_low) = _near_one(x), _FORMATS[64].ln2, _TWO_THIRDS
    inverse = 1 / (divisor := 2 + f)
    s = f * inverse
    s_low = (s.intrinsic("fma", -divisor, f) - s * (2 - divisor + f)) * inverse
    square, cube = s * s, s * s * s
    cube_low = fma(_error_of_product(s, s), s, _error_of_product(square, s))
    series = polynomial(square, [2 / (2 * k + 5) for k in range(10)])
    low = fma(cube, fma(square, series, third_low), _error_of_product(cube, third))
    low = fma(n, ln2[1], fma(cube_low, third, fma(s_low, 2 + 2 * square * (1 + square), low)))
    high = n * ln2[0]
    for term in 2 * s, cube * third:  # Each is smaller than the sum so far, unless that is 0.
        high, low = high + term, low + (high - (high + term) + term)
    return _with_edges_of_log(x, high + low), high - (high + low) + low


class Maths:
    """A `coarse` result has been 16 bits wide on its way, so `exp` may be off by 2e-5."""

    def __init__(self, has_avx512: bool, is_coarse: bool = False) -> None:
        self._has_avx512, self._is_coarse = has_avx512, is_coarse

    def exp(self, x: Value) -> Value:
        """e^r·2^n, with the power in two factors, since its exponent may not fit one float."""
        form = _FORMATS[x.type.bits]
        x = _at_most(x, (form.bias + 2) * math.log(2))
        if self._has_avx512 and x.type.bytes == 64:
            return self._exp_by_scalef(x)
        exponent, _, r = self._reduced(_at_least(x, -2 * form.bias * math.log(2)), 2 * form.bias)
        first = (exponent << (form.fraction_bits - 1)) & -(1 << form.fraction_bits)
        second = (exponent << form.fraction_bits) - first
        return polynomial(r, self._exp_terms(x)) * first.bitcast(x.type) * second.bitcast(x.type)

    def exp_of_negative(self, x: Value) -> Value:
        """For x <= 0. The polynomial is scaled down and the power up, which keeps that normal."""
        if self._has_avx512 and x.type.bytes == 64:
            return self._exp_by_scalef(x)
        form = _FORMATS[x.type.bits]
        headroom = form.fraction_bits + 2
        offset = form.bias + headroom
        exponent, _, r = self._reduced(_at_least(x, -offset * math.log(2)), offset)
        terms = [term * 2.0**-headroom for term in self._exp_terms(x)]
        return polynomial(r, terms) * (exponent << form.fraction_bits).bitcast(x.type)

    def sigmoid(self, x: Value) -> Value:
        e = self.exp_of_negative(-abs(x))
        return (x < 0).select(e, 1) / (1 + e)

    def expm1(self, x: Value) -> Value:
        bounded = _at_least(x, -40)
        return x.eq(0).select(x, (x > 40).select(self.exp(x), self._expm1(bounded)))

    def tanh(self, x: Value) -> Value:
        e = self._expm1(2 * _at_most(abs(x), 20))
        return (e / (e + 2)).intrinsic("copysign", x)

    def erf(self, x: Value) -> Value:
        form, size = _FORMATS[x.type.bits], abs(x)
        near = fma(x, polynomial(x * x, form.erf_near), x)
        tail = self.exp_of_negative(polynomial(_at_most(size, form.erf_is_one) - 1, form.erf_far))
        return (size >= 1).select((1 - tail).intrinsic("copysign", x), near)

    def log(self, x: Value) -> Value:
        """With x = 2^n·(1 + f) and s = f / (2 + f), log(1 + f) = 2·atanh(s) = f - s·(f - R(s²))."""
        form, (n, f) = _FORMATS[x.type.bits], _near_one(x)
        s = f / (2 + f)
        series = polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
        small = fma(s, fma(s * s, series, -f), n * form.ln2[1])
        y = fma(n, form.ln2[0], f + small)
        return _with_edges_of_log(x, y)

    def log1p(self, x: Value) -> Value:
        """The logarithm of the rounded sum, corrected by what the rounding lost."""
        u = 1 + x
        lost = ((u > 0) & (u < math.inf)).select((x - (u - 1)) / u, 0)
        return x.eq(0).select(x, self.log(u) + lost)

    def pow(self, x: Value, y: Value) -> Value:
        """C's: exp(y·log|x|), whose exponent needs more bits than the result has."""
        exp = Maths(self._has_avx512).exp
        if x.type.bits == 32:
            size = exp(y.to(F64) * self.log(abs(x).to(F64))).to(F32)
        else:
            high, low = _log_in_two_parts(abs(x))
            rounded = exp(product := y * high)
            lost = fma(y, low, _error_of_product(y, high))
            is_usual = (abs(product) < 1000) & (rounded < math.inf)
            size = is_usual.select(fma(rounded, lost, rounded), rounded)
        is_whole, half = y.intrinsic("floor").eq(y), y * 0.5
        is_odd = is_whole & half.intrinsic("floor").ne(half)
        size = (abs(x).eq(1) & abs(y).eq(math.inf)).select(1, size)
        signed = is_odd.select(size.intrinsic("copysign", x), size)
        real = ((x < 0) & (x > -math.inf) & ~is_whole).select(math.nan, signed)
        return (y.eq(0) | x.eq(1)).select(1, real)

    def _expm1(self, x: Value) -> Value:
        """For |x| <= 40."""
        form = _FORMATS[x.type.bits]
        exponent, _, r = self._reduced(x, form.bias)
        power = (exponent << form.fraction_bits).bitcast(x.type)
        return fma(power, fma(r * r, polynomial(r, form.expm1), r), power - 1)

    def _reduced(self, x: Value, offset: int) -> tuple[Value, Value, Value]:
        """x = n·ln(2) + r. Gives an integer whose low bits are n + offset, and n and r."""
        form = _FORMATS[x.type.bits]
        rounder = 1.5 * 2.0**form.fraction_bits + offset  # Floats as large as this are whole.
        shifted = fma(x, 1 / math.log(2), rounder)
        n, r = shifted - rounder, x
        for part in [math.log(2)] if self._is_coarse else form.ln2:
            r = fma(n, -part, r)
        return shifted.bitcast(form.integer), n, r

    def _exp_terms(self, x: Value) -> Sequence[float]:
        return _COARSE_EXP if self._is_coarse else _EXP[x.type.bits]

    def _exp_by_scalef(self, x: Value) -> Value:
        """AVX-512 has an instruction for y·2^n."""
        form, function = _FORMATS[x.type.bits], x.function
        _, n, r = self._reduced(x, 0)
        y = polynomial(r, self._exp_terms(x))
        name, mask = ("ps", U16) if y.type.bits == 32 else ("pd", U8)
        rest = function.constant(mask, -1), function.constant(I32, 4)  # All lanes, as rounded.
        callee = f"@llvm.x86.avx512.mask.scalef.{name}.512"
        scaled = function.call(y.type, callee, y, n, y, *rest, pure=True)
        return (x < -(form.bias + form.fraction_bits + 1) * math.log(2)).select(0, scaled)
