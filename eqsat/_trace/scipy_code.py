"""A few functions of SciPy's that many formulas need. Unlike its ufuncs, its own take no tracer."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat._trace.tracer import Tracer, as_array
from eqsat._trace.trees import leaves

MODULES = "scipy", "scipy.special", "scipy.stats"


def _floats(x: Any) -> Any:
    x = as_array(x)
    return x.astype(np.result_type(x, 1.0))


def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    log_add_exp: np.ufunc = np.logaddexp
    return log_add_exp.reduce(np.atleast_1d(_floats(a)), axis, keepdims=keepdims)


def _softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    top = x.max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _normal(name: str, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = ((as_array(x) - as_array(loc)) / as_array(scale)).astype(np.float64)
    if name in ("cdf", "sf"):
        y = sys.modules["scipy.special"].ndtr(z if name == "cdf" else -z)
    elif name == "pdf":
        y = np.exp(z * z / -2) / math.sqrt(2 * math.pi) / scale
    else:
        y = z * z / -2 - math.log(2 * math.pi) / 2 - np.log(scale)
    return np.where(as_array(scale) > 0, y, np.nan)[()]


def _if_traced(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def either(*given: Any, **options: Any) -> Any:
        is_traced = any(type(x) is Tracer and not x._is_known for x in leaves((given, options)))
        takes_all = options.keys() <= {"axis", "keepdims", "loc", "scale"}
        return (ours if is_traced and takes_all else theirs)(*given, **options)

    return either


class _Normal:
    def __init__(self, norm: Any) -> None:
        self.__wrapped__ = norm

    def __call__(self, *given: Any, **options: Any) -> Any:
        return self.__wrapped__(*given, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        is_ours = name in ("cdf", "sf", "pdf", "logpdf")
        return _if_traced(found, functools.partial(_normal, name)) if is_ours else found


def stand_ins(module: Any) -> list[Any]:
    """For the functions of one of the `MODULES`. Each has the original as its `__wrapped__`."""
    if module.__name__ == "scipy.special":
        formulas = _logsumexp, _softmax, _log_softmax
        return [_if_traced(getattr(module, ours.__name__[1:]), ours) for ours in formulas]
    return [_Normal(module.norm)] if module.__name__ == "scipy.stats" else []
