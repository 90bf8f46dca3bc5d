"""The NumPy functions that can be traced, by their names within `numpy`.

A *primitive* takes and gives nodes. A *composite* is written in NumPy, and is traced in its turn.
Each names its parameters as NumPy does, and lacks those that it does not support, and `out`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Result(Enum):
    """How it stands to the first argument."""

    NEW = auto()  # A new array, or with no axes a scalar.
    ARRAY = auto()  # A new array, even with no axes.
    VIEW = auto()
    READ_ONLY = auto()  # A view that cannot be written to.
    VIEW_OR_COPY = auto()  # The strides decide.
    WRITTEN = auto()  # The argument's new contents. NumPy's function returns None.
    OWN = auto()  # Of a composite: it is taken as it comes, so it may be a view.


class Implementation(NamedTuple):
    function: Callable[..., Any]
    result: Result = Result.NEW
    is_composite: bool = False


FUNCTIONS: dict[str, Implementation] = {}


def primitive(*names: str, result: Result = Result.NEW) -> Callable[[_Function], _Function]:
    return _registering(names, result, is_composite=False)


def composite(*names: str, result: Result = Result.NEW) -> Callable[[_Function], _Function]:
    return _registering(names, result, is_composite=True)


def _registering(
    names: tuple[str, ...], result: Result, is_composite: bool
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(names, Implementation(function, result, is_composite)))
        return function

    return register


def name_in_numpy(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def unsupported(what: str) -> str:
    return f"{what} is not supported; spell it in simpler functions, or call it outside eqsat.jit"
