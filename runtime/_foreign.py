"""A plan's call of onnxruntime on the host, which reads and writes the plan's own memory."""

from collections.abc import Callable, Mapping

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.foreign import session_of
from eqsat._core.ir.ops import Foreign
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Shaped

# onnxruntime's threads sleep between calls. Less data is done by the time that they are awake.
MIN_THREADED_BYTES = 1 << 18


def bound_call(call: Call, memory: Mapping[Buffer, Array], threads: int) -> Callable[[], None]:
    """It may run any number of times while the buffers stay where they are."""
    op = call.op
    assert isinstance(op, Foreign)

    def array(x: Shaped) -> Array:
        own = memory[x.buffer] if x.buffer.size else np.empty(0, x.buffer.dtype.numpy)
        return own.reshape(x.shape)

    operands = list(map(array, call.operands))
    results = [
        array(y) if y else np.empty(unread.shape, unread.dtype.numpy)
        for y, unread in zip(call.results, op.results, strict=True)
    ]
    is_large = sum(x.nbytes for x in (op.model, *operands, *results)) >= MIN_THREADED_BYTES
    return session_of(op.name, op.model, threads if is_large else 1).bound(operands, results)
