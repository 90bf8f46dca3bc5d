"""A rule's symbols as straight-line code, which is run once for each distinct match."""

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat._core.egraph.symbols import DeferredCall, DoesNotApply, Symbol, as_tuple
from eqsat._core.index.sizes import Size
from eqsat._core.substitution import dimensions_of

# These give for open sizes what they would give for each value of them, or else they raise.
_EXACT = {as_tuple, getattr, len, operator.getitem, operator.neg}
_EXACT |= {operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod}
_ORDERINGS = operator.lt, operator.le, operator.gt, operator.ge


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
    Unless it `knows_open_sizes`, no code that could misjudge one ever sees one.
    """

    def __init__(
        self, given: Sequence[Symbol], defined: Mapping[Symbol, Symbol], knows_open_sizes: bool
    ) -> None:
        self._defined, self._knows_open_sizes = defined, knows_open_sizes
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
            function = symbol._function if self._knows_open_sizes else cautious(symbol._function)
            block.calls.append((function, arguments, self._reserved(call, None)))
        return self._slot_of.setdefault(symbol, self._known[call])

    def _reserved(self, key: Hashable, value: object) -> int:
        if key not in self._known:
            self._known[key] = len(self._initial)
            self._initial.append(value)
        return self._known[key]


def cautious(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, but None where its result might hold for some sizes only."""
    if function in _EXACT or str(getattr(function, "__module__", "")).startswith("eqsat._core."):
        return function

    def call(*arguments: Any) -> Any:
        if not dimensions_of([getattr(x, "__self__", x) for x in arguments]):
            return function(*arguments)
        if function in (operator.eq, operator.ne):
            return _are_equal(*arguments) is (function is operator.eq)
        are_numbers = all(isinstance(x, int | Size) for x in arguments)
        return function(*arguments) if are_numbers and function in _ORDERINGS else None

    return call


def _are_equal(a: object, b: object) -> bool:
    if a == b:
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        known_first = sorted(zip(a, b, strict=False), key=lambda pair: len(dimensions_of(pair)))
        return len(a) == len(b) and all(_are_equal(*pair) for pair in known_first)
    if isinstance(a, int | Size) and isinstance(b, int | Size):
        return not a - b
    if dimensions_of([a, b]):
        raise DoesNotApply
    return False
