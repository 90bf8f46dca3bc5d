"""One graph and its plans, which run at all the shapes that its inputs allow."""

import threading
from collections.abc import Sequence
from functools import cached_property

from eqsat._core.generalising import Mismatch, Values, matched
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.open_plan import OpenPlan
from eqsat._core.plan.plan import Plan
from eqsat._core.substitution import Substitution
from eqsat._core.support.bounded import BoundedDict
from eqsat._inputs import Signature
from eqsat._open_executors import OpenExecutors, open_executors
from eqsat._program import Program
from eqsat._settings import Settings
from eqsat._stored import cached_open_plan, cached_plan
from eqsat.runtime._executor import Executor
from eqsat.runtime.cpu.executor import CpuExecutor

MAX_SHAPES = 256  # What was worked out for older ones is worked out again, with no search.


class Variant:
    def __init__(self, graph: Graph, plan: Plan | OpenPlan, backend: str, threads: int | None):
        self.graph, self.plan, self.backend, self.threads = graph, plan, backend, threads
        self.patterns = [x.shape for x in graph.inputs]
        self._known: dict[tuple[Shape, ...], Program] = BoundedDict(MAX_SHAPES)
        self._lock = threading.RLock()

    @staticmethod
    def planned(graph: Graph, settings: Settings, backend: str) -> "Variant":
        is_open = any(x.type.is_open for x in graph.inputs)
        plan = cached_open_plan(graph, settings) if is_open else cached_plan(graph, settings)
        return Variant(graph, plan, backend, settings.threads)

    def with_names_of(self, graph: Graph) -> "Variant":
        """For a graph that is like ours but for its names."""
        ours, theirs = (
            [(each.names.origins.get(x), each.names.tensors.get(x)) for x in each.nodes]
            for each in (self.graph, graph)
        )
        return self if ours == theirs else Variant(graph, self.plan, self.backend, self.threads)

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.graph)

    @cached_property
    def executors(self) -> OpenExecutors:
        assert isinstance(self.plan, OpenPlan)
        return open_executors(self.backend, self.plan, self.threads)

    def at(self, shapes: tuple[Shape, ...]) -> Program | Mismatch:
        """The program for inputs of these shapes, whose ranks must be right."""
        if program := self._known.get(shapes):
            return program
        if isinstance(values := matched(self.patterns, shapes), Mismatch):
            return values
        with self._lock:
            if isinstance(self.plan, Plan):
                program = Program(self.graph, self.plan, self.backend, self.threads)
            else:
                program = _SizedProgram(self, self.plan, values)
            return self._known.setdefault(shapes, program)


class _SizedProgram(Program):
    """It is only ever called."""

    def __init__(self, variant: Variant, plans: OpenPlan, values: Values) -> None:
        self._graph, self._plan = variant.graph, plans.nearest(values).plan
        self._backend, self._threads = variant.backend, variant.threads
        self._open, self._values = variant.executors, values
        self._prepare(variant.signature.at(Substitution.of(values)))

    def _new_executor(self, shapes: Sequence[Shape]) -> Executor | CpuExecutor:
        return self._open.at(self._values, shapes)
