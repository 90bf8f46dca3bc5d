"""The examples in the README and the docs are run as they stand."""

import re
import runpy

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# They search long rows, or verify rules.
SLOW_PAGES = "cost-models.md", "egraph.md", "writing-rules.md"


def having(pattern):
    return [page for page in PAGES if re.search(pattern, page.read_text(encoding="utf-8"))]


def assert_reads(text, expected):
    """`...` stands for any text."""
    text, parts = " ".join(text.split()), " ".join(expected.split()).split("...")
    assert re.fullmatch(".*".join(re.escape(part.strip()) for part in parts), text), text


def assert_prints(session, cli):
    """Each `$ eqsat ...` line prints the lines after it."""
    for line, *expected in map(str.splitlines, session.split("$ eqsat ")[1:]):
        status, out = cli(line)
        assert_reads(f"{out} {status or ''}", " ".join(expected))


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
def test_the_examples_run_as_they_are_told(page, with_torch, tmp_path, cli, capsys):
    """A Python block is saved if its first comment names a file, and it does not import eqsat.

    Else it is run, and must print any text block that follows it.
    """
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text, scope = page.read_text(encoding="utf-8"), {}
    pattern = r"^```(python|console)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?"
    for block in re.finditer(pattern, text, re.DOTALL | re.MULTILINE):
        if ("import torch" in block[2]) != with_torch:
            continue
        file = re.match(r"# (\w+\.py)\n", block[2])
        if block[1] == "console":
            assert_prints(block[2], cli)
        elif file and not re.search("^import (eqsat|torch)$", block[2], re.MULTILINE):
            (tmp_path / file[1]).write_text(block[2])
        else:
            capsys.readouterr()
            exec(block[2], scope)
            assert_reads(capsys.readouterr().out, block[3] or "...")


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"
