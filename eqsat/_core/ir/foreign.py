"""The edge to onnxruntime, which runs the ops that eqsat does not model."""

import ctypes
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, TensorType
from eqsat._core.support.errors import EqsatError, one_line

# As ONNX numbers them.
_CODES = {
    DType.F32: 1,
    DType.U8: 2,
    DType.I8: 3,
    DType.U16: 4,
    DType.I16: 5,
    DType.I32: 6,
    DType.I64: 7,
    DType.BOOL: 9,
    DType.F16: 10,
    DType.F64: 11,
    DType.U32: 12,
    DType.U64: 13,
    DType.BF16: 16,
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
# A status code, or a place in its source with the signature of a function.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Error in execution: "
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[^(]*onnxruntime::[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? )?"
)


class OnnxruntimeError(EqsatError):
    """It cannot load a model, or cannot run it on some operands."""


class Session:
    """A loaded model. Threads may share it. One that `is_brief` is not worth optimising."""

    def __init__(self, name: str, model: bytes, threads: int = 1, is_brief: bool = False) -> None:
        import onnxruntime  # It is slow to import, and most models do not need it.

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        # Threads that spin after a call would take the cores from the kernel that follows it.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if is_brief:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        self._name = name
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:
            raise self._explained("load", error) from None
        self.outputs = self._session.get_outputs()
        self._input_names = [x.name for x in self._session.get_inputs()]
        self._output_names = [y.name for y in self.outputs]

    def run(self, operands: Sequence[Array]) -> list[Array | None]:
        """None stands for a result that is no tensor of a type that we have."""
        operands = [np.asarray(x, order="C") for x in operands]
        binding = self._binding(operands)
        for name in self._output_names:
            binding.bind_output(name)
        try:
            self._session.run_with_iobinding(binding)
        except Exception as error:  # Its errors share no base.
            raise self._explained("run", error) from None
        return list(map(_copied, binding.get_outputs()))

    def bound(self, operands: Sequence[Array], results: Sequence[Array]) -> Callable[[], None]:
        """A run on these contiguous arrays, in place. A result of another shape is an error."""
        binding = self._binding(operands)
        for name, y in zip(self._output_names, results, strict=True):
            binding.bind_output(name, *_described(y))
        # A product of empty matrices leaves its result as it finds it.
        cleared = results if any(x.size == 0 for x in operands) else ()

        def run() -> None:
            for y in cleared:
                y.fill(0)
            try:
                self._session.run_with_iobinding(binding)
            except Exception as error:  # It does not say plainly that a result did not fit.
                self._require_types(self.run(operands), map(_type_of, results))
                raise self._explained("run", error) from None

        return run

    def _require_types(self, results: Sequence[Array | None], types: Iterable[TensorType]) -> None:
        for name, got, planned in zip(self._output_names, results, types, strict=True):
            if (found := None if got is None else _type_of(got)) != planned:
                raise OnnxruntimeError(
                    f"{self._name!r} made {name!r} {found or 'of another type'}, but the plan is "
                    f"for {planned}; eqsat cannot run a model in which data decides that shape"
                )

    def _binding(self, operands: Sequence[Array]) -> Any:
        binding = self._session.io_binding()
        for name, x in zip(self._input_names, operands, strict=True):
            binding.bind_input(name, *_described(x))
        return binding

    def _explained(self, verb: str, error: Exception) -> OnnxruntimeError:
        detail = _NOISE.sub("", one_line(error))
        return OnnxruntimeError(f"onnxruntime cannot {verb} {self._name!r}: {detail}")


def _type_of(x: Array) -> TensorType:
    return TensorType(DType.of(x), x.shape)


def _described(x: Array) -> tuple[Any, ...]:
    """As raw memory, which is the only way to pass bfloat16."""
    return "cpu", 0, _CODES[DType.of(x)], x.shape, x.ctypes.data


def _copied(value: Any) -> Array | None:
    if not (value.has_value() and value.is_tensor() and value.element_type() in _DTYPES):
        return None
    array = np.empty(value.shape(), _DTYPES[value.element_type()].numpy)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def run_model(
    name: str, model: Array, operands: Sequence[Array], types: Sequence[TensorType]
) -> list[Array]:
    results = [np.empty(each.shape, each.dtype.numpy) for each in types]
    session_of(name, model, 1).bound([np.asarray(x, order="C") for x in operands], results)()
    return results


_sessions: dict[tuple[int, int], Session] = {}  # By the `id` of a model, and the threads.
_lock = threading.Lock()


def session_of(name: str, model: Array, threads: int) -> Session:
    """It lives as long as the model does, so plans for several sizes pack its weights once."""
    key = id(model), threads
    if (session := _sessions.get(key)) is None:
        with _lock:
            if (session := _sessions.get(key)) is None:
                session = _sessions[key] = Session(name, model.tobytes(), threads)
                weakref.finalize(model, _sessions.pop, key, None)
    return session


def _after_fork() -> None:
    """A child lacks the sessions' threads, for which it would wait for ever, even to end them."""
    global _lock
    _lock = threading.Lock()
    for session in _sessions.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
