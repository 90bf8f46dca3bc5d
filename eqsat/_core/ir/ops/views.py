"""The ops that move elements to places which the shapes alone decide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eqsat._core.index.expressions import ZERO, Index, unravel, weighted
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import typical
from eqsat._core.ir.dtypes import Array, Shape, TensorType
from eqsat._core.ir.ops.base import Op, Perm, Ranges, Runs, listed, resized
from eqsat._core.ir.ranges import count_of, last_of
from eqsat._core.ir.requirements import broadcast_size, require_at_least, require_equal
from eqsat._core.support.errors import ShapeError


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
                f"got {listed(list(dict.fromkeys(operands)))}"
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
