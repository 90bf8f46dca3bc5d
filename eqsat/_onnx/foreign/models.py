"""A few nodes of a model as a model of their own, for onnxruntime to run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat._core.ir import ops
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._onnx.foreign.traits import is_inferred_wrongly
from eqsat._onnx.foreign.values import internal, value_of
from eqsat._onnx.inference import TypeOf
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin, code_of, is_constant, is_foldable, type_proto
from eqsat._onnx.structure import defined_in, graphs_in

IR_VERSION = 10  # Every onnxruntime that we support reads it.
MAX_WEIGHT_BYTES = 1 << 30  # A model is at most 2 GiB, so further constants are its operands.


class Submodel(NamedTuple):
    serialized: bytes
    operands: list[Node]


def _of_any_shape(x: Node) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(code_of(x.dtype), None)


def _of_known_sizes(x: Node) -> onnx.TypeProto:
    return type_proto(x.type)


def submodel(
    model: Model,
    origins: Sequence[Origin],
    outputs: Sequence[str],
    type_of: TypeOf | None = None,
    idle_nodes: int = 0,
) -> Submodel:
    """Constants are initializers, which onnxruntime packs once for its kernels.

    onnxruntime seeds a random node by its position, which `idle_nodes` before it change.
    """
    proto = onnx.ModelProto(ir_version=IR_VERSION, opset_import=model.proto.opset_import)
    graph, operands, room = proto.graph, [], MAX_WEIGHT_BYTES
    graph.name = "foreign"
    graph.node.extend(origin.proto for origin in origins)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    type_of = type_of or (_of_any_shape if _must_hide_sizes(graph) else _of_known_sizes)
    made = {name for node in graph.node for name in node.output}
    read = {name: x for each in origins for name, x in each.operands.items() if name not in made}
    for name, x in read.items():
        maker = value.maker if (value := value_of(x)) else None
        if isinstance(maker, onnx.TensorProto):
            graph.initializer.append(_loaded(model, maker, name))
        elif _is_known(x) and (size := x.type.size * x.dtype.itemsize) <= room:
            graph.initializer.append(numpy_helper.from_array(constant_value(x), name))
            room -= size
        else:
            graph.input.add(name=name, type=own.known if (own := internal(x)) else type_of(x))
            operands.append(x)
    if idle_nodes:
        _prepend_idle_nodes(graph, idle_nodes)
    kinds = {(node.domain, node.op_type) for node in _nodes_in(graph)}
    if any((each.domain, each.name) in kinds for each in model.proto.functions):
        proto.functions.extend(model.proto.functions)  # They could not be inlined.
    return Submodel(proto.SerializeToString(deterministic=True), operands)


def _nodes_in(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for _, inner in graphs_in(graph) for node in inner.node]


def _must_hide_sizes(graph: onnx.GraphProto) -> bool:
    """With them, a branch that is never taken may not load, and a wrong inference stops a run."""
    nodes = _nodes_in(graph)
    is_hindered = any(node.op_type == "If" or is_inferred_wrongly(node) for node in nodes)
    return is_hindered and all(node.op_type != "Scan" for node in nodes)  # That needs its sizes.


def _prepend_idle_nodes(graph: onnx.GraphProto, count: int) -> None:
    names = set[str]().union(*(defined_in(inner) for _, inner in graphs_in(graph)))
    prefix = "_" * (1 + max(map(len, names)))
    graph.initializer.append(numpy_helper.from_array(np.zeros((), np.float32), prefix))
    for i in range(count):
        graph.node.insert(0, helper.make_node("Identity", [prefix], [f"{prefix}{i}"]))


def _is_known(x: Node) -> bool:
    return isinstance(x.op, ops.Constant) or (is_constant(x) and is_foldable(x))


def _loaded(model: Model, tensor: onnx.TensorProto, name: str) -> onnx.TensorProto:
    own = onnx.TensorProto()
    own.CopyFrom(tensor)
    own.name = name
    if external := model.external.get(tensor.name):
        own.raw_data = external.read().tobytes()
        own.ClearField("data_location")
        own.ClearField("external_data")
    return own
