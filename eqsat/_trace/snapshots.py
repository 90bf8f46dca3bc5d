"""Puts back what a function changed in the objects that it was given, if it is to be run again."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from eqsat._trace.calls import Aliasing
from eqsat._trace.objects import attributes_of, slots_of

Restore: TypeAlias = Callable[[], object]


def snapshot(root: Any) -> list[Restore]:
    """Of the attributes, containers, arrays and random generators that it leads to."""
    restores: list[Restore] = []
    pending, seen = [root], {}

    def keep(function: Callable[..., object], *state: Any) -> None:
        restores.append(functools.partial(function, *state))

    while pending:
        if id(x := pending.pop()) in seen:
            continue
        seen[id(x)] = x
        kind: Any = type(x)
        if kind is np.ndarray and x.flags.writeable:
            keep(np.copyto, x, x.copy())
        elif kind is np.random.Generator:
            keep(setattr, x.bit_generator, "state", x.bit_generator.state)
        elif kind is np.random.RandomState:
            keep(x.set_state, x.get_state(legacy=False))
        elif kind is MethodType:
            pending.append(x.__self__)
        elif kind is functools.partial:
            pending += x.func, x.args, x.keywords
        elif issubclass(kind, tuple | list | dict):
            pending += x.values() if isinstance(x, dict) else x
            if not isinstance(x, tuple):
                keep(_refill, x, x.copy())
        elif not issubclass(kind, Aliasing) and (slots := slots_of(kind)) is not None:
            held = attributes_of(x, slots)
            pending += held.values()
            keep(_reset, x, slots, held)
    return restores


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
        return
    for key in container.keys() - contents.keys():
        del container[key]
    for key, value in contents.items():
        container[key] = value


def _reset(x: Any, slots: dict[str, Any], held: dict[str, Any]) -> None:
    for name in attributes_of(x, slots).keys() & slots.keys() - held.keys():
        slots[name].__delete__(x)
    for name in slots.keys() & held.keys():
        slots[name].__set__(x, held[name])
    if type(x).__dictoffset__:
        own = {name: value for name, value in held.items() if name not in slots}
        _refill(object.__getattribute__(x, "__dict__"), own)
