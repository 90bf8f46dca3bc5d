"""Picks the rare instances out of many. Drawing one costs a small part of judging it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from random import Random

from eqsat._core.egraph.rule import Rule
from eqsat._core.index.sizes import is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.substitution import dimensions_of
from eqsat.rules._verifier.instances import Instance, draw_edge_instance, try_open_instance
from eqsat.rules._verifier.open_sizes import least_dimension

DRAWS_PER_EXAMPLE = 40
PER_TRAIT = 4  # So many instances are kept of each.


def rare_instances(rule: Rule, examples: int, random: Random) -> Iterator[tuple[int, Instance]]:
    """Each with the number of its equation. Those on which the rule's code raises come first.

    Then the traits take turns, from the rarest.
    """
    by_trait: dict[Hashable, list[tuple[int, Instance]]] = defaultdict(list)
    for turn in range(examples * DRAWS_PER_EXAMPLE):
        equation = rule.equations[number := random.randrange(len(rule.equations))]
        if turn % 2:
            found = try_open_instance(equation, DType.F32, least_dimension(rule), random)
        else:
            found = draw_edge_instance(equation, None, random, attempts=1)
        if found and found.raises:
            yield number, found
        elif found:
            sizes = _kind_of_sizes(found.graph)
            for trait in filter(None, dict.fromkeys(map(_trait, found.graph.nodes))):
                by_trait[number, sizes, trait].append((number, found))
    rarest = sorted(by_trait.values(), key=len)
    turns = (each[i] for i, each in itertools.product(range(PER_TRAIT), rarest) if i < len(each))
    yield from {id(found): (number, found) for number, found in turns}.values()


def _kind_of_sizes(graph: Graph) -> Hashable:
    """How small an open dimension may be, and whether an op brings in one of its own."""
    dimensions = dimensions_of(graph)
    least = min((each.least for each in dimensions), default=None)
    return least, len(dimensions) > len(dimensions_of(graph.inputs))


def _trait(node: Node) -> Hashable:
    """What about a node may decide whether a rule is right, and is seldom drawn."""
    family = node.dtype.is_float, node.dtype.is_half
    match node.op:
        case ops.Fill(number):
            return family, _roughly(number.value)
        case ops.Constant():
            return node.dtype.is_float and node.dtype
        case ops.Map(name) if node.op.function.is_associative:
            return family, name
        case ops.Reduce(kind) if is_open(node.op.length(node.operands[0].shape)):
            return kind
    return None


def _roughly(value: float) -> Hashable:
    """A small number is odd, even or a fraction. Of any other, only the magnitude counts."""
    if not 0 < abs(value) < math.inf:
        return str(abs(value))
    if 1 <= abs(value) <= 16:
        return "fraction" if value % 1 else "odd" if value % 2 else "even"
    return min(max(round(math.log2(abs(value)) / 32), -1), 2)
