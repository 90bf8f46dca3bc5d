"""The ops that merge many elements into each result."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from eqsat._core.index.proofs import at_least
from eqsat._core.ir.convolution import Window, convolved, scattered
from eqsat._core.ir.dtypes import Array, Shape, TensorType
from eqsat._core.ir.functions import NUMBERS
from eqsat._core.ir.ops.base import Axes, Op, broadcast_shape
from eqsat._core.ir.reductions import Reduction
from eqsat._core.ir.requirements import require_equal
from eqsat._core.support.errors import ShapeError

THIN_SIDE, THIN_DEPTH = 4, 8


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

    def is_narrow(self, a: Shape, b: Shape) -> bool:
        """Whether it has so few columns, or so little depth, that a kernel might beat BLAS."""
        _, depth, columns = self.sides(a, b)
        return at_least(THIN_SIDE, columns) or at_least(THIN_DEPTH, depth)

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
