"""NumPy's functions that are short formulas: differences, averages, polynomials and the like."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat._core.support.errors import EqsatError
from eqsat._trace.calls import require_all
from eqsat._trace.registry import Result, composite
from eqsat._trace.tracer import as_array, call


def _part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), slice(start, stop))]


def _inexact(x: Any) -> Any:
    x = as_array(x)
    return x.astype(np.float64) if x.dtype.kind in "biu" else x


@composite("round", "around")
def _round(a: Any, decimals: int = 0) -> Any:
    if (a := as_array(a)).dtype.kind in "iu" and decimals >= 0:
        return a
    if not decimals:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    y = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return y.astype(a.dtype)


composite("fix")(lambda x: np.trunc(x))
composite("isposinf")(lambda x: np.isinf(x) & (x > 0))
composite("isneginf")(lambda x: np.isinf(x) & (x < 0))


@composite("sinc")
def _sinc(x: Any) -> Any:
    angle = np.pi * x
    return np.where(angle == 0, 1, np.sin(angle) / angle)


@composite("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (x if type(x) in (int, float) else as_array(x) for x in (a, b))
    b = b * 1.0
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


composite("allclose")(lambda a, b, *given, **options: _isclose(a, b, *given, **options).all())


@composite("array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if x.shape != y.shape:
        return False
    return ((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y).all()


@composite("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return as_array(a).astype(bool).sum(axis, keepdims=keepdims)


@composite("ptp")
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return call(np.max, a, axis, keepdims=keepdims) - call(np.min, a, axis, keepdims=keepdims)


@composite("diff", result=Result.OWN)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n == 0:
        return a
    y = as_array(a)
    edge = _part(y, axis, None, 1).shape
    parts = [as_array(x) for x in (prepend, y, append) if x is not None]
    if len(parts) > 1:
        y = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = _part(y, axis, 1, None), _part(y, axis, None, -1)
        y = later != earlier if y.dtype == bool else later - earlier
    return y


@composite("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = to_begin, np.diff(as_array(ary).ravel()), to_end
    return np.concatenate([as_array(x) for x in parts if x is not None], None, dtype=parts[1].dtype)


@composite("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    if np.result_type(p, period).kind != "f":
        raise EqsatError("np.unwrap is supported for a period or for values that are floats")
    steps, half = np.diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return p + np.cumulative_sum(jumps, axis=axis, include_initial=True)


@composite("gradient")
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = _inexact(f)
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    is_shared = len(varargs) == 1 and not np.ndim(varargs[0])
    spacings = (varargs or (1.0,)) * len(axes) if is_shared or not varargs else varargs
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise TypeError("np.gradient takes one spacing for each axis, and an edge_order of 1 or 2")
    slopes = tuple(
        np.moveaxis(_slopes(np.moveaxis(f, each, -1), spacing, edge_order), -1, each).astype(
            f.dtype
        )
        for each, spacing in zip(axes, spacings, strict=True)
    )
    return slopes if len(slopes) > 1 else slopes[0]


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis: of the parabola through each three points."""
    if f.shape[-1] <= edge_order:
        raise ValueError(f"a gradient needs at least {edge_order + 1} elements along each axis")
    if np.ndim(spacing):
        steps = np.diff(_inexact(spacing))
        chords, left, right = np.diff(f) / steps, steps[:-1], steps[1:]
        inner = (chords[..., :-1] * right + chords[..., 1:] * left) / (left + right)
    else:
        chords, inner = np.diff(f) / spacing, (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # A chord's slope is the mean of a parabola's at its two ends.
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return np.concatenate([first, inner, last], -1)


@composite("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        dx = np.diff(x if (x := as_array(x)).ndim == 1 else np.moveaxis(x, axis, -1))
    elif np.ndim(dx):
        raise EqsatError("dx must be one number; pass the positions as x")
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@composite("average")
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = np.ones_like(a, mean.dtype).sum(axis, keepdims=keepdims)
    else:
        weights = _weights_along(a, as_array(weights), axis)
        dtype = np.result_type(a, weights, *[np.float64] * (a.dtype.kind in "biu"))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        require_all(total != 0, "Weights sum to zero, can't be normalized")
        mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape)) if returned else mean


def _weights_along(a: Any, weights: Any, axis: Any) -> Any:
    if weights.shape == a.shape:
        return weights
    axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not axes or weights.shape != tuple(a.shape[each] for each in axes):
        raise ValueError("the weights must have the shape of the array, or of the axes given")
    others = tuple(each for each in range(a.ndim) if each not in axes)
    return np.expand_dims(weights.transpose(np.argsort(axes).tolist()), others)


@composite("cov", result=Result.ARRAY)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    aweights: Any = None,
    dtype: Any = None,
) -> Any:
    parts = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in parts):
        raise ValueError("m has more than 2 dimensions")
    rows = [np.atleast_2d(x if rowvar else x.T) for x in parts]
    x = np.concatenate(rows).astype(dtype or np.result_type(*parts, np.float64))
    lost = int(not bias) if ddof is None else ddof
    if aweights is None:
        x = x - x.mean(1, keepdims=True)
        return (x @ x.T / max(x.shape[1] - lost, 0)).squeeze()
    w = as_array(aweights).astype(float)
    require_all(w >= 0, "aweights cannot be negative")
    gaps = x - _average(x, 1, w, keepdims=True)
    return (gaps @ (gaps * w).T / np.maximum(w.sum() - lost * (w @ w) / w.sum(), 0)).squeeze()


@composite("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    if not (c := _cov(x, y, rowvar, dtype=dtype)).ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c))
    return np.clip(c / spread[:, None] / spread, -1, 1)


@composite("polyval")
def _polyval(p: Any, x: Any) -> Any:
    y = np.zeros_like(x := as_array(x))
    for coefficient in as_array(p):
        y = y * x + coefficient
    return y


@composite("vander")
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:  # noqa: N803
    x = x.astype(np.promote_types(x.dtype, int))
    powers = [np.ones_like(x)]
    for _ in range(1, len(x) if N is None else N):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)[:, :N]


def _slid(is_flipped: bool, a: Any, v: Any, mode: str) -> Any:
    """The shorter of the two slides along the longer."""
    a, v = np.atleast_1d(as_array(a), as_array(v))
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise ValueError("both arrays must be vectors, and not empty")
    if a.size < v.size:
        return _slid(is_flipped, v, a, mode)[:: 1 if is_flipped else -1]
    width = v.shape[0]
    paddings = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1,) * 2}
    if mode not in paddings:
        raise ValueError(f"the mode must be 'valid', 'same' or 'full', got {mode!r}")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, paddings[mode]), width)
    return call(np.inner, windows, v[::-1] if is_flipped else v)


composite("convolve")(lambda a, v, mode="full": _slid(True, a, v, mode))
composite("correlate")(lambda a, v, mode="valid": _slid(False, a, v, mode))
