"""Proves that a size is never negative. What it does not prove may still be true."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eqsat._core.index.sizes import Size


def at_least(a: int, b: int) -> bool:
    """Whether `a >= b` for every value of their dimensions."""
    gap = a - b
    return gap >= 0 if isinstance(gap, int) else _is_never_negative(gap)


def less(a: int, b: int) -> bool:
    """Whether `a < b` for every value of their dimensions."""
    gap = b - a
    return gap > 0 if isinstance(gap, int) else at_least(gap, 1)


@lru_cache(1 << 15)
def _is_never_negative(size: Size) -> bool:
    """Replaces one factor after another by its bounds, the most deeply nested first."""
    if size.typical < 0:
        return False
    factor = max(size.factors, key=lambda factor: (factor.depth, factor.key))
    slope, rest = size.linear_in(factor)

    def holds_at(bound: int, divisor: int = 1) -> bool:
        """With `bound / divisor` for the factor. An integer above -1 is not negative."""
        return at_least(slope * bound + rest * divisor, 1 - divisor)

    if at_least(slope, 0) and any(holds_at(*bound) for bound in factor.lower_bounds):
        return True
    if at_least(0, slope) and any(holds_at(*bound) for bound in factor.upper_bounds):
        return True
    is_linear = isinstance(slope, int) or factor not in slope.factors
    return is_linear and bool(factor.extremes) and all(map(holds_at, factor.extremes))
