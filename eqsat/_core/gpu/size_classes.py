"""Size classes: the sets of sizes that share one schedule and one compiled kernel.

A class narrows each open dimension to a range, and perhaps to the multiples of a vector. That is
enough to prove that packs are aligned, that a row fits in registers, and that indices fit 32 bits.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from eqsat._core.gpu.lanes import VECTOR_BYTES
from eqsat._core.index.expressions import Clamp, Index, Variable
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import (
    Dimension,
    Size,
    UndecidedError,
    dimension,
    dimensions_in,
    divides,
    substituted,
)
from eqsat._core.plan.kernel import Kernel, Lookup

SHORT_VECTOR = 4  # In elements. A multiple of it still gives packs, where a full vector is longer.
_LARGEST = 1 << 63


class Ranges(NamedTuple):
    """The values up to `first`, and then ranges that each end `ratio` times further."""

    first: int
    ratio: int


HELD_ROW = Ranges(8, 2)  # Registers are set aside for the longest row of the class.
REDUCED_ROW = Ranges(8, 4)  # The length decides how many threads should share a row.
OTHER = Ranges(4, 8)


class SizeClass(NamedTuple):
    """The multiples of `step` from `least` to `most`."""

    least: int
    most: int
    step: int

    def narrowed(self, of: Dimension) -> int:
        """As `step` times a new dimension, whose sample is no more aligned than any other value."""
        least, most = -(-self.least // self.step), self.most // self.step
        sample = round((least * most) ** 0.5) | 1
        return self.step * dimension(of.name, least, most, sample, of.order)


class Classifier(NamedTuple):
    """How finely some kernels tell the values of one dimension apart."""

    of: Dimension
    ranges: Ranges
    steps: tuple[int, ...]  # The alignments that matter, the largest first.

    def __call__(self, value: int) -> SizeClass:
        least, most = 0, self.ranges.first
        while most < value:
            least, most = most + 1, most * self.ranges.ratio
        most = most if self.of.most is None else min(most, self.of.most)
        step = next(step for step in self.steps if value % step == 0)
        return SizeClass(max(least, self.of.least), most, step)


def classifiers(dimensions: Sequence[Dimension], kernels: Sequence[Kernel]) -> list[Classifier]:
    vectors = _vectors(kernels)

    def steps(vector: int) -> tuple[int, ...]:
        return tuple(dict.fromkeys([vector, min(vector, SHORT_VECTOR), 1]))

    return [Classifier(x, _ranges(x, kernels), steps(vectors.get(x, 1))) for x in dimensions]


def _ranges(of: Dimension, kernels: Sequence[Kernel]) -> Ranges:
    held = (x for kernel in kernels if kernel.reread or kernel.folds for x in kernel.sweeps)
    if of in dimensions_in(*(sweep.columns for sweep in held)):
        return HELD_ROW
    reduced = (x.columns for kernel in kernels for x in kernel.reductions + kernel.scans)
    return REDUCED_ROW if of in dimensions_in(*reduced) else OTHER


def _vectors(kernels: Sequence[Kernel]) -> dict[Dimension, int]:
    """The dimensions whose alignment matters, each with the lanes of a full vector.

    Where both `length` and `batch * length` must be aligned, `length` alone is told apart.
    """
    needs = set()
    for kernel in kernels:
        lanes = VECTOR_BYTES // min(x.dtype.itemsize for x in (*kernel.inputs, *kernel.outputs))
        needs |= {(pitch, lanes) for pitch in _pitches(kernel)}
    vectors: dict[Dimension, int] = {}
    for pitch, lanes in sorted(needs, key=lambda x: (len(dimensions_in(x[0])), -x[1], str(x[0]))):
        aligned = substituted(pitch, {each: each.size * k for each, k in vectors.items()})
        if not divides(lanes, aligned):
            vectors |= {x: max(vectors.get(x, 1), lanes) for x in dimensions_in(pitch)}
    return vectors


def _pitches(kernel: Kernel) -> Iterator[int]:
    """The sizes that decide where a vector may begin and end."""
    yield from (sweep.columns for sweep in kernel.sweeps)
    yield from (x.table.stride for x in kernel.scalars if isinstance(x, Lookup))
    yield from (x.buffer.size for sweep in kernel.sweeps for x in sweep.loads)
    for index in [x.index for x in kernel.scalars if x.index] + [x.layout for x in kernel.stores]:
        yield from _constants(index)


def _constants(index: Index) -> Iterator[int]:
    yield index.offset
    for atom, k in index.terms:
        yield k
        if not isinstance(atom, Variable):
            yield from (
                (atom.bounds[0], atom.bounds[1] + 1) if isinstance(atom, Clamp) else [atom.by]
            )
            yield from _constants(atom.of)


def upper_bound(size: int) -> int:
    """The least integer that it provably never exceeds."""
    return _upper_bound(size) if isinstance(size, Size) else size


@lru_cache(1 << 12)
def _upper_bound(size: Size) -> int:
    if any(each.most is None for each in size.dimensions):
        raise UndecidedError(size)
    low = high = substituted(size, {each: each.most or 0 for each in size.dimensions})
    while not at_least(high, size):
        low, high = high + 1, max(2 * high, 1)
        if high >= _LARGEST:
            raise UndecidedError(size)
    return low + bisect_left(range(low, high), True, key=lambda bound: at_least(bound, size))
