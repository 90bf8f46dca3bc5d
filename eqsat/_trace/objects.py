"""An object among the arguments, such as a method's `self`, as a tree of its attributes.

Its arrays are then inputs, and the rest is part of the signature, so a trace serves for as long as
the object stays alike. The function is traced on a copy that holds tracers.
"""

import argparse
import enum
import logging
import sys
from collections.abc import Collection, Hashable
from functools import lru_cache
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NoReturn

import numpy as np

from eqsat._core.ir.dtypes import DType
from eqsat._trace.calls import Aliasing
from eqsat._trace.trees import Attributes, described, mapped

IMMUTABLE = int | float | str | bytes | np.generic | np.dtype | range | None
_STATELESS = IMMUTABLE | np.ufunc | type(np.sum) | enum.Enum | PurePath | complex | logging.Logger
_MAX_KEYED_BYTES = 1 << 14  # Of an array that belongs to a class, which is compared at each call.
_DTYPES = {dtype.numpy for dtype in DType}


class NotRepeatable(BaseException):
    """The function used what no signature covers, or changed a copy. It must not catch this."""


class _Unkeyed(Exception):  # noqa: N818
    pass


class _Hidden:
    """In a copy, in the place of an attribute that could change unseen, such as a generator."""

    def _used(self, *_: Any, **__: Any) -> NoReturn:
        raise NotRepeatable

    __bool__ = __eq__ = __hash__ = __repr__ = __call__ = __getattribute__ = _used


def key_of(x: Any) -> Hashable | None:
    """Equal for values that a function cannot tell apart. None if there is no such key."""
    try:
        key: Hashable = _key(x, ())
    except _Unkeyed:
        return None
    return key


def _key(x: Any, within: tuple[Any, ...]) -> Any:
    if isinstance(x, np.generic):
        return x.dtype, x.tobytes()
    if isinstance(x, _STATELESS) or type(x) is object or x is ...:
        return type(x), x.hex() if isinstance(x, float) else x  # Or -0.0 would be 0.0.
    if any(x is outer for outer in within):
        return id(x)
    owner = x.__self__ if type(x) is BuiltinFunctionType else x
    if type(owner) is ModuleType and _is_standard(owner.__name__):
        return x

    def inner(each: Any) -> Any:
        if type(each) is np.ndarray and each.dtype in _DTYPES and each.nbytes <= _MAX_KEYED_BYTES:
            return each.dtype, each.shape, each.tobytes()
        return _key(each, (*within, x))

    if isinstance(x, type):
        data = [{name: vars(base)[name] for name in _data_names(base)} for base in _own_bases(x)]
        return x, described(inner, data)
    if type(x) is FunctionType:
        try:
            held = [cell.cell_contents for cell in x.__closure__ or ()]
        except ValueError:  # A cell is not filled yet.
            raise _Unkeyed from None
        state = [held, x.__defaults__, x.__kwdefaults__]
        return x.__code__, id(x.__globals__), described(inner, state)
    if type(x) is slice:
        return slice, described(inner, [x.start, x.stop, x.step])
    if type(x) in (set, frozenset):
        return type(x), described(inner, list(x))
    if type(x).__module__ == "eqsat._trace.decorator":
        return inner(x.__wrapped__)
    raise _Unkeyed


def _is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in ("numpy", "scipy", "cupy") or top in sys.stdlib_module_names


@lru_cache(1024)
def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _is_standard(str(base.__module__))]


def _data_names(kind: type) -> list[str]:
    return [
        name
        for name, x in vars(kind).items()
        if not (hasattr(type(x), "__get__") or name.startswith(("__", "_abc_")))
    ]


@lru_cache(1024)
def slots_of(kind: Any) -> dict[str, Any] | None:
    """None unless such an object is no more than its attributes, so that it can be copied."""
    if kind in (SimpleNamespace, argparse.Namespace):
        return {}
    if kind.__new__ is not object.__new__ or hasattr(kind, "__del__") or not _own_bases(kind):
        return None
    found = ((name, x) for base in kind.__mro__ for name, x in vars(base).items())
    return {name: x for name, x in found if type(x) is MemberDescriptorType}


def attributes_of(x: Any, slots: dict[str, Any]) -> dict[str, Any]:
    found = dict(object.__getattribute__(x, "__dict__")) if type(x).__dictoffset__ else {}
    for name, slot in slots.items():
        try:
            found[name] = slot.__get__(x)
        except AttributeError:
            continue
    return found


def unpacked(tree: Any, array_types: Collection[type]) -> Any:
    """With `Attributes` for each plain object. Arrays of other types stay out of the inputs."""
    numbers: dict[int, int] = {}

    def leaf(x: Any, is_held: bool = True) -> Any:
        kind: Any = type(x)
        if kind in array_types and (kind is not np.ndarray or x.dtype in _DTYPES):
            return x
        if issubclass(kind, Aliasing) or kind is _Hidden or key_of(x) is not None:
            return x
        if id(x) in numbers:
            return Attributes(x, numbers[id(x)])
        if (slots := slots_of(kind)) is None or (own := key_of(kind)) is None:
            return Attributes(_Hidden, kind) if is_held else x
        numbers[id(x)] = len(numbers)
        found = Attributes(x, own, mapped(leaf, attributes_of(x, slots)))
        if kind.__eq__ is object.__eq__ and not _needs_copy(found, array_types):
            found.key = own, id(x)  # The function gets it as it is, and may ask which one it is.
        return found

    return mapped(lambda x: leaf(x, False), tree)


def _needs_copy(x: Any, array_types: Collection[type]) -> bool:
    kind = type(x)
    if kind is Attributes and (x.owner is _Hidden or isinstance(x.key, int)):
        return True
    if issubclass(kind, dict | list | tuple):
        return any(_needs_copy(y, array_types) for y in (x.values() if isinstance(x, dict) else x))
    return kind in array_types or kind is _Hidden or issubclass(kind, Aliasing)


def packed(tree: Any) -> Any:
    """The objects again. One that holds a tracer or something hidden is a copy."""
    made: dict[int, Any] = {}

    def built(x: Any) -> Any:
        if type(x) is not Attributes:
            return x
        if x.owner is _Hidden:
            return _Hidden()
        if id(x.owner) in made or not _needs_copy(x, ()):
            return made.setdefault(id(x.owner), x.owner)
        kind: Any = type(x.owner)
        made[id(x.owner)] = copy = kind.__new__(kind)
        for name, value in x.items():
            value, slot = mapped(built, value, Attributes), (slots_of(kind) or {}).get(name)
            if slot:
                slot.__set__(copy, value)
            else:
                object.__getattribute__(copy, "__dict__")[name] = value
        return copy

    return mapped(built, tree, Attributes)


def has_copies(tree: Any) -> bool:
    """Whether `packed` makes any."""
    found: list[Any] = []
    mapped(found.append, tree, Attributes)
    return any(type(x) is Attributes and _needs_copy(x, ()) for x in found)


def state_of(tree: Any) -> Hashable:
    """It changes when a function sets an attribute, or writes to a container."""

    def leaf(x: Any) -> Hashable:
        return id(x) if issubclass(type(x), _Hidden | Aliasing) else key_of(x) or id(x)

    return described(leaf, unpacked(tree, [np.ndarray]))
