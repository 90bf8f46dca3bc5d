"""The nodes and initializers of the model that is being written."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from eqsat._core.ir import builder, ops
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.dag import postorder
from eqsat._onnx.converting import SMALL
from eqsat._onnx.export.barriers import Imported
from eqsat._onnx.export.naming import name_nodes, telling_names
from eqsat._onnx.export.size_expressions import Apply, Expression
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin
from eqsat._onnx.structure import defined_in, graphs_in, reads, redirect


class OnnxBuilder:
    """Values get fresh names first, and in the end those that they had, where they still exist.

    Fresh names start with `prefix`, which no other graph of the model has, and are not in `taken`.
    """

    def __init__(self, model: Model, imported: Imported, prefix: str, taken: set[str]) -> None:
        self.opset, self._prefix = model.opset, prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Node | onnx.TensorProto] = {}  # None is worked out yet.
        self.barriers: set[str] = set()  # Their results, which are never merged.
        self._source, self._tensors = model.proto.graph, imported.tensors
        inner = (defined_in(graph) for depth, graph in graphs_in(self._source) if depth)
        self._inner = set[str]().union(*inner)
        self._taken = taken = taken | defined_in(self._source) | self._inner
        self._fresh = (name for i in itertools.count() if (name := f"{prefix}{i}") not in taken)
        self._known: dict[Hashable, str] = {}
        self._sizes: dict[Expression, str] = {}
        self._stands_for: dict[str, list[str]] = defaultdict(list)  # Values of the original.
        self._given = {
            *(x.name for x in self._source.input),
            *(y.name for y in self._source.output),
        }

    def node(
        self, op_type: str, inputs: Sequence[str], outputs: int = 1, **attributes: Any
    ) -> list[str]:
        names = list(itertools.islice(self._fresh, outputs))
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names

    def again(self, origin: Origin, inputs: Iterable[str]) -> list[str]:
        """A node of the original, on other values."""
        node = onnx.NodeProto()
        node.CopyFrom(origin.proto)
        redirect(node, dict(zip(origin.operands, inputs, strict=True)))
        node.output[:] = [name and next(self._fresh) for name in node.output]
        self.nodes.append(node)
        return list(node.output)

    def constant(self, value: Node) -> str:
        if value.op in self._tensors and isinstance(value.op, ops.Constant):
            return self.tensor(self._tensors[value.op])
        key: Hashable = value if value.operands else value.op
        if value.type.size <= SMALL:
            key = value.type, constant_value(value).tobytes()
        if key not in self._known:
            self._known[key] = next(self._fresh)
            self.constants[self._known[key]] = value
        return self._known[key]

    def integers(self, values: Iterable[int]) -> str:
        return self.constant(builder.constant(np.array(list(values), np.int64)))

    def size(self, expression: Expression) -> str:
        """A tensor whose shape it reads may not be written yet, so that has a name of its own."""
        if expression not in self._sizes:
            if isinstance(expression, Apply):
                op_type, inputs, attributes = expression
                (name,) = self.node(op_type, list(map(self.size, inputs)), **dict(attributes))
            elif isinstance(expression, Node):
                name = next(self._fresh)
            else:
                name = self.constant(builder.constant(np.array(expression, np.int64)))
            self._sizes[expression] = name
        return self._sizes[expression]

    def tensor(self, tensor: onnx.TensorProto) -> str:
        self.constants[tensor.name] = tensor
        return tensor.name

    def equals(self, name: str, original: str) -> None:
        """Notes that a written value is one of the original's."""
        self._stands_for[name].append(original)

    def finish(self, outputs: Sequence[Node], written: Mapping[Node, str]) -> None:
        """Keeps what the outputs need, operands first, and names it all."""
        sources = {name: written[x] for x, name in self._sizes.items() if isinstance(x, Node)}
        for node in self.nodes:
            if node.op_type == "Shape":
                redirect(node, sources)
        self._keep_needed([written[x] for x in outputs])
        shared = self._share_duplicates()
        results = [shared.get(written[x], written[x]) for x in outputs]
        named = self._output_names(results)
        alive = {*self._given, *self.constants, *(y for node in self.nodes for y in node.output)}
        stands_for = {name: old for name, old in self._stands_for.items() if name in alive}
        name_nodes(self.nodes, self._source, stands_for, self._prefix)
        taken = {*self.constants, *self._given, *self._inner}
        for name, originals in stands_for.items():
            free = (original for original in originals if original not in taken)
            if name not in named and name not in self._taken and (original := next(free, None)):
                named[name] = original
                taken.add(original)
        users = {name: name for name in self._taken} | named
        named |= telling_names(self.nodes, users, self._weights(), self._taken)
        for node in self.nodes:
            redirect(node, named)
            node.output[:] = [named.get(name, name) for name in node.output]
        self.constants = {named.get(name, name): value for name, value in self.constants.items()}

    def _weights(self) -> dict[str, str]:
        """For each constant that is worked out from weights, the name of the largest."""
        found = {}
        for name, value in self.constants.items():
            terms = upstream([value]) if isinstance(value, Node) else []
            if weights := [x for x in terms if x.op in self._tensors]:
                found[name] = self._tensors[max(weights, key=lambda x: x.type.size).op].name
        return found

    def _keep_needed(self, results: Sequence[str]) -> None:
        maker = {name: i for i, node in enumerate(self.nodes) for name in node.output}
        needs = list(map(reads, self.nodes))

        def makers(names: Iterable[str]) -> list[int]:
            return [maker[name] for name in names if name in maker]

        needed = sorted(postorder(makers(results), lambda i: makers(needs[i])))
        self.nodes = [self.nodes[i] for i in postorder(needed, lambda i: makers(needs[i]))]
        read = {*results, *(name for i in needed for name in needs[i])}
        self.constants = {name: value for name, value in self.constants.items() if name in read}

    def _share_duplicates(self) -> dict[str, str]:
        """Partitions may each have written the same view. It maps old names to new ones."""
        firsts, shared = dict[Hashable, onnx.NodeProto](), dict[str, str]()
        for node in self.nodes:
            redirect(node, shared)
            key: Hashable = len(firsts)
            if self.barriers.isdisjoint(node.output):
                settings = sorted(attribute.SerializeToString() for attribute in node.attribute)
                kind = node.domain, node.op_type
                key = kind, tuple(node.input), tuple(map(bool, node.output)), *settings
            if (first := firsts.setdefault(key, node)) is node:
                continue
            for name, same in zip(node.output, first.output, strict=True):
                shared[name] = same
                self._stands_for[same] += self._stands_for.pop(name, [])
        self.nodes = list(firsts.values())
        return shared

    def _output_names(self, results: Sequence[str]) -> dict[str, str]:
        named: dict[str, str] = {}
        outputs = (y.name for y in self._source.output)
        for result, output in dict.fromkeys(zip(results, outputs, strict=True)):
            if result != output and (result in named or result in self._given):
                (result,) = self.node("Identity", [result])
                self.equals(result, output)
            named[result] = output
        return named
