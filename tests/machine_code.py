"""Compiles generated CUDA for a GPU without one, by NVRTC, and reads what the compiler made."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import files
from pathlib import Path

from eqsat._core.gpu.grid import MAX_SHARED_BYTES, grid_of
from eqsat.extract.gpu.bundles import phases_of
from eqsat.extract.gpu.detection import CAPABILITIES
from eqsat.runtime.cuda.codegen import COMPILE_OPTIONS, generate, module_source


@dataclass(frozen=True)
class MachineCode:
    name: str
    binary: bytes
    registers: int
    local_bytes: int  # The stack frame, which holds spills and arrays indexed at run time.
    shared_bytes: int

    @property
    def listing(self):
        return _listings(self.binary)[self.name]

    @property
    def opcodes(self):
        return Counter(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?(?!NOP)(\w+)", self.listing))

    @property
    def loads(self):
        """Global load instructions, by their width in bytes."""
        return _widths("LDG", self.listing)

    @property
    def stores(self):
        return _widths("STG", self.listing)


def compiled(source, architecture="sm_90"):
    """The machine code of each kernel, by name."""
    from cuda.bindings import nvrtc

    options = [*COMPILE_OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"plan.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert b"ptxas warn" not in log, log.decode()  # Such as for launch bounds that it ignores.
    binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, binary)
    nvrtc.nvrtcDestroyProgram(program)

    reports = re.findall(
        r"properties for (\w+)\D+(\d+) bytes stack frame.*?Used (\d+) registers"
        r"(?:[^\n]*?(\d+) bytes smem)?",
        log.decode(),
        re.DOTALL,
    )
    return {
        name: MachineCode(name, binary, int(registers), int(local), int(shared or 0))
        for name, local, registers, shared in reports
    }


def compiled_within_limits(plan, device):
    """The machine code of each launch, which takes no more of that GPU than it was priced for."""
    launches = generate(plan)
    kernels = compiled(module_source(launches), f"sm_{CAPABILITIES[device.name]}")
    codes = [kernels[launches[step.work].name] for step in plan.launches]
    for step, code in zip(plan.launches, codes, strict=True):
        grid, priced = grid_of(step), phases_of(step)[0][0]
        assert not code.local_bytes, f"{code.name} spills"
        assert code.shared_bytes <= priced.shared_bytes <= MAX_SHARED_BYTES
        assert grid.cluster <= device.max_cluster
        room = device.sm_registers // grid.threads
        assert room // code.registers >= 1
        # The registers of other kernels are the compiler's choice, and only estimated.
        if grid.registers:
            assert room // code.registers >= room // max(priced.registers, 64)
    return codes


@lru_cache(4)
def _listings(binary):
    (tool,) = (path for path in files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "plan.cubin")
        cubin.write_bytes(binary)
        text = subprocess.check_output([tool.locate(), "--print-code", cubin], text=True)
    parts = re.split(r"^\.text\.(\w+):", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _widths(opcode, listing):
    def width(modifiers):
        bits = re.search(r"\.[US]?(8|16|64|128)\b", modifiers)
        return int(bits[1]) // 8 if bits else 4

    return Counter(map(width, re.findall(rf"\b{opcode}(\.\S+)", listing)))
