"""The layouts that a tensor may be stored in.

A kernel can hold a reduction only if it walks that reduction's rows. So the rows spread from each
reduction to the tensors around it, and each of those may be stored by a kernel with such rows.
"""

import math
from collections.abc import Iterator

from eqsat._core.egraph.analysis import IN_ROWS
from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Equation, Group, MatchLimit, Stage, equal, infers
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Property, Tensor, Tensors, apply, having, load, store
from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.expressions import variable
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Broadcast, Concat, Elementwise, Permutation, Reduce, Scan, Slice
from eqsat._core.plan.kernel import Sharing

rule = Group("fusion", Stage.ROWS)

LAYOUTS_PER_VIEW = 8


def stored(x: Tensor, layout: Access) -> Tensor:
    return store(load(x, layout), layout, like=x)


def in_rows(x: Tensor, layout: Access) -> Property:
    return having(x, IN_ROWS, layout)


@rule(stage=Stage.STORE)
def store_flat(x: Tensor) -> Equation:
    return equal(x, stored(x, flat(x.shape)))


@rule(stage=Stage.STORE)
def store_reduction(x: Tensor, op: Reduce) -> Equation:
    y = apply(op, x)
    return equal(y, stored(y, one_per_row(y.shape)))


@rule
def store_in_rows(x: Tensor, a: Access) -> Equation:
    return equal(in_rows(x, a), stored(x, a))


@rule(stage=Stage.INLINE)
def store_where_read(x: Tensor, a: Access) -> Equation:
    """A kernel that reads each element of a tensor once could as well compute it and write it."""
    value = load(x, a)
    return equal(x, store(value, a, like=x), given=value, when=is_row_layout(a, x.shape))


@rule(stage=Stage.INLINE)
def store_by_group(x: Tensor, a: Access, factors: Factors) -> Equation:
    """Likewise if it reads each element once for a group of columns, as it does a group's scale."""
    value = load(x, a)
    return equal(x, store(value, a, like=x, sharing=in_groups(a, x.size, factors)), given=value)


@rule
def rows_of_reduction(x: Tensor, op: Reduce) -> Iterator[Equation]:
    y = apply(op, x)
    yield infers(in_rows(x, rows_of(x.shape, op)), given=y)
    yield infers(in_rows(y, one_per_row(y.shape)), given=y)


@rule
def rows_of_scan(x: Tensor, op: Scan) -> Iterator[Equation]:
    y = apply(op, x)
    yield infers(in_rows(x, rows_along(x.shape, op.axis)), given=y)
    yield infers(in_rows(y, rows_along(x.shape, op.axis)), given=y)


@rule
def rows_through_elementwise(op: Elementwise, xs: Tensors, a: Access) -> Iterator[Equation]:
    y = apply(op, *xs)
    for x in xs:
        yield infers(in_rows(y, a), given=in_rows(x, a))
        yield infers(in_rows(x, a), given=in_rows(y, a))


@rule
def rows_through_reshape(x: Tensor, shape: Shape, a: Access) -> Iterator[Equation]:
    y = x.reshape(shape)
    yield infers(in_rows(y, a), given=in_rows(x, a))
    yield infers(in_rows(x, a), given=in_rows(y, a))


@rule
def rows_through_permutation(x: Tensor, view: Permutation, a: Access) -> Iterator[Equation]:
    y = apply(view, x)
    limit = MatchLimit(LAYOUTS_PER_VIEW, per=(view, x.shape))
    yield infers(
        in_rows(y, through_view(view.inverse, y.shape, x.shape, a)),
        given=in_rows(x, a),
        at_most=limit,
    )
    yield infers(
        in_rows(x, through_view(view, x.shape, y.shape, a)), given=in_rows(y, a), at_most=limit
    )


@rule
def rows_through_broadcast(x: Tensor, view: Broadcast, a: Access) -> Equation:
    """A reduction's result, broadcast back, runs along the columns that it came from."""
    y = apply(view, x)
    return infers(in_rows(y, broadcast_back(a, x.shape, y.shape)), given=in_rows(x, a))


@rule
def rows_through_slice(x: Tensor, view: Slice, a: Access) -> Equation:
    y = apply(view, x)
    return infers(in_rows(y, same_columns(a, x.shape, y.shape)), given=in_rows(x, a))


@rule
def rows_through_concat(op: Concat, xs: Tensors, a: Access) -> Iterator[Equation]:
    y = apply(op, *xs)
    for x in xs:
        yield infers(in_rows(y, same_columns(a, x.shape, y.shape)), given=in_rows(x, a))


through_view = computed(access.through_view)


@computed
def flat(shape: Shape) -> Access | None:
    return None if 0 in shape else access.flat(shape)


@computed
def one_per_row(shape: Shape) -> Access:
    return variable("r", math.prod(shape))


@computed
def rows_of(shape: Shape, op: Reduce) -> Access:
    return access.in_rows(shape, op.axes)


@computed
def rows_along(shape: Shape, axis: int) -> Access:
    return access.in_rows(shape, [axis])


@computed
def is_row_layout(a: Access, shape: Shape) -> bool:
    return access.rows(a) != 1 and access.is_layout(a, math.prod(shape))


@computed
def in_groups(a: Access, size: int, factors: Factors) -> Sharing | None:
    group = access.rows(a) * access.columns(a) // size
    once = access.by_group(a, group) if group in factors.groups and len(a.sizes) == 2 else None
    return Sharing(columns=group) if once and access.is_layout(once, size) else None


@computed
def same_columns(a: Access, old: Shape, new: Shape) -> Access | None:
    axes = access.column_axes(a, old)
    return None if axes is None else access.in_rows(new, axes)


@computed
def broadcast_back(a: Access, old: Shape, new: Shape) -> Access | None:
    axes = access.column_axes(a, old)
    grown = {axis for axis, size in enumerate(old) if size != new[axis]}
    return None if axes is None else access.in_rows(new, axes | grown)
