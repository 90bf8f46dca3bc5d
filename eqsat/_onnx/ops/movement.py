"""ONNX's ops that only move data, and those that read shapes."""

import itertools
import math

import numpy as np

from eqsat._core.index.sizes import is_open, larger, smaller
from eqsat._core.ir import builder, ops
from eqsat._core.ir.builder import axes_of, axis_of, reshape, take_ranges, transpose
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import positions
from eqsat._core.ir.requirements import require_at_least, require_equal
from eqsat._core.support.errors import ShapeError
from eqsat._core.support.integers import ceil_div
from eqsat._onnx.ops.call import Call, converts, require_foldable

FARTHEST = 2**31 - 1  # A slice's bound at least so far out is past the end of any open axis.


@converts("Shape")
def _shape(call: Call) -> Node:
    shape = call[0].shape[call.attribute("start") : call.attribute("end")]
    return builder.sizes(shape, (len(shape),))


@converts("Size")
def _size(call: Call) -> Node:
    return builder.sizes([call[0].type.size], ())


@converts("Reshape")
def _reshape(call: Call) -> Node:
    x, asked = call[0], call.integers(1) or []
    shape = list(asked)
    if not call.attribute("allowzero", 0):
        shape = [x.shape[i] if n == 0 and i < x.rank else n for i, n in enumerate(shape)]
    others = math.prod(n for n in shape if n != -1)
    fits = is_open(others, x.type.size) or (others > 0 and x.type.size % others == 0)
    if shape.count(-1) == 1 and others != 0 and fits:
        shape[shape.index(-1)] = x.type.size // others
    return reshape(x, shape)


@converts("Flatten")
def _flatten(call: Call) -> Node:
    x, axis = call[0], call.attribute("axis", 1)
    axis = axis if axis == x.rank else axis_of(x.rank, axis)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(call: Call) -> Node:
    x, axes = call[0], call.integers(1, "axes")
    return builder.squeeze(
        x, [i for i, n in enumerate(x.shape) if not n - 1] if axes is None else axes
    )


@converts("Unsqueeze")
def _unsqueeze(call: Call) -> Node:
    return builder.unsqueeze(call[0], call.integers(1, "axes") or [])


@converts("Transpose")
def _transpose(call: Call) -> Node:
    return transpose(call[0], call.attribute("perm", range(call[0].rank)[::-1]))


@converts("Expand")
def _expand(call: Call) -> Node:
    return builder.broadcast(
        call[0], ops.broadcast_shape(call[0].shape, tuple(call.integers(1) or ()))
    )


@converts("Tile")
def _tile(call: Call) -> Node:
    x, repeats = call[0], call.integers(1) or []
    if len(repeats) != x.rank:
        raise ShapeError(f"needs a count for each axis of {x.type}, got {repeats}")
    return repeated(x, repeats, each_element=False)


def repeated(x: Node, repeats: list[int], each_element: bool) -> Node:
    """Repeats each axis as a whole, or each of its elements, by a broadcast between reshapes."""

    def interleaved(counts: list[int]) -> tuple[int, ...]:
        pairs = zip(*((x.shape, counts) if each_element else (counts, x.shape)), strict=True)
        return tuple(itertools.chain.from_iterable(pairs))

    wide = builder.broadcast(reshape(x, interleaved([1] * x.rank)), interleaved(repeats))
    return reshape(wide, (size * count for size, count in zip(x.shape, repeats, strict=True)))


@converts("Slice")
def _slice(call: Call) -> Node:
    x = call[0]
    starts, ends = call.integers(1, "starts") or [], call.integers(2, "ends") or []
    axes = call.integers(3, "axes") or list(range(len(starts)))
    steps = call.integers(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ShapeError(f"bad starts {starts}, ends {ends}, axes {axes} or steps {steps}")
    axes_of(x.rank, axes)
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis % x.rank] = _taken(x.shape[axis], start, end, int(step))
    return take_ranges(x, ranges)


def _taken(size: int, start: int, end: int, step: int) -> range:
    def clamped(at: int, low: int, high: int) -> int:
        if is_open(size) and not is_open(at) and abs(at) >= FARTHEST:
            return high if at > 0 else smaller(low, high)
        return smaller(larger(at + size if at < 0 else at, low), high)

    # Unlike Python, ONNX takes a backward slice that starts before the first element from it.
    high = size if step > 0 else size - 1
    first, stop = clamped(start, 0, high), clamped(end, 0 if step > 0 else -1, high)
    count = larger(ceil_div(stop - first, step), 0)
    return positions(first, count, 1 if count in (0, 1) else step)


@converts("Split")
def _split(call: Call) -> list[Node]:
    x = call[0]
    axis = axis_of(x.rank, call.attribute("axis", 0))
    size, count = x.shape[axis], call.attribute("num_outputs", call.output_count)
    sizes = call.integers(1, "split")
    if not sizes and count > 0:
        most = ceil_div(size, count)
        bounds = [*(smaller(most * part, size) for part in range(count)), size]
        sizes = [end - start for start, end in itertools.pairwise(bounds)]

    def fault() -> str:
        return f"cannot split {size!s} elements into {call.output_count} parts of {sizes}"

    if not sizes or len(sizes) != call.output_count:
        raise ShapeError(fault())
    for part in sizes:
        require_at_least(part, 0, fault)
    require_equal(sum(sizes), size, fault)
    starts = itertools.accumulate(sizes, initial=0)
    return [take_ranges(x, {axis: taken}) for taken in map(positions, starts, sizes)]


@converts("Concat")
def _concat(call: Call) -> Node:
    return builder.concat(call.operands, call.attribute("axis"))


@converts("Pad")
def _pad(call: Call) -> Node:
    x, pads = call[0], call.integers(1, "pads") or []
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    value = call.optional(2)
    if value is None or not value.type.size:
        value = builder.fill(call.attribute("value", 0), x.dtype)
    axes = call.integers(3) or list(range(x.rank))
    if len(pads) != 2 * len(axes_of(x.rank, axes)):
        raise ShapeError(f"needs two pads for each of {len(axes)} axes, got {pads}")
    for given, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        axis = given % x.rank
        size = x.shape[axis]
        left, (first, last) = (
            size + smaller(before, 0) + smaller(after, 0),
            (larger(n, 0) for n in (before, after)),
        )
        if size + before + after < 0 or (mode != "constant" and first + last > 0 >= left):
            raise ShapeError(f"cannot pad axis {axis} of {x.type} by {before} and {after}")
        if mode == "constant":
            x = _cropped(builder.pad(x, axis, first, last, value), axis, before, after)
        else:
            x = _cropped(x, axis, before, after)
            x = _padded_from_itself(x, axis, first, last, mode) if first + last > 0 else x
    return x


def _padded_from_itself(x: Node, axis: int, before: int, after: int, mode: str) -> Node:
    size = x.shape[axis]
    if not is_open(size) or (mode != "edge" and max(before, after) >= size):
        require_foldable(8 * int(size + before + after))
        return builder.gather(x, np.pad(np.arange(size), (before, after), mode), axis)  # type: ignore[call-overload]
    sides = {
        "edge": (positions(0, 1), positions(size - 1, 1)),
        "reflect": (positions(before, before, -1), positions(size - 2, after, -1)),
        "wrap": (positions(size - before, before), positions(0, after)),
    }
    first, last = (
        [builder.broadcast(take_ranges(x, {axis: taken}), ops.resized(x.shape, axis, n))]
        if n
        else []
        for taken, n in zip(sides[mode], (before, after), strict=True)
    )
    return builder.concat([*first, x, *last], axis)


def _cropped(x: Node, axis: int, before: int, after: int) -> Node:
    """Negative pads take elements away."""
    start, stop = larger(-before, 0), x.shape[axis] + smaller(after, 0)
    kept = larger(stop - start, 0)
    return x if kept == x.shape[axis] else take_ranges(x, {axis: positions(start, kept)})


def _image(call: Call) -> tuple[int, int, int, int, int]:
    x, block = call[0], call.attribute("blocksize")
    if x.rank != 4 or block < 1:
        raise ShapeError(f"needs 4 axes and a positive block size, got {x.type} and {block}")
    n, c, h, w = x.shape
    return n, c, h, w, block


@converts("DepthToSpace")
def _depth_to_space(call: Call) -> Node:
    n, c, h, w, block = _image(call)
    depth = c // block**2
    if call.choice("mode", "DCR", "CRD") == "DCR":
        blocks = transpose(reshape(call[0], (n, block, block, depth, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = transpose(reshape(call[0], (n, depth, block, block, h, w)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (n, depth, h * block, w * block))


@converts("SpaceToDepth")
def _space_to_depth(call: Call) -> Node:
    n, c, h, w, block = _image(call)
    blocks = reshape(call[0], (n, c, h // block, block, w // block, block))
    perm = (0, 3, 5, 1, 2, 4) if call.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, perm), (n, c * block**2, h // block, w // block))
