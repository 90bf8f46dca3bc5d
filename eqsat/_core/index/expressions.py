"""Integer index expressions, simplified by the ranges of their variables as they are built.

An `Index` is a constant plus multiples of atoms. An atom is a variable, or the quotient, remainder
or clamp of another index. The operand of an atom is never negative, so C's unsigned `/` and `%`
agree with Python's. Every simplification keeps the value; one that is missed costs only fusion.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from eqsat._core.ir.dtypes import Shape
from eqsat._core.support.dag import Interned


@dataclass(frozen=True, eq=False)
class Variable(metaclass=Interned):
    name: str
    size: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.size - 1

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Quotient(metaclass=Interned):
    of: Index
    by: int

    @property
    def bounds(self) -> tuple[int, int]:
        return self.of.low // self.by, self.of.high // self.by

    def redo(self, operand: Any) -> Any:
        return operand // self.by

    def __str__(self) -> str:
        return f"{self.of.grouped} / {self.by}"


@dataclass(frozen=True, eq=False)
class Remainder(metaclass=Interned):
    of: Index
    by: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.by - 1

    def redo(self, operand: Any) -> Any:
        return operand % self.by

    def __str__(self) -> str:
        return f"{self.of.grouped} % {self.by}"


@dataclass(frozen=True, eq=False)
class Clamp(metaclass=Interned):
    of: Index
    bounds: tuple[int, int]

    def redo(self, operand: Any) -> Any:
        if isinstance(operand, Index):
            return operand.clamp(*self.bounds)
        return np.clip(operand, *self.bounds)

    def __str__(self) -> str:
        return f"clamp({self.of}, {self.bounds[0]}, {self.bounds[1]})"


Atom: TypeAlias = Variable | Quotient | Remainder | Clamp
Terms: TypeAlias = tuple[tuple[Atom, int], ...]


@dataclass(frozen=True, eq=False)
class Index(metaclass=Interned):
    """Built with `constant`, `variable` and the operators. It prints as valid C."""

    terms: Terms
    offset: int

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        return total((self, other))

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        terms = tuple((atom, k * factor) for atom, k in self.terms) if factor else ()
        return Index(terms, self.offset * factor)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return _quotient(self, divisor)

    def __mod__(self, divisor: int) -> Index:
        return _remainder(self, divisor)

    def clamp(self, low: int, high: int) -> Index:
        low, high = (min(max(bound, low), high) for bound in (self.low, self.high))
        if low == high:
            return constant(low)
        if (low, high) == (self.low, self.high):
            return self
        if isinstance(inner := self.sole_atom, Clamp):  # The bounds are now within the inner ones.
            return (inner.of + self.offset).clamp(low, high)
        return _of(Clamp(self - self.low, (low - self.low, high - self.low))) + self.low

    @cached_property
    def low(self) -> int:
        return self.offset + sum(k * atom.bounds[k < 0] for atom, k in self.terms)

    @cached_property
    def high(self) -> int:
        return self.offset + sum(k * atom.bounds[k > 0] for atom, k in self.terms)

    @property
    def sole_atom(self) -> Atom | None:
        """The atom of an index that is `atom + offset`."""
        return self.terms[0][0] if len(self.terms) == 1 and self.terms[0][1] == 1 else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms at every depth, with repeats."""
        found: list[Atom] = []
        for atom, _ in self.terms:
            found += [atom] if isinstance(atom, Variable) else [atom, *atom.of.atoms]
        return tuple(found)

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset(atom for atom in self.atoms if isinstance(atom, Variable))

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The size of each variable mentioned, by name."""
        return {atom.name: atom.size for atom in self.atoms if isinstance(atom, Variable)}

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value at integers, or at arrays of them."""
        result = self.offset
        for atom, k in self.terms:
            if isinstance(atom, Variable):
                result = result + k * values[atom.name]
            else:
                result = result + k * atom.redo(atom.of.evaluate(values))
        return result

    def substituted(self, **values: Index) -> Index:
        own = {name: variable(name, size) for name, size in self.sizes.items()}
        return total([ZERO + self.evaluate(own | values)])

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    @property
    def grouped(self) -> str:
        """The text, safe as the left operand of `*`, `/` or `%`."""
        return str(self) if self.sole_atom and not self.offset else f"({self})"

    @cached_property
    def _text(self) -> str:
        parts = [(k, str(atom) if abs(k) == 1 else f"{atom} * {abs(k)}") for atom, k in self.terms]
        if self.offset or not parts:
            parts.append((self.offset, str(abs(self.offset))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if k < 0 else '+'} {part}" for k, part in parts)
        return text[2:] if text[0] == "+" else f"0 {text}"


def constant(value: int) -> Index:
    return Index((), value)


ZERO = constant(0)


def variable(name: str, size: int) -> Index:
    """A variable over `range(size)`."""
    return _of(Variable(name, size)) if size > 1 else ZERO


def total(parts: Iterable[Index]) -> Index:
    multiples: dict[Atom, int] = {}
    offset = 0
    for part in parts:
        offset += part.offset
        for atom, k in part.terms:
            multiples[atom] = multiples.get(atom, 0) + k
    terms = sorted(((a, k) for a, k in multiples.items() if k), key=_largest_first)
    return _rejoined(Index(tuple(terms), offset))


def unravel(index: Index, shape: Shape) -> list[Index]:
    """The coordinates of a flat index that lies within `shape`."""
    return [index // stride % size for stride, size in zip(strides(shape), shape, strict=True)]


def ravel(coordinates: Sequence[Index], shape: Shape) -> Index:
    return total(i * stride for i, stride in zip(coordinates, strides(shape), strict=True))


def strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def factorings(index: Index, multiple: int) -> Iterator[tuple[int, Index, Index]]:
    """`index` as `g * whole + rest`, for each g that divides `multiple` with `0 <= rest < g`."""
    g = multiple
    for _, k in index.terms:
        g = math.gcd(g, k)
        if g == 1:
            return
        whole, rest = _divided(index, g)
        if rest.high < g:
            yield g, whole, rest


def _of(atom: Atom) -> Index:
    return Index(((atom, 1),), 0)


def _largest_first(term: tuple[Atom, int]) -> tuple[int, str]:
    return -abs(term[1]), str(term[0])


def _divided(index: Index, k: int) -> tuple[Index, Index]:
    """`index` as `k * whole + rest`, where the least value of `rest` is in `range(k)`."""
    rest = Index(tuple(term for term in index.terms if term[1] % k), index.offset)
    carry = rest.low // k
    whole = Index(tuple((atom, m // k) for atom, m in index.terms if m % k == 0), carry)
    return whole, rest - carry * k


@lru_cache(1 << 16)
def _quotient(index: Index, k: int) -> Index:
    whole, rest = _divided(index, k)
    if rest.high < k:
        return whole
    for g, multiple, _ in factorings(rest, k):
        return whole + multiple // (k // g)
    match rest.sole_atom:
        case Quotient(of, by):
            return whole + (of + rest.offset * by) // (by * k)
        case Remainder(of, by) if by % k == 0 and not rest.offset:
            return whole + of // k % (by // k)
    return whole + _of(Quotient(rest, k))


@lru_cache(1 << 16)
def _remainder(index: Index, k: int) -> Index:
    _, rest = _divided(index, k)
    if rest.high < k:
        return rest
    for g, multiple, small in factorings(rest, k):
        return multiple % (k // g) * g + small
    match rest.sole_atom:
        case Remainder(of, by) if by == k or (by % k == 0 and not rest.offset):
            return (of + rest.offset) % k
    return _of(Remainder(rest, k))


@lru_cache(1 << 16)
def _rejoined(index: Index) -> Index:
    """Puts digits back together: `k * (e // k) + e % k` is `e`, under a further `%` as well."""
    for atom, scale in index.terms:
        if len(index.terms) == 1 or not isinstance(atom, Remainder):
            continue
        k, upper = atom.by, atom.of // atom.by
        without_lower = (index, _of(atom) * -scale)
        if _contains(index, upper * (scale * k)):
            return total((*without_lower, upper * (-scale * k), atom.of * scale))
        for other, multiple in index.terms:
            if (
                multiple == scale * k
                and isinstance(other, Remainder)
                and _contains(other.of, upper)
            ):
                joined = ((other.of - upper) * k + atom.of) % (k * other.by)
                return total((*without_lower, _of(other) * -multiple, joined * scale))
    return index


def _contains(index: Index, part: Index) -> bool:
    return bool(part.terms) and all(term in index.terms for term in part.terms)
