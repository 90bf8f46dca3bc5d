"""Identities between concats and the other views. A pad is a concat with a fill."""

from collections.abc import Iterator
from typing import NamedTuple

from eqsat._core.egraph.rule import Equation, Group, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, concat, roll
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Perm, Ranges
from eqsat._core.ir.ranges import count_of, last_of, part_of, positions, whole
from eqsat._core.support.integers import ceil_div

rule = Group("views", Stage.SIMPLIFY)


@rule
def concat_nothing(x: Tensor, empty: Tensor, axis: int) -> Iterator[Equation]:
    yield equal(concat(x, empty, axis), x, when=empty.size == 0)
    yield equal(concat(empty, x, axis), x, when=empty.size == 0)


@rule
def concat_of_transposes(x: Tensor, y: Tensor, p: Perm, axis: int) -> Equation:
    return equal(concat(x.transpose(p), y.transpose(p), axis), concat(x, y, p[axis]).transpose(p))


@rule(stage=Stage.GROW)
def concat_flatten(x: Tensor, y: Tensor, z: Tensor, axis: int) -> Equation:
    """A flat concat nests to the right. The inner one stays, for its other users."""
    return equal(concat(concat(x, y, axis), z, axis), concat(x, concat(y, z, axis), axis))


@rule
def concat_is_roll(x: Tensor, tail: Ranges, head: Ranges, axis: int) -> Equation:
    shift = rotation(x.shape, axis, tail, head)
    return equal(concat(x.slice(tail), x.slice(head), axis), roll(x, axis, shift))


@rule
def concat_of_adjacent_slices(x: Tensor, s: Ranges, t: Ranges, axis: int) -> Equation:
    return equal(concat(x.slice(s), x.slice(t), axis), x.slice(continued(s, t, axis)))


@rule
def slice_within_concat(x: Tensor, y: Tensor, axis: int, s: Ranges) -> Iterator[Equation]:
    taken, cut = concat(x, y, axis).slice(s), shared_out(s, axis, x.shape)
    yield equal(taken, x.slice(cut.first), when=is_empty(cut.second))
    yield equal(taken, y.slice(cut.second), when=is_empty(cut.first))


@rule(stage=Stage.GROW)
def slice_across_concat(x: Tensor, y: Tensor, axis: int, s: Ranges) -> Iterator[Equation]:
    """A backward slice meets the second operand first."""
    taken, cut = concat(x, y, axis).slice(s), shared_out(s, axis, x.shape)
    first, second = x.slice(cut.first), y.slice(cut.second)
    yield equal(taken, concat(first, second, axis), when=s[axis].step > 0)
    yield equal(taken, concat(second, first, axis), when=s[axis].step < 0)


class SliceParts(NamedTuple):
    first: Ranges
    second: Ranges


def _with_range(ranges: Ranges, axis: int, taken: range) -> Ranges:
    return (*ranges[:axis], taken, *ranges[axis + 1 :])


@computed
def shared_out(s: Ranges, axis: int, first: Shape) -> SliceParts:
    """What a slice of a concat takes from each operand."""
    size, taken, total = first[axis], s[axis], count_of(s[axis])
    lowest = taken.start if taken.step > 0 else last_of(taken)
    count = min(max(ceil_div(size - lowest, abs(taken.step)), 0), total)
    low_at, high_at = (0, count) if taken.step > 0 else (total - count, 0)
    low = part_of(taken, positions(low_at, count))
    high = positions(taken.start + high_at * taken.step - size, total - count, taken.step)
    return SliceParts(_with_range(s, axis, low), _with_range(s, axis, high))


@computed
def is_empty(ranges: Ranges) -> bool:
    return 0 in map(count_of, ranges)


@computed
def continued(s: Ranges, t: Ranges, axis: int) -> Ranges | None:
    """The slice that takes `s` and then `t`, if there is one."""
    start, count, more = s[axis].start, count_of(s[axis]), count_of(t[axis])
    step = t[axis].start - start if count == 1 else s[axis].step
    if not step or _with_range(s, axis, positions(start + count * step, more, step)) != t:
        return None
    return _with_range(s, axis, positions(start, count + more, step))


@computed
def rotation(shape: Shape, axis: int, tail: Ranges, head: Ranges) -> int | None:
    """Where the axis was cut, if `head` is all that lies before the cut and `tail` all after it."""
    cut = count_of(head[axis])
    halves = positions(0, cut), positions(cut, shape[axis] - cut)
    parts = (_with_range(whole(shape), axis, half) for half in halves)
    return cut if [head, tail] == list(parts) else None
