"""The ops that work on each element by itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, TensorType, convert
from eqsat._core.ir.functions import FUNCTIONS, Function
from eqsat._core.ir.ops.base import Op, listed
from eqsat._core.support.errors import ShapeError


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
            raise ShapeError(f"{self} needs {listed(expected)}, got {listed(operands)}")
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
