"""Stand-ins for the attributes of a rule, which record what is done to them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

_T = TypeVar("_T")
_P = ParamSpec("_P")

INFIX: dict[Callable[..., Any], str] = {
    operator.eq: "==",
    operator.ne: "!=",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
}


def _infix(function: Callable[[Any, Any], Any]) -> Callable[[Symbol, object], Any]:
    def method(self: Symbol, other: object) -> Any:
        is_term = hasattr(other, "_operands")  # It makes a tensor of the symbol.
        return NotImplemented if is_term else DeferredCall(function, self, other)

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Symbol, object], Any]:
    return lambda self, other: DeferredCall(function, other, self)


class Symbol:
    """An attribute that is not known until the rule matches."""

    def __getattr__(self, name: str) -> Symbol:
        if name.startswith("_"):
            raise AttributeError(name)
        return DeferredCall(getattr, self, name)

    def __call__(self, *arguments: object) -> Symbol:
        return DeferredCall(operator.call, self, *arguments)

    def __getitem__(self, key: object) -> Symbol:
        return DeferredCall(operator.getitem, self, key)

    def __neg__(self) -> Symbol:
        return DeferredCall(operator.neg, self)

    def _refuse(self, *_: object) -> Any:
        raise TypeError(
            "an attribute has no value until the rule matches; "
            "test it in when=, or pass it to a @computed function"
        )

    __bool__ = __iter__ = __len__ = __index__ = __float__ = __contains__ = _refuse
    __eq__, __ne__ = _infix(operator.eq), _infix(operator.ne)
    __lt__, __le__ = _infix(operator.lt), _infix(operator.le)
    __gt__, __ge__ = _infix(operator.gt), _infix(operator.ge)
    __add__, __radd__ = _infix(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _infix(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _infix(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _infix(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __mod__ = _infix(operator.floordiv), _infix(operator.mod)
    __hash__ = object.__hash__


class Unknown(Symbol):
    """A variable of the rule."""

    def __init__(self, name: str, kind: Any) -> None:
        self._name, self._kind = name, kind


class DeferredCall(Symbol):
    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._function, self._arguments = function, tuple(map(lifted, arguments))


class EachOf(Symbol):
    def __init__(self, options: object) -> None:
        self._options = lifted(options)


def as_tuple(*items: object) -> tuple[object, ...]:
    return items


def lifted(value: object) -> object:
    """A tuple or a list that holds symbols is a symbol itself."""
    if type(value) not in (tuple, list):
        return value
    items = tuple(map(lifted, cast(Iterable[object], value)))
    return (
        DeferredCall(as_tuple, *items) if any(isinstance(item, Symbol) for item in items) else items
    )


def computed(function: Callable[_P, _T | None]) -> Callable[_P, _T]:
    """Lets a rule use plain Python on attributes. None means that the rule does not apply."""

    @functools.wraps(function)
    def deferred(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if keywords:
            raise TypeError(f"pass the arguments of {function.__name__} by position")
        return cast(_T, DeferredCall(function, *arguments))

    return deferred


def each(options: Sequence[_T]) -> _T:
    """Applies the rule once for every option."""
    return cast(_T, EachOf(options))


class DoesNotApply(Exception):  # noqa: N818
    """A computed attribute came out as None."""


def symbols_in(roots: Iterable[object], defined: Mapping[Symbol, Symbol]) -> Iterator[Symbol]:
    """Each symbol that `roots` depend on, once."""
    seen: set[int] = set()
    pending = list(roots)
    while pending:
        symbol = pending.pop()
        if isinstance(symbol, Symbol) and id(symbol) not in seen:
            seen.add(id(symbol))
            yield symbol
            if isinstance(symbol, DeferredCall):
                pending += symbol._arguments
            elif isinstance(symbol, EachOf):
                pending.append(symbol._options)
            elif symbol in defined:
                pending.append(defined[symbol])
