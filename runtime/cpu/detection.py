"""What the processor at hand says of itself."""

import contextlib
import math
import os
from functools import cache
from numbers import Integral
from pathlib import Path

from eqsat._core.support.errors import EqsatError
from eqsat.runtime.cpu.jit import UnsupportedCpuError, instruction_set

MAX_THREADS = 1024


def cpu_fault() -> str | None:
    """Why the `cpu` back end cannot run here."""
    try:
        instruction_set()
    except UnsupportedCpuError as error:
        return str(error)
    return None


def cpu_name() -> str:
    return f"{usable_cores()} cores of {instruction_set().cpu}"


def usable_cores() -> int:
    """Those that the process may run on, within its container's quota of processor time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, _quota(), MAX_THREADS))


def thread_count(given: object = None) -> int:
    """What the user asked for, or else `EQSAT_NUM_THREADS`, or else the usable cores."""
    name, count = "threads", given
    if given is None:
        name, given = "EQSAT_NUM_THREADS", os.environ.get("EQSAT_NUM_THREADS", "").strip()
        if not given:
            return usable_cores()
        count = int(given) if given.isdecimal() and len(given) < 10 else None
    if isinstance(count, bool) or not (
        isinstance(count, Integral) and 0 < int(count) <= MAX_THREADS
    ):
        raise EqsatError(f"{name} must be a whole number from 1 to {MAX_THREADS}, got {given!r}")
    return int(count)


def cpu_attributes() -> dict[str, int]:
    """By the names of a profile's parameters. Only Linux tells the sizes of the caches."""
    return {"cores": usable_cores(), "vector_bytes": instruction_set().vector_bytes, **_caches()}


@cache
def _quota() -> float:
    with contextlib.suppress(OSError, ValueError):  # The file says "max" if there is none.
        allowed, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return math.ceil(allowed / period)
    return math.inf


@cache
def _caches() -> dict[str, int]:
    found = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, size = ((folder / name).read_text().strip() for name in ("level", "size"))
            if level in ("2", "3") and (kilobytes := int(size.removesuffix("K"))):
                found[f"l{level}_bytes"] = kilobytes << 10
    return found
