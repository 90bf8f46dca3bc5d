"""For each composite op that users' rules name, the rule that equates it with its decomposition.

A decomposition is a function on nodes, and has a few *outlines*: it widens 16-bit floats, leaves
out a scale of 1, and so on. We call it on sample operands, and make a pattern of each outline. At
a match it is called again, for the types and attributes found, and must give the very same ops.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from eqsat._core.egraph.rule import Equation, Mark, Rule, Stage, equal, tensors
from eqsat._core.egraph.symbols import DeferredCall, Symbol, Unknown
from eqsat._core.egraph.terms import Tensor, apply, head_of
from eqsat._core.index.sizes import UndecidedError, dimension
from eqsat._core.ir import ops
from eqsat._core.ir.composites import SHORT_ROW
from eqsat._core.ir.definitions import DEFINITIONS, Definition, as_attribute, decomposition
from eqsat._core.ir.dtypes import Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.support.dag import postorder
from eqsat._core.support.errors import RuleError, ShapeError
from eqsat.rules._printing import OPERATORS, bare, printed
from eqsat.rules._user_ops import UserOp

GROUP = "composites"
_LENGTH = 5  # Of the rows in the first sample.

# For each step: its head, its op if that is a function, and the places of its operands. The
# composite op's own operands have the first places.
_Outline: TypeAlias = tuple[tuple[str, ops.Map | None, tuple[int, ...]], ...]
_Values: TypeAlias = tuple[float | None, ...]  # Of the float attributes. None stands for any.


class _Steps(NamedTuple):
    outline: _Outline
    ops: tuple[ops.Op, ...]


class _Reading(NamedTuple):
    """How to read a composite op off a match: each attribute is given, or is a step's number."""

    definition: Definition
    outline: _Outline
    values: _Values
    steps: tuple[int | None, ...]


def definition_rules(rules: Sequence[Rule], own: Iterable[Definition]) -> list[Rule]:
    """For the user's `own` ops, and for ours that the `rules` name.

    Each is decomposed where it is made, and looked for if a left side names it.
    """
    sought: dict[Definition, dict[_Reading, None]] = {each: {} for each in own}
    for rule in rules:
        for equation in rule.equations:
            for definition, _ in named_in(equation._right):
                sought.setdefault(definition, {})
            for definition, values in named_in(equation._left):
                readings = _readings(rule, definition, values)
                sought.setdefault(definition, {}).update(dict.fromkeys(readings))
                for part in definition.parts:
                    sought.setdefault(DEFINITIONS[part], {})
    return [_rule(definition, list(readings)) for definition, readings in sought.items()]


def named_in(side: Any) -> Iterator[tuple[Definition, _Values]]:
    """The composite ops in a term, with the attributes that it spells out."""
    for term in postorder([side], lambda term: term._operands):
        match term._attributes:
            case (ops.Composite() as op,):
                yield op.definition, op.numbers
            case (DeferredCall() as call,) if call._function is ops.Composite:
                definition, _, numbers = call._arguments
                yield definition, tuple(map(_literal, getattr(numbers, "_arguments", ())))  # type: ignore[misc]


def _literal(attribute: Any) -> float | None:
    value: Any = attribute._arguments[0] if isinstance(attribute, DeferredCall) else attribute
    return None if isinstance(value, Symbol) else float(value)


def _rule(definition: Definition, readings: Sequence[_Reading]) -> Rule:
    def statement() -> list[Equation]:
        samples = _samples(definition, (None,) * len(definition.defaults))
        outlines = dict.fromkeys(steps.outline for _, steps in samples)
        equations = [*(_decomposing(definition, x) for x in outlines), *map(_finding, readings)]
        text = _as_text(definition)
        return [replace(equation, _text=text) for equation in equations]

    name = f"definition_of_{definition}"
    return Rule(name, GROUP, Mark.EXACT, Stage.SIMPLIFY, statement, defines=definition)


def _decomposing(definition: Definition, outline: _Outline) -> Equation:
    def steps_of(op: ops.Composite, *types: TensorType) -> _Steps | None:
        steps = _steps(op, *types) if op.definition is definition else None
        return steps if steps and steps.outline == outline else None

    op: Any = Unknown("op", ops.Composite)
    xs = tensors(definition.arity)
    made: Any = DeferredCall(steps_of, op, *(x._type for x in xs))
    attributes = [function or made.ops[i] for i, (_, function, _) in enumerate(outline)]
    return equal(apply(op, *xs), _term(outline, attributes, xs), when=made)


def _finding(reading: _Reading) -> Equation:
    def read(found: tuple[ops.Op, ...], *types: TensorType) -> ops.Composite | None:
        return _read(reading, found, types)

    xs = tensors(reading.definition.arity)
    found = [f or Unknown(f"op{i}", ops.Op) for i, (_, f, _) in enumerate(reading.outline)]
    op = DeferredCall(read, found, *(x._type for x in xs))
    whole = Tensor(head_of(ops.Composite, len(xs)), (op,), xs)
    return equal(_term(reading.outline, found, xs), whole)


def _term(outline: _Outline, attributes: Sequence[object], xs: Sequence[Tensor]) -> Tensor:
    terms = list(xs)
    for (head, _, places), attribute in zip(outline, attributes, strict=True):
        terms.append(Tensor(head, (attribute,), tuple(terms[place] for place in places)))
    return terms[-1]


def _read(
    reading: _Reading, found: tuple[Any, ...], types: Sequence[TensorType]
) -> ops.Composite | None:
    """The composite op whose decomposition is exactly the ops that were `found`, if any is."""
    axes = next((op.axes for op in found if isinstance(op, ops.Reduce)), ())
    pairs = zip(reading.values, reading.steps, strict=True)
    values: list[Any] = [value if step is None else found[step].value for value, step in pairs]
    numbers = tuple(as_attribute(value, *(x.dtype for x in types)) for value in values)
    op = ops.Composite(reading.definition, axes, numbers)
    return op if _steps(op, *types) == (reading.outline, found) else None


@functools.lru_cache(256)
def _steps(op: ops.Composite, *types: TensorType) -> _Steps | None:
    """None if it is not defined on these types.

    Views and casts that do nothing are left out, since the e-graph does not match them.
    """
    try:
        graph = decomposition(op, *types)
    except ShapeError:
        return None
    place = {x: i for i, x in enumerate(graph.inputs)}
    nodes: list[Node] = []
    for node in graph.nodes[len(place) :]:
        is_view = isinstance(node.op, ops.Reshape | ops.Broadcast | ops.Cast)
        if is_view and node.type == node.operands[0].type:
            place[node] = place[node.operands[0]]
        else:
            place[node] = len(types) + len(nodes)
            nodes.append(node)
    outline = tuple(
        (
            head_of(type(node.op), len(node.operands)),
            node.op if isinstance(node.op, ops.Map) else None,
            tuple(place[x] for x in node.operands),
        )
        for node in nodes
    )
    return _Steps(outline, tuple(node.op for node in nodes))


def _readings(rule: Rule, definition: Definition, values: _Values) -> Iterator[_Reading]:
    """An op that is its operand is never looked for, since every tensor would be one."""
    for op, (outline, made) in _samples(definition, values):
        fills = {x.value.value: i for i, x in enumerate(made) if isinstance(x, ops.Fill)}
        given = tuple(None if n == _marker(i) else n for i, n in enumerate(op.numbers))
        for name, value, n in zip(definition.defaults, given, op.numbers, strict=True):
            if value is None and n not in fills:
                raise RuleError(
                    rule.name,
                    f"needs a value for {name} of {definition} on its left side: the "
                    f"decomposition holds no plain {name}, from which a variable could be read",
                )
        steps = tuple(
            fills[n] if x is None else None for x, n in zip(given, op.numbers, strict=True)
        )
        if outline:
            yield _Reading(definition, outline, given, steps)


def _marker(position: int) -> float:
    """A value for an attribute that no decomposition mentions, and every float type can hold."""
    return (149 + 2 * position) / 512


def _samples(definition: Definition, values: _Values) -> Iterator[tuple[ops.Composite, _Steps]]:
    """Enough to meet each outline. An attribute without a value is a marker, and then 1."""
    choices = [[_marker(i), 1.0] if x is None else [x] for i, x in enumerate(values)]
    for numbers in itertools.product(*choices):
        for dtypes in definition.sample_dtypes:
            for shape in _sample_shapes(definition):
                op = ops.Composite(definition, (0,) * definition.has_axes, numbers)
                with contextlib.suppress(UndecidedError):
                    if steps := _steps(op, *(TensorType(dtype, shape) for dtype in dtypes)):
                        yield op, steps


def _sample_shapes(definition: Definition) -> list[Shape]:
    n = dimension("n", 2)
    rows = [(1, 3), (SHORT_ROW, 3), (n, 3), (n,)] if definition.has_axes else []
    return [(_LENGTH, 3), *rows]


def _as_text(definition: Definition) -> str:
    """The equation on float32, with its broadcasts left out."""
    if isinstance(definition, UserOp):
        return printed(definition.equation)
    op, (outline, made) = next(_samples(definition, (None,) * len(definition.defaults)))
    names = dict(zip(op.numbers, definition.defaults, strict=True))
    for n, name in list(names.items()):
        names |= {as_attribute(1 / n): f"(1 / {name})", _LENGTH - n: f"(length - {name})"}
    names[_LENGTH] = "length"
    texts = list(operands := definition.operand_names)
    for step, (_, _, places) in zip(made, outline, strict=True):
        given = [texts[place] for place in places]
        match step:
            case ops.Fill(number):
                texts.append(names.get(number.value, str(number)))
            case ops.Reduce(kind):
                texts.append(f"{given[0]}.reduce({kind}, axes)")
            case ops.Map(name) if name in OPERATORS:
                texts.append(f"({given[0]} {OPERATORS[name]} {given[1]})")
            case _:
                is_view = isinstance(step, ops.Broadcast)
                texts.append(given[0] if is_view else f"{step}({', '.join(map(bare, given))})")
    arguments = [*operands, *["axes"] * definition.has_axes, *definition.defaults]
    return f"{definition}({', '.join(arguments)}) = {bare(texts[-1])}"
