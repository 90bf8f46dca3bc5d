"""`@eqsat.jit`."""

import sys
from collections import namedtuple
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eqsat
from eqsat import EqsatError
from eqsat._core.ir import interpreter
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.numerics import TOLERANCES, compare_arrays
from eqsat._trace.tracing import Trace
from tests import fake_cupy
from tests.helpers import BACKENDS
from tests.numpy_programs import EXACT, ROUNDING, draw_program, templates

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def assert_as_numpy(source, arguments, run):
    """Shapes and types by the plain function. Values too, but with float16 carried in float64."""
    exec(source, scope := {"np": np})
    plain, got = scope["f"](*arguments), run(scope["f"], arguments)
    assert (got.shape, got.dtype) == (plain.shape, plain.dtype), (source, arguments)
    wide = scope["f"](*(x.astype(float) if x.dtype == np.float16 else x for x in arguments))
    types = [x.dtype for x in (plain, *arguments)] + [np.float16] * ("float16" in source)
    allowed = max(TOLERANCES.get(DType.of(np.empty(0, t)), 0) for t in types) * (
        got.dtype.kind == "f"
    )
    faults = [
        compare_arrays("y", np.asarray(got), np.asarray(y), allowed).fault for y in (plain, wide)
    ]
    assert None in faults, (source, arguments)


def interpreted(function, arguments):
    return interpreter.evaluate(Trace(function, arguments, {}).graph, arguments)[0]


@pytest.mark.parametrize("seed", range(2))
def test_each_operation_is_traced_as_numpy_means_it(seed):
    random = Random(seed)
    for template in templates(f"{EXACT};{ROUNDING}") * 15:
        assert_as_numpy(*draw_program(random, template), interpreted)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_a_random_program_equals_the_plain_one(seed):
    backend = BACKENDS[-1] if seed % 16 == 0 else "cpu" if seed % 2 else "numpy"
    assert_as_numpy(*draw_program(Random(seed)), lambda f, xs: eqsat.jit(f, backend=backend)(*xs))


def test_results_come_in_the_functions_own_structure():
    pair = namedtuple("pair", "total rest")

    @eqsat.jit
    def f(x, *, more):
        total = 0.0
        for part in x, more["y"]:
            total += part.sum()
        return {"pair": pair(total, [x, None]), "rows": len(x), "fixed": np.arange(2)}

    for _ in range(2):
        found = f(X, more={"y": X + 1})
        assert (found["pair"].total, type(found["pair"].total), found["rows"]) == (0, np.float32, 2)
        assert (found["pair"].rest[0].tolist(), found["fixed"].tolist()) == (X.tolist(), [0, 1])
        assert not np.shares_memory(found["pair"].rest[0], X)
        found["fixed"][:] = 7


def test_it_plans_once_for_each_signature(searches):
    f = eqsat.jit(lambda x: x * 2 + 1)
    for x in X, X + 1, np.asfortranarray(X), X[:1], X.astype(np.int8), X:
        np.testing.assert_array_equal(f(x), x * 2 + 1, strict=True)
    assert len(searches) == 3


def test_a_scalar_that_keeps_changing_needs_one_more_search_and_may_be_branched_on(searches):
    def plain(x, scale, axis=0):
        return (x * scale if scale < 50 else x).max(axis)

    f = eqsat.jit(plain)
    for scale in 2.0, 3.0, -1.5, 0.0, -0.0, 7, np.float32(5), 2.0:
        assert f(X + 4, scale).tobytes() == plain(X + 4, scale).tobytes()
    assert len(searches) == 2
    for scale, axis in (99, 0), (2.0, 1), (np.float64(2), 1):
        np.testing.assert_array_equal(f(X, scale, axis=axis), plain(X, scale, axis), strict=True)


def test_an_object_is_read_anew_at_each_call():
    class Scaler:
        factor = 2

        @eqsat.jit
        def apply(self, x):
            return doubled(x) * self.factor

    doubled, scaler = eqsat.jit(lambda x: x + x), Scaler()
    for scaler.factor in 2, 5:
        assert scaler.apply(X).tolist() == (2 * X * scaler.factor).tolist()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("if x.sum() > 0: pass", "use np.where"),
        ("x[0] = 1", "in place to an argument"),
        ("x.T[1:] += 1", "in place to an argument"),
        ("x.reshape(-1)[0] = 1", "in place to an argument"),
        ("np.exp(x, out=captured)", "that the function did not make"),
        ("np.add.at(np.asarray(captured), 0, x[0])", "that the function did not make"),
        ("captured[0, 0] = x[0, 0]", "no Python number"),
        ("captured[0] = x[0]", "make that array by np.array"),
        ("np.unique(x)", "np.unique is not supported"),
        ("np.linalg.svd(x)", "np.linalg.svd is not supported"),
        ("np.subtract.accumulate(x)", "np.subtract.accumulate is not supported"),
        ("x.tobytes()", "tobytes"),
        ("len(np.where(x > 0)[0])", "use np.where"),
        ("np.interp(x, [0], [0], period=2)", "with these arguments"),
        ("np.sort(x[x > 0])", "use np.where"),
        ("x[x > 0] + x[x > 1]", "different masks"),
        ("np.bincount(x.argmax(0))", "pass it as minlength"),
        ("float(x[0, 0])", "no Python number"),
        ("np.float32(x)", "use x.astype"),
        ("x * 1j", "complex"),
    ],
)
def test_an_error_points_to_the_users_line(tmp_path, line, advice):
    (path := tmp_path / "mine.py").write_text(f"def f(x):\n    {line}\n    return x\n")
    exec(compile(path.read_text(), path, "exec"), scope := {"np": np, "captured": X.copy()})
    with pytest.raises(EqsatError, match=f"mine.py:2: .*{advice}") as caught:
        eqsat.jit(scope["f"])(X)
    assert line in str(caught.value)
    assert (scope["np"], scope["captured"].tolist()) == (np, X.tolist())


def test_a_wrong_option_is_named():
    with pytest.raises(EqsatError, match="no option is named 'bakend'"):
        eqsat.jit(bakend="numpy")(abs)


def test_a_function_written_in_cupy_keeps_its_arrays_on_the_gpu(monkeypatch):
    fake_cupy.install(monkeypatch)
    cp, weights = sys.modules["cupy"], fake_cupy.asarray(X.T)

    def project(x):
        return cp.matmul(x, cp.asarray(weights))

    y = eqsat.jit(lambda x: cp.concatenate([project(x), x], 1))(cp.asarray(X))
    assert (type(y), y.tolist()) == (cp.ndarray, np.concatenate([X @ X.T, X], 1).tolist())


def test_any_array_with_dlpack_goes_in():
    class Foreign(SimpleNamespace):
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    assert eqsat.jit(lambda x: -x)(Foreign(shape=X.shape, dtype="f")).tolist() == (-X).tolist()


def test_weights_that_keep_changing_need_one_more_search(searches):
    class Layer:
        def apply(self, x, kind):
            return x * self.w * kind.scale

    layer = Layer()
    f = eqsat.jit(layer.apply)
    for Layer.scale in 2, 3, 4, 5:
        layer.w = X + Layer.scale
        assert f(X, Layer).tolist() == layer.apply(X, Layer).tolist()
    assert len(searches) == 2


def test_a_write_to_a_container_or_an_object_is_never_dropped():
    for write, box in (
        (dict.update, {"w": X}),
        (lambda box, w: setattr(box, "w", w), SimpleNamespace()),
    ):
        with pytest.raises(EqsatError, match="writes in place"):
            eqsat.jit(lambda box, x, write=write: write(box, w=x + 1))(box, X)


def test_a_computed_index_outside_its_axis_is_an_error():
    f = eqsat.jit(lambda x, i: x[np.arange(2), i[:, 0] + 1])
    assert f(X, np.array([[1, 9], [-2, 9]])).tolist() == [-1, 2]
    with pytest.raises(EqsatError, match="index 3 is outside"):
        f(X, np.array([[2, 0], [0, 0]]))


def test_a_product_of_bools_says_whether_any_pair_is_true():
    a, b = X > 0, np.eye(3, 4, 1, bool)
    for x, y in (a, b), (a[1], b), (a, b[:, 1]):
        np.testing.assert_array_equal(eqsat.jit(lambda x, y: x @ y)(x, y), x @ y, strict=True)


def test_a_floor_division_gives_zero_the_sign_that_numpy_does():
    values = np.float32([0.0, -0.0, 0.5, -0.5, 3, -3, np.inf, -np.inf])
    a, b = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        got, expected = eqsat.jit(lambda a, b: a // b)(a, b), a // b
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
