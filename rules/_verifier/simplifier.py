"""The index simplifier, against brute force."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from eqsat._core.index.expressions import Index, Variable, variable
from eqsat._core.ir.dtypes import Array
from eqsat.rules._verifier.judging import Counterexample

_SMALL = st.integers(1, 12)


class Expression(NamedTuple):
    simplified: Index
    values: Array  # At every row and column, worked out by NumPy with no simplification.
    text: str


@st.composite
def expressions(draw: st.DrawFn) -> Expression:
    shape = draw(_SMALL), draw(st.integers(1, 48))
    pool = [
        Expression(variable(name, size), values, name)
        for name, size, values in zip("rc", shape, np.indices(shape), strict=True)
    ]
    for _ in range(draw(st.integers(1, 10))):
        (x, xs, a), (y, ys, b) = (pool[-draw(st.integers(1, len(pool)))] for _ in range(2))
        k, n = draw(_SMALL), draw(st.integers(-8, 30))
        options = [
            (x // k, xs // k, f"({a} // {k})"),
            (x % k, xs % k, f"({a} % {k})"),
            (x * k + y, xs * k + ys, f"({a} * {k} + {b})"),
            (x // k * k + y % k, xs // k * k + ys % k, f"({a} // {k} * {k} + {b} % {k})"),
            (x - y, xs - ys, f"({a} - {b})"),
            (x + n, xs + n, f"({a} + {n})"),
            (x.clamp(n, n + k), np.clip(xs, n, n + k), f"clamp({a}, {n}, {n + k})"),
        ]
        pool.append(Expression(*options[draw(st.integers(0, len(options) - 1))]))
    return pool[-1]


def fault(expression: Expression) -> Counterexample | None:
    index, values, text = expression
    at = {name: np.asarray(i) for name, i in zip("rc", np.indices(values.shape), strict=True)}
    got = np.broadcast_to(index.evaluate(at), values.shape)
    faults = {
        "the values differ": not np.array_equal(got, values),
        "a value is out of its bounds": values.min() < index.low or values.max() > index.high,
        "C would divide a negative number": any(
            atom.of.low < 0 for atom in index.atoms if not isinstance(atom, Variable)
        ),
    }
    reasons = [reason for reason, is_there in faults.items() if is_there]
    listing = f"left = {text}\nright = {index}"
    return Counterexample(reasons[0], listing, at, (values, got)) if reasons else None
