"""Every rule, and the choice among them that the options make."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.support.errors import EqsatError
from eqsat.rules import (
    _arithmetic,
    _chains,
    _concats,
    _contractions,
    _convolutions,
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
from eqsat.rules._user import GROUP, load_rules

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
    """Ours, then those in `files`. A user's rule takes the place of ours of the same name."""
    own: dict[str, Rule] = {}
    for rule in (rule for path in dict.fromkeys(files) for rule in load_rules(path)):
        if rule.name in (*own, *groups_of(RULES), GROUP, *CHECKS):
            code = rule.statement.__code__
            place = f"{code.co_filename}:{code.co_firstlineno}"
            raise EqsatError(f"{place}: the name {rule.name} is taken; choose another")
        own[rule.name] = rule
    return [*(rule for rule in RULES if rule.name not in own), *own.values()]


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
