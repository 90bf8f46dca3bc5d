"""Sorts, scatters and runs of onnxruntime, for a GPU and for the emulator.

The kernels take their sizes as arguments, so each is compiled once for its types.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from eqsat._core.gpu.calls import Method, method_of
from eqsat._core.gpu.functions import CUDA_FUNCTIONS
from eqsat._core.ir.dtypes import DType, Number, Shape, convert
from eqsat._core.ir.ops import Foreign, Scatter, Sort
from eqsat._core.plan.calls import Call
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.integers import ceil_div
from eqsat.runtime._executor import Action, Memory, Processor
from eqsat.runtime.cuda.codegen import Function, Launch, resource

THREADS = 256

_SORT_KERNELS = ("sort_pairwise", "sort_keys", "sort_by_order")
_SCATTER_KERNELS = ("scatter_pairwise", "scatter_keys", "scatter_by_order")

# It takes its arrays, the number of threads that have work, and then the other sizes.
_Kernel: TypeAlias = Callable[..., None]


class Sorter(Processor, Protocol):
    def load(self, launches: Mapping[Any, Launch]) -> dict[Any, Function]: ...

    def argsort(self, keys: Any) -> Any:
        """Stable, along the last axis, and in the order of the current stream."""


class Caller:
    """Makes the action of each call. One processor's calls share their kernels."""

    def __init__(self) -> None:
        self._modules: dict[str, dict[str, _Kernel]] = {}  # By their source.

    def action(self, processor: Sorter, call: Call) -> Action:
        method = method_of(call)
        if isinstance(call.op, Sort):
            source = _sort_source(call.op, call.operands[0].buffer.dtype)
            run = partial(_sort, processor, call, self._kernels(processor, source, *_SORT_KERNELS))
        elif isinstance(call.op, Scatter):
            names = ("scatter_atomically",) if method is Method.ATOMIC else _SCATTER_KERNELS
            kernels = self._kernels(processor, _scatter_source(call.op, call), *names)
            run = partial(_scatter, processor, call, kernels)
        else:
            run = partial(_on_host, processor, call)
        return run if method.can_capture else partial(_uncaptured, processor, call, run)

    def _kernels(self, processor: Sorter, source: str, *names: str) -> dict[str, _Kernel]:
        if source not in self._modules:
            loaded = processor.load({x: Launch(x, source, 0, THREADS, ()) for x in names})
            self._modules[source] = {x: partial(_launch, loaded[x]) for x in names}
        return self._modules[source]


def _launch(function: Function, arrays: tuple[Any, ...], total: int, *sizes: int) -> None:
    function(ceil_div(total, THREADS), (*arrays, *map(np.uint64, (total, *sizes))))


def _uncaptured(processor: Sorter, call: Call, run: Action, memory: Memory) -> None:
    if processor.is_capturing():
        is_on_host = method_of(call) is Method.HOST
        reason = "it runs on the host" if is_on_host else "at this size it needs CuPy's sort"
        raise EqsatError(
            f"{call.op} cannot be captured in a CUDA graph, because {reason}; "
            "call this program outside the capture"
        )
    run(memory)


def _on_host(processor: Sorter, call: Call, memory: Memory) -> None:
    """The copy to the host waits for the current stream, and the copy back joins it."""
    assert isinstance(call.op, Foreign)
    operands = [
        processor.to_host(memory[buffer]).reshape(shape)
        if math.prod(shape)
        else np.empty(shape, buffer.dtype.numpy)
        for buffer, shape in call.operands
    ]
    for target, result in zip(call.results, call.op.all_results(*operands), strict=True):
        if target and result.size:
            uploaded = processor.constant(convert(result, target.buffer.dtype))
            processor.copy(uploaded, memory[target.buffer])


def _sort(processor: Sorter, call: Call, kernels: Mapping[str, _Kernel], memory: Memory) -> None:
    ((buffer, shape),), (result,) = call.operands, call.results
    assert result
    values, out, length, count = memory[buffer], memory[result.buffer], shape[-1], result.shape[-1]
    total = math.prod(shape)
    if method_of(call) is Method.PAIRWISE:
        kernels["sort_pairwise"]((values, out), total, length, count)
        return
    keys = processor.empty(_rows(total, length), _unsigned(buffer.dtype))
    kernels["sort_keys"]((values, keys), total)
    order = processor.argsort(keys)
    kernels["sort_by_order"]((values, order, out), math.prod(result.shape), length, count)


def _scatter(processor: Sorter, call: Call, kernels: Mapping[str, _Kernel], memory: Memory) -> None:
    (result,), (x, positions, updates) = call.results, (memory[x.buffer] for x in call.operands)
    assert result
    out, (outer, size, inner) = memory[result.buffer], result.shape
    position_outer, count, position_inner = call.operands[1].shape
    sizes = outer * count * inner, size, count, inner, position_outer, position_inner
    processor.copy(x, out)
    if (method := method_of(call)) is not Method.SORTING:
        name = "scatter_atomically" if method is Method.ATOMIC else "scatter_pairwise"
        kernels[name]((positions, updates, out), *sizes)
        return
    total = position_outer * count * position_inner
    keys = processor.empty(_rows(total, count), _key_dtype(size))
    kernels["scatter_keys"]((positions, keys), total, size, count, position_inner)
    kernels["scatter_by_order"]((keys, processor.argsort(keys), updates, out), *sizes)


def _rows(total: int, length: int) -> Shape:
    """CuPy has a radix sort for one dimension, and merges where there are more."""
    return (length,) if total == length else (total // length, length)


def _unsigned(dtype: DType) -> DType:
    return DType[f"U{8 * dtype.itemsize}"]


def _key_dtype(size: int) -> DType:
    return DType.U32 if size < 1 << 32 else DType.U64


def _sort_source(op: Sort, dtype: DType) -> str:
    bits = _unsigned(dtype)
    infinity = Number.of(math.inf, dtype).array.view(bits.numpy) if dtype.is_float else 0
    return _source(
        "sort.cuh",
        {"Bits": bits, "Result": DType.I64 if op.finds_position else bits},
        {
            "IS_SIGNED": int(dtype.extremes[0] < 0),
            "INFINITY_BITS": f"{int(infinity):#x}ull",
            "DESCENDING": int(op.descending),
            "FINDS_POSITION": int(op.finds_position),
        },
    )


def _scatter_source(op: Scatter, call: Call) -> str:
    (x, (_, size, _)), (positions, _), _ = call.operands
    is_atomic = method_of(call) is Method.ATOMIC
    # What is only moved keeps its bits, and CUDA adds 64-bit integers only as unsigned ones.
    value = x.dtype if op.kind and not is_atomic else _unsigned(x.dtype)
    merged = CUDA_FUNCTIONS[op.kind.merge].spelling(value.compute, "a", "b") if op.kind else "b"
    return _source(
        "scatter.cuh",
        {
            "Value": value,
            "Working": value.compute,
            "Position": positions.dtype,
            "Key": _key_dtype(size),
        },
        {"REPLACES": int(not op.kind), "IS_ATOMIC": int(is_atomic)},
        f"DEVICE Working merge(Working a, Working b) {{ return {merged}; }}",
    )


def _source(
    name: str, types: Mapping[str, DType], macros: Mapping[str, object], *functions: str
) -> str:
    lines = [f"using {alias} = {dtype};" for alias, dtype in types.items()]
    lines += [f"#define {key} {value}" for key, value in {"THREADS": THREADS, **macros}.items()]
    return "\n".join([*lines, *functions, resource(name)])
