"""Imports a model that is to be written back: what we would not write again stays whole."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import EqsatError, NotModelledError, ShapeError
from eqsat._onnx.export.disputes import has_disputed_shape, has_disputed_values, may_run_regardless
from eqsat._onnx.importer import OLDEST_OPSET, SMALL, Environment, Importer, lookup, taken_branch
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Call, dtype_of, is_constant, type_proto
from eqsat._onnx.ops.elementwise import FUNCTION_OF
from eqsat._onnx.shapes import Binding, bind_shapes
from eqsat._onnx.structure import STANDARD_DOMAINS, reads, rounds_up

# These are their primitives, and rules may take them apart.
_TRANSPARENT = {
    *FUNCTION_OF,
    *("Where", "Greater", "GreaterOrEqual", "Max", "Min", "Pow", "Cast", "CastLike", "Identity"),
    *("Constant", "ConstantOfShape", "Shape", "Size", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "Expand", "Tile", "Slice", "Split", "Concat", "Pad", "MatMul", "Gemm"),
    *("Gather", "GatherND", "GatherElements", "DepthToSpace", "SpaceToDepth"),
}
_ACTIVATIONS = {
    *("Celu", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu"),
    *("Softplus", "Softsign", "Swish", "ThresholdedRelu"),
}
_ALONG_AN_AXIS = ["Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"]

UNKNOWN = TensorType(DType.BOOL, ())  # Only other barriers ever see a value of no known type.


class Origin(NamedTuple):
    """A node of the model, with the value of each name that it reads, and of each output."""

    proto: onnx.NodeProto
    operands: dict[str, Node]
    results: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Imported:
    graph: Graph
    binding: Binding
    origins: dict[Node, Origin]  # For each result of a node that rules may take apart.
    names: dict[Node, str]
    tensors: dict[ops.Op, onnx.TensorProto]  # The initializer behind each constant.
    unknown: set[Node]


def import_around_barriers(
    model: Model,
    dims: Mapping[str, int],
    input_shapes: Mapping[str, Sequence[int]],
    examples: Mapping[str, Shape] | None = None,
) -> Imported:
    """Since IR version 4 a caller may override an initializer that is an input, so it is one."""
    if 0 < model.opset < OLDEST_OPSET:
        raise EqsatError(f"writing back needs opset {OLDEST_OPSET} or later, got {model.opset}")
    source = model.proto.graph
    defaults = {tensor.name: tuple(tensor.dims) for tensor in source.initializer}
    inputs = [x for x in source.input if x.name not in defaults or model.proto.ir_version >= 4]
    binding = bind_shapes(inputs, dims, input_shapes, {**defaults, **(examples or {})})
    importer = _BarrierImporter(model)
    graph = importer.graph(inputs, binding, {})
    names = {node: name for name, node in reversed(list(importer.values.items())) if name}
    return Imported(
        graph, binding, importer.origins, names, importer.tensors, set(importer.unknown)
    )


class _BarrierImporter(Importer):
    def __init__(self, model: Model) -> None:
        super().__init__(model, maps_weights=True)
        self.origins: dict[Node, Origin] = {}
        self.tensors: dict[ops.Op, onnx.TensorProto] = {}
        self.unknown: dict[Node, onnx.TypeProto] = {}  # With whatever is known of the type.
        source = model.proto.graph
        self._declared = {value.name: value.type for value in (*source.value_info, *source.output)}
        self._sizes: dict[str, int] = {}
        for sparse in source.sparse_initializer:
            self.values[sparse.values.name] = self._opaque(
                "sparse", onnx.TypeProto(), sparse.values.name
            )

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], binding: Binding, known: Mapping[str, Node]
    ) -> Graph:
        self._sizes = binding.sizes
        return super().graph(inputs, binding, known)

    def initializer(self, tensor: onnx.TensorProto) -> Node:
        try:
            node = super().initializer(tensor)
        except NotModelledError:
            return self._opaque(
                "data", helper.make_tensor_type_proto(tensor.data_type, tensor.dims), tensor
            )
        self.tensors[node.op] = tensor
        return node

    def input(self, value: onnx.ValueInfoProto, binding: Binding) -> Node:
        try:
            return super().input(value, binding)
        except NotModelledError:
            return self._opaque("input", value.type, value.name)

    def results(self, node: onnx.NodeProto, scope: Environment, opset: int) -> Sequence[Node]:
        origin = Origin(node, {name: lookup(scope, name) for name in reads(node)})
        call = Call(node, [origin.operands.get(name) for name in node.input], opset)
        if node.domain not in STANDARD_DOMAINS:
            return self._unmodelled(origin)
        with contextlib.suppress(NotModelledError):
            if (taken := self._decided(node.op_type, call, scope)) is not None:
                return taken
        if has_disputed_shape(node, call):
            return self._barrier(origin)
        if self.unknown.keys().isdisjoint(origin.operands.values()) and node.op_type != "If":
            return self._converted(origin, call, scope)
        return self._unmodelled(origin)

    def _converted(self, origin: Origin, call: Call, scope: Environment) -> Sequence[Node]:
        """The node as its primitives, as an op on rows, or as a barrier whose types we know."""
        node = origin.proto
        try:
            made = super().results(node, scope, call.opset)[: len(node.output)]
        except NotModelledError:
            return self._unmodelled(origin)
        except ShapeError:
            if may_run_regardless(node.op_type, call):
                return self._barrier(origin)
            raise
        if not has_disputed_values(node.op_type, call):
            if rowwise := _rowwise(origin, made[0], call.opset):
                return [Node(rowwise, (call[0],), made[0].type)]
            if _is_transparent(origin, made):
                return self._taken_apart(origin._replace(results=tuple(made)))
        inferred = map(self._static, self._inferred(origin))
        if any(other and other.shape != x.shape for x, other in zip(made, inferred, strict=False)):
            return self._barrier(origin)
        return self._barrier(origin, [type_proto(x.type) for x in made])

    def _taken_apart(self, origin: Origin) -> Sequence[Node]:
        for x in origin.results:
            if x not in origin.operands.values():
                self.origins.setdefault(x, origin)
        return origin.results

    def _unmodelled(self, origin: Origin) -> Sequence[Node]:
        return self._barrier(origin, None if rounds_up(origin.proto) else self._inferred(origin))

    def _decided(self, op_type: str, call: Call, scope: Environment) -> list[Node] | None:
        """What control flow comes to, if that is known. Dead code may not load at fixed sizes."""
        if op_type == "If" and is_constant(call[0]):
            nodes, outputs, inner = taken_branch(call, scope)
            self._run(nodes, inner, call.opset)
            return [lookup(inner, name) for name in outputs]
        if op_type == "Loop":
            known = [i for i in (0, 1) if (x := call.optional(i)) and is_constant(x)]
            carried = [x for i in range(call.output_count) if (x := call.optional(i + 2))]
            if len(carried) == call.output_count and any(call.scalar(i) <= 0 for i in known):
                return carried
        return None

    def _barrier(self, origin: Origin, types: Sequence[onnx.TypeProto] | None = None) -> list[Node]:
        """Without `types`, nothing is known of its results."""
        name = origin.proto.op_type
        types = [onnx.TypeProto()] * len(origin.proto.output) if types is None else types
        op = ops.Opaque(name, UNKNOWN, origin)
        whole = Node(op, tuple(origin.operands.values()), UNKNOWN)
        return [self._opaque(name, declared, None, i, whole) for i, declared in enumerate(types)]

    def _opaque(
        self,
        name: str,
        declared: onnx.TypeProto,
        origin: object,
        output: int | None = None,
        *of: Node,
    ) -> Node:
        known = self._static(declared)
        node = Node(ops.Opaque(name, known or UNKNOWN, origin, output), of, known or UNKNOWN)
        if known is None:
            self.unknown[node] = declared
        return node

    def _static(self, declared: onnx.TypeProto) -> TensorType | None:
        tensor = declared.tensor_type
        sizes = [
            dim.dim_value if dim.HasField("dim_value") else self._sizes.get(dim.dim_param, -1)
            for dim in tensor.shape.dim
        ]
        if tensor.HasField("shape") and min(sizes, default=0) >= 0:
            with contextlib.suppress(NotModelledError):
                return TensorType(dtype_of(tensor.elem_type), tuple(sizes))
        return None

    def _inferred(self, origin: Origin) -> list[onnx.TypeProto]:
        """By ONNX's inference. Only of an op that it does not know is the model's word taken."""
        node, proto = origin.proto, self.model.proto
        domain = "" if node.domain in STANDARD_DOMAINS else node.domain
        version = next(
            (e.version for e in proto.opset_import if e.domain == domain), self.model.opset
        )
        if not onnx.defs.has(node.op_type, version, domain):
            return [self._declared.get(name, onnx.TypeProto()) for name in node.output]
        types = {
            name: self.unknown.get(x, type_proto(x.type)) for name, x in origin.operands.items()
        }
        data = {
            name: numpy_helper.from_array(constant_value(x), name)
            for name, x in origin.operands.items()
            if isinstance(x.op, ops.Constant | ops.Fill) and x.type.size <= SMALL
        }
        found = {}
        if all(declared.WhichOneof("value") for declared in types.values()):
            schema, imports = (
                onnx.defs.get_schema(node.op_type, version, domain),
                list(proto.opset_import),
            )
            # A runtime may run what the inference refuses.
            with contextlib.suppress(
                onnx.shape_inference.InferenceError, onnx.checker.ValidationError
            ):
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, data, None, imports
                )
        return [_without_names(found.get(name, onnx.TypeProto())) for name in node.output]


def _without_names(inferred: onnx.TypeProto) -> onnx.TypeProto:
    """A subgraph may reuse a dimension's name for a size that the data decides."""
    for dim in inferred.tensor_type.shape.dim:
        if dim.dim_param:
            dim.Clear()
    return inferred


def _is_folded(x: Node) -> bool:
    return not x.operands and is_constant(x)


def _holds_nan(x: Node) -> bool:
    if isinstance(x.op, ops.Fill):
        return math.isnan(x.op.value.value)
    is_small = isinstance(x.op, ops.Constant) and x.type.size <= SMALL
    return is_small and bool(np.isnan(constant_value(x)).any())


def _is_transparent(origin: Origin, results: Sequence[Node]) -> bool:
    """Not where its primitives would be more work than it is, or of types that it never had."""
    node, operands = origin.proto, list(origin.operands.values())
    is_folded = all(map(_is_folded, results))
    if node.op_type not in _TRANSPARENT:  # Each runtime has its own way with a NaN in a reduction.
        return is_folded and not any(map(_holds_nan, (*operands, *results)))
    if is_folded:
        return True
    settings = {a.name: helper.get_attribute_value(a) for a in node.attribute if a.type != a.TENSOR}
    match node.op_type:
        case "Gemm":
            adds_before_rounding = len(operands) > 2 and operands[0].dtype.is_half
            is_unscaled = settings.get("alpha", 1) == settings.get("beta", 1) == 1
            return is_unscaled and not adds_before_rounding
        case "MatMul":
            return min(x.rank for x in operands) > 1
        case "Pow":
            return operands[0].dtype is operands[-1].dtype
        case "GatherND" | "GatherElements":
            return is_constant(operands[-1])
        case "Pad":
            return bool(settings.get("mode", b"constant") == b"constant")
    return True


def _ends_a_gelu(node: Node) -> bool:
    """A runtime makes one op of a spelled-out GELU, unless its half has gone into a weight."""
    if node.op != ops.Map("mul") or not isinstance(half := node.operands[1].op, ops.Fill):
        return False
    steps = (z.op for x in node.operands[:1] for y in x.operands for z in y.operands)
    return half.value.value == 0.5 and not {ops.Map("erf"), ops.Map("tanh")}.isdisjoint(steps)


def _rowwise(origin: Origin, result: Node, opset: int) -> ops.Rowwise | None:
    """The node as an op on rows, if it says the same of a tensor of any rank."""
    if _is_folded(result) or not origin.operands:
        return None
    node, (x, *others) = origin.proto, origin.operands.values()
    if node.op_type == "Mul" and _ends_a_gelu(result) and others and others[0].rank == 0:
        return ops.Rowwise("Mul", None, origin=origin)
    is_plain = all(isinstance(y.op, ops.Constant | ops.Fill) and y.rank <= 1 for y in others)
    if len(node.output) > 1 or not (is_plain and x.type.size) or result.dtype is not x.dtype:
        return None
    settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type in _ACTIVATIONS:
        return ops.Rowwise(node.op_type, None, origin=origin)
    axis = settings.get("axis", -1 if opset >= 13 else 1)
    if node.op_type in _ALONG_AN_AXIS and axis in (-1, x.rank - 1):
        anywhere = onnx.NodeProto()
        anywhere.CopyFrom(node)
        anywhere.ClearField("attribute")
        anywhere.attribute.extend(
            helper.make_attribute(*a) for a in (settings | {"axis": -1}).items()
        )
        is_bounded = node.op_type != "LogSoftmax"
        return ops.Rowwise(node.op_type, x.shape[-1], is_bounded, origin._replace(proto=anywhere))
    if node.op_type == "ReduceMean" and settings.get("keepdims", 1):
        axes = constant_value(others[0]).tolist() if others else settings.get("axes")
        return ops.Rowwise(node.op_type, 1, origin=origin) if axes == [-1] else None
    return None
