"""The prover proves what the table of standings says, and no wrong rule."""

import functools
import importlib.util
import inspect
import itertools
import json
import runpy
import subprocess
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pytest

from eqsat._core.egraph.rule import Group, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor
from eqsat._core.index import expressions
from eqsat._core.ir import ops, strides
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.reductions import MAX, PROD, SUM
from eqsat.rules import _parts, _reductions, _strided
from eqsat.rules._catalog import RULES
from tests import wrong_rules
from tests.helpers import ROOT

STANDINGS = runpy.run_path(ROOT / "docs" / "generate.py")["standings"]()
WRONG = {rule.name: rule for rule in wrong_rules.rule.rules + wrong_rules.open_rule.rules}
BUILT_IN = {rule.name: rule for rule in RULES}
HOW = "run python docs/generate.py --prove"

rule = Group("tested", Stage.SIMPLIFY)


def prover(module):
    """The quick tests have no z3."""
    return importlib.import_module(f"eqsat.rules._prover.{module}")


def test_the_table_has_each_rule_and_most_are_proved():
    assert set(STANDINGS) == set(BUILT_IN), f"{HOW} NAME"
    proved = [name for name, (standing, *_) in STANDINGS.items() if standing == "proved"]
    assert len(proved) >= 0.8 * len(RULES)
    views = {STANDINGS[rule.name][1] for rule in RULES if rule.group == "views"}
    assert views == {"for all sizes"}


def test_without_z3_the_message_says_how_to_get_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    status, _ = cli("verify reshape_twice --prove")
    assert "pip install 'eqsat[prove]'" in status


@pytest.mark.slow
def test_only_a_proof_imports_z3():
    code = "import sys, eqsat._cli.verifying; sys.exit('z3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_rule_has_the_standing_in_the_table(name):
    """The table has the command's bounds. Lower ones are quicker, but may prove too much."""
    proofs, (standing, summary, _) = prover("proofs"), STANDINGS[name]
    ranks = (proofs.QUICK if summary.startswith("for all") else proofs.DEFAULT).ranks
    proof = proofs.prove(BUILT_IN[name], replace(proofs.QUICK, ranks=ranks))
    assert (proof.standing, proof.summary) == (standing, summary), f"{HOW} {name}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "transpose_that_keeps_the_shape",
        "slice_that_keeps_the_shape",
        "lossy_cast_there_and_back",
        "op_through_a_pad_keeps_the_fill",
        "full_reduction_has_rank_one",
        "transposes_in_the_wrong_order_on_a_cube",
        "backward_slice_keeps_the_order",
        "transpose_of_a_product_keeps_the_order",
        "sum_ignores_a_broadcast",
        "adding_zero_keeps_a_negative_zero",
        "times_zero_is_zero",
        "negation_reverses_signed_integers",
        "inline_concat_without_a_select",
    ],
)
def test_a_wrong_rule_is_refuted_with_a_graph(name):
    proof = prover("proofs").prove(WRONG[name])
    assert proof.standing == "refuted"
    assert "input<" in proof.counterexample.graph


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "equal_blocks_are_an_upsample",
        "slices_forget_the_step",
        "max_split_from_zero",
        "ragged_part_padded_with_zero",
        "split_sum_marked_exact",
        "widening_after_the_sum",
        "inline_reduce_one_column_short",
        "store_through_any_access",
        "other_forms_are_other_values",
        "a_broadcast_is_never_empty",
        "a_sample_is_the_size",
        "inline_reshape_at_the_sample",
    ],
)
def test_a_wrong_rule_is_not_proved(name, monkeypatch):
    monkeypatch.setattr(prover("proofs"), "REPLAYS", 1)
    assert prover("proofs").prove(WRONG[name]).standing != "proved"


@pytest.mark.slow
def test_strided_views_of_two_runs_compose():
    """With one run, as above, nothing is divided."""
    proofs = prover("proofs")
    proof = proofs.prove(BUILT_IN["strided_twice"], replace(proofs.QUICK, ranks=range(2, 3)))
    assert proof.bounds.startswith("ranks and runs up to 2")


def miswrite(monkeypatch, function, right, wrong):
    """Changes the source of the very function that a built-in rule calls."""
    function = inspect.unwrap(function)
    source, scope = textwrap.dedent(inspect.getsource(function)), dict(function.__globals__)
    assert source.count(right) == 1
    exec(source[source.index("def ") :].replace(right, wrong), scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)


# Most are wrong only where something is large.
MISWRITTEN = [
    ("view_is_strided", 1, _strided._as_strided, "taken.start *", "taken.start % 999 *"),
    ("gather_is_strided", 1, _strided.gathered, "k * inner", "min(k, 2**31) * inner"),
    ("gather_is_strided", 1, strides.runs_of, "np.array_equal(view.positions(), places)", "True"),
    ("strided_twice", 2, strides.Walk.stays, "stop - 1", "stop - (stop < 1000)"),
    ("strided_within_concat", 1, strides.Walk.stays, "] - start", "] - min(start, 999)"),
    ("concat_is_strided", 1, _strided._in_succession, "gap == n *", "gap == min(n, 999) *"),
    ("strided_is_one_view", 1, _strided.is_reshape, "view ==", "view.start > 999 or view =="),
    ("strided_is_views", 1, strides._on_grid, "corner[axis], count", "corner[axis] % 999, count"),
    ("reduce_of_reshape", 2, _reductions.before_reshape, "step != 0", "0 < step < 999"),
    ("split_beside_rows", 2, _parts.folding, "split.part_length", "min(split.part_length, 999)"),
    ("split_beside_rows", 2, _parts.splits_of_rows, "if a !=", "if length < 999 and a !="),
    ("split_scan", 1, BUILT_IN["split_scan"].statement, "offsets, scan(", "parts, scan("),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("name", "bound", "function", "right", "wrong"), MISWRITTEN)
def test_a_slip_in_a_built_in_rule_is_not_proved(monkeypatch, name, bound, function, right, wrong):
    proofs = prover("proofs")
    miswrite(monkeypatch, function, right, wrong)
    monkeypatch.setattr(proofs, "REPLAYS", 1)
    fresh = replace(BUILT_IN[name])  # A rule keeps its equations.
    proof = proofs.prove(fresh, replace(proofs.QUICK, ranks=range(bound, bound + 1)))
    claims = "its sides equal", "ill-typed", "several places", "each element once"
    assert proof.standing == "refuted" or proof.summary.endswith(claims)


@pytest.mark.slow
def test_eliminating_unknowns_loses_no_case():
    """For given integers, z3 finds a path that allows them, and gives what Python does."""
    elimination, integers, paths = map(prover, ("elimination", "integers", "paths"))
    solver = prover("solver").Solver()

    def results(divides, a, b, c, d, start, at):
        return [a * b == c * d, divides(b, c), *divmod(start, c), start < a, at // b, at % c]

    def run():
        sizes = [integers.unknown(1) for _ in "abcd"]
        given = [*sizes, integers.unknown(), integers.within(sizes[0] * sizes[1])]
        return [*given, *results(elimination.divides, *given)]

    found = [
        (paths.current().facts, list(map(integers.text, values)))
        for values in paths.explore(run, paths.Path(solver, elimination))
    ]
    for a, b, c, d, start in [
        (6, 10, 4, 15, 5), (6, 2, 4, 3, -7), (1, 1, 1, 1, 0), (3, 4, 2, 6, 3), (2, 3, 6, 5, 13),
        (5, 3, 2, 2, -1), (4, 6, 6, 4, 23), (1, 7, 1, 2, 0),
    ]:  # fmt: skip
        given = [a, b, c, d, start, a * b * 2 // 3]
        wanted = [*given, *results(lambda m, n: n % m == 0, *given)]
        pins = (
            [*facts, *(f"(= {x} {integers.text(y)})" for x, y in zip(texts, wanted, strict=True))]
            for facts, texts in found
        )
        assert any(solver.example(facts) is not None for facts in pins), given


@computed
def is_rare(shape):
    return len(shape) == 1 and shape[0] == 70_001


@computed
def is_listed(shape):
    return len(shape) == 1 and shape[0] in {1, 70_001}


@computed
def backwards(shape):
    from eqsat._core.ir.ranges import positions

    return tuple(positions(size - 1, size, -1) for size in shape)


@rule
def wrong_at_one_size(x: Tensor, shape: Shape):
    y = x.reshape(shape)
    return equal(y, y.slice(backwards(shape)), when=is_rare(shape))


@rule
def wrong_behind_a_set(x: Tensor, shape: Shape):
    y = x.reshape(shape)
    return equal(y, y.slice(backwards(shape)), when=is_listed(shape))


@rule
def never_matches(x: Tensor, shape: Shape):
    return equal(x.reshape(shape), x, when=[x.size > 5, x.size < 3])


@pytest.mark.slow
def test_a_fault_at_one_large_size_is_found_and_replayed():
    proof = prover("proofs").prove(wrong_at_one_size)
    assert proof.standing == "refuted"
    assert proof.counterexample.inputs["x"].size == 70_001


@pytest.mark.slow
def test_python_that_hashes_a_size_has_no_proof():
    proofs = prover("proofs")
    assert proofs.prove(wrong_behind_a_set, proofs.QUICK).standing == "sampled"


@pytest.mark.slow
def test_a_rule_that_never_matches_is_not_proved():
    proofs = prover("proofs")
    proof = proofs.prove(never_matches, proofs.QUICK)
    assert (proof.standing, proof.summary) == ("sampled", "the prover found no match of it")


@pytest.mark.slow
def test_running_out_of_resources_is_no_proof(monkeypatch):
    proofs = prover("proofs")
    monkeypatch.setattr(proofs, "Solver", functools.partial(proofs.Solver, 1))
    assert proofs.prove(BUILT_IN["slice_twice"], proofs.QUICK).standing == "sampled"


@pytest.mark.slow
def test_the_laws_of_the_reductions_are_proved():
    assert prover("laws").prove_laws().standing == "proved"


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [replace(MAX, start=lambda _: 0), replace(PROD, is_linear=True), replace(SUM, selects=True)],
)
def test_a_false_law_is_not_proved(kind):
    proof = prover("laws").prove_laws([kind])
    assert proof.summary.startswith(f"z3 did not prove that {kind}")


@pytest.mark.slow
def test_the_simplifier_is_proved():
    assert prover("simplifier").prove_simplifier(largest=2).standing == "proved"


@pytest.mark.slow
def test_a_simplifier_that_is_off_by_one_is_refuted(monkeypatch):
    monkeypatch.setattr(expressions.Index, "is_within", lambda x, n: x.low >= 0 and x.high <= n)
    proof = prover("simplifier").prove_simplifier(largest=2)
    left, right = proof.counterexample.results
    assert (proof.standing, left != right) == ("refuted", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (ops.Reshape((4, 6)), [(2, 3, 4)]),
        (ops.Transpose((1, 2, 0)), [(2, 3, 4)]),
        (ops.Roll(1, -4), [(2, 3)]),
        (ops.Broadcast((2, 3)), [(2, 1)]),
        (ops.Slice((range(1, 2), range(4, -1, -2))), [(2, 5)]),
        (ops.Strided(4, ((2, -3), (3, 1)), (3, 2)), [(2, 4)]),
        (ops.Concat(1), [(2, 1), (2, 3)]),
        (ops.Reduce(SUM, (0, 2)), [(2, 3, 4)]),
        (ops.MatMul(True, False), [(1, 3, 2), (2, 3, 4)]),
        (ops.MatMul(False, True), [(2, 2, 3), (1, 4, 3)]),
    ],
    ids=str,
)
def test_the_model_of_an_op_agrees_with_the_interpreter(op, shapes):
    elements, paths, values = map(prover, ("elements", "paths", "values"))
    arrays = [np.random.default_rng(0).integers(99, size=shape) for shape in shapes]
    types = [TensorType(DType.I64, shape) for shape in shapes]

    def evaluated(x):
        if isinstance(x, values.Read):
            return arrays[int(x.name)][tuple(x.at)]
        if isinstance(x, values.Fold):
            terms = map(x.body, itertools.product(*map(range, x.extents)))
            return functools.reduce(FUNCTIONS[x.kind.merge].reference, map(evaluated, terms))
        return np.prod(list(map(evaluated, x.operands)))

    def modelled():
        typing = prover("typing_rules")
        result = typing.result_type(op, types, typing.Proving())
        y = elements.Symbolic(
            op, [elements.Symbolic(str(i), (), t) for i, t in enumerate(types)], result
        )
        return result, [
            evaluated(elements.Elements(None).at(y, at)) for at in np.ndindex(result.shape)
        ]

    found = list(paths.explore(modelled, paths.Path(prover("solver").Solver())))
    assert found == [(op.infer(*types), op.evaluate(*arrays).ravel().tolist())]


@pytest.mark.slow
def test_the_command_reports_each_standing(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from eqsat.rules import Shape, Tensor, equal, rule\n"
        "@rule\n"
        "def negated(x: Tensor, shape: Shape):\n"
        "    y = x.reshape(shape)\n"
        "    return equal(y, -y, when=y.dtype.is_float)\n"
    )
    names = "reshape_nothing fold_numbers negated"
    status, out = cli(f"verify {names} --rules mine.py --examples 5 --prove --json")
    checks = {check["name"]: check for check in json.loads(out)["checks"]}
    assert checks["reshape_nothing"]["bounds"] == "for all sizes; ranks up to 6"
    assert checks["fold_numbers"]["why"] == STANDINGS["fold_numbers"][1]
    assert [checks[name]["proof"] for name in names.split()] == ["proved", "sampled", "refuted"]
    assert "1 of 3 checks failed" in status
