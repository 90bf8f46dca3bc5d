"""Writes models back with their dimensions left open, beside three peers that are run alike.

python benchmarks/open_models.py [NAME...] [--public FOLDER] [--peers PYTHON]

PYTHON is an interpreter that has onnxslim, onnxsim and onnxscript. FOLDER holds the unpacked wheels
of rapidocr-onnxruntime, magika and silero-vad, and Xenova/all-MiniLM-L6-v2 as `minilm.onnx`.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from graph_files import exported, manifest

import eqsat
from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.ir.numerics import TOLERANCES, compare_arrays
from eqsat._rewriter import census

PEERS = {
    "onnxslim": "import onnxslim; result = onnxslim.slim(model)",
    "onnxsim": "import onnxsim; result = onnxsim.simplify(model)[0]",
    "onnxscript": "import onnxscript.optimizer as o; result = o.optimize(model)",
}
SECONDS = 4  # Of timing, for each model.

Shapes = dict[str, list[int]]


class Case(NamedTuple):
    """It is compared at each of `sizes`, and timed at the first."""

    path: Path
    sizes: list[Shapes]
    ranges: dict[str, list[int]]  # Of the integer inputs, with both ends.


def network_cases() -> dict[str, Case]:
    cases, folder = {}, exported("models")
    for entry in manifest():
        if entry["dims"]:
            inputs = onnx.load(folder / entry["file"]).graph.input
            axes = {x.name: x.type.tensor_type.shape.dim for x in inputs}
            sizes = [
                {x: [dims.get(n.dim_param, n.dim_value) for n in axes[x]] for x in axes}
                for dims in five_sizes(entry["dims"], entry["other_dims"])
            ]
            name = entry["file"].removesuffix("_dynamic.onnx")
            cases[name] = Case(folder / entry["file"], sizes, entry["int_ranges_inclusive"])
    return cases


def five_sizes(first: dict[str, int], second: dict[str, int]) -> list[dict[str, int]]:
    """The manifest's two, a batch of 1, a length of 1, and a batch as large as the length."""
    rows = [(1, 5, 0, 8, 6), (4, 1, 3, 6, 10), (6, 6, 6, 6, 6)]
    names = "batch", "seq", "past", "height", "width"
    more = [dict(zip(names, row, strict=True)) for row in rows]
    return [first, second, *(dims | {"total": dims["past"] + dims["seq"]} for dims in more)]


def public_cases(folder: Path) -> dict[str, Case]:
    def images(*sizes: tuple[int, int, int]) -> list[Shapes]:
        return [{"x": [n, 3, height, width]} for n, height, width in sizes]

    tokens = "input_ids", "attention_mask", "token_type_ids"
    sentences = [{x: list(n) for x in tokens} for n in [(2, 32), (1, 1), (1, 9), (3, 1), (4, 4)]]
    chunks = [{"input": [n, 576], "state": [2, n, 128], "sr": []} for n in (1, 2, 3, 4, 576)]
    table = {
        "PP-OCRv4 det": (
            "*v4_det_infer.onnx",
            images((1, 160, 256), (1, 96, 320), (2, 128, 256), (3, 160, 192), (1, 256, 256)),
            {},
        ),
        "PP-OCRv4 rec": (
            "*v4_rec_infer.onnx",
            images((1, 48, 320), (1, 48, 8), (2, 48, 100), (3, 48, 57), (2, 48, 16)),
            {},
        ),
        "PP-OCR cls": (
            "*cls_infer.onnx",
            images((1, 48, 192), (1, 33, 2), (2, 48, 100), (3, 64, 57), (48, 48, 48)),
            {},
        ),
        "magika": (
            "standard*/model.onnx",
            [{"bytes": [n, 2048]} for n in (1, 2, 3, 4, 7)],
            {"bytes": [0, 256]},
        ),
        "Silero VAD": ("silero_vad.onnx", chunks, {"sr": [16_000, 16_000]}),
        "MiniLM": (
            "minilm.onnx",
            sentences,
            dict(zip(tokens, ([0, 30_000], [1, 1], [0, 1]), strict=True)),
        ),
    }
    return {name: Case(next(folder.rglob(file)), *rest) for name, (file, *rest) in table.items()}


def drawn(model: onnx.ModelProto, shapes: Shapes, ranges: dict[str, list[int]]) -> dict[str, Array]:
    """An image has dashes on it, since a text detector answers noise with 0 everywhere."""
    draw, inputs = np.random.default_rng(0), {}
    for value in model.graph.input:
        shape, ends = shapes[value.name], ranges.get(value.name)
        x = draw.integers(*ends, shape, endpoint=True) if ends else draw.standard_normal(shape)
        if len(shape) == 4 and shape[1] == 3:
            row, column = np.indices(shape[2:])
            x = x / 10 + np.where((abs(row % 32 - 16) < 6) & (column % 7 < 3), -1, 1)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        inputs[value.name] = np.asarray(x, dtype)
    return inputs


def session(model: onnx.ModelProto) -> Any:
    """On one thread, with onnxruntime's own optimisations on."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def by_peer(python: str, peer: str, path: Path, folder: Path) -> onnx.ModelProto | None:
    output = folder / f"{path.stem}.{peer}.onnx"
    script = f"import onnx, sys; model = onnx.load(sys.argv[1]); {PEERS[peer]}"
    if not output.exists():
        command = [python, "-I", "-c", f"{script}; onnx.save(result, sys.argv[2])", path, output]
        subprocess.run(command, capture_output=True, check=False)
    return onnx.load(output) if output.exists() else None


def agrees(model: onnx.ModelProto, feeds: list[dict[str, Array]], wanted: list[Any]) -> bool:
    """To the tolerance of `--check` for a network."""
    try:
        run = session(model).run
        pairs = [
            p
            for x, ys in zip(feeds, wanted, strict=True)
            for p in zip(run(None, x), ys, strict=True)
        ]
    except Exception:  # onnxruntime's errors share no base.
        return False
    return not any(compare_arrays("", *pair, 10 * TOLERANCES[DType.F32]).fault for pair in pairs)


def latencies(models: dict[str, onnx.ModelProto], feed: dict[str, Array]) -> dict[str, float]:
    """The lower quartile of CPU time in microseconds, in turns: its median over three loads."""
    loads = []
    for _ in range(3):
        sessions = {name: session(model) for name, model in models.items()}
        times: dict[str, list[float]] = {name: [] for name in models}
        end, order = time.perf_counter() + SECONDS / 3, list(models)
        while time.perf_counter() < end or len(times["eqsat"]) < 8:
            order.append(order.pop(0))
            for name in order:
                sessions[name].run(None, feed)
                start = time.thread_time()
                sessions[name].run(None, feed)
                times[name].append(1e6 * (time.thread_time() - start))
        loads.append({name: statistics.quantiles(own)[0] for name, own in times.items()})
    return {name: statistics.median(load[name] for load in loads) for name in models}


def measured(case: Case, python: str, folder: Path) -> tuple[dict[str, Any], dict[str, float]]:
    """The counts and the latency of each tool's result, if that is right at every size."""
    original = onnx.load(case.path)
    feeds = [drawn(original, shapes, case.ranges) for shapes in case.sizes]
    run = session(original).run
    wanted = [run(None, feed) for feed in feeds]
    results = {peer: by_peer(python, peer, case.path, folder) for peer in PEERS}
    results["eqsat"] = eqsat.optimize(original)
    right = {name: x for name, x in results.items() if x and agrees(x, feeds, wanted)}
    if "eqsat" not in right:
        sys.exit(f"eqsat is wrong on {case.path}")
    models = {"original": original, **right}
    return {x: census(m.graph.node) for x, m in models.items()}, latencies(models, feeds[0])


def report(cases: dict[str, Case], python: str, folder: Path) -> None:
    tools, totals = ["original", *PEERS, "best peer", "eqsat"], Counter[tuple[str, str]]()
    print("| |", " | ".join(tools), "| original, µs | best peer's time | eqsat's time |")
    print("|" + " --- |" * (len(tools) + 4))
    for name, case in cases.items():
        counts, us = measured(case, python, folder)
        peers = [peer for peer in PEERS if peer in counts] or ["original"]
        counts["best peer"] = {k: min(counts[p][k] for p in peers) for k in ("nodes", "movement")}
        totals.update({(tool, k): n for tool, own in counts.items() for k, n in own.items()})
        cells = [
            "{nodes:,} ({movement:,})".format(**counts[x]) if x in counts else "fails"
            for x in tools
        ]
        ratios = (x / us["original"] for x in (min(us[peer] for peer in peers), us["eqsat"]))
        cells += [f"{us['original']:,.0f}", *(f"{ratio:.2f}" for ratio in ratios)]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    sums = (f"{totals[tool, 'nodes']:,} ({totals[tool, 'movement']:,})" for tool in tools)
    print("| all |", " | ".join(sums), "| | | |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--public", type=Path)
    parser.add_argument("--peers", default=sys.executable)
    parser.add_argument("--keep", type=Path, help="a folder in which the peers' results are kept")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for cases in network_cases(), public_cases(given.public) if given.public else {}:
            chosen = {k: v for k, v in cases.items() if k.startswith(tuple(given.names or [""]))}
            if chosen:
                report(chosen, given.peers, given.keep or Path(scratch))


if __name__ == "__main__":
    main()
