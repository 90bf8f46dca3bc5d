"""The operands that spell a reshape, a slice or a broadcast in ONNX, for every size at once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import (
    Minimum,
    dimensions_in,
    divides,
    if_positive,
    is_open,
    larger,
    magnitude,
    smaller,
    substituted,
    terms_of,
)
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Ranges
from eqsat._core.ir.ranges import count_of, whole_axis

LAST = 2**63 - 1


class Spelling(NamedTuple):
    """A node that reads one tensor and then vectors of sizes."""

    op_type: str
    vectors: tuple[tuple[int, ...], ...] = ()
    attributes: tuple[tuple[str, int | tuple[int, ...]], ...] = ()


def reshapes(old: Shape, new: Shape, opset: int) -> Iterator[Spelling]:
    """In a `Reshape`, 0 copies the operand's size, and -1 means nothing beside a size of 0."""
    if not is_open(*new):
        yield Spelling("Reshape", (new,))
        return
    copied = tuple(0 if is_open(n) and old[i : i + 1] == (n,) else n for i, n in enumerate(new))
    shapes = [new, copied]
    for axis in (axis for axis, n in enumerate(copied) if is_open(n)):
        if at_least(math.prod(new[:axis] + new[axis + 1 :]), 1):
            shapes += [(*each[:axis], -1, *each[axis + 1 :]) for each in (new, copied)]
    safe = [x for x in dict.fromkeys(shapes) if copies_no_other_size(x, old)]
    if constant := [shape for shape in safe if not is_open(*shape)]:
        yield Spelling("Reshape", (constant[0],))
        return
    yield from (Spelling("Reshape", (shape,)) for shape in safe)
    if opset >= 14 and new not in safe:
        yield Spelling("Reshape", (new,), (("allowzero", 1),))
    for op_type, axes in ("Unsqueeze", _added_axes(old, new)), ("Squeeze", _added_axes(new, old)):
        if axes:
            yield (
                Spelling(op_type, (axes,))
                if opset >= 13
                else Spelling(op_type, (), (("axes", axes),))
            )
    for axis in range(len(old) + 1):
        if new == (math.prod(old[:axis]), math.prod(old[axis:])):
            yield Spelling("Flatten", (), (("axis", axis),))


def copies_no_other_size(shape: Shape, old: Shape) -> bool:
    """A size that turns out to be 0 copies the operand's, which must then be 0 too."""
    return all(
        not is_open(n) or at_least(n, 1) or (axis < len(old) and _is_zero_with(old[axis], n))
        for axis, n in enumerate(shape)
    )


def _is_zero_with(size: int, other: int) -> bool:
    """Whether `size` is 0 wherever `other` is."""
    if at_least(other, 0) and divides(other, size):
        return True
    empty = (each for each in dimensions_in(other) if each.allows(0))
    return at_least(if_positive(other), 1) and all(substituted(size, {x: 0}) == 0 for x in empty)


def _added_axes(short: Shape, long: Shape) -> tuple[int, ...]:
    """Where `long` has the axes of size 1 that `short` lacks, if they differ in nothing else."""
    rest, added = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        else:
            added.append(axis)
    return () if rest or any(long[axis] != 1 for axis in added) else tuple(added)


def broadcasts(old: Shape, new: Shape) -> Iterator[Spelling]:
    """An `Expand` needs only the sizes that grow. `old` may have fewer axes."""
    yield Spelling("Expand", (new,))
    lifted = (1,) * (len(new) - len(old)) + old
    grown = tuple(1 if a == b else b for a, b in zip(lifted, new, strict=True))
    if is_open(*new) and grown != new:
        yield Spelling("Expand", (grown,))
    while is_open(*grown) and grown[0] == 1 and len(old) == len(new):
        grown = grown[1:]
        yield Spelling("Expand", (grown,))


def slices(ranges: Ranges, shape: Shape, opset: int) -> Iterator[Spelling]:
    axes = tuple(a for a, taken in enumerate(ranges) if taken != whole_axis(shape[a])) or (0,)
    bounds = [found for axis in axes if (found := _bounds(ranges[axis], shape[axis]))]
    if len(bounds) < len(axes):
        return
    (starts, ends), steps = zip(*bounds, strict=True), tuple(ranges[axis].step for axis in axes)
    if opset >= 10:
        yield Spelling("Slice", (starts, ends, axes, steps))
    elif set(steps) == {1} and not is_open(*starts, *ends):
        yield Spelling("Slice", (), (("starts", starts), ("ends", ends), ("axes", axes)))


def _bounds(taken: range, size: int) -> tuple[int, int] | None:
    """A start and an end, which are constants if ONNX's clamping makes that right."""
    if is_open(taken.step):
        return None
    if taken.step < 0:
        return _backward_bounds(taken, size)
    starts = (n for n in _constants_for(taken.start, size) if _clamped(n, size) == taken.start)
    ends = (
        n
        for n in (*_constants_for(taken.stop, size), LAST)
        if larger((_clamped(n, size) - taken.start + taken.step - 1) // taken.step, 0)
        == count_of(taken)
    )
    return next(starts, taken.start), next(ends, _unclamped(taken.stop, size))


def _backward_bounds(taken: range, size: int) -> tuple[int, int] | None:
    """An end before the first element must not wrap round."""
    if not is_open(taken.start, taken.stop, size):
        return taken.start, taken.stop if taken.stop >= 0 else -size - 1
    if not (at_least(taken.start, 0) or taken.start == size - 1):
        return None
    start = taken.start if is_open(taken.start - size) else taken.start - size
    if count_of(taken) == taken.start // -taken.step + 1:
        return start, -LAST
    return start, taken.stop if at_least(taken.stop, 0) else taken.stop - size


def _constants_for(position: int, size: int) -> list[int]:
    """What it is in a long axis, counted from the front or from the back."""
    if not is_open(position):
        return [position]
    front, back = magnitude(position), magnitude(position - size)
    is_near = [n for n in (front, back) if abs(n) < 2**31]
    return is_near if dimensions_in(size) else []


def _clamped(bound: int, size: int) -> int:
    return (
        size if bound == LAST else smaller(bound, size) if bound >= 0 else larger(size + bound, 0)
    )


def _unclamped(end: int, size: int) -> int:
    """ONNX takes the smaller of an end and the axis by itself."""
    match terms_of(end):
        case [[[Minimum(operands=(a, b))], 1]] if size in (a, b):
            other = a if b == size else b
            return other if at_least(other, 0) else end
    return end
