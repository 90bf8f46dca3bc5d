"""Measured plans, and their CSV file. It holds their features, so any model can be scored on it."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any, NamedTuple

from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import read_text, write_csv
from eqsat.extract.target import AnyTarget, target_in_file

USES = ("fit", "score")
_LABELS = ("device", "graph", "plan", "use", "measured_us")


class Measurement(NamedTuple):
    """One plan of one graph. In the file, each of its `parts` is a row."""

    device: str
    graph: str  # The name tells its shapes too.
    plan: str
    use: str
    measured_us: float
    parts: list[Any]  # Features, of one target.


def write_measurements(path: Path, measurements: Iterable[Measurement], target: AnyTarget) -> None:
    header = target.file_header
    columns = (*header, *_LABELS, *(each.name for each in fields(target.features_type)))
    rows = (
        (*header.values(), *each[:-1], *astuple(part))
        for each in measurements
        for part in each.parts
    )
    write_csv(path, columns, rows)


def read_measurements(path: Path, targets: Sequence[AnyTarget]) -> list[Measurement]:
    table = csv.DictReader(io.StringIO(read_text(path)), skipinitialspace=True)
    found: dict[tuple[str, str], Measurement] = {}
    try:
        table.fieldnames = [name.strip().lower() for name in table.fieldnames or ()]
        _require_columns(table.fieldnames, ("format", *_LABELS))
        for row in table:
            if any(row.values()):  # Spreadsheets leave empty rows at the end.
                new = _measurement(row, targets)
                old = found.setdefault((new.graph, new.plan), new._replace(parts=[]))
                if old[:-1] != new[:-1]:
                    raise EqsatError(f"the rows of plan {new.plan} of {new.graph!r} disagree")
                old.parts.extend(new.parts)
    except (EqsatError, csv.Error) as error:
        raise EqsatError(f"{path}:{max(table.line_num, 1)}: {error}") from None
    if len(devices := {each.device for each in found.values()}) != 1:
        raise EqsatError(f"{path} must hold measurements of one device, but has {sorted(devices)}")
    return list(found.values())


def _require_columns(header: Collection[str], names: Iterable[str]) -> None:
    if len(header) == 1 and set("".join(header)) & set(";\t"):
        raise EqsatError("its columns are not separated by commas; save it as comma-separated CSV")
    if missing := [name for name in names if name not in header]:
        raise EqsatError(f"the first line must name the columns, and has no column {missing[0]!r}")


def _measurement(row: dict[str, Any], targets: Sequence[AnyTarget]) -> Measurement:
    if any(row.get(None, ())) or None in row.values():  # type: ignore[call-overload]
        raise EqsatError("the row has not as many cells as the header")
    target = target_in_file(_number(row, "format"), row.get("target", "").strip().lower(), targets)
    device, graph, plan = (row[name].strip().removeprefix("'") for name in _LABELS[:3])
    if (use := row["use"].strip().lower()) not in USES:
        raise EqsatError(f"use must be fit or score, got {row['use']!r}")
    kinds: dict[str, Any] = {each.name: each.type for each in fields(target.features_type)}
    _require_columns(row, kinds)
    part = target.features_type(**{name: kind(_number(row, name)) for name, kind in kinds.items()})
    target.check_features(part)
    if not (measured_us := _number(row, "measured_us")):
        raise EqsatError("measured_us must be above 0")
    return Measurement(device, graph, plan.removesuffix(".0"), use, measured_us, [part])


def _number(row: dict[str, str], name: str) -> float:
    text = row[name].strip().lower()
    try:
        value = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1e18:
        raise EqsatError(
            f"{name} must be 0 or more, with a decimal point and no other marks, got {row[name]!r}"
        )
    return value
