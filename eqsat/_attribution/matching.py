"""Which steps compute each op of a graph.

A value of the plan that the e-graph holds equal to an op's result is an *anchor*. Between anchors,
the plan's values do the work of the graph's ops, however the rules have rewritten it. So the steps
of a split reduction all belong to the reduction, and a merged product to each of its slices.
Where several ops lie between anchors, each gets the values that do its kind of arithmetic.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from eqsat._attribution.values import Classes, Value, kind_of, values_of
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.index.sizes import magnitude
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.plan.kernel import Buffer
from eqsat._core.support.dag import postorder
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.search import Extracted


class Matching:
    """`steps` has the numbers of the steps, in order, for each node of the graph.

    `purposes` has, for each buffer that a step writes, the nodes whose work ends in it.
    """

    def __init__(self, graph: Graph, extracted: Extracted, egraph: Snapshot | None) -> None:
        """`egraph` is None if the steps are the unfused ones."""
        self._graph, self._buffer = graph, extracted.of_node
        buffers = Buffers(graph, egraph, owns_outputs=False) if egraph else None
        self._classes = Classes(egraph, buffers)
        self._constants = {x for x in graph.nodes if self._buffer[x] in extracted.constants}
        self._nodes: dict[Buffer, list[Node]] = defaultdict(list)
        self._same_as: dict[Node, Node] = {}
        self._place = {node: i for i, node in enumerate(graph.nodes)}
        for node in graph.nodes:
            self._note(node)

        values, self._written = values_of(extracted.steps, self._classes)
        self._anchors = {x: found for x in values if x.kind and (found := self._results(x))}
        self._anchored = {node for nodes in self._anchors.values() for node in nodes}
        self._steps: dict[Node, set[int]] = defaultdict(set)
        self._starts: dict[Node, set[int]] = defaultdict(set)  # Where it reads its operands.
        self._serves: dict[Value, dict[Node, None]] = defaultdict(dict)
        for value, nodes in self._anchors.items():
            work = [value, *self._values_below(value.operands)]
            for node in nodes:
                self._share(work, [node, *self._nodes_below(node.operands)])
        for y in graph.outputs:  # It may be put together from values that no op has.
            work = self._values_below(self._written.get(self._buffer[y], ()))
            self._share(work, self._nodes_below([y]))
        self._place_movements()
        self.steps = {node: tuple(sorted(self._steps[node])) for node in graph.nodes}
        self.purposes = {b: self._purposes(values) for b, values in self._written.items()}

    def _note(self, node: Node) -> None:
        """An op that gives back a value it was made from, as a reshape does, needs no step."""
        equal = self._nodes[self._buffer[node]]
        if equal:
            first = self._place[equal[0]]
            below = postorder(node.operands, lambda x: x.operands * (self._place[x] > first))
            if earlier := next((x for x in below if x in equal), None):
                self._same_as[node] = earlier
                return
        equal.append(node)

    def _operands(self, node: Node) -> Sequence[Node]:
        if node in self._constants:
            return ()
        return [self._same_as[node]] if node in self._same_as else node.operands

    def _computes(self, node: Node) -> bool:
        return bool(kind_of(node.op)) and node not in self._same_as and node not in self._constants

    def _results(self, value: Value) -> list[Node]:
        """The ops of which the value is the result, or a part of the result, or several results."""

        def nodes_in(tensors: Iterable[Buffer]) -> list[Node]:
            found = {node for tensor in tensors for node in self._nodes.get(tensor, ())}
            return sorted(found, key=self._place.__getitem__)

        own = nodes_in(value.tensors)
        if found := list(filter(self._computes, own)):
            return found
        # A small tensor says best which elements of a merged one this value gives.
        for tensor in sorted(value.tensors, key=lambda x: (magnitude(x.size), x.number)):
            related = nodes_in([*self._classes.made_of(tensor), *self._classes.holding(tensor)])
            if found := list(filter(self._computes, related)):
                return found
        moved = postorder(own, lambda x: () if self._computes(x) else self._operands(x))
        return list(filter(self._computes, moved))

    def _values_below(self, values: Iterable[Value]) -> list[Value]:
        below = postorder(values, lambda x: () if x in self._anchors else x.operands)
        return [x for x in below if x.kind and x not in self._anchors]

    def _nodes_below(self, nodes: Iterable[Node]) -> list[Node]:
        below = postorder(nodes, lambda x: () if x in self._anchored else self._operands(x))
        return [x for x in reversed(below) if self._computes(x) and x not in self._anchored]

    def _share(self, work: Sequence[Value], nodes: Sequence[Node]) -> None:
        """The values do the work of the nodes. The first of each is the last to be computed."""
        if not (work and nodes):
            return
        own = {node: [x for x in work if x.kind == kind_of(node.op)] for node in nodes}
        kinds = {kind_of(node.op) for node in nodes}
        rest = [x for x in work if x.kind not in kinds]
        if all(own.values()):
            own[nodes[0]] += rest
        for node, values in own.items():
            # With no arithmetic left for it, it was folded into that of the others.
            steps = {x.step for x in values or rest or work[:1]}
            self._steps[node] |= steps
            self._starts[node].add(min(steps))
            for value in values or rest:
                self._serves[value][node] = None

    def _place_movements(self) -> None:
        """A view or a concat is computed where it is stored, or else where it is read."""
        for node in reversed(self._graph.nodes):
            if not self._computes(node) and node not in self._same_as:
                if stores := {x.step for x in self._written.get(self._buffer[node], ())}:
                    self._starts[node] = stores
                is_moved = stores or (node.operands and node not in self._constants)
                self._steps[node] = self._starts[node] if is_moved else set()
            for operand in self._operands(node):
                if not self._computes(operand):
                    self._starts[operand] |= self._starts[node]

    def _purposes(self, values: Iterable[Value]) -> list[Node]:
        last = postorder(values, lambda x: () if x.kind else x.operands)
        served: Mapping[Node, None] = {
            node: None for x in last for node in self._anchors.get(x) or self._serves[x]
        }
        return sorted(served, key=self._place.__getitem__)
