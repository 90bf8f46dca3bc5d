"""Splits `r` and `c` into the digits along which a kernel's accesses have constant strides.

With `c = 96 * i + j`, the access `c / 96 * 4096 + c % 96` is `4096 * i + j`: two plain loops.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from eqsat._core.index.expressions import (
    Clamp,
    Index,
    Quotient,
    Remainder,
    Variable,
    total,
    variable,
)
from eqsat._core.index.sizes import divides, gcd, typical
from eqsat._core.plan.kernel import GroupReduce, Kernel, Scalar, Select, Store

MAX_WRAPS = 3  # A loop is cut where a quotient or a remainder wraps, if it wraps no more often.


class Axis(NamedTuple):
    """The digit `of // stride % size`, where `of` is "r" or "c"."""

    of: str
    stride: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.of}{self.stride}"

    @property
    def digit(self) -> Index:
        return variable(self.name, self.size)


class Domain(NamedTuple):
    """Axes are in the order of their digits, and there is at least one for each direction."""

    rows: tuple[Axis, ...]
    columns: dict[int, tuple[Axis, ...]]  # By the sweep's count of columns.
    groups: dict[int, int]  # Likewise: how many neighbouring columns one tile must hold.


class Threshold(NamedTuple):
    """A select takes its second operand where `index >= bound`."""

    of: Index
    bound: int


@lru_cache(1 << 12)
def threshold(side: Index) -> Threshold:
    """A comparison, so that the seam of a concat is not taken for the edge of a digit."""
    bound = 1
    while side.offset == 0:
        match side.sole_atom:
            case Quotient(of, by):
                side, bound = of, bound * by
            case Remainder(of, by) if (
                isinstance(inner := of.sole_atom, Quotient) and of.offset == 0
            ):
                return Threshold(inner.of % (inner.by * by), bound * inner.by)
            case _:
                break
    return Threshold(side, bound)


def indices_of(scalars: Iterable[Scalar], stores: Iterable[Store] = ()) -> list[Index]:
    own = (threshold(s.index).of if isinstance(s, Select) else s.index for s in scalars)
    return [*(store.layout for store in stores), *filter(None, own)]


@lru_cache(1 << 10)
def domain_of(kernel: Kernel) -> Domain:
    # A fold takes rows in blocks, whose last may be short, so its rows are not split.
    everything = () if kernel.folds else indices_of(kernel.scalars, kernel.stores)
    domain = Domain(_digits(tuple(everything), "r", kernel.rows, 1), {}, {})
    for columns in {1, *(sweep.columns for sweep in kernel.sweeps)} - {0}:
        scalars = [s for sweep in kernel.sweeps if sweep.columns == columns for s in sweep.scalars]
        stores = [store for store in kernel.stores if store.columns == columns]
        groups = [scalar.group for scalar in scalars if isinstance(scalar, GroupReduce)]
        group = domain.groups[columns] = max([1, *groups, *(s.sharing.columns for s in stores)])
        domain.columns[columns] = _digits(tuple(indices_of(scalars, stores)), "c", columns, group)
    return domain


@lru_cache(1 << 12)
def _digits(indices: tuple[Index, ...], of: str, size: int, group: int) -> tuple[Axis, ...]:
    axes: tuple[Axis, ...] = (Axis(of, 1, size),)
    while found := next(
        (s for s in _splits(indices, axes) if s[0].stride * s[1] % group == 0), None
    ):
        (_, stride, size), base = found
        halves = Axis(of, stride * base, size // base), Axis(of, stride, base)
        axes = tuple(new for axis in axes for new in (halves if axis == found[0] else [axis]))
    return axes


def _splits(indices: Iterable[Index], axes: tuple[Axis, ...]) -> Iterator[tuple[Axis, int]]:
    """Each axis that stands under a division, with the base that would take it out of there."""
    by_name = {axis.name: axis for axis in axes}
    for index in indices:
        for atom in in_digits(index, axes).atoms:
            if not isinstance(atom, Quotient | Remainder):
                continue
            for inner, k in atom.of.terms:
                if isinstance(inner, Variable) and (axis := by_name.get(inner.name)):
                    base = atom.by // gcd(atom.by, k)
                    if base not in (1, axis.size) and divides(base, axis.size):
                        yield axis, base


@lru_cache(1 << 15)
def in_digits(index: Index, axes: tuple[Axis, ...]) -> Index:
    own = {axis.of for axis in axes}.intersection(index.sizes)
    wholes = {of: total(a.digit * a.stride for a in axes if a.of == of) for of in own}
    return index.substituted(**wholes) if own else index


@lru_cache(1 << 15)
def slopes(index: Index, axes: tuple[Axis, ...]) -> Sequence[float]:
    """How many elements an access moves for a step along each axis, or infinity if it jumps."""

    def slope(of: Index, name: str) -> float:
        found = 0.0
        for atom, k in of.terms:
            if isinstance(atom, Variable):
                found += typical(k) * (atom.name == name)
            elif name in atom.of.sizes:
                inner = slope(atom.of, name)
                wraps = 0 if isinstance(atom, Clamp) else typical(atom.of.high) // typical(atom.by)
                if wraps > MAX_WRAPS or math.isinf(inner):
                    return math.inf
                found += typical(k) * inner * (not isinstance(atom, Quotient))
        return found

    return [slope(in_digits(index, axes), axis.name) for axis in axes]
