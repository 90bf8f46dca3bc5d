"""Matrix products, which are left to a library that reads and writes strided matrices."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from eqsat._core.index.expressions import strides as dense_strides
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import magnitude
from eqsat._core.ir.dtypes import Shape
from eqsat._core.plan.kernel import Buffer


class MatrixView(NamedTuple):
    """A stack of matrices somewhere in a buffer. Strides count elements."""

    buffer: Buffer
    start: int
    shape: Shape
    strides: tuple[int, ...]

    @staticmethod
    def dense(buffer: Buffer, shape: Shape) -> MatrixView:
        return MatrixView(buffer, 0, shape, tuple(dense_strides(shape)))

    @property
    def is_whole(self) -> bool:
        return self == MatrixView.dense(self.buffer, self.shape) and self.bytes == self.buffer.bytes

    @property
    def bytes(self) -> int:
        distinct = (n for n, stride in zip(self.shape, self.strides, strict=True) if stride != 0)
        return math.prod(distinct) * self.buffer.dtype.itemsize

    def transposed(self, transpose: bool) -> MatrixView:
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides) if transpose else self

    @property
    def lines(self) -> Lines | None:
        """BLAS needs each row or each column to be contiguous, and the next to start after it."""
        for transpose in False, True:
            matrix = self.transposed(transpose)
            (count, length), (pitch, step) = matrix.shape[-2:], matrix.strides[-2:]
            if (step == 1 or length == 1) and (at_least(pitch, length) or count == 1):
                return Lines(transpose, length if less(count, 2) else pitch)
        return None


class Lines(NamedTuple):
    are_columns: bool
    pitch: int


class Batch(NamedTuple):
    """One leading axis of a product, with the strides of both operands and of the result."""

    size: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Gemm:
    """The result has the type of the operands, or float32 where those have 16 bits."""

    a: MatrixView
    b: MatrixView
    result: MatrixView

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys((self.a.buffer, self.b.buffer)))

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.result.buffer,)

    @property
    def tensors(self) -> tuple[MatrixView, ...]:
        return self.a, self.b, self.result

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.result.shape) * self.a.shape[-1]

    @cached_property
    def batches(self) -> list[Batch]:
        """The leading axes, joined where strides allow, and the longest last.

        One library call takes the last. The others need a call for each position.
        """
        joined: list[Batch] = []
        for axis, size in enumerate(self.result.shape[:-2]):
            strides = tuple(0 if less(x.shape[axis], 2) else x.strides[axis] for x in self.tensors)
            if less(size, 2):
                continue
            if joined and joined[-1].strides == tuple(size * s for s in strides):
                joined[-1] = Batch(joined[-1].size * size, strides)
            else:
                joined.append(Batch(size, strides))
        return sorted(joined, key=lambda batch: magnitude(batch.size)) or [Batch(1, (0, 0, 0))]

    @property
    def calls(self) -> int:
        return math.prod(batch.size for batch in self.batches[:-1])

    def starts(self) -> list[tuple[int, ...]]:
        """For each call, where it starts in both operands and in the result."""
        offsets = ([[i * s for s in strides] for i in range(n)] for n, strides in self.batches[:-1])
        first = [x.start for x in self.tensors]
        return [tuple(map(sum, zip(first, *at, strict=True))) for at in itertools.product(*offsets)]

    def with_tall_operand(self) -> Gemm:
        """One matrix for a whole stack is a single product, which libraries run far better."""
        a, b, result = self.tensors
        (size, strides), rows = self.batches[-1], a.shape[-2]
        pitches = [
            s if less(rows, 2) else x.strides[-2]
            for x, s in zip(self.tensors, strides, strict=True)
        ]
        if self.calls != 1 or size == 1 or strides != (rows * pitches[0], 0, rows * pitches[2]):
            return self
        tall = Gemm(
            MatrixView(a.buffer, a.start, (size * rows, a.shape[-1]), (pitches[0], a.strides[-1])),
            MatrixView(b.buffer, b.start, b.shape[-2:], b.strides[-2:]),
            MatrixView(result.buffer, result.start, (size * rows, b.shape[-1]), (pitches[2], 1)),
        )
        return tall if tall.a.lines else self
