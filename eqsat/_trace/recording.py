"""One run of a traced function: its values, and what it turns out to need."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace.places import Place, users_line
from eqsat._trace.tape import Slot
from eqsat._trace.traced_size import Recorded, TracedSize, operand_on
from eqsat._trace.trees import leaves, mapped, mapped_with_slices


class Value(Recorded):
    """What an array holds at one moment."""

    def __init__(self, node: Node, slot: Slot | None = None) -> None:
        self.node, self._slot = node, slot


class Checked(NamedTuple):
    """A result that is NumPy's only if the scalar `holds` is true, which each call finds out."""

    result: Any
    holds: Any
    fault: str


class Fault(NamedTuple):
    place: Place
    reason: str


@dataclass
class Needs:
    """Costlier ways to trace. A run that turns out to need one is made again with it."""

    stand_in: bool = False  # For the name `np`, so that `np.zeros` makes a traced array.
    layouts: bool = False  # NumPy runs too, to tell whether a reshape gives a view or a copy.


class Recording:
    def __init__(self, granted: Needs) -> None:
        self.granted, self.needs = granted, Needs(granted.stand_in, granted.layouts)
        self.checks: list[tuple[Value, Fault]] = []
        self.made: list[tuple[Value, Place]] = []  # In order, each with the line that made it.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current = ContextVar[Recording | None]("recording", default=None)


def current() -> Recording | None:
    return _current.get()


def needing_stand_in(fault: str) -> EqsatError:
    """An error that may not arise if the arrays that the function makes are traced too."""
    if recording := current():
        recording.needs.stand_in = True
    return EqsatError(fault)


def require(holds: Value, fault: str) -> None:
    """A call fails with that message unless the scalar `holds` is true."""
    if (recording := current()) is None:
        raise EqsatError("a traced array is used outside the thread or the call that traces it")
    recording.checks.append((holds, Fault(users_line(), fault)))


def applied(function: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
    """A function of nodes, on values. It goes on their tape, if they have one."""
    recorded = [x for x in leaves((given, options)) if isinstance(x, Recorded) and x._tape]
    tape = min(recorded, key=lambda x: type(x) is TracedSize)._tape if recorded else None

    def operand(x: Any) -> Any:
        if not isinstance(x, Value):
            return operand_on(tape, x)
        return x._slot if tape and x._tape is tape else x.node

    def seen(y: Any) -> Any:
        if isinstance(y, Slot):
            return Value(y.value, y) if isinstance(y.value, Node) else TracedSize(y)
        return Value(y) if isinstance(y, Node) else y

    given, options = mapped_with_slices(operand, (given, options))
    call = partial(tape.record, function) if tape else function
    result = mapped(seen, call(*given, **options))
    if recording := current():
        place = users_line()
        recording.made += ((y, place) for y in leaves(result) if isinstance(y, Value))
    if not isinstance(result, Checked):
        return result
    if result.holds is not None:
        require(result.holds, result.fault)
    return result.result
