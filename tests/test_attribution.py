"""Which steps compute each of the user's ops, and what each buffer is called."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from eqsat._attribution.plans import Attributor
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile
from tests.helpers import model_of


def attributed(text, device="h100", weights=(), **options):
    model, draw = model_of(text), np.random.default_rng(0)
    for name, shape in dict(weights).items():
        value = draw.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    result = optimize(import_model(read_model(model)), Settings(profile(device), **options))
    return Attributor(result), result


def ops_by_step(found):
    return [{x.name for x in found.origins(step)} for step in range(len(found.plan.steps))]


def labels(found):
    return {name: str(found.buffers[buffer]) for buffer, name in found.plan.names.items()}


def test_a_split_reduction_has_both_of_its_steps():
    text = """m (float[4000000] x) => (float[1] y) {
        e = Exp(x)
        s = ReduceSum(e)
        y = Sqrt(s)
    }"""
    found = attributed(text, "zen3")[0].whole()
    assert ops_by_step(found) == [{"e", "s"}, {"s", "y"}]
    assert labels(found) == {"in0": "x", "tmp0": "in s (ReduceSum)", "out0": "y"}


def test_a_value_that_is_computed_again_is_in_both_kernels():
    attributor, _ = attributed("""m (float[4000000] x) => (float[4000000] y) {
        e = Neg(x)
        s = ReduceSum(e)
        y = Div(e, s)
    }""")
    assert ops_by_step(attributor.whole()) == [{"e", "s"}, {"e", "s", "y"}]


def test_merged_products_share_a_step_and_only_two_of_them_share_the_next():
    text = """m (float[64,64] x) => (float[64,64] y) {
        q0 = MatMul(x, Wq)
        k0 = MatMul(x, Wk)
        v = MatMul(x, Wv)
        q = Add(q0, bq)
        k = Add(k0, bk)
        kt = Transpose(k)
        s = MatMul(q, kt)
        p = Tanh(s)
        y = MatMul(p, v)
    }"""
    weights = dict.fromkeys(["Wq", "Wk", "Wv"], (64, 64)) | {"bq": (64,), "bk": (64,)}
    found = attributed(text, weights=weights)[0].whole()
    assert ops_by_step(found) == [{"q0", "k0", "v"}, {"q", "k"}, {"kt", "s"}, {"p"}, {"y"}]
    assert labels(found) == {
        "in0": "x",
        "const0": "from Wq, Wk, Wv",
        "const1": "from bq, bk",
        "tmp0": "in q0 (MatMul), k0 (MatMul), v (MatMul)",
        "tmp1": "in q (Add), k (Add)",
        "tmp2": "s",
        "tmp3": "p",
        "out0": "y",
    }


def test_an_op_that_is_removed_has_no_step_and_a_copy_has_no_op():
    attributor, _ = attributed("""m (float[64] x) => (float[64] y, float[64] z) {
        e = Exp(x)
        one = Constant<value_float = 1.0>()
        y = Mul(e, one)
        z = Identity(x)
    }""")
    found = attributor.whole()
    assert set().union(*ops_by_step(found)) == {"e"}
    assert labels(found) == {"in0": "x, z", "out0": "e, y", "out1": "x, z"}


def test_each_repeat_of_a_partition_has_its_own_names():
    layers = range(50)
    body = "\n".join(f"m{i} = MatMul(h{i}, w{i})\nh{i + 1} = Tanh(m{i})" for i in layers)
    attributor, result = attributed(
        f"m (float[32,32] h0) => (float[32,32] h50) {{ {body} }}",
        weights={f"w{i}": (32, 32) for i in layers},
    )
    assert len(result.search.solved) == 1
    assert ops_by_step(attributor.whole()) == [{x} for i in layers for x in (f"m{i}", f"h{i + 1}")]
    seventh = result.search.partitions[7]
    found = attributor.part(seventh)
    assert ops_by_step(found) == [{"m7"}, {"h8"}]
    assert labels(found) == {"in0": "h7", "const0": "w7", "tmp0": "m7", "out0": "h8"}
    assert {str(x) for x in attributor.classes(seventh).values()} == {"h7", "w7", "m7", "h8"}
    unfused = attributor.part(seventh, result.extraction.unfused_steps(seventh.key))
    assert labels(unfused) == labels(found)
    assert ops_by_step(unfused) == ops_by_step(found)


def test_the_unfused_plan_has_a_step_for_each_op_even_if_two_are_alike():
    text = "m (float[8] x) => (float[8] y) { a = Exp(x) b = Exp(x) y = Add(a, b) }"
    attributor, result = attributed(text)
    assert ops_by_step(attributor.whole()) == [{"a", "b", "y"}]
    found = Attributor(replace(result, after=result.before)).whole()
    assert ops_by_step(found) == [{"a"}, {"b"}, {"y"}]
    assert labels(found) == {"in0": "x", "tmp0": "a", "tmp1": "b", "out0": "y"}
