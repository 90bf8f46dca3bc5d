"""Column generation: the solver chooses, and its choices suggest further candidates.

Kernels could be joined in exponentially many ways, so the pool starts with few joins. It then gets
those of promising plans, and the solver chooses again. The last choice is the plan.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat._core.plan.plan import Step
from eqsat.extract.fusion.pool import Pool
from eqsat.extract.solve.extractors import Extractor, checked
from eqsat.extract.solve.local import local_search, switches
from eqsat.extract.solve.problem import Choice, Problem, Solved

MAX_ROUNDS = 4
LEAST_GAIN = 0.001  # Of the best price. A smaller one is far within the cost model's error.
NEAR = 1.1  # Times the best price. A plan below that is worth going on from.


class Selection(NamedTuple):
    """The extractor's part: the candidates, as steps and as a problem, and what it chose."""

    pool: list[Step]
    problem: Problem
    solved: Solved


class Generation:
    """`joined` gives ever fewer launches that do the work of a plan's steps."""

    def __init__(
        self,
        pool: Pool,
        joined: Callable[[list[Step]], Iterator[list[Step]]],
        launch_us: float,
        deadline: float,
    ) -> None:
        self._pool, self._joined = pool, joined
        self._launch_us, self._deadline = launch_us, deadline
        self._tried: set[frozenset[int]] = set()
        self._best: Choice = {}
        self._best_us = math.inf

    def explore(self, budget: int) -> None:
        """Adds the joins of the cheapest plan, and of those that many launches make costlier.

        It goes from plan to plan by one switch at a time, always from the cheapest that it has not
        yet left, until it has joined `budget` steps.
        """
        problem = self._pool.problem({})
        cheapest = local_search(problem, self._pool.first)
        reached = {self._try(problem, cheapest): cheapest}  # One plan for each joined price.
        if not budget:
            return
        launch_free, fixed_us = self._without_launches(problem)
        start = local_search(launch_free, cheapest)
        if self._is_promising(launch_free.cost(start) + fixed_us):
            reached.setdefault(self._try(problem, start), start)
        left: set[float] = set()
        while (start_us := min(reached.keys() - left, default=math.inf)) < self._best_us * NEAR:
            left.add(start_us)
            start = reached[start_us]
            for free_us, number in sorted(switches(launch_free, start)):
                if self._best_us not in left:  # A better plan has turned up.
                    break
                if not self._is_promising(free_us + fixed_us):
                    break
                budget -= len(problem.needed(start))
                if budget < 0 or time.monotonic() >= self._deadline:
                    return
                choice = start | dict.fromkeys(problem.options[number].outputs, number)
                reached.setdefault(self._try(problem, choice), choice)

    def select(self, extractor: Extractor, is_thorough: bool) -> tuple[list[Step], Selection]:
        for remaining in reversed(range(MAX_ROUNDS)):
            problem = replace(self._pool.problem(self._best), is_thorough=is_thorough)
            solved = checked(extractor, problem, max(self._deadline - time.monotonic(), 0.0))
            pool, cost = list(self._pool.steps), problem.cost(solved.choice)
            self._best_us = min(self._best_us, cost)
            wanted_us = self._best_us * (1 - LEAST_GAIN)
            if not (remaining and self._try(problem, solved.choice) < wanted_us):
                break
        return self._pool.chosen(problem, solved.choice), Selection(pool, problem, solved)

    def _without_launches(self, problem: Problem) -> tuple[Problem, float]:
        """Prices without what joined kernels pay only once, and that amount.

        They share a launch and their wait for memory, which is about all that a tiny kernel costs.
        """
        kernels_us = [step.predicted_us for step in self._pool.steps if step.segments]
        fixed_us = min([*kernels_us, 2 * self._launch_us])
        options = [
            option._replace(cost=max(option.cost - fixed_us * (step.kind in ("kernel", "copy")), 0))
            for option, step in zip(problem.options, self._pool.steps, strict=False)
        ]
        return replace(problem, options=options), fixed_us

    def _try(self, problem: Problem, choice: Choice) -> float:
        """The price of a new plan with its joins. Those of the best so far enter the pool."""
        numbers = frozenset(choice[value] for value in problem.needed(choice))
        if numbers in self._tried:
            return math.inf
        self._tried.add(numbers)
        plans = [chosen := self._pool.chosen(problem, choice), *self._joined(chosen)]
        price_us = sum(step.predicted_us for step in plans[-1])
        if self._is_promising(price_us):
            *_, self._best = map(self._pool.add, plans)
            self._best_us = price_us
        return price_us

    def _is_promising(self, least_us: float) -> bool:
        return least_us < self._best_us * (1 - LEAST_GAIN)
