"""How a GPU does a sort or a scatter. The cost model and the runtime both ask here."""

from enum import Enum, auto

from eqsat._core.ir.ops import Scatter, Sort
from eqsat._core.ir.reductions import SUM
from eqsat._core.plan.calls import Call

# Comparing all pairs is quadratic, but takes one launch and no memory of its own.
MAX_PAIRWISE_ROW = 512
MAX_PAIRWISE_UPDATES = 64  # Fewer, since all the elements of a slice repeat the comparisons.


class Method(Enum):
    PAIRWISE = auto()  # Each thread compares its element with the others of its row.
    ATOMIC = auto()  # A sum of integers is the same in any order.
    SORTING = auto()  # Kernels of ours, around CuPy's stable argsort.
    HOST = auto()

    @property
    def can_capture(self) -> bool:
        """CuPy frees the temporaries of a sort, which a CUDA graph would go on using."""
        return self in (Method.PAIRWISE, Method.ATOMIC)


def method_of(call: Call) -> Method:
    """The call's shapes must be known."""
    if isinstance(call.op, Sort):
        is_short = call.operands[0].shape[-1] <= MAX_PAIRWISE_ROW
    elif isinstance(call.op, Scatter):
        buffer, (_, count, _) = call.operands[2]
        if call.op.kind is SUM and buffer.dtype.is_integer and buffer.dtype.itemsize >= 4:
            return Method.ATOMIC
        is_short = count <= MAX_PAIRWISE_UPDATES
    else:
        return Method.HOST
    return Method.PAIRWISE if is_short else Method.SORTING
