"""The ops that a written model may use, by element type."""

import functools

import onnx
from onnx import helper

from eqsat._core.ir.dtypes import DType
from eqsat._onnx.export.checks import load_fault, original_outline
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import code_of


class Vocabulary:
    """Those of the model's opset that have a kernel in onnxruntime, if that loads the model."""

    def __init__(self, model: Model) -> None:
        self.opset, self._model = model.opset, model

    def has(self, op_type: str, dtype: DType) -> bool:
        """`dtype` is that of the data, and not of a condition, a shape or an index."""
        return _is_specified(op_type, dtype, self.opset) and (
            _has_kernel(op_type, dtype, self.opset) or not self._original_loads
        )

    @functools.cached_property
    def _original_loads(self) -> bool:
        return load_fault(original_outline(self._model)) is None


def _data_input(schema: onnx.defs.OpSchema) -> onnx.defs.OpSchema.FormalParameter:
    return schema.inputs[1 if schema.name == "Where" else 0]


@functools.cache
def _is_specified(op_type: str, dtype: DType, opset: int) -> bool:
    name = onnx.TensorProto.DataType.Name(code_of(dtype)).lower()
    return onnx.defs.has(op_type, opset) and (
        f"tensor({name})" in _data_input(onnx.defs.get_schema(op_type, opset)).types
    )


@functools.cache
def _has_kernel(op_type: str, dtype: DType, opset: int) -> bool:
    """Whether onnxruntime loads a model of that one node."""
    schema, inputs = onnx.defs.get_schema(op_type, opset), []
    for formal in schema.inputs[: schema.min_input]:
        other = DType.BOOL if "tensor(int64)" not in formal.types else DType.I64
        is_data = formal.type_str == _data_input(schema).type_str
        own = dtype if is_data or op_type in ("Pow", "RMSNormalization") else other
        inputs.append(helper.make_tensor_value_info(formal.name, code_of(own), None))
    node = helper.make_node(op_type, [x.name for x in inputs], ["result"])
    settings = {"axis": 0, "to": onnx.TensorProto.FLOAT, "starts": [0], "ends": [1]}
    settings |= {"axes": [0], "blocksize": 2}
    node.attribute.extend(
        helper.make_attribute(name, settings[name])
        for name, attribute in schema.attributes.items()
        if attribute.required
    )
    if op_type == "Split" and opset >= 18:
        node.attribute.append(helper.make_attribute("num_outputs", 1))
    graph = helper.make_graph(
        [node], "one", inputs, [helper.make_empty_tensor_value_info("result")]
    )
    imports = [helper.make_opsetid("", opset)]
    return load_fault(helper.make_model(graph, opset_imports=imports, ir_version=4)) is None
