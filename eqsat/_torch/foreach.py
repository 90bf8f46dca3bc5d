"""The `_foreach` ops of PyTorch's optimizers, each as one op for each tensor of its lists."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

_SAME_NAME = """abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf exp expm1
    floor lerp log log1p max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan
    tanh"""


def _scaled(function: Callable[..., Any], x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return function(x, a, b, value=value)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "maximum": torch.clamp_min,  # These also take a number.
    "minimum": torch.clamp_max,
    "addcmul": partial(_scaled, torch.addcmul),
    "addcdiv": partial(_scaled, torch.addcdiv),
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "copy": torch.ops.aten.copy.default,
    "zero": torch.zeros_like,
}


def foreach_decompositions() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for name, function in _FUNCTIONS.items():
        packet = getattr(torch.ops.aten, f"_foreach_{name}", None)
        for overload in packet.overloads() if packet else ():
            op = getattr(packet, overload)
            reads_numbers = name.startswith("addc") and overload == "Tensor"  # On the host.
            if not (op._schema.is_mutable or reads_numbers):
                yield op, partial(_for_each, function)


def _for_each(function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    count = next(len(x) for x in arguments if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in arguments)
    return [function(*row, **options) for row in zip(*columns, strict=True)]
