"""Times work on the CPU, as wall time for each call of a loop. So the caches keep what fits."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.cpu.schedule import LINE_BYTES, Loops, Tiling
from eqsat._core.index.expressions import variable
from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.kernel import Buffer, Kernel, Load, Shaped, Store
from eqsat._core.plan.plan import Plan, Segment, Step
from eqsat.runtime._timing import Timing
from eqsat.runtime.cpu.detection import thread_count
from eqsat.runtime.cpu.executor import CpuExecutor
from eqsat.runtime.cpu.jit import instruction_set

MIN_CALLS = 3
MIN_SECONDS = 0.015
MAX_COMPILED = 8
COPY_CHUNK_BYTES = 1 << 16


class CpuTimer:
    def __init__(self, threads: int | None) -> None:
        self._threads, self._lanes = thread_count(threads), instruction_set().vector_bytes // 4
        self._compiled: dict[int, CpuExecutor] = {}

    def typical_us(self, run: Callable[[], object]) -> float:
        times: list[float] = []
        run()
        deadline = time.perf_counter() + MIN_SECONDS
        while (start := time.perf_counter()) < deadline or len(times) < MIN_CALLS:
            run()
            times.append(time.perf_counter() - start)
        return 1e6 * statistics.median(times)

    def copy(self, moved_bytes: int) -> Callable[[], object]:
        """The faster of two kernels that copy half of so many bytes: one stores past the caches."""
        size = max(moved_bytes // 2 // LINE_BYTES, 1) * LINE_BYTES // DType.F32.itemsize
        source, target, at = (
            Buffer(0, DType.F32, size),
            Buffer(1, DType.F32, size),
            variable("c", size),
        )
        kernel = Kernel((Store(target, at, Load(source, at)),))
        chunks = max(source.bytes // COPY_CHUNK_BYTES, 1)
        plain = Loops(self._lanes, Tiling(False, 1, 4 * self._lanes), chunks=chunks)
        ways, arrays = [], (np.ones(size, np.float32),)
        for schedule in plain, replace(plain, streams=True, prefetches=True):
            step = Step(kernel, (Segment(kernel, schedule),), 0, 0.0)
            plan = Plan((source,), {}, (step,), (Shaped(target, (size,)),), False)
            ways.append(partial(CpuExecutor(plan, [(size,)], self._threads).directly, arrays))
        return min(ways, key=self.typical_us)

    def uploaded(self, arrays: Sequence[Any]) -> list[Any]:
        return list(arrays)

    def plan(self, plan: Plan, inputs: Sequence[Any], by_step: bool = True) -> Timing:
        if id(plan) not in self._compiled:  # Rivals are timed in turns.
            if len(self._compiled) == MAX_COMPILED:
                del self._compiled[next(iter(self._compiled))]
            self._compiled[id(plan)] = CpuExecutor(plan, [x.shape for x in inputs], self._threads)
        executor = self._compiled[id(plan)]  # It keeps the plan, and so its id, alive.
        arrays = executor.dense(inputs)
        total_us = self.typical_us(partial(executor.directly, arrays))
        return Timing(
            total_us, list(map(self.typical_us, executor.each_step(arrays) if by_step else ()))
        )
