"""A user's elementwise op: a function on terms, which is run once and then serves as a template."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_type_hints

from eqsat._core.egraph.rule import Equation, equal
from eqsat._core.egraph.symbols import DeferredCall, DoesNotApply, Symbol, Unknown
from eqsat._core.egraph.terms import Tensor, Term, composite
from eqsat._core.ir import builder, ops
from eqsat._core.ir.definitions import DEFINITIONS, Definition
from eqsat._core.ir.dtypes import DType, TensorType
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.graph import Node
from eqsat._core.support.dag import postorder
from eqsat._core.support.errors import EqsatError, ShapeError, described

_SAMPLE_DTYPES = (DType.F32, DType.F16, DType.F64, DType.I64, DType.I32, DType.BOOL)


class UserOp(Definition):
    """16-bit floats are computed in float32, unless the function casts: it then says each type."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        name, hints = function.__name__, get_type_hints(function)
        parameters = inspect.signature(function).parameters.values()
        _require_new(name)
        for each in parameters:
            _require_parameter(name, each, hints.get(each.name))
        operands = [each.name for each in parameters if hints[each.name] is Tensor]
        if len(operands) not in (arities := ops.Composite.ARITIES):
            raise EqsatError(f"the op {name} must take from 1 to {max(arities)} tensors")
        defaults = {
            each.name: None if each.default is each.empty else each.default
            for each in parameters
            if hints[each.name] is float
        }
        super().__init__(name, function, defaults, len(operands))
        self.operand_names, self.has_axes = operands, False
        self._operands = [Tensor(None, _name=each) for each in operands]
        self._attributes = [Unknown(each, float) for each in defaults]
        given = zip([*operands, *defaults], [*self._operands, *self._attributes], strict=True)
        if not isinstance(result := function(**dict(given)), Tensor):
            raise EqsatError(f"the op {name} must return a tensor")
        self._terms: list[Term] = postorder([result], lambda term: term._operands)
        self._require_elementwise()
        self.sample_dtypes = list(
            filter(self._takes, itertools.product(_SAMPLE_DTYPES, repeat=self.arity))
        )
        if not self.sample_dtypes:
            raise EqsatError(f"the op {name} is ill-typed for operands of any type")

    def decomposed(self, op: ops.Composite, *operands: Node) -> Node:
        if len({x.shape for x in operands}) > 1:
            given = " and ".join(str(x.type) for x in operands)
            raise ShapeError(f"in a rule, {self} needs operands of one shape, got {given}")
        plain = self._built(op, *operands)
        casts = any(term._head == "Cast" for term in self._terms)
        if casts or not any(x.dtype.is_half for x in operands):
            return plain
        return builder.carried_as(self._built(op, *map(builder.widened, operands)), plain.dtype)

    @property
    def source(self) -> tuple[Path, int, str]:
        """The same for two runs of one definition."""
        code = self.function.__code__
        return Path(code.co_filename).resolve(), code.co_firstlineno, self.name

    @property
    def equation(self) -> Equation:
        """As the user stated it."""
        attributes = dict(zip(self.defaults, self._attributes, strict=True))
        return equal(composite(self, self._operands, attributes), self._terms[-1])

    def _takes(self, dtypes: tuple[DType, ...]) -> bool:
        op = ops.Composite(self, (), tuple(x or 1.0 for x in self.defaults.values()))
        try:
            return bool(op.infer(*(TensorType(dtype, (2,)) for dtype in dtypes)))
        except ShapeError:
            return False

    def _built(self, op: ops.Composite, *operands: Node) -> Node:
        nodes: dict[Term, Node] = dict(zip(self._operands, operands, strict=True))
        known: dict[Any, Any] = dict(zip(self._attributes, op.numbers, strict=True))

        def value(x: Any) -> Any:
            if isinstance(x, DeferredCall) and x not in known:
                known[x] = x._function(*map(value, x._arguments))
                if known[x] is None:
                    raise DoesNotApply
            return known[x] if isinstance(x, Symbol) else x

        known |= {x._type: nodes[x].type for x in self._operands}
        try:
            for term in self._terms:
                if term not in nodes:
                    inner, given = value(term._attributes[0]), [nodes[x] for x in term._operands]
                    if isinstance(inner, ops.Composite):
                        nodes[term] = inner.definition.decomposed(inner, *given)
                    else:
                        nodes[term] = builder.node(inner, *given)
                    known[term._type] = nodes[term].type  # type: ignore[attr-defined]
        except Exception as error:  # The user's own Python may have run.
            why = "a number does not fit" if isinstance(error, DoesNotApply) else described(error)
            types = " and ".join(str(x.type) for x in operands)
            raise ShapeError(f"{op} is not defined on {types}: {why}") from None
        return nodes[self._terms[-1]]

    def _require_elementwise(self) -> None:
        for x in self._operands:
            if x not in self._terms:
                raise EqsatError(f"the op {self} does not use its operand {x._name}")
        for term in self._terms:
            if fault := _fault_of(term):
                raise EqsatError(f"the op {self} is not elementwise: {fault}")


def _fault_of(term: Term) -> str | None:
    if term._head is None:
        return None
    kind, op = term._head.rstrip("1234"), term._attributes[0]
    fields: Any = op._arguments if isinstance(op, DeferredCall) else tuple(vars(op).values())
    if kind not in ("Map", "Cast", "Fill", "Composite"):
        return f"it uses {kind.lower()}"
    if kind == "Composite" and fields[0].has_axes:
        return f"it uses {fields[0]}"
    used = postorder(_symbols(fields[:1] if kind == "Fill" else fields), _inputs_of)
    reads_sizes = any(_attribute_in(symbol) in ("shape", "size") for symbol in used)
    return "it uses a shape" if reads_sizes else None


def _symbols(among: Any) -> Iterator[Symbol]:
    return (x for x in among if isinstance(x, Symbol))


def _inputs_of(symbol: Symbol) -> Iterator[Symbol]:
    """An element type does not depend on the shapes that its symbol is made from."""
    is_leaf = not isinstance(symbol, DeferredCall) or _attribute_in(symbol) == "dtype"
    return _symbols(() if is_leaf else symbol._arguments)


def _attribute_in(symbol: Symbol) -> object:
    is_attribute = isinstance(symbol, DeferredCall) and symbol._function is getattr
    return symbol._arguments[1] if is_attribute else None


def _require_new(name: str) -> None:
    for known in (*FUNCTIONS, *DEFINITIONS):
        if name.lower().replace("_", "") == known.replace("_", ""):
            raise EqsatError(f"the name {name} is taken by eqsat's own {known}; choose another")


def _require_parameter(op: str, parameter: inspect.Parameter, kind: object) -> None:
    what, has_default = f"{parameter.name} of the op {op}", parameter.default is not parameter.empty
    is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    if kind not in (Tensor, float) or not is_named:
        raise EqsatError(f"the parameter {what} must be a named Tensor, or a float")
    if has_default and not (kind is float and isinstance(parameter.default, int | float)):
        raise EqsatError(f"the parameter {what} cannot have the default {parameter.default!r}")
