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
# A CPU's profile has the rate of its BLAS to fit as well.
CPU_KERNELS = KERNELS | {"product": _product}
