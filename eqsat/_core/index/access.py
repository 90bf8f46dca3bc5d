"""Accesses: maps from a kernel's domain, rows `r` by columns `c`, to the elements of a buffer.

A *layout* is an access that reaches every element exactly once, so a kernel may store through it.
"""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from eqsat._core.index.expressions import (
    ZERO,
    Atom,
    Clamp,
    Index,
    Quotient,
    Remainder,
    Variable,
    ravel,
    unravel,
    variable,
)
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import divides, magnitude
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Gather, GatherAlong, Reduce, Strided, View, resized

Access: TypeAlias = Index


def rows(layout: Access) -> int:
    return layout.sizes.get("r", 1)


def columns(layout: Access) -> int:
    return layout.sizes.get("c", 1)


def flat(shape: Shape) -> Access:
    """The whole tensor as one row."""
    return variable("c", math.prod(shape))


def in_rows(shape: Shape, column_axes: Collection[int]) -> Access:
    """The layout whose columns run over `column_axes`, and whose rows run over the others."""
    others = tuple(1 if axis in column_axes else size for axis, size in enumerate(shape))
    return _with_columns(unravel(variable("r", math.prod(others)), others), shape, column_axes)


def column_axes(layout: Access, shape: Shape) -> set[int] | None:
    """The axes that the columns run over, if no axis is shared between rows and columns."""
    mentioned = [coordinate.sizes for coordinate in unravel(layout, shape)]
    if any(len(names) > 1 for names in mentioned):
        return None
    return {axis for axis, names in enumerate(mentioned) if "c" in names}


def through_view(view: View, shape: Shape, result: Shape, access: Access) -> Access:
    """Where the view's operand, of `shape`, holds what `access` reads from its `result`."""
    if isinstance(view, Strided):
        return view.flat_source(access)
    return ravel(view.source(unravel(access, result), shape), shape)


def through_reduce(op: Reduce, shape: Shape, access: Access) -> Access:
    """The row of the operand that reduces to the element at `access`, which has no columns."""
    return _with_columns(unravel(access, op.result_shape(shape)), shape, op.axes)


def through_group_reduce(op: Reduce, shape: Shape, access: Access) -> Access:
    """Like `through_reduce`, where each group of columns reads one element and covers its row."""
    c = variable("c", columns(access))
    row = unravel(access, op.result_shape(shape))
    return _with_columns(row, shape, op.axes, c % op.length(shape))


def by_group(access: Access, group: int) -> Access | None:
    """The access with one column for each group, if all the columns of a group read alike."""
    if not divides(group, columns(access)) or Clamp in map(type, access.atoms):
        return None
    count = columns(access) // group
    found = access.substituted(c=variable("c", count) * group + variable("member", group))
    return None if "member" in found.sizes else found


class Fork(NamedTuple):
    """An access into a concat of two: it reads `first` where `side` is 0, and else `second`.

    Both are clamped into their operand, so they are in bounds everywhere and need no mask.
    """

    side: Index
    first: Access
    second: Access
    reads_first: bool
    reads_second: bool


@lru_cache(1 << 14)
def through_concat(axis: int, first: Shape, second: Shape, access: Access) -> Fork:
    n, m = first[axis], second[axis]
    if not (n and m):
        return Fork(ZERO, access, access, n > 0, m > 0)
    at = unravel(access, resized(first, axis, n + m))
    before, i, after = at[:axis], at[axis], at[axis + 1 :]
    return Fork(
        side=i // n,
        first=ravel([*before, i.clamp(0, n - 1), *after], first),
        second=ravel([*before, (i - n).clamp(0, m - 1), *after], second),
        reads_first=not at_least(i.low, n),
        reads_second=not less(i.high, n),
    )


class Table(NamedTuple):
    """The `size` elements that a gather chooses among: `start`, then every `stride`."""

    start: Access
    stride: int
    size: int


class Pick(NamedTuple):
    """An access into a gather: the position is read at `position`, and chooses from `table`."""

    table: Table
    position: Access


def through_gather(op: Gather, shape: Shape, positions: Shape, access: Access) -> Pick:
    outer, size, inner = (
        math.prod(shape[: op.axis]),
        shape[op.axis],
        math.prod(shape[op.axis + 1 :]),
    )
    i, position, k = unravel(access, (outer, math.prod(positions), inner))
    return Pick(Table(i * (size * inner) + k, inner, size), position)


def through_gather_along(op: GatherAlong, shape: Shape, positions: Shape, access: Access) -> Pick:
    at = unravel(access, positions)
    start = ravel([ZERO if axis == op.axis else i for axis, i in enumerate(at)], shape)
    return Pick(Table(start, math.prod(shape[op.axis + 1 :]), shape[op.axis]), access)


def walks_axis(access: Access, shape: Shape, axis: int) -> bool:
    """Whether the columns go along `axis` from its start, one by one, and along no other."""
    at = list(unravel(access, shape))
    is_along = "c" in access.sizes and at.pop(axis) is variable("c", columns(access))
    return is_along and not any("c" in i.sizes for i in at)


def is_layout(access: Access, size: int) -> bool:
    """Whether `access` provably is a layout: the digits of `r` and `c`, in any order."""
    place, digits = 1, []
    for atom, k in reversed(access.terms):
        found = digit(atom)
        if found is None or k != place:
            return False
        digits.append(found)
        place *= found.base
    covered = dict.fromkeys(access.sizes, 1)
    for name, stride, base in sorted(digits, key=lambda d: (d.name, magnitude(d.stride))):
        if covered[name] != stride:
            return False
        covered[name] *= base
    return access.offset == 0 and place == size and covered == access.sizes


class Digit(NamedTuple):
    """The value `name // stride % base`."""

    name: str
    stride: int
    base: int


def digit(atom: Atom | None) -> Digit | None:
    inner, stride = atom, 1
    if isinstance(inner, Remainder) and inner.of.offset == 0:
        inner = inner.of.sole_atom
    if isinstance(inner, Quotient) and inner.of.offset == 0:
        stride = inner.by
        inner = inner.of.sole_atom
    if atom and isinstance(inner, Variable):
        return Digit(inner.name, stride, atom.bounds[1] + 1)
    return None


def _with_columns(
    row: Sequence[Index], shape: Shape, axes: Collection[int], c: Index | None = None
) -> Access:
    """Adds `c` on `axes` to the coordinates of a row, which are 0 there."""
    spanned = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    column = unravel(c or flat(spanned), spanned)
    return ravel([i + j for i, j in zip(row, column, strict=True)], shape)
