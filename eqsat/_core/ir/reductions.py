"""The primitive reductions. Mean, variance and logsumexp are built from them in `composites`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, Number
from eqsat._core.ir.functions import ANY, BOOLS, FUNCTIONS, NUMBERS


@dataclass(frozen=True, eq=False)
class Reduction:
    """Folds values with the elementwise function `merge`, starting from its identity element.

    With `locate`, the result is the first position of the value that `merge` would keep.
    """

    name: str
    merge: str
    accepts: frozenset[DType]
    start: Callable[[DType], float]
    locate: Callable[..., Array] | None = field(default=None)

    def __repr__(self) -> str:
        return self.name

    @property
    def finds_position(self) -> bool:
        return self.locate is not None

    def identity(self, dtype: DType) -> Number:
        return Number.of(self.start(dtype), dtype)

    def result_dtype(self, dtype: DType) -> DType:
        return DType.I64 if self.finds_position else dtype

    def rounds(self, dtype: DType) -> bool:
        """Whether the grouping of the values can change the result."""
        return dtype.is_float and self.merge in ("add", "mul")

    def along_rows(self, rows: Array) -> Array:
        """Reduces the last axis, which NumPy sums pairwise as long as it is contiguous."""
        if self.locate:
            return np.asarray(self.locate(rows, axis=-1), np.int64)
        merge = FUNCTIONS[self.merge].reference
        assert isinstance(merge, np.ufunc)
        start = self.identity(DType.of(rows)).array[()]
        return np.asarray(merge.reduce(np.ascontiguousarray(rows), -1, rows.dtype, initial=start))


SUM = Reduction("sum", "add", NUMBERS, lambda _: 0)
PROD = Reduction("prod", "mul", NUMBERS, lambda _: 1)
MAX = Reduction("max", "max", ANY, lambda dtype: dtype.extremes[0])
MIN = Reduction("min", "min", ANY, lambda dtype: dtype.extremes[1])
ALL = Reduction("all", "and", BOOLS, lambda _: True)
ANY_OF = Reduction("any", "or", BOOLS, lambda _: False)
ARGMAX = Reduction("argmax", "max", NUMBERS, MAX.start, np.argmax)
ARGMIN = Reduction("argmin", "min", NUMBERS, MIN.start, np.argmin)

REDUCTIONS = (SUM, PROD, MAX, MIN, ALL, ANY_OF, ARGMAX, ARGMIN)
