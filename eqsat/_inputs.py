"""A graph's input arrays: checking those that a user gives, or drawing some."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat._core.index.sizes import smaller
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, convert
from eqsat._core.ir.graph import Graph, Node, breadth_first, upstream
from eqsat._core.ir.interpreter import constant_value, evaluate
from eqsat._core.ir.shape_arithmetic import last_and_largest
from eqsat._core.substitution import Substitution
from eqsat._core.support.errors import EqsatError, ShapeError
from eqsat.runtime.cuda.backend import is_gpu_array


class Signature:
    def __init__(self, graph: Graph) -> None:
        self._inputs = list(zip(graph.input_names, graph.inputs, strict=True))
        self._table_sizes, readers = _table_sizes(graph)
        self._places = {x: _place(graph, x, reader) for x, reader in readers.items()}
        self._computed = [node for node in self._table_sizes if node.operands and _is_cheap(node)]
        self._by_sizes = {x: last_and_largest(x) for x in self._table_sizes if _follows_sizes(x)}

    def at(self, sizes: Substitution) -> "Signature":
        """That of a graph with open dimensions, once they have values, which it checks."""
        for node, last in self._by_sizes.items():
            positions = constant_value(sizes(node)) if last is None else np.array([sizes(last)])
            self._check_positions(node, positions, sizes(self._table_sizes[node]))
        other = copy.copy(self)
        other._inputs, other._computed = sizes(self._inputs), sizes(self._computed)
        kept = (*(node for _, node in self._inputs), *self._computed)
        other._table_sizes = sizes(
            {x: self._table_sizes[x] for x in kept if x in self._table_sizes}
        )
        other._places = {sizes(x): self._places[x] for x in kept if x in self._places}
        return other

    @property
    def inputs(self) -> list[Node]:
        return [node for _, node in self._inputs]

    @property
    def has_positions(self) -> bool:
        """Whether `checked` looks at values, and not only at types and shapes."""
        return bool(self._computed) or any(node in self._table_sizes for _, node in self._inputs)

    def checked(self, arrays: Sequence[Any]) -> list[Any]:
        if len(arrays) != len(self._inputs):
            wanted = ", ".join(f"{name!r}: {node.type}" for name, node in self._inputs)
            raise EqsatError(
                f"the graph takes {len(self._inputs)} inputs ({wanted}), got {len(arrays)}"
            )
        found = [self._checked(*pair, x) for pair, x in zip(self._inputs, arrays, strict=True)]
        if self._computed and not any(map(is_gpu_array, found)):
            positions = Graph(tuple(node for _, node in self._inputs), tuple(self._computed), ())
            for node, values in zip(self._computed, evaluate(positions, found), strict=True):
                self._check_positions(node, values, self._table_sizes[node])
        return found

    def draw(self, seed: int = 0) -> list[Array]:
        """Normal floats, small integers, and valid positions for an input that indexes a gather."""
        generator = np.random.default_rng(seed)

        def values(node: Node) -> Array:
            if node.dtype.is_float:
                precision = np.float64 if node.dtype is DType.F64 else np.float32
                return generator.standard_normal(node.shape, precision)
            # Beside token ids, other integers are masks.
            is_flag = node.dtype is DType.BOOL or self._table_sizes
            stop = self._table_sizes.get(node, 2 if is_flag else 10)
            return generator.integers(0, max(stop, 1), node.shape)

        return [convert(np.asarray(values(node)), node.dtype) for _, node in self._inputs]

    def _checked(self, name: str, node: Node, array: Any) -> Any:
        if not is_gpu_array(array):
            if not isinstance(array, np.ndarray | np.generic):
                kind = type(array).__name__
                raise EqsatError(f"the input {name!r} must be an array, got a {kind}")
            array = np.asarray(
                array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None
            )
        if array.dtype != node.dtype.numpy:
            raise EqsatError(
                f"the input {name!r} must have the dtype {node.dtype.numpy}, got {array.dtype}; "
                "convert it with astype"
            )
        if array.shape != node.shape:
            raise EqsatError(
                f"the input {name!r} must have the shape {list(node.shape)}, "
                f"got {list(array.shape)}"
            )
        if node in self._table_sizes and not is_gpu_array(array):
            self._check_positions(node, array, self._table_sizes[node])
        return array

    def _check_positions(self, node: Node, values: Array, size: int) -> None:
        try:
            ops.check_positions(values, size)
        except ShapeError as error:
            error.args = (f"{self._places[node]}{error}",)
            if isinstance(node.op, ops.Input):  # Its values are at fault, and not its shape.
                raise EqsatError(*error.args) from None
            raise


def _place(graph: Graph, positions: Node, reader: Node) -> str:
    """How a message about bad positions begins."""
    origin = graph.names.origins.get(reader)
    place = f"{origin}: " if origin else ""
    if isinstance(positions.op, ops.Input):
        name, *_ = graph.names.tensors.get(positions) or [positions.op.name]
        return f"{place}in the input {name!r}, "
    return place


def _is_cheap(positions: Node) -> bool:
    """Whether they come from integer inputs in a few steps, so the host can check them first."""
    path = upstream([positions])
    is_costly = any(x.dtype.is_float or isinstance(x.op, ops.LibraryOp) for x in path)
    is_plain = len(path) <= 32 and not is_costly
    return is_plain and any(isinstance(x.op, ops.Input) for x in path)


def _follows_sizes(positions: Node) -> bool:
    """Whether open sizes alone decide them."""
    is_open = False
    for node in breadth_first(positions):
        if isinstance(node.op, ops.Input):
            return False
        is_open |= node.type.is_open or isinstance(node.op, ops.Sizes)
    return is_open


def _table_sizes(graph: Graph) -> tuple[dict[Node, int], dict[Node, Node]]:
    """For each tensor that gives a gather or a scatter its positions, the size they must fit.

    And the gather or scatter that asks for that size.
    """
    sizes: dict[Node, int] = {}
    readers: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Gather | ops.GatherAlong | ops.Scatter):
            table, positions, *_ = node.operands
            while isinstance(positions.op, ops.Reshape | ops.Transpose | ops.Broadcast) or (
                isinstance(positions.op, ops.Cast)
                and positions.operands[0].dtype.is_integer
                and positions.dtype.holds(positions.operands[0].dtype)
            ):
                (positions,) = positions.operands
            size = table.shape[1 if isinstance(node.op, ops.Scatter) else node.op.axis]
            least = smaller(size, sizes.get(positions, size))
            if least != sizes.get(positions):
                sizes[positions], readers[positions] = least, node
    return sizes, readers
