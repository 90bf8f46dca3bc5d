"""How each kind of lowering writes its nodes, once extraction has chosen it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Number, Shape
from eqsat._core.ir.graph import Node
from eqsat._core.ir.partitions import with_ops
from eqsat._onnx.export.composites import Spelling, reduction
from eqsat._onnx.export.onnx_builder import OnnxBuilder
from eqsat._onnx.export.size_expressions import Expression
from eqsat._onnx.ops.call import Origin

# The ops of the partition being written, for those of its representative.
Own: TypeAlias = dict[ops.Op, ops.Op]
# It takes the names of the inputs, and gives that of the value, or those of several.
Writer: TypeAlias = Callable[[OnnxBuilder, Own, list[Any]], Any]


def single(op_type: str, *integers: Sequence[int], **attributes: Any) -> Writer:
    def write(onnx_builder: OnnxBuilder, _: Own, inputs: list[str]) -> str:
        constants = map(onnx_builder.integers, integers)
        return onnx_builder.node(op_type, [*inputs, *constants], **attributes)[0]

    return write


def spelled(spelling: Spelling) -> Writer:
    integers = [spelling.axes] if spelling.axes else []
    return single(spelling.op_type, *integers, **spelling.attributes)


def custom(op_type: str, domain: str, attributes: Mapping[str, float]) -> Writer:
    def write(onnx_builder: OnnxBuilder, _: Own, inputs: list[str]) -> str:
        (name,) = onnx_builder.node(op_type, inputs, domain=domain)
        onnx_builder.nodes[-1].attribute.extend(
            helper.make_attribute(*x) for x in attributes.items()
        )
        return name

    return write


def constant(node: Node) -> Writer:
    return lambda onnx_builder, own, _: onnx_builder.constant(with_ops(node, own))


def size(expression: Expression) -> Writer:
    return lambda onnx_builder, *_: onnx_builder.size(expression)


def same(_: OnnxBuilder, __: Own, inputs: list[str]) -> str:
    return inputs[0]


def result(position: int) -> Writer:
    return lambda _, __, inputs: inputs[0][position]


def original(origin: Origin) -> Writer:
    """The node is the representative's, and so its name may be that of another."""

    def write(onnx_builder: OnnxBuilder, _: Own, inputs: list[str]) -> list[str]:
        results = onnx_builder.again(origin, inputs)
        onnx_builder.nodes[-1].ClearField("name")
        return results

    return write


def opaque(op: ops.Opaque) -> Writer:
    def write(onnx_builder: OnnxBuilder, own: Own, inputs: list[str]) -> Any:
        origin = own[op].origin  # type: ignore[attr-defined]
        if isinstance(origin, onnx.TensorProto):
            return onnx_builder.tensor(origin)
        if isinstance(origin, str):
            return origin
        results = onnx_builder.again(origin, inputs)
        onnx_builder.barriers.update(filter(None, results))
        return results

    return write if op.output is None else result(op.output)


def rowwise(op: ops.Rowwise, rank: int, opset: int) -> Writer:
    """One with no origin is a reduction. Before opset 11, no axis counts from the end."""
    last = -1 if opset >= 11 else rank - 1
    if op.origin is None:
        return spelled(reduction(op.name, (last,), opset))

    def write(onnx_builder: OnnxBuilder, own: Own, inputs: list[str]) -> str:
        origin: Origin = own[op].origin  # type: ignore[attr-defined]
        _, *parameters = origin.operands.values()
        (name,) = onnx_builder.again(origin, [*inputs, *map(onnx_builder.constant, parameters)])
        for attribute in onnx_builder.nodes[-1].attribute:
            if attribute.name == "axis":
                attribute.i = last
        return name

    return write


def convolution(op: ops.Convolution, kernel: Shape, more_pads: Sequence[int]) -> Writer:
    strides, dilations, pads, auto_pad, output_padding = op.window
    settings = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    padding: dict[str, Any] = {"auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        padding = {"pads": np.add(pads, more_pads).tolist()}
    if any(output_padding):
        padding["output_padding"] = output_padding
    op_type = "ConvTranspose" if op.is_transposed else "Conv"
    return single(op_type, group=op.groups, **settings, **padding)


def split(axis: int, sizes: list[int]) -> Writer:
    def write(onnx_builder: OnnxBuilder, _: Own, inputs: list[str]) -> list[str]:
        if onnx_builder.opset < 13:
            return onnx_builder.node("Split", inputs, len(sizes), axis=axis, split=sizes)
        inputs = [*inputs, onnx_builder.integers(sizes)]
        return onnx_builder.node("Split", inputs, len(sizes), axis=axis)

    return write


def filled(value: Number) -> Writer:
    return single("ConstantOfShape", value=numpy_helper.from_array(value.array.reshape(1)))
