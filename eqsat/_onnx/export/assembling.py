"""Makes a model of what a builder holds: one that fails no check which the original passes."""

import functools
import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeAlias

import numpy as np
import onnx

from eqsat._core.index.sizes import is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, Shape
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.partitions import with_ops
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import in_chunks, let_go
from eqsat._onnx.export.barriers import Imported
from eqsat._onnx.export.checks import (
    add_inputs,
    copy_fields,
    is_weight,
    original_outline,
    regression,
)
from eqsat._onnx.export.onnx_builder import OnnxBuilder
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import MAX_FOLDED_BYTES, array_of, code_of
from eqsat._onnx.structure import rounds_up

# It stores a tensor's data, given their size in bytes and their parts.
Sink: TypeAlias = Callable[[onnx.TensorProto, int, Iterable[Array]], None]


class OpenDimensionsWarning(UserWarning):
    """A written model does not declare the sizes that it was made for."""


def inline(tensor: onnx.TensorProto, _: int, parts: Iterable[Array]) -> None:
    tensor.raw_data = b"".join(part.tobytes() for part in parts)


class Assembly:
    def __init__(self, model: Model, imported: Imported, onnx_builder: OnnxBuilder) -> None:
        self._model, self._imported, self._onnx_builder = model, imported, onnx_builder
        source = model.proto.graph
        defaults = {tensor.name: tensor for tensor in source.initializer}
        # From IR version 4 on, an initializer need be no input.
        self._inputs = [
            x for x in source.input if x.name not in defaults or model.proto.ir_version >= 4
        ]
        overridable = {x.name: defaults[x.name] for x in self._inputs if x.name in defaults}
        self._constants = overridable | onnx_builder.constants

    def model(self, sink: Sink) -> onnx.ModelProto:
        self._model.require_unchanged()
        proto = self._checked()
        for name, constant in self._constants.items():
            self._store(proto.graph.initializer.add(), name, constant, sink)
        self._model.require_unchanged()
        return proto

    def refill(self, body: onnx.GraphProto) -> None:
        """Puts the nodes and the constants into a subgraph. It captures what our inputs name."""
        captured, kept = {x.name for x in self._inputs}, self._custom_results()
        for field in "node", "initializer", "value_info":
            body.ClearField(field)
        body.node.extend(self._onnx_builder.nodes)
        body.value_info.extend(kept)
        for name, constant in self._constants.items():
            if name not in captured:
                self._store(body.initializer.add(), name, constant, inline)

    def _checked(self) -> onnx.ModelProto:
        """The model without its initializers."""
        original, faults = functools.cache(lambda: original_outline(self._model)), []
        for proto in self._candidates():
            faults.append(regression(self._outline(proto), original))
            if not faults[-1]:
                if self._leaves_inputs_open(proto):
                    warnings.warn(
                        f"at the fixed sizes the model would fail {faults[0]}, so it declares its "
                        "inputs as the original does, and yet works at those sizes only",
                        OpenDimensionsWarning,
                        stacklevel=1,
                    )
                return proto
        raise EqsatError(
            f"unlike the original, the rewritten model fails {faults[0]}, so nothing was written; "
            "check the sizes that you gave, or leave rules out with --disable"
        )

    def _candidates(self) -> Iterator[onnx.ModelProto]:
        """Each declares less than the last, for ONNX's inference may be wrong at fixed sizes."""
        proto = self._bare()
        self._fix_inputs(proto.graph)
        if not any(map(rounds_up, self._onnx_builder.nodes)):
            self._fix_outputs(proto.graph)
        yield proto
        if not self._imported.unknown:  # The inference agreed with us on every node.
            return
        for value in proto.graph.output:
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("value")
        yield proto
        yield self._bare()

    def _bare(self) -> onnx.ModelProto:
        """With the inputs and outputs as the original declares them."""
        proto, source, nodes = onnx.ModelProto(), self._model.proto, self._onnx_builder.nodes
        copy_fields(source, proto, but={"graph", "training_info"})
        copy_fields(source.graph, proto.graph, but={"node", "initializer", "input", "value_info"})
        proto.ir_version = max(proto.ir_version, 4)
        proto.graph.node.extend(nodes)
        proto.graph.input.extend(self._inputs)
        proto.graph.value_info.extend(self._custom_results())
        return proto

    def _custom_results(self) -> list[onnx.ValueInfoProto]:
        """A runtime may have no other way to know what a custom op gives."""
        custom = {name for node in self._onnx_builder.nodes if node.domain for name in node.output}
        return [x for x in self._model.proto.graph.value_info if x.name in custom]

    def _fix_inputs(self, graph: onnx.GraphProto) -> None:
        for value in graph.input:
            if value.name in self._imported.binding.shapes:
                _fix_shape(value, self._imported.binding.shapes[value.name])

    def _fix_outputs(self, graph: onnx.GraphProto) -> None:
        """While an input is open, a dimension keeps its name unless the user has bound that."""
        names = {dim.dim_param for y in graph.output for dim in y.type.tensor_type.shape.dim}
        open_names = (
            names - {"", *self._imported.binding.sizes} if self._imported.is_open else set()
        )
        for value, node in zip(graph.output, self._imported.graph.outputs, strict=True):
            if node not in self._imported.unknown:
                _fix_shape(value, node.shape, open_names)
                value.type.tensor_type.elem_type = code_of(node.dtype)

    def _leaves_inputs_open(self, proto: onnx.ModelProto) -> bool:
        fixed = onnx.GraphProto(input=proto.graph.input)
        self._fix_inputs(fixed)
        return list(fixed.input) != list(proto.graph.input)

    def _outline(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        outline, weights = onnx.ModelProto(), []
        outline.CopyFrom(proto)
        for name, constant in self._constants.items():
            code, shape = _type_of(constant)
            if is_weight(shape):
                weights.append((name, code, shape))
            else:
                self._store(outline.graph.initializer.add(), name, constant, inline)
        add_inputs(outline.graph, weights)
        return outline

    def _store(
        self, tensor: onnx.TensorProto, name: str, constant: Node | onnx.TensorProto, sink: Sink
    ) -> None:
        if isinstance(constant, Node):
            tensor.data_type, tensor.dims[:] = _type_of(constant)
            data = self._value(constant)
            sink(tensor, data.nbytes, in_chunks(data))
        elif external := self._model.external.get(constant.name):
            copy_fields(constant, tensor, but={"external_data", "data_location"})
            sink(tensor, external.nbytes, external.chunks())
        else:
            tensor.CopyFrom(constant)
        tensor.name = name

    def _value(self, constant: Node) -> Array:
        """External weights are read, and not mapped, but for a small part of a huge one."""
        sources = [x.op for x in upstream([constant]) if isinstance(x.op, ops.Constant)]
        copies: dict[ops.Op, ops.Op] = {}
        for op in sources:
            tensor = self._imported.tensors.get(op)
            if tensor and (external := self._model.external.get(tensor.name)):
                external.file.require_unchanged()
                if external.nbytes <= MAX_FOLDED_BYTES:
                    copies[op] = ops.Constant(array_of(tensor, external.read()))
        value = np.ascontiguousarray(constant_value(with_ops(constant, copies)))
        for op in sources:
            let_go(op.value)
        return value


def _type_of(constant: Node | onnx.TensorProto) -> tuple[int, tuple[int, ...]]:
    if isinstance(constant, Node):
        return code_of(constant.dtype), constant.shape
    return constant.data_type, tuple(constant.dims)


def _fix_shape(value: onnx.ValueInfoProto, shape: Shape, open_names: Container[str] = ()) -> None:
    declared = value.type.tensor_type.shape
    if len(declared.dim) != len(shape):
        declared.Clear()
        declared.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    declared.SetInParent()
    for dim, size in zip(declared.dim, shape, strict=True):
        if not is_open(size) and dim.dim_param not in open_names:
            dim.dim_value = size
