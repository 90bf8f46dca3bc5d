"""The bodies of `If` and `Loop`, each as a model of its own.

Its inputs are its own and the values that it captures. What it requires of their sizes holds only
while it runs, so it has dimensions of its own too.
"""

from collections.abc import Sequence
from dataclasses import replace

import onnx
from onnx import helper

from eqsat._core.egraph.analysis import masked_in
from eqsat._core.index.sizes import is_open
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Node
from eqsat._onnx.export.barriers import Imported, import_around_barriers
from eqsat._onnx.export.checks import copy_fields
from eqsat._onnx.inference import partial_type
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin, code_of, is_data
from eqsat._onnx.structure import STANDARD_DOMAINS, defined_in, graphs_in, in_order, reads


def has_bodies(op: ops.Op) -> bool:
    if not (isinstance(op, ops.Opaque) and isinstance(op.origin, Origin)):
        return False
    return op.name in ("If", "Loop") and op.origin.proto.domain in STANDARD_DOMAINS


def is_plain(body: onnx.GraphProto) -> bool:
    """Whether it can be a model: no name in it hides another, and no input has a default."""
    own, *inner = (defined_in(graph) - {""} for _, graph in graphs_in(body))
    defaults = {x.name for x in body.input} & {tensor.name for tensor in body.initializer}
    return not (defaults or body.sparse_initializer or any(own & names for names in inner))


def import_body(
    body: onnx.GraphProto, origin: Origin, outer: Model, around: Imported, masked: set[Node]
) -> tuple[Model, Imported]:
    """A loop carries values that may change their shapes.

    Each is taken to keep its first shape. Where the body does not give that back, the size is
    opened and the body imported again, until the shapes hold for every iteration.
    """
    types, holder = _Types(around), helper.make_node("If", [], [], body=body)
    captured = {name: origin.operands[name] for name in reads(holder)}
    known = {name: x for name, x in captured.items() if _is_at_hand(x, around, outer)}
    given = [helper.make_value_info(name, types.of(x)) for name, x in captured.items()]
    counters = [
        helper.make_value_info(x.name, partial_type(x.type, {}).proto) for x in body.input[:2]
    ]
    carried = [
        helper.make_value_info(x.name, types.of(origin.operands[first]))
        for x, first in zip(body.input[2:], origin.proto.input[2:], strict=False)
    ]
    is_masked = not masked.isdisjoint(origin.operands.values())
    while True:
        model = _as_model(body, [*counters, *carried, *given], outer)
        imported = import_around_barriers(model, {}, {}, known, is_masked)
        before, after = imported.graph.inputs[len(counters) :], imported.graph.outputs[1:]
        triples = zip(carried, before, after, strict=False)
        if carried and not is_masked and not masked_in(imported.graph).isdisjoint(after):
            is_masked = True
        elif not any([_loosen(value, x, y, imported) for value, x, y in triples]):  # noqa: C419
            stubs = {x.op: onnx.TensorProto(name=name) for name, x in known.items()}
            return model, replace(imported, tensors=imported.tensors | stubs)


def _is_at_hand(x: Node, around: Imported, outer: Model) -> bool:
    """What is folded in a body is stored there, so weights from other files stay inputs."""
    tensor = around.tensors.get(x.op)
    return is_data(x) and not (tensor and tensor.name in outer.external)


def _loosen(value: onnx.ValueInfoProto, before: Node, after: Node, imported: Imported) -> bool:
    """Forgets what an iteration changes of a carried value's shape, and says if there was any."""
    if not value.type.tensor_type.HasField("shape"):
        return False
    if {before, after} & imported.unknown.keys() or before.rank != after.rank:
        value.type.tensor_type.ClearField("shape")
        return True
    axes = zip(value.type.tensor_type.shape.dim, before.shape, after.shape, strict=True)
    changed = [dim for dim, old, new in axes if old != new and dim.WhichOneof("value")]
    for dim in changed:
        dim.Clear()
    return bool(changed)


def _as_model(body: onnx.GraphProto, inputs: Sequence[onnx.ValueInfoProto], outer: Model) -> Model:
    proto = onnx.ModelProto(ir_version=max(outer.proto.ir_version, 4))
    proto.opset_import.extend(outer.proto.opset_import)
    copy_fields(body, proto.graph, but={"input"})
    proto.graph.input.extend(inputs)
    return Model(proto, in_order(proto.graph), {}, {}, outer.composites)


class _Types:
    """The types of values of the outer graph, with a name for each distinct open size."""

    def __init__(self, around: Imported) -> None:
        self._unknown, self._names = around.unknown, dict[int, str]()

    def of(self, x: Node) -> onnx.TypeProto:
        if x in self._unknown:
            return self._unknown[x]
        for size in filter(is_open, x.shape):
            self._names.setdefault(size, f"outer size {len(self._names)}")
        shape = [self._names.get(size, size) for size in x.shape]
        return helper.make_tensor_type_proto(code_of(x.dtype), shape)
