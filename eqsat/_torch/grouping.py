"""Groups an FX graph's nodes into regions, greedily: the largest tensors are kept inside first.

Nodes that have no tensor in common stay apart. So each layer of a model, and each parameter of an
optimizer, gets regions of its own, and those that are alike share a search.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

# A region grows no further through a single number, such as a learning rate that all updates read.
MAX_NODES_FOR_A_SCALAR = 64


@dataclass(eq=False)
class _Group:
    """Sets of nodes are bit masks. Whatever depends on one member depends on them all."""

    nodes: list[Any]
    members: int
    before: int = 0
    after: int = 0


def grouped(nodes: Sequence[Any], taken: Set[Any], size: Callable[[Any], int]) -> list[list[Any]]:
    """Groups of the `taken` nodes, each of which can run as one call. `size` counts elements."""
    home = _singletons(nodes)
    live = {home[node] for node in taken}
    # A write to an input keeps its place, so no group may reach across one.
    writes = dict(zip(nodes, itertools.accumulate(map(is_mutation, nodes)), strict=True))
    pairs = [(size(value), a, b) for value, a, b in _neighbours(nodes, taken)]
    for elements, first, second in sorted(pairs, key=lambda pair: -pair[0]):
        a, b = home[first], home[second]
        is_wanted = elements > 1 or len(a.nodes) + len(b.nodes) <= MAX_NODES_FOR_A_SCALAR
        is_between = (a.after & b.before) | (b.after & a.before)
        if a is not b and writes[first] == writes[second] and is_wanted and not is_between:
            home |= dict.fromkeys(b.nodes, a)
            live.remove(b)
            _merge(a, b, live)
    groups: dict[_Group, list[Any]] = {}
    for node in nodes:
        if node in taken:
            groups.setdefault(home[node], []).append(node)
    return list(groups.values())


def is_mutation(node: Any) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _singletons(nodes: Sequence[Any]) -> dict[Any, _Group]:
    home = {node: _Group([node], 1 << i) for i, node in enumerate(nodes)}
    for node in nodes:
        for operand in node.all_input_nodes:
            home[node].before |= home[operand].members | home[operand].before
    for node in reversed(nodes):
        for user in node.users:
            home[node].after |= home[user].members | home[user].after
    return home


def _neighbours(nodes: Sequence[Any], taken: Set[Any]) -> Iterator[tuple[Any, Any, Any]]:
    """Each value with its producer and a reader, and then with two readers in a row."""
    readers: dict[Any, list[Any]] = {}
    for node in nodes:
        for value in node.all_input_nodes if node in taken else ():
            readers.setdefault(value, []).append(node)
            if value in taken:
                yield value, value, node
    for value, own in readers.items():
        yield from ((value, a, b) for a, b in itertools.pairwise(own))


def _merge(a: _Group, b: _Group, groups: Set[_Group]) -> None:
    a.nodes += b.nodes
    a.members |= b.members
    a.before, a.after = (a.before | b.before) & ~a.members, (a.after | b.after) & ~a.members
    for other in groups:
        if other.members & a.before:
            other.after |= a.members | a.after
        elif other.members & a.after:
            other.before |= a.members | a.before
