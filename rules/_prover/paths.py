"""Runs a function once for each way in which its choices and its tests of unknowns can come out."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from eqsat.rules._prover.solver import Solver

_T = TypeVar("_T")
Formula: TypeAlias = str | bool


# None of these is an `Exception`, which a rule's own code might catch.
class Impossible(BaseException):
    """The path contradicts itself, or the rule does not match on it."""


class Unsupported(BaseException):
    """The prover cannot follow the rule. The text says why."""


class NeedsValue(Unsupported):
    """The rule's code does what only a known integer can."""


class Unproved(BaseException):
    """A claim may be false on this path."""


class Seam(BaseException):
    """The terms of a reduction are not all alike: `gap` is negative for some of them only."""

    def __init__(self, gap: Any) -> None:
        self.gap = gap


@dataclass
class Path:
    solver: Solver
    arithmetic: ModuleType | None = None  # Its functions replace those of `integers.py`.
    script: list[int] = field(default_factory=list)  # The choices to make first.
    taken: list[tuple[int, int]] = field(default_factory=list)  # Each choice, and out of how many.
    facts: tuple[str, ...] = ()
    count: int = 0  # Of the unknowns.
    solved: dict[str, Any] = field(default_factory=dict)  # Unknowns in terms of the others.
    least: dict[str, int] = field(default_factory=dict)
    notes: dict[Any, Any] = field(default_factory=dict)  # What else has been settled on the path.
    running: frozenset[str] = frozenset()  # The unknowns that run over the terms of a reduction.

    def branch(self, script: list[int]) -> Path:
        copies: Any = {name: dict(getattr(self, name)) for name in ("solved", "least", "notes")}
        return replace(self, script=script, taken=[], **copies)


_PATH: ContextVar[Path] = ContextVar("path")
current = _PATH.get


def explore(run: Callable[[], _T], start: Path) -> Generator[_T]:
    """What `run` gives on each path. That path stays current until the next is asked for."""
    script: list[int] = []
    outer = _PATH.get(start)
    while True:
        start.solver.spend(1)
        _PATH.set(path := start.branch(script))
        try:
            yield run()
        except Impossible:
            pass
        finally:
            _PATH.set(outer)
        while path.taken and path.taken[-1][0] + 1 == path.taken[-1][1]:
            path.taken.pop()
        if not path.taken:
            return
        script = [choice for choice, _ in path.taken]
        script[-1] += 1


def always(claim: Callable[[], bool]) -> bool:
    """Whether it holds on every continuation of the current path, which it leaves as it is."""

    def holds() -> bool:
        return claim() or (bool(current().taken) and entails(False, True))

    with closing(explore(holds, current())) as outcomes:
        return all(outcomes)


def choose(options: Sequence[_T]) -> _T:
    if len(options) < 2:
        assume(bool(options))
        return options[0]
    path = current()
    choice = path.script[len(path.taken)] if len(path.taken) < len(path.script) else 0
    path.taken.append((choice, len(options)))
    return options[choice]


def new_name(sort: str) -> str:
    path = current()
    path.count += 1
    return f"{sort}{path.count}"


def assume(formula: Formula) -> None:
    if formula is False:
        raise Impossible
    if formula is not True and formula not in (path := current()).facts:
        path.facts += (formula,)


def entails(formula: Formula, nonlinear: bool | None = None) -> bool:
    """Whether it provably holds. By default z3 reasons about products if the formula has some."""
    path = current()
    if formula is True or formula in path.facts:
        return True
    if nonlinear is None:
        if formula is False:
            return False
        nonlinear = "times" in formula or "quot" in formula
    facts = path.facts if formula is False else (*path.facts, f"(not {formula})")
    return path.solver.contradict(facts, False) or (
        nonlinear and path.solver.contradict(facts, True)
    )


def decide(formula: Formula, gap: object = None) -> bool:
    """Where the facts leave it open, one path takes it to be true and another to be false."""
    if isinstance(formula, bool):
        return formula
    for nonlinear in False, None:
        if entails(formula, nonlinear):
            return True
        if entails(negation(formula), nonlinear):
            return False
    if (running := current().running) and running & names_in(formula):
        raise Seam(gap)
    holds = choose([True, False])
    assume(formula if holds else negation(formula))
    return holds


def demand(formula: Formula, fault: str) -> None:
    if not entails(formula, True):
        assume(negation(formula))  # So that an example of the path shows the fault.
        raise Unproved(fault)


def names_in(text: str) -> set[str]:
    return set(re.findall(r"\bv\d+\b", text))


def negation(formula: Formula) -> Formula:
    return not formula if isinstance(formula, bool) else f"(not {formula})"


def all_of(*formulas: Formula) -> Formula:
    texts = [formula for formula in formulas if isinstance(formula, str)]
    if False in formulas or not texts:
        return False not in formulas
    return texts[0] if len(texts) == 1 else f"(and {' '.join(texts)})"


def implies(given: Formula, then: Formula) -> Formula:
    return then if given is True else negation(all_of(given, negation(then)))


class OneOf:
    """One of a few options, such as an element type, which is not chosen until it is looked at."""

    def __init__(self, options: Sequence[Any]) -> None:
        self.options = options


def _root(x: Any) -> Any:
    while isinstance(x, OneOf) and x in (notes := current().notes):
        x = notes[x]
    return x


def options_of(x: Any) -> Sequence[Any]:
    return root.options if isinstance(root := _root(x), OneOf) else [root]


def chosen(x: Any) -> Any:
    if isinstance(x := _root(x), OneOf):
        current().notes[x] = choose(x.options)
    return _root(x)


def unify(a: Any, b: Any) -> None:
    """Assumes that two choices are the same."""
    if (a := _root(a)) is not (b := _root(b)):
        allowed = options_of(b)
        shared = [option for option in options_of(a) if option in allowed]
        assume(bool(shared))
        merged = OneOf(shared) if len(shared) > 1 else shared[0]
        current().notes.update({x: merged for x in (a, b) if isinstance(x, OneOf)})


def ask(x: Any, name: str) -> Any:
    """An attribute. The options that agree on it, or that each are their own, stay one choice."""
    groups: dict[Any, list[Any]] = {}
    for option in options_of(x):
        answer = getattr(option, name)
        groups.setdefault(OneOf if answer is option else answer, []).append(option)
    answer = choose(list(groups))
    if len(groups) > 1:
        unify(x, OneOf(groups[answer]))
    return x if answer is OneOf else answer


def is_one_choice(a: Any, b: Any) -> bool:
    return _root(a) is _root(b)


def same_choice(a: Any, b: Any) -> bool:
    return is_one_choice(a, b) or chosen(a) == chosen(b)
