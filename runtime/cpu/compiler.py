"""Compiles plans for this processor. The plans of one compiler share their code and weights."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from eqsat._core.cpu.schedule import Loops
from eqsat._core.index.sizes import Dimension
from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Plan
from eqsat._core.support.collector import seldom_collecting
from eqsat.runtime.cpu.codegen import Routine
from eqsat.runtime.cpu.jit import Library, instruction_set
from eqsat.runtime.cpu.jobs import Argument, Job, jobs_of
from eqsat.runtime.cpu.panels import Panels


class CpuCode(NamedTuple):
    """It serves any values of the plan's open dimensions."""

    plan: Plan  # With a step for each job.
    jobs: list[Job]
    addresses: Mapping[str, int]  # Of each routine, by its name.
    constants: dict[Argument, Array]
    streams: bool  # Then every output must start on a cache line.
    libraries: list[Library]  # They must stay alive.


class Compiler:
    def __init__(self) -> None:
        self._isa = instruction_set()
        self._routines: dict[Hashable, Routine] = {}
        self._addresses: dict[str, int] = {}
        self._libraries: list[Library] = []
        self._weights: dict[Hashable, Array] = {}

    @property
    def lines(self) -> int:
        """Of all the IR that it has compiled."""
        sources = {routine.name: routine.source for routine in self._routines.values()}
        return sum(source.count("\n") for source in sources.values())

    @seldom_collecting()
    def code(
        self,
        plan: Plan,
        sample: Mapping[Dimension, int] | None = None,
        successors: Mapping[Buffer, Buffer] | None = None,
    ) -> CpuCode:
        jobs, lowered = jobs_of(plan, self._isa, sample, self._routines, successors)
        new = {x.name: x.source for x, *_ in jobs if x.name not in self._addresses}
        if new:
            self._libraries.append(library := Library(new.values(), self._isa))
            self._addresses |= {name: library.address(name) for name in new}
        constants: dict[Argument, Array] = {}
        for argument in dict.fromkeys(x for job in jobs for x in job.arguments):
            buffer = argument.matrix.buffer if isinstance(argument, Panels) else argument
            if isinstance(buffer, Buffer) and buffer in plan.constants:
                constants[argument] = self._weight(plan.constants[buffer], argument)
        schedules = (schedule for _, schedule in plan.segments)
        streams = bool(sample) and any(isinstance(x, Loops) and x.streams for x in schedules)
        return CpuCode(lowered, jobs, self._addresses, constants, streams, self._libraries)

    def _weight(self, node: Node, argument: Argument) -> Array:
        place = {x: i for i, x in enumerate(upstream([node]))}
        term = tuple((x.op, *map(place.get, x.operands)) for x in place)
        key = term, argument.matrix[1:] if isinstance(argument, Panels) else None
        if key not in self._weights:
            value = dense(constant_value(node), node.dtype)
            self._weights[key] = argument.packed(value) if isinstance(argument, Panels) else value
        return self._weights[key]


def dense(array: Any, dtype: DType) -> Array:
    return np.require(array, requirements=["C", "A", "E"]).view(dtype.numpy)
