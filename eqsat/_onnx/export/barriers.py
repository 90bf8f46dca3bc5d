"""Imports a model that is to be written back: what we would not write again stays whole."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import UndecidedError, is_open
from eqsat._core.ir import builder, ops
from eqsat._core.ir.definitions import Definition
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.requirements import MayBroadcastError, RequirementError
from eqsat._core.support.errors import EqsatError, NotModelledError, ShapeError
from eqsat._onnx.converting import (
    OLDEST_OPSET,
    Environment,
    Importer,
    lookup,
    require_well_formed,
    taken_branch,
)
from eqsat._onnx.export.composites import Signature, as_composite, signature
from eqsat._onnx.export.dimensions import INPUTS, OpenDimensions, bind_open, open_dimensions
from eqsat._onnx.export.disputes import (
    RESIZES,
    has_disputed_shape,
    has_disputed_values,
    may_run_regardless,
    undisputed_type,
)
from eqsat._onnx.export.size_expressions import SizeExpressions
from eqsat._onnx.export.transparency import (
    BROADCASTING,
    divisors,
    is_folded,
    is_transparent,
    may_copy_a_size,
    requires_as_its_primitives,
)
from eqsat._onnx.export.whole_ops import as_convolution, as_rowwise
from eqsat._onnx.inference import (
    Inference,
    PartialType,
    nothing_known,
    partial_type,
    with_shape,
)
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Call, Origin, is_constant
from eqsat._onnx.ops.custom import as_user_op
from eqsat._onnx.ops.quantization import QUANTIZING
from eqsat._onnx.shapes import Binding
from eqsat._onnx.structure import MAX_RANK, STANDARD_DOMAINS, reads, rounds_up

UNKNOWN = TensorType(DType.BOOL, ())  # Only other barriers ever see a value of no known type.
MAX_PASSES = 64  # After the work of so many imports, a node that would need another is a barrier.


@dataclass(frozen=True)
class Imported:
    graph: Graph
    binding: Binding  # As the user left it. The graph's inputs have their sizes refined.
    origins: dict[Node, Origin]  # For each result of a node that rules may take apart.
    names: dict[Node, list[str]]
    tensors: dict[ops.Op, onnx.TensorProto]  # The initializer behind each constant.
    unknown: dict[Node, onnx.TypeProto]  # The values of no known rank, with what is known of them.
    sizes: SizeExpressions
    broadcasts: list[MayBroadcastError]  # Where sizes meet that need not be equal.

    @property
    def is_open(self) -> bool:
        return bool(open_dimensions(self.binding))

    @functools.cached_property
    def custom_domains(self) -> dict[tuple[Definition, Signature], str]:
        """The domain of each of the user's ops, for each way in which the model uses it."""
        return {
            (
                x.op.definition,
                signature([operands[y].type for y in node.input], x.shape),
            ): node.domain
            for x, (node, operands, _) in self.origins.items()
            if isinstance(x.op, ops.Composite) and x.op.definition.is_users
        }


def import_around_barriers(
    model: Model,
    dims: Mapping[str, int],
    input_shapes: Mapping[str, Sequence[int]],
    known: Mapping[str, Node] | None = None,
    is_masked: bool = False,
) -> Imported:
    """Dimensions that are not bound stay open.

    For a subgraph, `known` inputs are constants, and `is_masked` says that others may hold a mask.
    Since IR version 4 a caller may override an initializer that is an input, so it is one.
    """
    if 0 < model.opset < OLDEST_OPSET:
        raise EqsatError(f"writing back needs opset {OLDEST_OPSET} or later, got {model.opset}")
    source, known = model.proto.graph, known or {}
    constants = {x.name for x in source.initializer if model.proto.ir_version < 4} | known.keys()
    inputs = [x for x in source.input if x.name not in constants]
    binding = bind_open(inputs, dims, input_shapes)
    return _BarrierImporter(model, binding, is_masked).imported(inputs, known)


class _Resume(Exception):  # noqa: N818
    """Some dimensions were refined, so the nodes from `position` on must be imported again."""

    def __init__(self, position: int) -> None:
        self.position = position


class _BarrierImporter(Importer):
    def __init__(self, model: Model, binding: Binding, is_masked: bool) -> None:
        super().__init__(model, maps_weights=True)
        self._binding, self._dimensions = binding, OpenDimensions(binding)
        self._inference, self._is_masked = Inference(model), is_masked
        self._origins: dict[Node, Origin] = {}
        self._initializers: dict[str, Node] = {}
        self._tensors: dict[ops.Op, onnx.TensorProto] = {}
        self._unknown: dict[Node, onnx.TypeProto] = {}
        # For each node of the model so far: its results as barriers, and its doubtful broadcasts.
        self._history: list[tuple[list[Node], list[MayBroadcastError]]] = []
        self._branches: list[str] = []  # The first output of each `If` that is being inlined.
        self._replays_left = MAX_PASSES * len(model.nodes)
        for sparse in model.proto.graph.sparse_initializer:
            name = sparse.values.name
            self.values[name] = self._opaque("sparse", nothing_known(), name)

    def imported(
        self, inputs: Sequence[onnx.ValueInfoProto], known: Mapping[str, Node]
    ) -> Imported:
        graph = None
        while graph is None:
            refined = self._dimensions.refined
            shapes = {name: tuple(map(refined, x)) for name, x in self._binding.shapes.items()}
            opened = {x.name: refined(x.size) for x in open_dimensions(self._binding)}
            self._inference.input_sizes = opened | self._binding.sizes
            with contextlib.suppress(_Resume):
                graph = self.graph(inputs, self._binding._replace(shapes=shapes), known)
        names: dict[Node, list[str]] = {}
        for name in filter(None, self.values):
            names.setdefault(self.values[name], []).append(name)
        results = [x for barriers, _ in self._history for x in barriers]
        alive = {*graph.nodes, *results, *names}
        return Imported(
            graph,
            self._binding,
            self._origins,
            names,
            self._tensors,
            {x: declared for x, declared in self._unknown.items() if x in alive},
            SizeExpressions(graph.inputs, results, self.model.opset),
            [error for _, errors in self._history for error in errors],
        )

    def _run(self, nodes: Sequence[onnx.NodeProto], scope: Environment, opset: int) -> None:
        self._history.clear()
        while (position := len(self._history)) < len(nodes):
            self._history.append(([], []))
            try:
                super()._run(nodes[position : position + 1], scope, opset)
            except _Resume as resume:
                self._branches.clear()
                self._replays_left -= position - resume.position + 1
                if resume.position == INPUTS:
                    raise
                del self._history[resume.position :]

    def initializer(self, tensor: onnx.TensorProto) -> Node:
        if tensor.name not in self._initializers:
            try:
                node = super().initializer(tensor)
                self._tensors[node.op] = tensor
            except NotModelledError:
                declared = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
                node = self._opaque("data", PartialType(declared), tensor)
            self._initializers[tensor.name] = node
        return self._initializers[tensor.name]

    def input(self, value: onnx.ValueInfoProto, binding: Binding) -> Node:
        try:
            given = super().input(value, binding).type
            return Node(ops.Input(value.name, given, self._is_masked), (), given)
        except NotModelledError:
            return self._opaque(
                "input", PartialType(partial_type(value.type, {}).proto), value.name
            )

    def results(self, node: onnx.NodeProto, scope: Environment, opset: int) -> Sequence[Node]:
        origin = Origin(node, {name: lookup(scope, name) for name in reads(node)})
        call = Call(node, [origin.operands.get(name) for name in node.input], opset)
        if definition := self.model.user_op(node):
            return self._user_op(definition, origin, call)
        if node.domain not in STANDARD_DOMAINS:
            return self._unmodelled(origin, call)
        with contextlib.suppress(NotModelledError):
            if (taken := self._decided(node, call, scope)) is not None:
                return taken
        if has_disputed_shape(node, call):
            return self._disputed(origin, call)
        if _stays_whole(node) or not self._unknown.keys().isdisjoint(origin.operands.values()):
            return self._unmodelled(origin, call)
        return self._convolution(node, call) or self._converted(origin, call, scope)

    def _user_op(self, definition: Definition, origin: Origin, call: Call) -> Sequence[Node]:
        if not self._unknown.keys().isdisjoint(origin.operands.values()):
            return self._unmodelled(origin, call)
        try:
            whole = as_user_op(definition, call)
        except MayBroadcastError as error:
            self._history[-1][1].append(error)
            lone = (builder.fill(0, x.dtype) for x in call.given)
            result = as_user_op(definition, Call(origin.proto, list(lone), call.opset))
            shape = self._broadcast_shape([x.shape for x in call.given])
            return self._barrier(origin, [with_shape(result, shape)])
        except UndecidedError as error:
            if isinstance(error, RequirementError):
                self._refine(error)
            return self._unmodelled(origin, call)
        if whole.type.size == 0:
            return self._barrier(origin, [with_shape(whole, whole.shape)])
        return self._taken_apart(origin, [whole])

    def _convolution(self, node: onnx.NodeProto, call: Call) -> list[Node]:
        if node.op_type in ("Conv", "ConvTranspose"):
            require_well_formed(node, call.opset)
            try:
                if not all(map(is_constant, call.given)) and (made := as_convolution(node, call)):
                    return [made]
            except RequirementError as error:
                self._refine(error)
            except (ShapeError, UndecidedError):
                pass  # Its converter says what is wrong.
        return []

    def _converted(self, origin: Origin, call: Call, scope: Environment) -> Sequence[Node]:
        """The node as its primitives, as an op on rows, or as a barrier whose types we know."""
        node = origin.proto
        for size in divisors(node.op_type, call):
            if not at_least(size, 1):
                self._refine(RequirementError(size - 1, is_sign=True))
        if may_copy_a_size(node.op_type, call):
            return self._unmodelled(origin, call)
        try:
            made = super().results(node, scope, call.opset)[: len(node.output)]
        except MayBroadcastError as error:
            self._history[-1][1].append(error)
            return self._broadcasting(origin, call)
        except NotModelledError as error:
            if isinstance(error, UndecidedError) and any(x.type.size == 0 for x in call.given):
                return self._barrier(origin)  # onnxruntime lets an empty tensor fit any shape.
            if isinstance(error, RequirementError) and requires_as_its_primitives(node.op_type):
                self._refine(error)
            return self._unmodelled(origin, call)
        except ShapeError:
            if may_run_regardless(node.op_type, call):
                return self._barrier(origin)
            raise
        if not has_disputed_values(node.op_type, call):
            named = () if is_folded(made[0]) else self.model.composites
            if whole := as_composite(node, call, made[0], named):
                return self._taken_apart(origin, [whole])
            if not is_folded(made[0]) and (whole := as_rowwise(origin, made[0], call.opset)):
                is_alone = isinstance(whole.op, ops.Rowwise)
                return [whole] if is_alone else self._taken_apart(origin, [whole])
            if is_transparent(origin, made):
                return self._taken_apart(origin, made)
        inferred = self._inference.of(origin, self._unknown)
        if any(_contradicts(x.shape, other) for x, other in zip(made, inferred, strict=False)):
            return self._barrier(origin)
        return self._barrier(origin, [with_shape(x, x.shape) for x in made])

    def _refine(self, error: RequirementError) -> None:
        """It returns only if the dimensions cannot be narrowed to what the node needs."""
        if self._replays_left > 0:
            position = self._dimensions.refine(error.refinement)
            if position is not None:
                raise _Resume(position)

    def _taken_apart(self, origin: Origin, results: Sequence[Node]) -> Sequence[Node]:
        """Sizes are computed anew from the inputs, so that all who need one share it."""
        origin = origin._replace(results=tuple(results))
        for x in results:
            if x not in origin.operands.values() and not isinstance(x.op, ops.Sizes):
                self._origins.setdefault(x, origin)
        return results

    def _broadcasting(self, origin: Origin, call: Call) -> Sequence[Node]:
        """Two sizes meet, either of which might be 1."""
        op_type, shapes = origin.proto.op_type, [x.shape for x in call.given]
        if op_type == "Expand":
            shapes[1] = tuple(call.integers(1) or ())
        elif op_type not in BROADCASTING:
            return self._unmodelled(origin, call)
        shape = self._broadcast_shape(shapes)
        (inferred,) = self._inference.of(origin, self._unknown)
        return self._barrier(origin, [inferred._replace(shape=shape)])

    def _broadcast_shape(self, shapes: Sequence[Shape]) -> Shape:
        rank, position = max(map(len, shapes)), len(self._history) - 1
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        return tuple(self._dimensions.broadcast(sizes, position) for sizes in columns)

    def _unmodelled(self, origin: Origin, call: Call) -> Sequence[Node]:
        node = origin.proto
        is_resize = node.op_type in RESIZES and node.domain in STANDARD_DOMAINS
        if rounds_up(node) or (is_resize and call.open_sizes):
            return self._disputed(origin, call)
        return self._barrier(origin, self._inference.of(origin, self._unknown))

    def _disputed(self, origin: Origin, call: Call) -> Sequence[Node]:
        """At known sizes nothing is concluded. At open ones, the disputed sizes are fresh."""
        types = [nothing_known() for _ in origin.proto.output]
        is_standard = origin.proto.domain in STANDARD_DOMAINS
        if is_standard and types and call.open_sizes and call[0] not in self._unknown:
            types[0] = undisputed_type(origin.proto.op_type, call)
        return self._barrier(origin, types)

    def _decided(self, node: onnx.NodeProto, call: Call, scope: Environment) -> list[Node] | None:
        """What control flow comes to, if that is known. Dead code may not load at fixed sizes."""
        if node.op_type == "If" and is_constant(call[0]):
            nodes, outputs, inner = taken_branch(call, scope)
            self._branches.append(node.output[0])
            super()._run(nodes, inner, call.opset)
            self._branches.pop()
            return [lookup(inner, name) for name in outputs]
        if node.op_type == "Loop":
            known = [i for i in (0, 1) if (x := call.optional(i)) and is_constant(x)]
            carried = [x for i in range(call.output_count) if (x := call.optional(i + 2))]
            if len(carried) == call.output_count and any(call.scalar(i) <= 0 for i in known):
                return carried
        return None

    def _barrier(self, origin: Origin, types: Sequence[PartialType] | None = None) -> list[Node]:
        """Without `types`, nothing is known of its results."""
        node, results = origin.proto, []
        op = ops.Opaque(node.op_type, UNKNOWN, origin)
        whole = Node(op, tuple(origin.operands.values()), UNKNOWN)
        for i, each in enumerate(
            [nothing_known() for _ in node.output] if types is None else types
        ):
            complete = self._completed(each, (*self._branches, node.output[i], i))
            results.append(self._opaque(node.op_type, complete, None, i, whole))
        self._history[-1][0].extend(
            x for x, name in zip(results, node.output, strict=False) if name
        )
        return results

    def _completed(self, partial: PartialType, key: tuple[object, ...]) -> PartialType:
        """With a fresh dimension for each size that is not known."""
        if partial.shape is None or len(partial.shape) > MAX_RANK:
            return PartialType(partial.proto)
        position = len(self._history) - 1
        shape = (
            self._dimensions.fresh((position, *key, axis), position) if size is None else size
            for axis, size in enumerate(partial.shape)
        )
        return partial._replace(shape=tuple(shape))

    def _opaque(
        self, name: str, partial: PartialType, origin: object, output: int | None = None, *of: Node
    ) -> Node:
        known = partial.complete
        node = Node(ops.Opaque(name, known or UNKNOWN, origin, output), of, known or UNKNOWN)
        if known is None:
            self._unknown[node] = partial.proto
        return node


def _stays_whole(node: onnx.NodeProto) -> bool:
    """Runtimes find integer kernels by the nodes that quantise, and a sparse constant is small."""
    is_sparse = any(attribute.name == "sparse_value" for attribute in node.attribute)
    return is_sparse or node.op_type in ("If", *QUANTIZING)


def _contradicts(shape: Shape, inferred: PartialType) -> bool:
    if inferred.shape is None or None in inferred.shape:
        return False
    pairs = zip(shape, inferred.shape, strict=False)
    return len(shape) != len(inferred.shape) or any(a != b and not is_open(a) for a, b in pairs)
