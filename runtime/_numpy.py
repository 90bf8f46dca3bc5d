"""The `numpy` back end: interprets a plan's kernels, a slab of rows and columns at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat._core.ir.dtypes import Array, convert
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    GroupReduce,
    Immediate,
    Kernel,
    Load,
    Lookup,
    Position,
    RowReduce,
    RowScan,
    Scalar,
    Select,
    Store,
)
from eqsat._core.plan.plan import Plan, Step
from eqsat._core.support.dag import postorder
from eqsat.runtime._executor import Action, Memory
from eqsat.runtime._host import HostMemory

SLAB = 1 << 20  # Points evaluated at once, which bounds the memory for indices and temporaries.


class NumpyMachine(HostMemory):
    def __init__(self, plan: Plan) -> None:
        self._always_round = plan.always_round

    def launcher(self, step: Step) -> Action:
        def launch(memory: Memory) -> None:
            flat = {b: memory[b].reshape(-1) for b in (*step.work.inputs, *step.work.outputs)}
            for kernel, _ in step.segments:
                self._run(kernel, flat)

        return launch

    def _run(self, kernel: Kernel, memory: dict[Buffer, Array]) -> None:
        longest = max((sweep.columns for sweep in kernel.sweeps), default=1)
        owned = kernel.owned_rows
        with np.errstate(all="ignore"):
            for rows in _slabs(kernel.rows, max(SLAB // longest // owned, 1) * owned):
                slab = _Slab(rows[:, None], memory, self._always_round)
                for sweep in kernel.sweeps:
                    slab.sweep(sweep.columns, sweep.reductions, sweep.stores)
                slab.sweep(1, (), kernel.row_stores)


class _Slab:
    """Some rows of a kernel. Values are arrays that broadcast to rows by columns."""

    def __init__(self, rows: Array, memory: dict[Buffer, Array], always_round: bool) -> None:
        self._rows, self._memory, self._always_round = rows, memory, always_round
        self._reduced: dict[Scalar, Array] = {}
        self._carried: dict[Scalar, Array] = {}  # Each scan's last column so far in this sweep.

    def sweep(self, columns: int, reductions: Sequence[RowReduce], stores: Sequence[Store]) -> None:
        roots = [reduction.operands[0] for reduction in reductions] + [s.value for s in stores]
        partials: dict[RowReduce, list[tuple[Array, Array]]] = {r: [] for r in reductions}
        self._carried.clear()
        for c in _slabs(columns, SLAB):
            at = {"r": self._rows, "c": c[None, :]}
            shape = len(self._rows), len(c)
            values = self._evaluate(roots, at)
            for reduction, found in partials.items():
                rows = np.broadcast_to(values[reduction.operands[0]], shape)
                result = reduction.kind.along_rows(rows)
                if reduction.kind.finds_position:
                    found.append((rows[np.arange(len(rows)), result], result + c[0]))
                else:
                    found.append((result, result))
            for store in stores:
                places, value = (
                    np.broadcast_to(store.layout.evaluate(at), shape),
                    values[store.value],
                )
                if fold := store.sharing.fold:
                    cuts = range(0, shape[0], store.sharing.rows)
                    parts = np.split(np.broadcast_to(value, shape), cuts[1:])
                    places, value = places[cuts], np.stack([fold.along_rows(x.T) for x in parts])
                self._memory[store.buffer][places] = convert(value, store.buffer.dtype)
        for reduction, found in partials.items():
            merged = reduction.kind.along_rows(np.stack([value for value, _ in found], 1))[:, None]
            if reduction.kind.finds_position:
                merged = np.take_along_axis(np.stack([place for _, place in found], 1), merged, 1)
            self._reduced[reduction] = self._rounded(reduction, merged)

    def _evaluate(self, roots: Sequence[Scalar], at: dict[str, Array]) -> dict[Scalar, Array]:
        def operands(scalar: Scalar) -> tuple[Scalar, ...]:
            return () if isinstance(scalar, RowReduce) else scalar.operands

        order = postorder(roots, operands)
        uses = Counter([*roots, *(operand for scalar in order for operand in operands(scalar))])
        values: dict[Scalar, Array] = {}
        for scalar in order:
            value = self._value(scalar, [values[operand] for operand in operands(scalar)], at)
            values[scalar] = self._rounded(scalar, np.asarray(value))
            for operand in operands(scalar):
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
        return values

    def _value(self, scalar: Scalar, operands: list[Array], at: dict[str, Array]) -> Array:
        match scalar:
            case Immediate():
                return scalar.value.array
            case Position():
                return np.asarray(scalar.index.evaluate(at), np.int64)
            case Load():
                return np.asarray(self._memory[scalar.buffer].take(scalar.index.evaluate(at)))
            case Lookup():
                table, position = scalar.table, operands[0].astype(np.int64)
                inside = np.clip(position + table.size * (position < 0), 0, table.size - 1)
                places = table.start.evaluate(at) + inside * table.stride
                return np.asarray(self._memory[scalar.buffer].take(places))
            case Apply():
                return scalar.op.evaluate(*operands)
            case Select():
                return np.where(scalar.index.evaluate(at) == 0, *operands)
            case GroupReduce():
                rows = np.broadcast_to(operands[0], (len(self._rows), at["c"].size))
                reduced = scalar.kind.along_rows(rows.reshape(len(rows), -1, scalar.group))
                return reduced.repeat(scalar.group, 1)
            case RowScan():
                rows = np.broadcast_to(operands[0], (len(self._rows), at["c"].size))
                running = scalar.kind.running(rows, 1)
                if scalar in self._carried:
                    running = scalar.kind.ufunc(self._carried[scalar], running)
                self._carried[scalar] = running[:, -1:]
                return running
            case RowReduce():
                return self._reduced[scalar]

    def _rounded(self, scalar: Scalar, value: Array) -> Array:
        rounded = convert(value, scalar.dtype) if self._always_round else value
        return convert(rounded, scalar.dtype.compute)


def _slabs(count: int, size: int) -> Iterator[Array]:
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count), dtype=np.int64)
