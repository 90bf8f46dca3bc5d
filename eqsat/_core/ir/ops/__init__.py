"""The primitive ops. Each holds its attributes, its type rule and its NumPy meaning.

Nothing is implicit here: operands of an elementwise op have one shape, a broadcast keeps the rank,
a reduction keeps its axes at size 1, and axes are sorted and non-negative. `builder` adds the rest.
Sizes may be open (`index/sizes.py`), but only an op whose sizes are known can be evaluated.
"""

from collections.abc import Sequence
from typing import TypeAlias

from eqsat._core.ir.dtypes import TensorType
from eqsat._core.ir.ops.base import Axes, Op, Perm, Ranges, Runs, broadcast_shape, resized
from eqsat._core.ir.ops.elementwise import Cast, Map
from eqsat._core.ir.ops.merging import THIN_SIDE, Convolution, MatMul, Reduce, Scan
from eqsat._core.ir.ops.selection import Gather, GatherAlong, Scatter, Sort, check_positions
from eqsat._core.ir.ops.sources import Constant, Fill, Input, Iota, Sizes, holds_mask
from eqsat._core.ir.ops.views import (
    Broadcast,
    Concat,
    Reshape,
    Roll,
    Slice,
    Strided,
    Transpose,
    as_slice,
)
from eqsat._core.ir.ops.whole import Composite, Foreign, Opaque, Rowwise

__all__ = [
    "OPS",
    "THIN_SIDE",
    "Axes",
    "Broadcast",
    "Cast",
    "Composite",
    "Concat",
    "Constant",
    "Convolution",
    "Elementwise",
    "Fill",
    "Foreign",
    "Gather",
    "GatherAlong",
    "Input",
    "Iota",
    "LibraryOp",
    "Map",
    "MatMul",
    "Movement",
    "Op",
    "Opaque",
    "Perm",
    "Permutation",
    "Ranges",
    "Reduce",
    "Reshape",
    "Roll",
    "Rowwise",
    "Runs",
    "Scan",
    "Scatter",
    "Sizes",
    "Slice",
    "Sort",
    "Strided",
    "Transpose",
    "View",
    "as_slice",
    "broadcast_shape",
    "check_positions",
    "holds_mask",
    "reads_nothing",
    "resized",
    "varies",
]


def varies(op: Op) -> bool:
    """Whether its result is unknown before a call, even if its operands and shape are known."""
    return isinstance(op, Input | Opaque | Foreign | Rowwise | Sizes)


def reads_nothing(op: Op, operands: Sequence[TensorType], result: TensorType) -> bool:
    """Whether an op has operands, and yet at no size does its result depend on their elements."""
    return bool(operands) and (
        result.size == 0 or (operands[0].size == 0 and isinstance(op, Reduce | MatMul))
    )


Elementwise: TypeAlias = Map | Cast
Permutation: TypeAlias = Transpose | Roll
View: TypeAlias = Transpose | Roll | Broadcast | Slice | Strided
Movement: TypeAlias = View | Reshape | Concat | Gather | GatherAlong
LibraryOp: TypeAlias = Scatter | Sort | Foreign  # No kernel computes these.

OPS: tuple[type[Op], ...] = tuple(Op.__subclasses__())
