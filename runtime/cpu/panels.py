"""Products with a constant right operand, such as a layer's weights.

BLAS would copy that operand into panels at every call. Here it is packed once, when the plan is
loaded. A register tile of the result then takes a few rows of the left operand, read where they
lie, and one panel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eqsat._core.cpu.schedule import LINE_BYTES
from eqsat._core.index.sizes import is_open
from eqsat._core.ir.dtypes import Array
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat._core.support.integers import ceil_div
from eqsat.runtime.cpu.allocator import maker
from eqsat.runtime.cpu.casts import stored_type
from eqsat.runtime.cpu.codegen import Routine, routine
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.llvm import BIT, PTR, U64, VOID, IrFunction, Module, Value

TILE_ROWS = 6
UNROLL = 4
TASK_ROWS = 16 * TILE_ROWS
MAX_DEPTH = 512  # A tile's rows stay in the first-level cache,
BLOCK_BYTES = 3 << 16  # and a task's part of the panels in the second.
MAX_PACKED_BYTES = 1 << 30  # For one plan, since the panels are a second copy of the weights.


@dataclass(frozen=True)
class PanelGemm(Gemm):
    """Of single matrices, whose result has dense rows. A 16-bit `b` is widened as it is packed."""


class Panels(NamedTuple):
    """A matrix in strips of `width` columns, each dense. The last is padded with zeros."""

    matrix: MatrixView
    width: int

    @staticmethod
    def of(matrix: MatrixView, isa: InstructionSet) -> "Panels":
        """A tile's accumulators take three quarters of the registers."""
        vectors = isa.registers * 3 // 4 // TILE_ROWS
        return Panels(matrix, vectors * isa.vector_bytes // matrix.buffer.dtype.compute.itemsize)

    def packed(self, memory: Array) -> Array:
        (_, start, shape, strides), width = self.matrix, self.width
        in_bytes = [stride * memory.itemsize for stride in strides[-2:]]
        matrix = np.lib.stride_tricks.as_strided(memory.reshape(-1)[start:], shape[-2:], in_bytes)
        count, dtype = ceil_div(shape[-1], width), self.matrix.buffer.dtype.compute
        panels = maker((count, shape[-2], width), dtype)()
        panels[-1] = 0
        for number, panel in enumerate(panels):
            strip = matrix[:, number * width : (number + 1) * width]
            panel[:, : strip.shape[1]] = strip
        return panels


def takes(product: Gemm) -> bool:
    a, b, result = product.tensors
    is_single = all(batch.size == 1 for batch in product.batches)
    has_dense_rows = result.strides[-1] == 1 and result.shape[-1] != 1
    if is_open(b.start, *b.shape, *b.strides):
        return False
    return b.buffer.dtype.is_float and is_single and has_dense_rows and 0 not in a.shape


def generate_product(product: Gemm, isa: InstructionSet) -> Routine:
    """Its arguments are the left operand, the panels and the result."""
    a, b, result = product.tensors
    (m, k), n, width = a.shape[-2:], b.shape[-1], Panels.of(b, isa).width
    element = stored_type(result.buffer.dtype)
    depth, panel_count = ceil_div(k, ceil_div(k, MAX_DEPTH)), ceil_div(n, width)
    task_panels = _even_part(panel_count, BLOCK_BYTES // (depth * width * element.bytes))
    task_rows = _even_part(ceil_div(m, TILE_ROWS), TASK_ROWS // TILE_ROWS) * TILE_ROWS
    row_tasks = ceil_div(m, task_rows)

    def write(function: IrFunction) -> tuple[int, list[int]]:
        left, panels, out, first, stop, _ = function.parameters
        heights, widths = (
            set(range(1, side + 1)) if is_open(n) else {min(n, side), n % side} - {0}
            for n, side in ((m, TILE_ROWS), (n, width))
        )
        tiles = {
            (h, w): _define_tile(function.module, product, isa, h, w)
            for h in sorted(heights)
            for w in sorted(widths)
        }
        with function.loop(stop, first) as task, function.loop(ceil_div(k, depth)) as turn:
            top, first_panel = task % row_tasks * task_rows, task // row_tasks * task_panels
            tile_count = ((m - top).intrinsic("umin", task_rows) + (TILE_ROWS - 1)) // TILE_ROWS
            last_panel = (first_panel + task_panels).intrinsic("umin", panel_count)
            with function.loop(tile_count) as i, function.loop(last_panel, first_panel) as panel:
                row, column, inner = top + i * TILE_ROWS, panel * width, turn * depth
                corner = left.at(element, row * a.strides[-2] + inner * a.strides[-1] + a.start)
                next_row = (panel - first_panel) % TILE_ROWS + TILE_ROWS
                arguments = (
                    corner,
                    corner.at(element, next_row * a.strides[-2]),
                    panels.at(element, (panel * k + inner) * width),
                    out.at(element, row * result.strides[-2] + column + result.start),
                    (k - inner).intrinsic("umin", depth),
                    turn > 0,
                    *(function.constant(U64, n) for n in filter(is_open, _strides(product))),
                )
                size = (m - row).intrinsic("umin", TILE_ROWS), (n - column).intrinsic("umin", width)
                for (height, columns), tile in tiles.items():
                    with function.when(size[0].eq(height) & size[1].eq(columns)):
                        tile(*arguments)
        return row_tasks * ceil_div(panel_count, task_panels), []

    return routine(3, write)


def _strides(product: Gemm) -> tuple[int, ...]:
    """Down and across the left operand, and down the result."""
    return *product.a.strides[-2:], product.result.strides[-2]


def _even_part(whole: int, most: int) -> int:
    return ceil_div(whole, ceil_div(whole, max(most, 1)))


def _define_tile(
    module: Module, product: Gemm, isa: InstructionSet, rows: int, columns: int
) -> IrFunction:
    """`tile(left, ahead, panel, out, depth, adds)`, which adds to the result or overwrites it.

    Meanwhile it prefetches the row `ahead`, for the tiles below. Open strides follow `adds`.
    """
    types = *[PTR] * 4, U64, BIT, *(U64 for stride in _strides(product) if is_open(stride))
    function = module.define(f"tile{rows}x{columns}", VOID, *types, is_inner=True)
    left, ahead, panel, out, depth, adds, *given = function.parameters
    down, across, pitch = (given.pop(0) if is_open(n) else n for n in _strides(product))
    width, element = Panels.of(product.b, isa).width, stored_type(product.result.buffer.dtype)
    vector = element.of(isa.vector_bytes // element.bytes)
    places = [(i, j) for i in range(rows) for j in range(0, columns, vector.lanes)]
    totals = {place: function.variable(vector) for place in places}
    for total in totals.values():
        total.store(function.constant(vector, 0))

    def add_outer_product(step: Value, later: int) -> None:
        line, column = panel.at(element, step * width), left.at(element, step * across)
        right = {j: line.at(element, later * width + j).load(vector) for i, j in places if not i}
        for i in range(rows):
            factor = column.at(element, later * across + i * down).load(element).splat(vector.lanes)
            for j, values in right.items():
                totals[i, j].store(factor.intrinsic("fmuladd", values, totals[i, j].load(vector)))

    for i, j in places[:: LINE_BYTES // vector.bytes]:
        out.at(element, i * pitch + j).prefetch(to_l1=True)
    with function.loop(depth // UNROLL) as turn:
        ahead.at(element, turn * (UNROLL * across)).prefetch(to_l1=False)
        for later in range(UNROLL):
            add_outer_product(turn * UNROLL, later)
    with function.loop(depth, depth // UNROLL * UNROLL) as step:
        add_outer_product(step, 0)
    parts: list[tuple[Value, Value]] = []
    for (i, j), total in totals.items():
        x = total.load(vector)
        used = x.shuffle(x, range(min(columns - j, vector.lanes)))
        parts.append((out.at(element, i * pitch + j), used))
    with function.when(adds):
        for at, x in parts:
            at.store(at.load(x.type) + x)
        function.give()
    for at, x in parts:
        at.store(x)
    return function
