"""Every rule, and the choice among them that the options make."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.support.errors import EqsatError
from eqsat.rules import (
    _arithmetic,
    _chains,
    _composites,
    _concats,
    _contractions,
    _convolutions,
    _definitions,
    _elementwise,
    _fusion,
    _gathers,
    _matmul,
    _reductions,
    _rows,
    _sorting,
    _split,
    _strided,
    _views,
)
from eqsat.rules._user import GROUP, load_file
from eqsat.rules._user_ops import UserOp

_SUBJECTS = (
    _views,
    _concats,
    _strided,
    _arithmetic,
    _elementwise,
    _matmul,
    _contractions,
    _convolutions,
    _reductions,
    _sorting,
    _chains,
    _split,
    _gathers,
    _rows,
    _fusion,
)
RULES = [rule for subject in _SUBJECTS for rule in subject.rule.rules]
CHECKS = ("simplifier", "audit")  # What `eqsat verify` runs besides the rules.


def groups_of(rules: Iterable[Rule]) -> list[str]:
    return list(dict.fromkeys(rule.group for rule in rules))


def all_rules(files: Iterable[Path] = ()) -> list[Rule]:
    """Ours, then those in `files`, then those that their composite ops need.

    A user's rule takes the place of ours of the same name.
    """
    own: dict[str, Rule] = {}
    file_of: dict[UserOp, Path] = {}
    for path in dict.fromkeys(files):
        rules, ops = load_file(path, file_of)
        for rule in rules:
            if rule.name in (*own, *groups_of(RULES), GROUP, _definitions.GROUP, *CHECKS):
                raise _taken(rule.name, rule.statement)
            own[rule.name] = rule
        for op in (op for op in ops if op not in file_of):
            if any(op.name == other.name for other in file_of):
                raise _taken(op.name, op.function)
            file_of[op] = path
    added = {rule.name: rule for rule in _for_composites(list(own.values()), file_of)}
    if name := min(added.keys() & own.keys(), default=None):
        raise _taken(name, own[name].statement)
    return [*(rule for rule in RULES if rule.name not in own), *own.values(), *added.values()]


def _for_composites(rules: Sequence[Rule], file_of: Mapping[Any, Path]) -> Iterator[Rule]:
    for rule in _definitions.definition_rules(rules, file_of):
        yield replace(rule, file=file_of.get(rule.defines))
    for equation in (equation for rule in rules for equation in rule.equations):
        for definition, _ in _definitions.named_in(equation._left):
            yield from _composites.SPELLINGS.get(definition.name, ())


def _taken(name: str, function: Callable[..., object]) -> EqsatError:
    place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
    return EqsatError(f"{place}: the name {name} is taken; choose another")


def enabled_rules(rules: Sequence[Rule], exact: bool, disable: Collection[str]) -> list[Rule]:
    require_known(disable, rules)
    return [
        rule
        for rule in rules
        if rule.name not in disable and rule.group not in disable
        if rule.mark is Mark.EXACT or not exact
    ]


def require_known(names: Iterable[str], rules: Sequence[Rule], others: Sequence[str] = ()) -> None:
    groups = [*groups_of(rules), *others]
    known = groups + [rule.name for rule in rules]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}? " if close else ""
            raise EqsatError(
                f"no rule or group is named {name!r}; {hint}the groups are {', '.join(groups)}"
            )
