"""The sizes at which a model with open dimensions is compared with its original."""

import itertools
import math
from collections.abc import Mapping

from eqsat._core.index.sizes import (
    Dimension,
    Size,
    dimensions_in,
    is_open,
    substituted,
    terms_of,
)
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.requirements import RequirementError
from eqsat._core.support.integers import ceil_div
from eqsat._onnx.export.barriers import Imported

# For each trial, the sizes of first axes and those of the others, which dimensions take in turn.
# Images that are halved again and again need the multiples of 32.
_TRIALS = [
    ((1,), (1,)),
    ((3,), (3,)),
    ((1,), (7, 5, 9)),
    ((2,), (1, 4, 3)),
    ((5, 4), (2, 11, 6)),
    ((1,), (32,)),
    ((2,), (64, 96, 32)),
]
_LONG = [((1,), (512,)), ((1,), (16_000,))]  # As for sound. They are tried if all else fails.
MAX_ELEMENTS = 1 << 22


def trial_shapes(imported: Imported, is_long: bool = False) -> list[dict[str, Shape]]:
    """Shapes for all inputs: sizes of 1, sizes that coincide, sizes that differ, and an empty part.

    They meet what the model is known to require. Where sizes meet in broadcasting, each trial is
    made as it is and again with those equal, for often the original runs only then.
    """
    shapes = {x.op.name: x.shape for x in imported.graph.inputs if isinstance(x.op, ops.Input)}
    table, versions = _LONG if is_long else _TRIALS, (_agreeing(shapes, imported), shapes)
    found = [_sized(each, *row) for each in versions for row in table]
    found += [] if is_long else _with_an_empty_part(versions[0], imported)
    small = [x for x in found if max(map(math.prod, x.values()), default=0) <= MAX_ELEMENTS]
    return list({tuple(trial.items()): trial for trial in small or found[: not is_long]}.values())


def _agreeing(shapes: dict[str, Shape], imported: Imported) -> dict[str, Shape]:
    own = set(_dimensions(shapes))
    gaps = [error.size for error in imported.broadcasts if dimensions_in(error.size) <= own]
    while refinement := next(filter(None, map(_closing, gaps)), None):
        gaps = [substituted(gap, refinement) for gap in gaps]
        shapes = _at(shapes, refinement)
    return shapes


def _closing(gap: int) -> Mapping[Dimension, int]:
    return RequirementError(gap).refinement if is_open(gap) else {}


def _sized(shapes: dict[str, Shape], leading: Shape, others: Shape) -> dict[str, Shape]:
    sizes = list(itertools.chain(*shapes.values()))
    first = dimensions_in(*(shape[0] for shape in shapes.values() if shape))
    turns = {True: itertools.cycle(leading), False: itertools.cycle(others)}
    wanted = {x: ceil_div(next(turns[x in first]), _step(x, sizes)) for x in _dimensions(shapes)}
    return _at(shapes, {x: _nearest(x, size) for x, size in wanted.items()})


def _with_an_empty_part(shapes: dict[str, Shape], imported: Imported) -> list[dict[str, Shape]]:
    """The first part of a concat is 0 long, as a cache is before the first token."""
    dimensions = _dimensions(shapes)
    for node in imported.graph.nodes:
        if isinstance(node.op, ops.Concat):
            for empty in dimensions_in(node.operands[0].shape[node.op.axis]):
                if empty in dimensions and empty.allows(0):
                    return [_at(shapes, {x: _nearest(x, 2) for x in dimensions} | {empty: 0})]
    return []


def _dimensions(shapes: dict[str, Shape]) -> list[Dimension]:
    return sorted(dimensions_in(*itertools.chain(*shapes.values())), key=lambda each: each.key)


def _step(dimension: Dimension, sizes: list[int]) -> int:
    """By how much an axis grows with it."""
    terms = (term for size in sizes if isinstance(size, Size) for term in terms_of(size))
    return max(abs(k) for factors, k in terms if dimension in dimensions_in(Size(((factors, 1),))))


def _nearest(dimension: Dimension, size: int) -> int:
    """Sizes below the least keep their distances."""
    size = size if size >= dimension.least else dimension.least + size - 1
    return size if dimension.most is None else min(size, dimension.most)


def _at(shapes: dict[str, Shape], values: Mapping[Dimension, int]) -> dict[str, Shape]:
    return {name: tuple(substituted(n, values) for n in shape) for name, shape in shapes.items()}
