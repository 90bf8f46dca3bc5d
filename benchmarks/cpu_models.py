"""Times MiniLM and the exported networks on eqsat and on onnxruntime, in turns, checked first.

    python benchmarks/cpu_models.py [NAME...]

A name is the start of a model's file name, or `minilm`.
"""

import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cpu_timing import (
    command_line,
    describe_machine,
    failure_status,
    in_turns,
    keep_freed_memory,
    onnxruntime_session,
    print_header,
    print_row,
    relative_error,
)
from graph_files import exported, manifest
from threadpoolctl import threadpool_info

import eqsat

MINILM = "Xenova/all-MiniLM-L6-v2"
# The numerics contract's, for a whole network.
FLOAT32_TOLERANCE, FLOAT16_TOLERANCE = 1e-4, 2e-2


def minilm(batch: int, tokens: int) -> tuple[Path, dict[str, Any]]:
    """Its file, and an entry like those of the networks' manifest."""
    from huggingface_hub import hf_hub_download

    ranges = {"input_ids": [1000, 30000], "attention_mask": [1, 1], "token_type_ids": [0, 0]}
    return Path(hf_hub_download(MINILM, "onnx/model.onnx")), {
        "dims": {"batch_size": batch, "sequence_length": tokens},
        "input_shapes": dict.fromkeys(ranges, (batch, tokens)),
        "int_ranges_inclusive": ranges,
    }


def draw_inputs(model: onnx.ModelProto, entry: dict[str, Any]) -> dict[str, np.ndarray]:
    random, ranges, inputs = np.random.default_rng(0), entry["int_ranges_inclusive"], {}
    types = {x.name: x.type.tensor_type.elem_type for x in model.graph.input}
    for name, shape in entry["input_shapes"].items():
        if name in ranges:
            x = random.integers(*ranges[name], shape, endpoint=True)
        else:
            x = random.standard_normal(shape)
        inputs[name] = x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]))
    return inputs


def compare(
    name: str, path: Path, entry: dict[str, Any], backend: str, seconds: float
) -> float | None:
    """Prints a row, and returns eqsat's speed-up, unless it is wrong or fails."""
    model = onnx.load(path)
    inputs = draw_inputs(model, entry)
    theirs = partial(onnxruntime_session(model).run, None, inputs)
    expected = theirs()
    try:
        program = eqsat.compile(path, backend=backend, dims=entry["dims"])
        ours = partial(program, *(inputs[x] for x in program.input_names))
        error = relative_error(ours(), (y.astype(np.float64) for y in expected))
    except Exception as failure:
        print_row(name, "", failure_status(failure), "", "", "")
        return None
    half = any(x.data_type == onnx.TensorProto.FLOAT16 for x in model.graph.initializer)
    if error > (FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE):
        print_row(name, "", "wrong", "", program.kernels, f"{error:.0e}")
        return None
    times = in_turns({"onnxruntime": theirs, "eqsat": ours}, rounds=5, seconds=seconds)
    speedup = times["onnxruntime"] / times["eqsat"]
    cells = (f"{us:,.0f}" for us in times.values())
    print_row(name, *cells, f"{speedup:.2f}x", program.kernels, f"{error:.0e}")
    return speedup


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*")
    given = parser.parse_intermixed_args()
    folder, prefixes = exported("models"), tuple(given.names or [""])
    entries = {e["file"]: e for e in manifest()}
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in ["minilm", *entries]):
            parser.error(f"no model's name starts with {prefix!r}")
    keep_freed_memory()
    print(f"{describe_machine()}; the {given.backend} back end")
    print_header(["Model", "onnxruntime, µs", "eqsat, µs", "Speed-up", "Kernels", "Error"])
    headline = []
    if "minilm".startswith(prefixes):
        batch, tokens = (2, 16) if given.small else (8, 128)
        name = f"MiniLM, {batch} x {tokens} tokens"
        headline.append(compare(name, *minilm(batch, tokens), given.backend, seconds=0.6))
    networks = [
        compare(Path(file).stem, folder / file, entry, given.backend, seconds=0.05)
        for file, entry in entries.items()
        if file.startswith(prefixes)
    ]
    print()
    if timed := list(filter(None, networks)):
        mean = statistics.geometric_mean(timed)
        print(f"Geometric mean of {len(timed)} networks, without MiniLM: {mean:.2f}x.")
    # Last, since eqsat may load a BLAS of its own choice. OPENBLAS_CORETYPE picks the kernel.
    for blas in (pool for pool in threadpool_info() if pool["user_api"] == "blas"):
        print(
            f"BLAS: {blas['internal_api']} {blas['version']} ({Path(blas['filepath']).parent.name})"
            f", kernel {blas.get('architecture')}, {blas['num_threads']} threads."
        )
    if faults := (headline + networks).count(None):
        sys.exit(f"error: eqsat is wrong or fails on {faults} of the models")


if __name__ == "__main__":
    main()
