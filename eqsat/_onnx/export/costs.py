"""What a node costs in a runtime that runs one op at a time. Open sizes count as their samples."""

from eqsat._core.index.sizes import typical
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import TensorType
from eqsat._core.ir.graph import Node

_FREE = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")  # They copy nothing.
_COPYING = ("Transpose", "Concat", "Slice", "Split", "Gather", "Expand", "Tile", "Cast", "Pad")
MOVEMENT = _FREE + _COPYING

# Assumed figures, in microseconds, for one CPU core.
NODE_US = 1.0
MOVEMENT_US = 2.0  # It also stands between ops that the runtime could have fused.
BYTES_PER_US = 20e3
FLOPS_PER_US = 50e3
FILE_BYTES_PER_US = 8e3  # A larger file is worth a node for every so many bytes.
SIZE_SHARE = 0.5  # Of a node that computes sizes, since other partitions may share it.


def overhead_us(op_type: str) -> float:
    return MOVEMENT_US if op_type in MOVEMENT else NODE_US


def node_us(op_type: str, result: TensorType, copies: float = 1.0) -> float:
    moved = 0 if op_type in _FREE else typical(result.size) * result.dtype.itemsize
    return overhead_us(op_type) + copies * moved / BYTES_PER_US


def product_us(result: TensorType, depth: int) -> float:
    return 2 * typical(result.size * depth) / FLOPS_PER_US


def stored_us(constant: TensorType) -> float:
    return constant.size * constant.dtype.itemsize / FILE_BYTES_PER_US + 1e-4 * len(constant.shape)


def copies_of(node: Node) -> float:
    """How many plain copies it costs. Runtimes are quick only to copy runs, or to move one axis."""
    if isinstance(node.op, ops.Slice):
        return 3.0 if node.op.ranges and node.op.ranges[-1].step != 1 else 1.0
    if not isinstance(node.op, ops.Transpose):
        return 1.0
    moved = [axis for axis, size in zip(node.op.perm, node.shape, strict=True) if size != 1]
    if not moved or moved[-1] == max(moved):
        return 1.0
    rests = ([axis for axis in moved if axis != one] for one in moved)
    return 3.0 if any(rest == sorted(rest) for rest in rests) else 20.0
