"""Launch shapes: how a kernel's domain is laid over blocks, threads and lanes.

The cost model chooses one, and the runtime generates code for it. Both read the walks made here.
Where a kernel has open sizes, so may its schedule: a `spread`, an `anchor`, or the size of a side.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from eqsat._core.gpu.lanes import Walk, WalkAxis
from eqsat._core.gpu.size_classes import upper_bound
from eqsat._core.index.expressions import ZERO, Index, variable
from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import Size, is_open
from eqsat._core.plan.kernel import Kernel, Load, Sweep
from eqsat._core.plan.renaming import Renaming
from eqsat._core.support.integers import ceil_div

WARP = 32


@dataclass(frozen=True)
class ThreadLoop:
    """Each thread takes `steps` positions of `axis`, `stride` apart. Some may be past its end."""

    walk: Walk
    axis: WalkAxis
    stride: int

    @property
    def steps(self) -> int:
        return ceil_div(self.axis.count, self.stride)

    @property
    def most_steps(self) -> int:
        """A known number, even if `steps` is open. Registers are set aside for so many."""
        if isinstance(self.stride, Size):
            return upper_bound(self.steps)
        return ceil_div(upper_bound(self.axis.count), self.stride)

    @property
    def unroll(self) -> int:
        """How many steps have their loads in flight together: more, if each step loads little."""
        return max(min(4, 64 // self.walk.lanes), 16 // self.walk.lanes, 1)

    @property
    def is_ragged(self) -> bool:
        return is_ragged(self.axis.count, self.stride)


def is_ragged(count: int, stride: int) -> bool:
    """An open count is taken to be: a guard costs less than another kernel to compile."""
    return is_open(count, stride) or count % stride != 0


class Deinterleave(NamedTuple):
    """A thread takes a vector from each of several `stretches` of columns, which lie `apart`."""

    stretches: int
    apart: int


@dataclass(frozen=True)
class Rows:
    """A block takes a group of rows, and `column_threads` threads share each of them.

    In each step a thread takes a tile of `row_lanes` by `lanes` points, which it may load along
    one direction and store along the other.
    """

    row_threads: int = 1
    column_threads: int = 1
    lanes: int = 1
    row_lanes: int = 1
    across: bool = False  # Neighbouring threads take neighbouring rows, as a column sum needs.
    held: bool = False  # What several sweeps load stays in registers.
    registers: int = 0  # What a thread may use if it holds or scans. Else the compiler decides.
    spread: int = 1  # So many blocks share the stores of a row, and each repeats its reductions.
    cluster: int = 1  # So many blocks share all of a row, and combine through shared memory.
    anchor: Index | None = None  # Where each row starts, if a head is peeled off to align it.
    deinterleave: Deinterleave | None = None  # For a source that interleaves them.

    @property
    def threads(self) -> int:
        return self.row_threads * self.column_threads

    @property
    def blocks_per_row(self) -> int:
        return self.spread * self.cluster

    def blocks(self, kernel: Kernel) -> int:
        rows = kernel.owned_rows if kernel.folds else self.row_threads
        return ceil_div(self.row_axis(kernel).count, rows) * self.blocks_per_row

    def turns(self, kernel: Kernel) -> int:
        """How many rows each thread takes, one after another."""
        return ceil_div(kernel.owned_rows, self.row_threads)

    def resized(self, threads: int) -> "Rows":
        """The same in larger blocks."""
        return replace(self, row_threads=threads // self.column_threads)

    def row_axis(self, kernel: Kernel) -> WalkAxis:
        return WalkAxis("row", kernel.rows // self.row_lanes, self.row_threads)

    def row_walk(self, kernel: Kernel) -> Walk:
        """The walk of the values that a whole row shares."""
        whole_rows = self._layout._replace(lanes=1, anchor=None, deinterleave=None)
        return _walks(kernel.rows, 1, whole_rows)[0]

    def loops(self, kernel: Kernel, sweep: Sweep) -> list[ThreadLoop]:
        stride = self.column_threads * (self.cluster if sweep.reductions else self.blocks_per_row)
        walks = _walks(kernel.rows, sweep.columns, self._layout)
        return [ThreadLoop(walk, walk.slow if self.across else walk.fast, stride) for walk in walks]

    @property
    def _layout(self) -> "_Layout":
        threads = self.row_threads, self.column_threads, self.across
        return _Layout(*threads, self.lanes, self.row_lanes, self.anchor, self.deinterleave)

    def __str__(self) -> str:
        tile = f"{self.row_lanes}x{self.lanes}" if self.row_lanes > 1 else self.lanes
        threads: int | str = self.column_threads * self.blocks_per_row
        if is_open(self.spread):
            threads = f"a multiple of {self.column_threads}"
        parts = {
            f"{threads} threads a row": True,
            f"{tile} lanes{' across rows' * self.across}": True,
            f"clusters of {self.cluster}": self.cluster > 1,
            "head peeled": self.anchor,
            "de-interleaved": self.deinterleave,
            "row held in registers": self.held,
        }
        return ", ".join(part for part, holds in parts.items() if holds)


class _Layout(NamedTuple):
    """The fields of `Rows` that decide its walks. Many schedules of a kernel have the same."""

    row_threads: int
    column_threads: int
    across: bool
    lanes: int
    row_lanes: int
    anchor: Index | None
    deinterleave: Deinterleave | None


@lru_cache(1 << 12)
def _walks(rows: int, columns: int, layout: _Layout) -> list[Walk]:
    row, walks = WalkAxis("row", rows // layout.row_lanes, layout.row_threads), []
    shape = layout.lanes, layout.row_lanes, layout.anchor, layout.deinterleave
    for points in _points(rows, columns, *shape):
        column = WalkAxis("x", points.vectors, layout.column_threads)
        fast, slow = (row, column) if layout.across else (column, row)
        walks.append(Walk(points.r, points.c, points.lanes, fast, slow, points.aligned))
    return walks


class _Points(NamedTuple):
    """The points that a thread takes at position `x` of so many `vectors`."""

    vectors: int
    lanes: int
    r: Index
    c: Index
    aligned: Index = ZERO


@lru_cache(1 << 12)
def _points(
    rows: int,
    columns: int,
    lanes: int,
    row_lanes: int,
    anchor: Index | None,
    deinterleave: Deinterleave | None,
) -> list[_Points]:
    """The whole vectors of a sweep, and then the columns that are left."""

    def row(width: int) -> Index:
        lane = variable("j", width * row_lanes) % row_lanes
        return variable("row", rows // row_lanes) * row_lanes + lane

    if deinterleave:
        width, each = lanes * deinterleave.stretches, deinterleave.apart // lanes
        x, j = variable("x", columns // width), variable("j", width)
        stretch = x // each * deinterleave.stretches + j // lanes
        c = stretch * deinterleave.apart + x % each * lanes + j % lanes
        return [_Points(columns // width, width, ZERO, c)]
    head = variable("head", lanes) if anchor and at_least(columns, 2 * lanes) else ZERO
    vectors = (columns - head.high) // lanes
    left = columns - vectors * lanes
    c = head + variable("x", vectors) * lanes + variable("j", lanes * row_lanes) // row_lanes
    aligned = anchor.substituted(r=row(1)) + head if anchor and head.terms else ZERO
    whole = _Points(vectors, lanes * row_lanes, row(lanes), c, aligned)
    rest = (head + variable("x", left) + vectors * lanes) % columns
    return [x for x in (whole, _Points(left, row_lanes, row(1), rest)) if not less(x.vectors, 1)]


@dataclass(frozen=True)
class Side:
    """One side of a tile: `tile` of the `size` positions of a direction, `lanes` at a time."""

    size: int
    tile: int
    lanes: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.size, self.tile)


@dataclass(frozen=True)
class Tiles:
    """A transpose through shared memory, for a kernel of one row and no reduction.

    The column is `(plane * read.size + b) * write.size + a`. The `staged` loads are contiguous in
    `b` and the stores in `a`, so a block loads its tile along one and stores it along the other.
    """

    read: Side
    write: Side
    staged: tuple[Load, ...]
    threads: int

    def planes(self, kernel: Kernel) -> int:
        return kernel.stores[0].columns // (self.read.size * self.write.size)

    def blocks(self, kernel: Kernel) -> int:
        return self.planes(kernel) * self.read.tiles * self.write.tiles

    def resized(self, threads: int) -> "Tiles":
        return replace(self, threads=threads)

    def renamed(self, new: Renaming) -> "Tiles":
        return replace(self, staged=tuple(Load(new(x.buffer), x.index) for x in self.staged))

    def loop(self, kernel: Kernel, reading: bool) -> ThreadLoop:
        """The loop that fills the tile, or the one that empties it."""
        along, other = (self.read, self.write) if reading else (self.write, self.read)
        fast = WalkAxis("x", along.size // along.lanes, along.tile // along.lanes)
        slow = WalkAxis("y", other.size, self.threads // fast.threads)
        run = fast.index * along.lanes + variable("j", along.lanes)
        b, a = (run, slow.index) if reading else (slow.index, run)
        c = (variable("plane", self.planes(kernel)) * self.read.size + b) * self.write.size + a
        lines = WalkAxis("y", other.tile, slow.threads)
        return ThreadLoop(Walk(ZERO, c, along.lanes, fast, slow), lines, slow.threads)

    def pitch(self, load: Load) -> int:
        """Elements in a line of the tile. One spare bank spreads a column over all the banks."""
        return self.read.tile + ceil_div(4, load.dtype.itemsize)

    @property
    def shared_bytes(self) -> int:
        return sum(self.write.tile * self.pitch(load) * load.dtype.itemsize for load in self.staged)

    def __str__(self) -> str:
        return f"{self.write.tile}x{self.read.tile} tiles through shared memory"


Schedule: TypeAlias = Rows | Tiles
