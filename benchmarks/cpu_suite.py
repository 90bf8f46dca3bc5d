"""The suite's graphs as the CPU benchmarks run them: each with its ONNX model and its inputs."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch
from graph_files import suite_file
from onnx import TensorProto, numpy_helper
from workloads import Workload

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
HALVES = TensorProto.FLOAT16, TensorProto.BFLOAT16
BLOCK = 1_000_003  # A prime, so that no row or tile lines up with it.


def load_graph(
    workload: Workload, types: str, small: bool
) -> tuple[onnx.ModelProto, list[torch.Tensor]]:
    model = onnx.load(suite_file(workload.name, small))
    if types == "f32":
        widen(model.graph)
    torch.manual_seed(0)
    specs = workload.specs(small)
    return model, [draw(shape, DTYPES[d if types == "given" else types]) for d, shape in specs]


def widen(graph: onnx.GraphProto) -> None:
    """Turns every 16-bit type to float32, in place."""
    for value in *graph.input, *graph.output, *graph.value_info:
        if value.type.tensor_type.elem_type in HALVES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        if tensor.data_type in HALVES:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in (a for node in graph.node for a in node.attribute):
        if attribute.name in ("to", "stash_type") and attribute.i in HALVES:
            attribute.i = TensorProto.FLOAT


def draw(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """One normal block, repeated at random scales: far quicker than drawing every element."""
    size = math.prod(shape)
    block, scales = torch.randn(min(size, BLOCK)), torch.rand(math.ceil(size / BLOCK)) + 0.5
    return torch.outer(scales.to(dtype), block.to(dtype)).resize_(shape)


def as_numpy(x: torch.Tensor) -> np.ndarray:
    """With no copy."""
    if x.dtype is torch.bfloat16:
        return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return x.numpy()


def as_torch(y: Any) -> torch.Tensor:
    """With no copy."""
    if isinstance(y, np.ndarray) and y.dtype == ml_dtypes.bfloat16:
        return torch.from_dlpack(y.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(y)
