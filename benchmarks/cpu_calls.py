"""The cost of a call: of a tiny plan against one PyTorch op, and with every core already busy.

python benchmarks/cpu_calls.py [GRAPH_OR_GROUP...]
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import onnx.parser
import torch
from cpu_suite import as_numpy, load_graph
from cpu_timing import (
    CORES,
    Call,
    command_line,
    describe_machine,
    in_turns,
    keep_freed_memory,
    print_header,
    print_row,
    sample_us,
    wait_until_idle,
)
from workloads import select_workloads

import eqsat

HEADER = '<ir_version: 10, opset_import: ["": 22]>'
ADD = "add (float[4, 16] a, float[4, 16] b) => (float[4, 16] y) { y = Add(a, b) }"
FEED_FORWARD = """
    feed_forward (float[256, 384] x, float[384, 1536] up, float[1536, 384] down)
        => (float[256, 384] y) {
        wide = MatMul(x, up)
        active = Relu(wide)
        narrow = MatMul(active, down)
        residual = Add(narrow, x)
        y = Softmax(residual)
    }"""

# The alarm ends it even if this process is killed. The line that it prints says that it has begun.
BUSY_LOOP = "import signal\nsignal.alarm(60)\nprint(flush=True)\nwhile True: pass"
ROUNDS, ROUND_S = 3, 0.4


def tiny_call(backend: str) -> None:
    program = eqsat.compile(onnx.parser.parse_model(HEADER + ADD), backend=backend)
    tensors = torch.randn(4, 16), torch.randn(4, 16)
    calls = {
        "torch.add": partial(torch.add, *tensors),
        "eqsat, on arrays": partial(program, *map(as_numpy, tensors)),
        "eqsat, on tensors": partial(program, *tensors),
    }
    for inputs in tensors, map(as_numpy, tensors):
        np.testing.assert_array_equal(program(*inputs)[0], torch.add(*tensors))
    times = in_turns(calls, rounds=9)
    print_header(["A 4 x 16 addition", "µs", "Time over torch.add's"])
    for name, us in times.items():
        print_row(name, f"{us:.2f}", f"{us / times['torch.add']:.2f}x")


@contextmanager
def busy_cores() -> Iterator[None]:
    with ExitStack() as stack:
        loops = []
        for core in CORES:
            command = [sys.executable, "-S", "-c", BUSY_LOOP]
            loops.append(loop := subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.enter_context(loop)
            stack.callback(loop.kill)
            os.sched_setaffinity(loop.pid, {core})
            loop.stdout.readline()
        yield
        if any(loop.poll() is not None for loop in loops):
            sys.exit("error: a busy loop ended before the calls did")


def under_load(name: str, call: Call) -> list[float]:
    """Busy over quiet time, by the median and by the mean, which shows rare long stalls."""
    expected, quiet, busy = call(), [], []
    for _ in range(ROUNDS):
        wait_until_idle()
        quiet += sample_us(call, ROUND_S)
        with busy_cores():
            busy += sample_us(call, ROUND_S)
            outputs = call()
    for y, want in zip(outputs, expected, strict=True):
        if y.tobytes() != want.tobytes():
            sys.exit(f"error: {name} gives other bits when the cores are busy")
    cells, ratios = [], []
    for average in statistics.median, statistics.fmean:
        ratios.append(average(busy) / average(quiet))
        cells += [f"{average(quiet):,.1f}", f"{average(busy):,.1f}", f"{ratios[-1]:.2f}x"]
    print_row(name, *cells, f"{max(busy):,.0f}")
    return ratios


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*", help="default: the latency group, and one of the rest")
    given = parser.parse_intermixed_args()
    workloads = select_workloads(given.names)
    if not given.names:
        firsts = {w.group: w for w in reversed(workloads)}
        workloads = [w for w in workloads if w.group == "latency" or w is firsts[w.group]]
    keep_freed_memory()
    print(f"{describe_machine()}; the {given.backend} back end")
    tiny_call(given.backend)

    def graphs() -> Iterator[tuple[str, onnx.ModelProto, list[torch.Tensor]]]:
        for w in workloads:
            yield w.name, *load_graph(w, "f32", given.small)
        model = onnx.parser.parse_model(HEADER + FEED_FORWARD)
        shapes = ([d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input)
        yield model.graph.name, model, [torch.randn(shape) / 16 for shape in shapes]

    titles = [t for a in ("median", "mean") for t in (f"Quiet {a}, µs", f"Busy {a}, µs", "Ratio")]
    print_header(["Graph", *titles, "Longest busy call, µs"])
    ratios = []
    for name, model, inputs in graphs():
        program = eqsat.compile(model, backend=given.backend)
        ratios.append(under_load(name, partial(program, *map(as_numpy, inputs))))
    median, mean = map(max, zip(*ratios, strict=True))
    print(f"\nAt worst, {median:.2f}x the quiet time by the median and {mean:.2f}x by the mean.")


if __name__ == "__main__":
    main()
