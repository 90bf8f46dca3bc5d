"""Activation functions in terms of primitives, for every front end.

Each computes in the type of `x`, which callers widen first.
"""

import math

from eqsat._core.ir.builder import apply
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Fill

SELU_ALPHA, SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875  # As float32s.


def if_negative(x: Node, value: Node) -> Node:
    return apply("where", apply("less", x, 0), value, x)


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else apply("mul", x, factor)


def leaky_relu(x: Node, slope: float = 0.01) -> Node:
    return if_negative(x, apply("mul", x, slope))


def thresholded_relu(x: Node, threshold: float) -> Node:
    return apply("where", apply("less", threshold, x), x, 0)


def elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    """With the scales it is SELU or CELU."""
    return scaled(if_negative(x, scaled(apply("expm1", scaled(x, input_scale)), alpha)), scale)


def celu(x: Node, alpha: float) -> Node:
    return elu(x, alpha, input_scale=1 / alpha if alpha else math.inf)


def hard_sigmoid(x: Node, slope: float = 1 / 6, offset: float = 0.5) -> Node:
    return apply("max", apply("min", apply("add", apply("mul", x, slope), offset), 1), 0)


def hard_swish(x: Node, slope: float = 1 / 6) -> Node:
    return apply("mul", x, hard_sigmoid(x, slope))


def silu(x: Node, beta: float = 1) -> Node:
    return apply("mul", x, apply("sigmoid", scaled(x, beta)))


def softsign(x: Node) -> Node:
    return apply("div", x, apply("add", apply("abs", x), 1))


def softplus(x: Node) -> Node:
    """Written so that a large `x` does not overflow."""
    return apply("add", apply("relu", x), _log1p_exp_minus(apply("abs", x)))


def log_add_exp(a: Node, b: Node) -> Node:
    for x, other in (a, b), (b, a):
        if isinstance(other.op, Fill) and not other.op.value.value and not other.rank:
            return softplus(x)
    gap = apply("where", apply("equal", a, b), 0, apply("abs", apply("sub", a, b)))
    return apply("add", apply("max", a, b), _log1p_exp_minus(gap))


def mish(x: Node) -> Node:
    return apply("mul", x, apply("tanh", softplus(x)))


def gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "tanh":
        cubic = apply("add", x, apply("mul", apply("mul", apply("mul", x, x), x), 0.044715))
        step = apply("tanh", apply("mul", cubic, math.sqrt(2 / math.pi)))
    else:
        step = apply("erf", apply("mul", x, math.sqrt(0.5)))
    return apply("mul", apply("mul", x, 0.5), apply("add", step, 1))


def _log1p_exp_minus(x: Node) -> Node:
    return apply("log1p", apply("exp", apply("neg", x)))
