"""The ways to cut a reduction into parts, by the factors that the target offers."""

import math
from dataclasses import dataclass

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.symbols import computed
from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.expressions import variable
from eqsat._core.index.proofs import less
from eqsat._core.index.sizes import dimensions_in, is_open, substituted
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Axes, Perm, Ranges
from eqsat._core.ir.ranges import whole
from eqsat._core.ir.reductions import Reduction
from eqsat._core.plan.kernel import Sharing
from eqsat._core.support.integers import ceil_div

MAX_ROW_OFFERED = 3
# An open length is cut into parts of a known length, or of one that is so many times shorter.
OPEN_PART_RATIO = 16
OPEN_OWNED_ROWS = 512
AMONG_PARTS, WITHIN_PART = (1,), (2,)  # Axes of a tensor of the shape `Split.cut`.


@dataclass(frozen=True)
class Split:
    """After `perm`, a tensor is `[outer, length, inner]`, and `length` is cut into equal parts."""

    perm: Perm
    outer: int
    length: int
    inner: int
    part_length: int

    @property
    def parts(self) -> int:
        return ceil_div(self.length, self.part_length)

    @property
    def whole(self) -> Shape:
        return self.outer, self.length, self.inner

    @property
    def padding(self) -> Shape:
        """An open length gets a whole part, so that the padding is never empty by chance."""
        needed = self.parts * self.part_length - self.length
        return self.outer, self.part_length if is_open(needed) else needed, self.inner

    @property
    def padded(self) -> Shape:
        return self.outer, self.parts * self.part_length, self.inner

    @property
    def used(self) -> Ranges:
        return whole(self.padded)

    @property
    def unpadded(self) -> Ranges:
        return whole(self.whole)

    @property
    def each_part(self) -> Ranges:
        return whole((self.outer, self.parts, 1, self.inner))

    @property
    def cut(self) -> Shape:
        return self.outer, self.parts, self.part_length, self.inner

    @property
    def one_per_part(self) -> Shape:
        return 1, self.parts, 1, 1

    @property
    def one_per_row(self) -> Shape:
        return self.outer, 1, 1, self.inner

    @property
    def one_per_position(self) -> Shape:
        return 1, self.parts, self.part_length, 1

    @property
    def by_part(self) -> Access:
        """Where the partial lies that an element of `[length, inner]` goes into."""
        r, c = variable("r", self.length), variable("c", self.inner)
        return r // self.part_length * self.inner + c

    @property
    def is_ragged(self) -> bool:
        return self.length % self.part_length != 0


@computed
def splits(shape: Shape, axes: Axes, factors: Factors) -> list[Split]:
    trailing = range(max(axes, default=-1) + 1, len(shape))
    leading = [axis for axis in range(trailing.start) if axis not in axes]
    outer, length, inner = (math.prod(shape[a] for a in part) for part in (leading, axes, trailing))
    if inner == 1 and less(length, factors.min_row) and leading == list(range(len(leading))):
        return []
    perm = (*leading, *axes, *trailing)
    if is_open(length):
        longest = factors.held_part if inner == 1 else factors.held_part // OPEN_PART_RATIO
        return [Split(perm, outer, length, inner, part) for part in _open_parts(length, longest)]
    rows = _least(outer * ceil_div(inner, factors.columns_per_task))
    counts = [n for n in factors.part_counts if n * factors.min_part <= length]
    counts = [n for n in counts if n * rows <= factors.max_partials]
    if not counts and length > 2 * factors.held_part:
        counts = [ceil_div(length, factors.held_part)]
    lengths = [part_length(length, n, factors.alignment) for n in counts[-factors.max_offered :]]
    return [Split(perm, outer, length, inner, part) for part in lengths]


@computed
def splits_of_rows(shape: Shape, axes: Axes, a: Access, factors: Factors) -> list[Split]:
    """None unless the rows of `a` are just what is reduced, in order."""
    stop = max(axes, default=-1) + 1
    length, inner = math.prod(shape[:stop]), math.prod(shape[stop:])
    if (
        any(size != 1 and axis not in axes for axis, size in enumerate(shape[:stop]))
        or (access.rows(a), access.columns(a)) != (length, inner)
        or 1 in (length, inner)
        or _least(inner) > factors.max_folded_columns
    ):
        return []
    if a != access.in_rows((length, inner), [1]):
        return []
    if is_open(length):
        lengths = _open_parts(length, OPEN_OWNED_ROWS)
    else:
        lengths = owned_rows(length, factors)
    return [Split(tuple(range(len(shape))), 1, length, inner, rows) for rows in lengths]


@computed
def folding(kind: Reduction, split: Split) -> Sharing | None:
    return None if kind.finds_position else Sharing(rows=split.part_length, fold=kind)


def owned_rows(length: int, factors: Factors) -> list[int]:
    """The numbers of rows to a part that are worth offering."""
    counts = [n for n in factors.row_part_counts if n * factors.min_owned_rows <= length]
    return [ceil_div(length, n) for n in counts[-MAX_ROW_OFFERED:]]


def _open_parts(length: int, longest: int) -> list[int]:
    return [part for part in (longest, longest // OPEN_PART_RATIO) if not less(length, 4 * part)]


def _least(size: int) -> int:
    """An open size may be small, and that is when a split pays."""
    return substituted(size, {each: each.least for each in dimensions_in(size)})


def part_length(length: int, parts: int, alignment: int) -> int:
    """For about that many parts: a length that needs no padding if there is one, and aligned."""
    unit = math.gcd(length, alignment)
    exact = (length // n for n in range(parts, 2 * parts) if length % (n * unit) == 0)
    return next(exact, ceil_div(length, parts * alignment) * alignment)
