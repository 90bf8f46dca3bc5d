"""Elementwise ops move through views, either way.

Fusion reads through views wherever they stand. These rules are for the others: they bring two views
together, or a view and a reduction, or a scale and a matrix product.
"""

from collections.abc import Iterator

from eqsat._core.egraph.rule import Equation, Group, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, Tensors, apply, concat, either_order, fill
from eqsat._core.ir.dtypes import Number, Shape
from eqsat._core.ir.ops import (
    Broadcast,
    Elementwise,
    Map,
    Perm,
    Reshape,
    Roll,
    Rowwise,
    Slice,
    Transpose,
)

rule = Group("elementwise", Stage.GROW)


def before_view(
    op: Elementwise, xs: Tensors, view: Reshape | Transpose | Roll | Slice | Broadcast
) -> Equation:
    alike = [x.shape == xs[0].shape for x in xs[1:]]
    return equal(apply(op, *(apply(view, x) for x in xs)), apply(view, apply(op, *xs)), when=alike)


@rule
def elementwise_before_view(
    op: Elementwise, xs: Tensors, view: Reshape | Transpose | Roll | Slice
) -> Equation:
    """The op keeps its attributes, such as the type of a cast."""
    return before_view(op, xs, view)


@rule(stage=Stage.SIMPLIFY)
def elementwise_before_broadcast(op: Elementwise, xs: Tensors, view: Broadcast) -> Equation:
    return before_view(op, xs, view)


@rule(stage=Stage.ONCE)
def elementwise_after_view(
    op: Elementwise, xs: Tensors, view: Reshape | Transpose | Roll | Slice | Broadcast
) -> Equation:
    return equal(apply(view, apply(op, *xs)), apply(op, *(apply(view, x) for x in xs)))


@rule
def binary_before_reshape(op: Map, x: Tensor, shape: Shape, y: Tensor) -> Iterator[Equation]:
    for f in either_order(op):
        yield equal(f(x.reshape(shape), y), f(x, y.reshape(x.shape)).reshape(shape))


@rule
def binary_before_transpose(op: Map, x: Tensor, p: Perm, y: Tensor) -> Iterator[Equation]:
    for f in either_order(op):
        yield equal(f(x.transpose(p), y), f(x, y.transpose(inverse(p))).transpose(p))


@rule
def number_before_view(
    op: Map, x: Tensor, view: Roll | Slice | Broadcast, n: Number, shape: Shape
) -> Iterator[Equation]:
    for f in either_order(op):
        yield equal(f(apply(view, x), fill(n, shape)), apply(view, f(x, fill(n, x.shape))))


@rule
def elementwise_before_concat(op: Elementwise, xs: Tensors, ys: Tensors, axis: int) -> Equation:
    """The fill of a pad is mapped too: exp(pad(x, 0)) is pad(exp(x), 1)."""
    joined = apply(op, *(concat(x, y, axis) for x, y in zip(xs, ys, strict=True)))
    alike = [x.shape == xs[0].shape for x in xs[1:]]
    return equal(joined, concat(apply(op, *xs), apply(op, *ys), axis), when=alike)


@rule
def number_before_concat(
    op: Map, x: Tensor, y: Tensor, axis: int, n: Number, shape: Shape
) -> Iterator[Equation]:
    for f in either_order(op):
        parts = f(x, fill(n, x.shape)), f(y, fill(n, y.shape))
        yield equal(f(concat(x, y, axis), fill(n, shape)), concat(*parts, axis))


@rule
def elementwise_after_concat(op: Elementwise, xs: Tensors, ys: Tensors, axis: int) -> Equation:
    joined = apply(op, *(concat(x, y, axis) for x, y in zip(xs, ys, strict=True)))
    alike = xs[-1].dtype == ys[-1].dtype
    return equal(concat(apply(op, *xs), apply(op, *ys), axis), joined, when=alike)


@rule
def rowwise_before_view(op: Rowwise, x: Tensor, shape: Shape, p: Perm) -> Iterator[Equation]:
    """A softmax, a norm or an activation that stays whole moves too, if its rows are kept."""
    reshaped, transposed = apply(op, x.reshape(shape)), apply(op, x.transpose(p))
    yield equal(reshaped, apply(op, x).reshape(reshaped.shape), when=same_rows(op, x.shape, shape))
    yield equal(transposed, apply(op, x).transpose(p), when=keeps_rows(op, p))


@rule(stage=Stage.ONCE)
def rowwise_after_view(op: Rowwise, x: Tensor, shape: Shape, p: Perm) -> Iterator[Equation]:
    y = apply(op, x)
    yield equal(
        y.reshape(shape),
        apply(op, x.reshape(with_rows(op, shape, x.shape))),
        when=same_rows(op, y.shape, shape),
    )
    yield equal(y.transpose(p), apply(op, x.transpose(p)), when=keeps_rows(op, p))


@computed
def same_rows(op: Rowwise, old: Shape, new: Shape) -> bool:
    return op.width is None or old[-1:] == new[-1:]


@computed
def keeps_rows(op: Rowwise, p: Perm) -> bool:
    return op.width is None or p[-1] == len(p) - 1


@computed
def with_rows(op: Rowwise, shape: Shape, of: Shape) -> Shape:
    return shape if op.width is None else (*shape[:-1], of[-1])


@computed
def inverse(p: Perm) -> Perm:
    return Transpose(p).inverse.perm
