"""The checks that a written model must pass if the original does.

They run on an *outline*: the model with inputs in the place of its weights, which are never read.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import helper

from eqsat._core.support.errors import one_line
from eqsat._onnx.model import Model
from eqsat._onnx.structure import graphs_in

MAX_OUTLINED_ELEMENTS = 1024  # Shapes, axes and scales are smaller, and the inference reads them.

_ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def regression(written: onnx.ModelProto, original: Callable[[], onnx.ModelProto]) -> str | None:
    """How the one outline fails a check that the other passes."""
    for name, fault_of in _CHECKS.items():
        if (fault := fault_of(written)) and not fault_of(original()):
            return f"{name} ({fault})"
    return None


def checker_fault(outline: onnx.ModelProto, full_check: bool = False) -> str | None:
    try:
        onnx.checker.check_model(outline, full_check)
    except _ONNX_ERRORS as error:
        return one_line(error)
    return None


def load_fault(outline: onnx.ModelProto) -> str | None:
    if name := _negative_in_size(outline):  # On such a model onnxruntime may end the process.
        return f"the inference gives {name!r} a negative size"
    try:
        session_of(outline.SerializeToString(), threads=1)
    except Exception as error:  # Its errors share no base.
        return one_line(error)
    return None


def _negative_in_size(outline: onnx.ModelProto) -> str | None:
    """The result of a window that is larger than its image, or of a pad that crops too much."""
    nodes = (node for _, graph in graphs_in(outline.graph) for node in graph.node)
    suspects = {
        y for node in nodes if re.search("Conv|Pad|Pool", node.op_type) for y in node.output
    }
    if not suspects:
        return None
    try:
        inferred = onnx.shape_inference.infer_shapes(outline).graph
    except _ONNX_ERRORS:
        return None
    for value in (x for _, graph in graphs_in(inferred) for x in graph.value_info):
        sizes = value.type.tensor_type.shape.dim
        if value.name in suspects and any(size.dim_value < 0 for size in sizes):
            return value.name
    return None


_CHECKS: dict[str, Callable[[onnx.ModelProto], str | None]] = {
    "ONNX's checker": checker_fault,
    "ONNX's full check": lambda outline: checker_fault(outline, full_check=True),
    "to load in onnxruntime": load_fault,
}


def session_of(model: bytes | str, threads: int = 0, optimises: bool = False) -> Any:
    """onnxruntime on the CPU."""
    import onnxruntime  # It is slow to import, and planning does not need it.

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def original_outline(model: Model) -> onnx.ModelProto:
    outline, source = onnx.ModelProto(), model.proto.graph
    copy_fields(model.proto, outline, but={"graph", "training_info"})
    copy_fields(source, outline.graph, but={"initializer"})
    weights = []
    for tensor in source.initializer:
        if is_weight(tensor.dims):
            weights.append((tensor.name, tensor.data_type, tensor.dims))
        elif tensor.name in model.external:
            small = outline.graph.initializer.add(
                raw_data=model.external[tensor.name].read().tobytes()
            )
            copy_fields(tensor, small, but={"external_data", "data_location"})
        else:
            outline.graph.initializer.append(tensor)
    add_inputs(outline.graph, weights)
    return outline


def is_weight(shape: Iterable[int]) -> bool:
    return math.prod(shape) > MAX_OUTLINED_ELEMENTS


def add_inputs(graph: onnx.GraphProto, weights: Iterable[tuple[str, int, Sequence[int]]]) -> None:
    """For each weight's name, element type and shape."""
    given = {value.name for value in graph.input}
    graph.input.extend(helper.make_tensor_value_info(*x) for x in weights if x[0] not in given)


def copy_fields(source: Message, target: Message, but: set[str]) -> None:
    fields = {field.name: value for field, value in source.ListFields() if field.name not in but}
    target.MergeFrom(type(source)(**fields))
