"""Trims the Python around the ops that PyTorch keeps. Most of them are views around a product."""

from collections.abc import Hashable
from typing import Any

import torch

from eqsat._torch.aten import name_of
from eqsat._torch.layouts import Layout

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


def trim_overhead(graph: Any) -> None:
    """What the graph returns stays as it is, since autograd tells such tensors apart."""
    made: dict[Hashable, Any] = {}
    for node in list(graph.nodes):
        if (key := _view_key(node)) and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(made.setdefault(key, _earliest_equal(node)))
    for node in reversed(list(graph.nodes)):
        if name_of(node) in _REARRANGEMENTS and not node.users:
            graph.erase_node(node)
        elif node.target in _BINDINGS:
            node.target = _BINDINGS[node.target]


def _view_key(node: Any) -> Hashable:
    if name_of(node) not in _REARRANGEMENTS or node.target is _ATEN.view.dtype:
        return None
    return node.target, node.args[0], repr(node.args[1:]), repr(node.kwargs)


def _earliest_equal(node: Any) -> Any:
    """Views that end in the layout with which they began have moved nothing."""
    found, layout = node, Layout.of(node.meta["val"])
    if layout.is_known and layout.is_packed(layout.order):
        while _view_key(node):
            node = node.args[0]
            found = node if Layout.of(node.meta["val"]) == layout else found
    return found
