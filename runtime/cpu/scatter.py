"""A scatter as a routine. Each task owns some of the result, and applies its updates in order."""

from collections.abc import Sequence

from eqsat._core.index.sizes import typical
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Scatter
from eqsat._core.plan.calls import Call
from eqsat.runtime.cpu import functions
from eqsat.runtime.cpu.casts import from_memory, rounded, stored_type, widened
from eqsat.runtime.cpu.codegen import Routine, routine
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.llvm import BIT, I64, U64, VOID, IrFunction, Value
from eqsat.runtime.cpu.maths import Maths

# Tasks that share one axis each read all the positions, which pays only if an update is long.
MIN_SHARED_UPDATE_BYTES = 128
MAX_PARTS = 8
TASK_BYTES = 1 << 17


def chunks_of(call: Call) -> int:
    x, _, updates = call.operands
    return (x.buffer.bytes + updates.buffer.bytes) // TASK_BYTES


def generate_scatter(call: Call, isa: InstructionSet) -> Routine:
    """Its arguments are the three operands and the result."""
    op = call.op
    assert isinstance(op, Scatter)
    (x, (outer, size, inner)), (places, (own_outer, count, own_inner)), _ = call.operands
    element, lanes = stored_type(x.dtype), isa.vector_bytes // x.dtype.compute.itemsize
    is_shared = own_inner == 1 and typical(inner) * x.dtype.itemsize >= MIN_SHARED_UPDATE_BYTES
    parts = max(min(typical(chunks_of(call)) // typical(outer), MAX_PARTS), 1) if is_shared else 1

    def write(function: IrFunction) -> tuple[int, Sequence[int]]:
        source, positions, updates, result, first, stop, _ = function.parameters

        def place(at: Value) -> Value:
            """Counted from the front. As an unsigned number, one before the axis is far past it."""
            position = positions.at(kind := stored_type(places.dtype), at).load(kind).to(I64)
            return (position < 0).select(position + size, position).to(U64)

        def update(target: Value, at: Value, width: int) -> None:
            address, new = result.at(element, target), updates.at(element, at)
            address.store(_merged(op, x.dtype, isa, address, new, width))

        with function.loop(stop, first) as task:
            i, part = task // parts, task % parts
            low, high = part * size // parts, (part + 1) * size // parts
            ends = (p.at(element, (i * size + low) * inner) for p in (result, source))
            copied, is_volatile = (high - low) * inner * element.bytes, function.constant(BIT, 0)
            function.call(VOID, "@llvm.memcpy.p0.p0.i64", *ends, copied, is_volatile)
            with function.loop(count) as j:
                own, start = j if own_outer == 1 else i * count + j, (i * count + j) * inner
                if own_inner != 1:
                    with function.loop(inner) as k:
                        row = place(own * inner + k)
                        with function.when(row < size):
                            update((i * size + row) * inner + k, start + k, 1)
                else:
                    with function.when((row := place(own)) - low < high - low):
                        target = (i * size + row) * inner
                        with function.loop(inner // lanes) as k:
                            update(target + k * lanes, start + k * lanes, lanes)
                        with function.loop(inner, inner // lanes * lanes) as k:
                            update(target + k, start + k, 1)
        return outer * parts, ()

    return routine(4, write)


def _merged(
    op: Scatter, dtype: DType, isa: InstructionSet, old: Value, new: Value, lanes: int
) -> Value:
    """Of the vectors at two addresses."""
    vector = stored_type(dtype).of(lanes)
    if op.kind is None:
        return new.load(vector)
    a, b = (widened(from_memory(at.load(vector), dtype), dtype) for at in (old, new))
    return rounded(functions.apply(op.kind.merge, Maths(isa.has_avx512, False), a, b), dtype)
