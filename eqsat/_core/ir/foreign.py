"""Runs in onnxruntime the ops that eqsat does not model."""

import weakref
from collections.abc import Sequence
from typing import Any

from eqsat._core.ir.dtypes import Array, TensorType
from eqsat._core.support.errors import EqsatError

_sessions: dict[int, Any] = {}  # By the `id` of a model, for as long as that lives.


def run_model(
    name: str, model: Array, operands: Sequence[Array], types: Sequence[TensorType]
) -> list[Array]:
    session = _session(model)
    feeds = {x.name: array for x, array in zip(session.get_inputs(), operands, strict=True)}
    results: list[Array] = session.run(None, feeds)
    for got, want in zip(results, types, strict=True):
        if (got.dtype, got.shape) != (want.dtype.numpy, want.shape):
            raise EqsatError(f"{name} gave {got.dtype}{list(got.shape)}, and not {want}")
    return results


def _session(model: Array) -> Any:
    if id(model) not in _sessions:
        import onnxruntime

        _sessions[id(model)] = onnxruntime.InferenceSession(model.tobytes())
        weakref.finalize(model, _sessions.pop, id(model))
    return _sessions[id(model)]
