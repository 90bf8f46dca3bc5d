"""Schedules for work whose sizes are open within one size class.

They are drawn from the open kernel, so each is right for the whole class, and priced at its sample.
"""

from dataclasses import replace

from eqsat._core.gpu.grid import MAX_SHARED_BYTES, grid_of, register_limit, shared_bytes
from eqsat._core.gpu.schedule import Schedule
from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.plan import Bundle, Segment, Step
from eqsat._core.substitution import Substitution
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.models import MODELS, one_sm
from eqsat.extract.gpu.schedules import schedules
from eqsat.extract.gpu.target import GPU


def launches_for(work: Kernel | Bundle, device: Device) -> list[Step]:
    """One launch, or one for each kernel of a bundle that would not fit. They have no price."""
    if isinstance(work, Kernel):
        return [Step(work, (Segment(work, _cheapest(work, device)),), 0, 0.0)]
    kernels = [part for part in work.works if isinstance(part, Kernel)]
    # A cluster would shape the whole launch, so a part of one has none.
    devices = [replace(device, max_cluster=1)] * len(work.parts)
    devices += [one_sm(device)] * bool(work.last_block)
    own = list(map(_cheapest, kernels, devices))
    threads = max(schedule.threads for schedule in own)
    segments = tuple(Segment(k, x.resized(threads)) for k, x in zip(kernels, own, strict=True))
    step = Step(work, segments, 0, 0.0)
    registers = grid_of(step).registers
    fits = shared_bytes(segments, bool(work.last_block)) <= MAX_SHARED_BYTES
    if fits and register_limit(registers, threads) >= registers:
        return [step]
    return [step for kernel in kernels for step in launches_for(kernel, device)]


def _cheapest(kernel: Kernel, device: Device) -> Schedule:
    sampled = Substitution(lambda each: each.sample)
    known, offered = sampled(kernel), dict.fromkeys(schedules(kernel, device))
    best: tuple[float, Schedule] | None = None
    for schedule in sorted(offered, key=lambda x: -sampled(x).blocks(known)):
        if best is None or GPU.least_us(known, sampled(schedule), device) <= best[0]:
            time_us = MODELS["analytic"](GPU.features(known, sampled(schedule), device), device)
            if best is None or time_us < best[0]:
                best = time_us, schedule
    assert best, "a kernel has no schedule"
    return best[1]
