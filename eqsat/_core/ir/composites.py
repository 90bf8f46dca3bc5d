"""Statistics and normalisations in terms of primitives, for every front end.

Each keeps its reduced axes at size 1 and computes in the type of `x`, which callers widen first.
"""

import math
from collections.abc import Sequence

from eqsat._core.index.proofs import at_least
from eqsat._core.ir.builder import (
    apply,
    axes_of,
    broadcast,
    carried_as,
    cast,
    reduce,
    reshape,
    widened,
)
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Broadcast, Map, Reduce, Reshape
from eqsat._core.ir.reductions import MAX, SUM

SHORT_ROW = 128


def count(x: Node, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(x.rank, axes) or range(x.rank))


def total(x: Node, axes: Sequence[int]) -> Node:
    return reduce(SUM, x, axes, keepdims=True)


def mean(x: Node, axes: Sequence[int]) -> Node:
    if x.dtype.is_integer and x.dtype.itemsize < 8:  # Neither the sum nor the count need fit.
        return cast(mean(cast(x, DType.I64), axes), x.dtype)
    return apply("div", total(x, axes), count(x, axes))


def sum_of_squares(x: Node, axes: Sequence[int]) -> Node:
    return total(apply("mul", x, x), axes)


def l1_norm(x: Node, axes: Sequence[int]) -> Node:
    return total(apply("abs", x), axes)


def l2_norm(x: Node, axes: Sequence[int]) -> Node:
    return apply("sqrt", sum_of_squares(x, axes))


def mean_square(x: Node, axes: Sequence[int], correction: float = 0) -> Node:
    terms = count(x, axes) - (int(correction) if correction % 1 == 0 else correction)
    return apply("div", sum_of_squares(x, axes), max(terms, 0))


def centred(x: Node, axes: Sequence[int]) -> Node:
    return apply("sub", x, mean(x, axes))


def variance(x: Node, axes: Sequence[int], correction: float = 0) -> Node:
    """Two passes, because E[x²] - E[x]² cancels. The sum is divided by n - `correction`."""
    return mean_square(centred(x, axes), axes, correction)


def inverse_root(x: Node, epsilon: float) -> Node:
    return apply("reciprocal", apply("sqrt", apply("add", x, epsilon)))


def standardized(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node, Node]:
    """`x` at zero mean and unit variance, then its mean and its inverse standard deviation."""
    centre = mean(x, axes)
    y, scale = rms_normalized(apply("sub", x, centre), axes, epsilon)
    return y, centre, scale


def standardized_by(x: Node, centre: Node, spread: Node, epsilon: float) -> Node:
    """By a mean and a variance that are given, as in a batch norm."""
    return apply("mul", apply("sub", x, centre), inverse_root(spread, epsilon))


def rms_normalized(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node]:
    """`x` at a mean square of 1, and the factor that took it there."""
    scale = inverse_root(mean_square(x, axes), epsilon)
    return apply("mul", x, scale), scale


def affine(x: Node, scale: Node | None, bias: Node | None) -> Node:
    for name, parameter in ("mul", scale), ("add", bias):
        x = apply(name, x, broadcast(carried_as(parameter, x.dtype), x.shape)) if parameter else x
    return x


def moving_average(old: Node, new: Node, weight_of_old: float) -> Node:
    return apply("add", apply("mul", old, weight_of_old), apply("mul", new, 1 - weight_of_old))


def softmax(x: Node, axes: Sequence[int]) -> Node:
    weights = apply("exp", _below_maximum(x, axes))
    # The sum is at least 1 and at most the row's length, so its reciprocal loses nothing.
    return apply("mul", weights, apply("reciprocal", total(weights, axes)))


def log_softmax(x: Node, axes: Sequence[int]) -> Node:
    shifted = _below_maximum(x, axes)
    return apply("sub", shifted, log(total(apply("exp", shifted), axes)))


def log(x: Node) -> Node:
    """A softmax's denominator is 1 plus the rest, and the rest alone may decide its logarithm.

    So the ones are counted apart, in rows too short to be split, where that costs no pass. An open
    row may be one.
    """
    match _without_reshapes(x):
        case Node(Reduce() as op, (Node(Map("exp"), (Node(Map("sub"), (y, top)),)) as terms,)):
            top = _without_reshapes(top.operands[0] if isinstance(top.op, Broadcast) else top)
            is_softmax = (op.kind, top.op, top.operands) == (SUM, Reduce(MAX, op.axes), (y,))
            if is_softmax and not at_least(op.length(y.shape), SHORT_ROW):
                ones = apply("floor", terms := widened(terms))
                others = total(apply("sub", terms, ones), op.axes)
                rest = apply("add", others, apply("sub", total(ones, op.axes), 1))
                logarithm = carried_as(apply("log1p", rest), x.dtype)
                return logarithm if logarithm.shape == x.shape else reshape(logarithm, x.shape)
    return apply("log", x)


def logsumexp(x: Node, axes: Sequence[int]) -> Node:
    top = reduce(MAX, x, axes, keepdims=True)
    # An infinite maximum is the answer, and subtracting it would turn that into NaN.
    shift = apply("where", apply("less", apply("abs", top), math.inf), top, 0)
    return apply("add", apply("log", total(apply("exp", apply("sub", x, shift)), axes)), shift)


def floor_divide(a: Node, b: Node) -> Node:
    """From the remainder, because `a / b` may round up to a whole number. It gives a 0 its sign."""
    left, quotient = apply("fmod", a, b), apply("div", a, b)
    if a.dtype.is_float:
        whole = apply("round", apply("div", apply("sub", a, left), b))
        whole = apply("where", apply("equal", whole, 0), apply("mul", quotient, 0), whole)
        quotient = apply("where", apply("equal", b, 0), quotient, whole)
    return apply(
        "where", apply("equal", apply("mod", a, b), left), quotient, apply("sub", quotient, 1)
    )


def _below_maximum(x: Node, axes: Sequence[int]) -> Node:
    return apply("sub", x, reduce(MAX, x, axes, keepdims=True))


def _without_reshapes(x: Node) -> Node:
    while isinstance(x.op, Reshape):
        (x,) = x.operands
    return x
