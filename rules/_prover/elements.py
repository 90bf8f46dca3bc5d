"""What each element of a tensor is, and each scalar of a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.reductions import SUM, Reduction
from eqsat.rules._prover.arrays import read_by, size_of
from eqsat.rules._prover.elimination import is_before
from eqsat.rules._prover.integers import Int, inside, normal, ravel, unravel, within
from eqsat.rules._prover.paths import Seam, Unsupported, assume, chosen, current, demand
from eqsat.rules._prover.stand_ins import AnyNumber
from eqsat.rules._prover.values import AnyFunction, Call, Fold, Literal, OfRow, Read, Value

PRODUCT = "product"  # Within a matrix product, where it need not round as `mul` does.
_PICKS = object()


@dataclass(eq=False)
class Symbolic:
    """A node of a graph whose sizes may be unknown. The op of a variable is its name."""

    op: Any
    operands: Sequence[Symbolic]
    type: TensorType


class Elements:
    """`same` tells whether two values provably are equal."""

    def __init__(self, same: Callable[[Value, Value], bool]) -> None:
        self._same = same

    def at_flat(self, x: Symbolic, flat: int) -> Value:
        if isinstance(x.op, ops.Reshape):
            return self.at_flat(x.operands[0], flat)
        return self.at(x, unravel(flat, x.type.shape))

    def at(self, x: Symbolic, at: Sequence[int]) -> Value:
        """The position lies within the tensor."""
        dtype, shape = x.type.dtype, x.type.shape
        match x.op:
            case str(name):
                return Read(dtype, name, at, ravel(at, shape))
            case ops.Fill(number):
                return literal(number)
            case ops.Iota():
                return Literal(dtype, ravel(at, shape))
            case ops.Constant(values):
                return Literal(dtype, values[tuple(at)].item())
            case ops.Map() | ops.Cast() | AnyFunction():
                return applied(x.op, dtype, [self.at(operand, at) for operand in x.operands])
            case ops.Reshape():
                return self.at_flat(x.operands[0], ravel(at, shape))
            case ops.Strided():
                flat = read_by(x.op, ravel(at, shape))
                assume(inside(flat, x.operands[0].type.size))  # As the corners are.
                return self.at_flat(x.operands[0], flat)
            case ops.Concat(axis):
                first, second = x.operands
                if at[axis] < (size := first.type.shape[axis]):
                    return self.at(first, at)
                return self.at(second, _with(at, [axis], [at[axis] - size]))
            case ops.Sizes(values):
                wide = Literal(DType.I64, values[ravel(at, shape)])
                return wide if chosen(dtype) is DType.I64 else Call(dtype, "cast", [wide])
            case ops.Convolution():
                return self._convolved(x, at)
            case ops.MatMul():
                return self._product(x, at)
            case ops.Reduce() | ops.Scan() | ops.Sort() | ops.Rowwise():
                return self._of_row(x, at)
        return self.at(x.operands[0], self._source(x, at))

    def _source(self, x: Symbolic, at: Sequence[int]) -> Sequence[int]:
        shape = x.operands[0].type.shape
        match x.op:
            case ops.Transpose(perm):
                return [at[perm.index(axis)] for axis in range(len(perm))]
            case ops.Roll(axis, shift):
                return _with(at, [axis], [(at[axis] + shift) % shape[axis]])
            case ops.Broadcast(wide):
                return _thinned(at, shape, wide)
            case ops.Slice(ranges):
                source = [r.start + i * r.step for i, r in zip(at, ranges, strict=True)]
                for i, size in zip(source, shape, strict=True):
                    assume(inside(i, size))  # As both ends are.
                return source
            case ops.Gather(axis):
                stop = axis + len(x.operands[1].type.shape)
                picked = self.picked(self.at(x.operands[1], at[axis:stop]), shape[axis])
                return [*at[:axis], picked, *at[stop:]]
            case ops.GatherAlong(axis):
                return _with(at, [axis], [self.picked(self.at(x.operands[1], at), shape[axis])])
        raise Unsupported(f"the prover has no model of {type(x.op).__name__.lower()}")

    def picked(self, position: Value, size: int) -> int:
        """Where a gather reads: some place on the axis, which the position and the size decide."""
        if isinstance(position, Literal) and type(i := position.value) in (int, Int):
            at: int = i + size * (i < 0)
            return 0 if at < 0 else size - 1 if at >= size else at
        if current().running:
            raise Seam(None)
        earlier = current().notes.get(_PICKS, ())
        for other, length, place in earlier:
            if self._same(position, other) and size == length:
                return normal(place)
        current().notes[_PICKS] = (*earlier, (position, size, place := within(size)))
        return place

    def _product(self, x: Symbolic, at: Sequence[int]) -> Value:
        (a, b), op, (*stack, i, j) = x.operands, x.op, at

        def factor(y: Symbolic, row: int, column: int, is_transposed: bool) -> Value:
            own = _thinned(stack, y.type.shape[:-2], x.type.shape[:-2])
            return self.at(y, [*own, *((column, row) if is_transposed else (row, column))])

        def term(k: Sequence[int]) -> Value:
            factors = factor(a, i, k[0], op.transpose_a), factor(b, k[0], j, op.transpose_b)
            return Call(x.type.dtype, PRODUCT, factors)

        return Fold(x.type.dtype, SUM, [op.sides(a.type.shape, b.type.shape)[1]], term)

    def _convolved(self, x: Symbolic, at: Sequence[int]) -> Value:
        (image, w, bias), op, dtype, (n, m, *stop) = x.operands, x.op, x.type.dtype, at
        places, taps = image.type.shape[2:], w.type.shape[2:]
        read, made = (y.type.shape[1] // op.groups for y in (image, x))
        (group, own), position = unravel(m, [op.groups, made]), ravel(stop, op.positions)

        def term(k: Sequence[int]) -> Value:
            channel = ravel([group, k[0]], [op.groups, read])
            place, tap = (
                unravel(op.window.below(role, math.prod(shape), position, k[1]), shape)
                for role, shape in (("place", places), ("tap", taps))
            )
            weight = self.at(w, [*((channel, own) if op.is_transposed else (m, k[0])), *tap])
            return Call(dtype, PRODUCT, [self.at(image, [n, channel, *place]), weight])

        count = op.window.below("count", math.prod(taps) + 1, position)
        return Call(dtype, "add", [Fold(dtype, SUM, [read, count], term), self.at(bias, [m])])

    def _of_row(self, x: Symbolic, at: Sequence[int]) -> Value:
        (source,), dtype = x.operands, x.type.dtype
        shape, last = source.type.shape, [len(at) - 1]

        def along(axes: Sequence[int]) -> Callable[[Sequence[int]], Value]:
            return lambda k: self.at(source, _with(at, axes, k))

        match x.op:
            case ops.Reduce(kind, axes):
                return reduced(kind, dtype, [shape[axis] for axis in axes], along(axes))
            case ops.Scan(kind, axis):
                return OfRow(dtype, ("scan", kind), [at[axis] + 1], along([axis]))
            case ops.Sort(_, descending, finds_position):
                order = OfRow(DType.I64, ("sort", descending), shape[-1:], along(last), at[-1])
                return order if finds_position else along(last)([self.picked(order, shape[-1])])
            case ops.Rowwise(width=None):
                return Call(dtype, x.op, [self.at(source, at)])
        return OfRow(dtype, x.op, shape[-1:], along(last), at[-1])

    def loaded(self, x: Symbolic, flat: int) -> Value:
        demand(inside(flat, x.type.size), "an access may leave its tensor")
        return self.at_flat(x, flat)

    def scalar(self, x: Scalar, r: int, c: int) -> Value:
        spelled: tuple[Any, ...] = x.head, *x.attributes, *x.operands
        match spelled:
            case "Immediate", number:
                return literal(number)
            case "Position", index:
                return Literal(DType.I64, index.at(r, c))
            case "Load", index, tensor:
                return self.loaded(tensor, index.at(r, c))
            case "Lookup", table, tensor, position:
                picked = self.picked(self.scalar(position, r, c), table.size)
                return self.loaded(tensor, table.start.at(r, c) + picked * table.stride)
            case "Select", side, first, second:
                both = self.scalar(first, r, c), self.scalar(second, r, c)  # Neither has a mask.
                return both[side.at(r, c) != 0]
            case "RowReduce", kind, columns, row:
                dtype = kind.result_dtype(self.scalar(row, r, within(columns)).dtype)
                return reduced(kind, dtype, [columns], lambda k: self.scalar(row, r, k[0]))
            case "Apply1" | "Apply2" | "Apply3", op, *scalars:
                operands = [self.scalar(operand, r, c) for operand in scalars]
                if isinstance(op, ops.Cast):
                    return applied(op, op.dtype, operands)
                function = op if isinstance(op, AnyFunction) else op.function
                dtype = DType.BOOL if function.is_predicate else operands[-1].dtype
                return applied(op, dtype, operands)
        raise Unsupported(f"the prover has no model of {x.head}")


class FlatElements(Elements):
    """Keeps a position flat where it can. It never takes a strided view to stay in its operand."""

    _FLAT = str, ops.Reshape, ops.Strided, ops.Concat, ops.Gather, ops.Constant, ops.Fill

    def at(self, x: Symbolic, at: Sequence[int]) -> Value:
        if isinstance(x.op, self._FLAT):
            return self.at_flat(x, ravel(at, x.type.shape))
        return super().at(x, at)

    def at_flat(self, x: Symbolic, flat: int) -> Value:
        match x.op:
            case str(name):
                return Read(x.type.dtype, name, [flat], flat)
            case ops.Fill(number):
                return literal(number)
            case ops.Constant(values):
                return Literal(x.type.dtype, values.item(flat))
            case ops.Strided():
                return self.at_flat(x.operands[0], read_by(x.op, flat))
            case ops.Concat(axis):
                first, second = x.operands
                n, m = (math.prod(y.type.shape[axis:]) for y in x.operands)
                row, column = divmod(flat, n + m)
                if is_before(column, n):
                    return self.at_flat(first, row * n + column)
                return self.at_flat(second, row * m + column - n)
            case ops.Gather(axis):
                table, positions = x.operands
                shape, count = table.type.shape, size_of(positions.type.shape)
                outer, size, inner = (
                    math.prod(shape[:axis]),
                    shape[axis],
                    math.prod(shape[axis + 1 :]),
                )
                i, j, k = unravel(flat, [outer, count, inner])
                picked = self.picked(self.at_flat(positions, j), size)
                return self.at_flat(table, (i * size + picked) * inner + k)
        return super().at_flat(x, flat)


@dataclass(eq=False)
class Scalar:
    head: str
    attributes: Sequence[Any]
    operands: Sequence[Any]


def literal(number: Any) -> Literal:
    if type(number) is AnyNumber:
        return Literal(number.element, number.settled)
    return Literal(number.dtype, number.value)


def applied(op: Any, dtype: Any, operands: Sequence[Value]) -> Value:
    if isinstance(op, ops.Cast):
        return Call(dtype, "cast", operands, op.implicit)
    return Call(dtype, op.name if isinstance(op, ops.Map) else op, operands)


def reduced(
    kind: Reduction, dtype: Any, extents: Sequence[int], body: Callable[[Sequence[int]], Value]
) -> Value:
    return (OfRow if kind.finds_position else Fold)(dtype, kind, extents, body)


def _with(at: Sequence[int], axes: Sequence[int], values: Sequence[int]) -> list[int]:
    changed = dict(zip(axes, values, strict=True))
    return [changed.get(axis, i) for axis, i in enumerate(at)]


def _thinned(at: Sequence[int], shape: Shape, wide: Shape) -> list[int]:
    return [i if old == new else 0 for i, old, new in zip(at, shape, wide, strict=True)]
