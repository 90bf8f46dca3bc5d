"""The positions that a slice takes on one axis: Python's `range`, or its like with open sizes."""

import operator
import sys
from dataclasses import dataclass
from typing import NoReturn, cast

from eqsat._core.index.sizes import UndecidedError, is_open, larger, smaller


@dataclass(frozen=True)
class OpenRange:
    """It stands in for a `range`, as a `Size` does for an integer."""

    start: int
    count: int
    step: int

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __bool__(self) -> bool:
        return bool(self.count)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, _: object) -> NoReturn:
        raise UndecidedError(next(filter(is_open, (self.count, self.start, self.step))))


def positions(start: int, count: int, step: int = 1) -> range:
    if count == 1 and is_open(start, step):
        step = 1
    if is_open(start, count, step):
        return cast(range, OpenRange(start, count, step))
    return range(start, start + count * step, step)


def sliced(size: int, start: int | None, stop: int | None, step: int | None) -> range:
    """`range(size)[start:stop:step]`."""
    step = 1 if step is None else operator.index(step)
    if not is_open(size, *(at for at in (start, stop) if at is not None)):
        return range(size)[start:stop:step]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(at: int | None, default: int) -> int:
        if at is None:
            return default
        at = at if is_open(at) else operator.index(at)
        if not is_open(at) and abs(at) >= sys.maxsize:  # No axis is so long.
            return high if at > 0 else low
        return larger(at + size, low) if at < 0 else smaller(at, high)

    first, last = (low, high) if step > 0 else (high, low)
    first, last = clamped(start, first), clamped(stop, last)
    return positions(first, larger(-((first - last) // step), 0), step)


def whole_axis(size: int) -> range:
    return positions(0, size)


def whole(shape: tuple[int, ...]) -> tuple[range, ...]:
    return tuple(map(whole_axis, shape))


def count_of(taken: range) -> int:
    return taken.count if isinstance(taken, OpenRange) else len(taken)


def last_of(taken: range) -> int:
    return taken.start + (count_of(taken) - 1) * taken.step


def part_of(outer: range, inner: range) -> range:
    """The positions of `outer` that `inner` picks."""
    start = outer.start + inner.start * outer.step
    return positions(start, count_of(inner), outer.step * inner.step)
