"""The `emulate` back end: compiles the generated CUDA for the host with g++, and runs that."""

import _ctypes
import ctypes
import platform
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.plan.calls import Call
from eqsat._core.plan.plan import Plan, Step
from eqsat._core.support.cache import cached
from eqsat._core.support.errors import EqsatError
from eqsat.runtime._executor import Action
from eqsat.runtime._host import HostMemory
from eqsat.runtime.cuda.calls import Caller
from eqsat.runtime.cuda.codegen import Function, Launch, generate, module_source, resource

_FLAGS = (
    "-std=c++17",
    "-O1",
    "-shared",
    "-fPIC",
    "-w",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-exceptions",
)
_WAITING_CALLS = ("combine", "scan_step", "__syncthreads", "__shfl", "cluster_sync")


class EmulatedModule:
    """CUDA source, compiled for the host."""

    def __init__(self, source: str, launches: Iterable[Launch]) -> None:
        compiler = shutil.which("g++")
        if compiler is None:
            raise EqsatError("the emulate back end needs g++ on the PATH; install it or use numpy")
        entries = dict.fromkeys(map(_entry_point, launches))
        unit = "\n".join([resource("emulator.h"), source, *entries])
        with tempfile.TemporaryDirectory(prefix="eqsat-") as folder:
            library = Path(folder, "kernels.so")

            def compiled() -> bytes:
                command = [compiler, *_FLAGS, "-x", "c++", "-", "-o", str(library)]
                done = subprocess.run(
                    command, input=unit, capture_output=True, text=True, check=False
                )
                if done.returncode:
                    raise RuntimeError(f"g++ rejected the generated source:\n{done.stderr}")
                return library.read_bytes()

            library.write_bytes(
                cached("kernels", f"{platform.platform()} {_FLAGS}\n{unit}", compiled)
            )
            self._library = ctypes.CDLL(str(library))
        # ctypes itself never unloads one.
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False
        self._lock = threading.Lock()  # The emulator's state is global to the library.

    def launch(self, launch: Launch, blocks: int, arguments: Sequence[Any]) -> None:
        """The arguments are its arrays, and then its parameters."""
        words = [word for argument in arguments for word in _words(argument)]
        entry = self._library[f"launch_{launch.name}"]
        entry.restype = ctypes.c_char_p
        with self._lock:
            fault = entry(blocks, launch.threads, (ctypes.c_uint64 * len(words))(*words))
        if fault:
            raise RuntimeError(f"in {launch.name}, {fault.decode()}")


def _words(argument: Any) -> tuple[int, int]:
    """As the emulator's `Argument`."""
    if isinstance(argument, int | np.integer):
        return int(argument), 0
    return argument.ctypes.data, argument.nbytes


def _entry_point(launch: Launch) -> str:
    cooperative = int(any(call in launch.source for call in _WAITING_CALLS))
    return (
        f'extern "C" const char* launch_{launch.name}'
        "(unsigned blocks, unsigned threads, const emulator::Argument* arguments) {\n"
        f"  return emulator::launch<{launch.name}>"
        f"(blocks, threads, {launch.cluster}, {cooperative}, arguments);\n}}"
    )


class EmulatedProcessor(HostMemory):
    def __init__(self) -> None:
        self._caller = Caller()

    def caller(self, call: Call) -> Action:
        return self._caller.action(self, call)

    def argsort(self, keys: Array) -> Array:
        return np.argsort(keys, kind="stable")

    def load(self, launches: Mapping[Any, Launch]) -> dict[Any, Function]:
        """Compiles them as one module, which lives as long as any of its functions."""
        module = EmulatedModule(module_source(launches), launches.values())
        return {key: partial(module.launch, launch) for key, launch in launches.items()}


class EmulatedMachine(EmulatedProcessor):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._launches = generate(plan)
        self._functions = self.load(self._launches) if plan.launches else {}

    def launcher(self, step: Step) -> Action:
        launch, function = self._launches[step.work], self._functions[step.work]
        return lambda memory: function(launch.blocks, launch.pack(memory))
