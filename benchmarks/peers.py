"""Times eqsat, PyTorch eager, Inductor, XLA and the memory floor side by side on one GPU.

    python benchmarks/peers.py times.csv [GRAPH_OR_GROUP...]

What the CSV has as ok is kept, so a run resumes, and tries the rest again. The chart goes beside
it. With --check-only, the small graphs run on the CPU, and nothing is timed. It exits with 1 if
eqsat fails on a graph.
"""

import argparse
import csv
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import ml_dtypes
import namespaces
import torch
from cpu_suite import DTYPES
from graph_files import suite_file
from peers_report import COLUMNS, PEERS, finished, read, report
from workloads import select_workloads

import eqsat
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.numerics import TOLERANCES

Call = Callable[[], Sequence[Any]]


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def prepared(runner: str, workload: Any, model: Path, inputs: list[torch.Tensor]) -> Call:
    """A call that queues the work, gives dense row-major outputs, and waits for nothing."""
    spelling = namespaces.torch_namespace()

    def in_torch(*xs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(y.contiguous() for y in as_tuple(workload.fn(spelling, *xs)))

    if runner == "eqsat":
        program, arrays = eqsat.compile(model), list(map(native, inputs))
        return lambda: program(*arrays)
    if runner == "eager":
        return lambda: in_torch(*inputs)
    if runner == "xla":
        in_jax, arrays = namespaces.jax_namespace(), list(map(jax.dlpack.from_dlpack, inputs))
        jitted = jax.jit(lambda *xs: as_tuple(workload.fn(in_jax, *xs)))
        return lambda: jitted(*arrays)
    torch.compiler.reset()
    options = {"coordinate_descent_tuning": runner == "inductor_tuned"}
    compiled = torch.compile(in_torch, dynamic=False, fullgraph=True, options=options)
    return lambda: compiled(*inputs)


def native(x: torch.Tensor) -> Any:
    """As a CuPy or NumPy array, with no copy."""
    words = x.view(torch.int16) if x.dtype is torch.bfloat16 else x
    array = __import__("cupy" if x.is_cuda else "numpy").from_dlpack(words)
    return array.view(ml_dtypes.bfloat16) if x.dtype is torch.bfloat16 else array


def in_torch(y: Any) -> torch.Tensor:
    if y.dtype == ml_dtypes.bfloat16 and not isinstance(y, jax.Array):
        return torch.from_dlpack(y.view("int16")).view(torch.bfloat16)
    return torch.from_dlpack(y)


def reference(workload: Any, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    wide = namespaces.torch_namespace()
    wide.f32 = torch.Tensor.double
    return as_tuple(workload.fn(wide, *(x.double() for x in inputs)))


def error_of(outputs: Sequence[Any], expected: Sequence[torch.Tensor]) -> float:
    """The largest error, as a share of the largest reference magnitude."""
    errors = [
        (in_torch(y).double().reshape(want.shape) - want).abs().max() / want.abs().max()
        for y, want in zip(jax.block_until_ready(outputs), expected, strict=True)
    ]
    return float(torch.stack(errors).nan_to_num(torch.inf).max())


def timed(call: Call) -> dict[str, float]:
    from gpu_timer import time_calls

    def wait(outputs: Any) -> None:
        jax.block_until_ready(outputs)
        torch.cuda.synchronize()

    for _ in range(3):
        wait(call())
    [(kernel_us, kernels)] = time_calls([lambda: wait(call())])
    calls, start = 50, time.perf_counter()
    for _ in range(calls - 1):
        call()
    outputs, queued = call(), time.perf_counter()
    wait(outputs)
    wall_us, host_us = (1e6 * (end - start) / calls for end in (time.perf_counter(), queued))
    return {"kernel_us": kernel_us, "kernels": kernels, "wall_us": wall_us, "host_us": host_us}


def measured(
    runner: str, workload: Any, model: Path, inputs: list[torch.Tensor], check_only: bool
) -> dict[str, Any]:
    if runner == "floor":
        from eqsat.runtime.cuda.timing import CudaTimer

        moved = sum(x.nbytes for x in (*inputs, *prepared("eager", workload, model, inputs)()))
        return {"status": "ok", **timed(CudaTimer().copy(moved))}
    expected, start = reference(workload, inputs), time.perf_counter()
    call = prepared(runner, workload, model, inputs)
    outputs = jax.block_until_ready(call())
    row = {"first_call_s": time.perf_counter() - start, "error": error_of(outputs, expected)}
    allowed = max(TOLERANCES[DType[name.upper()]] for name, _ in workload.specs())
    # A peer may round after each 16-bit op, and should not lose its place for that.
    if row["error"] > allowed * (1 if runner == "eqsat" else 10):
        return row | {"status": "wrong"}
    return row | {"status": "ok"} | ({} if check_only else timed(call))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--check-only", action="store_true")
    given = parser.parse_intermixed_args()
    if not (given.check_only or torch.cuda.is_available()):
        sys.exit("error: no GPU was found, so nothing was measured")
    if not given.check_only and jax.default_backend() != "gpu":
        sys.exit('error: JAX does not see the GPU; run pip install ".[gpu-report]"')
    workloads, place = select_workloads(given.names), "cpu" if given.check_only else "cuda"
    hardware = "cpu" if given.check_only else torch.cuda.get_device_name()
    setting = f"{hardware}, torch {torch.__version__}, jax {jax.__version__}"
    rows = read(given.table) if given.table.exists() else []
    if any(row["setting"] != setting for row in rows):
        sys.exit(f"error: {given.table} is from another GPU or other versions; name a new file")
    done, failed = finished(rows), []
    with given.table.open("a", newline="") as file, tempfile.TemporaryDirectory() as cold:
        os.environ["EQSAT_CACHE_DIR"] = cold
        table = csv.DictWriter(file, COLUMNS)
        if not file.tell():
            table.writeheader()
        for w in workloads:
            runners = ["eqsat", *PEERS] + ["floor"] * (not given.check_only)
            model = suite_file(w.name, given.check_only)
            for runner in (r for r in runners if (w.name, r) not in done):
                torch.manual_seed(0)
                specs = w.specs(given.check_only)
                inputs = [torch.randn(shape, device=place).to(DTYPES[d]) for d, shape in specs]
                try:
                    row = measured(runner, w, model, inputs, given.check_only)
                except Exception as failure:  # Such as a lack of memory. The others may still run.
                    row = {"status": f"failed: {' '.join(repr(failure).split())[:200]}"}
                if runner == "eqsat" and row["status"] != "ok":
                    failed.append(w.name)
                labels = {"graph": w.name, "group": w.group, "runner": runner, "setting": setting}
                table.writerow(labels | row)
                file.flush()
                print(w.name, runner, row["status"], row.get("kernel_us", ""), flush=True)
    if not given.check_only:
        report(given.table)
    if failed:
        sys.exit(f"error: eqsat failed on {', '.join(failed)}")


if __name__ == "__main__":
    main()
