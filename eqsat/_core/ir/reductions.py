"""The primitive reductions: one row each, with the laws that it obeys.

Rules and code generators read the laws, never the names, so a new row gets every rewrite that it
qualifies for. Mean, variance and logsumexp are built from these in `composites`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, Number
from eqsat._core.ir.functions import ANY, BOOLS, FUNCTIONS, NUMBERS


@dataclass(frozen=True, eq=False)
class Reduction:
    """Folds values with the elementwise function `merge`, starting from its identity element.

    `merge` is a row of `FUNCTIONS` that is associative and commutative, and `start` its identity.
    """

    name: str
    merge: str
    accepts: frozenset[DType]
    start: Callable[[DType], float]
    _: KW_ONLY
    # The result is one of the values, so a map that keeps their order may be applied afterwards.
    selects: bool = False
    is_linear: bool = False  # f(k * x) is k * f(x), and f(x - y) is f(x) - f(y).
    # With these, the state is a pair: that of the reduction `of`, and the first position where it
    # stands. The position is the result, and `locate` is NumPy's way to find it.
    of: Reduction | None = None
    locate: Callable[..., Array] | None = None

    def __repr__(self) -> str:
        return self.name

    @property
    def finds_position(self) -> bool:
        return self.of is not None

    @property
    def is_idempotent(self) -> bool:
        """Whether a value that is repeated counts only once."""
        return FUNCTIONS[self.merge].is_idempotent and not self.finds_position

    @property
    def ufunc(self) -> np.ufunc:
        merge = FUNCTIONS[self.merge].reference
        assert isinstance(merge, np.ufunc)
        return merge

    def identity(self, dtype: DType) -> Number:
        return Number.of(self.start(dtype), dtype)

    def result_dtype(self, dtype: DType) -> DType:
        return DType.I64 if self.finds_position else dtype

    def rounds(self, dtype: DType) -> bool:
        """Whether the grouping of the values can change the result."""
        return dtype.is_float and not FUNCTIONS[self.merge].is_idempotent

    def along_rows(self, rows: Array) -> Array:
        """Reduces the last axis, which NumPy sums pairwise as long as it is contiguous."""
        if self.locate:
            return np.asarray(self.locate(rows, axis=-1), np.int64)
        start, dense = self.identity(DType.of(rows)).array[()], np.ascontiguousarray(rows)
        return np.asarray(self.ufunc.reduce(dense, -1, rows.dtype, initial=start))

    def running(self, x: Array, axis: int) -> Array:
        """The scan along an axis, in the type that it is carried in."""
        dtype = self.carried_in(DType.of(x)).numpy
        return np.asarray(self.ufunc.accumulate(x.astype(dtype), axis, dtype))

    def carried_in(self, dtype: DType) -> DType:
        """A scan has no tree to keep its error small, so what rounds is carried in float64."""
        return DType.F64 if self.rounds(dtype) else dtype.compute


SUM = Reduction("sum", "add", NUMBERS, lambda _: 0, is_linear=True)
PROD = Reduction("prod", "mul", NUMBERS, lambda _: 1)
MAX = Reduction("max", "max", ANY, lambda dtype: dtype.extremes[0], selects=True)
MIN = Reduction("min", "min", ANY, lambda dtype: dtype.extremes[1], selects=True)
ALL = Reduction("all", "and", BOOLS, lambda _: True)
ANY_OF = Reduction("any", "or", BOOLS, lambda _: False)
ARGMAX = Reduction("argmax", "max", NUMBERS, MAX.start, of=MAX, locate=np.argmax)
ARGMIN = Reduction("argmin", "min", NUMBERS, MIN.start, of=MIN, locate=np.argmin)

# A new reduction is listed here too. The verifier draws from these, and saved plans name them.
REDUCTIONS = (SUM, PROD, MAX, MIN, ALL, ANY_OF, ARGMAX, ARGMIN)
