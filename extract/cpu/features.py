"""Counts what a kernel does under a CPU schedule. Nothing here depends on the processor's rates."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eqsat._core.cpu.axes import threshold
from eqsat._core.cpu.nest import is_map, nest_of
from eqsat._core.cpu.reuse import instructions, is_rounded, kept_values, rounding
from eqsat._core.cpu.schedule import LINE_BYTES, Loops
from eqsat._core.cpu.streams import can_stream, elements, levels
from eqsat._core.index.expressions import ZERO
from eqsat._core.ir.ops import Scatter, Sort
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import (
    UNSHARED,
    Buffer,
    Kernel,
    Load,
    Lookup,
    RowReduce,
    RowScan,
    Scalar,
    Select,
    Store,
    Sweep,
)
from eqsat._core.plan.plan import Copy
from eqsat._core.plan.products import Gemm
from eqsat._core.support.dag import postorder
from eqsat._core.support.integers import ceil_div
from eqsat.extract.cpu.accesses import GATHER_INSTRUCTIONS, L1_BYTES, moves, repetition, runs_of
from eqsat.extract.fusion.traffic import compulsory_bytes

# Assumed figures.
STEP_INSTRUCTIONS = 2
TASK_INSTRUCTIONS = 12
BLAS_CALL_INSTRUCTIONS = 1000
PYTHON_INSTRUCTIONS = 40_000  # Of a call back into Python, to sort or to run onnxruntime.
SCATTER_INSTRUCTIONS = 6  # For each position.
INTEGER_PRODUCT_SLOWDOWN = 8
CHUNK_BYTES = 1 << 18  # Of a copy.
CHUNK_FLOPS = 1 << 20
MINOR_SHARE = 16  # A load of less than this part of all that is read is no stream.
SAMPLES = 256


@dataclass(kw_only=True)
class CpuFeatures:
    """What a kernel or a library call does. eqsat makes these, and may come to add fields."""

    launches: int = 1
    chunks: int = 1  # At most so many threads can share the work.
    instructions: float = 0.0  # On vectors, of all threads together.
    read_bytes: int = 0  # Each input element once.
    read_streams: int = 1  # The long runs of memory that a thread reads side by side.
    written_bytes: int = 0  # Through the caches.
    streamed_bytes: int = 0  # Written past them.
    reread_bytes: int = 0  # Loaded again by a later sweep, or kept for one.
    task_bytes: int = 0  # What a cache must hold for that.
    read_runs: float = 0.0  # How often an access starts somewhere new in memory.
    written_runs: float = 0.0
    matmul_flops: int = 0  # In float32. One in float64 counts twice.


def of_call(work: Gemm | Call | Copy) -> CpuFeatures:
    if isinstance(work, Copy):
        size = work.source.bytes
        return CpuFeatures(chunks=max(size // CHUNK_BYTES, 1), read_bytes=size, written_bytes=size)
    if isinstance(work, Call):
        return _of_library(work)
    product, dtype = work.with_tall_operand(), work.a.buffer.dtype
    calls = math.prod(batch.size for batch in product.batches)
    # BLAS packs each operand for each product, and 16-bit floats are converted before and after.
    moved = calls * sum(math.prod(x.shape[-2:]) for x in product.tensors) * (1 + 2 * dtype.is_half)
    slowdown = max(dtype.itemsize // 4, 1) * (1 if dtype.is_float else INTEGER_PRODUCT_SLOWDOWN)
    return CpuFeatures(
        chunks=max(work.flops // CHUNK_FLOPS, 1),
        instructions=moved + BLAS_CALL_INSTRUCTIONS * calls,
        read_bytes=sum(x.bytes for x in dict.fromkeys((work.a, work.b))),
        written_bytes=work.result.bytes,
        matmul_flops=work.flops * slowdown,
    )


def _of_library(call: Call) -> CpuFeatures:
    """We do not know what onnxruntime computes, so it is priced as if it only moved its data."""
    read, written = (sum(b.bytes for b in own) for own in (call.inputs, call.outputs))
    counted = CpuFeatures(read_bytes=read, written_bytes=written, instructions=PYTHON_INSTRUCTIONS)
    if isinstance(call.op, Sort):
        (buffer, (*_, length)), halvings = call.operands[0], max(call.op.count, 4).bit_length()
        counted.instructions += buffer.size * halvings * (1 + call.op.finds_position)
        counted.chunks = max(min(buffer.size // length, buffer.bytes // CHUNK_BYTES), 1)
    elif isinstance(call.op, Scatter):
        _, (positions, _), (updates, _) = call.operands
        counted.instructions = SCATTER_INSTRUCTIONS * positions.size + updates.bytes // 16
    return counted


def features(kernel: Kernel, schedule: Loops) -> CpuFeatures:
    return _Counter(kernel, schedule).count()


class _Counter:
    def __init__(self, kernel: Kernel, schedule: Loops) -> None:
        self._kernel, self._schedule, self._nest = kernel, schedule, nest_of(kernel, schedule)
        self._loads: set[Scalar] = set()
        self._in_sweep: dict[Buffer, list[Load]] = defaultdict(list)
        self._loaded: dict[Buffer, float] = defaultdict(float)  # In elements.
        written = sum(store.size * store.buffer.dtype.itemsize for store in kernel.stores)
        self._counted = CpuFeatures(
            chunks=min(schedule.chunks, self._nest.tasks),
            instructions=self._nest.tasks * TASK_INSTRUCTIONS,
            read_bytes=compulsory_bytes(kernel, LINE_BYTES) - written,
        )

    def count(self) -> CpuFeatures:
        kernel, kept = self._kernel, kept_values(self._kernel, self._schedule)
        for sweep in (sweep for sweep in kernel.sweeps if sweep.columns):
            self._sweep(sweep, {x for x, first in kept.items() if first is not sweep})
        for scalar, sweep in kept.items():
            self._counted.instructions += self._vectors(sweep.columns)
            self._reuse(kernel.rows * sweep.columns * scalar.dtype.compute.itemsize)
        if not (is_map(kernel) and kernel.sweeps):
            self._rows([scalar for scalar in kernel.scalars if not scalar.per_column])
        return self._counted

    def _sweep(self, sweep: Sweep, kept: set[Scalar]) -> None:
        def is_at_hand(scalar: Scalar) -> bool:
            return scalar in kept or not (scalar.per_column or is_map(self._kernel))

        counted, columns, vectors = self._counted, sweep.columns, self._vectors(sweep.columns)
        scalars = postorder(sweep.results, lambda s: () if is_at_hand(s) else s.operands)
        shares, repeats = _shares(sweep, self._kernel.rows), self._repeats(scalars, columns)
        streams = 0
        self._in_sweep.clear()
        for scalar in scalars:
            share = shares.get(scalar, 1.0)
            times = vectors * share / repeats[scalar]
            counted.instructions += times * (1 if is_at_hand(scalar) else instructions(scalar))
            if isinstance(scalar, Load | Lookup) and not is_at_hand(scalar):
                streams += self._load(scalar, columns, times, share)
            if isinstance(scalar, Lookup) and repeats.get(scalar.operands[0]) == 1:
                counted.instructions += times * self._schedule.lanes * GATHER_INSTRUCTIONS
        counted.read_streams = max(counted.read_streams, streams)

        vector, jam = levels(self._nest, columns, ZERO).tile
        in_tile = ceil_div(vector.steps, self._schedule.lanes) * jam.steps
        merges = sum(map(_merge_instructions, sweep.reductions))
        counted.instructions += vectors * (merges + STEP_INSTRUCTIONS / in_tile)
        accumulates_in_memory = self._schedule.vector.strip > 1 and not self._nest.is_unrolled
        if accumulates_in_memory:
            counted.instructions += vectors / jam.steps * 2 * len(sweep.reductions)
        if self._nest.bodies[columns].vector.of == "c":
            rounds = self._schedule.lanes.bit_length() - 1
            scans = (x for x in scalars if isinstance(x, RowScan) and x not in kept)
            counted.instructions += vectors * rounds * sum(map(instructions, scans)) / 2
        for store in sweep.stores:
            self._store(store, vectors)

    def _rows(self, scalars: Sequence[Scalar]) -> None:
        counted, kernel, vectors = self._counted, self._kernel, self._vectors(1)
        counted.instructions += vectors * sum(map(instructions, scalars))
        for load in (scalar for scalar in scalars if isinstance(scalar, Load | Lookup)):
            self._load(load, 1, vectors, 1.0)
        if self._nest.bodies[1].vector.of == "c":
            rounds = self._schedule.lanes.bit_length() - 1
            merges = sum(1 + _merge_instructions(r) for r in kernel.reductions)
            counted.instructions += vectors * rounds * merges
        for store in kernel.row_stores:
            self._store(store, vectors)

    def _load(self, load: Load | Lookup, columns: int, times: float, share: float) -> int:
        """Gives how many long runs of new memory it reads side by side."""
        counted, buffer, size = self._counted, load.buffer, load.dtype.itemsize
        loops = levels(self._nest, columns, load.index)
        counted.instructions += times * moves(loops.tile, self._schedule, size)
        if isinstance(load, Load):
            is_neighbour = any(_are_neighbours(load, other) for other in self._in_sweep[buffer])
            self._in_sweep[buffer].append(load)
            if is_neighbour:
                return 0
        count = min(elements([*loops.tile, *loops.task, *loops.outer]), buffer.size) * share
        footprint, passes = repetition(loops)
        if passes > 1 and footprint * size > L1_BYTES:
            counted.reread_bytes += round((passes - 1) * count * size)
            counted.task_bytes += min(footprint, buffer.size) * size
        self._loaded[buffer] += count
        if load in self._loads or self._loaded[buffer] - count >= buffer.size:
            self._reuse(round(count * size))
            return 0
        self._loads.add(load)
        length, side_by_side = runs_of(loops, size)
        counted.read_runs += count / length
        return side_by_side * (MINOR_SHARE * count * size >= counted.read_bytes)

    def _store(self, store: Store, vectors: float) -> None:
        counted, size = self._counted, store.buffer.dtype.itemsize
        loops = levels(self._nest, store.columns, store.layout)
        if store.sharing.fold:
            counted.instructions += vectors * (1 + 2 / loops.tile[1].steps + 3 / store.sharing.rows)
            partials_bytes = store.columns * store.value.dtype.compute.itemsize
            counted.reread_bytes += 2 * partials_bytes * self._kernel.rows // loops.tile[1].steps
            counted.task_bytes += partials_bytes
        elif store.sharing.columns == 1:
            to_round = 0 if is_rounded(store.value) else rounding(store.buffer.dtype)
            counted.instructions += vectors * (to_round + moves(loops.tile, self._schedule, size))
        if self._schedule.streams and can_stream(store):
            counted.streamed_bytes += store.size * size
        else:
            counted.written_bytes += store.size * size
            if store.sharing == UNSHARED:
                counted.written_runs += store.size / runs_of(loops, size)[0]

    def _reuse(self, size: int) -> None:
        self._counted.reread_bytes += size
        nest = self._nest
        turns = nest.outer[0].steps if nest.has_folds else nest.tasks
        self._counted.task_bytes += size // max(turns, 1)

    def _vectors(self, columns: int) -> float:
        """Those of the whole domain, counting one that is partly empty as whole."""
        axis, lanes = self._nest.bodies[columns].vector, self._schedule.lanes
        return self._kernel.rows * columns / axis.size * ceil_div(axis.size, lanes)

    def _repeats(self, scalars: Sequence[Scalar], columns: int) -> dict[Scalar, int]:
        """For how many neighbouring vectors each value stays the same, and so is computed once."""
        found: dict[Scalar, int] = {}
        for scalar in scalars:
            own = [found[x] for x in scalar.operands if x in found]
            own += [1] if isinstance(scalar, RowScan) else []
            if scalar.index and scalar.index.terms:
                (vector, jam), task, _ = levels(self._nest, columns, scalar.index)
                in_vectors = vector._replace(steps=ceil_div(vector.steps, self._schedule.lanes))
                own.append(1)
                for steps, stride in (jam, in_vectors, *task):
                    if stride:
                        break
                    own[-1] *= steps
            found[scalar] = min(own, default=1 << 20)
        return found


def _are_neighbours(a: Load, b: Load) -> bool:
    """Of one buffer. As in a stencil, one finds in the first-level cache what the other fetched."""
    if a.index.terms != b.index.terms:
        return False
    apart = abs(a.index.offset - b.index.offset)
    # A few steps along one axis take the one to where the other was. Slices of a row do not meet.
    steps = ((abs(k), atom.bounds[1] - atom.bounds[0]) for atom, k in a.index.terms)
    meets = any(apart % k == 0 and apart // k * MINOR_SHARE <= count for k, count in steps)
    return meets and apart * a.dtype.itemsize <= L1_BYTES // 4


def _merge_instructions(reduction: RowReduce) -> int:
    return 6 if reduction.kind.finds_position else 2 if reduction.kind.selects else 1


@lru_cache(1 << 10)
def _shares(sweep: Sweep, rows: int) -> dict[Scalar, float]:
    """At what share of the points each scalar is needed, once loops are cut at the selects."""
    scalars, columns = postorder(sweep.results, lambda scalar: scalar.operands), sweep.columns
    if not any(isinstance(scalar, Select) for scalar in scalars):
        return {}
    draw = np.random.default_rng(0)
    at = {"r": draw.integers(0, max(rows, 1), SAMPLES), "c": draw.integers(0, columns, SAMPLES)}
    needed = dict.fromkeys(sweep.results, np.ones(SAMPLES, bool))
    for scalar in reversed(scalars):
        masks = [needed[scalar]] * len(scalar.operands)
        if isinstance(scalar, Select) and scalar.index.sizes.get("c", columns) == columns:
            of, bound = threshold(scalar.index)
            is_second = np.asarray(of.evaluate(at) >= bound)
            masks = [needed[scalar] & ~is_second, needed[scalar] & is_second]
        for operand, mask in zip(scalar.operands, masks, strict=True):
            needed[operand] = needed.get(operand, False) | mask
    return {scalar: float(mask.mean()) for scalar, mask in needed.items()}
