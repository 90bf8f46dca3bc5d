"""A matrix product is a sum of a broadcast product. With both spellings, the cost model chooses.

As a sum it fuses with its neighbours, and as a product it goes to the library.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from eqsat._core.egraph.analysis import THIN
from eqsat._core.egraph.rule import Equation, Group, Mark, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, carried_as, having, matmul, widened
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Axes, Cast, MatMul, Perm, Transpose
from eqsat._core.ir.reductions import SUM
from eqsat.rules._reductions import sums_of

rule = Group("matmul", Stage.GROW)


@rule(Mark.FINITE)
def matmul_as_sum(op: MatMul, a: Tensor, b: Tensor) -> Equation:
    """With any other product the library wins, and the e-graph would only grow."""
    y = apply(op, a, b)
    cube = cube_of(op, a.shape, b.shape)
    left, right = (
        widened(x).transpose(side.perm).reshape(side.shape).broadcast(cube.shape)
        for x, side in ((a, cube.left), (b, cube.right))
    )
    total = (left * right).reduce(SUM, cube.depth).reshape(y.shape)
    return equal(having(y, THIN), carried_as(total, y.dtype))


@rule(Mark.FINITE)
def sum_as_matmul(a: Tensor, b: Tensor, shape: Shape, cast: Cast, axes: Axes) -> Iterator[Equation]:
    stacks = stacks_of(a.shape, b.shape, shape, axes)
    left, right = (
        x.transpose(side.perm).reshape(side.shape) for x, side in ((a, stacks.a), (b, stacks.b))
    )
    for y, holds in sums_of(a.broadcast(shape) * b.broadcast(shape), cast, axes):
        product = matmul(left, right, False, False, y.dtype != a.dtype)
        yield equal(y, product.reshape(stacks.y.shape).transpose(stacks.y.perm), when=holds)


class Arrangement(NamedTuple):
    """A transpose and a reshape."""

    perm: Perm
    shape: Shape


class Cube(NamedTuple):
    """All the terms of a product, by row, column and depth."""

    left: Arrangement
    right: Arrangement
    shape: Shape
    depth: Axes


class Stacks(NamedTuple):
    """How the factors become stacks of matrices, and how their product becomes the sum."""

    a: Arrangement
    b: Arrangement
    y: Arrangement


@computed
def cube_of(op: MatMul, a: Shape, b: Shape) -> Cube:
    (m, k, n), rank = op.sides(a, b), len(a)
    kept, swapped = tuple(range(rank)), (*range(rank - 2), rank - 1, rank - 2)
    stack = tuple(q if p == 1 else p for p, q in zip(a[:-2], b[:-2], strict=True))
    return Cube(
        Arrangement(swapped if op.transpose_a else kept, (*a[:-2], m, 1, k)),
        Arrangement(kept if op.transpose_b else swapped, (*b[:-2], 1, n, k)),
        (*stack, m, n, k),
        (rank,),
    )


@computed
def stacks_of(a: Shape, b: Shape, shape: Shape, axes: Axes) -> Stacks | None:
    """None unless both factors vary along what is summed, and each along some axis of its own."""
    shared = [i for i, size in enumerate(shape) if a[i] == b[i] == size]
    batch = [i for i in shared if i not in axes]
    rows, columns = (
        [i for i, size in enumerate(shape) if own[i] == size and i not in shared] for own in (a, b)
    )
    if not (rows and columns) or len(batch + rows + columns) + len(axes) != len(shape):
        return None
    if not set(axes) <= set(shared):
        return None
    stack, m, k, n = (math.prod(shape[i] for i in part) for part in (batch, rows, axes, columns))
    order = (*batch, *rows, *columns, *axes)
    return Stacks(
        Arrangement((*batch, *rows, *axes, *columns), (stack, m, k)),
        Arrangement((*batch, *axes, *columns, *rows), (stack, k, n)),
        Arrangement(
            Transpose(order).inverse.perm, tuple(1 if i in axes else shape[i] for i in order)
        ),
    )
