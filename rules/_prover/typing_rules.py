"""The type of each op's result. What it needs is assumed on a left side, and proved on a right."""

import math
from collections.abc import Collection, Sequence
from typing import Any, cast

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.functions import FLOATS, NUMBERS
from eqsat._core.ir.ranges import count_of, last_of
from eqsat.rules._prover.arrays import AnyArray, size_of, sizes_in
from eqsat.rules._prover.elements import literal
from eqsat.rules._prover.integers import assume_equal, eq, ge, inside, unknown
from eqsat.rules._prover.paths import (
    Formula,
    OneOf,
    Unsupported,
    all_of,
    ask,
    assume,
    chosen,
    current,
    demand,
    implies,
    options_of,
    same_choice,
    unify,
)
from eqsat.rules._prover.values import AnyFunction


class Proving:
    def holds(self, formula: Formula) -> None:
        demand(formula, "the right side may be ill-typed")

    def equal(self, a: int, b: int) -> None:
        self.holds(eq(a, b))

    def multiple(self, size: int, of: int) -> None:
        self.equal(size % of, 0)

    def same_shape(self, a: Shape, b: Shape) -> None:
        if a is b:
            return
        self.holds(len(a) == len(b))
        for pair in zip(a, b, strict=True):
            self.equal(*pair)

    def same_dtype(self, a: Any, b: Any) -> None:
        self.holds(same_choice(a, b))

    def among(self, dtype: Any, allowed: Collection[DType]) -> None:
        self.holds(all(x in allowed for x in options_of(dtype)) or chosen(dtype) in allowed)

    def accepts(self, function: AnyFunction, dtype: Any) -> None:
        self.holds(any(same_choice(dtype, x) for x in current().notes.get(function, ())))


class Assuming(Proving):
    def holds(self, formula: Formula) -> None:
        assume(formula)

    def equal(self, a: int, b: int) -> None:
        assume_equal(a, b)

    def multiple(self, size: int, of: int) -> None:
        assume_equal(size, of * unknown(1))

    def same_dtype(self, a: Any, b: Any) -> None:
        unify(a, b)

    def among(self, dtype: Any, allowed: Collection[DType]) -> None:
        unify(dtype, OneOf(list(allowed)))

    def accepts(self, function: AnyFunction, dtype: Any) -> None:
        current().notes[function] = (*current().notes.get(function, ()), dtype)


def result_type(op: Any, operands: Sequence[TensorType], need: Proving) -> TensorType:
    match op:
        case ops.Fill(number, shape):
            need.holds(all_of(*(ge(size, 0) for size in sizes_in(shape))))
            return TensorType(literal(number).dtype, shape)
        case ops.Constant(values) if type(cast(object, values)) is AnyArray:
            return TensorType(cast(DType, OneOf([DType.I64, DType.I32])), values.shape)
        case ops.Iota() | ops.Constant() | ops.Sizes():
            return op.infer()
        case ops.Map() | AnyFunction():
            return _of_function(op, operands, need)
        case ops.Cast(dtype):
            return TensorType(dtype, operands[0].shape)
        case ops.MatMul():
            return _of_product(op, operands[0], operands[1], need)
        case ops.Convolution():
            return _of_convolution(op, operands, need)
    dtype = operands[0].dtype
    match op:
        case ops.Reduce(kind) | ops.Scan(kind):
            need.among(dtype, kind.accepts)
            need.holds(isinstance(op, ops.Reduce) or not kind.finds_position)
            dtype = kind.result_dtype(dtype)
        case ops.Sort(finds_position=True):
            dtype = DType.I64
        case ops.Concat():
            need.same_dtype(dtype, operands[1].dtype)
        case ops.Gather() | ops.GatherAlong():
            need.among(operands[1].dtype, (DType.I32, DType.I64))
    return TensorType(dtype, _shape(op, operands[0].shape, operands[-1].shape, need))


def _of_function(op: Any, operands: Sequence[TensorType], need: Proving) -> TensorType:
    last, function = operands[-1], op if isinstance(op, AnyFunction) else op.function
    need.holds(function.arity == len(operands))
    for position, x in enumerate(operands[:-1]):
        need.same_shape(x.shape, last.shape)
        is_condition = position == 0 and op == ops.Map("where")
        need.same_dtype(x.dtype, DType.BOOL if is_condition else last.dtype)
    if isinstance(op, AnyFunction):
        need.accepts(op, last.dtype)
    else:
        need.among(last.dtype, op.function.accepts)
    return TensorType(DType.BOOL if function.is_predicate else last.dtype, last.shape)


def _of_product(op: ops.MatMul, a: TensorType, b: TensorType, need: Proving) -> TensorType:
    need.holds(len(a.shape) == len(b.shape) >= 2)
    need.same_dtype(a.dtype, b.dtype)
    need.among(a.dtype, NUMBERS)
    m, k, n = op.sides(a.shape, b.shape)
    need.equal(k, b.shape[-2 + op.transpose_b])
    stack = []
    for p, q in zip(a.shape[:-2], b.shape[:-2], strict=True):
        need.holds(p == q or p == 1 or q == 1)
        stack.append(p if p == q or q == 1 else q)
    return TensorType(ask(a.dtype, "compute") if op.widens else a.dtype, (*stack, m, n))


def _of_convolution(
    op: ops.Convolution, operands: Sequence[TensorType], need: Proving
) -> TensorType:
    x, w, bias = operands
    need.holds(len(x.shape) == len(w.shape) == len(op.positions) + 2)
    need.among(x.dtype, FLOATS)
    need.same_dtype(x.dtype, w.dtype)
    need.same_dtype(x.dtype, bias.dtype)
    need.multiple(w.shape[0], op.groups)
    read, made = (w.shape[1] * op.groups, w.shape[0])[:: -1 if op.is_transposed else 1]
    need.same_shape((x.shape[1], *bias.shape), (read, made))
    return TensorType(x.dtype, (x.shape[0], made, *op.positions))


def stays_inside(view: ops.Strided, size: int) -> Formula:
    corners = [view.start]
    for count, stride in view.runs:
        corners += [corner + (count - 1) * stride for corner in corners]
    return all_of(*(inside(corner, size) for corner in corners))


def _shape(op: Any, x: Shape, y: Shape, need: Proving) -> Shape:
    match op:
        case ops.Reshape(shape):
            need.holds(all_of(*(ge(size, 0) for size in sizes_in(shape))))
            need.equal(size_of(shape), size_of(x))
            return shape
        case ops.Strided(_, runs, shape):
            need.equal(size_of(shape), math.prod(count for count, _ in runs))
            for count, _ in runs:
                need.holds(ge(count, 2))
            if not current().arithmetic:  # Else `claims.py` sees to it.
                need.holds(stays_inside(op, size_of(x)))
            return shape
    axes = range(len(x))
    need.holds(getattr(op, "axis", None) in (None, *axes))
    match op:
        case ops.Transpose(perm):
            need.holds(sorted(perm) == list(axes))
            return tuple(x[axis] for axis in perm)
        case ops.Broadcast(shape):
            need.holds(len(shape) == len(x))
            for old, new in zip(x, shape, strict=True):
                need.holds(all_of(ge(new, 0), old == new or old == 1))
            return shape
        case ops.Slice(ranges):
            need.holds(len(ranges) == len(x))
            for taken, size in zip(ranges, x, strict=True):
                for end in taken.start, last_of(taken):
                    need.holds(implies(ge(count_of(taken), 1), inside(end, size)))
            return tuple(map(count_of, ranges))
        case ops.Concat(axis) | ops.GatherAlong(axis):
            need.holds(len(x) == len(y))
            need.same_shape(ops.resized(x, axis, 0), ops.resized(y, axis, 0))
            return ops.resized(x, axis, x[axis] + y[axis]) if isinstance(op, ops.Concat) else y
        case ops.Gather(axis):
            return (*x[:axis], *y, *x[axis + 1 :])
        case ops.Reduce(_, reduced):
            need.holds(list(reduced) == [axis for axis in axes if axis in reduced])
            return tuple(1 if axis in reduced else x[axis] for axis in axes)
        case ops.Sort(count):
            need.holds(bool(x) and inside(count, x[-1] + 1))
            return (*x[:-1], count)
        case ops.Rowwise(width=int(width)):
            need.holds(bool(x))
            return (*x[:-1], width)
        case ops.Roll() | ops.Scan() | ops.Rowwise():
            return x
    raise Unsupported(f"the prover has no model of {type(op).__name__.lower()}")
