"""Programs with open dimensions on `cpu`, at sizes that they were not planned for.

    python benchmarks/open_sizes.py rows [NAME...]     # the suite, with its first axis open
    python benchmarks/open_sizes.py columns [NAME...]  # with its last axis open too
    python benchmarks/open_sizes.py minilm             # 200 random shapes, beside onnxruntime
    python benchmarks/open_sizes.py decoder            # 100 tokens with a growing cache

The suite is exported again in float32 with those axes open, and each call is set beside a plan
that was made for its sizes.
"""

import io
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from cpu_models import draw_inputs, minilm
from cpu_suite import draw
from cpu_timing import (
    command_line,
    describe_machine,
    in_turns,
    keep_freed_memory,
    onnxruntime_session,
    print_header,
    print_row,
    relative_error,
    wait_until_idle,
)
from export_suite import AsModule
from graph_files import exported
from workloads import select_workloads

import eqsat
from eqsat import _optimizer

TOLERANCE = 1e-4
searches: list[object] = []


def count_searches() -> None:
    """Each search of a graph partitions it once."""
    partitions_of = _optimizer.partitions_of
    _optimizer.partitions_of = lambda graph: searches.append(graph) or partitions_of(graph)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """The exporter takes PyTorch's own only for a known row length."""
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5) * weight + bias


def opened(workload: Any, opens_columns: bool) -> tuple[onnx.ModelProto, list[list[Any]]]:
    """With each input's shape, in which a name stands for an axis that matches an open one."""
    module = AsModule(workload).eval()
    module.spelling.layer_norm = layer_norm

    pairs = zip(workload.specs(), workload.specs(small=True), strict=True)
    axes = [list(zip(full, small, strict=True)) for (_, full), (_, small) in pairs]
    first = axes[0]
    last = max(axis for axis, (size, _) in enumerate(first) if size > 1)

    def name(shape: Sequence[Any], axis: int) -> str | None:
        if shape[axis] == first[0] and (axis == 0 or first[0] == first[-1]):
            return "rows"
        is_last = axis - len(shape) == last - len(first) and shape[axis] == first[last]
        return "columns" if opens_columns and is_last else None

    shapes = [[name(x, axis) or size for axis, (size, _) in enumerate(x)] for x in axes]
    sizes = {"rows": max(first[0][1], 2), "columns": first[last][0]}
    examples = tuple(torch.zeros([sizes.get(n, n) for n in shape]) for shape in shapes)
    names = [f"x{i}" for i in range(len(shapes))]
    named = [{axis: n for axis, n in enumerate(shape) if isinstance(n, str)} for shape in shapes]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            examples,
            file := io.BytesIO(),
            input_names=names,
            dynamic_axes=dict(zip(names, named, strict=True)),
            opset_version=18,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue()), shapes


def unseen(workload: Any, program: Any, shapes: list[list[Any]]) -> dict[str, int]:
    """Near two fifths of the rows and nine tenths of the columns, and odd where that can be."""
    full, sizes = workload.specs()[0][1], {}
    patterns = program._variants[0].patterns[0] if program._variants else shapes[0]
    for name, pattern, size in zip(shapes[0], patterns, full, strict=True):
        if isinstance(name, str):
            terms = getattr(pattern, "terms", None)
            step = terms[0][1] if terms else size
            sizes[name] = (int(size * {"rows": 0.4, "columns": 0.9}[name]) // step | 1) * step
    return sizes


def suite(workloads: Sequence[Any], opens_columns: bool) -> None:
    print_header(
        ["Graph", "Sizes", "Planning, s", "First call adds, ms", "Open, us", "Fixed, us", "Ratio"]
    )
    rows = []
    for workload in workloads:
        model, shapes = opened(workload, opens_columns)
        seconds, program = timed(partial(eqsat.compile, model, "cpu"))
        dims, before = unseen(workload, program, shapes), len(searches)
        arrays = [draw([dims.get(n, n) for n in x], torch.float32).numpy() for x in shapes]
        first_s, got = timed(partial(program, *arrays))
        again = " (searched again)" * (len(searches) > before)
        fixed = eqsat.compile(model, "cpu", dims=dims)
        fixed_first_s, expected = timed(partial(fixed, *arrays))
        assert relative_error(got, expected) < TOLERANCE, workload.name
        del got, expected
        us = in_turns({"open": partial(program, *arrays), "fixed": partial(fixed, *arrays)})
        # A fixed plan's first call touches fresh pages too.
        added_ms, ratio = max(first_s - fixed_first_s, 0) * 1e3, us["open"] / us["fixed"]
        rows.append((seconds, added_ms, ratio))
        sizes = " x ".join(map(str, dims.values())) + again
        times = (f"{x:,.0f}" for x in (added_ms, *us.values()))
        print_row(workload.name, sizes, f"{seconds:.1f}", *times, f"{ratio:.2f}")
    planning, added, ratios = zip(*rows, strict=True)
    print(
        f"\nRatio: {statistics.geometric_mean(ratios):.2f} in geometric mean, {max(ratios):.2f} at "
        f"worst. The first call adds {statistics.median(added):.0f} ms by the median, and "
        f"{max(added):.0f} at worst. Planning: {statistics.median(planning):.1f} s by the median."
    )


def random_shapes() -> None:
    path, _ = minilm(1, 1)
    model, random = onnx.load(path), np.random.default_rng(0)
    seconds, program = timed(partial(eqsat.compile, path, "cpu"))
    session, totals = onnxruntime_session(model), {"eqsat": 0.0, "onnxruntime": 0.0}
    shapes = [(32, 256), *random.integers((1, 1), (32, 256), (200, 2), endpoint=True).tolist()]
    for number, shape in enumerate(shapes):  # The first call warms both up.
        inputs, results = draw_inputs(model, minilm_entry(*shape)), []
        calls = partial(program, *inputs.values()), partial(session.run, None, inputs)
        for name, call in zip(totals, calls, strict=True):
            wait_until_idle()
            took, outputs = timed(call)
            totals[name] += took * (number > 0)
            results.append(outputs)
        assert relative_error(*results) < TOLERANCE, shape
    print(f"{len(searches)} search, and {seconds:.1f} s to compile; seconds for 200 calls:")
    print(", ".join(f"{name} {total:.1f}" for name, total in totals.items()))


def minilm_entry(batch: int, tokens: int) -> dict[str, Any]:
    ranges = {"input_ids": [1000, 30000], "attention_mask": [1, 1], "token_type_ids": [0, 0]}
    return {"input_shapes": dict.fromkeys(ranges, (batch, tokens)), "int_ranges_inclusive": ranges}


def decoder(path: Path) -> None:
    """The cache starts empty, and each call's results are the next one's."""
    program, session = eqsat.compile(path, "cpu"), onnxruntime_session(onnx.load(path))
    ids, cache = np.array([[5, 17, 42]]), [np.zeros((1, 2, 0, 16), np.float32)] * 4
    searched, times = [], []
    for token in range(1, 101):
        arrays = ids, np.ones((1, cache[0].shape[2] + ids.shape[1]), np.int64), *cache
        before, feed = len(searches), dict(zip(program.input_names, arrays, strict=True))
        ours, outputs = timed(partial(program, *arrays))
        theirs, expected = timed(partial(session.run, None, feed))
        assert relative_error(outputs, expected) < TOLERANCE, token
        searched += [token] * (len(searches) - before)
        times.append((ours, theirs))
        logits, *cache = outputs
        ids = logits[:, -1:].argmax(-1)
    ours, theirs = (statistics.median(each) * 1e3 for each in zip(*times, strict=True))
    print(f"Searches at the tokens {searched}; {ours:.2f} ms a token, onnxruntime {theirs:.2f}")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("case", choices=["rows", "columns", "minilm", "decoder"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="graphs or groups of the suite")
    options = parser.parse_args()
    print(describe_machine(), file=sys.stderr)
    keep_freed_memory()
    count_searches()
    if options.case == "minilm":
        random_shapes()
    elif options.case == "decoder":
        decoder(exported("models", "llama_kv_legacy14_dynamic.onnx"))
    else:
        suite(select_workloads(options.names), options.case == "columns")
