"""The importer's independent judge. `benchmarks/random_onnx.py` runs many more cases."""

import numpy as np
import onnx
import pytest

from eqsat._core.index.sizes import typical
from eqsat._core.ir import builder
from eqsat._onnx.converting import CONVERTERS
from eqsat._onnx.ops.functions import has_body
from tests.random_onnx.cases import ROUND, Case, opsets_of
from tests.random_onnx.choices import Choices, schema_of
from tests.random_onnx.drawers import DRAWERS
from tests.random_onnx.judging import judge
from tests.random_onnx.open_cases import judge_open

# Their definitions need control flow or random numbers, so they never run.
NEVER_RUN = {"Bernoulli", "LinearAttention", "SequenceMap"}
# Cases of one opset share a search. These have the versions of most ops between them.
OPSETS = (7, 10, 11, 13, 18, 25)


def test_every_supported_op_has_a_drawer():
    newest = onnx.defs.onnx_opset_version()
    defined = {x.name for x in onnx.defs.get_all_schemas() if has_body(x.name, newest)}
    assert {*CONVERTERS, "If", *defined} - NEVER_RUN <= set(DRAWERS)


@pytest.mark.parametrize("op", sorted(CONVERTERS.keys() & set(ROUND)))
def test_every_attribute_and_operand_is_drawn(op):
    for opset, *_ in opsets_of(op):
        schema = schema_of(op, opset)
        missing = {*schema.attributes, *range(len(schema.inputs))}
        missing -= {"value_string", "value_strings"}  # No plan holds text.
        for seed in range(500):
            operands = DRAWERS[op](choices := Choices(seed, op, opset))
            missing -= {*choices.attributes, *(i for i, x in enumerate(operands) if x is not None)}
            if not missing:
                break
        assert not missing, f"at opset {opset}"


@pytest.mark.parametrize("turn", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_random_nodes_agree_with_onnxruntime_when_run_and_written_back(turn):
    count = len(ROUND)
    report = judge(Case.draw(turn * count + seed, OPSETS) for seed in range(count))
    assert not report.faults, "\n\n".join(report.faults)
    assert report.counts["run", "agreed", ""] > 0.85 * count
    assert report.counts["written", "agreed", ""] > 0.8 * count


def test_one_import_with_open_axes_agrees_with_onnxruntime_at_other_sizes():
    report = judge_open(Case.draw(seed) for seed in range(len(ROUND)))
    assert not report.faults, "\n\n".join(report.faults)
    assert report.counts["open", "sizes that needed no new import", ""] > len(ROUND)


@pytest.mark.parametrize("op", sorted({"Attention", "CausalConvWithState"} & set(ROUND)))
def test_an_op_that_onnx_defines_by_a_body_takes_open_axes(op):
    seeds = ROUND.index(op) + len(ROUND) * np.arange(8)
    report = judge_open(Case.draw(int(seed)) for seed in seeds)
    assert not report.faults, "\n\n".join(report.faults)
    assert report.counts["open", "agreed", ""]


def test_the_judge_notices_a_converter_that_is_right_at_one_size(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Size", lambda x: builder.sizes([typical(x[0].type.size)], ()))
    seeds = ROUND.index("Size") + len(ROUND) * np.arange(10)
    assert judge_open(Case.draw(int(seed)) for seed in seeds).faults


def test_the_judge_notices_a_wrong_converter(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Floor", lambda call: builder.apply("ceil", call[0]))
    seeds = ROUND.index("Floor") + len(ROUND) * np.arange(10)
    report = judge(Case.draw(int(seed), [13]) for seed in seeds)
    assert {stage for stage, outcome, _ in report.counts if outcome == "WRONG"} >= {
        "run",
        "written",
    }
