"""All that there is to learn from a machine with a GPU, the most telling first.

    python benchmarks/gpu_report.py FOLDER [STEP...]

Each step leaves a log in the folder, and a line in its summary.json. The next run skips the steps
that have passed. With no GPU, those run that need none. A STEP is the start of a name.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from typing import NamedTuple

from graph_files import GRAPHS

from eqsat._core.support.storage import write_text
from eqsat.runtime.cuda.detection import gpu_name

ROOT = Path(__file__).parents[1]
SUITE = GRAPHS / "suite"
STEP_SECONDS = 570

EQSAT = sys.executable, "-m", "eqsat"
PYTEST = sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"


class Step(NamedTuple):
    name: str
    command: Sequence[object]
    needs_gpu: bool = True
    needs_suite: bool = False


def steps(folder: Path, has_gpu: bool) -> Iterator[Step]:
    def sanitized(tool: str) -> Step:
        # CuPy asks for attributes that CUDA may refuse, which is no fault.
        options = "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"
        return Step(f"sanitizer-{tool}", [sanitizer(), *options, *EQSAT, "doctor"])

    yield Step("doctor", [*EQSAT, "doctor", "--json"], needs_gpu=False)
    yield sanitized("memcheck")
    yield Step("tests", PYTEST)
    yield Step("tests-frameworks", [*PYTEST, "-m", "frameworks"])
    small_suite = "-m", "shared", "-k", "small_suite_is_right and not cpu or traps"
    yield Step("tests-suite", [*PYTEST, *small_suite], needs_suite=True)

    # A process for each graph, since a fault on a GPU spoils all that follows it there.
    table = [folder / "peers.csv"] if has_gpu else [folder / "peers-cpu.csv", "--check-only"]
    peers = sys.executable, ROOT / "benchmarks" / "peers.py", *table
    for graph in sorted(path.stem for path in SUITE.glob("full/*")):
        yield Step(f"peers-{graph}", [*peers, graph], needs_gpu=False)

    times = folder / "measurements.csv"
    fitted = "--measurements", times, "-o", folder / "device.toml"
    yield Step("calibrate", [*EQSAT, "calibrate", "--device", "gpu", *fitted])
    yield Step(
        "evaluate", [*EQSAT, "evaluate", times, "--device", "gpu", "-o", folder / "scores.csv"]
    )
    yield from map(sanitized, ("racecheck", "synccheck", "initcheck"))
    every_gpu = "-m", "profiles", "tests/test_profiles.py"
    yield Step("profiles", [*PYTEST, *every_gpu], needs_gpu=False, needs_suite=True)


def sanitizer() -> str:
    """The one that the extra gpu-report installs, or else the one on the PATH."""
    try:
        paths = files("nvidia-cuda-sanitizer-api") or []
    except PackageNotFoundError:
        return "compute-sanitizer"
    return next(str(x.locate()) for x in paths if x.match("compute-sanitizer/compute-sanitizer"))


def outcome(step: Step, log: Path) -> str:
    command = list(map(str, step.command))
    with log.open("w") as file:
        try:
            process = subprocess.Popen(
                command, stdout=file, stderr=file, cwd=ROOT, start_new_session=True
            )
        except OSError as error:
            print(error, file=file)
            return "failed"
        try:
            return "failed" if process.wait(STEP_SECONDS) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def report(folder: Path, chosen: Sequence[Step], gpu: str | None) -> bool:
    """Whether all that could run has passed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "summary.json"
    summary = json.loads(path.read_text()) if path.exists() else {}
    for step in chosen:
        earlier, began = summary.get(step.name, {}), time.monotonic()
        if (earlier.get("status"), earlier.get("gpu")) != ("passed", gpu):
            if step.needs_gpu and not gpu:
                status = "not run: it needs a GPU"
            elif step.needs_suite and not SUITE.exists():
                status = "not run: it needs make graphs"
            else:
                status = outcome(step, folder / f"{step.name}.log")
            seconds = round(time.monotonic() - began)
            summary[step.name] = {"status": status, "seconds": seconds, "gpu": gpu}
            write_text(path, json.dumps(summary, indent=2))
        print(f"{step.name:34} {summary[step.name]['status']}", flush=True)
    return all(summary[step.name]["status"].startswith(("passed", "not run")) for step in chosen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="step")
    given, gpu = parser.parse_args(), gpu_name()
    folder, starts = given.folder.resolve(), tuple(given.names or [""])
    chosen = [step for step in steps(folder, bool(gpu)) if step.name.startswith(starts)]
    if not chosen:
        sys.exit(f"error: no step is named {given.names[0]!r}")
    if not gpu:
        print("No GPU works here, so nothing is timed. The peers are checked on the CPU.")
    if not SUITE.exists():
        print("The suite is neither checked nor timed until make graphs has exported it.")
    if not report(folder, chosen, gpu):
        sys.exit(f"Some steps did not pass. Their logs are in {given.folder}.")


if __name__ == "__main__":
    main()
