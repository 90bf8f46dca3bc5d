"""The types of the results of an `If` or a `Loop`, from an import of its bodies.

ONNX's inference folds no arithmetic on shapes, and forgets the shapes that a loop carries.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx

from eqsat._core.index.sizes import UndecidedError
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import DType, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import EqsatError, NotConstantError
from eqsat._onnx.foreign.values import Internal, Value, internal, stand_in
from eqsat._onnx.ops.call import Call, is_constant, reads_inputs

# The outputs of a body, for the values of its inputs.
ImportBody: TypeAlias = Callable[[onnx.GraphProto, Sequence[Node]], list[Node]]
Types: TypeAlias = list[TensorType | None]


def types_of_control_flow(op_type: str, call: Call, imported: ImportBody) -> Types:
    """None stands for a type that may differ from run to run."""
    try:
        found = _of_branches(call, imported) if op_type == "If" else _of_loop(call, imported)
    except UndecidedError as error:  # What a body requires need not hold where it does not run.
        raise UndecidedError(error.size, message=str(error)) from None
    return (found + [None] * call.output_count)[: call.output_count]


def _outputs(imported: ImportBody, body: object, inputs: Sequence[Node]) -> list[Node] | None:
    """None if it cannot run on values of these shapes."""
    if not isinstance(body, onnx.GraphProto) or len(body.input) != len(inputs):
        return None
    try:
        return imported(body, inputs)
    except EqsatError as error:
        if isinstance(error, UndecidedError) or isinstance(error.__cause__, NotConstantError):
            raise
        return None


def _type(x: Node) -> TensorType | None:
    return None if internal(x) else x.type


def _of_branches(call: Call, imported: ImportBody) -> Types:
    """A branch that fails at these shapes is one that the model does not take at them."""
    bodies = (_outputs(imported, call.attribute(f"{x}_branch"), ()) for x in ("then", "else"))
    options = zip(*(map(_type, outputs) for outputs in bodies if outputs), strict=False)
    return [types[0] if len(set(types)) == 1 else None for types in options]


def _of_loop(call: Call, imported: ImportBody) -> Types:
    """A carried value keeps its type if the body gives that type back."""
    body = call.attribute("body")
    if not isinstance(body, onnx.GraphProto) or len(body.input) < 2:
        return []
    count_shape, flag_shape = ((1,) * len(x.type.tensor_type.shape.dim) for x in body.input[:2])
    leading = [_any(TensorType(DType.I64, count_shape)), builder.fill(1, DType.BOOL, flag_shape)]
    carried = [_type(call[i]) for i in range(2, len(body.input))]
    while True:
        outputs = _outputs(imported, body, [*leading, *map(_any, carried)])
        if not outputs or len(outputs) <= len(carried):
            return []
        pairs = zip(carried, map(_type, outputs[1:]), strict=False)
        if (kept := [old if old == new else None for old, new in pairs]) == carried:
            break
        carried = kept
    trips = _trip_count(call, outputs[0])
    rows = map(_type, outputs[1 + len(carried) :])
    return carried + [
        TensorType(row.dtype, (trips, *row.shape)) if row and trips else None for row in rows
    ]


def _any(of: TensorType | None) -> Node:
    changing = Internal(onnx.TypeProto(), "a loop changes its shape", is_dynamic=True)
    return stand_in(Value("", of or changing, None))


def _trip_count(call: Call, goes_on: Node) -> int | None:
    """If it is known: no condition may end the loop early."""
    most, conditions = call.optional(0), filter(None, (call.optional(1), goes_on))
    if not most or reads_inputs(most):
        return None
    never_stops = all(is_constant(x) and constant_value(x).all() for x in conditions)
    return max(call.scalar(0), 0) if never_stops else None
