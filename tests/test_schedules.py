"""Every option of the kernel template is right on ragged shapes, and is chosen where it pays."""

from dataclasses import replace
from random import Random

import pytest

from eqsat._core.gpu.grid import grid_of
from eqsat._core.gpu.schedule import Rows, Tiles
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import ARGMAX, MAX, SUM
from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.plan import Segment
from eqsat._settings import profile
from eqsat.extract._targets import bytes_moved
from eqsat.extract.gpu.schedules import schedules
from eqsat.runtime.cuda.codegen import generate
from tests.helpers import ON_CUDA, assert_right, graph_of, planned, sliced, tensor


def softmax(x):
    return [b.carried_as(composites.softmax(b.widened(x), [1]), x.dtype)]


def padded_max(x):
    return [b.reduce(MAX, b.pad(b.concat([x, x], 1), 1, 1, 2, b.fill(1, x.dtype)), [1])]


def padded(x):
    return [b.pad(b.concat([sliced(x, 1, 3, None), x], 1), 1, 1, 2, b.fill(1, x.dtype))]


def group_scale(x, group=32):
    centred = b.apply("sub", x, b.reduce(MAX, x, [1], keepdims=True))
    groups = b.reshape(centred, (x.shape[0], x.shape[1] // group, group))
    scale = b.reduce(MAX, b.apply("abs", groups), [2], keepdims=True)
    return [b.reshape(b.apply("div", groups, scale), x.shape), scale]


def rows_and_columns(x):
    return [b.reduce(kind, b.widened(x), [axis]) for kind, axis in [(SUM, 1), (SUM, 0), (MAX, 0)]]


def transposed_softmax(x):
    return [b.transpose(softmax(x)[0], (1, 0))]


def transposed(x):
    return [b.transpose(x, (1, 0))]


def row_argmax(x):
    return [b.reduce(ARGMAX, x, [1])]


def column_sum(x):
    return [b.reduce(SUM, b.widened(x), [0])]


# For each option: a graph, a large shape that should get it, a small ragged one, and its mark.
OPTIONS = {
    "part of a warp": (
        softmax,
        (200_000, 64),
        lambda n: (n, 40),
        lambda k, s: s.column_threads < 32,
    ),
    "cluster": (softmax, (900, 200_000), lambda n: (3, 9000 + n), lambda k, s: s.cluster > 1),
    "peeled head": (softmax, (9000, 3001), lambda n: (11, 2 * n + 101), lambda k, s: s.anchor),
    "groups": (group_scale, (5000, 4096), lambda n: (n, 96), lambda k, s: k.group > 1),
    "partials": (rows_and_columns, (30_011, 3000), lambda n: (3000 + n, 77), lambda k, s: k.folds),
    "narrow rows": (
        row_argmax,
        (4_000_000, 11),
        lambda n: (8 * n, 7),
        lambda k, s: s.row_lanes > 1,
    ),
    "few columns": (
        column_sum,
        (9_000_000, 5),
        lambda n: (n * 8 + 1, 3),
        lambda k, s: s.row_lanes > 1 < s.lanes,
    ),
    "transposed": (
        transposed_softmax,
        (64_000, 512),
        lambda n: (8 * n, 88),
        lambda k, s: s.row_lanes > 1 < s.lanes,
    ),
    "deinterleave": (
        transposed,
        (8_000_000, 3),
        lambda n: (16 * n, 3),
        lambda k, s: s.deinterleave,
    ),
}


def having(name, segments):
    return [s for s in segments if isinstance(s.schedule, Rows) and OPTIONS[name][3](*s)]


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_chosen_where_it_pays(name):
    build, shape, _, _ = OPTIONS[name]
    graph = graph_of(*build(tensor(*shape, dtype=DType.F16)))
    plan = planned(graph)
    assert having(name, plan.segments), plan
    assert plan.bytes_moved < 1.2 * graph.least_bytes


def alternatives(plan):
    """The plan with one kernel on another schedule, in every way."""
    for i, step in enumerate(plan.steps):
        for schedule in (
            schedules(step.work, profile("h100")) if isinstance(step.work, Kernel) else ()
        ):
            other = replace(step, segments=(Segment(step.work, schedule),))
            yield (
                other.segments,
                replace(plan, steps=(*plan.steps[:i], other, *plan.steps[i + 1 :])),
            )


@pytest.mark.parametrize("dtype", [DType.BF16, pytest.param(DType.F32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_right_on_ragged_shapes(name, dtype):
    build, _, small, _ = OPTIONS[name]
    random = Random(f"{name} {dtype}")
    graph = graph_of(*build(tensor(*small(random.randint(5, 70)), dtype=dtype)))
    if name == "partials":
        plan = planned(graph, disable=["split_rounding", "split_exact"], cost_model=bytes_moved)
    else:
        plan = planned(graph, disable=["split"])
    plans = [other for segments, other in alternatives(plan) if having(name, segments)]
    assert plans, plan
    for other in random.sample(plans, min(len(plans), 2)):
        assert_right(graph, other, backends=ON_CUDA)  # The others follow no GPU's schedule.


@pytest.mark.parametrize("group", [2, 8, 256])
def test_groups_lie_within_a_thread_or_span_warps(group):
    graph = graph_of(*group_scale(tensor(5, 3 * group, dtype=DType.F16), group))
    plan = planned(graph)
    assert [kernel.group for kernel, _ in plan.segments] == [group]
    assert_right(graph, plan)


@pytest.mark.parametrize("dtype", [DType.I8, DType.F16, DType.F32])
@pytest.mark.parametrize("build", [padded, padded_max])
def test_loads_stay_wide_through_a_misaligned_concat_and_pad(build, dtype):
    def loads_runs(plan):
        return any("load_run<" in launch.source for launch in generate(plan).values())

    large = planned(graph_of(*build(tensor(40_000, 1001, dtype=dtype))), disable=["reductions"])
    assert loads_runs(large) or dtype is DType.F32  # Single words coalesce well enough.
    graph = graph_of(*build(tensor(7, 333, dtype=dtype)))
    plans = [p for _, p in alternatives(planned(graph, disable=["reductions"])) if loads_runs(p)]
    assert_right(graph, plans[0], backends=ON_CUDA)


def test_tiles_are_right_at_their_edges():
    graph = graph_of(b.transpose(tensor(3, 70, 136, dtype=DType.BF16), (0, 2, 1)))
    plans = [p for ((_, s),), p in alternatives(planned(graph)) if isinstance(s, Tiles)]
    assert len(plans) == 2
    for plan in plans:
        assert_right(graph, plan, backends=ON_CUDA)


def test_a_profile_without_clusters_gets_none_and_still_reads_statistics_once():
    graph = graph_of(*softmax(tensor(20_000, 200_000, dtype=DType.F16)))
    plan = planned(graph, "a100")
    assert {grid_of(step).cluster for step in plan.steps} == {1}
    assert plan.bytes_moved < 1.51 * graph.least_bytes
