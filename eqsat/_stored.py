"""Plans on disk: the files that users keep, and the cache.

Both are ZIP archives, whose checksums show damage: `plan.json`, and an `.npy` file for each array.
A kept file also has `names.json`, with the user's names for each graph. A reader may ignore that.
"""

import hashlib
import io
import itertools
import json
import os
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np

from eqsat._core.encoding import NEWEST_FORMAT, decode, encode, fingerprint, format_of
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.open_plan import OpenPlan
from eqsat._core.plan.plan import Plan
from eqsat._core.support.cache import recall, remember
from eqsat._core.support.errors import EqsatError, described, require_format
from eqsat._core.support.progress import Progress, status_line
from eqsat._core.support.storage import read_npy, replacing
from eqsat._open_planning import open_plan
from eqsat._optimizer import Optimization, optimize, search
from eqsat._settings import Settings
from eqsat._stored_names import encoded_names, with_names

_SOURCES = (".py", ".toml", ".h", ".cuh")
_MAGIC = b"PK"  # No ONNX model starts so.
_NAMES = "names.json"

Planned: TypeAlias = tuple[Graph, Plan | OpenPlan]
_AnyPlan = TypeVar("_AnyPlan", Plan, OpenPlan)


def save_plans(path: Path, planned: Sequence[Planned]) -> None:
    """Each graph goes along, for the names and shapes of its inputs and for `--check`."""
    with replacing(path) as draft, draft.open("wb") as file:
        names = [encoded_names(graph) for graph, _ in planned]
        _pack(file, dict(enumerate(itertools.chain(*planned))), [], names)


def load_plans(path: Path) -> list[Planned]:
    """Only a program with open dimensions has several, for sizes that one graph cannot serve."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise EqsatError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    try:
        with file:
            graph, *rest = _unpack(file, []).values()
            planned = list(zip(_named(file, [graph, *rest[1::2]]), rest[::2], strict=True))
    except EqsatError as error:
        raise EqsatError(f"cannot open the plan {path}: {error}") from None
    except Exception as error:  # Each layer of the file has errors of its own.
        raise EqsatError(
            f"{path} is damaged or is not a plan ({described(error)}); save it again"
        ) from None
    return planned


def is_plan(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def cached_plan(
    graph: Graph,
    settings: Settings,
    progress: Progress | None = None,
    searched: Callable[[Optimization], None] = lambda _: None,
) -> Plan:
    def planned(settings: Settings, shown: Progress) -> tuple[Plan, bool]:
        searched(result := optimize(graph, settings, shown))
        return result.after, result.stop_reason == "time_limit"

    return _cached(graph, settings, progress, planned)


def cached_open_plan(graph: Graph, settings: Settings) -> OpenPlan:
    def planned(settings: Settings, shown: Progress) -> tuple[OpenPlan, bool]:
        deadline, found = time.monotonic() + settings.budget.seconds, search(graph, settings, shown)
        plans = open_plan(found, settings, shown)
        return plans, found.stop_reason == "time_limit" or time.monotonic() >= deadline

    return _cached(graph, settings, None, planned)


def _cached(
    graph: Graph,
    settings: Settings,
    progress: Progress | None,
    planned: Callable[[Settings, Progress], tuple[_AnyPlan, bool]],
) -> _AnyPlan:
    """An entry holds no weights: it refers to those of the graph, which are part of its key."""
    weights: list[Array] = []
    key = plan_key(graph, settings, weights)
    if key and (entry := recall("plans", key)):
        plan: _AnyPlan = _unpack(io.BytesIO(entry), weights)
        return plan
    budget = replace(settings.budget, probes=False)
    with nullcontext(progress) if progress else status_line() as shown:
        plan, is_late = planned(replace(settings, budget=budget), shown)
    if key and not is_late:  # A less busy machine may do better.
        _pack(file := io.BytesIO(), plan, weights)
        remember("plans", key, file.getvalue())
    return plan


def plan_key(graph: Graph, settings: Settings, weights: list[Array]) -> str | None:
    """None if the plan must not be cached. The graph's arrays are added to `weights`."""
    return settings.key and f"{_version()} {fingerprint(graph, weights)} {settings.key}"


@cache
def _version() -> str:
    """The optimizer's own source, which tells two states of a checkout apart as well."""
    return source_digest(Path(__file__).parent)


def source_digest(root: Path) -> str:
    digest = hashlib.sha256()
    # In a checkout some folders are symbolic links, which `rglob` would not enter.
    for folder, inner, names in os.walk(root, followlinks=True):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for path in (Path(folder, name) for name in sorted(names) if name.endswith(_SOURCES)):
            digest.update(f"{path.relative_to(root).as_posix()}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def _pack(file: IO[bytes], value: object, known: Sequence[Array], names: object = None) -> None:
    arrays = list(known)
    rows = encode(value, arrays)
    content = {"format": format_of(rows), "rows": rows, "arrays": len(arrays)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("plan.json"), json.dumps(content), zipfile.ZIP_DEFLATED)
        if names:
            archive.writestr(zipfile.ZipInfo(_NAMES), json.dumps(names), zipfile.ZIP_DEFLATED)
        for number in range(len(known), len(arrays)):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, arrays[number], allow_pickle=False)


def _unpack(file: IO[bytes], known: Sequence[Array]) -> Any:
    with zipfile.ZipFile(file) as archive:
        content = json.loads(archive.read("plan.json"))
        require_format(content["format"], NEWEST_FORMAT)
        own = (archive.read(f"{n}.npy") for n in range(len(known), content["arrays"]))
        return decode(content["rows"], [*known, *(read_npy(io.BytesIO(data)) for data in own)])


def _named(file: IO[bytes], graphs: list[Graph]) -> list[Graph]:
    with zipfile.ZipFile(file) as archive:
        if _NAMES not in archive.namelist():
            return graphs
        return [with_names(*x) for x in zip(graphs, json.loads(archive.read(_NAMES)), strict=True)]
