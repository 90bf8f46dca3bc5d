"""The classes of a search's e-graphs, as a user reads them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from eqsat._attribution.labels import Label, class_labels, distinct, listed
from eqsat._core.egraph.snapshot import ENode
from eqsat._core.ir import ops
from eqsat._core.ir.names import printable
from eqsat._core.plan.kernel import UNSHARED
from eqsat._optimizer import Search


@dataclass(frozen=True)
class EClass:
    """Terms that are known to be equal. A member spells its operands as `e` and their `id`."""

    __module__ = "eqsat"

    id: int
    part: int  # Which e-graph it is in. A large graph has one for each kind of partition.
    type: str  # Such as `f32[8,128]`, or `scalar` for a value inside a kernel.
    members: tuple[str, ...]
    names: tuple[str, ...]  # Of the user's tensors that it is, in every partition of its kind.
    origins: tuple[str, ...]  # The user's nodes or lines that compute it, or a step towards theirs.

    def __str__(self) -> str:
        notes = listed([*map(repr, self.names)]), listed(self.origins)
        heading = "  ".join(filter(None, [f"e{self.id}: {self.type}", *notes]))
        return "\n  ".join([heading, *self.members])


class Member(NamedTuple):
    label: str
    children: list[int]

    def __str__(self) -> str:
        operands = ", ".join(f"e{child}" for child in self.children)
        return printable(self.label) + (operands and f"({operands})")


def classes_of(found: Search, scalars: bool) -> Iterator[tuple[EClass, list[Member]]]:
    """The ids run on from one e-graph to the next, and do not depend on `scalars`."""
    first = 0
    for part, (key, (_, saturation)) in enumerate(found.solved.items()):
        egraph, labels = saturation.egraph, _labels(found, key)
        for number in range(len(egraph.classes)) if scalars else egraph.types:
            members = [
                Member(_op_text(enode, found), [first + child for child in enode.children])
                for enode in sorted(egraph.classes[number], key=_depth)
                if (scalars or enode.head != "Store") and not _does_nothing(number, enode)
            ]
            kind, texts = str(egraph.types.get(number, "scalar")), tuple(map(str, members))
            names = distinct(name for label in labels[number] for name in label.tensors)
            origins = distinct(str(x) for label in labels[number] for x in label.origins)
            yield EClass(first + number, part, kind, texts, names, origins), members
        first += len(egraph.classes)


def _labels(found: Search, key: Hashable) -> dict[int, list[Label]]:
    """For each class of one e-graph, its label in each partition that the e-graph stands for."""
    (representative, saturation), labels = found.solved[key], defaultdict(list)
    for partition in (each for each in found.partitions if each.key == key):
        own = class_labels(found.graph, partition, representative, saturation.egraph)
        for number, label in own.items():
            labels[number].append(label)
    return labels


def _depth(enode: ENode) -> int:
    """So that the earliest derivation comes first."""
    return max(enode.children, default=-1)


def _does_nothing(owner: int, enode: ENode) -> bool:
    """Rules leave several such views in the class of anything that is viewed."""
    return enode.children == (owner,) and isinstance(enode.attributes[0], ops.Movement)


def _op_text(enode: ENode, found: Search) -> str:
    op = enode.attributes[0]
    if isinstance(op, ops.Input) and len(found.partitions) > 1:
        return "input"  # Of the partition, which numbers them.
    if isinstance(op, ops.Op):
        return str(op)
    attributes = enode.attributes[:: 2 if enode.head == "Store" else 1]  # Not the class's own type.
    return f"{enode.head}<{', '.join(str(x) for x in attributes if x is not UNSHARED)}>"
