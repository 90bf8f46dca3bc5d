"""The examples in the README and the docs are run as they stand."""

import re
import runpy

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_PAGES = "cost-models.md", "writing-rules.md"  # They search long rows, or verify rules.


def having(pattern):
    return [page for page in PAGES if re.search(pattern, page.read_text(encoding="utf-8"))]


def assert_prints(session, cli):
    """Each `$ eqsat ...` line prints the lines after it, where `...` stands for any text."""
    for line, *expected in map(str.splitlines, session.split("$ eqsat ")[1:]):
        status, out = cli(line)
        printed = " ".join(f"{out} {status or ''}".split())
        parts = " ".join(" ".join(expected).split()).split("...")
        assert re.fullmatch(".*".join(re.escape(part.strip()) for part in parts), printed), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text()):
        titles = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


@pytest.mark.parametrize(
    ("page", "with_torch"),
    [
        pytest.param(page, False, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in having("```python|```console")
    ]
    + [pytest.param(page, True, marks=pytest.mark.frameworks) for page in having("import torch")],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_examples_run_as_they_are_told(page, with_torch, tmp_path, cli):
    """A Python block is run if it imports eqsat itself, and else saved under its first comment."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text, scope = page.read_text(encoding="utf-8"), {}
    for block in re.finditer(r"^```(python|console)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if ("import torch" in block[2]) != with_torch:
            continue
        if block[1] == "console":
            assert_prints(block[2], cli)
        elif re.search("^import (eqsat|torch)$", block[2], re.MULTILINE):
            exec(block[2], scope)
        else:
            name = re.match(r"# (\w+\.py)\n", block[2])[1]
            (tmp_path / name).write_text(block[2])


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"
