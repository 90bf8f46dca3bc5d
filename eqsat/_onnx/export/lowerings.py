"""The ways to write each class of an e-graph in ONNX, priced for a runtime that runs op by op."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.partitions import Partition, with_ops
from eqsat._core.support.dag import postorder
from eqsat._onnx.export.barriers import Origin
from eqsat._onnx.export.idioms import as_space_to_depth, unpadded, with_more_padding
from eqsat._onnx.export.onnx_builder import OnnxBuilder
from eqsat._onnx.export.vocabulary import Vocabulary
from eqsat._onnx.importer import SMALL
from eqsat._onnx.ops.call import code_of, is_constant, is_foldable
from eqsat._onnx.ops.elementwise import FUNCTION_OF

_FREE = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")  # They copy nothing.
_COPYING = ("Transpose", "Concat", "Slice", "Split", "Gather", "Expand", "Tile", "Cast", "Pad")
MOVEMENT = _FREE + _COPYING

# Assumed figures, in microseconds, for one CPU core.
NODE_US = 1.0
MOVEMENT_US = 2.0  # It also stands between ops that the runtime could have fused.
BYTES_PER_US = 20e3
FLOPS_PER_US = 50e3
FILE_BYTES_PER_US = 8e3  # A larger file is worth a node for every so many bytes.
MAX_TILINGS = 8

_OP_OF = {name: op for op, name in FUNCTION_OF.items()}
_OP_OF |= {"where": "Where", "pow": "Pow", "max": "Max", "min": "Min"}

# The ops of the partition being written, for those of its representative.
Own: TypeAlias = dict[ops.Op, ops.Op]
# A class, or something that only ONNX has, such as a tuple of results.
ValueKey: TypeAlias = Hashable


class Lowering(NamedTuple):
    """`write` takes the names of the inputs, and gives that of the value."""

    cost: float
    value: ValueKey
    inputs: tuple[ValueKey, ...]
    write: Callable[[OnnxBuilder, Own, list[Any]], Any]
    is_original: bool = False


class _Source(NamedTuple):
    value: ValueKey
    shape: Shape


def _single(op_type: str, *integers: Sequence[int], **attributes: Any) -> Callable[..., str]:
    def write(onnx_builder: OnnxBuilder, _: Own, inputs: list[str]) -> str:
        return onnx_builder.node(
            op_type, [*inputs, *map(onnx_builder.integers, integers)], **attributes
        )[0]

    return write


class Lowerings:
    def __init__(
        self,
        partition: Partition,
        egraph: Snapshot,
        origins: Mapping[Node, Origin],
        vocabulary: Vocabulary,
    ) -> None:
        self.lowerings: list[Lowering] = []
        self._egraph, self._types = egraph, egraph.types
        self._has, self._opset = vocabulary.has, vocabulary.opset
        self._constants = {number: node for number, (node, _) in egraph.constants().items()}
        self._sources: dict[tuple[int, bool], list[_Source]] = {}
        self._made: set[ValueKey] = set()
        class_of = {partition.whole[node]: number for node, number in egraph.class_of.items()}
        fixed = {egraph.class_of[node] for node in partition.graph.inputs}
        for number, node in self._constants.items():
            if is_foldable(node):
                self._folded(number, node)
            if isinstance(node.op, ops.Constant):
                fixed.add(number)
        for node in partition.graph.nodes:
            number = egraph.class_of[node]
            if isinstance(node.op, ops.Opaque):
                self._opaque(node.op, number, [egraph.class_of[x] for x in node.operands])
            elif number not in fixed and partition.whole[node] in origins:
                self._original(origins[partition.whole[node]], partition.whole[node], class_of)
        slices: dict[int, list[tuple[ops.Slice, int]]] = defaultdict(list)
        for number in sorted(self._types.keys() - fixed):
            for _, (op,), children in egraph.classes[number]:
                if number not in children:
                    self._enode(op, number, children)
                    if isinstance(op, ops.Slice):
                        slices[children[0]].append((op, number))
        for number, parts in slices.items():
            if self._has("Split", self._types[number].dtype):
                self._splits(number, parts)

    def _cost(self, op_type: str, number: int, weight: float = 1.0) -> float:
        """A runtime works out an op on constants once, when it loads the model."""
        result = self._types[number]
        moved = (
            0
            if op_type in _FREE or number in self._constants
            else result.size * result.dtype.itemsize
        )
        return (MOVEMENT_US if op_type in MOVEMENT else NODE_US) + weight * moved / BYTES_PER_US

    def _add(
        self, cost: float, value: ValueKey, inputs: Sequence[ValueKey], write: Callable[..., Any]
    ) -> None:
        # Of equals, the original wins.
        self.lowerings.append(Lowering(cost + 1e-3, value, tuple(inputs), write))

    def _folded(self, value: ValueKey, node: Node) -> ValueKey:
        if value not in self._made:
            self._made.add(value)
            cost = node.type.size * node.dtype.itemsize / FILE_BYTES_PER_US + 1e-4 * node.rank
            self.lowerings.append(
                Lowering(
                    cost,
                    value,
                    (),
                    lambda onnx_builder, own, _: onnx_builder.constant(with_ops(node, own)),
                    True,
                )
            )
        return value

    def _opaque(self, op: ops.Opaque, number: int, operands: list[int]) -> None:
        def write(onnx_builder: OnnxBuilder, own: Own, inputs: list[Any]) -> Any:
            origin = own[op].origin  # type: ignore[attr-defined]
            if op.output is not None:
                return inputs[0][op.output]
            if isinstance(origin, onnx.TensorProto):
                return onnx_builder.tensor(origin)
            return origin if isinstance(origin, str) else onnx_builder.again(origin, inputs)

        self.lowerings.append(Lowering(0.0, number, tuple(operands), write, True))

    def _space_to_depth(self, view: ops.Strided, number: int, source: int) -> None:
        shape = self._types[source].shape
        found = as_space_to_depth(view, shape)
        if found and self._has("SpaceToDepth", self._types[number].dtype):
            block, order = found
            write, cost = (
                _single("SpaceToDepth", blocksize=block),
                self._cost("SpaceToDepth", number),
            )
            if order == list(range(shape[1] * block**2)):
                self._add(cost, number, [source], write)
            else:
                self._add(cost, blocks := ("blocks", number, source), [source], write)
                self._add(
                    self._cost("Gather", number), number, [blocks], _single("Gather", order, axis=1)
                )

    def _original(self, origin: Origin, result: Node, class_of: Mapping[Node, int]) -> None:
        inputs: list[ValueKey] = []
        for x in origin.operands.values():
            if x in class_of:
                inputs.append(class_of[x])
            elif (
                is_constant(x) and x.type.size <= SMALL and not x.dtype.is_float and is_foldable(x)
            ):
                inputs.append(self._folded(("given", id(x)), x))
            else:
                return
        op_type, numbers = (
            origin.proto.op_type,
            [class_of[x] for x in origin.results if x in class_of],
        )
        if class_of[result] in inputs or any(a.HasField("t") for a in origin.proto.attribute):
            return
        whole = "original", id(origin.proto)
        if whole not in self._made:
            self._made.add(whole)
            cost = self._cost(op_type, numbers[0], len(origin.results) * _weight(result))
            if op_type in ("MatMul", "Gemm") and result.operands:
                a = next(iter(origin.operands.values()))
                cost += self._product_us(
                    result.type, a.type.size // math.prod(a.shape[:-2]) // result.shape[-2]
                )
            self.lowerings.append(
                Lowering(cost, whole, tuple(inputs), lambda d, _, xs: d.again(origin, xs), True)
            )
        position = origin.results.index(result)
        self.lowerings.append(
            Lowering(0.0, class_of[result], (whole,), lambda _, __, xs: xs[0][position], True)
        )

    def _product_us(self, result: TensorType, depth: int) -> float:
        return 2 * result.size * depth / FLOPS_PER_US

    def _enode(self, op: ops.Op, number: int, children: tuple[int, ...]) -> None:
        result = self._types[number]

        def plain(op_type: str, *integers: Sequence[int], **attributes: Any) -> None:
            cost = self._cost(op_type, number, _weight(Node(op, (), result)))
            if self._has(op_type, self._types[children[0]].dtype):
                self._add(cost, number, children, _single(op_type, *integers, **attributes))

        match op:
            case ops.Map() if op.name in _OP_OF:
                is_logic = result.dtype is DType.BOOL and op.name in ("and", "or", "xor")
                self._elementwise(
                    op.name.title() if is_logic else _OP_OF[op.name], number, children
                )
            case ops.MatMul() if self._has("MatMul", result.dtype):
                self._matmul(op, number, children)
            case ops.Cast(dtype):
                plain("Cast", to=code_of(dtype))
            case ops.Reshape(shape):
                plain("Reshape", shape)
            case ops.Transpose(perm) if perm:
                plain("Transpose", perm=perm)
            case ops.Broadcast(shape) if self._has("Expand", result.dtype):
                for source in self._broadcast_from(children[0], repeats=False):
                    self._add(
                        self._cost("Expand", number),
                        number,
                        [source.value],
                        _single("Expand", shape),
                    )
            case ops.Fill(value, shape) if shape and self._has("Expand", result.dtype):
                scalar = self._folded(("number", value), builder.node(ops.Fill(value, ())))
                self._add(self._cost("Expand", number), number, [scalar], _single("Expand", shape))
            case ops.Iota(shape) if self._has("Range", result.dtype):
                self._add(
                    2 * NODE_US, number, [], lambda onnx_builder, *_: _counted(onnx_builder, shape)
                )
            case ops.Slice(ranges) if ranges:
                starts, ends, axes, steps = _bounds(ranges, self._types[children[0]].shape)
                if self._opset >= 10:
                    plain("Slice", starts, ends, axes, steps)
                elif set(steps) == {1}:
                    plain("Slice", starts=starts, ends=ends, axes=axes)
            case ops.Concat(axis) if self._has("Concat", result.dtype):
                for parts in self._flattened(axis, children):
                    self._add(
                        self._cost("Concat", number), number, parts, _single("Concat", axis=axis)
                    )
            case ops.Gather(axis):
                plain("Gather", axis=axis)
            case ops.Strided():
                self._space_to_depth(op, number, children[0])
            case ops.Rowwise():
                write = _rowwise(op, len(result.shape))
                self._add(self._cost(op.name, children[0]), number, children, write)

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
            found = [_Source(n, self._types[n].shape) for n in postorder([number], narrower)]
            data = [self._constants[n] for n, _ in found if n in self._constants]
            if data and is_foldable(least := min(data, key=lambda node: node.type.size)):
                fills = [e.attributes[0] for e in self._egraph.classes[number] if e.head == "Fill"]
                shape = tuple(itertools.dropwhile(lambda size: size == 1, least.shape))
                if fills and repeats:
                    least, shape = builder.node(ops.Fill(fills[0].value, ())), ()
                if all(source.shape != shape for source in found):
                    squeezed = builder.reshape(least, shape)
                    found.insert(
                        0, _Source(self._folded(("least", number, repeats), squeezed), shape)
                    )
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
                self._add(self._cost(op_type, number), number, inputs, _single(op_type))

    def _matmul(self, op: ops.MatMul, number: int, children: tuple[int, ...]) -> None:
        """A runtime folds a transpose of the last two axes into the product that reads it."""
        result, transposes = self._types[number], (op.transpose_a, op.transpose_b)
        depth = self._types[children[0]].shape[-1 - op.transpose_a]
        cost = self._cost("MatMul", number) + self._product_us(result, depth)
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
                self._add(cost, number, [a.value, b.value], _single("MatMul"))

    def _transposed(self, number: int, source: _Source) -> _Source:
        value, rank = ("transposed", source.value), len(source.shape)
        if value not in self._made:
            perm = (*range(rank - 2), rank - 1, rank - 2)
            if number in self._constants and is_foldable(self._constants[number]):
                data = builder.reshape(self._constants[number], source.shape)
                self._folded(value, builder.transpose(data, perm))
            self._made.add(value)
            self._add(
                self._cost("Transpose", number),
                value,
                [source.value],
                _single("Transpose", perm=perm),
            )
        return _Source(value, source.shape)

    def _flattened(self, axis: int, children: tuple[int, ...]) -> Iterator[list[int]]:
        """The operands, and then with nested concats opened one by one from the right."""
        parts, opened = list(children), set[int]()
        while True:
            yield list(parts)
            inner = (
                (i, enode.children)
                for i in reversed(range(len(parts)))
                for enode in self._egraph.classes[parts[i]]
                if enode.attributes == (ops.Concat(axis),)
                and parts[i] not in (*opened, *enode.children)
            )
            at, halves = next(inner, (0, ()))
            if not halves:
                return
            opened.add(parts[at])
            parts[at : at + 1] = halves

    def _splits(self, number: int, slices: list[tuple[ops.Slice, int]]) -> None:
        """Slices that tile an axis are one Split."""
        shape, parts = self._types[number].shape, defaultdict(list)
        for op, result in slices:
            cut = [axis for axis, taken in enumerate(op.ranges) if taken != range(shape[axis])]
            if len(cut) == 1 and (op.ranges[cut[0]].step == 1 or len(op.ranges[cut[0]]) == 1):
                taken = op.ranges[cut[0]]
                parts[cut[0], taken.start].append((len(taken), result))

        def tilings(axis: int, start: int) -> Iterator[list[tuple[int, int]]]:
            pending: list[tuple[int, list[tuple[int, int]]]] = [(start, [])]
            for _ in range(MAX_TILINGS * len(slices)):
                if not pending:
                    return
                at, chosen = pending.pop()
                if at == shape[axis]:
                    yield chosen
                pending += [(at + part[0], [*chosen, part]) for part in parts.get((axis, at), ())]

        for axis in range(len(shape)):
            for tiling in itertools.islice(tilings(axis, 0), MAX_TILINGS):
                sizes, whole = [size for size, _ in tiling], ("split", number, axis, tuple(tiling))
                self._add(self._cost("Split", number), whole, [number], _split(axis, sizes))
                for i, (_, result) in enumerate(tiling):
                    self._add(0.0, result, [whole], lambda _, __, xs, i=i: xs[0][i])


def _weight(node: Node) -> float:
    """How many plain copies it costs. Runtimes are quick only to copy runs, or to move one axis."""
    if isinstance(node.op, ops.Slice):
        return 3.0 if node.op.ranges and node.op.ranges[-1].step != 1 else 1.0
    if not isinstance(node.op, ops.Transpose):
        return 1.0
    moved = [axis for axis, size in zip(node.op.perm, node.shape, strict=True) if size > 1]
    if not moved or moved[-1] == max(moved):
        return 1.0
    rests = ([axis for axis in moved if axis != one] for one in moved)
    return 3.0 if any(rest == sorted(rest) for rest in rests) else 20.0


def _bounds(ranges: ops.Ranges, shape: Shape) -> list[Sequence[int]]:
    """The starts, ends, axes and steps. An end before the first element must not wrap round."""
    axes = [axis for axis, taken in enumerate(ranges) if taken != range(shape[axis])] or [0]
    ends = [ranges[a].stop if ranges[a].stop >= 0 else -shape[a] - 1 for a in axes]
    return [[ranges[a].start for a in axes], ends, axes, [ranges[a].step for a in axes]]


def _padding(conv: ops.Opaque, pads: list[int]) -> Callable[..., list[str]]:
    def write(onnx_builder: OnnxBuilder, own: Own, inputs: list[str]) -> list[str]:
        origin: Origin = own[conv].origin  # type: ignore[attr-defined]
        return onnx_builder.again(
            origin._replace(proto=with_more_padding(origin.proto, pads)), inputs
        )

    return write


def _split(axis: int, sizes: list[int]) -> Callable[..., list[str]]:
    def write(onnx_builder: OnnxBuilder, _: Own, inputs: list[str]) -> list[str]:
        if onnx_builder.opset < 13:
            return onnx_builder.node("Split", inputs, len(sizes), axis=axis, split=sizes)
        return onnx_builder.node(
            "Split", [*inputs, onnx_builder.integers(sizes)], len(sizes), axis=axis
        )

    return write


def _counted(onnx_builder: OnnxBuilder, shape: Shape) -> str:
    numbers = (builder.fill(n, DType.I64) for n in (0, math.prod(shape), 1))
    flat = onnx_builder.node("Range", list(map(onnx_builder.constant, numbers)))
    return (
        flat[0]
        if len(shape) == 1
        else onnx_builder.node("Reshape", [*flat, onnx_builder.integers(shape)])[0]
    )


def _rowwise(op: ops.Rowwise, rank: int) -> Callable[..., str]:
    def write(onnx_builder: OnnxBuilder, own: Own, inputs: list[str]) -> str:
        origin: Origin = own[op].origin  # type: ignore[attr-defined]
        _, *parameters = origin.operands.values()
        (result,) = onnx_builder.again(origin, [*inputs, *map(onnx_builder.constant, parameters)])
        for attribute in onnx_builder.nodes[-1].attribute:
            # Before opset 11, no axis counts from the end.
            if attribute.name == "axis" and onnx_builder.opset < 11:
                attribute.i = rank - 1
        return result

    return write
