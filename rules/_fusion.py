"""Fusion: loading a tensor's element equals computing it on the spot.

No e-node stands for a fused region. Each value is either loaded or inlined, and extraction chooses.
"""

from collections.abc import Iterator

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Equation, Group, MatchLimit, Stage, equal, replaces
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import (
    Tensor,
    Tensors,
    apply,
    concat,
    fill,
    group_reduce,
    immediate,
    iota,
    load,
    lookup,
    position,
    roll,
    row_reduce,
    row_scan,
    select,
    sizes,
)
from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.expressions import Variable, constant
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import Elementwise, Gather, GatherAlong, Ranges, Reduce, Scan, Sizes, View
from eqsat.rules._concats import rotation

rule = Group("fusion", Stage.INLINE)

# A chain such as x + roll(x) doubles its accesses at every step, so each op that changes an access
# has a limit on how many, and an access has a limit on its divisions, remainders and clamps.
ACCESSES_PER_OP = 16
MAX_NONLINEAR_TERMS = 24


@rule
def inline_fill(value: Number, shape: Shape, a: Access) -> Equation:
    return equal(load(fill(value, shape), a), immediate(value))


@rule
def inline_iota(shape: Shape, a: Access) -> Equation:
    return equal(load(iota(shape), a), position(a))


@rule
def inline_size(op: Sizes, a: Access) -> Equation:
    return equal(load(sizes(op), a), position(sole_size(op)))


@rule
def inline_elementwise(op: Elementwise, xs: Tensors, a: Access) -> Equation:
    return equal(load(apply(op, *xs), a), apply(op, *(load(x, a) for x in xs)))


@rule
def inline_reshape(x: Tensor, shape: Shape, a: Access) -> Equation:
    return equal(load(x.reshape(shape), a), load(x, a))


@rule
def inline_view(x: Tensor, view: View, a: Access) -> Equation:
    y = apply(view, x)
    source = simple(through_view(view, x.shape, y.shape, a))
    return equal(load(y, a), load(x, source), at_most=limit_for(a, view, x.shape))


@rule
def inline_concat(x: Tensor, y: Tensor, axis: int, a: Access) -> Iterator[Equation]:
    element = load(concat(x, y, axis), a)
    fork = through_concat(axis, x.shape, y.shape, a)
    first, second = load(x, simple(fork.first)), load(y, simple(fork.second))
    limit = limit_for(a, axis, x.shape, y.shape)
    both = [fork.reads_first, fork.reads_second]
    yield equal(element, select(fork.side, first, second), when=both, at_most=limit)
    yield equal(element, first, when=never(fork.reads_second), at_most=limit)
    yield equal(element, second, when=never(fork.reads_first), at_most=limit)


@rule(stage=Stage.SIMPLIFY)
def inline_as_roll(x: Tensor, tail: Ranges, head: Ranges, axis: int) -> Equation:
    """Inlined as a concat, a roll would take two loads and a select where one load does."""
    shift = rotation(x.shape, axis, tail, head)
    return replaces(concat(x.slice(tail), x.slice(head), axis), roll(x, axis, shift))


@rule
def inline_gather(x: Tensor, positions: Tensor, op: Gather, a: Access) -> Equation:
    pick = through_gather(op, x.shape, positions.shape, a)
    element = lookup(x, pick.table, load(positions, simple(pick.position)))
    limit = limit_for(a, op, x.shape, positions.shape)
    return equal(load(apply(op, x, positions), a), element, at_most=limit)


@rule
def inline_gather_along(x: Tensor, positions: Tensor, op: GatherAlong, a: Access) -> Equation:
    pick = through_gather_along(op, x.shape, positions.shape, a)
    return equal(load(apply(op, x, positions), a), lookup(x, pick.table, load(positions, a)))


@rule
def inline_scan(x: Tensor, op: Scan, a: Access) -> Equation:
    """A kernel whose columns go along the scan's axis carries the running value as it goes."""
    running = row_scan(op.kind, columns(a), load(x, a))
    return equal(load(apply(op, x), a), running, when=walks_axis(a, x.shape, op.axis))


@rule
def inline_reduce(x: Tensor, op: Reduce, a: Access) -> Equation:
    """A result that a whole row shares is reduced by that row's threads."""
    row = load(x, simple(through_reduce(op, x.shape, a)))
    reduced = row_reduce(op.kind, op.length(x.shape), row)
    limit = limit_for(a, op, x.shape)
    return equal(load(apply(op, x), a), reduced, when=is_per_row(a), at_most=limit)


@rule
def inline_group_reduce(x: Tensor, op: Reduce, a: Access, factors: Factors) -> Equation:
    """A result that as many neighbouring columns read as went into it is reduced by those."""
    group = op.length(x.shape)
    member = load(x, simple(through_group_reduce(op, x.shape, a)))
    reduced = group_reduce(op.kind, group, columns(a), member)
    guards = [never(op.kind.finds_position), is_per_group(a, group, factors)]
    return equal(load(apply(op, x), a), reduced, when=guards, at_most=limit_for(a, op, x.shape))


through_view = computed(access.through_view)
through_concat = computed(access.through_concat)
through_gather = computed(access.through_gather)
through_gather_along = computed(access.through_gather_along)
walks_axis = computed(access.walks_axis)
through_reduce = computed(access.through_reduce)
through_group_reduce = computed(access.through_group_reduce)
columns = computed(access.columns)


def limit_for(a: Access, *op: object) -> MatchLimit:
    """Plain accesses are the most useful, so they are counted apart from the others."""
    return MatchLimit(ACCESSES_PER_OP, per=(is_plain(a), *op))


@computed
def sole_size(op: Sizes) -> Access | None:
    return constant(op.values[0]) if op.type.size == 1 and op.type.dtype is DType.I64 else None


@computed
def is_plain(a: Access) -> bool:
    return a.offset == 0 and all(isinstance(atom, Variable) for atom in a.atoms)


@computed
def simple(a: Access) -> Access | None:
    nonlinear = sum(not isinstance(atom, Variable) for atom in a.atoms)
    return a if nonlinear <= MAX_NONLINEAR_TERMS else None


@computed
def is_per_row(a: Access) -> bool:
    return "c" not in a.sizes


@computed
def is_per_group(a: Access, group: int, factors: Factors) -> bool:
    """A kernel of one flat row has the same in a reduction's own rows."""
    return group in factors.groups and len(a.sizes) == 2 and access.by_group(a, group) is not None


@computed
def never(happens: bool) -> bool:
    return not happens
