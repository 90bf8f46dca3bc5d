"""Moves elements between the lanes of several vectors.

One merge network serves transposes, interleaving and strided accesses. It merges the sources in
pairs, then those pairs in pairs, each time packing the elements in the order of their
destinations. A 16 by 16 transpose comes out as the usual four rounds of sixteen shuffles.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eqsat.runtime.cpu.llvm import Type, Value

SEGMENT_BYTES = 16  # On x86, a shuffle is cheapest if no element leaves its segment.


class Element(NamedTuple):
    vector: Value
    lane: int


_Group = dict[int, dict[int, Element]]  # By the number of the wanted vector, and by its lane.
_Batch = list[tuple[int, int]]  # The keys of the elements that are packed into one vector.


def rearranged(wanted: Sequence[Sequence[Element]]) -> list[Value]:
    """A vector of each list of elements. Its further lanes hold any of the sources' values."""
    by_source: dict[str, _Group] = {}
    for number, elements in enumerate(wanted):
        for lane, element in enumerate(elements):
            by_source.setdefault(element.vector.name, {}).setdefault(number, {})[lane] = element
    groups = list(by_source.values())
    while True:
        everything = _joined(groups)
        if all(len(_sources(own.values())) <= 2 for own in everything.values()):
            return [_assembled(list(everything[n].values())) for n in range(len(wanted))]
        groups = [_packed(groups[i : i + 2]) for i in range(0, len(groups), 2)]


def _joined(groups: Sequence[_Group]) -> _Group:
    joined: _Group = {}
    for group in groups:
        for number, own in group.items():
            joined.setdefault(number, {}).update(own)
    return {number: dict(sorted(own.items())) for number, own in sorted(joined.items())}


def _packed(pair: Sequence[_Group]) -> _Group:
    """The same elements in fewer vectors, with those of one destination together."""
    group = _joined(pair)
    type = next(x.vector.type for own in group.values() for x in own.values())
    batches = _within_segments(group, type) or _batches(group, type.lanes)
    for batch in batches if len(pair) > 1 else ():
        vector = _assembled([group[number][lane] for number, lane in batch])
        for place, (number, lane) in enumerate(batch):
            group[number][lane] = Element(vector, place)
    return group


def _batches(group: _Group, size: int) -> list[_Batch]:
    batches: list[_Batch] = [[]]
    for number, own in group.items():
        if len(batches[-1]) + len(own) > size:
            batches.append([])
        batches[-1] += [(number, lane) for lane in own]
    return batches


def _within_segments(group: _Group, type: Type) -> list[_Batch]:
    """Full batches in which every element stays in its segment, or none if there are no such."""
    size = SEGMENT_BYTES // type.of(0).bytes
    segments: list[_Group] = [{} for _ in range(type.lanes // size)]
    for number, own in group.items():
        first, *others = {x.lane // size for x in own.values()}
        if others or not segments:
            return []
        segments[first][number] = own
    parts = [_batches(segment, size) for segment in segments]
    if any(len(own) != len(parts[0]) or {*map(len, own)} != {size} for own in parts):
        return []
    return [[x for part in same_turn for x in part] for same_turn in zip(*parts, strict=True)]


def _sources(elements: Iterable[Element]) -> list[Value]:
    return list({x.vector.name: x.vector for x in elements}.values())


def _assembled(elements: Sequence[Element]) -> Value:
    """With one shuffle for each source after the first."""
    result, *others = _sources(elements)
    lanes = result.type.lanes
    picks = [x.lane for x in elements] + list(range(len(elements), lanes))
    for other in others or [result]:
        theirs = {i for i, x in enumerate(elements) if others and x.vector.name == other.name}
        result = result.shuffle(
            other, [lanes + elements[i].lane if i in theirs else picks[i] for i in range(lanes)]
        )
        picks = list(range(lanes))
    return result
