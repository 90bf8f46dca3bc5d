"""Independent work in one launch, and tiles written straight into their concat."""

from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.reductions import MAX, SUM
from tests.helpers import assert_right, graph_of, planned, tensor


def test_independent_reductions_share_a_launch():
    shapes = [(300, 64), (17, 900), (40, 7)]
    graph = graph_of(*(b.reduce(MAX, tensor(*s, name=str(s)), [1]) for s in shapes))
    plan = planned(graph)
    assert [len(step.segments) for step in plan.steps] == [3]
    assert_right(graph, plan)


def test_a_norm_of_many_tensors_is_two_launches():
    xs = [tensor(n * 1_000_003, name=f"x{n}") for n in range(1, 6)]
    total = b.reduce(SUM, b.concat([b.apply("mul", x, x) for x in xs], 0))
    plan = planned(graph_of(b.apply("sqrt", total)))
    assert len(plan.launches) <= 2
    assert plan.bytes_moved < 1.01 * 4 * sum(x.type.size for x in xs)


def test_tiles_are_written_straight_into_their_regions_along_three_axes():
    def assembled(depth, name, rows):
        if depth == 3:
            return composites.softmax(tensor(2, rows, 40, name=name), [len(set(name))])
        return b.concat([assembled(depth + 1, name + side, rows) for side in "ab"], depth)

    plan = planned(graph_of(assembled(0, "", 33)))
    assert [len(step.work.outputs) for step in plan.steps] == [1]
    assert_right(graph_of(assembled(0, "", 33)), plan)


def test_the_library_writes_a_tile_into_its_region():
    tiles = [b.matmul(tensor(300, 64, name=f"x{i}"), tensor(64, 500, name=f"y{i}")) for i in "ab"]
    graph = graph_of(b.concat(tiles, 1))
    plan = planned(graph)
    assert (plan.library_calls, plan.launches) == (2, [])
    assert_right(graph, plan)
