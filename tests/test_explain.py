"""`eqsat explain` and `Program.explain`: what the page says. The browser's part is beside this."""

import html
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat._explain.rivals import Term, _rounded
from eqsat._toolchains import Toolchain
from eqsat.runtime._timing import Timing
from eqsat.runtime.cpu.timing import CpuTimer
from tests.helpers import model_of, onnx_text

X = np.ones((512, 64), np.float32)
# With fewer rules the searches are short.
FEW_RULES = {"effort": "quick", "disable": ["views", "reductions", "split", "chains"]}
FLAGS = f"--effort quick --disable {','.join(FEW_RULES['disable'])}"


def normalised(scores):
    weights = np.exp(scores)
    return weights / weights.sum(1, keepdims=True)


def elements(page, tag, attributes=""):
    """The text of each such element of the file."""
    found = re.findall(f"<{tag} ?{attributes}[^>]*>(.*?)</{tag}>", page, re.DOTALL)
    return [html.unescape(re.sub("<[^>]*>", " ", x)).strip() for x in found]


def text_of(page):
    return " ".join(elements(page, "main")[0].split())


def microseconds(text):
    found = re.findall(r"([\d,.+\N{MINUS SIGN}]+)\sµs", text)
    return [float(x.replace(",", "").replace("\N{MINUS SIGN}", "-")) for x in found]


def steps_on(page):
    """As a program prints them."""
    return [
        line.strip()
        for block in elements(page, "pre", 'class="equations"')
        for line in block.split("\n")
    ]


def steps_of(program):
    return [line.strip() for line in str(program).splitlines() if line.startswith(" ")]


def explained(program, folder, **options):
    program.explain(folder / "r.html", **options)
    return (folder / "r.html").read_text(encoding="utf-8")


def written(cli, line):
    assert cli(f"{line} -o r.html")[0] == 0
    return Path("r.html").read_text(encoding="utf-8")


def test_a_function_is_explained_by_its_lines_and_its_command_makes_the_page_again(cli, tmp_path):
    program = eqsat.jit(normalised, backend="numpy", device="t4", **FEW_RULES).program(X)
    page, line = explained(program, tmp_path), normalised.__code__.co_firstlineno + 1
    assert steps_on(page) == steps_of(program)
    assert f"test_explain.py:{line} weights = np.exp(scores)" in text_of(page)
    assert "reads in0 scores" in text_of(page)
    assert "measured" not in re.sub(r"The device profile.*", "", text_of(page))

    comment, command = elements(page, "pre", 'id="command"')[0].splitlines()
    assert 'program.save("normalised.plan")' in comment
    program.save("normalised.plan")
    again = written(cli, " ".join(shlex.split(command)[1:]))
    assert "finds the same plan at the same prices" in again
    assert "np.exp(scores)" not in again  # A file's word is no reason to read another file.
    for tag, attributes in ("table", 'class="(?:terms|dearest)"'), ("dl", 'class="rules"'):
        assert elements(again, tag, attributes) == elements(page, tag, attributes) != []


def test_the_command_on_the_page_of_a_compiled_model_writes_the_same_file(cli, tmp_path):
    body = "m (float[n,6] x, float k) => (float[n,6] y) { y = Mul(x, k) }"
    Path("k.onnxtxt").write_text(onnx_text(body))
    program = eqsat.compile("k.onnxtxt", "numpy", "a10", {"n": 3}, exact=True, effort="quick")
    page = explained(program, tmp_path)
    command = elements(page, "pre", 'id="command"')[0]
    assert command.endswith("k.onnxtxt --input-shape x=3x6 --device a10 --effort quick --exact")
    assert written(cli, command.removeprefix("eqsat ")) == page


def test_a_repeated_layer_is_one_row_and_each_repeat_keeps_its_names(tmp_path):
    layers = (f"m{i} = MatMul(h{i}, w) h{i + 1} = Tanh(m{i})" for i in range(50))
    matrix = "float[32,32]"
    text = f"m ({matrix} h0, {matrix} w) => ({matrix} h50, {matrix} z)"
    model = model_of(f"{text} {{ {' '.join(layers)} z = Identity(h0) }}")
    page = explained(eqsat.compile(model, "numpy", effort="quick"), tmp_path)
    assert elements(page, "td", 'class="number" data-label="runs"') == ["49", "49", "1", "1", "1"]
    (names,) = elements(page, "pre", 'data-step="kernel17"')
    assert names == "kernel17\n  h18 (Tanh)\n  reads tmp34: m17\n  writes tmp35: h18"


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"device": "t4"}, "the same kernels with other schedules or prices"),
        ({"device": "t4", "disable": ["fusion"]}, "another plan"),
    ],
)
def test_a_loaded_plan_is_shown_as_it_is_and_the_page_says_what_it_cannot_show(
    options, found, tmp_path
):
    program = eqsat.jit(lambda scores: np.exp(scores) + 1, backend="numpy", **options).program(X)
    program.save(tmp_path / "p.plan")
    page = explained(loaded := eqsat.load(tmp_path / "p.plan", "numpy"), tmp_path)
    assert steps_on(page) == steps_of(program)
    assert microseconds(elements(page, "dl")[0]) == [round(program.predicted_us, 2)]
    assert f"finds {found}" in text_of(page)
    assert "cannot show its runners-up" in text_of(page)
    assert not elements(page, "table", 'class="(?:terms|resources|without)"')
    assert "reads in0 scores" in text_of(page)
    assert ("nor which steps compute each op" in page) == (found == "another plan")
    with pytest.raises(eqsat.EqsatError, match="would overwrite an input"):
        loaded.explain(tmp_path / "p.plan")


def test_the_page_of_a_tuned_plan_is_about_the_one_that_won(cli, monkeypatch):
    timed = []

    def the_last_is_fastest(self, timer, plans, inputs):
        timed[:] = plans
        return [-number for number in range(len(plans))]

    monkeypatch.setattr(Toolchain, "times_us", the_last_is_fastest)
    page = written(cli, f"explain m.onnxtxt --dim n=40000 --device cpu --autotune 3 {FLAGS}")
    cheapest, _, winner = timed
    assert winner.predicted_us > cheapest.predicted_us + 0.1
    assert microseconds(elements(page, "dl")[0])[0] == round(winner.predicted_us, 2)
    shown = [x.split("  ")[-1] for x in elements(page, "p", 'class="figures"')]
    assert shown == [step.schedule for step in winner.steps]
    assert "this is the one that won. By price it is number 3." in page
    margin = winner.predicted_us - cheapest.predicted_us
    assert f"It is priced {margin:,.2f} µs lower, but autotuning chose" in text_of(page)


@pytest.mark.parametrize("cost_model", ["bytes", lambda kernel, device: 7 + kernel.blocks / 3])
def test_the_terms_are_those_of_the_cost_model_in_use(cost_model, tmp_path):
    compiled = eqsat.jit(normalised, backend="numpy", cost_model=cost_model, **FEW_RULES)
    page = explained(program := compiled.program(X), tmp_path)
    tables = elements(page, "table", 'class="terms"')
    assert tables
    for table in tables:
        *terms, difference = microseconds(table)
        assert table.startswith("By step")
        assert sum(terms) == pytest.approx(difference, abs=1e-9)
        assert terms[-1] == pytest.approx(-program.predicted_us, abs=0.01)
        if callable(cost_model):
            prices = [7 + int(blocks) / 3 for blocks in re.findall(r"(\d+) blocks", table)]
            assert list(map(abs, terms)) == pytest.approx(prices, abs=0.01)
    assert not elements(page, "table", 'class="resources"')


def test_rounded_terms_still_add_up():
    terms = [(us, Term(0, "")) for us in (0.004, 0.004, 0.0045, -0.001)]
    assert [term.units for term in _rounded(terms, 2, total=1)] == [0, 0, 1, 0]


def test_measured_times_stand_beside_predicted_ones_with_the_share_of_the_floor(cli, monkeypatch):
    monkeypatch.setattr(CpuTimer, "plan", lambda self, plan, inputs: Timing(900.0, [100.0, 700.0]))
    monkeypatch.setattr(CpuTimer, "copy", lambda self, moved_bytes: moved_bytes)
    monkeypatch.setattr(CpuTimer, "typical_us", lambda self, moved_bytes: moved_bytes / 1000)
    body = "m (float[8192] x) => (float[1] y) { e = Exp(x) y = ReduceSum(e) }"
    Path("two.onnxtxt").write_text(onnx_text(body))
    page = written(cli, f"explain two.onnxtxt --device cpu --measure {FLAGS},fusion")
    assert microseconds(elements(page, "dl")[0])[0] == 900
    heading, dearest, other = map(str.split, elements(elements_html(page, "dearest"), "tr"))
    assert " ".join(heading).endswith("predicted measured floor of the floor share")
    assert (dearest[0], other[0]) == ("kernel1", "kernel0")
    assert other[-6:] == ["100.00", "µs", "65.54", "µs", "66%", "12.5%"]
    assert float(other[-8]) < 50  # The prediction.


def elements_html(page, name):
    return re.search(f'<table class="{name}".*?</table>', page, re.DOTALL)[0]


def test_what_cannot_be_explained_says_how_to_go_on(cli, searches):
    program = eqsat.compile("m.onnxtxt", "numpy", time_limit=0)
    with pytest.raises(eqsat.EqsatError, match="dims="):
        program.explain("r.html")
    program.save("open.plan")
    assert "--dim" in cli("explain open.plan")[0]
    assert "--dim" in cli("explain m.onnxtxt")[0]
    if not eqsat.runtime.cuda.detection.gpu_name():
        status, _ = cli("explain m.onnxtxt --dim n=2 --device h100 --measure")
        assert "plan for the device cpu, or do not measure" in status
    assert len(searches) == 1
    assert "at a sample of its open sizes" in program._repr_html_()


def test_a_notebook_shows_the_plan_with_no_search(searches):
    model = model_of("m (float[4] x) => (float[4] y) { e = Exp(x) f = Exp(e) y = Neg(f) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "<b>x"
    program = eqsat.compile(model, "numpy", disable=["fusion"])
    shown = program._repr_html_()
    first, second = (" ".join(row.split()) for row in elements(shown, "tr")[1:])
    assert first.startswith("kernel0 and 1 alike")
    assert first.endswith("67% tmp0[c] = exp(in0[c]) in0 : <b>x")
    assert second.endswith("33% out0[c] = neg(tmp1[c]) out0 : y")
    assert ("&lt;b&gt;x" in shown, "<script" in shown, len(searches)) == (True, False, 1)
