"""Counts what a kernel does under a CPU schedule. Nothing here depends on the processor."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eqsat._core.cpu.axes import threshold
from eqsat._core.cpu.nest import Nest, is_map, nest_of
from eqsat._core.cpu.reuse import instructions, is_rounded, kept_values, rounding
from eqsat._core.cpu.schedule import LINE_BYTES, MIN_STREAMED_BYTES, Loops
from eqsat._core.cpu.streams import Level, elements, levels
from eqsat._core.index.expressions import Index
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup, Scalar, Select, Store, Sweep
from eqsat._core.plan.plan import Copy
from eqsat._core.plan.products import Product
from eqsat._core.support.dag import postorder
from eqsat._core.support.integers import ceil_div
from eqsat.extract.fusion.traffic import compulsory_bytes

# Assumed figures.
STEP_INSTRUCTIONS = 2
TASK_INSTRUCTIONS = 12
GATHER_INSTRUCTIONS = 4  # For each lane.
COMBINE_INSTRUCTIONS = 5  # One round of a butterfly, with some of its latency.
MAX_STREAMS = 8  # The processor's prefetcher follows so many runs of one access.
SAMPLES = 256


@dataclass(kw_only=True)
class CpuFeatures:
    """What a kernel or a library call does. eqsat makes these, and may come to add fields."""

    launches: int = 1
    chunks: int = 1  # At most so many threads can share the work.
    instructions: float = 0.0  # On vectors, of all threads together.
    read_bytes: int = 0  # Each input element once.
    written_bytes: int = 0  # Through the caches.
    streamed_bytes: int = 0  # Written past them.
    reread_bytes: int = 0  # Loaded again by a later sweep, or kept for one.
    task_bytes: int = 0  # What a cache must hold for that.
    read_runs: float = 0.0  # How often a large access starts somewhere new in memory.
    written_runs: float = 0.0
    matmul_flops: int = 0  # In float32. One in float64 counts twice.


def of_call(work: Product | Copy) -> CpuFeatures:
    if isinstance(work, Copy):
        size = work.source.bytes
        return CpuFeatures(chunks=max(size >> 18, 1), read_bytes=size, written_bytes=size)
    product, dtype = work.with_tall_operand(), work.result.buffer.dtype
    calls = math.prod(batch.size for batch in product.batches)
    # BLAS packs each operand for each product, and 16-bit floats are converted before and after.
    moved = calls * sum(math.prod(x.shape[-2:]) for x in product.tensors) * (1 + 2 * dtype.is_half)
    return CpuFeatures(
        chunks=max(work.flops >> 20, 1),
        instructions=moved / 2 + 1000 * calls,
        read_bytes=sum(x.bytes for x in dict.fromkeys((work.a, work.b))),
        written_bytes=work.result.bytes,
        matmul_flops=work.flops * max(dtype.itemsize // 4, 1) * (1 if dtype.is_float else 8),
    )


def features(kernel: Kernel, schedule: Loops) -> CpuFeatures:
    written = sum(store.size * store.buffer.dtype.itemsize for store in kernel.stores)
    read_bytes = compulsory_bytes(kernel, LINE_BYTES) - written
    nest = nest_of(kernel, schedule)
    counted = CpuFeatures(chunks=min(schedule.chunks, nest.tasks), read_bytes=read_bytes)
    counter = _Counter(counted, kernel, schedule, nest)
    kept, seen = kept_values(kernel, schedule), set[Scalar]()
    for sweep in kernel.sweeps:
        if sweep.columns:
            counter.sweep(sweep, {x for x, first in kept.items() if first is not sweep}, seen)
    for scalar, sweep in kept.items():
        counter.reuse(kernel.rows * sweep.columns * scalar.dtype.compute.itemsize)
    if not (is_map(kernel) and kernel.sweeps):
        counter.rows([scalar for scalar in kernel.scalars if not scalar.per_column])
    counted.instructions += nest.tasks * TASK_INSTRUCTIONS
    return counted


class _Counter:
    def __init__(self, counted: CpuFeatures, kernel: Kernel, schedule: Loops, nest: Nest) -> None:
        self._counted, self._kernel, self._schedule, self._nest = counted, kernel, schedule, nest

    def sweep(self, sweep: Sweep, kept: set[Scalar], seen: set[Scalar]) -> None:
        counted, columns, shares = self._counted, sweep.columns, _shares(sweep, self._kernel.rows)
        vectors, is_inside = self._vectors(columns), is_map(self._kernel)

        def is_leaf(scalar: Scalar) -> bool:
            return scalar in kept or not (scalar.per_column or is_inside)

        scalars = postorder(sweep.results, lambda s: () if is_leaf(s) else s.operands)
        repeats = self._repeats(scalars, columns)
        for scalar in scalars:
            times = vectors * shares.get(scalar, 1.0) / repeats[scalar]
            counted.instructions += times * (1 if is_leaf(scalar) else instructions(scalar))
            if isinstance(scalar, Load | Lookup) and not is_leaf(scalar):
                size, runs = self._access(scalar.buffer, scalar.index, columns, times)
                if isinstance(scalar, Lookup) and any(x.per_column for x in scalar.operands):
                    counted.instructions += (
                        times
                        * self._schedule.lanes
                        * GATHER_INSTRUCTIONS
                        * (repeats[scalar.operands[0]] < self._schedule.lanes)
                    )
                if scalar in seen:
                    self.reuse(round(size * shares.get(scalar, 1.0)))
                else:
                    counted.read_runs += runs * shares.get(scalar, 1.0)
                seen.add(scalar)
        merges = sum(
            6 if r.kind.finds_position else 1 + (r.kind.merge != "add") for r in sweep.reductions
        )
        counted.instructions += vectors * merges
        tile = levels(self._nest, columns, Index((), 0))
        in_tile = ceil_div(tile.tile[0].steps, self._schedule.lanes) * tile.tile[1].steps
        counted.instructions += vectors / in_tile * STEP_INSTRUCTIONS
        if self._schedule.vector.strip > 1:  # Its accumulators are in memory.
            counted.instructions += vectors / tile.tile[1].steps * 2 * len(sweep.reductions)
        self._stores(sweep.stores, columns, vectors)

    def rows(self, scalars: Sequence[Scalar]) -> None:
        counted, kernel, vectors = self._counted, self._kernel, self._vectors(1)
        counted.instructions += vectors * sum(map(instructions, scalars))
        for load in (scalar for scalar in scalars if isinstance(scalar, Load | Lookup)):
            counted.read_runs += self._access(load.buffer, load.index, 1, vectors)[1]
        if self._nest.bodies[1].vector.of == "c":
            rounds = self._schedule.lanes.bit_length() - 1
            merges = sum(3 if r.kind.finds_position else 1 for r in kernel.reductions)
            counted.instructions += vectors * merges * rounds * COMBINE_INSTRUCTIONS
        self._stores(kernel.row_stores, 1, vectors)

    def reuse(self, size: int) -> None:
        self._counted.reread_bytes += size
        rows = self._nest.task_rows // self._kernel.owned_rows
        self._counted.task_bytes += size * rows // self._kernel.rows

    def _stores(self, stores: Iterable[Store], columns: int, vectors: float) -> None:
        counted = self._counted
        for store in stores:
            size = store.size * store.buffer.dtype.itemsize
            if store.sharing.fold:
                counted.instructions += 3 * vectors * (1 + 1 / store.sharing.rows)
                counted.written_bytes += size
                continue
            counted.instructions += (
                vectors * rounding(store.buffer.dtype) * (not is_rounded(store.value))
            )
            index = store.layout if store.sharing.columns == 1 else Index((), 0)
            counted.written_runs += self._access(store.buffer, index, columns, vectors)[1]
            if self._is_streamed(store, columns):
                counted.streamed_bytes += size
            else:
                counted.written_bytes += size

    def _is_streamed(self, store: Store, columns: int) -> bool:
        if not self._schedule.streams or store.buffer.bytes < MIN_STREAMED_BYTES:
            return False
        tile, task, outer = levels(self._nest, columns, store.layout)
        strides = (
            x.stride for x in (*tile, *task, *outer) if x.steps > 1 and math.isfinite(x.stride)
        )
        unit = math.gcd(*(int(stride) for stride in strides if abs(stride) > _dense_run(tile) // 2))
        return store.sharing.columns == 1 and unit * store.buffer.dtype.itemsize % 16 == 0

    def _vectors(self, columns: int) -> float:
        """Those of the whole domain, counting one that is partly empty as whole."""
        axis, lanes = self._nest.bodies[columns].vector, self._schedule.lanes
        return self._kernel.rows * columns / axis.size * ceil_div(axis.size, lanes)

    def _repeats(self, scalars: Sequence[Scalar], columns: int) -> dict[Scalar, int]:
        """For how many neighbouring vectors each value stays the same, and so is computed once."""
        found: dict[Scalar, int] = {}
        for scalar in scalars:
            own = [found[x] for x in scalar.operands if x in found]
            if scalar.index and scalar.index.terms:
                (vector, jam), task, _ = levels(self._nest, columns, scalar.index)
                count = 1 if jam.stride else jam.steps
                still = (
                    []
                    if jam.stride
                    else [
                        level._replace(steps=ceil_div(level.steps, self._schedule.lanes))
                        for level in [vector]
                    ]
                    + task
                )
                for level in still:
                    if level.stride:
                        break
                    count *= level.steps
                own.append(count)
            found[scalar] = min(own, default=1 << 20)
        return found

    def _access(
        self, buffer: Buffer, index: Index, columns: int, times: float
    ) -> tuple[int, float]:
        """Counts its instructions, and gives the bytes that it covers and its runs."""
        tile, task, outer = levels(self._nest, columns, index)
        self._counted.instructions += times * _moves(tile, self._schedule)
        size = min(elements(tile + task + outer), buffer.size) * buffer.dtype.itemsize
        run, streams, gap = 1.0, 1, LINE_BYTES // buffer.dtype.itemsize
        for steps, stride in (*sorted(tile, key=lambda level: abs(level.stride)), *task, *outer):
            if abs(stride) <= run + gap:
                run += abs(stride) * (steps - 1)
            elif (streams := streams * steps) > MAX_STREAMS * max(tile[1].steps // 4, 1):
                break
        return size, size / buffer.dtype.itemsize / run


def _dense_run(tile: Sequence[Level]) -> float:
    run = 1.0
    for steps, stride in sorted(tile, key=lambda level: abs(level.stride)):
        run += abs(stride) * (steps - 1) if abs(stride) <= run else 0
    return run


def _moves(tile: Sequence[Level], schedule: Loops) -> float:
    """The instructions that bring one vector from memory into its lanes, or take it there."""
    (length, stride), (height, across), lanes = *tile, schedule.lanes
    if math.isinf(stride):
        return 2 if schedule.period > 1 else lanes * GATHER_INSTRUCTIONS
    if stride in (0, 1) or length == 1:
        return 1
    sources = min(abs(stride), length, lanes)
    if height > 1 and abs(across) == 1:  # A transpose, by rounds of shuffles.
        loads = max(sources / height, 1)
        return 2 * loads + math.log2(sources)
    return 2 * sources if sources <= lanes / 2 else min(length, lanes) * GATHER_INSTRUCTIONS


@lru_cache(1 << 10)
def _shares(sweep: Sweep, rows: int) -> dict[Scalar, float]:
    """At what share of the points each scalar is needed, once loops are cut at the selects."""
    scalars = postorder(sweep.results, lambda scalar: scalar.operands)
    if not any(isinstance(scalar, Select) for scalar in scalars):
        return {}
    draw = np.random.default_rng(0)
    at = {"r": draw.integers(0, rows, SAMPLES), "c": draw.integers(0, sweep.columns, SAMPLES)}
    needed = dict.fromkeys(sweep.results, np.ones(SAMPLES, bool))
    for scalar in reversed(scalars):
        masks = [needed[scalar]] * len(scalar.operands)
        if (
            isinstance(scalar, Select)
            and scalar.index.sizes.get("c", sweep.columns) == sweep.columns
        ):
            of, bound = threshold(scalar.index)
            is_second = np.asarray(of.evaluate(at) >= bound)
            masks = [needed[scalar] & ~is_second, needed[scalar] & is_second]
        for operand, mask in zip(scalar.operands, masks, strict=True):
            needed[operand] = needed.get(operand, False) | mask
    return {scalar: float(mask.mean()) for scalar, mask in needed.items()}
