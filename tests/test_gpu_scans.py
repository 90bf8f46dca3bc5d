"""A scan on a GPU is right under every schedule that is offered, and the cheap ones are chosen."""

from random import Random

import numpy as np
import pytest

from eqsat._core.gpu.schedule import WARP, Rows
from eqsat._core.index.expressions import variable
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Map
from eqsat._core.ir.reductions import ALL, MAX, MIN, PROD, SUM
from eqsat._core.plan.kernel import Apply, Buffer, Kernel, Load, RowReduce, RowScan, Select, Store
from eqsat._core.plan.plan import Segment, Step
from eqsat._settings import profile
from eqsat.extract.gpu import open_schedules
from eqsat.extract.gpu.features import features
from eqsat.extract.gpu.schedules import schedules
from eqsat.runtime.cuda.backend import CudaProcessor
from eqsat.runtime.cuda.codegen import launch_of, module_source
from eqsat.runtime.cuda.emulate import EmulatedProcessor
from tests.helpers import BACKENDS, graph_of, planned, tensor
from tests.machine_code import compiled, compiled_within_limits
from tests.open_gpu_helpers import M, N, on, planned_at
from tests.test_open_cuda import assert_right_at


def kernel_of(build, dtype, shape, axis):
    """It stores `build(x, c, columns)`, where the columns of `x` go along that axis."""
    columns = shape[axis]
    r, c = variable("r", shape[1 - axis]), variable("c", columns)
    layout = r * columns + c if axis else c * shape[1] + r
    x, y = (Buffer(i, dtype, shape[0] * shape[1]) for i in range(2))
    return Kernel((Store(y, layout, build(Load(x, layout), c, columns)),))


def plain(kind):
    return lambda x, _, columns: RowScan(kind, columns, x)


def entangled(x, c, columns):
    """A scan that follows a reduction, feeds another and a scan, and stands under a select."""
    running = RowScan(SUM, columns, Apply(Map("sub"), x, RowReduce(MIN, columns, x)))
    rest = Apply(Map("sub"), RowReduce(MAX, columns, running), running)
    return Select(c // (columns - 1), rest, RowScan(SUM, columns, Apply(Map("min"), x, rest)))


def entangled_in_numpy(x):
    running = np.cumsum(x - x.min(1, keepdims=True), 1)
    rest = running.max(1, keepdims=True) - running
    return np.concatenate([rest[:, :-1], np.minimum(x, rest).sum(1, keepdims=True)], 1)


def offered(kernel):
    return list(schedules(kernel, profile("h100")))


def launches_of(kernel, chosen):
    steps = {each: Step(kernel, (Segment(kernel, each),), 0, 0.0) for each in chosen}
    return {
        each: launch_of(step, False).named(f"kernel{i}")
        for i, (each, step) in enumerate(steps.items())
    }


def results(kernel, chosen, x):
    """What each schedule stores. They are compiled together."""
    processor = CudaProcessor() if "cuda" in BACKENDS else EmulatedProcessor()
    launches = launches_of(kernel, chosen)
    for schedule, function in processor.load(launches).items():
        y = processor.empty(x.shape, DType.of(x))
        function(launches[schedule].blocks, (processor.constant(x), y))
        yield schedule, processor.to_host(y)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 269), 1), ((75, 8), 0), slow((2, 4101), 1), slow((21, 131), 0)]
)
def test_each_offered_schedule_is_right(shape, axis):
    kernel = kernel_of(entangled, DType.F32, shape, axis)
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)  # Their sums are exact.
    want = np.moveaxis(entangled_in_numpy(np.moveaxis(x, axis, 1)), 1, axis)
    for schedule, got in results(kernel, offered(kernel), x):
        np.testing.assert_array_equal(got, want, repr(schedule))


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "axis"),
    [
        (MAX, DType.BF16, (45, 16), 0),
        (SUM, DType.I8, (3, 1099), 1),
        slow(PROD, DType.I64, (67, 6), 0),
        slow(MIN, DType.F64, (8, 5), 1),
        slow(ALL, DType.BOOL, (35, 48), 0),
    ],
    ids=str,
)
def test_each_kind_is_right_and_nan_spreads_only_forwards(kind, dtype, shape, axis):
    kernel, draw = kernel_of(plain(kind), dtype, shape, axis), np.random.default_rng(0)
    x = (draw.integers(-50, 50, shape) | (kind is PROD)).astype(dtype.numpy)
    x[draw.random(shape) < 0.03 * dtype.is_float] = np.nan if dtype.is_float else 0
    with np.errstate(invalid="ignore"):
        want = kind.ufunc.accumulate(x.astype(dtype.compute.numpy), axis, dtype.compute.numpy)
    for schedule, got in results(kernel, Random(0).sample(offered(kernel), 4), x):
        np.testing.assert_array_equal(got.astype(want.dtype), want, repr(schedule))


@pytest.mark.parametrize(("kind", "value"), [(SUM, 0.1), (PROD, 1.00001)])
def test_a_long_scan_in_float32_keeps_its_precision(kind, value):
    x = np.full((1, 100_003), value, np.float32)
    want = kind.ufunc.accumulate(x.astype(np.float64), 1)
    chosen = [Rows(row_threads=WARP), Rows(column_threads=64, lanes=4)]
    for _, got in results(kernel_of(plain(kind), DType.F32, x.shape, 1), chosen, x):
        np.testing.assert_allclose(got, want, 1e-6)


@pytest.mark.parametrize("axis", [1, slow(0)])
def test_any_schedule_of_a_size_class_is_right_in_it(axis, monkeypatch):
    random = Random(axis)
    monkeypatch.setattr(open_schedules, "_cheapest", lambda *x: random.choice([*schedules(*x)]))
    running = b.scan(SUM, composites.softmax(tensor(M, N), [axis]), axis)
    variant = on("emulate", planned_at(graph_of(running), 300, 300, disable=["split"]))
    for length in 1, 7, 257, 511, 1028:
        assert_right_at(variant, *[(length, 3), (3, length)][axis])


@pytest.mark.parametrize(
    ("shape", "axis"), [((8192, 4096), 1), ((1 << 20, 24), 1), ((4096, 8192), 0)]
)
def test_a_scan_along_any_axis_is_priced_near_a_copy(shape, axis):
    x = tensor(*shape)
    plan, copy = (planned(graph_of(y)) for y in (b.scan(SUM, x, axis), b.apply("neg", x)))
    assert plan.predicted_us < 1.1 * copy.predicted_us
    assert [schedule.across for _, schedule in plan.segments] == [axis == 0]


@pytest.mark.slow
def test_the_chosen_kernels_move_whole_vectors_and_do_not_spill():
    x = tensor(8192, 4096, dtype=DType.BF16)
    for y in b.scan(SUM, composites.softmax(b.widened(x), [1]), 1), b.scan(PROD, x, 0):
        for code in compiled_within_limits(planned(graph_of(y)), profile("h100")):
            assert set(code.loads) == set(code.stores) == {16}


@pytest.mark.slow
def test_other_schedules_neither_spill_nor_take_more_shared_memory_than_was_priced():
    for dtype, shape, axis in (DType.F32, (64, 50_257), 1), (DType.BF16, (4096, 8192), 0):
        kernel = kernel_of(plain(SUM), dtype, shape, axis)
        launches = launches_of(kernel, Random(0).sample(offered(kernel), 6))
        codes = compiled(module_source(launches))
        for schedule, launch in launches.items():
            assert not codes[launch.name].local_bytes, schedule
            assert codes[launch.name].shared_bytes <= features(kernel, schedule).shared_bytes
