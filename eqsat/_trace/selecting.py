"""NumPy's functions that pick elements, or put them in place, by a condition or by position."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.ir import builder, indexing, reductions
from eqsat._core.ir.builder import apply
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace import ufuncs
from eqsat._trace.calls import require_all
from eqsat._trace.creation import diagonal_offsets
from eqsat._trace.indexing import OUTSIDE, are_inside, assigned, fitted, positions
from eqsat._trace.masks import nonzero
from eqsat._trace.operands import (
    along,
    fits,
    flat,
    integer,
    is_number,
    result_type,
    tensor,
    tried,
)
from eqsat._trace.recording import Checked
from eqsat._trace.registry import Implementation, Result, composite, primitive
from eqsat._trace.tracer import as_array, call, call_own

writing = partial(primitive, result=Result.WRITTEN)


composite("nonzero")(nonzero)
composite("flatnonzero")(lambda a: nonzero(a.ravel())[0])


@composite("where", result=Result.OWN)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(as_array(condition))
    return call_own(np.where, Implementation(_chosen, Result.ARRAY), condition, *choices)


def _chosen(condition: Any, x: Any, y: Any) -> Node:
    dtype = result_type(np.where, condition, x, y)
    return apply("where", tensor(condition, DType.BOOL), tensor(x, dtype), tensor(y, dtype))


@composite("select", result=Result.ARRAY)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    choices = [x if is_number(x) else as_array(x) for x in (*choicelist, default)]
    y = as_array(np.zeros((), np.result_type(*choices)))
    for condition, x in reversed(list(zip([*condlist, True], choices, strict=True))):
        if (condition := as_array(condition)).dtype != bool:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        y = np.where(condition, x, y)
    return y


@composite("piecewise", result=Result.ARRAY)
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    x, conditions = as_array(x), as_array(condlist).astype(bool)
    masks = list(conditions) if conditions.ndim > x.ndim else [conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.stack(masks).any(0))
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        y[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return y


@composite("unravel_index")
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, digits = indices.astype(np.int64, casting="same_kind"), []
    for size in reversed(shape if isinstance(shape, tuple | list) else [shape]):
        rest, digit = np.divmod(rest, size)
        digits.append(digit)
    require_all(rest == 0, OUTSIDE)
    return tuple(reversed(digits))


@composite("ravel_multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    place = np.int64(0)
    for digit, size in zip(multi_index, dims, strict=True):
        digit = as_array(digit).astype(np.int64, casting="same_kind")
        require_all((digit >= 0) & (digit < size), OUTSIDE)
        place = place * size + digit
    return place


def _from_shape(function: Callable[..., Any], arr: Any, *given: Any, **options: Any) -> Any:
    return function(np.empty([int(size) for size in arr.shape], []), *given, **options)


for _name in "diag_indices_from", "tril_indices_from", "triu_indices_from":
    composite(_name, result=Result.OWN)(partial(_from_shape, getattr(np, _name)))


@composite("choose")
def _choose(a: Any, choices: Sequence[Any], *, mode: str = "raise") -> Any:
    places, *options = np.broadcast_arrays(as_array(a), *map(as_array, choices))
    table = np.stack(options, dtype=np.result_type(*choices))
    wrapped = call(np.take, np.arange(len(options)), places, mode=mode)
    return np.take_along_axis(table, wrapped[None], 0)[0]


@primitive("clip")
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    y = tensor(a, result_type(np.clip, a, low, high))
    for name, bound in ("max", low), ("min", high):
        is_beyond = is_number(bound) and y.dtype.is_integer and not fits(bound, y.dtype)
        if bound is not None and not is_beyond:
            y = apply(name, y, tensor(bound, y.dtype))
    return y


def _places(indices: Any, size: int, mode: str) -> Node:
    if mode == "raise":
        return positions(indices, size)
    places = positions(indices, np.iinfo(np.int64).max)
    if mode == "clip":
        return apply("min", apply("max", places, 0), size - 1)
    if mode != "wrap":
        raise ValueError(f"the mode must be 'clip', 'raise' or 'wrap', got {mode!r}")
    return apply("mod", places, size)


@primitive("take")
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Node:
    x, axis = along(a, axis)
    return builder.gather(x, _places(indices, x.shape[axis], mode), axis)


@primitive("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Node:
    x, axis = along(arr, axis)
    return indexing.take_along_axis(x, positions(indices, x.shape[axis]), axis)


@primitive("compress")
def _compress(condition: Any, a: Any, axis: int | None = None) -> Node:
    if isinstance(condition, Node):
        raise EqsatError("the condition decides a shape, so it cannot be traced; use np.where")
    return _take(a, np.flatnonzero(condition), axis)


@writing("put_along_axis")
def _put_along_axis(arr: Node, indices: Any, values: Any, axis: int | None) -> Checked:
    x, axis = along(arr, axis)
    places = positions(indices, x.shape[axis])
    new = fitted(values, indexing.take_along_axis(x, places, axis))
    y = builder.reshape(indexing.scatter_along_axis(x, places, new, axis), arr.shape)
    return Checked(y, are_inside(places, x.shape[axis]), OUTSIDE)


@writing("put")
def _put(a: Node, ind: Any, v: Any, mode: str = "raise") -> Checked:
    places = flat(_places(ind, a.type.size, mode))
    done = assigned(flat(a), places, _cycled(tensor(v, a.dtype), places.shape[0]))
    return done._replace(result=builder.reshape(done.result, a.shape))


def _cycled(values: Node, count: int) -> Node:
    """So many of them, which start again if they run out."""
    if values.type.size in (1, count):
        return builder.broadcast(flat(values), (count,))
    return builder.gather(flat(values), np.arange(int(count)) % int(values.type.size), 0)


@writing("copyto")
def _copyto(dst: Node, src: Any, casting: Any = "same_kind", where: Any = True) -> Node:
    if is_number(src):
        tried(lambda x: np.copyto(np.empty(1, dst.dtype.numpy), x, casting), src)
        src, casting = tensor(src, dst.dtype), "no"
    new = fitted(src, builder.fill(0, tensor(src).dtype, dst.shape))
    return ufuncs.stored(dst, new, where, casting)


@writing("putmask")
def _putmask(a: Node, mask: Any, values: Any) -> Node:
    new = builder.reshape(_cycled(tensor(values, a.dtype), a.type.size), a.shape)
    return apply("where", builder.reshape(tensor(mask, DType.BOOL), a.shape), new, a)


@writing("fill_diagonal")
def _fill_diagonal(a: Node, val: Any) -> Node:
    if a.rank != 2:
        raise EqsatError(f"np.fill_diagonal is supported for a matrix, got {a.type}")
    values = tensor(val, a.dtype)
    new = fitted(val, a) if not values.rank else _cycled(values, a.shape[1])
    return apply("where", apply("equal", diagonal_offsets(*a.shape), 0), new, a)


@primitive("bincount")
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Checked:
    """NumPy's result is longer if a value reaches `minlength`, so then the call fails."""
    tried(np.bincount, x, weights)
    if (length := integer(minlength)) < 1:
        raise EqsatError("the length of np.bincount must be known; pass it as minlength")
    places = tensor(x, DType.I32 if tensor(x).dtype is DType.I32 else DType.I64)
    terms = builder.fill(1, DType.I64) if weights is None else tensor(weights, DType.F64)
    if weights is not None:
        terms = builder.reshape(terms, places.shape)
    counts = indexing.scatter(
        builder.fill(0, terms.dtype, (length,)), places, terms, 0, reductions.SUM
    )
    fault = "np.bincount got a value that is negative, or not below minlength, which is its length"
    return Checked(counts, are_inside(places, length, may_wrap=False), fault)
