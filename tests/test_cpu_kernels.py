"""The CPU's kernels are right under every schedule, and touch nothing outside their buffers."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest

from eqsat._core.cpu import streams
from eqsat._core.cpu.schedule import Loops, Tiling
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites, indexing
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import ALL, ARGMAX, ARGMIN, MAX, MIN, SUM
from eqsat._inputs import Signature
from eqsat._optimizer import optimize
from eqsat._program import Program
from eqsat._settings import Settings, profile
from eqsat.extract._targets import rescheduled
from eqsat.extract.cpu.schedules import schedules
from eqsat.rules._verifier.graphs import draw_case
from eqsat.runtime.cpu import allocator
from eqsat.runtime.cpu.jit import assembly, instruction_set
from eqsat.runtime.cpu.jobs import jobs_of
from eqsat.runtime.cpu.pool import runtime_source
from tests import test_schedules as graphs
from tests.cpu_helpers import (
    ARM,
    AVX2,
    AVX512,
    FEATURES,
    assert_right_guarded,
    run_guarded,
    scheduled,
    wild_schedule,
    with_vectors_of,
)
from tests.helpers import ROOT, graph_of, planned, sliced, tensor


def interleaved(x):
    return [
        b.reshape(b.transpose(b.reshape(x, (3, x.type.size // 3)), (1, 0)), x.shape),
        sliced(x, 1, 1, None, 2),
    ]


def gathered(x):
    rows = b.constant(np.array([2, -1, 0, 2]))
    return [b.apply("neg", b.gather(x, rows, 0)), b.gather(x, rows, 1)]


# A graph, and a ragged shape for it.
GRAPHS = {
    "softmax": (graphs.softmax, (7, 301)),
    "short softmax": (graphs.softmax, (41, 5)),
    "column softmax": (lambda x: [composites.softmax(x, [0])], (6, 147)),
    "transposed softmax": (graphs.transposed_softmax, (19, 37)),
    "transpose": (graphs.transposed, (83, 45)),
    "narrow transpose": (graphs.transposed, (101, 3)),
    "interleave": (interleaved, (9, 34)),
    "pad": (graphs.padded, (5, 43)),
    "padded max": (graphs.padded_max, (9, 43)),
    "groups": (graphs.group_scale, (5, 96)),
    "argmax": (graphs.row_argmax, (23, 67)),
    "column sum": (graphs.column_sum, (301, 3)),
    "gather": (gathered, (5, 21)),
}


@pytest.fixture
def streaming(monkeypatch):
    """Small buffers are stored past the caches too, and short rows are peeled."""
    monkeypatch.setattr(streams, "MIN_STREAMED_BYTES", 1)
    monkeypatch.setattr(streams, "MIN_PREFETCHED_BYTES", 1)
    monkeypatch.setattr(allocator, "MIN_POOLED_BYTES", 1)


@pytest.mark.parametrize(
    ("dtype", "vector_bytes", "features"),
    [
        (DType.F32, instruction_set().vector_bytes, FEATURES[0]),
        *(pytest.param(DType.F32, 32, x, marks=pytest.mark.slow) for x in FEATURES[1:]),
        pytest.param(DType.BF16, 64, FEATURES[0], marks=pytest.mark.slow),
        pytest.param(DType.F64, 16, FEATURES[-1], marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", GRAPHS)
def test_each_offered_schedule_is_right(name, dtype, vector_bytes, features, monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", features)
    build, shape = GRAPHS[name]
    graph, device = graph_of(*build(tensor(*shape, dtype=dtype))), with_vectors_of(vector_bytes)
    plan, inputs = optimize(graph, Settings(device)).after, Signature(graph).draw()
    offered = {kernel: list(schedules(kernel, device)) for kernel, _ in plan.segments}
    for i in range(max(map(len, offered.values()))):
        other = scheduled(plan, lambda kernel, i=i: offered[kernel][i % len(offered[kernel])])
        assert_right_guarded(graph, other, inputs)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 40))]
)
def test_a_random_graph_is_right_under_a_wild_schedule(seed, streaming):
    random = Random(seed)
    graph, inputs = draw_case(random, random.randint(2, 8), 5000)
    plan = rescheduled(planned(graph, random.choice(["cpu", "tiny"])), profile("cpu"))
    assert_right_guarded(graph, scheduled(plan, lambda k: wild_schedule(random, k)), inputs)


@pytest.mark.parametrize("rows", [317, 1117])
def test_column_partials_come_from_the_same_read_as_row_results(rows):
    graph = graph_of(*graphs.rows_and_columns(tensor(rows, 45, dtype=DType.F16)))
    plan = planned(graph, "cpu", disable=["split_rounding", "split_exact"], cost_model=only_bytes)
    assert any(kernel.folds and kernel.reductions for kernel, _ in plan.segments), plan
    for jam in None, Tiling(True, 1, 2), Tiling(True, 1, 5):
        other = scheduled(plan, lambda _, jam=jam: Loops(8, Tiling(False, 1, 16), jam, chunks=3))
        assert_right_guarded(graph, other, Signature(graph).draw())


def only_bytes(kernel, device):
    return kernel.read_bytes + kernel.written_bytes


@pytest.mark.parametrize("dtype", [DType.F32, DType.F16, DType.F64])
@pytest.mark.parametrize("keeps", [False, True])
def test_a_misaligned_row_streams_from_its_first_whole_line(dtype, keeps, streaming):
    graph = graph_of(*graphs.softmax(tensor(35, 701, dtype=dtype)))
    schedule = Loops(8, Tiling(False, 1, 32), keeps=keeps, streams=True, prefetches=True, chunks=5)
    plan = scheduled(planned(graph, "cpu"), lambda _: schedule)
    assert "nontemporal" in jobs_of(plan, instruction_set())[0][-1].routine.source
    assert_right_guarded(graph, plan, Signature(graph).draw())


@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_or_a_tie_counts_in_any_lane(axis):
    x = np.random.default_rng(0).integers(-2, 3, (150, 150)).astype(np.float32)
    x[range(0, 150, 2), range(0, 150, 2)] = np.nan
    kinds = {MAX: np.max, MIN: np.min, ARGMAX: np.argmax, ARGMIN: np.argmin}
    given = tensor(*x.shape)
    graph = graph_of(*(b.reduce(kind, given, [axis]) for kind in kinds))
    for got, in_numpy in zip(run_guarded(planned(graph, "cpu"), [x]), kinds.values(), strict=True):
        np.testing.assert_array_equal(got, in_numpy(x, axis))


@pytest.mark.parametrize("name", ["softmax", "column sum", "argmax"])
def test_the_bits_do_not_depend_on_the_threads(name):
    graph = graph_of(*GRAPHS[name][0](tensor(*{"column sum": (40_000, 9)}.get(name, (3, 200_003)))))
    plan, inputs = planned(graph, "cpu"), Signature(graph).draw()
    assert any(schedule.chunks > 2 for _, schedule in plan.segments)
    runs = [Program(graph, plan, "cpu", threads)(*inputs) for threads in (1, 2, 3, 7, 7, 7)]
    assert len({outputs[0].tobytes() for outputs in runs}) == 1


@pytest.mark.parametrize(
    ("shape", "disable"),
    [
        ((1 << 22,), ["split"]),
        ((1 << 20, 4), ["split"]),
        pytest.param((1 << 28,), [], marks=pytest.mark.slow),
    ],
)
def test_a_long_sum_of_equal_terms_does_not_drift(shape, disable):
    graph, tenth = graph_of(b.reduce(SUM, tensor(*shape), [0])), np.float32(0.1)
    (total,) = Program(graph, planned(graph, "cpu", disable=disable), "cpu")(np.full(shape, tenth))
    np.testing.assert_allclose(total, float(tenth) * shape[0], 1e-5)


@pytest.mark.parametrize(
    ("isa", "register"),
    [(AVX512, "zmm"), (AVX2, "ymm"), (ARM, ".4s")],
    ids=["avx512", "avx2", "arm"],
)
def test_kernels_compile_to_vector_code_for_each_instruction_set(isa, register):
    assert "worker" in assembly(runtime_source(isa), isa)
    weights = b.constant(np.ones((37, 70), np.float32))
    product = lambda x: [b.apply("erf", b.matmul(x, weights))], (19, 37)
    for build, shape in (product, *map(GRAPHS.get, ["softmax", "transpose", "groups", "argmax"])):
        graph = graph_of(*build(tensor(*shape)))
        plan = optimize(graph, Settings(with_vectors_of(isa.vector_bytes))).after
        assert all(register in assembly(job.routine.source, isa) for job in jobs_of(plan, isa)[0])


def test_a_shuffle_of_a_select_does_not_abort_llvm():
    x = tensor(64, 128, dtype=DType.F64)
    below = b.apply("less", x, b.broadcast(b.fill(3, DType.F64), x.shape))
    graph = graph_of(b.reduce(ALL, below, [1]))
    plan = scheduled(planned(graph, "cpu"), lambda _: Loops(2, Tiling(False, 1, 8), chunks=7))
    assert_right_guarded(graph, plan, Signature(graph).draw())


def test_the_guard_pages_catch_a_read_past_the_end():
    script = (
        "import ctypes, numpy as np; from tests.cpu_helpers import guarded\n"
        "x = guarded((5,), np.dtype('f4'), True)\n"
        "print(ctypes.string_at(x.ctypes.data, 20), flush=True)\n"
        "ctypes.string_at(x.ctypes.data, 21)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert (bool(done.stdout), done.returncode < 0) == (True, True)


def test_a_last_vector_of_one_lane_reads_its_own_element():
    """Were it shuffled into place, LLVM 22 would give it its neighbour's on AVX-512."""
    table, x = tensor(17, 16, 4, name="table"), tensor(17, 2, 4, dtype=DType.I64)
    graph = graph_of(indexing.take_along_axis(table, b.apply("fmod", x, 16), 1))
    across = Loops(16, Tiling(False, 8, 32), Tiling(False, 1, 4))
    plan = scheduled(planned(graph, "cpu"), lambda _: across)
    counted = [np.arange(x.type.size, dtype=x.dtype.numpy).reshape(x.shape) for x in graph.inputs]
    assert_right_guarded(graph, plan, counted)
