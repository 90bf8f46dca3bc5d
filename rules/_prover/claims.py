"""What must hold of one match, for the rule to be right."""

import math
from typing import Any

from eqsat._core.egraph.rule import Mark
from eqsat._core.ir import ops
from eqsat._core.plan.kernel import UNSHARED
from eqsat._core.support.dag import postorder
from eqsat._core.support.integers import ceil_div
from eqsat.rules._prover.algebra import Algebra
from eqsat.rules._prover.arrays import size_of
from eqsat.rules._prover.elements import Elements, FlatElements, Scalar, Symbolic
from eqsat.rules._prover.integers import assume_uniqueness, eq, inside, unknown, within
from eqsat.rules._prover.matching import Match
from eqsat.rules._prover.paths import (
    Unproved,
    Unsupported,
    all_of,
    ask,
    assume,
    chosen,
    current,
    demand,
    implies,
    is_one_choice,
    same_choice,
)
from eqsat.rules._prover.stand_ins import AnyAccess
from eqsat.rules._prover.typing_rules import Proving, stays_inside
from eqsat.rules._prover.values import Fold, Value


def establish(match: Match, right: Any, mark: Mark, algebra: Algebra) -> None:
    """Raises `Unproved` unless both sides have one type and the same elements."""
    left, is_flat = match.roots[-1], bool(current().arithmetic)
    elements = (FlatElements if is_flat else Elements)(algebra.same)

    def compare(a: Value, b: Value) -> None:
        if not (same_choice(a.dtype, b.dtype) and algebra.equal(a, b)):
            raise Unproved("the prover's laws do not make its sides equal")

    for layout, x in match.layouts:
        _require_layout(layout, x.type.size)
    if mark is not Mark.EXACT:
        _require_precision(match)
    for x, store in match.stores:
        compare(*_folded(x, store, elements))
    if isinstance(left, Scalar):
        r, c = _point(left.attributes[0])
        compare(elements.scalar(left, r, c), elements.scalar(right, r, c))
    elif isinstance(right, Scalar):
        if right.head != "Store" or right.attributes[2] != UNSHARED:
            raise Unsupported(f"the prover has no model of this {right.head.lower()}")
        layout, like, _ = right.attributes
        Proving().same_shape(left.type.shape, like.shape)
        Proving().same_dtype(left.type.dtype, like.dtype)
        _require_layout(layout, like.size)
        r, c = _point(layout)
        compare(elements.loaded(left, layout.at(r, c)), elements.scalar(right.operands[0], r, c))
    elif left is not right:
        Proving().same_shape(left.type.shape, right.type.shape)
        Proving().same_dtype(left.type.dtype, right.type.dtype)
        if is_flat:
            _require_views_inside(match, right)
        read = (lambda x, at: elements.at_flat(x, *at)) if is_flat else elements.at
        for at in algebra.points([size_of(left.type.shape)] if is_flat else left.type.shape):
            compare(read(left, at), read(right, at))


def assume_views_inside(match: Match) -> None:
    """Few proofs need this of the left side, but a counterexample does."""
    for x in match.matched:
        if isinstance(x.op, ops.Strided):
            assume(stays_inside(x.op, size_of(x.operands[0].type.shape)))


def _require_views_inside(match: Match, right: Symbolic) -> None:
    """A view of a variable needs no check if each of its elements is one of the right side.

    Each is then shown to be an element that the left side reads.
    """
    parts = postorder([right], lambda x: x.operands if isinstance(x.op, ops.Concat) else ())
    for x in (x for x in match.made if isinstance(x.op, ops.Strided)):
        if x not in parts or not isinstance(x.operands[0].op, str):
            assume_views_inside(match)
            Proving().holds(stays_inside(x.op, size_of(x.operands[0].type.shape)))


def _folded(x: Any, store: Any, elements: Elements) -> tuple[Value, Value]:
    """Any element of `x`, and what a store that merges each group of rows writes there."""
    is_store = isinstance(x, Symbolic) and getattr(store, "head", None) == "Store"
    if not is_store or store.attributes[2].columns != 1 or not store.attributes[2].fold:
        raise Unsupported("the prover has no model of this second form")
    (layout, like, (_, rows, kind)), (value,) = store.attributes, store.operands
    Proving().same_shape(x.type.shape, like.shape)
    Proving().same_dtype(x.type.dtype, like.dtype)
    length = layout.domain.get("r", 1)
    domain = layout.domain | {"r": ceil_div(length, rows) if "r" in layout.domain else 1}
    by_group = AnyAccess(lambda group, c: layout.at(group * rows, c), domain)
    _require_layout(by_group, like.size)
    group, c = _point(by_group)
    count, place = min(rows, length - group * rows), by_group.at(group, c)
    demand(eq(layout.at(group * rows + within(count), c), place), "a group has several places")
    merged = Fold(
        like.dtype, kind, [count], lambda k: elements.scalar(value, group * rows + k[0], c)
    )
    return elements.loaded(x, place), merged


def _point(access: AnyAccess) -> tuple[int, int]:
    """A row or a column that the access does not mention may be any at all."""
    r, c = (within(access.domain[name]) if name in access.domain else unknown(0) for name in "rc")
    return r, c


def _require_layout(layout: AnyAccess, size: int) -> None:
    """It reaches each element once if it has as many points, and no two of them meet."""
    fault = "a layout may not reach each element once"
    demand(eq(math.prod(layout.domain.values()), size), fault)
    first, second = _point(layout), _point(layout)
    places = layout.at(*first), layout.at(*second)
    assume_uniqueness()
    demand(inside(places[0], size), fault)
    own = [
        eq(i, j) for name, i, j in zip("rc", first, second, strict=True) if name in layout.domain
    ]
    demand(implies(eq(*places), all_of(*own)), fault)


def _require_precision(match: Match) -> None:
    """The reals hide rounding, so the right side may not round more coarsely than the left."""

    def rounded_to(nodes: list[Any]) -> list[Any]:
        tensors = (x for x in nodes if isinstance(x, Symbolic) and x.operands)
        found = [x.type.dtype for x in tensors if not isinstance(x.op, ops.Movement)]
        return [dtype for dtype in found if ask(dtype, "is_float")]

    before = rounded_to(match.matched)
    for dtype in rounded_to(match.made):
        is_as_before = any(is_one_choice(dtype, old) for old in before)
        if not (is_as_before or any(chosen(dtype).holds(chosen(old)) for old in before)):
            raise Unproved(f"only the right side rounds to {chosen(dtype)}")
