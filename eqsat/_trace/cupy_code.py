"""CuPy's functions dispatch to no one, so a copy of the function is traced that calls NumPy's."""

import contextlib
import copy
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from eqsat import _arrays
from eqsat._trace.operands import copied
from eqsat._trace.stand_in import NUMPY


class _AsNumpy:
    def __getattr__(self, name: str) -> Any:
        return getattr(NUMPY, name)

    def get_array_module(self, *_: object) -> "_AsNumpy":
        return self

    def asarray(self, a: Any, *given: Any, **options: Any) -> Any:
        return NUMPY.asarray(copied(a) if _arrays.is_array(a) else a, *given, **options)

    def array(self, a: Any, dtype: Any = None) -> Any:
        return self.asarray(a, dtype).copy()

    ascontiguousarray = asarray


def with_numpy_for_cupy(function: Callable[..., Any]) -> Callable[..., Any]:
    """In its globals and its closure, and in those of the functions that it reaches by name."""
    if (cupy := sys.modules.get("cupy")) is None:
        return function
    stand_in, copies = _AsNumpy(), dict[Any, Any]()

    def swapped(value: Any) -> Any:
        if value is cupy:
            return stand_in
        name = getattr(value, "__name__", None) if callable(value) else None
        if isinstance(name, str) and getattr(cupy, name, None) is value:
            return getattr(stand_in, name, value)
        if isinstance(value, FunctionType):
            module = value.__module__ or ""  # One that `exec` made may have none.
            if not module.startswith(("numpy", "eqsat.")):
                return copies.get(value) or rebuilt(value)
        return value

    def rebuilt(old: FunctionType) -> FunctionType:
        scope, cells = copy.copy(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        new = copies[old] = FunctionType(old.__code__, scope, None, old.__defaults__, cells)
        new.__kwdefaults__ = old.__kwdefaults__
        for cell, source in zip(cells, old.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is not filled yet.
                cell.cell_contents = swapped(source.cell_contents)
        for code in (codes := [old.__code__]):
            codes += (inner for inner in code.co_consts if isinstance(inner, type(code)))
            scope.update({n: swapped(old.__globals__[n]) for n in code.co_names if n in scope})
        return new

    result: Callable[..., Any] = swapped(function)
    return result
