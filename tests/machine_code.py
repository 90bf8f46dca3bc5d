"""Compiles generated CUDA for a GPU without one, by NVRTC, and reads what the compiler made."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path

from eqsat.runtime.cuda.codegen import COMPILE_OPTIONS


@dataclass(frozen=True)
class MachineCode:
    registers: int
    local_bytes: int  # The stack frame, which holds spills and arrays indexed at run time.
    loads: Counter  # Global load instructions, by their width in bytes.
    stores: Counter


def compiled(source, architecture="sm_90"):
    """The machine code of each kernel, by name."""
    from cuda.bindings import nvrtc

    options = [*COMPILE_OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"plan.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, binary)
    nvrtc.nvrtcDestroyProgram(program)

    listings = _listings(binary)
    reports = re.findall(
        r"properties for (kernel\d+)\D+(\d+) bytes stack frame.*?Used (\d+) registers",
        log.decode(),
        re.DOTALL,
    )
    return {
        name: MachineCode(
            int(registers),
            int(local),
            _widths("LDG", listings[name]),
            _widths("STG", listings[name]),
        )
        for name, local, registers in reports
    }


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
