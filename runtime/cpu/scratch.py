"""What a task remembers outside its innermost loop: in registers, or in scratch space."""

from collections.abc import Iterable, Sequence

from eqsat._core.cpu.schedule import LINE_BYTES
from eqsat._core.index.expressions import Index
from eqsat._core.support.integers import ceil_div
from eqsat.runtime.cpu.llvm import PTR, U64, Type, Value
from eqsat.runtime.cpu.memory import BufferAddress, MemoryWriter
from eqsat.runtime.cpu.tile import Place, Tile


class Scratch:
    def __init__(self, start: Value) -> None:
        self._start, self._used = start, 0
        self.peaks: set[int] = set()  # In bytes. Which is the highest may depend on open sizes.

    def array(self, element: Type, size: int) -> BufferAddress:
        function = self._start.function
        offset = function.constant(U64, self._used)
        start = function.on_entry(PTR, f"getelementptr i8, {self._start}, {offset}")
        self._used += ceil_div(element.bytes * size, LINE_BYTES) * LINE_BYTES
        self.peaks.add(self._used)
        return BufferAddress(start, element, size)

    def clear(self) -> None:
        self._used = 0


class RowValues:
    """One value for each row of a task: a vector for each place of each tile of its strip."""

    def __init__(
        self,
        memory: MemoryWriter,
        scratch: Scratch,
        type: Type,
        places: Sequence[Place],
        step: Index,
    ) -> None:
        self._memory, self.type, self._step = memory, type, step
        self._numbers = {place: number for number, place in enumerate(places)}
        if step.terms:
            self._array = scratch.array(type, len(places) * (step.high + 1)).start
        else:
            self._variables = {place: memory.function.variable(type) for place in places}

    def __getitem__(self, place: Place) -> Value:
        return self._address(place).load(self.type)

    def __setitem__(self, place: Place, value: Value) -> None:
        self._address(place).store(value)

    def fetch(self, tile: Tile, places: Sequence[Place]) -> Iterable[Value]:
        return (self[tile.row_of(place)] for place in places)

    def _address(self, place: Place) -> Value:
        if not self._step.terms:
            return self._variables[place]
        first = self._array.at(self.type, self._memory.scalar(self._step * len(self._numbers)))
        return first.at(self.type, self._numbers[place])
