"""Writes one task of a kernel: its sweeps, with the loops inside them."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from eqsat._core.cpu.nest import Body, Loop, is_map, longest, nest_of
from eqsat._core.cpu.reuse import kept_values
from eqsat._core.cpu.schedule import (
    LINE_BYTES,
    MIN_PEELED_LINES,
    MIN_STREAMED_ALIGNMENT,
    Loops,
)
from eqsat._core.cpu.streams import can_stream, peeled_store, prefetches
from eqsat._core.index.expressions import ZERO, Index, ravel, variable
from eqsat._core.index.sizes import divides, is_open, larger, smaller, typical
from eqsat._core.plan.kernel import Immediate, Kernel, Scalar, Store, Sweep
from eqsat._core.support.dag import postorder
from eqsat._core.support.integers import ceil_div
from eqsat.runtime.cpu.boxes import Box, Seams, Span, spans
from eqsat.runtime.cpu.casts import rounded, stored_type, widened
from eqsat.runtime.cpu.folds import Fold
from eqsat.runtime.cpu.llvm import U64, Type, Value
from eqsat.runtime.cpu.memory import BufferAddress, VectorAccess, divisor
from eqsat.runtime.cpu.reductions import MAX_STEPS, Accumulator
from eqsat.runtime.cpu.scans import Carry
from eqsat.runtime.cpu.scratch import RowValues, Scratch
from eqsat.runtime.cpu.tile import Context, Place, Tile, Values, ValueSource


class TaskWriter:
    """`box` has left of each outer axis what this task covers."""

    def __init__(
        self, context: Context, scratch: Scratch, kernel: Kernel, schedule: Loops, box: Box
    ) -> None:
        self._context, self._scratch, self._schedule, self._box = context, scratch, schedule, box
        self._memory, self._function = context.memory, context.memory.function
        self._nest, self._is_map = nest_of(kernel, schedule), is_map(kernel)
        self._kernel = kernel = _without_decided_selects(kernel, box)
        self._prefetches = list(prefetches(kernel, self._nest)) if schedule.prefetches else []
        self._sources: dict[Scalar, ValueSource] = {}
        self._folds: dict[Store, Fold] = {}
        self._carries: dict[Scalar, Carry] = {}  # Of the sweep that is being written.
        self._line_starts = [ZERO] if schedule.streams else []
        scratch.clear()

    def write(self) -> None:
        kernel = self._kernel
        if self._is_map:
            sweep = kernel.sweeps[0] if kernel.sweeps else Sweep(1, (), kernel.stores)
            body = self._nest.bodies[longest(kernel)]
            write = partial(self._tile, sweep, body, {}, [])
            self._loops(self._box, self._nest.outer, body, sweep, write)
        elif kernel.folds:
            self._folded_rows()
        elif self._nest.is_unrolled:
            with self._entered(self._strip_of(self._box, "tile")) as box:
                self._rows(box)
        else:
            self._rows(self._box)

    def _folded_rows(self) -> None:
        """The rows go a tile at a time, and their column partials gather in scratch space."""
        (rows, height, _), folds = self._nest.outer[0], self._folds
        count = self._box.extent(rows)
        folds |= {s: Fold(self._context, self._scratch, s, count) for s in self._kernel.folds}
        self._each_fold(Fold.start)
        steps = self._step_counter()
        for span in spans(self._box, rows, "row", height):
            with self._entered(span) as box:
                self._rows(box)
                self._sources.clear()
                if any(fold.total for fold in folds.values()):
                    with self._now_and_then(steps):
                        self._each_fold(Fold.flush)
        self._each_fold(lambda fold, tile: self._store(tile, fold.store, fold.finish(tile)))

    def _each_fold(self, write: Callable[[Fold, Tile], None]) -> None:
        def on_tile(fold: Fold, body: Body, box: Box) -> None:
            write(fold, self._tile_at(box, body))

        first_row = self._box.moved(self._nest.outer[0].axis, ZERO)
        for store, fold in self._folds.items():
            body, nothing = self._nest.bodies[store.columns], Sweep(store.columns, (), ())
            box = first_row.extended(loop.axis for loop in body.loops)
            self._loops(box, body.loops, body, nothing, partial(on_tile, fold, body))

    def _strip_of(self, box: Box, counter: str) -> Span:
        vector = self._nest.bodies[1].vector
        extent = next((loop.tile for loop in self._nest.outer if loop.axis == vector), 0)
        size = box.extent(vector) if extent else 1
        is_whole = not extent or (is_open(size) and not divides(extent, size))  # One masked vector.
        return Span(box, counter, 1) if is_whole else next(spans(box, vector, counter, extent))

    def _rows(self, box: Box) -> None:
        self._strip, self._task = self._strip_of(box, "strip"), box
        kept = kept_values(self._kernel, self._schedule)
        for sweep in self._kernel.sweeps:
            self._sweep(sweep, [scalar for scalar, first in kept.items() if first is sweep])
        if stores := self._kernel.row_stores:
            with self._row_tile() as tile:
                values = tile.values([store.value for store in stores])
                for store in stores:
                    self._store(tile, store, values[store.value])

    def _sweep(self, sweep: Sweep, kept: Sequence[Scalar]) -> None:
        body = self._nest.bodies.get(sweep.columns, self._nest.bodies[1])
        steps = math.prod(loop.steps for loop in body.loops)
        accumulators = [Accumulator(self._context, r, steps, self._new) for r in sweep.reductions]
        self._carries = {x: Carry(self._context, x, self._new) for x in sweep.scans}
        self._before(sweep, accumulators)
        arrays = {scalar: self._array_for(scalar, body) for scalar in kept}
        counter = self._step_counter()

        def step(box: Box) -> None:
            with self._entered(self._strip._replace(box=box)):
                self._tile(sweep, body, arrays, accumulators, box)
            if any(accumulator.total for accumulator in accumulators):
                with self._now_and_then(counter), self._row_tile() as tile:
                    for accumulator in accumulators:
                        for row in tile.boxes:
                            accumulator.flush(row)

        if sweep.columns != 0:
            box = self._strip.box.extended(loop.axis for loop in body.loops)
            self._loops(box, body.loops, body, sweep, step)
        self._sources |= {x: partial(self._reloaded, array, body) for x, array in arrays.items()}
        for accumulator in accumulators:
            with self._row_tile() as tile:
                results = {
                    row: accumulator.finish(row, body.vector.of == "r") for row in tile.boxes
                }
                self._remember(accumulator.reduction, results)

    def _before(self, sweep: Sweep, accumulators: Sequence[Accumulator]) -> None:
        """Works out what all the columns share, and empties the accumulators."""
        used = postorder(
            () if sweep.columns == 0 else sweep.results,
            lambda s: s.operands if s.per_column and s not in self._sources else (),
        )
        shared = [
            s for s in used if not (s.per_column or s in self._sources or type(s) is Immediate)
        ]
        with self._row_tile() as tile:
            values = tile.values(shared)
            for scalar in shared:
                self._remember(scalar, values[scalar])
            for row in tile.boxes:
                for accumulator in accumulators:
                    accumulator.start(row)
                for carry in self._carries.values():
                    carry.start(row)

    def _tile(
        self,
        sweep: Sweep,
        body: Body,
        kept: Mapping[Scalar, BufferAddress],
        accumulators: Sequence[Accumulator],
        box: Box,
    ) -> None:
        tile = self._tile_at(box, body)
        live = set(postorder(sweep.results, box.operands)) if self._prefetches else set()
        for load, owner, ahead, to_l1 in self._prefetches:
            if owner is sweep and load in live:
                array = self._context.arrays[load.buffer]
                self._memory.prefetch(array, tile.accesses(load.index), ahead, to_l1)
        values = tile.values([*kept, *sweep.results], self._carries)
        for scalar, array in kept.items():
            wide = (widened(x, scalar.dtype) for x in values[scalar].values())
            places = self._in_scratch(tile, body, tile.boxes)
            self._memory.store(array, dict(zip(places, wide, strict=True)))
        is_in_order = all(
            axis.stride == 1 for axis in (body.vector, body.jam) if axis and axis.of == "c"
        )
        for accumulator in accumulators:
            accumulator.add(tile, values[accumulator.reduction.operands[0]], is_in_order)
        for store in sweep.stores:
            if store.sharing.fold:
                self._folds[store].add(tile, values[store.value])
            else:
                self._store(tile, store, values[store.value])

    def _store(self, tile: Tile, store: Store, values: Values) -> None:
        stored = (rounded(value, store.buffer.dtype) for value in values.values())
        self._memory.store(
            self._context.arrays[store.buffer],
            dict(zip(tile.accesses(store.layout), stored, strict=True)),
            self._line_starts if can_stream(store) else (),
        )

    def _loops(
        self,
        box: Box,
        loops: Sequence[Loop],
        body: Body,
        sweep: Sweep,
        write: Callable[[Box], None],
    ) -> None:
        if not loops:
            write(box)
            return
        axis, extent, _ = loops[0]
        for piece in Seams(sweep.results, sweep.stores, body.vector, body.group).pieces(box, axis):
            is_plain = len(loops) == 1 and (axis, None, 1) == (body.vector, body.jam, body.group)
            for part in self._peeled(piece, loops[0], sweep) if is_plain else [piece]:
                lanes = max(self._memory.lanes, body.group) * (axis == body.vector)
                for span in spans(part, axis, f"{axis.name}_step", extent, lanes=lanes):
                    with self._entered(span) as inner:
                        self._loops(inner, loops[1:], body, sweep, write)

    def _peeled(self, box: Box, loop: Loop, sweep: Sweep) -> Iterator[Box]:
        """A row that may start anywhere streams from its first whole cache line on.

        Its two ends are stored as usual. They overlap the middle, and write the same values there.
        """
        (axis, tile, _), size = loop, box.extent(loop.axis)
        store = peeled_store(sweep) if self._schedule.streams else None
        per_line = LINE_BYTES // min((s.buffer.dtype.itemsize for s in sweep.stores), default=1)
        start = box.moved(axis, ZERO).place(store.layout) if store else ZERO
        if (
            not store
            or typical(size) < MIN_PEELED_LINES * per_line + tile
            or divisor(start) * store.buffer.dtype.itemsize % MIN_STREAMED_ALIGNMENT == 0
            or box.place(store.layout) - start is not variable(axis.name, size)
        ):
            yield box
            return
        middle, shift = larger(size - per_line + 1, 0) // tile * tile, variable("shift", per_line)
        self._line_starts = []
        yield box.moved(axis, variable(axis.name, smaller(size, per_line)))
        self._memory.counters["shift"] = -self._memory.scalar(start) % per_line
        self._line_starts = [ZERO, start + shift]
        yield box.moved(axis, variable(axis.name, middle) + shift)
        self._line_starts = []
        yield box.moved(axis, variable(axis.name, size - middle) + middle)
        self._line_starts = [ZERO]

    @contextlib.contextmanager
    def _entered(self, span: Span) -> Iterator[Box]:
        with self._function.loop(span.steps) as counter:
            self._memory.counters[span.counter] = counter
            yield span.box

    def _tile_at(self, box: Box, body: Body) -> Tile:
        return Tile(self._context, box, body.vector, body.jam, self._sources)

    def _without_columns(self) -> Tile:
        body = self._nest.bodies[1]
        return self._tile_at(self._strip.box.extended(loop.axis for loop in body.loops), body)

    @contextlib.contextmanager
    def _row_tile(self) -> Iterator[Tile]:
        """Each tile of the strip of rows."""
        with self._entered(self._strip):
            yield self._without_columns()

    def _new(self, type: Type) -> RowValues:
        places, step = list(self._without_columns().boxes), variable("strip", self._strip.steps)
        return RowValues(self._memory, self._scratch, type, places, step)

    def _remember(self, scalar: Scalar, values: Values) -> None:
        remembered = self._new(stored_type(scalar.dtype.compute).of(self._memory.lanes))
        for row, value in values.items():
            remembered[row] = widened(value, scalar.dtype)
        self._sources[scalar] = remembered.fetch

    def _step_counter(self) -> Value:
        counter = self._function.variable(U64)
        counter.store(self._function.constant(U64, 0))
        return counter

    @contextlib.contextmanager
    def _now_and_then(self, counter: Value) -> Iterator[None]:
        counter.store(count := counter.load(U64) + 1)
        with self._function.when((count % MAX_STEPS).eq(0)):
            yield

    def _kept_shape(self, body: Body) -> dict[Loop, int]:
        """A task's kept values are dense, with the vector's axis innermost and in whole vectors."""
        extents = {loop: self._task.extent(loop.axis) for loop in self._nest.outer}
        extents |= {loop: loop.axis.size for loop in body.loops}
        (last,), lanes = (loop for loop in extents if loop.axis == body.vector), self._memory.lanes
        extents[last] = ceil_div(extents.pop(last), lanes) * lanes
        return extents

    def _array_for(self, scalar: Scalar, body: Body) -> BufferAddress:
        size = math.prod(self._kept_shape(body).values())
        return self._scratch.array(stored_type(scalar.dtype.compute), size)

    def _in_scratch(self, tile: Tile, body: Body, places: Iterable[Place]) -> list[VectorAccess]:
        shape = self._kept_shape(body)
        corner = {axis: self._task.moved(axis, ZERO)[axis] for axis, *_ in self._nest.outer}

        def at(box: Box) -> Index:
            within = [box[axis] - corner.get(axis, ZERO) for axis, *_ in shape]
            return ravel(within, tuple(shape.values()))

        return [VectorAccess(at(tile.boxes[place]), tile.active[place]) for place in places]

    def _reloaded(
        self, array: BufferAddress, body: Body, tile: Tile, places: Sequence[Place]
    ) -> list[Value]:
        return self._memory.load(array, self._in_scratch(tile, body, places))


def _without_decided_selects(kernel: Kernel, box: Box) -> Kernel:
    """So that a task sweeps only for the reductions that it needs."""
    taken = ((scalar, box.operands(scalar)) for scalar in kernel.scalars)
    decided = {scalar: own[0] for scalar, own in taken if len(own) < len(scalar.operands)}
    return kernel.replacing(decided) if decided else kernel
