"""`@eqsat.jit` at sizes that change."""

import copy  # noqa: F401 (for the expressions)
import json
import math
from random import Random

import numpy as np
import pytest

import eqsat
from eqsat._core.generalising import matched
from eqsat._core.ir import interpreter
from eqsat._core.substitution import Substitution
from eqsat._trace import decorator
from eqsat._trace.axes import AxisHistory
from eqsat._trace.tracing import Trace
from tests.numpy_programs import EXACT, ROUNDING, draw_program, templates
from tests.test_jit import assert_as_numpy

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def array(*shape, dtype=np.float32):
    return (np.arange(math.prod(shape)) % 11 - 4).astype(dtype).reshape(shape)


def opened(function, arguments):
    """With every axis open, and one dimension for those of the same size."""
    history = AxisHistory([[0] * x.ndim for x in arguments])
    patterns = history.patterns([x.shape for x in arguments])
    return Trace(function, arguments, {}, is_taped=True).opened(patterns)


def interpreted(trace, arguments):
    values = matched([x.shape for x in trace.graph.inputs], [x.shape for x in arguments])
    return interpreter.evaluate(Substitution.of(values)(trace.graph), arguments)[0]


def searches_by_call(searches, plain, calls, **options):
    fast, counts = eqsat.jit(plain, **options), []
    for arguments in calls:
        before = len(searches)
        np.testing.assert_array_equal(fast(*arguments), plain(*arguments), strict=True)
        counts.append(len(searches) - before)
    return counts


def test_each_operation_is_right_at_other_sizes_than_it_was_traced_at():
    random, served = Random(0), []
    for template in templates(f"{EXACT};{ROUNDING}") * 3:
        source, arguments = draw_program(random, template)
        exec(source, scope := {"np": np})
        trace = opened(scope["f"], arguments)
        for _ in range(2):
            sizes = {n: random.choice([1, 2, 3, 5, 7][" np.take" in source :]) for n in range(5)}
            others = [np.resize(x, [sizes[n] for n in x.shape]) for x in arguments]
            served.append(bool(trace.result_at([x.shape for x in others])))
            if served[-1]:
                assert_as_numpy(source, others, lambda _, xs, own=trace: interpreted(own, xs))
    assert np.mean(served) > 0.95


# Of `x` with `n` rows and `m` columns. The trace at 6 by 4 must also serve 10 by 7.
GENERAL = """x.reshape(n, -1, 1); x.reshape(2, n // 2 * m); x.sum(0) / n; x[: n // 2]; x[n - 1]
    x[-3:, ::-2]; x[1 - n : n + m]; x * x.size - np.size(x, 1); np.where(x < n - 5, n, x)
    x.astype(np.int8) + n; x.astype(np.uint8) < n * 20; np.full_like(x, n % 4); np.tril(x, m - n)
    np.broadcast_to(x[0], (n + 1, m)); np.tile(x, (1, n)); x.repeat(m, 0); np.roll(x, n // 2, 0)
    np.pad(x, ((0, n), (1, 2))); np.split(x, 2)[1]; np.split(x, [1, n - 1])[1]
    x.astype(float).var(0, ddof=1); np.stack([x[0, 0], n]); x[:, None].squeeze()
    x if n == m else -x; x if n > m else -x; x if n % 2 else -x; x[: min(n, 99)]; x.clip(1, m)
    x * (x.shape == (5, 7)); x * isinstance(n, int); x * divmod(n, 4)[1] * abs(-m) ** 2
    x.reshape(math.prod(np.shape(x))); np.take(x, -1, 0); x.astype(np.result_type(x, n))"""
# These need the value of a size, so they serve no other.
PARTICULAR = """x * len(x); x / np.sqrt(n); x * (1 / n); x * n**-0.5; x * {6: 2}.get(n, 3)
    x * len(f"{n}"); x + np.arange(m); x * np.float32(n); x * (np.float32(2) * n); sum(x); x**m
    x * sum([1] * n); x * np.prod(x.shape); x * (n >> 1); x * n.bit_length(); x * copy.copy(n)
    x * (n == 6); x * (n in (1, 6)); x * np.where(True, n, np.float32(0)); x + np.ones(x.shape)
    x[[0, n - 1]]; x.astype(np.int8).clip(max=n * 21); x * (n < 6.5)"""


@pytest.mark.parametrize("text", templates(f"{GENERAL};{PARTICULAR}"))
def test_a_use_of_a_size_serves_only_the_sizes_at_which_it_is_right(text):
    exec(f"def f(x):\n    n, m = x.shape\n    return {text}", scope := globals().copy())
    trace = opened(scope["f"], [array(6, 4)])
    assert bool(trace.result_at([(10, 7)])) == (text in templates(GENERAL))
    for shape in (6, 4), (10, 7), (1, 1), (2, 1), (4, 4), (6, 7), (7, 4), (13, 2), (128, 4):
        if trace.result_at([shape]):
            got, want = interpreted(trace, [x := array(*shape)]), scope["f"](x)
            np.testing.assert_allclose(got, want, 1e-6, strict=True)


def test_an_axis_that_changed_needs_no_further_search_or_trace(searches):
    traces = []

    def plain(x, bias):
        traces.append(x)
        return (x + bias).reshape(x.shape[0], 2, 2)[::-1] * x.shape[0]

    calls = ((array(rows, 4), array(4)) for rows in (3, 5, 1, 4, 1031, 3, 0, 7))
    assert searches_by_call(searches, plain, calls) == [1, 1, 0, 0, 0, 0, 1, 0]
    assert sum(type(x) is not np.ndarray for x in traces) == 3


def test_axes_that_were_equal_may_part(searches):
    calls = ((array(n, 1), array(m)) for n, m in ((2, 2), (3, 3), (4, 4), (3, 5), (1, 7), (6, 6)))
    assert searches_by_call(searches, lambda x, y: x - y, calls) == [1, 1, 0, 1, 0, 0]


def test_sizes_and_scalars_may_both_change(searches):
    calls = ((array(n), k) for n, k in ((2, 2.0), (3, 2.0), (4, 3.0), (5, 4.0), (6, 2.0), (9, 5.0)))
    assert searches_by_call(searches, lambda x, k: x * k, calls) == [1, 1, 1, 0, 0, 0]


def test_a_float_made_of_a_size_is_a_scalar_that_changes(searches):
    calls = ([array(n)] for n in range(2, 8))
    assert searches_by_call(searches, lambda x: x * (x.size / 4), calls) == [1, 1, 1, 0, 0, 0]


def test_returned_sizes_are_plain_integers():
    fast = eqsat.jit(lambda x: (-x, {"shape": x.shape, "half": x.size // 2}), backend="numpy")
    for n in 2, 3, 9:
        found = fast(array(n, 3))[1]
        assert json.dumps(found) == json.dumps({"shape": (n, 3), "half": n * 3 // 2})


def test_an_error_that_the_function_catches_is_raised_at_just_the_same_sizes(searches):
    def plain(x):
        try:
            return x.reshape(2, -1)
        except Exception:
            return x

    searches_by_call(searches, plain, ([array(n)] for n in (1, 3, 4, 5, 6, 7)), backend="numpy")


def test_an_error_at_a_new_size_is_that_of_a_first_call():
    def plain(x, y):
        return x[2] * (12 // (x.shape[0] - 4)) + x.reshape(y.shape)

    fast = eqsat.jit(plain, backend="numpy")
    for n in 3, 5:
        fast(array(n), array(n))
    for n, m in (2, 2), (4, 4), (6, 7):
        errors = []
        for function in fast, eqsat.jit(plain):
            with pytest.raises((IndexError, ZeroDivisionError, ValueError)) as caught:
                function(array(n), array(m))
            errors.append(repr(caught.value))
        assert errors[0] == errors[1]


def test_code_that_takes_only_a_true_integer_gets_one(searches):
    class Strict:
        def __init__(self, size):
            assert type(size) is int

    def plain(x):
        Strict(x.shape[0])
        return -x

    assert searches_by_call(searches, plain, ([array(n)] for n in (2, 3)), backend="numpy") == [
        1,
        1,
    ]


def test_a_method_runs_once_for_each_call_and_may_keep_a_size(searches):
    class Counter:
        calls = 0

        @eqsat.jit(backend="numpy")
        def apply(self, x):
            self.calls, self.rows, offsets = self.calls + 1, x.shape[0], np.ones(2, np.float32)
            y = x[1:] + offsets
            offsets[:] = 9
            return y

    counter = Counter()
    for n in 2, 3, 5, 8:
        assert counter.apply(x := array(n, 2)).tolist() == (x[1:] + 1).tolist()
        assert (counter.rows, counter.rows + 1, str(counter.rows)) == (n, n + 1, str(n))
    assert (counter.calls, len(searches)) == (4, 2)


def test_a_size_may_be_passed_to_another_decorated_function(searches):
    inner = eqsat.jit(lambda y, k: y * k, backend="numpy")

    def plain(x):
        return inner(x, x.shape[0]) + inner(np.ones(1, np.float32), x.shape[0])

    searches_by_call(searches, plain, ([array(n)] for n in (2, 3, 4)), backend="numpy")


def test_a_program_is_for_the_shapes_that_are_asked_for():
    fast = eqsat.jit(lambda x: -x, backend="numpy")
    for n in 2, 3:
        fast(array(n))
    with pytest.raises(eqsat.EqsatError, match=r"must have the shape \[5\]"):
        fast.program(array(5))(array(4))


def test_what_is_kept_for_old_sizes_is_bounded(monkeypatch, searches):
    monkeypatch.setattr(decorator, "MAX_SIGNATURES", 4)
    monkeypatch.setattr(decorator, "MAX_OPEN_TRACES", 2)
    fast = eqsat.jit(lambda x: x * float(x.size), backend="numpy")
    for n in (*range(1, 12), 1):
        assert fast(x := array(n)).tolist() == (x * n).tolist()
    assert (len(fast._known), *map(len, fast._opened.values()), len(searches)) == (4, 2, 3)


def test_a_function_whose_graph_keeps_changing_is_planned_for_known_shapes(monkeypatch, searches):
    monkeypatch.setattr(decorator, "MAX_OPEN_SEARCHES", 1)
    calls = ([array(n)] for n in (2, 4, 6, 8))
    searches_by_call(searches, lambda x: -x[: int(x.size / 2)], calls, backend="numpy")
    assert [graph.inputs[0].type.is_open for graph in searches] == [False, True, False, False]
