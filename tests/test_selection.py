"""Gathers along an axis, scatters, assignments and sorts agree with NumPy."""

import itertools

import numpy as np
import pytest

from eqsat import EqsatError
from eqsat._core.ir import builder as b
from eqsat._core.ir import indexing, ops
from eqsat._core.ir.dtypes import DType, convert
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.reductions import MAX, SUM
from eqsat._program import Program
from eqsat.runtime.cpu.sorting import sort_rows
from tests.cpu_helpers import run_guarded
from tests.helpers import assert_gives, graph_of, planned, sliced, tensor

DRAW = np.random.default_rng(0)


def updated(x, update):
    update(copy := x.copy())
    return copy


def test_gathers_and_scatters_are_numpys():
    x, u = (DRAW.integers(-9, 9, shape).astype(np.float32) for shape in ((6, 21), (11, 21)))
    p = DRAW.integers(-6, 6, (11, 21))
    picks, updates, given = (
        tensor(11, 21, dtype=DType.I64, name="p"),
        tensor(11, 21, name="u"),
        tensor(6, 21),
    )
    rows, columns = b.reshape(sliced(picks, 1, 1), (11,)), np.arange(21)
    outputs = {
        indexing.take_along_axis(given, picks, 0): np.take_along_axis(x, p, 0),
        indexing.scatter(given, rows, updates, 0, SUM): updated(
            x, lambda y: np.add.at(y, p[:, 0], u)
        ),
        indexing.scatter(given, rows, updates, 0): updated(x, lambda y: y.__setitem__(p[:, 0], u)),
        indexing.scatter_along_axis(given, picks, updates, 0, MAX): updated(
            x, lambda y: np.maximum.at(y, (p, columns), u)
        ),
    }
    assert_gives(graph_of(*outputs), [p, u, x], outputs.values())


def test_a_scatter_drops_what_is_outside_and_has_the_same_bits_on_any_threads():
    x, u = (DRAW.standard_normal(shape, np.float32) for shape in ((900, 67), (2000, 67)))
    p = DRAW.integers(-1200, 1200, 2000).astype(np.float32)
    rows = b.cast(tensor(2000, name="p"), DType.I32)
    graph = graph_of(indexing.scatter(tensor(900, 67), rows, tensor(2000, 67, name="u"), 0, SUM))
    inside, plan = (p >= -900) & (p < 900), planned(graph, "cpu")
    want = updated(x, lambda y: np.add.at(y, p[inside].astype(int), u[inside]))
    for threads in 1, 3:
        np.testing.assert_array_equal(run_guarded(plan, [p, u, x], threads)[0], want)


@pytest.mark.parametrize("use", [indexing.take_along_axis, indexing.scatter_along_axis])
def test_an_input_with_a_position_outside_its_axis_is_refused(use):
    x, picks = tensor(3), tensor(3, dtype=DType.I64, name="p")
    graph = graph_of(use(x, picks, *[x] * (use is indexing.scatter_along_axis), 0))
    with pytest.raises(EqsatError, match=r"in the input 'p'.* 3 is outside an axis of size 3"):
        Program(graph, planned(graph), "numpy")(np.array([0, 3, 1]), np.ones(3, np.float32))


def test_an_assignment_to_any_slice_is_numpys():
    x, bounds = (
        np.arange(35.0).reshape(5, 7),
        [slice(None), slice(1, 4), slice(2, 2), slice(-1, None)],
    )
    bounds += [slice(None, None, -1), slice(1, None, 2), slice(5, 0, -3)]
    for at in itertools.product(bounds, repeat=2):
        u, ranges = -1 - x[at], {axis: range(x.shape[axis])[at[axis]] for axis in (0, 1)}
        given = tensor(5, 7, dtype=DType.F64), tensor(*u.shape, dtype=DType.F64, name="y")
        graph = graph_of(indexing.with_slice(given[0], ranges, given[1]), *given)
        want = updated(x, lambda y, at=at, u=u: y.__setitem__(at, u))
        np.testing.assert_array_equal(evaluate(graph, [x, u])[0], want)


def stable_order(row, descending):
    """By Python's own sort, with NaN as the largest."""
    keys = [(value != value, 0 if value != value else value) for value in row.tolist()]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


@pytest.mark.parametrize("dtype", DType)
def test_sorts_are_stable_with_nan_last(dtype):
    special = [*dtype.extremes, 0, 1] + [-0.0, np.nan, -np.nan] * dtype.is_float
    ties = DRAW.choice(np.array(special, dtype.numpy), (2, 40))
    x = np.concatenate([ties, convert(DRAW.permutation(80).reshape(2, 40) - 9, dtype)])
    x[2, 0] = ties[0, 0] if dtype.is_integer else special[-1]
    wide = convert(x, dtype.compute)
    for count, descending in itertools.product([40, 3], [False, True]):
        order = np.array([stable_order(row, descending)[:count] for row in wide])
        for want in order, np.take_along_axis(x, order, 1):
            op, got = ops.Sort(count, descending, want is order), np.empty_like(want)
            sort_rows(op, x, got)
            graph = graph_of(b.node(op, tensor(*x.shape, dtype=dtype)))
            is_compiled = count == 3 and descending == (want is order)  # Half of them, for time.
            native = run_guarded(planned(graph, "cpu"), [x]) if is_compiled else []
            for found in got, op.evaluate(wide), *native:
                np.testing.assert_array_equal(
                    found.astype(np.longdouble), want.astype(np.longdouble)
                )


def test_an_end_of_a_sort_is_a_top_k_and_one_sort_gives_values_and_positions():
    x, given = DRAW.integers(0, 50, (70, 999)).astype(np.float32), tensor(70, 999)
    order, last = np.argsort(x, kind="stable"), sliced(indexing.argsort(given, 1), 1, -4, None)
    for outputs, count in [
        ({last: order[:, -4:]}, 4),
        ({sliced(indexing.sort(given, 1), 1, 1, 6): np.sort(x)[:, 1:6]}, 6),
        ({indexing.sort(given, 1): np.sort(x), indexing.argsort(given, 1): order}, 999),
    ]:
        graph = graph_of(*outputs)
        plan = planned(graph, "cpu")
        assert [step.work.op.count for step in plan.steps if step.kind == "sort"] == [count]
        for got, want in zip(run_guarded(plan, [x]), outputs.values(), strict=True):
            np.testing.assert_array_equal(got, want)


def test_an_error_in_a_sort_reaches_the_caller_and_the_next_call_works(monkeypatch):
    graph, x = graph_of(indexing.sort(tensor(99), 0)), np.arange(99, dtype=np.float32)
    program = Program(graph, planned(graph, "cpu"), "cpu")
    monkeypatch.setattr("eqsat.runtime.cpu.callbacks.sort_rows", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        program(x)
    monkeypatch.undo()
    assert program(x[::-1])[0].tolist() == x.tolist()
