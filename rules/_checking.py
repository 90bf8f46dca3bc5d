"""Checks of a user's rules file: a quick one before it is used, and a thorough one for pytest.

The verifier is slow to import, so it waits until a rule is checked.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from eqsat._core.egraph.rule import Rule
from eqsat._core.support.cache import cached
from eqsat.rules._user import load_rules

_PASSED = b"passed"


def warn_if_wrong(path: Path, rules: Sequence[Rule]) -> None:
    """The verdict on each rule is remembered for as long as the file has the same text."""
    text = path.read_bytes()
    for rule in rules:
        verdict = cached("verdicts", repr((text, rule.name)), partial(_quick_verdict, rule))
        if verdict != _PASSED:
            message = f"the rule {rule.name} in {path} fails a quick check: {verdict.decode()}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _quick_verdict(rule: Rule) -> bytes:
    from eqsat.rules._verifier.checks import check_quickly

    failure = check_quickly(rule)
    return str(failure).encode() if failure else _PASSED


def as_tests(
    path: str | os.PathLike[str], *, examples: int = 100, seed: int = 0
) -> Callable[..., None]:
    """A pytest test with a case for each rule in the file. Give it a name that starts with test."""
    import pytest

    @pytest.mark.parametrize("rule", load_rules(Path(path)), ids=lambda rule: rule.name)
    def test(rule: Rule) -> None:
        from eqsat.rules._verifier.checks import check_rule

        if failure := check_rule(rule, examples, seed).failure:
            pytest.fail(str(failure), pytrace=False)

    return test
