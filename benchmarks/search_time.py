"""Seconds of whole processes with a cold cache, in turns with another checkout if one is given.

python -m benchmarks.search_time [--beside CHECKOUT] [--only WORD]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from benchmarks import stress_graphs
from benchmarks.graph_files import exported, manifest

ROOT = Path(__file__).parents[1]
GIVE_UP_SECONDS = 75
SIZES = {"rolls": (40, 400), "transposes": (100, 1000), "concat": (10, 1000), "split": (10, 1000)}
SIZES |= {"widths": (5, 100)}
CACHED = """import sys, numpy as np, eqsat
eqsat.compile(sys.argv[1], dims={"rows": 8, "columns": 1000})(np.zeros((8, 1000), np.float32))"""


def run(checkout: Path, arguments: Sequence[object], cache: str) -> tuple[float, str]:
    """The seconds, and what was printed."""
    line, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    env = os.environ | {"PYTHONPATH": str(checkout), "EQSAT_CACHE_DIR": cache}
    try:
        printed = subprocess.check_output(
            line, cwd=checkout, env=env, text=True, timeout=GIVE_UP_SECONDS
        )
    except subprocess.TimeoutExpired:
        return float("inf"), ""
    return time.perf_counter() - start, printed


def cold(checkout: Path, *arguments: object) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as cache:
        seconds, printed = run(checkout, ["-m", "eqsat", "optimize", *arguments, "--json"], cache)
    after = json.loads(printed or "{}").get("after", {})
    return seconds, ", ".join(f"{key} {value:,.0f}" for key, value in after.items())


def warm(checkout: Path) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as cache:
        arguments = "-c", CACHED, ROOT / "examples" / "softmax.onnxtxt"
        return statistics.median(run(checkout, arguments, cache)[0] for _ in range(7)), ""


def cases(scratch: Path) -> Iterator[tuple[str, list[list[object]]]]:
    """Each has a title, and command lines of which the median counts."""
    yield "suite", [[path] for path in sorted(exported("suite", "full").iterdir())]
    for entry in manifest():
        dims = [f"--dim={name}={size}" for name, size in entry["dims"].items()]
        line = [exported("models", entry["file"]), *dims]
        if entry["file"].startswith("bert48"):
            yield "bert48", [line] * 3
        if entry["file"].startswith("swin_legacy"):
            yield "swin, written back", [[*line, "-o", scratch / "out.onnx"]]
    for name, sizes in SIZES.items():
        for size in sizes:
            onnx.save(getattr(stress_graphs, name)(size), path := scratch / f"{name}{size}.onnx")
            yield f"{name} {size}", [[path]]


def main(beside: Path | None, only: str) -> None:
    checkouts = [ROOT, *([beside.resolve()] if beside else [])]

    def show(title: str, turns: list[list[tuple[float, str]]]) -> None:
        medians = [statistics.median_low(own) for own in zip(*turns, strict=True)]
        cells = (f"{seconds:.2f} s ({plan})".removesuffix(" ()") for seconds, plan in medians)
        print(f"| {title} |", " | ".join(cells), "|", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        for title, lines in cases(Path(scratch)):
            if only in title:
                show(title, [[cold(each, *line) for each in checkouts] for line in lines])
    if only in "cached":
        show("cached", [list(map(warm, checkouts))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--only", default="", help="Only the cases with this in their title.")
    main(**vars(parser.parse_args()))
