"""The NumPy meaning of a convolution and of its transpose, one tap of the filter at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from eqsat._core.ir.dtypes import Array, Shape


class Window(NamedTuple):
    """How a filter slides, in the terms of ONNX. `pads` lists every start, and then every end."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    auto_pad: str = "NOTSET"  # SAME_UPPER and SAME_LOWER choose the pads by the image's size.
    output_padding: tuple[int, ...] = ()


def convolved(x: Array, w: Array, window: Window, groups: int, positions: Shape) -> Array:
    images = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    y = np.zeros((len(x), *filters.shape[:2], *positions), x.dtype)
    for tap, stops, places in _taps(window, w.shape[2:], positions, x.shape[2:]):
        y[stops] += np.einsum("ngc...,gmc->ngm...", images[places], filters[tap])
    return y.reshape(len(x), len(w), *positions)


def scattered(x: Array, w: Array, window: Window, groups: int, positions: Shape) -> Array:
    """The transpose: each element adds its filters to the window that would have read it."""
    images = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    y = np.zeros((len(x), groups, w.shape[1], *positions), x.dtype)
    for tap, stops, places in _taps(window, w.shape[2:], x.shape[2:], positions):
        y[places] += np.einsum("ngc...,gcm->ngm...", images[stops], filters[tap])
    return y.reshape(len(x), groups * w.shape[1], *positions)


def _taps(
    window: Window, kernel: Shape, counts: Shape, image: Shape
) -> Iterator[tuple[Any, Any, Any]]:
    """As indices: each tap, the stops at which it lies in the image, and its places there."""
    for tap in np.ndindex(*kernel):
        stops, places = [], []
        for axis, (count, length) in enumerate(zip(counts, image, strict=True)):
            stride, dilation = window.strides[axis], window.dilations[axis]
            before = window.pads[axis]
            if window.auto_pad != "NOTSET":
                span = (count - 1) * stride + (kernel[axis] - 1) * dilation + 1
                before = (max(span - length, 0) + (window.auto_pad == "SAME_LOWER")) // 2
            at = np.arange(count) * stride + tap[axis] * dilation - before
            stops.append(np.flatnonzero((at >= 0) & (at < length)))
            places.append(at[stops[-1]])
        yield (..., *tap), (..., *np.ix_(*stops)), (..., *np.ix_(*places))
