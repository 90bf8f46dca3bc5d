"""Measures the verifier: makes small faults in the source of the rules, and counts those it finds.

    python -m benchmarks.mutants [--every 5] [--first 0] [--all] [MODULE...]

A mutant is caught if a rule that it reaches fails `eqsat verify` at the default effort. Many are
still right, as when a guard only limited growth. `surviving_mutants.csv` says why each that passes
is right, or why the verifier misses it. Those that are right run only with --all.
"""

import argparse
import csv
import signal
import sys
from collections import Counter
from pathlib import Path

from benchmarks.mutations import MODULES, Mutant, mutants, reached_rules
from eqsat._core.egraph.compiler import CompiledEquation
from eqsat._core.egraph.rule import Rule
from eqsat.rules._verifier import checks

EXAMPLES = 100
SECONDS_TO_LOAD = 5  # A change to the bound of a loop may keep a rule from ever being stated.
RIGHT, CAUGHT, MISSED, UNEXPLAINED = "right", "caught", "missed", "unexplained"
NEVER_MATCHES, NO_RULE = "never matches", "gives no rule"


def explanations() -> dict[tuple[str, str, str], str]:
    """`RIGHT` or `MISSED`, by file, function and changed line."""
    with Path(__file__).with_name("surviving_mutants.csv").open(encoding="utf-8") as file:
        return {(x["file"], x["function"], x["line"]): x["verdict"] for x in csv.DictReader(file)}


def time_out(*_: object) -> None:
    raise TimeoutError


def compiles(rule: Rule) -> bool:
    """As a file of rules must, before it is verified."""
    try:
        return all(CompiledEquation(equation, rule.mark, hash) for equation in rule.equations)
    except Exception:
        return False


def verdict(mutant: Mutant) -> str | None:
    """None if it survives."""
    signal.signal(signal.SIGVTALRM, time_out)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_TO_LOAD)
    try:
        rules = [rule for rule in reached_rules(mutant) if rule.equations]
    except Exception:
        return NO_RULE
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    if not (rules and all(map(compiles, rules))):
        return NO_RULE
    for rule in rules:
        if failure := checks.check_rule(rule, EXAMPLES, seed=0, shrinks=False).failure:
            return NEVER_MATCHES if failure.reason == "it never matched" else CAUGHT
    return None


def main(modules: list[str], every: int, first: int, runs_all: bool) -> None:
    chosen = (x for x in MODULES if not modules or x.__name__.endswith(tuple(modules)))
    known, counts = explanations(), Counter[str]()
    for mutant in [x for module in chosen for x in mutants(module)][first::every]:
        explained = known.get(mutant.key, UNEXPLAINED)
        found = (verdict(mutant) if runs_all or explained != RIGHT else None) or explained
        counts[found] += 1
        print(found, mutant.kind, *mutant.key, sep="\t", flush=True)
    print(", ".join(f"{count} {found}" for found, count in counts.most_common()))
    if wrong := counts[CAUGHT] + counts[MISSED] + counts[UNEXPLAINED]:
        print(
            f"{counts[CAUGHT] / wrong:.1%} of the {wrong} that rewrite wrongly or raise are caught"
        )
    sys.exit(counts[UNEXPLAINED] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="such as views or matmul")
    parser.add_argument("--every", type=int, default=1, help="take one mutant in so many")
    parser.add_argument("--first", type=int, default=0, help="the one to start from")
    parser.add_argument("--all", dest="runs_all", action="store_true")
    main(**vars(parser.parse_args()))
