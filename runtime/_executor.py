"""Runs a plan on a machine. Every back end shares this buffer planning and this launch order."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from eqsat._core.ir.dtypes import DType, Shape
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Copy, Plan, Step
from eqsat._core.plan.products import Product
from eqsat.runtime._arena import arena_of

MAX_STREAMS = 8  # A thread keeps scratch space for so many.
# Counts what has ended of a launch, which tells its finisher when to run. It is 0 between launches.
ARRIVED = Buffer(-(1 << 62), DType.U32, 1)

Memory: TypeAlias = Mapping[Buffer, Any]  # Dense arrays of NumPy's or CuPy's, of any shape.
Action: TypeAlias = Callable[[Memory], None]


class Machine(Protocol):
    """Where buffers live and kernels run."""

    def empty(self, shape: Shape, dtype: DType) -> Any: ...

    def adopt(self, array: Any) -> Any:
        """The array as dense memory aligned for vector accesses, copied only if it has to be."""

    def to_host(self, array: Any) -> Any: ...

    def stream(self) -> Hashable:
        """The queue that work goes to now. Calls on one queue follow each other."""

    def launcher(self, step: Step) -> Action: ...

    def multiply(self, product: Product, memory: Memory) -> None: ...

    def sequence(self, actions: Sequence[Action], varying: Sequence[Buffer]) -> Action:
        """Runs the actions in order. Only the `varying` buffers move from call to call."""


class _Workspace(NamedTuple):
    memory: Memory
    run: Action


class Executor:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        self._plan, self._machine, self._arena = plan, machine, arena_of(plan)
        self._constants = {b: machine.adopt(constant_value(x)) for b, x in plan.constants.items()}
        read = {buffer for step in plan.steps for buffer in step.work.inputs}
        self._inputs = [(i, buffer) for i, buffer in enumerate(plan.inputs) if buffer in read]
        self._local = threading.local()
        self.actions = list(map(self._action, plan.steps))

    def __call__(self, arrays: Sequence[Any], to_host: bool) -> tuple[Any, ...]:
        workspace = self._workspace()
        memory, outputs = self.bound(arrays, workspace)
        workspace.run(memory)
        return tuple(map(self._machine.to_host, outputs) if to_host else outputs)

    def bound(
        self, arrays: Sequence[Any], workspace: _Workspace | None = None
    ) -> tuple[Memory, list[Any]]:
        """All the memory of one call, and its outputs, which are new."""
        machine, memory, outputs = self._machine, dict((workspace or self._workspace()).memory), []
        for i, buffer in self._inputs:
            memory[buffer] = machine.adopt(arrays[i])
        for buffer, shape in self._plan.outputs:
            outputs.append(memory.setdefault(buffer, machine.empty(shape, buffer.dtype)))
        return memory, outputs

    def _workspace(self) -> _Workspace:
        """Each thread has scratch space of its own for each stream."""
        known: dict[Hashable, _Workspace] = self._local.__dict__.setdefault("workspaces", {})
        stream = self._machine.stream()
        if (found := known.get(stream)) is None:
            if len(known) == MAX_STREAMS:
                del known[next(iter(known))]
            found = known[stream] = self._new_workspace()
        return found

    def _new_workspace(self) -> _Workspace:
        machine, memory = self._machine, dict(self._constants)
        arena = machine.empty((self._arena.bytes,), DType.U8)
        for buffer, start in self._arena.offsets.items():
            memory[buffer] = arena[start : start + buffer.bytes].view(buffer.dtype.numpy)
        if any(step.finisher for step in self._plan.steps):
            memory[ARRIVED] = machine.adopt(np.zeros(1, np.uint32))
        varying = [buffer for _, buffer in self._inputs] + [b for b, _ in self._plan.outputs]
        return _Workspace(memory, machine.sequence(self.actions, varying))

    def _action(self, step: Step) -> Action:
        if isinstance(step.work, Copy):
            return partial(_copy, step.work)
        if isinstance(step.work, Product):
            return partial(self._machine.multiply, step.work)
        return self._machine.launcher(step)


def in_order(actions: Sequence[Action], memory: Memory) -> None:
    for action in actions:
        action(memory)


def _copy(work: Copy, memory: Memory) -> None:
    memory[work.target].reshape(-1)[...] = memory[work.source].reshape(-1)
