"""Stable sorts and top-k by NumPy's vectorised sorts, which are far faster than its stable one."""

import numpy as np

from eqsat._core.ir.dtypes import Array, DType, convert
from eqsat._core.ir.ops import Sort

BLOCK_SIZE = 1 << 14  # Short rows go so many values at a time, which then stay in cache.


def sort_rows(op: Sort, rows: Array, result: Array) -> None:
    step = max(BLOCK_SIZE // rows.shape[1], 1)
    for first in range(0, len(rows), step):
        block = rows[first : first + step]
        block = convert(block, DType.of(block).compute)
        if not op.finds_position:
            found = convert(_values(op, block), DType.of(result))
        elif block.itemsize <= 4 and block.shape[1] <= 1 << 32:
            found = _positions_by_packing(op, block)
        else:
            found = _positions_without_ties(op, block)
        result[first : first + step] = found


def _values(op: Sort, rows: Array) -> Array:
    length, own = rows.shape[1], rows.copy()
    if op.count < length:
        edge = length - op.count if op.descending else op.count
        own.partition(edge)
        own = own[:, edge:] if op.descending else own[:, :edge]
    own.sort()
    return own[:, ::-1] if op.descending else own


def _positions_by_packing(op: Sort, rows: Array) -> Array:
    """With its position in the low half of a word, no value equals another."""
    keys = _ordered_bits(rows)
    words = np.left_shift(~keys if op.descending else keys, 32, dtype=np.int64)
    words |= np.arange(rows.shape[1])
    return _values(Sort(op.count, False, False), words) & 0xFFFFFFFF


def _ordered_bits(x: Array) -> Array:
    """Integers that sort as `x` does."""
    if x.dtype.kind != "f":
        return (x ^ 1 << 31).view(np.int32) if x.dtype == np.uint32 else x.astype(np.int32)
    bits = (x + 0).view(np.int32)  # -0 becomes 0.
    keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    keys[x != x] = 0x7FFFFFFF
    return keys


def _positions_without_ties(op: Sort, rows: Array) -> Array:
    """Only a row with a tie or a NaN needs the stable sort."""
    is_float = rows.dtype.kind == "f"
    keys = rows if not op.descending else -rows if is_float else ~rows
    if op.count < rows.shape[1]:  # One more, to see whether the last has a rival.
        chosen = np.argpartition(keys, op.count)[:, : op.count + 1]
        order = np.take_along_axis(chosen, np.take_along_axis(keys, chosen, 1).argsort(), 1)
    else:
        order = keys.argsort()
    ranked = np.take_along_axis(keys, order, 1)
    in_doubt = ~(ranked[:, :-1] < ranked[:, 1:]).all(1) | (keys != keys).any(1)
    order = order[:, : op.count]
    order[in_doubt] = op.evaluate(rows[in_doubt])
    return order
