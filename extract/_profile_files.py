"""Profiles as TOML files: those that are bundled with each target, and those of users."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import read_text
from eqsat.extract._profile import Profile, Source, checked, parameters
from eqsat.extract.target import AnyTarget, target_in_file

ORIGINS = ("published", "measured", "assumed")


def profile_named(name: str, targets: Sequence[AnyTarget]) -> Any:
    """A bundled profile, or one in a TOML file, of one of the `targets`."""
    if name.lower().endswith(".toml"):
        return _read(Path(name), targets)
    return _bundled(name.lower(), tuple(targets))


def as_toml(device: Profile, target: AnyTarget) -> str:
    entries = {
        name: {"value": getattr(device, name), "unit": x.unit, **device._sources[name]._asdict()}
        for name, x in parameters(type(device)).items()
    }
    return tomli_w.dumps({**target.file_header, "name": device.name, **entries})


@cache
def _bundled(name: str, targets: tuple[AnyTarget, ...]) -> Profile:
    known = {path.stem: (path, x) for x in targets for path in x.bundled.glob("*.toml")}
    if name not in known:
        choices = ", ".join(sorted(known))
        raise EqsatError(f"no device profile is named {name!r}; choose from {choices} or FILE.toml")
    path, target = known[name]
    return _read(path, [target])


def _read(path: Path, targets: Sequence[AnyTarget]) -> Profile:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
        target = target_in_file(table.pop("format", None), table.pop("target", None), targets)
        kind: type[Profile] = target.profile_type
        name, base = str(table.pop("name", path.stem)), table.pop("base", None)
        entries = {key: _entry(kind, key, given) for key, given in table.items()}
        if base is None and (missing := [key for key in parameters(kind) if key not in table]):
            raise EqsatError(
                f'it lacks {", ".join(missing)}; add those, or base = "{target.default_profile}"'
            )
        inherited = {} if base is None else vars(_bundled(str(base).lower(), (target,)))
    except (tomllib.TOMLDecodeError, EqsatError) as error:
        raise EqsatError(f"in {path}: {error}") from None
    sources = {
        **inherited.get("_sources", {}),
        **{key: source for key, (_, source) in entries.items()},
    }
    values: dict[str, Any] = inherited | {key: value for key, (value, _) in entries.items()}
    values.update(name=name, _sources=sources)
    return kind(**values)


def _entry(kind: type[Profile], name: str, given: object) -> tuple[float, Source]:
    entry = given if isinstance(given, dict) else {"value": given}
    value, unit = checked(kind, name, entry.get("value")), parameters(kind)[name].unit
    if unknown := entry.keys() - {"value", "unit", *Source._fields}:
        raise EqsatError(f"{name} has the unknown key {min(unknown)!r}")
    if entry.get("unit", unit) != unit:
        raise EqsatError(f"{name} must be in {unit}, got {entry['unit']!r}")
    if (origin := entry.get("origin", "assumed")) not in ORIGINS:
        raise EqsatError(f"the origin of {name} must be one of {', '.join(ORIGINS)}")
    return value, Source(origin, str(entry.get("source", "")))
