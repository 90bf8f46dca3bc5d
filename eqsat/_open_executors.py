"""For each back end, the way from plans with open sizes to an executor at the sizes of a call."""

import contextlib
from collections.abc import Sequence
from functools import partial

from eqsat._core.generalising import Values
from eqsat._core.index.sizes import UndecidedError, substituted
from eqsat._core.ir.dtypes import Shape
from eqsat._core.plan.open_plan import OpenPlan, Sampled
from eqsat._core.plan.products import Gemm
from eqsat._core.substitution import Substitution
from eqsat._toolchains import TOOLCHAINS
from eqsat.extract._targets import rescheduled, target_of_plan
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.open_schedules import launches_for
from eqsat.runtime._backends import executor_for
from eqsat.runtime._executor import Executor
from eqsat.runtime.cpu import blas
from eqsat.runtime.cpu.allocator import Block
from eqsat.runtime.cpu.compiler import Compiler, CpuCode
from eqsat.runtime.cpu.detection import thread_count
from eqsat.runtime.cpu.executor import CpuExecutor, SizedExecutor
from eqsat.runtime.cuda.backend import CudaProcessor
from eqsat.runtime.cuda.detection import current_gpu
from eqsat.runtime.cuda.emulate import EmulatedProcessor
from eqsat.runtime.cuda.open_executor import Resident

MAX_PREPARED_LINES = 60_000  # Of LLVM IR. The rest is compiled when a call needs it.


class OpenExecutors:
    """It puts the values into the plan: right for an interpreter, and else the last resort."""

    def __init__(self, backend: str, plans: OpenPlan, threads: int | None) -> None:
        self._backend, self._plans, self._threads = backend, plans, threads

    def prepare(self) -> None:
        """Does now what would else delay the first call in each range of sizes."""

    def at(self, values: Values, shapes: Sequence[Shape]) -> Executor | CpuExecutor:
        plan = Substitution.of(values)(self._plans.nearest(values).plan)
        for toolchain in TOOLCHAINS.values():
            if self._backend in toolchain.backends:
                plan = rescheduled(plan, toolchain.profile())
        return executor_for(self._backend, plan, shapes, self._threads)


class _OnCpu(OpenExecutors):
    """The kernels take the sizes as arguments, so a new size costs only arithmetic."""

    def __init__(self, backend: str, plans: OpenPlan, threads: int | None) -> None:
        super().__init__(backend, plans, threads)
        self._compiler, self._blocks = Compiler(), list[Block]()
        self._codes: dict[tuple[int, ...], CpuCode | None] = {}

    def prepare(self) -> None:
        # The first to need a routine tunes it, so the order is that in which they were chosen.
        for sampled in self._plans.plans:
            if self._compiler.lines < MAX_PREPARED_LINES:
                self._code(sampled)

    def at(self, values: Values, shapes: Sequence[Shape]) -> Executor | CpuExecutor:
        sampled = self._plans.nearest(values)
        products = (step.work for step in sampled.plan.steps if isinstance(step.work, Gemm))
        sizes = {x.buffer.size for product in products for x in product.tensors}
        suits_blas = all(substituted(size, values) < blas.MAX_SIZE for size in sizes)
        if not (suits_blas and (code := self._code(sampled))):
            return super().at(values, shapes)
        # Code is shared among the samples, and mentions the dimensions as one of them has them.
        by_key = {each.key: value for each, value in values.items()}
        threads = thread_count(self._threads)
        return SizedExecutor(self._blocks, code, shapes, threads, lambda each: by_key[each.key])

    def _code(self, sampled: Sampled) -> CpuCode | None:
        """None if the code generator needs to know a size."""
        if sampled.sample not in self._codes:
            plan, sample, code = sampled.plan, self._plans.values_of(sampled), None
            if (target := target_of_plan(plan)) and target.name != "cpu":
                plan = rescheduled(plan, TOOLCHAINS["cpu"].profile(), sample)
            with contextlib.suppress(UndecidedError):
                code = self._compiler.code(plan, sample)
            self._codes[sampled.sample] = code
        return self._codes[sampled.sample]


class _OnGpu(OpenExecutors):
    """So do these. A kernel is scheduled for the GPU at hand, and compiled, once a size class."""

    def __init__(self, backend: str, plans: OpenPlan, threads: int | None) -> None:
        super().__init__(backend, plans, threads)
        self._residents: dict[int | None, Resident] = {}

    def at(self, values: Values, shapes: Sequence[Shape]) -> Executor | CpuExecutor:
        is_real = self._backend == "cuda"
        if (gpu := current_gpu() if is_real else None) not in self._residents:
            device = TOOLCHAINS["gpu"].profile()
            assert isinstance(device, Device)
            processor = CudaProcessor() if is_real else EmulatedProcessor()
            self._residents.setdefault(
                gpu, Resident(processor, partial(launches_for, device=device))
            )
        return self._residents[gpu].executor(self._plans.nearest(values).plan, values)


def open_executors(backend: str, plans: OpenPlan, threads: int | None) -> OpenExecutors:
    kinds = {"cpu": _OnCpu, "cuda": _OnGpu, "emulate": _OnGpu}
    return kinds.get(backend, OpenExecutors)(backend, plans, threads)
