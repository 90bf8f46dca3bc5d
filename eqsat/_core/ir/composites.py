"""Statistics and normalisations in terms of primitives.

Each keeps its reduced axes at size 1 and computes in the type of `x`, which callers widen first.
"""

import math
from collections.abc import Sequence

from eqsat._core.ir.builder import apply, axes_of, carried_as, cast, reduce, widened
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Broadcast, Map, Reduce
from eqsat._core.ir.reductions import MAX, SUM

SHORT_ROW = 128


def total(x: Node, axes: Sequence[int]) -> Node:
    return reduce(SUM, x, axes, keepdims=True)


def mean(x: Node, axes: Sequence[int]) -> Node:
    if x.dtype.is_integer and x.dtype.itemsize < 8:  # Neither the sum nor the count need fit.
        return cast(mean(cast(x, DType.I64), axes), x.dtype)
    count = math.prod(x.shape[axis] for axis in axes_of(x.rank, axes) or range(x.rank))
    return apply("div", total(x, axes), count)


def mean_square(x: Node, axes: Sequence[int]) -> Node:
    return mean(apply("mul", x, x), axes)


def centred(x: Node, axes: Sequence[int]) -> Node:
    return apply("sub", x, mean(x, axes))


def variance(x: Node, axes: Sequence[int]) -> Node:
    """Two passes, because E[x²] - E[x]² cancels."""
    return mean_square(centred(x, axes), axes)


def inverse_root(x: Node, epsilon: float) -> Node:
    return apply("reciprocal", apply("sqrt", apply("add", x, epsilon)))


def standardized(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node, Node]:
    """`x` at zero mean and unit variance, then its mean and its inverse standard deviation."""
    centre = mean(x, axes)
    deviation = apply("sub", x, centre)
    scale = inverse_root(mean_square(deviation, axes), epsilon)
    return apply("mul", deviation, scale), centre, scale


def softmax(x: Node, axes: Sequence[int]) -> Node:
    weights = apply("exp", _below_maximum(x, axes))
    # The sum is at least 1 and at most the row's length, so its reciprocal loses nothing.
    return apply("mul", weights, apply("reciprocal", total(weights, axes)))


def log_softmax(x: Node, axes: Sequence[int]) -> Node:
    shifted = _below_maximum(x, axes)
    return apply("sub", shifted, log(total(apply("exp", shifted), axes)))


def log(x: Node) -> Node:
    """A softmax's denominator is 1 plus the rest, and the rest alone may decide its logarithm.

    So the ones are counted apart, in rows too short to be split, where that costs no pass.
    """
    match x:
        case Node(Reduce(kind, axes) as op, (Node(Map("exp"), (Node(Map("sub"), (y, top)),)),)):
            top = top.operands[0] if isinstance(top.op, Broadcast) else top
            is_softmax = (kind, top.op, top.operands) == (SUM, Reduce(MAX, axes), (y,))
            if is_softmax and op.length(y.shape) < SHORT_ROW:
                ones = apply("floor", terms := widened(x.operands[0]))
                others = total(apply("sub", terms, ones), axes)
                rest = apply("add", others, apply("sub", total(ones, axes), 1))
                return carried_as(apply("log1p", rest), x.dtype)
    return apply("log", x)


def logsumexp(x: Node, axes: Sequence[int]) -> Node:
    top = reduce(MAX, x, axes, keepdims=True)
    # An infinite maximum is the answer, and subtracting it would turn that into NaN.
    shift = apply("where", apply("less", apply("abs", top), math.inf), top, 0)
    return apply("add", apply("log", total(apply("exp", apply("sub", x, shift)), axes)), shift)


def _below_maximum(x: Node, axes: Sequence[int]) -> Node:
    return apply("sub", x, reduce(MAX, x, axes, keepdims=True))
