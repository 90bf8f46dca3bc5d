"""Split reductions and scans: a long reduction is a reduction of partial reductions.

The partials are an ordinary tensor, so fusion treats them as it does any other, and they are
combined in a fixed order, with no atomics.
"""

from collections.abc import Callable, Iterator

from eqsat._core.egraph.analysis import IN_ROWS
from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Equation, Group, Mark, Rule, Stage, equal
from eqsat._core.egraph.symbols import computed, each
from eqsat._core.egraph.terms import (
    Tensor,
    apply,
    both,
    carried_as,
    concat,
    fill,
    having,
    load,
    scan,
    store,
    widened,
)
from eqsat._core.index.access import Access
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Axes, Scan
from eqsat._core.ir.reductions import Reduction
from eqsat.rules import _states
from eqsat.rules._parts import AMONG_PARTS, WITHIN_PART, Split, folding, splits, splits_of_rows
from eqsat.rules._reductions import merge

rule = Group("split", Stage.ONCE)


def in_parts(x: Tensor, kind: Reduction, split: Split) -> Tensor:
    """`x` cut into parts, the last one padded with the identity. 16-bit floats become float32."""
    wide = widened(x).transpose(split.perm).reshape(split.whole)
    padded = concat(wide, fill(identity(kind, wide.dtype), split.padding), 1)
    return padded.slice(split.used).reshape(split.cut)


def split_by(laws: Callable[[Tensor, Reduction, Axes], Iterator[_states.Law]], mark: Mark) -> Rule:
    """The split rule, for one row of the table of states. Each has a name and a mark of its own."""

    def statement(x: Tensor, kind: Reduction, axes: Axes, factors: Factors) -> Iterator[Equation]:
        for whole, padding, lift, combine, when, is_ragged in laws(x, kind, axes):
            offered = splits(x.shape, axes, factors)
            split = each(offered if is_ragged is None else only(offered, is_ragged))
            total = combine(lift(in_parts(x, padding, split), split), split)
            yield equal(whole, carried_as(total.reshape(whole.shape), whole.dtype), when=when)

    statement.__name__, statement.__doc__ = f"split_{laws.__name__}", laws.__doc__
    return rule(mark)(statement)


split_rounding = split_by(_states.rounding, Mark.REORDERING)
split_exact = split_by(_states.exact, Mark.EXACT)
split_position = split_by(_states.position, Mark.EXACT)
split_softmax = split_by(_states.softmax, Mark.REORDERING)
split_variance = split_by(_states.variance, Mark.REORDERING)


@rule(Mark.REORDERING)
def split_beside_rows(
    x: Tensor, kind: Reduction, axes: Axes, a: Access, factors: Factors
) -> Equation:
    """A column reduction's partials can come from a kernel that walks the tensor's rows."""
    whole, split = x.reduce(kind, axes), each(splits_of_rows(x.shape, axes, a, factors))
    partials = in_parts(x, kind, split).reduce(kind, WITHIN_PART)
    folded = store(load(widened(x), a), split.by_part, partials, folding(kind, split))
    combined = both(partials, folded).reduce(kind, AMONG_PARTS).reshape(whole.shape)
    return equal(whole, carried_as(combined, x.dtype), given=having(x, IN_ROWS, a))


@rule(Mark.REORDERING)
def split_scan(x: Tensor, op: Scan, factors: Factors) -> Equation:
    """Each part is scanned by itself, and merged with the total of the parts before it."""
    split = each(splits(x.shape, (op.axis,), factors))
    parts = in_parts(x, op.kind, split)
    start = fill(identity(op.kind, parts.dtype), split.one_per_row)
    earlier = concat(start, parts.reduce(op.kind, WITHIN_PART), 1).slice(split.each_part)
    offsets = scan(earlier, op.kind, *AMONG_PARTS).broadcast(split.cut)
    running = apply(merge(op.kind), offsets, scan(parts, op.kind, *WITHIN_PART))
    unpadded = running.reshape(split.padded).slice(split.unpadded).reshape(x.shape)
    whole = carried_as(unpadded, x.dtype)
    return equal(apply(op, x), whole, when=stays_in_range(op.kind, x.dtype))


identity = computed(Reduction.identity)


@computed
def stays_in_range(kind: Reduction, dtype: DType) -> bool:
    """A part's product may overflow where the running product has underflowed, and give a NaN."""
    return kind.is_linear or not kind.rounds(dtype)


@computed
def only(options: list[Split], is_ragged: bool) -> list[Split]:
    return [split for split in options if split.is_ragged == is_ragged]
