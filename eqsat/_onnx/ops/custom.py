"""Nodes of a custom domain, for which a rules file defines an op."""

from typing import cast

from eqsat._core.ir import builder, ops
from eqsat._core.ir.definitions import Definition, as_attribute
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._onnx.ops.call import Call


def as_user_op(definition: Definition, call: Call) -> Node:
    """The op, whole, on the node's operands, which are broadcast as in NumPy."""
    wanted, where = definition.operand_names, f"at {definition.place}"
    if len(call.operands) != len(wanted) or call.output_count != 1:
        raise EqsatError(
            f"it has {len(call.operands)} inputs and {call.output_count} outputs, but the op "
            f"{where} takes {len(wanted)} ({', '.join(wanted)}) and gives 1"
        )
    if unknown := call.unread - definition.defaults.keys():
        raise EqsatError(
            f"the op {where} has no attribute {min(unknown)!r}; give it a parameter of that name"
        )
    numbers = []
    for name, default in definition.defaults.items():
        value = call.attribute(name) if name in call.unread else default
        if value is None:
            raise EqsatError(f"it lacks the attribute {name!r}, which has no default {where}")
        if not isinstance(value, int | float):
            raise EqsatError(f"the op {where} takes a number as its attribute {name!r}")
        numbers.append(as_attribute(value, *(x.dtype for x in call.operands)))
    shape = ops.broadcast_shape(*(x.shape for x in call.operands))
    op, operands = ops.Composite(definition, (), tuple(numbers)), call.operands
    wide = tuple(builder.broadcast(x, shape) for x in operands)
    return Node(op, wide, op.infer(*(x.type for x in wide)))


def decomposed_user_op(definition: Definition, call: Call) -> Node:
    whole = as_user_op(definition, call)
    return definition.decomposed(cast(ops.Composite, whole.op), *whole.operands)
