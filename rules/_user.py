"""Rules from a user's file."""

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import overload

from eqsat._core.egraph import rule as language
from eqsat._core.egraph.compiler import CompiledEquation
from eqsat._core.egraph.rule import Equation, Mark, Rule, Stage, Statement
from eqsat._core.egraph.terms import Tensor
from eqsat._core.support.errors import EqsatError, RuleError
from eqsat._core.support.plugins import run_file

GROUP = "user"

_stated: ContextVar[list[Rule]] = ContextVar("the rules of the file that is being loaded")


def equal(left: Tensor, right: Tensor, *, when: bool | Sequence[bool] = True) -> Equation:
    """Wherever `left` matches and every guard in `when` holds, it equals `right`."""
    return replace(language.equal(left, right, when=when), _knows_open_sizes=False)


@overload
def rule(statement: Statement, /) -> Statement: ...


@overload
def rule(*, mark: str) -> Callable[[Statement], Statement]: ...


def rule(statement: Statement | None = None, /, *, mark: str = "exact") -> object:
    """Makes a rule of a function. `mark` is "exact", "reordering" or "finite"."""
    marks = [known.value for known in Mark]
    if mark not in marks:
        raise EqsatError(f"no mark is named {mark!r}; choose from {', '.join(marks)}")
    if statement is None:
        return lambda statement: rule(statement, mark=mark)  # type: ignore[call-overload]
    if not inspect.isfunction(statement):
        raise EqsatError('put @rule, or @rule(mark="reordering"), above a function')
    # Nothing says that it shrinks the e-graph, so it gets the few rounds of the growing rules.
    _stated.get([]).append(Rule(statement.__name__, GROUP, Mark(mark), Stage.GROW, statement))
    return statement


def load_rules(path: Path) -> list[Rule]:
    """Runs the file, and compiles each rule in it, so that a malformed one is refused now."""
    rules: list[Rule] = []
    token = _stated.set(rules)
    try:
        run_file(path)
    finally:
        _stated.reset(token)
    if not rules:
        raise EqsatError(f"{path} holds no rule; put @rule above each one")
    rules = [replace(found, file=path) for found in rules]
    for found in rules:
        try:
            for equation in found.equations:
                CompiledEquation(equation, found.mark, hash)
        except Exception as error:
            raise RuleError.raised(found.name, found.statement, error) from None
    return rules
