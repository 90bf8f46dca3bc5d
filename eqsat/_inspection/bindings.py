"""What a rule's variables stand for in an alignment, and which of its conditions fail there."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from eqsat._core.egraph.compiler import fields_of
from eqsat._core.egraph.evaluation import cautious
from eqsat._core.egraph.rule import Equation
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.egraph.symbols import DeferredCall, DoesNotApply, Symbol, Unknown
from eqsat._core.egraph.terms import Tensor, Term, number
from eqsat._core.index.sizes import UndecidedError
from eqsat._core.substitution import dimensions_of
from eqsat._core.support.errors import described
from eqsat._inspection.nearest import Alignment, terms_in

UNDECIDED = "cannot be decided for every size"


class Fault(NamedTuple):
    symbol: object
    what: str  # Such as "is false".


class _NoValueError(Exception):
    """It holds the symbol that has none, and why."""


class _UnboundError(Exception):
    """The alignment left out the term that binds a variable."""


class Bindings:
    """It works out symbols as `CompiledEquation` does, but one at a time, to say which fails."""

    def __init__(self, equation: Equation, alignment: Alignment, egraph: Snapshot) -> None:
        self._equation = equation
        self._values: dict[Symbol, Any] = {}
        self._required: list[tuple[Term, Symbol]] = []  # That attributes are as the rule says.
        for term in terms_in(equation._left):
            if term._head is None and term in alignment.classes:
                symbol = cast(Symbol, cast(Tensor, term)._type)
                self._values[symbol] = egraph.types[alignment.classes[term]]
            elif term in alignment.enodes:
                self._bind(term, alignment.enodes[term].attributes[0])

    def __getitem__(self, symbol: object) -> Any:
        if isinstance(symbol, DeferredCall) and symbol not in self._values:
            self._values[symbol] = self._called(symbol, [self[x] for x in symbol._arguments])
        if isinstance(symbol, Symbol) and symbol not in self._values:
            raise _UnboundError
        return self._values[symbol] if isinstance(symbol, Symbol) else symbol

    def known(self, symbol: object) -> bool:
        try:
            self[symbol]
        except (_NoValueError, _UnboundError):
            return False
        return True

    def other_attributes(self) -> list[Term]:
        """The terms whose op is there, but with attributes other than the rule's."""
        return list(dict.fromkeys(term for term, holds in self._required if self.fault(holds)))

    def failed_guards(self) -> Iterator[tuple[object, Fault]]:
        return ((x, fault) for x in self._equation._guards if (fault := self.fault(x)))

    def unmade_terms(self) -> Iterator[tuple[Term, Fault]]:
        """Those of the right side that have no attributes or no type here."""
        left = set(terms_in(self._equation._left))
        for term in (x for x in terms_in(self._equation._right) if x not in left):
            for symbol in (*term._attributes, cast(Tensor, term)._type):
                if fault := self.fault(symbol, is_condition=False):
                    yield term, fault

    def fault(self, symbol: object, is_condition: bool = True) -> Fault | None:
        try:
            value = self[symbol]
            return Fault(symbol, "is false") if is_condition and not value else None
        except _NoValueError as error:
            return Fault(*error.args)
        except UndecidedError:
            return Fault(symbol, UNDECIDED)
        except _UnboundError:
            return None

    def _bind(self, term: Term, op: object) -> None:
        found = Unknown("found", object)
        self._values[found] = op
        for wanted, value in fields_of(term._attributes[0], found):
            if isinstance(wanted, Unknown) and wanted not in self._values and self.known(value):
                self._values[wanted] = self[value]
            else:
                self._required.append((term, DeferredCall(operator.eq, wanted, value)))

    def _called(self, call: DeferredCall, arguments: list[Any]) -> Any:
        is_trusted = self._equation._knows_open_sizes
        function = call._function if is_trusted else cautious(call._function)
        try:
            value = function(*arguments)
        except (DoesNotApply, UndecidedError):
            raise _NoValueError(call, UNDECIDED) from None
        except Exception as error:  # The search itself never asked about this term.
            raise _NoValueError(call, f"fails with {described(error)}") from None
        if value is None:
            was_kept_out = function is not call._function and dimensions_of(arguments)
            what = "does not fit its type" if function is number else "has no value"
            raise _NoValueError(call, UNDECIDED if was_kept_out else what)
        return value
