"""An array that is written slice by slice, as one concat of the pieces that it now holds.

Were each write a concat of slices of the last, a loop that fills `n` rows would make `n` arrays.
"""

from collections.abc import Iterator, Mapping

from eqsat._core.index.sizes import is_open
from eqsat._core.ir import builder, indexing, ops
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import count_of, part_of, whole_axis


def taken(x: Node, ranges: Mapping[int, range]) -> Node:
    """A slice that is read. That of the three pieces that one write leaves is left to the rules."""
    is_many = isinstance(x.op, ops.Concat) and len(list(_pieces(x, x.op.axis))) > 3
    return _taken(x, ranges) if is_many else builder.take_ranges(x, dict(ranges))


def _taken(x: Node, ranges: Mapping[int, range]) -> Node:
    """The slice, from the one piece that holds it if there is such."""
    if isinstance(x.op, ops.Concat) and _is_plain(x, axis := x.op.axis, ranges.get(axis)):
        wanted = ranges[axis]
        for start, piece in _pieces(x, axis):
            if start <= wanted.start and wanted.stop <= start + piece.shape[axis]:
                return taken(
                    piece, {**ranges, axis: range(wanted.start - start, wanted.stop - start)}
                )
    if not _cut_axes(x, ranges):
        return x
    if isinstance(x.op, ops.Slice) and not x.operands[0].type.is_open:
        inner = (ranges.get(axis, range(size)) for axis, size in enumerate(x.shape))
        if all(type(each) is range for each in (*x.op.ranges, *ranges.values())):
            return _taken(x.operands[0], dict(enumerate(map(part_of, x.op.ranges, inner))))
    part = builder.take_ranges(x, dict(ranges))
    return builder.node(ops.Fill(x.op.value, part.shape)) if isinstance(x.op, ops.Fill) else part


def replaced(x: Node, ranges: Mapping[int, range], new: Node) -> Node:
    """`x` with `new` in the place of that slice."""
    if not (axes := _cut_axes(x, ranges)):
        return new
    axis = x.op.axis if isinstance(x.op, ops.Concat) and x.op.axis in axes else axes[0]
    if not _is_plain(x, axis, own := ranges[axis]):
        return indexing.with_slice(x, ranges, new)
    others = {each: ranges[each] for each in axes if each != axis}
    middle = replaced(_taken(x, {axis: own}), others, new)
    before, after = _between(x, axis, 0, own.start), _between(x, axis, own.stop, x.shape[axis])
    return builder.concat([*before, middle, *after], axis)


def _cut_axes(x: Node, ranges: Mapping[int, range]) -> list[int]:
    return [axis for axis in sorted(ranges) if ranges[axis] != whole_axis(x.shape[axis])]


def _is_plain(x: Node, axis: int, own: range | None) -> bool:
    """Whether it is a run of known positions, on an axis whose pieces have known sizes."""
    if not isinstance(own, range) or own.step != 1 or not count_of(own):
        return False
    return not is_open(*(piece.shape[axis] for _, piece in _pieces(x, axis)))


def _pieces(x: Node, axis: int, start: int = 0) -> Iterator[tuple[int, Node]]:
    """Each with its first position."""
    if x.op != ops.Concat(axis):
        yield start, x
        return
    for operand in x.operands:
        yield from _pieces(operand, axis, start)
        start += operand.shape[axis]


def _between(x: Node, axis: int, first: int, stop: int) -> Iterator[Node]:
    for start, piece in _pieces(x, axis):
        if own := range(max(first - start, 0), min(stop - start, piece.shape[axis])):
            yield _taken(piece, {axis: own})
