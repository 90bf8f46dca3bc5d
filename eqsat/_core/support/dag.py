"""Shared, immutable nodes, and walks over them that no depth of graph can overflow."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar
from weakref import ref

_Node = TypeVar("_Node", bound=Hashable)


class _Entry(ref[Any]):
    __slots__ = ("key",)
    key: Hashable


# A search makes millions of lookups, for which a WeakValueDictionary takes twice as long.
_entries: dict[Hashable, _Entry] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from another thread.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _forget(entry: _Entry, entries: Any = _entries, lock: Any = _lock) -> None:
    """The defaults outlive this module's globals when Python exits."""
    with lock:
        if (newer := entries.pop(entry.key, entry)) is not entry:
            entries[entry.key] = newer


class Interned(type):
    """Makes equal arguments give the same instance, so equality and hashing are by identity."""

    def __call__(cls, *arguments: Any) -> Any:
        key = cls, arguments
        if (found := _entries.get(key)) is not None and (instance := found()) is not None:
            return instance
        entry = _Entry(made := type.__call__(cls, *arguments), _forget)
        entry.key = key
        with _lock:
            if (instance := _entries.setdefault(key, entry)()) is None:
                _entries[key], instance = entry, made
        return instance


def postorder(
    roots: Iterable[_Node],
    children: Callable[[_Node], Iterable[_Node]],
    seen: set[_Node] | None = None,
) -> list[_Node]:
    """Every node below `roots` once, children first. Skips `seen`, and adds to it."""
    seen = set() if seen is None else seen
    order: list[_Node] = []
    path: list[_Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(children(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def reached_in_turn(
    roots: Iterable[_Node], edges: Callable[[_Node], Iterable[_Node]]
) -> list[list[_Node]]:
    """For each root, what it reaches that no earlier root did."""
    seen: set[_Node] = set()
    return [postorder([root], edges, seen) for root in roots if root not in seen]


def strongly_connected(needs: Mapping[_Node, Iterable[_Node]]) -> list[list[_Node]]:
    """Kosaraju's algorithm. A component comes after those that it needs."""
    needed_by: dict[_Node, list[_Node]] = defaultdict(list)
    for node, operands in needs.items():
        for operand in operands:
            needed_by[operand].append(node)
    return reached_in_turn(reversed(postorder(needs, needed_by.__getitem__)), needs.__getitem__)
