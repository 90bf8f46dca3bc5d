"""What a traced function sees in place of a size that may change: to all appearances an `int`.

| A use | Goes on the tape as | Another size then needs |
| --- | --- | --- |
| `+`, `-`, `*`, `//`, `%` | a step | nothing |
| A comparison | a guard on its outcome | a trace, if the outcome differs |
| A float, a string, a hash | a guard on the value | a trace |
| A plain integer, perhaps for a shape | a step that fixes its dimensions | a trace and a plan |
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat._trace.tape import Slot, Tape
from eqsat._trace.trees import leaves, mapped

_GIVE_NO_INTEGER = [
    getattr(operator, name) for name in ("truediv", "eq", "ne", "lt", "le", "gt", "ge")
]


class Recorded:
    """A value with a slot, unless the trace has no tape."""

    _slot: Slot | None

    @property
    def _tape(self) -> Tape | None:
        """None once the trace is over, should the function have kept the value."""
        return self._slot.tape if self._slot and self._slot.tape.is_recording else None


def _binary(
    function: Callable[[Any, Any], Any], of_integers: Callable[..., Any] | None = None
) -> tuple[Any, Any]:
    """An operator and its reflection. `of_integers` records it where both operands are such."""

    def method(order: int) -> Callable[["TracedSize", Any], Any]:
        def apply(self: "TracedSize", other: Any) -> Any:
            if _is_traced_array(other):
                return NotImplemented
            if of_integers and self._tape and type(other) in (int, TracedSize):
                operands = self._slot, operand_on(self._tape, other)
                return of_integers(self._tape, function, *operands[::order])
            is_harmless = function in _GIVE_NO_INTEGER or isinstance(other, float)
            return function(*(self._guarded() if is_harmless else self._fixed(), other)[::order])

        return apply

    return method(1), method(-1)


def _computed(tape: Tape, function: Callable[..., int], *operands: Any) -> "TracedSize":
    return TracedSize(tape.record(function, *operands))


def _divided(tape: Tape, function: Callable[..., int], a: Any, b: Any) -> "TracedSize":
    tape.guard(operator.ne, b, 0)
    return _computed(tape, function, a, b)


def _compared(function: Callable[[Any, Any], Any]) -> Any:
    return _binary(function, Tape.guard)[0]


class TracedSize(Recorded):
    """It is no subclass of `int`, whose value native code would read unnoticed."""

    _slot: Slot

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return int

    def _fixed(self) -> int:
        if self._tape:
            self._tape.record(operator.index, self._slot)
        return int(self._slot.value)

    def _guarded(self) -> int:
        return int(self._tape.guard(int, self._slot) if self._tape else self._slot.value)

    __add__, __radd__ = _binary(operator.add, _computed)
    __sub__, __rsub__ = _binary(operator.sub, _computed)
    __mul__, __rmul__ = _binary(operator.mul, _computed)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv, _divided)
    __mod__, __rmod__ = _binary(operator.mod, _divided)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    _power, __rpow__ = _binary(operator.pow)
    __eq__, __ne__ = _compared(operator.eq), _compared(operator.ne)
    __lt__, __le__ = _compared(operator.lt), _compared(operator.le)
    __gt__, __ge__ = _compared(operator.gt), _compared(operator.ge)
    __index__ = __int__ = _fixed

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return pow(self._fixed(), int(exponent), int(modulus))
        is_small = type(exponent) is int and 0 <= exponent <= 4
        return math.prod([self] * exponent) if is_small else self._power(exponent)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __pos__(self) -> Any:
        return self

    __trunc__ = __floor__ = __ceil__ = __pos__

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(self._fixed(), digits)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __float__(self) -> float:
        return float(self._guarded())

    def __hash__(self) -> int:
        return hash(self._guarded())

    def __repr__(self) -> str:
        return repr(self._guarded())

    def __format__(self, specification: str) -> str:
        return format(self._guarded(), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self._fixed(),)

    def __getattr__(self, name: str) -> Any:
        getattr(0, name)  # One that is only probed for, and missing, fixes nothing.
        return getattr(self._fixed(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._fixed(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        """NumPy gets a Python integer, which takes the type of the array that it meets."""
        if any(map(_is_traced_array, leaves((given, options)))):
            return NotImplemented
        gives_float = all(loop[-1] in "efdgFDGO" for loop in ufunc.types)
        plain = TracedSize._guarded if gives_float else TracedSize._fixed
        given, options = with_sizes(plain, (given, options))
        return getattr(ufunc, method)(*given, **options)

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        if any(issubclass(kind, Recorded) and kind is not TracedSize for kind in types):
            return NotImplemented
        given, options = with_sizes(TracedSize._fixed, (given, options))
        return function(*given, **options)


def with_sizes(function: Callable[[TracedSize], Any], tree: Any) -> Any:
    """The tree with `function` of each traced size in its place."""
    return mapped(lambda x: function(x) if type(x) is TracedSize else x, tree)


def operand_on(tape: Tape | None, x: Any) -> Any:
    """A size of another trace is a constant in this one."""
    if type(x) is not TracedSize:
        return x
    return x._slot if tape and x._tape is tape else x._fixed()


def _is_traced_array(x: object) -> bool:
    return isinstance(x, Recorded) and type(x) is not TracedSize
