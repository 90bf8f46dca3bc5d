"""Ufuncs of NumPy and SciPy that are formulas in our elementwise functions. All take floats."""

import math
from collections.abc import Callable

import ml_dtypes

from eqsat._core.ir import activations, builder
from eqsat._core.ir.builder import apply
from eqsat._core.ir.graph import Node


def sign_bit(x: Node) -> Node:
    """That of a NaN cannot be seen, and counts as clear."""
    return apply("or", apply("less", x, 0), apply("less", apply("reciprocal", x), 0))


def _copy_sign(x: Node, sign: Node) -> Node:
    size = apply("abs", x)
    return apply("where", sign_bit(sign), apply("neg", size), size)


def _is(x: Node, value: float) -> Node:
    return apply("equal", x, value)


def _arctan2(y: Node, x: Node) -> Node:
    rise, run = apply("abs", y), apply("abs", x)
    # The quotient is NaN for two zeros and for two infinities.
    slope = apply("where", apply("equal", rise, run), apply("sign", rise), apply("div", rise, run))
    angle = apply("atan", slope)
    return _copy_sign(apply("where", sign_bit(x), apply("sub", math.pi, angle), angle), y)


def _hypot(a: Node, b: Node) -> Node:
    """No square overflows."""
    a, b = apply("abs", a), apply("abs", b)
    large = apply("max", a, b)
    ratio = apply("where", _is(large, 0), 0, apply("div", apply("min", a, b), large))
    length = apply("mul", large, apply("sqrt", apply("add", apply("mul", ratio, ratio), 1)))
    return apply("where", apply("or", _is(a, math.inf), _is(b, math.inf)), math.inf, length)


def _cbrt(x: Node) -> Node:
    """A step of Newton's makes up for the rounding of the third."""
    size = apply("abs", x)
    root = apply("pow", size, 1 / 3)
    error = apply("div", apply("sub", root, apply("div", size, apply("mul", root, root))), 3)
    return _copy_sign(apply("where", apply("isnan", error), root, apply("sub", root, error)), x)


def fraction(x: Node) -> Node:
    return _copy_sign(apply("where", _is(apply("abs", x), math.inf), 0, apply("fmod", x, 1)), x)


def next_after(x: Node, towards: Node) -> Node:
    """A little over half a unit in the last place, once added, rounds to a whole one."""
    limits = ml_dtypes.finfo(x.dtype.numpy)
    eps, largest = float(limits.eps), float(limits.max)
    wide = builder.widened(x)
    # Scaling keeps that step exact where it would be subnormal.
    is_small = apply("less", apply("abs", wide), float(limits.smallest_normal) / eps**2)
    scale = apply("where", is_small, builder.fill(eps**-2, wide.dtype), 1)
    scaled = apply("mul", wide, scale)
    least = apply("mul", scale, float(limits.smallest_subnormal))
    step = apply("max", apply("mul", apply("abs", scaled), eps / 2 * (1 + eps)), least)
    moved = apply(
        "add", scaled, apply("where", apply("less", x, towards), step, apply("neg", step))
    )
    moved = apply("where", _is(apply("abs", wide), math.inf), largest, apply("div", moved, scale))
    signed = apply("where", _is(wide, 0), moved, _copy_sign(moved, wide))
    stays = apply("or", apply("equal", x, towards), apply("isnan", towards))
    return apply("where", stays, towards, builder.cast(signed, x.dtype))


def _heaviside(x: Node, at_zero: Node) -> Node:
    return apply("where", _is(x, 0), at_zero, apply("max", apply("sign", x), 0))


def _log_add_exp2(a: Node, b: Node) -> Node:
    gap = apply("where", apply("equal", a, b), 0, apply("abs", apply("sub", a, b)))
    rest = apply("div", apply("log1p", apply("pow", 2, apply("neg", gap))), math.log(2))
    return apply("add", apply("max", a, b), rest)


def _times_log(name: str) -> Callable[[Node, Node], Node]:
    def formula(x: Node, y: Node) -> Node:
        is_zero = apply("and", _is(x, 0), apply("not", apply("isnan", y)))
        return apply("where", is_zero, 0, apply("mul", x, apply(name, y)))

    return formula


def _logit(p: Node) -> Node:
    """Near a half the ratio is near 1, and its logarithm would lose the digits."""
    centred = apply("mul", apply("sub", p, 0.5), 2)
    far = apply("log", apply("div", p, apply("sub", 1, p)))
    near = apply("mul", apply("atanh", centred), 2)
    return apply("where", apply("less", apply("abs", centred), 0.4), near, far)


def _entropy(x: Node) -> Node:
    return apply("where", apply("less", x, 0), -math.inf, apply("neg", _times_log("log")(x, x)))


def _erfc(x: Node) -> Node:
    """From 1.5 on, `1 - erf(x)` would cancel, and Laplace's continued fraction converges."""
    square = apply("mul", x, x)
    depth = 44 if x.dtype.itemsize == 8 else 10
    # Its even part, whose numerator and denominator are kept apart to need one division.
    bounded = apply("min", square, 800)
    top, bottom = apply("add", bounded, 2 * depth + 0.5), builder.fill(1, x.dtype)
    for k in range(depth, 0, -1):
        term = apply("mul", apply("add", bounded, 2 * k - 1.5), top)
        top, bottom = apply("sub", term, apply("mul", bottom, k * (k - 0.5))), top
    weight = apply("mul", apply("exp", apply("neg", square)), apply("min", x, 30))
    tail = apply("mul", weight, apply("div", bottom, apply("mul", top, math.sqrt(math.pi))))
    return apply("where", apply("less", x, 1.5), apply("sub", 1, apply("erf", x)), tail)


BY_UFUNC: dict[str, Callable[..., Node]] = {
    "copysign": _copy_sign,
    "arctan2": _arctan2,
    "hypot": _hypot,
    "cbrt": _cbrt,
    "heaviside": _heaviside,
    "logaddexp2": _log_add_exp2,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: apply("mul", x, math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: apply("mul", x, 180 / math.pi)),
    "xlogy": _times_log("log"),
    "xlog1py": _times_log("log1p"),
    "logit": _logit,
    "log_expit": lambda x: apply("neg", activations.softplus(apply("neg", x))),
    "entr": _entropy,
    "erfc": _erfc,
    "ndtr": lambda x: apply("mul", _erfc(apply("mul", x, -math.sqrt(0.5))), 0.5),
}
