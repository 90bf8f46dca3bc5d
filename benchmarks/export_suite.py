"""Exports the suite with PyTorch, at its full and small sizes. The files hold no weights.

python benchmarks/export_suite.py [GRAPH_OR_GROUP...]
"""

import logging
import sys

import onnx
import torch
from cpu_suite import DTYPES
from graph_files import GRAPHS
from namespaces import torch_namespace
from workloads import Workload, select_workloads

# At each export it would list the ops of torchvision that it lacks.
logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)


class AsModule(torch.nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.fn, self.spelling = workload.fn, torch_namespace()

    def forward(self, *xs: torch.Tensor) -> object:
        return self.fn(self.spelling, *xs)


def without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes stack traces, which are most of a file and differ between machines."""
    graph = model.graph
    values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
    for part in model, graph, *graph.node, *values:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.checker.check_model(model, full_check=True)
    return model


def export(workload: Workload, small: bool) -> onnx.ModelProto:
    inputs = tuple(torch.empty(shape, dtype=DTYPES[d]) for d, shape in workload.specs(small))
    names = [f"x{i}" for i in range(len(inputs))]
    program = torch.onnx.export(
        AsModule(workload).eval(), inputs, input_names=names, opset_version=22, verbose=False
    )
    return without_notes(program.model_proto)


def main(names: list[str]) -> None:
    for workload in select_workloads(names):
        for size in "small", "full":
            (folder := GRAPHS / "suite" / size).mkdir(parents=True, exist_ok=True)
            onnx.save(export(workload, size == "small"), folder / f"{workload.name}.onnx")
        print(workload.name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
