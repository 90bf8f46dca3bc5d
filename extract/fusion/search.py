"""Extraction from end to end: candidates, selection, merging, and the unfused plan to beat."""

import itertools
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.ops import Constant, Op
from eqsat._core.ir.pieces import Piece, with_ops
from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Copy, Plan, Shaped, Step
from eqsat._core.plan.renaming import renamed
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.candidates import candidates
from eqsat.extract.fusion.cuts import Cuts
from eqsat.extract.fusion.merging import merge, sharing_rows, without_calls
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.unfused import unfused
from eqsat.extract.solve.extractors import Extractor, checked
from eqsat.extract.solve.problem import Option, Problem, Solved


class Selection(NamedTuple):
    """The extractor's part: the candidates, as steps and as a problem, and what it chose."""

    pool: list[Step]
    problem: Problem
    solved: Solved


class Extracted(NamedTuple):
    """The steps for one kind of piece, on buffers of its own."""

    steps: list[Step]
    of_node: Mapping[Node, Buffer]
    constants: Mapping[Buffer, Node]
    selection: Selection | None = None

    @property
    def predicted_us(self) -> float:
        return sum(step.predicted_us for step in self.steps)


Parts: TypeAlias = Mapping[Hashable, Extracted]  # By the key of the piece.


@dataclass(frozen=True)
class Extraction:
    """Past the deadline, what is left of the graph stays unfused."""

    graph: Graph
    pieces: Sequence[Piece]
    egraphs: Mapping[Hashable, tuple[Piece, Snapshot]]
    always_round: bool
    pricer: Pricer
    extractor: Extractor
    deadline: float

    def unfused_plan(self) -> Plan:
        steps, buffers, constants, _ = _unfused(self.graph, self.pricer)
        return self._plan(buffers, constants, steps)

    def unfused_steps(self, key: Hashable) -> Extracted:
        return _unfused(self.egraphs[key][0].graph, self.pricer)

    def best_steps(self, key: Hashable, pricer: Pricer) -> Extracted:
        def out_of_time() -> bool:
            return time.monotonic() >= self.deadline

        piece, egraph = self.egraphs[key]
        buffers = Buffers(piece.graph, egraph)
        cuts = Cuts(egraph, buffers, pricer.target, pricer.device)
        pool = candidates(buffers, cuts, pricer, out_of_time)
        problem = _problem(pool, buffers)
        seconds = max(self.deadline - time.monotonic(), 0.0)
        selection = Selection(pool, problem, checked(self.extractor, problem, seconds))
        steps = _in_order(selection, pricer)
        steps = merge(steps, buffers.outputs, sharing_rows, cuts, pricer, out_of_time)
        steps = _without_unused(steps, buffers, pricer)
        steps = pricer.target.packed(steps, buffers.outputs, cuts, pricer, out_of_time)
        steps = without_calls(steps, pricer)
        return Extracted(steps, buffers.of_node, buffers.constants, selection)

    def assembled(self, parts: Parts) -> Plan:
        """Each piece gets the steps of its kind, on buffers and weights of its own."""
        numbers = itertools.count()
        buffers = {x: Buffer(next(numbers), x.dtype, x.type.size) for x in self.graph.inputs}
        constants: dict[Buffer, Node] = {}
        weights: dict[Op, Buffer] = {}
        steps: list[Step] = []
        for piece in self.pieces:
            twin, own = self.egraphs[piece.key][0], parts[piece.key]
            ops = piece.counterparts(twin)
            given = zip(twin.graph.inputs, piece.graph.inputs, strict=True)
            new = {own.of_node[a]: buffers[piece.whole[b]] for a, b in given}
            results = list(map(own.of_node.__getitem__, twin.graph.outputs))
            touched = (b for step in own.steps for b in (*step.work.inputs, *step.work.outputs))
            for old in (*touched, *results):
                if old not in new:
                    new[old] = Buffer(next(numbers), old.dtype, old.size)
                    if old in own.constants:
                        value = with_ops(own.constants[old], ops)
                        if not value.operands:  # A weight that pieces share is in memory once.
                            new[old] = weights.setdefault(value.op, new[old])
                        constants[new[old]] = value
            steps += [renamed(step, new.__getitem__) for step in own.steps]
            for y, buffer in zip(piece.graph.outputs, results, strict=True):
                buffers[piece.whole[y]] = new[buffer]
        return self._plan(buffers, constants, steps)

    def _plan(
        self, buffers: Mapping[Node, Buffer], constants: Mapping[Buffer, Node], steps: list[Step]
    ) -> Plan:
        """Adds what `steps` lack: the constants, and memory of its own for every output."""
        unclaimed = {buffer for step in steps for buffer in step.work.outputs}
        outputs = []
        for i, node in enumerate(self.graph.outputs):
            buffer = buffers[node]
            if buffer in unclaimed:
                unclaimed.remove(buffer)
            else:
                buffer = Buffer(-1 - i, buffer.dtype, buffer.size)
                if buffer.size:
                    steps = [*steps, self.pricer.price(Copy(buffers[node], buffer))]
            outputs.append(Shaped(buffer, node.shape))
        read = {b: constants[b] for step in steps for b in step.work.inputs if b in constants}
        inputs = tuple(buffers[node] for node in self.graph.inputs)
        return Plan(inputs, read, tuple(steps), tuple(outputs), self.always_round)


def _unfused(graph: Graph, pricer: Pricer) -> Extracted:
    works, buffers = unfused(graph)
    constants = {buffers[node]: node for node in graph.nodes if isinstance(node.op, Constant)}
    return Extracted(list(map(pricer.price_alike, works)), buffers, constants)


def _problem(pool: Sequence[Step], buffers: Buffers) -> Problem:
    def values(among: Sequence[Buffer]) -> tuple[int, ...]:
        return tuple(b.number for b in among if b.size and b not in buffers.sources)

    options = [Option(s.predicted_us, values(s.work.outputs), values(s.work.inputs)) for s in pool]
    first = {value: n for n in reversed(range(len(options))) for value in options[n].outputs}
    return Problem(options, values(buffers.outputs), first)


def _in_order(selection: Selection, pricer: Pricer) -> list[Step]:
    """The chosen steps, each as early as its inputs allow."""
    pool, problem, (choice, _) = selection
    depth: dict[int, int] = {}
    makes: dict[int, set[int]] = {}
    for value in problem.needed(choice):
        depth[value] = 1 + max((depth[x] for x in problem.options[choice[value]].inputs), default=0)
        makes.setdefault(choice[value], set()).add(value)
    order = sorted(makes, key=lambda number: depth[min(makes[number])])
    return [_only(pool[number], makes[number], pricer) for number in order]


def _without_unused(steps: Sequence[Step], buffers: Buffers, pricer: Pricer) -> list[Step]:
    wanted = {buffer.number for buffer in buffers.outputs}
    kept = []
    for step in reversed(steps):
        if any(buffer.number in wanted for buffer in step.work.outputs):
            kept.append(_only(step, wanted, pricer))
            wanted.update(buffer.number for buffer in kept[-1].work.inputs)
    return kept[::-1]


def _only(step: Step, wanted: set[int], pricer: Pricer) -> Step:
    if not isinstance(step.work, Kernel):
        return step
    return pricer.price(Kernel(tuple(s for s in step.work.stores if s.buffer.number in wanted)))
