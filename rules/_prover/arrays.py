"""Stand-ins for what has any length: a shape of any rank, and an array of integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Strided
from eqsat.rules._prover.integers import (
    assume_at_least,
    assume_equal,
    inside,
    normal,
    text,
    unknown,
    unravel,
)
from eqsat.rules._prover.paths import NeedsValue, Unsupported, choose, current

_EQUAL_ARRAYS = object()


class Partial:
    """It refuses whatever it does not model, so that no outcome of a test goes unexplored."""

    REFUSAL: tuple[type[Unsupported], str]

    def _refuse(self, *_: object) -> NoReturn:
        raise self.REFUSAL[0](self.REFUSAL[1])

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else self._refuse()

    __eq__ = __hash__ = __str__ = _refuse


class AnyShape(Sequence[int]):
    """Only its product is known. Its rank is not chosen until its axes are looked at."""

    def __init__(self, size: int, draw: Callable[[], Shape]) -> None:
        self.size, self._draw, self._key = size, draw, object()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return tuple

    @property
    def _axes(self) -> Shape:
        if self._key not in (notes := current().notes):
            notes[self._key] = self._draw()
            assume_equal(self.size, math.prod(notes[self._key]))
        return tuple(map(normal, notes[self._key]))

    @property
    def so_far(self) -> Shape:
        """Its axes if they have been chosen, and else one axis."""
        return self._axes if self._key in current().notes else (self.size,)

    def __len__(self) -> int:
        return len(self._axes)

    def __getitem__(self, at: Any) -> Any:
        return self._axes[at]

    def __iter__(self) -> Any:
        return iter(self._axes)

    def __eq__(self, other: object) -> bool:
        return self is other or self._axes == other

    def __hash__(self) -> int:
        return hash(self._axes)


def sizes_in(shape: Iterable[int]) -> Iterable[int]:
    """For what holds of each size, or of their product, at any rank."""
    return shape.so_far if type(shape) is AnyShape else shape


def size_of(shape: Iterable[int], start: int = 1) -> int:
    return math.prod(sizes_in(shape), start=start)


class _Scalar(Partial):
    REFUSAL = NeedsValue, "its Python needs the values of a constant"

    def __init__(self, value: int) -> None:
        self.item = lambda: value


class AnyArray(Partial):
    """An array of integers, as a function of the flat position. No integer overflows."""

    REFUSAL = _Scalar.REFUSAL

    def __init__(self, at: Callable[[int], int], shape: Shape, *bounds: int) -> None:
        self._at, self.shape, self._bounds = at, shape, bounds

    @property
    def size(self) -> int:
        return size_of(self.shape)

    def item(self, position: int) -> int:
        """Arrays that were found equal are so at this position too."""
        if inside(position, self.size) is not True:
            self._refuse()
        value = self._at(position)
        for a, b in current().notes.get(_EQUAL_ARRAYS, ()):
            if inside(position, a.size) is True:
                assume_equal(a._at(position), b._at(position))
        return normal(value)

    def reshape(self, size: object) -> AnyArray:
        is_flat = type(size) is int and size == -1
        return AnyArray(self._at, (self.size,), *self._bounds) if is_flat else self._refuse()

    def astype(self, dtype: object) -> AnyArray:
        return self if dtype is np.int64 else self._refuse()

    def min(self) -> _Scalar:
        return _Scalar(self._bounds[0]) if self._bounds else self._refuse()

    def max(self) -> _Scalar:
        return _Scalar(self._bounds[1]) if self._bounds else self._refuse()

    def _each(self, function: Callable[[int, int], int], other: Any) -> AnyArray:
        if type(other) is AnyArray and other.shape is self.shape:
            return AnyArray(lambda i: function(self._at(i), other._at(i)), self.shape)
        if not isinstance(other, int):
            self._refuse()
        return AnyArray(lambda i: function(self._at(i), other), self.shape)

    def __add__(self, other: Any) -> AnyArray:
        return self._each(operator.add, other)

    def __mul__(self, other: Any) -> AnyArray:
        return self._each(operator.mul, other)

    def __lt__(self, other: Any) -> AnyArray:
        return self._each(operator.lt, other)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> bool:
        if function is not np.array_equal or options or {*map(type, arguments)} != {AnyArray}:
            self._refuse()
        if are_equal := arguments[0].shape == arguments[1].shape and choose([True, False]):
            notes = current().notes
            notes[_EQUAL_ARRAYS] = (*notes.get(_EQUAL_ARRAYS, ()), arguments)
        return bool(are_equal)

    __array__ = __bool__ = __len__ = __getitem__ = Partial._refuse


def any_array(shape: Shape) -> AnyArray:
    """Its least and greatest values are any bounds that hold."""
    low, high, own = unknown(), unknown(), object()

    def at(position: int) -> int:
        earlier = current().notes.get(own, ())
        for other, value in earlier:
            if text(other) == text(position):
                return normal(value)
        current().notes[own] = (*earlier, (position, value := unknown()))
        assume_at_least(value - low, 0)
        assume_at_least(high - value, 0)
        return value

    return AnyArray(at, shape, low, high)


def read_by(view: Strided, flat: int) -> int:
    """Where a strided view reads its operand."""
    digits = unravel(flat, [count for count, _ in view.runs])
    return view.start + sum(i * stride for i, (_, stride) in zip(digits, view.runs, strict=True))


def positions_of(view: Strided) -> AnyArray:
    if size_of(view.shape) != math.prod(count for count, _ in view.runs):
        raise ValueError("the runs do not fill the shape")
    return AnyArray(lambda flat: read_by(view, flat), view.shape)
