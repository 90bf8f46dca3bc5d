"""Looking into an e-graph: its sources, its classes, its picture and its best plans."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat._inspection import picture
from tests.helpers import model_of
from tests.test_explain_in_browser import OFFLINE

X = np.arange(12, dtype=np.float32).reshape(3, 4)
TWICE = """m (float[3,4] x) => (float[3,4] y) {
    there = Transpose(x)  back = Transpose(there)  y = Exp(back) }"""


def twice(x):
    return np.exp(x.T.T)


def stack(layers):
    """Too many values for one e-graph."""
    lines = "".join(
        f"p{i} = MatMul(h{i}, w)  e{i} = Exp(p{i})  s{i} = Sin(e{i})  h{i + 1} = Tanh(s{i})\n"
        for i in range(layers)
    )
    return model_of(f"m (float[16,16] h0, float[16,16] w) => (float[16,16] h{layers}) {{{lines}}}")


@pytest.fixture(scope="module")
def large():
    return eqsat.saturate(stack(22), effort="quick")


def test_a_traced_function_and_its_saved_plan_saturate(cli):
    program = eqsat.jit(twice, backend="numpy").program(X)
    program.save("f.plan")
    for source in program, eqsat.load("f.plan", "numpy"), "f.plan":
        egraph = eqsat.saturate(source)
        assert "transpose<(1, 0)>(%1)  # in test_inspection.py:" in egraph.graph()
        first = egraph.classes()[0]
        assert (first.names, first.type) == (("x",), "f32[3,4]")
        assert any(member.startswith("transpose<(1, 0)>") for member in first.members)
    assert np.allclose(egraph.extract(backend="numpy")(X)[0], np.exp(X))

    status, out = cli("saturate f.plan --graph --classes")
    assert (status, egraph.graph() in out, "e0: f32[3,4]  'x'" in out) == (0, True, True)
    found = json.loads(cli("saturate f.plan --classes --json")[1])
    assert (found["classes"][0]["names"], found["unmatched"]) == (["x"], [])
    assert "takes none of --cost-model" in cli("saturate f.plan --autotune 2")[0]


def test_a_program_keeps_its_options_unless_others_are_given():
    program = eqsat.jit(twice, backend="numpy", disable=["views"]).program(X)
    assert "transpose_twice" not in eqsat.saturate(program).fired
    assert "transpose_twice" in eqsat.saturate(program, disable=()).fired


def test_what_is_no_source_is_refused(cli):
    program = eqsat.compile("m.onnxtxt", "numpy", effort="quick")
    program.save("open.plan")
    for source, options, message in [
        (program, {}, "open dimensions.*dims="),
        ("open.plan", {}, "open dimensions.*dims="),
        ("m.onnxtxt", {}, "--dim n=SIZE"),
        ("m.onnxtxt", {"dims": {"k": 2}}, "no dimension named 'k'"),
        (eqsat.jit(twice), {}, r"program\(\*arguments\)"),
    ]:
        with pytest.raises(eqsat.EqsatError, match=message):
            eqsat.saturate(source, **options)


def test_a_class_has_every_name_of_its_value():
    egraph = eqsat.saturate(model_of(TWICE))
    by_name = {name: each for each in egraph.classes() for name in each.names}
    assert by_name["x"] is by_name["back"]
    assert (by_name["y"].origins, "exp(e0)" in by_name["y"].members) == (("y (Exp)",), True)
    everything = egraph.classes(scalars=True)
    assert [each.id for each in everything] == list(range(len(everything)))
    assert any(member.startswith("Store<") for member in everything[by_name["y"].id].members)
    assert everything[-1].type == "scalar"


def test_the_classes_of_a_large_graph_name_every_layer(large):
    classes = {each.id: each for each in large.classes()}
    parts = {each.part for each in classes.values()}
    assert f"in {len(parts)} parts for 22 partitions" in str(large)
    assert {f"e{i}" for i in range(22)} <= {x for each in classes.values() for x in each.names}
    for each in classes.values():
        operands = re.findall(r"\be(\d+)", " ".join(each.members))
        assert {classes[int(x)].part for x in operands} <= {each.part}


def drawn(path):
    (text,) = re.findall(
        'id="egraph" type="application/json">(.*?)</script>', Path(path).read_text()
    )
    return json.loads(text)


def test_a_picture_holds_the_classes_or_is_refused(large, tmp_path, monkeypatch):
    path, members = tmp_path / "e.html", [x for x in large.classes() if x.part == 0]
    count = sum(len(each.members) for each in members)
    monkeypatch.setattr(picture, "MAX_ENODES", count)
    large.draw(path, part=0)
    nodes = drawn(path)["nodes"]
    assert len(nodes) == count
    assert all(child in nodes for node in nodes.values() for child in node["children"])
    for name, options, message in [
        ("e.html", {"scalars": True}, f"at most {count} e-nodes.*leave out the scalars"),
        ("e.html", {"part": 9}, "numbered from 0"),
        ("e.svg", {}, "end in .html"),
    ]:
        with pytest.raises(eqsat.EqsatError, match=message):
            large.draw(tmp_path / name, **options)


@pytest.mark.slow
def test_the_picture_works_in_a_browser_with_no_network(tmp_path):
    from playwright.sync_api import sync_playwright

    model, name = model_of(TWICE), "</script><img src=x>"
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    egraph, seen = eqsat.saturate(model), []
    egraph.draw(path := tmp_path / "e.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page()
        page.on("request", lambda request: seen.append(request.url))
        page.goto(path.as_uri())
        (nodes := page.locator(".react-flow__node-node")).first.wait_for()
        assert nodes.count() == sum(len(each.members) for each in egraph.classes())
        assert (name in page.inner_text("body"), page.locator("img").count()) == (True, 0)
    assert {url.split(":")[0] for url in seen} <= {"file", "data", "blob"}


def test_the_best_plans_are_distinct_ordered_and_right():
    body = "m (float[8,4096] x) => (float[8,4096] y) { y = Softmax(x) }"
    egraph = eqsat.saturate(model_of(body), disable=["split"], effort="quick")
    options = {"backend": "numpy", "device": "h100"}
    plans = egraph.best_plans(1000, **options)
    prices = [plan.predicted_us for plan in plans]
    assert prices == sorted(prices)
    assert prices[0] <= egraph.extract(**options).predicted_us
    assert len(set(map(str, plans))) == len(plans) > len({plan.kernels for plan in plans}) > 1
    assert list(map(str, egraph.best_plans(2, **options))) == list(map(str, plans[:2]))
    x = np.random.default_rng(0).standard_normal((8, 4096), np.float32)
    for plan in plans[0], plans[-1]:
        np.testing.assert_allclose(plan(x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
    with pytest.raises(eqsat.EqsatError, match="1 or more"):
        egraph.best_plans(0)


def test_the_best_plans_of_a_large_graph_compute_all_of_it(large):
    h, w = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32) / 16
    expected = h
    for _ in range(22):
        expected = np.tanh(np.sin(np.exp(expected @ w)))
    first, second = large.best_plans(2, backend="numpy", device="cpu")
    assert (str(first) != str(second), first.predicted_us <= second.predicted_us) == (True, True)
    np.testing.assert_allclose(second(h, w)[0], expected, atol=1e-5)
