"""The CPU's vector functions and conversions, against NumPy, SciPy and ml_dtypes."""

import numpy as np
import pytest
from scipy import special

from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import MAX
from eqsat._program import Program
from tests.cpu_helpers import QUICK_FEATURES
from tests.helpers import graph_of, planned, tensor

FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": lambda x: special.erf(x.astype(np.float64)),
}
EDGES = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True, params=QUICK_FEATURES)
def features(request, monkeypatch):
    monkeypatch.setenv("EQSAT_CPU_FEATURES", request.param)
    with np.errstate(all="ignore"):
        yield


def on_cpu(build, *arrays):
    given = [tensor(*x.shape, dtype=DType.of(x), name=f"x{i}") for i, x in enumerate(arrays)]
    graph = graph_of(build(*given))
    return Program(graph, planned(graph, "cpu"), "cpu")(*arrays)[0]


def samples(dtype, count=1 << 15):
    """Any bits at all, subnormal numbers and NaNs among them, and the range where `exp` changes."""
    draw, info = np.random.default_rng(0), np.finfo(dtype)
    bits = draw.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype)
    reach = -1.1 * np.log(info.smallest_subnormal)
    ranges = [draw.uniform(-limit, limit, count) for limit in (1, 6, reach, 3e5)]
    ranges.append(np.arange(count) * (np.pi / 2))  # Where a sine or a cosine cancels.
    limits = [info.max, info.min, info.tiny, info.smallest_subnormal, -info.smallest_subnormal]
    return np.concatenate([bits, *ranges, EDGES, limits], dtype=dtype)


def assert_within_4_ulp(got, exact):
    nearest = exact.astype(got.dtype)
    is_finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    unit = np.spacing(np.minimum(abs(nearest), np.finfo(got.dtype).max / 2))
    assert (abs(got - exact) / unit)[is_finite].max() <= 4


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_4_ulp(name, dtype):
    x = samples(dtype)
    assert_within_4_ulp(
        on_cpu(lambda x: b.apply(name, x), x), FUNCTIONS[name](x.astype(np.longdouble))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_below_a_maximum_is_within_4_ulp(dtype):
    def shifted_exp(x):
        return b.apply("exp", b.apply("sub", x, b.reduce(MAX, x, [1], keepdims=True)))

    x = -abs(samples(dtype))[: 1 << 17].reshape(-1, 64)
    x[:, 0], x[0, 1], x[1, 1] = 0, -np.inf, np.inf
    exact = np.exp((x - x.max(1, keepdims=True)).astype(np.longdouble))
    assert_within_4_ulp(on_cpu(shifted_exp, x), exact)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pow_is_that_of_c(dtype):
    draw, special_values = np.random.default_rng(0), [*EDGES, 0.5, -0.5, 2, -2, 3, -3, 1e-40, 1e30]
    pairs = np.stack(np.meshgrid(special_values, special_values)).reshape(2, -1)
    bases = np.concatenate([draw.uniform(0.6, 1.5, 9999), abs(samples(dtype, 999))])
    # These take the result to the ends of its range, where the logarithm's error counts most.
    exponents = draw.uniform(-1, 1, len(bases)) * np.log(np.finfo(dtype).max) / np.log(bases)
    usual = draw.uniform([0, -40], [20, 40], (9999, 2)).T
    x, y = np.concatenate([pairs, usual, [bases, exponents]], 1, dtype=dtype)
    exact = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within_4_ulp(on_cpu(lambda x, y: b.apply("pow", x, y), x, y), exact)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_is_exact(dtype):
    x = samples(dtype, 999)
    y = np.random.default_rng(0).permutation(x)
    multiples = y * np.arange(len(y), dtype=dtype)  # Their quotients round to whole numbers.
    x, y = np.concatenate([x, multiples]), np.concatenate([y, y])
    got, want = on_cpu(lambda x, y: b.apply("fmod", x, y), x, y), np.fmod(x, y)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("half", [DType.F16, DType.BF16])
def test_16_bit_floats_convert_as_in_numpy(half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half.numpy)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(on_cpu(lambda x: b.cast(x, DType.F32), every), wide)
    ties = wide[:-1] / 2 + wide[1:] / 2
    x = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), samples(np.float32)]
    )
    rounded = on_cpu(lambda x: b.cast(x, half), x)
    np.testing.assert_array_equal(
        rounded.astype(np.float32), x.astype(half.numpy).astype(np.float32)
    )
