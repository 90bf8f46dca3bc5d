"""Small random graphs with open dimensions."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import UndecidedError, is_open, typical
from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.ops import Iota, resized
from eqsat._core.ir.ranges import positions
from eqsat._core.substitution import dimensions_of
from eqsat.rules._verifier import graphs, open_sizes

MAX_TRIES = 5  # At each step, since a step may need more than can be proved.


class _OpenSteps(graphs.Steps):
    """The steps that do arithmetic on an axis have another form for an open one."""

    def __init__(self, random: Random, max_elements: int, least: int) -> None:
        super().__init__(random, max_elements)
        self._least, self._dimensions = least, open_sizes.draw_dimensions(random, least)

    def size(self) -> int:
        return open_sizes.draw_size(self.random, self._dimensions)

    def shape(self) -> Shape:
        shape = list(super().shape() or (1,))
        for axis in self.random.choices(range(len(shape)), k=self.random.randint(1, 3)):
            shape[axis] = self.size()
        return tuple(shape) if 0 not in shape else self.shape()

    def taken(self, name: str, x: Node) -> Node | None:
        """A program has no tensor that is empty at some sizes only."""
        for _ in range(MAX_TRIES):
            inputs, values = len(self.inputs), len(self.values)
            try:
                result = super().taken(name, x)
                made = upstream([*self.inputs, *self.values[values:], *filter(None, [result])])
                if all(n == 0 or at_least(n, self._least) for y in made for n in y.shape):
                    return result
            except UndecidedError:
                pass
            del self.inputs[inputs:], self.values[values:]
        return None

    def unary(self, x: Node) -> Node:
        """Now and then a size, or a position along an open axis, is a value."""
        if not (x.type.is_open and x.dtype.is_integer and self.chance(0.6)):
            return super().unary(x)
        axis = self.axis(x)
        along = b.node(Iota(resized((1,) * x.rank, axis, x.shape[axis])))
        return b.apply("add", x, b.cast(along, x.dtype) if self.chance(0.5) else self.size())

    def reshape(self, x: Node) -> Node:
        if not x.type.is_open or x.type.size == 0:
            return super().reshape(x)
        start = self.axis(x)
        stop = self.random.randint(start + 1, x.rank)
        if not is_open(joined := math.prod(x.shape[start:stop])) or self.chance(0.4):
            return b.reshape(x, (*x.shape[:start], joined, *x.shape[stop:]))
        factor = open_sizes.draw_factor(self.random, joined)
        return b.reshape(x, (*x.shape[:start], factor, joined // factor, *x.shape[stop:]))

    def broadcast(self, x: Node) -> Node:
        if self.chance(0.5):
            return super().broadcast(x)
        narrow = b.unsqueeze(x, [axis := self.random.randint(0, x.rank)])
        return b.broadcast(narrow, resized(narrow.shape, axis, self.size()))

    def slice(self, x: Node) -> Node:
        if not is_open(size := x.shape[axis := self.axis(x)]):
            return super().slice(x)
        cut = open_sizes.draw_part(self.random, size)
        return b.take_ranges(x, {axis: open_sizes.draw_range(self.random, size, cut)})

    def concat(self, x: Node) -> Node:
        if self.chance(0.5):
            return super().concat(x)
        other = self.like(x, resized(x.shape, axis := self.axis(x), self.size()))
        return b.concat(self.random.sample([x, other], 2), axis)

    def roll(self, x: Node) -> Node:
        if not is_open(size := x.shape[axis := self.axis(x)]):
            return super().roll(x)
        cut = open_sizes.draw_part(self.random, size)
        parts = positions(cut, size - cut), positions(0, cut)
        return b.concat([b.take_ranges(x, {axis: part}) for part in parts], axis)

    def gather(self, x: Node) -> Node | None:
        if not is_open(size := x.shape[axis := self.axis(x)]):
            return super().gather(x)
        if (least := open_sizes.least_value(size)) > 0 and self.chance(0.6):
            picked = [self.random.randrange(-least, least) for _ in range(3)]
            return b.gather(x, np.array(picked), axis)
        return b.gather(x, b.apply("sub", size - 1, b.node(Iota((size,)))), axis)

    def matmul(self, x: Node) -> Node | None:
        if not is_open(x.shape[-1]) and self.chance(0.7):
            return super().matmul(x)
        if x.dtype.is_half or typical(x.shape[-1]) > 33:  # A long sum may leave float16's range.
            return None
        if x.rank > 1 and self.chance(0.4):
            return b.matmul(x, b.transpose(x, (*range(x.rank - 2), -1, -2)))
        columns = self.size() if self.chance(0.5) else self.random.choice(graphs.SIZES[:7])
        return b.matmul(x, self.fresh(x.dtype, (x.shape[-1], columns)))


def draw_open_graph(random: Random, steps: int, max_elements: int, least: int) -> Graph:
    """Its dimensions start from `least`. At their samples, no tensor has over `max_elements`."""
    graph = graphs.draw_graph(_OpenSteps(random, max_elements, least), steps)
    return Graph((*graph.inputs, *_witnesses(graph)), graph.outputs, graph.output_names)


def _witnesses(graph: Graph) -> Sequence[Node]:
    """An unused input for each dimension that no axis of another input would tell a call."""
    told = [dimensions_of(n) for x in graph.inputs for n in x.shape if _is_linear(n)]
    return [
        b.placeholder(f"of_{each}", DType.I8, (each.size,))
        for each in dimensions_of(graph)
        if [each] not in told
    ]


def _is_linear(size: int) -> bool:
    return any(size in (x.size, 2 * x.size, x.size + 1, x.size + 2) for x in dimensions_of(size))
