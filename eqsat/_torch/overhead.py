"""Trims the Python around the ops that PyTorch keeps. Most of them are views around a product."""

import operator
from typing import Any

import torch

from eqsat._torch.aten import name_of
from eqsat._torch.grouping import is_mutation
from eqsat._torch.layouts import Layout
from eqsat._torch.regions import is_region, is_view

_ATEN = torch.ops.aten
# These parse their arguments several times as fast as the ops' own objects do.
_BINDINGS = {
    _ATEN.view.default: torch.Tensor.view,
    _ATEN.t.default: torch.t,
    _ATEN.transpose.int: torch.transpose,
    _ATEN.permute.default: torch.permute,
    _ATEN.mm.default: torch.mm,
    _ATEN.bmm.default: torch.bmm,
    _ATEN.addmm.default: torch.addmm,
    _ATEN.copy_.default: torch.Tensor.copy_,
}
_REARRANGEMENTS = ("view", "_unsafe_view", "t", "transpose", "permute", "alias", "detach")


# The same memory in another shape and strides. It skips the dispatcher, and autograd sees no view.
reinterpreted = torch._C._dynamo.guards._reinterpret_tensor


def trim_overhead(graph: Any, is_static: bool) -> None:
    """The inputs of a graph that `is_static` have just the strides that it was traced with."""
    if is_static:
        _collapse_views(graph)
    for node in graph.nodes:
        node.target = _BINDINGS.get(node.target, node.target)


def _collapse_views(graph: Any) -> None:
    """A chain of views becomes one call, or none.

    What the graph may return stays a true view, so that autograd learns of a change to its base.
    """
    made: dict[tuple[Any, Layout], Any] = {}
    views = list(filter(_rearranges, graph.nodes))
    for view in (view for view in views if _has_certain_strides(_base(view))):
        base, layout = key = _base(view), Layout.of(view.meta["val"])
        for user in list(view.users):
            if user.op == "output" or is_view(user) or is_mutation(user):
                continue
            if layout != Layout.of(base.meta["val"]) and key not in made:
                with graph.inserting_before(view):
                    made[key] = graph.call_function(reinterpreted, (base, *layout[1:]))
            user.replace_input_with(view, made.get(key, base))
    for view in reversed(views):
        if not view.users:
            graph.erase_node(view)


def _has_certain_strides(node: Any) -> bool:
    """Another library call may give other strides than were foreseen."""
    is_result = node.target is operator.getitem and is_region(node.args[0])
    is_ours = is_result or node.op == "placeholder" or name_of(node) in ("mm", "addmm")
    x: Any = node.meta.get("val")
    return (
        is_ours and x.layout is torch.strided and (x.is_cpu or x.is_cuda) and Layout.of(x).is_known
    )


def _rearranges(node: Any) -> bool:
    return name_of(node) in _REARRANGEMENTS and node.target is not _ATEN.view.dtype


def _base(node: Any) -> Any:
    return _base(node.args[0]) if _rearranges(node) else node
