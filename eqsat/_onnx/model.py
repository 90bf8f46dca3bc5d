"""Reads a model, and checks its structure against the limits."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from eqsat._core.ir.definitions import Definition
from eqsat._core.support.errors import EqsatError, one_line
from eqsat._onnx.external import DataFile, DataFiles, External
from eqsat._onnx.inlining import inlined
from eqsat._onnx.structure import (
    STANDARD_DOMAINS,
    graphs_in,
    in_order,
    require_within_limits,
    unshadow,
)


@dataclass(frozen=True)
class Model:
    """Local functions are inlined. `nodes` are those that the outputs need, operands first."""

    proto: onnx.ModelProto
    nodes: list[onnx.NodeProto]
    external: dict[str, External]  # The initializers that lie in other files, unread.
    files: dict[Path, DataFile]  # Those files.
    composites: Sequence[Definition] = ()  # The ops that the user's rules files name or define.

    def user_op(self, node: onnx.NodeProto) -> Definition | None:
        if node.domain in STANDARD_DOMAINS or node.domain.startswith("ai.onnx."):
            return None
        return next((x for x in self.composites if x.is_users and x.name == node.op_type), None)

    @property
    def opset(self) -> int:
        return next((e.version for e in self.proto.opset_import if e.domain in STANDARD_DOMAINS), 0)

    def require_unchanged(self) -> None:
        for file in self.files.values():
            file.require_unchanged()


def read_model(
    source: str | os.PathLike[str] | onnx.ModelProto, composites: Sequence[Definition] = ()
) -> Model:
    """A `ModelProto` is left as it is."""
    for each in composites:
        if each.is_users and onnx.defs.has(each.name):
            raise EqsatError(
                f"{each.place}: the name {each} is taken by a standard ONNX op; choose another"
            )
    if isinstance(source, onnx.ModelProto):
        path, proto = None, onnx.ModelProto()
        proto.CopyFrom(source)
    elif isinstance(source, str | os.PathLike):
        path, proto = Path(source), parsed(Path(source))
    else:
        raise EqsatError(f"a model is a path or an onnx.ModelProto, got a {type(source).__name__}")
    if not proto.graph.output or not proto.opset_import:
        raise EqsatError(
            f"{path or 'the model'} is empty or truncated: it lacks outputs or an opset; "
            "export it again"
        )
    require_within_limits(proto)
    proto = inlined(proto) if proto.functions else proto
    external = _external_data(proto, files := DataFiles(path))
    unshadow(proto.graph)
    return Model(proto, in_order(proto.graph), external, files.opened, composites)


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".onnxtxt", ".onnxtext")


def parsed(path: Path) -> onnx.ModelProto:
    try:
        if is_text(path):
            return onnx.parser.parse_model(path.read_text(encoding="utf-8-sig"))
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise EqsatError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except UnicodeDecodeError:
        raise EqsatError(
            f"{path} is not UTF-8 text; save it as UTF-8, or name a binary model .onnx"
        ) from None
    except DecodeError:
        if zipfile.is_zipfile(path):
            raise EqsatError(
                f"{path} is a ZIP archive, such as a saved plan, and not an ONNX model; "
                "give the model, or run a plan with eqsat run or eqsat.load"
            ) from None
        raise EqsatError(
            f"{path} is truncated, is nested too deeply or is not an ONNX model; "
            "export it again, or name it .onnxtxt if it is text"
        ) from None
    except onnx.parser.ParseError as error:
        (detail,) = error.args
        text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        raise EqsatError(
            f"{path} is truncated or is not valid ONNX text: {one_line(text)}"
        ) from None
    except (ValueError, IndexError, RuntimeError) as error:
        raise EqsatError(f"cannot load {path}: {one_line(error)}") from None


def _external_data(proto: onnx.ModelProto, files: DataFiles) -> dict[str, External]:
    """Finds the weights. Whatever lies deeper in the model is small, and is read into it."""
    for tensor in _inner_tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = files.locate(tensor).read().tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    weights = (t for t in proto.graph.initializer if t.data_location == onnx.TensorProto.EXTERNAL)
    return {tensor.name: files.locate(tensor) for tensor in weights}


def _inner_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for depth, graph in graphs_in(proto.graph):
        yield from graph.initializer if depth else ()
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            yield from (attribute.t, *attribute.tensors)
