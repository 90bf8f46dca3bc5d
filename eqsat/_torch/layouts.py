"""How a tensor lies in memory, and the views that read it from there."""

import math
from typing import Any, NamedTuple

import torch

from eqsat._core.index.sizes import magnitude
from eqsat._core.ir import builder, strides
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Node
from eqsat._torch.symbols import Binding, evaluated, expression_of


class Layout(NamedTuple):
    """Its sizes and strides are integers, open sizes, or SymPy's expressions until `at`."""

    dtype: Any  # PyTorch's.
    shape: Shape
    strides: Shape

    @staticmethod
    def of(x: Any) -> "Layout":
        """Of a tensor, real or fake. A float is passed to kernels as a tensor of rank 0."""
        if isinstance(x, torch.SymFloat):
            return Layout(torch.float64, (), ())
        return Layout(x.dtype, *(tuple(map(expression_of, ns)) for ns in (x.shape, x.stride())))

    def at(self, binding: Binding) -> "Layout":
        sizes = (tuple([evaluated(n, binding) for n in ns]) for ns in (self.shape, self.strides))
        return Layout(self.dtype, *sizes)

    @property
    def is_known(self) -> bool:
        """Whether it is free of symbols."""
        return all(isinstance(n, int) for n in (*self.shape, *self.strides))

    @property
    def span(self) -> int:
        """The elements from the first to the last."""
        pairs = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in pairs)

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, the outermost first."""
        return sorted(range(len(self.shape)), key=lambda axis: -magnitude(self.strides[axis]))

    def is_packed(self, order: list[int]) -> bool:
        """Whether the elements follow each other with no gap, with the axes in that order."""
        sizes = [self.shape[axis] for axis in order]
        return 0 in sizes or all(
            sizes[i] == 1 or self.strides[axis] == math.prod(sizes[i + 1 :])
            for i, axis in enumerate(order)
        )

    def describes(self, x: Any) -> bool:
        """Whether a real tensor lies so. The stride of an axis of size 1 is moot."""
        axes = zip(self.shape, self.strides, x.stride(), strict=True)
        is_alike = (x.dtype, x.shape) == (self.dtype, self.shape)
        return is_alike and all(size == 1 or a == b for size, a, b in axes)

    def viewed(self, memory: Node) -> Node:
        """Plain views where they serve, since more rules know them."""
        order = self.order
        steps = [self.strides[axis] for axis in order]
        sizes = tuple(
            1 if self.strides[axis] == 0 and self.shape[axis] != 0 else self.shape[axis]
            for axis in order
        )
        view = strides.strided(0, zip(sizes, steps, strict=True), sizes)
        is_dense = 0 in sizes or view.runs in ((), ((memory.type.size, 1),))
        laid = builder.reshape(memory, sizes) if is_dense else builder.node(view, memory)
        return builder.broadcast(
            builder.transpose(laid, map(order.index, range(len(order)))), self.shape
        )
