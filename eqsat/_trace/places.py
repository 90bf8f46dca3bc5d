"""Which line of the user's code a message is about."""

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import numpy as np

from eqsat._core.support.errors import EqsatError

_OURS = Path(__file__).parents[1], Path(np.__file__).parent
_LIBRARIES = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


class Place(NamedTuple):
    file: str = ""
    line: int = 0


class PlacedError(EqsatError):
    def __init__(self, place: Place, reason: str) -> None:
        code = linecache.getline(*place).strip()
        quoted = f"\n    {code}" if code else ""
        super().__init__(f"{place.file}:{place.line}: {reason}{quoted}" if place.file else reason)
        self.place, self.reason = place, reason

    def __reduce__(self) -> tuple[type, tuple[Place, str]]:
        return PlacedError, (self.place, self.reason)


def users_line(error: BaseException | None = None) -> Place:
    """Where the error was raised, or else what is running now."""
    if error is not None:
        return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))
    return _innermost(traceback.walk_stack(sys._getframe()))


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place:
    """A library's line is named only if the traced function has none of the user's."""
    found = Place()
    for frame, line in frames:
        if frame.f_globals.get("__name__") == "eqsat._trace.tracing":  # It called the function.
            break
        if not is_library(file := frame.f_code.co_filename):
            return Place(file, line)
        if not (found.file or _is_ours(file)):
            found = Place(file, line)
    return found


@cache
def is_library(file: str) -> bool:
    return file.startswith("<frozen") or any(map(Path(file).is_relative_to, _OURS + _LIBRARIES))


@cache
def _is_ours(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _OURS))
