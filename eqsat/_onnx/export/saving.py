"""Makes a model of a draft, and writes it whole or not at all."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import Message

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import in_chunks, let_go, replacing
from eqsat._onnx.export.barriers import Imported
from eqsat._onnx.export.draft import Draft
from eqsat._onnx.model import Model, is_text
from eqsat._onnx.ops.call import code_of
from eqsat._onnx.structure import rounds_up

MAX_INLINE_BYTES = 2**31 - 2**24  # Protobuf stops at 2 GiB.
MIN_EXTERNAL_BYTES = 1024  # Shape inference reads the small tensors, and only from the model.
PAGE = 4096  # Runtimes map external data.

_Sink = Callable[[onnx.TensorProto, Array], None]


def in_memory(model: Model, imported: Imported, draft: Draft) -> onnx.ModelProto:
    return _assembled(model, imported, draft, _inline)


def save(
    model: Model, imported: Imported, draft: Draft, path: Path, approve: Callable[[Path], None]
) -> onnx.ModelProto:
    """Nothing is replaced before `approve` has seen the file.

    No data file is ever overwritten, for the input or another model may need it. So one rename,
    of the model itself, switches from the old pair to the new.
    """
    if path.resolve() in model.files:
        raise EqsatError(f"{path} holds the model's weights; choose another name")
    sizes = (
        x.type.size * x.dtype.itemsize if isinstance(x, Node) else x.ByteSize()
        for x in draft.constants.values()
    )
    is_external = not is_text(path) and (bool(model.external) or sum(sizes) > MAX_INLINE_BYTES)
    with replacing(path) as target:
        beside = None
        if is_external:
            with target.with_name(f"{target.name}.data").open("wb") as file:
                weights = _Weights(file)
                proto = _assembled(model, imported, draft, weights.add)
            beside = weights.named(proto, path.resolve().parent)
        else:
            proto = _assembled(model, imported, draft, _inline)
        if is_text(path):
            target.write_text(_as_text(proto), encoding="utf-8")
        else:
            target.write_bytes(proto.SerializeToString())
        approve(target)
        if beside:
            beside.replace(path.resolve().with_name(beside.name))
    return proto


def _as_text(proto: onnx.ModelProto) -> str:
    """The printer leaves out data that it has no spelling for."""

    def weights(model: onnx.ModelProto) -> list[list[bytes]]:
        arrays = map(onnx.numpy_helper.to_array, model.graph.initializer)
        return [x.ravel().tolist() if x.dtype == object else [x.tobytes()] for x in arrays]

    text = onnx.printer.to_text(proto)
    with contextlib.suppress(onnx.parser.ParseError, ValueError, RuntimeError):
        if weights(onnx.parser.parse_model(text)) == weights(proto):
            return text
    raise EqsatError("ONNX's text cannot hold this model exactly; write an .onnx file")


def _inline(tensor: onnx.TensorProto, data: Array) -> None:
    tensor.raw_data = data.tobytes()


class _Weights:
    """A file of external data, as it is being written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest = file, hashlib.sha256()

    def add(self, tensor: onnx.TensorProto, data: Array) -> None:
        if data.nbytes < MIN_EXTERNAL_BYTES:
            _inline(tensor, data)
            return
        file = self._file
        file.write(bytes(-file.tell() % (PAGE if data.nbytes > 16 * PAGE else 64)))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ("location", ""), ("offset", file.tell()), ("length", data.nbytes):
            tensor.external_data.add(key=key, value=str(value))
            self._digest.update(str(value).encode())
        for part in in_chunks(data):
            raw = np.ascontiguousarray(part).view(np.uint8).data
            self._digest.update(raw)
            file.write(raw)

    def named(self, proto: onnx.ModelProto, folder: Path) -> Path:
        """Gives the file a name that `folder` has for nothing else, and tells the model."""
        path = Path(self._file.name)
        if (folder / path.name).exists():
            path = path.rename(path.with_suffix(f".{self._digest.hexdigest()[:16]}.data"))
        for tensor in proto.graph.initializer:
            if tensor.external_data:
                tensor.external_data[0].value = path.name
        return path


def _assembled(model: Model, imported: Imported, draft: Draft, sink: _Sink) -> onnx.ModelProto:
    proto, source = onnx.ModelProto(), model.proto.graph
    _copy_fields(model.proto, proto, but={"graph", "training_info"})
    _copy_fields(source, proto.graph, but={"node", "initializer", "input", "value_info"})
    proto.ir_version = max(proto.ir_version, 4)  # From then on, an initializer need be no input.
    graph, defaults = proto.graph, {tensor.name: tensor for tensor in source.initializer}
    graph.node.extend(draft.nodes)
    graph.input.extend(
        x for x in source.input if x.name not in defaults or model.proto.ir_version >= 4
    )
    for value in graph.input:
        if value.name in imported.binding.shapes:
            _fix_shape(value, imported.binding.shapes[value.name])
    inference_agrees = not any(map(rounds_up, draft.nodes))
    for value, node in zip(graph.output, imported.graph.outputs, strict=True):
        if inference_agrees and node not in imported.unknown:
            _fix_shape(value, node.shape)
            value.type.tensor_type.elem_type = code_of(node.dtype)
    # A runtime may have no other way to know what a custom op gives.
    custom = {name for node in draft.nodes if node.domain for name in node.output}
    graph.value_info.extend(value for value in source.value_info if value.name in custom)

    overridable = {x.name: defaults[x.name] for x in graph.input if x.name in defaults}
    for name, constant in (overridable | draft.constants).items():
        tensor = graph.initializer.add()
        if isinstance(constant, Node):
            tensor.data_type, tensor.dims[:] = code_of(constant.dtype), constant.shape
            sink(tensor, np.ascontiguousarray(constant_value(constant)))
            for node in upstream([constant]):
                if isinstance(node.op, ops.Constant):
                    let_go(node.op.value)
        elif constant.name in model.external:
            _copy_fields(constant, tensor, but={"external_data", "data_location"})
            sink(tensor, model.external[constant.name])
        else:
            tensor.CopyFrom(constant)
        tensor.name = name
    return proto


def _fix_shape(value: onnx.ValueInfoProto, shape: tuple[int, ...]) -> None:
    declared = value.type.tensor_type.shape
    if len(declared.dim) != len(shape):
        declared.Clear()
        declared.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    declared.SetInParent()
    for dim, size in zip(declared.dim, shape, strict=True):
        dim.dim_value = size


def _copy_fields(source: Message, target: Message, but: set[str]) -> None:
    fields = {field.name: value for field, value in source.ListFields() if field.name not in but}
    target.MergeFrom(type(source)(**fields))
