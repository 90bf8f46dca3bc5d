"""Column partials of the rows that one task takes, which gather in its scratch space."""

from collections.abc import Iterable

from eqsat._core.index.expressions import variable
from eqsat._core.ir.reductions import SUM
from eqsat._core.plan.kernel import Store
from eqsat.runtime.cpu.casts import immediate, stored_type, widened
from eqsat.runtime.cpu.llvm import F64, Value
from eqsat.runtime.cpu.memory import Array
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
        is_long = kind is SUM and dtype.is_float and rows > MAX_STEPS
        self.total = scratch.array(F64, size) if is_long else None

    def start(self, tile: Tile) -> None:
        self._set(self._partials, tile, [self._identity] * len(tile.boxes))
        if self.total:
            self._set(self.total, tile, [self._identity.to(F64)] * len(tile.boxes))

    def add(self, tile: Tile, values: Values) -> None:
        pairs = zip(self._get(self._partials, tile), values.values(), strict=True)
        dtype, combine = self.store.value.dtype, self._context.combine
        self._set(
            self._partials, tile, [combine(self._merge, a, widened(b, dtype)) for a, b in pairs]
        )

    def flush(self, tile: Tile) -> None:
        if self.total:
            self._set(self.total, tile, self._sums(self.total, tile))
            self._set(self._partials, tile, [self._identity] * len(tile.boxes))

    def finish(self, tile: Tile) -> Values:
        found = self._sums(self.total, tile) if self.total else self._get(self._partials, tile)
        return {
            place: x.to(self._identity.type) for place, x in zip(tile.boxes, found, strict=True)
        }

    def _sums(self, total: Array, tile: Tile) -> list[Value]:
        pairs = zip(self._get(total, tile), self._get(self._partials, tile), strict=True)
        return [earlier + latest.to(F64) for earlier, latest in pairs]

    def _get(self, array: Array, tile: Tile) -> list[Value]:
        return self._context.memory.load(array, tile.accesses(variable("c", self.store.columns)))

    def _set(self, array: Array, tile: Tile, values: Iterable[Value]) -> None:
        accesses = tile.accesses(variable("c", self.store.columns))
        self._context.memory.store(array, dict(zip(accesses, values, strict=True)))
