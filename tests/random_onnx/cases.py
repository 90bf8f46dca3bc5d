"""A seed's node, in a small model: among views, with constant and run-time operands."""

import functools
from dataclasses import dataclass
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat._core.ir.dtypes import DType
from tests.random_onnx.choices import Choices, code_of, schema_of
from tests.random_onnx.drawers import DRAWERS
from tests.random_onnx.oracle import NEWEST_OPSET

OLDEST_OPSET = 7
# Each op comes once in a round, and those with many attributes come more often.
_RICH = """AveragePool Cast Concat Conv ConvTranspose Gather Gemm MatMul MaxPool Pad Pow Reshape
    Resize Resize Slice Split"""
ROUND = [op for op in sorted(DRAWERS) + _RICH.split() * 3 if onnx.defs.has(op)]


def op_of(seed):
    return ROUND[seed % len(ROUND)]


@functools.cache
def opsets_of(op):
    """The opsets that have the op, grouped by its version."""
    versions = {}
    for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        since = schema_of(op, opset).since_version if onnx.defs.has(op, opset) else None
        is_withdrawn = opset >= {"Upsample": 10, "Scatter": 11}.get(op, opset + 1)
        if since and not is_withdrawn and opset <= max(NEWEST_OPSET, since):
            versions.setdefault(since, []).append(opset)
    return list(versions.values())


@dataclass
class Case:
    seed: int
    choices: Choices
    operands: list

    @staticmethod
    def draw(seed, among=None):
        """`among` are the opsets to prefer, for cases of one opset are written back together."""
        op, random = op_of(seed), Random(f"opset {seed}")
        opsets = random.choice(opsets_of(op))
        opset = random.choice([x for x in opsets if x in (among or opsets)] or opsets)
        choices = Choices(seed, op, opset)
        operands = DRAWERS[op](choices)
        while operands and operands[-1] is None:
            operands.pop()
        return Case(seed, choices, operands)

    def built(self, stand_in=None):
        """The model, with outputs of no type, and its inputs. `stand_in` replaces the op's type."""
        model, c = _Builder(self.seed, self.choices.opset), self.choices
        names = []
        for x in self.operands:
            is_parameter = any(x is parameter for parameter in c.parameters)
            if stand_in and x is not None and DType.of(x) is c.dtype and not is_parameter:
                x = x.astype(stand_in.numpy)
            names.append("" if x is None else model.operand(np.asarray(x), is_parameter))
        node = helper.make_node(c.op, names, [y and f"{y}_{self.seed}" for y in c.outputs])
        for name, value in c.attributes.items():
            kind = int(c.schema.attributes[name].type)
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        model.graph.node.append(node)
        for name in filter(None, node.output):
            model.result(name)
        return model.proto, model.inputs

    def __str__(self):
        model, inputs = self.built()
        values = [f"{name} = {x.tolist()}" for name, x in inputs.items() if x.size <= 12]
        return "\n".join([f"seed {self.seed}", onnx.printer.to_text(model), *values])


class _Builder:
    def __init__(self, seed, opset):
        self.random, self.seed, self.opset = Random(f"model {seed}"), seed, opset
        self.proto = helper.make_model(
            helper.make_graph([], "drawn", [], []),
            opset_imports=[helper.make_opsetid("", opset)],
            ir_version=10,
        )
        self.graph, self.inputs, self.count = self.proto.graph, {}, 0

    def name(self):
        self.count += 1
        return f"v{self.count}_{self.seed}"

    def node(self, op, *inputs, **attributes):
        self.graph.node.append(helper.make_node(op, inputs, [name := self.name()], **attributes))
        return name

    def constant(self, x):
        self.graph.initializer.append(numpy_helper.from_array(x, name := self.name()))
        return name

    def input(self, x):
        name, is_open = self.name(), self.random.random() < 0.3
        shape = [f"{name}_{axis}" if is_open else size for axis, size in enumerate(x.shape)]
        self.graph.input.append(helper.make_tensor_value_info(name, code_of(DType.of(x)), shape))
        self.inputs[name] = x
        return name

    def operand(self, x, is_parameter):
        kind, view = self.random.random(), self.random.random()
        if kind < (0.85 if is_parameter else 0.3):
            if view < 0.2 and self.opset >= 9:
                return self.node("Constant", value=numpy_helper.from_array(x))
            return self.constant(x)
        if view < 0.25 and not is_parameter:
            return self.node("Transpose", self.input(x.T.copy()))
        if view < 0.35 and not is_parameter and x.size:
            return self.node("Reshape", self.input(x.flatten()), self.constant(np.int64(x.shape)))
        return self.input(x)

    def result(self, name):
        """Views follow it, for the rules to move, and its shape is an output too."""
        results, view = (
            [self.node("Shape", name)] * (self.random.random() < 0.5),
            self.random.random(),
        )
        if view < 0.25:
            name = self.node("Transpose", name)
        elif view < 0.4:
            name = self.node("Reshape", name, self.constant(np.int64([-1])))
            if view < 0.3:
                name = self.node("Concat", name, name, axis=0)
            elif view < 0.35 and self.opset < 10:
                name = self.node("Slice", name, starts=[1], ends=[4])
            elif view < 0.35:
                name = self.node("Slice", name, *(self.constant(np.int64([n])) for n in (1, 4)))
        self.graph.output.extend(map(helper.make_empty_tensor_value_info, [name, *results]))


def declared(values, arrays, is_open):
    """Gives inputs or outputs the types of these arrays, and unless `is_open` their sizes."""
    for value, y in zip(values, arrays, strict=True):
        shape = [None] * y.ndim if is_open else y.shape
        value.type.CopyFrom(helper.make_tensor_type_proto(code_of(DType.of(y)), shape))


def joined(models):
    """Models of one opset, side by side."""
    whole = onnx.ModelProto()
    whole.CopyFrom(models[0])
    for model in models[1:]:
        whole.graph.MergeFrom(model.graph)
    return whole
