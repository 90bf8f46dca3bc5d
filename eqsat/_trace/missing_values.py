"""NumPy's functions that pass over NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat._trace.calls import require_all
from eqsat._trace.registry import Result, composite
from eqsat._trace.tracer import as_array


def _replaced(a: Any, value: float) -> Any:
    return np.where(np.isnan(a), value, a) if _may_hold_nan(a := as_array(a)) else a


def _may_hold_nan(a: Any) -> bool:
    return bool(a.dtype.kind not in "biu")


def _with_identity(
    function: Callable[..., Any], identity: float, a: Any, *given: Any, **options: Any
) -> Any:
    return function(_replaced(a, identity), *given, **options)


def _with_mask(
    function: Callable[..., Any], a: Any, *given: Any, where: Any = True, **options: Any
) -> Any:
    if _may_hold_nan(a := as_array(a)):
        where = ~np.isnan(a) if where is True else ~np.isnan(a) & where
    return function(a, *given, where=where, **options)


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return ufunc.reduce(as_array(a), axis, keepdims=keepdims, initial=initial, where=where)


def _located(
    function: Callable[..., Any], worst: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    if _may_hold_nan(a):
        require_all(~np.isnan(a).all(axis), "All-NaN slice encountered")
    return function(_replaced(a, worst), axis, keepdims=keepdims)


for _name, _identity in ("sum", 0), ("prod", 1), ("cumsum", 0), ("cumprod", 1):
    composite(f"nan{_name}")(partial(_with_identity, getattr(np, _name), _identity))
for _name in "mean", "var", "std":
    composite(f"nan{_name}")(partial(_with_mask, getattr(np, _name)))
composite("nanmax")(partial(_extreme, np.fmax))
composite("nanmin")(partial(_extreme, np.fmin))
composite("nanargmax")(partial(_located, np.argmax, -np.inf))
composite("nanargmin")(partial(_located, np.argmin, np.inf))


@composite("nan_to_num", result=Result.OWN)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    y = np.copy(x) if copy or x._is_scalar else x
    if _may_hold_nan(y):
        limits = np.finfo(y.dtype)
        masks = np.isnan(y), y == np.inf, y == -np.inf
        values = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        for mask, value in zip(masks, values, strict=True):
            np.copyto(y, value, where=mask)
    return y if y.ndim else y[()]
