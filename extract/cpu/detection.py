"""The profile of the CPU at hand."""

from collections.abc import Mapping
from dataclasses import replace

from eqsat.extract._profile import Source, with_values
from eqsat.extract._profile_files import profile_named
from eqsat.extract.cpu.device import CpuDevice
from eqsat.extract.cpu.target import CPU


def device_for(attributes: Mapping[str, int]) -> CpuDevice:
    """The bundled profile's rates, with this processor's cores, vectors and caches."""
    base: CpuDevice = profile_named(CPU.default_profile, [CPU])
    changed = {name: value for name, value in attributes.items() if value != getattr(base, name)}
    source = Source("published", "As the operating system reports it")
    return replace(with_values(base, changed, source), name=CPU.name)
