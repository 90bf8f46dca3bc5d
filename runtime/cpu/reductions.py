"""Reductions along a row, with an accumulator in each lane."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from eqsat._core.index.expressions import variable
from eqsat._core.index.proofs import at_least, less
from eqsat._core.plan.kernel import RowReduce
from eqsat.runtime.cpu.casts import immediate, rounded, widened
from eqsat.runtime.cpu.functions import tree
from eqsat.runtime.cpu.llvm import F64, I64, U32, U64, Type, Value
from eqsat.runtime.cpu.scratch import RowValues
from eqsat.runtime.cpu.tile import Context, Place, Tile, Values

# A float sum moves into a float64 total after so many steps. Equal terms all round the same way,
# and even then its error stays near 2e-6.
MAX_STEPS = 128

_State: TypeAlias = tuple[Value, ...]  # The value and, for argmax and argmin, its position.


class Accumulator:
    def __init__(
        self, context: Context, reduction: RowReduce, steps: int, new: Callable[[Type], RowValues]
    ) -> None:
        self._context, self.reduction, self._kind = context, reduction, reduction.kind
        function, lanes = context.memory.function, context.memory.lanes
        self._dtype = reduction.operands[0].dtype
        self._start: _State = (
            immediate(function, self._kind.identity(self._dtype.compute), lanes),
        )
        if self._kind.finds_position:
            position = U32 if less(reduction.columns, 1 << 31) else U64
            self._start += (function.constant(position.of(lanes), 0),)
        self._state = [new(part.type) for part in self._start]
        is_long = self._kind.is_linear and self._dtype.is_float and not at_least(MAX_STEPS, steps)
        self.total = new(F64.of(lanes)) if is_long else None

    def start(self, row: Place) -> None:
        self._set(row, self._start)
        if self.total:
            self.total[row] = self._start[0].to(F64)

    def add(self, tile: Tile, operand: Values, is_in_order: bool) -> None:
        """`is_in_order` if each lane meets its columns in increasing order."""
        by_row: dict[Place, list[_State]] = {}
        for place, value in operand.items():
            by_row.setdefault(tile.row_of(place), []).append(self._lifted(tile, place, value))
        for row, states in by_row.items():
            self._set(row, self._merged(self._get(row), states, is_in_order))

    def flush(self, row: Place) -> None:
        if self.total:
            self.total[row] += self._state[0][row].to(F64)
            self._set(row, self._start)

    def finish(self, row: Place, is_across: bool) -> Value:
        """Unless each lane has a row of its own, a butterfly leaves the result in all of them."""
        state, lanes = self._get(row), self._context.memory.lanes
        if self.total:
            state = ((self.total[row] + state[0].to(F64)).to(state[0].type),)
        for distance in () if is_across else (lanes >> i for i in range(1, lanes.bit_length())):
            partner = tuple(x.shuffle(x, [i ^ distance for i in range(lanes)]) for x in state)
            state = self._merged(state, [partner], is_in_order=False)
        if self._kind.finds_position:
            return state[1].to(I64)
        dtype = self._dtype
        return widened(rounded(state[0], dtype), dtype) if self._context.always_round else state[0]

    def _lifted(self, tile: Tile, place: Place, value: Value) -> _State:
        memory, state = self._context.memory, (widened(value, self._dtype),)
        found: _State = state
        if self._kind.finds_position:
            column = tile.boxes[place].place(variable("c", self.reduction.columns))
            found += (memory.vector(column).to(self._start[1].type),)
        if tile.vector.of == "c" and tile.active[place] != memory.lanes:
            is_active = memory.first_lanes(tile.active[place])
            return tuple(map(is_active.select, found, self._start))
        return found

    def _merged(self, total: _State, parts: Sequence[_State], is_in_order: bool) -> _State:
        if not self._kind.finds_position:
            return (self._context.merged(self._kind.merge, total[0], [x for (x,) in parts]),)
        winner = partial(self._winner, is_in_order)
        return winner(total, tree(winner, parts))

    def _winner(self, is_in_order: bool, first: _State, second: _State) -> _State:
        wins = self._beats(second[0], first[0])
        if not is_in_order:
            wins |= ~self._beats(first[0], second[0]) & (second[1] < first[1])
        return tuple(map(wins.select, second, first))

    def _beats(self, a: Value, b: Value) -> Value:
        """A NaN beats every number."""
        return ~(a <= b if self._kind.merge == "max" else a >= b) & b.eq(b)

    def _get(self, row: Place) -> _State:
        return tuple(part[row] for part in self._state)

    def _set(self, row: Place, state: _State) -> None:
        for part, value in zip(self._state, state, strict=True):
            part[row] = value
