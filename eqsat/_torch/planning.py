"""The programs of one region: one search for all the values of its symbols, where that works."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from eqsat import _arrays
from eqsat._core.encoding import fingerprint
from eqsat._core.generalising import generalised
from eqsat._core.index.sizes import dimension, is_open
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.names import Namer
from eqsat._core.support.bounded import BoundedDict
from eqsat._core.support.errors import NotModelledError, described
from eqsat._program import Program
from eqsat._settings import Settings
from eqsat._torch.aten import DTYPES, converted
from eqsat._torch.executors import Reuses, executor_for
from eqsat._torch.images import in_memory_order
from eqsat._torch.indexing import all_hold
from eqsat._torch.layouts import Layout
from eqsat._torch.origins import origin_of
from eqsat._torch.symbols import Binding, size_of, symbols_in
from eqsat._variant import Variant
from eqsat.extract.cpu.accesses import L1_BYTES
from eqsat.extract.cpu.device import CpuDevice
from eqsat.runtime.cpu.executor import CpuExecutor

MAX_VARIANTS = 8  # Of one region with open dimensions. Further sizes are planned one by one.
MAX_PROGRAMS = 64  # Of one region, for known sizes. An older one is read from the cache on disk.
MAX_SHARED = 256


_log = logging.getLogger("eqsat")


class Planner:
    """For the regions of one graph. Those that are alike, as in a model's layers, share a plan."""

    def __init__(self, settings: Callable[[bool], tuple[str, Settings]]) -> None:
        self.settings = settings  # With the back end, by whether the tensors are on a GPU.
        self._shared = BoundedDict[Hashable, Variant](MAX_SHARED)
        self._executors = BoundedDict[Hashable, tuple[CpuExecutor, Mapping[int, int]]](MAX_SHARED)

    def variant(self, graph: Graph, is_cuda: bool, is_cold: bool) -> Variant:
        key = fingerprint(graph, []), is_cuda, is_cold
        if (variant := self._shared.get(key)) is None:
            backend, settings = self.settings(is_cuda)
            settings = _with_cold_caches(settings) if is_cold else settings
            variant = self._shared[key] = Variant.planned(graph, settings, backend)
        return variant

    def executor(self, program: Program, reuses: Reuses) -> tuple[CpuExecutor, Mapping[int, int]]:
        if (found := self._executors.get((program, reuses))) is None:
            found = self._executors[program, reuses] = executor_for(program, reuses)
        return found


def _with_cold_caches(settings: Settings) -> Settings:
    """The cost model would count on what the last call left there, and split a kernel to fit."""
    if not isinstance(settings.device, CpuDevice):
        return settings
    device = replace(settings.device, l2_bytes=L1_BYTES, l3_bytes=L1_BYTES)
    return replace(settings, device=device, key=settings.key and f"{settings.key} cold")


class Planned(NamedTuple):
    """The program takes each tensor as the flat memory that it spans.

    Those lengths do not tell the values of open dimensions. So a program that has some takes first
    an empty tensor of the shape `carrier`, which is 0 and then the value of each symbol.

    If PyTorch would raise for some values, such as a position outside its axis, one more output
    says whether the values were valid.
    """

    program: Program
    carrier: Shape | None = None


class RegionPlans:
    """`reuses` has the inputs whose memory some results may take.

    A region `is_cold` if its data was last used long ago, as an optimizer's state was.
    """

    def __init__(
        self, graph: Any, binding: Binding, planner: Planner, reuses: Reuses, is_cold: bool
    ) -> None:
        self._is_cold = is_cold
        self._graph, self._planner, self._reuses = graph, planner, reuses
        holders = graph.find_nodes(op="placeholder")
        self._holders = [x for x in holders if not isinstance(x.meta["val"], torch.SymInt)]
        self._integers = [x for x in holders if x not in self._holders]
        self._results = [node.meta["val"] for node in graph.output_node().args[0]]
        # Tensors come first, so that regions which are alike number their symbols alike.
        self.symbols: dict[Any, int] = {}
        for node in (*self._holders, *graph.nodes):
            self.symbols |= symbols_in(node.meta.get("val")) if node.op != "output" else {}
        self.inputs = [Layout.of(x.meta["val"]) for x in self._holders]
        self.outputs, self.device = list(map(Layout.of, self._results)), self._results[0].device
        # The order in which each result's axes are stored. It is the same at all sizes.
        self.orders = [y.at(binding).order for y in self.outputs]
        self._variants: list[Variant] = []
        is_tuned = (
            planner.settings(self._results[0].is_cuda)[1].autotune > 1
        )  # That is for one size.
        self._attempts_left = 0 if is_tuned or not self.symbols else MAX_VARIANTS
        self._programs = BoundedDict[Hashable, Program](MAX_PROGRAMS)

    def foreseen(self, layouts: Sequence[Layout], binding: Binding) -> Planned:
        """For tensors with the strides that PyTorch foresaw."""
        carrier = 0, *(binding[symbol] for symbol in self.symbols)
        if min(carrier[1:], default=0) > 0:
            shapes = carrier, *((x.span,) for x in layouts)
            try:
                with _arrays.on_gpu_of(self._results):
                    if program := self._open(shapes):
                        return Planned(program, carrier)
            except Exception as error:  # A plan for these sizes is as right.
                _log.info("planned a region for its present sizes alone: %s", described(error))
        return Planned(self.known(layouts, binding))

    def known(self, layouts: Sequence[Layout], binding: Binding) -> Program:
        """For just these sizes and strides."""
        key = *layouts, *(binding[symbol] for symbol in self.symbols)
        if (program := self._programs.get(key)) is None:
            graph = self._converted(layouts, binding, [])
            with _arrays.on_gpu_of(self._results):
                found = self._planned(graph).at(tuple(x.shape for x in graph.inputs))
            assert isinstance(found, Program)
            program = self._programs[key] = found
        return program

    def executor(self, program: Program) -> tuple[CpuExecutor, Mapping[int, int]]:
        """Of a program for the `cpu` back end, with the input that each of some results takes."""
        is_guarded = len(program.output_names) > len(self.outputs)  # It may have to run again.
        return self._planner.executor(program, () if is_guarded or self.symbols else self._reuses)

    def _open(self, shapes: tuple[Shape, ...]) -> Program | None:
        for variant in self._variants:
            if isinstance(program := variant.at(shapes), Program):
                return program
        if self._attempts_left <= 0:
            return None
        self._attempts_left -= 1
        pairs = enumerate(zip(self.symbols.values(), shapes[0][1:], strict=True))
        pattern = 0, *(dimension(f"n{i}", max(min(pair), 1), order=i) for i, pair in pairs)
        graph = generalised(self._traced, [pattern], shapes[:1])
        if not is_open(*graph.inputs[0].shape):
            raise NotModelledError("it needs the value of each size")
        self._variants.append(variant := self._planned(graph))
        program = variant.at(shapes)
        assert isinstance(program, Program), "it was narrowed to fit these shapes"
        return program

    def _traced(self, patterns: Sequence[Shape]) -> Graph:
        (carrier,) = patterns
        binding = dict(zip(self.symbols, carrier[1:], strict=True))
        layouts = [x.at(binding) for x in self.inputs]
        return self._converted(layouts, binding, [builder.placeholder("sizes", DType.U8, carrier)])

    def _converted(self, layouts: Sequence[Layout], binding: Binding, first: list[Node]) -> Graph:
        inputs = [
            builder.placeholder(f"x{i}", DTYPES[x.dtype], (x.span,)) for i, x in enumerate(layouts)
        ]
        values: dict[Any, Any] = {x: size_of(x.meta["val"], binding) for x in self._integers}
        values |= zip(self._holders, map(Layout.viewed, layouts, inputs), strict=True)
        conditions: list[Node] = []
        namer = Namer()
        for holder, x in zip(self._holders, inputs, strict=True):
            namer.given(x, holder.name)
            namer.made([values[holder]], None)
        for call in self._graph.nodes:
            if call.op == "call_function":
                values[call] = made = converted(call, values, binding, conditions)
                nodes = made if isinstance(made, list) else [made]
                namer.made((x for x in nodes if isinstance(x, Node)), origin_of(call))
                if isinstance(made, Node):
                    namer.called(made, call.name)
        results = (values[y] for y in self._graph.output_node().args[0])
        stored = list(map(builder.transpose, results, self.orders))
        outputs = in_memory_order(stored + ([all_hold(conditions)] if conditions else []), namer)
        names = tuple(f"y{i}" for i in range(len(outputs)))
        return Graph.named((*first, *inputs), outputs, names, namer)

    def _planned(self, graph: Graph) -> Variant:
        """The variant may have been made for another region, and then has that one's names."""
        if _log.isEnabledFor(logging.DEBUG):
            origins = dict.fromkeys(graph.names.origins.values())
            _log.debug("a region computes %s", ", ".join(map(str, origins)))
        return self._planner.variant(graph, self._results[0].is_cuda, self._is_cold)
