"""A plan's steps as routines, each with the buffers that it runs on."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from eqsat._core.cpu.nest import is_map, longest, nest_of
from eqsat._core.cpu.schedule import Loops
from eqsat._core.index.sizes import Dimension, Factor, is_open, larger, smaller
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Scatter
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Plan
from eqsat._core.plan.products import Gemm
from eqsat._core.plan.renaming import renumbered
from eqsat._core.substitution import Substitution
from eqsat.runtime.cpu import blas, callbacks, panels, scatter, top_k
from eqsat.runtime.cpu.codegen import Routine, generate
from eqsat.runtime.cpu.in_place import overwriting
from eqsat.runtime.cpu.jit import InstructionSet
from eqsat.runtime.cpu.lowering import lowered

MIN_CHUNK_POINTS = 1 << 16  # Of a kernel that has outgrown the sample at which one thread did best.


class SizeWords(NamedTuple):
    """Stands for an array with the value of each of these at a call."""

    factors: tuple[Factor, ...]


# A `DType` stands for BLAS's function, and a `Call` for the Python function that does it.
Argument: TypeAlias = Buffer | panels.Panels | DType | Call | SizeWords


class Job(NamedTuple):
    routine: Routine
    arguments: tuple[Argument, ...]
    chunks: int
    step: int  # Its place in the plan. One step may be several jobs.


def jobs_of(
    plan: Plan,
    isa: InstructionSet,
    sample: Mapping[Dimension, int] | None = None,
    known: dict[Hashable, Routine] | None = None,
    successors: Mapping[Buffer, Buffer] | None = None,
) -> tuple[list[Job], Plan]:
    """With the plan that has a step for each job. Open sizes were scheduled for the `sample`.

    Code is generated for buffers numbered from 0, so that a network's layers share it. `successors`
    has, for some inputs, the output that will lie in the same memory.
    """
    values, routines = sample or {}, {} if known is None else known
    sampled = Substitution.of(values)
    # The code serves every size. It is only its heuristics that read the samples.
    tuned = Substitution(lambda each: each.sampled_at(values[each]))

    def product(work: Gemm, number: int) -> Job:
        a, b, result = work.tensors
        plain = type(work)(*(x._replace(buffer=_anonymous(x.buffer)) for x in work.tensors))
        arguments: tuple[Argument, ...] = a.buffer, b.buffer, result.buffer, a.buffer.dtype
        generate_product, chunks = blas.generate_product, work.flops // blas.MIN_TASK_FLOPS
        if isinstance(work, panels.PanelGemm):
            arguments = a.buffer, panels.Panels.of(b, isa), result.buffer
            key: Hashable = plain
            generate_product = panels.generate_product
        else:
            chunks, key = smaller(chunks, blas.MAX_CALLERS), (plain, blas.parts_of(sampled(plain)))
        if key not in routines:
            routines[key] = generate_product(tuned(plain) if values else plain, isa)
        return _job(routines[key], arguments, chunks, number)

    def library(call: Call, number: int) -> Job:
        is_scatter = isinstance(call.op, Scatter)
        chunks = (scatter if is_scatter else callbacks).chunks_of(call)
        if not (is_scatter or top_k.takes(call)):
            arguments: tuple[Argument, ...] = call, *call.inputs, *call.outputs
            return _job(callbacks.generate_callback(call), arguments, chunks, number)
        operands = tuple(x._replace(buffer=_anonymous(x.buffer)) for x in call.operands)
        if (plain := Call(call.op, operands, ())) not in routines:
            generate_call = scatter.generate_scatter if is_scatter else top_k.generate_top_k
            routines[plain] = generate_call(tuned(plain) if values else plain, isa)
        buffers = (*(x.buffer for x in call.operands), *call.outputs)
        return _job(routines[plain], buffers, chunks, number)

    def launch(kernel: Kernel, schedule: Hashable, number: int) -> Job:
        assert isinstance(schedule, Loops), "the plan is for another target"
        kernel, schedule = overwriting(kernel, schedule, successors or {})
        plain, points = renumbered(kernel), kernel.rows * longest(kernel)
        own = tuned(plain) if values else plain
        undivided = is_map(own) and [x.is_in_one_task for x in nest_of(own, schedule).outer]
        if (key := (plain, replace(schedule, chunks=1), *(undivided or ()))) not in routines:
            routines[key] = generate(own, schedule, plan.always_round, isa)
        chunks = schedule.chunks * points // max(sampled(points), 1)
        if schedule.chunks == 1 and is_open(points):
            chunks = points // max(2 * sampled(points), MIN_CHUNK_POINTS)
        return _job(routines[key], (*kernel.inputs, *kernel.outputs), chunks, number)

    groups, jobs = lowered(plan, isa.vector_bytes // 4, sampled), list[Job]()
    for number, group in enumerate(groups):
        for step in group:
            jobs += [product(step.work, number)] if isinstance(step.work, Gemm) else []
            jobs += [library(step.work, number)] if isinstance(step.work, Call) else []
            jobs += [launch(*segment, number) for segment in step.segments]
    return jobs, replace(plan, steps=tuple(itertools.chain(*groups)))


def _job(routine: Routine, arguments: tuple[Argument, ...], chunks: int, step: int) -> Job:
    sizes = (SizeWords(routine.factors),) if routine.factors else ()
    return Job(routine, arguments + sizes, larger(chunks, 1), step)


def _anonymous(buffer: Buffer) -> Buffer:
    return Buffer(0, buffer.dtype, buffer.size)
