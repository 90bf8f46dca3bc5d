"""Sizes that are not known until a call: polynomials in named dimensions, in one normal form.

A `Size` stands in for an integer wherever a shape holds one, and arithmetic that cancels gives a
plain integer again. `==` compares the forms, so two sizes that differ may still coincide at a call.
An ordering, a truth test or a conversion that does not come out the same for every value raises
`UndecidedError`. So code that was written for known shapes is either right or refuses.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache, reduce
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from eqsat._core.index.proofs import at_least, less
from eqsat._core.support.dag import Interned
from eqsat._core.support.errors import NotModelledError

DEFAULT_SAMPLE = 64
_HUGE = 1 << 40


class UndecidedError(NotModelledError):
    """The answer differs from size to size.

    The question was whether `size` is 0 or more if `is_sign`, and else what its value is.
    """

    def __init__(self, size: int, is_sign: bool = False, message: str = "") -> None:
        super().__init__(message)
        self.size, self.is_sign = size, is_sign

    def __str__(self) -> str:
        return str(self.args[0]) or f"it depends on the value of {self.size!s}"


class Factor(metaclass=Interned):
    """What a polynomial multiplies. A bound `(n, d)` is the fraction `n / d`."""

    key: tuple[int, str]  # Its place among the factors of a term.
    depth = 0
    dimensions: frozenset[Dimension]
    lower_bounds: list[tuple[int, int]]
    upper_bounds: list[tuple[int, int]]
    extremes: tuple[int, ...] = ()  # It lies between these.

    def at(self, value_of: Callable[[Dimension], int]) -> int:
        raise NotImplementedError

    def as_quotient_of(self, other: Factor) -> tuple[int, int] | None:
        """The other as a size, and the integer above 1 that divides it to give this one."""
        return None

    def __repr__(self) -> str:
        return self.key[1]


class Dimension(Factor):
    """An unknown from `least` to `most`. Its `sample` guides choices that are all right.

    Of two that must be equal, the one that is later in `order` gives way.
    """

    def __init__(self, name: str, least: int, most: int | None, sample: int, order: int) -> None:
        self.name, self.least, self.most, self.sample, self.order = name, least, most, sample, order
        self.key, self.dimensions = (order, name), frozenset([self])
        self.lower_bounds = [(least, 1)]
        self.upper_bounds = [] if most is None else [(most, 1)]
        self.extremes = () if most is None else (least, most)

    @property
    def size(self) -> int:
        return _of(self)

    def at(self, value_of: Callable[[Dimension], int]) -> int:
        return value_of(self)

    def allows(self, value: int) -> bool:
        return value >= self.least and (self.most is None or value <= self.most)

    def within(self, least: int, most: int | None) -> int:
        return dimension(self.name, least, most, self.sample, self.order)

    def sampled_at(self, sample: int) -> int:
        return dimension(self.name, self.least, self.most, sample, self.order)


class _Compound(Factor):
    def __init__(self, a: int, b: int, text: str) -> None:
        self.operands = a, b
        inner = [factor for x in (a, b) if isinstance(x, Size) for factor in x.factors]
        self.depth, self.key = 1 + max(factor.depth for factor in inner), (_HUGE, text)
        self.dimensions = dimensions_in(a, b)


class Floor(_Compound):
    """`a // b`, where `b` is above 0."""

    def __init__(self, a: int, b: int) -> None:
        super().__init__(a, b, f"({a} / {b})")
        self.lower_bounds = [(a - b + 1, b), *[(0, 1)] * at_least(a, 0)]
        self.upper_bounds = [(a, b)]

    def at(self, value_of: Callable[[Dimension], int]) -> int:
        a, b = (evaluated(x, value_of) for x in self.operands)
        return 0 if b == 0 else a // b  # What divides by 0 is empty, and its size unused.

    def as_quotient_of(self, other: Factor) -> tuple[int, int] | None:
        if other is self or not isinstance(other, Floor):
            return None
        (a, b), (c, d) = self.operands, other.operands
        times, left = _divided(c * b, a * d)
        return (_of(other), times) if left == 0 and not is_open(b, d, times) and times > 1 else None


class Minimum(_Compound):
    def __init__(self, a: int, b: int) -> None:
        super().__init__(a, b, f"min({a!s}, {b!s})")
        self.lower_bounds, self.upper_bounds, self.extremes = [], [(a, 1), (b, 1)], (a, b)

    def at(self, value_of: Callable[[Dimension], int]) -> int:
        return smaller(*(evaluated(x, value_of) for x in self.operands))


Monomial: TypeAlias = tuple[Factor, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]

if TYPE_CHECKING:
    _Integer = int  # So that a shape is a tuple of integers to the type checker.
else:
    _Integer = object


def _arithmetic(function: Callable[[int, int], Any]) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def method(is_reflected: bool) -> Callable[[Size, Any], Any]:
        def apply(self: Size, other: Any) -> Any:
            if type(other) is not int and type(other) is not Size:
                if isinstance(other, float):
                    raise UndecidedError(self)
                if not isinstance(other, Integral):
                    return NotImplemented
                other = int(other)
            return function(other, self) if is_reflected else function(self, other)

        return apply

    return method(False), method(True)


def _decided(gap: int) -> bool:
    """Whether it is 0 or more."""
    if at_least(gap, 0):
        return True
    if less(gap, 0):
        return False
    raise UndecidedError(gap, is_sign=True)


@lru_cache(1 << 15)
def _sum(a: int, b: int) -> int:
    return _polynomial([*terms_of(a), *terms_of(b)])


@lru_cache(1 << 15)
def _product(a: int, b: int) -> int:
    return _polynomial(
        (tuple(sorted(m + n, key=lambda factor: factor.key)), j * k)
        for m, j in terms_of(a)
        for n, k in terms_of(b)
    )


@lru_cache(1 << 14)
def _floor(a: int, b: int) -> int:
    if b == 0 or not (at_least(b, 0) or less(b, 0)):
        raise UndecidedError(b, is_sign=True)
    if not at_least(b, 0):
        return -a // -b
    if (common := gcd(a, b)) != 1:
        return _divided(a, common)[0] // _divided(b, common)[0]
    whole, rest = _divided(a, b)
    if isinstance(b, int):
        carry = dict(terms_of(rest)).get((), 0) // b
        whole, rest = whole + carry, rest - carry * b
    nonzero = [factor for factor in _content(b)[0] if isinstance(factor, Dimension)]
    for carry in {0, -1, typical(rest) // max(typical(b), 1)}:
        left = rest - carry * b
        if all(at_least(if_positive(x, nonzero), 0) for x in (left, b - 1 - left)):
            return whole + carry
    if rest == -1:
        return whole - 1
    if terms_of(rest)[0][1] < 0:
        return whole - (b - 1 - rest) // b if isinstance(b, int) else whole + _of(Floor(rest, b))
    for (inner, *others), k in (term for term in terms_of(rest) if term[0]):
        if isinstance(inner, Floor) and k == 1 and not others:
            (of, by), added = inner.operands, rest - _of(inner)
            if isinstance(added, int):
                return whole + (of + added * by) // (by * b)
    return whole + _of(Floor(rest, b))


class Size(_Integer, metaclass=Interned):
    """A sum of `terms`, the highest first. In an f-string it has the brackets that it needs."""

    __array_ufunc__ = None

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.factors = frozenset(factor for monomial, _ in terms for factor in monomial)

    __add__, __radd__ = _arithmetic(_sum)
    __sub__, __rsub__ = _arithmetic(lambda a, b: a + b * -1)
    __mul__, __rmul__ = _arithmetic(_product)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b)
    __divmod__, __rdivmod__ = _arithmetic(lambda a, b: (a // b, a % b))
    __ge__, __le__ = _arithmetic(lambda a, b: _decided(a - b))
    __gt__, __lt__ = _arithmetic(lambda a, b: _decided(a - b - 1))

    def __neg__(self) -> int:
        return _product(self, -1)

    def __abs__(self) -> int:
        return -self if at_least(0, self) or not self >= 0 else self

    def __pow__(self, exponent: Any) -> Any:  # type: ignore[override]
        if not (isinstance(exponent, int) and exponent >= 0):
            raise UndecidedError(self)
        return math.prod([self] * exponent)

    def __bool__(self) -> bool:
        return _decided(self - 1) or _decided(-1 - self)

    def _needs_value(self, *_: object) -> NoReturn:
        raise UndecidedError(self)

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __rpow__ = _needs_value
    bit_length = _needs_value

    @cached_property
    def dimensions(self) -> frozenset[Dimension]:
        return frozenset().union(*(factor.dimensions for factor in self.factors))

    @cached_property
    def typical(self) -> int:
        return evaluated(self, lambda dimension: dimension.sample)

    @cached_property
    def magnitude(self) -> int:
        return evaluated(self, lambda _: _HUGE)

    def linear_in(self, factor: Factor) -> tuple[int, int]:
        """As `slope * factor + rest`."""
        return _divided(self, _of(factor))

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __format__(self, _: str) -> str:
        (monomial, k), *others = self.terms
        return f"({self._text})" if others or k != 1 or len(monomial) > 1 else self._text

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, k in self.terms:
            count = [str(abs(k))] * (abs(k) != 1 or not monomial)
            text += f" {'-' if k < 0 else '+'} {' * '.join([*map(repr, monomial), *count])}"
        return text[3:] if text[1] == "+" else f"0{text}"


def dimension(
    name: str,
    least: int = 0,
    most: int | None = None,
    sample: int = DEFAULT_SAMPLE,
    order: int = 0,
) -> int:
    sample = max(sample if most is None else min(sample, most), least)
    return least if least == most else _of(Dimension(name, least, most, sample, order))


def is_open(*sizes: int) -> bool:
    """Whether any of them is not a plain integer."""
    return Size in map(type, sizes)


def dimensions_in(*sizes: int) -> frozenset[Dimension]:
    return frozenset().union(*(size.dimensions for size in sizes if isinstance(size, Size)))


def substituted(size: int, values: Mapping[Dimension, int]) -> int:
    """The values are integers or other sizes. A dimension that has none stays."""
    return evaluated(size, lambda each: values.get(each, each.size))


def if_positive(size: int, dimensions: Iterable[Dimension] | None = None) -> int:
    """The size where those dimensions, or all of its own, are not 0."""
    own = dimensions_in(size) if dimensions is None else dimensions
    return substituted(size, {each: each.within(1, each.most) for each in own if not each.least})


def typical(size: int) -> int:
    """At the samples of its dimensions. It is for prices and for choices that are all right."""
    return size.typical if isinstance(size, Size) else size


def magnitude(size: int) -> int:
    """A key to sort by, under which a size comes before its multiples."""
    return size.magnitude if isinstance(size, Size) else size


def smaller(a: int, b: int) -> int:
    if at_least(b, a) or at_least(a, b):
        return a if at_least(b, a) else b
    return _of(Minimum(*sorted((a, b), key=lambda x: (not is_open(x), str(x)))))


def larger(a: int, b: int) -> int:
    return a + b - smaller(a, b)


def divides(divisor: int, size: int) -> bool:
    """Whether it does for every value of their dimensions."""
    if isinstance(divisor, Size) or isinstance(size, Size):
        return _divided(size, divisor)[1] == 0
    return size % divisor == 0


def gcd(*sizes: int) -> int:
    """A common divisor for every value of their dimensions. Of integers, the greatest."""
    return reduce(_gcd, sizes) if is_open(*sizes) else math.gcd(*sizes)


def terms_of(size: int) -> Terms:
    return size.terms if isinstance(size, Size) else (((), size),) if size else ()


def _of(factor: Factor) -> int:
    return Size((((factor,), 1),))


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> int:
    sums: dict[Monomial, int] = {}
    for monomial, k in terms:
        sums[monomial] = sums.get(monomial, 0) + k
    kept = [term for term in sums.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return sums.get((), 0)
    kept.sort(key=lambda term: (-len(term[0]), [factor.key for factor in term[0]]))
    return Size(tuple(kept))


def evaluated(size: int, value_of: Callable[[Dimension], int]) -> int:
    if not isinstance(size, Size):
        return size
    total = 0
    for monomial, k in size.terms:
        for factor in monomial:
            k = k * factor.at(value_of)
        total = total + k
    return total


@lru_cache(1 << 14)
def _divided(a: int, b: int) -> tuple[int, int]:
    """The quotient and the remainder of long division by the highest term of `b`."""
    (lead, j), whole = terms_of(b)[0], 0
    needed = Counter(lead)
    while fits := [(m, k) for m, k in terms_of(a) if k % j == 0 and needed <= Counter(m)]:
        step = _polynomial([(tuple((Counter(fits[0][0]) - needed).elements()), fits[0][1] // j)])
        whole, a = whole + step, a - step * b
    return whole, a


def _content(size: int) -> tuple[Monomial, int]:
    """What all its terms have in common."""
    shared = reduce(Counter.__and__, (Counter(monomial) for monomial, _ in terms_of(size)))
    return tuple(shared.elements()), math.gcd(*(k for _, k in terms_of(size)))


@lru_cache(1 << 14)
def _gcd(a: int, b: int) -> int:
    if a == 0 or b == 0 or not is_open(a, b):
        return abs(a + b) if 0 in (a, b) else math.gcd(a, b)
    (m, j), (n, k) = contents = _content(a), _content(b)
    shared = (factor for factor in (Counter(m) & Counter(n)).elements() if at_least(_of(factor), 0))
    common = _polynomial([(tuple(shared), math.gcd(j, k))])
    x, y = (_divided(z, _polynomial([own]))[0] for z, own in zip((a, b), contents, strict=True))
    for part, other in (x, y), (-x, y), (y, x), (-y, x):
        if is_open(part) and at_least(part, 0) and divides(part, other):
            return common * part
    return common
