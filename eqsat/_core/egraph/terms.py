"""The terms that rules are written in: tensors, the scalars inside kernels, and properties."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

from eqsat._core.egraph.symbols import DeferredCall, Symbol, Unknown, as_tuple, lifted
from eqsat._core.index.access import Access, Table
from eqsat._core.index.expressions import Index
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import Size, if_positive
from eqsat._core.ir import builder, ops
from eqsat._core.ir.definitions import DEFINITIONS, Definition, as_attribute
from eqsat._core.ir.dtypes import DType, Number, Shape, TensorType
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.reductions import REDUCTIONS, Reduction
from eqsat._core.plan.kernel import UNSHARED, Sharing


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A constructor applied to attributes and terms or, with no head, a variable."""

    _head: str | None
    _attributes: tuple[Any, ...] = ()
    _operands: tuple[Term, ...] = ()
    _name: str = ""

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a tensor; use when= for a guard")


class ScalarTerm(Term):
    """A value inside a kernel."""


class Tensor(Term):
    """A tensor in a rule. The arithmetic operators are elementwise, and never broadcast."""

    @functools.cached_property
    def _type(self) -> TensorType:
        if self._head is None:
            return cast(TensorType, Unknown(f"{self._name}.type", TensorType))
        if self._head == "Both":
            return cast(Tensor, self._operands[0])._type
        if self._head == "Store":
            return cast(TensorType, self._attributes[1])
        types = (cast(Tensor, operand)._type for operand in self._operands)
        return cast(TensorType, DeferredCall(inferred, self._attributes[0], *types))

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def size(self) -> int:
        return self._type.size

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    def reshape(self, shape: Shape) -> Tensor:
        return op_term(ops.Reshape, [shape], self)

    def transpose(self, perm: ops.Perm) -> Tensor:
        return op_term(ops.Transpose, [_from_the_front(perm, self, _perm)], self)

    def broadcast(self, shape: Shape) -> Tensor:
        """Repeats axes of size 1. The rank stays."""
        return op_term(ops.Broadcast, [shape], self)

    def slice(self, ranges: ops.Ranges) -> Tensor:
        """Takes the positions of one `range` on each axis."""
        return op_term(ops.Slice, [ranges], self)

    def gather(self, positions: Tensor, axis: int) -> Tensor:
        """Picks along an axis, as `np.take` does. The shape of `positions` replaces that axis."""
        return op_term(ops.Gather, [_from_the_front(axis, self, builder.axis_of)], self, positions)

    def reduce(self, kind: Reduction | str, axes: ops.Axes) -> Tensor:
        """The reduced axes stay, at size 1."""
        named = {reduction.name: reduction for reduction in REDUCTIONS}
        if isinstance(kind, str) and kind not in named:
            raise TypeError(f"no reduction is named {kind!r}; choose from {', '.join(named)}")
        reduction = named[kind] if isinstance(kind, str) else kind
        return op_term(ops.Reduce, [reduction, _from_the_front(axes, self, builder.axes_of)], self)

    def cast(self, dtype: DType) -> Tensor:
        return op_term(ops.Cast, [dtype, False], self)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __add__(self, other: TensorLike) -> Tensor:
        return apply("add", self, like(self, other))

    def __sub__(self, other: TensorLike) -> Tensor:
        return apply("sub", self, like(self, other))

    def __mul__(self, other: TensorLike) -> Tensor:
        return apply("mul", self, like(self, other))

    def __truediv__(self, other: TensorLike) -> Tensor:
        return apply("div", self, like(self, other))

    def __radd__(self, other: TensorLike) -> Tensor:
        return like(self, other) + self

    def __rsub__(self, other: TensorLike) -> Tensor:
        return like(self, other) - self

    def __rmul__(self, other: TensorLike) -> Tensor:
        return like(self, other) * self

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return like(self, other) / self

    def __matmul__(self, other: Tensor) -> Tensor:
        return matmul(self, other, False, False, False)


class Property(Tensor):
    """Its operand, of which something is known. The head names a relation, not a constructor."""

    @functools.cached_property
    def _type(self) -> TensorType:
        return self.subject._type

    @property
    def subject(self) -> Tensor:
        return cast(Tensor, self._operands[0])


TensorLike: TypeAlias = Tensor | Number | float
Tensors: TypeAlias = tuple[Tensor, ...]  # As many as the rule's op takes.
_Term = TypeVar("_Term", Tensor, ScalarTerm)


def inferred(op: ops.Op, *operands: TensorType) -> TensorType | None:
    """No rule makes an op that reads no element, so kernels never meet one."""
    result = op.infer(*operands)
    may_be_empty = operands and result.is_open and not at_least(if_positive(result.size), 1)
    return None if may_be_empty or ops.reads_nothing(op, operands, result) else result


def head_of(op: type[ops.Op], arity: int) -> str:
    return op.__name__ + (str(arity) if len(op.ARITIES) > 1 else "")


def op_term(op: type[ops.Op], fields: Iterable[object], *operands: Tensor) -> Tensor:
    given = list(map(lifted, fields))
    if not all(isinstance(operand, Tensor) for operand in operands):
        raise TypeError(f"{op.__name__.lower()} takes tensors")
    if any(isinstance(field, Term) for field in given):
        raise TypeError(f"{op.__name__.lower()} takes an attribute here, and not a tensor")
    is_known = not any(isinstance(field, Symbol) for field in given)
    return Tensor(
        head_of(op, len(operands)),
        (op(*given) if is_known else DeferredCall(op, *given),),
        operands,
    )


def apply(op: ops.Op | str, /, *operands: _Term, **attributes: Any) -> _Term:
    """Applies the function or the composite op of that name, or an op that is a variable.

    Only a composite op has `attributes`, as in `apply("softmax", x, axes=-1)`.
    """
    if isinstance(op, str) and op in DEFINITIONS:
        return composite(DEFINITIONS[op], operands, attributes)  # type: ignore[return-value]
    if isinstance(op, str):
        if op not in FUNCTIONS:
            known = ", ".join([*FUNCTIONS, *DEFINITIONS])
            raise TypeError(f"no function is named {op!r}; choose from {known}")
        if attributes:
            raise TypeError(f"{op} has no attribute {min(attributes)!r}")
        if len(operands) != FUNCTIONS[op].arity:
            raise TypeError(f"{op} takes {FUNCTIONS[op].arity} operands, got {len(operands)}")
        op = ops.Map(op)
    if not all(isinstance(operand, Term) for operand in operands):
        raise TypeError("apply takes tensors; make one of a number with like(x, number)")
    if isinstance(operands[0], ScalarTerm):
        head = f"Apply{len(operands)}"
    else:
        kind = (
            op._kind if isinstance(op, Unknown) else type(op) if isinstance(op, ops.Op) else ops.Map
        )
        head = head_of(kind, len(operands))
    return (ScalarTerm if isinstance(operands[0], ScalarTerm) else Tensor)(head, (op,), operands)  # type: ignore[return-value]


def composite(
    definition: Definition, operands: Sequence[object], attributes: Mapping[str, Any]
) -> Tensor:
    """A float attribute that is left out has its default."""
    names = ["axes"] * definition.has_axes + list(definition.defaults)
    if unknown := attributes.keys() - names:
        known = f"; it has {', '.join(names)}" if names else ""
        raise TypeError(f"{definition} has no attribute {min(unknown)!r}{known}")
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not len(operands) == len(tensors) == definition.arity:
        wanted = f"{definition.arity} tensor{'s' * (definition.arity > 1)}"
        by_name = f", and {', '.join(names)} by name" if names else ""
        got = ", ".join("a tensor" if isinstance(x, Tensor) else "an attribute" for x in operands)
        raise TypeError(f"{definition} takes {wanted}{by_name}; got {got or 'nothing'}")
    given = {"axes": None, **definition.defaults, **attributes}
    if missing := [name for name in names if given[name] is None]:
        raise TypeError(f"{definition} needs a value for {missing[0]}, as in {missing[0]}=1")
    axes = _axes_attribute(given["axes"], tensors[0]) if definition.has_axes else ()
    numbers = [
        _float_attribute(f"{name} of {definition}", given[name], tensors)
        for name in definition.defaults
    ]
    return op_term(ops.Composite, [definition, axes, numbers], *tensors)


def _axes_attribute(axes: Any, x: Tensor) -> object:
    """Variables stay bare, so that a pattern can bind them."""
    if isinstance(axes, int) or (isinstance(axes, Unknown) and axes._kind is int):
        axes = (axes,)
    if not isinstance(axes, tuple | list | Symbol):
        raise TypeError("axes are an int, or a tuple of them")
    items = axes if isinstance(axes, tuple | list) else [axes]
    return (
        axes if any(isinstance(a, Unknown) for a in items) else DeferredCall(as_axes, x.shape, axes)
    )


def as_axes(shape: Shape, axes: int | Sequence[int]) -> ops.Axes | None:
    named = [axes] if isinstance(axes, int) else axes
    fits = all(-len(shape) <= axis < len(shape) for axis in named)
    return builder.axes_of(len(shape), named) if fits else None


def _float_attribute(what: str, value: object, operands: Sequence[Tensor]) -> object:
    if isinstance(value, Unknown) and value._kind is float:
        return value
    if not isinstance(value, int | float | Symbol):
        raise TypeError(f"{what} must be a float")
    return DeferredCall(as_attribute, value, *(x.dtype for x in operands))


def item_by_item(field: Any, value: Symbol) -> list[tuple[Any, Any]]:
    """A tuple in the pattern of a composite op is matched item by item, and may bind variables."""
    if not (isinstance(field, DeferredCall) and field._function is as_tuple):
        return [(field, value)]
    items = [(x, value[i]) for i, x in enumerate(field._arguments)]
    return [(len(items), DeferredCall(len, value)), *items]


def either_order(op: ops.Op | str) -> list[Callable[[Tensor, Tensor], Tensor]]:
    """A binary function, and the same with its operands swapped."""
    return [lambda x, y: apply(op, x, y), lambda x, y: apply(op, y, x)]


def concat(x: Tensor, y: Tensor, axis: int) -> Tensor:
    return op_term(ops.Concat, [_from_the_front(axis, x, builder.axis_of)], x, y)


def like(x: Tensor, value: TensorLike) -> Tensor:
    """`value` everywhere, in the shape and type of `x`."""
    if isinstance(value, Tensor):
        return value
    is_variable = isinstance(value, Unknown) and value._kind is Number
    return fill(
        cast(Number, value if is_variable else DeferredCall(number, value, x.dtype)), x.shape
    )


def number(value: Number | float, dtype: DType) -> Number | None:
    """A float type rounds a value. Any other must hold it."""
    if isinstance(value, Number) and value.dtype is dtype:
        return value
    if isinstance(plain := value.value if isinstance(value, Number) else value, Size):
        return None
    if dtype.is_float or (math.isfinite(plain) and dtype.extremes[0] <= plain <= dtype.extremes[1]):
        made = Number.of(float(plain) if dtype.is_float else plain, dtype)
        return made if dtype.is_float or made.value == plain else None
    return None


def fill(value: Number, shape: Shape) -> Tensor:
    return op_term(ops.Fill, [value, shape])


def iota(shape: Shape) -> Tensor:
    return op_term(ops.Iota, [shape])


def sizes(op: ops.Sizes) -> Tensor:
    return Tensor("Sizes", (op,))


def constant(data: ops.Constant) -> Tensor:
    return Tensor("Constant", (data,))


def roll(x: Tensor, axis: int, shift: int) -> Tensor:
    return op_term(ops.Roll, [axis, shift], x)


def scan(x: Tensor, kind: Reduction, axis: int) -> Tensor:
    return op_term(ops.Scan, [kind, axis], x)


def strided(x: Tensor, view: ops.Strided) -> Tensor:
    return Tensor("Strided", (view,), (x,))


def matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, widens: bool) -> Tensor:
    return op_term(ops.MatMul, [transpose_a, transpose_b, widens], a, b)


def carried_as(x: Tensor, dtype: DType) -> Tensor:
    return op_term(ops.Cast, [dtype, True], x)


def widened(x: Tensor) -> Tensor:
    return carried_as(x, x.dtype.compute)


def having(x: Tensor, relation: str, *attributes: object) -> Property:
    return Property(relation, attributes, (x,))


def store(value: ScalarTerm, layout: Access, like: Tensor, sharing: Sharing = UNSHARED) -> Tensor:
    """A tensor of the type of `like`, which keeps it apart from its reshapes."""
    return Tensor("Store", (layout, like._type, sharing), (value,))


def load(x: Tensor, access: Access) -> ScalarTerm:
    return ScalarTerm("Load", (access,), (x,))


def lookup(x: Tensor, table: Table, position: ScalarTerm) -> ScalarTerm:
    return ScalarTerm("Lookup", (table,), (x, position))


def immediate(value: Number) -> ScalarTerm:
    return ScalarTerm("Immediate", (value,))


def position(index: Index) -> ScalarTerm:
    return ScalarTerm("Position", (index,))


def select(side: Index, first: ScalarTerm, second: ScalarTerm) -> ScalarTerm:
    return ScalarTerm("Select", (side,), (first, second))


def row_reduce(kind: Reduction, columns: int, value: ScalarTerm) -> ScalarTerm:
    return ScalarTerm("RowReduce", (kind, columns), (value,))


def row_scan(kind: Reduction, columns: int, value: ScalarTerm) -> ScalarTerm:
    return ScalarTerm("RowScan", (kind, columns), (value,))


def group_reduce(kind: Reduction, group: int, columns: int, value: ScalarTerm) -> ScalarTerm:
    return ScalarTerm("GroupReduce", (kind, group, columns), (value,))


def both(x: Tensor, y: Tensor) -> Tensor:
    """On a right side: a new tensor, in two forms that are equal."""
    return Tensor("Both", (), (x, y))


def _from_the_front(axes: Any, x: Tensor, normalise: Any) -> Any:
    """Axes that a rule spells out may count from the end. None that are out of range match."""
    if isinstance(lifted(axes), Symbol):
        return axes

    @functools.wraps(normalise)
    def within(shape: Shape, axes: Any) -> Any:
        named = [axes] if isinstance(axes, int) else axes
        fits = all(-len(shape) <= axis < len(shape) for axis in named)
        return normalise(len(shape), axes) if fits else None

    return DeferredCall(within, x.shape, axes)


def _perm(rank: int, axes: ops.Perm) -> ops.Perm | None:
    return tuple(axis % rank for axis in axes) if len(axes) == rank else None
