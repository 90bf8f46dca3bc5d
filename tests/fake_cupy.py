"""A stand-in for the part of CuPy that the cuda back end uses, with the emulator as its GPU.

It tests our side of the calls. It cannot show that CuPy or a GPU accepts them.
"""

import ctypes
import functools
import itertools
import re
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np

from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.kernel import Buffer
from eqsat.runtime.cuda import timing
from eqsat.runtime.cuda.codegen import Launch
from eqsat.runtime.cuda.emulate import EmulatedModule


class Array(np.ndarray):
    __module__ = "cupy"

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data, device_id=0)

    def get(self):
        return np.array(self)


ndarray = Array


def asarray(array, order="K"):
    return np.asarray(array, order=order).view(Array)


def zeros(size, dtype):
    return np.zeros(size, dtype).view(Array)


def matmul(a, b):
    assert isinstance(a, Array)
    assert isinstance(b, Array)
    return np.matmul(a, b)


def as_strided(array, shape, strides):
    return np.lib.stride_tricks.as_strided(array, shape, strides, subok=True)


def gemm_strided_batched(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    """By cuBLAS's manual: matrices are column-major, and C = alpha * op(A) @ op(B) + beta * C."""
    a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    working = np.dtype({68: "f4", 70: "f8"}[compute])

    def matrices(pointer, code, leading, stride, rows, columns):
        assert leading >= rows
        dtype = {0: DType.F32, 1: DType.F64, 2: DType.F16, 14: DType.BF16}[code].numpy
        size = (count - 1) * stride + (columns - 1) * leading + rows
        memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(pointer)
        strides = np.array([stride, 1, leading]) * dtype.itemsize
        return np.ndarray((count, rows, columns), dtype, memory, strides=strides)

    factors = [np.frombuffer(ctypes.string_at(x, working.itemsize), working) for x in (alpha, beta)]
    assert (handle, *factors) == ("handle", 1, 0)
    first = matrices(*a, k, m).swapaxes(1, 2) if turn_a else matrices(*a, m, k)
    second = matrices(*b, n, k).swapaxes(1, 2) if turn_b else matrices(*b, k, n)
    matrices(*c, m, n)[...] = first.astype(working) @ second.astype(working)


lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=as_strided))


log = []  # What has reached the GPU: the name of each kernel, or "graph", with its stream.


class Stream:
    _current = threading.local()
    _numbers = itertools.count(16)

    def __init__(self, non_blocking=False):
        self.ptr, self.captured = next(self._numbers), None

    def __enter__(self):
        self._outer, self._current.stream = get_current_stream(), self
        return self

    def __exit__(self, *_):
        self._current.stream = self._outer

    def is_capturing(self):
        return self.captured is not None

    def begin_capture(self):
        assert self.ptr, "the default stream cannot capture"
        self.captured = []

    def end_capture(self):
        work, self.captured = self.captured, None
        return SimpleNamespace(launch=lambda on: on.submit("graph", lambda: [f() for f in work]))

    def submit(self, name, work):
        if self.is_capturing():
            self.captured.append(work)
        else:
            log.append((name, self))
            work()


NULL = Stream()
NULL.ptr = 0


def get_current_stream():
    return getattr(Stream._current, "stream", NULL)


class Event:
    def record(self):
        self.seconds = time.perf_counter()

    def synchronize(self):
        pass


class Module:
    def load(self, binary):
        self.source = binary.decode()

    def get_function(self, name):
        (body,) = re.findall(rf"[^\n]*\s{name}\(.*?^}}", self.source, re.DOTALL | re.MULTILINE)
        cluster = int((re.findall(r"__cluster_dims__\((\d)", body) or [1])[0])

        @functools.cache
        def compiled(grid, block, count):
            launch = Launch(name, body, *grid, *block, (Buffer,) * count, cluster)
            return functools.partial(EmulatedModule(self.source, [launch]).launch, launch)

        def call(grid, block, arguments):
            assert all(isinstance(array, Array) for array in arguments)
            # A GPU keeps addresses, and not arrays.
            places = [
                SimpleNamespace(ctypes=SimpleNamespace(data=x.data.ptr), nbytes=x.nbytes)
                for x in arguments
            ]
            run = compiled(grid, block, len(arguments))
            get_current_stream().submit(name, lambda: run(places))

        return call


def compile_using_nvrtc(source, options):
    log.append(("nvrtc", None))
    return source.encode(), None


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


# CuPy has a key for each `cudaDevAttr` constant that it exports, and none for the capability.
device = SimpleNamespace(id=0, compute_capability="90", attributes={"MultiProcessorCount": 132})
cuda = SimpleNamespace(
    is_available=lambda: True,
    Device=lambda: device,
    Event=Event,
    Module=Module,
    Stream=Stream,
    cublas=SimpleNamespace(gemmStridedBatchedEx=gemm_strided_batched),
    device=SimpleNamespace(get_cublas_handle=lambda: "handle"),
    get_current_stream=get_current_stream,
    get_elapsed_time=lambda start, end: 1000 * (end.seconds - start.seconds),
    compiler=SimpleNamespace(compile_using_nvrtc=compile_using_nvrtc),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=lambda: 13000,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {"name": b"H200"},
    ),
)


def install(monkeypatch):
    log.clear()
    monkeypatch.setattr(timing, "FLUSH_BYTES", 1 << 14)
    monkeypatch.setattr(timing, "FLUSH_US", 1e9)
    monkeypatch.setattr(timing, "REPEATS", 1)
    monkeypatch.setitem(sys.modules, "cupy", sys.modules[__name__])
