"""The profile of the CPU at hand."""

from collections.abc import Mapping
from dataclasses import replace

from eqsat.extract._profile import Source, with_values
from eqsat.extract._profile_files import profile_named
from eqsat.extract.cpu.device import CpuDevice
from eqsat.extract.cpu.target import CPU

# A virtual machine reports the whole of a cache that it shares with others.
MAX_L3_BYTES_PER_CORE = 16 << 20


def device_for(attributes: Mapping[str, int]) -> CpuDevice:
    """The bundled profile's rates, with this processor's cores, vectors and caches."""
    base: CpuDevice = profile_named(CPU.default_profile, [CPU])
    known = dict(attributes)
    if "l3_bytes" in known:
        known["l3_bytes"] = min(known["l3_bytes"], known["cores"] * MAX_L3_BYTES_PER_CORE)
    changed = {name: value for name, value in known.items() if value != getattr(base, name)}
    source = Source("published", "As the operating system reports it")
    return replace(with_values(base, changed, source), name=CPU.name)
