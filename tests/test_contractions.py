"""`einsum` is NumPy's, and the cost model chooses between a fused sum and the library."""

from random import Random

import numpy as np
import pytest

from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.contractions import einsum, tensordot
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.reductions import SUM
from eqsat._core.support.errors import ShapeError
from tests.helpers import assert_right, graph_of, planned, tensor


def assert_like_numpy(ours, numpys, *shapes):
    arrays = [np.random.default_rng(0).integers(-3, 4, shape) for shape in shapes]
    given = [tensor(*x.shape, dtype=DType.I64, name=f"x{i}") for i, x in enumerate(arrays)]
    got, *_ = evaluate(graph_of(ours(*given), *given), arrays)
    np.testing.assert_array_equal(got, numpys(*arrays), strict=True)


def test_a_random_einsum_is_numpys():
    random = Random(0)
    for _ in range(300):
        sizes = {letter: random.choice([1, 2, 2, 3, 3, 4, 0]) for letter in "abcdZ"}
        terms, shapes = [], []
        for _ in range(random.randint(1, 4)):
            letters, dots = random.choices("abcdZ", k=random.randint(0, 3)), random.random() < 0.2
            own = {x: 1 if random.random() < 0.1 else sizes[x] for x in letters}
            terms.append("..." * dots + "".join(letters))
            shapes.append([2, 3][random.randint(0, 2) :] * dots + [own[x] for x in letters])
        named = sorted(set("".join(terms)) - {"."})
        result = "".join(random.sample(named, random.randint(0, len(named))))
        text = ", ".join(terms) + random.choice(["", f"->{result}..."])
        assert_like_numpy(
            lambda *xs, text=text: einsum(text, *xs),
            lambda *xs, text=text: np.einsum(text, *xs),
            *shapes,
        )


@pytest.mark.parametrize("axes", [([], []), ([-1], [0]), ([2, 0], [0, -1])])
def test_tensordot_is_numpys(axes):
    assert_like_numpy(
        lambda x, y: tensordot(x, y, *axes),
        lambda x, y: np.tensordot(x, y, axes),
        (2, 3, 4),
        (4, 5, 2),
    )


@pytest.mark.parametrize(
    ("equation", "reason"),
    [
        ("ij", "needs 1 operands"),
        ("i,jk", "has other axes than 'i' names"),
        ("i1,jk", "takes only letters"),
        ("ij,jk->il", "a letter of its own, from an operand"),
        ("ij,jk->ii", "a letter of its own"),
        ("ij,ij", "do not match"),
        ("ii,jk", "no such diagonal"),
    ],
)
def test_a_bad_equation_is_refused(equation, reason):
    with pytest.raises(ShapeError, match=reason):
        einsum(equation, tensor(2, 3), tensor(3, 4, name="y"))


def norm_into_matvec(rows, depth):
    normed, _ = composites.rms_normalized(tensor(rows, depth), [1], 1e-6)
    return b.matmul(normed, tensor(depth, name="y"))


def summed_over_pairs(name, rows, depth):
    pairs = b.apply(name, tensor(rows, 1, depth), tensor(1, rows, depth, name="y"))
    return b.reduce(SUM, b.apply("abs", pairs) if name == "sub" else pairs, [2])


@pytest.mark.parametrize("device", ["cpu", "h100"])
def test_the_cost_model_chooses_between_a_kernel_and_the_library(device):
    def kinds(y):
        return [step.kind for step in planned(graph_of(y), device).steps]

    assert kinds(norm_into_matvec(8192, 1024)) == ["kernel"]
    assert kinds(summed_over_pairs("mul", 2048, 512)) == ["matmul"]
    distances = planned(graph_of(summed_over_pairs("sub", 2048, 16)), device)
    assert max(x.size for step in distances.steps for x in step.work.outputs) == 2048 * 2048


def test_both_choices_are_right():
    assert_right(graph_of(norm_into_matvec(33, 70)))
    assert_right(graph_of(summed_over_pairs("mul", 130, 200)), backends=["cpu"])
