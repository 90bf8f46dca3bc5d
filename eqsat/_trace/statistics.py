"""NumPy's reductions and running totals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.ir import builder, composites, reductions
from eqsat._core.ir.builder import apply, carried_as, reshape, widened
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.reductions import ALL, ANY_OF, PROD, SUM, Reduction
from eqsat._core.support.errors import EqsatError
from eqsat._trace.operands import along, axes_of, converted, mask_of, result_type, tensor
from eqsat._trace.registry import primitive

_ON_BOOLS = {SUM: ANY_OF, PROD: ALL}


def statistic(
    over: Callable[[Node, Shape], Node], x: Node, axis: Any, dtype: DType, keepdims: bool
) -> Node:
    """`over` keeps the axes. To our builder no axes mean all, so it is given a new one instead."""
    axes = axes_of(x, axis)
    y = over(widened(x), axes) if axes else over(widened(builder.unsqueeze(x, [0])), (0,))
    kept = (1 if a in axes else size for a, size in enumerate(x.shape) if keepdims or a not in axes)
    return reshape(carried_as(y, dtype), kept)


def kind_on(kind: Reduction, dtype: DType) -> Reduction:
    """NumPy adds bools by `or`, and multiplies them by `and`."""
    return _ON_BOOLS.get(kind, kind) if dtype is DType.BOOL else kind


def _masked(x: Node, where: Any, other: float = 0) -> Node:
    return x if where is True else apply("where", mask_of(where, x), x, other)


def reduced(
    function: Callable[..., Any],
    kind: Reduction,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    """`function` is NumPy's, which gives the type, and knows when `initial` is needed."""
    named = {"dtype": dtype, "initial": None if initial is None else 0}
    named = {name: x for name, x in named.items() if x is not None}
    result = result_type(function, a, axis=axis, where=where is True or np.True_, **named)
    kind = kind_on(kind, result)
    x = _masked(tensor(a, result), where, kind.start(result))
    y = statistic(partial(builder.reduce, kind, keepdims=True), x, axis, result, keepdims)
    return y if initial is None else apply(kind.merge, y, reshape(converted(initial, result), ()))


def _located(kind: Reduction, a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    result = result_type(np.argmax, a, axis=axis)
    x = tensor(a, DType.U8) if a.dtype is DType.BOOL else a
    return statistic(partial(builder.reduce, kind, keepdims=True), x, axis, result, keepdims)


def _floats(function: Callable[..., Any], a: Any, axis: Any, dtype: Any) -> Node:
    result = result_type(function, a, axis=axis, dtype=dtype)
    if not result.is_float:
        raise EqsatError(f"cannot accumulate this in {result}; leave out dtype, and use astype")
    return tensor(a, result)


def _mean_over(x: Node, axes: Shape, where: Any, correction: float = 0) -> Node:
    flags = tensor(mask_of(where, x), x.dtype)
    count = apply("sub", composites.total(flags, axes), correction) if correction else None
    count = apply("max", count, 0) if count else composites.total(flags, axes)
    return apply("div", composites.total(_masked(x, where), axes), count)


@primitive("mean")
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Node:
    x = _floats(np.mean, a, axis, dtype)
    over = composites.mean if where is True else partial(_mean_over, where=where)
    return statistic(over, x, axis, x.dtype, keepdims)


def _spread(
    finish: Callable[[Node], Node],
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Node:
    if correction is not None and ddof:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    lost = ddof if correction is None else correction

    def over(x: Node, axes: Shape) -> Node:
        if mean is not None:
            centre = tensor(mean, x.dtype)
        else:
            centre = composites.mean(x, axes) if where is True else _mean_over(x, axes, where)
        gaps = apply("sub", x, centre)
        if where is True:
            return finish(composites.mean_square(gaps, axes, lost))
        return finish(_mean_over(apply("mul", gaps, gaps), axes, where, lost))

    x = _floats(np.var, a, axis, dtype)
    return statistic(over, x, axis, x.dtype, keepdims)


def accumulated(
    function: Callable[..., Any],
    kind: Reduction,
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
) -> Node:
    result = result_type(function, a, axis=axis, dtype=dtype)
    x, axis = along(tensor(a, result), axis)
    return carried_as(builder.scan(kind_on(kind, result), widened(x), axis), result)


def _cumulative(
    function: Callable[..., Any],
    kind: Reduction,
    x: Any,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Node:
    y = accumulated(function, kind, x, axis, dtype)
    start = builder.fill(kind.start(y.dtype), y.dtype)
    return builder.pad(y, (axis or 0) % y.rank, int(include_initial), 0, start)


def _selected(
    function: Callable[..., Any],
    kind: Reduction,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    return reduced(function, kind, a, axis, keepdims=keepdims, initial=initial, where=where)


for _kind in SUM, PROD:
    primitive(_kind.name)(partial(reduced, getattr(np, _kind.name), _kind))
    for _name, _ours in (
        (f"cum{_kind.name}", accumulated),
        (f"cumulative_{_kind.name}", _cumulative),
    ):
        primitive(_name)(partial(_ours, getattr(np, _name), _kind))
for _kind in reductions.MAX, reductions.MIN:
    primitive(_kind.name, f"a{_kind.name}")(partial(_selected, getattr(np, _kind.name), _kind))
for _kind in ALL, ANY_OF:
    primitive(_kind.name)(partial(_selected, getattr(np, _kind.name), _kind))
for _kind in reductions.ARGMAX, reductions.ARGMIN:
    primitive(_kind.name)(partial(_located, _kind))
primitive("var")(partial(_spread, lambda x: x))
primitive("std")(partial(_spread, partial(apply, "sqrt")))
