"""NumPy's sorts and searches, and the statistics that follow from them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eqsat._core.index.sizes import typical
from eqsat._core.ir import builder, indexing, reductions
from eqsat._core.ir.builder import apply
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace.calls import require_all
from eqsat._trace.indexing import positions
from eqsat._trace.operands import along, promoted, tensor
from eqsat._trace.registry import Result, composite, primitive
from eqsat._trace.tracer import as_array, call

_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _sorted(
    function: Callable[..., Node],
    a: Node,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Node:
    """Ours is stable, which every kind allows."""
    return function(*along(a, axis), descending)


def _partitioned(
    function: Callable[..., Node], a: Node, kth: Any, axis: int | None = -1, kind: Any = None
) -> Node:
    """NumPy leaves the order within each part open, so a sort will do."""
    x, axis = along(a, axis)
    positions(kth, x.shape[axis])
    return function(x, axis)


for _prefix, _function in ("", indexing.sort), ("arg", indexing.argsort):
    primitive(f"{_prefix}sort")(partial(_sorted, _function))
    primitive(f"{_prefix}partition")(partial(_partitioned, _function))


@composite("lexsort")
def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(as_array, keys)
    order = np.argsort(first, axis, stable=True)
    for key in others:
        within = np.argsort(np.take_along_axis(key, order, axis), axis, stable=True)
        order = np.take_along_axis(order, within, axis)
    return order


@primitive("searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Node:
    """A binary search, written out. For one value, a count of those before it is one pass."""
    table, wanted = tensor(a), tensor(v)
    np.searchsorted(np.ones((1,) * table.rank), 1, side)  # It raises whatever NumPy would.
    table, wanted = (tensor(x, promoted(table, wanted)) for x in (table, wanted))
    if sorter is not None:
        table = builder.gather(table, positions(sorter, table.shape[0]), 0)

    def is_before(x: Node) -> Node:
        found = apply("less" if side == "left" else "less_equal", x, wanted)
        if not x.dtype.is_float:
            return found
        is_last = apply("isnan", wanted)  # NaN sorts last.
        if side == "left":
            is_last = apply("and", is_last, apply("not", apply("isnan", x)))
        return apply("or", found, is_last)

    (size,) = table.shape
    if size == 0 or not wanted.rank:
        if wanted.rank:
            return builder.fill(0, DType.I64, wanted.shape)
        return builder.reduce(reductions.SUM, builder.cast(is_before(table), DType.I64))
    steps = typical(size).bit_length()
    bool(size < 1 << steps)  # An open size is held to what so many steps can search.
    count = builder.fill(0, DType.I64)
    for step in reversed(range(steps)):
        further = apply("min", apply("add", count, 1 << step), size)
        last = builder.gather(table, apply("sub", further, 1), 0)
        count = apply("where", is_before(last), further, count)
    return count


@composite("digitize")
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    side, bins = "left" if right else "right", as_array(bins)
    rising = call(np.searchsorted, bins, x, side)
    if bins.shape[0] < 2:
        return rising
    steps = (bins[1:] >= bins[:-1]).all(), (bins[1:] <= bins[:-1]).all()
    require_all(steps[0] | steps[1], "bins must be monotonically increasing or decreasing")
    if isinstance(steps[0], np.bool) and steps[0]:
        return rising
    return np.where(steps[0], rising, bins.shape[0] - call(np.searchsorted, bins[::-1], x, side))


@composite("isin", result=Result.ARRAY)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, table = as_array(element), np.sort(as_array(test_elements), None)
    if not table.size:
        return np.full_like(x, invert, bool)
    return (np.take(table, np.searchsorted(table, x), mode="clip") == x) != invert


@composite("interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (as_array(each).astype(np.float64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("fp and xp must be vectors of the same length, and not empty")
    below = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    slopes = np.append(np.diff(fp) / np.diff(xp), 0.0)
    start, level = np.take(xp, below), np.take(fp, below)
    y = np.where(x == start, level, np.take(slopes, below) * (x - start) + level)
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    return np.where(x < xp[0], fp[0] if left is None else left, y)


@composite("histogram")
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x = as_array(a).ravel()
    if isinstance(bins, str):
        raise EqsatError("the number of bins decides a shape; pass it, or their edges")
    if np.ndim(bins):
        edges = as_array(bins)
        require_all((edges[1:] >= edges[:-1]).all(), "the bins must increase monotonically")
        places = np.minimum(call(np.searchsorted, edges, x, "right") - 1, edges.shape[0] - 2)
        low, high = edges[0], edges[-1]
    else:
        low, high = (x.min(), x.max()) if range is None else range
        edges, places, (low, high) = _even_bins(x, low, high, bins)
    count = edges.shape[0] - 1
    places = np.where((x >= low) & (x <= high), places, count)  # One more bin takes the rest.
    if weights is None:
        counts = np.bincount(places, minlength=count + 1)[:-1]
    else:
        weights = as_array(weights).ravel()
        counts = call(np.bincount, places, weights, count + 1)[:-1].astype(weights.dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _even_bins(x: Any, low: Any, high: Any, count: int) -> tuple[Any, Any, tuple[Any, Any]]:
    """The edges, the bin of each value, and the range."""
    require_all(np.isfinite(low) & np.isfinite(high) & (low <= high), "the range must be finite")
    dtype = np.result_type(low, high, x)
    dtype = dtype if dtype.kind == "f" else np.dtype(float)
    if isinstance(is_point := low == high, bool | np.bool):
        low, high = (low - 0.5, high + 0.5) if is_point else (low, high)
    else:
        low, high = np.where(is_point, low - 0.5, low), np.where(is_point, high + 0.5, high)
    edges, x = as_array(np.linspace(low, high, count + 1, dtype=dtype)), x.astype(dtype)
    # Rounding may put the guess one bin out.
    guess = np.clip(((x - low) / (high - low) * count).astype(np.int64), 0, count - 1)
    places = guess - (x < edges[guess]) + ((x >= edges[guess + 1]) & (guess < count - 1))
    return edges, np.maximum(places, 0), (low, high)


def _rows(a: Any, axis: Any) -> tuple[Any, list[Any]]:
    """With those axes joined, last and sorted. And the shape that keeps them at size 1."""
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    others = [size for each, size in enumerate(a.shape) if each not in axes]
    moved = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    rows = np.sort(moved.reshape(*others, math.prod(a.shape[each] for each in axes)))
    return rows, [1 if each in axes else size for each, size in enumerate(a.shape)]


def _at(rows: Any, place: Any) -> Any:
    if isinstance(place, int):
        return rows[..., place]
    return np.take_along_axis(rows, np.maximum(place, 0).astype(np.int64)[..., None], -1)[..., 0]


def _counted(rows: Any, skips_nan: bool) -> Any:
    return (rows == rows).sum(-1) if skips_nan and rows.dtype.kind == "f" else rows.shape[-1]


def _with_nan(y: Any, rows: Any, skips_nan: bool) -> Any:
    if skips_nan or rows.dtype.kind != "f":
        return y
    return np.where(np.isnan(rows[..., -1]), np.nan, y)


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    rows, kept = _rows(a := as_array(a), axis)
    if not rows.shape[-1]:
        return np.mean(a, axis, keepdims=keepdims)
    count = _counted(rows, skips_nan)
    low, high = _at(rows, (count - 1) // 2), _at(rows, count // 2)
    y = _with_nan(np.where(low == high, low, np.mean(np.stack([low, high]), 0)), rows, skips_nan)
    return y.reshape(kept) if keepdims else y


def _quantile(
    function: Callable[..., Any],
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if method not in ("linear", "midpoint", *_ROUNDINGS):
        raise EqsatError(f"the method {method!r} is not supported; use linear, lower or higher")
    a, skips_nan = as_array(a), function.__name__.startswith("nan")
    shares = np.asarray(q, float) / (100 if "percentile" in function.__name__ else 1)
    example = function(np.ones(1, a.dtype), q if np.isscalar(q) else np.asarray(q), method=method)
    rows, kept = _rows(a, axis)
    count = _counted(rows, skips_nan)

    def one(share: float) -> Any:
        place = share * (count - 1)
        whole = int if isinstance(place, float) else lambda x: x
        if method in _ROUNDINGS:
            return _at(rows, whole(_ROUNDINGS[method](place)))
        low, high = (_at(rows, whole(f(place))).astype(example.dtype) for f in (np.floor, np.ceil))
        part = np.ceil(place % 1) / 2 if method == "midpoint" else place % 1
        return np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))

    y = _with_nan(np.stack([one(float(share)) for share in shares.flat]), rows, skips_nan)
    return y.astype(example.dtype).reshape((*shares.shape, *(kept if keepdims else y.shape[1:])))


composite("median")(partial(_median, False))
composite("nanmedian")(partial(_median, True))
for _name in "quantile", "percentile", "nanquantile", "nanpercentile":
    composite(_name)(partial(_quantile, getattr(np, _name)))
