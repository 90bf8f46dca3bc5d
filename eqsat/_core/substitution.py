"""Graphs, kernels and plans with other values in the place of their open dimensions."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from eqsat._core.index import sizes
from eqsat._core.index.expressions import Atom, Clamp, Index, Quotient, Variable, variable, weighted
from eqsat._core.index.sizes import Dimension, Size
from eqsat._core.ir import builder, ops, strides
from eqsat._core.ir.dtypes import Number
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import OpenRange, positions
from eqsat._core.ir.reductions import Reduction
from eqsat._core.plan import kernel
from eqsat._core.support.dag import postorder

_T = TypeVar("_T")

_DEEP = Node | kernel.Scalar
_WITHOUT_SIZES = ops.Constant | ops.Composite | ops.Rowwise | ops.Opaque | Number | Reduction | type


class Substitution:
    """A function of any of those, or of their parts. What is shared stays shared.

    A dimension's value is an integer or another size. Indices are simplified again.
    The ops that only write-back has are left as they are.
    """

    def __init__(self, value_of: Callable[[Dimension], int]) -> None:
        self._value_of = value_of
        self._made: dict[int, tuple[object, Any]] = {}  # The original keeps its `id` taken.

    @staticmethod
    def of(values: Mapping[Dimension, int]) -> "Substitution":
        """A dimension that has no value stays."""
        return Substitution(lambda each: values.get(each, each.size))

    def __call__(self, x: _T) -> _T:
        if type(x) is int or x is None:
            return x
        if id(x) not in self._made:
            is_deep = isinstance(x, _DEEP)
            parts: Any = postorder([x], self._new_operands) if is_deep else [x]
            for part in parts:
                self._made[id(part)] = part, self._rebuilt(part)
        made: _T = self._made[id(x)][1]
        return made

    def _new_operands(self, x: Any) -> list[Any]:
        return [operand for operand in x.operands if id(operand) not in self._made]

    def _rebuilt(self, x: Any) -> Any:
        if isinstance(x, Size):
            return sizes.evaluated(x, self._value_of)
        if isinstance(x, Index):
            return weighted([(self._atom(a), self(k)) for a, k in x.terms], self(x.offset))
        if isinstance(x, Node):
            return self._node(x)
        if isinstance(x, kernel.Scalar):
            return self._scalar(x)
        if isinstance(x, kernel.Store):
            return self._store(x)
        if isinstance(x, OpenRange):
            return positions(*self((x.start, x.count, x.step)))
        if isinstance(x, dict):
            return {self(key): self(value) for key, value in x.items()}
        if isinstance(x, tuple | list):
            return getattr(x, "_make", type(x))(list(map(self, x)))
        if dataclasses.is_dataclass(x) and not isinstance(x, _WITHOUT_SIZES):
            old = [getattr(x, field.name) for field in dataclasses.fields(x)]
            return x if (new := list(map(self, old))) == old else type(x)(*new)
        return x

    def _atom(self, atom: Atom) -> Index:
        if isinstance(atom, Variable):
            return variable(atom.name, self(atom.size))
        if isinstance(atom, Clamp):
            return self(atom.of).clamp(*self(atom.bounds))
        of, by = self(atom.of), self(atom.by)
        return of // by if isinstance(atom, Quotient) else of % by

    def _store(self, x: kernel.Store) -> kernel.Store:
        """A layout gives its kernel's domain, so it keeps a variable that no longer matters."""
        layout = self(x.layout)
        for name, size in self(x.layout.sizes).items():
            if size != 1 and name not in layout.sizes:
                layout = Index(
                    (*layout.terms, (Quotient(variable(name, size), size), 1)), layout.offset
                )
        return kernel.Store(self(x.buffer), layout, self(x.value), self(x.sharing))

    def _node(self, x: Node) -> Node:
        op, operands, result = self(x.op), tuple(map(self, x.operands)), self(x.type)
        if (op, operands, result) == (x.op, x.operands, x.type):
            return x
        if isinstance(op, ops.Sizes):
            return builder.sizes(op.values, result.shape, result.dtype)
        if operands and result.size == 0:
            return builder.fill(0, result.dtype, result.shape)
        if isinstance(op, ops.Strided):
            op = strides.strided(op.start, op.runs, op.shape)
        return builder.node(op, *operands)

    def _scalar(self, x: kernel.Scalar) -> kernel.Scalar:
        operands = list(map(self, x.operands))
        match x:
            case kernel.Position():
                return kernel.Position(self(x.index))
            case kernel.Load():
                return kernel.Load(self(x.buffer), self(x.index))
            case kernel.Lookup():
                return kernel.Lookup(self(x.buffer), self(x.table), *operands)
            case kernel.Select():
                return kernel.Select(self(x.index), *operands)
            case kernel.RowReduce():
                return kernel.RowReduce(x.kind, self(x.columns), *operands)
            case kernel.GroupReduce():
                return kernel.GroupReduce(x.kind, x.group, self(x.columns), *operands)
            case kernel.RowScan():
                columns = self(x.columns)
                return operands[0] if columns == 1 else kernel.RowScan(x.kind, columns, *operands)
        return kernel.with_operands(x, *operands)


def dimensions_of(x: object) -> list[Dimension]:
    """Those that it mentions."""
    found: dict[Dimension, None] = {}

    def noted(each: Dimension) -> int:
        found[each] = None
        return each.size

    Substitution(noted)(x)
    return sorted(found, key=lambda each: each.key)
