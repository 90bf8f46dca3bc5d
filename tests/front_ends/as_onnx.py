"""A graph as an ONNX model, for `eqsat.compile`."""

from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

import eqsat
from eqsat._core.ir import ops

OPSET = 23
FUNCTIONS = {"less_equal": "LessOrEqual", "fmod": "Mod"}
REDUCTIONS = {"all": "ReduceMin", "any": "ReduceMax", "argmax": "ArgMax", "argmin": "ArgMin"}


@cache
def allowed_types(op_type, operand):
    schema = onnx.defs.get_schema(op_type, OPSET)
    return schema.inputs[min(operand, len(schema.inputs) - 1)].types


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


class AsOnnx:
    """It raises `NotImplementedError` if ONNX has no op for one of the nodes, on its type."""

    def __init__(self, graph):
        self._nodes, self._weights, self._names = [], [], {}
        for node in graph.nodes:
            self._names[node] = self._written(node, *node.operands)
        pairs = list(zip(graph.output_names, graph.outputs, strict=True))
        self._nodes += [helper.make_node("Identity", [self._names[y]], [n]) for n, y in pairs]
        inputs, outputs = (
            [helper.make_tensor_value_info(name, element_type(x.dtype), x.shape) for name, x in own]
            for own in (zip(graph.input_names, graph.inputs, strict=True), pairs)
        )
        body = helper.make_graph(self._nodes, "random", inputs, outputs, self._weights)
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(body, opset_imports=opsets, ir_version=11)

    def __str__(self):
        return onnx.printer.to_text(self.model)

    def by_eqsat(self, inputs, **options):
        return eqsat.compile(self.model, **options)(*inputs)

    def _written(self, node, x=None, *rest):
        add, integers = self._add, self._integers
        match node.op:
            case ops.Input(name):
                return name
            case ops.Fill(value, shape):
                return add("Expand", self._weight(value.array), integers(shape))
            case ops.Constant() | ops.Iota():
                return self._weight(node.op.evaluate())
            case ops.Map(name):
                attributes = {"fmod": 1} if name == "fmod" else {}
                return add(FUNCTIONS.get(name, name.title()), x, *rest, **attributes)
            case ops.Cast(dtype):
                return add("Cast", x, to=element_type(dtype))
            case ops.Reshape(shape):
                return add("Reshape", x, integers(shape), allowzero=1)
            case ops.Transpose(perm):
                return add("Transpose", x, perm=perm) if perm else add("Identity", x)
            case ops.Broadcast(shape):
                return add("Expand", x, integers(shape))
            case ops.Slice(ranges) if ranges:
                starts, steps = [r.start for r in ranges], [r.step for r in ranges]
                ends = [r.stop if r.stop >= 0 else -(2**63) for r in ranges]
                return add("Slice", x, *map(integers, (starts, ends, range(x.rank), steps)))
            case ops.Concat(axis):
                return add("Concat", x, *rest, axis=axis)
            case ops.Gather(axis):
                return add("Gather", x, *rest, axis=axis)
            case ops.GatherAlong(axis):
                return add("GatherElements", x, *rest, axis=axis)
            case ops.Scatter(kind):
                at = add("Expand", rest[0], integers(rest[1].shape))
                merge = kind.merge if kind else "none"
                return add("ScatterElements", x, at, rest[1], axis=1, reduction=merge)
            case ops.Sort(count, descending, finds_position):
                both = add("TopK", x, integers([count]), largest=int(descending))
                self._nodes[-1].output.append(f"{both}_at")
                return self._nodes[-1].output[finds_position]
            case ops.Reduce(kind, (axis,)) if kind.finds_position:
                return add(REDUCTIONS[kind.name], x, axis=axis)
            case ops.Reduce(kind, axes):
                op_type = REDUCTIONS.get(kind.name, f"Reduce{kind.name.title()}")
                return add(op_type, x, integers(axes), noop_with_empty_axes=1)
            case ops.Scan(kind, axis) if kind.name == "sum":
                return add("CumSum", x, integers(axis))
            case ops.MatMul(False, False, False):
                return add("MatMul", x, *rest)
        raise NotImplementedError(node)

    def _add(self, op_type, *operands, **attributes):
        """Each operand is a node of the graph, or a name in the model."""
        for number, x in enumerate(operands):
            if x in self._names:
                name = onnx.TensorProto.DataType.Name(element_type(x.dtype)).lower()
                if f"tensor({name})" not in allowed_types(op_type, number):
                    raise NotImplementedError(f"{op_type} on {name}")
        names, result = [self._names.get(x, x) for x in operands], f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, names, [result], **attributes))
        return result

    def _weight(self, array):
        self._weights.append(numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def _integers(self, values):
        return self._weight(np.array(values, np.int64))
