"""Keeps images channels-last between convolutions on the CPU.

oneDNN, which runs them, would else reorder each operand and each result. Our kernels read and write
any layout, so the change costs nothing where it fuses.
"""

import operator
from collections.abc import Container
from typing import Any

import torch

from eqsat._torch.aten import CONVERTERS, name_of
from eqsat._torch.layouts import Layout
from eqsat._torch.regions import LIBRARY, is_view

_IMAGES = {"convolution": 2, "convolution_backward": 3}  # So many of the first operands.


def has_convolutions(module: Any) -> bool:
    return any(map(_is_convolution, module.graph.nodes))


def _is_convolution(node: Any) -> bool:
    if name_of(node) not in _IMAGES or not torch.backends.mkldnn.enabled:
        return False
    x = node.args[0].meta["val"]
    return bool(x.is_cpu and x.dim() == 4 and x.dtype is not torch.float64)


class ChannelsLast(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph. PyTorch passes the layout on from op to op, so a trace of the run has it too.

    A tensor is *pinned* to the strides that it was traced with if the caller gets it, or an op that
    may depend on strides, or if a view of it is pinned. The outputs from `first_saved` on go only
    to the backward pass, which takes them as they come.
    """

    def __init__(self, module: Any, first_saved: int | None, decomposed: Container[Any]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        outputs = module.graph.output_node().args[0]
        self._pinned = {y for y in outputs[:first_saved] if y is not None}
        self._pinned |= {y for y in outputs if y is not None and is_view(y) and not _is_alias(y)}
        for node in reversed(module.graph.nodes):
            is_strict = node.op != "output" and not _takes_any_layout(node, decomposed)
            if is_strict or (node in self._pinned and is_view(node)):
                self._pinned.update(node.all_input_nodes)

    def run_node(self, node: Any) -> Any:
        if _is_convolution(node):
            given, options = self.fetch_args_kwargs_from_env(node)
            count = _IMAGES[name_of(node)]
            images = (x.contiguous(memory_format=torch.channels_last) for x in given[:count])
            result = node.target(*images, *given[count:], **options)
        elif name_of(node) in ("view", "_unsafe_view") and _takes_any_layout(node, ()):
            x, shape = self.fetch_args_kwargs_from_env(node)[0]
            result = x.reshape(shape)
        else:
            result = super().run_node(node)
        is_own = node in self._pinned and not is_view(node)
        return _as_traced(result, node.meta.get("val")) if is_own else result


def _is_alias(node: Any) -> bool:
    """Whether it is all of a tensor, as it lies."""
    if not is_view(node):
        return True
    return name_of(node) in ("detach", "alias") and _is_alias(node.args[0])


def _takes_any_layout(node: Any, decomposed: Container[Any]) -> bool:
    if node.target is torch.ops.aten.view.dtype:
        return False
    is_known = name_of(node) in LIBRARY or name_of(node) in CONVERTERS
    return is_known or node.target is operator.getitem or node.target in decomposed


def _as_traced(x: Any, example: Any) -> Any:
    if not (isinstance(x, torch.Tensor) and x.layout is torch.strided and example is not None):
        return x
    layout = Layout.of(example)
    if not layout.is_known or layout.describes(x) or not layout.is_packed(layout.order):
        return x
    blank = torch.empty_strided(layout.shape, layout.strides, dtype=x.dtype, device=x.device)
    return torch.ops.aten.copy(blank, x)
