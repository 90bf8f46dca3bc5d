"""The report in Chromium, used as a reader would.

A page is costly to make, so one test puts it through all of the `CHECKS`.
"""

import re
import shlex
import shutil
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest

import eqsat
from eqsat._settings import profile
from eqsat.rules._catalog import RULES
from eqsat.rules._printing import equations_of
from tests.helpers import SHARED, model_of
from tests.test_explain import microseconds

HOSTILE = "</pre><script>document.title = 1</script>"
SMALL = """m (float[8192,256] x) => (float loss) {
    q = MatMul(x, Wq)
    k = MatMul(x, Wk)
    e = Mul(q, k)
    s = ReduceSum<keepdims=0>(e)
    loss = Sqrt(s)
}"""
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
MAX_TAB_STOPS = 25


@dataclass
class Expected:
    title: str
    names: list[str]  # All that must be on the page.
    sought: dict[str, str]  # Some of them, each with a pattern for the step that it leads to.
    merged: list[str]  # The ends of the names of products that become one.
    split: list[str]  # Likewise, of ops that take two steps.
    words: list[str]  # Of the command.
    device: str = "h100"


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def focused(page, expression):
    return page.evaluate(f"(x => {expression})(document.activeElement)")


def is_in_view(locator):
    return locator.evaluate("""x => {
        const {top} = x.getBoundingClientRect(), bar = document.querySelector('nav').offsetHeight;
        return x.checkVisibility() && top >= bar - 1 && top < innerHeight}""")


def open_all(page, selector):
    page.evaluate("s => document.querySelectorAll(s).forEach(x => x.open = true)", selector)


def check_the_keyboard_has_a_short_way_everywhere(page, expected):
    stops = 0
    while page.keyboard.press("Tab") or not focused(page, "x === document.body"):
        stops += 1
        assert stops <= MAX_TAB_STOPS
    sections = page.locator("main > section").all()
    for number, section in reversed(list(enumerate(sections, 1))):
        page.keyboard.press(str(number))
        assert focused(page, "x.id") == section.get_attribute("id")
        assert is_in_view(section.locator("h2"))
    for key in "Tab", "ArrowDown", "ArrowUp", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert focused(page, "x.id") == texts(page, ".dearest a")[1]


def check_names_are_on_steps_and_buffers_and_can_be_found(page, expected):
    assert page.title() == f"eqsat: {expected.title}"
    words = page.locator("#plan").text_content()
    known = set(re.split(r"[\s,;]+", words))
    assert [name for name in expected.names if name not in known and name not in words] == []
    assert all(page.locator(".step").evaluate_all("xs => xs.map(x => x.querySelector('.origins'))"))
    labels = page.locator(".step .buffers li > :last-child")
    assert all(labels.evaluate_all("xs => xs.map(x => x.firstChild.textContent.trim())"))
    for name, step in expected.sought.items():
        top = page.evaluate("scrollY")
        page.keyboard.press("/")
        page.keyboard.insert_text(name)
        assert page.evaluate("scrollY") == top
        assert re.fullmatch(step, texts(page, "#found .chip")[0])
        page.keyboard.press("Enter")
        assert re.fullmatch(step, focused(page, "x.dataset.step"))
        assert texts(page, ".names mark") == [name]
        assert is_in_view(page.locator(".names mark"))


def check_one_table_sorts_the_steps_and_links_to_them(page, expected):
    is_measured = "measured" in texts(page, ".dearest th")
    column = f".dearest [data-label={'measured' if is_measured else 'predicted'}]"
    times = microseconds(" ".join(texts(page, column)))
    assert times == sorted(times, reverse=True)
    shares = [float(x.removesuffix("%")) for x in texts(page, ".dearest .percent")]
    assert shares == pytest.approx([100 * us / sum(times) for us in times], abs=0.2)
    predicted = microseconds(" ".join(texts(page, ".dearest [data-label=predicted]")))
    whole = microseconds(texts(page, ".tiles > div")[is_measured])[0]
    assert sum(predicted) == pytest.approx(whole, abs=0.01 * len(times))

    names = texts(page, ".dearest a")
    assert sorted(names) == sorted(texts(page, ".step h4"))
    ids = page.locator("[id]").evaluate_all("xs => xs.map(x => x.id)")
    kernels = int(texts(page, ".tiles dt + dd")[1 + is_measured])
    assert len(ids) == len(set(ids))
    assert {x for x in ids if x.startswith("kernel")} == {f"kernel{i}" for i in range(kernels)}
    page.locator(".dearest a").last.click()  # In a large model, its part is closed.
    assert is_in_view(page.locator(f"#{names[-1]} h4"))


def check_each_op_has_the_steps_that_compute_it(page, expected):
    boxes = page.locator(".graph:first-child .box[data-steps]")
    shown = boxes.evaluate_all("""xs => xs.map(x => [
        x.dataset.steps, x.querySelectorAll('.band').length,
        ...[...x.querySelectorAll('text')].map(text => text.textContent)])""")
    for steps, colours, _, _, *lines in shown:
        assert (" ".join(lines), colours) == (f"in {', '.join(steps.split())}", len(steps.split()))

    def steps_of(name):
        return next(x[0].split() for x in shown if x[3].endswith(name))

    if expected.merged:
        ((product,),) = {tuple(steps_of(name)) for name in expected.merged}
        assert product.startswith("matmul")
        assert len(texts(page, f"#{product} .origins li")) == len(expected.merged)
    for name in expected.split:
        first, second = steps_of(name)
        assert all("sum(" in texts(page, f"#{x} .equations")[0] for x in (first, second))


def check_the_terms_of_each_runner_up_add_up(page, expected):
    tables = page.locator(".terms").evaluate_all("""xs => xs.map(x => [
        x.closest('.rival').querySelector('p').textContent,
        [...x.querySelectorAll('.number')].map(cell => cell.textContent).join(' ')])""")
    assert len(tables) >= 2
    for verdict, cells in tables:
        *terms, difference = microseconds(cells)
        assert sum(terms) == pytest.approx(difference, abs=1e-9)
        assert microseconds(verdict) == ([abs(difference)] if difference else [])


def check_each_rule_that_fired_shows_its_equation(page, expected):
    shown = dict(zip(texts(page, ".rules b"), texts(page, ".rules pre"), strict=True))
    assert "inline_reduce" in shown
    assert shown == {rule.name: equations_of(rule) for rule in RULES if rule.name in shown}
    assert page.locator(".rules pre").evaluate_all("xs => xs.every(x => x.checkVisibility())")
    assert "fusion" in texts(page, ".without tr:not(.note) td")


def check_a_kernels_source_is_copied_and_has_the_names_of_its_equations(page, expected):
    steps = page.locator(".step:has(.source)").evaluate_all("""xs => xs.map(x => [x.id,
        x.querySelector('.equations').textContent, x.querySelector('.source pre').textContent])""")
    for name, equations, source in steps:
        code = re.sub(r"(//|^;).*", "", source, flags=re.MULTILINE)
        assert re.search(rf"\b{name}(\.\d+)?\(", code)
        buffers = re.compile(r"\b(?:in|out|tmp|const)\d+\b")
        assert set(buffers.findall(code)) == set(buffers.findall(equations))
    name, _, source = steps[-1]
    page.locator(f".dearest a[href='#{name}']").click()
    page.locator(f"#{name} .copy").click()
    page.get_by_text("Copied", exact=True).wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == source


def check_a_graph_zooms_and_pans(page, expected):
    view = page.locator(".part[open] .viewport").first

    def state():
        return view.evaluate("x => [x.firstElementChild.clientWidth, x.scrollLeft, x.scrollTop]")

    view.focus()
    view.scroll_into_view_if_needed()
    page.keyboard.press("0")
    assert view.evaluate("x => x.scrollWidth <= x.clientWidth && x.scrollHeight <= x.clientHeight")
    fitted = state()[0]
    page.keyboard.type("+" * 9)
    width, left, top = state()
    assert width > 3 * fitted
    for key in "ArrowLeft", "ArrowUp":
        page.keyboard.press(key)
    assert state()[1:] < [left, top]
    assert state()[2] < top

    box, (_, left, top), address = view.bounding_box(), state(), page.url
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 20, y - 30, steps=2)
    page.mouse.up()
    assert (state(), page.url) == ([width, left + 20, top + 30], address)
    view.locator("..").get_by_label("Zoom out").click()
    assert state()[0] < width


def check_the_page_says_how_to_make_it_again(page, expected):
    command = shlex.split(texts(page, "#command")[0], comments=True)
    assert command == ["eqsat", "explain", *expected.words]
    cells = texts(page, ".options td")
    rows = dict(zip(cells[::2], cells[1::2], strict=True))
    assert (rows["numpy"], rows["egglog"]) == (np.__version__, metadata.version("egglog"))
    assert (rows["--cost-model"], rows["--exact"]) == ("analytic", "no")
    Path("device.toml").write_text(text := texts(page, "#profile")[0])
    assert tomllib.loads(text)["name"] == expected.device
    assert profile("device.toml") == profile(expected.device)


def check_nothing_is_cut_off_in_a_narrow_window(page, expected):
    """Only graphs and source scroll. Each label is inside its box, and no two boxes overlap."""
    open_all(page, "details:not(.names)")
    for width in 1280, 400:
        page.set_viewport_size({"width": width, "height": 720})
        assert (
            page.evaluate("""[...document.querySelectorAll('html, body :not(svg *)')]
            .filter(x => x.checkVisibility() && !x.closest('.viewport, .source details pre'))
            .filter(x => x.getBoundingClientRect().right > innerWidth
                || x.clientWidth && x.scrollWidth > x.clientWidth + 1)
            .map(x => x.outerHTML.slice(0, 80))""")
            == []
        )
    assert page.evaluate("""[...document.querySelectorAll('.box text')].every(text =>
        text.getBBox().width <= text.parentNode.querySelector('.frame').getBBox().width)""")
    assert page.evaluate("""[...document.querySelectorAll('.viewport')].every(view => {
        const boxes = [...view.querySelectorAll('.frame')].map(x => x.getBoundingClientRect());
        return boxes.every((a, i) => boxes.slice(i + 1).every(b =>
            a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top))})""")


def check_it_follows_a_dark_scheme(page, expected):
    def is_dark(name):
        colour = page.evaluate("name => getComputedStyle(document.body)[name]", name)
        return sum(map(int, re.findall(r"\d+", colour))) < 384

    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        assert (is_dark("backgroundColor"), is_dark("color")) == (
            scheme == "dark",
            scheme != "dark",
        )


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]


@pytest.fixture
def read(tmp_path):
    """Puts `r.html` through the checks. It may load nothing else, and its script may not fail."""
    from playwright.sync_api import sync_playwright

    def checked(expected):
        seen = []
        for event in "request", "pageerror":
            page.on(event, lambda each: seen.append(each))
        page.goto((tmp_path / "r.html").as_uri())
        for check in CHECKS:
            check(page, expected)
        assert len(seen) == 1
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        yield checked


@pytest.mark.slow
def test_a_small_model_whose_products_merge_and_whose_sum_splits(cli, read):
    model, draw = model_of(SMALL), np.random.default_rng(0)
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    model.graph.node[1].input[1] = HOSTILE
    for name in "Wq", HOSTILE:
        weight = draw.standard_normal((256, 256), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, file := f"{'a_long_name_' * 6}.onnx")
    words = [file, "--device", "zen3", "--effort", "quick"]
    assert cli(f"explain {' '.join(words)} -o r.html")[0] == 0
    names = [*(node.name for node in model.graph.node), "Wq", HOSTILE, "loss"]
    sought = {"node_e": "kernel0", HOSTILE: "matmul0", "loss": "kernel1"}
    read(Expected(file, names, sought, ["node_q", "node_k"], ["node_s"], words, "zen3"))


@pytest.mark.slow
def test_a_function_that_is_tuned_and_measured(cli, read):
    def layer(x, weight):
        scores = np.exp(x @ weight)
        return scores / scores.sum(1, keepdims=True)

    options = {"effort": "quick", "disable": ["split"], "autotune": 2, "threads": 1}
    x, line = np.ones((256, 256), "f"), f"in_browser.py:{layer.__code__.co_firstlineno + 2}"
    eqsat.jit(layer, backend="cpu", **options).program(x, x).explain("r.html", measure=True)
    flags = "--device cpu --effort quick --disable split --autotune 2 --threads 1 --measure"
    words, sought = ["layer.plan", *flags.split()], {line: r"kernel\d", "weight": "matmul0"}
    page = read(Expected("layer", [line, "weight"], sought, [], [], words, "cpu"))
    assert page.locator("#tuned").is_visible()
    floors, times = (
        microseconds(" ".join(texts(page, f"[data-label={x}]"))) for x in ("floor", "measured")
    )
    shares = [float(x[:-1]) / 100 for x in texts(page, "[data-label='of the floor']")]
    assert min(*floors, *times) > 0
    assert shares == pytest.approx(np.divide(floors, times), abs=0.02)


@pytest.mark.shared
def test_a_whole_bert_is_all_there_and_stays_small(cli, read):
    path = SHARED / "models" / "bert48_legacy14_dynamic.onnx"
    words = [str(path), "--dim", "batch=2", "--dim", "seq=12", "--device", "h100"]
    assert cli(f"explain {' '.join(words)} -o r.html")[0] == 0
    graph = onnx.load(path).graph
    # The import drops the nodes that give only sizes or constants, and one that changes nothing.
    varying = {x.name for x in graph.input}
    for node in graph.node:
        varying.update(node.output if node.op_type != "Shape" and varying & set(node.input) else ())
    nodes = [x for x in graph.node if x.output[0] in varying and x.name != "/model/Expand"]
    names = [x.name for x in (*nodes, *graph.input, *graph.initializer, *graph.output)]
    sought = {
        "/model/encoder/layer.31/attention/self/Softmax": r"kernel\d{3}",
        "/model/encoder/layer.47/intermediate/dense/MatMul": r"matmul\d{3}",
        "model.embeddings.position_embeddings.weight": "kernel0",
        graph.output[1].name: r"kernel\d{3}",
    }
    merged = [f"self/{x}/MatMul" for x in ("query", "key", "value")]
    page = read(Expected(path.name, [*names, *varying], sought, merged, [], words))
    assert page.locator("#plan .part").count() < 10
    assert page.locator("*").count() < 10_000
    assert Path("r.html").stat().st_size < 1_000_000
