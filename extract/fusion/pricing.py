"""Prices work by a cost model: each kernel whole, at its best schedule."""

import copy
import math
import time
from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

from eqsat._core.index.sizes import Dimension
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.plan import Bundle, Copy, Segment, Step, Work, in_sequence
from eqsat._core.plan.products import Gemm
from eqsat._core.plan.renaming import Renamable, renamed, renumbered
from eqsat._core.substitution import Substitution
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.plugins import failure, name_of
from eqsat.extract._profile import Profile
from eqsat.extract.fusion.launches import as_launches, fits
from eqsat.extract.target import AnyTarget, CostModel

_T = TypeVar("_T")

UNAFFORDABLE_US = 1e12  # The price of what cannot be launched.


class Pricer:
    """Work with open sizes is priced at a sample of them, which `at` gives."""

    def __init__(self, target: AnyTarget, device: Profile, model: CostModel) -> None:
        self._sample: Substitution | None = None
        self._of_known_sizes = self
        self.target, self.model = target, model
        self.device: Any = device  # Of the type that the target knows.
        self.deadline = math.inf  # After it, a kernel gets the first schedule that can run it.
        self._is_analytic = model is target.models["analytic"]
        self._priced: dict[Work, Step] = {}
        self._alike: dict[Kernel, Step] = {}
        self._banned: Hashable = None

    def at(self, values: Mapping[Dimension, int]) -> "Pricer":
        other = copy.copy(self._of_known_sizes)
        other._sample, other._priced = Substitution.of(values), {}
        return other

    def sampled(self, x: _T) -> _T:
        """A size, or anything that holds sizes, at the sample."""
        return self._sample(x) if self._sample else x

    def cost(self, kernel: Any) -> float:
        """The model's answer, checked."""
        try:
            answer: Any = self.model(kernel if self._is_analytic else replace(kernel), self.device)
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
            if self._sample:
                self._priced[work] = self._priced_at_sample(work)
            elif isinstance(work, Kernel):
                self._priced[work] = self._priced_alike(work)
            elif isinstance(work, Bundle) and not fits(work):
                self._priced[work] = in_sequence(work, list(map(self.price, as_launches(work))))
            elif isinstance(work, Bundle):
                self._priced[work] = self.target.priced_bundle(work, self)
            else:
                counted = self.target.call_features(work, self.device)
                self._priced[work] = self._step(work, (), counted)
        if self._banned and self._banned == _ends(work):
            return replace(self._priced[work], predicted_us=UNAFFORDABLE_US)
        return self._priced[work]

    def _priced_at_sample(self, work: Work) -> Step:
        step = self._of_known_sizes.price(self.sampled(work))
        parts = work.works if isinstance(work, Bundle) else (work,)
        own = {self.sampled(b): b for part in parts for b in (*part.inputs, *part.outputs)}
        schedules = (
            x.renamed(own.__getitem__) if isinstance(x, Renamable) else x for _, x in step.segments
        )
        kernels = (part for part in parts if isinstance(part, Kernel))
        return replace(step, work=work, segments=tuple(map(Segment, kernels, schedules)))

    def with_schedule_like(self, best: Step, other: Hashable) -> Step | None:
        """A kernel's step, with the code that `other` gives it at another size, if that serves."""
        ((kernel, own),) = best.segments
        known = self.sampled(kernel)
        if (schedule := self.target.transferred(other, known, own)) is None:
            return None
        counted = self.target.features(renumbered(known), schedule, self.device)
        return self._step(kernel, (Segment(kernel, schedule),), counted)

    def _priced_alike(self, kernel: Kernel) -> Step:
        """Looked up on buffers numbered from 0, so that kernels which are alike share the work."""
        if (plain := renumbered(kernel)) not in self._alike:
            self._alike[plain] = self.cheapest(plain, self.target, self.device)
        own = (*kernel.inputs, *kernel.outputs)
        return renamed(self._alike[plain], lambda buffer: own[buffer.number])

    def without(self, work: Work) -> "Pricer":
        """The same prices, but no step may make the outputs of `work` from its inputs."""
        other = copy.copy(self)
        other._banned = _ends(work)
        return other

    def ranked(self, kernel: Kernel) -> list[Step]:
        """The kernel at each of its schedules, the cheapest first."""
        target, device = self.target, self.device
        segments = (Segment(kernel, schedule) for schedule in target.schedules(kernel, device))
        steps = (self._step(kernel, (x,), target.features(*x, device)) for x in segments)
        return sorted(steps, key=lambda step: step.predicted_us)

    def cheapest(self, kernel: Kernel, target: AnyTarget, device: Profile) -> Step:
        """The kernel at its best schedule on `device`, which may be a part of the pricer's own.

        Where a model is indifferent between schedules, the analytic one decides.
        """
        best: tuple[tuple[float, float], Step] | None = None
        analytic = target.models["analytic"]
        for schedule in target.schedules(kernel, device):
            if (
                best
                and self._is_analytic
                and target.least_us(kernel, schedule, device) > best[0][0]
            ):
                continue
            counted = target.features(kernel, schedule, device)
            step = self._step(kernel, (Segment(kernel, schedule),), counted)
            rank = step.predicted_us, 0 if self._is_analytic else analytic(counted, device)
            if best is None or rank < best[0]:
                best = rank, step
            if best[0][0] < UNAFFORDABLE_US and time.monotonic() >= self.deadline:
                break
        assert best, "a kernel has no schedule"
        return best[1]

    def parts(self, step: Step) -> list[Any]:
        """What a step of a plan is to the model. Its price is the sum of theirs."""
        if isinstance(step.work, Gemm | Call | Copy):
            return [self.target.call_features(step.work, self.device)]
        return self.target.phases(step, self)

    def _step(self, work: Work, segments: tuple[Segment, ...], counted: Any) -> Step:
        moved = self.target.bytes_moved(counted, self.device)
        return Step(work, segments, moved, self.cost(counted))


def _ends(work: Work) -> Hashable:
    return frozenset(work.inputs), frozenset(work.outputs)
