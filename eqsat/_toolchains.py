"""What the runtime has for each target. Extraction may not import it, so the two meet here."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Node
from eqsat._core.plan.plan import Plan, Work
from eqsat.extract._profile import Profile, Source, with_values
from eqsat.extract._profile_files import profile_named
from eqsat.extract._targets import rescheduled, target_of, target_of_plan
from eqsat.extract.cpu import detection as cpu_detection
from eqsat.extract.cpu.device import CpuDevice
from eqsat.extract.cpu.target import CPU
from eqsat.extract.gpu.detection import device_for
from eqsat.extract.gpu.target import GPU
from eqsat.extract.tuning.microkernels import CPU_KERNELS, KERNELS
from eqsat.runtime._timing import Timer
from eqsat.runtime.cpu import listing as llvm_listing
from eqsat.runtime.cpu import timing as cpu_timing
from eqsat.runtime.cpu.detection import cpu_attributes, cpu_name, thread_count
from eqsat.runtime.cuda import listing as cuda_listing
from eqsat.runtime.cuda import timing
from eqsat.runtime.cuda.backend import launches_here
from eqsat.runtime.cuda.detection import gpu_attributes, gpu_capability, gpu_name


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    backends: tuple[str, ...]  # Those that run only this target's schedules.
    hardware: Callable[[], str | None]  # The name of the processor at hand, if there is one.
    profile: Callable[[], Profile]  # Of that processor, or else the target's default.
    can_run: Callable[[str, Plan], bool] = lambda backend, plan: True  # Given its own schedules.
    # The profile of what a timer with so many threads measures.
    with_threads: Callable[[Any, int | None], Profile] = lambda device, threads: device
    timer: Callable[[int | None], Timer]  # With so many threads. It fails with no hardware.
    turns: int = 1  # Rival plans are timed in turns so often, if the hardware's speed drifts.
    language: str
    sources: Callable[[Plan], Mapping[Work, str]]  # The code of each launch, for `eqsat explain`.
    source: Callable[[Plan], str] = str  # That of the whole plan, for `Program.source`.
    comment: str = "//"  # What makes the rest of a line a comment there.
    kernels: Mapping[str, Callable[[Node], Node]]  # Calibration times each of these,
    shapes: Sequence[Shape]  # on a matrix of each of these.

    def times_us(self, timer: Timer, plans: Sequence[Plan], inputs: Sequence[Any]) -> list[float]:
        turns = [
            [timer.plan(plan, inputs, by_step=False).total_us for plan in plans]
            for _ in range(self.turns)
        ]
        return list(map(statistics.median, zip(*turns, strict=True)))


def _gpu_profile() -> Profile:
    if name := gpu_name():
        return device_for(name, gpu_capability(), gpu_attributes())
    default: Profile = profile_named(GPU.default_profile, [GPU])
    return default


def _cpu_with_threads(device: CpuDevice, threads: int | None) -> Profile:
    if device.cores == (cores := thread_count(threads)):
        return device
    return with_values(device, {"cores": cores}, Source("measured", "The threads that ran"))


TOOLCHAINS = {
    GPU.name: Toolchain(
        backends=("cuda", "emulate"),
        hardware=gpu_name,
        profile=_gpu_profile,
        can_run=lambda backend, plan: backend != "cuda" or launches_here(plan),
        timer=lambda _: timing.CudaTimer(),
        language="CUDA",
        sources=cuda_listing.listings,
        source=cuda_listing.listing,
        kernels=KERNELS,
        shapes=[
            (6144, 3072),
            (48, 384),
            (12, 786_432),
            (1536, 1280),
            (393_216, 48),
            (384, 49_152),
            (192, 6144),
            (96, 163_840),
        ],
    ),
    CPU.name: Toolchain(
        backends=("cpu",),
        hardware=cpu_name,
        profile=lambda: cpu_detection.device_for(cpu_attributes()),
        with_threads=_cpu_with_threads,
        timer=cpu_timing.CpuTimer,
        turns=5,
        language="LLVM IR",
        sources=llvm_listing.listings,
        source=llvm_listing.listing,
        comment=";",
        kernels=CPU_KERNELS,
        shapes=[
            (6144, 3072),
            (48, 384),
            (12, 786_432),
            (1536, 1280),
            (393_216, 48),
            (6, 80),
            (192, 640),
            (96, 163_840),
            (768, 1536),
            (3072, 1152),
            (20_000, 12),
            (40, 1120),
        ],
    ),
}


def toolchain_of(device: Profile) -> Toolchain:
    return TOOLCHAINS[target_of(device).name]


def runnable_on(backend: str, plan: Plan) -> Plan:
    """The plan, rescheduled if it is for another target or cannot run on this hardware."""
    planned_for = target_of_plan(plan)
    for name, toolchain in TOOLCHAINS.items():
        is_foreign = planned_for and planned_for.name != name
        if backend in toolchain.backends and (is_foreign or not toolchain.can_run(backend, plan)):
            return rescheduled(plan, toolchain.profile())
    return plan
