"""The table of targets, and the ways from a profile or a plan to its own."""

from collections.abc import Mapping
from typing import Any

from eqsat._core.index.sizes import Dimension
from eqsat._core.plan.plan import Plan
from eqsat.extract._profile import Profile
from eqsat.extract.cpu.target import CPU
from eqsat.extract.fusion import rescheduling
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.gpu.target import GPU
from eqsat.extract.target import AnyTarget, CostModel

TARGETS: list[AnyTarget] = [GPU, CPU]


def target_of(device: Profile) -> AnyTarget:
    return next(target for target in TARGETS if isinstance(device, target.profile_type))


def target_of_plan(plan: Plan) -> AnyTarget | None:
    """None if it has no kernels, and so suits any."""
    schedule = next((segment.schedule for step in plan.steps for segment in step.segments), None)
    return next((target for target in TARGETS if isinstance(schedule, target.schedule_types)), None)


def analytic(kernel: Any, device: Any) -> float:
    """The default cost model, for the features and the profile of any target."""
    return target_of(device).models["analytic"](kernel, device)


def launches(kernel: Any, device: Any) -> float:
    return target_of(device).models["launches"](kernel, device)


def bytes_moved(kernel: Any, device: Any) -> float:
    return target_of(device).models["bytes"](kernel, device)


def roofline(kernel: Any, device: Any) -> float:
    return target_of(device).models["roofline"](kernel, device)


MODELS: dict[str, CostModel] = {
    "analytic": analytic,
    "launches": launches,
    "bytes": bytes_moved,
    "roofline": roofline,
}


def pricer_for(device: Profile, model: CostModel = analytic) -> Pricer:
    """A built-in model becomes the target's own, since pruning trusts only its analytic one."""
    target = target_of(device)
    own = (target.models[name] for name, built_in in MODELS.items() if built_in is model)
    return Pricer(target, device, next(own, model))


def rescheduled(plan: Plan, device: Profile, sample: Mapping[Dimension, int] | None = None) -> Plan:
    """The same kernels, scheduled and priced for `device`, whichever target they were for."""
    pricer = pricer_for(device)
    return rescheduling.rescheduled(plan, pricer.at(sample) if sample else pricer)
