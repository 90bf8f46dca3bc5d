"""The primitive ops. Each holds its attributes, its type rule and its NumPy meaning.

Nothing is implicit here: operands of an elementwise op have one shape, a broadcast keeps the rank,
a reduction keeps its axes at size 1, and axes are sorted and non-negative. `builder` adds the rest.
Sizes may be open (`index/sizes.py`), but only an op whose sizes are known can be evaluated.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from eqsat._core.index.expressions import ZERO, Index, unravel, weighted
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open, typical
from eqsat._core.ir.convolution import Window, convolved, scattered
from eqsat._core.ir.dtypes import Array, DType, Number, Shape, TensorType, convert
from eqsat._core.ir.foreign import run_model
from eqsat._core.ir.functions import FUNCTIONS, NUMBERS, Function
from eqsat._core.ir.ranges import count_of, last_of
from eqsat._core.ir.reductions import Reduction
from eqsat._core.ir.requirements import broadcast_size, require_at_least, require_equal
from eqsat._core.support.errors import NotConstantError, NotModelledError, ShapeError
from eqsat._core.support.storage import in_chunks

Axes: TypeAlias = tuple[int, ...]
Perm: TypeAlias = tuple[int, ...]
Ranges: TypeAlias = tuple[range, ...]
Runs: TypeAlias = tuple[tuple[int, int], ...]

THIN_SIDE, THIN_DEPTH = 4, 8


@dataclass(frozen=True, eq=False)
class Op(ABC):
    ARITIES: ClassVar[tuple[int, ...]] = (1,)  # As an e-node.

    @abstractmethod
    def infer(self, *operands: TensorType) -> TensorType:
        """The type of the result, or a `ShapeError`."""

    @abstractmethod
    def evaluate(self, *operands: Array) -> Array:
        """The result. Floats may come in a wider type than they are declared in."""

    def __str__(self) -> str:
        attributes = ", ".join(str(getattr(self, field.name)) for field in fields(self))
        return type(self).__name__.lower() + (f"<{attributes}>" if attributes else "")


def _listed(types: Sequence[TensorType]) -> str:
    return " and ".join(map(str, types))


@dataclass(frozen=True)
class Input(Op):
    ARITIES = (0,)
    name: str
    type: TensorType
    is_masked: bool = False  # It stands for a value of a larger graph, into which a mask flows.

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *operands: Array) -> Array:
        raise NotConstantError(self.name)

    def __str__(self) -> str:
        return f"input<{self.name!r}>"


def holds_mask(values: Array) -> bool:
    """Masks are -10000, -65504, -1e9, the lowest float32, or -inf."""
    dtype = DType.of(values)
    return dtype.is_float and bool(np.any(convert(values, dtype.compute) <= -9900))


@dataclass(frozen=True, eq=False)
class Constant(Op):
    ARITIES = (0,)
    value: Array

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.of(self.value), self.value.shape)

    def evaluate(self, *operands: Array) -> Array:
        return self.value

    @cached_property
    def sole_value(self) -> Number | None:
        """Weights differ within their first few values, so the rest of them is never read."""
        bits = self.value.view(f"u{self.value.itemsize}")
        parts = itertools.chain([bits.flat[:16]], in_chunks(bits))
        if not bits.size or any((part != bits.flat[0]).any() for part in parts):
            return None
        return Number(DType.of(self.value), bits.flat[0].tobytes())

    @cached_property
    def holds_mask(self) -> bool:
        return any(map(holds_mask, in_chunks(self.value)))

    def __str__(self) -> str:
        return f"constant<{self.value.tolist() if self.value.size <= 8 else '...'}>"


@dataclass(frozen=True)
class Fill(Op):
    """One value everywhere. Kernels take it as an immediate."""

    ARITIES = (0,)
    value: Number
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.value.dtype, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(self.value.array, self.shape)

    def __str__(self) -> str:
        return f"fill<{self.value}>"


@dataclass(frozen=True)
class Iota(Op):
    """Each element's own flat position."""

    ARITIES = (0,)
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.I64, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.arange(math.prod(self.shape), dtype=np.int64).reshape(self.shape)


@dataclass(frozen=True)
class Sizes(Op):
    """A few integers that open dimensions decide, such as a tensor's shape."""

    ARITIES = (0,)
    values: tuple[int, ...]  # In row-major order.
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *operands: Array) -> Array:
        known = np.array(list(map(int, self.values)), np.int64)
        return convert(known, self.type.dtype).reshape(self.type.shape)

    def __str__(self) -> str:
        return f"sizes<{', '.join(map(str, self.values))}>"


@dataclass(frozen=True)
class Map(Op):
    """A row of `FUNCTIONS`, applied element by element."""

    ARITIES = (1, 2, 3)
    name: str

    @property
    def function(self) -> Function:
        return FUNCTIONS[self.name]

    def result_dtype(self, last_operand: DType) -> DType:
        return DType.BOOL if self.function.is_predicate else last_operand

    def infer(self, *operands: TensorType) -> TensorType:
        arity = self.function.arity
        if len(operands) != arity:
            raise ShapeError(f"{self} takes {arity} operands, got {len(operands)}")
        last = operands[-1]
        expected = [last] * arity
        if self.name == "where":
            expected[0] = TensorType(DType.BOOL, last.shape)
        if list(operands) != expected:
            raise ShapeError(f"{self} needs {_listed(expected)}, got {_listed(operands)}")
        if last.dtype not in self.function.accepts:
            raise ShapeError(f"{self} is not defined on {last.dtype}")
        return TensorType(self.result_dtype(last.dtype), last.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(self.function.reference(*operands))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Cast(Op):
    """A conversion. An implicit one is ours, not the user's, so fusion may skip its rounding."""

    dtype: DType
    implicit: bool = False

    def result_dtype(self, last_operand: DType) -> DType:
        return self.dtype

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return x if self.implicit else convert(x, self.dtype)

    def __str__(self) -> str:
        return f"{'as' if self.implicit else 'cast'}<{self.dtype}>"


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands

        def fault() -> str:
            return f"cannot reshape {x} to {list(self.shape)}"

        for size in self.shape:
            require_at_least(size, 0, fault)
        require_equal(math.prod(self.shape), x.size, fault)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Op):
    perm: Perm

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        is_permutation = sorted(self.perm) == list(range(len(x.shape)))
        if not is_permutation:
            raise ShapeError(f"{list(self.perm)} is not a permutation of the axes of {x}")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.perm))

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.perm)

    def source(self, at: Sequence[Index], shape: Shape) -> list[Index]:
        return [at[axis] for axis in self.inverse.perm]

    @property
    def inverse(self) -> Transpose:
        return Transpose(tuple(self.perm.index(axis) for axis in range(len(self.perm))))


@dataclass(frozen=True)
class Roll(Op):
    """Rotates an axis so that it starts at element `shift`."""

    axis: int
    shift: int

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]

    def evaluate(self, *operands: Array) -> Array:
        return np.roll(operands[0], -self.shift, self.axis)

    def source(self, at: Sequence[Index], shape: Shape) -> list[Index]:
        rolled = (at[self.axis] + self.shift) % shape[self.axis]
        return [*at[: self.axis], rolled, *at[self.axis + 1 :]]

    @property
    def inverse(self) -> Roll:
        return Roll(self.axis, -self.shift)


@dataclass(frozen=True)
class Broadcast(Op):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands

        def fault() -> str:
            return f"cannot broadcast {x} to {list(self.shape)}"

        if len(x.shape) != len(self.shape):
            raise ShapeError(fault())
        for old, new in zip(x.shape, self.shape, strict=True):
            require_at_least(new, 0, fault)
            require_equal(broadcast_size(old, new, fault), new, fault)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], self.shape)

    def source(self, at: Sequence[Index], shape: Shape) -> list[Index]:
        return [ZERO if size == 1 else i for i, size in zip(at, shape, strict=True)]


@dataclass(frozen=True)
class Slice(Op):
    """Takes the positions of one range on each axis."""

    ranges: Ranges

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        if len(self.ranges) != len(x.shape) or not all(map(_is_inside, self.ranges, x.shape)):
            raise ShapeError(f"{self} reaches outside {x}")
        return TensorType(x.dtype, tuple(map(count_of, self.ranges)))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0][tuple(map(as_slice, self.ranges))])

    def source(self, at: Sequence[Index], shape: Shape) -> list[Index]:
        return [i * taken.step + taken.start for i, taken in zip(at, self.ranges, strict=True)]

    def __str__(self) -> str:
        return f"slice<{', '.join(f'{r.start}:{r.stop}:{r.step}' for r in self.ranges)}>"


def _is_inside(taken: range, size: int) -> bool:
    if count_of(taken) == 0:
        return True
    low, high = (taken.start, last_of(taken))[:: 1 if taken.step > 0 else -1]
    return low >= 0 and high < size


def as_slice(positions: range) -> slice:
    """The slice that takes `positions`, where a stop below 0 must not count from the end."""
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


@dataclass(frozen=True)
class Strided(Op):
    """Reads the flat operand from `start`, in nested runs of a count and a stride each.

    Most chains of views are one of these. Its runs may repeat elements, and may overlap.
    """

    start: int
    runs: Runs  # The outermost first.
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        size, ends = math.prod(self.shape), [self.start, self.start]
        for count, stride in self.runs:
            ends[at_least(stride, 0) or not stride <= 0] += (count - 1) * stride

        def fault() -> str:
            return f"{self} reaches outside {x}"

        require_equal(size, math.prod(count for count, _ in self.runs), fault)
        # Only our own arithmetic makes such a view, so this merely checks that arithmetic.
        if size == 0 or (
            typical(size) and not 0 <= typical(ends[0]) <= typical(ends[1]) < typical(x.size)
        ):
            raise ShapeError(fault())
        return TensorType(x.dtype, self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0].reshape(-1)[self.positions()])

    def positions(self) -> Array:
        places = np.asarray(self.start)
        for count, stride in self.runs:
            places = np.add.outer(places, np.arange(count) * stride)
        return places.reshape(self.shape)

    def flat_source(self, at: Index) -> Index:
        digits = unravel(at, tuple(count for count, _ in self.runs))
        return weighted(zip(digits, (stride for _, stride in self.runs), strict=True), self.start)


@dataclass(frozen=True)
class Concat(Op):
    """Joins any number of operands in a graph, and two in the e-graph."""

    ARITIES = (2,)
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        if not 0 <= self.axis < len(operands[0].shape):
            raise ShapeError(f"{operands[0]} has no axis {self.axis}")

        def fault() -> str:
            return (
                f"concat on axis {self.axis} needs the other axes and the types to agree, "
                f"got {_listed(list(dict.fromkeys(operands)))}"
            )

        if len({(x.dtype, len(x.shape)) for x in operands}) != 1:
            raise ShapeError(fault())
        first, *others = dict.fromkeys(resized(x.shape, self.axis, 0) for x in operands)
        for a, b in (pair for other in others for pair in zip(first, other, strict=True)):
            require_equal(a, b, fault)
        size = sum(x.shape[self.axis] for x in operands)
        return TensorType(operands[0].dtype, resized(operands[0].shape, self.axis, size))

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@dataclass(frozen=True)
class Gather(Op):
    """Picks along an axis at the positions in a second tensor. Negative ones count from the end."""

    ARITIES = (2,)
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        x, positions = operands
        _require_positions(positions)
        if x.shape[self.axis] == 0 and positions.size:
            raise ShapeError(f"cannot gather from the empty {x}")
        shape = (*x.shape[: self.axis], *positions.shape, *x.shape[self.axis + 1 :])
        return TensorType(x.dtype, shape)

    def evaluate(self, *operands: Array) -> Array:
        x, positions = operands
        check_positions(positions, x.shape[self.axis])
        return np.asarray(np.take(x, positions, self.axis))


@dataclass(frozen=True)
class GatherAlong(Op):
    """Like a gather, but each element has a position of its own, as in `np.take_along_axis`."""

    ARITIES = (2,)
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        x, positions = operands
        _require_positions(positions)

        def fault() -> str:
            return f"the indices {positions} do not fit {x} along axis {self.axis}"

        if not 0 <= self.axis < len(x.shape) == len(positions.shape):
            raise ShapeError(fault())
        for a, b in zip(*(resized(t.shape, self.axis, 0) for t in operands), strict=True):
            require_equal(a, b, fault)
        if x.shape[self.axis] == 0 and positions.size:
            raise ShapeError(f"cannot gather from the empty {x}")
        return TensorType(x.dtype, positions.shape)

    def evaluate(self, *operands: Array) -> Array:
        x, positions = operands
        check_positions(positions, x.shape[self.axis])
        return np.take_along_axis(x, positions, self.axis)


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of `x` in which `x[i, positions[i, j, k], k]` takes `updates[i, j, k]`, in order of j.

    An update replaces what is there or, with a `kind`, merges with it. The positions broadcast
    along i and k. Negative ones count from the end, and those outside the axis are dropped.
    """

    ARITIES = (3,)
    kind: Reduction | None

    def infer(self, *operands: TensorType) -> TensorType:
        x, positions, updates = operands
        _require_positions(positions)
        if self.kind and (self.kind.finds_position or x.dtype not in self.kind.accepts):
            raise ShapeError(f"{self} is not defined on {x.dtype}")
        fits = x.dtype is updates.dtype and {len(t.shape) for t in operands} == {3}
        if not (
            fits
            and resized(x.shape, 1, positions.shape[1]) == updates.shape
            and all(
                n in (1, whole) for n, whole in zip(positions.shape, updates.shape, strict=True)
            )
        ):
            raise ShapeError(f"cannot scatter {updates} into {x} at {positions}")
        return x

    def evaluate(self, *operands: Array) -> Array:
        x, positions, updates = operands
        size, positions = x.shape[1], np.broadcast_to(positions, updates.shape)
        i, j, k = np.nonzero((-size <= positions) & (positions < size))
        result, places = np.array(x), (i, positions[i, j, k], k)
        if self.kind:
            self.kind.ufunc.at(result, places, updates[i, j, k])
        else:
            result[places] = updates[i, j, k]
        return result

    def __str__(self) -> str:
        return f"scatter<{self.kind}>" if self.kind else "scatter"


@dataclass(frozen=True)
class Sort(Op):
    """The first `count` values of each row in sorted order, or their positions.

    A row is the last axis. NaN is the largest, and equal values keep their order.
    """

    count: int
    descending: bool
    finds_position: bool

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands

        def fault() -> str:
            return f"cannot take the first {self.count} of each row of {x}"

        if not x.shape:
            raise ShapeError(fault())
        require_at_least(self.count, 0, fault)
        require_at_least(x.shape[-1], self.count, fault)
        return TensorType(
            DType.I64 if self.finds_position else x.dtype, (*x.shape[:-1], self.count)
        )

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        order = order[..., : self.count].astype(np.int64)
        return order if self.finds_position else np.take_along_axis(x, order, -1)

    def __str__(self) -> str:
        name = "argsort" if self.finds_position else "sort"
        return f"{name}<{self.count}{', descending' * self.descending}>"


def _require_positions(positions: TensorType) -> None:
    if positions.dtype not in (DType.I32, DType.I64):
        raise ShapeError(f"indices must be i32 or i64, got {positions}")


def check_positions(positions: Array, size: int) -> None:
    if is_open(size):
        for position in map(int, (positions.min(), positions.max()) if positions.size else ()):
            fault = f"the gather index {position} is outside an axis of size {size!s}"
            require_at_least(size, max(position + 1, -position), fault.__str__)
        return
    outside = positions[(positions < -size) | (positions >= size)]
    if outside.size:
        raise ShapeError(f"the gather index {outside[0]} is outside an axis of size {size}")


@dataclass(frozen=True)
class Reduce(Op):
    kind: Reduction
    axes: Axes

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        in_order = list(self.axes) == [axis for axis in range(len(x.shape)) if axis in self.axes]
        if not in_order:
            raise ShapeError(f"{list(self.axes)} are not axes of {x}, in order")
        if x.dtype not in self.kind.accepts:
            raise ShapeError(f"{self.kind} is not defined on {x.dtype}")
        undefined = self.kind.finds_position and not self.length(x.shape)
        if undefined:
            raise ShapeError(f"{self.kind} needs at least one value, got {x}")
        return TensorType(self.kind.result_dtype(x.dtype), self.result_shape(x.shape))

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        last = np.moveaxis(x, self.axes, range(x.ndim - len(self.axes), x.ndim))
        shape = self.result_shape(x.shape)
        rows = last.reshape(math.prod(shape), self.length(x.shape))
        return self.kind.along_rows(rows).reshape(shape)

    def length(self, shape: Shape) -> int:
        """How many values go into each result."""
        return math.prod(shape[axis] for axis in self.axes)

    def result_shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))

    def __str__(self) -> str:
        return f"{self.kind}<{', '.join(map(str, self.axes))}>"


@dataclass(frozen=True)
class Scan(Op):
    """A running reduction: each element merged with all those before it on an axis."""

    kind: Reduction
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        if not 0 <= self.axis < len(x.shape):
            raise ShapeError(f"{x} has no axis {self.axis}")
        if self.kind.finds_position or x.dtype not in self.kind.accepts:
            raise ShapeError(f"a running {self.kind} is not defined on {x.dtype}")
        return x

    def evaluate(self, *operands: Array) -> Array:
        return self.kind.running(operands[0], self.axis)

    def __str__(self) -> str:
        return f"running_{self.kind}<{self.axis}>"


@dataclass(frozen=True)
class MatMul(Op):
    """A product of matrices of equal rank, whose leading axes broadcast.

    An operand that is *transposed* is read with its last two axes swapped. A product that *widens*
    gives the float32 sums of 16-bit operands as they are, to which a bias can be added.
    """

    ARITIES = (2,)
    transpose_a: bool = False
    transpose_b: bool = False
    widens: bool = False

    def infer(self, *operands: TensorType) -> TensorType:
        a, b = operands
        fits = len(a.shape) == len(b.shape) >= 2 and a.dtype == b.dtype in NUMBERS
        if not fits:
            raise ShapeError(f"cannot multiply {a} by {b}")
        m, k = a.shape[-2:][:: -1 if self.transpose_a else 1]
        depth, n = b.shape[-2:][:: -1 if self.transpose_b else 1]
        require_equal(k, depth, lambda: f"cannot multiply {a} by {b}")
        dtype = a.dtype.compute if self.widens else a.dtype
        return TensorType(dtype, (*broadcast_shape(a.shape[:-2], b.shape[:-2]), m, n))

    def evaluate(self, *operands: Array) -> Array:
        a, b = self.transposed(*operands)
        return np.asarray(a @ b)

    def sides(self, a: Shape, b: Shape) -> tuple[int, int, int]:
        """The rows, the depth and the columns."""
        return a[-2 + self.transpose_a], a[-1 - self.transpose_a], b[-1 - self.transpose_b]

    def is_thin(self, a: Shape, b: Shape) -> bool:
        """Whether it does so little for each value that it moves that a kernel might beat BLAS."""
        m, k, n = self.sides(a, b)
        return at_least(THIN_SIDE, m) or at_least(THIN_SIDE, n) or at_least(THIN_DEPTH, k)

    def transposed(self, a: Array, b: Array) -> tuple[Array, Array]:
        return a.mT if self.transpose_a else a, b.mT if self.transpose_b else b

    def __str__(self) -> str:
        flags = {"a.T": self.transpose_a, "b.T": self.transpose_b, "widens": self.widens}
        named = ", ".join(name for name, is_set in flags.items() if is_set)
        return f"matmul<{named}>" if named else "matmul"


@dataclass(frozen=True)
class Convolution(Op):
    """Of an image, by filters, plus a bias. It stays whole only in a model that is written back."""

    ARITIES = (3,)
    window: Window
    groups: int
    positions: Shape  # The result's sizes after its channels.
    is_transposed: bool = False

    def infer(self, *operands: TensorType) -> TensorType:
        x, w, bias = operands
        fits = x.dtype.is_float and x.dtype is w.dtype is bias.dtype
        if fits and len(x.shape) == len(w.shape) == len(self.positions) + 2:
            own, other = w.shape[0], w.shape[1] * self.groups
            read, made = (own, other) if self.is_transposed else (other, own)
            if (x.shape[1], bias.shape, own % self.groups) == (read, (made,), 0):
                return TensorType(x.dtype, (x.shape[0], made, *self.positions))
        raise ShapeError(f"cannot convolve {x} with {w} and {bias} in {self.groups} groups")

    def evaluate(self, *operands: Array) -> Array:
        x, w, bias = operands
        slide = scattered if self.is_transposed else convolved
        y = slide(x, w, self.window, self.groups, self.positions)
        return np.asarray(y + bias.reshape(-1, *(1 for _ in self.positions)))

    def __str__(self) -> str:
        return "conv_transpose" if self.is_transposed else "conv"


@dataclass(frozen=True, eq=False)
class Rowwise(Op):
    """An op that stays whole, such as a softmax, but is known to treat each row by itself.

    A row is the last axis, and becomes `width` long. With no width, the op is elementwise.
    """

    name: str
    width: int | None
    is_bounded: bool = False  # Its result is moderate, whatever its operand.
    origin: Any = None
    reference: Callable[[Array], Array] | None = None

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        if self.width is not None and not x.shape:
            raise ShapeError(f"{self} needs an axis, got {x}")
        return x if self.width is None else TensorType(x.dtype, (*x.shape[:-1], self.width))

    def evaluate(self, *operands: Array) -> Array:
        if self.reference is None:
            raise NotModelledError(f"the value depends on {self}, but must be a constant")
        return self.reference(*operands)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """What we do not model. No two are equal, and no rule looks inside."""

    ARITIES = (0, 1, 2)
    name: str
    type: TensorType
    origin: Any = None
    output: int | None = None  # It picks that result of its one operand, which has several.

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *operands: Array) -> Array:
        raise NotModelledError(f"the value depends on {self}, but must be a constant")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Foreign(Op):
    """One result of an ONNX model that onnxruntime runs, whose inputs are the operands.

    The ops for the results of one run share their `model`, which is the bytes of its file.
    """

    ARITIES = (0, 1, 2)
    name: str
    model: Array
    takes: tuple[DType, ...]
    results: tuple[TensorType, ...]
    output: int

    def infer(self, *operands: TensorType) -> TensorType:
        return self.results[self.output]

    def evaluate(self, *operands: Array) -> Array:
        return self.all_results(*operands)[self.output]

    def all_results(self, *operands: Array) -> list[Array]:
        given = [convert(x, dtype) for x, dtype in zip(operands, self.takes, strict=True)]
        return run_model(self.name, self.model, given, self.results)

    def __str__(self) -> str:
        return f"onnxruntime<{self.name!r}>"


def varies(op: Op) -> bool:
    """Whether its result is unknown before a call, even if its operands and shape are known."""
    return isinstance(op, Input | Opaque | Foreign | Rowwise | Sizes)


def reads_nothing(op: Op, operands: Sequence[TensorType], result: TensorType) -> bool:
    """Whether an op has operands, and yet at no size does its result depend on their elements."""
    return bool(operands) and (
        result.size == 0 or (operands[0].size == 0 and isinstance(op, Reduce | MatMul))
    )


def broadcast_shape(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, without its limits on rank and size."""

    def fault() -> str:
        return f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}"

    rank = max(map(len, shapes))
    result = (1,) * rank
    for shape in dict.fromkeys(shapes):
        sizes = zip(result, (1,) * (rank - len(shape)) + shape, strict=True)
        result = tuple([broadcast_size(a, b, fault) for a, b in sizes])
    return result


Elementwise: TypeAlias = Map | Cast
Permutation: TypeAlias = Transpose | Roll
View: TypeAlias = Transpose | Roll | Broadcast | Slice | Strided
Movement: TypeAlias = View | Reshape | Concat | Gather | GatherAlong
LibraryOp: TypeAlias = Scatter | Sort | Foreign  # No kernel computes these.

OPS: tuple[type[Op], ...] = tuple(Op.__subclasses__())
