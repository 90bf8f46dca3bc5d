"""A tensor's sliding windows, which are a strided view of it, padded."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat._core.index.expressions import strides as dense_strides
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open, larger
from eqsat._core.ir import builder, strides
from eqsat._core.ir.graph import Node


class Slide(NamedTuple):
    """How a window moves along one axis. Its `stops` may overhang the padding `after`."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    stops: int

    @property
    def span(self) -> int:
        return (self.stops - 1) * self.stride + (self.size - 1) * self.dilation + 1

    @property
    def places(self) -> np.ndarray:
        """Where each element of each window lies in the tensor."""
        starts = np.arange(int(self.stops)) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.size) * self.dilation)


def windows_of(x: Node, slides: Sequence[Slide], fill: float) -> Node:
    """`[batch, channels, *positions]` as `[batch, channels, window, *positions]`."""
    for axis, slide in enumerate(slides, 2):
        after = larger(slide.span - slide.before - x.shape[axis], 0)
        if is_open(after):  # As much as any size needs.
            enough = range(slide.stride + slide.size * slide.dilation)
            after = next((n for n in enough if at_least(n, after)), after)
        x = builder.pad(x, axis, slide.before, after, builder.fill(fill, x.dtype))
    units = dense_strides(x.shape)
    pairs = list(zip(slides, units[2:], strict=True))
    runs = [(x.shape[0] * x.shape[1], units[1])]
    runs += [(slide.size, slide.dilation * unit) for slide, unit in pairs]
    runs += [(slide.stops, slide.stride * unit) for slide, unit in pairs]
    shape = (*x.shape[:2], math.prod(s.size for s in slides), *(s.stops for s in slides))
    if x.type.size == 0:
        return builder.fill(0, x.dtype, shape)
    return builder.node(strides.strided(0, runs, shape), x)
