"""The commands that list rules and verify them."""

import json
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis.configuration import set_hypothesis_home_dir

from eqsat._cli import report
from eqsat._core.egraph.rule import Rule
from eqsat._core.ir.dtypes import Array, DType, convert
from eqsat._core.support.errors import EqsatError
from eqsat.rules._catalog import CHECKS, all_rules, require_known
from eqsat.rules._printing import as_record
from eqsat.rules._verifier.checks import Outcome, check_audit, check_rule, check_simplifier
from eqsat.rules._verifier.judging import Counterexample


def list_rules(files: Sequence[Path], as_json: bool) -> None:
    records = list(map(as_record, all_rules(files)))
    if as_json:
        print(json.dumps(records, indent=2))
        return
    out = report.console()
    for record in records:
        out.print("{name}  ({group}, {mark})".format_map(record), style="bold")
        for line in record["equation"].splitlines():
            out.print(f"    {line}", soft_wrap=True)


def verify(
    names: Sequence[str], files: Sequence[Path], examples: int, seed: int, as_json: bool
) -> None:
    rules = all_rules(files)
    require_known(names, rules, CHECKS)
    outcomes = []
    # Hypothesis keeps caches, which do not belong in the user's folder.
    with tempfile.TemporaryDirectory(prefix="eqsat-") as home:
        set_hypothesis_home_dir(home)
        for name, check in _checks(rules, names).items():
            with report.progress() as progress:
                progress(f"Checking {name}")
                outcomes.append(check(examples, seed))
            if not as_json:
                _show(outcomes[-1])
        set_hypothesis_home_dir(None)
    failed = [outcome.name for outcome in outcomes if outcome.failure]
    if as_json:
        checks = list(map(_as_json, outcomes))
        print(json.dumps({"passed": not failed, "seed": seed, "checks": checks}, indent=2))
    if failed:
        raise EqsatError(
            f"{len(failed)} of {len(outcomes)} checks failed: {', '.join(failed)}; "
            f"repeat with --seed {seed} --examples {examples}"
        )
    if not as_json:
        report.console().print(f"{len(outcomes)} of {len(outcomes)} checks passed, at seed {seed}.")


def _checks(rules: list[Rule], names: Sequence[str]) -> dict[str, Callable[[int, int], Outcome]]:
    checks: dict[str, Callable[[int, int], Outcome]] = {
        rule.name: partial(check_rule, rule)
        for rule in rules
        if not names or rule.name in names or rule.group in names
    }
    if not names or "simplifier" in names:
        checks["simplifier"] = check_simplifier
    if not names or "audit" in names:
        checks["audit"] = partial(check_audit, rules)
    return checks


def _show(outcome: Outcome) -> None:
    out, failure = report.console(), outcome.failure
    if failure is None:
        more = f", and {outcome.open_examples} with open sizes" if outcome.open_examples else ""
        out.print(f"ok      {outcome.name}, {outcome.examples} examples{more}")
        return
    out.print(f"FAILED  {outcome.name}: {failure.reason}", style="bold", soft_wrap=True)
    lines = failure.graph.splitlines()
    for name, values in _arrays(failure):
        head = f"{name} = "
        lines += (head + np.array2string(values, separator=", ", prefix=head)).splitlines()
    out.print(textwrap.indent("\n".join(lines), " " * 8), soft_wrap=True)


def _arrays(failure: Counterexample) -> list[tuple[str, Array]]:
    named = [*failure.inputs.items(), *zip(("left", "right"), failure.results, strict=False)]
    return [(name, convert(x, DType.of(x).compute)) for name, x in named]


def _as_json(outcome: Outcome) -> dict[str, Any]:
    failure = outcome.failure
    described: dict[str, Any] = {"name": outcome.name, "examples": outcome.examples}
    described["open_examples"] = outcome.open_examples
    if failure:
        # As text, since JSON has no NaN and no infinity.
        values = [(name, x.astype(str).tolist()) for name, x in _arrays(failure)]
        count = len(failure.inputs)
        described |= {"reason": failure.reason, "graph": failure.graph}
        described |= {"inputs": dict(values[:count]), **dict(values[count:])}
    return described | {"passed": not failure}
