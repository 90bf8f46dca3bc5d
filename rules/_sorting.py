"""A sort that is read only at one end is a top-k, and one sort can serve values and positions."""

from typing import NamedTuple

from eqsat._core.egraph.rule import Equation, Group, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, like, op_term
from eqsat._core.index.proofs import at_least, less
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import GatherAlong, Ranges, Sort
from eqsat._core.ir.ranges import count_of, last_of, positions, whole
from eqsat.rules._matmul import last_axis

rule = Group("reductions", Stage.ALGEBRA)


def sort(x: Tensor, count: int, descending: bool, finds_position: bool) -> Tensor:
    return op_term(Sort, [count, descending, finds_position], x)


@rule
def sort_by_positions(x: Tensor, count: int, descending: bool) -> Equation:
    order = sort(x, count, descending, True)
    picked = op_term(GatherAlong, [last_axis(x.shape)], x, order)
    return equal(sort(x, count, descending, False), picked, given=order)


@rule
def head_of_sort(x: Tensor, op: Sort, ranges: Ranges) -> Equation:
    fewer = sort(x, needed(op, ranges), op.descending, op.finds_position)
    return equal(apply(op, x).slice(ranges), fewer.slice(ranges))


@rule
def tail_of_sort(x: Tensor, op: Sort, ranges: Ranges) -> list[Equation]:
    """Read backwards, a stable sort is the opposite sort of the reversed row."""
    tail = tail_of(op, x.shape, ranges)
    opposite = sort(x.slice(tail.reversed), tail.length, tail.descending, op.finds_position)
    y, found = apply(op, x).slice(ranges), opposite.slice(tail.ranges)
    return [
        equal(y, found, when=tail.finds_values),
        equal(y, like(found, x.shape[-1] - 1) - found, when=op.finds_position),
    ]


class Tail(NamedTuple):
    reversed: Ranges  # They reverse each row of the operand.
    length: int
    descending: bool
    finds_values: bool
    ranges: Ranges  # Into the opposite sort.


@computed
def needed(op: Sort, ranges: Ranges) -> int | None:
    """How many of the first values the slice reaches, if that is fewer than are sorted."""
    taken = ranges[-1]
    count = (last_of(taken) if taken.step > 0 else taken.start) + 1
    return count if at_least(count_of(taken), 1) and less(count, op.count) else None


@computed
def tail_of(op: Sort, shape: Shape, ranges: Ranges) -> Tail | None:
    """None unless the slice lies in the second half of a whole sort."""
    taken, last = ranges[-1], shape[-1] - 1
    mirrored = (*ranges[:-1], positions(last - taken.start, count_of(taken), -taken.step))
    count = (last - taken.start if taken.step > 0 else last - last_of(taken)) + 1
    if op.count != shape[-1] or not (at_least(count_of(taken), 1) and at_least(last, 2 * count)):
        return None
    backwards = (*whole(shape[:-1]), positions(last, shape[-1], -1))
    return Tail(backwards, count, not op.descending, not op.finds_position, mirrored)
