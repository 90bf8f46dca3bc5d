"""A pytest plugin that runs the real CuPy, with the real NVRTC, on the simulated GPUs.

    pytest -p tests.real_cupy tests/test_calls.py

CuPy reaches CUDA through two Cython modules. Its other modules take their functions from a table
of capsules when they are imported, so ours go into that table first.
"""

import ctypes
import functools
import os
import re
import sys
import traceback

import pytest
from cupy_backends.cuda.api import driver, runtime

from eqsat.runtime.cuda import cublas
from tests import simulated_gpu as gpu

_C_TYPES = {
    "PyObject *": ctypes.py_object,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "float": ctypes.c_float,
}
_IGNORED = """free freeHost eventDestroy streamDestroy graphDestroy graphExecDestroy moduleUnload
    _ensure_context"""
_ATTRIBUTE_NAMES = {v: k[11:] for k, v in vars(runtime).items() if k.startswith("cudaDevAttr")}
_CAPABILITY_DIGITS = {75: 0, 76: 1}  # cudaDevAttrComputeCapabilityMajor and Minor.

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_kept, _faults = [], []


def _attribute(number, device):
    if number in _CAPABILITY_DIGITS:
        return divmod(gpu.CAPABILITIES[device], 10)[_CAPABILITY_DIGITS[number]]
    return gpu.ATTRIBUTES.get(_ATTRIBUTE_NAMES.get(number), (0, 0))[device]


def _memory_type(address):
    """As cudaMemoryType: unregistered, pinned, or on a GPU."""
    found = gpu.extent(address)
    return 0 if found is None else 1 if found[1] == gpu.HOST else 2


def _launch(function, blocks, _y, _z, threads, _ty, _tz, shared, stream, arguments, extra):
    table = ctypes.cast(arguments, ctypes.POINTER(ctypes.POINTER(ctypes.c_ssize_t)))
    gpu.launch(function, blocks, threads, stream, lambda i: table[i][0])


def _memcpy(target, source, size, kind):
    gpu.memcpyAsync(target, source, size, kind, 0)
    gpu.streamSynchronize(0)


_FUNCTIONS = {
    **vars(gpu),
    **dict.fromkeys(_IGNORED.split(), lambda *_: None),
    "deviceGetAttribute": _attribute,
    "runtimeGetVersion": lambda: driver.get_build_version(),
    "hostAlloc": lambda size, flags: gpu.malloc(size, gpu.HOST),
    "pointerGetMemoryType": _memory_type,
    "pointerGetAttributes": lambda x: runtime.PointerAttributes(
        gpu.getDevice(), x, x, _memory_type(x)
    ),
    "memcpy": _memcpy,
    "launchKernel": _launch,
}


def _replace(module, name, function):
    """Cython adds a flag, and one more argument for all the optional ones. Both are dropped."""
    signature = _name_of(module.__pyx_capi__[name])
    result, listed = re.fullmatch(r"(.*?) ?\((.*)\)", signature.decode()).groups()
    kinds = [_C_TYPES[kind] for kind in listed.split(", ") if kind in _C_TYPES]
    result = _C_TYPES.get(result, ctypes.py_object)

    def call(*arguments):
        try:
            value = function(*arguments)
        except Exception:  # It cannot pass through C.
            _faults.append(traceback.format_exc())
            value = None
        # ctypes would hand over None without a reference.
        return 0 if value is None else value

    callback = ctypes.PYFUNCTYPE(result, *kinds)(call)
    _kept.append((callback, signature))
    module.__pyx_capi__[name] = _capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)
    setattr(module, name, lambda *arguments: function(*arguments[: len(kinds)]))


def _connect():
    for module in driver, runtime:
        for name in module.__pyx_capi__.keys() & _FUNCTIONS.keys():
            _replace(module, name, _FUNCTIONS[name])
    import cupy
    from cupy.cuda import compiler, thrust

    def argsort(a, real=cupy.argsort):
        """CuPy checks and copies the keys, and allocates the result. Thrust cannot run here."""
        order = real(a)
        assert (order.dtype, order.shape, order.flags.c_contiguous) == ("int64", a.shape, True)
        gpu.argsort(
            a.data.ptr, a.shape, a.dtype, order.data.ptr, cupy.cuda.get_current_stream().ptr
        )
        return order

    def compile_and_note(source, *options):
        binary, names = compile_for_real(source, *options)
        gpu.log.append(("nvrtc", None))
        gpu.sources[binary] = source
        return binary, names

    compile_for_real, compiler.compile_using_nvrtc = compiler.compile_using_nvrtc, compile_and_note
    cupy.argsort, thrust.argsort = functools.wraps(cupy.argsort)(argsort), lambda *_: None
    real, cublas.library = cublas.library, lambda: gpu.CUBLAS
    return real


real_cublas = _connect()


def pytest_collection_modifyitems(items):
    """What reaches no GPU would only repeat the quick tests."""
    items[:] = [
        x
        for x in items
        if x.path.stem == "with_real_cupy" or {"cupy", "cuda", "cli"} & {*x.fixturenames}
    ]


@pytest.fixture(autouse=True)
def no_faults():
    yield
    found, _faults[:] = "".join(_faults), []
    assert not found, found


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main():
    """CuPy's destructors would call our functions after Python has ended."""
    status = yield
    sys.stdout.flush()
    os._exit(status)
