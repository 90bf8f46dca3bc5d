"""Writes the reference pages that come from the code: python docs/generate.py"""

import textwrap
from pathlib import Path

from eqsat._onnx.converting import CONVERTERS
from eqsat.rules._catalog import RULES, groups_of
from eqsat.rules._printing import as_record

DOCS = Path(__file__).parent


def rule_reference() -> str:
    lines = [
        "# Rule reference",
        "",
        "Generated from the rules by `python docs/generate.py`; `eqsat rules` prints the same.",
        "The marks are explained in [numerics](numerics.md).",
    ]
    for group in groups_of(RULES):
        lines += ["", f"## {group}"]
        for record in (as_record(rule) for rule in RULES if rule.group == group):
            lines += ["", f"**`{record['name']}`**, {record['mark']}. {record['note']}".strip()]
            lines += ["", "```", record["equation"], "```"]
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
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
