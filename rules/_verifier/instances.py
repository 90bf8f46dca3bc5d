"""Draws graphs that an equation's own patterns match and its own guards accept.

A pattern is built from its leaves. Each op passes down the types that it wishes its operands had,
and a draw that comes out ill-typed, or that a guard turns down, is simply made again.
"""

import contextlib
import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass
from random import Random
from typing import Any, cast

from eqsat._core.egraph import analysis
from eqsat._core.egraph.compiler import fields_of
from eqsat._core.egraph.evaluation import cautious
from eqsat._core.egraph.rule import FACTORS, Equation
from eqsat._core.egraph.symbols import (
    DeferredCall,
    DoesNotApply,
    EachOf,
    Symbol,
    Unknown,
    symbols_in,
)
from eqsat._core.egraph.terms import Property, Tensor, Term, head_of
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import UndecidedError, typical
from eqsat._core.ir import ops
from eqsat._core.ir.definitions import DEFINITIONS
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.ranges import positions
from eqsat._core.substitution import dimensions_of
from eqsat._core.support.dag import postorder
from eqsat._core.support.errors import ShapeError
from eqsat.rules._verifier.drawing import MAX_ELEMENTS, Drawing
from eqsat.rules._verifier.edges import constants_in
from eqsat.rules._verifier.factors import SMALL_FACTORS
from eqsat.rules._verifier.open_sizes import draw_dimensions

MAX_ATTEMPTS = 20_000
FAITHFUL_ATTEMPTS = 12  # After so many, the type that was asked for is taken not to fit.
EDGE_ATTEMPTS = 100

_FLOATS = [dtype for dtype in DType if dtype.is_float]
_KINDS = {head_of(op, arity): op for op in ops.OPS for arity in op.ARITIES}


@dataclass(frozen=True)
class Instance:
    """The graph's last output is the left side, or the tensor that it loads from."""

    graph: Graph
    extras: list[tuple[str, list[Hashable], Node]]  # Loads and properties that the pattern needs.
    raises: bool = False  # The rule's own code fails on it. Running the rule will say where.


def draw_instance(equation: Equation, first: TensorType, random: Random) -> Instance | None:
    """An instance whose first tensor has the type `first`, if that can match."""
    for attempt in range(MAX_ATTEMPTS):
        drawing = Drawing(random, constants_in(equation))
        wish = first
        if attempt >= FAITHFUL_ATTEMPTS:
            dtype = first.dtype if drawing.chance(0.5) else random.choice(list(DType))
            is_long = attempt >= 4 * FAITHFUL_ATTEMPTS and drawing.chance(0.3)
            wish = TensorType(dtype, first.shape if drawing.chance(0.3) else drawing.shape(is_long))
        try:
            return _Attempt(equation, drawing, wish).instance()
        except (ShapeError, DoesNotApply):
            continue
    return None


def draw_edge_instance(
    equation: Equation, shape: Shape | None, random: Random, attempts: int = EDGE_ATTEMPTS
) -> Instance | None:
    """One with unusual numbers, whose first tensor has this shape if one is given."""
    for _ in range(attempts):
        drawing = Drawing(random, constants_in(equation), at_edges=True)
        dtype = random.choice(list(DType) if drawing.chance(0.6) else _FLOATS)
        first = TensorType(dtype, drawing.shape() if shape is None else shape)
        with contextlib.suppress(ShapeError, DoesNotApply):
            return _Attempt(equation, drawing, first).instance()
    return None


def try_open_instance(
    equation: Equation, dtype: DType, least: int, random: Random
) -> Instance | None:
    """One attempt at an instance with open dimensions, which start from `least` or from 1.

    If `least` is 1 it is part of a program, in which no tensor is empty by chance.
    """
    dimensions = draw_dimensions(random, max(least, random.random() < 0.15))
    drawing = Drawing(random, constants_in(equation), dimensions)
    first = TensorType(dtype, drawing.shape(long=drawing.chance(0.1)))
    try:
        instance = _Attempt(equation, drawing, first).instance()
    except (ShapeError, DoesNotApply, UndecidedError):
        return None
    nodes = instance.graph.nodes
    fits = all(n == 0 or at_least(n, least) for node in nodes for n in node.shape)
    return instance if fits and dimensions_of(instance.graph) else None


def _require(holds: object) -> None:
    if not holds:
        raise DoesNotApply


class _Attempt:
    def __init__(self, equation: Equation, drawing: Drawing, first: TensorType) -> None:
        self._equation, self._draw, self._first = equation, drawing, first
        self._known: dict[Symbol, Any] = {FACTORS: SMALL_FACTORS}
        self._nodes: dict[Term, Node] = {}
        self._constants: set[Term] = set()
        self._extras: list[tuple[str, list[Hashable], Node]] = []

    def instance(self) -> Instance:
        equation = self._equation
        roots = [self._build(term, self._first) for term in (*equation._given, equation._left)]
        for term, node in self._nodes.items():
            if term._head in _KINDS:
                _require(self._value(term._attributes[0]) == node.op)
        try:
            _require(self._applies(equation))
            raises = False
        except (DoesNotApply, UndecidedError):
            raise DoesNotApply from None
        except Exception:
            raises = True
        inputs = dict.fromkeys(n for n in self._nodes.values() if isinstance(n.op, ops.Input))
        graph = Graph(tuple(inputs), tuple(roots), ("y",) * len(roots))
        return Instance(graph, self._extras, raises)

    def _applies(self, equation: Equation) -> bool:
        made = postorder([equation._right], lambda term: term._operands)
        needed = [x for term in made for x in term._attributes]
        needed += [term._type for term in made if isinstance(term, Tensor)]
        if not all(map(self._value, equation._guards)):
            return False
        for choice in symbols_in(needed, {}):
            if isinstance(choice, EachOf):
                _require(options := self._value(choice._options))
                self._known[choice] = options[0]
        return all(self._value(symbol) is not None for symbol in needed)

    def _value(self, symbol: object) -> Any:
        """As saturation works it out, but at once, since later draws depend on it."""
        if not isinstance(symbol, Symbol):
            return symbol
        if symbol not in self._known and isinstance(symbol, DeferredCall):
            trusted = self._equation._knows_open_sizes
            function = symbol._function if trusted else cautious(symbol._function)
            self._known[symbol] = function(*map(self._value, symbol._arguments))
        _require(self._known[symbol] is not None)
        return self._known[symbol]

    def _value_if_bound(self, symbol: object) -> Any:
        unknowns = (s for s in symbols_in([symbol], {}) if isinstance(s, Unknown))
        return self._value(symbol) if all(s in self._known for s in unknowns) else None

    def _build(self, term: Term, wish: TensorType, firm: bool = False) -> Node:
        """A `firm` wish is for the type of `term`. Any other is for that of its first leaf."""
        if term not in self._nodes:
            if term._head is None:
                self._nodes[term] = self._variable(term, wish)
            elif isinstance(term, Property) or term._head == "Load":
                self._nodes[term] = self._extra(term, wish, firm)
            else:
                self._nodes[term] = self._op(term, wish, firm)
            most = max(8 * MAX_ELEMENTS, 2 * typical(self._first.size))
            _require(typical(self._nodes[term].type.size) <= most)
        return self._nodes[term]

    def _variable(self, term: Term, wish: TensorType) -> Node:
        self._known[cast(Symbol, cast(Tensor, term)._type)] = wish
        if term not in self._constants:
            return Node(ops.Input(term._name, wish), (), wish)
        _require(not wish.is_open)
        return Node(ops.Constant(self._draw.weights(wish)), (), wish)

    def _extra(self, term: Term, wish: TensorType, firm: bool) -> Node:
        if term._head == analysis.CONSTANT:
            self._constants.add(term._operands[0])
        node = self._build(term._operands[0], wish, firm)
        for attribute in term._attributes:
            if term._head == analysis.SPAN:
                first = self._draw.random.randrange(100, 110)
                self._known.setdefault(attribute, analysis.ProductSpan(first, first))
            else:
                _require(node.type.size)
                is_layout = term._head == analysis.IN_ROWS
                self._known.setdefault(attribute, self._draw.access(node.shape, is_layout))
        self._extras.append((str(term._head), list(map(self._value, term._attributes)), node))
        return node

    def _op(self, term: Term, wish: TensorType, firm: bool) -> Node:
        kind, symbol = _KINDS[str(term._head)], term._attributes[0]
        if kind in (ops.Map, ops.Concat, ops.MatMul, ops.Convolution, ops.Gather):
            op, operands = getattr(self, f"_{kind.__name__.lower()}")(term, wish, firm)
        elif kind is ops.Composite:
            op, operands = self._composite(term, wish, firm)
        elif kind is ops.GatherAlong:
            op, operands = self._gather_along(term, wish)
        elif kind in (ops.Scan, ops.Sort):
            x = self._build(term._operands[0], wish, firm)
            _require(x.rank)
            drawn = self._draw.scan(x.type) if kind is ops.Scan else self._draw.sort(x.shape)
            op, operands = self._bind(symbol, drawn), [x]
        elif term._operands:
            op, operands = self._unary(term, kind, wish, firm)
        else:
            op, operands = self._bind(symbol, self._leaf(kind, wish)), []
        types = [operand.type for operand in operands]
        result = op.infer(*types)
        _require(not ops.reads_nothing(op, types, result))
        return Node(op, tuple(operands), result)

    def _bind(self, symbol: Any, drawn: Any) -> Any:
        """The op of a pattern, with what `drawn` has for the variables that are still free."""
        pairs = [(symbol, drawn)]
        if isinstance(symbol, DeferredCall):
            values = (getattr(drawn, field.name) for field in dataclasses.fields(drawn))
            pairs = list(zip(symbol._arguments, values, strict=True))
        for variable, value in pairs:
            if isinstance(variable, Unknown):
                self._known.setdefault(variable, value)
        return self._value_if_bound(symbol) or drawn

    def _leaf(self, kind: type[ops.Op], wish: TensorType) -> ops.Op:
        if kind is ops.Constant:
            _require(not wish.is_open)
            return ops.Constant(self._draw.data(wish))
        if kind is ops.Sizes:
            return self._draw.sizes(wish)
        return (
            ops.Fill(self._draw.number(wish.dtype), wish.shape)
            if kind is ops.Fill
            else ops.Iota(wish.shape)
        )

    def _unary(
        self, term: Term, kind: type[ops.Op], wish: TensorType, firm: bool
    ) -> tuple[ops.Op, list[Node]]:
        draw, planned, source = self._draw, None, wish
        if kind is ops.Rowwise:
            x = self._build(term._operands[0], wish, firm)
            return self._bind(term._attributes[0], draw.rowwise(x.shape)), [x]
        if kind is ops.Cast:
            source = TensorType(self._free_dtype(), wish.shape)
        elif firm or kind is ops.Broadcast:
            planned, shape = self._backwards(kind, self._value_if_bound(term._attributes[0]), wish)
            source = TensorType(wish.dtype, shape)
        x = self._build(term._operands[0], source, firm)
        if planned is None or x.shape != source.shape:
            if kind is ops.Cast:
                planned = draw.cast([x.dtype, wish.dtype, self._first.dtype])
            else:
                planned = draw.reduce(x.type) if kind is ops.Reduce else draw.view(kind, x.shape)
        _require(isinstance(planned, kind))
        return self._bind(term._attributes[0], planned), [x]

    def _free_dtype(self) -> DType:
        """For the operand of a cast or a comparison. It is mostly that of the first tensor."""
        is_other = self._nodes and self._draw.chance(0.2)
        return self._draw.random.choice(list(DType)) if is_other else self._first.dtype

    def _backwards(
        self, kind: type[ops.Op], op: ops.Op | None, wish: TensorType
    ) -> tuple[ops.Op | None, Shape]:
        """An op, and a shape that it turns into the wish."""
        draw, shape = self._draw, wish.shape
        earlier = [n.operands[0].shape for n in self._nodes.values() if op and n.op == op]
        if earlier and kind is not ops.Transpose and draw.chance(0.7):
            return op, draw.random.choice(earlier)
        if kind is ops.Transpose:
            turn = op if isinstance(op, ops.Transpose) else ops.Transpose(draw.perm(len(shape)))
            _require(len(turn.perm) == len(shape))
            return turn, turn.inverse.infer(wish).shape
        if kind is ops.Slice:
            return ops.Slice(tuple(positions(1, n) for n in shape)), tuple(n + 1 for n in shape)
        if kind is ops.Reshape:
            return ops.Reshape(shape), draw.reshaped(shape)
        if kind is ops.Broadcast:
            return ops.Broadcast(shape), draw.thinned(shape)
        return None, draw.widened(shape) if kind is ops.Reduce else shape

    def _map(self, term: Term, wish: TensorType, firm: bool) -> tuple[ops.Op, list[Node]]:
        op = self._bind(term._attributes[0], self._draw.function(len(term._operands), wish.dtype))
        dtype = self._free_dtype() if op.function.is_predicate else wish.dtype
        shape, built = wish.shape, []
        for position, operand in enumerate(term._operands):
            is_condition = (op.name, position) == ("where", 0)
            own = TensorType(DType.BOOL if is_condition else dtype, shape)
            built.append(self._build(operand, own, firm or position > 0))
            shape, dtype = built[-1].shape, dtype if is_condition else built[-1].dtype
        return op, built

    def _composite(self, term: Term, wish: TensorType, firm: bool) -> tuple[ops.Op, list[Node]]:
        draw, symbol = self._draw, term._attributes[0]
        definition: Any
        if isinstance(symbol, Unknown):
            definition = draw.random.choice([x for x in DEFINITIONS.values() if x.arity == 1])
        else:
            definition = symbol._arguments[0] if isinstance(symbol, Symbol) else symbol.definition
        dtypes = definition.sample_dtypes
        usual = dtypes[0] if draw.chance(0.7) else draw.random.choice(dtypes)
        shape, operands = wish.shape, list[Node]()
        for operand, dtype in zip(term._operands, usual, strict=True):
            own = TensorType(wish.dtype if dtype is DType.F32 else dtype, shape)
            operands.append(self._build(operand, own, firm or bool(operands)))
            shape = operands[-1].shape
        axes = (draw.axes(len(shape)) or (draw.axis(len(shape)),)) if definition.has_axes else ()
        _require(shape or not axes)
        numbers = tuple(draw.attribute(x) for x in definition.defaults.values())
        drawn = ops.Composite(definition, axes[-1:] if draw.chance(0.5) else axes, numbers)
        found = Unknown("found", object)
        self._known[found] = drawn
        for variable, value in fields_of(symbol, found):
            if isinstance(variable, Unknown) and variable not in self._known:
                with contextlib.suppress(IndexError):  # It names more axes than were drawn.
                    self._known[variable] = self._value(value)
                _require(variable in self._known)
        op = self._value_if_bound(symbol) or drawn
        _require(all(axis < len(shape) for axis in op.axes))
        return op, operands

    def _concat(self, term: Term, wish: TensorType, firm: bool) -> tuple[ops.Op, list[Node]]:
        draw, (left, right), size = self._draw, term._operands, self._draw.size()
        if firm:
            axis = self._bind(term._attributes[0], ops.Concat(draw.axis(len(wish.shape)))).axis
            _require(axis < len(wish.shape))
            size = draw.part(wish.shape[axis])
            wish = TensorType(wish.dtype, ops.resized(wish.shape, axis, wish.shape[axis] - size))
        x = self._build(left, wish, firm)
        op = self._bind(term._attributes[0], ops.Concat(draw.axis(x.rank)))
        return op, [
            x,
            self._build(right, TensorType(x.dtype, ops.resized(x.shape, op.axis, size)), True),
        ]

    def _matmul(self, term: Term, wish: TensorType, firm: bool) -> tuple[ops.Op, list[Node]]:
        draw, (left, right) = self._draw, term._operands
        drawn = ops.MatMul(draw.chance(0.5), draw.chance(0.5), widens=draw.chance(0.25))
        op = self._bind(term._attributes[0], drawn)
        is_widened = op.widens and wish.dtype is DType.F32
        dtype = draw.random.choice([DType.F16, DType.BF16]) if is_widened else wish.dtype
        _require(len(wish.shape) >= 2)
        *batch, m, n = wish.shape
        first = (*batch, *(m, draw.size())[:: -1 if op.transpose_a else 1])
        a = self._build(left, TensorType(dtype, first), firm or draw.chance(0.3))
        _require(a.rank >= 2)
        stack = draw.thinned(a.shape[:-2]) if draw.chance(0.3) else a.shape[:-2]
        matrix = (a.shape[-1 - op.transpose_a], n if firm else draw.size())[
            :: -1 if op.transpose_b else 1
        ]
        return op, [a, self._build(right, TensorType(a.dtype, (*stack, *matrix)), True)]

    def _convolution(self, term: Term, wish: TensorType, firm: bool) -> tuple[ops.Op, list[Node]]:
        _require(wish.dtype.is_float and len(wish.shape) > 2)
        op, shapes = self._draw.convolution(wish.shape)
        pairs = zip(term._operands, shapes, strict=True)
        built = [self._build(x, TensorType(wish.dtype, shape), True) for x, shape in pairs]
        return self._bind(term._attributes[0], op), built

    def _gather_along(self, term: Term, wish: TensorType) -> tuple[ops.Op, list[Node]]:
        draw, (table, picks) = self._draw, term._operands
        x = self._build(table, wish)
        op = self._bind(term._attributes[0], ops.GatherAlong(draw.axis(x.rank)))
        _require(op.axis < x.rank and at_least(x.type.size, 1))
        shape = ops.resized(x.shape, op.axis, draw.size())
        dtype = draw.random.choice([DType.I64, DType.I32])
        return op, [x, self._build(picks, TensorType(dtype, shape), True)]

    def _gather(self, term: Term, wish: TensorType, firm: bool) -> tuple[ops.Op, list[Node]]:
        draw, (table, picks) = self._draw, term._operands
        x = self._build(table, wish)
        op = self._bind(term._attributes[0], ops.Gather(draw.axis(x.rank)))
        _require(op.axis < x.rank and x.type.size != 0)
        dtype = draw.random.choice([DType.I64, DType.I32])
        picked = draw.positions(x.shape[op.axis], dtype)
        if picks._head == "Constant":
            self._bind(picks._attributes[0], ops.Constant(picked))
        return op, [x, self._build(picks, TensorType(dtype, picked.shape), True)]
