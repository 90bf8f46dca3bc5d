"""Rules and ops from a user's file."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, overload

from eqsat._core.egraph import rule as language
from eqsat._core.egraph.compiler import CompiledEquation
from eqsat._core.egraph.rule import Equation, Mark, Rule, Stage, Statement
from eqsat._core.egraph.terms import Tensor, composite
from eqsat._core.support.errors import EqsatError, RuleError
from eqsat._core.support.plugins import run_file
from eqsat.rules._user_ops import UserOp

GROUP = "user"

_OP = "eqsat_op"  # An attribute of what `elementwise` returns.
_P = ParamSpec("_P")


class RulesFile(NamedTuple):
    rules: list[Rule]
    ops: list[UserOp]


_loading: ContextVar[RulesFile] = ContextVar("what the file that is being loaded has stated")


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
    stated = Rule(statement.__name__, GROUP, Mark(mark), Stage.GROW, statement)
    _loading.get(RulesFile([], [])).rules.append(stated)
    return statement


def elementwise(decomposition: Callable[_P, Tensor], /) -> Callable[_P, Tensor]:
    """Makes an op of a function from tensors and float attributes to a tensor.

    Rules name the op by calling it. An ONNX node of that name in a custom domain imports as it.
    """
    if not inspect.isfunction(decomposition):
        raise EqsatError("put @elementwise above a function")
    op, known = UserOp(decomposition), _loading.get(RulesFile([], [])).ops
    op = next((each for each in known if each.source == op.source), op)
    known += [op] * (op not in known)

    @functools.wraps(decomposition)
    def named(*arguments: Any, **keywords: Any) -> Tensor:
        parameters = list(inspect.signature(decomposition).parameters)
        given = dict(zip(parameters, arguments, strict=False))
        if len(arguments) > len(parameters) or given.keys() & keywords.keys():
            raise TypeError(f"{op} takes {', '.join(parameters)}, once each")
        given |= keywords
        return composite(op, [given.pop(x) for x in op.operand_names if x in given], given)

    vars(named)[_OP] = op
    return named


def load_rules(path: Path) -> list[Rule]:
    return load_file(path).rules


def load_file(path: Path, earlier: Iterable[UserOp] = ()) -> RulesFile:
    """Runs the file, and compiles each rule in it, so that a malformed one is refused now.

    It may import the file of some `earlier` ops, which then stay the same ops.
    """
    token = _loading.set(stated := RulesFile([], list(earlier)))
    try:
        names = run_file(path)
    finally:
        _loading.reset(token)
    # An installed package is not run again, so its ops are found by their names.
    imported = [vars(x)[_OP] for x in names.values() if inspect.isfunction(x) and _OP in vars(x)]
    if not (stated.rules or stated.ops or imported):
        raise EqsatError(f"{path} holds no rule; put @rule above each one")
    rules = [replace(found, file=path) for found in stated.rules]
    for found in rules:
        try:
            for equation in found.equations:
                CompiledEquation(equation, found.mark, hash)
        except Exception as error:
            raise RuleError.raised(found.name, found.statement, error) from None
    return RulesFile(rules, list(dict.fromkeys([*stated.ops, *imported])))
