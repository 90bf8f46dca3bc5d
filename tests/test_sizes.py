"""What is worked out on open sizes holds at every small value of them, by Python's integers."""

import itertools
import math
import operator
from random import Random

import numpy as np
import pytest
from onnx import TensorProto, helper

from eqsat._core.index.proofs import at_least, less
from eqsat._core.index.sizes import (
    UndecidedError,
    dimension,
    dimensions_in,
    divides,
    gcd,
    is_open,
    larger,
    smaller,
    substituted,
)
from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.interpreter import constant_value, evaluate
from eqsat._core.ir.requirements import RequirementError, assumed, require_at_least, require_equal
from eqsat._core.ir.shape_arithmetic import size_values
from eqsat._core.substitution import Substitution, dimensions_of
from eqsat._core.support.errors import ShapeError
from eqsat._onnx.ops.movement import _taken
from tests.helpers import graph_of
from tests.random_onnx.oracle import session_of

N, M = dimension("n", 0, None, 5), dimension("m", 1, 6, 2, order=1)
DIMENSIONS = dimensions_of([N, M])
POINTS = [*itertools.product([*range(10), 13, 24, 61], range(1, 7))]
FAR = 2**63 - 1
# Each works on sizes, and on integers as Python does.
OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul) * 2),
    *((f, f) for f in (operator.floordiv, operator.floordiv, operator.mod)),
    (smaller, min),
    (larger, max),
]


def values_of(size):
    return [substituted(size, dict(zip(DIMENSIONS, point, strict=True))) for point in POINTS]


def drawn(random, depth=3):
    """A size, and its value at each point. It is never divided by what may be 0."""
    if not depth or random.random() < 0.2:
        n, m = map(list, zip(*POINTS, strict=True))
        k = random.choice([-3, -1, 0, 1, 2, 2, 3, 4, 6, 8])
        return random.choice([(N, n), (N, n), (M, m), (k, [k] * len(n)), (k, [k] * len(n))])
    (x, xs), (y, ys) = drawn(random, depth - 1), drawn(random, random.randrange(depth))
    on_sizes, on_integers = random.choice(OPERATIONS)
    try:
        values = list(map(on_integers, xs, ys))
        return on_sizes(x, y), values
    except (UndecidedError, ZeroDivisionError):
        return drawn(random, depth)


def open_sizes(seed, count, depth=3):
    random = Random(seed)
    every = (drawn(random, depth) for _ in itertools.count())
    return list(itertools.islice((each for each in every if is_open(each[0])), count))


@pytest.fixture(scope="module")
def pairs():
    sizes = open_sizes("pairs", 200, depth=2)
    return list(itertools.pairwise(sizes))


def test_arithmetic_gives_pythons_values():
    for size, values in open_sizes("arithmetic", 400):
        assert values_of(size) == values, size


def test_a_size_may_stand_for_a_dimension():
    for size, _ in open_sizes("nested", 60):
        inner = substituted(size, {DIMENSIONS[0]: 2 * N + M})
        at = [dict(zip(DIMENSIONS, (2 * n + m, m), strict=True)) for n, m in POINTS]
        assert values_of(inner) == [substituted(size, values) for values in at], size


def test_the_prover_never_proves_a_falsehood_and_finds_most_bounds():
    proved = tight = 0
    for size, values in open_sizes("proofs", 400):
        low, high = min(values), max(values)
        assert not at_least(size, low + 1), size
        assert not less(size, high), size
        if low >= 0:
            tight += 1
            proved += at_least(size, 0)
    assert proved > 0.8 * tight > 100


@pytest.mark.parametrize(
    "question", [operator.lt, operator.le, operator.gt, operator.ge, lambda x, y: bool(x - y)]
)
def test_a_question_gets_the_answer_for_every_value_or_none(pairs, question):
    answers = set()
    for (x, xs), (y, ys) in pairs:
        try:
            answer = question(x, y)
        except UndecidedError:
            answer = None
        assert answer is None or set(map(question, xs, ys)) == {answer}, (x, y)
        answers.add(answer)
    assert {None, True} <= answers


@pytest.mark.parametrize("needs_value", [int, float, range, math.sqrt, lambda n: n / 2, [0].pop])
def test_what_needs_a_value_is_refused(needs_value):
    with pytest.raises(UndecidedError):
        needs_value(N + 1)


def test_a_common_divisor_divides_at_every_value(pairs):
    found = 0
    for ((x, xs), (y, ys)), (scale, scales) in zip(pairs, open_sizes("gcd", 199, 1), strict=True):
        common = gcd(x * scale, y * scale)
        found += is_open(common)
        for d, p, q, k in zip(values_of(common), xs, ys, scales, strict=True):
            assert d >= 0, (x, y, scale)
            assert math.gcd(d, p * k, q * k) == d, (x, y, scale)
        assert divides(scale, x * scale)
        if divides(y, x):
            assert all(math.gcd(p, q) == abs(q) for p, q in zip(xs, ys, strict=True)), (x, y)
    assert found > 100


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "div", "mod", "fmod", "min", "max", "equal", "less", "less_equal"]
)
def test_shape_arithmetic_gives_what_the_interpreter_does(pairs, name):
    worked_out = 0
    for (x, xs), (y, ys) in pairs[:40]:
        for other, others in (y, ys), (3, [3] * len(xs)), (-2, [-2] * len(xs)):
            try:
                size = size_values(b.apply(name, b.sizes([x], ()), b.sizes([other], ()))).item()
            except UndecidedError:
                continue
            want = constant_value(b.apply(name, *(b.constant(np.int64(v)) for v in (xs, others))))
            assert values_of(size) == want.tolist(), (x, other)
            worked_out += 1
    assert worked_out > 20


def reached(refinement):
    """The points that some value of the new dimensions gives."""
    forms = [refinement.get(each, each.size) for each in DIMENSIONS]
    free = list(dimensions_in(*forms))
    spans = (
        filter(each.allows, range(70 if each.most is None else each.most + 1)) for each in free
    )
    at = (dict(zip(free, values, strict=True)) for values in itertools.product(*spans))
    return {tuple(substituted(form, values) for form in forms) for values in at} & set(POINTS)


@pytest.mark.parametrize(
    ("require", "holds"), [(require_at_least, operator.ge), (require_equal, operator.eq)]
)
def test_refinements_keep_just_the_sizes_that_meet_a_requirement(require, holds):
    solved = 0
    for number, (size, values) in enumerate(open_sizes(require.__name__, 250)):
        goal, so_far = number % 5, {each: each.size for each in DIMENSIONS}
        wanted = {point for point, value in zip(POINTS, values, strict=True) if holds(value, goal)}
        for _ in range(8):
            try:
                require(substituted(size, so_far), goal, str)
            except RequirementError as error:
                if not (step := error.refinement):
                    break
                so_far = {each: substituted(form, step) for each, form in so_far.items()}
                assert reached(so_far) >= wanted, (size, goal, so_far)
            except ShapeError:
                assert not wanted, (size, goal, so_far)
                break
            else:
                assert reached(so_far) == wanted, (size, goal, so_far)
                solved += 1
                break
    assert solved > 30


def test_an_assumption_keeps_the_sample():
    narrowed = 0
    for size, _ in open_sizes("assumed", 150):
        if refinement := assumed(UndecidedError(size, is_sign=True)):
            narrowed += 1
            assert tuple(each.sample for each in DIMENSIONS) in reached(refinement), size
    assert narrowed > 30


@pytest.mark.parametrize("least", [0, 1])
def test_a_slice_of_an_open_axis_takes_what_onnxruntime_does(least):
    names = ["x", "starts", "ends", "axes", "steps"]
    values = [helper.make_tensor_value_info(x, TensorProto.INT64, [None]) for x in [*names, "y"]]
    body = helper.make_graph([helper.make_node("Slice", names, ["y"])], "m", values[:5], values[5:])
    session = session_of(
        helper.make_model(body, opset_imports=[helper.make_opsetid("", 13)], ir_version=10)
    )
    n, random, modelled = dimension("n", least), Random(least), 0
    (only,), x = dimensions_of(n), b.placeholder("x", DType.I64, (n,))
    bounds = [0, 0, 1, 3, -1, -2, -4, -FAR, n, n // 2, n + 2]
    for _ in range(150):
        step = random.choice([1, 1, 2, 3, -1, -2])
        # onnxruntime takes the largest integer for the far end of a backward slice too.
        start, end = random.choice([*bounds, FAR]), random.choice(bounds + [FAR] * 3 * (step > 0))
        taken = _taken(n, start, end, step)
        for size in range(least, 8):
            feed = [
                np.arange(size),
                *([substituted(k, {only: size})] for k in (start, end, 0, step)),
            ]
            (want,) = session.run(None, dict(zip(names, map(np.int64, feed), strict=True)))
            assert list(Substitution.of({only: size})(taken)) == want.tolist(), (start, end, step)
        try:
            graph = graph_of(b.take_ranges(x, {0: taken}), x)
        except UndecidedError:
            continue
        modelled += 1
        (got, _) = evaluate(Substitution.of({only: size})(graph), [np.arange(size)])
        assert got.tolist() == want.tolist(), (start, end, step)
    assert modelled > 75
