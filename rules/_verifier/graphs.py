"""Small random graphs, with inputs that avoid near-ties."""

import math
from collections.abc import Sequence
from random import Random
from string import ascii_lowercase

import numpy as np

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import typical
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites, indexing
from eqsat._core.ir.contractions import einsum
from eqsat._core.ir.dtypes import Array, DType, Shape, convert
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.ops import Broadcast, Cast, Movement, Reshape, Slice, Transpose, resized
from eqsat._core.ir.ranges import whole
from eqsat._core.ir.reductions import ALL, ANY_OF, ARGMAX, ARGMIN, MAX, MIN, PROD, SUM

SIZES = [2, 3, 4, 8, 1, 5, 7, 16, 24, 33, 64, 130, 257, 1000, 1024]
DTYPES = [DType.F32, DType.I32, DType.F16, DType.I8, DType.F64, DType.BF16, DType.I64, DType.U16]


class Steps:
    """Each step takes a value and returns a new one, or None if it does not apply."""

    def __init__(self, random: Random, max_elements: int, prefix: str = "x") -> None:
        self.random, self.max_elements, self._prefix = random, max_elements, prefix
        self.inputs: list[Node] = []
        self.values: list[Node] = []

    def shape(self) -> Shape:
        shape = [
            self.random.choice(SIZES) for _ in range(self.random.choice([2, 3, 1, 2, 4, 5, 0]))
        ]
        while math.prod(shape) > self.max_elements // 2:
            shape[self.random.randrange(len(shape))] = self.random.choice(SIZES[:5])
        if shape and self.chance(0.03):
            shape[self.random.randrange(len(shape))] = 0
        return tuple(shape)

    def chance(self, probability: float) -> bool:
        return self.random.random() > 1 - probability

    def taken(self, name: str, x: Node) -> Node | None:
        result: Node | None = getattr(self, name)(x)
        return result

    def fresh(self, dtype: DType, shape: Sequence[int]) -> Node:
        self.inputs.append(b.placeholder(f"{self._prefix}{len(self.inputs)}", dtype, tuple(shape)))
        return self.inputs[-1]

    def like(self, x: Node, shape: Sequence[int]) -> Node:
        """A value of this type and shape: usually an earlier one, so that values are shared."""
        earlier = [v for v in self.values if (v.dtype, v.shape) == (x.dtype, tuple(shape))]
        if earlier and self.chance(0.7):
            return self.random.choice(earlier)
        return self.fresh(x.dtype, shape)

    def axis(self, x: Node) -> int:
        return self.random.randrange(x.rank)

    def axes(self, x: Node) -> list[int]:
        """Some count from the end."""
        chosen = self.random.sample(range(x.rank), self.random.randint(1, x.rank))
        return [axis - x.rank * self.chance(0.3) for axis in chosen]

    def unary(self, x: Node) -> Node:
        names = ["neg", "abs", "relu"] + ["tanh", "sigmoid"] * x.dtype.is_float
        return b.apply(self.random.choice(names), x)

    def binary(self, x: Node) -> Node:
        shape = [1 if self.chance(0.2) else size for size in x.shape]
        other = self.random.randint(1, 3) if self.chance(0.15) else self.like(x, shape)
        operands = (x, other) if self.chance(0.5) else (other, x)
        return b.apply(self.random.choice(["add", "sub", "mul", "max", "min"]), *operands)

    def where(self, x: Node) -> Node:
        test = self.fresh(x.dtype, x.shape[self.random.randint(0, x.rank) :])
        return b.apply("where", b.apply("less", test, 1), x, self.like(x, x.shape))

    def cast(self, x: Node) -> Node | None:
        if x.dtype.is_float and not is_exact(x):
            return b.cast(x, DType.F32) if x.dtype.is_half else None
        return b.cast(x, self.random.choice([d for d in DTYPES if is_small(x) or not d.is_float]))

    def unchanged(self, x: Node) -> Node:
        """An op that does nothing, which leaves a class that contains itself."""
        op = self.random.choice(
            [
                Reshape(x.shape),
                Transpose(tuple(range(x.rank))),
                Broadcast(x.shape),
                Slice(whole(x.shape)),
                Cast(x.dtype),
            ]
        )
        return b.node(op, x)

    def with_itself(self, x: Node) -> Node:
        if x.rank and self.chance(0.6):
            return b.concat([x] * self.random.randint(2, 3), self.axis(x))
        return b.apply(self.random.choice(["add", "mul", "max", "min"]), x, x)

    def reshape(self, x: Node) -> Node:
        shape: list[int] = []
        left = x.type.size
        while left > 1 and len(shape) < 3 and self.chance(0.7):
            shape.append(self.random.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return b.reshape(x, [*shape, left])

    def transpose(self, x: Node) -> Node:
        return b.transpose(x, self.random.sample(range(x.rank), x.rank))

    def broadcast(self, x: Node) -> Node:
        axis = self.random.randint(0, x.rank)
        narrow = b.unsqueeze(x, [axis])
        return b.broadcast(narrow, resized(narrow.shape, axis, self.random.choice(SIZES[:8])))

    def slice(self, x: Node) -> Node:
        axis = self.axis(x)
        size = x.shape[axis]
        start = self.random.choice([0, 0, 1, 8, size // 2]) % max(size, 1)
        stop = self.random.choice([size, size, size - 1, start + 8, start + 1])
        taken = range(size)[start:stop][:: self.random.choice([1, 1, 2, -1, 3, -2])]
        return b.take_ranges(x, {axis: taken})

    def concat(self, x: Node) -> Node:
        axis = self.axis(x)
        sizes = [x.shape[axis]] * 3 + [0, 1, 3, 8]
        parts = [x] + [
            self.like(x, resized(x.shape, axis, self.random.choice(sizes)))
            for _ in range(self.random.randint(1, 3))
        ]
        return b.concat(self.random.sample(parts, len(parts)), axis)

    def roll(self, x: Node) -> Node:
        axis = self.axis(x)
        along, cut = range(x.shape[axis]), self.random.randint(0, x.shape[axis])
        return b.concat(
            [b.take_ranges(x, {axis: part}) for part in (along[cut:], along[:cut])], axis
        )

    def pad(self, x: Node) -> Node:
        before, after = (self.random.choice([0, 1, 8]) for _ in range(2))
        return b.pad(x, self.axis(x), before, after, b.fill(self.random.randint(0, 2), x.dtype))

    def gather(self, x: Node) -> Node | None:
        axis = self.axis(x)
        if not (size := int(x.shape[axis])):
            return None
        shape = self.random.choice([(), (3,), (2, 4)])
        positions = [self.random.randrange(-size, size) for _ in range(math.prod(shape))]
        if self.chance(0.3):
            return b.gather(x, np.arange(size)[:: self.random.choice([1, 2, -1])].repeat(2), axis)
        return b.gather(x, np.reshape(positions, shape), axis)

    def reduce(self, x: Node) -> Node:
        kinds = [SUM, MAX, MIN] + [PROD] * x.dtype.is_integer
        kind, axes = self.random.choice(kinds), self.axes(x)
        if kind is SUM and x.dtype.is_float:  # A mean, so that later steps stay well conditioned.
            return b.carried_as(composites.mean(b.widened(x), axes), x.dtype)
        return b.reduce(kind, x, axes, keepdims=self.chance(0.5))

    def reduce_and_broadcast_back(self, x: Node) -> Node:
        kinds = [MAX, MIN] + [SUM] * x.dtype.is_integer
        return b.apply(
            "sub", x, b.reduce(self.random.choice(kinds), x, self.axes(x), keepdims=True)
        )

    def group_scale(self, x: Node) -> Node | None:
        group = self.random.choice([2, 8, 32])
        if not x.type.size or x.shape[-1] % group:
            return None
        x = b.apply("sub", x, b.reduce(MIN, x, [-1], keepdims=True))
        groups = b.reshape(x, (*x.shape[:-1], x.shape[-1] // group, group))
        self.values.append(b.reduce(MAX, groups, [-1], keepdims=True))
        return b.reshape(b.apply("sub", groups, self.values[-1]), x.shape)

    def softmax(self, x: Node) -> Node | None:
        if not x.dtype.is_float:
            return None
        return b.carried_as(
            composites.softmax(b.widened(b.apply("tanh", x)), self.axes(x)), x.dtype
        )

    def position(self, x: Node) -> Node | None:
        if not is_exact(x) or not x.type.size:
            return None
        return b.reduce(self.random.choice([ARGMAX, ARGMIN]), x, [self.axis(x)], self.chance(0.5))

    def logical(self, x: Node) -> Node | None:
        if not is_exact(x):
            return None
        found = b.reduce(self.random.choice([ALL, ANY_OF]), b.apply("less", x, 3), self.axes(x))
        return b.cast(found, x.dtype)

    def matmul(self, x: Node) -> Node | None:
        if x.shape[-1] > 33:
            return None
        products = [b.matmul(x, self.weight(x)) for _ in range(self.random.randint(1, 3))]
        self.values += products[1:]
        return b.concat(products, -1) if x.rank > 1 and self.chance(0.3) else products[0]

    def weight(self, x: Node) -> Node:
        shape = x.shape[-1], self.random.choice(SIZES[:7])
        if self.chance(0.5):
            return b.transpose(self.fresh(x.dtype, shape[::-1]), (1, 0))
        values = [self.random.randint(0, 3) for _ in range(math.prod(shape))]
        return b.constant(convert(np.reshape(values, shape), x.dtype))

    def scan(self, x: Node) -> Node:
        kind = self.random.choice([SUM, MAX, MIN] + [PROD] * x.dtype.is_integer)
        axis, rounds = self.axis(x), kind.rounds(x.dtype)
        terms = b.widened(x) if rounds else x
        y = b.scan(
            kind,
            terms,
            axis,
            exclusive=self.chance(0.2) and not kind.selects,
            reverse=self.chance(0.2),
        )
        # As in `reduce`, a float sum is scaled down, to stay within the range of its type.
        return b.carried_as(b.apply("div", y, x.shape[axis]), x.dtype) if rounds else y

    def places(self, shape: Sequence[int], size: int) -> Node:
        """Positions in an axis of that size, which only a call decides. Many are repeated."""
        drawn = self.fresh(self.random.choice([DType.I64, DType.I32]), shape)
        return b.apply("fmod", drawn, size)

    def gather_along(self, x: Node) -> Node | None:
        if x.shape[axis := self.axis(x)] == 0:
            return None
        shape = resized(x.shape, axis, self.random.choice(SIZES[:7]))
        return indexing.take_along_axis(x, self.places(shape, x.shape[axis]), axis)

    def scatter(self, x: Node) -> Node | None:
        if x.shape[axis := self.axis(x)] == 0:
            return None
        kind = self.random.choice([None, SUM, MAX, MIN] + [PROD] * x.dtype.is_integer)
        updates = self.like(x, resized(x.shape, axis, self.random.choice(SIZES[:7])))
        if self.chance(0.5):
            places = self.places(updates.shape, x.shape[axis])
            return indexing.scatter_along_axis(x, places, updates, axis, kind)
        places = self.places([updates.shape[axis]], x.shape[axis])
        return indexing.scatter(x, places, updates, axis, kind)

    def assignment(self, x: Node) -> Node | None:
        match self.slice(x):
            case Node(Slice(ranges)) as part:
                return indexing.with_slice(x, dict(enumerate(ranges)), self.like(x, part.shape))
        return None

    def sort(self, x: Node) -> Node:
        """Rounding may swap near ties, which changes the values little but the positions much."""
        axis, descending = self.axis(x), self.chance(0.5)
        count = 1 if self.chance(0.3) and at_least(x.shape[axis], 1) else None
        if is_exact(x) and self.chance(0.5):
            self.values.append(indexing.argsort(x, axis, descending, count))
            if self.chance(0.6):
                return self.values[-1]
        y = indexing.sort(x, axis, descending, count)
        return self.slice(y) if self.chance(0.5) else y

    def einsum(self, x: Node) -> Node | None:
        """With another tensor that shares some of its axes, and has one of its own."""
        shared = self.random.sample(range(x.rank), self.random.randint(1, x.rank))
        summed = [axis for axis in shared if self.chance(0.6)]
        if x.dtype.is_half or typical(math.prod(x.shape[axis] for axis in summed)) > 33:
            return None
        other = self.like(x, [*(x.shape[axis] for axis in shared), self.random.choice(SIZES[:8])])
        kept = [axis for axis in range(x.rank + 1) if axis not in summed]
        axes = range(x.rank), [*shared, x.rank], self.random.sample(kept, len(kept))
        first, second, result = ("".join(ascii_lowercase[a] for a in own) for own in axes)
        return einsum(f"{first},{second}->{result}", x, other)

    def variance(self, x: Node) -> Node | None:
        if not x.dtype.is_float:
            return None
        return b.carried_as(composites.variance(b.widened(x), self.axes(x)), x.dtype)

    def chain(self, x: Node) -> Node:
        name = self.random.choice(["add", "max"])
        for _ in range(self.random.randint(2, 5)):
            x = b.apply(name, x, self.like(x, x.shape))
        return x


ANY_RANK = """unary binary binary binary where cast reshape reshape transpose transpose broadcast
    chain unchanged with_itself with_itself"""
WITH_AXES = """slice slice concat concat roll pad gather reduce reduce reduce
    reduce_and_broadcast_back reduce_and_broadcast_back softmax variance position logical matmul
    group_scale"""
SCANS_AND_SELECTION = "scan scan gather_along scatter assignment sort einsum"


def is_small(x: Node) -> bool:
    return all(isinstance(n.op, Movement) or not n.operands for n in upstream([x]))


def is_exact(x: Node) -> bool:
    return x.dtype.is_integer or is_small(x)


def draw_case(random: Random, steps: int, max_elements: int) -> tuple[Graph, list[Array]]:
    graph = draw_graph(Steps(random, max_elements), steps)
    return graph, draw_inputs(random, graph)


def draw_graph(drawing: Steps, steps: int, more: str = SCANS_AND_SELECTION) -> Graph:
    random, values, most = drawing.random, drawing.values, drawing.max_elements
    values.append(drawing.fresh(random.choice(DTYPES), drawing.shape()))
    for _ in range(steps):
        x = random.choice(values) if drawing.chance(0.25) else values[-1]
        names = ANY_RANK.split() + ([*WITH_AXES.split(), *more.split()] if x.rank else [])
        result = drawing.taken(random.choice(names), x)
        if result is not None and typical(result.type.size) <= most and result.rank <= 6:
            values.append(result)
    outputs = [values[-1]] + [random.choice(values) for _ in range(random.choice([0, 1, 2]))]
    return Graph(tuple(drawing.inputs), tuple(outputs), tuple(f"y{i}" for i in range(len(outputs))))


def draw_inputs(random: Random, graph: Graph) -> list[Array]:
    generator = np.random.default_rng(random.randrange(1000))
    arrays = [
        generator.standard_normal(x.shape)
        if x.dtype.is_float
        else generator.integers(-4, 5, x.shape)
        for x in graph.inputs
    ]
    return [convert(np.asarray(a), x.dtype) for a, x in zip(arrays, graph.inputs, strict=True)]
