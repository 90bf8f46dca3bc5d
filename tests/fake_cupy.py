"""A stand-in for the part of CuPy that the cuda back end uses, over the simulated GPUs.

It spares the quick tests a large download. `test_real_cupy.py` holds it to the real package, and
runs the same tests with that.
"""

import ctypes
import sys
import threading
import weakref
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from eqsat.runtime.cuda import backend, blas, cublas, timing, uploads
from tests import simulated_gpu as gpu

__all__ = ["argsort", "asarray", "cuda", "from_dlpack", "lib", "matmul", "ndarray", "zeros"]
__version__ = "14.0.0"

_local = threading.local()
_pool = defaultdict(list)  # As in CuPy, freed memory serves the stream that it was taken on.


class Device:
    def __init__(self, device=None):
        self.id = gpu.getDevice() if device is None else device
        self.compute_capability = str(gpu.CAPABILITIES[self.id])
        self.attributes = {name: values[self.id] for name, values in gpu.ATTRIBUTES.items()}

    def __enter__(self):
        self._outer = gpu.getDevice()
        gpu.setDevice(self.id)
        return self

    def __exit__(self, *args):
        gpu.setDevice(self._outer)

    def synchronize(self):
        with Device(self.id):
            gpu.deviceSynchronize()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else gpu.streamCreateWithPriority(non_blocking, 0)

    @classmethod
    def from_external(cls, obj):
        stream = cls(null=True)
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __eq__(self, other):
        return self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        _streams().append(self)
        return self

    def __exit__(self, *args):
        _streams().pop()

    def synchronize(self):
        gpu.streamSynchronize(self.ptr)

    def is_capturing(self):
        return gpu.streamIsCapturing(self.ptr)

    def begin_capture(self):
        gpu.streamBeginCapture(self.ptr)

    def end_capture(self):
        graph = gpu.streamEndCapture(self.ptr)
        return SimpleNamespace(launch=lambda: gpu.graphLaunch(graph, _stream()))


def _streams():
    return _local.__dict__.setdefault(gpu.getDevice(), [Stream(null=True)])


def _stream():
    return _streams()[-1].ptr


class Event:
    def __init__(self):
        self.ptr = gpu.eventCreateWithFlags(0)

    def record(self):
        gpu.eventRecord(self.ptr, _stream())

    def synchronize(self):
        gpu.eventSynchronize(self.ptr)


class MemoryPointer:
    def __init__(self, ptr, device_id):
        self.ptr, self.device_id = ptr, device_id

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset, self.device_id)

    def memset_async(self, value, size):
        gpu.memsetAsync(self.ptr, value, size, _stream())

    def copy_from_device_async(self, src, size):
        gpu.memcpyAsync(self.ptr, src.ptr, size, None, _stream())


class ndarray:  # noqa: N801
    """Its NumPy array lies in the GPU's memory, where only queued work may touch it."""

    __module__ = "cupy"

    def __init__(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        free = _pool[gpu.getDevice(), _stream(), size]
        address = free.pop() if free else gpu.malloc(size)
        self._block, self.device = MemoryPointer(address, gpu.getDevice()), Device()
        weakref.finalize(self._block, free.append, address)
        self._array = np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))

    def _viewed(self, array):
        view = object.__new__(ndarray)
        view._block, view.device, view._array = self._block, self.device, array
        return view

    shape = property(lambda self: self._array.shape)
    dtype = property(lambda self: self._array.dtype)
    size = property(lambda self: self._array.size)
    nbytes = property(lambda self: self._array.nbytes)
    flags = property(lambda self: self._array.flags)
    data = property(lambda self: MemoryPointer(self._array.ctypes.data, self.device.id))
    T = property(lambda self: self._viewed(self._array.T))

    def reshape(self, shape):
        return self._viewed(self._array.reshape(shape))

    def view(self, dtype=None):
        return self._viewed(self._array.view(dtype or self.dtype))

    def __getitem__(self, key):
        return self._viewed(self._array[key])

    def __setitem__(self, key, value):
        target, source = self._array, value._array
        gpu.submit(_stream(), "cupy_copy", lambda: target.__setitem__(key, source))

    def copy(self, order="C"):
        new = ndarray(self.shape, self.dtype)
        new[...] = self
        return new

    def get(self):
        with Device(self.device.id):
            gpu.streamSynchronize(_stream())
        return self._array.copy()

    def tolist(self):
        return self.get().tolist()

    def __dlpack__(self, **options):
        return self

    def __dlpack_device__(self):
        return 2, self.device.id


def from_dlpack(array):
    return array.__dlpack__(stream=_stream() or 1).view()


def asarray(a, blocking=False):
    if isinstance(a, ndarray):
        return a
    if not a.ndim and a == 0:  # Whatever its sign.
        return zeros((), a.dtype)
    if gpu.streamIsCapturing(_stream()):
        raise RuntimeError("the current stream is capturing, so H2D transfers are disallowed")
    new, staged = ndarray(a.shape, a.dtype), a.copy()
    target = new._array
    gpu.submit(_stream(), "memcpy", lambda: np.copyto(target, staged))
    if blocking:
        gpu.streamSynchronize(_stream())
    return new


def zeros(shape, dtype):
    new = ndarray(shape, dtype)
    new.data.memset_async(0, new.nbytes)
    return new


def matmul(x1, x2):
    new = ndarray((np.empty(x1.shape, bool) @ np.empty(x2.shape, bool)).shape, x1.dtype)
    a, b, result = x1._array, x2._array, new._array
    gpu.submit(_stream(), "cupy_matmul", lambda: np.copyto(result, a @ b))
    return new


def argsort(a):
    new = ndarray(a.shape, np.int64)
    gpu.argsort(a.data.ptr, a.shape, a.dtype, new.data.ptr, _stream())
    return new


def _as_strided(x, shape, strides):
    return x._viewed(np.lib.stride_tricks.as_strided(x._array, shape, strides))


class Module:
    def load(self, cubin):
        self.ptr = gpu.moduleLoadData(cubin)

    def get_function(self, name):
        function = gpu.moduleGetFunction(self.ptr, name)
        return lambda grid, block, args: gpu.launch(
            function, *grid, *block, _stream(), lambda i: _word(args[i])
        )


def _word(argument):
    return int(argument) if isinstance(argument, np.unsignedinteger) else argument.data.ptr


def _compile_using_nvrtc(source, options):
    gpu.log.append(("nvrtc", None))
    gpu.sources[source.encode()] = source
    return source.encode(), None


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided))
cuda = SimpleNamespace(
    is_available=lambda: True,
    Device=Device,
    Event=Event,
    MemoryPointer=MemoryPointer,
    Module=Module,
    Stream=Stream,
    cublas=SimpleNamespace(),
    get_current_stream=lambda: _streams()[-1],
    get_elapsed_time=lambda start_event, end_event: gpu.eventElapsedTime(
        start_event.ptr, end_event.ptr
    ),
    compiler=SimpleNamespace(compile_using_nvrtc=_compile_using_nvrtc),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0), getSupportedArchs=lambda: (75, 90, 121)),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDevice=gpu.getDevice,
        getDeviceCount=gpu.getDeviceCount,
        getDeviceProperties=gpu.getDeviceProperties,
        runtimeGetVersion=lambda: 13000,
    ),
)


def install(monkeypatch):
    """Gives the CuPy that then runs on the simulated GPUs: this one, or the real one if it does."""
    gpu.log.clear()
    monkeypatch.setattr(timing, "FLUSH_BYTES", 1 << 14)
    monkeypatch.setattr(timing, "FLUSH_US", 1e9)
    monkeypatch.setattr(timing, "REPEATS", 1)
    if "tests.real_cupy" not in sys.modules:
        monkeypatch.setitem(sys.modules, "cupy", sys.modules[__name__])
        monkeypatch.setattr(cublas, "library", lambda: gpu.CUBLAS)
        # What is kept from call to call must not pass between these GPUs and a real one.
        monkeypatch.setattr(blas, "_local", threading.local())
        monkeypatch.setattr(uploads, "_local", threading.local())
        monkeypatch.setattr(backend, "handle_of", lambda _: cublas.Handle())
    return sys.modules["cupy"]
