"""GPU kernels take open sizes as arguments: they are right at any size, and few are compiled."""

import functools
import itertools
from random import Random

import numpy as np
import pytest

import eqsat
from eqsat._core.gpu import size_classes
from eqsat._core.gpu.schedule import Rows
from eqsat._core.index.sizes import UndecidedError, dimension, is_open, substituted
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.numerics import check
from eqsat._core.ir.reductions import SUM
from eqsat._core.substitution import dimensions_of
from eqsat._inputs import Signature
from eqsat.extract._targets import bytes_moved
from eqsat.extract.gpu import open_schedules
from eqsat.extract.gpu.schedules import schedules
from eqsat.runtime.cuda.codegen import module_source
from eqsat.runtime.cuda.emulate import EmulatedProcessor
from eqsat.runtime.cuda.parameters import Parameters
from tests.helpers import graph_of, in_onnxruntime, model_of, tensor
from tests.machine_code import compiled
from tests.open_gpu_helpers import M, N, at_sizes, on, planned_at
from tests.test_schedules import (
    column_sum,
    group_scale,
    row_argmax,
    rows_and_columns,
    softmax,
    transposed,
    transposed_softmax,
)

F16 = DType.F16


def assert_right_at(variant, *sizes):
    graph, program = at_sizes(variant, sizes)
    inputs = Signature(graph).draw()
    faults = [verdict for verdict in check(graph, inputs, program(*inputs)) if verdict.fault]
    assert not faults, f"at {sizes}: {faults}"


@pytest.fixture
def loaded(monkeypatch):
    """A list that gets each launch that the emulator compiles."""
    seen, load = [], EmulatedProcessor.load
    monkeypatch.setattr(
        EmulatedProcessor, "load", lambda self, new: seen.extend(new.values()) or load(self, new)
    )
    return seen


@pytest.fixture
def generated(monkeypatch):
    """The same, but nothing is compiled, and so nothing can run."""
    seen = []
    monkeypatch.setattr(
        EmulatedProcessor, "load", lambda _, new: seen.extend(new.values()) or dict.fromkeys(new)
    )
    return seen


@functools.cache
def planned_softmax():
    return planned_at(graph_of(*softmax(tensor(M, N))), 500, 500, disable=["split"])


def _gathers():
    x, i, j = tensor(M, N), *(tensor(n, dtype=DType.I64, name=k) for n, k in [(M, "i"), (N, "j")])
    return [b.gather(x, i, 0), b.gather(x, j, 1)]


def _products():
    x, y = tensor(3, M, 8), tensor(8, N, name="y")
    return [b.apply("tanh", b.matmul(x, y)), b.matmul(b.transpose(x, (0, 2, 1)), x)]


def _rolled():
    x = tensor(M, N + 1, dtype=DType.I8)
    return [b.pad(b.roll(x, 1, 1), 1, 1, 2, b.fill(1, x.dtype))]


def _has(test):
    return lambda step: any(isinstance(s, Rows) and test(k, s) for k, s in step.segments)


SMALL = [(1, 1), (4, 7), (3, 8)]
UNSPLIT = {"disable": ["split"]}
# For each: its outputs, the sample and the options of its plan, what the plan must have, and sizes.
GRAPHS = {
    "map": (
        lambda: [b.apply("add", tensor(M, N), tensor(N, name="y"))],
        (500, 500),
        {},
        None,
        [(1, 1), (3, 3), (31, 33), (17, 255), (32, 129), (5, 256), (32, 36)],
    ),
    "transpose": (
        lambda: transposed(tensor(M, N)),
        (500, 500),
        {},
        None,
        [(1, 1), (257, 257), (319, 321), (511, 383), (1023, 257)],
    ),
    "held rows": (
        lambda: softmax(tensor(M, N)),
        (500, 500),
        UNSPLIT,
        None,
        [(1, 1), (4, 7), (2, 513), (1, 1021), (3, 1023), (2, 516), (4, 1024)],
    ),
    "split, and a last block": (
        lambda: [b.reduce(SUM, tensor(N))],
        (400_000,),
        {"device": "a100"},
        lambda step: step.last_block,
        [(1,), (3,), (16_385,), (32_767,), (40_009,), (65_537,)],
    ),
    "folds": (
        lambda: rows_and_columns(tensor(M, N)),
        (3000, 77),
        {"disable": ["split_rounding", "split_exact"], "cost_model": bytes_moved},
        _has(lambda kernel, _: kernel.folds),
        [(1, 1), (3, 7), (257, 33), (1021, 63), (1025, 37)],
    ),
    "concat": (
        lambda: [b.concat([tensor(3, M, dtype=F16), tensor(3, N, dtype=F16, name="y")], 1)],
        (500, 500),
        {},
        None,
        [(1, 1), (1, 3), (257, 1), (511, 3), (1025, 2)],
    ),
    "gathers": (_gathers, (500, 500), {}, None, [(1, 1), (3, 2), (31, 36), (5, 256)]),
    "products": (_products, (50, 50), {}, None, [(1, 1), (1, 3), (3, 1), (7, 31), (8, 5)]),
}
SLOW = {
    "softmax": lambda: softmax(tensor(M, N, dtype=F16)),
    "transposed softmax": lambda: transposed_softmax(tensor(M, N, dtype=F16)),
    "column sum": lambda: column_sum(tensor(M, N)),
    "argmax": lambda: row_argmax(tensor(M, N)),
    "variance": lambda: [composites.variance(tensor(M, N), [1])],
    "groups": lambda: group_scale(tensor(M, N * 8, dtype=F16), 8),
    "pad of a roll": _rolled,
}
AWKWARD = [1, 2, 3, 4, 8, 9, 31, 32, 33, 64, 127, 128, 129, 255, 257, 1021, 1024, 2049, 4099]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (i % 2)) for i, x in enumerate(GRAPHS)]
)
def test_kernels_that_take_sizes_are_right(name, loaded):
    build, sample, options, wanted, sizes = GRAPHS[name]
    variant = on("emulate", planned_at(graph_of(*build()), *sample, **options))
    assert wanted is None or any(map(wanted, variant.plan.plans[0].plan.steps))
    for each in sizes:
        assert_right_at(variant, *each)
    assert len(loaded) < len(sizes) * len(variant.plan.plans[0].plan.launches)
    assert all(launch.parameters.sizes for launch in loaded)
    assert not any("#error" in launch.source for launch in loaded)
    assert name != "transpose" or any("tiles through" in launch.source for launch in loaded)


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW)
def test_any_schedule_of_a_size_class_is_right_in_it(name, monkeypatch):
    random = Random(name)
    monkeypatch.setattr(open_schedules, "_cheapest", lambda *x: random.choice([*schedules(*x)]))
    variant = on("emulate", planned_at(graph_of(*SLOW[name]()), 40, 3000, device="tiny"))
    pairs = [x for x in itertools.product(AWKWARD, repeat=2) if x[0] * x[1] < 20_000]
    for sizes in random.sample(pairs, 3):
        assert_right_at(variant, *sizes)


# For each option: a graph, its mark, and sizes of one class.
OPTIONS = {
    "cluster": (
        lambda: softmax(tensor(M, N)),
        lambda s: s.cluster > 1 and s.held,
        [(1, 4097), (3, 8191)],
    ),
    "peeled head": (
        lambda: softmax(tensor(M, N, dtype=F16)),
        lambda s: s.anchor and s.held,
        [(5, 129), (11, 135), (32, 255)],
    ),
    "narrow rows": (
        lambda: row_argmax(tensor(M, 7)),
        lambda s: s.row_lanes > 1 < s.lanes,
        [(36,), (132,), (256,)],
    ),
    "deinterleave": (
        lambda: transposed(tensor(M, 3)),
        lambda s: s.deinterleave,
        [(260,), (1028,), (2048,)],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_right_from_end_to_end_of_its_class(name, monkeypatch, loaded):
    build, has_option, sizes = OPTIONS[name]

    def having(kernel, device):
        return next(x for x in schedules(kernel, device) if isinstance(x, Rows) and has_option(x))

    variant = on("emulate", planned_at(graph_of(*build()), *sizes[-1], **UNSPLIT))
    monkeypatch.setattr(open_schedules, "_cheapest", having)
    for each in sizes:
        assert_right_at(variant, *each)
    assert len(loaded) == 1


def test_many_sizes_need_few_kernels(generated):
    variant, random = on("emulate", planned_softmax()), Random(0)
    for _ in range(200):
        at_sizes(variant, (random.randint(300, 2000), random.randint(129, 1024)))
    assert 1 < len(generated) <= 6  # Three ranges of the length, each aligned or not.


def test_kernels_compile_with_wide_loads_and_no_spills(generated):
    at_sizes(on("emulate", planned_softmax()), (5000, 1000))
    at_sizes(on("emulate", planned_at(graph_of(*transposed(tensor(M, N))), 9, 9)), (4000, 4000))
    named = {i: launch.named(f"kernel{i}") for i, launch in enumerate(generated)}
    codes = compiled(module_source(named)).values()
    assert len(codes) == 2
    for code in codes:
        assert not code.local_bytes
        assert set(code.loads) == set(code.stores) == {16}
        assert "I2F" not in code.opcodes  # Which a division by a variable would begin with.


def test_indices_are_64_bits_wide_only_in_classes_that_need_it(generated):
    variant = on("emulate", planned_softmax())
    for rows in 1 << 20, 1 << 22:
        at_sizes(variant, (rows, 1000))
    assert [launch.parameters.index_bytes for launch in generated] == [4, 8]


def test_wide_indices_are_right(monkeypatch, loaded):
    monkeypatch.setattr("eqsat.runtime.cuda.codegen.index_bytes", lambda kernel: 8)
    assert_right_at(on("emulate", planned_at(graph_of(*_rolled()), 50, 50)), 7, 37)
    assert "u64 n0" in loaded[0].source


def test_a_reciprocal_divides_every_index_exactly():
    (of,) = dimensions_of(N)
    parameters = Parameters((N,), (N,))
    for by in 1, 2, 3, 7, 641, 1 << 16, (1 << 16) + 1, (1 << 30) + 1, (1 << 31) - 1:
        _, multiplier, shift = map(int, parameters.at({of: by}))
        last = ((1 << 31) - 1) // by * by
        for x in 0, by - 1, by, last - 1, last, (1 << 31) - 1:
            assert x * multiplier >> shift == x // by
    assert parameters.at({of: 0}) is parameters.at({of: 1 << 31}) is None


def test_each_value_lies_in_its_class():
    (of,) = dimensions_of(dimension("n", 3, 700))
    classify = size_classes.Classifier(of, size_classes.HELD_ROW, (16, 4, 1))
    for value in range(3, 701):
        narrowed = (own := classify(value)).narrowed(of)
        counts = dict.fromkeys(dimensions_of(narrowed), value // own.step)
        assert substituted(narrowed, counts) == value
        assert all(each.allows(count) for each, count in counts.items())


def test_what_a_class_cannot_prove_is_compiled_for_the_exact_sizes(monkeypatch, loaded):
    def undecided(kernel, device, cheapest=open_schedules._cheapest):
        if is_open(kernel.rows):
            raise UndecidedError(kernel.rows)
        return cheapest(kernel, device)

    monkeypatch.setattr(open_schedules, "_cheapest", undecided)
    assert_right_at(on("emulate", planned_softmax()), 3, 5)
    assert [launch.parameters.sizes for launch in loaded] == [()]


def test_a_bundle_that_does_not_fit_becomes_several_launches(monkeypatch, loaded):
    variant = on("emulate", planned_at(graph_of(b.reduce(SUM, tensor(N))), 400_000, device="a100"))
    monkeypatch.setattr(open_schedules, "MAX_SHARED_BYTES", -1)
    assert_right_at(variant, 40_009)
    assert (len(variant.plan.plans[0].plan.steps), len(loaded)) == (1, 2)


LAYER = """m (float[batch,seq,6] x) => (float[batch,seq,seq] y) {
  t = Transpose<perm=[0,2,1]>(x)
  s = MatMul(x, t)
  y = Softmax(s)
}"""


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), [("emulate", "cpu"), ("cpu", "emulate")])
def test_a_saved_program_runs_on_the_other_target(first, second, tmp_path):
    model, device = model_of(LAYER), {"emulate": {"device": "h100"}, "cpu": {}}[first]
    eqsat.compile(model, first, **device).save(tmp_path / "m.plan")
    program = eqsat.load(tmp_path / "m.plan", second)
    for shape in (1, 1, 6), (3, 37, 6), (2, 64, 6):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        _, (expected,) = in_onnxruntime(model, {"x": x})
        np.testing.assert_allclose(program(x)[0], expected, rtol=1e-5, atol=1e-6)
