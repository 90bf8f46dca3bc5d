"""What the profiles of all targets share: numbers, each with its unit, its range and its source."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeVar

from eqsat._core.support.errors import EqsatError


class Source(NamedTuple):
    origin: str
    source: str


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A target's subclass adds its numbers, each an `int` or a `float` made by `parameter`."""

    name: str
    _sources: Mapping[str, Source] = field(default_factory=dict, compare=False, repr=False)


P = TypeVar("P", bound=Profile)


class Parameter(NamedTuple):
    kind: object
    unit: str
    low: float = 1
    high: float = 1e18
    choices: tuple[int, ...] = ()


def parameter(unit: str, low: float = 1, high: float = 1e18, choices: tuple[int, ...] = ()) -> Any:
    return field(metadata={"unit": unit, "low": low, "high": high, "choices": choices})


def parameters(kind: type[Profile]) -> dict[str, Parameter]:
    return {x.name: Parameter(x.type, **x.metadata) for x in fields(kind) if x.metadata}


def with_values(device: P, values: Mapping[str, object], source: Source) -> P:
    numbers: dict[str, Any] = {name: checked(type(device), name, x) for name, x in values.items()}
    return replace(device, **numbers, _sources={**device._sources, **dict.fromkeys(values, source)})


def checked(kind: type[Profile], name: str, value: object) -> float:
    if name not in (known := parameters(kind)):
        raise EqsatError(f"no parameter is named {name!r}; choose from {', '.join(known)}")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise EqsatError(f"{name} must be a number, got {value!r}")
    number, _, low, high, choices = known[name]
    if not low <= value <= high:
        raise EqsatError(f"{name} must be from {low:g} to {high:g}, got {value}")
    if choices and value not in choices:
        raise EqsatError(f"{name} must be one of {choices}, got {value}")
    if number is int and value % 1:
        raise EqsatError(f"{name} must be a whole number, got {value}")
    return int(value) if number is int else float(value)
