"""The e-graph's tensor classes as buffers: which may feed which, and which are worth storing."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from eqsat._core.egraph.snapshot import ENode, Snapshot
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.ops import Foreign, MatMul, Scatter
from eqsat._core.plan.kernel import Buffer, Shaped
from eqsat._core.support.dag import reached_in_turn, strongly_connected
from eqsat.extract.fusion.unfused import foreign_calls


class Buffers:
    """A kernel's outputs must outrank its inputs, so a plan has none of the e-graph's cycles."""

    def __init__(self, graph: Graph, egraph: Snapshot, owns_outputs: bool) -> None:
        """With `owns_outputs`, each output needs memory that no input and no other output has."""
        self.tensors = _shared_by_reshapes(egraph)
        self.of_node = {node: self.tensors[c].buffer for node, c in egraph.class_of.items()}
        self.stores: dict[Buffer, list[ENode]] = defaultdict(list)
        self.derivations: dict[Buffer, list[tuple[ENode, Shaped]]] = {}
        for number, tensor in self.tensors.items():
            found = self.derivations.setdefault(tensor.buffer, [])
            for enode in egraph.classes[number]:
                if enode.head == "Store":
                    self.stores[tensor.buffer].append(enode)
                elif enode.head != "Reshape" and number not in enode.children:
                    found.append((enode, tensor))

        self.constants = self._constants(egraph)
        self.sources = self._made_by("Input") | self.constants.keys()
        self.outputs = [self.of_node[node] for node in graph.outputs]
        self.rank = self._ranks()
        self.copies: dict[Buffer, Buffer] = {}  # What each such buffer is a copy of.
        taken = set(self.sources)
        for i, buffer in enumerate(self.outputs if owns_outputs else ()):
            if buffer in taken and buffer.size:
                self.outputs[i] = Buffer(len(egraph.classes) + i, buffer.dtype, buffer.size)
                self.copies[self.outputs[i]] = buffer
            taken.add(buffer)
        self.reductions = self._made_by("Reduce")
        self.foreign = foreign_calls(graph, lambda node: self.tensors[egraph.class_of[node]])
        self.users = Counter(
            buffer
            for node in graph.nodes
            for buffer in {self.of_node[x] for x in node.operands} - {self.of_node[node]}
        )
        # Those that only the library can make. The others are also sums, which kernels can make.
        self.products = self._made_by("MatMul") - self.sources - self._sums()
        multiplied = self._read_by("MatMul")
        views = [e for b in multiplied for e, _ in self.derivations[b] if e.head == "Strided"]
        products = (n for n in graph.nodes if isinstance(n.op, MatMul))
        operands = (x for n in products if self.of_node[n] in self.products for x in n.operands)
        called = [node for node in graph.nodes if isinstance(node.op, Scatter | Foreign)]
        # These are in memory whatever we choose, so reading them adds no kernel.
        self.always_stored = {
            *self.sources,
            *self.outputs,
            *({self.of_node[x] for x in operands} - self._made_by("Strided")),
            *(self.of_node[x] for node in called for x in (node, *node.operands)),
        }
        # Storing any other value saves nothing: it has one reader, who reads it once, in order.
        self.worth_storing = (
            self.always_stored
            | self.reductions
            | self._made_by("Scan", "Sort", "MatMul")
            | self._read_by("Sort", "Gather", "GatherAlong", operands=1)
            | multiplied
            | {source for view in views for source in self.operands(view)}
            | (
                {buffer for buffer, users in self.users.items() if users > 1}
                | self._read_by("Broadcast")
                | self._made_by("Transpose")
            )
            - self._made_by("Fill", "Iota", "Sizes")
        )

    def operands(self, enode: ENode) -> list[Buffer]:
        return [self.tensors[child].buffer for child in enode.children]

    def may_feed(self, inputs: Iterable[Buffer], output: Buffer) -> bool:
        return all(self.rank[buffer] < self.rank[output] for buffer in inputs)

    def _constants(self, egraph: Snapshot) -> dict[Buffer, Node]:
        """The tensors to work out while planning: those that take no more room than their data."""
        found: dict[Buffer, Node] = {}
        for number, (node, data) in egraph.constants().items():
            if node.type.size <= data:
                found.setdefault(self.tensors[number].buffer, node)
        return found

    def _sums(self) -> set[Buffer]:
        """The results of reductions, and their casts."""
        return self.reductions | {
            buffer
            for buffer, found in self.derivations.items()
            if any(e.head == "Cast" and self.operands(e)[0] in self.reductions for e, _ in found)
        }

    def _made_by(self, *heads: str) -> set[Buffer]:
        return {
            b for b, found in self.derivations.items() if any(e.head in heads for e, _ in found)
        }

    def _read_by(self, *heads: str, operands: int | None = None) -> set[Buffer]:
        enodes = (e for found in self.derivations.values() for e, _ in found if e.head in heads)
        return {buffer for enode in enodes for buffer in self.operands(enode)[:operands]}

    def _ranks(self) -> dict[Buffer, int]:
        """The longest path from the sources. Within a cycle, the earliest derivation goes first."""
        needs = {
            buffer: []
            if buffer in self.sources
            else [x for e, _ in found for x in self.operands(e)]
            for buffer, found in self.derivations.items()
        }
        rank: dict[Buffer, int] = {}
        for component in strongly_connected(needs):
            floor = 0
            for buffer in sorted(component, key=lambda buffer: buffer.number):
                rank[buffer] = max([floor, *(rank[x] + 1 for x in needs[buffer] if x in rank)])
                floor = rank[buffer] + 1
        return rank


def _shared_by_reshapes(egraph: Snapshot) -> dict[int, Shaped]:
    neighbours: dict[int, list[int]] = defaultdict(list)
    for number in egraph.types:
        for enode in egraph.classes[number]:
            if enode.head == "Reshape":
                neighbours[number].append(enode.children[0])
                neighbours[enode.children[0]].append(number)
    tensors: dict[int, Shaped] = {}
    for group in reached_in_turn(egraph.types, neighbours.__getitem__):
        first = egraph.types[min(group)]
        buffer = Buffer(min(group), first.dtype, first.size)
        tensors |= {number: Shaped(buffer, egraph.types[number].shape) for number in group}
    return dict(sorted(tensors.items()))
