"""ONNX's Resize, one axis at a time: a view, a gather, or a weighted sum of gathers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply, axis_of, carried_as, widened
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Node
from eqsat._core.ir.reductions import SUM
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._onnx.ops.call import Call, converts, require_foldable
from eqsat._onnx.ops.movement import repeated

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
)


class _Axis(NamedTuple):
    axis: int
    old: int
    new: int
    scale: float


@converts("Resize")
def _resize(call: Call) -> Node:
    if call.opset < 11:
        raise NotModelledError("needs opset 11 or later")
    x, mode = call[0], call.choice("mode", "nearest", "linear", "cubic")
    transform = call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    rounding = _ROUNDINGS[call.choice("nearest_mode", *_ROUNDINGS)]
    call.ignore("antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value")
    if mode != "nearest" and not x.dtype.is_float:
        raise NotModelledError(f"{mode} interpolation is supported on floats only")
    y, repeats = x if mode == "nearest" else widened(x), [1] * x.rank
    for each in _axes(call):
        axis, old, new, _ = each
        require_foldable(8 * new)
        at = _sources(transform, each)
        if mode == "nearest":
            positions = np.clip(rounding(at), 0, old - 1)
            if new % old == 0 and np.array_equal(positions, np.arange(old).repeat(new // old)):
                repeats[axis] = new // old
            else:
                y = builder.gather(y, positions, axis)
        elif (new, each.scale) != (old, 1):
            y = _interpolated(call, y, each, at, mode)
    return carried_as(repeated(y, repeats, each_element=True), x.dtype)


def _axes(call: Call) -> list[_Axis]:
    x = call[0]
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    axes = [axis_of(x.rank, axis) for axis in call.attribute("axes", range(x.rank))]
    sizes, given, olds = call.integers(3), call.constant(2), [x.shape[axis] for axis in axes]
    scales = [] if given is None else given.reshape(-1).tolist()
    wanted = sizes or scales
    if len(wanted) != len(axes) or not all(0 < n < math.inf for n in wanted) or not x.type.size:
        raise ShapeError(
            f"needs a positive size or scale for {len(axes)} axes of {x.type}, got {wanted}"
        )
    if not sizes:
        sizes = [int(np.float32(old * scale)) for old, scale in zip(olds, scales, strict=True)]
    else:
        scales = [size / old for size, old in zip(sizes, olds, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [int(scales[0] * old + 0.5) for old in olds]
    return list(map(_Axis, axes, olds, sizes, scales))


def _sources(transform: str, each: _Axis) -> Array:
    """Where each element of a resized axis lies on the original."""
    _, old, new, scale = each
    at = np.arange(new, dtype=np.float64)
    if transform == "asymmetric":
        return at / scale
    if transform == "tf_half_pixel_for_nn":
        return (at + 0.5) / scale
    if transform == "half_pixel_symmetric":
        return (old - new / scale) / 2 + (at + 0.5) / scale - 0.5
    if transform == "half_pixel" or (transform == "pytorch_half_pixel" and new > 1):
        return (at + 0.5) / scale - 0.5
    return at * (old - 1) / max(new - 1, 1)


def _interpolated(call: Call, x: Node, each: _Axis, at: Array, mode: str) -> Node:
    stretch = max(1 / each.scale, 1) if call.attribute("antialias", 0) else 1
    radius = math.ceil((1 if mode == "linear" else 2) * stretch)
    taps = np.floor(at)[:, None] + np.arange(1 - radius, radius + 1)
    d, a = np.abs(taps - at[:, None]) / stretch, call.attribute("cubic_coeff_a", -0.75)
    weights = np.maximum(1 - d, 0)
    if mode == "cubic":
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.select([d <= 1, d < 2], [near, far])
    if call.attribute("exclude_outside", 0):
        weights *= (taps >= 0) & (taps < each.old)
    weights /= weights.sum(1, keepdims=True)
    picked = builder.gather(x, np.clip(taps, 0, each.old - 1), each.axis)
    shape = weights.shape + (1,) * (x.rank - each.axis - 1)
    factors = builder.node(ops.Constant(weights.reshape(shape).astype(x.dtype.numpy)))
    return builder.reduce(SUM, apply("mul", picked, factors), [each.axis + 1])
