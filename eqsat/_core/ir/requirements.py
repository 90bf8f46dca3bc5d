"""What a graph requires of its open dimensions.

A question about sizes that has no single answer stops an import. A *refinement* then narrows some
dimensions, as to `seq <= 512`, `total = past + seq` or `height = 2 * k`, and it starts again.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import TypeAlias

from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import (
    Dimension,
    Factor,
    Floor,
    Minimum,
    Size,
    UndecidedError,
    dimension,
    dimensions_in,
    gcd,
    is_open,
    substituted,
    terms_of,
    typical,
)
from eqsat._core.support.errors import ShapeError

Refinement: TypeAlias = dict[Dimension, int]

MAX_MODULUS = 256
MAX_BOUND = 1 << 40


class RequirementError(UndecidedError, ShapeError):
    """An op is valid only where `size` is 0, or with `is_sign` where it is 0 or more."""

    @property
    def refinement(self) -> Refinement:
        """It keeps every size that meets the requirement, and drops some that do not.

        An import that starts again meets what is left of it. It is empty if we know of none.
        """
        return _solving_sign(self.size) if self.is_sign else _solving_zero(self.size)


class MayBroadcastError(UndecidedError):
    """Two sizes meet in broadcasting. They differ by `size`, or else one of them is 1."""


def require_at_least(a: int, b: int, message: Callable[[], str]) -> None:
    if less(a, b):
        raise ShapeError(message())
    if not at_least(a, b):
        raise RequirementError(a - b, True, message())


def require_equal(a: int, b: int, message: Callable[[], str]) -> None:
    if a != b:
        raise ShapeError(message()) if _is_never_zero(a - b) else _unequal(a, b, message())


def broadcast_size(a: int, b: int, message: Callable[[], str]) -> int:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    if _is_cut_short(a, b) or _is_cut_short(b, a) or all(_is_never_zero(x - 1) for x in (a, b)):
        require_equal(a, b, message)
    raise MayBroadcastError(a - b, message=message())


def assumed(error: UndecidedError) -> Refinement:
    """A refinement that settles the question, if we know of one. The samples make any choice."""
    size, found = error.size, Refinement()
    if isinstance(error, RequirementError):
        found = error.refinement
    elif isinstance(error, MayBroadcastError):
        found = _solving_zero(size)
    elif error.is_sign:
        found = _solving_sign(size if typical(size) >= 0 else -1 - size)
    if not found:
        moduli = {each: _modulus(size, each) for each in dimensions_in(size)}
        found = {
            x: _in_steps(x, k, x.sample % k) for x, k in moduli.items() if 1 < k <= MAX_MODULUS
        }
    return found


def _unequal(a: int, b: int, message: str) -> RequirementError:
    return RequirementError(a - b, False, message)


def _is_never_zero(size: int) -> bool:
    constant = dict(terms_of(size)).get((), 0)
    step = math.gcd(*(k for monomial, k in terms_of(size) if monomial))
    return less(size, 0) or less(0, size) or bool(step and constant % step)


def _is_cut_short(part: int, whole: int) -> bool:
    """Whether `part` is `min(whole, k)` with k above 1, and so is 1 just where `whole` is."""
    match terms_of(part):
        case [[[Minimum(operands=(a, k))], 1]]:
            return a == whole and at_least(k, 2)
    return False


def _factors(size: int) -> Iterator[Factor]:
    for factor in sorted(size.factors, key=lambda x: x.key) if isinstance(size, Size) else ():
        yield factor
        if isinstance(factor, Floor | Minimum):
            yield from (inner for operand in factor.operands for inner in _factors(operand))


def _solving_zero(size: int) -> Refinement:
    parts = [math.prod((_size_of(x) for x in m), start=k) for m, k in terms_of(size)]
    if at_least(common := gcd(*parts), 1):
        size //= common
    dimensions = sorted(dimensions_in(size), key=lambda each: each.key, reverse=True)
    for each in dimensions:
        assert isinstance(size, Size)
        slope, rest = size.linear_in(each)
        if slope in (1, -1) and each not in dimensions_in(rest) and at_least(-slope * rest, 0):
            return {each: -slope * rest}
    if len(dimensions) != 1:
        return {}
    (only,) = dimensions
    if 1 < (k := _modulus(size, only)) <= MAX_MODULUS:
        options = ({only: _in_steps(only, k, j)} for j in range(k))
        left = [x for x in options if not _is_never_zero(substituted(size, x))]
        if len(left) == 1:
            return left[0]
    bounded = (_solving_sign(x) for x in (size, -size) if not at_least(x, 0))
    return next(filter(None, bounded), {})


def _size_of(factor: Factor) -> int:
    return Size((((factor,), 1),))


def _modulus(size: int, of: Dimension) -> int:
    """Steps of so much take a dimension out from under every division by an integer."""
    floors = (x for x in _factors(size) if isinstance(x, Floor) and of in x.dimensions)
    return math.lcm(*(x.operands[1] for x in floors if not is_open(x.operands[1])))


def _in_steps(of: Dimension, step: int, start: int) -> int:
    least = max(-((start - of.least) // step), 0)
    most = None if of.most is None else max((of.most - start) // step, least)
    name = f"({of.name} / {step})"
    return dimension(name, least, most, (of.sample - start) // step, of.order) * step + start


def _solving_sign(size: int) -> Refinement:
    """Where it is 0 or more: from some value of its one dimension on, or up to one."""
    dimensions = dimensions_in(size)
    if len(terms_of(size + 1)) == 1 and len(dimensions) > 1:  # A product that may not be 0.
        own = [x for x in terms_of(size + 1)[0][0] if isinstance(x, Dimension) and not x.least]
        return {each: each.within(1, each.most) for each in own}
    if len(dimensions) != 1:
        return {}
    (only,) = dimensions
    top = MAX_BOUND if only.most is None else only.most
    values = range(only.least, top + 1)
    holds_first = substituted(size, {only: only.least}) >= 0
    turn = bisect_left(
        values, True, key=lambda n: (substituted(size, {only: n}) >= 0) != holds_first
    )
    if turn == len(values):
        return {}
    low, high = only.within(only.least, values[turn] - 1), only.within(values[turn], only.most)
    kept, other = (low, high) if holds_first else (high, low)
    is_exact = less(substituted(size, {only: other}), 0)
    return {only: kept} if is_exact and at_least(substituted(size, {only: kept}), 0) else {}
