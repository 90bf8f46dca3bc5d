"""Quantises MiniLM to int8, and compares eqsat with onnxruntime on it, on one thread.

    pip install huggingface_hub threadpoolctl
    python benchmarks/int8_minilm.py

A time is the least CPU time of a call. An error is the root mean square of a difference, as a share
of that of the float32 model's output.
"""

import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cpu_models import draw_inputs, minilm
from cpu_timing import Call, describe_machine, keep_freed_memory, print_header, print_row
from onnxruntime.quantization import quantize_dynamic

import eqsat

SIZES = (1, 16), (1, 128), (8, 128)
TURNS = 30


def session_of(path: Path, optimises: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def cpu_ms(call: Call) -> float:
    start = time.process_time()
    call()
    return 1e3 * (time.process_time() - start)


def compare(quantised: Path, batch: int, tokens: int) -> None:
    original, entry = minilm(batch, tokens)
    inputs = draw_inputs(onnx.load(quantised), entry)
    program = eqsat.compile(quantised, "cpu", dims=entry["dims"], threads=1, time_limit=300)
    theirs = partial(session_of(quantised).run, None, inputs)
    ours = partial(program, *(inputs[name] for name in program.input_names))
    (exact,), (expected,), (got,) = session_of(original).run(None, inputs), theirs(), ours()
    (unoptimised,) = session_of(quantised, optimises=False).run(None, inputs)
    pairs = (got, expected), (unoptimised, expected), (got, exact), (expected, exact)
    errors = (f"{np.linalg.norm(a - b) / np.linalg.norm(exact):.1e}" for a, b in pairs)
    times = np.min([(cpu_ms(theirs), cpu_ms(ours)) for _ in range(TURNS)], axis=0)
    print_row(f"{batch} x {tokens}", *(f"{ms:.1f}" for ms in times), *errors)


def main() -> None:
    keep_freed_memory()
    logging.disable(logging.WARNING)  # The quantiser's advice.
    print(describe_machine())
    errors = ["eqsat from onnxruntime", "onnxruntime unoptimised from onnxruntime"]
    errors += ["eqsat from float32", "onnxruntime from float32"]
    print_header(["Tokens", "onnxruntime, ms", "eqsat, ms", *errors])
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(minilm(1, 1)[0], quantised := Path(folder, "int8.onnx"))
        for batch, tokens in SIZES:
            compare(quantised, batch, tokens)


if __name__ == "__main__":
    main()
