"""Runs plans with open sizes. All sizes share the kernels, the weights and the scratch space."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from eqsat._core.index.sizes import Dimension
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Shaped
from eqsat._core.plan.plan import Plan, Work
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat._core.substitution import Substitution
from eqsat._core.support.integers import ceil_div
from eqsat.runtime._arena import arena_of
from eqsat.runtime._executor import Executor, Memory, Workspace, of_stream
from eqsat.runtime.cuda.open_kernels import Loader, OpenKernels, Scheduler


class Resident:
    """What one GPU keeps for the plans of one graph, whatever the sizes."""

    def __init__(self, processor: Loader, scheduler: Scheduler) -> None:
        self.processor, self.kernels = processor, OpenKernels(processor, scheduler)
        self.local = threading.local()
        # The user's graph may be replayed long after the executor of its sizes has gone.
        self.captured: list[object] = []
        self._weights: dict[Node, Any] = {}
        self._terms: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def executor(self, plan: Plan, values: Mapping[Dimension, int]) -> Executor:
        with self._lock:
            weights = {buffer: self._weight(node) for buffer, node in plan.constants.items()}
            return _SizedExecutor(self, plan, values, weights)

    def _weight(self, node: Node) -> Any:
        """Two plans may each have a node of their own for the same term."""
        if node not in self._weights:
            place = {x: i for i, x in enumerate(upstream([node]))}
            term = tuple((x.op, *map(place.get, x.operands)) for x in place)
            if term not in self._terms:
                self._terms[term] = self.processor.constant(constant_value(node))
            self._weights[node] = self._terms[term]
        return self._weights[node]


class _Scratch:
    """The block in which one thread lays out intermediates for one stream, at any size."""

    def __init__(self) -> None:
        self.block: Any = None
        # They hold the block's address, in views and in CUDA graphs, so they go when it does.
        self.workspaces: WeakKeyDictionary[Executor, Workspace] = WeakKeyDictionary()


class _SizedExecutor(Executor):
    """It owns no memory. The buffers of the plan stay open, and only name the arrays."""

    def __init__(
        self, resident: Resident, plan: Plan, values: Mapping[Dimension, int], weights: Memory
    ) -> None:
        sized, launchers = Substitution.of(values), resident.kernels.launchers(plan, values)
        self._constants, self._local, self._captured = weights, resident.local, resident.captured
        self._outputs = tuple(Shaped(buffer, sized(shape)) for buffer, shape in plan.outputs)
        self._bytes = {b: sized(b.bytes) for step in plan.steps for b in step.work.outputs}
        self._arena = arena_of(plan, self._bytes.__getitem__)
        works = [_with_known_shapes(step.work, sized) for step in plan.steps]
        self._prepare(plan, resident.processor, works, lambda step: launchers[step.work])

    def _workspace(self) -> Workspace:
        scratch = of_stream(self._local, self._machine.stream(), _Scratch)
        if (found := scratch.workspaces.get(self)) is None:
            if scratch.block is None or scratch.block.nbytes < self._arena.bytes:
                # Work that is queued on the old block ends before its stream can reuse that.
                scratch.block = None
                scratch.workspaces.clear()
                scratch.block = self._machine.empty((_with_room(self._arena.bytes),), DType.U8)
            found = scratch.workspaces[self] = self._new_workspace(scratch.block)
        return found


def _with_known_shapes(work: Work, sized: Substitution) -> Work:
    if isinstance(work, Call):
        operands = tuple(x._replace(shape=sized(x.shape)) for x in work.operands)
        results = tuple(x and x._replace(shape=sized(x.shape)) for x in work.results)
        return Call(sized(work.op), operands, results)
    if not isinstance(work, Gemm):
        return work
    return Gemm(
        *(MatrixView(x.buffer, *sized((x.start, x.shape, x.strides))) for x in work.tensors)
    )


def _with_room(size: int) -> int:
    """Up to a quarter more, so that a sequence which grows seldom needs a new block."""
    step = 1 << max(size.bit_length() - 3, 8)
    return ceil_div(size, step) * step
