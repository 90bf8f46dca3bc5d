"""Every rule, and the choice among them that the options make."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.ir.definitions import Definition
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
from eqsat.rules._user import GROUP, RulesFile, load_file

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
    loaded = {path: load_file(path) for path in dict.fromkeys(files)}
    own: dict[str, Rule] = {}
    for rule in (rule for each in loaded.values() for rule in each.rules):
        if rule.name in (*own, *groups_of(RULES), GROUP, _definitions.GROUP, *CHECKS):
            raise _taken(rule.name, rule.statement)
        own[rule.name] = rule
    added = {rule.name: rule for rule in _for_composites(list(own.values()), loaded)}
    if name := min(added.keys() & own.keys(), default=None):
        raise _taken(name, own[name].statement)
    return [*(rule for rule in RULES if rule.name not in own), *own.values(), *added.values()]


def _for_composites(rules: Sequence[Rule], loaded: Mapping[Path, RulesFile]) -> Iterator[Rule]:
    files: dict[Definition, Path] = {}
    for path, each in loaded.items():
        for op in each.ops:
            if any(op.name == other.name for other in files):
                raise _taken(op.name, op.function)
            files[op] = path
    for rule in _definitions.definition_rules(rules, files):
        yield replace(rule, file=rule.defines and files.get(rule.defines))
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
