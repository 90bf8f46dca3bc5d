"""What a rule's Python gets in place of a range, a number or an access that is not known."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import ml_dtypes

from eqsat._core.egraph import terms
from eqsat._core.index import access, expressions, sizes
from eqsat._core.ir import ops, ranges, strides
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.substitution import Substitution
from eqsat.rules import _fusion, _parts
from eqsat.rules._prover import elimination, integers
from eqsat.rules._prover.arrays import AnyArray, Partial, positions_of, size_of
from eqsat.rules._prover.integers import Int, ge, inside, normal, unknown
from eqsat.rules._prover.paths import (
    NeedsValue,
    Unsupported,
    assume,
    choose,
    chosen,
    current,
    decide,
    demand,
    new_name,
)


class AnyRange(Partial, ranges.OpenRange):
    REFUSAL = NeedsValue, "its Python needs the positions of a slice"
    __hash__ = __getitem__ = __len__ = Partial._refuse
    stop = property(Partial._refuse)

    def __eq__(self, other: Any) -> bool:  # type: ignore[override]
        """As for a `range`, by the positions."""
        if not isinstance(other, range | AnyRange) or self.count != ranges.count_of(other):  # type: ignore[arg-type]
            return False
        return self.count == 0 or (
            self.start == other.start and (self.step == other.step or self.count == 1)
        )


class AnyFloat(Partial):
    """A finite float other than 0. It can be compared, but arithmetic on it would round."""

    REFUSAL = Unsupported, "its Python computes with the value of a constant"
    __float__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = Partial._refuse
    __truediv__ = __rtruediv__ = __mod__ = __pow__ = __neg__ = __hash__ = Partial._refuse

    def __init__(self, term: str, dtype: DType) -> None:
        self.term, self.dtype = term, dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def _compare(self, relation: str, other: Any) -> bool:
        if type(other) not in (int, float, bool):
            self._refuse()
        if not math.isfinite(other):
            return other == other and relation[0] == ("<" if other > 0 else ">")
        top, bottom = Fraction(other).as_integer_ratio()
        return decide(f"({relation} {self.term} (/ {integers.text(top)} {bottom}))")

    def __eq__(self, other: Any) -> bool:  # type: ignore[override]
        holds = self._compare("=", other)
        if holds:
            assume(Number.of(other, self.dtype).value == other)
            current().notes[self.term] = float(other)
        return holds

    def __lt__(self, other: Any) -> bool:
        return self._compare("<", other)

    def __le__(self, other: Any) -> bool:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> bool:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> bool:
        return self._compare(">=", other)

    def __abs__(self) -> AnyFloat:
        return AnyFloat(f"(abs {self.term})", self.dtype)


class AnyNumber(Partial):
    """Its type is chosen, and its value narrowed, only when the rule looks at them."""

    REFUSAL = AnyFloat.REFUSAL

    def __init__(self, element: Any, value: Any = None) -> None:
        self.element, self._value = element, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Number

    @property
    def dtype(self) -> DType:
        dtype: DType = chosen(self.element)
        return dtype

    @property
    def value(self) -> Any:
        if self._value is None:
            self._value = self._any_value()
        return self._value

    @property
    def array(self) -> AnyArray:
        if type(value := self._value) is not Int:
            self._refuse()
        return AnyArray(lambda _: value, (), value, value)

    @property
    def settled(self) -> Any:
        """All that the path knows of the value. If that is nothing, the number itself."""
        if type(self._value) is AnyFloat:
            return current().notes.get(self._value.term, self._value)
        return self if self._value is None else normal(self._value)

    def _any_value(self) -> Any:
        if self.dtype is DType.BOOL:
            return choose([False, True])
        if self.dtype.is_integer:
            low, high = map(int, self.dtype.extremes)
            assume(ge(high, whole := unknown(low)))
            return whole
        if (special := choose([None, 0.0, -0.0, math.inf, -math.inf, math.nan])) is not None:
            return special
        assume(f"(not (= {(name := new_name('n'))} 0))")
        return AnyFloat(name, self.dtype)


class AnySizes(Partial):
    """The values of a `Sizes` op, which are open: whether two are equal is not a matter of form."""

    REFUSAL = Unsupported, "its Python looks at the form of an open size"

    def __init__(self) -> None:
        self._name = new_name("f")

    def __getitem__(self, position: int) -> int:
        return integers.atom(f"({self._name} {integers.text(position)} 0)")


class AnyWindow(Partial):
    """How a filter slides: at each position, any number of its taps meet places in the image."""

    REFUSAL = Unsupported, "its Python looks at the window of a convolution"

    def __init__(self) -> None:
        self._names = {role: new_name("f") for role in ("count", "tap", "place")}

    def below(self, role: str, stop: int, position: int, number: int = 0) -> int:
        arguments = " ".join(map(integers.text, (position, number)))
        assume(inside(value := integers.atom(f"({self._names[role]} {arguments})"), stop))
        return value


class AnyAccess(Partial):
    """An access as a function of the row and the column, whatever its simplified form may be."""

    REFUSAL = Unsupported, "its Python looks at the form of an access"

    def __init__(self, function: Callable[[int, int], int], domain: dict[str, int]) -> None:
        self._function, self.domain = function, domain
        self._bounds: list[tuple[int, int]] = []

    def at(self, r: int, c: int) -> int:
        value = self._function(r, c)
        for sign, bound in self._bounds:
            assume(ge(sign * value, sign * bound))
        return value

    def _bound(self, sign: int) -> int:
        """Any bound that holds, since the simplifier's need not be tight."""
        self._bounds.append((sign, unknown()))
        return self._bounds[-1][1]

    low = cached_property(lambda self: self._bound(1))
    high = cached_property(lambda self: self._bound(-1))

    def __eq__(self, other: Any) -> bool:  # type: ignore[override]
        """Equal forms are equal functions. Of unequal forms, nothing follows."""
        if type(other) is not AnyAccess or "sizes" not in vars(self) or "sizes" in vars(other):
            self._refuse()
        if are_equal := self.domain == other.domain and choose([True, False]):
            self._function = other.at
        return are_equal

    def __add__(self, other: Any) -> AnyAccess:
        return _combined(lambda a, b: a + b, self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> AnyAccess:
        return _combined(lambda a, b: a - b, self, other)

    def __mul__(self, factor: int) -> AnyAccess:
        return _combined(lambda a: a * factor, self)

    def __floordiv__(self, divisor: int) -> AnyAccess:
        return _combined(lambda a: a // divisor, self)

    def __mod__(self, divisor: int) -> AnyAccess:
        return _combined(lambda a: a % divisor, self)

    def clamp(self, low: int, high: int) -> AnyAccess:
        return _combined(lambda a: min(max(a, low), high), self)


def _combined(function: Callable[..., int], *parts: Any) -> AnyAccess:
    accesses = [part if type(part) is AnyAccess else _constant(part) for part in parts]
    domain: dict[str, int] = {}
    for name, size in (pair for part in accesses for pair in part.domain.items()):
        demand(integers.eq(domain.setdefault(name, size), size), f"{name} may have two sizes")
    return AnyAccess(lambda r, c: function(*(part.at(r, c) for part in accesses)), domain)


def _constant(value: int) -> AnyAccess:
    if not isinstance(value, int):
        raise Unsupported(AnyAccess.REFUSAL[1])
    return AnyAccess(lambda r, c: value, {})


def _variable(name: str, size: int) -> AnyAccess:
    def value(r: int, c: int) -> int:
        demand(inside({"r": r, "c": c}[name], size), f"{name} may leave its range")
        return r if name == "r" else c

    return AnyAccess(value, {name: size}) if size > 1 else _constant(0)


def _weighted(parts: Iterable[tuple[Any, int]], offset: int = 0) -> AnyAccess:
    return sum((part * weight for part, weight in parts), _constant(offset))


def _unravel(index: AnyAccess, shape: Shape) -> list[AnyAccess]:
    def digit(axis: int) -> AnyAccess:
        def of(flat: int) -> int:
            demand(inside(flat, math.prod(shape)), "an access may leave its tensor")
            return integers.unravel(flat, shape)[axis]

        return _combined(of, index)

    return list(map(digit, range(len(shape))))


def _ravel(at: Sequence[AnyAccess], shape: Shape) -> AnyAccess:
    return _combined(lambda *values: integers.ravel(values, shape), *at)


def _positions(start: int, count: int, step: int = 1) -> AnyRange:
    if step == 0:
        raise ValueError("a range has the step 0")
    return AnyRange(start, max(count, 0), step)


def _number(value: Any, dtype: DType) -> Any:
    if type(value) is AnyNumber:
        if value.dtype is dtype:
            return value
        value = value.value
    if type(value) is AnyFloat:
        return AnyNumber(dtype, value) if dtype.holds(value.dtype) else value._refuse()
    if type(value := normal(value)) is not Int:
        return _REAL_NUMBER(value, dtype)
    if not dtype.is_float:
        low, high = map(int, dtype.extremes)
        return AnyNumber(dtype, value) if low <= value <= high else None
    if abs(value) > 2 ** (int(ml_dtypes.finfo(dtype.numpy).nmant) + 1):
        raise Unsupported("it rounds a size to a float")
    return AnyNumber(dtype, value)


@dataclass(frozen=True, eq=False)
class _Members:
    """A set of sizes, which compares its members and does not hash them."""

    members: list[Any]

    def __le__(self, other: Iterable[Any]) -> bool:
        return all(member in list(other) for member in self.members)

    def __eq__(self, other: Any) -> bool:
        return self <= other and _Members(list(other)) <= self.members


def _set(members: Iterable[Any] = ()) -> Any:
    listed = list(members)
    return _Members(listed) if Int in map(type, listed) else set(listed)


def _any_axes(_: object, shape: Shape) -> set[int]:
    return {axis for axis in range(len(shape)) if choose([False, True])}


def _sample(_: object) -> NoReturn:
    raise Unsupported("its Python looks at the sample of a size")


_REAL_NUMBER = terms.number
# By the identity of what each replaces.
_STAND_INS: dict[int, Any] = {
    id(real): stand_in
    for real, stand_in in [
        (ranges.positions, _positions),
        (terms.number, _number),
        (sizes.typical, lambda size: size if type(size) is int else _sample(size)),
        (Substitution, _sample),
        # The index simplifier keeps values, which is a proof of its own.
        (expressions.ZERO, _constant(0)),
        (expressions.constant, _constant),
        (expressions.variable, _variable),
        (expressions.weighted, _weighted),
        (expressions.unravel, _unravel),
        (expressions.ravel, _ravel),
        # It compares accesses by identity.
        (access.walks_axis, _constant(0)._refuse),
        # Without their caches.
        (expressions.strides, expressions.strides.__wrapped__),
        (access.through_concat, access.through_concat.__wrapped__),
        # These only choose what is worth offering, so the proof covers whatever they may choose.
        (access.column_axes, _any_axes),
        (_parts.owned_rows, lambda *_: [unknown(1)]),
        # A length that turned out to be 1 later would stay inside the quotients by it.
        (_parts.part_length, lambda *_: 1 if choose([False, True]) else unknown(2)),
        (vars(_fusion.simple)["__wrapped__"], lambda a: a),
    ]
}


def stand_in_for(function: Callable[..., Any]) -> Callable[..., Any]:
    found: Callable[..., Any] = _STAND_INS.get(id(function), function)
    return found


@contextlib.contextmanager
def installed_for_strides(own: dict[str, Any], any_runs: Callable[[], ops.Runs]) -> Iterator[None]:
    """Those of `installed`, and a few more for the arithmetic of `elimination.py`."""
    more = [
        (sizes.divides, elimination.divides),
        (math, SimpleNamespace(**vars(math) | {"prod": size_of, "gcd": elimination.gcd})),
        # A guess that its caller checks, and a choice among answers. Either may come out any way.
        (strides._likely_runs, lambda _: any_runs()),
        (strides._shortest, lambda ways, *_: choose(ways)()),
    ]
    table = _STAND_INS | {id(real): stand_in for real, stand_in in more}
    with installed(own, table), patch.object(ops.Strided, "positions", positions_of):
        yield


@contextlib.contextmanager
def installed(own: dict[str, Any], table: dict[int, Any] = _STAND_INS) -> Iterator[None]:
    """Rebinds the names in eqsat's modules, and in the namespace of the rule, meanwhile."""
    ours = [vars(m) for name, m in list(sys.modules.items()) if name.startswith("eqsat.")]
    spaces = [space for space in (*ours, own) if "._prover" not in space.get("__name__", "")]
    real = [(s, name, x) for s in spaces for name, x in s.items() if id(x) in table]
    plain = [space for space in spaces if "set" not in space]
    try:
        for space, name, x in real:
            space[name] = table[id(x)]
        for space in plain:
            space["set"] = _set
        yield
    finally:
        for space, name, x in real:
            space[name] = x
        for space in plain:
            space.pop("set", None)
