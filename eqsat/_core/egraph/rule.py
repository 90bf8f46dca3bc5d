"""Rules and their equations.

A rule is a function from its variables to an equation between two terms. It is called once, with
stand-ins: tensors become pattern variables, and attributes become symbols. egglog matches the
terms, and Python works out the symbols for each distinct match. A parameter of the type `Factors`
stands for those of the target.
"""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Any, TypeAlias, get_args, get_type_hints, overload

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.symbols import Unknown
from eqsat._core.egraph.terms import Property, ScalarTerm, Tensor, Tensors, Term
from eqsat._core.ir import ops
from eqsat._core.ir.definitions import Definition
from eqsat._core.support.dag import postorder


@dataclass(frozen=True)
class MatchLimit:
    """At most `count` distinct matches for each value of `per`."""

    count: float
    per: tuple[object, ...]
    follows_effort: bool = True


UNLIMITED = MatchLimit(math.inf, ())
FACTORS = Unknown("factors", Factors)  # No pattern binds it: saturation is given its value.


@dataclass(frozen=True, eq=False)
class Equation:
    """What `equal` returns."""

    _left: Term
    _right: Term
    _guards: tuple[object, ...]
    _given: tuple[Term, ...]
    _match_limit: MatchLimit
    _retires_left: bool = False
    _knows_open_sizes: bool = True  # Its Python was written with those in mind.
    _text: str = ""  # How to print it, if its terms would say little.

    @functools.cached_property
    def _heads(self) -> frozenset[str]:
        """The tables that must have rows before it can match."""
        terms = postorder((*self._given, self._left), lambda term: term._operands)
        return frozenset(term._head for term in terms if term._head)


def equal(
    left: Term,
    right: Term,
    *,
    when: bool | Sequence[bool] = True,
    given: Term | Sequence[Term] = (),
    at_most: MatchLimit = UNLIMITED,
) -> Equation:
    """`left` equals `right` when the guards hold. It is used only where `given` matches too."""
    if not (isinstance(left, Term) and isinstance(right, Term)):
        raise TypeError("equal takes two tensors; make one of a number with like(x, number)")
    guards = when if isinstance(when, list | tuple) else [when]
    givens = (given,) if isinstance(given, Term) else tuple(given)
    return Equation(left, right, tuple(g for g in guards if g is not True), givens, at_most)


def replaces(left: Term, right: Term) -> Equation:
    """Like `equal`, but no rule matches the op at the top of `left` again. Extraction still may."""
    return Equation(left, right, (), (), UNLIMITED, _retires_left=True)


def infers(
    prop: Property, given: Term, *, when: bool = True, at_most: MatchLimit = UNLIMITED
) -> Equation:
    """Where `given` matches, the property holds."""
    return equal(prop.subject, prop, when=when, given=given, at_most=at_most)


class Mark(Enum):
    """What a rule does to floating-point results."""

    EXACT = "exact"  # The same bits.
    REORDERING = "reordering"  # The same up to rounding, with NaN, infinities and masks as before.
    FINITE = "finite"  # The same up to rounding while nothing overflows. It never reaches a mask.


class Stage(Enum):
    """When a rule runs. `saturation` gives the order."""

    SIMPLIFY = "simplify"  # Shrinking rules, run until nothing changes.
    ALGEBRA = "algebra"  # Likewise, but never after a split, which they would undo.
    GROW = "grow"  # Rules that feed themselves, given a few iterations.
    ROWS = "rows"
    ONCE = "once"  # One iteration after all of those, so that no split is split again.
    STORE = "store"
    INLINE = "inline"


Statement: TypeAlias = Callable[..., Equation | Iterable[Equation]]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    group: str
    mark: Mark
    stage: Stage
    statement: Statement
    file: Path | None = None  # The user's file that it was loaded from.
    defines: Definition | None = None  # It equates that composite op with its decomposition.

    @functools.cached_property
    def equations(self) -> list[Equation]:
        found: list[Equation] = []
        for variables in _stand_ins(self.statement):
            stated = self.statement(**variables)
            found += stated if isinstance(stated, list | tuple | Iterator) else [stated]  # type: ignore[list-item]
        if not found or not all(isinstance(equation, Equation) for equation in found):
            raise TypeError("a rule must return equal(left, right), or a list of them")
        return found


class Group:
    """The rules on one subject. An instance is their decorator: `@rule`, or `@rule(mark)`."""

    def __init__(self, name: str, stage: Stage) -> None:
        self.name, self.stage = name, stage
        self.rules: list[Rule] = []

    @overload
    def __call__(self, mark: Statement, /) -> Rule: ...

    @overload
    def __call__(
        self, mark: Mark = ..., stage: Stage | None = ...
    ) -> Callable[[Statement], Rule]: ...

    def __call__(self, mark: Mark | Statement = Mark.EXACT, stage: Stage | None = None) -> object:
        if not isinstance(mark, Mark):
            return self()(mark)

        def register(statement: Statement) -> Rule:
            rule = Rule(statement.__name__, self.name, mark, stage or self.stage, statement)
            self.rules.append(rule)
            return rule

        return register


def _stand_ins(statement: Statement) -> Iterator[dict[str, object]]:
    """Arguments for a rule, once for each member of a family of ops, and each of its arities."""
    hints = get_type_hints(statement)
    names = list(inspect.signature(statement).parameters)
    if untyped := [name for name in names if name not in hints]:
        raise TypeError(f"the variable {untyped[0]} needs a type, as in {untyped[0]}: Tensor")
    families = [get_args(h) if isinstance(h, UnionType) else (h,) for h in map(hints.get, names)]
    for kinds in itertools.product(*families):
        arities = (0,) if Tensors not in kinds else next(k.ARITIES for k in kinds if _is_op(k))
        for arity in arities:
            yield {n: _stand_in(n, kind, arity) for n, kind in zip(names, kinds, strict=True)}


def _is_op(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, ops.Op)


def tensors(count: int, stem: str = "x") -> Tensors:
    return tuple(Tensor(None, _name=f"{stem}{i}") for i in range(count))


def _stand_in(name: str, kind: Any, arity: int) -> object:
    if kind is Factors:
        return FACTORS
    if kind == Tensors:
        return tensors(arity, name.removesuffix("s"))
    return kind(None, _name=name) if kind in (Tensor, ScalarTerm) else Unknown(name, kind)
