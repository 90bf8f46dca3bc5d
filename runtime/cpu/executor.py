"""The `cpu` back end: runs all of a plan's steps in one native call."""

import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from eqsat._core.cpu.schedule import LINE_BYTES
from eqsat._core.index.sizes import Dimension
from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.plan.calls import Call
from eqsat._core.plan.plan import Plan
from eqsat._core.substitution import Substitution
from eqsat._core.support.integers import ceil_div
from eqsat.runtime._arena import arena_of
from eqsat.runtime.cpu import blas
from eqsat.runtime.cpu.allocator import Block, maker, size_class
from eqsat.runtime.cpu.callbacks import Callbacks
from eqsat.runtime.cpu.compiler import Compiler, CpuCode, dense
from eqsat.runtime.cpu.entry import SignatureWord
from eqsat.runtime.cpu.jobs import Job, SizeWords
from eqsat.runtime.cpu.pool import thread_pool
from eqsat.runtime.cpu.scheduler import WORD_BYTES, CallWord, StepWord

CHUNKS_PER_THREAD = 32  # Enough that a thread which loses its core holds little back.


class _CpuWorkspace(NamedTuple):
    """What one call has to itself."""

    on_arrays: Callable[..., bool]
    on_addresses: Callable[..., bool]
    memory: object  # What the native code reads, and so must stay alive.


class CpuExecutor:
    """A plan with open sizes comes compiled, and `value_of` gives each dimension's value."""

    def __init__(
        self,
        plan: Plan | CpuCode,
        shapes: Sequence[Shape],
        threads: int,
        value_of: Callable[[Dimension], int] = lambda each: each.size,
    ) -> None:
        self._code = code = plan if isinstance(plan, CpuCode) else Compiler().code(plan)
        self._plan, self._shapes, self._threads = code.plan, shapes, threads
        self._value_of, self._known = value_of, Substitution(value_of)
        self.makers = [
            maker(self._known(shape), buffer.dtype, code.streams)
            for buffer, shape in code.plan.outputs
        ]
        self._jobs, self._openmp = code.jobs, 0
        self._arena = arena_of(code.plan, lambda buffer: self._known(buffer.bytes))
        self._idle: list[_CpuWorkspace] = []
        _executors.add(self)

    def __call__(self, arrays: Sequence[Any], to_host: bool = True) -> tuple[Array, ...]:
        """The arrays have the right types and shapes, and lie in memory in any way.

        `to_host` is that of the other back ends' executor. Here the outputs are always there.
        """
        outputs = self.directly(self.dense(arrays))
        assert outputs is not None, "an input has another shape than the plan's"
        return outputs

    def dense(self, arrays: Sequence[Any]) -> tuple[Array, ...]:
        return tuple(dense(x, b.dtype) for x, b in zip(arrays, self._plan.inputs, strict=True))

    def directly(self, arrays: tuple[Any, ...]) -> tuple[Array, ...] | None:
        """None unless these are dense NumPy arrays of just the right types and shapes."""
        outputs: tuple[Array, ...] = ()
        for make in self.makers:
            outputs += (make(),)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        has_run = workspace.on_arrays(arrays, outputs)
        self._idle.append(workspace)
        return outputs if has_run else None

    def at(self, addresses: Sequence[int]) -> None:
        """Runs on dense inputs and outputs, in that order. Large outputs come from `makers`."""
        assert len(addresses) == len(self._plan.inputs) + len(self.makers)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        workspace.on_addresses(*addresses)
        self._idle.append(workspace)

    def borrow_threads(self, gomp_parallel: int) -> None:
        """From now on it runs on the threads of the OpenMP library with a function there."""
        if gomp_parallel != self._openmp:
            self._openmp = gomp_parallel
            self.forget_workspaces()

    def forget_workspaces(self) -> None:
        self._idle.clear()

    def each_step(self, arrays: Sequence[Any]) -> Iterator[Callable[[], object]]:
        """A function for each step, which may run any number of times after those before it."""
        given = self.dense(arrays), tuple(make() for make in self.makers)
        block = Block(self._block_bytes)
        for _, jobs in itertools.groupby(self._jobs, key=lambda job: job.step):
            workspace = self._workspace(list(jobs), block)
            yield partial(workspace.on_arrays, *given)

    @cached_property
    def _scratch_bytes(self) -> int:
        """Of one thread."""
        peaks = {size for job in self._jobs for size in job.routine.scratch_bytes}
        most = max(map(self._known, peaks), default=0)
        return ceil_div(most, 2 * LINE_BYTES) * 2 * LINE_BYTES

    def _chunks(self, job: Job) -> int:
        most = self._threads * CHUNKS_PER_THREAD
        return min(self._known(job.chunks), self._known(job.routine.tasks), most)

    def _team(self, jobs: Sequence[Job]) -> int:
        return min(self._threads, max([1, *map(self._chunks, jobs)]))

    @cached_property
    def _block_bytes(self) -> int:
        return self._arena.bytes + self._team(self._jobs) * self._scratch_bytes

    def _new_workspace(self) -> _CpuWorkspace:
        return self._workspace(self._jobs, Block(self._block_bytes))

    def _workspace(self, jobs: Sequence[Job], block: Block) -> _CpuWorkspace:
        plan, pool = self._plan, thread_pool()
        team = self._team(jobs)
        pool.grow(1 if self._openmp else team)

        varying = [*plan.inputs, *(buffer for buffer, _ in plan.outputs)]
        fixed = {b: x.ctypes.data for b, x in self._code.constants.items()}
        fixed |= {buffer: block.address + offset for buffer, offset in self._arena.offsets.items()}
        blas_types = {x for job in jobs for x in job.arguments if isinstance(x, DType)}
        fixed |= {dtype: blas.gemm_address(dtype) for dtype in blas_types}
        callbacks = Callbacks(self._threads)
        calls = {x for job in jobs for x in job.arguments if isinstance(x, Call)}
        fixed |= {call: callbacks.address(self._known(call)) for call in calls}
        wanted = {x for job in jobs for x in job.arguments if isinstance(x, SizeWords)}
        sizes = {x: np.array([f.at(self._value_of) for f in x.factors], np.int64) for x in wanted}
        fixed |= {argument: words.ctypes.data for argument, words in sizes.items()}
        slots = {argument: i for i, argument in enumerate([*varying, *fixed])}
        addresses = _words([0] * len(varying) + list(fixed.values()))

        steps: list[Array] = []
        for job in reversed(jobs):
            fields = {
                StepWord.ROUTINE: self._code.addresses[job.routine.name],
                StepWord.TASKS: self._known(job.routine.tasks),
                StepWord.CHUNKS: self._chunks(job),
                StepWord.NEXT: steps[-1].ctypes.data if steps else 0,
            }
            # An empty buffer has no slot, and is never read.
            steps.append(_record(fields, [slots.get(x, 0) for x in job.arguments]))
        inputs = zip(plan.inputs, self._shapes, strict=True)
        call = _record(
            {
                CallWord.POOL: pool.address,
                CallWord.THREADS: team,
                CallWord.ADDRESSES: addresses.ctypes.data,
                CallWord.SCRATCH: block.address + self._arena.bytes,
                CallWord.SCRATCH_BYTES: self._scratch_bytes,
                CallWord.FIRST_STEP: steps[-1].ctypes.data if steps else 0,
                CallWord.OPENMP: self._openmp,
                SignatureWord.ARRAY_TYPE: id(np.ndarray),
                SignatureWord.INPUTS: len(plan.inputs),
                SignatureWord.OUTPUTS: len(plan.outputs),
            },
            [n for buffer, shape in inputs for n in (id(buffer.dtype.numpy), len(shape), *shape)],
        )
        entries = [each.bound(call.ctypes.data) for each in (pool.on_arrays, pool.on_addresses)]
        if blas_types:
            entries = [partial(blas.single_threaded, entry) for entry in entries]
        if calls:
            entries = [partial(callbacks.raising, entry) for entry in entries]
        return _CpuWorkspace(entries[0], entries[1], (block, addresses, steps, call, sizes))


class SizedExecutor(CpuExecutor):
    """One of many for the same plans at other sizes. They take turns with the same `blocks`."""

    def __init__(self, blocks: list[Block], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._blocks = blocks
        self._workspaces: dict[int, _CpuWorkspace] = {}  # By the address of the block.

    def directly(self, arrays: tuple[Any, ...]) -> tuple[Array, ...] | None:
        outputs, (block, workspace) = tuple([make() for make in self.makers]), self._taken()
        has_run = workspace.on_arrays(arrays, outputs)
        self._blocks.append(block)
        return outputs if has_run else None

    def at(self, addresses: Sequence[int]) -> None:
        block, workspace = self._taken()
        workspace.on_addresses(*addresses)
        self._blocks.append(block)

    def _taken(self) -> tuple[Block, _CpuWorkspace]:
        try:
            block = self._blocks.pop()
        except IndexError:
            block = None
        if block is None or block.size < self._block_bytes:
            block = Block(size_class(self._block_bytes))
        if (workspace := self._workspaces.get(block.address)) is None:
            # It must not keep the block alive, for a larger one may replace that.
            workspace = self._workspace(self._jobs, weakref.proxy(block))
            self._workspaces[block.address] = workspace
        return block, workspace

    def forget_workspaces(self) -> None:
        self._workspaces.clear()


def _words(values: Sequence[int]) -> Array:
    return np.array(values, f"u{WORD_BYTES}")


def _record(fields: dict[Any, int], rest: Sequence[int]) -> Array:
    return _words([*(fields[field] for field in range(len(fields))), *rest])


def _after_fork() -> None:
    """A new workspace starts the threads again."""
    for executor in _executors:
        executor.forget_workspaces()


_executors: "weakref.WeakSet[CpuExecutor]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
