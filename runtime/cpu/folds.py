"""Column partials of the rows that one task takes, which gather in its scratch space."""

from collections.abc import Iterable
from functools import partial

from eqsat._core.index.expressions import variable
from eqsat._core.index.proofs import at_least
from eqsat._core.plan.kernel import Store
from eqsat.runtime.cpu.casts import immediate, stored_type, widened
from eqsat.runtime.cpu.llvm import F64, Value
from eqsat.runtime.cpu.memory import BufferAddress, VectorAccess
from eqsat.runtime.cpu.reductions import MAX_STEPS
from eqsat.runtime.cpu.scratch import Scratch
from eqsat.runtime.cpu.tile import Context, Tile, Values


class Fold:
    def __init__(self, context: Context, scratch: Scratch, store: Store, rows: int) -> None:
        kind, dtype, memory = store.sharing.fold, store.value.dtype.compute, context.memory
        assert kind
        self._context, self.store, self._merge = context, store, kind.merge
        self._identity = immediate(memory.function, kind.identity(dtype), memory.lanes)
        size = store.columns + memory.lanes
        self._partials = scratch.array(stored_type(dtype), size)
        is_long = kind.is_linear and dtype.is_float and not at_least(MAX_STEPS, rows)
        self.total = scratch.array(F64, size) if is_long else None

    def start(self, tile: Tile) -> None:
        self._set(self._partials, tile, [self._identity] * len(tile.boxes))
        if self.total:
            self._set(self.total, tile, [self._identity.to(F64)] * len(tile.boxes))

    def add(self, tile: Tile, values: Values) -> None:
        by_column: dict[VectorAccess, list[Value]] = {}
        for access, place in zip(self._accesses(tile), tile.boxes, strict=True):
            by_column.setdefault(access, []).append(widened(values[place], self.store.value.dtype))
        memory, merged = self._context.memory, partial(self._context.merged, self._merge)
        totals = map(merged, memory.load(self._partials, list(by_column)), by_column.values())
        memory.store(self._partials, dict(zip(by_column, totals, strict=True)))

    def flush(self, tile: Tile) -> None:
        if self.total:
            self._set(self.total, tile, self._sums(self.total, tile))
            self._set(self._partials, tile, [self._identity] * len(tile.boxes))

    def finish(self, tile: Tile) -> Values:
        found = self._sums(self.total, tile) if self.total else self._get(self._partials, tile)
        return {
            place: x.to(self._identity.type) for place, x in zip(tile.boxes, found, strict=True)
        }

    def _sums(self, total: BufferAddress, tile: Tile) -> list[Value]:
        pairs = zip(self._get(total, tile), self._get(self._partials, tile), strict=True)
        return [earlier + latest.to(F64) for earlier, latest in pairs]

    def _accesses(self, tile: Tile) -> list[VectorAccess]:
        return tile.accesses(variable("c", self.store.columns))

    def _get(self, array: BufferAddress, tile: Tile) -> list[Value]:
        return self._context.memory.load(array, self._accesses(tile))

    def _set(self, array: BufferAddress, tile: Tile, values: Iterable[Value]) -> None:
        self._context.memory.store(array, dict(zip(self._accesses(tile), values, strict=True)))
