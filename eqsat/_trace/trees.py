"""Nested tuples, lists and dicts."""

from collections.abc import Callable, Hashable
from typing import Any

_CONTAINERS = tuple, list, dict


class Attributes(dict[str, Any]):
    """Those of an object, the `owner`. Its `key` covers all else that can be seen of it."""

    def __init__(self, owner: Any, key: Hashable, items: Any = ()) -> None:
        super().__init__(items)
        self.owner, self.key = owner, key

    def copy(self) -> "Attributes":
        return Attributes(self.owner, self.key, self)


def mapped(function: Callable[[Any], Any], tree: Any, whole: type | None = None) -> Any:
    """A container of the type `whole` counts as a leaf."""
    kind = type(tree)
    if kind is whole or not issubclass(kind, _CONTAINERS):
        return function(tree)
    if isinstance(tree, dict):
        new = tree.copy()
        new.update({key: mapped(function, value, whole) for key, value in tree.items()})
        return new
    make: Any = getattr(tree, "_make", kind)
    return make([mapped(function, value, whole) for value in tree])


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
    kind = type(tree)
    if not issubclass(kind, _CONTAINERS):
        return function(tree)
    if isinstance(tree, dict):
        head = tree.key if type(tree) is Attributes else None
        return kind, head, *[(type(k), k, described(function, x)) for k, x in tree.items()]
    return kind, *[described(function, value) for value in tree]
