"""The ops that are rewritten in PyTorch's terms, before eqsat sees a graph."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import get_decompositions

from eqsat._torch.foreach import foreach_decompositions
from eqsat._torch.losses import loss_decompositions

# PyTorch spells these in ops that we have. What other front ends have too is in `layers`.
_DECOMPOSED = """gelu_backward silu_backward sigmoid_backward tanh_backward threshold_backward
    leaky_relu_backward elu_backward hardtanh hardtanh_backward softplus_backward glu masked_fill
    addcmul addcdiv lerp stack split unbind _softmax_backward_data
    native_layer_norm_backward native_group_norm_backward
    _fused_rms_norm_backward native_dropout_backward upsample_nearest2d pixel_shuffle
    native_batch_norm_backward _safe_softmax"""


def decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    known = (getattr(aten, name, None) for name in _DECOMPOSED.split())
    table: dict[Any, Callable[..., Any]] = get_decompositions(list(filter(None, known)))
    for norm in (
        aten._native_batch_norm_legit.no_stats,
        aten._native_batch_norm_legit_functional.default,
        aten._native_batch_norm_legit_no_training.default,
        aten.native_layer_norm.default,
        aten.native_group_norm.default,
    ):
        table[norm] = partial(_in_mixed_precision, norm)
    table |= dict(foreach_decompositions()) | early_decompositions()
    table[aten.split_with_sizes.default] = _slices
    norm = aten.linalg_vector_norm.default
    return table | {norm: partial(_unless_l1_or_l2, get_decompositions([norm])[norm])}


def early_decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that come before the two passes are split, so that less is saved between them.

    A cross-entropy then saves its logits, which are in memory anyway, and two numbers a row.
    """
    aten = torch.ops.aten
    ops = aten._log_softmax, aten._log_softmax_backward_data, aten.detach
    return loss_decompositions() | get_decompositions(ops)  # type: ignore[no-any-return]


def _slices(x: Any, sizes: Sequence[int], dim: int = 0) -> list[Any]:
    """PyTorch's own takes strided views at the offset that `x` had in its storage when traced."""
    starts = itertools.accumulate(sizes, initial=0)
    return [x.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


def _unless_l1_or_l2(
    decomposition: Callable[..., Any], x: Any, ord: float = 2, *rest: Any, **options: Any
) -> Any:
    return NotImplemented if ord in (1, 2) else decomposition(x, ord, *rest, **options)


def _in_mixed_precision(norm: Any, x: Any, *arguments: Any) -> Any:
    """A norm of 16-bit floats with float32 parameters saves float32 statistics.

    PyTorch's kernels do so, and its backward kernels insist. Its tracing says 16 bits on the CPU.
    """
    is_mixed = any(getattr(each, "dtype", None) is torch.float32 for each in arguments)
    if is_mixed and x.element_size() == 2:
        y, *statistics = norm(x.float(), *arguments)
        return y.to(x.dtype), *statistics
    return NotImplemented
