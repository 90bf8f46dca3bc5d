"""An e-graph as plain values, which is all that extraction and the audit see of it."""

import functools
import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsat._core.ir.dtypes import TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Composite, varies


class ENode(NamedTuple):
    """`attributes` of a tensor op hold just that op. `children` are class numbers."""

    head: str
    attributes: tuple[Any, ...]
    children: tuple[int, ...]


@dataclass(frozen=True)
class Snapshot:
    """Classes are numbered by their earliest derivation, tensors first.

    So each has an e-node whose children all have lower numbers, and no number depends on egglog's.
    """

    classes: list[list[ENode]]
    types: dict[int, TensorType]
    class_of: dict[Node, int]
    properties: list[ENode]  # A property's head is its relation, and its one child its subject.

    def earliest(self, number: int) -> ENode:
        derivations = (enode for enode in self.classes[number] if enode.head != "Store")
        return min(derivations, key=lambda enode: max(enode.children, default=-1))

    def constants(self) -> dict[int, tuple[Node, int]]:
        """For each class that no input decides, a term, and the elements of data that it holds."""
        found: dict[int, tuple[Node, int]] = {}
        for number, result in self.types.items():
            for head, (op, *_), children in self.classes[number]:
                is_known = head != "Store" and not (varies(op) or result.is_open)
                if is_known and all(child in found for child in children):
                    node = Node(op, tuple(found[child][0] for child in children), result)
                    held = min(sum(found[child][1] for child in children), result.size)
                    found[number] = node, result.size if head == "Constant" else held
                    break
        return found

    @functools.cached_property
    def in_primitives(self) -> "Snapshot":
        """What plans are made from: no composite op, and no class that only those can make."""
        enodes = [(owner, enode) for owner, each in enumerate(self.classes) for enode in each]
        kept = [(owner, e) for owner, e in enodes if not isinstance(e.attributes[0], Composite)]
        if len(kept) == len(enodes):
            return self
        number: dict[Any, int] = number_classes(
            [
                Row(enode.head, (i,), enode.children, owner, owner not in self.types)
                for i, (owner, enode) in enumerate(kept)
            ]
        )

        def renumbered(among: Sequence[ENode]) -> list[ENode]:
            whole = (e for e in among if all(child in number for child in e.children))
            return [e._replace(children=tuple(number[x] for x in e.children)) for e in whole]

        classes: list[list[ENode]] = [[] for _ in number]
        for owner, enode in kept:
            if owner in number:
                classes[number[owner]] += renumbered([enode])
        return Snapshot(
            classes,
            {new: self.types[old] for old, new in number.items() if old in self.types},
            {node: number[old] for node, old in self.class_of.items()},
            renumbered(self.properties),
        )


class Row(NamedTuple):
    """An e-node as egglog holds it."""

    head: str
    ids: tuple[int, ...]
    children: Sequence[Hashable]
    owner: Hashable
    is_scalar: bool


def number_classes(rows: Sequence[Row]) -> dict[Hashable, int]:
    """Numbers each class as its first e-node becomes ready. A store never counts as the first."""
    number: dict[Hashable, int] = {}
    users = defaultdict(list)
    missing = [len(row.children) for row in rows]
    ready: list[tuple[bool, list[int], str, tuple[int, ...], int]] = []

    def offer(i: int) -> None:
        head, ids, children, _, is_scalar = rows[i]
        if head != "Store":
            numbers = [number[child] for child in children]
            heapq.heappush(ready, (is_scalar, [*sorted(numbers)[::-1], -1, *numbers], head, ids, i))

    for i, row in enumerate(rows):
        for child in row.children:
            users[child].append(i)
        if not row.children:
            offer(i)
    while ready:
        owner = rows[heapq.heappop(ready)[-1]].owner
        if owner not in number:
            number[owner] = len(number)
            for i in users[owner]:
                missing[i] -= 1
                if not missing[i]:
                    offer(i)
    return number
