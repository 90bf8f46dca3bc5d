"""Work that writes the tiles of a concat straight into their regions of the result."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat._core.index import access
from eqsat._core.index.expressions import ravel, strides, unravel
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Shape
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Shaped, Store
from eqsat._core.plan.plan import Bundle, Work
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat._core.support.dag import postorder
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.launches import MAX_BUFFERS

MAX_TILES = 32


class ConcatTile(NamedTuple):
    tensor: Shaped
    corner: Shape


def assemblies(
    buffer: Buffer, buffers: Buffers, producer: Callable[[Buffer], Work | None]
) -> Iterator[Bundle]:
    """`producer` gives the best way to make a tile in a buffer of its own."""
    whole = next((t for e, t in buffers.derivations[buffer] if e.head == "Concat"), None)
    if whole is None:
        return
    nested = postorder(
        [ConcatTile(whole, (0,) * len(whole.shape))], lambda tile: _halves(tile, buffers)
    )
    tiles = [tile for tile in nested if tile.tensor.buffer.size and not _halves(tile, buffers)]
    is_too_wide = len(tiles) > MAX_BUFFERS  # No one kernel could read them all.
    if is_too_wide or 1 < len(tiles) <= MAX_TILES:
        parts = [_redirected(producer(tile.tensor.buffer), tile, whole) for tile in tiles]
        # Tiles that are only copied or mapped do as well in one kernel that selects among them.
        if is_too_wide or any(isinstance(part, Gemm) or part.needs_rows for part in parts):
            yield Bundle(tuple(parts))


def _halves(tile: ConcatTile, buffers: Buffers) -> list[ConcatTile]:
    buffer = tile.tensor.buffer
    found = (e for e, t in buffers.derivations[buffer] if e.head == "Concat" and t == tile.tensor)
    concat = next((e for e in found if buffers.may_feed(buffers.operands(e), buffer)), None)
    if concat is None or buffer in buffers.sources:
        return []
    first, second = (buffers.tensors[child] for child in concat.children)
    axis = concat.attributes[0].axis
    after = ops.resized(tile.corner, axis, tile.corner[axis] + first.shape[axis])
    return [ConcatTile(first, tile.corner), ConcatTile(second, after)]


def _redirected(work: Work | None, tile: ConcatTile, whole: Shaped) -> Kernel | Gemm:
    shape = tile.tensor.shape
    if isinstance(work, Gemm) and work.result.shape == shape:
        units = tuple(strides(whole.shape))
        start = sum(at * unit for at, unit in zip(tile.corner, units, strict=True))
        return Gemm(work.a, work.b, MatrixView(whole.buffer, start, shape, units))
    if isinstance(work, Kernel):
        store = work.stores[0]
    else:
        store = Store(
            whole.buffer, access.flat(shape), Load(tile.tensor.buffer, access.flat(shape))
        )
    at = [i + offset for i, offset in zip(unravel(store.layout, shape), tile.corner, strict=True)]
    return Kernel((replace(store, buffer=whole.buffer, layout=ravel(at, whole.shape)),))
