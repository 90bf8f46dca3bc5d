"""Two graphs as one, which share their inputs and whatever else they have in common."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import onnx

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import in_chunks
from eqsat._onnx.foreign.traits import draws_random_numbers
from eqsat._onnx.structure import subgraphs

PAIRINGS = "position", "name"


def in_order_of(a: Graph, b: Graph, pair_by: str | None) -> Graph:
    """`b`, with each input and output at the position of its partner in `a`."""
    inputs = _order("input", a.input_names, b.input_names, pair_by)
    outputs = _order("output", a.output_names, b.output_names, pair_by)
    return replace(
        b,
        inputs=tuple(b.inputs[i] for i in inputs),
        outputs=tuple(b.outputs[i] for i in outputs),
        output_names=tuple(b.output_names[i] for i in outputs),
    )


def _order(kind: str, ours: Sequence[str], theirs: Sequence[str], pair_by: str | None) -> list[int]:
    """Where names and positions disagree, either guess could make unequal graphs equal."""
    moved = [
        name for i, name in enumerate(ours) if name in theirs and name not in theirs[i : i + 1]
    ]
    if pair_by == "position" or not moved:
        return list(range(len(theirs)))
    if pair_by is None:
        raise EqsatError(
            f"the {kind} {moved[0]!r} has another position in each graph; "
            'say pair_by="name" or pair_by="position"'
        )
    if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
        raise EqsatError(f"cannot pair the {kind}s {list(ours)} with {list(theirs)} by name")
    return list(map(theirs.index, ours))


def joined(a: Graph, b: Graph) -> Graph:
    """The outputs of `a`, and then those of `b`, on the inputs of `a`. Names count for nothing."""
    known_ops: dict[Hashable, ops.Op] = {}
    known: dict[Hashable, Node] = {}
    outputs: list[Node] = []
    for graph in a, b:
        new = dict(zip(graph.inputs, a.inputs, strict=True))
        for node in graph.nodes:
            if node not in new:
                operands = tuple(new[x] for x in node.operands)
                if draws_random_numbers(node.op):
                    op = replace(node.op)  # Each run draws its own, so a copy equals no other op.
                else:
                    op = known_ops.setdefault(_meaning(node.op), node.op)
                new[node] = known.setdefault((op, operands), Node(op, operands, node.type))
        outputs += (new[y] for y in graph.outputs)
    return Graph(a.inputs, tuple(outputs), a.output_names + b.output_names)


def halves(graph: Graph) -> list[tuple[Node, Node]]:
    """The pairs of outputs of a joined graph."""
    count = len(graph.outputs) // 2
    return list(zip(graph.outputs[:count], graph.outputs[count:], strict=True))


def with_weights_derived(graph: Graph, egraph: Snapshot) -> Graph | None:
    """Puts a term over the weights of one side in the place of a weight of the other.

    An optimizer folds such terms, as in a transposed weight or two that are joined, and no rule
    compares values. The term has the weight's very bits. None if there is no such weight.
    """
    first, second = (set(upstream(side)) for side in zip(*halves(graph), strict=True))
    unshared = defaultdict[Hashable, dict[Hashable, Node]](dict)
    for node in graph.nodes:
        if isinstance(node.op, ops.Constant) and (node in first) != (node in second):
            unshared[node.dtype, node.type.size][_bits(node.op.value)] = node
    terms: dict[Node, Node] = {}
    used, gone = set[ops.Op](), set[ops.Op]()  # No term may rest on a weight that goes.
    for term, _ in egraph.constants().values():
        if alike := unshared.get((term.dtype, term.type.size)):
            weight = alike.get(_bits(constant_value(term)))
            read = {x.op for x in upstream([term])}
            if weight and weight.op not in used | gone | read and gone.isdisjoint(read):
                terms[weight] = builder.reshape(term, weight.shape)
                used |= read
                gone.add(weight.op)
    return _substituted(graph, terms) if terms else None


def _substituted(graph: Graph, terms: Mapping[Node, Node]) -> Graph:
    new = {x: x for x in graph.inputs} | dict(terms)
    for node in graph.nodes:
        if node not in new:
            new[node] = Node(node.op, tuple(new[x] for x in node.operands), node.type)
    first, second = zip(*((new[x], new[y]) for x, y in halves(graph)), strict=True)
    names = graph.output_names[: len(first)], graph.output_names[len(first) :]
    return joined(Graph(graph.inputs, first, names[0]), Graph(graph.inputs, second, names[1]))


def _meaning(op: ops.Op) -> Hashable:
    """The ops that hold arrays are otherwise equal only to themselves."""
    if isinstance(op, ops.Constant):
        return op.infer(), _bits(op.value)
    if isinstance(op, ops.Foreign):
        return _nameless(op.model), op.takes, op.results, op.output
    return op


def _nameless(model: Array) -> bytes:
    """A digest of an ONNX model with its values numbered. One that has scopes keeps its names."""
    proto = onnx.load_from_string(model.tobytes())
    graph, numbers = proto.graph, {"": ""}
    if graph.sparse_initializer or any(any(subgraphs(node)) for node in graph.node):
        return _bits(model)

    def numbered(name: str) -> str:
        return numbers.setdefault(name, str(len(numbers)))

    for node in graph.node:
        node.name = node.doc_string = ""
        node.input[:], node.output[:] = (list(map(numbered, x)) for x in (node.input, node.output))
    for values in graph.input, graph.initializer, graph.output, graph.value_info:
        for value in values:
            value.name = numbered(value.name)
    graph.name = ""
    return hashlib.sha256(proto.SerializeToString(deterministic=True)).digest()


def _bits(array: Array) -> bytes:
    digest = hashlib.sha256()
    for part in in_chunks(array):
        digest.update(part.tobytes())
    return digest.digest()
