"""What a matrix product can absorb: transposes, broadcasts, its siblings and scales."""

from collections.abc import Callable, Iterator

from eqsat._core.egraph.analysis import CONSTANT, SPAN, ProductSpan
from eqsat._core.egraph.rule import Equation, Group, Mark, MatchLimit, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, concat, either_order, fill, having, matmul
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import MatMul, Perm, Ranges
from eqsat._core.ir.ranges import positions, whole

rule = Group("matmul", Stage.ALGEBRA)


@rule
def matmul_of_transpose(op: MatMul, a: Tensor, b: Tensor, p: Perm) -> Iterator[Equation]:
    """The library can transpose an operand. What is left to transpose keeps the last axis."""
    q = untransposed(p)
    ta, tb, widens = op.transpose_a, op.transpose_b, op.widens
    yield equal(apply(op, a.transpose(p), b), matmul(a.transpose(q), b, flipped(ta), tb, widens))
    yield equal(apply(op, a, b.transpose(p)), matmul(a, b.transpose(q), ta, flipped(tb), widens))


@rule
def transpose_of_matmul(op: MatMul, a: Tensor, b: Tensor, p: Perm) -> Equation:
    transposed = matmul(b, a, flipped(op.transpose_b), flipped(op.transpose_a), op.widens)
    return equal(apply(op, a, b).transpose(p), transposed.transpose(after_transpose(p)))


@rule
def matmul_of_broadcast(op: MatMul, a: Tensor, b: Tensor, shape: Shape) -> Iterator[Equation]:
    """A product broadcasts its leading axes by itself."""
    for x, y in (a, apply(op, a.broadcast(shape), b)), (b, apply(op, a, b.broadcast(shape))):
        yield equal(y, apply(op, a, b).broadcast(y.shape), when=same_matrices(x.shape, shape))


@rule(stage=Stage.GROW)
def matmul_of_reshaped_rows(op: MatMul, x: Tensor, shape: Shape, w: Tensor) -> Equation:
    """Against one matrix, it does not matter how the rows are stacked."""
    y = apply(op, x.reshape(shape), w)
    product = apply(op, x, w.reshape(one_matrix(w.shape, x.shape)))
    return equal(y, product.reshape(y.shape), when=same_rows(op, x.shape, shape))


@rule(stage=Stage.GROW)
def matmul_of_reshaped_stack(op: MatMul, a: Tensor, b: Tensor, shape: Shape) -> Iterator[Equation]:
    """Nor how the matrices are, if the other operand is stacked alike."""
    y = apply(op, a.reshape(shape), b)
    product = apply(op, a, b.reshape(restacked(b.shape, shape, a.shape)))
    yield equal(y, product.reshape(y.shape))
    y = apply(op, a, b.reshape(shape))
    product = apply(op, a.reshape(restacked(a.shape, shape, b.shape)), b)
    yield equal(y, product.reshape(y.shape))


@rule(stage=Stage.GROW)
def matmul_siblings(
    op: MatMul, x: Tensor, v: Tensor, w: Tensor, s: ProductSpan, t: ProductSpan
) -> Equation:
    """Each product joins only the next one on its input, or n of them would join in 2ⁿ ways."""
    first, second = having(apply(op, x, v), SPAN, s), having(apply(op, x, w), SPAN, t)
    merged = having(apply(op, x, concat(v, w, columns(op, v.shape))), SPAN, covering(s, t))
    return equal(
        first,
        merged.slice(leading(first.shape)),
        given=second,
        when=[s.last < t.first, same_batch(v.shape, w.shape)],
        at_most=MatchLimit(1, per=(s,), follows_effort=False),
    )


@rule
def matmul_within_sibling(op: MatMul, x: Tensor, v: Tensor, w: Tensor, axis: int) -> Equation:
    merged, second = apply(op, x, concat(v, w, axis)), apply(op, x, w)
    part = merged.slice(trailing(second.shape, merged.shape))
    return equal(second, part, given=merged, when=axis == columns(op, v.shape))


@rule
def bias_within_sibling(
    op: MatMul, x: Tensor, v: Tensor, w: Tensor, a: Tensor, b: Tensor, axis: int
) -> Iterator[Equation]:
    """The biases of merged products merge too."""
    merged, ys = apply(op, x, concat(v, w, axis)), (apply(op, x, v), apply(op, x, w))
    guards = [
        axis == columns(op, v.shape),
        is_bias(a.shape, ys[0].shape),
        is_bias(b.shape, ys[1].shape),
    ]
    for add in either_order("add"):
        first, second = (
            add(y, bias.broadcast(y.shape)) for y, bias in zip(ys, (a, b), strict=True)
        )
        both = add(merged, concat(a, b, last_axis(a.shape)).broadcast(merged.shape))
        yield equal(first, both.slice(leading(first.shape)), given=[merged, second], when=guards)
        part = both.slice(trailing(second.shape, merged.shape))
        yield equal(second, part, given=[merged, first], when=guards)


def scalings(n: Number) -> Iterator[Callable[[Tensor, Shape], Tensor]]:
    yield lambda x, shape: x * fill(n, shape)
    yield lambda x, shape: fill(n, shape) * x
    yield lambda x, shape: x / fill(n, shape)


@rule(Mark.FINITE)
def scale_into_weight(op: MatMul, x: Tensor, w: Tensor, n: Number, s: Shape) -> Iterator[Equation]:
    """The weight is scaled once, when the plan is made."""
    weight, guards = having(w, CONSTANT), [n.dtype == w.dtype, is_moderate(n)]
    for scaled in scalings(n):
        folded = apply(op, x, scaled(w, w.shape))
        yield equal(scaled(apply(op, x, weight), s), folded, when=guards)
        yield equal(apply(op, scaled(x, s), weight), folded, when=guards)


@rule(Mark.FINITE)
def scale_into_bias(
    op: MatMul, x: Tensor, w: Tensor, b: Tensor, n: Number, s: Shape
) -> Iterator[Equation]:
    y, bias = apply(op, x, having(w, CONSTANT)), having(b, CONSTANT)
    for scaled in scalings(n):
        for total in y + bias, bias + y:
            yield equal(scaled(total, s), scaled(y, s) + scaled(b, s), when=is_moderate(n))


@computed
def flipped(transpose: bool) -> bool:
    return not transpose


@computed
def untransposed(p: Perm) -> Perm | None:
    """`p` without its swap of the last two axes, if it sends the last axis to the one before."""
    return (*p[:-2], p[-1], p[-2]) if p[-2] == len(p) - 1 else None


@computed
def after_transpose(p: Perm) -> Perm | None:
    """What `p` does once the last two axes are swapped, if that leaves the last one in place."""
    rows, last = len(p) - 2, len(p) - 1
    return tuple({rows: last, last: rows}.get(a, a) for a in p) if p[-1] == rows else None


@computed
def same_matrices(old: Shape, new: Shape) -> bool:
    return old[-2:] == new[-2:]


@computed
def same_rows(op: MatMul, old: Shape, new: Shape) -> bool:
    return not op.transpose_a and len(old) >= 2 and old[-1] == new[-1]


@computed
def one_matrix(w: Shape, like: Shape) -> Shape | None:
    return (1,) * (len(like) - 2) + w[-2:] if set(w[:-2]) <= {1} else None


@computed
def restacked(other: Shape, old: Shape, new: Shape) -> Shape | None:
    return (*new[:-2], *other[-2:]) if (other[:-2], old[-2:]) == (old[:-2], new[-2:]) else None


@computed
def same_batch(first: Shape, second: Shape) -> bool:
    return first[:-2] == second[:-2]


@computed
def columns(op: MatMul, weight: Shape) -> int:
    """The axis of the second operand that the result keeps."""
    return len(weight) - 1 - op.transpose_b


@computed
def is_bias(shape: Shape, of: Shape) -> bool:
    return shape == (1,) * (len(of) - 1) + of[-1:]


@computed
def last_axis(shape: Shape) -> int:
    return len(shape) - 1


@computed
def covering(s: ProductSpan, t: ProductSpan) -> ProductSpan:
    return ProductSpan(s.first, t.last)


@computed
def leading(part: Shape) -> Ranges:
    return whole(part)


@computed
def trailing(part: Shape, of: Shape) -> Ranges:
    return tuple(positions(size - count, count) for count, size in zip(part, of, strict=True))


@computed
def is_moderate(n: Number) -> bool:
    """A scaled float16 weight could underflow, and an integer division does not distribute."""
    return n.dtype.is_float and n.dtype is not DType.F16 and 2**-16 <= abs(n.value) <= 2**16
