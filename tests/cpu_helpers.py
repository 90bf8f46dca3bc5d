"""Runs plans on the cpu back end under any schedule, and between pages that cannot be touched."""

import ctypes
import mmap
from dataclasses import fields, replace

import numpy as np
import pytest

from eqsat._core.cpu.axes import domain_of
from eqsat._core.cpu.nest import longest
from eqsat._core.cpu.schedule import LINE_BYTES, Loops, Tiling
from eqsat._core.ir.numerics import check
from eqsat._core.plan.plan import Segment
from eqsat._settings import profile
from eqsat.runtime.cpu import jit
from eqsat.runtime.cpu.executor import CpuExecutor

AVX512 = jit.InstructionSet("x86_64-unknown-linux-gnu", "x86-64-v4", jit._AVX2 | jit._AVX512)
AVX2 = jit.InstructionSet("x86_64-unknown-linux-gnu", "x86-64-v3", jit._AVX2)
ARM = jit.InstructionSet("aarch64-unknown-linux-gnu", "generic", frozenset())

# The values of EQSAT_CPU_FEATURES that give different code here.
FEATURES = ["native"] + ["avx2"] * jit.instruction_set().has_avx512
QUICK_FEATURES = [FEATURES[0], *(pytest.param(x, marks=pytest.mark.slow) for x in FEATURES[1:])]


def with_vectors_of(size):
    return replace(profile("cpu"), vector_bytes=size)


def scheduled(plan, choose):
    """The plan with `choose(kernel)` as the schedule of each kernel."""
    steps = (
        replace(step, segments=tuple(Segment(k, choose(k)) for k, _ in step.segments))
        for step in plan.steps
    )
    return replace(plan, steps=tuple(steps))


def wild_schedule(random, kernel):
    """One that extraction might never offer. It must be right all the same."""
    domain, lanes = domain_of(kernel), random.choice([4, 8, 16])

    def tiling(extents):
        axis = random.choice([*domain.rows, *domain.columns[longest(kernel)]])
        return Tiling(axis.of == "r", axis.stride, random.choice(extents), random.choice([1, 1, 3]))

    flags = [field.name for field in fields(Loops) if field.type is bool]
    return Loops(
        lanes,
        tiling([lanes, 2 * lanes]),
        random.choice([None, tiling([2, 3, 4])]),
        chunks=random.choice([1, 7]),
        **{flag: random.random() < 0.5 for flag in flags},
    )


def guarded(shape, dtype, at_end, alignment=1):
    """An array that ends, or else starts, where a page begins that kills the process if touched."""
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    memory[:] = 0xFF
    for offset in 0, room + mmap.PAGESIZE:
        page = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (room - size) // alignment * alignment * at_end
    return memory[start : start + size].view(dtype).reshape(shape)


def run_guarded(plan, inputs, threads=2):
    """The outputs, which must be the same with the guards at either end."""
    executor, runs = CpuExecutor(plan, [x.shape for x in inputs], threads), []
    streams = any(schedule.streams for _, schedule in plan.segments)
    for at_end in True, False:
        given = [guarded(x.shape, x.dtype, at_end) for x in inputs]
        for copy, x in zip(given, inputs, strict=True):
            copy[...] = x
        outputs = [
            guarded(shape, buffer.dtype.numpy, at_end, LINE_BYTES if streams else 1)
            for buffer, shape in plan.outputs
        ]
        executor.at([x.ctypes.data for x in (*given, *outputs)])
        runs.append([y.copy() for y in outputs])
    assert [y.tobytes() for y in runs[0]] == [y.tobytes() for y in runs[1]]
    return runs[0]


def assert_right_guarded(graph, plan, inputs):
    faults = [v.fault for v in check(graph, inputs, run_guarded(plan, inputs)) if v.fault]
    assert not faults, f"{faults}\n{graph}\n{plan}"
