"""Ops that the ONNX specification defines by a body of other ops, such as Attention."""

from typing import NamedTuple

import onnx
from onnx import helper

from eqsat._core.index.sizes import UndecidedError
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import NotModelledError
from eqsat._onnx.ops.call import Call, type_proto


class FunctionBody(NamedTuple):
    nodes: list[onnx.NodeProto]
    inputs: dict[str, Node]
    outputs: list[str]
    opset: int


def has_body(op_type: str, opset: int) -> bool:
    if not onnx.defs.has(op_type, opset):
        return False
    schema = onnx.defs.get_schema(op_type, opset)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def body_of(node: onnx.NodeProto, call: Call) -> FunctionBody:
    schema = onnx.defs.get_schema(node.op_type, call.opset)
    operands = list(map(call.optional, range(len(node.input))))
    try:
        if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
            types = [
                (type_proto(x.type) if x else onnx.TypeProto()).SerializeToString()
                for x in operands
            ]
            text = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                max(versions), node.SerializeToString(), types
            )
        else:
            text = schema.get_function_with_opset_version(max(schema.function_opset_versions))  # type: ignore[attr-defined]
    except (ValueError, RuntimeError, onnx.checker.ValidationError):
        text = b""
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        fault = "ONNX gives no definition for these operands"
        if call.open_sizes:  # It may need a size, most likely one of a weight, which comes last.
            raise UndecidedError(call.open_sizes[-1], message=fault)
        raise NotModelledError(fault)

    defaults = {
        name: a.default_value for name, a in schema.attributes.items() if a.default_value.type
    }
    given = defaults | {attribute.name: attribute for attribute in node.attribute}
    inputs = {name: x for name, x in zip(function.input, operands, strict=False) if x}
    omitted = set(function.input) - inputs.keys()
    for inner in function.node:
        inner.input[:] = ["" if name in omitted else name for name in inner.input]
        for attribute in [a for a in inner.attribute if a.ref_attr_name]:
            inner.attribute.remove(attribute)
            if attribute.ref_attr_name in given:
                value = helper.get_attribute_value(given[attribute.ref_attr_name])
                inner.attribute.append(helper.make_attribute(attribute.name, value))
    # An output that the node leaves out may have no definition, so another stands in for it.
    outputs = [
        y if name else function.output[0]
        for y, name in zip(function.output, node.output, strict=False)
    ]
    opset = next(entry.version for entry in function.opset_import if not entry.domain)
    return FunctionBody(list(function.node), inputs, outputs, opset)
