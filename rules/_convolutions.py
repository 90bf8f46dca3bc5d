"""What a convolution can absorb, where it stays whole: scales and biases, and so a batch norm.

The new weights are worked out once, when the model is written.
"""

import math
from collections.abc import Iterator

from eqsat._core.egraph.analysis import CONSTANT
from eqsat._core.egraph.rule import Equation, Group, Mark, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, either_order, fill, having, strided
from eqsat._core.ir import strides
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import Convolution, Strided, resized
from eqsat.rules._matmul import is_moderate, scalings

rule = Group("convolutions", Stage.ALGEBRA)


def with_constants(op: Convolution, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return apply(op, x, having(w, CONSTANT), having(b, CONSTANT))


def per_channel(c: Tensor, shape: Shape) -> list[Tensor]:
    """A result of one position and one image has no broadcast."""
    return [having(c, CONSTANT).broadcast(shape), having(c, CONSTANT)]


def as_bias(c: Tensor, b: Tensor) -> Tensor:
    return strided(c, over_channels(c.size, b.size))


@rule(Mark.FINITE)
def bias_into_convolution(
    op: Convolution, x: Tensor, w: Tensor, b: Tensor, c: Tensor, n: Number, s: Shape
) -> Iterator[Equation]:
    y = with_constants(op, x, w, b)
    for f in *either_order("add"), Tensor.__sub__:
        yield equal(f(y, fill(n, s)), apply(op, x, w, f(b, fill(n, b.shape))))
        for term in per_channel(c, s):
            yield equal(f(y, term), apply(op, x, w, f(b, as_bias(c, b))), when=by_channel(c.shape))


@rule(Mark.FINITE)
def channel_scale_into_convolution(
    op: Convolution, x: Tensor, w: Tensor, b: Tensor, c: Tensor, s: Shape
) -> Iterator[Equation]:
    """Each filter takes the scale of the channel that it makes."""
    y, spread = with_constants(op, x, w, b), strided(c, over_filters(c.size, op, w.shape))
    for f in *either_order("mul"), Tensor.__truediv__:
        folded = apply(op, x, f(w, spread), f(b, as_bias(c, b)))
        for factor in per_channel(c, s):
            yield equal(f(y, factor), folded, when=[by_channel(c.shape), has_range(w.dtype)])


@rule(Mark.FINITE)
def scale_into_convolution(
    op: Convolution, x: Tensor, w: Tensor, b: Tensor, n: Number, s: Shape
) -> Iterator[Equation]:
    """One number may also scale the image, since the padding stays 0."""
    for scaled in scalings(n):
        weights = scaled(w, w.shape)
        after, before = (
            scaled(with_constants(op, x, w, b), s),
            with_constants(op, scaled(x, s), w, b),
        )
        yield equal(after, apply(op, x, weights, scaled(b, b.shape)), when=is_moderate(n))
        yield equal(before, apply(op, x, weights, b), when=is_moderate(n))


@computed
def by_channel(shape: Shape) -> bool:
    return set(resized(shape, 1, 1)) == {1}


@computed
def over_channels(count: int, channels: int) -> Strided:
    """Reads one of `count` values for each channel. A single value serves all."""
    return strides.strided(0, [(channels, int(count != 1))], (channels,))


@computed
def over_filters(count: int, op: Convolution, w: Shape) -> Strided:
    """Reads for each weight the value of the channel that it makes."""
    step = int(count != 1)
    if not op.is_transposed:
        return strides.strided(0, [(w[0], step), (math.prod(w[1:]), 0)], w)
    runs = [(op.groups, w[1] * step), (w[0] // op.groups, 0), (w[1], step), (math.prod(w[2:]), 0)]
    return strides.strided(0, runs, w)


@computed
def has_range(dtype: DType) -> bool:
    """A scaled float16 weight could underflow."""
    return dtype is not DType.F16
