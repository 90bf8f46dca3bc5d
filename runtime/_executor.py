"""Runs a plan on a machine. Every back end shares this buffer planning and this launch order."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Copy, Plan, Step, Work
from eqsat._core.plan.products import Gemm
from eqsat.runtime._arena import arena_of

MAX_STREAMS = 8  # A thread keeps scratch space for so many.
# Counts what has ended of a launch, so that the last block knows that it is the last.
# It is 0 between launches.
ARRIVED = Buffer(-(1 << 62), DType.U32, 1)

_T = TypeVar("_T")

Memory: TypeAlias = Mapping[Buffer, Any]  # Dense arrays of NumPy's or CuPy's, of any shape.
Action: TypeAlias = Callable[[Memory], None]


class Processor(Protocol):
    """Where buffers live and kernels run."""

    def empty(self, shape: Shape, dtype: DType) -> Any: ...

    def zeros(self, shape: Shape, dtype: DType) -> Any: ...

    def constant(self, array: Array) -> Any:
        """The array as dense, aligned memory that work on any stream may read."""

    def adopt(self, array: Any) -> Any:
        """The array as dense memory aligned for vector accesses, copied only if it has to be."""

    def to_host(self, array: Any) -> Any: ...

    def stream(self) -> Hashable:
        """The queue that work goes to now. Calls on one queue follow each other."""

    def is_capturing(self) -> bool:
        """Whether the user is recording that queue, to run its work later, perhaps often."""

    def library_scratch(self) -> Memory:
        """What a product needs beside the plan's buffers, for this thread and stream."""

    def copy(self, source: Any, target: Any) -> None: ...

    def multiplier(self, product: Gemm) -> Action: ...

    def caller(self, call: Call) -> Action: ...

    def sequence(
        self, works: Sequence[Work], actions: Sequence[Action], varying: Sequence[Buffer]
    ) -> Action:
        """Runs each work's action in order. Only the `varying` buffers move from call to call."""


class Machine(Processor, Protocol):
    """A processor with the kernels of one plan."""

    def launcher(self, step: Step) -> Action: ...


class Workspace(NamedTuple):
    memory: Memory
    run: Action


class Executor:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        self._constants: Memory = {
            b: machine.constant(constant_value(x)) for b, x in plan.constants.items()
        }
        self._outputs, self._arena = plan.outputs, arena_of(plan)
        self._bytes = {buffer: buffer.bytes for buffer in self._arena.offsets}
        self._local = threading.local()
        self._captured: list[object] = []
        self._prepare(plan, machine, [step.work for step in plan.steps], machine.launcher)

    def _prepare(
        self, plan: Plan, machine: Processor, works: list[Work], launcher: Callable[[Step], Action]
    ) -> None:
        """`works` has that of each step, with known shapes where it is a product."""
        self._machine, self._works = machine, works
        read = {buffer for work in works for buffer in work.inputs}
        self._inputs = [(i, buffer) for i, buffer in enumerate(plan.inputs) if buffer in read]
        self._counts_blocks = any(step.last_block for step in plan.steps)
        self.actions = [
            _call(machine, work) if isinstance(work, Gemm | Call | Copy) else launcher(step)
            for step, work in zip(plan.steps, works, strict=True)
        ]

    def __call__(self, arrays: Sequence[Any], to_host: bool) -> tuple[Any, ...]:
        is_captured = self._machine.is_capturing()
        if is_captured:
            workspace = Workspace(self._scratch(), partial(in_order, self.actions))
        else:
            workspace = self._workspace()
        memory, outputs = self.bound(arrays, workspace)
        if is_captured:  # The recording may run on any stream, so nothing may reuse its memory.
            self._captured.append((memory, self.actions))
        workspace.run(memory)
        return tuple(map(self._machine.to_host, outputs) if to_host else outputs)

    def bound(
        self, arrays: Sequence[Any], workspace: Workspace | None = None
    ) -> tuple[Memory, list[Any]]:
        """All the memory of one call, and its outputs, which are new."""
        machine, memory, outputs = self._machine, dict((workspace or self._workspace()).memory), []
        for i, buffer in self._inputs:
            memory[buffer] = machine.adopt(arrays[i])
        for buffer, shape in self._outputs:
            outputs.append(memory.setdefault(buffer, machine.empty(shape, buffer.dtype)))
        return memory, outputs

    def _workspace(self) -> Workspace:
        """Each thread has scratch space of its own for each stream."""
        return of_stream(self._local, self._machine.stream(), self._new_workspace)

    def _new_workspace(self, block: Any = None) -> Workspace:
        varying = [buffer for _, buffer in self._inputs] + [b for b, _ in self._outputs]
        run = self._machine.sequence(self._works, self.actions, varying)
        return Workspace(self._scratch(block), run)

    def _scratch(self, block: Any = None) -> Memory:
        """All but the inputs and outputs. Intermediates lie in `block`, or else in new memory."""
        machine = self._machine
        memory = {**self._constants, **machine.library_scratch()}
        if block is None:
            block = machine.empty((self._arena.bytes,), DType.U8)
        for buffer, start in self._arena.offsets.items():
            memory[buffer] = block[start : start + self._bytes[buffer]].view(buffer.dtype.numpy)
        if self._counts_blocks:
            memory[ARRIVED] = machine.zeros((1,), DType.U32)
        return memory


def of_stream(local: threading.local, stream: Hashable, make: Callable[[], _T]) -> _T:
    """What this thread keeps for the stream."""
    known: dict[Hashable, _T] = local.__dict__.setdefault("streams", {})
    if (found := known.get(stream)) is None:
        if len(known) == MAX_STREAMS:
            del known[next(iter(known))]
        found = known[stream] = make()
    return found


def _call(machine: Processor, work: Gemm | Call | Copy) -> Action:
    if isinstance(work, Call):
        return machine.caller(work)
    if isinstance(work, Gemm):
        return machine.multiplier(work)
    return lambda memory: machine.copy(memory[work.source], memory[work.target])


def in_order(actions: Sequence[Action], memory: Memory) -> None:
    for action in actions:
        action(memory)
