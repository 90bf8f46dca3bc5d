"""Users' rules that name composite ops and gather: in plans, in write-back and in the verifier."""

import json
import re

import numpy as np
import onnx
import pytest
import scipy.special

import eqsat
from eqsat import _optimizer
from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.index.sizes import dimension
from eqsat._core.ir import activations, composites, ops
from eqsat._core.ir import builder as b
from eqsat._core.ir.definitions import DEFINITIONS
from eqsat._trace.recording import Needs
from eqsat._trace.tracing import Trace
from eqsat.extract.gpu.target import FACTORS
from eqsat.rules import _checking, _composites
from eqsat.rules._catalog import RULES, all_rules
from eqsat.rules._printing import equations_of
from eqsat.rules._user import load_rules
from eqsat.rules._verifier.checks import check_quickly
from tests.helpers import graph_of, in_onnxruntime, model_of, parsed, tensor

LOG_OF_SOFTMAX = """
@rule(mark="finite")
def log_of_softmax(x: Tensor, axes: Axes):
    return equal(apply("log", apply("softmax", x, axes=axes)), apply("log_softmax", x, axes=axes))
"""


@pytest.fixture
def rules_file(tmp_path, monkeypatch):
    """Writes one. Its rules get no quick check, which takes seconds."""
    monkeypatch.setattr(_checking, "_quick_verdict", lambda _: _checking._PASSED)

    def write(text):
        (path := tmp_path / "own.py").write_text(f"from eqsat.rules import *\n{text}")
        return path

    return write


def naming(*names):
    """A rule for each op, with a variable for each attribute that can have one."""
    text = ""
    for name in names:
        definition = DEFINITIONS[name]
        free = [x for x in definition.defaults if x != "correction"]
        variables = [f"{x}: Tensor" for x in definition.operand_names]
        variables += ["axes: Axes"] * definition.has_axes + [f"{x}: float" for x in free]
        given = [*definition.operand_names, *["axes=axes"] * definition.has_axes]
        term = f"apply({name!r}, {', '.join(given + [f'{x}={x}' for x in free])})"
        text += f"@rule\ndef see_{name}({', '.join(variables)}):\n"
        text += f"    y = {term}\n    return equal(y, y)\n"
    return text


def found_in(graph, path):
    """For each output, the composite ops that it is found to be."""
    needed = "composites", "views", "arithmetic"
    rules = [x for x in all_rules([path]) if x.group in needed or x.name == "norm_by_reciprocal"]
    egraph = saturate(graph, rules, FACTORS, Budget(rounds=0, probes=False)).egraph
    members = ([e.attributes[0] for e in egraph.classes[egraph.class_of[y]]] for y in graph.outputs)
    return [sorted(str(op) for op in each if isinstance(op, ops.Composite)) for each in members]


NODES = {
    "Softmax<axis=0>(x)": "softmax<(0,)>",
    "LogSoftmax<axis=1>(x)": "log_softmax<(1,)>",
    "LogSoftmax(x)": "log_softmax<(2,)>",  # A long row has another decomposition.
    "ReduceLogSumExp(x, ends)": "logsumexp<(0, 2)>",
    "ReduceMean(x, ends)": "mean<(0, 2)>",
    "ReduceL1(x, ends)": "l1_norm<(0, 2)>",
    "ReduceL2(x)": "l2_norm<(0, 1, 2)>",
    "Gelu(x)": "gelu",
    'Gelu<approximate="tanh">(x)': "gelu_tanh",
    "Swish(x)": "silu<alpha=1>",
    "Swish<alpha=1.5>(x)": "silu<alpha=1.5>",
    "Mish(x)": "mish",
    "Softplus(x)": "softplus",
    "Softsign(x)": "softsign",
    "LeakyRelu(x)": "leaky_relu<alpha=0.01>",
    "ThresholdedRelu<alpha=0.25>(x)": "thresholded_relu<alpha=0.25>",
    "Elu<alpha=2.0>(x)": "elu<alpha=2>",
    "Celu<alpha=3.0>(x)": "celu<alpha=3>",
    "Selu(x)": "selu<alpha=1.67326, gamma=1.0507>",
    "HardSigmoid(x)": "hard_sigmoid<alpha=0.2, beta=0.5>",
    "HardSwish(x)": "hard_swish",
}


def all_nodes(dtype, shape="3,4,130"):
    outputs = ", ".join(f"{dtype}[?,?,?] y{i}" for i in range(len(NODES)))
    nodes = "\n".join(f"y{i} = {node}" for i, node in enumerate(NODES))
    return f"m ({dtype}[{shape}] x) => ({outputs}) <int64[2] ends = {{0, -1}}> {{ {nodes} }}"


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float", marks=pytest.mark.slow)])
def test_each_onnx_node_is_found_among_its_primitives(rules_file, dtype):
    found = found_in(parsed(all_nodes(dtype), 24), rules_file(naming(*DEFINITIONS)))
    assert [op for op, each in zip(NODES.values(), found, strict=True) if op not in each] == []
    assert found[7:9] == [["gelu"], ["gelu_tanh"]]


def test_norms_are_found_at_open_sizes_and_near_misses_are_not(rules_file):
    x = tensor(dimension("n", 1), 6)
    weights = b.apply("exp", b.apply("sub", x, composites.reduce(composites.MAX, x, [1], True)))
    outputs = {
        composites.standardized(x, [0], 0.25)[0]: ["layer_norm<(0,), epsilon=0.25>"],
        composites.rms_normalized(x, [1], 0.5)[0]: ["rms_norm<(1,), epsilon=0.5>"],
        composites.variance(x, [0, 1]): ["variance<(0, 1), correction=0>"],
        composites.variance(x, [1], correction=1): [],
        b.apply("div", composites.total(x, [1]), 5): [],
        b.apply("mul", weights, b.apply("reciprocal", composites.total(weights, [0]))): [],
        activations.hard_swish(x, slope=0.2): [],
    }
    path = rules_file(naming("layer_norm", "rms_norm", "variance", "mean", "softmax", "hard_swish"))
    found = found_in(graph_of(*outputs), path)
    assert [
        [op for op in each if not op.startswith(("mean<(0, 1", "rms_norm<(0"))] for each in found
    ] == list(outputs.values())


def by_numpy(x):
    centred, erf = x - x.mean(0), scipy.special.erf(x / 2**0.5)
    step = np.tanh(0.7978845608028654 * (x + 0.044715 * x**3))
    in_any_type = {
        "softmax<(0,)>": scipy.special.softmax(x, 0),
        "log_softmax<(1,)>": scipy.special.log_softmax(x, -1),
        "logsumexp<(1,)>": scipy.special.logsumexp(x, 1, keepdims=True),
        "mean<(0, 1)>": x.mean(keepdims=True),
        "variance<(0,), correction=0>": x.var(0, keepdims=True),
        "log_add_exp": np.logaddexp(x, x[::-1]),
    }
    by_hand = {
        "gelu": x * (1 + erf) * 0.5,
        "gelu_tanh": 0.5 * x * (1 + step),
        "layer_norm<(0,), epsilon=0.5>": centred / np.sqrt(x.var(0, keepdims=True) + 0.5),
    }
    return in_any_type | (by_hand if x.dtype == np.float32 else {})


@pytest.mark.slow
def test_numpys_and_scipys_spellings_are_found(rules_file):
    arrays = [np.ones((3, 5), dtype) for dtype in (np.float32, np.float16)]
    traced = Trace(
        lambda *xs: [y for x in xs for y in by_numpy(x).values()], arrays, {}, needs=Needs(True)
    )
    names = [name for x in arrays for name in by_numpy(x)]
    path = rules_file(naming(*{re.match(r"\w+", name)[0] for name in names}))
    found = found_in(traced.graph, path)
    assert [name for name, each in zip(names, found, strict=True) if name not in each] == []


@pytest.mark.frameworks
def test_pytorchs_spellings_are_found(rules_file, monkeypatch):
    import torch
    import torch.nn.functional as F  # noqa: N812

    def by_torch(x, w):
        return {
            "softmax<(0,)>": x.softmax(0),
            "log_softmax<(1,)>": x.log_softmax(-1),
            "logsumexp<(1,)>": x.logsumexp(1),
            "mean<(0,)>": x.mean(0),
            "variance<(1,), correction=0>": x.var(1, correction=0),
            "layer_norm<(1,), epsilon=1e-05>": F.layer_norm(x, (5,), w, w),
            "rms_norm<(1,), epsilon=0.5>": F.rms_norm(x, (5,), w, 0.5),
            "gelu": F.gelu(x),
            "gelu_tanh": F.gelu(x, approximate="tanh"),
            "silu<alpha=1>": F.silu(x),
            "mish": F.mish(x),
            "softplus": F.softplus(x),
            "leaky_relu<alpha=0.2>": F.leaky_relu(x, 0.2),
            "elu<alpha=1>": F.elu(x),
            "selu<alpha=1.67326, gamma=1.0507>": F.selu(x),
            "hard_sigmoid<alpha=0.166667, beta=0.5>": F.hardsigmoid(x),
            "hard_swish": F.hardswish(x),
        }

    seen, search = set(), _optimizer.saturate

    def noted(*arguments):
        saturation = search(*arguments)
        seen.update(str(e.attributes[0]) for each in saturation.egraph.classes for e in each)
        return saturation

    monkeypatch.setattr(_optimizer, "saturate", noted)
    x = torch.linspace(-2, 2, 15).reshape(3, 5).to(torch.bfloat16)
    options = {"backend": "numpy", "effort": "quick", "rules": [rules_file(naming(*DEFINITIONS))]}
    torch._dynamo.reset()
    got, want = (
        torch.compile(by_torch, backend="eqsat", options=options)(x, x[0]),
        by_torch(x, x[0]),
    )
    torch.testing.assert_close(got, want)
    assert want.keys() - seen == set()


SOFTMAX_OF_LOGS = """
@rule(mark="finite")
def softmax_of_logs(x: Tensor, axes: Axes):
    softmax = lambda x: apply("softmax", x, axes=axes)
    return equal(softmax(apply("log_softmax", x, axes=axes)), softmax(x))
"""


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float16", "4,3"), pytest.param("float", "n,3", marks=pytest.mark.slow)],
)
def test_a_rule_between_composites_changes_the_plan(rules_file, dtype, shape):
    body = "p = LogSoftmax<axis=0>(x) y = Softmax<axis=0>(p)"
    model = model_of(f"m ({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ {body} }}")
    program = eqsat.compile(model, "numpy", rules=rules_file(SOFTMAX_OF_LOGS), effort="quick")
    x = np.linspace(-3, 3, 12).reshape(4, 3).astype(np.float32 if dtype == "float" else dtype)
    np.testing.assert_allclose(program(x)[0], scipy.special.softmax(np.float32(x), 0), 1e-3)
    assert "log" not in str(program)


def test_a_composite_that_is_never_decomposed_stays_out_of_the_plan(rules_file):
    path = rules_file("""
@rule
def through_silu(x: Tensor):
    return equal(-(x * apply("sigmoid", x)), -apply("silu", x))
""")
    model = model_of("m (float[2] x) => (float[2] y) { s = Swish(x) y = Neg(s) }", 24)
    program = eqsat.compile(model, "numpy", rules=path, disable="composites", effort="quick")
    np.testing.assert_allclose(program(np.float32([0, 20]))[0], [0, -20])


def written(model, path, **options):
    """Its op types, once onnxruntime agrees that it computes the same."""
    result = eqsat.optimize(model, rules=path, **options)
    onnx.checker.check_model(result, full_check=True)
    inputs, before = in_onnxruntime(model)
    for got, want in zip(in_onnxruntime(result, inputs)[1], before, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)
    return [node.op_type for node in result.graph.node]


@pytest.mark.parametrize(("opset", "axis"), [(21, 0), (11, 1)])
def test_a_rule_between_composites_changes_a_written_model(rules_file, opset, axis):
    body = f"p = Softmax<axis={axis}>(x) y = Log(p)"
    model = model_of(f"m (float[3,4,5] x) => (float[3,4,5] y) {{ {body} }}", opset)
    assert written(model, rules_file(LOG_OF_SOFTMAX)) == ["LogSoftmax"]


@pytest.mark.slow
def test_each_composite_is_written_as_its_node(rules_file):
    """A double negation of the operand is dropped, so that each node is made anew."""
    lines = naming(*DEFINITIONS.keys() - {"log_add_exp"}).splitlines()
    text = "\n".join(lines).replace("equal(y, y)", "equal(y, z)")
    text = re.sub(r"    y = (apply\('\w+', )x(.*)", r"    y = \1-(-x)\2\n    z = \1x\2", text)
    body = (
        all_nodes("float", "3,4,5")
        .replace("(x", "(z")
        .replace("> { ", "> { n = Neg(x) z = Neg(n) ")
    )
    types = written(model_of(body, 24), rules_file(text))
    assert sorted(types) == sorted(re.match(r"\w+", node)[0] for node in NODES)


NORMS = """
@rule(mark="finite")
def shifted(x: Tensor, n: Number, axes: Axes, eps: float):
    norm = lambda x: apply("layer_norm", x, axes=axes, epsilon=eps)
    return equal(norm(x + like(x, n)), norm(x))

@rule
def squares(x: Tensor, axis: int):
    return equal(apply("l2_norm", apply("abs", x), axes=axis), apply("l2_norm", x, axes=axis))

@rule(mark="reordering")
def spread(x: Tensor, axes: Axes):
    return equal(apply("variance", -x, axes=axes), apply("variance", x, axes=axes))

@rule(mark="reordering")
def swish(x: Tensor):
    return equal(x * apply("sigmoid", x), apply("silu", x), when=x.dtype.is_float)

@rule(mark="finite")
def odd_part(x: Tensor):
    return equal(apply("gelu", x) - apply("gelu", -x), x)
"""


@pytest.mark.parametrize(
    ("nodes", "opset", "expected"),
    [
        ("s = Add(x, one) y = LayerNormalization<epsilon=0.5>(s, w, w)", 21, "LayerNormalization"),
        ("s = Sigmoid(x) y = Mul(x, s)", 24, "Swish"),
        ("s = Sigmoid(x) y = Mul(x, s)", 21, "Sigmoid Mul"),
        ("t = Transpose(x) g = Gelu(t) y = Transpose(g)", 21, "Gelu"),
        (
            "d = Div(x, root) e = Erf(d) a = Add(e, one) p = Mul(x, a) g = Mul(p, half) "
            "n = Neg(x) h = Gelu(n) y = Sub(g, h)",
            21,
            "Identity",
        ),
    ],
)
def test_what_is_written_depends_on_the_opset(rules_file, nodes, opset, expected):
    constants = "float one = {1}, float half = {0.5}, float root = {1.4142135}, float[2] w = {1, 2}"
    model = model_of(f"m (float[3,2] x) => (float[3,2] y) <{constants}> {{ {nodes} }}", opset)
    assert written(model, rules_file(NORMS)) == expected.split()


@pytest.mark.parametrize("dtype", ["float16", pytest.param("float", marks=pytest.mark.slow)])
def test_a_norm_is_rewritten_under_its_scale(rules_file, dtype):
    path = rules_file("""
@rule(mark="reordering")
def negated_twice(x: Tensor, axes: Axes, eps: float):
    for name in "layer_norm", "rms_norm":
        y = apply(name, -(-x), axes=axes, epsilon=eps)
        yield equal(y, apply(name, x, axes=axes, epsilon=eps))
""")
    nodes = "n = Neg(x) m = Neg(n) y = LayerNormalization(m, w, w) z = RMSNormalization(m, w)"
    head = f"m ({dtype}[3,4] x, {dtype}[4] w) => ({dtype}[3,4] y, {dtype}[3,4] z)"
    model = model_of(f"{head} {{ {nodes} }}", 23)
    result = eqsat.optimize(model, rules=path)
    assert [x.op_type for x in result.graph.node] == ["LayerNormalization", "RMSNormalization"]
    x = np.arange(12, dtype=np.float32 if dtype == "float" else dtype).reshape(3, 4) ** 2
    before, after = (in_onnxruntime(each, {"x": x, "w": x[0]})[1] for each in (model, result))
    np.testing.assert_array_equal(after, before)


GATHER = """
@rule
def pick_rows_first(x: Tensor, rows: Tensor):
    y = apply("softmax", x, axes=-1).gather(rows, 0)
    return equal(y, apply("softmax", x.gather(rows, 0), axes=-1), when=x.shape[1:] != ())
"""


def test_a_gather_moves_ahead_of_a_softmax(rules_file):
    body = "m (float[500,8] x, int64[2] i) => (float[2,8] y) { p = Softmax(x) y = Gather(p, i) }"
    model, path = model_of(body), rules_file(GATHER)
    assert [x.op_type for x in eqsat.optimize(model, rules=path).graph.node] == [
        "Gather",
        "Softmax",
    ]
    program = eqsat.compile(model, "numpy", rules=path, effort="quick")
    x, rows = np.random.default_rng(0).standard_normal((500, 8), np.float32), np.int64([7, -1])
    np.testing.assert_allclose(program(x, rows)[0], scipy.special.softmax(x, -1)[rows], 1e-5)
    assert program.kernels == 1


def test_equations_name_their_composites(rules_file):
    rules = all_rules([rules_file(LOG_OF_SOFTMAX + GATHER + NORMS)])[len(RULES) :]
    text = {rule.name: equations_of(rule) for rule in rules}
    assert text["log_of_softmax"] == "log(softmax(x, axes)) = log_softmax(x, axes)"
    assert text["pick_rows_first"].startswith("softmax(x, (-1,)).gather(rows, 0) = softmax(")
    assert text["shifted"].endswith("= layer_norm(x, axes, epsilon=eps)")
    assert text["definition_of_mean"] == "mean(x, axes) = x.reduce(sum, axes) / length"


WRONG = """
@rule(mark="finite")
def other_axis(x: Tensor):
    return equal(apply("log", apply("softmax", x, axes=-1)), apply("log_softmax", x, axes=0))

@rule(mark="finite")
def other_gelu(x: Tensor):
    return equal(apply("gelu", x), apply("gelu_tanh", x))

@rule(mark="reordering")
def picked_mean(x: Tensor, i: Tensor):
    y = apply("softmax", x, axes=0).gather(i, 0)
    return equal(y, apply("softmax", x.gather(i, 0), axes=0), when=i.shape == x.shape[:1])

@rule(mark="reordering")
def picked_sum(x: Tensor, i: Tensor):
    y = x.gather(i, 0).reduce("sum", (0,))
    return equal(y, x.reduce("sum", (0,)), when=i.shape == x.shape[:1])

@rule(mark="finite")
def other_epsilon(x: Tensor, axes: Axes, eps: float):
    return equal(apply("rms_norm", x, axes=axes, epsilon=eps), apply("rms_norm", x, axes=axes))

@rule
def not_exact(x: Tensor):
    return equal(apply("gelu", x) - apply("gelu", -x), x)
"""


def test_wrong_rules_are_caught(rules_file):
    rules = load_rules(rules_file(WRONG))
    reasons = {rule.name: getattr(check_quickly(rule), "reason", None) for rule in rules}
    assert [name for name, reason in reasons.items() if "differ" not in str(reason)] == []


@pytest.mark.slow
def test_right_rules_pass_and_are_said_to_be_sampled(rules_file, cli):
    path = rules_file(LOG_OF_SOFTMAX + GATHER + NORMS)
    status, out = cli(f"verify user --rules {path} --examples 6 --prove --json")
    checks = {check["name"]: check for check in json.loads(out)["checks"]}
    assert [x for x in checks.values() if not x["passed"]] == []
    assert (status, checks["log_of_softmax"]["proof"]) == (0, "sampled")


@pytest.mark.slow
@pytest.mark.parametrize("rule", _composites.rule.rules, ids=lambda rule: rule.name)
def test_the_rules_that_serve_them_are_right(rule):
    assert check_quickly(rule) is None


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("apply('softmax', x)", "softmax needs a value for axes"),
        ("apply('softmax', x, -1)", "softmax takes 1 tensor, and axes by name"),
        ("apply('elu', x, slope=2)", "elu has no attribute 'slope'; it has alpha"),
        ("apply('exp', x, axes=0)", "exp has no attribute 'axes'"),
        ("apply('elu', x, alpha=x)", "alpha of elu must be a float"),
        ("apply('variance', x, axes=0, correction=c)", "needs a value for correction of variance"),
    ],
)
def test_a_misnamed_composite_is_refused(rules_file, term, message):
    path = rules_file(f"@rule\ndef r(x: Tensor, c: float):\n    return equal({term}, x)")
    with pytest.raises(eqsat.EqsatError, match=message):
        all_rules([path])
