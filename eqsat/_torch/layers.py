"""PyTorch's activations, norms and statistics, by the decompositions that all front ends share.

A converter takes the type of the first result, and then the op's arguments.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eqsat._core.ir import activations, composites
from eqsat._core.ir.builder import apply, carried_as, reshape, widened
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import NotModelledError

LINEAR_FROM = 20  # From here on, softplus(x) is x in float32.


def axes(x: Node, dim: Any) -> list[int]:
    return [] if dim is None or not x.rank else [dim] if isinstance(dim, int) else list(dim)


def _activation(
    function: Callable[..., Node], out: TensorType, x: Node, *given: Any, **named: Any
) -> Node:
    return function(widened(x), *given, **named)


def _softplus(out: TensorType, x: Node, beta: float = 1, threshold: float = LINEAR_FROM) -> Node:
    steep = activations.scaled(x := widened(x), beta)
    y = activations.scaled(activations.softplus(steep), 1 / beta)
    if threshold >= LINEAR_FROM and x.dtype is DType.F32:
        return y
    return apply("where", apply("less", threshold, steep), x, y)


def _var_mean(
    out: TensorType, x: Node, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Node, Node]:
    if isinstance(dim, bool):
        raise NotModelledError("eqsat does not take these arguments")
    x, over, correction = widened(x), axes(x, dim), 1 if correction is None else correction
    return composites.variance(x, over, correction), composites.mean(x, over)


def _spread(
    finish: Callable[[Node], Node],
    out: TensorType,
    x: Node,
    dim: Any = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> Node:
    return finish(_var_mean(out, x, dim, correction=correction)[0])


def _vector_norm(
    out: TensorType, x: Node, ord: float = 2, dim: Any = None, keepdim: bool = False
) -> Node:
    if ord not in (1, 2):
        raise NotModelledError("its order is not 1 or 2")
    norm = composites.l1_norm if ord == 1 else composites.l2_norm
    return norm(carried_as(x, out.dtype.compute), axes(x, dim))


def _softmax(
    function: Callable[..., Node], out: TensorType, x: Node, dim: int, half_to_float: bool
) -> Node:
    return function(widened(x), axes(x, dim))


def _affine(y: Node, weight: Node | None, bias: Node | None, shape: Sequence[int]) -> Node:
    return composites.affine(y, weight and reshape(weight, shape), bias and reshape(bias, shape))


def _layer_norm(out: TensorType, x: Node, shape: Shape, weight: Any, bias: Any, eps: float) -> Any:
    y, *statistics = composites.standardized(widened(x), range(-len(shape), 0), eps)
    return composites.affine(y, weight, bias), *statistics


def _rms_norm(out: TensorType, x: Node, shape: Shape, weight: Any, eps: float | None) -> Any:
    if eps is None:
        eps = 2.0**-52 if x.dtype is DType.F64 else 2.0**-23
    y, scale = composites.rms_normalized(widened(x), range(-len(shape), 0), eps)
    return composites.affine(y, weight, None), scale


def _group_norm(
    out: TensorType,
    x: Node,
    weight: Any,
    bias: Any,
    n: int,
    c: int,
    area: int,
    groups: int,
    eps: float,
) -> Any:
    rows = reshape(widened(x), (n, groups, c // groups * area))
    y, *statistics = composites.standardized(rows, [2], eps)
    return _affine(reshape(y, (n, c, area)), weight, bias, (c, 1)), *statistics


def _batch_norm(
    out: TensorType,
    x: Node,
    weight: Any,
    bias: Any,
    running_mean: Node,
    running_var: Node,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """The result, the statistics that the backward pass needs, and the new running ones."""
    x, channel = widened(x), (x.shape[1],) + (1,) * (x.rank - 2)
    running = [carried_as(reshape(each, channel), x.dtype) for each in (running_mean, running_var)]
    if training:
        over = [0, *range(2, x.rank)]
        y, mean, scale = composites.standardized(x, over, eps)
        latest = mean, composites.variance(x, over, correction=1)
        pairs = zip(running, latest, strict=True)
        running = [composites.moving_average(old, new, 1 - momentum) for old, new in pairs]
    else:
        mean, scale = running[0], composites.inverse_root(running[1], eps)
        y = composites.standardized_by(x, mean, running[1], eps)
    return _affine(y, weight, bias, channel), mean, scale, *running


def _batch_norm_no_statistics(
    out: TensorType, x: Node, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    """PyTorch writes an instance norm as this, on a batch of one."""
    if not training:
        raise NotModelledError("it has no statistics to use")
    y, *statistics = composites.standardized(widened(x), [0, *range(2, x.rank)], eps)
    return _affine(y, weight, bias, (x.shape[1],) + (1,) * (x.rank - 2)), *statistics


def _batch_norm_no_training(
    out: TensorType,
    x: Node,
    weight: Any,
    bias: Any,
    running_mean: Node,
    running_var: Node,
    momentum: float,
    eps: float,
) -> Any:
    return _batch_norm(out, x, weight, bias, running_mean, running_var, False, momentum, eps)[:3]


ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "gelu": partial(_activation, activations.gelu),
    "silu": partial(_activation, activations.silu),
    "mish": partial(_activation, activations.mish),
    "hardswish": partial(_activation, activations.hard_swish),
    "hardsigmoid": partial(_activation, activations.hard_sigmoid),
    "leaky_relu": partial(_activation, activations.leaky_relu),
    "elu": partial(_activation, activations.elu),
    "softplus": _softplus,
}
STATISTICS: dict[str, Callable[..., Any]] = {
    "var_mean": _var_mean,
    "var": partial(_spread, lambda x: x),
    "std": partial(_spread, partial(apply, "sqrt")),
    "linalg_vector_norm": _vector_norm,
    "_softmax": partial(_softmax, composites.softmax),
    "_log_softmax": partial(_softmax, composites.log_softmax),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_fused_rms_norm": _rms_norm,
    "_native_batch_norm_legit": _batch_norm_no_statistics,
    "_native_batch_norm_legit_functional": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm_no_training,
}
