"""What the index simplifier must find. The verifier checks it against brute force."""

from eqsat._core.index import access
from eqsat._core.index.expressions import ravel, unravel, variable
from eqsat._core.ir.ops import Transpose


def test_digits_rejoin():
    c = variable("c", 120)
    assert ravel(unravel(c, (2, 3, 4, 5)), (2, 3, 4, 5)) is c
    assert (c // 4 % 3) * 4 + c % 4 is c % 12


def test_nested_clamps_collapse():
    c = variable("c", 100)
    assert c.clamp(10, 80).clamp(20, 90) is c.clamp(20, 80)


def test_a_transpose_and_its_inverse_cancel():
    there, flat = Transpose((2, 0, 1)), access.flat((30,))
    moved = access.through_view(there.inverse, (5, 2, 3), (2, 3, 5), flat)
    assert moved is not flat
    assert access.through_view(there, (2, 3, 5), (5, 2, 3), moved) is flat


def test_only_a_bijection_is_a_layout():
    r, c = variable("r", 6), variable("c", 4)
    assert access.is_layout(c * 6 + r, 24)
    assert access.is_layout(r // 2 * 8 + c * 2 + r % 2, 24)
    assert not access.is_layout(r * 4 + c, 25)
    assert not access.is_layout(r // 2 * 4 + c, 12)
