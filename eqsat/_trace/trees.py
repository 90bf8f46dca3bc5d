"""Nested tuples, lists and dicts."""

from collections.abc import Callable, Hashable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        new = tree.copy()
        new.update({key: mapped(function, value) for key, value in tree.items()})
        return new
    if isinstance(tree, tuple | list):
        make: Any = getattr(tree, "_make", type(tree))
        return make(mapped(function, value) for value in tree)
    return function(tree)


def mapped_with_slices(function: Callable[[Any], Any], tree: Any) -> Any:
    """The bounds of a slice count as leaves, too."""

    def leaf(x: Any) -> Any:
        is_slice = type(x) is slice
        return slice(*map(function, (x.start, x.stop, x.step))) if is_slice else function(x)

    return mapped(leaf, tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped_with_slices(found.append, tree)
    return found


def described(function: Callable[[Any], Hashable], tree: Any) -> Hashable:
    """The tree's structure, with `function` of each leaf in the order of `mapped`."""
    if isinstance(tree, dict):
        return type(tree), *((type(k), k, described(function, x)) for k, x in tree.items())
    if isinstance(tree, tuple | list):
        return type(tree), *(described(function, value) for value in tree)
    return function(tree)
