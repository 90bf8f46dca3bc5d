"""Times eqsat, its peers and the memory floor on all cores, in turns, each result checked first.

    python benchmarks/cpu_peers.py times.csv [--types given] [GRAPH_OR_GROUP...]
    python benchmarks/cpu_peers.py times.csv --peers floor,eqsat --no-check

Times are wall time per call from Python, and outputs are dense and row-major. `eqsat_torch` is
eqsat through torch.compile. The machine and versions go to times.txt. See also cpu_report.py.
"""

import csv
import ctypes
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import torch
from cpu_suite import as_numpy, as_torch, load_graph
from cpu_timing import (
    CORES,
    OURS,
    PEERS,
    RIVALS,
    Call,
    command_line,
    describe_machine,
    failure_status,
    in_turns,
    keep_freed_memory,
    onnxruntime_session,
    relative_error,
    restart_without_malloc_caches,
    sample_us,
)
from namespaces import jax_namespace, torch_namespace
from onnxruntime import OrtValue
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors
from workloads import select_workloads

import eqsat

LABELS = ["graph", "group", "types", "peer", "status"]
FIGURES = ["us", "bytes", "first_call_s", "load_s", "kernels", "error"]

# By the narrowest input. Ours are the numerics contract's, with room for a float32 reference's own
# error. A rival may round after each 16-bit op or sum in order, and keeps its place for all that.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
RIVAL_TOLERANCES = {torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 1.6e-1}

# Run op by op, this graph has a temporary of 16 GiB. Its reference is the factored formula.
TOO_LARGE = {"sum_of_outer_product": lambda o, a, b: o.sum(a, (1, 2)) * o.sum(b, (1, 2))}
UNFUSED = ["eager", "onnxruntime"]
MEMORY_LIMIT = 16 << 30  # So a compiler that builds that temporary fails, and the run goes on.


@dataclass(frozen=True)
class Case:
    """One graph, as a function of an array namespace and as ONNX."""

    fn: Callable[..., Any]
    model: onnx.ModelProto
    inputs: Sequence[torch.Tensor]

    def bytes_moved(self) -> tuple[int, int]:
        writes = sum(
            math.prod(d.dim_value for d in t.shape.dim)
            * onnx.helper.tensor_dtype_to_np_dtype(t.elem_type).itemsize
            for t in (y.type.tensor_type for y in self.model.graph.output)
        )
        return sum(x.nbytes for x in self.inputs), writes


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def in_torch(fn: Callable[..., Any]) -> Callable[..., list[torch.Tensor]]:
    namespace = torch_namespace()
    return lambda *xs: [y.contiguous() for y in as_tuple(fn(namespace, *xs))]


def xla_call(case: Case) -> Call:
    import jax

    jitted = jax.jit(partial(case.fn, jax_namespace()))
    arrays = list(map(jax.dlpack.from_dlpack, case.inputs))
    return lambda: [y.block_until_ready() for y in as_tuple(jitted(*arrays))]


def onnxruntime_call(case: Case) -> Call:
    session = onnxruntime_session(case.model)
    feed = {v.name: as_numpy(x) for v, x in zip(case.model.graph.input, case.inputs, strict=True)}
    if all(x.dtype is not torch.bfloat16 for x in case.inputs):
        return partial(session.run, None, feed)
    # `run` takes only NumPy's own types.
    values = {
        name: OrtValue.ortvalue_from_numpy_with_onnx_type(
            x, onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        )
        for name, x in feed.items()
    }
    return partial(session.run_with_ort_values, None, values)


def compiled_call(peer: str, case: Case, backend: str) -> Call:
    match peer:
        case "eager":
            return partial(in_torch(case.fn), *case.inputs)
        case "xla":
            return xla_call(case)
        case "onnxruntime":
            return onnxruntime_call(case)
        case "eqsat":
            return partial(eqsat.compile(case.model, backend=backend), *map(as_numpy, case.inputs))
    how = {} if peer == "inductor" else {"backend": "eqsat", "options": {"backend": backend}}
    compiled = torch.compile(in_torch(case.fn), dynamic=False, fullgraph=True, **how)
    return partial(compiled, *case.inputs)


@cache
def floor_kernel() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "floor.so"), Path(__file__).with_name("cpu_floor.c")
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, source, "-o", library], check=True)
        move = ctypes.CDLL(library).move
    move.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2 + [ctypes.c_int] * 2
    return move


def floor_call(case: Case) -> Call:
    """The fastest of a few ways to move the graph's bytes, in lines of 64."""
    buffers = [torch.ones(size, dtype=torch.uint8) for size in case.bytes_moved()]
    spans = [n for x in buffers for n in (x.data_ptr(), x.nbytes // 64)]
    move = partial(floor_kernel(), *spans)
    ways = [partial(move, streams, streaming) for streams in (1, 3, 7) for streaming in (0, 1)]
    fastest = min(ways, key=lambda way: statistics.median(sample_us(way, 0.02)))
    fastest.buffers = buffers  # The pointers alone would not keep them alive.
    return fastest


def empty_eqsat_cache(scratch: str) -> None:
    os.environ["EQSAT_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)


def load_seconds(program: eqsat.Program, scratch: str) -> float:
    """The time to compile a plan's kernels, without the search."""
    program.save(path := Path(scratch, "saved.plan"))
    empty_eqsat_cache(scratch)
    start = time.perf_counter()
    eqsat.load(path, backend=program.backend)
    return time.perf_counter() - start


def first_call(
    peer: str, case: Case, expected: Sequence[torch.Tensor], backend: str, scratch: str
) -> tuple[Call | None, dict[str, Any]]:
    """The peer's row so far, and its call if it is fit to be timed."""
    empty_eqsat_cache(scratch)
    try:
        start = time.perf_counter()
        call = compiled_call(peer, case, backend)
        outputs = call()
        row = {"status": "ok", "first_call_s": time.perf_counter() - start}
        if peer == "eqsat":
            row |= {"kernels": call.func.kernels, "load_s": load_seconds(call.func, scratch)}
        if not expected:
            return call, row | {"status": "unchecked"}
        row["error"] = relative_error(map(as_torch, outputs), expected)
    except (onnxruntime_errors.NotImplemented, onnxruntime_errors.InvalidGraph):
        return None, {"status": "unsupported"}
    except Exception as failure:
        return None, {"status": failure_status(failure)}
    tolerances = TOLERANCES if peer in OURS else RIVAL_TOLERANCES
    exact = not any(y.is_floating_point() for y in expected)
    if row["error"] > (0 if exact else max(tolerances[x.dtype] for x in case.inputs)):
        return None, row | {"status": "wrong"}
    return call, row


def warm_up(peers: Sequence[str], backend: str, scratch: str) -> None:
    """Pays for each compiler's imports and one-off probes, on a graph that is not in the suite."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 22]>
        warm_up (float[37, 1031] x) => (float[37, 1031] y) { y = Softmax(x) }""")
    case = Case(lambda o, x: o.softmax(x, 1), model, [torch.randn(37, 1031)])
    for peer in (peer for peer in peers if peer != "floor"):
        call, row = first_call(peer, case, [], backend, scratch)
        if call is None:
            sys.exit(f"error: {peer} cannot run a softmax: {row['status']}")


def measure(workload: Any, given: Any, scratch: str) -> dict[str, dict[str, Any]]:
    case = Case(workload.fn, *load_graph(workload, given.types, given.small))
    too_large = workload.name in TOO_LARGE and not given.small
    reference = in_torch(TOO_LARGE[workload.name] if too_large else workload.fn)
    expected = [] if given.no_check else reference(*(x.float() for x in case.inputs))
    if {"inductor", "eqsat_torch"} & set(given.peers):
        torch.compiler.reset()
    calls, rows = {}, {}
    for peer in given.peers:
        if peer == "floor":
            call, row = floor_call(case), {"status": "ok"}
        elif too_large and peer in UNFUSED:
            call, row = None, {"status": "too large"}
        else:
            call, row = first_call(peer, case, expected, given.backend, scratch)
        rows[peer] = row | {"bytes": sum(case.bytes_moved())}
        if call:
            calls[peer] = call
    del expected
    for peer, us in in_turns(calls, budget_s=0.5).items():
        rows[peer]["us"] = us
    return rows


def summary(rows: dict[str, dict[str, Any]]) -> str:
    us = {peer: row["us"] for peer, row in rows.items() if "us" in row}
    parts = [f"{p} {us[p]:,.1f} us" if p in us else f"{p} {r['status']}" for p, r in rows.items()]
    if "eqsat" in us:
        if rivals := [us[peer] for peer in RIVALS if peer in us]:
            parts.append(f"{min(rivals) / us['eqsat']:.2f}x the best peer")
        if "floor" in us:
            parts.append(f"{us['floor'] / us['eqsat']:.0%} of the floor")
        parts.append(f"kernels {rows['eqsat']['kernels']}")
    return "  ".join(parts)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--types", choices=["f32", "given"], default="f32")
    parser.add_argument("--peers", type=lambda s: s.split(","), default=",".join(PEERS))
    parser.add_argument("--no-check", action="store_true", help="time without checking")
    given = parser.parse_intermixed_args()
    if unknown := set(given.peers) - set(PEERS):
        parser.error(f"no peer is named {min(unknown)!r}; choose from {','.join(PEERS)}")
    workloads, faults = select_workloads(given.names), []
    if set(RIVALS) & set(given.peers):
        restart_without_malloc_caches()
    keep_freed_memory()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    torch.set_num_threads(len(CORES))
    os.environ["JAX_PLATFORMS"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        warm_up(given.peers, given.backend, scratch)
        size = "small" if given.small else "full"
        setting = f"{describe_machine()}; the {given.backend} back end, {size} sizes\n"
        given.table.with_suffix(".txt").write_text(setting)
        with given.table.open("w", newline="", buffering=1) as file:
            table = csv.DictWriter(file, LABELS + FIGURES, lineterminator="\n")
            table.writeheader()
            for w in workloads:
                rows = measure(w, given, scratch)
                labels = {"graph": w.name, "group": w.group, "types": given.types}
                for peer, row in rows.items():
                    rounded = {k: f"{v:.6g}" for k, v in row.items() if isinstance(v, float)}
                    table.writerow(labels | {"peer": peer} | row | rounded)
                    if peer in OURS and "us" not in row:
                        faults.append(f"{w.name} ({peer})")
                print(f"{w.name:26}{summary(rows)}", flush=True)
    if faults:
        sys.exit(f"error: wrong or failed: {', '.join(faults)}")


if __name__ == "__main__":
    main()
