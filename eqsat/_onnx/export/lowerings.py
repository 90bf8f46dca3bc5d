"""The ways to write each class of an e-graph in ONNX, priced for a runtime that runs op by op."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from eqsat._core.egraph.analysis import masked_in
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.index.sizes import is_open
from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import DType, Number, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.partitions import Partition
from eqsat._core.ir.reductions import SUM
from eqsat._core.support.dag import postorder
from eqsat._onnx.converting import SMALL
from eqsat._onnx.export import composites, costs, views, writers
from eqsat._onnx.export.barriers import Imported
from eqsat._onnx.export.fusions import Fusion, Fusions
from eqsat._onnx.export.idioms import as_space_to_depth, concat_operands, is_zero, tilings, unpadded
from eqsat._onnx.export.size_expressions import Apply, Expression
from eqsat._onnx.export.vocabulary import Vocabulary
from eqsat._onnx.export.writers import Writer, same, single
from eqsat._onnx.ops.call import Origin, code_of, is_constant, is_foldable
from eqsat._onnx.ops.elementwise import FUNCTION_OF

MAX_SHAPED = 2  # So many tensors are offered as the source of a vector of sizes.

_OP_OF = {name: op for op, name in FUNCTION_OF.items()}
_OP_OF |= {"where": "Where", "pow": "Pow", "max": "Max", "min": "Min"}
_FILLED_BY_SHAPE = (DType.F32, DType.F64, DType.F16, DType.I64, DType.I32, DType.BOOL)

# A class, or something that only ONNX has, such as a tuple of results.
ValueKey: TypeAlias = Hashable


class Lowering(NamedTuple):
    cost: float
    value: ValueKey
    inputs: tuple[ValueKey, ...]
    write: Writer
    is_original: bool = False


class _Source(NamedTuple):
    value: ValueKey
    shape: Shape


class Lowerings:
    """With `is_exact`, no op is offered for several that would round differently."""

    def __init__(
        self,
        partition: Partition,
        egraph: Snapshot,
        imported: Imported,
        vocabulary: Vocabulary,
        is_exact: bool,
    ) -> None:
        self.lowerings: list[Lowering] = []
        self._egraph, self._types, self._sizes = egraph, egraph.types, imported.sizes
        self._custom_domains = imported.custom_domains
        self._has, self._opset = vocabulary.has, vocabulary.opset
        self._constants = {number: node for number, (node, _) in egraph.constants().items()}
        self._sources: dict[tuple[int, bool], list[_Source]] = {}
        self._made: set[ValueKey] = set()
        self._class_of = {partition.whole[node]: number for node, number in egraph.class_of.items()}
        self._shaped: dict[Shape, list[int]] = defaultdict(list)  # The original's values, by shape.
        self._is_whole = all(x is whole for x, whole in partition.whole.items())
        for node in partition.graph.nodes if self._is_whole else ():
            if node.operands and node.type.is_open:
                self._shaped[node.shape].append(egraph.class_of[node])
        fixed = {egraph.class_of[node] for node in partition.graph.inputs}
        for number, node in self._constants.items():
            if is_foldable(node):
                self._folded(number, node)
            if isinstance(node.op, ops.Constant):
                fixed.add(number)
        for node in partition.graph.nodes:
            number, whole = egraph.class_of[node], partition.whole[node]
            if isinstance(node.op, ops.Opaque):
                operands = tuple(egraph.class_of[x] for x in node.operands)
                self.lowerings.append(
                    Lowering(0.0, number, operands, writers.opaque(node.op), True)
                )
            elif number not in fixed and whole in imported.origins:
                self._original(imported.origins[whole], whole)
        fusions = Fusions(egraph, {egraph.class_of[x] for x in masked_in(partition.graph)})
        slices: dict[int, list[tuple[ops.Slice, int]]] = defaultdict(list)
        for number in sorted(self._types.keys() - fixed):
            for _, (op,), children in egraph.classes[number]:
                if number not in children:
                    self._enode(op, number, children)
                    if isinstance(op, ops.Slice):
                        slices[children[0]].append((op, number))
            for fusion in () if is_exact else fusions.of(number):
                self._fusion(fusion, number)
        for number, parts in slices.items():
            if self._has("Split", self._types[number].dtype):
                self._splits(number, parts)

    def _cost(self, op_type: str, number: int, copies: float = 1.0) -> float:
        """A runtime works out an op on constants once, when it loads the model."""
        return costs.node_us(op_type, self._types[number], copies * (number not in self._constants))

    def _add(self, cost: float, value: ValueKey, inputs: Sequence[ValueKey], write: Writer) -> None:
        # Of equals, the original wins.
        self.lowerings.append(Lowering(cost + 1e-3, value, tuple(inputs), write))

    def _is_new(self, value: ValueKey) -> bool:
        is_new = value not in self._made
        self._made.add(value)
        return is_new

    def _folded(self, value: ValueKey, node: Node) -> ValueKey:
        if self._is_new(value):
            write = writers.constant(node)
            self.lowerings.append(Lowering(costs.stored_us(node.type), value, (), write, True))
        return value

    def _filled(self, value: Number, shape: Shape = ()) -> ValueKey:
        fill = ops.Fill(value, shape)
        return self._folded(fill, builder.node(fill))

    def _size(self, expression: Expression) -> ValueKey:
        """Each of its nodes is a value, so that extraction sees what is shared."""
        if self._is_new(value := ("size", expression)):
            cost, inputs = 0.0, tuple[ValueKey, ...]()
            if isinstance(expression, Apply):
                cost = costs.overhead_us(expression.op_type)
                cost *= 1 if self._is_whole else costs.SIZE_SHARE
                inputs = tuple(map(self._size, expression.inputs))
            self.lowerings.append(Lowering(cost, value, inputs, writers.size(expression), True))
        return value

    def _vector(self, sizes: tuple[int, ...]) -> ValueKey:
        """A graph in one partition shares it with no other, so it may ask a tensor of its own."""
        if self._is_new(value := ("vector", sizes)):
            for expression in self._sizes.vectors(sizes):
                self.lowerings.append(Lowering(0.0, value, (self._size(expression),), same, True))
            for number in self._shaped.get(sizes, [])[:MAX_SHAPED]:
                self._add(costs.NODE_US, value, [number], single("Shape"))
        return value

    def _original(self, origin: Origin, result: Node) -> None:
        inputs = list(map(self._operand, origin.operands.values()))
        op_type, number = origin.proto.op_type, self._class_of[result]
        if None in inputs or number in inputs:
            return
        if any(attribute.HasField("t") for attribute in origin.proto.attribute):
            return
        if self._is_new(whole := ("original", id(origin.proto))):
            first = next(self._class_of[x] for x in origin.results if x in self._class_of)
            cost = self._cost(op_type, first, len(origin.results) * costs.copies_of(result))
            if op_type in ("MatMul", "Gemm") and result.operands:
                a = next(iter(origin.operands.values()))
                depth = math.prod(a.shape[-2:]) // result.shape[-2]
                cost += costs.product_us(result.type, depth)
            write = writers.original(origin)
            self.lowerings.append(Lowering(cost, whole, tuple(inputs), write, True))
        pick = writers.result(origin.results.index(result))
        self.lowerings.append(Lowering(0.0, number, (whole,), pick, True))

    def _operand(self, x: Node) -> ValueKey | None:
        """Of a node of the original. Its primitives do not read a shape, an axis or a bound."""
        if x in self._class_of:
            return self._class_of[x]
        if isinstance(x.op, ops.Sizes):
            if self._is_new(x.op):
                self._listed(x.op, x.op)
            return x.op
        is_small = is_constant(x) and x.type.size <= SMALL and not x.dtype.is_float
        if not (is_small and is_foldable(x)):
            return None
        if self._is_new(given := ("given", id(x))):  # It is free, as those of other lowerings are.
            self.lowerings.append(Lowering(0.0, given, (), writers.constant(x), True))
        return given

    def _enode(self, op: ops.Op, number: int, children: tuple[int, ...]) -> None:
        result = self._types[number]
        source = self._types[children[0]] if children else result
        copies = costs.copies_of(Node(op, (), result))

        def plain(op_type: str, **attributes: object) -> None:
            if self._has(op_type, source.dtype):
                cost = self._cost(op_type, number, copies)
                self._add(cost, number, children, single(op_type, **attributes))

        match op:
            case ops.Map() if op.name in _OP_OF:
                is_logic = result.dtype is DType.BOOL and op.name in ("and", "or", "xor")
                self._elementwise(
                    op.name.title() if is_logic else _OP_OF[op.name], number, children
                )
            case ops.MatMul() if self._has("MatMul", result.dtype):
                self._matmul(op, number, children)
            case ops.Convolution():
                self._convolution(op, number, children)
            case ops.Cast(dtype):
                plain("Cast", to=code_of(dtype))
            case ops.Reshape(shape):
                self._view(number, children[0], views.reshapes(source.shape, shape, self._opset))
            case ops.Transpose(perm) if perm:
                plain("Transpose", perm=perm)
            case ops.Broadcast(shape):
                for each in self._broadcast_from(children[0], repeats=False):
                    self._view(number, each.value, views.broadcasts(each.shape, shape))
            case ops.Fill(value, shape) if shape:
                self._fill(number, value, shape)
            case ops.Iota(shape) if self._has("Range", result.dtype):
                bounds = (self._sizes.scalar(n) for n in (0, result.size, 1))
                self._reshaped(
                    number, self._size(Apply("Range", tuple(bounds))), (result.size,), shape
                )
            case ops.Sizes():
                self._listed(op, number)
            case ops.Slice(ranges) if ranges:
                spellings = views.slices(ranges, source.shape, self._opset)
                self._view(number, children[0], spellings, copies)
            case ops.Concat(axis) if self._has("Concat", result.dtype):
                for parts in concat_operands(self._egraph, axis, children):
                    cost = self._cost("Concat", number)
                    self._add(cost, number, parts, single("Concat", axis=axis))
            case ops.Gather(axis):
                plain("Gather", axis=axis)
            case ops.Strided():
                self._space_to_depth(op, number, children[0])
            case ops.Rowwise():
                write = writers.rowwise(op, len(result.shape), self._opset)
                self._add(self._cost(op.name, children[0]), number, children, write)
            case ops.Composite() if op.definition.is_users:
                self._user_op(op, number, children)
            case ops.Composite():
                self._whole(composites.spelling(op, source, self._opset), number, children[0])
            case ops.Reduce(kind, axes) if kind is SUM and axes:  # Only a user's rule makes one.
                self._whole(composites.reduction("ReduceSum", axes, self._opset), number, *children)

    def _whole(self, spelling: composites.Spelling | None, number: int, source: int) -> None:
        dtype = self._types[source].dtype
        if spelling and self._has(spelling.op_type, dtype):
            cost, scale = self._cost(spelling.op_type, source), spelling.scale
            ones = [] if scale is None else [self._filled(Number.of(1, dtype), scale)]
            self._add(cost, number, [source, *ones], writers.spelled(spelling))

    def _user_op(self, op: ops.Composite, number: int, children: tuple[int, ...]) -> None:
        """Only in a way that the model uses it already, which its runtime must then have."""
        shape, dtypes = self._types[number].shape, [self._types[x].dtype for x in children]
        for sources in itertools.product(*map(self._broadcast_from, children)):
            types = [TensorType(dtype, x.shape) for dtype, x in zip(dtypes, sources, strict=True)]
            domain = self._custom_domains.get((op.definition, composites.signature(types, shape)))
            if domain and ops.broadcast_shape(*(x.shape for x in sources)) == shape:
                name, inputs = op.definition.name, [x.value for x in sources]
                write = writers.custom(name, domain, op.attributes)
                self._add(self._cost(name, number), number, inputs, write)

    def _view(
        self, number: int, source: ValueKey, spellings: Iterable[views.Spelling], copies: float = 1
    ) -> None:
        for spelling in spellings:
            if self._has(spelling.op_type, self._types[number].dtype):
                self._spelled(
                    number, source, spelling, self._cost(spelling.op_type, number, copies)
                )

    def _spelled(
        self, value: ValueKey, source: ValueKey, spelling: views.Spelling, cost: float
    ) -> None:
        op_type, vectors, attributes = spelling
        operands = list(map(self._vector, vectors))
        self._add(cost, value, [source, *operands], single(op_type, **dict(attributes)))

    def _reshaped(self, value: ValueKey, source: ValueKey, old: Shape, new: Shape) -> None:
        if old == new:
            self.lowerings.append(Lowering(0.0, value, (source,), same, True))
        for spelling in views.reshapes(old, new, self._opset) if old != new else ():
            self._spelled(value, source, spelling, costs.MOVEMENT_US)

    def _listed(self, op: ops.Sizes, value: ValueKey) -> None:
        dtype, shape = op.type.dtype, op.type.shape
        found = self._vector(op.values) if shape else self._size(self._sizes.scalar(op.values[0]))
        if dtype is not DType.I64:
            wide, found = found, ("narrowed", found, dtype)
            self._add(costs.MOVEMENT_US, found, [wide], single("Cast", to=code_of(dtype)))
        self._reshaped(value, found, (len(op.values),) if shape else (), shape)

    def _fill(self, number: int, value: Number, shape: Shape) -> None:
        self._view(number, self._filled(value), views.broadcasts((), shape))
        if is_open(*shape) and self._opset >= 9 and value.dtype in _FILLED_BY_SHAPE:
            cost = self._cost("ConstantOfShape", number)
            self._add(cost, number, [self._vector(shape)], writers.filled(value))

    def _fusion(self, fusion: Fusion, number: int) -> None:
        result, (op_type, inputs, attributes) = self._types[number], fusion
        if not self._has(op_type, result.dtype):
            return
        cost = self._cost(op_type, number)
        if op_type == "Gemm":
            a = self._types[int(inputs[0])]
            cost += costs.product_us(result, a.shape[-1 - attributes.get("transA", 0)])
        operands = [
            self._filled(Number.of(x, result.dtype), result.shape[-1:])
            if isinstance(x, float)
            else x
            for x in inputs
        ]
        self._add(cost, number, operands, single(op_type, **attributes))

    def _convolution(self, op: ops.Convolution, number: int, children: tuple[int, ...]) -> None:
        (x, w, bias), result = children, self._types[number]
        filters = self._types[w]
        cost = self._cost("Conv", number) + costs.product_us(
            result, filters.size // result.shape[1]
        )
        images = [(x, [0] * len(op.window.pads))]
        if not op.is_transposed and op.window.auto_pad == "NOTSET":
            images += unpadded(self._egraph, x)
        for image, pads in images:
            inputs = [image, w] if is_zero(self._egraph, bias) else [image, w, bias]
            self._add(cost, number, inputs, writers.convolution(op, filters.shape[2:], pads))

    def _space_to_depth(self, view: ops.Strided, number: int, source: int) -> None:
        shape = self._types[source].shape
        found = as_space_to_depth(view, shape)
        if found and self._has("SpaceToDepth", self._types[number].dtype):
            (block, order), cost = found, self._cost("SpaceToDepth", number)
            write = single("SpaceToDepth", blocksize=block)
            if order == list(range(shape[1] * block**2)):
                self._add(cost, number, [source], write)
            else:
                self._add(cost, blocks := ("blocks", number, source), [source], write)
                pick = single("Gather", order, axis=1)
                self._add(self._cost("Gather", number), number, [blocks], pick)

    def _broadcast_from(self, number: int, repeats: bool = True) -> list[_Source]:
        """The class, and what ONNX would broadcast to it unasked."""

        def narrower(of: int) -> Iterator[int]:
            shape = self._types[of].shape
            for head, _, children in self._egraph.classes[of]:
                old = self._types[children[0]].shape if children else ()
                is_lifted = head == "Reshape" and (1,) * (len(shape) - len(old)) + old == shape
                if is_lifted or (head == "Broadcast" and repeats):
                    yield children[0]

        if (number, repeats) not in self._sources:
            classes = postorder([number], narrower)
            found = [_Source(n, self._types[n].shape) for n in classes]
            data = [self._constants[n] for n in classes if n in self._constants]
            fills = [e.attributes[0] for e in self._egraph.classes[number] if e.head == "Fill"]
            if fills and repeats:
                data = [builder.node(ops.Fill(fills[0].value, ()))]
            if data and is_foldable(least := min(data, key=lambda node: node.type.size)):
                shape = tuple(itertools.dropwhile(lambda size: size == 1, least.shape))
                if all(source.shape != shape for source in found):
                    value = self._folded(("least", number, repeats), builder.reshape(least, shape))
                    found.insert(0, _Source(value, shape))
            self._sources[number, repeats] = found
        return self._sources[number, repeats]

    def _elementwise(self, op_type: str, number: int, children: tuple[int, ...]) -> None:
        if not self._has(op_type, self._types[children[-1]].dtype):
            return
        broadcasts = self._opset >= 8 or op_type not in ("Max", "Min")
        for sources in itertools.product(*map(self._broadcast_from, children)):
            shapes = {shape for _, shape in sources}
            fits = ops.broadcast_shape(*shapes) == self._types[number].shape
            if fits and (broadcasts or len(shapes) == 1):
                inputs = [value for value, _ in sources]
                self._add(self._cost(op_type, number), number, inputs, single(op_type))

    def _matmul(self, op: ops.MatMul, number: int, children: tuple[int, ...]) -> None:
        """A runtime folds a transpose of the last two axes into the product that reads it."""
        result, transposes = self._types[number], (op.transpose_a, op.transpose_b)
        depth = self._types[children[0]].shape[-1 - op.transpose_a]
        cost = self._cost("MatMul", number) + costs.product_us(result, depth)
        options = (
            [
                self._transposed(child, x) if transpose else x
                for x in self._broadcast_from(child, False)
                if len(x.shape) > 1
            ]
            for child, transpose in zip(children, transposes, strict=True)
        )
        for a, b in itertools.product(*options):
            if max(len(a.shape), len(b.shape)) == len(result.shape):
                self._add(cost, number, [a.value, b.value], single("MatMul"))

    def _transposed(self, number: int, source: _Source) -> _Source:
        value, rank = ("transposed", source.value), len(source.shape)
        if value not in self._made:
            perm = (*range(rank - 2), rank - 1, rank - 2)
            if number in self._constants and is_foldable(self._constants[number]):
                data = builder.reshape(self._constants[number], source.shape)
                self._folded(value, builder.transpose(data, perm))
            self._made.add(value)
            cost = self._cost("Transpose", number)
            self._add(cost, value, [source.value], single("Transpose", perm=perm))
        return _Source(value, source.shape)

    def _splits(self, number: int, slices: list[tuple[ops.Slice, int]]) -> None:
        """Slices that tile an axis are one Split."""
        for axis, tiling in tilings(self._types[number].shape, slices):
            sizes, whole = [size for size, _ in tiling], ("split", number, axis, tuple(tiling))
            self._add(self._cost("Split", number), whole, [number], writers.split(axis, sizes))
            for position, (_, part) in enumerate(tiling):
                self._add(0.0, part, [whole], writers.result(position))
