"""A tensor program: typed nodes, named inputs and named outputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.names import Namer, Names
from eqsat._core.ir.ops import Input, Op
from eqsat._core.support.dag import postorder


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An op applied to earlier nodes. `builder` makes them."""

    op: Op
    operands: tuple[Node, ...]
    type: TensorType

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def __repr__(self) -> str:
        return f"{self.op}: {self.type}"


def upstream(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they depend on, operands first."""
    return postorder(nodes, lambda node: node.operands)


def breadth_first(x: Node) -> Iterator[Node]:
    """So that a search for an input ends long before it has seen a whole network."""
    seen, pending = {x}, deque([x])
    while pending:
        yield (node := pending.popleft())
        pending += (operand for operand in node.operands if operand not in seen)
        seen.update(node.operands)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    output_names: tuple[str, ...]
    names: Names = field(default_factory=Names, compare=False, repr=False)

    @staticmethod
    def named(
        inputs: tuple[Node, ...], outputs: tuple[Node, ...], names: tuple[str, ...], namer: Namer
    ) -> Graph:
        return Graph(inputs, outputs, names, namer.names(upstream((*inputs, *outputs))))

    @cached_property
    def nodes(self) -> list[Node]:
        return upstream((*self.inputs, *self.outputs))

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(node.op.name for node in self.inputs if isinstance(node.op, Input))

    @property
    def least_bytes(self) -> int:
        """What the inputs and outputs hold."""
        return sum(x.type.size * x.dtype.itemsize for x in (*self.inputs, *self.outputs))

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = []
        for node, name in names.items():
            operands = ", ".join(names[operand] for operand in node.operands)
            lines.append(f"{name}: {node.type} = {node.op}" + (operands and f"({operands})"))
        outputs = zip(self.output_names, self.outputs, strict=True)
        lines.append("return " + ", ".join(f"{name!r}: {names[node]}" for name, node in outputs))
        return "\n".join(lines)
