"""Exports the networks with random weights, by both of PyTorch's exporters, with a manifest.

    python benchmarks/export_networks.py [NAME...]

A name is the start of a file's name: the network, the exporter with its opset, and whether the
dimensions are open.
"""

import io
import json
import re
import sys
import warnings
from typing import Any

import onnx
import torch
from export_suite import without_notes
from graph_files import GRAPHS
from networks import NETWORKS, VOCABULARY

EXPORTS = {
    "bert48": "legacy14_dynamic",
    "bert": "dynamo18_dynamic dynamo18_static dynamo18_static_fp16"
    " legacy13_static legacy14_dynamic",
    "convnext": "dynamo18_dynamic legacy13_static",
    "gpt2": "dynamo18_static dynamo20_dynamic legacy14_dynamic",
    "llama": "dynamo18_dynamic dynamo18_static dynamo18_static_fp16 dynamo23_static"
    " legacy14_dynamic",
    "llama_kv": "dynamo18_static legacy14_dynamic",
    "resnet": "dynamo18_dynamic legacy13_static",
    "shufflenet": "dynamo18_static legacy14_dynamic",
    "superres": "dynamo18_static legacy14_dynamic",
    "swin": "dynamo18_static legacy14_dynamic",
    "t5_encoder": "dynamo18_static legacy14_dynamic",
    "unet": "dynamo18_static dynamo21_static legacy14_dynamic",
    "vit": "dynamo18_static dynamo23_static legacy14_dynamic",
    "yolo": "dynamo18_static legacy14_dynamic",
}
DIMS = {"batch": 2, "height": 16, "past": 5, "seq": 12, "total": 17, "width": 24}
OTHER_DIMS = {"batch": 3, "height": 8, "past": 9, "seq": 7, "total": 16, "width": 12}
INT_RANGES = {"input_ids": [0, VOCABULARY - 1], "attention_mask": [0, 1], "token_type_ids": [0, 1]}


def manifest_entry(network: str, kind: str) -> dict[str, Any]:
    axes = NETWORKS[network][1]
    opened = [x for x in DIMS if "dynamic" in kind and any(x in own for own in axes.values())]
    return {
        "file": f"{network}_{kind}.onnx",
        "dims": {x: DIMS[x] for x in opened},
        "input_shapes": {name: [DIMS.get(x, x) for x in own] for name, own in axes.items()},
        "int_ranges_inclusive": {name: INT_RANGES[name] for name in axes if name in INT_RANGES},
    } | ({"other_dims": {x: OTHER_DIMS[x] for x in opened}} if opened else {})


@torch.no_grad()
def randomized(module: torch.nn.Module) -> torch.nn.Module:
    """A new network's biases and scales are 0 and 1, which exporters and optimizers fold away."""
    is_deep = sum(1 for _ in module.parameters()) > 200
    for name, weight in module.named_parameters():
        if weight.ndim < 2:
            weight += torch.randn_like(weight) / 10
        else:
            # At full strength, dozens of residual branches would amplify each rounding error.
            damping = 0.15 if is_deep and "output.dense" in name else 1
            weight.normal_(0, damping * weight[0].numel() ** -0.5)
    for name, statistic in module.named_buffers():
        if "running_" in name:
            statistic += torch.rand_like(statistic) / 2
    return module.eval()


def export(network: str, kind: str) -> onnx.ModelProto:
    torch.manual_seed(0)
    (build, axes), entry = NETWORKS[network], manifest_entry(network, kind)
    module = randomized(build()).to(torch.float16 if "fp16" in kind else torch.float32)
    inputs = tuple(
        torch.ones(shape, dtype=torch.int64) if name in INT_RANGES else torch.randn(shape)
        for name, shape in entry["input_shapes"].items()
    )
    outputs = len(results) if type(results := module(*inputs)) is tuple else 1
    exporter, opset = re.match(r"([a-z]+)(\d+)", kind).groups()
    options = {
        "input_names": list(axes),
        "output_names": [f"output_{i}" for i in range(outputs)],
        "opset_version": int(opset),
    }
    opened = [{i: x for i, x in enumerate(own) if x in entry["dims"]} for own in axes.values()]
    if exporter == "legacy":
        file, named = io.BytesIO(), dict(zip(axes, opened, strict=True))
        torch.onnx.export(module, inputs, file, dynamo=False, dynamic_axes=named, **options)
        return onnx.load_from_string(file.getvalue())
    shapes = (tuple(opened),) if entry["dims"] else None  # `forward` takes them as one tuple.
    program = torch.onnx.export(module, inputs, dynamic_shapes=shapes, verbose=False, **options)
    return without_notes(program.model_proto)


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")  # The tracer warns of each size that it takes as a constant.
    exports = [(network, kind) for network, kinds in EXPORTS.items() for kind in kinds.split()]
    entries = {each: manifest_entry(*each) for each in exports}
    for name in names:
        if not any(entry["file"].startswith(name) for entry in entries.values()):
            sys.exit(f"error: no network's file starts with {name!r}")
    (folder := GRAPHS / "models").mkdir(parents=True, exist_ok=True)
    for each, entry in entries.items():
        if entry["file"].startswith(tuple(names or [""])):
            onnx.save(export(*each), folder / entry["file"])
            print(entry["file"], flush=True)
    present = [entry for entry in entries.values() if (folder / entry["file"]).exists()]
    (folder / "manifest.json").write_text(json.dumps(present, indent=1))


if __name__ == "__main__":
    main(sys.argv[1:])
