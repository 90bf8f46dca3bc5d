"""A gather reads its table from memory. Moved ahead of elementwise work, it needs no such table.

So a cross-entropy picks each row's logit, and never stores the log-probabilities.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from eqsat._core.egraph.rule import Equation, Group, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, Tensors, apply, fill, like
from eqsat._core.index.proofs import at_least
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import Elementwise, Gather, GatherAlong

rule = Group("fusion", Stage.ALGEBRA)

MIN_THINNING = 4  # A gather moves if its table has so many times the elements that it picks.


@rule
def gather_before_elementwise(
    op: Elementwise, xs: Tensors, shape: Shape, pick: Gather | GatherAlong, positions: Tensor
) -> Iterator[Equation]:
    table = apply(op, *xs)
    views: list[Callable[[Tensor], Tensor]] = [lambda x: x, lambda x: x.reshape(shape)]
    for viewed in views:
        y = apply(pick, viewed(table), positions)
        picked = (apply(pick, viewed(x), positions) for x in xs)
        yield equal(y, apply(op, *picked), when=thins(table.size, y.size))


@rule
def gather_of_fill(
    n: Number, shape: Shape, pick: Gather | GatherAlong, positions: Tensor
) -> Equation:
    y = apply(pick, fill(n, shape), positions)
    return equal(y, fill(n, y.shape))


@rule
def gather_of_repeats(
    x: Tensor, shape: Shape, pick: Gather | GatherAlong, positions: Tensor
) -> Equation:
    """Along an axis that a broadcast repeats, every position gives the same."""
    y = apply(pick, x.broadcast(shape), positions)
    return equal(y, x.reshape(thinned(x.shape, pick.axis, y.shape)).broadcast(y.shape))


@rule
def gather_of_flat_repeats(
    x: Tensor, shape: Shape, flat: Shape, pick: Gather, positions: Tensor
) -> Equation:
    """Indexing by several arrays flattens the table. Its repeats are then undone by arithmetic."""
    table, repeats = x.broadcast(shape).reshape(flat), repeats_of(x.shape, shape, flat)
    at = positions.cast(DType.I64)
    at = apply("where", apply("less", at, like(at, 0)), at + table.size, at)
    at = apply("min", apply("max", at, like(at, 0)), like(at, table.size - 1))
    source = apply("fmod", at / repeats.each, like(at, x.size))
    return equal(apply(pick, table, positions), apply(pick, x.reshape(repeats.flat), source))


class Repeats(NamedTuple):
    each: int  # How many times in a row each element stands.
    flat: Shape


@computed
def thins(table: int, picked: int) -> bool:
    return at_least(table, MIN_THINNING * picked)


@computed
def thinned(shape: Shape, axis: int, result: Shape) -> Shape | None:
    ones = (1,) * (len(result) - len(shape) + 1)
    return (*shape[:axis], *ones, *shape[axis + 1 :]) if shape[axis] == 1 else None


@computed
def repeats_of(old: Shape, new: Shape, flat: Shape) -> Repeats | None:
    """None unless the table has one axis, and only leading and trailing axes are repeated."""
    own = [axis for axis, size in enumerate(old) if size != 1]
    first, stop = (own[0], own[-1] + 1) if own else (0, 0)
    if len(flat) != 1 or old == new or old[first:stop] != new[first:stop]:
        return None
    return Repeats(math.prod(new[stop:]), (math.prod(old),))
