"""What ONNX's inference says of the results of a node that we do not model."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import onnx
from onnx import helper, numpy_helper

from eqsat._core.index.sizes import is_open, typical
from eqsat._core.ir.dtypes import Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import NotModelledError
from eqsat._onnx.converting import SMALL
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin, code_of, dtype_of, is_data
from eqsat._onnx.structure import STANDARD_DOMAINS

TypeOf: TypeAlias = Callable[[Node], onnx.TypeProto]


class PartialType(NamedTuple):
    """`shape` has None for a size that is not known, and is None if the rank is not."""

    proto: onnx.TypeProto
    shape: tuple[int | None, ...] | None = None

    @property
    def complete(self) -> TensorType | None:
        """If it is a tensor of known sizes, and of an element type that we have."""
        if self.shape is not None and None not in self.shape:
            with contextlib.suppress(NotModelledError):
                dtype = dtype_of(self.proto.tensor_type.elem_type)
                return TensorType(dtype, cast(Shape, self.shape))
        return None


def nothing_known() -> PartialType:
    return PartialType(onnx.TypeProto())


def with_shape(like: Node, shape: tuple[int | None, ...]) -> PartialType:
    return PartialType(helper.make_tensor_type_proto(code_of(like.dtype), None), shape)


class Inference:
    """An open size goes in as a name that no model can hold, and is itself where that comes out."""

    def __init__(self, model: Model) -> None:
        self._model, source = model, model.proto.graph
        self._declared = {value.name: value.type for value in (*source.value_info, *source.output)}
        self._prefix = secrets.token_hex(8)
        self._names, self._sizes = dict[int, str](), dict[str, int]()
        self.input_sizes: Mapping[str, int] = {}  # By the names that the inputs give them.

    def of(self, origin: Origin, unknown: Mapping[Node, onnx.TypeProto]) -> list[PartialType]:
        """Only of an op that ONNX does not know is the model's word taken."""
        if (schema := self.schema(origin.proto)) is None:
            return list(map(self.declared, origin.proto.output))
        return self.by(partial(self._inferred, schema, origin, unknown), origin.operands.values())

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        domain = "" if node.domain in STANDARD_DOMAINS else node.domain
        imports = self._model.proto.opset_import
        version = next((e.version for e in imports if e.domain == domain), self._model.opset)
        is_known = onnx.defs.has(node.op_type, version, domain)
        return onnx.defs.get_schema(node.op_type, version, domain) if is_known else None

    def declared(self, name: str) -> PartialType:
        return partial_type(self._declared.get(name, onnx.TypeProto()), self.input_sizes)

    def by(
        self, infer: Callable[[TypeOf], list[onnx.TypeProto]], operands: Iterable[Node]
    ) -> list[PartialType]:
        """What `infer` concludes from the types of the operands, where it holds at every size."""
        found = [partial_type(each, self._sizes) for each in infer(self._named)]
        if not any(x.type.is_open for x in operands):
            return found
        return list(map(_confirmed, found, (partial_type(x, {}) for x in infer(_sampled))))

    def _inferred(
        self,
        schema: onnx.defs.OpSchema,
        origin: Origin,
        unknown: Mapping[Node, onnx.TypeProto],
        type_of: TypeOf,
    ) -> list[onnx.TypeProto]:
        node, operands, found = origin.proto, origin.operands.items(), {}
        types = {name: unknown[x] if x in unknown else type_of(x) for name, x in operands}
        data = {
            name: numpy_helper.from_array(constant_value(x), name)
            for name, x in operands
            if is_data(x) and x.type.size <= SMALL
        }
        if all(declared.WhichOneof("value") for declared in types.values()):
            # A runtime may run what the inference refuses.
            with contextlib.suppress(
                onnx.shape_inference.InferenceError, onnx.checker.ValidationError
            ):
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, data, None, list(self._model.proto.opset_import)
                )
        return [found.get(y, onnx.TypeProto()) for y in node.output]

    def _named(self, x: Node) -> onnx.TypeProto:
        for size in filter(is_open, x.shape):
            self._sizes[self._names.setdefault(size, f"{self._prefix}{len(self._names)}")] = size
        shape = [self._names.get(size, size) for size in x.shape]
        return helper.make_tensor_type_proto(code_of(x.dtype), shape)


def _sampled(x: Node) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(code_of(x.dtype), list(map(typical, x.shape)))


def _confirmed(found: PartialType, sampled: PartialType) -> PartialType:
    """The inference of some ops reads an open size as 0. It then differs at the samples."""
    if found.shape is None:
        return found
    others = sampled.shape or ()
    if len(others) != len(found.shape):
        others = (None,) * len(found.shape)
    pairs = zip(found.shape, others, strict=True)
    shape = tuple(n if n is not None and typical(n) == other else None for n, other in pairs)
    return found._replace(shape=shape)


def partial_type(declared: onnx.TypeProto, sizes: Mapping[str, int]) -> PartialType:
    """A name that is not in `sizes` says nothing: a subgraph may reuse one for another size."""
    if not declared.tensor_type.HasField("shape"):
        return PartialType(declared)
    nameless = onnx.TypeProto()
    nameless.CopyFrom(declared)
    shape = []
    for dim in nameless.tensor_type.shape.dim:
        is_number = dim.HasField("dim_value")
        if is_number and dim.dim_value < 0:
            return PartialType(declared)
        shape.append(dim.dim_value if is_number else sizes.get(dim.dim_param))
        if not is_number:
            dim.Clear()
    return PartialType(nameless, tuple(shape))
