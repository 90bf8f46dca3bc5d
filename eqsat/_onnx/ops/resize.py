"""ONNX's ops that resample.

A resize goes one axis at a time, as a view, a gather, or a weighted sum of gathers.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from eqsat._core.index.sizes import is_open, larger
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply, axis_of, carried_as, widened
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Node
from eqsat._core.ir.reductions import SUM
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._onnx.ops.call import Call, converts, require_foldable
from eqsat._onnx.ops.movement import repeated

MAX_DENOMINATOR = 2048  # Two such fractions below 2 never round to one float32.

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
    scale: Fraction  # Exact, so that a position between two elements is seen to be a tie.


@converts("Resize", "Upsample")
def _resize(call: Call) -> Node:
    x, mode = call[0], call.choice("mode", "nearest", "linear", "cubic")
    transform = call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    rounding = _ROUNDINGS[call.choice("nearest_mode", *_ROUNDINGS)]
    call.ignore("antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value")
    if mode != "nearest" and not x.dtype.is_float:
        raise NotModelledError(f"{mode} interpolation is supported on floats only")
    y, repeats = x if mode == "nearest" else widened(x), [1] * x.rank
    axes = _axes(call)
    if x.type.size == 0 or any(each.new == 0 for each in axes):
        return _empty(x, axes)
    for each in axes:
        length = each.old
        if is_open(length) and mode == "linear" and each.new != length:
            y = _linear_on_open_axis(call, y, each, "asymmetric" if call.opset < 11 else transform)
            continue
        if is_open(length):  # It may only be repeated, and a short axis shows whether it is.
            if each.scale < 1:
                _require_known(length)
            each = each._replace(old=3, new=int(3 * each.scale))
        axis, old, new, scale = each
        require_foldable(8 * new)
        if call.opset < 11:  # It has none of these attributes.
            transform, rounding = "asymmetric", np.ceil if scale < 1 else np.floor
        at = _sources(transform, each)
        if mode == "nearest":
            positions = np.clip(rounding(at), 0, old - 1)
            if new % old == 0 and np.array_equal(positions, np.arange(old).repeat(new // old)):
                repeats[axis] = new // old
                if transform == "align_corners" and scale != 1:
                    _require_known(length)
            else:
                _require_known(length)
                y = builder.gather(y, positions, axis)
        elif new != old or scale != 1:
            _require_known(length)
            y = _interpolated(call, y, each, at, mode)
    return carried_as(repeated(y, repeats, each_element=True), x.dtype)


def _require_known(size: int) -> int:
    """An open one raises `UndecidedError`."""
    return int(size)


def _axes(call: Call) -> list[_Axis]:
    x = call[0]
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    axes = [axis_of(x.rank, axis) for axis in call.attribute("axes", range(x.rank))]
    sizes, given = call.integers(3), call.constant(2 if call.opset >= 11 else 1)
    factors = call.attribute("scales", []) if given is None else given.reshape(-1).tolist()
    olds = [x.shape[axis] for axis in axes]
    wanted = sizes or factors
    is_valid = (
        all(size >= 0 for size in sizes)
        if sizes
        else all(0 < factor < math.inf for factor in factors)
    )
    if len(wanted) != len(axes) or not is_valid:
        raise ShapeError(
            f"needs a positive size or scale for {len(axes)} axes of {x.type}, got {wanted}"
        )
    if not sizes:
        scales = list(map(_intended, factors))
        sizes = list(map(_scaled, olds, factors))
    else:
        scales = list(map(_ratio, sizes, olds))
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [int(scales[0] * int(old) + Fraction(1, 2)) for old in olds]
    return list(map(_Axis, axes, olds, sizes, scales))


def _scaled(old: int, factor: float) -> int:
    """A runtime multiplies in float32, which is exact for a whole factor or a halving."""
    up, down = factor.as_integer_ratio()
    is_exact = down == 1 or (up == 1 and down <= MAX_DENOMINATOR)
    return old * up // down if is_open(old) and is_exact else int(np.float32(old * factor))


def _ratio(new: int, old: int) -> Fraction:
    if is_open(old) and new % old == 0:
        return Fraction(_require_known(new // old))
    return Fraction(_require_known(new), _require_known(old)) if old else Fraction(1)


def _intended(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for. By 0.6, element 3 comes from 5, not 4.9999."""
    simple = Fraction(scale).limit_denominator(MAX_DENOMINATOR)
    return simple if np.float32(float(simple)) == scale else Fraction(scale)


def _empty(x: Node, axes: list[_Axis]) -> Node:
    sizes = {each.axis: each.new for each in axes}
    shape = tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape))
    if math.prod(shape):
        raise ShapeError(f"cannot resize the empty {x.type} to {list(shape)}")
    return builder.fill(0, x.dtype, shape)


def _sources(transform: str, each: _Axis) -> Array:
    """Where each element of a resized axis lies on the original, with one rounding in all."""
    _, old, new, scale = each
    at, (up, down) = np.arange(new, dtype=np.float64), map(float, scale.as_integer_ratio())
    if transform == "asymmetric":
        return at * down / up
    if transform == "tf_half_pixel_for_nn":
        return (at + 0.5) * down / up
    if transform == "half_pixel_symmetric":
        return ((2 * at + 1 - new) * down + (old - 1) * up) / (2 * up)
    if transform == "half_pixel" or (transform == "pytorch_half_pixel" and new > 1):
        return ((2 * at + 1) * down - up) / (2 * up)
    return at * (old - 1) / max(new - 1, 1)


def _interpolated(call: Call, x: Node, each: _Axis, at: Array, mode: str) -> Node:
    stretch = max(float(1 / each.scale), 1) if call.attribute("antialias", 0) else 1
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


def _linear_on_open_axis(call: Call, x: Node, each: _Axis, transform: str) -> Node:
    """The kernel works out each position, as the fraction `(step * i + start) / unit`."""
    axis, old, new, scale = each
    up, down = scale.as_integer_ratio()
    if transform == "half_pixel_symmetric" or (down > 1 and call.attribute("antialias", 0)):
        _require_known(old)
    if transform == "align_corners":
        step, start, unit = old - 1, 0, larger(new - 1, 1)
    elif transform == "pytorch_half_pixel" and new <= 1:
        step, start, unit = 0, 0, 1
    else:
        offsets = {"asymmetric": 0, "tf_half_pixel_for_nn": down}
        step, start, unit = 2 * down, offsets.get(transform, down - up), 2 * up
    at = apply("add", apply("mul", builder.node(ops.Iota((new,))), step), start)
    at = apply("min", apply("max", at, 0), (old - 1) * unit)
    below = apply("div", at, unit)
    above = apply("min", apply("add", below, 1), old - 1)
    share = apply("div", builder.cast(apply("sub", at, apply("mul", below, unit)), x.dtype), unit)
    share = builder.reshape(share, (new,) + (1,) * (x.rank - axis - 1))
    first, second = (builder.gather(x, positions, axis) for positions in (below, above))
    return apply("add", apply("mul", first, apply("sub", 1, share)), apply("mul", second, share))


@converts("AffineGrid")
def _affine_grid(call: Call) -> Node:
    """ONNX's own definition fails on a batch of one."""
    theta, size = widened(call[0]), call.integers(1) or []
    image, aligns_corners = list(map(_require_known, size[2:])), call.attribute("align_corners", 0)
    if (
        len(image) not in (2, 3)
        or min(image) < 0
        or theta.shape != (size[0], len(image), len(image) + 1)
    ):
        raise ShapeError(f"{call[0].type} holds no transforms for images of the size {size}")
    if aligns_corners and 1 in image:
        raise NotModelledError("align_corners is undefined on an axis of one element")
    require_foldable(8 * math.prod(image) * (len(image) + 1))
    lines = [(2 * np.arange(n) + 1 - n) / (n - bool(aligns_corners)) for n in image]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(image)], -1)
    rows = builder.constant(points.reshape(-1, len(image) + 1).astype(theta.dtype.numpy))
    moved = builder.matmul(rows, builder.transpose(theta, (0, 2, 1)))
    return carried_as(builder.reshape(moved, (size[0], *image, len(image))), call[0].dtype)
