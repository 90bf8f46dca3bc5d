"""The types of what a node gives in onnxruntime.

In order of trust, they come from ONNX's inference, from onnxruntime's, which knows its own ops,
from trial runs, and from what the model declares.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import onnx
from onnx import helper

from eqsat._core.index.sizes import UndecidedError, is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, TensorType, convert
from eqsat._core.ir.foreign import OnnxruntimeError, Session
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.support.errors import NotModelledError
from eqsat._onnx.foreign import traits
from eqsat._onnx.foreign.models import Submodel, submodel
from eqsat._onnx.foreign.values import Guess, Internal, Result, internal, with_makers_of_internals
from eqsat._onnx.inference import Inference, PartialType, TypeOf
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin, dtype_of, is_constant, reads_inputs
from eqsat._onnx.structure import label, op_name, subgraphs


def results_of(model: Model, inference: Inference, origin: Origin) -> list[Result]:
    node, operands = origin.proto, origin.operands.values()
    kept = {x: own for x in operands if (own := internal(x))}
    is_standard = inference.schema(node) is not None
    if is_standard:
        found = inference.of(origin, {x: own.known for x, own in kept.items()})
    else:
        found = inference.by(partial(_by_onnxruntime, model, origin), operands)
    if traits.is_inferred_wrongly(node):
        found = list(map(_without_sizes, found))
    is_proven = is_standard and not kept and not any(subgraphs(node))
    cause = _cause_of_dynamic_shape(origin, list(kept.values()))
    results = [_result(node, each, is_proven, cause) for each in found]
    lacks_shape = [
        bool(name) and not each.complete and not _lacking_type(each.proto)
        for name, each in zip(node.output, found, strict=True)
    ]
    if cause or not any(lacks_shape):
        return results
    tried = _by_trial(model, origin)
    guesses = tried or [inference.declared(y).complete for y in node.output]
    for i, (result, guess) in enumerate(zip(results, guesses, strict=True)):
        if lacks_shape[i] and isinstance(result, Internal):
            # Of ONNX's own ops we know that no data decides this, so it needs no check.
            empty = guess if is_proven and tried else None
            results[i] = guessed(guess) or empty or result._replace(is_dynamic=not guess)
    return results


def guessed(likely: TensorType | None) -> Guess | None:
    """Nothing computes an empty tensor, so nothing would check that it is one."""
    return Guess(likely) if likely and likely.size != 0 else None


def _result(node: onnx.NodeProto, found: PartialType, is_proven: bool, cause: str) -> Result:
    if known := found.complete:
        if is_proven or guessed(known):
            return known if is_proven else Guess(known)
    elif kind := _lacking_type(found.proto):
        return Internal(found.proto, f"the {label(node)} gives {kind}", bool(cause))
    reason = cause or f"the shape that the {label(node)} gives is not known"
    return Internal(found.proto, reason, bool(cause))


def _lacking_type(known: onnx.TypeProto) -> str:
    """In words, if it is known to be none of ours."""
    if (kind := known.WhichOneof("value")) not in (None, "tensor_type"):
        return f"a value of the kind {kind.removesuffix('_type')}"
    try:
        dtype_of(code := known.tensor_type.elem_type or onnx.TensorProto.FLOAT)
    except NotModelledError:
        return f"a tensor of {onnx.TensorProto.DataType.Name(code).lower()}"
    return ""


def _without_sizes(found: PartialType) -> PartialType:
    if found.shape is None:
        return found
    unknown = (None,) * len(found.shape)
    proto = helper.make_tensor_type_proto(found.proto.tensor_type.elem_type, unknown)
    return PartialType(proto, unknown)


def _cause_of_dynamic_shape(origin: Origin, kept: Sequence[Internal]) -> str:
    """Why data may decide the shapes of its results, if it may."""
    node = origin.proto
    for own in kept:
        if own.is_dynamic:
            return own.reason
    for name in (node.input[i] for i in traits.shape_operands(node)):
        if reads_inputs(origin.operands[name]):
            return f"the values in {name!r} decide the shape that the {label(node)} gives"
    if traits.is_shaped_by_data(node):
        return f"data decides the shape that the {label(node)} gives"
    return ""


def _by_onnxruntime(model: Model, origin: Origin, type_of: TypeOf) -> list[onnx.TypeProto]:
    """A node that does not load is reported later, if it is still needed then."""
    node, found = origin.proto, {}
    with contextlib.suppress(OnnxruntimeError):
        alone = submodel(model, [origin], list(filter(None, node.output)), type_of)
        found = {y.name: _declared(y.type, y.shape) for y in _loaded(origin, alone).outputs}
    return [found.get(name, onnx.TypeProto()) for name in node.output]


def _declared(kind: str, shape: list[int | str | None]) -> onnx.TypeProto:
    """onnxruntime reports a scalar and a tensor of unknown rank alike."""
    if not (element := re.fullmatch(r"tensor\((\w+)\)", kind)):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(
        onnx.TensorProto.DataType.Value(element[1].upper()), shape or None
    )


def _loaded(origin: Origin, model: Submodel) -> Session:
    return Session(op_name(origin.proto), model.serialized, is_brief=True)


def _by_trial(model: Model, origin: Origin) -> list[TensorType | None] | None:
    """The types that runs on different data agree on, unless none of them succeeds."""
    node = origin.proto
    alone = submodel(model, with_makers_of_internals(origin), list(filter(None, node.output)))
    session, runs = _loaded(origin, alone), list[list[Array | None]]()
    for size in filter(is_open, (n for x in alone.operands for n in _sizes_in(x))):
        raise UndecidedError(size, message="only a run tells the shape that it gives")
    for integer in 1, 2, 0:  # A position may have to be 0, but a divisor must not.
        if integer or not runs:
            with contextlib.suppress(OnnxruntimeError):
                runs.append(session.run([_drawn(x, integer) for x in alone.operands]))
    if not runs:
        return None
    agreed = map(_common_type, zip(*runs, strict=True))
    return [next(agreed) if name else None for name in node.output]


def _sizes_in(x: Node) -> Iterator[int]:
    """Those of its shape and, if no input decides its values, those that do."""
    for node in [x] if reads_inputs(x) else upstream([x]):
        yield from (*node.shape, *(node.op.values if isinstance(node.op, ops.Sizes) else ()))


def _drawn(x: Node, integer: int) -> Array:
    if is_constant(x):
        return constant_value(x)
    values = np.random.default_rng(integer).uniform(integer - 1, 2, x.shape)
    return convert(np.asarray(values if x.dtype.is_float else np.full(x.shape, integer)), x.dtype)


def _common_type(arrays: Sequence[Array | None]) -> TensorType | None:
    types = {None if y is None else TensorType(DType.of(y), y.shape) for y in arrays}
    return types.pop() if len(types) == 1 else None
