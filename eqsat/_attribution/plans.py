"""A plan in the user's terms: the names of its buffers, and the ops that each step computes.

    attributor = Attributor(optimize(graph, settings))
    whole = attributor.whole()  # Of `result.after`.
    part = attributor.part(result.search.partitions[7])  # Of that one repeat, with its own names.

Nodes are always those of the whole graph, `result.search.graph`, which has their names.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from eqsat._attribution.labels import Label, Weights, class_labels, label_of, origins_of
from eqsat._attribution.matching import Matching
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.names import Origin
from eqsat._core.ir.partitions import Partition
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Plan
from eqsat._optimizer import Optimization
from eqsat.extract.fusion.search import Extracted, unfused_extracted


@dataclass(frozen=True)
class Attribution:
    """`steps` has, for each node, the places in `plan.steps` of those that compute it.

    There are several if the op is split or computed again, and several ops may share one. There are
    none for an input, a constant that is worked out beforehand, a reshape, or an op that the rules
    have removed. Any other view belongs to the steps that store it, or else to those that read it.

    `buffers` has a label for each buffer of `plan.names`.
    """

    graph: Graph
    plan: Plan
    steps: Mapping[Node, tuple[int, ...]]
    buffers: Mapping[Buffer, Label]

    @cached_property
    def nodes(self) -> list[list[Node]]:
        """For each step, the nodes that it computes. A step that only copies has none."""
        found: list[list[Node]] = [[] for _ in self.plan.steps]
        for node, numbers in self.steps.items():
            for number in numbers:
                found[number].append(node)
        return found

    def origins(self, step: int) -> tuple[Origin, ...]:
        """The user's nodes or lines that a step computes, in whole or in part."""
        return origins_of(self.graph, self.nodes[step])


class Attributor:
    """Each kind of partition is matched with its steps once, however often it repeats."""

    def __init__(self, result: Optimization) -> None:
        self._result, self._graph = result, result.search.graph
        self._matchings: dict[Hashable, Matching] = {}

    def whole(self) -> Attribution:
        """Of `result.after`. The steps of each partition follow those of the one before.

        But if `result.after is result.before`, they are the unfused steps of the whole graph.
        """
        result, graph = self._result, self._graph
        if result.after is result.before:
            unfused = unfused_extracted(graph, result.extraction.pricer)
            gathered = _Gathering(graph, result.after)
            same = {buffer: buffer for buffer in result.after.names}
            nodes = {node: node for node in graph.nodes}
            gathered.add(Matching(graph, unfused, None), unfused, nodes, same)
        else:
            gathered = _Gathering(graph, result.after)
            renamings = result.extraction.placed(result.parts)[1]
            for partition, renaming in zip(result.search.partitions, renamings, strict=True):
                own = result.parts[partition.key]
                gathered.add(self._matching(partition.key), own, self._nodes(partition), renaming)
        return gathered.attribution(graph.outputs)

    def part(self, partition: Partition, other: Extracted | None = None) -> Attribution:
        """Of a plan for one partition alone, whose inputs and outputs are the partition's.

        Its steps are `result.parts[partition.key]`, or else `other` steps for the same key.
        """
        key, result = partition.key, self._result
        own = other or result.parts[key]
        itself = Partition(partition.graph, {node: node for node in partition.graph.nodes})
        alone = replace(result.extraction, graph=partition.graph, partitions=[itself])
        plan, (renaming,) = alone.placed({key: own})
        gathered = _Gathering(self._graph, plan)
        matching = self._matched(key, other) if other else self._matching(key)
        gathered.add(matching, own, self._nodes(partition), renaming)
        return gathered.attribution([partition.whole[y] for y in partition.graph.outputs])

    def classes(self, partition: Partition) -> dict[int, Label]:
        """By the numbers of the classes in the e-graph for the partition's key."""
        representative, saturation = self._result.search.solved[partition.key]
        return class_labels(self._graph, partition, representative, saturation.egraph.in_primitives)

    def _nodes(self, partition: Partition) -> dict[Node, Node]:
        """What each node of its representative is in the whole graph, for this repeat."""
        representative = self._result.search.solved[partition.key].partition
        pairs = zip(representative.graph.nodes, partition.graph.nodes, strict=True)
        return {theirs: partition.whole[ours] for theirs, ours in pairs}

    def _matching(self, key: Hashable) -> Matching:
        if key not in self._matchings:
            self._matchings[key] = self._matched(key, self._result.parts[key])
        return self._matchings[key]

    def _matched(self, key: Hashable, extracted: Extracted) -> Matching:
        partition, saturation = self._result.search.solved[key]
        egraph = saturation.egraph.in_primitives if extracted.selection else None
        return Matching(partition.graph, extracted, egraph)


class _Gathering:
    """Takes the partitions of a plan in order."""

    def __init__(self, graph: Graph, plan: Plan) -> None:
        self._graph, self._plan, self._first_step = graph, plan, 0
        self._steps: dict[Node, list[int]] = defaultdict(list)
        self._held: dict[Buffer, list[Node]] = defaultdict(list)
        self._purposes: dict[Buffer, list[Node]] = {}

    def add(
        self,
        matching: Matching,
        extracted: Extracted,
        nodes: Mapping[Node, Node],
        renaming: Mapping[Buffer, Buffer],
    ) -> None:
        for theirs, node in nodes.items():
            self._steps[node] += (self._first_step + i for i in matching.steps[theirs])
            if buffer := renaming.get(extracted.of_node[theirs]):
                self._held[buffer].append(node)
        for old, purposes in matching.purposes.items():
            self._purposes[renaming[old]] = [nodes[x] for x in purposes]
        self._first_step += len(extracted.steps)

    def attribution(self, outputs: Sequence[Node]) -> Attribution:
        for (buffer, _), node in zip(self._plan.outputs, outputs, strict=True):
            self._held[buffer].append(node)  # It may be a copy.
        steps = {node: tuple(numbers) for node, numbers in self._steps.items()}
        weights = Weights(self._graph, steps)
        labels = {buffer: self._label(buffer, weights) for buffer in self._plan.names}
        return Attribution(self._graph, self._plan, steps, labels)

    def _label(self, buffer: Buffer, weights: Weights) -> Label:
        graph = self._graph
        label = label_of(graph, self._held[buffer])
        if not label.tensors and buffer in self._plan.constants:
            found = weights.label(self._plan.constants[buffer])
            return found._replace(origins=label.origins or found.origins)
        if not self._held[buffer]:
            return Label(origins=origins_of(graph, self._purposes.get(buffer, ())))
        return label
