"""Extraction from end to end: candidates, selection, and the unfused plan to beat."""

import itertools
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.ops import Constant, Foreign, Op
from eqsat._core.ir.partitions import Partition, with_ops
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Shaped
from eqsat._core.plan.plan import Copy, Plan, Step
from eqsat._core.plan.renaming import renamed
from eqsat._core.support.effort import Effort
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.candidates import candidates
from eqsat.extract.fusion.cuts import Cuts
from eqsat.extract.fusion.generation import Generation, Selection
from eqsat.extract.fusion.joining import joined
from eqsat.extract.fusion.launches import as_launches
from eqsat.extract.fusion.pool import Pool
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.unfused import unfused
from eqsat.extract.solve.extractors import Extractor


class Extracted(NamedTuple):
    """The steps for one kind of partition, on buffers of its own."""

    steps: list[Step]
    of_node: Mapping[Node, Buffer]
    outputs: Sequence[Buffer]
    constants: Mapping[Buffer, Node]
    selection: Selection | None = None

    @property
    def predicted_us(self) -> float:
        return sum(step.predicted_us for step in self.steps)


Parts: TypeAlias = Mapping[Hashable, Extracted]  # By the key of the partition.


@dataclass(frozen=True)
class Extraction:
    """Past the deadline, what is left of the graph stays unfused."""

    graph: Graph
    partitions: Sequence[Partition]
    egraphs: Mapping[Hashable, tuple[Partition, Snapshot]]
    always_round: bool
    pricer: Pricer
    extractor: Extractor
    effort: Effort
    deadline: float

    def unfused_plan(self) -> Plan:
        steps, buffers, outputs, constants, _ = unfused_extracted(self.graph, self.pricer)
        return self._plan(buffers, outputs, constants, steps)

    def unfused_steps(self, key: Hashable) -> Extracted:
        return unfused_extracted(self.egraphs[key][0].graph, self.pricer)

    def best_steps(self, key: Hashable, pricer: Pricer) -> Extracted:
        def out_of_time() -> bool:
            return time.monotonic() >= self.deadline

        if out_of_time():
            return self.unfused_steps(key)
        partition, egraph = self.egraphs[key]
        buffers = Buffers(partition.graph, egraph, owns_outputs=len(self.partitions) == 1)
        cuts = Cuts(egraph, buffers, pricer, self.effort.cuts_kept)
        generation = Generation(
            Pool(candidates(buffers, cuts, pricer, out_of_time), buffers, pricer),
            lambda steps: joined(steps, buffers.outputs, cuts, pricer, out_of_time),
            pricer.target.launch_us(pricer.device),
            self.deadline,
        )
        generation.explore(self.effort.steps_explored)
        steps, selection = generation.select(self.extractor, self.effort.solves_whole)
        steps = [pricer.price(work) for step in steps for work in as_launches(step.work)]
        return Extracted(steps, buffers.of_node, buffers.outputs, buffers.constants, selection)

    def assembled(self, parts: Parts) -> Plan:
        """Each partition gets the steps of its kind, on buffers and weights of its own."""
        return self.placed(parts)[0]

    def placed(self, parts: Parts) -> tuple[Plan, list[dict[Buffer, Buffer]]]:
        """That plan, and for each partition which of the plan's buffers each of its kind's is."""
        renamings = []
        numbers = itertools.count()
        buffers = {x: Buffer(next(numbers), x.dtype, x.type.size) for x in self.graph.inputs}
        constants: dict[Buffer, Node] = {}
        weights: dict[Op, Buffer] = {}
        steps: list[Step] = []
        for partition in self.partitions:
            representative, own = self.egraphs[partition.key][0], parts[partition.key]
            ops = partition.counterparts(representative)
            given = zip(representative.graph.inputs, partition.graph.inputs, strict=True)
            new = {own.of_node[a]: buffers[partition.whole[b]] for a, b in given}
            touched = (b for step in own.steps for b in (*step.work.inputs, *step.work.outputs))
            for old in (*touched, *own.outputs):
                if old not in new:
                    new[old] = Buffer(next(numbers), old.dtype, old.size)
                    if old in own.constants:
                        value = with_ops(own.constants[old], ops)
                        if not value.operands:  # A weight that partitions share is in memory once.
                            new[old] = weights.setdefault(value.op, new[old])
                        constants[new[old]] = value
            steps += [renamed(_with_ops(step, ops), new.__getitem__) for step in own.steps]
            renamings.append(new)
            results = [new[buffer] for buffer in own.outputs]
            for y, buffer in zip(partition.graph.outputs, results, strict=True):
                buffers.setdefault(partition.whole[y], buffer)
        if len(self.partitions) > 1:
            results = [buffers[y] for y in self.graph.outputs]
        return self._plan(buffers, results, constants, steps), renamings

    def _plan(
        self,
        buffers: Mapping[Node, Buffer],
        results: Sequence[Buffer],
        constants: Mapping[Buffer, Node],
        steps: list[Step],
    ) -> Plan:
        """Adds what `steps` lack: the constants, and memory of its own for every output."""
        unclaimed = {buffer for step in steps for buffer in step.work.outputs}
        outputs = []
        copies = []
        for i, (node, result) in enumerate(zip(self.graph.outputs, results, strict=True)):
            buffer = result
            if buffer in unclaimed:
                unclaimed.remove(buffer)
            else:
                buffer = Buffer(-1 - i, buffer.dtype, buffer.size)
                if buffer.size:
                    copies.append(self.pricer.price(Copy(result, buffer)))
            outputs.append(Shaped(buffer, node.shape))
        steps = [*steps, *copies]
        read = {b: constants[b] for step in steps for b in step.work.inputs if b in constants}
        inputs = tuple(buffers[node] for node in self.graph.inputs)
        return Plan(inputs, read, tuple(steps), tuple(outputs), self.always_round)


def _with_ops(step: Step, own: Mapping[Op, Op]) -> Step:
    """Partitions that are alike may still hand onnxruntime other weights."""
    if isinstance(step.work, Call) and isinstance(op := own.get(step.work.op), Foreign):
        return replace(step, work=replace(step.work, op=op))
    return step


def unfused_extracted(graph: Graph, pricer: Pricer) -> Extracted:
    works, buffers = unfused(graph)
    constants = {buffers[node]: node for node in graph.nodes if isinstance(node.op, Constant)}
    outputs = [buffers[node] for node in graph.outputs]
    return Extracted(list(map(pricer.price, works)), buffers, outputs, constants)
