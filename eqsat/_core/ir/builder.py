"""Builds graph nodes with NumPy's conveniences: broadcasting, negative axes, plain numbers."""

from collections.abc import Iterable, Sequence

import numpy as np

from eqsat._core.index.sizes import Size, is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, Number, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import sliced, whole_axis
from eqsat._core.ir.reductions import Reduction
from eqsat._core.ir.requirements import require_equal
from eqsat._core.support.errors import ShapeError

# Every operand of a concat is a pointer in its kernel's parameters, which CUDA limits to 4 KB.
_MAX_CONCAT_OPERANDS = 32


def node(op: ops.Op, *operands: Node) -> Node:
    """Applies a primitive. A result that reads no element is a fill, so kernels never meet one."""
    types = [operand.type for operand in operands]
    result = op.infer(*types)
    if ops.reads_nothing(op, types, result):
        start = op.kind.start(result.dtype) if isinstance(op, ops.Reduce) else 0
        return fill(start, result.dtype, result.shape)
    if isinstance(op, ops.Scan) and result.shape[op.axis] == 1:
        return operands[0]
    return Node(op, operands, result)


def placeholder(name: str, dtype: DType, shape: Shape) -> Node:
    return node(ops.Input(name, TensorType(dtype, shape)))


def fill(value: float | Array, dtype: DType, shape: Shape = ()) -> Node:
    if isinstance(value, Size):
        size = sizes([value], (), DType.I64)
        return broadcast(size if dtype is DType.I64 else cast(size, dtype), shape)
    return node(ops.Fill(Number.of(value, dtype), shape))


def sizes(values: Sequence[int], shape: Shape, dtype: DType = DType.I64) -> Node:
    """A constant, unless some of the values are open."""
    op = ops.Sizes(tuple(values), TensorType(dtype, shape))
    return node(op) if is_open(*values) else constant(op.evaluate())


def constant(value: Array) -> Node:
    if value.size > 1:
        return node(ops.Constant(value))
    return fill(value.reshape(()) if value.size else 0, DType.of(value), value.shape)


def apply(name: str, *operands: Node | float) -> Node:
    """An elementwise function. A plain number takes the type of the last tensor."""
    values = operands[1:] if name == "where" else operands
    dtype = [x.dtype for x in values if isinstance(x, Node)][-1]
    tensors = [x if isinstance(x, Node) else fill(x, dtype) for x in operands]
    shape = ops.broadcast_shape(*(x.shape for x in tensors))
    return node(ops.Map(name), *(broadcast(x, shape) for x in tensors))


def cast(x: Node, dtype: DType) -> Node:
    return node(ops.Cast(dtype), x)


def carried_as(x: Node, dtype: DType) -> Node:
    """A change of float precision that the user did not write."""
    return x if x.dtype is dtype else node(ops.Cast(dtype, implicit=True), x)


def widened(x: Node) -> Node:
    return carried_as(x, x.dtype.compute)


def reshape(x: Node, shape: Iterable[int]) -> Node:
    return node(ops.Reshape(tuple(shape)), x)


def transpose(x: Node, perm: Iterable[int]) -> Node:
    return node(ops.Transpose(tuple(axis_of(x.rank, axis) for axis in perm)), x)


def broadcast(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    wide = node(ops.Broadcast(shape), _with_rank(x, len(shape)))
    return node(ops.Fill(x.op.value, shape)) if isinstance(x.op, ops.Fill) else wide


def take_ranges(x: Node, ranges: dict[int, range]) -> Node:
    """Slices the axes in `ranges`, and takes the others whole."""
    taken = (ranges.get(axis, whole_axis(size)) for axis, size in enumerate(x.shape))
    return node(ops.Slice(tuple(taken)), x)


def flip(x: Node, axis: int) -> Node:
    return take_ranges(x, {axis: sliced(x.shape[axis], None, None, -1)})


def concat(parts: Sequence[Node], axis: int) -> Node:
    op = ops.Concat(axis_of(parts[0].rank, axis))
    most = _MAX_CONCAT_OPERANDS
    if len(parts) > most:
        return concat([concat(parts[i : i + most], axis) for i in range(0, len(parts), most)], axis)
    return node(op, *parts) if len(parts) > 1 else parts[0]


def pad(x: Node, axis: int, before: int, after: int, value: Node) -> Node:
    first, last = (broadcast(value, ops.resized(x.shape, axis, n)) for n in (before, after))
    return concat([first] * (before != 0) + [x] + [last] * (after != 0), axis)


def roll(x: Node, axis: int, steps: int) -> Node:
    axis = axis_of(x.rank, axis)
    if is_open(x.shape[axis]):
        bool(abs(steps) < x.shape[axis])  # Once that is known, the remainder below is a polynomial.
    shift = -steps % max(x.shape[axis], 1)
    return node(ops.Roll(axis, shift), x) if shift else x


def repeat(x: Node, axis: int, times: int) -> Node:
    """Each element, so many times in a row."""
    spaced = unsqueeze(x, [axis + 1])
    wide = broadcast(spaced, ops.resized(spaced.shape, axis + 1, times))
    return reshape(wide, ops.resized(x.shape, axis, x.shape[axis] * times))


def gather(x: Node, positions: Node | Array, axis: int) -> Node:
    if isinstance(positions, np.ndarray):
        positions = constant(positions.astype(np.int64))
    return node(ops.Gather(axis_of(x.rank, axis)), x, positions)


def reduce(kind: Reduction, x: Node, axes: Iterable[int] = (), keepdims: bool = False) -> Node:
    """Reduces `axes`, or all of them if none is named."""
    axes = axes_of(x.rank, axes) or tuple(range(x.rank))
    reduced = node(ops.Reduce(kind, axes), x)
    return reduced if keepdims else squeeze(reduced, axes)


def scan(
    kind: Reduction, x: Node, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Node:
    """An `exclusive` scan leaves each element's own value out, and so starts with the identity."""
    axis = axis_of(x.rank, axis)
    if reverse:
        return flip(scan(kind, flip(x, axis), axis, exclusive=exclusive), axis)
    if exclusive and x.shape[axis] != 0:
        earlier = take_ranges(x, {axis: whole_axis(x.shape[axis] - 1)})
        x = pad(earlier, axis, 1, 0, fill(kind.start(x.dtype), x.dtype))
    return node(ops.Scan(kind, axis), x)


def foreign(
    name: str, model: Array, operands: Sequence[Node], results: Sequence[TensorType]
) -> list[Node]:
    """The results of an ONNX model, given as the bytes of its file, that onnxruntime runs."""
    takes = tuple(x.dtype for x in operands)
    each = (ops.Foreign(name, model, takes, tuple(results), i) for i in range(len(results)))
    return [node(op, *operands) for op in each]


def squeeze(x: Node, axes: Iterable[int]) -> Node:
    axes = axes_of(x.rank, axes)
    for axis in axes:
        require_equal(
            x.shape[axis],
            1,
            lambda: f"can only squeeze axes of size 1, got axes {list(axes)} of {x.type}",
        )
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


def unsqueeze(x: Node, axes: Sequence[int]) -> Node:
    rank = x.rank + len(axes)
    new, old = axes_of(rank, axes), iter(x.shape)
    return reshape(x, [1 if axis in new else next(old) for axis in range(rank)])


def matmul(a: Node, b: Node, widens: bool = False) -> Node:
    """With `widens`, 16-bit floats give a float32 result."""
    if not (a.rank and b.rank):
        raise ShapeError(f"cannot multiply {a.type} by {b.type}: both need at least one axis")
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1]), widens), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b, widens), [-2])
    rank = max(a.rank, b.rank)
    op = ops.MatMul(widens=widens and a.dtype.is_half)
    return node(op, _with_rank(a, rank), _with_rank(b, rank))


def axis_of(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(rank: int, axes: Iterable[int]) -> ops.Axes:
    given = list(axes)
    found = sorted({axis_of(rank, axis) for axis in given})
    if len(found) != len(given):
        raise ShapeError(f"the axes {given} name an axis twice")
    return tuple(found)


def _with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (1,) * (rank - x.rank) + x.shape) if x.rank < rank else x
