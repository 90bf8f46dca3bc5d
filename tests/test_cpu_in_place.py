"""An output that takes the memory of an input, on the cpu back end."""

import random

import numpy as np
import pytest

import eqsat
from eqsat.runtime.cpu.compiler import Compiler
from eqsat.runtime.cpu.executor import CpuExecutor
from eqsat.runtime.cpu.in_place import may_overwrite
from tests.cpu_helpers import scheduled, wild_schedule

SCHEDULES = 2


@pytest.mark.parametrize(
    ("function", "is_safe"),
    [
        (lambda x: (x * 2 + 1, x * x), True),
        (lambda x: (x / (x * x).sum(1, keepdims=True),), True),
        (lambda x: (np.cumsum(x, 1) * x,), True),
        (lambda x: (x.T + x,), False),
    ],
)
def test_an_input_is_overwritten_only_where_no_bit_changes(function, is_safe):
    x = np.random.default_rng(0).standard_normal((37, 37), np.float32)
    best, draw = eqsat.jit(function, backend="cpu").program(x)._plan, random.Random(0)
    old, new = best.inputs[0], best.outputs[0].buffer
    assert may_overwrite(best, old, new) == is_safe
    for _ in range(SCHEDULES * is_safe):
        plan = scheduled(best, lambda kernel: wild_schedule(draw, kernel))
        want = CpuExecutor(plan, [x.shape], 2)([x])
        got = [x.copy(), *map(np.empty_like, want[1:])]
        executor = CpuExecutor(Compiler().code(plan, successors={old: new}), [x.shape], 2)
        executor.at([y.ctypes.data for y in (got[0], *got)])
        np.testing.assert_array_equal(got, want)
