"""Integer arithmetic without division, for rules whose Python divides one size by another.

z3 seldom decides a quotient of two unknowns. So here each fact replaces unknowns by polynomials in
new ones, which take every value that the old ones could:

    b divides a                   a = q * b
    a is divided by b             a = q * b + r, with r from 0 up to b
    a position below n * b        q * b + r likewise, with q below n
    a * b == c * d, all above 0   a = w * x, b = y * z, c = w * y, d = x * z

Two positions are then equal as polynomials. A test that is not settled here takes both branches, so
a path may be impossible, which z3 is asked only when a claim fails on it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from eqsat.rules._prover.integers import (
    CACHED,
    Int,
    Monomial,
    atom,
    long_division,
    normal,
    polynomial,
    terms_of,
    text,
)
from eqsat.rules._prover.paths import Formula, assume, choose, current, demand, new_name

CHAINED_FACTS = 2  # So many inequalities are added up to show another.
_RELATIONS, _POSITIONS, _QUOTIENT = object(), object(), object()


class _Kind(Enum):
    NOT_NEGATIVE = "(>= {0} 0)"
    ZERO = "(= {0} 0)"
    NOT_ZERO = "(not (= {0} 0))"
    INDIVISIBLE = "(not (= {0} (times {1} (quot {0} {1}))))"


class _Relation(NamedTuple):
    """A fact that is stated again whenever one of its unknowns is replaced."""

    kind: _Kind
    of: tuple[Any, ...]
    formula: str


def _relations() -> tuple[_Relation, ...]:
    found: tuple[_Relation, ...] = current().notes.get(_RELATIONS, ())
    return found


def _known(kind: _Kind) -> list[int]:
    return [relation.of[0] for relation in _relations() if relation.kind is kind]


def _formula(kind: _Kind, *of: int) -> str:
    return kind.value.format(*map(text, of))


def _is_noted(kind: _Kind, *of: int) -> bool:
    return _formula(kind, *of) in current().facts


def _note(kind: _Kind, *of: int) -> None:
    if not _is_noted(kind, *of):
        relation = _Relation(kind, tuple(map(normal, of)), _formula(kind, *of))
        current().notes[_RELATIONS] = (*_relations(), relation)
        assume(relation.formula)


def _stops() -> dict[str, int]:
    """The unknowns that are positions, oldest first. Each runs from 0 up to its stop."""
    found: dict[str, int] = current().notes.get(_POSITIONS, {})
    return found


def _has(x: int, name: str) -> bool:
    return type(x) is Int and name in x.atoms


def _positions_in(x: int) -> list[str]:
    x = normal(x)
    return [name for name in _stops() if _has(x, name)]


# Inequalities.


def _without_factor(x: int, offset: int = 0) -> int:
    """`x - offset`, divided by the unknowns above 0 that all its terms have, plus `offset`."""
    terms, least = terms_of(x), current().least
    first, *others = (m for m in terms if m or not offset)
    for name in first:
        if least.get(name) and all(name in monomial for monomial in others):
            fewer = [(_without(m, name), k) for m, k in terms.items() if m]
            return _without_factor(polynomial(fewer)) + offset
    return x


def _without(monomial: Monomial, name: str) -> Monomial:
    at = monomial.index(name)
    return monomial[:at] + monomial[at + 1 :]


def _cancelled(gap: int) -> int:
    """`m * p >= 0` is `p >= 0`, and `m * p >= 1` is `p >= 1`."""
    if type(gap := normal(gap)) is not Int or (offset := gap.terms.get((), 0)) not in (0, -1):
        return gap
    return _without_factor(gap, offset)


def _is_plainly_natural(gap: int) -> bool:
    """Whether the least values of its unknowns show that it is 0 or more."""
    if type(gap) is not Int:
        return gap >= 0
    least = current().least
    bounds = frozenset((name, least[name]) for name in gap.atoms if name in least)
    return len(bounds) == len(gap.atoms) and _rises_from(frozenset(gap.terms.items()), bounds)


@functools.lru_cache(CACHED)
def _rises_from(terms: frozenset[tuple[Monomial, int]], bounds: frozenset[tuple[str, int]]) -> bool:
    """`a + x * b` is 0 or more if `b` is, and if it is so itself at the least `x`."""
    least = dict(bounds)
    if sum(math.prod(map(least.__getitem__, m), start=k) for m, k in terms) < 0:
        return False
    if not (falling := [name for m, k in terms if k < 0 for name in m]):
        return True
    name, lowest = min(falling), Counter[Monomial]()
    slope = frozenset((_without(m, name), k) for m, k in terms if name in m)
    for m, k in terms:
        lowest[_without(m, name) if name in m else m] += k * least[name] if name in m else k
    rest = frozenset((m, k) for m, k in lowest.items() if k)
    return _rises_from(slope, bounds) and _rises_from(rest, bounds)


def _slope(x: int, name: str) -> int | None:
    """What multiplies an unknown, if `x` is linear in it."""
    having = [(_without(m, name), k) for m, k in terms_of(x).items() if name in m]
    return None if any(name in m for m, _ in having) else polynomial(having)


def _is_natural(gap: int, facts: int = CHAINED_FACTS) -> bool:
    """Whether it is surely 0 or more."""
    if type(gap := normal(gap)) is not Int:
        return gap >= 0
    answers, key = current().solver.signs, (gap.text, facts, current().facts)
    if (answer := answers.get(key)) is None:
        answer = answers[key] = _is_plainly_natural(gap) or _is_shown_natural(gap, facts)
    return answer


def _is_shown_natural(gap: Int, facts: int) -> bool:
    if type(less := _cancelled(gap)) is not Int or _is_plainly_natural(less):
        return _is_plainly_natural(less)
    least = current().least
    harmful = [m for m, k in less.terms.items() if m and (k < 0 or not least.keys() >= set(m))]
    for fact in _known(_Kind.NOT_NEGATIVE) if facts else ():
        own = terms_of(fact)
        helps = any(own.get(m, 0) * less.terms[m] > 0 for m in harmful or less.terms if m)
        if helps and _is_natural(less - fact, facts - 1):
            return True
        if not harmful and _follows(less, fact):
            return True
    # What is linear in a position is least at one of its ends.
    if not (names := _positions_in(gap)) or (slope := _slope(gap, name := names[-1])) is None:
        return False
    first = gap - slope * atom(name)
    last = first + slope * (_stops()[name] - 1)
    ends = [first] if _is_natural(slope) else [last] if _is_natural(-slope) else [first, last]
    return all(_is_natural(end, facts) for end in ends)


def _follows(gap: int, fact: int) -> bool:
    """As `a * b * c >= 2` does from `a * b >= 2`, where `c` is above 0."""
    return all(map(_is_plainly_natural, long_division(gap, fact)))


def _settled(gap: int) -> bool | None:
    return True if _is_natural(gap) else False if _is_natural(-1 - gap) else None


def _assume_natural(gap: int) -> None:
    if _is_plainly_natural(gap := _cancelled(gap)):
        return
    assume(not _is_natural(-1 - gap, 1))
    least, offset = current().least, terms_of(gap).get((), 0)
    match list(terms_of(gap - offset).items()):
        case _ if _is_natural(-gap, 1):
            assume_equal(gap, 0)
        case _ if _is_noted(_Kind.NOT_ZERO, _signless(gap)):
            _assume_natural(gap - 1)
        case [((name,), 1)] if offset <= 0:
            least[name] = -offset
            assume(_formula(_Kind.NOT_NEGATIVE, gap))
        case [((name,), -1)] if offset <= 0 and name not in least:
            _replace(name, -_unknown(-offset))
        case _:
            _note(_Kind.NOT_NEGATIVE, gap)


def _unknown(least: int | None = None) -> int:
    x = atom(name := new_name("v"))
    if least is not None:
        current().least[name] = least
        assume(f"(>= {name} {least})")
    return x


# Equations.


def _signless(gap: int) -> int:
    """The one form of all that are 0 just where it is."""
    if type(gap := normal(gap)) is not Int:
        return gap
    terms = terms_of(gap := _without_factor(gap))
    return gap * (1 if terms[max(terms)] > 0 else -1)


def _vanishes(gap: int, equations: Sequence[int]) -> bool:
    """Whether nothing is left, once each equation in turn has rewritten one of its terms."""
    if not equations:
        return not terms_of(gap)
    first, terms = equations[0], terms_of(equations[0])
    # Rewriting a term ends if it has an unknown of its own.
    leads = (m for m in terms if set(m).difference(*(other for other in terms if other != m)))
    rests = (long_division(gap, first, lead)[1] for lead in leads)
    return any(_vanishes(rest, equations[1:]) for rest in itertools.chain([gap], rests))


def _is_zero(gap: int) -> bool | None:
    if type(gap := normal(gap)) is not Int:
        return gap == 0
    if _vanishes(gap, equations := _known(_Kind.ZERO)) or _vanishes(gap, equations[::-1]):
        return True
    differs = _is_noted(_Kind.NOT_ZERO, gap := _signless(gap))
    return False if differs or _is_natural(gap - 1, 1) or _is_natural(-1 - gap, 1) else None


def _assume_not_zero(gap: int) -> None:
    if (is_zero := _is_zero(gap := _signless(gap))) is not None:
        assume(not is_zero)
    elif _is_natural(gap, 1):
        _assume_natural(gap - 1)
    elif _is_natural(-gap, 1):
        _assume_natural(-1 - gap)
    else:
        _note(_Kind.NOT_ZERO, gap)


def _alone_in(x: int) -> list[str]:
    """The unknowns that are terms of their own. Strides come before sizes, and positions last."""
    terms, least = terms_of(x), current().least
    names = [m[0] for m, k in terms.items() if len(m) == 1 and abs(k) == 1]
    alone = [name for name in names if name[0] == "v" and type(_slope(x, name)) is int]
    return sorted(alone, key=lambda x: (x in _stops(), bool(least.get(x)), -int(x[1:])))


def _solve(gap: int, name: str) -> None:
    _replace(name, atom(name) - gap * terms_of(gap)[name,])


def assume_equal(a: int, b: int) -> None:
    if (is_zero := _is_zero(gap := _signless(a - b))) is not None:
        assume(is_zero)
        return
    terms = terms_of(gap)
    names = [name for monomial in terms for name in monomial]
    are_sizes = len(set(names)) == len(names) and all(map(current().least.get, names))
    if alone := _alone_in(gap):
        _solve(gap, alone[0])
    elif are_sizes and sorted(terms.values()) == [-1, 1]:
        rows, columns = terms
        table = [[_unknown(1) for _ in columns] for _ in rows]
        for name, row in zip(rows, table, strict=True):
            _replace(name, math.prod(row))
        for at, name in enumerate(columns):
            assume_equal(atom(name), math.prod(row[at] for row in table))
    else:
        _note(_Kind.ZERO, gap)


def _replace(name: str, value: int) -> None:
    """All that was known of the unknown then holds of its value."""
    path, stops = current(), dict(_stops())
    if name in path.solved:
        assume_equal(atom(name), value)
        return
    stale = [x for x in _relations() if any(_has(y, name) for y in x.of)]
    dropped = {x.formula for x in stale}
    path.notes[_RELATIONS] = tuple(x for x in _relations() if x.formula not in dropped)
    path.facts = (*(x for x in path.facts if x not in dropped), f"(= {name} {text(value)})")
    path.solved[name] = normal(value)
    if (stop := stops.pop(name, None)) is not None:
        path.notes[_POSITIONS] = stops
        if not _is_natural(stop - 1 - value, 0):
            _assume_natural(stop - 1 - value)
    if name in path.least:
        _assume_natural(value - path.least[name])
    for kind, of, _ in stale:
        _ASSUMERS[kind](*of)
    for other, stop in stops.items():
        if other not in path.solved and terms_of(stop) == {(): 1}:
            _replace(other, 0)


# Division.


def _exactly(a: int, b: int) -> int | None:
    whole, rest = long_division(a, b)
    return None if terms_of(rest) else whole


def _assume_indivisible(size: int, divisor: int) -> None:
    assume(bool(terms_of(divisor)) and _exactly(size, divisor) is None)
    if type(size := normal(size)) is Int or type(normal(divisor)) is Int:
        _note(_Kind.INDIVISIBLE, size, divisor)
        _assume_not_zero(size)


def divides(divisor: int, size: int) -> bool:
    divisor, size = normal(_positive(divisor)), normal(size)
    if type(divisor) is type(size) is int:
        return size % divisor == 0
    if _exactly(size, divisor) is not None:
        return True
    if _is_noted(_Kind.INDIVISIBLE, size, divisor):
        return False
    if choose([False, True]):
        _assume_multiple(size, divisor)
        return True
    _assume_indivisible(size, divisor)
    return False


def _assume_multiple(size: int, divisor: int) -> None:
    is_size = _is_natural(size - 1)
    if is_size and len(terms_of(size)) > 1:  # A sum gets a name, so that both sides are products.
        part = _without_factor(size)
        if alone := _alone_in(part):
            _solve(part - _unknown(1), alone[0])
    assume_equal(size, divisor * _unknown(1 if is_size else None))


def gcd(*sizes: int) -> int:
    """Any common divisor, which is above 0 unless all are 0."""
    if all(size == 0 for size in sizes):
        return 0
    common = _unknown(1)
    for size in sizes:
        _assume_multiple(size, common)
    return normal(common)


def _positive(divisor: int) -> int:
    if divisor > 0:
        return divisor
    demand(divisor < 0, "it may divide by 0")
    return -divisor


def floor(a: int, b: int) -> int:
    if not b > 0:
        a, b = -a, _positive(b)
    if (whole := _exactly(a, b)) is not None:
        return whole
    for name in _positions_in(a):
        _split_position(name, _slope(a, name), b)
    # A position goes into the quotient as a whole, or not at all.
    names, whole = _positions_in(a), 0
    for name in names:
        if (slope := _slope(a, name)) is not None and (times := _exactly(slope, b)) is not None:
            whole += atom(name) * times
    fixed = polynomial((m, k) for m, k in terms_of(a).items() if not set(m).intersection(names))
    whole += long_division(fixed, b)[0]
    rest = normal(a - whole * b)
    if type(rest) is int and type(b := normal(b)) is int:
        return whole + rest // b
    for carry in 0, -1:
        if _is_natural(rest - carry * b) and _is_natural((carry + 1) * b - 1 - rest):
            return whole + carry
    match list(terms_of(rest).items()):
        case [((name,), 1)] if name not in _stops() and not _has(normal(b), name):
            return whole + _split(name, b)
    if (key := (_QUOTIENT, text(rest), text(b))) not in (notes := current().notes):
        notes[key] = q = _unknown(0 if _is_natural(rest) else None)
        _note(_Kind.NOT_NEGATIVE, rest - q * b)
        _note(_Kind.NOT_NEGATIVE, (q + 1) * b - 1 - rest)
    return normal(whole + notes[key])


def _split_position(name: str, slope: int | None, divisor: int) -> None:
    """Makes it two digits, if then the upper one moves by multiples of the divisor."""
    if name not in _stops() or slope is None or not terms_of(slope):
        return
    base = _exactly(divisor, slope)
    if base is None or terms_of(base) == {(): 1} or not _is_natural(base - 1):
        return
    count = _exactly(_stops()[name], base)
    if count is not None and terms_of(count) != {(): 1}:
        _replace(name, within(count) * base + within(base))


def is_before(position: int, seam: int) -> bool:
    """As `position < seam`, but a position stays one that has a stop, on either side."""
    if (name := text(position)) not in _stops() or _settled(position - seam) is not None:
        return position < seam
    stop = _stops()[name]
    if not 0 < seam < stop:
        return position < seam
    is_first = choose([True, False])
    _replace(name, within(seam) if is_first else seam + within(stop - seam))
    return is_first


def _split(name: str, divisor: int) -> int:
    """The quotient of an unknown. What bounded the unknown bounds that too."""
    bounds = [fact for fact in _known(_Kind.NOT_NEGATIVE) if _has(fact, name)]
    q, r = _unknown(0 if name in current().least else None), _unknown(0)
    _assume_natural(divisor - 1 - r)
    _replace(name, q * divisor + r)
    for bound in bounds:
        whole, rest = long_division(bound, divisor)
        if _is_natural(-1 - rest):
            _assume_natural(whole - 1)
    return normal(q)


_ASSUMERS: dict[_Kind, Any] = {
    _Kind.NOT_NEGATIVE: _assume_natural,
    _Kind.ZERO: lambda gap: assume_equal(gap, 0),
    _Kind.NOT_ZERO: _assume_not_zero,
    _Kind.INDIVISIBLE: _assume_indivisible,
}


# These, `assume_equal` and `floor` stand in for their namesakes in `integers.py`.


def ge(a: int, b: int) -> Formula:
    settled = _settled(a - b)
    return _formula(_Kind.NOT_NEGATIVE, a - b) if settled is None else settled


def eq(a: int, b: int) -> Formula:
    settled = _is_zero(a - b)
    return _formula(_Kind.ZERO, a - b) if settled is None else settled


def is_at_least(a: int, b: int) -> bool:
    if (holds := _settled(a - b)) is None:
        holds = choose([True, False])
        _assume_natural(a - b if holds else b - 1 - a)
    return holds


def is_equal(a: int, b: int) -> bool:
    if (holds := _is_zero(a - b)) is None:
        holds = choose([False, True])
        if holds:
            assume_equal(a, b)
        else:
            _assume_not_zero(a - b)
    return bool(holds)


def assume_at_least(x: int, least: int) -> None:
    _assume_natural(x - least)


def within(size: int) -> int:
    if terms_of(size) == {(): 1}:
        return 0
    position = _unknown(0)
    current().notes[_POSITIONS] = _stops() | {text(position): size}
    assume(_formula(_Kind.NOT_NEGATIVE, size - 1 - position))
    return position


def ravel(at: Sequence[int], shape: Sequence[int]) -> int:
    flat = 0
    for i, size in zip(at, shape, strict=True):
        flat = flat * size + i
    return flat


def unravel(flat: int, shape: Sequence[int]) -> Sequence[int]:
    """Each digit is a difference of two quotients of `flat`, so they add up to it as they stand."""
    above = [0, *(flat // math.prod(shape[axis + 1 :]) for axis in range(len(shape)))]
    return [normal(above[axis + 1] - above[axis] * size) for axis, size in enumerate(shape)]
