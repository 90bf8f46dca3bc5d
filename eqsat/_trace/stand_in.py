"""A stand-in for the module `numpy`, in which `zeros`, `asarray` and their like are traced too.

NumPy hands an operation to a tracer among its arguments, but `np.zeros` has none, and a plain array
cannot hold a traced value. The stand-in is a traced array's `__array_namespace__`. A function that
needs it also finds it under its own name for NumPy, for as long as it is traced.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from eqsat._trace import (  # noqa: F401 (they fill the registry)
    arithmetic,
    creation,
    joining,
    linear_algebra,
    missing_values,
    ordering,
    scipy_code,
    selecting,
    small_matrices,
    statistics,
    views,
)
from eqsat._trace.calls import are_known, call_ufunc
from eqsat._trace.masks import any_selection
from eqsat._trace.operands import is_number
from eqsat._trace.places import is_library
from eqsat._trace.recording import current
from eqsat._trace.registry import FUNCTIONS, name_in_numpy
from eqsat._trace.tracer import Tracer, as_array, call, call_own

_FUNCTION_TYPES = FunctionType, BuiltinFunctionType, type(np.sum)


def _tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """What it makes can be written to, or indexed by a traced array, even if it takes no tracer."""

    @functools.wraps(function)
    def traced(*given: Any, **options: Any) -> Any:
        is_ours = name_in_numpy(function) in FUNCTIONS or are_known(given, options)
        if current() is None or not is_ours or any_selection(given, options):
            return function(*given, **options)
        return call(function, *given, **options)

    return traced


class _Ufunc:
    """NumPy does not look for tracers within a list, as in `np.maximum.reduce([a, b, c])`."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__ = ufunc

    def __call__(self, /, *given: Any, **options: Any) -> Any:
        return self._applied("__call__", *given, **options)

    def _applied(self, method: str, /, *given: Any, **options: Any) -> Any:
        if current() is not None and are_known(given, options) and not any_selection(given):
            return call_ufunc(Tracer, self.__wrapped__, method, given, options)
        stacked = (as_array(x) if type(x) is list and not are_known(x) else x for x in given)
        return getattr(self.__wrapped__, method)(*stacked, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ("reduce", "accumulate", "outer"):
            return functools.partial(self._applied, name)
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, joiner: Any) -> None:
        self.__wrapped__ = joiner

    def __getitem__(self, key: Any) -> Any:
        if current() is None:
            return self.__wrapped__[key]
        if are_known(key):
            return call_own(self.__wrapped__.__getitem__, None, key)
        parts = [
            np.r_[x] if type(x) is slice else x for x in (key if type(key) is tuple else [key])
        ]
        dtype = np.result_type(*(x if is_number(x) else as_array(x) for x in parts))
        arrays = [np.atleast_1d(as_array(x).astype(dtype)) for x in parts]
        if self.__wrapped__ is np.r_:
            return np.concatenate(arrays)
        return np.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], -1)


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


def _register(*stand_ins: Any) -> None:
    for new in stand_ins:
        if id(new.__wrapped__) not in _SWAPS:
            _SWAPS[id(new.__wrapped__)], _ORIGINALS[id(new)] = new, new.__wrapped__


NUMPY = _StandIn(np)
_SWAPS: dict[int, Any] = {}  # By the identity of the original.
_ORIGINALS: dict[int, Any] = {}  # By that of its stand-in.
_register(NUMPY, _StandIn(np.linalg), _Joiner(np.r_), _Joiner(np.c_))
for _module in np, np.linalg:
    _public = [x for name, x in vars(_module).items() if not name.startswith("_")]
    _register(*(_tracing(x) for x in _public if type(x) in _FUNCTION_TYPES))
    _register(*(_Ufunc(x) for x in _public if type(x) is np.ufunc))

_lock = threading.Lock()
_users: dict[int, int] = {}  # How many traces, on all threads, need each scope as it is.


@contextlib.contextmanager
def standing_in(*roots: Any) -> Iterator[None]:
    """In the modules and closures of the user's code that the roots lead to."""
    scopes = _scopes(roots)
    with _lock:
        for module in filter(None, map(sys.modules.get, scipy_code.MODULES)):
            _register(_StandIn(module), *scipy_code.stand_ins(module))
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
