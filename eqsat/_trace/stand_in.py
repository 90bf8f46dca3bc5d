"""A stand-in for the module `numpy`, in which `zeros`, `asarray` and their like are traced too.

NumPy hands an operation to a tracer among its arguments, but `np.zeros` has none, and a plain array
cannot hold a traced value. The stand-in is a traced array's `__array_namespace__`. A function that
needs it also finds it under its own name for NumPy, for as long as it is traced.
"""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from eqsat._trace import (  # noqa: F401 (they fill the registry)
    arithmetic,
    creation,
    joining,
    linear_algebra,
    missing_values,
    ordering,
    selecting,
    statistics,
    views,
)
from eqsat._trace.masks import any_selection
from eqsat._trace.places import is_library
from eqsat._trace.recording import current
from eqsat._trace.registry import FUNCTIONS
from eqsat._trace.tracer import Tracer, as_array, call
from eqsat._trace.trees import leaves

# No traced argument is taken, but the result may be written to.
_CONSTANT_MAKERS = "identity tri logspace geomspace indices fromiter"


def _tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def traced(*given: Any, **options: Any) -> Any:
        if current() is None or any_selection(given, options):
            return function(*given, **options)
        return call(function, *given, **options)

    return traced


class _Ufunc:
    """NumPy does not look for tracers within a list, as in `np.maximum.reduce([a, b, c])`."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__ = ufunc

    def __call__(self, /, *given: Any, **options: Any) -> Any:
        return self.__wrapped__(*map(_stacked, given), **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if name not in ("reduce", "accumulate", "outer"):
            return found
        return lambda first, *given, **options: found(_stacked(first), *given, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def _stacked(x: Any) -> Any:
    return as_array(x) if type(x) is list and Tracer in map(type, leaves(x)) else x


class _StandIn(ModuleType):
    """Outside a trace, as on another thread, it acts as the module does."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__, module.__doc__)
        self.__wrapped__ = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return _SWAPS.get(id(found), found)

    def __dir__(self) -> Iterable[str]:
        return dir(self.__wrapped__)


NUMPY = _StandIn(np)
_NAMED = [operator.attrgetter(name)(np) for name in FUNCTIONS if not name.startswith("ndarray.")]
_SWAPS: dict[int, Any] = {
    id(new.__wrapped__): new
    for new in (
        NUMPY,
        _StandIn(np.linalg),
        *map(_tracing, [*_NAMED, *(getattr(np, name) for name in _CONSTANT_MAKERS.split())]),
        *(_Ufunc(x) for x in vars(np).values() if isinstance(x, np.ufunc)),
    )
}
_ORIGINALS = {id(new): new.__wrapped__ for new in _SWAPS.values()}
_lock = threading.Lock()
_users: dict[int, int] = {}  # How many traces, on all threads, need each scope as it is.


@contextlib.contextmanager
def standing_in(*roots: Any) -> Iterator[None]:
    """In the modules and closures of the user's code that the roots lead to."""
    scopes = _scopes(roots)
    with _lock:
        for scope in scopes:
            _users[id(scope)] = _users.get(id(scope), 0) + 1
            _replace(scope, _SWAPS)
    try:
        yield
    finally:
        with _lock:
            for scope in scopes:
                _users[id(scope)] -= 1
                if not _users[id(scope)]:
                    del _users[id(scope)]
                    _replace(scope, _ORIGINALS)


def _replace(scope: dict[str, Any] | CellType, table: dict[int, Any]) -> None:
    if isinstance(scope, dict):
        scope.update({name: table[id(x)] for name, x in list(scope.items()) if id(x) in table})
    elif any(id(x) in table for x in _contents(scope)):
        scope.cell_contents = table[id(scope.cell_contents)]


def _contents(scope: dict[str, Any] | CellType) -> list[Any]:
    try:
        return list(scope.values()) if isinstance(scope, dict) else [scope.cell_contents]
    except ValueError:  # The cell is not filled yet.
        return []


def _scopes(roots: Iterable[Any]) -> list[dict[str, Any] | CellType]:
    """Of installed packages, only that of the first function is the user's."""
    scopes: dict[int, dict[str, Any] | CellType] = {}
    pending, seen, package = list(roots)[::-1], {}, None

    def is_users(module: Any, file: Any) -> bool:
        top = str(module).partition(".")[0]
        return top not in ("numpy", "eqsat") and (top == package or not is_library(str(file)))

    while pending:
        if id(x := pending.pop()) in seen:
            continue
        seen[id(x)] = x
        found: list[dict[str, Any] | CellType] = []
        if type(x) is FunctionType:
            package = package or str(x.__globals__.get("__name__")).partition(".")[0]
            if is_users(x.__globals__.get("__name__"), x.__code__.co_filename):
                found = [x.__globals__, *(x.__closure__ or ())]
            pending.append(vars(x).get("__wrapped__"))
        elif type(x) is ModuleType:
            if vars(x).get("__file__") and is_users(x.__name__, x.__file__):
                found = [vars(x)]
        elif type(x) is MethodType:
            pending += x.__self__, x.__func__
        elif type(x) is functools.partial:
            pending.append(x.func)
        elif issubclass(type(x), type):
            home = getattr(sys.modules.get(x.__module__), "__file__", None)
            if x.__module__ != "builtins" and is_users(x.__module__, home):
                pending += *x.__bases__, *vars(x).values()
        else:  # A decorated function, or an object with methods.
            with contextlib.suppress(AttributeError):
                pending.append(object.__getattribute__(x, "__wrapped__"))
            pending.append(type(x))
        for scope in found:
            if id(scope) not in scopes:
                scopes[id(scope)] = scope
                pending += _contents(scope)
    return list(scopes.values())
