"""The index simplifier, against brute force."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from eqsat._core.generalising import Values
from eqsat._core.index.expressions import Index, Variable, variable
from eqsat._core.index.sizes import UndecidedError, dimension, substituted
from eqsat._core.ir.dtypes import Array
from eqsat._core.substitution import Substitution, dimensions_of
from eqsat.rules._verifier.judging import Counterexample
from eqsat.rules._verifier.open_sizes import Literally

_N, _M = dimension("n", least=1), dimension("m", least=1, most=6)
_OPEN_SIZES = st.sampled_from(
    [_N, _M, 2 * _N, _N * _M, 4 * _M, _N + 1, _N + _M, (_N + 1) // 2, 1, 2, 3, 4]
)
_SMALL = st.integers(1, 12)

# How a step is written, and what it does to indices and arrays alike. `k` is above 0.
_STEPS: dict[str, Callable[[Any, Any, int, int], Any]] = {
    "({x} // {k})": lambda x, y, k, n: x // k,
    "({x} % {k})": lambda x, y, k, n: x % k,
    "({x} * {k} + {y})": lambda x, y, k, n: x * k + y,
    "({x} // {k} * {k} + {y} % {k})": lambda x, y, k, n: x // k * k + y % k,
    "({x} - {y})": lambda x, y, k, n: x - y,
    "({x} + {n})": lambda x, y, k, n: x + n,
    "clamp({x}, {n}, {n} + {k})": lambda x, y, k, n: (
        x.clamp(n, n + k) if isinstance(x, Index) else np.clip(x, n, n + k)
    ),
}


class Expression(NamedTuple):
    simplified: Index
    values: Array  # At every row and column, worked out by NumPy with no simplification.
    text: str
    sizes: Values  # At which `values` were worked out. The simplifier never saw them.


@st.composite
def expressions(draw: st.DrawFn) -> Expression:
    """One in four has open sizes."""
    is_open = draw(st.integers(0, 3)) == 3
    sizes = {each: draw(st.integers(1, 6)) for each in dimensions_of([_N, _M]) if is_open}
    divisors = _OPEN_SIZES if is_open else _SMALL
    shape = draw(divisors), draw(divisors) * draw(divisors if is_open else st.integers(1, 4))
    known = [substituted(size, sizes) for size in shape]
    pool = [
        Expression(variable(name, size), values, name, sizes)
        for name, size, values in zip("rc", shape, np.indices(known), strict=True)
    ]
    for _ in range(draw(st.integers(1, 6 if is_open else 10))):
        x, y = (pool[-draw(st.integers(1, len(pool)))] for _ in range(2))
        k, n = draw(divisors), draw(st.integers(-8, 30))
        n = draw(divisors) * (n % 3 - 1) + n % 2 if is_open else n
        text, step = draw(st.sampled_from(list(_STEPS.items())))
        values = step(x.values, y.values, substituted(k, sizes), substituted(n, sizes))
        with contextlib.suppress(UndecidedError):
            index = step(x.simplified, y.simplified, k, n)
            pool.append(Expression(index, values, text.format(x=x.text, y=y.text, k=k, n=n), sizes))
    return pool[-1]


def fault(expression: Expression) -> Counterexample | None:
    """Open sizes get their values as in a kernel's arguments, and as in a plan for one size."""
    index, values, text, sizes = expression
    at = {name: np.asarray(i) for name, i in zip("rc", np.indices(values.shape), strict=True)}
    for sized in (Literally(sizes)(index), Substitution.of(sizes)(index)) if sizes else (index,):
        got = np.broadcast_to(sized.evaluate(at), values.shape)
        low, high = (substituted(bound, sizes) for bound in (index.low, index.high))
        faults = {
            "the values differ": not np.array_equal(got, values),
            "a value is out of its bounds": values.min() < low or values.max() > high,
            "C would divide a negative number": any(
                np.min(atom.of.evaluate(at)) < 0 or (not sizes and atom.of.low < 0)
                for atom in sized.atoms
                if not isinstance(atom, Variable)
            ),
        }
        if reason := next((reason for reason, is_there in faults.items() if is_there), None):
            lines = [f"{each} = {value}" for each, value in sizes.items()]
            listing = "\n".join([*lines, f"left = {text}", f"right = {index}"])
            return Counterexample(reason, listing, at, (values, got))
    return None
