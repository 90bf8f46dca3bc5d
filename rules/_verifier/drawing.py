"""Random shapes, ops and accesses, with the coincidences that guards look for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np

from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import divides, is_open, typical
from eqsat._core.ir import ops, strides
from eqsat._core.ir.convolution import Window
from eqsat._core.ir.dtypes import Array, DType, Number, Shape, TensorType, convert
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.ranges import whole_axis
from eqsat._core.ir.reductions import REDUCTIONS
from eqsat._core.support.errors import ShapeError
from eqsat.rules._verifier import open_sizes
from eqsat.rules._verifier.edges import edge_number

SIZES = (1, 2, 3, 4, 2, 3, 5, 6, 7, 8, 13, 0)
LONG_SIZES = (128, 131, 160, 257, 512, 523)
MAX_RANK = 5
MAX_ELEMENTS = 2_000
_COMMON_FUNCTIONS = ("add", "mul", "max", "min", "sub", "div")


class Drawing:
    """Draws that go together: slices and concats tend to meet on one axis, at one cut.

    With `dimensions`, about half of the sizes are open. With `at_edges`, most numbers are unusual,
    and in some drawings most sizes are 1.
    """

    def __init__(
        self,
        random: Random,
        numbers: Sequence[float] = (),
        dimensions: Sequence[int] = (),
        at_edges: bool = False,
    ) -> None:
        self.random, self._at_edges = random, at_edges
        self._numbers, self._dimensions = numbers, dimensions
        self._favourite, self._cut = random.random(), random.random()
        self._sizes = (1, 1, 1, 2) if at_edges and self.chance(0.2) else SIZES
        self._strided: dict[Shape, ops.Strided] = {}  # The last such view of each shape.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def size(self) -> int:
        if self._dimensions and self.chance(0.55):
            return open_sizes.draw_size(self.random, self._dimensions)
        return self.random.choice(self._sizes)

    def part(self, size: int) -> int:
        """From 0 to `size`."""
        if is_open(size):
            return open_sizes.draw_part(self.random, size)
        return self.random.randint(0, size)

    def factor(self, size: int) -> int:
        if is_open(size):
            return open_sizes.draw_factor(self.random, size)
        return self.random.choice([n for n in range(1, size + 1) if size % n == 0])

    def shape(self, long: bool = False) -> Shape:
        shape = [self.size() for _ in range(self.random.randint(long, 3 if long else MAX_RANK))]
        if self.chance(0.2):  # Equal sizes hide a mix-up of axes from the types.
            shape = shape[:1] * len(shape)
        if long:
            shape[self.axis(len(shape))] = self.random.choice(LONG_SIZES)
        return tuple(shape) if typical(math.prod(shape)) <= MAX_ELEMENTS else self.shape(long)

    def axis(self, rank: int) -> int:
        return int((self._favourite if self.chance(0.8) else self.random.random()) * rank)

    def axes(self, rank: int) -> ops.Axes:
        return tuple(a for a in range(rank) if self.chance(0.7 if a == self.axis(rank) else 0.35))

    def perm(self, rank: int) -> ops.Perm:
        moved = self.random.randint(0, rank) if self.chance(0.4) else rank
        return (*range(rank - moved), *self.random.sample(range(rank - moved, rank), moved))

    def reshaped(self, shape: Shape) -> Shape:
        """The same elements with axes joined, cut and added or, now and then, dealt out afresh."""
        if 0 in shape:
            return shape
        sizes = [math.prod(shape)] if self.chance(0.25) else list(shape)
        for _ in range(self.random.randint(0, 3)):
            at = self.random.randint(0, len(sizes))
            joined = math.prod(sizes[at : at + (count := self.random.randint(0, 2))])
            factor = self.factor(joined)
            sizes[at : at + count] = [factor, joined // factor] if count == 1 else [joined]
        return tuple(n for n in sizes if n != 1) if self.chance(0.15) else tuple(sizes)

    def thinned(self, shape: Shape) -> Shape:
        return tuple(1 if self.chance(0.4) else size for size in shape)

    def widened(self, shape: Shape) -> Shape:
        return tuple(self.size() if size == 1 else size for size in shape)

    def ranges(self, shape: Shape) -> ops.Ranges:
        axis, ranges = self.axis(len(shape)), list(map(whole_axis, shape))
        for at, whole in enumerate(ranges):
            if is_open(size := shape[at]):
                if self.chance(0.9 if at == axis else 0.15):
                    cut = open_sizes.draw_part(Random(self._cut), size)
                    ranges[at] = open_sizes.draw_range(self.random, size, cut)
                continue
            cut, step = round(self._cut * len(whole)), self.random.choice([1, -1, 2, -2, 3])
            if at == axis and self.chance(0.7):
                ranges[at] = self.random.choice([whole[:cut], whole[cut:], whole[::2], whole[1::2]])
            elif self.chance(0.8 if at == axis else 0.15):
                start = self.random.randint(0, len(whole) // 2)
                ranges[at] = whole[start : self.random.randint(start, len(whole)) + 1][::step]
        return tuple(ranges)

    def number(self, dtype: DType) -> Number:
        """Often one that the rule itself mentions."""
        if self._at_edges and self.chance(0.8):
            return Number.of(edge_number(self.random, self._numbers, dtype), dtype)
        pool: Sequence[float] = (0, 1, -1, 2, 3, -2)
        if self._numbers and self.chance(0.4):
            pool = self._numbers
        elif dtype.is_float and self.chance(0.6):
            pool = (0.5, -0.0, 0.1, -1.7, 12.3, math.inf, -math.inf, math.nan)
        elif self.chance(0.15):
            pool = dtype.extremes
        return Number.of(self.random.choice(pool), dtype)

    def attribute(self, default: float | None) -> float:
        """Of a composite op: a finite float32, often its default or one that the rule mentions."""
        pool = [*self._numbers, *(0, 1, 2, 0.5, 0.1, -1.7, 1e-5), *[default or 1] * 3]
        return Number.of(self.random.choice([x for x in pool if abs(x) < 1e30]), DType.F32).value

    def data(self, of: TensorType) -> Array:
        """One value throughout, that with one exception, or any values."""
        values = np.full(of.size, self.number(of.dtype).array)
        others = self.random.choice([0, 1, min(of.size, MAX_ELEMENTS)]) if of.size else 0
        for at in self.random.sample(range(of.size), others):
            values[at] = self.number(of.dtype).array
        return values.reshape(of.shape)

    def weights(self, of: TensorType) -> Array:
        """At the edges some are so small that their products underflow in float16."""
        scale = 1e-3 if self._at_edges and self.chance(0.7) else 1
        generator = np.random.default_rng(self.random.getrandbits(32))
        return convert(np.asarray(generator.normal(0, scale, of.shape)), of.dtype)

    def positions(self, size: int, dtype: DType) -> Array:
        """A strided pattern, or one that is nearly so. Some count from the end."""
        if is_open(size):
            return self._positions_at_an_end(open_sizes.least_value(size), dtype)
        view = self._with_known_sizes().strided((size,))
        flat = view.positions().reshape(-1)
        if self.chance(0.25):
            flat = np.array(self.random.sample(range(size), size))[flat]
        elif self.chance(0.25):
            flat[self.random.randrange(len(flat))] = self.random.randrange(size)
        flat -= size * np.array([self.chance(0.2) for _ in flat])
        return convert(flat.reshape(view.shape), dtype)

    def _positions_at_an_end(self, least: int, dtype: DType) -> Array:
        """Within an open axis, which has at least so many."""
        if not least:
            raise ShapeError("there may be nothing to pick")
        if self.chance(0.2):  # From the last position, round to the first.
            return np.arange(-1, least, dtype=dtype.numpy)
        picked = self.positions(least, dtype)
        return picked if self.chance(0.3) else np.asarray(picked % least - least * self.chance(0.5))

    def sizes(self, like: TensorType) -> ops.Sizes:
        shape = self.random.choice([(), (1,), (1,), (2,)])
        dtype = like.dtype if like.dtype is DType.I32 else DType.I64
        values = tuple(self.size() for _ in range(math.prod(shape)))
        return ops.Sizes(values, TensorType(dtype, shape))

    def function(self, arity: int, dtype: DType) -> ops.Map:
        names = [n for n, f in FUNCTIONS.items() if f.arity == arity and dtype in f.accepts]
        common = [name for name in names if name in _COMMON_FUNCTIONS]
        return ops.Map(self.random.choice(common if common and self.chance(0.5) else names))

    def rowwise(self, shape: Shape) -> ops.Rowwise:
        """Stand-ins for the ops that stay whole, which give a wrong row away."""
        options = [ops.Rowwise("nonzero", None, reference=lambda x: (x != 0).astype(x.dtype))]
        # The only product that stays whole is the half that ends a GELU.
        options.append(ops.Rowwise("Mul", None, reference=lambda x: (x * 0.5).astype(x.dtype)))
        if shape:
            options.append(ops.Rowwise("flip", shape[-1], reference=lambda x: x[..., ::-1]))
        if shape and (not is_open(shape[-1]) or at_least(shape[-1], 1)):
            options.append(ops.Rowwise("last", 1, reference=lambda x: x[..., -1:]))
        return self.random.choice(options)

    def convolution(self, result: Shape) -> tuple[ops.Convolution, list[Shape]]:
        """One that gives this shape, and the shapes of its image, its filters and its bias."""
        (batch, made, *positions), pick = result, self.random.randint
        groups = self.random.choice([n for n in (1, 2, 3, made) if n and divides(n, made)])
        kernel, steps, gaps, image = (tuple(pick(1, n) for _ in positions) for n in (3, 2, 2, 4))
        window = Window(steps, gaps, tuple(pick(0, 1) for _ in positions * 2))
        op = ops.Convolution(window, groups, tuple(positions), is_transposed=self.chance(0.5))
        depth = pick(1, 3)
        w = (depth * groups, made // groups) if op.is_transposed else (made, depth)
        return op, [(batch, depth * groups, *image), (*w, *kernel), (made,)]

    def cast(self, dtypes: Sequence[DType]) -> ops.Cast:
        """From the first of `dtypes`, and often to one of them. Only floats are cast implicitly."""
        dtype = self.random.choice([*dtypes, DType.F32] if self.chance(0.5) else list(DType))
        return ops.Cast(dtype, dtype.is_float and dtypes[0].is_float and self.chance(0.3))

    def reduce(self, x: TensorType) -> ops.Reduce:
        kinds = [kind for kind in REDUCTIONS if x.dtype in kind.accepts]
        return ops.Reduce(self.random.choice(kinds), self.axes(len(x.shape)))

    def scan(self, x: TensorType) -> ops.Scan:
        kinds = [kind for kind in REDUCTIONS if x.dtype in kind.accepts and not kind.finds_position]
        return ops.Scan(self.random.choice(kinds), self.axis(len(x.shape)))

    def sort(self, shape: Shape) -> ops.Sort:
        count = shape[-1] if self.chance(0.7) else self.part(shape[-1])
        return ops.Sort(count, descending=self.chance(0.5), finds_position=self.chance(0.5))

    def view(self, kind: type[ops.Op], shape: Shape) -> ops.View | ops.Reshape:
        match kind:
            case ops.Transpose:
                return ops.Transpose(self.perm(len(shape)))
            case ops.Slice:
                return ops.Slice(self.ranges(shape))
            case ops.Broadcast:
                return ops.Broadcast(self.widened(shape))
            case ops.Roll if shape:
                axis = self.axis(len(shape))
                return ops.Roll(axis, self.part(shape[axis]))
            case ops.Strided:
                is_related = shape and shape in self._strided and self.chance(0.5)
                related = self.random.choice([self._shifted, self._continued, self._continued])
                self._strided[shape] = related(shape) if is_related else self.strided(shape)
                return self._strided[shape]
        return ops.Reshape(self.reshaped(shape))

    def _shifted(self, shape: Shape) -> ops.Strided:
        """The last view, a step along one axis, as the parts of an `unbind` are."""
        last, step = self._strided[shape], math.prod(shape[self.axis(len(shape)) + 1 :])
        return replace(last, start=last.start + self.random.choice([step, -step]))

    def _continued(self, shape: Shape) -> ops.Strided:
        """Further passes of the last view's outermost run. In some, one stride is another."""
        last = self._strided[shape]
        if not (last.runs and last.shape) or is_open(*last.shape):
            return last
        (count, stride), *inner = last.runs
        runs = [(self.random.randint(1, 2), stride), *inner]
        if self.chance(0.5):
            at = self.random.randrange(len(runs))
            runs[at] = runs[at][0], self.random.choice([0, -runs[at][1], runs[at][1] + 1])
        rows = math.prod(n for n, _ in runs) // math.prod(last.shape[1:])
        return strides.strided(last.start + count * stride, runs, (rows, *last.shape[1:]))

    def strided(self, shape: Shape) -> ops.Strided:
        """What a few views come to, or runs that may overlap."""
        size = 1 if 0 in shape else math.prod(shape)
        if self.chance(0.25) and not is_open(size):
            runs = [(self.random.randint(2, 3), self.random.randint(0, size // 5)) for _ in "ab"]
            counts = tuple(count for count, _ in runs)
            return strides.strided(0, runs, counts if self.chance(0.5) else (math.prod(counts),))
        if self.chance(0.2) and 0 not in shape and not is_open(size):
            return self._nearly_one_view(shape)
        kinds: list[type[ops.Op]] = [ops.Slice] * 2
        kinds += [ops.Transpose, ops.Broadcast, ops.Reshape]
        steps = self._views(shape, self.random.choices(kinds, k=self.random.choice([1, 1, 2, 4])))
        result = steps[-1][2] if steps else shape
        found = (
            strides.of_index(_back_through(steps, access.flat(result)), result) if steps else None
        )
        return found or strides.strided(0, [(size, 1)], (size,))

    def _nearly_one_view(self, shape: Shape) -> ops.Strided:
        """It has the shape of a transpose or a broadcast, but reverses or repeats one axis."""
        order = self.perm(len(shape)) if self.chance(0.5) else range(len(shape))
        runs = [(shape[a], math.prod(shape[a + 1 :]) * (shape[a] != 1)) for a in order]
        counts = tuple(count for count, _ in runs)
        result = (
            tuple(1 if n == 0 else n for n in self.widened(counts)) if self.chance(0.5) else counts
        )
        start, runs = 0, [(n, stride) for n, (_, stride) in zip(result, runs, strict=True)]
        for at in self.random.sample(range(len(runs)), min(len(runs), 1)):
            (count, stride), reverses = runs[at], self.chance(0.5)
            start, runs[at] = (count - 1) * stride * reverses, (count, -stride * reverses)
        return strides.strided(start, runs, result)

    def access(self, shape: Shape, is_layout: bool) -> Access:
        """The rows of some view of a tensor. Unless it must be a layout, it may be clamped too."""
        kinds: list[type[ops.Op]] = [ops.Reshape, ops.Transpose, ops.Roll]
        kinds += [] if is_layout else [ops.Slice, ops.Broadcast]
        steps = self._views(shape, self.random.choices(kinds, k=self.random.randint(0, 3)))
        if not all(at_least(math.prod(result), 1) for _, _, result in steps):
            raise ShapeError("a kernel is never empty")
        seen = steps[-1][2] if steps else shape
        columns = self.axes(len(seen)) if self.chance(0.7) else ()
        if not is_layout and self.chance(0.15):  # Each element is read by a group of columns.
            wide = (*seen, self.random.choice([2, 4, 8]))
            rows = access.in_rows(wide, {*columns, len(seen) - 1, len(seen)})
            return _back_through(steps, rows // wide[-1])
        if is_layout or not seen or self.chance(0.8):
            return _back_through(steps, access.in_rows(seen, columns))
        axis = self.axis(len(seen))
        rows = access.in_rows(ops.resized(seen, axis, seen[axis] + 2), columns)
        fork = access.through_concat(axis, ops.resized(seen, axis, 2), seen, rows)
        return _back_through(steps, fork.second)

    def _with_known_sizes(self) -> "Drawing":
        return Drawing(self.random) if self._dimensions else self

    def _views(self, shape: Shape, kinds: Sequence[type[ops.Op]]) -> list["_Step"]:
        steps: list[_Step] = []
        for kind in kinds:
            view = self.view(kind, shape)
            result = view.infer(TensorType(DType.F32, shape))
            if 0 < typical(result.size) <= MAX_ELEMENTS:
                steps.append((view, shape, result.shape))
                shape = result.shape
        return steps


_Step = tuple[ops.View | ops.Reshape, Shape, Shape]  # A view, and the shapes before and after it.


def _back_through(steps: Sequence[_Step], read: Access) -> Access:
    for view, source, result in reversed(steps):
        if not isinstance(view, ops.Reshape):
            read = access.through_view(view, source, result, read)
    return read
