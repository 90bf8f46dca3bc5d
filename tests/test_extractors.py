"""The extractors by name, their checker, and `eqsat extract`."""

import gzip
import json
import statistics
from pathlib import Path
from random import Random

import pytest

from eqsat import EqsatError
from eqsat._optimizer import optimize
from eqsat.extract.solve.extractors import EXTRACTORS, checked
from eqsat.extract.solve.problem import Option, Problem
from eqsat.rules._verifier.graphs import draw_case
from tests.helpers import SHARED, assert_right, parsed, planned, unprobed
from tests.test_cost_models import NETWORK

BEST_KNOWN = {
    "vgg_acyclic": 4.866775,
    "resnet50_acyclic": 4.415993,
    "vgg": 4.850757,
    "resnet50": 4.396867,
    "bert_acyclic": 0.827,
    "bert": 0.824704,
}


def egraph(**nodes):
    """A node's class is the first letter of its name, and the root is `r`."""
    listed = {
        n: {"op": n, "eclass": n[0], "cost": x[0], "children": x[1:]} for n, x in nodes.items()
    }
    return json.dumps({"nodes": listed, "root_eclasses": ["r"]})


def cost_of(data, choices):
    """By the format's own meaning. A cycle overflows the stack."""
    nodes, seen = data["nodes"], {}

    def visit(eclass):
        if eclass not in seen:
            node = nodes[choices[eclass]]
            assert node["eclass"] == eclass
            for child in node["children"]:
                visit(nodes[child]["eclass"])
            seen[eclass] = node["cost"]

    for root in data["root_eclasses"]:
        visit(root)
    return sum(seen.values())


@pytest.mark.parametrize("name", EXTRACTORS)
def test_each_extractor_gives_a_right_plan(name):
    plan = planned(graph := parsed(NETWORK), "tiny", extractor=EXTRACTORS[name])
    assert_right(graph, plan, backends=["numpy"])


@pytest.mark.parametrize(("name", "cost"), [("greedy", 8), ("auto", 5), ("ilp", 5)])
@pytest.mark.parametrize("unit", [1, 2**-40])
def test_sharing_is_found_and_a_free_cycle_is_not_taken(cli, name, cost, unit):
    text = egraph(
        r=[0, "a1", "b1"],
        a1=[4 * unit],
        a2=[0, "s"],
        a3=[0, "r"],
        b1=[4 * unit],
        b2=[0, "s"],
        s=[5 * unit],
    )
    Path("e.json").write_bytes(text.encode("utf-8-sig"))
    found = json.loads(cli(f"extract e.json --json --extractor {name}")[1])
    assert found["cost"] == cost_of(json.loads(text), found["choices"]) == cost * unit
    assert found["gap"] == (pytest.approx(0) if name == "ilp" else None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (egraph(r=[1])[:-5], "is truncated"),
        ("[]", "needs 'nodes'"),
        (egraph(r=[1, "x"]), "the child 'x', which is no node"),
        (egraph(r=[-1]), "finite cost of 0 or more"),
        (egraph(r=[float("nan")]), "finite cost of 0 or more"),
        (egraph(a=[1]), "the root 'r' is no class"),
        (egraph(r=[1, "a"], a=[1, "r"]), "no acyclic choice"),
    ],
)
def test_a_bad_file_gets_a_clear_error(cli, text, message):
    Path("e.json").write_text(text)
    assert message in cli("extract e.json")[0]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({0: 1, 1: 2}, "a cycle"),
        ({0: 1}, "makes the value 1"),
        ({0: 2}, "value 0"),
        (None, "a dict"),
    ],
)
def test_the_checker_refuses_a_bad_choice(answer, message):
    problem = Problem([Option(9, (0,), ()), Option(1, (0,), (1,)), Option(1, (1,), (0,))], [0])
    with pytest.raises(EqsatError, match=message):
        checked(lambda *_: answer, problem, 1)


def test_optimize_writes_candidates_that_extract_reads(cli):
    Path("two.onnxtxt").write_text("""<ir_version: 10, opset_import: ["" : 21]>
        m (float[900000] x) => (float[1] a, float[1] b) { a = ReduceMax(x) b = ReduceMin(x) }""")
    own = json.loads(cli("optimize two.onnxtxt --extractor ilp --json --emit-egraph e.json")[1])
    again = json.loads(cli("extract e.json --extractor ilp --json")[1])
    assert again["cost"] == pytest.approx(own["selection"]["cost"]) == own["selection"]["bound"]


def over_the_optimum(optimization):
    (selection,) = optimization.selections
    problem, exact = selection.problem, checked(EXTRACTORS["ilp"], selection.problem, 300)
    assert problem.cost(exact.choice) == pytest.approx(exact.bound, 1e-4)
    return problem.cost(selection.solved.choice) / exact.bound if exact.bound else 1


@pytest.mark.slow
def test_auto_is_within_a_percent_of_the_ilp_on_random_graphs():
    graphs = (draw_case(Random(seed), 20, 20_000)[0] for seed in range(20))
    assert statistics.fmean(over_the_optimum(optimize(x, unprobed())) for x in graphs) < 1.01


@pytest.mark.shared
@pytest.mark.parametrize("name", BEST_KNOWN)
def test_the_best_known_cost_is_reached(cli, name):
    path = SHARED / "egraphs" / f"{name}.json.gz"
    found = json.loads(cli(f"extract {path} --json --time-limit 6")[1])
    cost = cost_of(json.loads(gzip.decompress(path.read_bytes())), found["choices"])
    assert pytest.approx(found["cost"]) == cost < BEST_KNOWN[name] + 1e-6
