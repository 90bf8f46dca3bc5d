"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from eqsat._core.ir import builder, composites, indexing
from eqsat._core.ir.builder import apply, carried_as, widened
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.reductions import ALL, ANY_OF, MAX, MIN, PROD, SUM, Reduction
from eqsat._core.support.errors import EqsatError
from eqsat._trace import statistics, ufuncs
from eqsat._trace.indexing import assigned
from eqsat._trace.operands import along, mask_of, result_type, tensor
from eqsat._trace.recording import Checked
from eqsat._trace.registry import Implementation, Result

_KINDS = {
    "add": SUM,
    "multiply": PROD,
    "maximum": MAX,
    "minimum": MIN,
    "logical_and": ALL,
    "logical_or": ANY_OF,
    "bitwise_and": ALL,
    "bitwise_or": ANY_OF,
    "fmax": MAX,
    "fmin": MIN,
}


def _kind(ufunc: np.ufunc, x: Any) -> Reduction:
    if ufunc.__name__.startswith("bitwise") and tensor(x).dtype is not DType.BOOL:
        raise EqsatError(f"the methods of np.{ufunc.__name__} are supported only on bools")
    return _KINDS[ufunc.__name__]


def _passing_over_nan(
    ufunc: np.ufunc, x: Node, fold: Callable[[np.ufunc, Reduction, Node], Node]
) -> Node:
    """For `fmax` and `fmin` the result is NaN only where all its values are."""
    kind = _kind(ufunc, x)
    if ufunc not in (np.fmax, np.fmin) or not x.dtype.is_float:
        return fold(ufunc, kind, x)
    is_nan = apply("isnan", x)
    y = fold(ufunc, kind, apply("where", is_nan, kind.start(x.dtype), x))
    return apply("where", fold(np.logical_and, ALL, is_nan), math.nan, y)


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    def fold(own: np.ufunc, kind: Reduction, x: Node) -> Node:
        start = initial is None if own is not ufunc else initial
        named = {"keepdims": keepdims, "initial": start, "where": where}
        return statistics.reduced(
            own.reduce, kind, x, axis, dtype if own is ufunc else None, **named
        )

    return _passing_over_nan(ufunc, tensor(array), fold)


def _accumulate(ufunc: np.ufunc, array: Node, axis: int = 0, dtype: Any = None) -> Node:
    def fold(own: np.ufunc, kind: Reduction, x: Node) -> Node:
        return statistics.accumulated(
            own.accumulate, kind, x, axis, dtype if own is ufunc else None
        )

    return _passing_over_nan(ufunc, array, fold)


def _log_sum_exp(array: Any, axis: Any = 0, *, keepdims: bool = False, where: Any = True) -> Node:
    x = tensor(array, result_type(np.logaddexp, array, array))
    x = x if where is True else apply("where", mask_of(where, x), x, -math.inf)
    return statistics.statistic(composites.logsumexp, x, axis, x.dtype, keepdims)


def _parity(method: str, array: Node, axis: Any = 0, **options: Any) -> Node:
    flags = tensor(tensor(array, DType.BOOL), DType.I64)
    counts = (_reduce if method == "reduce" else _accumulate)(np.add, flags, axis, **options)
    return tensor(apply("and", counts, 1), DType.BOOL)


def _reduceat(ufunc: np.ufunc, array: Node, indices: Any, axis: int = 0, dtype: Any = None) -> Node:
    if isinstance(indices, Node):
        raise EqsatError("the indices of reduceat cannot be traced; use np.add.at")
    x, axis = along(tensor(array, result_type(ufunc.reduce, array, axis=axis, dtype=dtype)), axis)
    kind, size = statistics.kind_on(_kind(ufunc, array), x.dtype), int(x.shape[axis])
    np.add.reduceat(np.zeros(size), indices)  # It raises whatever NumPy would.
    starts = np.asarray(indices, np.int64)
    counts = np.maximum(np.diff(starts, append=size), 1)
    owners = np.repeat(np.arange(len(starts)), counts)
    places = np.arange(len(owners)) + np.repeat(starts - np.cumsum(counts) + counts, counts)
    terms = x if np.array_equal(places, np.arange(size)) else builder.gather(x, places, axis)
    shape = (*x.shape[:axis], len(starts), *x.shape[axis + 1 :])
    empty = builder.fill(kind.start(x.dtype), x.dtype, shape)
    return indexing.scatter(empty, tensor(owners), terms, axis, kind)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    x, y = tensor(a), tensor(b)
    return ufuncs.call(ufunc, builder.reshape(x, x.shape + (1,) * y.rank), y, **options)


def _at(ufunc: np.ufunc, a: Node, indices: Any, b: Any) -> Checked:
    """NumPy converts to the type of `a` after each value, so only rounding may depend on that."""
    values = tensor(b)
    own = result_type(ufunc, a, values)
    wraps_alike = ufunc in (np.add, np.subtract, np.multiply) and own.is_integer
    if not (own is a.dtype or a.dtype.is_float or (wraps_alike and a.dtype.is_integer)):
        raise EqsatError(f"cannot merge {values.dtype} into {a.dtype}; convert one with astype")
    if ufunc is np.subtract:
        ufunc, values = np.add, apply("neg", tensor(values, own))
    kind = statistics.kind_on(_kind(ufunc, a), own)
    if kind in (ALL, ANY_OF) and a.dtype is not DType.BOOL:
        raise EqsatError(f"np.{ufunc.__name__}.at is supported only on bools")
    if a.dtype.is_integer:
        return assigned(a, indices, values, kind)
    done = assigned(widened(a), indices, values, kind)
    return done._replace(result=carried_as(done.result, a.dtype))


@lru_cache(1024)
def implementation(ufunc: np.ufunc, method: str) -> Implementation | None:
    name = ufunc.__name__
    is_plain = name in _KINDS and name not in ("fmax", "fmin")
    match method:
        case "__call__" | "outer" if name in ufuncs.UFUNCS:
            return Implementation(partial(_outer if method == "outer" else ufuncs.call, ufunc))
        case "reduce" | "accumulate" if name in _KINDS:
            return Implementation(partial(_reduce if method == "reduce" else _accumulate, ufunc))
        case "reduce" | "accumulate" if name == "logical_xor":
            return Implementation(partial(_parity, method))
        case "reduce" if name == "logaddexp":
            return Implementation(_log_sum_exp)
        case "reduceat" if is_plain:
            return Implementation(partial(_reduceat, ufunc))
        case "at" if is_plain or name == "subtract":
            return Implementation(partial(_at, ufunc), Result.WRITTEN)
    return None
