"""The plans of a graph with open dimensions, and the choice among them at a call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from eqsat._core.index.sizes import Dimension
from eqsat._core.plan.plan import Plan


class Sampled(NamedTuple):
    """A plan that is right at any size. Its schedules and its price are those for `sample`."""

    sample: tuple[int, ...]  # A value for each dimension.
    plan: Plan


@dataclass(frozen=True)
class OpenPlan:
    dimensions: tuple[Dimension, ...]
    plans: tuple[Sampled, ...]

    def nearest(self, values: Mapping[Dimension, int]) -> Sampled:
        """By ratio. So each plan serves the range of sizes around its sample."""
        here = [math.log1p(values[each]) for each in self.dimensions]
        return min(self.plans, key=lambda x: math.dist(here, list(map(math.log1p, x.sample))))

    def values_of(self, sampled: Sampled) -> dict[Dimension, int]:
        return dict(zip(self.dimensions, sampled.sample, strict=True))
