"""Device profiles, and their TOML files."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from eqsat._core.support.errors import EqsatError, require_format
from eqsat._core.support.storage import read_text

FORMAT = 1
ORIGINS = ("published", "measured", "assumed")
_BUNDLED = Path(__file__).with_name("devices")


class Source(NamedTuple):
    origin: str
    source: str


def _in(unit: str) -> Any:
    return field(metadata={"unit": unit})


@dataclass(frozen=True, kw_only=True)
class Device:
    """What a cost model knows of a GPU. eqsat makes these, and later releases may add fields."""

    name: str
    sms: int = _in("SMs")
    cycles_per_us: float = _in("cycles/us")
    dram_bytes_per_us: float = _in("bytes/us")  # Of a copy, counting bytes read and written.
    l2_bytes: int = _in("bytes")
    l2_bytes_per_us: float = _in("bytes/us")
    sm_bytes_per_us: float = _in("bytes/us")  # What one SM can draw from L2.
    launch_us: float = _in("us")
    latency_us: float = _in("us")  # One trip to DRAM and back.
    matmul_flops_per_us: float = _in("flops/us")  # In float32.
    half_matmul_flops_per_us: float = _in("flops/us")
    overlap: float = _in("exponent")  # The times of a kernel's resources combine in this norm.
    max_cluster: int = _in("blocks")
    max_block_threads: int = _in("threads")
    sm_threads: int = _in("threads")
    sm_blocks: int = _in("blocks")
    sm_registers: int = _in("registers")
    sm_shared_bytes: int = _in("bytes")
    sm_instructions_per_cycle: int = _in("instructions/cycle")
    _sources: Mapping[str, Source] = field(default_factory=dict, compare=False, repr=False)


PARAMETERS = {each.name: each for each in fields(Device) if each.metadata}
_CHOICES = {"max_cluster": (1, 2, 4, 8), "max_block_threads": (64, 128, 256, 512, 1024)}
_RANGES = {"overlap": (1, 16), "launch_us": (0, 1e9), "latency_us": (0, 1e9)}


def with_values(device: Device, values: Mapping[str, object], source: Source) -> Device:
    numbers: dict[str, Any] = {name: _checked(name, value) for name, value in values.items()}
    return replace(device, **numbers, _sources={**device._sources, **dict.fromkeys(values, source)})


def _checked(name: str, value: object) -> float:
    if name not in PARAMETERS:
        raise EqsatError(f"no parameter is named {name!r}; choose from {', '.join(PARAMETERS)}")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise EqsatError(f"{name} must be a number, got {value!r}")
    low, high = _RANGES.get(name, (1, 1e18))
    if not low <= value <= high:
        raise EqsatError(f"{name} must be from {low:g} to {high:g}, got {value}")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise EqsatError(f"{name} must be one of {_CHOICES[name]}, got {value}")
    if PARAMETERS[name].type is int and value % 1:
        raise EqsatError(f"{name} must be a whole number, got {value}")
    return int(value) if PARAMETERS[name].type is int else float(value)


def device_named(name: str) -> Device:
    """A bundled profile, or one in a TOML file."""
    return _read(Path(name)) if name.lower().endswith(".toml") else _bundled(name.lower())


@cache
def _bundled(name: str) -> Device:
    known = sorted(path.stem for path in _BUNDLED.glob("*.toml"))
    if name not in known:
        raise EqsatError(
            f"no device profile is named {name!r}; choose from {', '.join(known)} or FILE.toml"
        )
    return _read(_BUNDLED / f"{name}.toml")


def _read(path: Path) -> Device:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
        require_format(table.pop("format", None), FORMAT)
        name, base = str(table.pop("name", path.stem)), table.pop("base", None)
        entries = {key: _entry(key, given) for key, given in table.items()}
        if base is None and (missing := [key for key in PARAMETERS if key not in table]):
            raise EqsatError(f'it lacks {", ".join(missing)}; add those, or base = "h100"')
        inherited: dict[str, Any] = {} if base is None else vars(_bundled(str(base).lower()))
    except (tomllib.TOMLDecodeError, EqsatError) as error:
        raise EqsatError(f"in {path}: {error}") from None
    sources = {
        **inherited.get("_sources", {}),
        **{key: source for key, (_, source) in entries.items()},
    }
    values: dict[str, Any] = inherited | {key: value for key, (value, _) in entries.items()}
    values.update(name=name, _sources=sources)
    return Device(**values)


def _entry(name: str, given: object) -> tuple[float, Source]:
    entry = given if isinstance(given, dict) else {"value": given}
    value, unit = _checked(name, entry.get("value")), PARAMETERS[name].metadata["unit"]
    if unknown := entry.keys() - {"value", "unit", *Source._fields}:
        raise EqsatError(f"{name} has the unknown key {min(unknown)!r}")
    if entry.get("unit", unit) != unit:
        raise EqsatError(f"{name} must be in {unit}, got {entry['unit']!r}")
    if (origin := entry.get("origin", "assumed")) not in ORIGINS:
        raise EqsatError(f"the origin of {name} must be one of {', '.join(ORIGINS)}")
    return value, Source(origin, str(entry.get("source", "")))


def as_toml(device: Device) -> str:
    entries = {
        name: {"value": getattr(device, name), **each.metadata, **device._sources[name]._asdict()}
        for name, each in PARAMETERS.items()
    }
    return tomli_w.dumps({"format": FORMAT, "name": device.name, **entries})


def device_for(gpu_name: str, attributes: Mapping[str, int]) -> Device:
    """The bundled profile of that GPU, or the nearest with what CUDA's `attributes` say of it."""
    is_recent = attributes["ComputeCapabilityMajor"] >= 9
    base = _bundled("h200" if "H200" in gpu_name else "h100" if is_recent else "a100")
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
