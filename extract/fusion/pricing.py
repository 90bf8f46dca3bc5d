"""Prices work by a cost model: each kernel whole, at its best schedule."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from numbers import Real
from typing import Any

from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Bundle, Copy, Segment, Step, Work
from eqsat._core.plan.products import Product
from eqsat._core.plan.renaming import renamed, renamed_kernel
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.plugins import failure, name_of
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.features import Features, compulsory_bytes, features, of_call, side_by_side
from eqsat.extract.gpu.models import CostModel, analytic, dram_bytes, one_sm
from eqsat.extract.gpu.schedules import MAX_SHARED_BYTES, schedules

UNAFFORDABLE_US = 1e12  # The price of what cannot be launched.


class Pricer:
    def __init__(self, device: Device, model: CostModel = analytic) -> None:
        self.device, self.model = device, model
        self._priced: dict[Work, Step] = {}
        self._banned: Hashable = None

    def cost(self, kernel: Features) -> float:
        """The model's answer, checked."""
        try:
            answer: Any = self.model(
                kernel if self.model is analytic else replace(kernel), self.device
            )
        except Exception as error:
            raise failure("cost model", self.model, error) from error
        is_number = isinstance(answer, Real)
        if not (is_number and answer >= 0):
            raise EqsatError(
                f"the cost model {name_of(self.model)} must give 0 microseconds or more, "
                f"but gave {answer!r} for {kernel}"
            )
        return float(min(answer, UNAFFORDABLE_US))

    def price(self, work: Work) -> Step:
        if work not in self._priced:
            if isinstance(work, Kernel):
                self._priced[work] = self._kernel(work, self.device)
            elif isinstance(work, Bundle):
                self._priced[work] = self._bundle(work)
            else:
                self._priced[work] = self._step(work, (), of_call(work))
        if self._banned and self._banned == _ends(work):
            return replace(self._priced[work], predicted_us=UNAFFORDABLE_US)
        return self._priced[work]

    def price_alike(self, work: Work) -> Step:
        """The same price, looked up on buffers numbered from 0, so a network's layers share it."""
        if not isinstance(work, Kernel):
            return self.price(work)
        own = (*work.inputs, *work.outputs)
        plain = {buffer: Buffer(i, buffer.dtype, buffer.size) for i, buffer in enumerate(own)}
        step = self.price(renamed_kernel(work, plain.__getitem__))
        return renamed(step, lambda buffer: own[buffer.number])

    def without(self, work: Work) -> "Pricer":
        """The same prices, but no step may make the outputs of `work` from its inputs."""
        other = copy.copy(self)
        other._banned = _ends(work)
        return other

    def ranked(self, kernel: Kernel) -> list[Step]:
        """The kernel at each of its schedules, the cheapest first."""
        segments = (Segment(kernel, schedule) for schedule in schedules(kernel, self.device))
        steps = (self._step(kernel, (segment,), features(*segment)) for segment in segments)
        return sorted(steps, key=lambda step: step.predicted_us)

    def parts(self, step: Step) -> list[Features]:
        """What a step of a plan is to the model. Its price is the sum of theirs."""
        if isinstance(step.work, Product | Copy):
            return [of_call(step.work)]
        first, *others = _launch(step)
        return [max(first, key=self.cost), *(last for (last,) in others)]

    def _step(self, work: Work, segments: tuple[Segment, ...], counted: Features) -> Step:
        return Step(work, segments, dram_bytes(counted, self.device), self.cost(counted))

    def _kernel(self, kernel: Kernel, device: Device, launches: int = 1) -> Step:
        """Where a model is indifferent between schedules, the analytic one decides."""
        least_bytes, idle_us = compulsory_bytes(kernel), launches * device.launch_us
        best: tuple[tuple[float, float], Step] | None = None
        for schedule in sorted(schedules(kernel, device), key=lambda s: -s.blocks(kernel)):
            busy_sms = min(schedule.blocks(kernel), device.sms)
            least_us = idle_us + device.latency_us + least_bytes / busy_sms / device.sm_bytes_per_us
            if best and self.model is analytic and least_us > best[1].predicted_us:
                break  # So few SMs could not even move the data in that time.
            counted = features(kernel, schedule)
            counted.launches = launches
            step = self._step(kernel, (Segment(kernel, schedule),), counted)
            rank = step.predicted_us, 0 if self.model is analytic else analytic(counted, device)
            if best is None or rank < best[0]:
                best = rank, step
        assert best, "a kernel has no schedule"
        return best[1]

    def _part(self, work: Kernel | Product) -> Step:
        """A cluster would shape the whole launch, so a part of one has none."""
        if isinstance(work, Kernel) and self.price(work).cluster > 1:
            return self._kernel(work, replace(self.device, max_cluster=1))
        return self.price(work)

    def _bundle(self, bundle: Bundle) -> Step:
        """Each segment keeps its schedule, in blocks as large as the largest."""
        steps = list(map(self._part, bundle.parts))
        if bundle.finisher:
            steps.append(self._kernel(bundle.finisher, one_sm(self.device), launches=0))
        calls = [step for step in steps if not step.segments]
        moved, time_us = sum(s.bytes_moved for s in calls), sum(s.predicted_us for s in calls)
        threads = max((step.threads for step in steps if step.segments), default=0)
        segments = tuple(Segment(k, s.resized(threads)) for step in steps for k, s in step.segments)
        if segments:
            phases = _launch(Step(bundle, segments, 0, 0.0))
            moved += sum(dram_bytes(phase[0], self.device) for phase in phases)
            time_us += sum(max(map(self.cost, phase)) for phase in phases)
            too_many_registers = phases[0][0].registers * threads > self.device.sm_registers
            shared_bytes = sum(phase[0].shared_bytes for phase in phases)
            if too_many_registers or shared_bytes > MAX_SHARED_BYTES:
                time_us = 1000 * UNAFFORDABLE_US  # Above whatever a model has ruled out.
        return Step(bundle, segments, moved, time_us)


def _launch(step: Step) -> list[list[Features]]:
    """Its phases. Each takes as long as its segments do together, or as the slowest of them."""
    each = [features(*segment) for segment in step.segments]
    if len(each) == 1:
        return [each]
    registers = max(counted.registers for counted in each)
    last = [[replace(each.pop(), launches=0)]] if step.finisher else []
    return [[replace(side_by_side(each), registers=registers), *each], *last]


def _ends(work: Work) -> Hashable:
    return frozenset(work.inputs), frozenset(work.outputs)
