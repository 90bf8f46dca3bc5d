"""The negative log-likelihood, in PyTorch's terms.

PyTorch's own decomposition gathers and scatters, which needs the log-probabilities in memory. A
comparison with each class fuses into the softmax's kernel instead, in both passes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_NONE, _MEAN, _SUM = range(3)  # PyTorch's numbers for the reductions of a loss.


def loss_decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    return {
        aten.nll_loss_forward.default: _loss,
        aten.nll_loss2d_forward.default: _loss,
        aten.nll_loss_backward.default: _gradient,
        aten.nll_loss2d_backward.default: _gradient,
    }


def _is_target(x: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """For each element of `x`. The classes lie along its second axis, or its only one."""
    axis = min(x.dim() - 1, 1)
    classes = torch.arange(x.shape[axis], dtype=torch.int32, device=x.device)
    target = target.unsqueeze(axis) if x.dim() > 1 else target
    wanted = torch.where(target == ignore_index, -1, target).int()
    return wanted == classes.view(-1, *[1] * (x.dim() - axis - 1))


def _weights(x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    """Of each target. They are looked up even if all are 1, since that checks the targets."""
    dtype, is_counted = torch.promote_types(x.dtype, torch.float32), target != ignore_index
    if weight is None:
        weight = torch.ones(x.shape[min(x.dim() - 1, 1)], dtype=dtype, device=x.device)
    found = weight.index_select(0, torch.where(is_counted, target, 0).flatten())
    return torch.where(is_counted, found.view(target.shape).to(dtype), 0)


def _loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Any:
    if not _is_usual(x, target):
        return NotImplemented
    weights = _weights(x, target, weight, ignore_index)
    picked = torch.where(_is_target(x, target, ignore_index), x, 0).sum(min(x.dim() - 1, 1))
    losses, total_weight = -picked * weights, weights.sum()
    if reduction == _NONE:
        return losses.to(x.dtype), x.new_zeros(()) if x.dim() > 1 else total_weight.to(x.dtype)
    loss = losses.sum() / total_weight if reduction == _MEAN else losses.sum()
    return loss.to(x.dtype), total_weight.to(x.dtype)


def _gradient(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Any:
    if not _is_usual(x, target):
        return NotImplemented
    shares = -(grad / total_weight if reduction == _MEAN else grad)
    if weight is not None:
        shares = (shares * _weights(x, target, weight, ignore_index)).to(x.dtype)
    shares = shares.unsqueeze(1) if shares.dim() and x.dim() > 1 else shares
    return torch.where(_is_target(x, target, ignore_index), shares, 0)


def _is_usual(x: Tensor, target: Tensor) -> bool:
    return bool(target.dtype is torch.int64 and target.dim() == x.dim() - 1)
