"""PyTorch's pooling over the last two or three axes, and its gradients.

A converter takes the number of pooled axes and the type of the first result, and then the op's
arguments. A gradient is gathered, so that it fuses: each element adds up what it gets from the few
windows that cover it. Windows are laid out as `[batch, channels, window, *positions]`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from eqsat._core.index.expressions import strides
from eqsat._core.index.sizes import divides
from eqsat._core.ir import builder, indexing, ops
from eqsat._core.ir.builder import apply, cast, reshape, widened
from eqsat._core.ir.dtypes import Array, DType, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import whole_axis
from eqsat._core.ir.reductions import ARGMAX, MAX, SUM
from eqsat._core.ir.windows import Slide, windows_of
from eqsat._core.support.errors import NotModelledError
from eqsat._core.support.integers import ceil_div

MAX_GATHERED_WINDOWS = 4  # Where more cover an element, it is less work to scatter a maximum.
MAX_UNROLLED_TERMS = 3

Sizes: TypeAlias = int | Sequence[int]  # One for each axis, or one for all.


def _slides(stops: Shape, kernel: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes) -> list[Slide]:
    given = (
        np.broadcast_to(np.array(each, int), len(stops)).tolist()
        for each in (kernel, stride or kernel, dilation, pad, pad)
    )
    return list(map(Slide, *given, stops))


def _batched(x: Node, rank: int) -> Node:
    """PyTorch lets one leave out the batch's axis."""
    return x if x.rank == rank + 2 else builder.unsqueeze(x, [0])


def _numbered(axis: int, length: int, rank: int) -> Node:
    """Each position along one of `rank` axes."""
    return builder.node(ops.Iota(ops.resized((1,) * rank, axis, length)))


def _times(x: Node, factor: int) -> Node:
    return x if factor == 1 else apply("mul", x, factor)


def _digit(x: Node, unit: int, base: int, stop: int) -> Node:
    """Of numbers below `stop`."""
    high = x if unit == 1 else apply("div", x, unit)
    return high if unit * base == stop else apply("fmod", high, base)


def _maximum(
    windows: Node, starts: Sequence[Node], slides: Sequence[Slide], lengths: Shape
) -> tuple[Node, Node]:
    """Of each window, and its place in the image."""
    tap, place = cast(builder.reduce(ARGMAX, windows, [2]), DType.I32), None
    units = strides(tuple(slide.size for slide in slides))
    for start, slide, unit, length in zip(starts, slides, units, lengths, strict=True):
        own = _digit(tap, unit, slide.size, windows.shape[2])
        at = apply("add", start, cast(_times(own, slide.dilation), DType.I64))
        if slide.before:  # It wins where every element is as low as it is, and must not.
            at = apply("max", at, apply("mod", start, slide.dilation) if slide.dilation > 1 else 0)
        place = apply("add", _times(place, length), at) if place else at
    assert place, "a pool has axes"
    return builder.reduce(MAX, windows, [2]), place


def _max_pool(
    rank: int,
    out: TensorType,
    x: Node,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> tuple[Node, Node]:
    slides = _slides(out.shape[-rank:], kernel_size, stride, padding, dilation)
    starts = [
        apply("sub", apply("mul", _numbered(axis, slide.stops, rank), slide.stride), slide.before)
        for axis, slide in enumerate(slides)
    ]
    windows = windows_of(_batched(x, rank), slides, MAX.start(x.dtype))
    return _maximum(windows, starts, slides, x.shape[-rank:])


def _reversed(slide: Slide, length: int) -> Slide:
    """For each run of `stride` elements, the windows that cover any of them."""
    behind = ((slide.size - 1) * slide.dilation - slide.before) // slide.stride
    ahead = ceil_div(slide.before, slide.stride)
    return Slide(behind + 1 + ahead, 1, 1, behind, 0, ceil_div(length, slide.stride))


def _covering(y: Node, slides: Sequence[Slide], lengths: Shape) -> Node:
    """For each element of the image, `y` at the windows near it, and 0 where there is none."""
    y = windows_of(_batched(y, len(slides)), list(map(_reversed, slides, lengths)), 0)
    for axis, slide in enumerate(slides, 3):
        y = builder.repeat(y, axis, slide.stride)
    return builder.take_ranges(y, dict(enumerate(map(whole_axis, lengths), 3)))


def _scattered(grad: Node, indices: Node, lengths: Shape) -> Node:
    """Each window's gradient, added at the place of its maximum."""
    planes, rank = math.prod(grad.shape[: -len(lengths)]), len(lengths)
    places, updates = (reshape(y, (planes, math.prod(y.shape[-rank:]))) for y in (indices, grad))
    zeros = builder.fill(0, grad.dtype, (planes, math.prod(lengths)))
    return indexing.scatter_along_axis(zeros, places, updates, 1, SUM)


def _max_pool_backward(
    rank: int,
    out: TensorType,
    grad: Node,
    x: Node,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Node,
) -> Node:
    slides = _slides(grad.shape[-rank:], kernel_size, stride, padding, dilation)
    grads, places = (_covering(y, slides, x.shape[-rank:]) for y in (grad, indices))
    if grads.shape[2] > MAX_GATHERED_WINDOWS:
        return _scattered(grad, indices, x.shape[-rank:])
    is_maximum = apply("equal", places, builder.node(ops.Iota(x.shape[-rank:])))
    return builder.reduce(SUM, apply("where", is_maximum, widened(grads), 0), [2])


def _averaged(
    y: Node, slides: Sequence[Slide], lengths: Shape, counts_padding: bool, divisor: int | None
) -> Node:
    """`y` over the number of elements in each window."""
    counts = builder.fill(divisor or 1, DType.I64)
    for axis, (slide, length) in enumerate(
        zip(slides, lengths, strict=True) if not divisor else ()
    ):
        low, high = (-slide.before, length + slide.after) if counts_padding else (0, length)
        if low == -slide.before and slide.span - slide.before <= high:
            counts = apply("mul", counts, slide.size)
        else:
            steps = apply("mul", _numbered(axis, slide.stops, len(slides)), slide.stride)
            first = apply("max", apply("sub", steps, slide.before), low)
            stop = apply("min", apply("add", steps, slide.size - slide.before), high)
            counts = apply("mul", counts, apply("sub", stop, first))
    return apply("div", y, cast(counts, y.dtype))


def _average_pool(
    rank: int,
    out: TensorType,
    x: Node,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    slides = _slides(out.shape[-rank:], kernel_size, stride, padding, 1)
    total = builder.reduce(SUM, windows_of(widened(_batched(x, rank)), slides, 0), [2])
    return _averaged(total, slides, x.shape[-rank:], count_include_pad, divisor_override)


def _average_pool_backward(
    rank: int,
    out: TensorType,
    grad: Node,
    x: Node,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Node:
    slides, lengths = _slides(grad.shape[-rank:], kernel_size, stride, padding, 1), x.shape[-rank:]
    shares = _averaged(widened(grad), slides, lengths, count_include_pad, divisor_override)
    terms = _covering(shares, slides, lengths)
    near = list(map(_reversed, slides, lengths))
    taps, units = _numbered(0, terms.shape[2], rank + 1), strides(tuple(s.size for s in near))
    for axis, (slide, back, unit) in enumerate(zip(slides, near, units, strict=True)):
        if (
            slide.before % slide.stride or slide.size % slide.stride
        ):  # Else all that are near cover.
            own = _digit(taps, unit, back.size, terms.shape[2])
            start = apply("mul", apply("sub", own, back.before), slide.stride)
            phase = apply("fmod", _numbered(axis, lengths[axis], rank), slide.stride)
            at = apply("sub", apply("add", phase, slide.before), start)
            covers = apply("and", apply("less_equal", 0, at), apply("less", at, slide.size))
            terms = apply("where", covers, terms, 0)
    return builder.reduce(SUM, terms, [2])


def _even_kernel(lengths: Shape, stops: Shape) -> list[int] | None:
    """Of an adaptive pool whose windows tile the image."""
    if 0 in (*lengths, *stops):
        raise NotModelledError("it pools nothing")
    pairs = list(zip(lengths, stops, strict=True))
    return [length // n for length, n in pairs] if all(divides(n, m) for m, n in pairs) else None


def _adaptive_windows(length: int, stops: int) -> Array:
    """Whether each window holds each element."""
    length, stops = int(length), int(stops)
    window, at = np.ogrid[:stops, :length]
    return np.asarray((window * length // stops <= at) & (at * stops < (window + 1) * length))


def _picked(x: Node, holds: Array, axis: int) -> Node:
    """A new axis has the elements that each row of `holds` marks. A short row repeats its last."""
    counts = holds.sum(1, keepdims=True)
    taps = np.minimum(np.arange(counts.max()), counts - 1)
    return builder.gather(x, holds.argmax(1, keepdims=True) + taps, axis)


def _summed(x: Node, holds: Array, axis: int) -> Node:
    """For each row of `holds`, the sum of the elements that it marks."""
    counts = holds.sum(1, keepdims=True)
    is_new = (np.arange(counts.max()) < counts).reshape(len(holds), -1, *[1] * (-1 - axis))
    if is_new.shape[1] > MAX_UNROLLED_TERMS:
        terms = apply("where", builder.constant(is_new), _picked(x, holds, axis), 0)
        return builder.reduce(SUM, terms, [axis])
    total = builder.gather(x, first := holds.argmax(1), axis)
    for tap in range(1, is_new.shape[1]):
        term = builder.gather(x, np.minimum(first + tap, holds.shape[1] - 1), axis)
        total = apply("add", total, apply("where", builder.constant(is_new[:, tap]), term, 0))
    return total


def _over_counts(y: Node, holds: Sequence[Array]) -> Node:
    counts = math.prod(np.ix_(*(each.sum(1) for each in holds)))
    return apply("div", y, builder.constant(np.asarray(counts, y.dtype.numpy)))


def _adaptive_average_pool(rank: int, out: TensorType, x: Node, output_size: Sizes) -> Node:
    sizes = x.shape[-rank:], out.shape[-rank:]
    if kernel := _even_kernel(*sizes):
        return _average_pool(rank, out, x, kernel)
    holds, x = list(map(_adaptive_windows, *sizes)), widened(x)
    for axis in range(-rank, 0):
        x = _summed(x, holds[axis], axis)
    return _over_counts(x, holds)


def _adaptive_average_pool_backward(rank: int, out: TensorType, grad: Node, x: Node) -> Node:
    sizes = x.shape[-rank:], grad.shape[-rank:]
    if kernel := _even_kernel(*sizes):
        return _average_pool_backward(rank, out, grad, x, kernel, (), 0, False, True, None)
    holds = list(map(_adaptive_windows, *sizes))
    shares = _over_counts(widened(grad), holds)
    for axis in reversed(range(-rank, 0)):
        shares = _summed(shares, holds[axis].T, axis)
    return shares


def _adaptive_max_pool(rank: int, out: TensorType, x: Node, output_size: Sizes) -> Any:
    sizes = x.shape[-rank:], out.shape[-rank:]
    if kernel := _even_kernel(*sizes):
        return _max_pool(rank, out, x, kernel)
    holds, x = list(map(_adaptive_windows, *sizes)), _batched(x, rank)
    for axis in reversed(range(rank)):
        x = _picked(x, holds[axis], 2 + axis)
    slides = [Slide(x.shape[3 + 2 * axis], 0, 1, 0, 0, n) for axis, n in enumerate(sizes[1])]
    x = builder.transpose(x, (0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)))
    windows = reshape(x, (*x.shape[:2], math.prod(slide.size for slide in slides), *sizes[1]))
    starts = list(map(builder.constant, np.ix_(*(each.argmax(1) for each in holds))))
    return _maximum(windows, starts, slides, sizes[0])


def _adaptive_max_pool_backward(
    rank: int, out: TensorType, grad: Node, x: Node, indices: Node
) -> Node:
    if kernel := _even_kernel(x.shape[-rank:], grad.shape[-rank:]):
        return _max_pool_backward(rank, out, grad, x, kernel, (), 0, 1, False, indices)
    return _scattered(grad, indices, x.shape[-rank:])


_BY_PATTERN: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_average_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _adaptive_max_pool_backward,
}
POOLS: dict[str, Callable[..., Any]] = {
    pattern.format(rank): partial(converter, rank)
    for pattern, converter in _BY_PATTERN.items()
    for rank in (2, 3)
}
