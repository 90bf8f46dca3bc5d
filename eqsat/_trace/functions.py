"""NumPy's functions by name, each with the arguments of NumPy's that we take."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat._core.index.sizes import Size, is_open, smaller
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply, reshape
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import sliced
from eqsat._core.ir.requirements import require_equal
from eqsat._core.support.errors import EqsatError
from eqsat._trace import ufuncs
from eqsat._trace.indexing import indexed, positions
from eqsat._trace.operands import dtype_of, fits, integer, is_number, result_type, stand_in, tensor
from eqsat._trace.statistics import STATISTICS, axes_of
from eqsat._trace.trees import leaves

FUNCTIONS: dict[str, Callable[..., Any]] = dict(STATISTICS)


_Function = TypeVar("_Function", bound=Callable[..., Any])


def implements(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _hollow(x: Node) -> Any:
    """An array with no bytes in it, on which NumPy works out shapes. An open size counts as 2."""
    return np.empty([2 if is_open(size) else size for size in x.shape], np.dtype([]))


def _integers(given: Any) -> list[int]:
    return [integer(n) for n in (leaves(given) if _is_open(given) else np.atleast_1d(given))]


def _is_open(*given: Any) -> bool:
    return is_open(*leaves(given))


def _only_reshapes(function: Callable[..., Any], a: Node, *rest: Any, **options: Any) -> Node:
    """It adds or drops axes of size 1."""
    others = (size for size in a.shape if size != 1)
    shape = function(_hollow(a), *rest, **options).shape
    return reshape(a, [1 if size == 1 else next(others) for size in shape])


def _only_transposes(function: Callable[..., Any], a: Node, *rest: Any, **options: Any) -> Node:
    """The strides of a view tell where its axes went."""
    marked = np.lib.stride_tricks.as_strided(
        np.empty(1), (1,) * a.rank, range(8, 8 * a.rank + 8, 8)
    )
    return builder.transpose(a, (s // 8 - 1 for s in function(marked, *rest, **options).strides))


for _name in "expand_dims", "atleast_1d", "atleast_2d":
    FUNCTIONS[_name] = partial(_only_reshapes, getattr(np, _name))
for _name in "transpose", "swapaxes", "moveaxis", "matrix_transpose":
    FUNCTIONS[_name] = partial(_only_transposes, getattr(np, _name))


@implements("squeeze")
def _squeeze(a: Node, axis: Any = None) -> Node:
    for each in axes_of(a, axis) if a.type.is_open else ():
        bool(a.shape[each] - 1)  # It must be known whether the size is 1.
    return _only_reshapes(np.squeeze, a, axis)


@implements("reshape")
def _reshape(a: Node, shape: Any) -> Node:
    if not _is_open(a.shape, shape):
        return reshape(a, np.reshape(_hollow(a), shape).shape)
    given = math.prod(size for size in _integers(shape) if size >= 0)
    return reshape(a, [size if size >= 0 else a.type.size // given for size in _integers(shape)])


@implements("broadcast_to")
def _broadcast_to(array: Node, shape: Any) -> Node:
    if not _is_open(array.shape, shape):
        shape = np.broadcast_to(_hollow(array), shape).shape
    return builder.broadcast(array, tuple(_integers(shape)))


def _flat(x: Any) -> Node:
    node = tensor(x)
    return reshape(node, [node.type.size])


def _lower(m: Node, k: int) -> Node:
    rows, columns = (builder.node(ops.Iota((n,))) for n in (m.shape * 2)[-2:])
    return apply("less_equal", columns, apply("add", builder.unsqueeze(rows, [1]), k))


def _along(x: Any, axis: int | None) -> tuple[Node, int]:
    node = _flat(x) if axis is None or not tensor(x).rank else tensor(x)
    return node, normalize_axis_index(axis or 0, node.rank)


@implements("astype")
def _astype(x: Node, dtype: Any, *, copy: bool = True) -> Node:
    return x if dtype_of(dtype) is x.dtype else builder.cast(x, dtype_of(dtype))


@implements("full_like")
def _full_like(a: Node, fill_value: Any, dtype: Any = None) -> Node:
    return builder.broadcast(
        tensor(fill_value, a.dtype if dtype is None else dtype_of(dtype)), a.shape
    )


@implements("where")
def _where(condition: Any, x: Any, y: Any) -> Node:
    dtype = result_type(np.where, condition, x, y)
    return apply("where", tensor(condition, DType.BOOL), tensor(x, dtype), tensor(y, dtype))


@implements("clip")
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


@implements("round", "around")
def _round(a: Node) -> Node:
    return a if a.dtype.is_integer else ufuncs.call(np.rint, a)


@implements("dot")
def _dot(a: Any, b: Any) -> Node:
    a, b = tensor(a), tensor(b)
    if b.rank > 2 and a.rank > 1:
        raise EqsatError("np.dot of stacks of matrices is not supported; use @")
    return ufuncs.call(np.matmul if a.rank and b.rank else np.multiply, a, b)


def _parts(arrays: Any) -> Sequence[Any]:
    is_one = isinstance(arrays, Node)
    return [indexed(arrays, i) for i in range(arrays.shape[0])] if is_one else list(arrays)


@implements("concatenate")
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = [_along(x, axis)[0] for x in _parts(arrays)]
    dtype = dtype_of(np.result_type(*(x.dtype.numpy for x in parts)))
    return builder.concat([tensor(x, dtype) for x in parts], axis or 0)


@implements("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    return _concatenate([builder.unsqueeze(tensor(x), [axis]) for x in _parts(arrays)], axis)


@implements("hstack")
def _hstack(tup: Sequence[Any]) -> Node:
    parts = [FUNCTIONS["atleast_1d"](tensor(x)) for x in _parts(tup)]
    return _concatenate(parts, int(parts[0].rank > 1))


@implements("vstack")
def _vstack(tup: Sequence[Any]) -> Node:
    return _concatenate([FUNCTIONS["atleast_2d"](tensor(x)) for x in _parts(tup)])


def _split(
    function: Callable[..., Any], ary: Node, indices_or_sections: Any, axis: int = 0
) -> list[Node]:
    x, axis = _along(ary, axis)
    if _is_open(x.shape[axis], indices_or_sections):
        bounds = _bounds(x.shape[axis], indices_or_sections, are_even=function is np.split)
        parts = (sliced(x.shape[axis], *pair, 1) for pair in itertools.pairwise(bounds))
        return [builder.take_ranges(x, {axis: part}) for part in parts]
    runs = function(np.arange(x.shape[axis]), indices_or_sections)
    return [
        builder.take_ranges(x, {axis: range(r[0], r[-1] + 1) if len(r) else range(0)}) for r in runs
    ]


def _bounds(size: int, indices_or_sections: Any, are_even: bool) -> list[int]:
    """Where the parts of a split begin and end."""
    if np.ndim(indices_or_sections):
        return [0, *_integers(indices_or_sections), size]
    count = int(indices_or_sections)
    each, left = divmod(size, count)
    if are_even:
        require_equal(left, 0, lambda: f"cannot split {size} into {count} equal parts")
    return [*(each * part + smaller(part, left) for part in range(count)), size]


FUNCTIONS.update(split=partial(_split, np.split), array_split=partial(_split, np.array_split))


@implements("flip")
def _flip(m: Node, axis: Any = None) -> Node:
    return builder.take_ranges(m, {a: sliced(m.shape[a], None, None, -1) for a in axes_of(m, axis)})


@implements("roll")
def _roll(a: Node, shift: Any, axis: Any = None) -> Node:
    y = _flat(a) if axis is None else a
    for steps, along in np.broadcast(shift, 0 if axis is None else axis):
        y = builder.roll(y, int(along), integer(steps))
    return reshape(y, a.shape)


@implements("take")
def _take(a: Any, indices: Any, axis: int | None = None) -> Node:
    x, axis = _along(a, axis)
    return builder.gather(x, positions(indices, x.shape[axis]), axis)


@implements("repeat")
def _repeat(a: Node, repeats: Any, axis: int | None = None) -> Node:
    x, axis = _along(a, axis)
    if isinstance(repeats, Node):
        raise EqsatError("the repeats decide a shape, so they cannot be traced; pass an int")
    if np.ndim(repeats):
        return _take(x, np.repeat(np.arange(int(x.shape[axis])), repeats), axis)
    return builder.repeat(x, axis, integer(repeats))


@implements("tile")
def _tile(a: Node, reps: Any) -> Node:
    counts = _integers(reps)
    rank = max(a.rank, len(counts))
    pairs = list(
        zip([1] * (rank - len(counts)) + counts, [1] * (rank - a.rank) + list(a.shape), strict=True)
    )
    spaced = reshape(a, (n for _, size in pairs for n in (1, size)))
    return reshape(builder.broadcast(spaced, tuple(itertools.chain(*pairs))), map(math.prod, pairs))


@implements("pad")
def _pad(array: Node, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Node:
    y, value = array, tensor(constant_values, array.dtype)
    if (
        mode not in ("constant", "edge", "reflect", "symmetric", "wrap")
        or value.rank
        or isinstance(pad_width, dict)
    ):
        raise EqsatError(
            "np.pad takes widths, and one constant or edge, reflect, symmetric or wrap"
        )
    for axis, widths in enumerate(np.broadcast_to(pad_width, (y.rank, 2)).tolist()):
        if mode != "constant" and any(widths):
            y = _take(y, _padded(int(y.shape[axis]), widths, mode), axis)
            continue
        if not is_open(*widths):
            _padded(0, widths, "constant")  # It raises whatever NumPy would.
        y = builder.pad(y, axis, widths[0], widths[1], value)
    return y


def _padded(size: int, widths: list[int], mode: Any) -> Any:
    """The position that each element of a padded axis comes from."""
    return np.pad(np.arange(size), [int(n) if is_open(n) else n for n in widths], mode)


FUNCTIONS.update(
    ravel=lambda a: reshape(a, [a.type.size]),
    copy=lambda a: a,
    shape=lambda a: a.shape,
    ndim=lambda a: a.rank,
    size=lambda a, axis=None: math.prod(a.shape[each] for each in axes_of(a, axis)),
    result_type=lambda *xs: np.result_type(
        *(stand_in(x) if isinstance(x, Node | Size) else x for x in xs)
    ),
    zeros_like=lambda a, dtype=None: _full_like(a, 0, dtype),
    ones_like=lambda a, dtype=None: _full_like(a, 1, dtype),
    outer=lambda a, b: ufuncs.call(np.multiply, indexed(_flat(a), (..., None)), _flat(b)),
    tril=lambda m, k=0: _where(_lower(m, k), m, _full_like(m, 0)),
    triu=lambda m, k=0: _where(_lower(m, k - 1), _full_like(m, 0), m),
)
