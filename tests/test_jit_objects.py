"""`@eqsat.jit` on methods and on other objects, and `fallback=True`."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import eqsat
from eqsat import EqsatError
from eqsat._trace import decorator

X = np.arange(-3.0, 3).reshape(2, 3)
jit = eqsat.jit(backend="numpy")


@pytest.fixture
def traces(monkeypatch):
    seen, trace = [], decorator.Trace
    monkeypatch.setattr(decorator, "Trace", lambda *a, **k: seen.append(a) or trace(*a, **k))
    return seen


@dataclass(slots=True)
class Layer:
    w: np.ndarray
    activation: object = np.abs

    def __call__(self, x):
        return self.activation(x * self.w)


class Network:
    scale = 2.0

    def __init__(self):
        self.layers, self.generator = [Layer(X + 1), Layer(X + 2)], np.random.default_rng(0)
        self.whole = self

    def plain(self, x):
        return self.layers[1](self.whole.layers[0](x)) * self.scale


def test_a_method_is_traced_once_and_sees_its_objects_arrays_change(traces, searches):
    class Fast(Network):
        run = jit(Network.plain)

    first, second = Fast(), Fast()
    for network in first, first, second:
        network.layers[0].w += 1
        network.layers[1].w = network.layers[1].w * 2
        np.testing.assert_array_equal(network.run(X), network.plain(X), strict=True)
    assert (len(traces), len(searches)) == (1, 1)
    Fast.scale = 3.0
    np.testing.assert_array_equal(first.run(X), first.plain(X))
    first.layers[1].activation = np.negative
    np.testing.assert_array_equal(first.run(X), first.plain(X))
    assert len(traces) == 3


def test_a_bound_method_a_callable_object_and_a_partial_are_traced_once(traces):
    layer = Layer(X.copy())
    for plain in layer.__call__, layer, functools.partial(Layer.__call__, layer):
        fast = jit(plain)
        for _ in range(2):
            layer.w += 1
            np.testing.assert_array_equal(fast(X), plain(X))
    assert len(traces) == 3


def test_an_object_that_is_changed_or_needed_as_it_is_is_traced_at_each_call():
    def counting(self, x):
        self.calls = getattr(self, "calls", 0) + 1
        return x * self.calls

    def drawing(self, x):
        return x + self.generator.integers(100)

    def branching(self, x):
        self.layers[0].w += 1
        return x if self.layers[0].w.sum() > 12 else -x

    for plain in counting, drawing, branching:
        fast, one, other = jit(plain), Network(), Network()
        for _ in range(3):
            np.testing.assert_array_equal(fast(one, X), plain(other, X))


@pytest.mark.filterwarnings("ignore:eqsat.jit runs")
def test_a_run_that_is_given_up_leaves_an_object_as_it_was():
    def stepping(self, x):
        self.log = [*getattr(self, "log", []), self.generator.random()]
        self.layers[0].w += 1
        y = np.zeros(x.shape)
        y += x * sum(self.log) + self.layers[0].w
        return y

    def untraceable(self, x):
        return np.unique(stepping(self, x))

    for plain in stepping, untraceable:
        fast, one, other = eqsat.jit(plain, backend="numpy", fallback=True), Network(), Network()
        for _ in range(2):
            np.testing.assert_array_equal(fast(one, X), plain(other, X))


def test_a_write_to_an_objects_array_is_an_error():
    def step(self, x):
        self.w += x

    with pytest.raises(EqsatError, match="in place"):
        jit(step)(layer := Layer(X.copy()), X)
    assert layer.w.tolist() == X.tolist()


def test_a_function_that_is_passed_is_seen_with_what_it_holds(traces):
    fast = jit(lambda f, x: f(x))
    for k in 2.0, 2.0, 3.0, X, X + 1:
        np.testing.assert_array_equal(fast(lambda x: x * k, X), X * k)  # noqa: B023
    assert len(traces) == 4


def test_with_fallback_an_untraceable_function_runs_as_it_is_after_one_warning(traces, searches):
    def plain(x, is_sorted):
        return np.unique(x) if is_sorted else x + 1

    fast = eqsat.jit(fallback=True, backend="numpy")(plain)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x, is_sorted in (X, True), (X + 1, True), (X[0], True), (X, False):
            np.testing.assert_array_equal(fast(x, is_sorted), plain(x, is_sorted))
    (warning,) = caught
    line = plain.__code__.co_firstlineno + 1
    assert f"test_jit_objects.py:{line}: np.unique is not supported" in str(warning.message)
    assert (warning.filename, len(searches)) == (__file__, 1)
    with pytest.raises(EqsatError, match="not supported"):
        jit(plain)(X, True)


def test_with_fallback_writes_and_values_are_numpys_and_so_are_errors():
    def bump(x):
        x += 1

    with pytest.warns(RuntimeWarning, match="in place to an argument"):
        eqsat.jit(bump, fallback=True)(x := X.copy())
    assert x.tolist() == (X + 1).tolist()

    count = eqsat.jit(
        lambda i: np.bincount(i.astype(int), minlength=2), fallback=True, backend="numpy"
    )
    with pytest.warns(RuntimeWarning, match="minlength"):
        assert count(np.array([0.0, 3])).tolist() == [1, 0, 0, 1]
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="broadcast"):
        eqsat.jit(lambda x: x + x.T, fallback=True)(X)
