"""A kernel as an LLVM module, whose one exported function runs a range of its tasks."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat._core.cpu.nest import Loop, Nest, is_map, longest, nest_of
from eqsat._core.cpu.schedule import Loops
from eqsat._core.index.sizes import Factor
from eqsat._core.plan.kernel import Kernel
from eqsat.runtime.cpu.boxes import Box, Seams, Span, blocks, spans
from eqsat.runtime.cpu.casts import stored_type
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.llvm import PTR, U64, VOID, IrFunction, Module, Value
from eqsat.runtime.cpu.memory import BufferAddress, MemoryWriter
from eqsat.runtime.cpu.scratch import Scratch
from eqsat.runtime.cpu.tasks import TaskWriter
from eqsat.runtime.cpu.tile import Context

_PLACEHOLDER = "@entry("


class Routine(NamedTuple):
    """`void name(ptr addresses, ptr slots, i64 first, i64 stop, ptr scratch)` runs those tasks.

    Its argument `i` is at `addresses[slots[i]]`, so a network's layers share their code. Where
    sizes are open, one more argument holds the value of each of the `factors`.
    """

    name: str
    source: str
    tasks: int
    scratch_bytes: Sequence[int]  # It needs the largest of these.
    factors: tuple[Factor, ...]


def routine(arguments: int, write: Callable[[IrFunction], tuple[int, Sequence[int]]]) -> Routine:
    """`write` fills a function of the arguments, the range and the scratch space.

    It gives the count of tasks and the bytes of scratch space.
    """
    module = Module()
    inner = module.define("tasks", VOID, *[PTR] * arguments, U64, U64, PTR, is_inner=True)
    inner.sizes = Value(inner, PTR, "%sizes")
    tasks, scratch_bytes = write(inner)
    if inner.factors:
        inner.parameters.insert(arguments, inner.sizes)
    addresses, slots, *rest = module.define("entry", VOID, PTR, PTR, U64, U64, PTR).parameters
    given = (
        addresses.at(PTR, slots.at(U64, i).load(U64)).load(PTR)
        for i in range(len(inner.parameters) - 3)
    )
    inner(*given, *rest)
    source = str(module)
    name = "kernel_" + hashlib.sha256(source.encode()).hexdigest()[:24]
    return Routine(
        name,
        source.replace(_PLACEHOLDER, f"@{name}(", 1),
        tasks,
        scratch_bytes,
        tuple(inner.factors),
    )


def generate(kernel: Kernel, schedule: Loops, always_round: bool, isa: InstructionSet) -> Routine:
    """Its arguments are the kernel's inputs and then its outputs."""
    buffers, nest = (*kernel.inputs, *kernel.outputs), nest_of(kernel, schedule)

    def write(function: IrFunction) -> tuple[int, Sequence[int]]:
        *pointers, first, stop, space = function.parameters
        memory, scratch = MemoryWriter(function, isa, schedule.lanes), Scratch(space)
        arrays = {
            buffer: BufferAddress(pointer, stored_type(buffer.dtype), buffer.size)
            for buffer, pointer in zip(buffers, pointers, strict=True)
        }
        context = Context(memory, arrays, always_round)
        tree = _Tasks.of(
            kernel, nest, schedule.lanes, Box().extended(x.axis for x in nest.outer), nest.outer
        )
        with function.loop(stop, first) as task:
            tree.write(
                task,
                memory,
                lambda box: TaskWriter(context, scratch, kernel, schedule, box).write(),
            )
        if schedule.streams:
            function.emit(VOID, "fence seq_cst")  # Streaming stores are weakly ordered.
        return tree.total, tuple(scratch.peaks)

    return routine(len(buffers), write)


class _Tasks(NamedTuple):
    """The outer loops as a tree, whose leaves are numbered in order."""

    box: Box
    branches: Sequence[tuple[Span, "_Tasks"]]
    total: int

    @staticmethod
    def of(kernel: Kernel, nest: Nest, lanes: int, box: Box, loops: Sequence[Loop]) -> "_Tasks":
        if not loops:
            return _Tasks(box, (), 1)
        (axis, tile, strip), pieces = loops[0], [box]
        if is_map(kernel) and loops[0].is_in_one_task:
            inner = _Tasks.of(kernel, nest, lanes, box, loops[1:])
            return _Tasks(box, [(Span(box, f"{axis.name}_task", 1), inner)], inner.total)
        if not kernel.folds:
            roots, body = [store.value for store in kernel.stores], nest.bodies[longest(kernel)]
            pieces = Seams(roots, kernel.stores, body.vector, body.group).pieces(box, axis)
        counter, own = f"{axis.name}_task", list[Span]()
        for piece in pieces:
            # The tiles of a strip of rows must be alike, so a last short one is a task of its own.
            size = piece.extent(axis)
            alike = size if is_map(kernel) or kernel.folds else size // tile * tile
            if alike != 0:
                own += blocks(piece.part(axis, 0, alike), axis, counter, tile * strip)
            if alike != size:
                rest, masked = (
                    piece.part(axis, alike, size),
                    lanes * (axis == nest.bodies[1].vector),
                )
                own += spans(rest, axis, counter, tile, lanes=masked)
        branches = [(span, _Tasks.of(kernel, nest, lanes, span.box, loops[1:])) for span in own]
        return _Tasks(box, branches, sum(span.steps * inner.total for span, inner in branches))

    def write(self, number: Value, memory: MemoryWriter, leaf: Callable[[Box], None]) -> None:
        if not self.branches:
            leaf(self.box)
        first = 0
        for span, inner in self.branches:
            own, count = number - first, span.steps * inner.total
            with memory.function.when((own < count) | (count == self.total)):
                memory.counters[span.counter] = own // inner.total
                inner.write(own % inner.total, memory, leaf)
            first += count
