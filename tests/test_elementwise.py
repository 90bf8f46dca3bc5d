"""Elementwise ops move through views and concats."""

import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType
from tests.helpers import reaches, sliced, tensor

X, Y = (tensor(4, 1, 4, 6, name=name) for name in "xy")
VIEWS = {
    "reshape": lambda x: b.reshape(x, (16, 6)),
    "transpose": lambda x: b.transpose(x, (3, 1, 0, 2)),
    "slice": lambda x: sliced(x, 2, None, None, -2),
    "broadcast": lambda x: b.broadcast(x, (4, 3, 4, 6)),
}


def exp(x):
    return b.apply("exp", x)


def test_a_binary_op_moves_through_a_reshape_and_reshapes_its_other_operand():
    z = tensor(16, 6, name="z")
    moved = b.reshape(b.apply("sub", X, b.reshape(z, X.shape)), z.shape)
    assert reaches(b.apply("sub", b.reshape(X, z.shape), z), moved)


def test_an_op_moves_ahead_of_depth_to_space_with_its_attributes():
    def shuffled(x):
        return b.reshape(b.transpose(x, (1, 2, 3, 0)), (4, 24))

    def widened(x, dtype):
        return b.cast(b.cast(x, dtype), DType.F64)

    start, lost = widened(shuffled(X), DType.F16), shuffled(widened(X, DType.BF16))
    assert reaches(start, shuffled(widened(X, DType.F16)))
    assert not reaches(start, lost, beside=[lost])


@pytest.mark.parametrize("name", VIEWS)
def test_any_op_moves_through_any_view_either_way(name):
    view = VIEWS[name]
    assert reaches(exp(view(X)), view(exp(X)))
    assert reaches(view(exp(X)), exp(view(X)))
    assert reaches(b.apply("sub", view(X), view(Y)), view(b.apply("sub", X, Y)))


def test_the_fill_of_a_pad_is_mapped_too():
    def padded(x, value):
        return b.pad(x, 1, 0, 2, b.fill(value, DType.F32))

    assert reaches(exp(padded(X, 0)), padded(exp(X), 1))
    assert not reaches(exp(padded(X, 0)), padded(exp(X), 0), beside=[padded(exp(X), 0)])


def test_an_op_moves_through_a_concat_either_way():
    outside, inside = exp(b.concat([X, Y], 1)), b.concat([exp(X), exp(Y)], 1)
    assert reaches(outside, inside)
    assert reaches(inside, outside)


def test_inverse_transposes_cancel_across_a_residual_add():
    there = b.apply("add", *(b.transpose(x, (1, 2, 3, 0)) for x in (X, Y)))
    assert reaches(b.transpose(there, (3, 0, 1, 2)), b.apply("add", X, Y))
