"""One match of an equation: its left side with unknown sizes, and the right side that it makes."""

import dataclasses
import functools
import operator
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Any, cast

from eqsat._core.egraph import analysis
from eqsat._core.egraph.rule import FACTORS, Equation
from eqsat._core.egraph.symbols import DeferredCall, EachOf, Symbol, Unknown, as_tuple, symbols_in
from eqsat._core.egraph.terms import Property, ScalarTerm, Tensor, Term, head_of, inferred
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import TensorType
from eqsat._core.support.dag import postorder
from eqsat.rules._prover.arrays import size_of, sizes_in
from eqsat.rules._prover.attributes import AllSizes
from eqsat.rules._prover.elements import Scalar, Symbolic
from eqsat.rules._prover.integers import Int, assume_at_least, assume_equal, normal, unknown
from eqsat.rules._prover.paths import (
    NeedsValue,
    OneOf,
    Unproved,
    Unsupported,
    ask,
    assume,
    choose,
    chosen,
    unify,
)
from eqsat.rules._prover.stand_ins import stand_in_for
from eqsat.rules._prover.typing_rules import Assuming, Proving, result_type

KINDS = {head_of(op, arity): op for op in ops.OPS for arity in op.ARITIES}
_KEEP_RANK = (ops.Map, ops.Cast, ops.Transpose, ops.Roll, ops.Broadcast, ops.Slice, ops.Concat)
_OF_DTYPES = ("compute", "is_float", "is_half", "is_integer")
_ALIKE = (ops.Map, ops.Concat, ops.MatMul, ops.GatherAlong, ops.Convolution)  # In their ranks.


class _Role(Enum):
    """Of a term in a pattern."""

    DATA = auto()
    POSITIONS = auto()
    REDUCED = auto()
    MAY_BE_EMPTY = auto()

    @property
    def least(self) -> int:
        return int(self is not _Role.MAY_BE_EMPTY)


def terms_in(equation: Equation) -> list[Term]:
    roots = (*equation._given, equation._left, equation._right)
    return postorder(roots, lambda term: term._operands)


@functools.lru_cache(64)
def _inspected(equation: Equation) -> set[Symbol]:
    """The variables that the rule's Python looks at."""
    roots = [*equation._guards, *(x for term in terms_in(equation) for x in term._attributes)]
    calls = [x for x in symbols_in(roots, {}) if isinstance(x, DeferredCall)]
    looking = (call for call in calls if call._function is not inferred)
    return {x for call in looking for x in call._arguments if isinstance(x, Unknown)}


@functools.lru_cache(64)
def _types_in_pattern(equation: Equation) -> set[object]:
    terms = postorder((*equation._given, equation._left), lambda term: term._operands)
    return {term._type for term in terms if isinstance(term, Tensor)}


class Match:
    """Made on a path of its own. If the equation does not match there, the path ends."""

    def __init__(self, equation: Equation, draw: AllSizes) -> None:
        self._equation, self._draw = equation, draw
        self._known: dict[Symbol, Any] = {}
        self._nodes: dict[Term, Any] = {}
        self.extras: list[tuple[str, list[Hashable], Symbolic]] = []  # Loads and properties.
        self.layouts: list[tuple[Any, Symbolic]] = []  # Those that the right side claims.
        self.stores: list[tuple[Any, Any]] = []  # Its tensors that have a second form.
        self.roots = [self._match(term, None) for term in (*equation._given, equation._left)]
        self.matched = list(self._nodes.values())

    def rewrite(self) -> Any:
        """The right side, if the guards hold and no attribute comes out as None."""
        for guard in self._equation._guards:
            if isinstance(guard, DeferredCall) and guard._function is operator.eq:
                _assume_same(*map(self._value, guard._arguments))
            else:
                assume(bool(self._value(guard)))
        return self._build(self._equation._right, may_be_store=True)

    @property
    def made(self) -> list[Any]:
        return list(self._nodes.values())[len(self.matched) :]

    def _value(self, symbol: object) -> Any:
        if not isinstance(symbol, Symbol):
            return symbol
        if symbol not in self._known:
            if symbol is FACTORS:
                self._known[symbol] = self._draw.factors()
            elif isinstance(symbol, Unknown):
                raise Unsupported("its pattern uses a variable before it binds it")
            elif isinstance(symbol, EachOf):
                self._known[symbol] = choose(self._value(symbol._options))
            else:
                call = cast(DeferredCall, symbol)
                self._known[symbol] = self._call(call, *map(self._value, call._arguments))
            assume(self._known[symbol] is not None)
        return self._known[symbol]

    def _call(self, call: DeferredCall, *arguments: Any) -> Any:
        if (function := call._function) is inferred:
            is_matched = call in _types_in_pattern(self._equation)
            return _typed(arguments[0], arguments[1:], Assuming() if is_matched else Proving())
        if function is getattr and type(arguments[0]) is OneOf and arguments[1] in _OF_DTYPES:
            return ask(*arguments)
        reads_type = function is getattr and arguments[1] in ("shape", "size", "dtype")
        if reads_type or function in (as_tuple, ops.Cast):
            return function(*arguments)
        try:
            return stand_in_for(function)(*map(_looked_at, arguments))
        except Exception as error:
            if isinstance(error, TypeError | AttributeError):
                raise NeedsValue("its Python needs the value of a size or a constant") from error
            raise Unproved(f"its Python may raise {type(error).__name__}") from error

    def _match(self, term: Term, rank: int | None, role: _Role = _Role.MAY_BE_EMPTY) -> Any:
        """If `rank` is given, no other could be well-typed."""
        if term in self._nodes:
            return self._nodes[term]
        node: Any
        if isinstance(term, Property) or term._head == "Load":
            node = self._extra(term, self._match(term._operands[0], rank, role))
        elif isinstance(term, ScalarTerm) or term._head not in (None, *KINDS):
            raise Unsupported("the prover has no model of its pattern")
        elif term._head is None:
            shape = self._draw.shape(rank, role.least)
            node = Symbolic(term._name, (), TensorType(self._draw.dtype(), shape))
        else:
            node = self._op(term, KINDS[term._head], rank, role)
        if isinstance(term, Tensor):
            self._known[cast(Symbol, term._type)] = node.type
        return self._nodes.setdefault(term, node)

    def _extra(self, term: Term, node: Symbolic) -> Any:
        for attribute in term._attributes:
            if not isinstance(attribute, Unknown) or attribute in self._known:
                raise Unsupported("its pattern asks for a particular access")
            if term._head == analysis.SPAN:
                self._known[attribute] = analysis.ProductSpan(unknown(), unknown())
            else:
                is_layout = term._head == analysis.IN_ROWS
                self._known[attribute] = self._draw.access(node.type.shape, is_layout)
        attributes = list(map(self._value, term._attributes))
        self.extras.append((str(term._head), attributes, node))
        return node if isinstance(term, Property) else Scalar("Load", attributes, [node])

    def _op(self, term: Term, kind: type[ops.Op], rank: int | None, role: _Role) -> Symbolic:
        operands: list[Symbolic] = []
        for operand in term._operands:
            if operands:
                own = len(operands[0].type.shape) if kind in _ALIKE else None
                own = 1 if kind is ops.Convolution and len(operands) == 2 else own
            else:
                own = rank if kind in _KEEP_RANK else None
            plays = _Role.MAY_BE_EMPTY if kind is ops.Concat else _Role.DATA
            plays = _Role.REDUCED if kind is ops.Reduce else plays
            if operands and kind in (ops.Gather, ops.GatherAlong):
                plays = _Role.POSITIONS
            operands.append(self._match(operand, own, plays))
        types = [operand.type for operand in operands]
        op = self._attribute(term._attributes[0], kind, types, rank, role)
        return Symbolic(op, operands, _typed(op, types, Assuming()))

    def _attribute(
        self, symbol: Any, kind: Any, types: list[TensorType], rank: int | None, role: _Role
    ) -> Any:
        draw, shape = self._draw, types[0].shape if types else ()
        is_spelled = isinstance(symbol, DeferredCall) and symbol._function is kind
        if not is_spelled and not self._is_free(symbol):
            return self._value(symbol)
        if kind is ops.Map and not is_spelled:
            op = draw.function(len(types), symbol in _inspected(self._equation))
        elif kind is ops.Constant:
            op = draw.constant(role is _Role.POSITIONS)
        elif kind in (ops.Strided, ops.Rowwise, ops.Convolution, ops.Sizes):
            op = draw.op(kind, shape, rank)
        else:
            fields: list[Any] = []
            for number, field in enumerate(dataclasses.fields(kind)):
                own = symbol._arguments[number] if is_spelled else Unknown(field.name, object)
                if not self._is_free(own):
                    fields.append(self._value(own))
                    continue
                if kind in (ops.Fill, ops.Iota) and field.name == "shape":
                    value = draw.shape(rank, role.least)
                elif kind is ops.Broadcast:
                    value = tuple(draw.widened(n, role is _Role.REDUCED) for n in shape)
                elif kind is ops.Reshape:
                    value = draw.shape_of(size_of(shape), rank)
                elif kind is ops.Fill:
                    value = draw.number(role is _Role.POSITIONS)
                else:
                    value = draw.field(kind, field.name, shape)
                fields.append(self._known.setdefault(own, value))
            op = kind(*fields)
        return self._known.setdefault(symbol, op)

    def _is_free(self, symbol: object) -> bool:
        return isinstance(symbol, Unknown) and symbol not in self._known

    def _build(self, term: Term, may_be_store: bool) -> Any:
        if term not in self._nodes:
            operands = [self._build(x, term._head == "Both") for x in term._operands]
            attributes = list(map(self._value, term._attributes))
            if isinstance(term, Property):
                if term._head == analysis.IN_ROWS:
                    self.layouts.append((attributes[0], operands[0]))
                self._nodes[term] = operands[0]
            elif term._head in KINDS:
                result = self._value(cast(Tensor, term)._type)
                self._nodes[term] = Symbolic(attributes[0], operands, result)
            elif term._head == "Both":
                self.stores.append((operands[0], operands[1]))
                self._nodes[term] = operands[0]
            elif isinstance(term, ScalarTerm) or may_be_store:
                self._nodes[term] = Scalar(str(term._head), attributes, operands)
            else:
                raise Unsupported(f"the prover has no model of {term._head} inside a term")
        return self._nodes[term]


def _typed(op: Any, operands: Sequence[TensorType], need: Proving) -> TensorType:
    """No graph has an op that reads nothing, and no rule makes one.

    But an open dimension may be 0, so a pattern's reduction may meet a broadcast to no repeats.
    """
    result = result_type(op, operands, need)
    own, read = sizes_in(result.shape), tuple(n for x in operands for n in sizes_in(x.shape))
    if isinstance(need, Assuming) and isinstance(op, ops.Broadcast | ops.Reduce):
        own = tuple(n for n in own if isinstance(op, ops.Reduce) or type(n) is Int)
        read = tuple(n for n in read if isinstance(op, ops.Broadcast) or type(n) is Int)
    for size in (*own, *(() if isinstance(op, ops.Concat) else read)) if operands else ():
        assume_at_least(size, 1)
    return result


def _assume_same(a: Any, b: Any) -> None:
    """As `assume(a == b)`, but with no path for each value that they might share."""
    if OneOf in (type(a), type(b)):
        unify(a, b)
    elif type(a) is type(b) is tuple and len(a) == len(b):
        for pair in zip(a, b, strict=True):
            _assume_same(*pair)
    elif {type(a), type(b)} <= {int, Int}:
        assume_equal(a, b)
    else:
        assume(bool(_looked_at(a) == _looked_at(b)))


def _looked_at(x: Any) -> Any:
    """With its choices made, since Python may compare them by identity."""
    if type(x) is tuple:
        return tuple(map(_looked_at, x))
    if type(x) is ops.Cast:
        return ops.Cast(chosen(x.dtype), chosen(x.implicit))
    if type(x) is ops.Sizes:
        return ops.Sizes(x.values, _looked_at(x.type))
    if type(x) is TensorType:
        return TensorType(chosen(x.dtype), x.shape)
    return normal(chosen(x))
