"""`x[mask]`, whose length no trace can know.

It is kept at full length, beside its mask. That is enough for elementwise functions, for
reductions, for use as an index, and for assignment through the same mask.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eqsat._core.ir import ops
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace.calls import Aliasing, read, require_all
from eqsat._trace.indexing import OUTSIDE, is_filler
from eqsat._trace.operands import dtype_of
from eqsat._trace.recording import applied, needing_stand_in
from eqsat._trace.traced_size import Recorded, TracedSize
from eqsat._trace.trees import leaves

_ELEMENTWISE = {"where", "clip", "round", "around", "astype", "copy", "nan_to_num", "isclose"}
_TAKE_WHERE = {"sum", "prod", "mean", "var", "std", "any", "all"}
_TAKE_WHERE |= {"nansum", "nanprod", "nanmean", "nanvar", "nanstd"}
_EXTREMES = {"max": 0, "amax": 0, "min": 1, "amin": 1}  # Which end of its type each starts from.
_NO_LENGTH = (
    "the length of x[mask] is not known, so it serves only elementwise functions, reductions, "
    "indexing, and assignment through the same mask; use np.where"
)


class Selection(Recorded, np.lib.mixins.NDArrayOperatorsMixin):
    """The slices of `data` along `axis` at which the vector `mask` is true."""

    _slot = None
    _positions_in: tuple[Any, int] | None = None  # The mask and its axis, for `np.nonzero`.

    def __init__(self, data: Any, mask: Any, axis: int) -> None:
        self._data, self._mask, self._axis = data, mask, axis
        self.dtype, self.ndim = data.dtype, data.ndim

    def _operand(self, x: Any) -> Any:
        """`x` at full length, to be broadcast with the data."""
        from_end = self._axis - self.ndim
        if isinstance(x, Selection) and x._axis - x.ndim == from_end:
            applied(_require_same, read(self._mask), read(x._mask))
            return x._data
        if isinstance(x, Selection) or (np.ndim(x) >= -from_end and np.shape(x)[from_end] != 1):
            raise EqsatError(_NO_LENGTH)
        return x

    def _like(self, data: Any) -> "Selection":
        return Selection(data, self._mask, self._axis + data.ndim - self.ndim)

    def _elementwise(self, function: Callable[..., Any], given: Any, options: Any) -> Any:
        (out,) = own if isinstance(own := options.pop("out", None), tuple) else (own,)
        options = {k: self._operand(x) if k != "dtype" else x for k, x in options.items()}
        if out is None:
            return self._like(function(*map(self._operand, given), **options))
        if not isinstance(out, Selection):
            raise EqsatError(_NO_LENGTH)
        out._positions_in = None
        function(*map(self._operand, given), out=self._operand(out), **options)
        return out

    def _reduced(self, function: Any, axis: Any = None, **options: Any) -> Any:
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        if options.keys() & {"out", "where"}:
            raise EqsatError(_NO_LENGTH)
        if self._axis not in axes:
            before = 0 if options.get("keepdims") else sum(a < self._axis for a in axes)
            return Selection(function(self._data, axis, **options), self._mask, self._axis - before)
        if function.__name__ in _EXTREMES and "initial" not in options:
            require_all(self._mask.any(), f"the mask selects nothing for {function.__name__}")
            start = dtype_of(self.dtype).extremes[_EXTREMES[function.__name__]]
            options["initial"] = start
        y = function(self._data, axis, where=self._where, **options)
        y._view.array = None  # Its strides need not be those that NumPy gives from a selection.
        return y

    @property
    def _where(self) -> Any:
        return self._mask.reshape(-1, *[1] * (self.ndim - 1 - self._axis))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        if method == "at" and len(given) == 3:
            return _scatter(ufunc.at, *given)
        if method != "__call__" or ufunc.signature or ufunc.nout > 1:
            raise EqsatError(_NO_LENGTH)
        return self._elementwise(ufunc, given, options)

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        name = function.__name__
        if name in _ELEMENTWISE and (name != "where" or len(given) == 3):
            return self._elementwise(function, given, dict(options))
        if name in (*_TAKE_WHERE, *_EXTREMES) and given and given[0] is self and len(given) < 3:
            return self._reduced(function, *given[1:], **options)
        if name in _FORMULAS:
            return _FORMULAS[name](*given, **options)
        raise EqsatError(_NO_LENGTH)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in (*_ELEMENTWISE, *_TAKE_WHERE, *_EXTREMES):
            return partial(getattr(np, name), self)
        raise EqsatError(_NO_LENGTH)

    def __pow__(self, exponent: Any) -> Any:
        return self._like(self._data ** self._operand(exponent))

    def __getitem__(self, key: Any) -> "Selection":
        """It must leave the selected axis whole. The result is a view, as in NumPy."""
        keys = _spelled_out(key, self.ndim)
        own = [i for i, k in enumerate(keys) if k is not None][self._axis]
        if not all(map(_is_basic, keys)) or keys[own] != slice(None):
            raise EqsatError(_NO_LENGTH)
        self._positions_in = None  # They may be written to through the view.
        return Selection(self._data[tuple(keys)], self._mask, _axes_in(keys[:own]))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise needing_stand_in(_NO_LENGTH)

    __len__ = __iter__ = __bool__ = __array__ = __float__ = __index__ = __setitem__ = _refuse

    def __repr__(self) -> str:
        return f"<selection from {self._data!r}>"


def _median(a: Selection, axis: Any = None, *, keepdims: bool = False) -> Any:
    has_nan = np.any(a != a, axis, keepdims=keepdims)
    if isinstance(has_nan, Selection):
        raise EqsatError(_NO_LENGTH)
    y = np.nanmedian(np.where(a._where, a._data, np.nan), axis, keepdims=keepdims)
    return np.where(has_nan, np.nan, y)[()]


def _dot(a: Any, b: Any) -> Any:
    if not all(isinstance(x, Selection) and x.ndim == 1 for x in (a, b)):
        raise EqsatError(_NO_LENGTH)
    return (product := a * b).sum(dtype=product.dtype)


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """One more bin takes what is not selected."""
    if not isinstance(x, Selection) or minlength < 1:
        raise EqsatError("np.bincount needs a minlength, and one mask for the values and weights")
    require_all(x < minlength, "np.bincount got a value that is not below minlength, its length")
    places = np.where(x._mask, x._data, np.int64(minlength))
    return np.bincount(places, x._operand(weights), minlength + 1)[:-1]


_FORMULAS: dict[str, Callable[..., Any]] = {
    "median": _median,
    "dot": _dot,
    "bincount": _bincount,
    "count_nonzero": lambda a, *given, **options: (a != 0).sum(*given, **options),
}


def nonzero(a: Any) -> tuple[Selection, ...]:
    if not a.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    mask, found = a.astype(bool), []
    for axis, size in enumerate(mask.shape):
        line = a.__array_namespace__().arange(size).reshape(-1, *[1] * (a.ndim - 1 - axis))
        found.append(Selection(np.broadcast_to(line, a.shape).flatten(), mask.flatten(), 0))
        found[-1]._positions_in = mask, axis
    return tuple(found)


def any_selection(*trees: Any) -> bool:
    return Selection in map(type, leaves(trees))


def is_in(key: Any) -> bool:
    """Whether an index has a traced mask, or positions that one has selected."""
    return any(type(k) is Selection or _is_mask(k) for k in _listed(key))


def _listed(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def _simplified(x: Any, key: Any) -> Any:
    """The mask in the place of `np.nonzero(mask)`, which spares a gather or a scatter."""
    origins = [k._positions_in if type(k) is Selection else None for k in _listed(key)]
    if origins[0] is None or (mask := origins[0][0]).ndim > min(len(origins), x.ndim):
        return key
    is_whole = all(o and o[0] is mask and o[1] == i for i, o in enumerate(origins[: mask.ndim]))
    fits = is_whole and x.shape[: mask.ndim] == mask.shape
    return (mask, *_listed(key)[mask.ndim :]) if fits else key


def _gathered(x: Any, key: Any) -> tuple[Selection, list[Any]]:
    """`x[key]`, where the key holds selected positions. With that key at full length."""
    keys = _spelled_out(key, x.ndim)
    at = next(i for i, k in enumerate(keys) if type(k) is Selection)
    if not all(k.ndim == 1 if type(k) is Selection else _is_basic(k) for k in keys):
        raise EqsatError(_NO_LENGTH)
    first = keys[at]
    full = [
        np.where(first._mask, first._operand(k), 0) if type(k) is Selection else k for k in keys
    ]
    if _are_adjacent(key) != _are_adjacent(tuple(keys)):  # By an ellipsis of no axes.
        raise EqsatError(_NO_LENGTH)
    axis = _axes_in(keys[:at]) if _are_adjacent(key) else 0
    return Selection(
        first._mask.__array_namespace__().asarray(x)[tuple(full)], first._mask, axis
    ), full


def _scatter(write: Callable[[Any, Any, Any], None], x: Any, key: Any, value: Any) -> None:
    """What is not selected goes to one more place on the first indexed axis, which is dropped."""
    if not any_selection(key):
        raise EqsatError(_NO_LENGTH)
    old, full = _gathered(x, key)
    at = next(i for i, k in enumerate(full) if isinstance(k, Aliasing))
    axis = sum(k is not None for k in full[:at])
    size, places = x.shape[axis], full[at].astype(np.int64)
    require_all((-size <= places) & (places < size), OUTSIDE)
    full[at] = np.where(old._mask, np.where(places < 0, places + size, places), size)
    padded = np.pad(x, [(0, int(each == axis)) for each in range(x.ndim)])
    write(padded, tuple(full), old._operand(value))
    x[...] = padded[(*[slice(None)] * axis, slice(None, -1))]


def _are_adjacent(key: Any) -> bool:
    """Beside an array, an integer counts as one. If a slice parts them, their axis comes first."""
    fancy = [i for i, k in enumerate(_listed(key)) if not (is_filler(k) or type(k) is slice)]
    return fancy[-1] - fancy[0] < len(fancy)


def selected(x: Any, key: Any) -> Selection:
    if any_selection(key := _simplified(x, key)):
        return _gathered(x, key)[0]
    view, mask, start, axis = _parsed(x, key)
    return Selection(_joined(view, mask, start, axis).copy(), mask.flatten(), axis)


def assign(x: Any, key: Any, value: Any) -> None:
    if not is_in(key) or any_selection(key := _simplified(x, key)):
        _scatter(operator.setitem, x, key, value)
        return
    view, mask, start, axis = _parsed(x, key)
    if not isinstance(value, Selection) and not np.ndim(value):
        where = mask[(..., *[None] * (view.ndim - start - mask.ndim))]
        np.copyto(view, _converted(value, x), "unsafe", where)
        return
    old = Selection(_joined(view, mask, start, axis), mask.flatten(), axis)
    from_end = axis - old.ndim
    is_listed = not isinstance(value, Selection) and np.ndim(value) >= -from_end
    if is_listed and (count := np.shape(value)[from_end]) != 1:
        require_all(mask.sum() == count, "the mask does not select as many as are assigned")
        if count == 0:
            return
        places = np.clip(np.cumsum(old._mask) - 1, 0, count - 1)
        new = mask.__array_namespace__().take(value, places, from_end)
    else:
        new = old._operand(value)
    merged = np.copy(old._data)
    np.copyto(merged, new, "unsafe", old._where)
    view[...] = np.moveaxis(merged, axis, start).reshape(view.shape)


def _converted(value: Any, like: Any) -> Any:
    """A Python number must fit."""
    return np.array(value, like.dtype) if type(value) in (int, float) else value


def _parsed(x: Any, key: Any) -> tuple[Any, Any, int, int]:
    """The view that the other keys give, the mask, its first axis there, and that in the result."""
    keys = _spelled_out(key, x.ndim)
    at = next(i for i, k in enumerate(keys) if _is_mask(k))
    before, mask, after = keys[:at], keys[at], keys[at + 1 :]
    if not all(map(_is_basic, before + after)):
        raise EqsatError("a traced mask can stand only beside slices and integers; use np.where")
    view, start = x[(*before, *[slice(None)] * mask.ndim, *after, ...)], _axes_in(before)
    if view.shape[start : start + mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of shape {x.shape}")
    return view, mask, start, start if _are_adjacent(key) else 0


def _joined(view: Any, mask: Any, start: int, axis: int) -> Any:
    """With one axis for those of the mask."""
    shape = (*view.shape[:start], math.prod(mask.shape), *view.shape[start + mask.ndim :])
    return np.moveaxis(view.reshape(shape), start, axis)


def _spelled_out(key: Any, rank: int) -> list[Any]:
    """With slices for its ellipsis, and for the axes that it leaves out."""
    keys = _listed(key)
    left = rank - sum(k.ndim if _is_mask(k) else not is_filler(k) for k in keys)
    dots = [i for i, k in enumerate(keys) if k is ...] or [len(keys)]
    if left < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array with {rank} axes")
    return [*keys[: dots[0]], *[slice(None)] * left, *keys[dots[0] + 1 :]]


def _axes_in(keys: list[Any]) -> int:
    return sum(k is None or type(k) is slice for k in keys)


def _is_basic(key: object) -> bool:
    return key is None or type(key) in (slice, int, TracedSize) or isinstance(key, np.integer)


def _is_mask(key: Any) -> bool:
    return isinstance(key, Aliasing) and not key._is_known and key.dtype == bool  # type: ignore[attr-defined]


def _require_same(a: Node, b: Node) -> None:
    """`x[x > 0] = f(x[x > 0])` computes its mask twice, so the two are compared op by op."""
    pending, seen = [(a, b)], set()
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        if (x.type, len(x.operands)) != (y.type, len(y.operands)) or not _is_same(x.op, y.op):
            raise EqsatError("these arrays are selected by different masks; use one, or np.where")
        seen.add(pair)
        pending += zip(x.operands, y.operands, strict=True)


def _is_same(a: ops.Op, b: ops.Op) -> bool:
    if isinstance(a, ops.Constant) and isinstance(b, ops.Constant):
        return a.value.tobytes() == b.value.tobytes()
    return a == b
