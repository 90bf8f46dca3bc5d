"""NumPy's solvers for small matrices, or stacks of them, written out column by column."""

from typing import Any, NamedTuple

import numpy as np

from eqsat._core.support.errors import EqsatError
from eqsat._trace.calls import require_all
from eqsat._trace.registry import composite
from eqsat._trace.tracer import as_array

MAX_SIDE = 16  # Each column is a few more kernels, and a longer search.


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _square(a: Any) -> tuple[Any, int]:
    """In float64, as NumPy computes. With its side."""
    if (a := as_array(a)).ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if not 0 < (side := int(a.shape[-1])) <= MAX_SIDE:
        raise EqsatError(
            f"a matrix of {side} rows cannot be factored here, only of 1 to {MAX_SIDE}; "
            "do that outside eqsat.jit"
        )
    return a.astype(np.float64), side


def _as_result(y: Any, *operands: Any) -> Any:
    return y.astype(np.result_type(*(np.result_type(as_array(x), 1.0) for x in operands)))


def _eliminated(matrix: Any, side: int) -> tuple[Any, Any]:
    """Gauss and Jordan's method, with partial pivoting, on the first `side` columns.

    It gives the other columns, and the pivots, negated where rows were swapped.
    """
    rows, pivots = np.arange(side)[:, None], []
    for k in range(side):
        best = np.where(rows >= k, abs(matrix[..., :1]), -1).argmax(-2, keepdims=True)
        chosen = np.take_along_axis(matrix, best, -2)
        matrix, pivot = np.where(rows == best, matrix[..., k : k + 1, :], matrix), chosen[..., :1]
        scaled = chosen[..., 1:] / np.where(pivot == 0, 1, pivot)
        matrix = np.where(rows == k, scaled, matrix[..., 1:] - matrix[..., :1] * scaled)
        pivots.append(np.where(best == k, pivot, -pivot)[..., 0, 0])
    return matrix, np.stack(pivots, -1)


@composite("linalg.solve")
def _solve(a: Any, b: Any) -> Any:
    (left, side), right = _square(a), as_array(b)
    if right.ndim == 1:
        return _solve(a, right[:, None])[..., 0]
    stack = (left[..., 0, 0] + right[..., 0, 0]).shape
    parts = [np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (left, right)]
    solution, pivots = _eliminated(np.concatenate(parts, -1), side)
    require_all(pivots != 0, "Singular matrix")
    return _as_result(solution, a, b)


@composite("linalg.inv")
def _inv(a: Any) -> Any:
    return _solve(a, np.eye(_square(a)[1], dtype=np.float32))


@composite("linalg.det")
def _det(a: Any) -> Any:
    return _as_result(_eliminated(*_square(a))[1].prod(-1), a)


@composite("linalg.slogdet")
def _slogdet(a: Any) -> SlogdetResult:
    pivots = _eliminated(*_square(a))[1]
    parts = np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1)
    return SlogdetResult(*(_as_result(x, a) for x in parts))


@composite("linalg.cholesky")
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    if upper:
        return _cholesky(as_array(a).mT).mT
    (rest, side), columns = _square(a), []
    for k in range(side):
        column = np.where(np.arange(side) >= k, rest[..., k] / np.sqrt(rest[..., k, k, None]), 0)
        rest = rest - column[..., None] * column[..., None, :]
        columns.append(column)
    factor = np.stack(columns, -1)
    require_all(np.linalg.diagonal(factor) > 0, "Matrix is not positive definite")
    return _as_result(factor, a)
