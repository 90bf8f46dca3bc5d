"""The types of a barrier's results: by ONNX's inference, and by a few rules that it lacks."""

import contextlib
import secrets
from collections.abc import Callable, Mapping
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper

from eqsat._core.index.sizes import is_open, typical
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import EqsatError
from eqsat._onnx.export.disputes import POOLS, RESIZES
from eqsat._onnx.export.whole_ops import Origin, is_data
from eqsat._onnx.importer import SMALL
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Call, code_of
from eqsat._onnx.structure import STANDARD_DOMAINS


class PartialType(NamedTuple):
    """`shape` has None for a size that is not known, and is None if the rank is not."""

    proto: onnx.TypeProto
    shape: tuple[int | None, ...] | None = None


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
        node, imports = origin.proto, list(self._model.proto.opset_import)
        domain = "" if node.domain in STANDARD_DOMAINS else node.domain
        version = next((e.version for e in imports if e.domain == domain), self._model.opset)
        if not onnx.defs.has(node.op_type, version, domain):
            declared = (self._declared.get(name, onnx.TypeProto()) for name in node.output)
            return [partial_type(each, self.input_sizes) for each in declared]
        schema = onnx.defs.get_schema(node.op_type, version, domain)
        found = self._inferred(schema, origin, unknown, self._named)
        if not any(x.type.is_open for x in origin.operands.values()):
            return found
        return list(map(_confirmed, found, self._inferred(schema, origin, unknown, _sampled)))

    def _inferred(
        self,
        schema: onnx.defs.OpSchema,
        origin: Origin,
        unknown: Mapping[Node, onnx.TypeProto],
        type_of: Callable[[Node], onnx.TypeProto],
    ) -> list[PartialType]:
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
        return [partial_type(found.get(y, onnx.TypeProto()), self._sizes) for y in node.output]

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


def undisputed_type(op_type: str, call: Call) -> PartialType:
    """What all agree on, of a pool's first result or of a resize, where the sizes are open."""
    x = call[0]
    if op_type in POOLS and x.rank > 2:
        return with_shape(x, (*x.shape[:2], *[None] * (x.rank - 2)))
    if op_type in RESIZES:
        with contextlib.suppress(EqsatError):
            return with_shape(x, _resized(call))
        return with_shape(x, (None,) * x.rank)
    return nothing_known()


def _resized(call: Call) -> tuple[int | None, ...]:
    shape, policy = call[0].shape, call.attribute("keep_aspect_ratio_policy", "stretch")
    transform = call.attribute("coordinate_transformation_mode")
    if policy == "stretch" and not call.attribute("axes") and transform != "tf_crop_and_resize":
        if len(sizes := call.integers(3) or ()) == len(shape):
            return tuple(sizes)
        given = call.constant(2 if call.opset > 10 else 1)
        scales = call.attribute("scales", []) if given is None else given.reshape(-1).tolist()
        if len(scales) == len(shape):
            pairs = zip(shape, scales, strict=True)
            return tuple(n * int(k) if k >= 1 and k % 1 == 0 else None for n, k in pairs)
    return (None,) * len(shape)
