"""What the user calls the nodes of a graph.

Names lie beside the nodes, in `Graph.names`. So no rule, price, plan or cache key can depend on
them. They are any text at all: they may be alike, or hold quotes and line breaks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from eqsat._core.support.dag import postorder

if TYPE_CHECKING:
    from eqsat._core.ir.graph import Node


class Origin(NamedTuple):
    """The node or the line of the user's program that some primitives were made for."""

    name: str = ""  # Of an ONNX or FX node. An ONNX node with none takes its first output's.
    op: str = ""  # Such as `Softmax` or `aten.mul.Tensor`.
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        """Such as `/layer.0/softmax (Softmax)` or `model.py:12`, on one line."""
        node = f"{self.name} ({self.op})" if self.name and self.op else self.name or self.op
        place = f"{PurePath(self.file).name}:{self.line}" if self.file else ""
        return printable(" at ".join(filter(None, (node, place))))


@dataclass(frozen=True)
class Names:
    """Inputs and weights have no origin. A value inside a composite op has no tensor's name."""

    origins: Mapping[Node, Origin] = field(default_factory=dict)
    tensors: Mapping[Node, tuple[str, ...]] = field(default_factory=dict)
    # By a tensor's name, the weights that the import has folded into it, and that have no node.
    folded: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.origins or self.tensors)

    def of_copies(self, originals: Mapping[Node, Node]) -> Names:
        """For the nodes of another graph, each of which stands for one of ours."""
        pairs = originals.items()
        return Names(
            {copy: self.origins[x] for copy, x in pairs if x in self.origins},
            {copy: self.tensors[x] for copy, x in pairs if x in self.tensors},
            self.folded,
        )


class Namer:
    """Gathers names while a front end builds a graph, in the order in which it does."""

    def __init__(self) -> None:
        self._origins: dict[Node, Origin] = {}
        self._tensors: dict[Node, dict[str, None]] = {}
        self._seen: set[Node] = set()
        self._operands: dict[str, Sequence[str]] = {}

    def given(self, node: Node, name: str) -> None:
        """An input or a weight, which nothing in the program makes."""
        self._seen.add(node)
        self.called(node, name)

    def called(self, node: Node, name: str) -> None:
        if name:
            self._tensors.setdefault(node, {})[name] = None

    def derived(self, name: str, operands: Sequence[str]) -> None:
        """The program computes the tensor of that name from those."""
        self._operands[name] = operands

    def made(self, results: Iterable[Node], origin: Origin | None) -> None:
        """The results come from there, and so does all that they use and that is new."""
        new = postorder(results, lambda node: node.operands, self._seen)
        if origin and any(origin):
            self._origins.update(dict.fromkeys(new, origin))

    def replaced(self, old: Node, new: Node) -> None:
        """A pass has rebuilt a node, perhaps as several."""
        self.made([new], self._origins.get(old))
        for name in list(self._tensors.get(old, ())):
            self.called(new, name)

    def names(self, nodes: Iterable[Node]) -> Names:
        kept = list(nodes)
        origins = {x: self._origins[x] for x in kept if x in self._origins}
        tensors = {x: tuple(self._tensors[x]) for x in kept if x in self._tensors}
        known = {name for names in tensors.values() for name in names}
        folded: dict[str, tuple[str, ...]] = {}
        for name, operands in self._operands.items():
            lost = (folded.get(x, (x,)) for x in operands if x not in known)
            folded[name] = tuple(dict.fromkeys(weight for each in lost for weight in each))
        return Names(origins, tensors, {x: y for x, y in folded.items() if y and x in known})


def printable(name: str) -> str:
    """With line breaks, a terminal's control codes and the like written as Python escapes them."""
    if name.isprintable():
        return name
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)
