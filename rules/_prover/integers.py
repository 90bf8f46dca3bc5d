"""Integers that are not known. Code that was written for `int` runs on them, and its tests fork.

Each is a polynomial, so that most index arithmetic cancels before z3 is asked. Its atoms are terms
in SMT-LIB: unknowns, quotients, and values of unknown functions.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast

from eqsat.rules._prover.paths import (
    Formula,
    NeedsValue,
    all_of,
    assume,
    current,
    decide,
    demand,
    entails,
    implies,
    names_in,
    new_name,
)

Monomial: TypeAlias = tuple[str, ...]
Terms: TypeAlias = dict[Monomial, int]

_Function = TypeVar("_Function", bound=Callable[..., Any])

CACHED = 1 << 16

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


def _arithmetic(function: Callable[[int, int], Any]) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def method(is_reflected: bool) -> Callable[[Int, Any], Any]:
        def apply(self: Int, other: Any) -> Any:
            if type(other) is not Int and not isinstance(other, int):
                if isinstance(other, float) or hasattr(other, "dtype"):
                    self.refuse()
                return NotImplemented
            return function(other, self) if is_reflected else function(self, other)

        return apply

    return method(False), method(True)


def _replaceable(function: _Function) -> _Function:
    """A path may have its own arithmetic, with a function of the same name."""

    @functools.wraps(function)
    def chosen(*arguments: Any) -> Any:
        return getattr(current().arithmetic, function.__name__, function)(*arguments)

    return cast(_Function, chosen)


def _cached(function: Callable[[Terms, Terms], int]) -> Callable[[int, int], int]:
    """Paths repeat each other's arithmetic. A polynomial's text is its key."""
    results: dict[tuple[object, object], int] = {}

    def operation(a: int, b: int) -> int:
        a, b = normal(a), normal(b)
        key = a.text if type(a) is Int else a, b.text if type(b) is Int else b
        if key not in results:
            if len(results) > CACHED:
                results.clear()
            results[key] = function(terms_of(a), terms_of(b))
        return results[key]

    return operation


@_cached
def _sum(a: Terms, b: Terms) -> int:
    return polynomial([*a.items(), *b.items()])


@_cached
def _difference(a: Terms, b: Terms) -> int:
    return polynomial([*a.items(), *((monomial, -k) for monomial, k in b.items())])


@_cached
def _product(a: Terms, b: Terms) -> int:
    return polynomial((tuple(sorted(m + n)), j * k) for m, j in a.items() for n, k in b.items())


@_replaceable
def floor(a: int, b: int) -> int:
    if not b > 0:
        demand(b < 0, "it may divide by 0")
        a, b = -a, -b
    whole, rest = long_division(a, b)
    if type(rest) is int and type(b := normal(b)) is int:
        return whole + rest // b
    # Digits that are part of a longer number, as in i * m + j < n * m, take z3's products.
    has_digits = "times" in text(b) and names_in(text(b)) & names_in(text(rest))
    for carry in (0, -1) if len(terms_of(b)) > 1 else (0,):
        if entails(inside(rest - carry * b, b), bool(has_digits) and "quot" not in text(rest)):
            return whole + carry
    if nested := current().notes.get((_QUOTIENT, text(rest))):
        q: int = nested[0] // (nested[1] * b)
    elif ge(0, rest) is True:  # As in a division that rounds up.
        q = -atom(f"(- (quot {text(rest)} {text(b)}))")
        assume_at_least(-q, int(ge(-1, rest) is True))
    else:
        q = atom(f"(quot {text(rest)} {text(b)})")
        current().notes[_QUOTIENT, text(q)] = rest, b
    assume(inside(rest - q * b, b))
    for x, part in (rest, q), (a, whole + q):
        assume(all_of(implies(ge(x, 0), ge(part, 0)), implies(ge(x, b), ge(part, 1))))
        assume(implies(ge(b - 1, x), ge(0, part)))
    return whole + q


@_replaceable
def is_equal(a: int, b: int) -> bool:
    holds = decide(eq(a, b))
    if holds and not (current().running and current().running & names_in(text(a - b))):
        assume_equal(a, b)
    return holds


@_replaceable
def is_at_least(a: int, b: int) -> bool:
    return decide(ge(a, b), a - b)


class Int(_Integer):
    __array_ufunc__ = None

    def __init__(self, terms: Terms) -> None:
        self.terms, self.text = terms, _text(terms)
        self.atoms = frozenset(name for monomial in terms for name in monomial)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` sends it down the code for known sizes."""
        return int

    __add__, __radd__ = _arithmetic(_sum)
    __sub__, __rsub__ = _arithmetic(_difference)
    __mul__, __rmul__ = _arithmetic(_product)
    __floordiv__, __rfloordiv__ = _arithmetic(floor)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b)
    __divmod__, __rdivmod__ = _arithmetic(lambda a, b: (a // b, a % b))
    __ge__, __le__ = _arithmetic(is_at_least)
    __lt__, __gt__ = _arithmetic(lambda a, b: not is_at_least(a, b))
    __eq__, _ = _arithmetic(is_equal)

    def __neg__(self) -> int:
        return _difference(0, self)

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return value if type(value := normal(self)) is int else self.refuse()

    def __hash__(self) -> int:
        """A set would take two sizes to differ without asking, so none may hold one."""
        return hash(text(self)) if current().notes.get(MAY_HASH) else hash(self.__index__())

    def refuse(self, *_: object) -> NoReturn:
        raise NeedsValue("its Python needs the value of a size or a constant")

    __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __str__ = refuse

    def __repr__(self) -> str:
        return text(self)

    def __format__(self, _: str) -> str:
        return text(self) if current().notes.get(MAY_HASH) else self.refuse()


_QUOTIENT, _RAVELS = object(), object()
MAY_HASH = object()  # A note on paths where hashes and texts serve only caches and orders.


@functools.lru_cache(CACHED)
def atom(term: str) -> int:
    return Int({(term,): 1})


def unknown(least: int | None = None) -> int:
    x = atom(new_name("v"))
    if least is not None:
        assume_at_least(x, least)
    return x


@_replaceable
def within(size: int) -> int:
    """Any position on an axis. The caller has seen to it that there is one."""
    if type(size := normal(size)) is int and size == 1:
        return 0
    assume(ge(size - 1, position := unknown(0)))
    return position


def normal(x: int) -> int:
    """In the unknowns that the path has not solved for. With none left, it is a plain `int`."""
    if type(x) is not Int or x.atoms.isdisjoint(solved := current().solved):
        return x
    if x.text in solved:
        return normal(solved[x.text])
    return sum(math.prod(map(atom, monomial), start=k) for monomial, k in x.terms.items())


def terms_of(x: int) -> Terms:
    return x.terms if type(x := normal(x)) is Int else {(): int(x)} if x else {}


def text(x: int) -> str:
    return x.text if type(x := normal(x)) is Int else str(int(x)) if x >= 0 else f"(- {-x})"


@_replaceable
def ge(a: int, b: int) -> Formula:
    """A truth value where the least values of the unknowns settle it."""
    if type(gap := normal(a - b)) is not Int:
        return gap >= 0
    if gap.atoms <= (least := current().least).keys():
        first = sum([math.prod([least[name] for name in m], start=k) for m, k in gap.terms.items()])
        if all((k > 0) == (first >= 0) for monomial, k in gap.terms.items() if monomial):
            return first >= 0
    return f"(>= {gap.text} 0)"


@_replaceable
def eq(a: int, b: int) -> Formula:
    if type(gap := normal(a - b)) is not Int:
        return gap == 0
    return ge(gap, 0) is not False and ge(0, gap) is not False and f"(= {gap.text} 0)"


def inside(position: int, size: int) -> Formula:
    return all_of(ge(position, 0), ge(size - 1, position))


@_replaceable
def assume_at_least(x: int, least: int) -> None:
    if (formula := ge(x, least)) is not True:
        assume(formula)
        match list(terms_of(x).items()):
            case [((name,), 1)] if least >= 0:
                current().least[name] = least


@_replaceable
def assume_equal(a: int, b: int) -> None:
    """Also solves for the latest unknown that stands alone, so that polynomials stay comparable."""
    if (formula := eq(a, b)) is True:
        return
    assume(formula)
    terms, path = terms_of(a - b), current()
    alone = [m[0] for m, k in terms.items() if len(m) == 1 and abs(k) == 1 and m[0][0] == "v"]
    for name in sorted(alone, key=lambda name: -int(name[1:])):
        value = atom(name) - (a - b) * terms[name,]
        if name not in (others := [x for monomial in terms_of(value) for x in monomial]):
            for other in dict.fromkeys(x for x in others if name in names_in(x)):
                # As in n == k * (n // k), whose quotient gets a name of its own.
                assume(eq(atom(other), renamed := unknown()))
                path.solved[other] = renamed
            path.solved[name] = normal(value)
            if name in path.least:
                assume_at_least(value, path.least[name])
            return


@_replaceable
def ravel(at: Sequence[int], shape: Sequence[int]) -> int:
    flat = 0
    for i, size in zip(at, shape, strict=True):
        flat = flat * size + i
    if type(flat) is Int:
        fits = all_of(*map(inside, at, shape))
        assume(implies(fits, inside(flat, math.prod(shape))))
        current().notes[_RAVELS, _key(shape), text(flat)] = fits, at
    return flat


@_replaceable
def unravel(flat: int, shape: Sequence[int]) -> Sequence[int]:
    """The coordinates of a position that lies within `shape`."""
    if type(flat) is Int:
        key = _RAVELS, _key(shape), text(flat)
        fits, known = current().notes.get(key, (False, []))
        if entails(fits):
            return list(known)
    rest = flat
    at: list[int] = []
    for size in reversed(shape[1:]):
        rest, digit = divmod(rest, size)
        at.insert(0, digit)
    at = [rest, *at][: len(shape)]
    if Int in map(type, at):
        assume(implies(inside(flat, math.prod(shape)), all_of(*map(inside, at, shape))))
    return at


def assume_uniqueness() -> None:
    """What z3 would be slow to find: a flat position, or a remainder, determines its source."""
    notes = [(key, x) for key, x in current().notes.items() if type(key) is tuple]
    for (key, mine), (other, theirs) in itertools.combinations(notes, 2):
        if key[0] is other[0] is _RAVELS and key[1] == other[1]:
            meet = all_of(mine[0], theirs[0], f"(= {key[2]} {other[2]})")
            assume(implies(meet, all_of(*map(eq, mine[1], theirs[1]))))
        elif key[0] is other[0] is _QUOTIENT and eq(by := mine[1], theirs[1]) is True:
            gap, turns = mine[0] - theirs[0], atom(key[1]) - atom(other[1])
            meet = all_of(inside(gap + by - 1, 2 * by - 1), eq(gap, turns * by))
            assume(implies(meet, eq(gap, 0)))


def _key(shape: Sequence[int]) -> str:
    return " ".join(map(text, shape))


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> int:
    sums: Terms = {}
    for monomial, k in terms:
        sums[monomial] = sums.get(monomial, 0) + k
    kept = {monomial: k for monomial, k in sums.items() if k}
    return Int(kept) if any(kept) else kept.get((), 0)


def _text(terms: Terms) -> str:
    parts = []
    for monomial, k in sorted(terms.items()):
        number = str(k) if k >= 0 else f"(- {-k})"
        product = functools.reduce(lambda a, b: f"(times {a} {b})", monomial or [""])
        parts.append(number if not product else product if k == 1 else f"(* {number} {product})")
    return f"(+ {' '.join(parts)})" if len(parts) > 1 else parts[0]


def long_division(a: int, b: int, lead: Monomial | None = None) -> tuple[int, int]:
    """The quotient and the remainder of division by one term of `b`, by default the highest."""
    if lead is None:
        lead = max(terms_of(b), key=lambda monomial: (len(monomial), monomial[::-1]))
    j = terms_of(b)[lead]
    needed, whole = Counter(lead), 0
    while fits := [(m, k) for m, k in terms_of(a).items() if k % j == 0 and needed <= Counter(m)]:
        step = polynomial([(tuple((Counter(fits[0][0]) - needed).elements()), fits[0][1] // j)])
        whole, a = whole + step, a - step * b
    return whole, normal(a)
