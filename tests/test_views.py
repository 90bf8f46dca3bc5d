"""What the view rules reach, and what they must not."""

import numpy as np
import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from tests.helpers import reaches, sliced, tensor

X, Y, Z = (tensor(4, 4, 6, name=name) for name in "xyz")


def test_a_chain_of_reshapes_is_one_or_none():
    chain = b.squeeze(b.unsqueeze(b.reshape(X, (16, 6)), [0]), [0])
    assert reaches(b.reshape(chain, (96,)), b.reshape(X, (96,)))
    assert reaches(b.reshape(chain, X.shape), X)


@pytest.mark.parametrize(
    "nothing",
    [
        b.reshape(X, X.shape),
        b.node(ops.Broadcast(X.shape), X),
        b.cast(X, DType.F32),
        b.pad(X, 1, 0, 0, b.fill(1, DType.F32)),
        sliced(X, 2, None),
        b.transpose(X, (0, 1, 2)),
        b.concat([X], 0),
        b.concat([tensor(4, 0, 6, name="a"), X, tensor(4, 0, 6, name="b")], 1),
    ],
)
def test_an_op_that_changes_nothing_vanishes(nothing):
    assert reaches(nothing, X)


def test_keeping_the_shape_is_not_changing_nothing():
    assert not reaches(b.transpose(X, (1, 0, 2)), X)
    assert not reaches(sliced(X, 0, None, None, -1), X)


def test_transposes_compose_in_order():
    twice = b.transpose(b.transpose(X, (1, 2, 0)), (0, 2, 1))
    assert reaches(twice, b.transpose(X, (1, 0, 2)))
    assert reaches(b.transpose(b.transpose(X, (1, 2, 0)), (2, 0, 1)), X)


def test_moving_only_unit_axes_is_a_reshape():
    x = tensor(3, 1, 5)
    assert reaches(b.transpose(x, (1, 0, 2)), b.reshape(x, (1, 3, 5)))
    assert not reaches(b.transpose(x, (2, 1, 0)), b.reshape(x, (5, 1, 3)))


@pytest.mark.parametrize(
    ("outer", "middle", "vanishes"),
    [
        (DType.F16, DType.F32, True),
        (DType.I16, DType.F32, True),
        (DType.BOOL, DType.U8, True),
        (DType.F32, DType.F16, False),
        (DType.F16, DType.BF16, False),
        (DType.I32, DType.F32, False),
        (DType.F32, DType.I64, False),
    ],
)
def test_a_cast_there_and_back_vanishes_only_if_lossless(outer, middle, vanishes):
    x = tensor(3, dtype=outer)
    assert reaches(b.cast(b.cast(x, middle), outer), x) == vanishes


def test_a_slice_of_a_slice_is_one():
    assert reaches(sliced(sliced(X, 2, None, None, -1), 2, 1, None, 2), sliced(X, 2, 4, None, -2))
    both = b.take_ranges(X, {0: range(1, 4), 2: range(2)})
    assert reaches(sliced(sliced(X, 0, 1, None), 2, 2), both)


def test_a_concat_of_transposes_is_a_transpose_of_a_concat():
    joined = b.concat([b.transpose(x, (2, 0, 1)) for x in (X, Y, Z)], 0)
    assert reaches(joined, b.transpose(b.concat([X, Y, Z], 2), (2, 0, 1)))


def test_nested_concats_flatten_in_order():
    nested = b.concat([b.concat([X, Y], 0), Z], 0)
    assert reaches(nested, b.concat([X, Y, Z], 0))
    assert not reaches(nested, b.concat([Z, X, Y], 0), beside=[b.concat([Z, X, Y], 0)])


def test_swapped_slices_are_a_roll():
    swapped = b.concat([sliced(X, 2, 2, None), sliced(X, 2, 2)], 2)
    assert reaches(swapped, b.node(ops.Roll(2, 2), X))


def flat_gather(x, positions):
    return b.gather(b.reshape(x, (x.type.size,)), positions, 0)


def test_a_gather_is_an_upsample_only_if_it_names_the_right_elements():
    x = tensor(3, 5)
    wide = b.broadcast(b.reshape(x, (3, 1, 5, 1)), (3, 2, 5, 3))
    upsampled = b.reshape(wide, (6, 15))
    order = np.arange(15).reshape(3, 5)
    assert reaches(flat_gather(x, order.repeat(2, 0).repeat(3, 1)), upsampled)
    order[1, [2, 3]] = order[1, [3, 2]]
    assert not reaches(
        flat_gather(x, order.repeat(2, 0).repeat(3, 1)), upsampled, beside=[upsampled]
    )


@pytest.mark.parametrize(
    ("condition", "chosen"), [([True] * 6, X), ([False] * 6, Y), ([True] * 5 + [False], None)]
)
def test_a_uniform_condition_is_its_branch(condition, chosen):
    where = b.apply("where", b.constant(np.array(condition)), X, Y)
    assert [x for x in (X, Y) if reaches(where, x)] == [chosen] * bool(chosen)


def test_a_gather_picks_an_input_out_of_a_concat_by_its_real_meaning():
    both, second = b.concat([X, Y], 0), np.arange(96, 192).reshape(X.shape)
    assert reaches(flat_gather(both, second), Y)
    for uniform in 0, 1:
        assert not any(reaches(flat_gather(both, np.full(X.shape, uniform)), x) for x in (X, Y))


@pytest.mark.parametrize("positions", [range(6), range(1, 6, 2), range(5, -1, -1)])
def test_a_strided_gather_is_a_slice(positions):
    goal = X if positions == range(6) else b.take_ranges(X, {2: positions})
    assert reaches(b.gather(X, np.array(positions), 2), goal)


def test_a_chain_of_views_that_equals_one_view_becomes_it():
    flat = b.reshape(b.transpose(X, (2, 0, 1)), (6, 16))
    assert reaches(b.reshape(b.transpose(flat, (1, 0)), X.shape), X)
    assert reaches(b.transpose(sliced(b.transpose(X, (2, 0, 1)), 0, 3), (1, 2, 0)), sliced(X, 2, 3))


def test_a_slice_of_a_concat_takes_from_its_parts():
    both = b.concat([X, Y], 2)
    assert reaches(sliced(both, 2, 6, None), Y)
    assert reaches(sliced(both, 2, 4, 8), b.concat([sliced(X, 2, 4, 6), sliced(Y, 2, 2)], 2))


def test_adjacent_slices_join():
    assert reaches(b.concat([sliced(X, 2, 1, 3), sliced(X, 2, 3, 5)], 2), sliced(X, 2, 1, 5))
    assert reaches(b.concat([sliced(X, 2, n, n + 2) for n in (0, 2, 4)], 2), X)


def test_strided_slices_joined_are_a_permutation():
    x = tensor(3, 8, 10)
    corners = [sliced(sliced(x, 1, i, None, 2), 2, j, None, 2) for j in (0, 1) for i in (0, 1)]
    moved = b.transpose(b.reshape(x, (3, 4, 2, 5, 2)), (4, 2, 0, 1, 3))
    assert reaches(b.concat(corners, 0), b.reshape(moved, (12, 4, 5)), beside=[moved])
