"""CPU kernels that take sizes as arguments: a schedule for one size is right at any other."""

from random import Random

import numpy as np
import pytest

from eqsat._core.cpu.schedule import LINE_BYTES
from eqsat._core.index.sizes import dimension
from eqsat._core.ir import builder, composites
from eqsat._core.ir.builder import apply, concat, reduce, transpose
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.numerics import check
from eqsat._core.ir.reductions import ARGMAX, SUM
from eqsat._core.substitution import Substitution
from eqsat._inputs import Signature
from eqsat._settings import settings_of
from eqsat._stored import cached_open_plan
from eqsat.runtime.cpu.compiler import Compiler
from eqsat.runtime.cpu.executor import SizedExecutor
from tests.cpu_helpers import guarded, scheduled, wild_schedule
from tests.helpers import graph_of, tensor

N, D = dimension("n", 1), dimension("d", 1, order=1)
X = tensor(N, D)
WEIGHTS = builder.constant(np.random.default_rng(0).standard_normal((5, 19), np.float32))
SIZES = [(1, 1), (2, 7), (3, 16), (17, 17), (5, 65), (66, 33), (3, 2049), (2051, 3), (1, 70_001)]

QUICK = {"softmax": lambda: [composites.softmax(X, [1])]}
SLOW = {
    "product": lambda: [builder.matmul(transpose(tensor(5, N * D), (1, 0)), WEIGHTS)],
    "concat": lambda: [apply("neg", concat([X, tensor(N, 3, name="y"), X], 1))],
    "transpose": lambda: [apply("relu", transpose(X, (1, 0)))],
    "sums": lambda: [reduce(SUM, X, [0]), reduce(SUM, X, [1])],
    "argmax": lambda: [reduce(ARGMAX, X, [1])],
    "norm": lambda: [composites.standardized(X, [0], 1e-5)[0]],
    "halves": lambda: [apply("mul", *(tensor(N, D, dtype=DType.F16, name=x) for x in "xy"))],
    "products": lambda: [builder.matmul(transpose(X, (1, 0)), tensor(N, 3, name="y"))],
}


def assert_right_at_every_size(graph, code):
    """An access outside an input or an output would end the process."""
    for sizes in SIZES:
        values = dict(zip("nd", sizes, strict=True))
        known = Substitution(lambda each, values=values: values[each.name])(graph)
        inputs = [guarded(x.shape, x.dtype.numpy, at_end=True) for x in known.inputs]
        for x, drawn in zip(inputs, Signature(known).draw(), strict=True):
            x[...] = drawn
        alignment = LINE_BYTES if code.streams else 1
        outputs = [guarded(y.shape, y.dtype.numpy, True, alignment) for y in known.outputs]
        shapes = [x.shape for x in inputs]
        executor = SizedExecutor([], code, shapes, 2, lambda x, values=values: values[x.name])
        executor.at([x.ctypes.data for x in (*inputs, *outputs)])
        faults = [verdict.fault for verdict in check(known, inputs, outputs) if verdict.fault]
        assert not faults, f"{faults} at {sizes}\n{code.plan}"


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_any_plan_under_any_schedule_is_right_at_every_size(name):
    graph, random = graph_of(*(QUICK | SLOW)[name]()), Random(name)
    plans, compiler = cached_open_plan(graph, settings_of("zen3")), Compiler()
    by_kernels = {tuple(step.work for step in each.plan.steps): each for each in plans.plans[::-1]}
    for sampled in dict.fromkeys(x.sample for x in (*by_kernels.values(), plans.plans[-1])):
        values = dict(zip(plans.dimensions, sampled, strict=True))
        plan, known = plans.nearest(values).plan, Substitution.of(values)
        assert_right_at_every_size(graph, compiler.code(plan, values))
        wild = scheduled(plan, lambda kernel, known=known: wild_schedule(random, known(kernel)))
        assert_right_at_every_size(graph, compiler.code(wild, values))
