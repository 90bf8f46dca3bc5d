"""Partitions a large graph, so that time grows linearly and a repeated layer is solved once.

A cut goes after a value that a library call reads, which is in memory in any plan. Views and
constants cost nothing to repeat, so each partition has its own. Only computed values cross a cut.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from eqsat._core.egraph.analysis import masked_in
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.support.dag import postorder
from eqsat._core.support.storage import in_chunks

MAX_WHOLE = 80  # A graph of at most so many computed values stays whole.
MAX_VALUES = 200  # A longer partition is also cut where only one value is live.
MANY_KINDS = 24  # With more partitions that never repeat, neighbours share an e-graph.
NEAR = 64  # Products of one value that lie within so many values stay together, as siblings.

_NEVER_CONSTANT = ops.Input | ops.Opaque | ops.Foreign
_PLAIN = ops.Elementwise | ops.Rowwise | ops.Composite


@dataclass(frozen=True, eq=False)
class Partition:
    graph: Graph
    whole: dict[Node, Node]  # What each of its nodes is in the large graph.

    @cached_property
    def key(self) -> Hashable:
        """Equal for partitions that no rule and no cost can tell apart."""
        nodes = self.graph.nodes
        place = {node: i for i, node in enumerate(nodes)}
        first_use = {_identity(node.op): i for i, node in reversed(list(enumerate(nodes)))}
        rows = (
            (_traits(n.op), first_use[_identity(n.op)], n.type, *map(place.get, n.operands))
            for n in nodes
        )
        return tuple(rows), tuple(map(place.get, self.graph.outputs))

    def counterparts(self, representative: "Partition") -> dict[ops.Op, ops.Op]:
        """Our op for each of a partition with the same key."""
        return {
            a.op: b.op for a, b in zip(representative.graph.nodes, self.graph.nodes, strict=True)
        }


def _identity(op: ops.Op) -> Hashable:
    """The results of one run of onnxruntime count as one op."""
    return id(op.model) if isinstance(op, ops.Foreign) else op


def _traits(op: ops.Op) -> Hashable:
    match op:
        case ops.Constant() if DType.of(op.value).is_float:
            return op.sole_value, op.holds_mask
        case ops.Constant():  # Rules read positions.
            return tuple(hashlib.sha256(part.tobytes()).digest() for part in in_chunks(op.value))
        case ops.Rowwise():
            return op.name, op.width
        case ops.Opaque():
            return op.name, op.output
        case ops.Foreign():
            return op.name, op.results, op.output
    return op


def with_ops(node: Node, own: dict[ops.Op, ops.Op]) -> Node:
    """A term of one partition, as its representative has it."""
    new: dict[Node, Node] = {}
    for old in postorder([node], lambda node: node.operands):
        new[old] = Node(
            own.get(old.op, old.op), tuple(map(new.__getitem__, old.operands)), old.type
        )
    return new[node]


def partitions_of(graph: Graph) -> list[Partition]:
    source = _sources(graph)
    computed = [n for n in graph.nodes if source.get(n) is n and not isinstance(n.op, ops.Input)]
    is_large = len(computed) > MAX_WHOLE
    groups = list(_groups(_with_results_together(computed), source)) if is_large else []
    if len(groups) < 2:
        return [Partition(graph, {node: node for node in graph.nodes})]

    partitions = _partitions(graph, groups, source)
    repeats = Counter(partition.key for partition in partitions)
    if sum(count == 1 for count in repeats.values()) <= MANY_KINDS:
        return partitions
    batches: list[list[Node]] = []
    is_open = False
    for group, partition in zip(groups, partitions, strict=True):
        if is_open and repeats[partition.key] == 1 and len(batches[-1]) + len(group) <= MAX_WHOLE:
            batches[-1] += group
        else:
            batches.append(list(group))
        is_open = repeats[partition.key] == 1
    return _partitions(graph, batches, source)


def _with_results_together(nodes: list[Node]) -> list[Node]:
    """So that no cut falls between the results of one run of onnxruntime."""
    runs: dict[Hashable, list[Node]] = {}
    for node in nodes:
        key = _identity(node.op) if isinstance(node.op, ops.Foreign) else node
        runs.setdefault(key, []).append(node)
    return [node for run in runs.values() for node in run]


def _partitions(
    graph: Graph, groups: list[list[Node]], source: dict[Node, Node]
) -> list[Partition]:
    home = {node: i for i, group in enumerate(groups) for node in group}
    results: list[dict[Node, None]] = [{} for _ in groups]
    for node in graph.outputs:
        results[home.get(source.get(node, node), -1)][node] = None
    for node in home:
        for read in (source[x] for x in node.operands if x in source):
            if home.get(read, home[node]) != home[node]:
                results[home[read]][read] = None
    masked = masked_in(graph)
    return [
        _partition(set(group), list(outputs), source, masked)
        for group, outputs in zip(groups, results, strict=True)
    ]


def _sources(graph: Graph) -> dict[Node, Node]:
    """For each node that is no constant: the value that it views or pads, or else itself."""
    source: dict[Node, Node] = {}
    for node in graph.nodes:
        varying = [operand for operand in node.operands if operand in source]
        if len(varying) == 1 and isinstance(node.op, ops.View | ops.Reshape | ops.Concat):
            source[node] = source[varying[0]]
        elif varying or isinstance(node.op, _NEVER_CONSTANT) or _works_on_sizes(node):
            source[node] = node
    return source


def _works_on_sizes(node: Node) -> bool:
    """A mask or a table of angles is no constant if its size is open, and costs work to repeat."""
    is_free = not node.operands or isinstance(node.op, ops.View | ops.Reshape)
    return node.type.is_open and not is_free


def _groups(computed: list[Node], source: dict[Node, Node]) -> Iterator[list[Node]]:
    place = {node: i for i, node in enumerate(computed)}
    stored: set[Node] = set()
    multiplied_until: dict[Node, int] = {}
    last_read: dict[Node, int] = {}
    for node in computed:
        read = [source[x] for x in node.operands if source.get(x) in place]
        last_read |= dict.fromkeys(read, place[node])
        if isinstance(node.op, ops.MatMul):
            multiplied_until |= {x: place[node] for x in read if place[node] < place[x] + NEAR}
        if _is_library_call(node):
            stored.update(read)
    start = busy_until = needed_until = 0
    for i, node in enumerate(computed):
        is_scaled = any(isinstance(x.op, ops.Fill) for x in node.operands)  # That may be folded.
        is_plain = isinstance(node.op, _PLAIN) and not is_scaled
        is_long = i - start >= MAX_VALUES and needed_until <= i < len(computed) - 1
        needed_until = max(needed_until, last_read.get(node, 0))
        if (node in stored or is_long) and is_plain and busy_until <= i:
            yield computed[start : i + 1]
            start = i + 1
        busy_until = max(busy_until, multiplied_until.get(node, 0))
    yield computed[start:]


def _is_library_call(node: Node) -> bool:
    if isinstance(node.op, ops.MatMul):
        return not node.op.is_narrow(*(x.shape for x in node.operands))
    return isinstance(node.op, ops.Convolution | ops.Opaque | ops.LibraryOp)


def _partition(
    own: set[Node], outputs: list[Node], source: dict[Node, Node], masked: set[Node]
) -> Partition:
    def is_given(node: Node) -> bool:
        return source.get(node) is node and node not in own

    copies: dict[Node, Node] = {}
    inputs: list[Node] = []
    for node in postorder(outputs, lambda node: () if is_given(node) else node.operands):
        if is_given(node):
            inputs.append(
                Node(ops.Input(str(len(inputs)), node.type, node in masked), (), node.type)
            )
            copies[node] = inputs[-1]
        else:
            copies[node] = Node(node.op, tuple(copies[x] for x in node.operands), node.type)
    graph = Graph(tuple(inputs), tuple(copies[node] for node in outputs), ("",) * len(outputs))
    return Partition(graph, {copy: node for node, copy in copies.items()})
