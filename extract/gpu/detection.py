"""The profile of the GPU at hand."""

from collections.abc import Mapping
from dataclasses import replace

from eqsat.extract._profile import Source, with_values
from eqsat.extract._profile_files import profile_named
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.target import GPU


def device_for(gpu_name: str, capability: int, attributes: Mapping[str, int]) -> Device:
    """The bundled profile of that GPU, or the nearest with what CUDA's `attributes` say of it.

    The compute `capability` is 90 for 9.0.
    """
    nearest = "h200" if "H200" in gpu_name else "h100" if capability >= 90 else "a100"
    base: Device = profile_named(nearest, [GPU])
    if base.name.upper() in gpu_name and attributes["MultiProcessorCount"] == base.sms:
        return base
    names = {
        "sms": "MultiProcessorCount",
        "l2_bytes": "L2CacheSize",
        "sm_threads": "MaxThreadsPerMultiProcessor",
        "sm_blocks": "MaxBlocksPerMultiprocessor",
        "sm_shared_bytes": "MaxSharedMemoryPerMultiprocessor",
    }
    values: dict[str, float] = {ours: attributes.get(its, 0) for ours, its in names.items()}
    # Clocks are in kHz, and memory moves on both edges. A copy reaches about 90% of that.
    peak = attributes.get("MemoryClockRate", 0) * attributes.get("GlobalMemoryBusWidth", 0) / 4e3
    values |= {"cycles_per_us": attributes.get("ClockRate", 0) / 1e3}
    values |= {"dram_bytes_per_us": 0.9 * peak, "l2_bytes_per_us": 2.5 * 0.9 * peak}
    known = {name: value for name, value in values.items() if value >= 1}
    source = Source("published", "From the attributes that CUDA reports")
    return replace(with_values(base, known, source), name=gpu_name)
