"""The open dimensions of a model that is written back, and what its nodes require of them.

Some belong to inputs. A barrier adds a *fresh* one for each size of its results that no formula
gives. A node that is valid only at some sizes narrows them, and the import resumes from the first
node that saw one of those.
"""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import onnx

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import (
    DEFAULT_SAMPLE,
    Dimension,
    dimension,
    dimensions_in,
    substituted,
    typical,
)
from eqsat._core.ir.requirements import Refinement
from eqsat._onnx.shapes import Binding, bind_shapes

BATCH_SAMPLE = 2  # The size at which an open first axis is priced.
INPUTS = -1  # The position from which the import starts again altogether.
_FIRST_FRESH = 1 << 20  # In the order of dimensions, those of the inputs come before.


def bind_open(
    inputs: Sequence[onnx.ValueInfoProto],
    dims: Mapping[str, int],
    input_shapes: Mapping[str, Sequence[int]],
) -> Binding:
    """What is not bound stays open, from 0 up. An input of no known rank gets no shape."""
    ranked = [x for x in inputs if x.type.tensor_type.HasField("shape") or x.name in input_shapes]
    binding = bind_shapes(ranked, dims, input_shapes, {}, least_open=0)
    leading = dimensions_in(*(shape[0] for shape in binding.shapes.values() if shape))
    samples = {each: each.sampled_at(BATCH_SAMPLE) for each in leading}
    shapes = {
        x: tuple(substituted(n, samples) for n in shape) for x, shape in binding.shapes.items()
    }
    return binding._replace(shapes=shapes)


def open_dimensions(binding: Binding) -> list[Dimension]:
    found = dimensions_in(*itertools.chain(*binding.shapes.values()))
    return sorted(found, key=lambda each: each.key)


class OpenDimensions:
    def __init__(self, binding: Binding) -> None:
        self._inputs = {each: each.size for each in open_dimensions(binding)}
        self._fresh: dict[Hashable, int] = {}
        self._first_use: dict[int, int] = {}  # A position, by the order of a fresh dimension.

    def refined(self, input_size: int) -> int:
        return substituted(input_size, self._inputs)

    def fresh(self, key: Hashable, position: int, sample: int = DEFAULT_SAMPLE) -> int:
        """The size that `key` stands for, with all that earlier passes have learnt of it."""
        if key not in self._fresh:
            order = _FIRST_FRESH + len(self._fresh)
            self._fresh[key] = dimension(f"unknown{len(self._fresh)}", 0, None, sample, order)
        for each in dimensions_in(self._fresh[key]):
            if each.order >= _FIRST_FRESH:
                self._first_use[each.order] = min(
                    position, self._first_use.get(each.order, position)
                )
        return self._fresh[key]

    def broadcast(self, sizes: Iterable[int], position: int) -> int:
        """What these sizes broadcast to. Each is that or 1, and only a call tells which."""
        wide = frozenset(sizes) - {1}
        if len(wide) < 2:
            return next(iter(wide), 1)
        if never_one := [size for size in wide if size == 0 or at_least(size, 2)]:
            return min(never_one, key=lambda size: (len(dimensions_in(size)), str(size)))
        for key, size in self._fresh.items():
            if isinstance(key, frozenset) and size in wide and wide <= key | {size}:
                return size
        return self.fresh(wide, position, max(map(typical, wide)))

    def refine(self, refinement: Refinement) -> int | None:
        """The position to resume from, or None if it cannot be used.

        No size may come to depend on a later barrier, for it could not be computed before that.
        """
        if not refinement or not all(map(_looks_back, refinement, refinement.values())):
            return None
        self._inputs = {x: substituted(size, refinement) for x, size in self._inputs.items()}
        self._fresh = {key: substituted(size, refinement) for key, size in self._fresh.items()}
        return min(self._first_use.get(each.order, INPUTS) for each in refinement)


def _looks_back(refined: Dimension, size: int) -> bool:
    return all(x.order <= refined.order or x.order < _FIRST_FRESH for x in dimensions_in(size))
