"""Turns the nodes of an ONNX model into primitives, each by its converter or its definition."""

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import TypeAlias

import onnx

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import UndecidedError
from eqsat._core.ir import builder, ops
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.names import Namer, Origin
from eqsat._core.ir.shape_arithmetic import as_sizes
from eqsat._core.support.errors import EqsatError, NotModelledError, ShapeError, one_line
from eqsat._onnx.model import Model
from eqsat._onnx.ops import (  # noqa: F401 (they fill CONVERTERS)
    elementwise,
    indexing,
    movement,
    quantization,
    reductions,
    resize,
    windows,
)
from eqsat._onnx.ops.call import (
    CONVERTERS,
    Call,
    Converter,
    array_of,
    dtype_of,
    folded,
    is_constant,
)
from eqsat._onnx.ops.custom import decomposed_user_op
from eqsat._onnx.ops.functions import FunctionBody, body_of, has_body
from eqsat._onnx.shapes import Binding
from eqsat._onnx.structure import MAX_RANK, STANDARD_DOMAINS, graphs_in, in_order, label, op_name

OLDEST_OPSET = 7  # Before it, ops broadcast by rules of their own.
SMALL = 4096  # Arithmetic on constants of so few elements, as on shapes, is done at once.

Environment: TypeAlias = MutableMapping[str, Node]


class Importer:
    def __init__(self, model: Model, maps_weights: bool) -> None:
        self.model, self._maps_weights = model, maps_weights
        self.values: Environment = {}
        self._namer = Namer()
        graphs = [graph for _, graph in graphs_in(model.proto.graph)]
        self._read = {name for graph in graphs for node in graph.node for name in node.input}
        self._read |= {y.name for graph in graphs for y in graph.output}
        self._weights: dict[str, Node] = {}
        self._small: dict[Hashable, Node] = {}
        if model.opset > (newest := onnx.defs.onnx_opset_version()):
            raise EqsatError(
                f"the model's opset is {model.opset}; export it with {newest} or older"
            )

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], binding: Binding, known: Mapping[str, Node]
    ) -> Graph:
        source, values = self.model.proto.graph, self.values
        self._weights = self._weights or {x.name: self.initializer(x) for x in source.initializer}
        values.update(self._weights)
        values.update(known)
        values.update({value.name: self.input(value, binding) for value in inputs})
        self._namer = Namer()
        for name in (*(value.name for value in inputs), *self._weights):
            self._namer.given(values[name], _text(name))
        self._run(self.model.nodes, values, self.model.opset)
        for value in source.output:
            made, code = lookup(values, value.name), value.type.tensor_type.elem_type
            if code and not isinstance(made.op, ops.Opaque) and dtype_of(code) is not made.dtype:
                raise EqsatError(
                    f"the output {value.name!r} is declared {dtype_of(code)} but is {made.dtype}"
                )
        names = tuple(value.name for value in source.output)
        given, outputs = (tuple(values[v.name] for v in each) for each in (inputs, source.output))
        return Graph.named(given, outputs, names, self._namer)

    def initializer(self, tensor: onnx.TensorProto) -> Node:
        raw = None
        if external := self.model.external.get(tensor.name):
            raw = external.mapped() if self._maps_weights else external.read()
        return within_rank(tensor.name, builder.constant(array_of(tensor, raw)))

    def input(self, value: onnx.ValueInfoProto, binding: Binding) -> Node:
        if value.name not in binding.shapes:
            raise NotModelledError(f"the input {value.name!r} is not a tensor")
        dtype = dtype_of(value.type.tensor_type.elem_type)
        return within_rank(
            value.name, builder.placeholder(value.name, dtype, binding.shapes[value.name])
        )

    def results(self, node: onnx.NodeProto, scope: Environment, opset: int) -> Sequence[Node]:
        call = Call(node, [lookup(scope, name) if name else None for name in node.input], opset)
        if definition := self.model.user_op(node):
            (made,) = _converted(partial(decomposed_user_op, definition), call)
            return [self._settled(made) if call.is_known(SMALL) else made]
        _require_valid(node, opset)
        if node.op_type == "If":
            return self._inlined(*taken_branch(call, scope), opset)
        if node.op_type not in CONVERTERS:
            return self._by_definition(body_of(node, call))
        results = _converted(CONVERTERS[node.op_type], call)
        if call.unread:
            raise NotModelledError(f"the attribute {min(call.unread)} is not supported")
        missing = set(node.output[len(results) :]) - {""}
        # To other ops, such as a batch norm, asking for more outputs means training.
        if missing & self._read if node.op_type == "Dropout" else missing:
            raise NotModelledError(f"only the first {len(results)} of its outputs are supported")
        return [self._settled(result) for result in results] if call.is_known(SMALL) else results

    def _by_definition(self, body: FunctionBody) -> list[Node]:
        """A runtime's own kernel may take operands that the definition does not."""
        try:
            return self._inlined(body.nodes, body.outputs, body.inputs, body.opset)
        except UndecidedError:
            raise
        except ShapeError as error:
            raise NotModelledError(f"ONNX's definition fails on its operands: {error}") from None

    def _settled(self, node: Node) -> Node:
        """A small constant as plain data, and one node for all that are equal."""
        if not at_least(SMALL, node.type.size):
            return node
        data = folded(node)
        if not is_constant(data):
            with contextlib.suppress(UndecidedError):  # It stays a computation on sizes.
                data = as_sizes(data)
        if isinstance(data.op, ops.Constant):
            return self._small.setdefault((data.type, data.op.value.tobytes()), data)
        return self._small.setdefault(data.op, data) if isinstance(data.op, ops.Sizes) else data

    def _inlined(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        scope: Environment,
        opset: int,
    ) -> list[Node]:
        for node in nodes:
            scope.update(zip(node.output, Importer.results(self, node, scope, opset), strict=False))
        return [lookup(scope, name) for name in outputs]

    def _run(self, nodes: Sequence[onnx.NodeProto], scope: Environment, opset: int) -> None:
        for node in nodes:
            with naming(node):
                self._define(node, self.results(node, scope, opset), scope)

    def _define(self, node: onnx.NodeProto, results: Sequence[Node], scope: Environment) -> None:
        """Puts a node's results into the scope, and notes what the model calls them."""
        for name in filter(None, node.input):  # A weight may be sparse, or belong to a branch.
            self._namer.given(scope[name], _text(name))
        own = node.name or next(iter(node.output), "")
        self._namer.made(results, Origin(_text(own), _text(op_name(node))))
        for name, result in zip(node.output, results, strict=False):
            scope[name] = within_rank(name, result)
            self._namer.called(result, _text(name))
            self._namer.derived(_text(name), [_text(x) for x in node.input if x])


@contextlib.contextmanager
def naming(node: onnx.NodeProto) -> Iterator[None]:
    """An error says at which node it arose."""
    try:
        yield
    except UndecidedError as error:
        error.args = (f"{label(node)}: {one_line(error)}",)
        raise
    except (EqsatError, onnx.checker.ValidationError) as error:
        raise EqsatError(f"{label(node)}: {one_line(error)}") from error


def _text(name: str | bytes) -> str:
    """protobuf gives the bytes of a name that is not UTF-8."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _converted(converter: Converter, call: Call) -> Sequence[Node]:
    try:
        made = converter(call)
        return [made] if isinstance(made, Node) else made
    except ShapeError as error:
        if isinstance(error, UndecidedError) or not call.open_sizes:
            raise
        # Sizes that differ in form may still be equal at a call.
        raise UndecidedError(call.open_sizes[0], message=str(error)) from None


def taken_branch(
    call: Call, scope: Environment
) -> tuple[list[onnx.NodeProto], list[str], Environment]:
    """The nodes, the outputs and the scope of an `If` whose condition is known."""
    branch = call.attribute("then_branch" if call.scalar(0) else "else_branch")
    own = {t.name: builder.constant(array_of(t)) for t in branch.initializer}
    return in_order(branch), [y.name for y in branch.output], ChainMap(own, scope)


def is_supported(node: onnx.NodeProto, opset: int) -> bool:
    return node.domain in STANDARD_DOMAINS and (
        node.op_type in (*CONVERTERS, "If") or has_body(node.op_type, opset)
    )


def require_well_formed(node: onnx.NodeProto, opset: int) -> None:
    """That its inputs, outputs and attributes are those of its op."""
    if node.op_type == "GroupNormalization":  # The checker refuses version 18, which runtimes run.
        opset = max(opset, 21)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = dict.fromkeys(STANDARD_DOMAINS, opset)
    node.domain = ""
    onnx.checker.check_node(node, context)


def _require_valid(node: onnx.NodeProto, opset: int) -> None:
    if not is_supported(node, opset):
        raise NotModelledError(f"eqsat does not model the op {op_name(node)!r}")
    if not onnx.defs.has(node.op_type, opset):  # onnxruntime had some ops before ONNX did.
        raise NotModelledError(f"ONNX has no such op at opset {opset}; export with a later one")
    if node.op_type != "If":
        require_well_formed(node, opset)
    if (
        opset < OLDEST_OPSET
        and onnx.defs.get_schema(node.op_type, OLDEST_OPSET).since_version > opset
    ):
        raise NotModelledError(f"its version is too old; export with opset {OLDEST_OPSET} or later")


def within_rank(name: str, node: Node) -> Node:
    if node.rank > MAX_RANK:
        raise EqsatError(f"the tensor {name!r} has rank {node.rank}, and the limit is {MAX_RANK}")
    return node


def lookup(scope: Environment, name: str) -> Node:
    if name not in scope:
        raise EqsatError(f"no input or node defines the tensor {name!r}")
    return scope[name]
