"""What the CPU benchmarks share: the timing loop, the error measure and onnxruntime's settings."""

import argparse
import ctypes
import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

Call = Callable[[], Any]
CORES = sorted(os.sched_getaffinity(0))
RIVALS = ["eager", "inductor", "xla", "onnxruntime"]
OURS = ["eqsat", "eqsat_torch"]
PEERS = ["floor", *RIVALS, *OURS]
PACKAGES = ["eqsat", "llvmlite", "numpy", "torch", "jax", "onnxruntime"]
TICK_S = 0.011  # Linux accounts for the time of other threads at least every 10 ms.


def command_line(doc: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", default="cpu", help="eqsat's back end (default: cpu)")
    parser.add_argument("--small", action="store_true", help="small sizes, to try the script")
    return parser


def keep_freed_memory() -> None:
    """Makes glibc use one heap that never shrinks, so that nobody is timed on page faults."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for setting in (trim_threshold, -1), (mmap_max, 0), (arena_max, 1):
        ctypes.CDLL(None).mallopt(*setting)


def restart_without_malloc_caches() -> None:
    """Runs the script afresh, since glibc reads these settings only when a process starts.

    An aligned block, such as PyTorch's, leaves scraps beside it. While the caches hold them, the
    freed block is too short for the same request, so the first eight calls each get new pages.
    """
    tunables = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
    if tunables not in (given := os.environ.get("GLIBC_TUNABLES", "")):
        os.environ["GLIBC_TUNABLES"] = f"{given}:{tunables}".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    features = [f for f in ("avx2", "avx512f", "avx512_bf16") if f in cpu.get("flags", "").split()]
    model = [f"{key} {cpu[key]}" for key in ("cpu family", "model") if key in cpu]
    versions = [f"{p} {d.version}" for p in PACKAGES for d in list(distributions(name=p))[:1]]
    return (
        f"{cpu.get('model name', platform.machine())} ({', '.join(model + features)}), "
        f"{len(CORES)} cores; Python {platform.python_version()}, {', '.join(versions)}"
    )


def wait_until_idle(limit_s: float = 0.5) -> None:
    """Thread pools spin after a call, some for 100 ms, and would take cores from the next peer."""
    deadline = time.perf_counter() + limit_s
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(TICK_S)
        if time.process_time() - used < TICK_S / 10:
            return


def sample_us(call: Call, seconds: float) -> list[float]:
    """The wall time of each call. The first wakes the threads, and counts only if it is alone."""
    times, clock = [], time.perf_counter
    deadline = (end := clock()) + seconds
    while end < deadline:
        start = clock()
        call()
        end = clock()
        times.append((end - start) * 1e6)
    return times[1:] or times


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def steady_median_us(call: Call, seconds: float, attempts: int = 8) -> float:
    """A turn in which the heap grew has timed page faults, and is taken again."""
    for _ in range(attempts):
        before = resident_bytes()
        median = statistics.median(sample_us(call, seconds))
        if resident_bytes() - before < 4 << 20:
            break
    return median


def in_turns(
    calls: Mapping[str, Call], rounds: int = 3, seconds: float = 0.08, budget_s: float = math.inf
) -> dict[str, float]:
    """Median microseconds a call. Turns cancel drift; who has used `budget_s` gets no more."""
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(medians[name]) < budget_s * 1e6:
                wait_until_idle()
                medians[name].append(steady_median_us(call, seconds))
    return {name: statistics.median(times) for name, times in medians.items()}


def relative_error(outputs: Iterable[Any], expected: Iterable[Any]) -> float:
    """The largest error, as a share of its output's largest magnitude. Arrays or tensors."""
    errors = [
        float(abs(y - want).max()) / (float(abs(want).max()) or 1)
        if y.shape == want.shape
        else math.inf
        for y, want in zip(outputs, expected, strict=True)
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def onnxruntime_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = len(CORES), 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def failure_status(failure: Exception) -> str:
    return f"failed: {' '.join(repr(failure).split())[:200]}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(titles: Sequence[str]) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
