"""Python files of the user's: rules, cost models and extractors."""

import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from eqsat._core.support.errors import EqsatError, described, last_line


def run_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise EqsatError(f"cannot read {path}: there is no such file")
    try:
        return runpy.run_path(str(path))
    except SyntaxError as error:
        raise EqsatError(f"{error.filename or path}:{error.lineno or 1}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise EqsatError(f"{path}:{last_line(error, str(path)) or 1}: {described(error)}") from None


def plugged_in(kind: str, given: object, built_in: Mapping[str, Any]) -> Any:
    """A function that is given as itself, by a name of ours, or as `FILE.py:NAME`."""
    if callable(given):
        return given
    if given in built_in:
        return built_in[str(given)]
    file, _, name = str(given).rpartition(":")
    if not file.lower().endswith(".py"):
        raise EqsatError(
            f"no {kind} is named {given!r}; choose from {', '.join(built_in)}, or give FILE.py:NAME"
        )
    found = run_file(Path(file)).get(name)
    if not callable(found):
        raise EqsatError(f"{file} has no function named {name!r}")
    return found


def name_of(function: Callable[..., object]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def failure(kind: str, function: Callable[..., object], error: Exception) -> EqsatError:
    culprit = f"the {kind} {name_of(function)} failed"
    if code := getattr(function, "__code__", None):
        line = last_line(error, code.co_filename) or code.co_firstlineno
        culprit += f" at {code.co_filename}:{line}"
    return EqsatError(f"{culprit}: {described(error)}")
