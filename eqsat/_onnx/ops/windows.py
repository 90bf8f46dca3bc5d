"""Convolution and pooling."""

import math
from collections.abc import Sequence

import numpy as np

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open, larger
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import apply, carried_as, reshape, widened
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import positions as axis_positions
from eqsat._core.ir.reductions import ARGMAX, MAX, SUM
from eqsat._core.ir.requirements import require_at_least
from eqsat._core.ir.windows import Slide, windows_of
from eqsat._core.support.errors import ShapeError
from eqsat._core.support.integers import ceil_div
from eqsat._onnx.ops.call import Call, converts


def _per_axis(call: Call, name: str, default: Sequence[int], least: int = 1) -> list[int]:
    values = list(call.attribute(name, default))
    if len(values) != len(default) or min(values, default=least) < least:
        raise ShapeError(f"{name} needs {len(default)} values of {least} or more, got {values}")
    return values


def _slides(call: Call, kernel: Sequence[int] | None = None) -> list[Slide]:
    lengths = call[0].shape[2:]
    ones, found = [1] * len(lengths), []
    pads, rounds_up = (
        _per_axis(call, "pads", [0] * 2 * len(ones), 0),
        call.attribute("ceil_mode", 0),
    )
    mode = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    given = {"kernel_shape": kernel or ones, "strides": ones, "dilations": ones}
    for axis, sizes in enumerate(
        zip(*(_per_axis(call, *item) for item in given.items()), strict=True)
    ):
        (size, stride, dilation), length = sizes, lengths[axis]
        before, after, reach = pads[axis], pads[axis + len(ones)], (size - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = larger((ceil_div(length, stride) - 1) * stride + reach - length, 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        room = length + before + after - reach
        count = (ceil_div(room, stride) if rounds_up and mode == "NOTSET" else room // stride) + 1
        if rounds_up and (count - 1) * stride >= length + before:  # It would start in the padding.
            count -= 1
        fault = f"a window of {reach} does not fit axis {axis + 2} of {call[0].type}"
        if kernel:  # A runtime may take a pool's window that is too large, but no filter.
            require_at_least(count, 1, fault.__str__)
        elif count < 1:
            raise ShapeError(fault)
        found.append(Slide(size, stride, dilation, before, after, count))
    if not found:
        raise ShapeError(f"needs at least 3 axes, got {call[0].type}")
    return found


def _convolved(x: Node, w: Node, bias: Node | None, slides: Sequence[Slide], groups: int) -> Node:
    batch, filters, positions = x.shape[0], w.shape[0], tuple(slide.stops for slide in slides)
    depth, shape = math.prod(w.shape[1:]), (batch, filters, *positions)
    patches = reshape(windows_of(x, slides, 0), (batch, groups, depth, math.prod(positions)))
    if filters == groups:  # No patch would be used twice, so none is worth storing.
        products = apply("mul", widened(patches), widened(reshape(w, (groups, depth, 1))))
        y = builder.reduce(SUM, products, [2])
    else:
        rows = reshape(w, (groups, filters // groups, depth))
        y = builder.matmul(rows, patches, widens=bias is not None)
    y = reshape(y, shape)
    if bias:
        y = apply("add", y, carried_as(reshape(bias, (filters, *(1 for _ in positions))), y.dtype))
    return carried_as(y, x.dtype)


def _groups(call: Call, channels_per_group: bool) -> int:
    x, w, groups = call[0], call[1], int(call.attribute("group", 1))
    fits = x.rank == w.rank >= 3 and groups > 0 and w.shape[0] % groups == 0
    if not fits or x.shape[1] != (w.shape[1] * groups if channels_per_group else w.shape[0]):
        raise ShapeError(f"cannot convolve {x.type} with {w.type} in {groups} groups")
    return groups


@converts("Conv")
def _conv(call: Call) -> Node:
    groups = _groups(call, channels_per_group=True)
    return _convolved(call[0], call[1], call.optional(2), _slides(call, call[1].shape[2:]), groups)


@converts("ConvTranspose")
def _conv_transpose(call: Call) -> Node:
    """A convolution, by the mirrored filters, of the input with zeros between its elements."""
    x, w, groups = call[0], call[1], _groups(call, channels_per_group=False)
    rank, slides = x.rank - 2, []
    call.ignore("kernel_shape")
    mode = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    steps, dilations = (_per_axis(call, name, [1] * rank) for name in ("strides", "dilations"))
    pads, extra = (
        _per_axis(call, "pads", [0] * 2 * rank, 0),
        _per_axis(call, "output_padding", [0] * rank, 0),
    )
    wanted = list(call.attribute("output_shape", []))[-rank:]
    if mode.startswith("SAME") and not wanted:
        wanted = [length * step for length, step in zip(x.shape[2:], steps, strict=True)]
    for i, (length, size) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        reach = (size - 1) * dilations[i]
        full = (length - 1) * steps[i] + reach + 1 + extra[i]
        before, count = pads[i], wanted[i] if wanted else full - pads[i] - pads[i + rank]
        if wanted:
            before = max(full - count + (mode != "SAME_UPPER"), 0) // 2
        if count < 1:
            raise ShapeError(f"the padding leaves nothing of axis {i + 2} of {call[0].type}")
        spaced = builder.pad(
            builder.unsqueeze(x, [i + 3]), i + 3, 0, steps[i] - 1, builder.fill(0, x.dtype)
        )
        x = reshape(spaced, ops.resized(x.shape, i + 2, length * steps[i]))
        if before > reach:
            x = builder.take_ranges(
                x,
                {i + 2: axis_positions(before - reach, larger(x.shape[i + 2] - before + reach, 0))},
            )
        slides.append(Slide(size, 1, dilations[i], max(reach - before, 0), 0, count))
    grouped = reshape(w, (groups, w.shape[0] // groups, w.shape[1], math.prod(w.shape[2:])))
    mirrored = builder.take_ranges(grouped, {3: range(grouped.shape[3])[::-1]})
    shape = (groups * w.shape[1], w.shape[0] // groups, *w.shape[2:])
    filters = reshape(builder.transpose(mirrored, (0, 2, 1, 3)), shape)
    return _convolved(x, filters, call.optional(2), slides, groups)


@converts("MaxPool")
def _max_pool(call: Call) -> list[Node]:
    x, slides, by_columns = call[0], _slides(call), call.attribute("storage_order", 0)
    windows = windows_of(x, slides, MAX.start(x.dtype))
    top = builder.reduce(MAX, windows, [2])
    if call.output_count == 1:
        return [top]
    order = (0, 1, *range(2, x.rank)[:: -1 if by_columns else 1])
    numbered = builder.transpose(builder.node(ops.Iota(tuple(x.shape[a] for a in order))), order)
    places = windows_of(numbered, slides, -1)
    is_top = apply("equal", windows, builder.unsqueeze(top, [2]))
    is_top = apply("and", apply("or", is_top, _is_nan(windows)), apply("less_equal", 0, places))
    first = builder.reduce(ARGMAX, builder.cast(is_top, DType.I8), [2], keepdims=True)
    is_first = apply("equal", builder.node(ops.Iota(_only(windows.shape, 2))), first)
    return [top, builder.reduce(SUM, apply("where", is_first, places, 0), [2])]


def _is_nan(x: Node) -> Node:
    return apply("not", apply("equal", x, x))


def _only(shape: Shape, axis: int) -> Shape:
    return ops.resized((1,) * len(shape), axis, shape[axis])


@converts("AveragePool")
def _average_pool(call: Call) -> Node:
    x, slides, counts_pads = widened(call[0]), _slides(call), call.attribute("count_include_pad", 0)
    counts = np.ones((), np.int64)
    for slide, length in zip(slides, x.shape[2:], strict=True):
        low, high = (-slide.before, length + slide.after) if counts_pads else (0, length)
        if is_open(length) and low <= -slide.before and at_least(high, slide.span - slide.before):
            own = np.array([slide.size])  # Every window is whole.
        else:
            own = ((low <= slide.places) & (slide.places < int(high))).sum(1)
        counts = np.multiply.outer(counts, own)
    total = builder.reduce(SUM, windows_of(x, slides, 0), [2])
    return carried_as(
        apply("div", total, builder.constant(counts.astype(x.dtype.numpy))), call[0].dtype
    )


@converts("LRN")
def _local_response_norm(call: Call) -> Node:
    x, size = widened(call[0]), call.attribute("size")
    if x.rank < 2 or size < 1:
        raise ShapeError(f"needs channels and a positive size, got {x.type} and {size}")
    if x.type.size == 0:
        call.ignore("alpha", "beta", "bias")
        return call[0]
    channels, rest = x.shape[1], math.prod(x.shape[2:])
    squares = reshape(apply("mul", x, x), (x.shape[0], 1, channels, rest))
    slides = [Slide(size, 1, 1, (size - 1) // 2, size // 2, channels), Slide(1, 1, 1, 0, 0, rest)]
    total = reshape(builder.reduce(SUM, windows_of(squares, slides, 0), [2]), x.shape)
    scaled = apply("mul", total, call.attribute("alpha", 1e-4) / size)
    base = apply("add", scaled, call.attribute("bias", 1.0))
    return carried_as(
        apply("div", x, apply("pow", base, call.attribute("beta", 0.75))), call[0].dtype
    )
