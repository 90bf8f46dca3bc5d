"""From a model to a better model: saturate, then extract for a runtime that runs op by op."""

import itertools
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import onnx

from eqsat._core.egraph.analysis import masked_in
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.partitions import Partition
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import Progress
from eqsat._onnx.export.assembling import Assembly
from eqsat._onnx.export.barriers import Imported
from eqsat._onnx.export.bodies import has_bodies, import_body, is_plain
from eqsat._onnx.export.costs import MOVEMENT
from eqsat._onnx.export.lowerings import Lowering, Lowerings, ValueKey
from eqsat._onnx.export.onnx_builder import OnnxBuilder
from eqsat._onnx.export.vocabulary import Vocabulary
from eqsat._onnx.export.writers import Own
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin
from eqsat._onnx.structure import defined_in, graphs_in, subgraphs
from eqsat._optimizer import Search, search
from eqsat._settings import Settings
from eqsat.extract.solve.extractors import checked
from eqsat.extract.solve.greedy import greedy
from eqsat.extract.solve.problem import Option, Problem
from eqsat.rules._composites import for_write_back

# Kernels are the runtime's business, and it finds a norm by its Pow.
LEFT_OUT = (
    "fusion",
    "split",
    "chains",
    "reductions",
    "square",
    "small_power",
    "matmul_as_sum",
)
ROUNDS_SCALE = 2  # With no fusion to read through it, a view must travel to meet its inverse.


@dataclass(frozen=True)
class Rewriting:
    """`search` is that of the main graph."""

    model: Model
    imported: Imported
    onnx_builder: OnnxBuilder
    search: Search
    searches: list[Search]  # With those of its subgraphs.
    stop_reason: str
    seconds: float


def census(nodes: Iterable[onnx.NodeProto]) -> dict[str, int]:
    """With the nodes of their subgraphs."""
    pending = list(nodes)
    for node in pending:
        pending += (inner for graph in subgraphs(node) for inner in graph.node)
    counts = Counter(node.op_type for node in pending if node.op_type != "Constant")
    return {"nodes": counts.total(), "movement": sum(counts[op] for op in MOVEMENT)}


def rewrite(
    model: Model, imported: Imported, settings: Settings, progress: Progress = lambda _: None
) -> Rewriting:
    start = time.monotonic()
    rewriter = _Rewriter(model, settings, progress)
    onnx_builder, found = rewriter.graph(model, imported)
    seconds = time.monotonic() - start
    reason = "time_limit" if seconds >= settings.budget.seconds else found.stop_reason
    return Rewriting(model, imported, onnx_builder, found, rewriter.searches, reason, seconds)


class _Rewriter:
    """A model's graph and its subgraphs share one time limit."""

    def __init__(self, model: Model, settings: Settings, progress: Progress) -> None:
        settings = replace(settings, rules=for_write_back(settings.rules))
        self._settings = settings.without(LEFT_OUT, ROUNDS_SCALE * settings.budget.rounds)
        self._vocabulary, self._progress = Vocabulary(model), progress
        self.searches: list[Search] = []
        self._deadline = time.monotonic() + settings.budget.seconds
        self._names = {
            name for _, graph in graphs_in(model.proto.graph) for name in defined_in(graph)
        }
        self._prefixes = itertools.chain(["eqsat_"], map("eqsat_body{}_".format, itertools.count()))

    @property
    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def graph(self, model: Model, imported: Imported) -> tuple[OnnxBuilder, Search]:
        graph = _with_sources(imported)
        budget = replace(self._settings.budget, seconds=self._seconds_left)
        found = search(graph, replace(self._settings, budget=budget), self._progress)
        self.searches.append(found)
        self._progress(f"Extracting from {found.enodes:,} e-nodes")
        onnx_builder = OnnxBuilder(model, imported, next(self._prefixes), self._names)
        chosen = {
            key: self._cheapest(partition, saturation.egraph, imported, found.is_exact)
            for key, (partition, saturation) in found.solved.items()
        }
        masked = masked_in(graph)
        improved = {
            x.op: self._with_bodies(x.op, model, imported, masked)
            for x in graph.nodes
            if has_bodies(x.op)
        }
        names: dict[Node, Any] = {x: x.op.name for x in graph.inputs if isinstance(x.op, ops.Input)}
        for partition in found.partitions:
            representative, saturation = found.solved[partition.key]
            own = {a: improved.get(b, b) for a, b in partition.counterparts(representative).items()}
            classes = {
                partition.whole[b]: saturation.egraph.class_of[a]
                for a, b in zip(representative.graph.nodes, partition.graph.nodes, strict=True)
            }
            given = (
                partition.whole[x] for x in partition.graph.inputs if isinstance(x.op, ops.Input)
            )
            written = _written(
                chosen[partition.key], onnx_builder, own, {classes[x]: names[x] for x in given}
            )
            for node, number in classes.items():
                if number in written:
                    names[node] = written[number]
                    for original in imported.names.get(node, ()):
                        onnx_builder.equals(written[number], original)
        onnx_builder.finish(imported.graph.outputs, names)
        return onnx_builder, found

    def _with_bodies(self, op: Any, model: Model, imported: Imported, masked: set[Node]) -> ops.Op:
        origin: Origin = op.origin
        node = onnx.NodeProto()
        node.CopyFrom(origin.proto)
        for body in filter(is_plain, subgraphs(node)):
            if len(body.node) > 1 and self._seconds_left:
                try:
                    inner, around = import_body(body, origin, model, imported, masked)
                except EqsatError:  # It may be that it never runs at these sizes.
                    continue
                Assembly(inner, around, self.graph(inner, around)[0]).refill(body)
        return replace(op, origin=origin._replace(proto=node))  # type: ignore[no-any-return]

    def _cheapest(
        self, partition: Partition, egraph: Snapshot, imported: Imported, is_exact: bool
    ) -> list[Lowering]:
        """The lowerings that make its outputs, in order. The search starts from the original."""
        given = [
            Lowering(0.0, egraph.class_of[x], (), lambda *_: None, True)
            for x in partition.graph.inputs
            if isinstance(x.op, ops.Input)
        ]
        offered = Lowerings(partition, egraph, imported, self._vocabulary, is_exact)
        lowerings = given + offered.lowerings
        number: dict[ValueKey, int] = {}

        def option(lowering: Lowering) -> Option:
            inputs = tuple(number.setdefault(x, len(number)) for x in lowering.inputs)
            return Option(lowering.cost, (number.setdefault(lowering.value, len(number)),), inputs)

        options = list(map(option, lowerings))
        possible = greedy(Problem(options, ())).keys()
        usable = [i for i, option in enumerate(options) if possible >= set(option.inputs)]
        lowerings, options = [lowerings[i] for i in usable], [options[i] for i in usable]
        roots = [number.get(egraph.class_of[node], -1) for node in partition.graph.outputs]
        if not possible >= set(roots):
            raise EqsatError(
                f"a part of the model cannot be written at opset {self._vocabulary.opset} for "
                "every size; bind its dimensions with --dim or --input-shape"
            )
        preferring = [
            o._replace(cost=o.cost * (1 if w.is_original else 100))
            for o, w in zip(options, lowerings, strict=True)
        ]
        start = greedy(Problem(preferring, roots))
        problem = Problem(options, roots, start, self._settings.effort.solves_whole)
        choice = checked(self._settings.extractor, problem, self._seconds_left).choice
        return [lowerings[choice[x]] for x in problem.needed(choice) if choice[x] >= len(given)]


def _with_sources(imported: Imported) -> Graph:
    """A barrier whose shape may be read is written, and is dropped again if none reads it."""
    graph = imported.graph
    extra = [x for x in imported.sizes.sources if x not in (*graph.inputs, *graph.outputs)]
    names = graph.output_names + ("",) * len(extra)
    return replace(graph, outputs=(*graph.outputs, *extra), output_names=names)


def _written(
    lowerings: Iterable[Lowering], onnx_builder: OnnxBuilder, own: Own, given: dict[Hashable, Any]
) -> dict[ValueKey, Any]:
    """The name of each value."""
    names = dict(given)
    for lowering in lowerings:
        inputs = [names[x] for x in lowering.inputs]
        names[lowering.value] = lowering.write(onnx_builder, own, inputs)
    return names
