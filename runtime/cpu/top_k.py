"""The first few of a sort, as a routine that reads each row once.

It keeps the best values so far in order. Few later ones beat the last of those, and a vector that
holds none is passed over with one comparison.
"""

import math
from collections.abc import Sequence

from eqsat._core.index.proofs import at_least
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Sort
from eqsat._core.plan.calls import Call
from eqsat.runtime.cpu.casts import from_memory, stored_type, widened
from eqsat.runtime.cpu.codegen import Routine, routine
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.llvm import I64, U64, IrFunction, Value

MAX_COUNT = 64  # In a row that comes in the opposite order, each value moves so many.


def takes(call: Call) -> bool:
    return isinstance(call.op, Sort) and at_least(MAX_COUNT, call.op.count)


def generate_top_k(call: Call, isa: InstructionSet) -> Routine:
    """Its arguments are the operand and the result, and a task is a row."""
    op, ((x, (*rows, length)),) = call.op, call.operands
    assert isinstance(op, Sort)
    element, lanes = stored_type(x.dtype), isa.vector_bytes // x.dtype.compute.itemsize

    def write(function: IrFunction) -> tuple[int, Sequence[int]]:
        source, result, first, stop, _ = function.parameters
        best = _Best(function, op.count, _keys(op, x.dtype, function.constant(element.of(1), 0)))
        with function.loop(stop, first) as number:
            row = source.at(element, number * length)

            def keys(at: Value, count: int) -> Value:
                return _keys(op, x.dtype, row.at(element, at).load(element.of(count)))

            def offer(start: Value | int, end: Value | int) -> None:
                with function.loop(end, start) as j:
                    key = keys(j, 1).lane(0)
                    with function.when(key < best.worst):
                        best.insert(key, j, j.like(op.count - 1))

            with function.loop(op.count) as j:
                best.insert(keys(j, 1).lane(0), j, j)
            with function.loop(vectors := (length - op.count) // lanes) as step:
                at = step * lanes + op.count
                with function.when((keys(at, lanes) < best.worst.splat(lanes)).any()):
                    offer(at, at + lanes)
            offer(op.count + vectors * lanes, length)
            with function.loop(op.count) as j:
                found = best.positions.at(I64, j).load(I64)
                found = found if op.finds_position else row.at(element, found).load(element)
                result.at(found.type, number * op.count + j).store(found)
        return math.prod(rows), ()

    return routine(2, write)


def _keys(op: Sort, dtype: DType, stored: Value) -> Value:
    """Integers that increase in the order of the sort."""
    x = widened(from_memory(stored, dtype), dtype)
    if x.is_float:
        bits, largest = (x + 0).bitcast(x.type._replace(kind="signed")), (1 << x.type.bits - 1) - 1
        x = x.ne(x).select(largest, (bits < 0).select(bits ^ largest, bits))  # -0 + 0 is 0.
    return ~x if op.descending else x


class _Best:
    """The keys and positions of the best values so far, in order."""

    def __init__(self, function: IrFunction, count: int, like: Value) -> None:
        self._function, self._count, self._type = function, count, like.type.of(0)
        self._keys = function.variable(self._type.of(MAX_COUNT))
        self.positions = function.variable(I64.of(MAX_COUNT))

    @property
    def worst(self) -> Value:
        return self._keys.at(self._type, self._count - 1).load(self._type)

    def insert(self, key: Value, position: Value, free: Value) -> None:
        """The worse ones before the place `free` each move up by one. An equal one stays ahead."""
        place = self._function.variable(U64)
        place.store(free)
        with self._function.forever() as leave_if:
            leave_if((at := place.load(U64)).eq(0))
            leave_if((before := self._keys.at(self._type, at - 1).load(self._type)) <= key)
            self._put(at, before, self.positions.at(I64, at - 1).load(I64))
            place.store(at - 1)
        self._put(place.load(U64), key, position)

    def _put(self, at: Value, key: Value, position: Value) -> None:
        self._keys.at(self._type, at).store(key)
        self.positions.at(I64, at).store(position)
