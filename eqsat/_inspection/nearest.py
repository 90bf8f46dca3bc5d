"""The term of an e-graph that is nearest to a rule's left side, by an edit distance on trees."""

import functools
import math
from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

from eqsat._core.egraph.snapshot import ENode, Snapshot
from eqsat._core.egraph.symbols import DeferredCall
from eqsat._core.egraph.terms import Term, head_of
from eqsat._core.ir import ops
from eqsat._core.support.dag import postorder

MAX_EXTRA_OPS = 2  # Of the graph's, between two ops of the rule.
MAX_STEPS = 5000  # Then the nearest term so far is taken.
DERIVED = 0.001  # So that, of terms that are as near, one that the user wrote is chosen.


class Edit(Enum):
    """How the graph differs from the rule at one place, and how far that counts."""

    SWAPPED = 0.4
    ATTRIBUTE = 0.5
    EXTRA_OP = 0.6
    UNEQUAL = 0.7  # The rule has one term in two places, and the graph two.
    OTHER_OP = 0.99  # If operands are alike, that says more than that the term is absent.
    ABSENT = 1.0  # For each op of the rule that has no counterpart.


class Difference(NamedTuple):
    edit: Edit
    term: Term
    number: int  # The class that stands in its place.


class Alignment(NamedTuple):
    """A rule's terms laid over classes."""

    root: int
    distance: float = 0
    classes: dict[Term, int] = {}  # noqa: RUF012  Nothing writes to these.
    enodes: dict[Term, ENode] = {}  # noqa: RUF012  For the terms whose op is there.
    differences: tuple[Difference, ...] = ()


class _Goal(NamedTuple):
    term: Term
    number: int
    extra_ops: int = MAX_EXTRA_OPS


class _Move(NamedTuple):
    cost: float
    edit: Edit | None
    enode: ENode | None
    goals: tuple[_Goal, ...] = ()


class Aligner:
    """A branch and bound. Its estimates ignore attributes, and that variables must agree."""

    def __init__(self, egraph: Snapshot) -> None:
        self.egraph = egraph
        self._originals: dict[int, ENode] = {}
        for node, number in egraph.class_of.items():
            children = tuple(egraph.class_of[x] for x in node.operands)
            if number not in children:
                head = head_of(type(node.op), len(children))
                self._originals.setdefault(number, ENode(head, (node.op,), children))
        self._estimates: dict[_Goal, float] = {}

    def plainest(self, number: int) -> ENode:
        """The graph's own op, if the class has one."""
        return self._originals.get(number) or self.egraph.earliest(number)

    def is_original(self, number: int, enode: ENode) -> bool:
        return enode == self._originals.get(number)

    def has(self, term: Term) -> bool:
        """Whether the op at its top is anywhere."""
        return any(any(self._alike(term, number)) for number in self.egraph.types)

    def nearest(
        self, left: Term, judged: Callable[[Alignment], Alignment], within: float = math.inf
    ) -> Alignment | None:
        """`judged` adds to the distance for what only a whole alignment shows."""
        best, steps = None, 0
        within = min(within, size(left) * Edit.OTHER_OP.value or 1)  # Some op must be there.

        def extend(so_far: Alignment, goals: tuple[_Goal, ...]) -> None:
            nonlocal best, steps, within
            steps += 1
            if steps > MAX_STEPS or so_far.distance + self._total(goals) >= within:
                return
            if goals:
                for further, more in self._continuations(so_far, goals[0]):
                    extend(further, more + goals[1:])
            elif (whole := judged(so_far)).distance < within:
                best, within = whole, whole.distance

        roots = [n for n in self.egraph.types if n in self._originals or any(self._alike(left, n))]
        for goal in sorted((_Goal(left, number, 0) for number in roots), key=self._estimate):
            extend(Alignment(goal.number), (goal,))
        return best

    def _continuations(
        self, so_far: Alignment, goal: _Goal
    ) -> Iterator[tuple[Alignment, tuple[_Goal, ...]]]:
        term, number, _ = goal
        if term not in so_far.classes:
            moves = sorted(self._moves(goal), key=lambda x: x.cost + self._total(x.goals))
        elif so_far.classes[term] == number:
            moves = [_Move(0, None, None)]
        else:
            moves = [_Move(Edit.UNEQUAL.value, Edit.UNEQUAL, None)]
        for cost, edit, enode, goals in moves:
            classes = so_far.classes if edit is Edit.EXTRA_OP else {term: number} | so_far.classes
            enodes = so_far.enodes | {term: enode} if enode else so_far.enodes
            found = so_far.differences + ((Difference(edit, term, number),) if edit else ())
            yield Alignment(so_far.root, so_far.distance + cost, classes, enodes, found), goals

    def _moves(self, goal: _Goal) -> Iterator[_Move]:
        term, number, extra_ops = goal
        if term._head is None:
            yield _Move(0, None, None)
            return
        plainest, operands = self.plainest(number), term._operands
        for enode in self._alike(term, number):
            cost = DERIVED * (not self.is_original(number, enode))
            yield _Move(cost, None, enode, tuple(map(_Goal, operands, enode.children)))
            if len(operands) == 2:
                goals = tuple(map(_Goal, operands, enode.children[::-1]))
                yield _Move(cost + Edit.SWAPPED.value, Edit.SWAPPED, enode, goals)
        if len(plainest.children) == len(operands) > 0 and not _is_alike(term, plainest):
            goals = tuple(map(_Goal, operands, plainest.children))
            yield _Move(Edit.OTHER_OP.value, Edit.OTHER_OP, None, goals)
        for child in plainest.children if extra_ops else ():
            inner = _Goal(term, child, extra_ops - 1)
            yield _Move(Edit.EXTRA_OP.value, Edit.EXTRA_OP, None, (inner,))
        for operand in (x for x in operands if x._head):
            yield _Move(size(term) - size(operand), Edit.ABSENT, None, (_Goal(operand, number),))
        yield _Move(size(term), Edit.ABSENT, None)

    def _alike(self, term: Term, number: int) -> Iterator[ENode]:
        """An op that does nothing is its own operand. It is retired before a user's rule runs."""
        members = self.egraph.classes[number]
        return (x for x in members if _is_alike(term, x) and x.children != (number,))

    def _total(self, goals: tuple[_Goal, ...]) -> float:
        return sum(map(self._estimate, goals))

    def _estimate(self, goal: _Goal) -> float:
        if goal not in self._estimates:
            self._estimates[goal] = min(x.cost + self._total(x.goals) for x in self._moves(goal))
        return self._estimates[goal]


def terms_in(term: Term) -> list[Term]:
    return postorder([term], lambda each: each._operands)


@functools.lru_cache(256)
def size(term: Term) -> int:
    """Its ops."""
    return sum(each._head is not None for each in terms_in(term))


def op_name(term: Term) -> str:
    """Of the op at its top, without the attributes."""
    return _function(term._attributes[0]) or str(term._head).lower()


def _is_alike(term: Term, enode: ENode) -> bool:
    """The same kind of op, and the same function. Other attributes may need the bindings."""
    if term._head != enode.head:
        return False
    return _function(term._attributes[0]) in (None, _function(enode.attributes[0]))


def _function(op: object) -> str | None:
    if isinstance(op, DeferredCall) and op._function is ops.Composite:
        return str(op._arguments[0])
    if isinstance(op, ops.Composite):
        return str(op.definition)
    return op.name if isinstance(op, ops.Map) else None
