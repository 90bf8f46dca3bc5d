"""An FX graph that is partitioned once, and then bound to the sizes of each call."""

import copy
import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.fx.graph import _BoxedCodeGen

from eqsat._core.support.bounded import BoundedDict
from eqsat._core.support.errors import NotModelledError, ShapeError, described
from eqsat._torch.aten import name_of
from eqsat._torch.overhead import trim_overhead
from eqsat._torch.planning import Planner, RegionPlans
from eqsat._torch.regions import PREFIX, is_region, partitioned
from eqsat._torch.reuse import only_updates, reusable
from eqsat._torch.running import Region
from eqsat._torch.symbols import Binding, evaluated, expression_of, size_of, symbols_in

MAX_BINDINGS = 256  # An older one is bound again, with no search.

# It empties the list of its arguments, so that each tensor is freed after its last use.
Boxed: TypeAlias = Callable[[list[Any]], Any]

_log = logging.getLogger("eqsat")


class Partitioned:
    """Its forward function takes a function for each region and some sizes, then the arguments.

    The values of the symbols in `binding` serve to find what eqsat can take. A graph that
    `is_static` is only called on tensors with the strides that it was traced with.
    """

    def __init__(
        self, module: Any, binding: Binding, planner: Planner, is_static: bool = False
    ) -> None:
        module = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
        self._sizes = _hoist_sizes(module.graph, binding)
        module, left = partitioned(module, binding)
        self._regions = []
        places = {node: i for i, node in enumerate(module.graph.nodes)}
        reuses = {call: tuple(reusable(call, places)) for call in filter(is_region, places)}
        cold = set(filter(only_updates, reuses))
        trim_overhead(module.graph, is_static)
        for call, pairs in reuses.items():
            region = module.get_submodule(call.target)
            plans = RegionPlans(region.graph, binding, planner, pairs, call in cold)
            self._regions.append(_BoundRegions(region, plans))
            _call_an_argument(call, plans.device)
        module.graph.set_codegen(_BoxedCodeGen())
        module.recompile()
        self._forward = module.forward
        for (op, why), count in left.items():
            _log.info("left %d %s to PyTorch: %s", count, op, why)

    def at(self, binding: Binding) -> Boxed:
        sizes = [evaluated(size, binding) for size in self._sizes]
        added = [*sizes, *(each.at(binding) for each in self._regions)][::-1]

        def forward(arguments: list[Any]) -> Any:
            arguments[:0] = added
            return self._forward(arguments)

        return forward


class _BoundRegions:
    """Many regions of a graph mention few of its symbols, and stay bound while others change."""

    def __init__(self, module: Any, plans: RegionPlans) -> None:
        self._module, self._plans = module, plans
        self._known = BoundedDict[Hashable, Callable[..., Any]](MAX_BINDINGS)

    def at(self, binding: Binding) -> Callable[..., Any]:
        key = tuple([binding[symbol] for symbol in self._plans.symbols])
        if (run := self._known.get(key)) is None:
            run = self._known[key] = self._bound(binding)
        return run

    def _bound(self, binding: Binding) -> Callable[..., Any]:
        in_pytorch = partial(self._in_pytorch, binding)
        try:
            region = Region(self._plans, binding, in_pytorch)
        except (NotModelledError, ShapeError) as error:
            if not self._plans.symbols:
                raise
            _log.info("left a region to PyTorch at its present sizes: %s", described(error))
            return in_pytorch
        if not self._known:
            count = sum(node.op == "call_function" for node in self._module.graph.nodes)
            _log.info("took %d ops, as %d kernels", count, region.expected.kernels)
            _log.debug("%s", region.expected)
        return region.run

    def _in_pytorch(self, binding: Binding, *tensors: Any) -> Any:
        given = iter(tensors)

        def argument(example: Any) -> Any:
            if isinstance(example, torch.SymInt):
                return size_of(example, binding)
            return next(given).item() if isinstance(example, torch.SymFloat) else next(given)

        holders = self._module.graph.find_nodes(op="placeholder")
        return self._module(*(argument(x.meta["val"]) for x in holders))


def _hoist_sizes(graph: Any, binding: Binding) -> list[Any]:
    """Makes an argument of each size that the graph computes, and gives their expressions.

    A tensor whose size is asked for could else not stay inside a region.
    """
    sizes = []
    for node in list(graph.nodes):
        size = node.meta.get("val")
        is_size = node.op == "call_function" and isinstance(size, torch.SymInt)
        if is_size and symbols_in(size).keys() <= binding.keys() and not _reads_memory(node):
            node.replace_all_uses_with(holder := _new_argument(graph, "size"))
            holder.meta["val"] = size
            graph.erase_node(node)
            sizes.append(expression_of(size))
    return sizes


def _reads_memory(node: Any) -> bool:
    """A stride or an offset may be other than was foreseen, and so may what follows from it."""
    return name_of(node) in ("sym_stride", "sym_storage_offset") or any(
        x.op == "call_function" and isinstance(x.meta.get("val"), torch.SymInt)
        for x in node.all_input_nodes
    )


def _call_an_argument(call: Any, device: Any) -> None:
    """A region is bound to its integers already, and takes its floats as tensors."""
    graph, given = call.graph, []
    for x in call.args:
        if isinstance(x.meta.get("val"), torch.SymFloat):
            with graph.inserting_before(call):
                options = {"dtype": torch.float64, "device": device}
                given.append(graph.call_function(torch.scalar_tensor, (x,), options))
        elif not isinstance(x.meta.get("val"), torch.SymInt):
            given.append(x)
    region = _new_argument(graph, PREFIX)
    with graph.inserting_before(call):
        call.replace_all_uses_with(graph.call_method("__call__", (region, *given)))
    graph.erase_node(call)


def _new_argument(graph: Any, name: str) -> Any:
    """It comes before all the others."""
    with graph.inserting_before(next(iter(graph.nodes))):
        holder = graph.placeholder(name)
    holder.target = holder.name  # Which is unique.
    return holder
