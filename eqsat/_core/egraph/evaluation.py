"""A rule's symbols as straight-line code, which is run once for each distinct match."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat._core.egraph.symbols import DeferredCall, DoesNotApply, Symbol


class Block(NamedTuple):
    """Calls that each read some slots and fill one, and the slots that then hold the results."""

    calls: list[tuple[Callable[..., Any], tuple[int, ...], int]]
    results: list[int]

    def run(self, slots: list[Any]) -> list[Any]:
        read = slots.__getitem__
        for function, arguments, result in self.calls:
            slots[result] = value = function(*map(read, arguments))
            if value is None:
                raise DoesNotApply
        return list(map(read, self.results))


class Program:
    """Its blocks must run in the order in which they were made, since equal calls are made once.

    The `given` symbols have the first slots. A `defined` one stands for another symbol.
    """

    def __init__(self, given: Sequence[Symbol], defined: Mapping[Symbol, Symbol]) -> None:
        self._defined = defined
        self._slot_of = {symbol: slot for slot, symbol in enumerate(given)}
        self._known: dict[Hashable, int] = {}  # The slot of each call and of each constant.
        self._initial: list[Any] = [None] * len(given)

    def slots(self, *given: object) -> list[Any]:
        return [*given, *self._initial[len(given) :]]

    def block(self, symbols: Iterable[object]) -> Block:
        block = Block([], [])
        block.results.extend([self._slot(symbol, block) for symbol in symbols])
        return block

    def _slot(self, symbol: object, block: Block) -> int:
        if not isinstance(symbol, Symbol):
            return self._reserved(id(symbol), symbol)
        if symbol in self._slot_of:
            return self._slot_of[symbol]
        if not isinstance(symbol, DeferredCall):
            return self._slot(self._defined[symbol], block)
        arguments = tuple(self._slot(argument, block) for argument in symbol._arguments)
        if (call := (symbol._function, arguments)) not in self._known:
            block.calls.append((*call, self._reserved(call, None)))
        return self._slot_of.setdefault(symbol, self._known[call])

    def _reserved(self, key: Hashable, value: object) -> int:
        if key not in self._known:
            self._known[key] = len(self._initial)
            self._initial.append(value)
        return self._known[key]
