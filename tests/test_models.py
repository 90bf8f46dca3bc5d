"""The exported networks: run by us, and written back."""

import csv
import json
import runpy

import numpy as np
import onnx
import pytest

import eqsat
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.numerics import TOLERANCES, compare_arrays
from eqsat._core.ir.ops import MatMul
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._program import Program
from eqsat._rewriter import census
from tests.cpu_helpers import FEATURES
from tests.helpers import BACKENDS, ROOT, SHARED, in_onnxruntime, planned

pytestmark = pytest.mark.shared

FOLDER = SHARED / "models"
MANIFEST = json.loads((FOLDER / "manifest.json").read_text()) if FOLDER.exists() else []
MODELS = {entry["file"].removesuffix(".onnx"): entry for entry in MANIFEST}
# The two exporters take turns: each family is planned for a GPU from one, and a CPU from the other.
FOR_A_GPU = list({name.split("_")[0]: name for name in reversed(MODELS)}.values())
LAST = {name.split("_")[0]: name for name in MODELS}
FOR_THE_CPU = [name for family, name in LAST.items() if family not in ("bert48", "swin")]
HALVES = [name for name in MODELS if "fp16" in name]  # The interpreter would round after each op.


def reference(name, dims=None):
    entry, draw, inputs = MODELS[name], np.random.default_rng(0), {}
    for value in onnx.load(FOLDER / entry["file"]).graph.input:
        shape, ends = (
            entry["input_shapes"][value.name],
            entry["int_ranges_inclusive"].get(value.name),
        )
        if dims:
            shape = [dims.get(n.dim_param, n.dim_value) for n in value.type.tensor_type.shape.dim]
        values = draw.integers(*ends, shape, endpoint=True) if ends else draw.standard_normal(shape)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        inputs[value.name] = values.astype(dtype)
    return in_onnxruntime(FOLDER / entry["file"], inputs)


def assert_agree(name, outputs, expected):
    allowed = 10 * TOLERANCES[DType.F16 if "fp16" in name else DType.F32]
    for got, want in zip(outputs, expected, strict=True):
        assert (got.dtype, compare_arrays(name, got, want, allowed).fault) == (want.dtype, None)


def test_all_the_models_are_there():
    assert (len(MODELS), len(FOR_A_GPU), len(FOR_THE_CPU)) == (36, 13, 11)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in HALVES])
def test_a_model_is_imported_as_onnxruntime_reads_it(name):
    graph = import_model(read_model(FOLDER / f"{name}.onnx"), MODELS[name]["dims"])
    inputs, expected = reference(name)
    assert_agree(name, evaluate(graph, list(inputs.values())), expected)


@pytest.mark.parametrize("name", [*FOR_THE_CPU, *HALVES])
def test_a_model_runs_as_planned_for_the_cpu(name, monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", FEATURES[list(MODELS).index(name) % len(FEATURES)])
    effort = "normal" if name in FOR_THE_CPU[::2] else "quick"
    path, (inputs, expected) = FOLDER / f"{name}.onnx", reference(name)
    program = eqsat.compile(path, "cpu", dims=MODELS[name]["dims"], effort=effort)
    assert_agree(name, program(*inputs.values()), expected)


@pytest.mark.parametrize("name", FOR_A_GPU)
def test_a_model_of_each_family_runs_as_planned_for_a_gpu(name):
    graph = import_model(read_model(FOLDER / f"{name}.onnx"), MODELS[name]["dims"])
    plan, (inputs, expected) = planned(graph), reference(name)
    families = [each for each in FOR_A_GPU if "bert48" not in each]
    on_host = ("emulate", "numpy")[families.index(name) % 2] if name in families else "cpu"
    for backend in {on_host, "cuda"} & {*BACKENDS}:
        assert_agree(name, Program(graph, plan, backend)(*inputs.values()), expected)
    assert "bert48" not in name or len(plan.launches) <= 6 * 48 + 6
    assert plan.library_calls <= sum(isinstance(node.op, MatMul) for node in graph.nodes)
    assert "bert48" not in name or plan.library_calls <= 6 * 48 + 1


# These take the longest, and the next test writes them back with their dimensions open.
DEAREST = "bert48", "llama_dynamo18_dynamic", "llama_legacy", "swin_legacy"


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith(DEAREST)])
def test_a_model_is_written_back_with_no_more_movement_than_the_best_peers(name):
    result = eqsat.optimize(FOLDER / f"{name}.onnx", dims=MODELS[name]["dims"])
    onnx.checker.check_model(result, full_check=True)
    inputs, expected = reference(name)
    assert_agree(name, in_onnxruntime(result, inputs)[1], expected)
    rows = csv.reader((ROOT / "benchmarks" / "model_peers.csv").read_text().splitlines())
    (counts,) = (counts for file, *counts in rows if file == f"{name}.onnx")
    assert census(result.graph.node)["movement"] <= min(map(int, counts))


# The fewest nodes, and the fewest that move data, of onnxslim, onnxsim and onnxscript with no
# dimension bound. `benchmarks/open_models.py` measures them.
BEST_OPEN_PEER = {
    "bert48_legacy14": (2693, 691),
    "bert_dynamo18": (103, 35),
    "bert_legacy14": (159, 47),
    "convnext_dynamo18": (70, 12),
    "gpt2_dynamo20": (116, 56),
    "gpt2_legacy14": (235, 123),
    "llama_dynamo18": (182, 75),
    "llama_kv_legacy14": (219, 104),
    "llama_legacy14": (219, 101),
    "resnet_dynamo18": (36, 1),
    "shufflenet_legacy14": (38, 18),
    "superres_legacy14": (17, 7),
    "swin_legacy14": (311, 105),
    "t5_encoder_legacy14": (169, 55),
    "unet_legacy14": (74, 16),
    "vit_legacy14": (123, 24),
    "yolo_legacy14": (48, 17),
}


@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if entry["dims"]])
def test_a_model_that_is_written_back_open_runs_at_five_sizes(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    entry, original = MODELS[name], onnx.load(FOLDER / f"{name}.onnx")
    result = eqsat.optimize(original)
    assert result.graph.input == original.graph.input
    five_sizes = runpy.run_path(ROOT / "benchmarks" / "open_models.py")["five_sizes"]
    for dims in five_sizes(entry["dims"], entry["other_dims"]):
        inputs, expected = reference(name, dims)
        assert_agree(name, in_onnxruntime(result, inputs)[1], expected)
    nodes, movement = BEST_OPEN_PEER[name.removesuffix("_dynamic")]
    counts = census(result.graph.node)
    assert (counts["nodes"] <= nodes, counts["movement"] <= movement) == (True, True), counts
