"""Counts the launches and the traffic of a sort, a scatter or a run of onnxruntime."""

import math

from eqsat._core.gpu.calls import Method, method_of
from eqsat._core.ir.ops import Sort
from eqsat._core.plan.calls import Call

# Assumed figures.
ORDER_BYTES = 8  # A position that a sort carries along, and the number of its row.
BLOCK_SORTED = 2048  # The elements that one block sorts, before the merges.
TRANSFER_LAUNCHES = 6  # The wait for one copy to or from the host takes as long as so many.
TRANSFER_BYTES = 16_000  # What such a copy moves, from pageable memory, in the time of one more.


def launches_and_bytes(call: Call) -> tuple[int, int]:
    """What onnxruntime itself takes is unknown, and the same in every plan."""
    buffers, method = (*call.inputs, *call.outputs), method_of(call)
    moved = sum(buffer.bytes for buffer in buffers)
    if method is Method.HOST:
        return TRANSFER_LAUNCHES * max(len(buffers), 1) + moved // TRANSFER_BYTES, moved
    if isinstance(call.op, Sort):
        launches, (keys, shape) = 1, call.operands[0]
        length, key_bytes = shape[-1], keys.dtype.itemsize
    else:
        # The target is copied, and then each update reads and writes its place.
        launches, moved = 2, moved + 2 * call.operands[2].buffer.bytes
        shape = call.operands[1].shape
        length, key_bytes = shape[1], 4
    if method is not Method.SORTING:
        return launches, moved
    count = math.prod(shape)
    if count == length:  # A radix sort, by a byte in each pass.
        passes, element_bytes = key_bytes, key_bytes + ORDER_BYTES
    else:  # A merge sort of all the rows together.
        passes = 1 + (count // BLOCK_SORTED).bit_length()
        element_bytes = key_bytes + 2 * ORDER_BYTES
    passes += 2  # One makes the keys, and one the positions.
    return launches + passes, moved + 2 * passes * count * element_bytes
