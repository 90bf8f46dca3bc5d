"""Candidate steps as a problem for the solver, and its choices as steps again."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Bundle, Step, Work
from eqsat._core.plan.renaming import renamed_work
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.solve.problem import Choice, Option, Problem


class Pool:
    """It only grows, so a choice stays valid. A buffer is the value of its number."""

    def __init__(self, steps: Iterable[Step], buffers: Buffers, pricer: Pricer) -> None:
        self.steps: list[Step] = []
        self._buffers, self._pricer = buffers, pricer
        self._options: list[Option] = []
        self._numbers: dict[Work, int] = {}
        self._unused_numbers = itertools.count(-1, -1)
        self.first: Choice = {}  # Each value's first producer. These form no cycle.
        self.add(steps)

    def add(self, steps: Iterable[Step]) -> Choice:
        """Returns the choice of these steps for their outputs."""
        choice: Choice = {}
        for step in steps:
            if (number := self._numbers.setdefault(step.work, len(self.steps))) == len(self.steps):
                self.steps.append(step)
                outputs, inputs = self._values(step.work.outputs), self._values(step.work.inputs)
                self._options.append(Option(step.predicted_us, outputs, inputs))
            for value in self._options[number].outputs:
                choice[value] = number
                self.first.setdefault(value, number)
        return choice

    def problem(self, start: Choice) -> Problem:
        return Problem(list(self._options), self._values(self._buffers.outputs), self.first | start)

    def chosen(self, problem: Problem, choice: Choice) -> list[Step]:
        """The chosen steps, each as early as its inputs allow."""
        needed, depth = problem.needed(choice), dict[int, int]()
        makes: dict[int, set[int]] = {}
        for value in needed:
            inputs = problem.options[choice[value]].inputs
            depth[value] = 1 + max(map(depth.__getitem__, inputs), default=0)
            makes.setdefault(choice[value], set()).add(value)
        order = sorted(makes, key=lambda number: depth[min(makes[number])])
        writers = Counter(buffer for n in order for buffer in self.steps[n].work.outputs)
        return [self._making_only(self.steps[n], makes[n], writers) for n in order]

    def _making_only(self, step: Step, wanted: set[int], writers: Counter[Buffer]) -> Step:
        """Another step may make its other outputs, and no buffer may be written twice."""
        work = step.work
        others = [buffer for buffer in work.outputs if buffer.number not in wanted]
        if isinstance(work, Bundle | Call):
            others = [buffer for buffer in others if writers[buffer] > 1]
        if not others:
            return step
        if isinstance(work, Bundle | Call):  # It cannot do without them, so they stay, as scratch.
            scratch = {b: Buffer(next(self._unused_numbers), b.dtype, b.size) for b in others}
            return self._pricer.price(renamed_work(work, lambda b: scratch.get(b, b)))
        assert isinstance(work, Kernel)
        return self._pricer.price(Kernel(tuple(s for s in work.stores if s.buffer not in others)))

    def _values(self, among: Sequence[Buffer]) -> tuple[int, ...]:
        return tuple(b.number for b in among if b.size and b not in self._buffers.sources)
