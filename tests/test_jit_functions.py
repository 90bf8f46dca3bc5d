"""Each function that `@eqsat.jit` takes, against NumPy's own."""

import contextlib
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import eqsat
from eqsat._core.generalising import matched
from eqsat._core.ir import interpreter
from eqsat._core.substitution import Substitution
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._trace.recording import Value
from eqsat._trace.registry import FUNCTIONS
from eqsat._trace.tracing import Trace
from eqsat._trace.trees import leaves, mapped
from eqsat._trace.ufuncs import UFUNCS
from tests import numpy_calls
from tests.test_jit_sizes import opened

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def function_of(text, dtype):
    """It works on copies, and afterwards writes to them, to show which results are their views."""
    given = {
        name: x
        for name, x in numpy_calls.arrays(dtype).items()
        if re.search(rf"(?<![\w.'>,]){name}\b(?!')", text)
    }
    *steps, result = text.split("; ")
    names = ", ".join(given)
    lines = [f"{name} = {name}.copy()" for name in given] + steps + [f"result = {result}"]
    lines += ["before = mapped(kept, result)", *(f"{name}[...] = 1" for name in given)]
    scope = {"np": np, "sliding_window_view": sliding_window_view, "special": special}
    scope |= {"mapped": mapped, "kept": kept}
    exec(f"def f({names}):\n    {'; '.join(lines)}\n    return before, result", scope)
    return scope["f"], list(given.values())


def kept(y):
    """With whether it is an array and not a scalar, which decides what `+=` does."""
    return (y.copy(), True) if isinstance(y, np.ndarray) else (y, False)


def interpreted(trace, arguments, result=None):
    values = matched([x.shape for x in trace.graph.inputs], [x.shape for x in arguments])
    outputs = interpreter.evaluate(Substitution.of(values)(trace.graph), arguments)
    assert not (trace.faults and outputs[-1]), trace.faults[outputs[-1] - 1]
    found = iter(outputs)
    return mapped(lambda y: next(found) if type(y) is Value else y, result or trace.result)


def assert_same(got, want, note):
    for x, y in zip(leaves(got), leaves(want), strict=True):
        share = {"float32": 3e-6, "float64": 1e-14}.get(np.asarray(y).dtype.name, 0)
        noise = share * np.abs(np.where(np.abs(y * 1.0) < 1e9, y * 1.0, 0)).max(initial=0)
        np.testing.assert_allclose(x, y, share, noise, err_msg=note, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_each_call_has_numpys_types_shapes_values_and_views(dtype):
    for text in numpy_calls.calls():
        function, arguments = function_of(text, dtype)
        got = interpreted(Trace(function, arguments, {}), arguments)
        assert_same(got, function(*arguments), text)


def test_each_call_is_right_at_the_other_sizes_that_its_trace_serves():
    served = set()
    for text in (texts := numpy_calls.calls()[::2]):
        function, arguments = function_of(text, "float64")
        with contextlib.suppress(NotModelledError, ShapeError):  # It is planned for each shape.
            trace = opened(function, arguments)
            for sizes in {2: 3, 3: 5, 4: 7, 6: 9}, {2: 1, 3: 6, 4: 4}:
                others = [np.resize(x, [sizes.get(n, n) for n in x.shape]) for x in arguments]
                for result in trace.result_at([x.shape for x in others]):
                    with contextlib.suppress(ValueError, IndexError):  # NumPy refuses the values.
                        want = function(*others)
                        assert_same(interpreted(trace, others, result), want, text)
                        served.add(text)
    assert len(served) > 0.85 * len(texts)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter_is_exact_at_every_exponent(dtype):
    limits = np.finfo(dtype)
    powers = (2.0 ** np.arange(limits.minexp - limits.nmant, limits.maxexp)).astype(dtype)
    x = np.concatenate([powers, np.nextafter(powers, 0), -powers * 1.5, [limits.max, np.inf]])
    arguments = [x.astype(dtype)[:, None], np.array([np.inf, -np.inf, np.nan, 1], dtype)]
    got = interpreted(Trace(np.nextafter, arguments, {}), arguments)
    np.testing.assert_array_equal(got, np.nextafter(*arguments), strict=True)


def test_the_normal_distribution_keeps_its_digits_in_the_tail():
    x = np.linspace(-20, 8, 500)
    got = interpreted(Trace(special.erfc, [-x], {}), [-x])
    np.testing.assert_allclose(got, special.erfc(-x), 1e-13)


# Those of the standard of 2025.12 that take an array, but for `nonzero` and the `unique` ones.
ARRAY_API = """abs acos acosh add all any argmax argmin argsort asarray asin asinh astype atan atan2
    atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    broadcast_arrays broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero
    cumulative_prod cumulative_sum diff divide empty_like equal exp expand_dims expm1 flip floor
    floor_divide from_dlpack full full_like greater greater_equal hypot imag isfinite isin isinf
    isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
    logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply
    negative nextafter not_equal ones_like permute_dims positive pow prod real reciprocal remainder
    repeat reshape result_type roll round searchsorted sign signbit sin sinh sort sqrt square
    squeeze stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu trunc
    unstack var vecdot where zeros_like"""


def test_every_function_of_the_array_api_standard_is_known():
    for function in (getattr(np, name) for name in ARRAY_API.split()):
        is_ufunc = isinstance(function, np.ufunc)
        assert function.__name__ in (UFUNCS if is_ufunc else FUNCTIONS)


def test_code_for_the_array_api_runs_in_its_arguments_namespace():
    def plain(x):
        xp = x.__array_namespace__()
        y = xp.zeros(x.shape, dtype=x.dtype, device=x.device)
        y[1:, :] += xp.permute_dims(xp.asarray(x), (1, 0)).mT[:-1, :]
        steps = xp.arange(x.shape[1], dtype=xp.result_type(x, y))
        assert xp.isdtype(x.dtype, "real floating")
        assert xp.can_cast(x, xp.float64)
        return xp.concat(
            [y * xp.finfo(x.dtype).eps, xp.linalg.vector_norm(x, axis=0)[None] + steps]
        )

    x = numpy_calls.arrays("float32")["a"]
    assert_same(eqsat.jit(plain, backend="numpy")(x), plain(x), "")

    def descending(x):  # NumPy's own `argsort` lacks this argument of the standard's.
        return x.__array_namespace__().argsort(x, descending=True, stable=True)

    got = interpreted(Trace(descending, [x], {}), [x])
    assert got.tolist() == np.argsort(-x, stable=True).tolist()
