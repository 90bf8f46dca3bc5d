"""`@eqsat.jit` on functions that write in place, and on values that only a call can check."""

import threading
from random import Random

import numpy as np
import pytest
from numpy import zeros

import eqsat
from eqsat import EqsatError
from eqsat._trace.tracing import Trace
from tests.numpy_programs import draw_writes
from tests.test_jit_functions import assert_same, interpreted

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.arange(-5.0, 7).reshape(3, 4)
jit = eqsat.jit(backend="numpy")


def test_random_views_and_writes_alias_as_in_numpy():
    refused = 0
    for seed in range(200):
        source, arguments = draw_writes(Random(seed))
        exec(source, scope := {"np": np})
        try:
            trace = Trace(scope["f"], arguments, {})
        except EqsatError:
            refused += 1
        else:
            assert_same(interpreted(trace, arguments), scope["f"](*arguments), source)
    assert refused <= 2


def test_a_row_at_a_traced_position_is_a_view():
    def plain(x):
        y = x * 2
        y[x[:, 0].argmax()].reshape(2, 2)[0] = 9
        y[x[:, 1].argmin()].ravel()[0] = 9
        return y

    for x in X, np.asfortranarray(X):
        assert_same(interpreted(Trace(plain, [x], {}), [x]), plain(x), "")


def test_whether_a_reshape_is_a_view_follows_the_strides_of_each_call():
    def plain(x):
        y = x * 2
        y.reshape(-1)[0] = 99
        return y

    fast = jit(plain)
    for x in X, np.asfortranarray(X), X, X.T[:2], X.T[:1]:
        np.testing.assert_array_equal(fast(x), plain(x), strict=True)


def test_a_loop_that_fills_an_array_does_not_copy_it_at_each_turn():
    def plain(x):
        y = np.zeros((50, 4))
        y[0] = x
        for i in range(1, 50):
            y[i, 1:] += y[i - 1, :-1] + y[i // 2, 1:]
        return y

    trace = Trace(plain, [X[0]], {})
    assert_same(interpreted(trace, [X[0]]), plain(X[0]), "")
    assert sum(x.type.size > 4 for x in trace.graph.nodes if x.operands) < 10


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("y = x.astype(int); y += 0.5", TypeError),
        ("y = x.astype(np.int8); y[0] = 300", OverflowError),
        ("y = x[0].copy(); y += x", EqsatError),
        ("np.broadcast_to(x * 1, (2, 3, 4))[0] = 1", ValueError),
        ("y = x.sum(); y[...] = 1", TypeError),
        ("y = x * 1; y[x[0] > 0] = 1", IndexError),
    ],
)
def test_a_write_that_numpy_refuses_is_refused(line, error):
    exec(f"def f(x):\n    {line}", scope := {"np": np})
    with pytest.raises((TypeError, OverflowError, ValueError, IndexError)):
        scope["f"](X)
    with pytest.raises(error):
        jit(scope["f"])(X)


class Grid:
    def padded(self, x):
        y = zeros((x.shape[0] + 1, x.shape[1]))
        y[1:] = x
        return y


def test_an_array_made_in_a_helper_is_traced_at_any_size_and_numpy_is_put_back(searches):
    seen = []

    def plain(x):
        y = Grid().padded(x)
        other = threading.Thread(target=lambda: seen.append(type(np.ones(2))))
        other.start()
        other.join()
        return y

    fast = jit(plain)
    for rows in 2, 3, 7, 1:
        np.testing.assert_array_equal(fast(x := np.resize(X, (rows, 4))), plain(x), strict=True)
    assert (len(searches), set(seen), type(np), zeros) == (2, {np.ndarray}, type(pytest), np.zeros)


def test_a_plain_view_of_an_array_never_goes_stale():
    def plain(x):
        y = np.zeros(4)
        alias = y.__array__()[1:]
        y += x[0]
        return y[1:] + alias

    with pytest.raises(EqsatError, match="other code holds a plain view"):
        jit(plain)(X)


def test_values_that_numpy_would_treat_otherwise_fail_the_call():
    @jit
    def f(x, labels, places, limit):
        y = x.copy()
        y[places.astype(int)] = 0
        return np.bincount(labels.astype(int), minlength=3), y, x[x > limit].max()

    good = [X[0], np.array([0.0, 2, 2]), np.array([-4.0, 3]), np.array(-9.0)]
    assert [y.tolist() for y in f(*good)] == [[1, 0, 2], [0, -4, -3, 0], -2]
    for i, bad, fault in (
        (1, [0, 3, 1], "test_jit_writes.py.* not below minlength"),
        (1, [0, -1, 1], "negative"),
        (2, [4, 0], "outside"),
        (3, 9.0, "selects nothing"),
    ):
        with pytest.raises(EqsatError, match=fault):
            f(*good[:i], np.array(bad, float), *good[i + 1 :])
