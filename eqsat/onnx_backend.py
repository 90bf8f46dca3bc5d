"""ONNX's standard backend interface: `prepare`, `run_model`, `run_node` and `supports_device`.

The device "CPU" is the cpu back end, and "CUDA" is cuda. Pass `backend=` for any other.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from eqsat._core.ir.dtypes import Array
from eqsat._core.support.errors import EqsatError
from eqsat._onnx.importer import graph_inputs, import_at
from eqsat._onnx.model import read_model
from eqsat._onnx.ops.call import dtype_of
from eqsat._program import Program
from eqsat._settings import settings_of
from eqsat._stored import cached_plan
from eqsat.runtime._backends import host_backend, resolve_backend
from eqsat.runtime.cuda.detection import gpu_name

__all__ = ["Backend", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    """Plans once for each set of shapes, and of values that set a shape or an axis."""

    def __init__(self, model: onnx.ModelProto, backend: str) -> None:
        self._model, self._backend = read_model(model), resolve_backend(backend)
        self._bound: set[str] = set()
        self._programs: dict[Hashable, Program] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        arrays = self._by_name(inputs)
        if (program := self._programs.get(self._key(arrays))) is None:
            graph = import_at(self._model, arrays, self._bound)
            plan = cached_plan(graph, settings_of(backend=self._backend))
            program = self._programs[self._key(arrays)] = Program(graph, plan, self._backend)
        outputs = program(*(arrays[name] for name in program.input_names))
        return base.namedtupledict("Outputs", program.output_names)(*outputs)

    def _key(self, arrays: Mapping[str, Array]) -> Hashable:
        return tuple((n, x.shape, n in self._bound and x.tobytes()) for n, x in arrays.items())

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        declared = {value.name: value.type for value in self._model.proto.graph.input}
        needed = [value.name for value in graph_inputs(self._model)]
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = needed if len(listed) == len(needed) else list(declared)
            inputs = dict(zip(names, listed, strict=True)) if len(listed) == len(names) else {}
        if not set(needed) <= inputs.keys() <= declared.keys():
            raise EqsatError(f"the model takes the inputs {needed}")
        for name in inputs:
            if not declared[name].HasField("tensor_type"):
                raise EqsatError(f"the input {name!r} is not a tensor")
            dtype_of(declared[name].tensor_type.elem_type)
        return {name: np.asarray(array) for name, array in inputs.items()}


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise EqsatError(f"there is no device {device!r} here; use CPU, or CUDA with a GPU")
        backend = options.get("backend") or (host_backend() if device == "CPU" else "cuda")
        return _Prepared(model, backend)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=False))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, filter(None, node.output)))
        opset = helper.make_opsetid(
            "", options.get("opset_version", onnx.defs.onnx_opset_version())
        )
        model = helper.make_model(
            helper.make_graph([node], "node", given, results), opset_imports=[opset]
        )
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device in ("CUDA", "CUDA:0") and bool(gpu_name()))


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device = Backend.supports_device
