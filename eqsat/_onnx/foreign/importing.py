"""Imports a model that is to run: as primitives where it can, and else as calls of onnxruntime."""

import itertools
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx
from onnx import helper

from eqsat._core.index.sizes import UndecidedError
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import DType, TensorType
from eqsat._core.ir.foreign import Session
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.support.errors import EqsatError, NotConstantError, NotModelledError
from eqsat._onnx.converting import Environment, Importer, lookup, naming
from eqsat._onnx.foreign import traits
from eqsat._onnx.foreign.calls import UncheckedError, after, with_calls
from eqsat._onnx.foreign.control_flow import types_of_control_flow
from eqsat._onnx.foreign.models import submodel
from eqsat._onnx.foreign.results import guessed, results_of
from eqsat._onnx.foreign.values import (
    Guess,
    Internal,
    Result,
    Value,
    internal,
    stand_in,
    value_of,
    with_makers_of_internals,
)
from eqsat._onnx.inference import Inference
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import (
    MAX_FOLDED_BYTES,
    Call,
    Origin,
    code_of,
    dense_array_of,
    is_constant,
)
from eqsat._onnx.shapes import Binding
from eqsat._onnx.structure import (
    defined_in,
    graphs_in,
    in_order,
    label,
    op_name,
    reads,
    rename,
)


class MixedImporter(Importer):
    def __init__(self, model: Model, maps_weights: bool, binds_inputs: bool = False) -> None:
        """With `binds_inputs`, an input that sets a shape is reported for the caller to bind."""
        super().__init__(model, maps_weights)
        self._binds_inputs, self._inference = binds_inputs, Inference(model)
        graphs = (graph for _, graph in graphs_in(model.proto.graph))
        self._definitions = Counter(name for graph in graphs for name in defined_in(graph))
        self._serials = itertools.count()
        self._unguessed: set[str] = set()  # The values whose shapes must not be guessed.

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], binding: Binding, known: Mapping[str, Node]
    ) -> Graph:
        self._inference.input_sizes = binding.sizes | {
            dim.dim_param: size
            for x in inputs
            for dim, size in zip(
                x.type.tensor_type.shape.dim, binding.shapes.get(x.name, ()), strict=False
            )
            if dim.dim_param not in ("", "?")
        }
        for sparse in self.model.proto.graph.sparse_initializer:
            self.values[sparse.values.name] = builder.constant(dense_array_of(sparse))
        self._unguessed.clear()
        while True:
            self._serials = itertools.count()
            try:
                return super().graph(inputs, binding, known)
            except UncheckedError as error:
                self._unguessed |= error.names

    def initializer(self, tensor: onnx.TensorProto) -> Node:
        try:
            return super().initializer(tensor)
        except NotModelledError as error:
            known = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            return stand_in(Value(tensor.name, Internal(known, str(error)), tensor))

    def _run(self, nodes: Sequence[onnx.NodeProto], scope: Environment, opset: int) -> None:
        origins = self._imported(nodes, scope)
        names = [y.name for y in self.model.proto.graph.output]
        outputs = [self._output(name, lookup(scope, name)) for name in dict.fromkeys(names)]
        if any(map(value_of, scope.values())):
            outputs = with_calls(self.model, origins, outputs, self._namer)
        scope.update(zip(dict.fromkeys(names), outputs, strict=True))

    def _output(self, name: str, x: Node) -> Node:
        """An output has to leave onnxruntime, so for that the model's word is taken."""
        if not ((value := value_of(x)) and isinstance(value.result, Internal)):
            return x
        guess = guessed(self._inference.declared(name).complete)
        if guess and isinstance(value.maker, Origin) and _may_be(value.result.known, guess.type):
            self._namer.replaced(x, declared := stand_in(replace(value, result=guess)))
            return declared
        raise EqsatError(
            f"the output {name!r} must be a tensor of numbers whose shape is known beforehand, "
            f"but {value.result.reason}; eqsat optimize -o OUT.onnx takes such a model"
        )

    def _imported(self, nodes: Sequence[onnx.NodeProto], scope: Environment) -> list[Origin]:
        """Puts their results into the scope. An `If` that is decided gives way to its branch."""
        origins, pending = [], list(reversed(nodes))
        while pending:
            with naming(node := pending.pop()):
                origin = Origin(node, {name: lookup(scope, name) for name in reads(node)})
                if (branch := self._taken_branch(origin, scope)) is not None:
                    pending += reversed(branch)
                    continue
                origins.append(origin)
                self._define(node, self._results(origin, scope), scope)
        return origins

    def _taken_branch(self, origin: Origin, scope: Environment) -> list[onnx.NodeProto] | None:
        """Its nodes, under names that nothing else in the model has."""
        node = origin.proto
        if op_name(node) != "If":
            return None
        try:
            taken = "then_branch" if (call := self._call(origin)).scalar(0) else "else_branch"
        except NotModelledError as error:
            self._raise_unless_foreign(error)
            return None
        if not isinstance(source := call.attribute(taken), onnx.GraphProto):
            raise EqsatError(f"it lacks the attribute {taken}")
        (branch := onnx.GraphProto()).CopyFrom(source)
        made = {name for inner in branch.node for name in inner.output}
        outputs = {y.name: name for y, name in zip(branch.output, node.output, strict=False)}
        shared = sorted(name for name in defined_in(branch) if name and self._definitions[name] > 1)
        new = {name: self._fresh(name) for name in shared}
        new |= {old: name for old, name in outputs.items() if name and old in made}
        self._read |= {name for old, name in new.items() if old in self._read}
        rename(branch, new)
        scope.update({tensor.name: self.initializer(tensor) for tensor in branch.initializer})
        pairs = zip(branch.output, node.output, strict=False)
        copies = [helper.make_node("Identity", [y.name], [x]) for y, x in pairs if x != y.name]
        return in_order(branch) + [copy for copy in copies if copy.output[0]]

    def _fresh(self, name: str) -> str:
        numbered = (f"{name}_{serial}" for serial in self._serials)
        return next(each for each in numbered if each not in self._definitions)

    def _call(self, origin: Origin) -> Call:
        operands = [origin.operands.get(name) for name in origin.proto.input]
        return Call(origin.proto, operands, self.model.opset)

    def _raise_unless_foreign(self, error: NotModelledError) -> None:
        """Our caller can do something about an open size, and perhaps about an input."""
        can_bind = self._binds_inputs and isinstance(error, NotConstantError)
        if can_bind or isinstance(error, UndecidedError):
            raise error

    def _results(self, origin: Origin, scope: Environment) -> Sequence[Node]:
        for own in filter(None, map(internal, origin.operands.values())):
            return self._foreign(origin, scope, own.reason)
        try:
            return self.results(origin.proto, scope, self.model.opset)
        except NotModelledError as error:
            self._raise_unless_foreign(error)
            return self._foreign(origin, scope, str(error))

    def _foreign(self, origin: Origin, scope: Environment, refusal: str) -> list[Node]:
        node = origin.proto
        for position in traits.shape_operands(node) if self._binds_inputs else ():
            try:
                self._call(origin).constant(position)
            except NotModelledError as error:
                self._raise_unless_foreign(error)
        with after(refusal):
            constants = self._folded(origin)
            if all(name in constants for name in node.output if name):
                return [constants.get(name) or builder.fill(0, DType.BOOL) for name in node.output]
            results = self._predicted(origin, scope)
        return [
            constants.get(name) or stand_in(Value(name, result, origin, refusal))
            for name, result in zip(node.output, results, strict=True)
        ]

    def _predicted(self, origin: Origin, scope: Environment) -> list[Result]:
        node, results = origin.proto, results_of(self.model, self._inference, origin)

        def imported(body: onnx.GraphProto, inputs: Sequence[Node]) -> list[Node]:
            own = {tensor.name: self.initializer(tensor) for tensor in body.initializer}
            own |= zip((x.name for x in body.input), inputs, strict=True)
            self._imported(in_order(body), inner := ChainMap(own, scope))
            return [lookup(inner, y.name) for y in body.output]

        if op_name(node) in ("If", "Loop"):
            types = types_of_control_flow(node.op_type, self._call(origin), imported)
            results = [guessed(x) or _unknown(node, y) for x, y in zip(types, results, strict=True)]
        return [
            _unknown(node, result) if name in self._unguessed else result
            for name, result in zip(node.output, results, strict=True)
        ]

    def _folded(self, origin: Origin) -> dict[str, Node]:
        """Its results as constants, if only constants decide them."""
        if not all(map(_may_be_constant, origin.operands.values())):
            return {}
        origins, names = with_makers_of_internals(origin), list(filter(None, origin.proto.output))
        operands = (x for each in origins for x in each.operands.values())
        if not all(map(_may_be_constant, operands)):
            return {}
        if any(traits.is_random(x.proto) or x.proto.op_type == "Loop" for x in origins):
            return {}  # A loop in a branch that is never taken need not end.
        serialized, too_large = submodel(self.model, origins, names)
        if too_large:
            return {}
        arrays = Session(op_name(origin.proto), serialized, is_brief=True).run([])
        return {
            name: builder.constant(array)
            for name, array in zip(names, arrays, strict=True)
            if array is not None and array.nbytes <= MAX_FOLDED_BYTES
        }


def _may_be(known: onnx.TypeProto, declared: TensorType) -> bool:
    is_tensor = known.WhichOneof("value") in (None, "tensor_type")
    return is_tensor and known.tensor_type.elem_type in (0, code_of(declared.dtype))


def _may_be_constant(x: Node) -> bool:
    return not own.is_dynamic if (own := internal(x)) else is_constant(x)


def _unknown(node: onnx.NodeProto, result: Result) -> Internal:
    """Whatever sizes the result was thought to have, they are not relied on."""
    known = onnx.TypeProto()
    if isinstance(result, Internal):
        known.CopyFrom(result.known)
    else:
        likely = result.type if isinstance(result, Guess) else result
        known.tensor_type.elem_type = code_of(likely.dtype)
    if known.HasField("tensor_type"):
        known.tensor_type.ClearField("shape")
    return Internal(known, f"data may decide the shape that the {label(node)} gives", True)
