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
    factors = sorted(size.factors, key=lambda factor: (factor.depth, factor.key), reverse=True)
    # n // 192 is (n // 64) // 3, which says more about the two together than n does.
    related = ((x, found) for x in factors for y in factors if (found := x.as_quotient_of(y)))
    factor, quotient = next(related, (factors[0], None))
    slope, rest = size.linear_in(factor)
    lower, upper = factor.lower_bounds, factor.upper_bounds
    if quotient:
        of, by = quotient
        lower, upper = [(of - by + 1, by), *lower], [(of, by), *upper]

    def holds_at(bound: int, divisor: int = 1) -> bool:
        """With `bound / divisor` for the factor. An integer above -1 is not negative."""
        return at_least(slope * bound + rest * divisor, 1 - divisor)

    if at_least(slope, 0) and any(holds_at(*bound) for bound in lower):
        return True
    if at_least(0, slope) and any(holds_at(*bound) for bound in upper):
        return True
    is_linear = isinstance(slope, int) or factor not in slope.factors
    return is_linear and bool(factor.extremes) and all(map(holds_at, factor.extremes))
