"""Time and peak memory of planning each model, in a process of its own.

python benchmarks/planning.py graphs/suite/full/*
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def measure(model: Path, flags: Sequence[str] = ()) -> tuple[float, float, float]:
    """Seconds of planning, seconds of the whole process, and its peak megabytes."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "eqsat", "optimize", str(model), "--json", *flags]
    with (
        tempfile.TemporaryDirectory() as cold,
        subprocess.Popen(
            line, stdout=subprocess.PIPE, env=os.environ | {"EQSAT_CACHE_DIR": cold}
        ) as process,
    ):
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return report["seconds"], time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    def show(label: str, row: tuple[float, ...]) -> None:
        print(f"{label:28}{row[0]:11.2f}{row[1]:11.2f}{row[2]:9.0f}", flush=True)

    print(f"{'':28}{'planning s':>11}{'process s':>11}{'peak MB':>9}")
    rows = []
    for model in map(Path, sys.argv[1:]):
        rows.append(measure(model))
        show(model.stem, rows[-1])
    for summary in (statistics.median, max):
        show(summary.__name__, tuple(map(summary, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
