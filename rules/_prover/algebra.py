"""Whether two values are equal: by their form, by the laws of reductions, or bit by bit.

A reduction, or a nest of one associative function, is flattened into terms. Two such are equal if
their terms pair off. `laws.py` proves the laws that this rests on.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from eqsat._core.egraph.rule import Mark
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.ops import resized
from eqsat._core.ir.reductions import REDUCTIONS
from eqsat.rules._prover import bits
from eqsat.rules._prover.elements import PRODUCT
from eqsat.rules._prover.integers import (
    Int,
    eq,
    ge,
    normal,
    ravel,
    text,
    unravel,
    within,
)
from eqsat.rules._prover.paths import (
    Seam,
    Unproved,
    all_of,
    always,
    ask,
    chosen,
    current,
    entails,
    is_one_choice,
    names_in,
    negation,
    same_choice,
)
from eqsat.rules._prover.values import Call, Fold, Literal, OfRow, Read, Value

UNROLLED = 16  # A reduction of a known length up to this is taken term by term.
APART = object()  # A note on a path: that the last two positions in doubt differ.
_ASSOCIATIVE = [name for name, function in FUNCTIONS.items() if function.is_associative]
_Body = Callable[[Sequence[int]], Value]


class Term(NamedTuple):
    """`body` at each position within `extents`, merged in `weight` times."""

    extents: Sequence[int]
    body: _Body
    weight: int = 1


class Algebra:
    """Floats obey the laws of the reals only as far as the rule's mark lets them."""

    def __init__(self, mark: Mark) -> None:
        self._mark = mark
        self._is_thorough = False  # z3 reasons about the products in any two positions.
        self.uses_reals = False

    def points(self, shape: Sequence[int]) -> Iterator[Sequence[int]]:
        """One position that stands for all within `shape`, if there is any."""
        if all(size > 0 for size in shape):
            yield list(map(within, shape))

    def equal(self, a: Value, b: Value) -> bool:
        """Tries the quick ways first."""
        try:
            if self.same(a, b):
                return True
            self._is_thorough = True
            return self.same(a, b) or bits.same(a, b, self.same)
        finally:
            self._is_thorough = False

    def same(self, a: Value, b: Value, flattened: Sequence[str] = ()) -> bool:
        """Both have been `flattened` into terms of those functions already."""
        a, b = self._plain(a), self._plain(b)
        if self._alike(a, b):
            return True
        merges = [merge for merge in map(self._merge_of, (a, b)) if merge]
        merges += ["add"] * ("mul" in merges and self._mark is Mark.FINITE)
        return any(
            always(partial(self._pair_off, a, b, [*flattened, merge]))
            for merge in dict.fromkeys(merges)
            if merge not in flattened
        )

    def _is_real(self, x: Value) -> bool:
        is_real = self._mark is not Mark.EXACT and ask(x.dtype, "is_float")
        self.uses_reals |= is_real
        return is_real

    def _plain(self, x: Value) -> Value:
        if isinstance(x, OfRow) and type(x.function) is tuple and self._mark is not Mark.EXACT:
            name, kind = x.function
            return Fold(x.dtype, kind, x.extents, x.body) if name == "scan" else x
        if not isinstance(x, Call) or (self._mark is Mark.EXACT and x.implicit is not True):
            return x
        first = x.operands[0]
        if x.function == "cast" and is_one_choice(x.dtype, first.dtype):
            return self._plain(first)
        if x.function == "cast":
            old, new = chosen(first.dtype), chosen(x.dtype)
            is_free = old.is_float and new.is_float and (new.holds(old) or chosen(x.implicit))
            if old is new or (is_free and self._is_real(x)):
                return self._plain(first)
            return (
                self._narrowed(x, self._plain(first)) if new.is_half and old is new.compute else x
            )
        if x.function == "div" and self._is_real(x):
            return Call(x.dtype, "mul", [first, Call(x.dtype, "reciprocal", x.operands[1:])])
        return Call(x.dtype, "mul", x.operands) if x.function == PRODUCT else x

    def _narrowed(self, x: Call, wide: Value) -> Value:
        """A cast back to 16 bits undoes a widening. It keeps the order, so a maximum may follow."""
        if isinstance(wide, Fold) and wide.kind.selects:
            return replace(wide, dtype=x.dtype, body=lambda k: replace(x, operands=[wide.body(k)]))
        if isinstance(wide, Literal) and type(wide.value) is float and math.isinf(wide.value):
            return Literal(x.dtype, wide.value)
        is_cast = isinstance(wide, Call) and wide.function == "cast"
        source = wide.operands[0] if is_cast else x  # type: ignore[union-attr]
        return source if same_choice(source.dtype, x.dtype) else x

    def _alike(self, a: Value, b: Value) -> bool:
        match a, b:
            case Read(), Read():
                return a.name == b.name and _same_place(a, b, self._is_thorough)
            case Literal(), Literal():
                return self._same_type(a, b) and _same_number(a.value, b.value)
            case Call(), Call() if a.function == b.function and self._same_type(a, b):
                if a.function == "cast" and not same_choice(a.dtype, b.dtype):
                    return False
                commutes = a.function in (*_ASSOCIATIVE, PRODUCT)
                orders = [b.operands, b.operands[::-1]][: 1 + commutes]
                return any(all(map(self.same, a.operands, order)) for order in orders)
            case Fold(), Fold() if a.kind is b.kind and self._same_type(a, b):
                return self._same_term(Term(a.extents, a.body), Term(b.extents, b.body), ())
            case OfRow(), OfRow() if a.function == b.function and self._same_type(a, b):
                if self._is_first(a) and self._is_first(b):
                    return True
                rows = Term(a.extents, a.body), Term(b.extents, b.body)
                return entails(eq(a.at, b.at)) and self._in_step(*rows, range(len(b.extents)), ())
        return False

    def _same_type(self, a: Value, b: Value) -> bool:
        return (
            is_one_choice(a.dtype, b.dtype)
            or (self._is_real(a) and self._is_real(b))
            or same_choice(a.dtype, b.dtype)
        )

    def _is_first(self, x: OfRow) -> bool:
        """Whether it finds the position of the best among equals."""
        if x.function not in REDUCTIONS:
            return False
        first = [0] * len(x.extents)
        return always(
            lambda: all(self.same(x.body(k), x.body(first)) for k in self.points(x.extents))
        )

    def _same_term(self, a: Term, b: Term, flattened: Sequence[str]) -> bool:
        orders = itertools.permutations(range(len(b.extents)))
        return any(self._in_step(a, b, order, flattened) for order in orders)

    def _in_step(self, a: Term, b: Term, order: Sequence[int], flattened: Sequence[str]) -> bool:
        """Whether both have the same values in turn, with the axes of `b` in that order."""
        if not a.extents and not b.extents:
            return self.same(a.body(()), b.body(()), flattened)

        def at(k: Sequence[int]) -> bool:
            digits = unravel(ravel(k, a.extents), [b.extents[axis] for axis in order])
            own = [digits[order.index(axis)] for axis in range(len(order))]
            return self.same(a.body(k), b.body(own), flattened)

        is_as_long = entails(eq(math.prod(a.extents), math.prod(b.extents)))
        return is_as_long and always(lambda: all(map(at, self.points(a.extents))))

    def _merge_of(self, x: Value) -> str | None:
        """The function whose terms `x` may be flattened into."""
        name = x.kind.merge if isinstance(x, Fold) else getattr(x, "function", None)
        name = {"sub": "add", "pow": "mul"}.get(name, name) if isinstance(name, str) else None
        if name not in _ASSOCIATIVE:
            return None
        is_exact = FUNCTIONS[name].is_idempotent or not ask(x.dtype, "is_float")
        return name if is_exact or self._is_real(x) else None

    def _pair_off(self, a: Value, b: Value, flattened: Sequence[str]) -> bool:
        merge = flattened[-1]
        classes: list[tuple[Term, list[int]]] = []  # With its weight on each side.
        left, right = self._terms(merge, a), self._terms(merge, b)
        for side, terms in enumerate((_cut_like(left, right), right)):
            for term in map(self._without_repeats, terms):
                for other, weights in classes:
                    # Terms of opposite signs do not cancel, since either may be infinite.
                    is_alike = (term.weight > 0) == (other.weight > 0)
                    if is_alike and self._same_term(term, other, flattened):
                        weights[side] += term.weight
                        break
                else:
                    classes.append((term, [term.weight * (1 - side), term.weight * side]))
        if FUNCTIONS[merge].is_idempotent:
            return all(0 not in weights for _, weights in classes)
        return all(entails(eq(*weights)) for _, weights in classes)

    def _terms(self, merge: str, x: Value) -> list[Term]:
        x = self._plain(x)
        if isinstance(x, Literal) and _is_identity(merge, x):
            return []
        if isinstance(x, Fold) and self._merge_of(x) == merge:
            return self._terms_of_fold(merge, x.extents, x.body)
        if isinstance(x, Call) and self._merge_of(x):
            spelled: tuple[Any, ...] = merge, x.function, *x.operands
            match spelled:
                case _, function, first, second if function == merge:
                    return self._terms(merge, first) + self._terms(merge, second)
                case "add", "sub", first, second:
                    return self._terms(merge, first) + _times(self._terms(merge, second), -1)
                case ("add", "mul", first, count) | ("mul", "pow", first, count) if _counts(count):
                    return _times(self._terms(merge, first), _counts(count))
                case "add", "mul", first, second if self._mark is Mark.FINITE:
                    factors = self._terms(merge, first), self._terms(merge, second)
                    return [_product(x.dtype, *pair) for pair in itertools.product(*factors)]
        return [Term((), lambda _: x)]

    def _terms_of_fold(self, merge: str, extents: Sequence[int], body: _Body) -> list[Term]:
        extents = list(map(normal, extents))
        if Int not in map(type, extents) and math.prod(extents) <= UNROLLED:
            every = itertools.product(*map(range, extents))
            return [term for k in every for term in self._terms(merge, body(k))]
        if not all(size > 0 for size in extents):
            return []
        k = list(map(within, extents))
        own = frozenset(names_in(" ".join(map(text, k))))
        try:
            with _running(own):
                probe = self._plain(body(k))
                if isinstance(probe, Fold) and self._merge_of(probe) == merge:
                    inner, split = [Term(probe.extents, probe.body)], self._as_one_term
                else:
                    inner, split = self._terms(merge, probe), partial(self._terms, merge)
        except Seam as seam:
            return self._cut(merge, Term(extents, body), k, seam.gap)
        if own & names_in(_outline(inner)):
            return [Term(extents, body)]

        def whole(number: int, term: Term) -> Term:
            def value(at: Sequence[int]) -> Value:
                found = split(body(at[: len(k)]))
                if _outline(found) != _outline(inner):
                    raise Unproved("the terms of a reduction are not all alike")
                return found[number].body(at[len(k) :])

            return Term([*extents, *term.extents], value, term.weight)

        terms = list(itertools.starmap(whole, enumerate(inner)))
        return self._terms_of_fold(merge, *terms[0][:2]) if split == self._as_one_term else terms

    def _as_one_term(self, x: Value) -> list[Term]:
        return [Term(x.extents, x.body)] if isinstance(x := self._plain(x), Fold) else []

    def _cut(self, merge: str, whole: Term, k: Sequence[int], gap: int | None) -> list[Term]:
        """Cuts an axis in two where `gap` reaches 0, as at the seam of a concat."""
        extents, body, _ = whole
        mentioned = set() if gap is None else names_in(text(gap))
        moving = [i for i, x in enumerate(k) if names_in(text(x)) & mentioned]
        if len(moving) > 1:
            flat = math.prod(extents)
            return self._terms_of_fold(merge, [flat], lambda at: body(unravel(at[0], extents)))
        if gap is None or not moving:
            return [whole]
        (axis,) = moving
        if names_in(text(k[axis])) & names_in(text(cut := k[axis] - gap)):
            return [whole]
        if not 0 < cut < extents[axis]:
            return self._terms_of_fold(merge, extents, body)

        def part(start: int, stop: int) -> list[Term]:
            return self._terms_of_fold(
                merge,
                resized(tuple(extents), axis, stop - start),
                lambda at: body(resized(tuple(at), axis, at[axis] + start)),
            )

        return part(0, cut) + part(cut, extents[axis])

    def _without_repeats(self, term: Term) -> Term:
        """An axis along which nothing changes only counts."""
        extents, body, weight = term

        def is_constant(axis: int) -> bool:
            pairs = ((k, resized(tuple(k), axis, 0)) for k in self.points(extents))
            return all(self._alike(*map(self._plain, map(body, pair))) for pair in pairs)

        axis = next((i for i in range(len(extents)) if always(partial(is_constant, i))), None)
        if axis is None:
            return term
        others = [*extents[:axis], *extents[axis + 1 :]]
        fewer = Term(others, lambda k: body([*k[:axis], 0, *k[axis:]]), weight * extents[axis])
        return self._without_repeats(fewer)


@contextlib.contextmanager
def _running(names: frozenset[str]) -> Iterator[None]:
    path = current()
    before, path.running = path.running, path.running | names
    try:
        yield
    finally:
        path.running = before


def _cut_like(terms: Sequence[Term], parts: Sequence[Term]) -> Sequence[Term]:
    """One row of terms as two in succession, if those of the other side are as long together."""
    if len(terms) != 1 or len(terms[0].extents) != 1 or len(parts) != 2:
        return terms
    (((length,), body, weight),), (n, m) = terms, (math.prod(x.extents) for x in parts)
    if eq(length, n + m) is not True:
        return terms
    return [Term([n], body, weight), Term([m], lambda k: body([n + k[0]]), weight)]


def _outline(terms: Sequence[Term]) -> str:
    return str([list(map(text, (term.weight, *term.extents))) for term in terms])


def _same_place(a: Read, b: Read, is_thorough: bool) -> bool:
    if (flat := eq(a.flat, b.flat)) is True or entails(all_of(*map(eq, a.at, b.at)), is_thorough):
        return True
    current().notes[APART] = negation(flat)
    return entails(flat, is_thorough)


def _same_number(a: Any, b: Any) -> bool:
    if {type(a), type(b)} <= {int, Int}:
        return entails(eq(a, b))
    return a is b or (type(a) is type(b) in (float, bool) and repr(a) == repr(b))


def _is_identity(merge: str, x: Literal) -> bool:
    kinds = (kind for kind in REDUCTIONS if kind.merge == merge)
    return type(x.value) in (int, float, bool) and any(
        chosen(x.dtype) in kind.accepts and kind.identity(chosen(x.dtype)).value == x.value
        for kind in kinds
    )


def _counts(x: Value) -> int | None:
    """The value of a literal that is a whole number above 0."""
    value = x.value if isinstance(x, Literal) else None
    value = int(value) if type(value) is float and value.is_integer() else value
    return value if type(value) in (int, Int) and entails(ge(value, 1)) else None  # type: ignore[arg-type]


def _times(terms: Sequence[Term], count: Any) -> list[Term]:
    return [term._replace(weight=term.weight * count) for term in terms]


def _product(dtype: Any, a: Term, b: Term) -> Term:
    def body(k: Sequence[int]) -> Value:
        return Call(dtype, "mul", [a.body(k[: len(a.extents)]), b.body(k[len(a.extents) :])])

    return Term([*a.extents, *b.extents], body, a.weight * b.weight)
