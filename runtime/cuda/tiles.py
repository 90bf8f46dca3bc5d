"""The template for a transpose: a block turns a tile in shared memory."""

from eqsat._core.gpu.schedule import Tiles, is_ragged
from eqsat._core.plan.kernel import Kernel
from eqsat.runtime.cuda.scope import CudaValue, Scope, position


def write_tiles(scope: Scope, kernel: Kernel, schedule: Tiles) -> None:
    out, read, write = scope.out, schedule.read, schedule.write
    tiles = {load: out.name("tile") for load in schedule.staged}
    for load, tile in tiles.items():
        out.line(f"__shared__ {load.dtype} {tile}[{write.tile}][{schedule.pitch(load)}];")
    out.line(f"[[maybe_unused]] const idx plane = block / {out.divisor(read.tiles * write.tiles)};")
    out.line(f"const idx tile_b = block / {out.divisor(write.tiles)} % {out.divisor(read.tiles)};")
    out.line(f"const idx tile_a = block % {out.divisor(write.tiles)};")

    for reading in (True, False):
        loop = schedule.loop(kernel, reading)
        fast, slow, lanes = loop.walk.fast, loop.walk.slow, loop.walk.lanes
        along, other = ("tile_b", "tile_a") if reading else ("tile_a", "tile_b")
        out.line("#pragma unroll")
        with out.block(f"for (idx i = 0; i < {loop.steps}; i++)"):
            out.line(f"const idx u = threadIdx.x % {fast.threads};")
            out.line(f"const idx w = threadIdx.x / {fast.threads} + i * {loop.stride};")
            if loop.is_ragged:
                out.line(f"if (w >= {loop.axis.count}) break;")
            x, y = f"{along} * {fast.threads} + u", f"{other} * {loop.axis.count} + w"
            guards = position(out, fast, x, is_ragged(fast.count, fast.threads))
            guards += position(out, slow, y, is_ragged(slow.count, loop.axis.count))
            step = scope.inner(loop.walk)
            for load, tile in tiles.items():
                if reading:
                    step.each_lane(f"{tile}[w][u * {lanes} + j] = {step.value(load).text};")
                else:
                    step.known[load] = CudaValue(f"{tile}[u * {lanes} + j][w]", load.dtype, True)
            for store in () if reading else kernel.stores:
                step.store(store, guards)
        if reading:
            out.line("__syncthreads();")
