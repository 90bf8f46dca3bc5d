"""Sorts, scatters and runs of onnxruntime on a GPU: their results, and their place in a stream."""

import functools

import numpy as np
import pytest

from eqsat import EqsatError
from eqsat._core.gpu.calls import MAX_PAIRWISE_ROW, MAX_PAIRWISE_UPDATES, Method, method_of
from eqsat._core.ir import builder as b
from eqsat._core.ir import indexing, ops
from eqsat._core.ir.dtypes import DType, TensorType
from eqsat._core.ir.reductions import ANY_OF, MAX, MIN, PROD, SUM
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Shaped
from eqsat._program import Program
from eqsat._settings import profile
from eqsat.extract._targets import pricer_for
from eqsat.runtime.cuda.backend import CudaProcessor
from eqsat.runtime.cuda.calls import Caller
from eqsat.runtime.cuda.codegen import module_source
from eqsat.runtime.cuda.emulate import EmulatedProcessor
from tests import simulated_gpu as gpu
from tests.helpers import graph_of, model_of, planned, tensor
from tests.machine_code import compiled
from tests.open_gpu_helpers import M, N, on, planned_at
from tests.test_calls import HAS_REAL_GPU, on_any_gpu, queued

LONG, MANY = MAX_PAIRWISE_ROW + 3, MAX_PAIRWISE_UPDATES + 237


def call_of(op, *types):
    shaped = [Shaped(Buffer(i, x.dtype, x.size), x.shape) for i, x in enumerate(types)]
    result = op.infer(*types)
    return Call(op, tuple(shaped), (Shaped(Buffer(9, result.dtype, result.size), result.shape),))


def called(processor, op, *arrays):
    call = call_of(op, *(TensorType(DType.of(x), x.shape) for x in arrays))
    memory = {x.buffer: processor.constant(y) for x, y in zip(call.operands, arrays, strict=True)}
    ((buffer, shape),) = call.results
    memory[buffer] = processor.empty(shape, buffer.dtype)
    processor.caller(call)(memory)
    return processor.to_host(memory[buffer])


@pytest.fixture(params=["emulate"] + ["cuda"] * HAS_REAL_GPU)
def processor(request):
    return EmulatedProcessor() if request.param == "emulate" else CudaProcessor()


def with_ties(dtype, shape):
    """Values of any bits, each several times, with both zeros and the extremes among them."""
    draw = np.random.default_rng(0)
    if dtype is DType.BOOL:
        return draw.random(shape) < 0.5
    special = [0, 1, *dtype.extremes] + [-0.0, np.nan, -np.nan] * dtype.is_float
    anything = np.frombuffer(draw.bytes(20 * dtype.itemsize), dtype.numpy)
    return draw.choice(np.concatenate([np.array(special, dtype.numpy), anything]), shape)


QUICK = DType.BF16, DType.F32, DType.I8, DType.U64


@pytest.mark.parametrize(
    "dtype", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in DType]
)
def test_a_sort_is_stable_in_both_directions_and_nan_is_largest(processor, dtype):
    # Each type is sorted in both directions, and gives values in one and positions in the other.
    for descending in False, True:
        finds_position = descending == (dtype.itemsize in (1, 4))
        for shape, count in ((3, 2, 37), 37), ((5, 300), 4), ((LONG,), LONG), ((3, LONG), 7):
            x = with_ties(dtype, shape)
            with np.errstate(invalid="ignore"):
                ranks = np.unique(x.astype(dtype.compute.numpy), return_inverse=True)[1]
            order = np.argsort(-ranks if descending else ranks, kind="stable")[..., :count]
            want = order if finds_position else np.take_along_axis(x, order, -1)
            got = called(processor, ops.Sort(count, descending, finds_position), x)
            assert (got.shape, got.tobytes()) == (want.shape, want.tobytes())


SCATTERS = [
    (None, DType.F16, DType.I64),
    (SUM, DType.F32, DType.I64),
    (SUM, DType.I64, DType.I32),
    (MAX, DType.F64, DType.I32),
    *(
        pytest.param(*x, DType.I64, marks=pytest.mark.slow)
        for x in [(SUM, DType.I8), (PROD, DType.I32), (MIN, DType.BF16), (ANY_OF, DType.BOOL)]
    ),
]


@pytest.mark.parametrize(("kind", "dtype", "position_dtype"), SCATTERS, ids=str)
def test_a_scatter_takes_the_updates_of_a_place_in_order(processor, kind, dtype, position_dtype):
    draw, limits = np.random.default_rng(0), position_dtype.extremes
    for count, size in (1, 3), (9, 4), (MANY, 5), (MANY, 400):
        for outer, inner in (1, 1), (2, 1), (1, 3), (2, 3):
            x, updates = with_ties(dtype, (2, size, 3)), with_ties(dtype, (2, count, 3))
            if (kind, dtype) == (SUM, DType.F32):  # Their order shows in the last bits.
                x, updates = (draw.standard_normal(y.shape, np.float32) for y in (x, updates))
            positions = draw.choice([*range(-size - 2, size + 2), *limits], (outer, count, inner))
            want, places = x.copy(), np.broadcast_to(positions, updates.shape)
            with np.errstate(all="ignore"):
                for (i, j, k), place in np.ndenumerate(places):
                    if -size <= place < size:
                        new = updates[i, j, k]
                        want[i, place, k] = kind.ufunc(want[i, place, k], new) if kind else new
                positions = positions.astype(position_dtype.numpy)
                got = called(processor, ops.Scatter(kind), x, positions, updates)
                np.testing.assert_array_equal(*(y.astype(dtype.compute.numpy) for y in (got, want)))


def typed(dtype, *shape):
    return TensorType(dtype, shape)


def scatter_of(kind, dtype, count):
    types = typed(dtype, 1, 9, 1), typed(DType.I64, 1, count, 1), typed(dtype, 1, count, 1)
    return call_of(ops.Scatter(kind), *types)


def test_only_sums_of_integers_are_atomic():
    kinds = [(SUM, DType.I32), (SUM, DType.F32), (SUM, DType.F64), (None, DType.I32)]
    methods = [method_of(scatter_of(*each, MANY)) for each in kinds]
    assert methods == [Method.ATOMIC] + [Method.SORTING] * 3


def test_a_call_is_priced_by_its_passes_over_memory():
    def price(call):
        return pricer_for(profile("h100")).price(call).predicted_us

    def sort(*shape):
        return price(call_of(ops.Sort(shape[-1], False, False), typed(DType.F32, *shape)))

    assert 8 < sort(10**8) / sort(10**7) < 12
    assert sort(10**6, 10) < sort(10**7) < sort(10, 10**6)
    assert price(scatter_of(SUM, DType.I32, 10**7)) < price(scatter_of(SUM, DType.F32, 10**7)) / 3


@pytest.mark.slow
def test_the_kernels_compile_with_no_spills(monkeypatch):
    def load(self, launches):
        codes = compiled(module_source(launches))
        assert all(not codes[name].local_bytes for name in launches)
        return dict.fromkeys(launches)

    monkeypatch.setattr(EmulatedProcessor, "load", load)
    calls = [call_of(ops.Sort(3, True, x is DType.BF16), typed(x, 9)) for x in QUICK[::3]]
    calls += [scatter_of(SUM, dtype, MANY) for dtype in (DType.F16, DType.I32, DType.I64)]
    for call in calls:
        Caller().action(EmulatedProcessor(), call)


def with_sums(x):
    """It adds each row's elements into their own order, between kernels of its own."""
    doubled = b.apply("mul", b.apply("add", x, 1), 2)
    return [b.apply("sub", indexing.scatter_along_axis(x, _order(doubled), doubled, 1, SUM), 1)]


def _order(x):
    return indexing.argsort(x, 1, descending=True)


def expected_sums(x):
    doubled, result = 2 * (x + 1), x.copy()
    np.add.at(result, (np.arange(len(x))[:, None], np.argsort(-doubled, kind="stable")), doubled)
    return result - 1


def rows_of(*shape):
    return np.random.default_rng(0).integers(0, 99, shape).astype(np.float32)


@functools.cache
def planned_sums():
    return planned_at(graph_of(*with_sums(tensor(M, N))), 3, 40)


@pytest.mark.parametrize(
    ("length", "launches"),
    [(40, ["graph"]), (LONG, ["argsort"] * 2)],
    ids=["replayed", "with CuPy's sort"],
)
def test_calls_keep_their_place_in_a_stream_and_are_replayed_if_they_can_be(cupy, length, launches):
    variant, x = on("cuda", planned_sums()), rows_of(3, length)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        there = cupy.asarray(x)
        for _ in range(4):
            queued()
            (y,) = variant.at((x.shape,))(there)
            assert {on for name, on in gpu.log if name != "nvrtc"} == {stream.ptr}
            names = queued()
            np.testing.assert_array_equal(y.get(), expected_sums(x))
            del y
    assert [name for name in names if name in ("graph", "argsort")] == launches


@on_any_gpu
def test_a_user_may_capture_short_sorts_and_is_told_of_long_ones(cupy):
    variant, hosts = on("cuda", planned_sums()), [rows_of(3, n) for n in (40, LONG)]
    short, long = (cupy.asarray(x, blocking=True) for x in hosts)
    programs = [variant.at((x.shape,)) for x in hosts]
    programs[0](short), programs[1](long)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        (y,) = programs[0](short)
        recording = stream.end_capture()
        recording.launch()
        np.testing.assert_array_equal(y.get(), expected_sums(hosts[0]))
        stream.begin_capture()
        with pytest.raises(EqsatError, match=r"argsort.* cannot be captured.*CuPy's sort"):
            programs[1](long)
        stream.end_capture()


def through_onnxruntime(x):
    text = "m (float[m,n] x) => (float[m,n] y, int64[2] s) { y = Softplus(x)\n s = Shape(x) }"
    model = np.frombuffer(model_of(text).SerializeToString(), np.uint8)
    y, shape = b.foreign("softplus", model, [b.apply("neg", x)], [x.type, typed(DType.I64, 2)])
    return graph_of(b.apply("mul", y, 2), shape)


@on_any_gpu
def test_onnxruntime_runs_between_kernels_on_any_stream_and_is_never_captured(cupy):
    graph, x = through_onnxruntime(tensor(3, 8)), rows_of(3, 8) / 50
    program = Program(graph, planned(graph), "cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for turn in range(3):
            there = cupy.asarray(x + turn)
            y, shape = program(there)
            np.testing.assert_allclose(y.get(), 2 * np.logaddexp(0, -x - turn), 1e-5)
            assert shape.tolist() == [3, 8]
        stream.begin_capture()
        with pytest.raises(EqsatError, match=r"softplus.* cannot be captured.*on the host"):
            program(there)
        stream.end_capture()


def test_onnxruntime_runs_at_open_sizes(cupy):
    variant = on("cuda", planned_at(through_onnxruntime(tensor(M, N)), 3, 8))
    for x in rows_of(3, 8) / 50, rows_of(4, 12) / 50:
        y, shape = variant.at((x.shape,))(x)
        np.testing.assert_allclose(y, 2 * np.logaddexp(0, -x), 1e-5)
        assert tuple(shape) == x.shape
