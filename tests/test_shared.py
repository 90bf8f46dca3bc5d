"""The benchmark suite, and the traps: small graphs of kinds that have broken other optimizers."""

import numpy as np
import pytest

import eqsat
from benchmarks.graph_files import GRAPHS
from benchmarks.workloads import WORKLOADS
from eqsat._core.ir.numerics import tolerance
from eqsat._inputs import Signature
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._optimizer import extract, optimize
from eqsat._settings import Settings, profile
from tests.cpu_helpers import FEATURES, assert_right_guarded
from tests.helpers import (
    BACKENDS,
    FASTEST,
    ON_CUDA,
    ROOT,
    SHARED,
    assert_right,
    planned,
    points,
    unprobed,
)
from tests.machine_code import compiled_within_limits
from tests.test_extractors import over_the_optimum
from tests.test_split import fills_the_gpu

pytestmark = pytest.mark.shared

# With no test data, `make gpu-report` and `make test-profiles` have exported the suite.
FOLDER = (SHARED if SHARED.exists() else GRAPHS) / "suite"
SUITE = sorted(WORKLOADS)
TRAPS = sorted(path.stem for path in (SHARED / "traps").glob("*.onnxtxt"))
ONE_KERNEL = """softmax residual_layer_norm channel_shuffle upsample_concat row_sum
    softmax_with_sink block_scale concat_pool window_partition tile_sum_bias_relu"""
HALF_PACKS = ["pixel_shuffle"]  # Each 16-byte store draws 8 bytes from each of two planes.
REASONS = (ROOT / "docs" / "benchmarks.md").read_text().split("Above 1.1")[1].split("\n## ")[0]
TWO_FULL_KERNELS = "sum_all column_sum_narrow softmax_few_rows group_norm_vae"
OTHER_GPUS = ["t4", "a100", "a10", "l4", "l40s", "rtx4090", "b200"]


def suite_graph(size, name):
    return import_model(read_model(FOLDER / size / f"{name}.onnx"))


def compiled_for(found, name):
    plan = extract(found, Settings(profile(name))).after
    return plan, compiled_within_limits(plan, profile(name))


def test_all_the_graphs_are_there():
    assert (len(SUITE), len(TRAPS)) == (50, 14)


@pytest.mark.parametrize(
    ("name", "device", "exact"),
    [(name, device, False) for name in SUITE for device in ("h100", "tiny")]
    + [(name, "h200", True) for name in SUITE[::3]],
)
def test_the_small_suite_is_right(name, device, exact):
    graph = suite_graph("small", name)
    # The CUDA of exact plans differs only in its rounding, which other tests cover.
    backends = [FASTEST] if exact else BACKENDS if device == "tiny" else ON_CUDA
    assert_right(graph, planned(graph, device, exact=exact), backends=backends)


@pytest.mark.parametrize(
    ("name", "features"),
    [(name, x) for i, x in enumerate(FEATURES) for name in SUITE[:: 1 + 2 * i]],
)
def test_the_small_suite_is_right_as_planned_for_the_cpu(name, features, monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", features)
    graph = suite_graph("small", name)
    assert_right_guarded(graph, planned(graph, "cpu"), Signature(graph).draw())


@pytest.mark.parametrize("name", ["sum_all", "row_sum", "column_sum_rgb", "softmax_few_rows"])
def test_the_tiny_profile_forces_splits(name):
    graph = suite_graph("small", name)
    split, whole = (planned(graph, "tiny", disable=off) for off in ([], ["split"]))
    longest = [max(r.columns for k, _ in p.segments for r in k.reductions) for p in (split, whole)]
    assert longest[0] < longest[1]


@pytest.mark.parametrize("device", ["h100", "tiny", "cpu"])
@pytest.mark.parametrize("name", TRAPS)
def test_the_traps_give_their_stored_outputs(name, device):
    path = SHARED / "traps" / f"{name}.onnxtxt"
    stored, graph = np.load(path.with_suffix(".npz")), import_model(read_model(path))
    for backend in ["cpu"] if device == "cpu" else BACKENDS:
        program = eqsat.compile(path, backend, device)
        outputs = program(*(stored[name] for name in program.input_names))
        for output, node, got in zip(graph.output_names, graph.outputs, outputs, strict=True):
            want = stored[output]
            if share := tolerance(node):
                scale = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, 0, share * scale, strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", SUITE)
def test_the_full_suite_is_planned_well_and_compiles(name):
    graph = suite_graph("full", name)
    result = optimize(graph, unprobed("h100"))
    assert over_the_optimum(result) < 1.01
    plan, codes = result.after, compiled_within_limits(result.after, result.device)
    if name in ONE_KERNEL.split():
        assert len(plan.launches) == 1
    if name in TWO_FULL_KERNELS.split():
        assert len(plan.launches) <= 2
        assert fills_the_gpu(plan)
    _, heaviest = max(zip(plan.launches, codes, strict=True), key=lambda x: x[0].bytes_moved)
    assert 16 in heaviest.loads or name in HALF_PACKS
    assert 16 in heaviest.stores or max(y.type.size for y in graph.outputs) * 30 < points(plan)
    assert (plan.bytes_moved > 1.1 * graph.least_bytes) == (f"`{name}`" in REASONS)
    # The other GPUs take turns here. `make test-profiles` has every pair.
    if name in SUITE[::2]:
        compiled_for(result.search, OTHER_GPUS[SUITE.index(name) % len(OTHER_GPUS)])


@pytest.mark.parametrize("name", ["pool_of_upsample", "sum_of_outer_product"])
def test_a_large_intermediate_is_never_formed(name):
    graph = suite_graph("full", name)
    assert points(planned(graph)) <= sum(x.type.size for x in (*graph.inputs, *graph.outputs))
