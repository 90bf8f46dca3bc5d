"""Integer index expressions, simplified by the ranges of their variables as they are built.

An `Index` is a constant plus multiples of atoms. An atom is a variable, or the quotient, remainder
or clamp of another index. The operand of an atom is never negative, so C's unsigned `/` and `%`
agree with Python's. Every simplification keeps the value; one that is missed costs only fusion.
Any of the integers may be an open size, and then only what is provable is used.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import Size, divides, gcd, larger, magnitude, smaller
from eqsat._core.ir.dtypes import Shape
from eqsat._core.support.dag import Interned


class _Atom(metaclass=Interned):
    bounds: tuple[int, int]  # Its least and its greatest value.
    text: str

    def __repr__(self) -> str:
        return self.text


class Variable(_Atom):
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        self.bounds, self.text = (0, size - 1), name


class Quotient(_Atom):
    __match_args__ = ("of", "by")

    def __init__(self, of: Index, by: int) -> None:
        self.of, self.by = of, by
        self.bounds, self.text = (of.low // by, of.high // by), f"{of.grouped} / {by}"

    def redo(self, operand: Any) -> Any:
        return operand // self.by


class Remainder(_Atom):
    __match_args__ = ("of", "by")

    def __init__(self, of: Index, by: int) -> None:
        self.of, self.by = of, by
        self.bounds, self.text = (0, by - 1), f"{of.grouped} % {by}"

    def redo(self, operand: Any) -> Any:
        return operand % self.by


class Clamp(_Atom):
    def __init__(self, of: Index, bounds: tuple[int, int]) -> None:
        self.of = of
        self.bounds, self.text = bounds, f"clamp({of}, {bounds[0]}, {bounds[1]})"

    def redo(self, operand: Any) -> Any:
        if isinstance(operand, Index):
            return operand.clamp(*self.bounds)
        return np.minimum(np.maximum(operand, self.bounds[0]), self.bounds[1])


Atom: TypeAlias = Variable | Quotient | Remainder | Clamp
Terms: TypeAlias = tuple[tuple[Atom, int], ...]


class Index(metaclass=Interned):
    """Built with `constant`, `variable` and the operators. It prints as valid C."""

    def __init__(self, terms: Terms, offset: int) -> None:
        low = high = offset
        for atom, k in terms:
            falls = k < 0 if type(k) is int else _is_negative(k)
            low += k * atom.bounds[falls]
            high += k * atom.bounds[not falls]
        self.terms, self.offset, self.low, self.high = terms, offset, low, high

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            return weighted(((self, 1), (other, 1)))
        return self if other == 0 else Index(self.terms, self.offset + other)

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return weighted(((self, 1), (other, -1))) if isinstance(other, Index) else self + -other

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        terms = tuple([(atom, k * factor) for atom, k in self.terms]) if factor != 0 else ()
        return Index(terms, self.offset * factor)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        return ZERO if self.is_within(divisor) else _quotient(self, divisor)

    def __mod__(self, divisor: int) -> Index:
        if divisor == 1:
            return ZERO
        return self if self.is_within(divisor) else _remainder(self, divisor)

    def is_within(self, stop: int) -> bool:
        return less(self.high, stop) and at_least(self.low, 0)

    def clamp(self, low: int, high: int) -> Index:
        if at_least(self.low, low) and at_least(high, self.high):
            return self
        if at_least(low, self.high) or at_least(self.low, high):
            return constant(low if at_least(low, self.high) else high)
        low, high = smaller(larger(self.low, low), high), smaller(larger(self.high, low), high)
        if isinstance(inner := self.sole_atom, Clamp):  # The bounds are now within the inner ones.
            return (inner.of + self.offset).clamp(low, high)
        return _of(Clamp(self - self.low, (low - self.low, high - self.low)), self.low)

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
        return str(self) if self.sole_atom and self.offset == 0 else f"({self})"

    @cached_property
    def _text(self) -> str:
        parts = [
            (_is_negative(k), x.text if abs(k) == 1 else f"{x.text} * {abs(k)}")
            for x, k in self.terms
        ]
        if self.offset != 0 or not parts:
            falls = magnitude(self.offset) < 0
            parts.append((falls, f"{-self.offset if falls else self.offset}"))
        parts.sort(key=lambda part: part[0])
        text = " ".join(f"{'-' if falls else '+'} {part}" for falls, part in parts)
        return text[2:] if text[0] == "+" else f"0 {text}"


def constant(value: int) -> Index:
    return Index((), value)


ZERO = constant(0)


def variable(name: str, size: int) -> Index:
    """A variable over `range(size)`."""
    return _of(Variable(name, size)) if isinstance(size, Size) or size > 1 else ZERO


def total(parts: Iterable[Index]) -> Index:
    return weighted(zip(parts, itertools.repeat(1)))


def weighted(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """The sum of each index times its weight."""
    multiples: dict[Atom, int] = {}
    for part, weight in parts:
        offset += part.offset * weight
        for atom, k in part.terms:
            multiples[atom] = multiples.get(atom, 0) + k * weight
    terms = [term for term in multiples.items() if term[1] != 0]
    if len(terms) < 2:
        return Index(tuple(terms), offset)
    index = Index(tuple(sorted(terms, key=_largest_first)), offset)
    return _rejoined(index) if Remainder in map(type, multiples) else index


def unravel(index: Index, shape: Shape) -> list[Index]:
    """The coordinates of a flat index that lies within `shape`."""
    return [index // stride % size for stride, size in zip(strides(shape), shape, strict=True)]


def ravel(coordinates: Sequence[Index], shape: Shape) -> Index:
    return weighted(zip(coordinates, strides(shape), strict=True))


@lru_cache(1 << 12)
def strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def factorings(index: Index, multiple: int) -> Iterator[tuple[int, Index, Index]]:
    """`index` as `g * whole + rest`, for each g that divides `multiple` with `0 <= rest < g`."""
    g = multiple
    for _, k in index.terms:
        g = gcd(g, k)
        if g == 1:
            return
        carry, rest = _divided(index, g)
        if less(rest.high, g):
            yield g, _multiples(index, g, carry), rest


def _of(atom: Atom, offset: int = 0) -> Index:
    return Index(((atom, 1),), offset)


def _largest_first(term: tuple[Atom, int]) -> tuple[int, str]:
    return -abs(magnitude(term[1])), term[0].text


def _is_negative(k: int) -> bool:
    """An open multiple may be 0 too, which suits either answer."""
    return not at_least(k, 0) and k <= 0


def _divided(index: Index, k: int) -> tuple[int, Index]:
    """The terms that `k` does not divide, as `k * carry + rest`, with `rest.low` in `range(k)`."""
    terms, low = [], index.offset
    for atom, m in index.terms:
        if not divides(k, m):
            terms.append((atom, m))
            low += m * atom.bounds[_is_negative(m)]
    carry = low // k
    return carry, Index(tuple(terms), index.offset - carry * k)


def _multiples(index: Index, k: int, carry: int) -> Index:
    """The terms that `k` divides, divided by it, and `carry`."""
    return Index(tuple([(atom, m // k) for atom, m in index.terms if divides(k, m)]), carry)


@lru_cache(1 << 16)
def _quotient(index: Index, k: int) -> Index:
    carry, rest = _divided(index, k)
    whole = _multiples(index, k, carry)
    if less(rest.high, k):
        return whole
    for g, multiple, _ in factorings(rest, k):
        return whole + multiple // (k // g)
    match rest.sole_atom:
        case Quotient(of, by):
            return whole + (of + rest.offset * by) // (by * k)
        case Remainder(of, by) if divides(k, by) and rest.offset == 0:
            return whole + of // k % (by // k)
    return whole + _of(Quotient(rest, k))


@lru_cache(1 << 16)
def _remainder(index: Index, k: int) -> Index:
    _, rest = _divided(index, k)
    if less(rest.high, k):
        return rest
    for g, multiple, small in factorings(rest, k):
        return weighted(((multiple % (k // g), g), (small, 1)))
    match rest.sole_atom:
        case Remainder(of, by) if by == k or (divides(k, by) and rest.offset == 0):
            return (of + rest.offset) % k
    return _of(Remainder(rest, k))


@lru_cache(1 << 16)
def _rejoined(index: Index) -> Index:
    """Puts digits back together: `k * (e // k) + e % k` is `e`, under a further `%` as well."""
    for atom, scale in index.terms:
        if not isinstance(atom, Remainder):
            continue
        k, upper = atom.by, atom.of // atom.by
        if _contains(index, upper, scale * k):
            digits = (_of(atom), -scale), (upper, -scale * k)
            return weighted(((index, 1), *digits, (atom.of, scale)))
        for other, multiple in index.terms:
            if (
                multiple == scale * k
                and isinstance(other, Remainder)
                and _contains(other.of, upper)
            ):
                joined = ((other.of - upper) * k + atom.of) % (k * other.by)
                digits = (_of(atom), -scale), (_of(other), -multiple)
                return weighted(((index, 1), *digits, (joined, scale)))
    return index


def _contains(index: Index, part: Index, times: int = 1) -> bool:
    return bool(part.terms) and all((atom, k * times) in index.terms for atom, k in part.terms)
