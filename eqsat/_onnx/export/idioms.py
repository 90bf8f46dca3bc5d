"""Work that one ONNX op can do for several: padding, permuting blocks, joining and splitting."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.index.sizes import is_open, magnitude
from eqsat._core.ir import ops, strides
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ranges import count_of, whole_axis

MAX_TILINGS = 8
MAX_BLOCK = 32


def unpadded(egraph: Snapshot, number: int) -> Iterator[tuple[int, list[int]]]:
    """Each class that this one is with zeros around its spatial axes, and the `pads` for that."""
    spatial = len(egraph.types[number].shape) - 2
    pending, seen = [(number, [0] * 2 * spatial)], {number}
    while pending:
        outer, pads = pending.pop()
        for head, (op, *_), children in egraph.classes[outer]:
            for side in (0, 1) if head == "Concat" and op.axis >= 2 else ():
                edge, inner = children[side], children[1 - side]
                width, is_empty = egraph.types[edge].shape[op.axis], egraph.types[inner].size == 0
                if is_zero(egraph, edge) and not (inner in seen or is_empty or is_open(width)):
                    more = list(pads)
                    more[side * spatial + op.axis - 2] += width
                    seen.add(inner)
                    pending.append((inner, more))
                    yield inner, more


def is_zero(egraph: Snapshot, number: int) -> bool:
    return any(e.head == "Fill" and not e.attributes[0].value.value for e in egraph.classes[number])


def as_space_to_depth(view: ops.Strided, source: Shape) -> tuple[int, list[int]] | None:
    """The block size, and which of SpaceToDepth's channels the view takes, in order."""
    if not len(source) == len(view.shape) == 4 or is_open(source[1], view.shape[1]):
        return None
    batch, channels, height, width = source
    block = magnitude(width) // max(magnitude(view.shape[3]), 1)
    covered = view.shape[0], view.shape[2] * block, view.shape[3] * block
    if not 2 <= block <= MAX_BLOCK or covered != (batch, height, width):
        return None
    axes = strides.by_axis(view.runs, view.shape)
    steps = {0: channels * height * width, 2: block * width, 3: block}
    if not axes or any(axes[a] not in ((), ((view.shape[a], step),)) for a, step in steps.items()):
        return None
    places = itertools.product(range(block), range(block), range(channels))
    channel_at = {
        (c * height + row) * width + column: i for i, (row, column, c) in enumerate(places)
    }
    offsets = ([i * stride for i in range(count)] for count, stride in axes[1])
    corners = [sum(parts, view.start) for parts in itertools.product(*offsets)]
    return (block, [channel_at[x] for x in corners]) if channel_at.keys() >= set(corners) else None


def concat_operands(egraph: Snapshot, axis: int, children: tuple[int, ...]) -> Iterator[list[int]]:
    """The operands, and then with nested concats opened one by one from the right."""
    parts, opened = list(children), set[int]()
    while True:
        yield list(parts)
        inner = (
            (i, enode.children)
            for i in reversed(range(len(parts)))
            for enode in egraph.classes[parts[i]]
            if enode.attributes == (ops.Concat(axis),)
            and parts[i] not in (*opened, *enode.children)
        )
        at, halves = next(inner, (0, ()))
        if not halves:
            return
        opened.add(parts[at])
        parts[at : at + 1] = halves


def tilings(
    shape: Shape, slices: list[tuple[ops.Slice, int]]
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Axes that some of the slices cover exactly, with the length and the class of each part."""
    parts = defaultdict(list)
    for op, number in slices:
        cut = [axis for axis, taken in enumerate(op.ranges) if taken != whole_axis(shape[axis])]
        if len(cut) == 1:
            taken, count = op.ranges[cut[0]], count_of(op.ranges[cut[0]])
            if not is_open(count) and (taken.step == 1 or count == 1):
                parts[cut[0], taken.start].append((count, number))

    def along(axis: int) -> Iterator[list[tuple[int, int]]]:
        pending: list[tuple[int, list[tuple[int, int]]]] = [(0, [])]
        for _ in range(MAX_TILINGS * len(slices)):
            if not pending:
                return
            at, chosen = pending.pop()
            if at == shape[axis]:
                yield chosen
            pending += [(at + part[0], [*chosen, part]) for part in parts.get((axis, at), ())]

    for axis in range(len(shape)):
        yield from ((axis, tiling) for tiling in itertools.islice(along(axis), MAX_TILINGS))
