"""CUDA's runtime, driver and cuBLAS for two GPUs, an H200 and a T4, with kernels in the emulator.

The functions have the names that CuPy gives them. Work waits in its stream until something waits
for it, and streams are never ordered by themselves, so a missing wait gives a wrong answer.
"""

# ruff: noqa: N802

import bisect
import ctypes
import functools
import itertools
import re
import threading
import time
from collections import defaultdict, deque
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.kernel import Buffer
from eqsat.runtime.cuda.codegen import Launch
from eqsat.runtime.cuda.emulate import EmulatedModule

NAMES, CAPABILITIES = (b"NVIDIA H200", b"Tesla T4"), (90, 75)
ATTRIBUTES = {
    "MultiProcessorCount": (132, 40),
    "L2CacheSize": (60 << 20, 4 << 20),
    "MaxThreadsPerMultiProcessor": (2048, 1024),
    "MaxBlocksPerMultiprocessor": (32, 16),
    "MaxSharedMemoryPerMultiprocessor": (228 << 10, 64 << 10),
    "ClockRate": (1_980_000, 1_590_000),
    "MemoryClockRate": (3_201_000, 5_001_000),
    "GlobalMemoryBusWidth": (6016, 256),
}
HOST = -1

log = []  # What the host has queued, by name, each with its stream.
sources = {}  # The CUDA that each binary was compiled from.

_local, _lock = threading.local(), threading.RLock()
_objects, _handles = {}, itertools.count(16)
_starts, _allocations = [], {}
_queues, _captures = defaultdict(deque), {}


def _new(value):
    _objects[handle := next(_handles)] = value
    return handle


def getDevice():
    return getattr(_local, "gpu", 0)


def setDevice(gpu):
    _local.gpu = gpu


def getDeviceCount():
    return len(NAMES)


def getDeviceProperties(gpu):
    return {"name": NAMES[gpu]}


# Memory. It starts as NaN, and is never freed.


def malloc(size, gpu=None):
    memory = np.full(size + 512, 0xFF, np.uint8)
    start = -(-memory.ctypes.data // 512) * 512
    with _lock:
        bisect.insort(_starts, start)
        _allocations[start] = memory, start + size, getDevice() if gpu is None else gpu
    return start


def extent(address):
    """The bytes from there to the end of its allocation, and its GPU. None for plain memory."""
    with _lock:
        earlier = bisect.bisect(_starts, address)
        _, end, gpu = _allocations[_starts[earlier - 1]] if earlier else (None, 0, None)
    return (end - address, gpu) if address < end else None


def _on_this_gpu(address):
    size, gpu = extent(address)
    assert gpu == getDevice(), "memory of another GPU is used"
    return size


def memcpyAsync(target, source, size, kind, stream):
    submit(stream, "memcpy", lambda: ctypes.memmove(target, source, size))


def memsetAsync(target, byte, size, stream):
    submit(stream, "memset", lambda: ctypes.memset(target, byte, size))


# Streams, events and graphs.


def _key(stream):
    """Each GPU has its own default stream, which is 0 or 1."""
    return (getDevice(), 0) if stream < 2 else (_objects[stream], stream)


def submit(stream, name, work):
    if streamIsCapturing(stream):
        _captures[stream].append(work)
        return
    if name:
        log.append((name, stream))
    _queues[_key(stream)].append(work)


def _drain(key, until=lambda: False):
    with _lock:
        while _queues[key] and not until():
            _queues[key].popleft()()


def streamCreateWithPriority(flags, priority):
    return _new(getDevice())


def streamSynchronize(stream):
    assert not streamIsCapturing(stream), "a capturing stream is waited for"
    _drain(_key(stream))


def deviceSynchronize():
    assert not _captures, "the GPU is waited for during a capture"
    for key in [key for key in list(_queues) if key[0] == getDevice()]:
        _drain(key)


def streamIsCapturing(stream):
    return stream in _captures


def streamBeginCapture(stream):
    assert stream > 1, "the default stream cannot capture"
    _captures[stream] = []


def streamEndCapture(stream):
    return _new(_captures.pop(stream))


def graphInstantiate(graph):
    return graph


def graphLaunch(graph, stream):
    submit(stream, "graph", lambda: [work() for work in _objects[graph]])


def eventCreateWithFlags(flags):
    return _new(None)


def eventRecord(event, stream):
    _objects[event] = record = SimpleNamespace(key=_key(stream), seconds=None)
    submit(stream, None, lambda: setattr(record, "seconds", time.perf_counter()))


def eventQuery(event):
    return 600 * (_objects[event].seconds is None)  # cudaErrorNotReady


def eventSynchronize(event):
    _drain(_objects[event].key, lambda: not eventQuery(event))


def streamWaitEvent(stream, event):
    submit(stream, None, lambda: eventSynchronize(event))


def eventElapsedTime(start, end):
    return 1000 * (_objects[end].seconds - _objects[start].seconds)


# Kernels.


def moduleLoadData(binary):
    return _new((getDevice(), sources.get(binary)))


def moduleGetFunction(module, name):
    return _new((*_objects[module], name))


def launch(function, blocks, threads, stream, argument):
    """`argument` gives each by its position. CuPy's own kernels are only logged."""
    gpu, source, name = _objects[function]
    assert gpu == getDevice() == _key(stream)[0], "a kernel is launched on another GPU"
    if source is None:
        submit(stream, name, lambda: None)
        return
    module, kernels = _emulated(source)
    kernel, widths = replace(kernels[name][0], threads=threads), kernels[name][1]
    assert kernel.cluster == 1 or CAPABILITIES[gpu] >= 90, "this GPU has no clusters"
    arrays = [
        SimpleNamespace(ctypes=SimpleNamespace(data=address), nbytes=_on_this_gpu(address))
        for address in map(argument, range(len(kernel.arguments)))
    ]
    sizes = [argument(i) % (1 << bits) for i, bits in enumerate(widths, len(arrays))]
    submit(stream, name, lambda: module.launch(kernel, blocks, arrays + sizes))


@functools.cache
def _emulated(source):
    """The module, and by name each kernel with the bits of each parameter that is no pointer."""
    kernels, flags = {}, re.DOTALL | re.MULTILINE
    for found in re.finditer(r'^extern "C" [^{]*?\s(\w+)\(([^(]*)\) {.*?^}', source, flags):
        text, name, parameters = found[0], *found.groups()
        cluster = int((re.findall(r"__cluster_dims__\((\d)", text) or [1])[0])
        kernel = Launch(name, text, 0, 0, (Buffer,) * parameters.count("*"), cluster)
        kernels[name] = kernel, list(map(int, re.findall(r"\bu(32|64) \w", parameters)))
    return EmulatedModule(source, [kernel for kernel, _ in kernels.values()]), kernels


def argsort(keys, shape, dtype, order, stream):
    """In the place of Thrust's kernels, which CuPy has only as machine code."""

    def array(address, dtype):
        memory = (ctypes.c_char * _on_this_gpu(address)).from_address(address)
        return np.ndarray(shape, dtype, memory)

    assert not streamIsCapturing(stream), "a graph would use the freed temporaries of a sort"
    source, target = array(keys, dtype), array(order, np.int64)
    submit(stream, "argsort", lambda: np.copyto(target, np.argsort(source, kind="stable")))


class Cublas:
    """By its manual. Each function returns a status, and 0 is success."""

    def cublasCreate_v2(self, result):
        state = SimpleNamespace(gpu=getDevice(), mode=0, stream=0, workspace=None)
        ctypes.c_void_p.from_address(result).value = _new(state)
        return 0

    def cublasSetMathMode(self, handle, mode):
        _objects[handle].mode = mode
        return 0

    def cublasSetStream_v2(self, handle, stream):
        _objects[handle].stream, _objects[handle].workspace = stream, None
        return 0

    def cublasSetWorkspace_v2(self, handle, address, size):
        assert address % 256 == 0
        assert size <= _on_this_gpu(address)
        _objects[handle].workspace = address
        return 0

    def cublasGemmStridedBatchedEx(self, handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
        """Matrices are column-major, and C = alpha * op(A) @ op(B) + beta * C."""
        a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        state, working = _objects[handle], np.dtype({68: "f4", 70: "f8"}[compute])
        assert state.gpu == getDevice()
        assert state.workspace or not streamIsCapturing(state.stream), "a graph would allocate"

        def matrices(address, code, leading, stride, rows, columns):
            dtype = {0: DType.F32, 1: DType.F64, 2: DType.F16, 14: DType.BF16}[code].numpy
            size = ((count - 1) * stride + (columns - 1) * leading + rows) * dtype.itemsize
            assert leading >= rows
            assert size <= _on_this_gpu(address)
            strides = np.array([stride, 1, leading]) * dtype.itemsize
            memory = (ctypes.c_char * size).from_address(address)
            return np.ndarray((count, rows, columns), dtype, memory, strides=strides)

        factors = [
            np.frombuffer(ctypes.string_at(x, working.itemsize), working) for x in (alpha, beta)
        ]
        assert factors == [1, 0]
        first = matrices(*a, k, m).swapaxes(1, 2) if transpose_a else matrices(*a, m, k)
        second = matrices(*b, n, k).swapaxes(1, 2) if transpose_b else matrices(*b, k, n)
        result = matrices(*c, m, n)
        # It may split a sum, and unless it is told not to, round the parts to the result's type.
        partial = working if state.mode & 16 else result.dtype

        def multiply():
            halves = slice(k // 2), slice(k // 2, k)
            parts = (first[..., h].astype(working) @ second[:, h].astype(working) for h in halves)
            result[...] = sum(part.astype(partial).astype(working) for part in parts)

        submit(state.stream, "gemm", multiply)
        return 0


CUBLAS = Cublas()
