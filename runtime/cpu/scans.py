"""Scans along a row: within a vector by shuffles, and from vector to vector by a carry."""

from collections.abc import Callable, Iterator

from eqsat._core.plan.kernel import RowScan
from eqsat.runtime.cpu.casts import immediate, rounded, widened
from eqsat.runtime.cpu.llvm import Type, Value
from eqsat.runtime.cpu.scratch import RowValues
from eqsat.runtime.cpu.tile import Context, Place, Tile, Values


class Carry:
    """The running value of each row, after the columns that the sweep has passed."""

    def __init__(self, context: Context, scan: RowScan, new: Callable[[Type], RowValues]) -> None:
        self._context, self._merge, self._dtype = context, scan.kind.merge, scan.dtype
        identity = scan.kind.identity(scan.kind.carried_in(scan.dtype))
        self._identity = immediate(context.memory.function, identity, context.memory.lanes)
        self._so_far = new(self._identity.type)

    def start(self, row: Place) -> None:
        self._so_far[row] = self._identity

    def __call__(self, tile: Tile, operand: Values) -> Iterator[Value]:
        """The scan at each place of the tile. In their order, a row's columns increase."""
        context, lanes = self._context, self._context.memory.lanes
        for place in sorted(tile.boxes):
            given, row = widened(operand[place], self._dtype), tile.row_of(place)
            x, before = given.to(self._identity.type), self._so_far[row]
            if tile.vector.of == "r":
                self._so_far[row] = running = context.combine(self._merge, before, x)
            else:
                if tile.active[place] != lanes:
                    x = context.memory.first_lanes(tile.active[place]).select(x, self._identity)
                x = self._within_vector(x)
                running = context.combine(self._merge, before, x)
                # Apart from `running`, so that the next vector waits for only one instruction.
                total = x.shuffle(x, [lanes - 1] * lanes)
                self._so_far[row] = context.combine(self._merge, before, total)
            result = running.to(given.type)
            yield rounded(result, self._dtype) if context.always_round else result

    def _within_vector(self, x: Value) -> Value:
        """Sklansky's network: each step joins halves, whose upper takes the lower's last lane."""
        lanes = x.type.lanes
        for half in (1 << bit for bit in range(lanes.bit_length() - 1)):
            picks = [i // half * half - 1 if i & half else lanes + i for i in range(lanes)]
            x = self._context.combine(self._merge, x.shuffle(self._identity, picks), x)
        return x
