"""The ops that move elements to places which the data decides."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eqsat._core.index.sizes import is_open
from eqsat._core.ir.dtypes import Array, DType, TensorType
from eqsat._core.ir.ops.base import Op, resized
from eqsat._core.ir.reductions import Reduction
from eqsat._core.ir.requirements import require_at_least, require_equal
from eqsat._core.support.errors import ShapeError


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
