"""Graphs that each strain one resource, whose times a profile is fitted to."""

from collections.abc import Callable
from functools import partial

from eqsat._core.ir import builder, composites
from eqsat._core.ir.graph import Node
from eqsat._core.ir.reductions import SUM


def _arithmetic(x: Node) -> Node:
    for _ in range(6):
        x = builder.apply("tanh", x)
    return x


def _centre(x: Node) -> Node:
    sums = builder.unsqueeze(builder.reduce(SUM, x, [1]), [1])
    return builder.apply("sub", x, builder.broadcast(sums, x.shape))


def _product(x: Node) -> Node:
    """Of a corner of `x` with its own transpose."""
    corner = builder.take_ranges(x, {i: range(min(n, 768)) for i, n in enumerate(x.shape)})
    return builder.matmul(corner, builder.transpose(corner, (1, 0)))


KERNELS: dict[str, Callable[[Node], Node]] = {
    "copy": partial(builder.apply, "neg"),
    "row_sum": lambda x: builder.reduce(SUM, x, [1]),
    "column_sum": lambda x: builder.reduce(SUM, x, [0]),
    "softmax": lambda x: composites.softmax(x, [1]),
    "transpose": lambda x: builder.transpose(x, (1, 0)),
    "arithmetic": _arithmetic,
}
# On a CPU, a row's light sweeps and BLAS have rates of their own.
CPU_KERNELS = KERNELS | {"centre": _centre, "product": _product}
