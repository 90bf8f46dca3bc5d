"""Equations as text, in nearly the Python that states them."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from eqsat._core.egraph.rule import Equation, Rule
from eqsat._core.egraph.symbols import INFIX, DeferredCall, EachOf, Symbol, Unknown, as_tuple
from eqsat._core.egraph.terms import Property, Tensor, Term, number
from eqsat._core.ir import ops
from eqsat._core.ir.definitions import Definition, as_attribute
from eqsat._core.plan.kernel import UNSHARED
from eqsat._core.support.dag import postorder

MAX_EQUATIONS = 4
LONG = 18  # A longer expression that is needed twice gets a name.

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def as_record(rule: Rule) -> dict[str, str]:
    return {
        "name": rule.name,
        "group": rule.group,
        "mark": rule.mark.value,
        "equation": equations_of(rule),
        "note": " ".join((rule.statement.__doc__ or "").split()),
    }


def equations_of(rule: Rule) -> str:
    """One to a line. Of a large family, only the first few."""
    lines = list(dict.fromkeys(map(printed, rule.equations)))
    if len(lines) > MAX_EQUATIONS:
        lines[MAX_EQUATIONS - 1 :] = [f"and {len(lines) - MAX_EQUATIONS + 1} more of the kind"]
    return "\n".join(lines)


def printed(equation: Equation) -> str:
    if equation._text:
        return equation._text
    owners = _owners(equation)

    def parts(x: object) -> list[object]:
        return [] if not isinstance(x, Term | Symbol) else _spelling(x, owners)[1]

    roots = [equation._left, equation._right, *equation._guards, *equation._given]
    by_id: dict[int, object] = {id(root): root for root in roots}

    def children(key: int) -> Iterable[int]:
        by_id.update((id(part), part) for part in parts(by_id[key]))
        return map(id, parts(by_id[key]))

    order = postorder(map(id, roots), children)
    uses = Counter([*map(id, roots), *(child for key in order for child in children(key))])
    text: dict[int, str] = {}
    names: dict[str, str] = {}
    left, in_pattern = "", set(postorder([id(equation._left)], children))
    for key in order:
        x = by_id[key]
        if isinstance(x, Term | Symbol):
            spell, own = _spelling(x, owners)
            text[key] = spell(*(text[id(part)] for part in own))
        else:
            text[key] = str(x)
        if uses[key] > 1 and len(text[key]) > LONG:
            if key == id(equation._left):
                left, text[key] = bare(text[key]), "left"
            elif key not in in_pattern:
                text[key] = names.setdefault(bare(text[key]), f"t{len(names)}")

    whole, right, *rest = (bare(text[id(root)]) for root in roots)
    guards, given = rest[: len(equation._guards)], rest[len(equation._guards) :]
    clauses = {"if": guards, "given": given, "where": [f"{n} = {x}" for x, n in names.items()]}
    tail = "".join(f"  {word} {', '.join(items)}" for word, items in clauses.items() if items)
    return f"{left or whole} = {right}{tail}"


def spelled(part: object, equation: Equation) -> str:
    """One of its terms, guards or attributes, with nothing abbreviated."""
    owners = _owners(equation)

    def text(x: object) -> str:
        if not isinstance(x, Term | Symbol):
            return str(x)
        spell, parts = _spelling(x, owners)
        return spell(*map(text, parts))

    return bare(text(part))


def _owners(equation: Equation) -> dict[int, Tensor]:
    """The tensor that has each type, by the `id` of the type's symbol."""
    terms = postorder([*equation._given, equation._left, equation._right], lambda t: t._operands)
    return {id(t._type): t for t in reversed(terms) if isinstance(t, Tensor) and t._head != "Store"}


_Spelling = tuple[Callable[..., str], list[Any]]


def _spelling(x: Term | Symbol, owners: dict[int, Tensor]) -> _Spelling:
    """How to write `x`, given the text of its parts."""
    if isinstance(x, Term):
        return _term(x)
    if id(x) in owners:
        return str, [owners[id(x)]]  # A type is only ever asked for its shape, size or dtype.
    if isinstance(x, Unknown):
        return lambda: x._name, []
    if isinstance(x, EachOf):
        return _call("each"), [x._options]
    assert isinstance(x, DeferredCall)
    function, arguments = x._function, list(x._arguments)
    if function in (number, as_attribute):
        return str, arguments[:1]
    forms: dict[object, Callable[..., str]] = {
        getattr: "{}.{}".format,
        operator.getitem: "{}[{}]".format,
        operator.neg: "-{}".format,
        operator.call: lambda f, *given: _call(f)(*given),
        as_tuple: _call(""),
        **{f: f"({{}} {sign} {{}})".format for f, sign in INFIX.items()},
    }
    if function.__name__ in ("axes_of", "axis_of", "as_axes", "_perm"):
        return str, arguments[1:]
    return forms.get(function, _call(function.__name__.lstrip("_"))), arguments


def _term(term: Term) -> _Spelling:
    operands, head = list(term._operands), (term._head or "").rstrip("1234")
    if not head:
        return lambda: term._name, []
    op = term._attributes[0] if term._attributes else None
    if isinstance(term, Property) or not isinstance(op, ops.Op | Symbol) or head in _SCALARS:
        attributes = term._attributes[:: 2 if head == "Store" else 1]
        attributes = tuple(x for x in attributes if x is not UNSHARED)
        return _call(str(term._head) if isinstance(term, Property) else head), [
            *operands,
            *attributes,
        ]
    if isinstance(op, ops.Map):
        sign = OPERATORS.get(op.name)
        return f"({{}} {sign} {{}})".format if sign else _call(op.name), operands
    if isinstance(op, DeferredCall) and isinstance(op._function, type):
        fields: list[Any] = list(op._arguments)
    elif isinstance(op, ops.Op):
        fields = list(vars(op).values())
    elif head in ("Strided", "Constant"):
        fields = [op]
    else:
        return lambda name, *given: _call(name)(*given), [op, *operands]
    if head == "Composite":
        return _composite(operands, *fields)
    if head == "MatMul" and all(flag is False for flag in fields):
        return "({} @ {})".format, operands
    if head == "Gather":
        return lambda x, *given: f"{x}.{_call('gather')(*given)}", [*operands, *fields]
    if head == "Fill" and isinstance(fields[0], DeferredCall) and fields[0]._function is number:
        return str, fields[:1]
    if head == "Cast" and fields[1] is True and _is_attribute(fields[0], "compute"):
        return _call("widened"), operands
    if head == "Cast":
        head, fields = "carried_as" if fields[1] else "cast", fields[:1]
    if len(operands) == 1:
        return lambda x, *given: f"{x}.{_call(head.lower())(*given)}", [*operands, *fields]
    return _call(head.lower()), [*operands, *fields]


def _composite(operands: list[Term], definition: Definition, axes: Any, numbers: Any) -> _Spelling:
    values = numbers._arguments if isinstance(numbers, DeferredCall) else numbers
    named = dict(zip(definition.defaults, values, strict=True))
    count, positional = len(named), [*operands, *[axes] * definition.has_axes]

    def spell(*given: str) -> str:
        first, last = given[: len(given) - count], given[len(given) - count :]
        keywords = (f"{name}={bare(text)}" for name, text in zip(named, last, strict=True))
        return _call(definition.name)(*first, *keywords)

    return spell, [*positional, *named.values()]


def _is_attribute(x: object, name: str) -> bool:
    return isinstance(x, DeferredCall) and x._function is getattr and x._arguments[1] == name


_SCALARS = (
    "Store",
    "Load",
    "Lookup",
    "Immediate",
    "Position",
    "Select",
    "RowReduce",
    "GroupReduce",
    "RowScan",
)


def _call(name: str) -> Callable[..., str]:
    return lambda *arguments: f"{name}({', '.join(map(bare, arguments))})"


def bare(text: str) -> str:
    """Without the brackets around a whole infix expression. Those of a tuple stay."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if (depth == 0 and position < len(text) - 1) or (depth, character) == (1, ","):
            return text
    return text[1:-1] if text.startswith("(") and len(text) > 2 else text
