"""Finds the regions of an FX graph that eqsat takes. PyTorch keeps the rest."""

import math
import operator
import sys
from collections import Counter
from collections.abc import Collection
from typing import Any

import torch
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions

from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import DType
from eqsat._core.support.errors import EqsatError, NotModelledError
from eqsat._torch.aten import FACTORIES, REDUCTIONS, VIEWS, converted, name_of, type_of
from eqsat._torch.grouping import grouped, is_mutation
from eqsat._torch.layers import ACTIVATIONS
from eqsat._torch.layouts import Layout
from eqsat._torch.symbols import Binding, size_of, symbols_in

PREFIX = "region"
LIBRARY = ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")
_ARITHMETIC = ("add", "sub", "mul", "div")  # To these a float is as good as a tensor of rank 0.
_SCALARS = torch.SymInt | torch.SymFloat | torch.SymBool


def partitioned(module: Any, binding: Binding) -> tuple[Any, Counter[tuple[str, str]]]:
    """The module with a submodule for each region, and the ops that are left, each with why."""
    _unshare(module.graph)
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    devices = [x.device for call in calls for x in _tensors(call)]
    device = max(devices, key=lambda device: device.type == "cuda", default=None)
    refused: dict[Any, str] = {}
    for call in calls:
        if call.target is operator.getitem:
            refused |= {call: ""} if call.args[0] in refused or call.args[0] not in calls else {}
        elif isinstance(call.meta.get("val"), _SCALARS) or is_mutation(call):
            refused[call] = ""
        elif reason := _obstacle(call, device, binding):
            refused[call] = reason
    for call in reversed(calls):
        if _is_free(call) and any(user in refused or user.op == "output" for user in call.users):
            refused.setdefault(call, "it costs PyTorch next to nothing")

    def size(value: Any) -> int:
        """The parts of a tuple stay with it, and a view stays with its only user."""
        if value.op == "call_function" and value not in refused and _is_attached(value):
            return sys.maxsize
        example = value.meta.get("val")
        is_known = (
            isinstance(example, torch.Tensor) and symbols_in(example).keys() <= binding.keys()
        )
        return math.prod(size_of(n, binding) for n in example.shape) if is_known else 0

    regions = []
    for region in grouped(list(module.graph.nodes), set(calls) - refused.keys(), size):
        if reason := _why_not_worthwhile(dict.fromkeys(region), binding):
            refused |= dict.fromkeys(region, reason)
        else:
            regions.append(dict.fromkeys(region))
    left = Counter((str(call.target), why) for call, why in refused.items() if why)
    return fuse_by_partitions(module, regions, PREFIX, True), left


def is_region(node: Any) -> bool:
    return bool(node.op == "call_module" and node.target.startswith(PREFIX))


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or name_of(node) == "_unsafe_view"


def _is_attached(call: Any) -> bool:
    return _is_free(call) or isinstance(call.meta["val"], tuple | list)


def _why_not_worthwhile(region: Collection[Any], binding: Binding) -> str | None:
    if not any(_tensors(x) for call in region for x in call.all_input_nodes if x not in region):
        return "it depends on no tensor"
    work = [call for call in region if name_of(call) and not _is_free(call)]
    if len(work) < 2 and not any(_gains_alone(call, binding) for call in work):
        return "there is nothing to fuse it with"
    return None


def _is_free(call: Any) -> bool:
    return name_of(call) in VIEWS or name_of(call) in FACTORIES


def _gains_alone(call: Any, binding: Binding) -> bool:
    """A reduction may be split, an activation is several ops, and a strided copy may be tiled."""
    nodes = *call.all_input_nodes, call
    layouts = (Layout.of(x).at(binding) for node in nodes for x in _tensors(node))
    is_strided = any(not x.is_packed(sorted(x.order)) for x in layouts)
    return name_of(call) in REDUCTIONS or name_of(call) in ACTIVATIONS or is_strided


def _unshare(graph: Any) -> None:
    """Each user gets views of its own. One that eqsat keeps is then never stored."""
    graph.eliminate_dead_code()
    for node in [node for node in reversed(graph.nodes) if _is_free(node)]:
        for user in list(node.users)[1:]:
            with graph.inserting_after(node):
                user.replace_input_with(node, graph.node_copy(node))


def _tensors(node: Any) -> list[Any]:
    example = node.meta.get("val")
    values = example if isinstance(example, tuple | list) else [example]
    return [x for x in values if isinstance(x, torch.Tensor)]


def _obstacle(call: Any, device: Any, binding: Binding) -> str | None:
    """Found by converting the op alone, at the present sizes."""
    if name_of(call) in LIBRARY or "attention" in name_of(call):
        return "it is a library call"
    operands = call.all_input_nodes
    try:
        if any(symbols_in(x.meta.get("val")).keys() - binding.keys() for x in (call, *operands)):
            return "the data decides a shape"
        converted(call, {x: _stand_in(x, call, binding) for x in operands}, binding, [])
    except EqsatError as error:
        return str(error)
    places = {x.device for node in (call, *operands) for x in _tensors(node)}
    if places != {device} or device.type not in ("cpu", "cuda"):
        return "it is on another device"
    return None


def _stand_in(operand: Any, call: Any, binding: Binding) -> Any:
    example = operand.meta.get("val")
    if isinstance(example, torch.SymInt):
        return size_of(example, binding)
    if isinstance(example, torch.SymFloat):
        if name_of(call) not in _ARITHMETIC or operand not in call.args[:2] or call.kwargs:
            raise NotModelledError("it takes a float that changes")
        return builder.placeholder("", DType.F64, ())
    own = type_of(example, binding)
    return builder.placeholder("", own.dtype, own.shape)
