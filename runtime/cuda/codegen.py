"""A plan as CUDA source: one kernel for each launch, made of its segments."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.resources import files
from textwrap import indent
from typing import Any, TypeAlias

from eqsat._core.gpu.grid import (
    SM_REGISTERS,
    Grid,
    blocks_of,
    grid_of,
    index_bytes,
    register_limit,
    schedule_of,
)
from eqsat._core.gpu.schedule import Rows
from eqsat._core.index.sizes import is_open
from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Bundle, Plan, Segment, Step, Work
from eqsat.runtime._executor import ARRIVED
from eqsat.runtime.cuda.parameters import Parameters, Speller
from eqsat.runtime.cuda.rows import RowsWriter
from eqsat.runtime.cuda.scope import Scope
from eqsat.runtime.cuda.tiles import write_tiles
from eqsat.runtime.cuda.writer import Writer

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
MAX_RESIDENT_BLOCKS = 16  # What an SM of any GPU can hold.

# A compiled kernel. It takes the number of blocks, and then its arrays and its parameters.
Function: TypeAlias = Callable[[int, tuple[Any, ...]], None]


@dataclass(frozen=True)
class Launch:
    """A generated kernel, and all that a back end needs to start it."""

    name: str
    source: str
    blocks: int
    threads: int
    arguments: tuple[Buffer, ...]
    cluster: int = 1
    parameters: Parameters = field(default_factory=Parameters)  # Empty if all sizes are known.

    def named(self, name: str) -> "Launch":
        return replace(self, name=name, source=self.source.replace(f"{self.name}(", f"{name}(", 1))

    def pack(self, memory: Mapping[Buffer, Any]) -> tuple[Any, ...]:
        return tuple(map(memory.__getitem__, self.arguments))


def generate(plan: Plan) -> dict[Work, Launch]:
    """Launches that differ only in their buffers, as a network's layers do, share one kernel."""
    names: dict[str, str] = {}
    launches = {}
    for step in plan.launches:
        launch = launch_of(step, plan.always_round)
        launches[step.work] = launch.named(names.setdefault(launch.source, f"kernel{len(names)}"))
    return launches


def module_source(launches: Mapping[Any, Launch]) -> str:
    """One translation unit with every kernel in it."""
    kernels = dict.fromkeys(launch.source for launch in launches.values())
    return "\n".join([resource("prelude.cuh"), *kernels])


def resource(name: str) -> str:
    return files("eqsat.runtime.cuda").joinpath(name).read_text(encoding="utf-8")


def launch_of(
    step: Step,
    always_round: bool,
    general: Work | None = None,
    names: Mapping[Buffer, str] | None = None,
) -> Launch:
    """A step with open sizes comes with the `general` work, which it is one size class of.

    That is what the comment shows, so that classes which need the same code have the same source.
    Without `names`, the step's own inputs and outputs are numbered from 0.
    """
    work, grid = step.work, grid_of(step)
    arguments = work.inputs + work.outputs + (ARRIVED,) * bool(step.last_block)
    widest = max(index_bytes(kernel) for kernel, _ in step.segments)
    own, speller = names or _names(work), Speller(widest)
    out = Writer(speller)

    def parameter(buffer: Buffer) -> str:
        if buffer is ARRIVED:
            return "u32* arrived"
        if buffer in work.inputs:
            return f"const {buffer.dtype}* __restrict__ {own[buffer]}"
        # What the last block reads, other blocks have written.
        is_shared = step.last_block and buffer in step.last_block.kernel.inputs
        return f"{buffer.dtype}* {'' if is_shared else '__restrict__ '}{own[buffer]}"

    def write(segment: Segment, block: str) -> None:
        kernel, schedule = segment.kernel, schedule_of(segment)
        out.line(f"using idx = u{8 * (widest if general else index_bytes(kernel))};")
        out.line(f"[[maybe_unused]] const idx block = {block};")
        if isinstance(schedule, Rows):
            scope = Scope(out, own, always_round, schedule.row_walk(kernel))
            RowsWriter(scope, kernel, schedule).write()
        else:
            walk = schedule.loop(kernel, reading=True).walk
            write_tiles(Scope(out, own, always_round, walk), kernel, schedule)

    first = 0
    for number, segment in enumerate(step.side_by_side):
        end = first + blocks_of(segment)
        with ExitStack() as branch:
            if len(step.segments) > 1:
                opening = f"{'else ' * (number > 0)}if (blockIdx.x < {out.size(end)})"
                branch.enter_context(out.block(opening))
            write(segment, f"blockIdx.x - {out.size(first)}" if number else "blockIdx.x")
        first = end
    if step.last_block:
        out.line(f"if (!is_last_block(arrived, {out.size(grid.blocks)})) return;")
        turns = out.size(blocks_of(step.last_block))
        with out.block(f"for (u32 last = 0; last < {turns}; last++)"):
            write(step.last_block, "last")
            out.line("__syncthreads();")

    # Only now are the parameters known.
    blocks = "Blocks" if is_open(grid.blocks) else f"{grid.blocks} blocks"
    lines = [f"// {equation}" for equation in _equations(general or work, names)]
    lines.append(f"// {blocks} of {grid.threads} threads: {step.schedule}")
    lines.append(f'extern "C" __global__ void {_attributes(grid)}')
    lines.append(f"KERNEL({', '.join([*map(parameter, arguments), *speller.declarations])}) {{")
    body = "".join(f"{line}\n" for line in speller.definitions) + str(out)
    source = "\n".join([*lines, indent(body, "  ") + "}\n"])
    return Launch(
        "KERNEL", source, grid.blocks, grid.threads, arguments, grid.cluster, speller.parameters
    )


def _names(work: Work) -> dict[Buffer, str]:
    roles = {"in": work.inputs, "out": work.outputs}
    return {b: f"{role}{i}" for role, buffers in roles.items() for i, b in enumerate(buffers)}


def _equations(work: Work, names: Mapping[Buffer, str] | None) -> list[str]:
    parts, names = work.works if isinstance(work, Bundle) else [work], names or _names(work)
    return [line for part in parts if isinstance(part, Kernel) for line in part.equations(names)]


def _attributes(grid: Grid) -> str:
    cluster = f" __cluster_dims__({grid.cluster}, 1, 1)" * (grid.cluster > 1)
    # Say how many blocks should fit on an SM. Else the compiler may spill registers to memory in
    # order to fit one more, which costs more than it gains.
    allowed = max(register_limit(grid.registers, grid.threads), 64)
    resident = min(SM_REGISTERS // grid.threads // allowed, MAX_RESIDENT_BLOCKS)
    bounds = f"{grid.threads}, {resident}" if grid.registers else grid.threads
    return f"__launch_bounds__({bounds}){cluster}"
