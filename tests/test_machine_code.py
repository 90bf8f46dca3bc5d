"""The GPU's cheaper forms of arithmetic keep the numerics, and reach the machine code."""

import numpy as np
import pytest

from eqsat._core.gpu.grid import MAX_SHARED_BYTES, can_launch
from eqsat._core.gpu.schedule import Rows, Side, Tiles
from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType, convert
from eqsat._core.ir.reductions import ARGMAX, MAX
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Bundle, Segment, Step
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat._settings import profile
from eqsat.extract._targets import pricer_for
from eqsat.extract.gpu.features import features
from eqsat.runtime.cuda.codegen import generate
from tests.helpers import ON_CUDA, graph_of, planned, run_everywhere, tensor
from tests.machine_code import compiled_within_limits
from tests.test_schedules import softmax, transposed


def source_of(plan):
    return "".join(launch.source for launch in generate(plan).values())


def code_of(*outputs):
    (code,) = compiled_within_limits(planned(graph_of(*outputs)), profile("h100"))
    return code


def bfloat(*shape):
    return tensor(*shape, dtype=DType.BF16)


def test_the_fast_functions_are_close_for_every_bfloat16_and_keep_subnormal_results():
    wide = b.cast(bfloat(1 << 16), DType.F32)
    graph = graph_of(b.apply("exp", wide), b.apply("sigmoid", wide))
    plan, x = planned(graph), np.arange(1 << 16, dtype=np.uint16).view(DType.BF16.numpy)
    assert all(name in source_of(plan) for name in ("fast_exp", "fast_sigmoid"))
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64)
        wanted = [convert(y, DType.F32) for y in (np.exp(exact), 1 / (1 + np.exp(-exact)))]
    for outputs in run_everywhere(graph, plan, [x], ON_CUDA):
        for got, want in zip(outputs, wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-5, atol=2.0**-149)


def test_lanes_that_share_a_divisor_get_the_bits_of_a_division():
    draw, shape = np.random.default_rng(0), (4096, 64)
    x, divisor = (draw.standard_normal(s, np.float32) for s in (shape, (shape[0], 1)))
    # Rows of any magnitude, rows of any bits, and whole multiples, which a `floor` would show.
    x[:2000], divisor[:2000] = (
        np.ldexp(y[:2000], draw.integers(-140, 125, (2000, 1))) for y in (x, divisor)
    )
    x[2000:2500] = draw.integers(0, 1 << 32, (500, 64), np.uint32).view(np.float32)
    divisor[2500:3000] = np.arange(1, 501)[:, None]
    x[2500:3000] = divisor[2500:3000] * np.arange(1, 65)
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 2 - 2.0**-23]
    x[3000:3010, ::10], divisor[3000:3007, 0] = specials, specials
    x[3010:3100, 1::4], x[3010:3100, 2::4] = 0.0, -0.0
    graph = graph_of(b.apply("div", tensor(*shape), tensor(shape[0], 1, name="y")))
    plan = planned(graph, exact=True)
    assert "divide_lanes" in source_of(plan)
    with np.errstate(all="ignore"):
        want = x / divisor
    for (got,) in run_everywhere(graph, plan, [x, divisor], ON_CUDA):
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want))[want == want].all()


def test_the_scratch_space_of_reductions_counts_as_shared_memory():
    (step,) = planned(graph_of(b.reduce(ARGMAX, tensor(64, 4096, dtype=DType.F64), [0]))).steps
    columns = Segment(step.work, Rows(row_threads=32, column_threads=32, across=True))
    assert features(*columns).shared_bytes == 16 * 1024

    (step,) = planned(graph_of(*transposed(tensor(4096, 4096)))).steps
    staged = step.segments[0].schedule.staged
    tiles = Segment(step.work, Tiles(Side(4096, 64, 4), Side(4096, 64, 4), staged, 1024))
    assert 2 * tiles.schedule.shared_bytes < MAX_SHARED_BYTES
    for segments, fits in ((tiles, tiles), True), ((tiles, tiles, columns), False):
        bundle = Bundle(tuple(kernel for kernel, _ in segments))
        assert can_launch(Step(bundle, segments, 0, 0.0), 90) == fits


@pytest.mark.parametrize(("start", "pitch"), [(4, 4104), (0, 4100)])
def test_a_misaligned_operand_makes_a_16_bit_product_costlier(start, pitch):
    def price(start, pitch):
        x, y, result = (Buffer(n, DType.F16, 1 << 25) for n in range(3))
        whole = (MatrixView.dense(buffer, (4096, 4096)) for buffer in (y, result))
        product = Gemm(MatrixView(x, start, (4096, 4096), (pitch, 1)), *whole)
        return pricer_for(profile("h100")).price(product).predicted_us

    assert price(start, pitch) > 2 * price(8, 4104) == 2 * price(0, 4096)


@pytest.mark.slow
def test_the_fast_functions_carry_no_tests_for_subnormal_numbers():
    x = bfloat(1 << 24)
    opcodes = code_of(b.apply("exp", b.apply("sigmoid", x))).opcodes
    assert (opcodes["MUFU"] > 0, opcodes["FSETP"]) == (True, 0)


@pytest.mark.slow
def test_a_row_is_not_divided_in_full_for_each_element():
    x = b.widened(bfloat(16_384, 4096))
    code = code_of(b.cast(b.apply("div", x, b.reduce(MAX, x, [1], keepdims=True)), DType.BF16))
    assert code.opcodes["FCHK"] == code.stores[16] > 0  # One for each pack, on its slow path.


@pytest.mark.slow
def test_a_cluster_has_one_fence_for_each_reduction():
    assert code_of(*softmax(bfloat(900, 200_000))).opcodes["MEMBAR"] == 2


@pytest.mark.slow
def test_bfloat16_is_rounded_in_pairs():
    rounded = b.cast(b.apply("mul", tensor(1 << 24), 3), DType.BF16)
    opcodes = code_of(b.apply("add", b.cast(rounded, DType.F32), 1)).opcodes
    assert (opcodes["F2FP"] > 0, opcodes["F2F"]) == (True, 0)
