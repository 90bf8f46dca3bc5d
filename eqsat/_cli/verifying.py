"""The commands that list rules and verify them."""

import importlib.util
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hypothesis.configuration import set_hypothesis_home_dir

from eqsat._cli import report
from eqsat._core.egraph.rule import Rule
from eqsat._core.support.errors import EqsatError
from eqsat.rules._catalog import CHECKS, all_rules, require_known
from eqsat.rules._printing import as_record
from eqsat.rules._prover.standing import LAWS, Proof, Standing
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
    names: Sequence[str],
    files: Sequence[Path],
    examples: int,
    seed: int,
    as_json: bool,
    prove: bool = False,
) -> None:
    rules = all_rules(files)
    require_known(names, rules, (*CHECKS, LAWS) if prove else CHECKS)
    checks, provers = _checks(rules, names), _provers(rules) if prove else {}
    if prove and (not names or LAWS in names):
        checks.setdefault(LAWS, lambda *_: Outcome(LAWS, 0, None))
    outcomes, proofs = [], {}
    # Hypothesis keeps caches, which do not belong in the user's folder.
    with tempfile.TemporaryDirectory(prefix="eqsat-") as home:
        set_hypothesis_home_dir(home)
        for name, check in checks.items():
            with report.progress() as progress:
                progress(f"Checking {name}")
                outcome = check(examples, seed)
                if prove:
                    progress(f"Proving {name}")
                    outcome, proofs[name] = _with_proof(outcome, provers[name])
            outcomes.append(outcome)
            if not as_json:
                _show(outcome, proofs.get(name))
        set_hypothesis_home_dir(None)
    failed = [outcome.name for outcome in outcomes if outcome.failure]
    if as_json:
        records = [_as_json(outcome) | _about(proofs.get(outcome.name)) for outcome in outcomes]
        print(json.dumps({"passed": not failed, "seed": seed, "checks": records}, indent=2))
    if failed:
        raise EqsatError(
            f"{len(failed)} of {len(outcomes)} checks failed: {', '.join(failed)}; "
            f"repeat with --seed {seed} --examples {examples}{' --prove' * prove}"
        )
    if not as_json:
        out = report.console()
        out.print(f"{len(outcomes)} of {len(outcomes)} checks passed, at seed {seed}.")
        if prove:
            out.print(f"{sum(x.standing is Standing.PROVED for x in proofs.values())} proved.")


def _provers(rules: list[Rule]) -> dict[str, Callable[[], Proof]]:
    if importlib.util.find_spec("z3") is None:
        raise EqsatError("--prove needs z3; install it with: pip install 'eqsat[prove]'")
    from eqsat.rules._prover.checks import proofs_of

    return proofs_of(rules)


def _with_proof(outcome: Outcome, prover: Callable[[], Proof]) -> tuple[Outcome, Proof]:
    """A counterexample comes first, whoever finds it: sampling also looks beyond any bounds."""
    if failure := outcome.failure:
        standing = Standing.REFUTED if outcome.examples or failure.results else Standing.SAMPLED
        return outcome, Proof(standing, failure.reason)
    proof = prover()
    if outcome.name == LAWS and proof.standing is not Standing.PROVED:
        return replace(outcome, failure=Counterexample(proof.summary, "", {})), proof
    return replace(outcome, failure=proof.counterexample), proof


def _about(proof: Proof | None) -> dict[str, str]:
    if proof is None:
        return {}
    if proof.standing is Standing.PROVED:
        return {"proof": proof.standing, "bounds": f"{proof.summary}; {proof.bounds}"}
    return {"proof": proof.standing, "why": proof.summary}


def _checks(rules: list[Rule], names: Sequence[str]) -> dict[str, Callable[[int, int], Outcome]]:
    checks: dict[str, Callable[[int, int], Outcome]] = {
        rule.name: partial(check_rule, rule)
        for rule in rules
        if not names or rule.name in names or rule.group in names
        if not rule.defines  # It holds by definition. The audit runs it.
    }
    if not names or "simplifier" in names:
        checks["simplifier"] = check_simplifier
    if not names or "audit" in names:
        checks["audit"] = partial(check_audit, rules)
    return checks


def _show(outcome: Outcome, proof: Proof | None) -> None:
    out, failure = report.console(), outcome.failure
    if failure is None:
        more = f", and {outcome.open_examples} with open sizes" if outcome.open_examples else ""
        sampled = f", {outcome.examples} examples{more}" if outcome.examples else ""
        out.print(f"ok      {outcome.name}{sampled}")
        if proof:
            out.print(f"        {proof}", soft_wrap=True)
        return
    out.print(f"FAILED  {outcome.name}: {failure.reason}", style="bold", soft_wrap=True)
    out.print(failure.evidence, soft_wrap=True)


def _as_json(outcome: Outcome) -> dict[str, Any]:
    failure = outcome.failure
    described: dict[str, Any] = {"name": outcome.name, "examples": outcome.examples}
    described["open_examples"] = outcome.open_examples
    if failure:
        # As text, since JSON has no NaN and no infinity.
        values = [(name, x.astype(str).tolist()) for name, x in failure.arrays]
        count = len(failure.inputs)
        described |= {"reason": failure.reason, "graph": failure.graph}
        described |= {"inputs": dict(values[:count]), **dict(values[count:])}
    return described | {"passed": not failure}
