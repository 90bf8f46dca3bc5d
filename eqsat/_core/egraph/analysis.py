"""What is known about tensors besides their values. Rules ask for it in their patterns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat._core.index.proofs import at_least
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph, Node

CONSTANT = "IsConstant"  # It depends on no input.
UNMASKED = "IsUnmasked"  # No mask flows into it.
HEREDITARY = (CONSTANT, UNMASKED)  # An op has these if all its operands have.
IN_ROWS = "InRows"  # It is worth storing in a layout, because a reduction nearby has such rows.
COMPOSED = "Composed"  # It is a strided view that several ops, or a gather, came down to.
SPAN = "Span"  # It holds the graph's matrix products from one number to another.
THIN = "IsThin"  # It is one of the graph's matrix products, which a kernel might do as well.

LONGEST_CHAIN = 16


def chain(terms: int) -> str:
    """It ends a chain of that many terms joined by one function, whose links nothing else uses."""
    return f"Chain{terms}"


class ProductSpan(NamedTuple):
    first: int
    last: int


class Fact(NamedTuple):
    relation: str
    attributes: tuple[object, ...]
    node: Node


def facts(graph: Graph) -> Iterator[Fact]:
    masked, varying = masked_in(graph), set[Node]()
    for number, node in enumerate(graph.nodes):
        if ops.varies(node.op) or not varying.isdisjoint(node.operands):
            varying.add(node)
        if _is_thin(node, varying):
            yield Fact(THIN, (), node)
        if node not in masked:
            yield Fact(UNMASKED, (), node)
        if isinstance(node.op, ops.Constant | ops.Fill | ops.Iota):
            yield Fact(CONSTANT, (), node)
        if isinstance(node.op, ops.MatMul):
            yield Fact(SPAN, (ProductSpan(number, number),), node)
    yield from (Fact(chain(terms), (), node) for node, terms in _chains(graph).items())


def _is_thin(node: Node, varying: set[Node]) -> bool:
    """Few rows are no reason where they meet constant weights, which are packed just for that."""
    if not isinstance(node.op, ops.MatMul):
        return False
    a, b = node.operands
    has_few_rows = at_least(ops.THIN_SIDE, node.shape[-2]) and b in varying
    return has_few_rows or node.op.is_narrow(a.shape, b.shape)


def masked_in(graph: Graph) -> set[Node]:
    masked: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Composite):
            masked.update([node] if _gives_mask(node.op, node.operands, masked) else [])
        elif _holds_mask(node.op) or (masked.intersection(node.operands) and not _unmasks(node.op)):
            masked.add(node)
    return masked


def _gives_mask(op: ops.Composite, operands: Sequence[Node], masked: set[Node]) -> bool:
    inputs = tuple(Node(ops.Input("", x.type, x in masked), (), x.type) for x in operands)
    result = op.definition.decomposed(op, *inputs)
    return result in masked_in(Graph(inputs, (result,), ("",)))


def _holds_mask(op: ops.Op) -> bool:
    if isinstance(op, ops.Fill):
        return ops.holds_mask(op.value.array)
    return (isinstance(op, ops.Constant) and op.holds_mask) or (
        isinstance(op, ops.Input) and op.is_masked
    )


def _unmasks(op: ops.Op) -> bool:
    if isinstance(op, ops.Map):
        return op.name in ("exp", "sigmoid", "tanh", "erf") or op.function.is_predicate
    return isinstance(op, ops.Rowwise) and op.is_bounded


def _chains(graph: Graph) -> dict[Node, int]:
    uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.operands)])
    ends: dict[Node, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Map) and len(node.operands) == 2:
            link = node.operands[0]
            extends = link.op == node.op and uses[link] == 1 and ends[link] < LONGEST_CHAIN
            ends[node] = ends.pop(link) + 1 if extends else 2
    return ends
