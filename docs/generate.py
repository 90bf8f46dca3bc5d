"""Writes the reference pages that come from the code: python docs/generate.py

With `--prove [RULE...]` it first proves those rules, or all, for the table of their standings.
"""

import csv
import sys
import textwrap
from pathlib import Path

from eqsat._onnx.converting import CONVERTERS
from eqsat.rules._catalog import RULES, groups_of
from eqsat.rules._printing import as_record

DOCS = Path(__file__).parent
STANDINGS = DOCS / "standings.csv"


def standings() -> dict[str, list[str]]:
    """For each rule: its standing, the kind of its proof or why there is none, and the bounds."""
    with STANDINGS.open(encoding="utf-8", newline="") as file:
        return {name: row for name, *row in csv.reader(file)}


def write_standings(names: list[str]) -> None:
    from eqsat.rules._prover.proofs import prove

    known = standings()
    for rule in RULES:
        if not names or rule.name in names or rule.name not in known:
            proof = prove(rule)
            known[rule.name] = [proof.standing, proof.summary, proof.bounds]
            print(f"{rule.name}: {proof}", flush=True)
    with STANDINGS.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([x.name, *known[x.name]] for x in RULES)


def rule_reference() -> str:
    known = standings()
    lines = [
        "# Rule reference",
        "",
        "Generated from the rules by `python docs/generate.py`; `eqsat rules` prints the same.",
        "The marks are explained in [numerics](numerics.md),",
        "and the standings in [proofs](proofs.md).",
    ]
    for group in groups_of(RULES):
        lines += ["", f"## {group}"]
        for record in (as_record(rule) for rule in RULES if rule.group == group):
            lines += ["", f"**`{record['name']}`**, {record['mark']}. {record['note']}".strip()]
            lines += ["", "```", record["equation"], "```"]
            standing, summary, bounds = known.get(record["name"], ["sampled", "not tried", ""])
            said = f"Proved {summary}; {bounds}." if bounds else f"Only {standing}: {summary}."
            lines += ["", said]
    return "\n".join(lines) + "\n"


def op_reference() -> str:
    lines = [
        "# Op reference",
        "",
        "Generated from the importer by `python docs/generate.py`. eqsat plans and runs these ops:",
        "",
        textwrap.fill(", ".join(f"`{name}`" for name in sorted(CONVERTERS)) + ".", 100),
        "",
        "It also runs `If` on a known condition, and any op that ONNX defines by a body of these,",
        "such as `Attention`. Any other op runs [in onnxruntime](onnx.md#ops-left-to-onnxruntime),",
        "and [passes through](onnx.md#pass-through) when a model is written back.",
    ]
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    return {DOCS / "rule-reference.md": rule_reference(), DOCS / "op-reference.md": op_reference()}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--prove"]:
        pages()  # A rule keeps its equations, which must not be made from the prover's stand-ins.
        write_standings(sys.argv[2:])
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
