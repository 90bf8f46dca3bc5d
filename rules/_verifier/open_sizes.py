"""Random open sizes, and the values at which what was built on them is then judged."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from eqsat._core.egraph.rule import Rule
from eqsat._core.generalising import Values
from eqsat._core.index.expressions import Atom, Clamp, Index, Variable
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import (
    Dimension,
    Size,
    dimension,
    divides,
    smaller,
    substituted,
    terms_of,
)
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Rowwise
from eqsat._core.ir.ranges import positions
from eqsat._core.substitution import Substitution, dimensions_of

SMALL_VALUES = (2, 3, 4, 5, 7, 8)
LONG_VALUES = (31, 32, 33, 70, 512, 523)  # Around the lengths of the parts of a split.


def least_dimension(rule: Rule) -> int:
    """Only programs fuse and split, and their dimensions start from 1."""
    return int(rule.group in ("fusion", "split"))


def draw_dimensions(random: Random, least: int) -> list[int]:
    """Some have an upper bound, without which many guards cannot be proved."""
    return [
        dimension(name, least, random.choice([None, None, 4096]), random.choice([2, 3, 5]), order)
        for order, name in enumerate("nmk"[: random.choice([1, 2, 2, 3])])
    ]


def draw_size(random: Random, dimensions: Sequence[int]) -> int:
    n, m = random.choices(dimensions, k=2)
    return random.choice([n, n, n, n, n, 2 * n, 4 * n, n + 1, n + 2, n + m])


def least_value(size: int) -> int:
    """Of a size that grows with its dimensions."""
    return substituted(size, {each: each.least for each in dimensions_of(size)})


def draw_part(random: Random, size: int) -> int:
    """A size from 0 to the open `size`."""
    options = [size // 2, smaller(size, 1), smaller(size, 3), size - smaller(size, 1)]
    terms = (Size((term,)) for term in terms_of(size) if term[0])
    options += [term for term in terms if at_least(term, 0) and at_least(size, term)] * 2
    return random.choice(options)


def draw_factor(random: Random, size: int) -> int:
    """A divisor of the open `size`."""
    own = [each.size for each in dimensions_of(size)]
    factor = random.choice([n for n in (1, 2, 3, 4, *own, *own) if divides(n, size)])
    return random.choice([factor, size // factor])


def draw_range(random: Random, size: int, cut: int) -> range:
    """Positions on an open axis, which often end or start at `cut`."""
    before, after = positions(0, cut), positions(cut, size - cut)
    evens, odds = positions(0, (size + 1) // 2, 2), positions(1, size // 2, 2)
    backwards = [positions(size - 1, (size + k - 1) // k, -k) for k in (1, 3)]
    return random.choice([before, after, before, after, evens, odds, *backwards])


def telling_values(dimensions: Sequence[Dimension], random: Random) -> list[Values]:
    """All 1, all equal, all different, all or one of them at its least, and one long."""

    def apart() -> Values:
        return dict(zip(dimensions, random.sample(SMALL_VALUES, len(dimensions)), strict=True))

    options = [dict.fromkeys(dimensions, n) for n in (1, random.choice(SMALL_VALUES[:3]))]
    options += [{each: each.least for each in dimensions}]
    options += [apart(), *(apart() | {each: each.least} for each in dimensions)]
    options += [apart() | {random.choice(dimensions): n} for n in (1, random.choice(LONG_VALUES))]
    return list({tuple(each.values()): each for each in options}.values())


class Literally(Substitution):
    """It simplifies nothing, as a kernel that takes its sizes as arguments does not.

    So every node and every variable stays, even if it is empty or has one value.
    """

    def __init__(self, values: dict[Dimension, int]) -> None:
        super().__init__(lambda each: values[each])

    def _rebuilt(self, x: Any) -> Any:
        if isinstance(x, Node):
            return Node(self(x.op), self(x.operands), self(x.type))
        if isinstance(x, Rowwise):
            return replace(x, width=self(x.width))
        if isinstance(x, Index):
            terms = tuple((self._same_atom(atom), self(k)) for atom, k in x.terms)
            return Index(terms, self(x.offset))
        return super()._rebuilt(x)

    def _same_atom(self, atom: Atom) -> Atom:
        if isinstance(atom, Variable):
            return Variable(atom.name, self(atom.size))
        if isinstance(atom, Clamp):
            return Clamp(self(atom.of), self(atom.bounds))
        return type(atom)(self(atom.of), self(atom.by))
