"""Small graphs that, between them, use every option of a GPU's schedules and every library call."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eqsat._core.gpu.schedule import WARP, Rows, Tiles
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites, indexing
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.numerics import check
from eqsat._core.ir.ops import Input
from eqsat._core.ir.reductions import ARGMAX, MAX, SUM, Reduction
from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.plan import Plan, Step
from eqsat._core.support.errors import described
from eqsat._inputs import Signature
from eqsat._optimizer import optimize
from eqsat._program import Program
from eqsat._settings import Settings, cost_model_of, profile
from eqsat.extract._profile import Profile
from eqsat.extract._targets import pricer_for

CALLS = 3  # By the third, a plan of several steps is replayed as a graph.
# So that even a small reduction is worth splitting, and a second launch worth saving.
_SLOW = {"launch_us": 1000.0, "sm_bytes_per_us": 10.0}


class Probe(NamedTuple):
    outputs: Callable[[], list[Node]]
    wanted: Callable[[Step], object]  # It holds for a step that has what is probed.
    disable: Collection[str] = ("split",)
    changes: Mapping[str, Any] = {}  # To the profile of an A100, whose plans any GPU can launch.
    cost_model: str = "analytic"

    def planned(self) -> tuple[Graph, Plan]:
        """The cheapest plan, with one kernel on another schedule if that is what it takes."""
        outputs = tuple(self.outputs())
        inputs = tuple(node for node in upstream(outputs) if isinstance(node.op, Input))
        graph = Graph(inputs, outputs, tuple(f"y{i}" for i in range(len(outputs))))
        device = replace(profile("a100"), **self.changes)
        settings = Settings(device, disable=self.disable, cost_model=cost_model_of(self.cost_model))
        plan = optimize(graph, settings).after
        i, step = next(pair for pair in _choices(plan, device) if self.wanted(pair[1]))
        return graph, replace(plan, steps=(*plan.steps[:i], step, *plan.steps[i + 1 :]))


def _choices(plan: Plan, device: Profile) -> Iterator[tuple[int, Step]]:
    yield from enumerate(plan.steps)
    for i, step in enumerate(plan.steps):
        if isinstance(step.work, Kernel):
            yield from ((i, other) for other in pricer_for(device).ranked(step.work))


def fault_of(graph: Graph, plan: Plan, backend: str) -> str | None:
    """What goes wrong when the plan runs, judged by the interpreter."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "eqsat")
            program = Program(graph, plan, backend)
            for seed in range(CALLS if len(plan.steps) > 1 else 1):
                inputs = Signature(graph).draw(seed)
                for verdict in check(graph, inputs, program(*inputs)):
                    if verdict.fault:
                        return verdict.fault
    except Exception as error:  # To report it is the purpose.
        return described(error)
    return None


def _x(*shape: int, dtype: DType = DType.BF16, name: str = "x") -> Node:
    return b.placeholder(name, dtype, shape)


def _softmax(*shape: int, dtype: DType = DType.BF16) -> list[Node]:
    return [b.carried_as(composites.softmax(b.widened(_x(*shape, dtype=dtype)), [1]), dtype)]


def _reduced(x: Node, *kinds_and_axes: tuple[Reduction, int]) -> list[Node]:
    return [b.reduce(kind, b.widened(x), [axis]) for kind, axis in kinds_and_axes]


def _transposed(x: Node) -> list[Node]:
    return [b.transpose(x, (1, 0))]


def _scaled_by_groups() -> list[Node]:
    x = b.apply("sigmoid", _x(5, 96))
    groups = b.reshape(b.apply("sub", x, b.reduce(SUM, x, [1], keepdims=True)), (5, 3, 32))
    scale = b.reduce(MAX, b.apply("abs", groups), [2], keepdims=True)
    return [b.reshape(b.apply("div", groups, scale), x.shape), scale]


def _misaligned() -> list[Node]:
    x = _x(7, 333, dtype=DType.F16)
    return [b.concat([b.take_ranges(x, {1: range(3, 333)}), x], 1)]


def _scaled_by_a_short_sum() -> list[Node]:
    total = b.reduce(SUM, _x(2, 32, dtype=DType.F64, name="parts"), [1], keepdims=True)
    return [b.apply("div", _x(2, 4096, dtype=DType.F64), total)]


def _layers() -> list[Node]:
    x, weight = _x(16, 24, dtype=DType.F32), _x(24, 24, dtype=DType.F32, name="w")
    return [b.apply("tanh", b.matmul(b.apply("tanh", b.matmul(x, weight)), weight))]


def _rounded_twice() -> list[Node]:
    rounded = b.cast(_x(5, 200, dtype=DType.F32), DType.BF16)
    return [b.cast(b.cast(rounded, DType.F32), DType.F16)]


def _scattered() -> list[Node]:
    positions = b.constant(np.arange(300) ** 2 % 11)
    x, updates = _x(11, 8, dtype=DType.F32), _x(300, 8, dtype=DType.F32, name="updates")
    return [indexing.scatter(x, positions, updates, 0, SUM)]


def _product(dtype: DType) -> Probe:
    def outputs() -> list[Node]:
        keys = b.transpose(_x(40, 3, 520, dtype=dtype, name="keys"), (1, 2, 0))
        return [b.matmul(_x(3, 24, 520, dtype=dtype), keys)]

    return Probe(outputs, lambda step: step.kind == "matmul")


def _rows(holds: Callable[[Kernel, Rows], object]) -> Callable[[Step], bool]:
    return lambda step: any(isinstance(s, Rows) and holds(k, s) for k, s in step.segments)


PROBES = {
    "part of a warp for each row": Probe(
        lambda: _softmax(37, 40), _rows(lambda _, s: s.held and 1 < s.column_threads < WARP)
    ),
    "a row that is read twice": Probe(
        lambda: _softmax(2, 20_000, dtype=DType.F32),
        _rows(lambda k, s: k.reread and not s.held and s.column_threads > WARP),
        changes=_SLOW,
    ),
    "a cluster for each row": Probe(
        lambda: _softmax(3, 9000), _rows(lambda _, s: s.cluster > 1), changes={"max_cluster": 8}
    ),
    "blocks that repeat a reduction": Probe(
        _scaled_by_a_short_sum, _rows(lambda k, s: k.reductions and s.spread > 1)
    ),
    "a peeled head": Probe(lambda: _softmax(11, 201), _rows(lambda _, s: s.anchor)),
    "misaligned loads": Probe(_misaligned, _rows(lambda _, s: s.lanes == 8), ("split", "views")),
    "threads across rows": Probe(
        lambda: _reduced(_x(300, 72), (ARGMAX, 0)),
        _rows(lambda _, s: s.across and s.column_threads > 1),
    ),
    "flat tiles": Probe(
        lambda: _reduced(_x(264, 7), (MAX, 1)), _rows(lambda _, s: s.row_lanes > 1 < s.lanes)
    ),
    "a tile in registers": Probe(
        lambda: _transposed(_softmax(40, 88)[0]),
        _rows(lambda _, s: s.across and s.row_lanes > 1 < s.lanes),
    ),
    "a tile in shared memory": Probe(
        lambda: _transposed(_x(70, 136)),
        lambda step: any(isinstance(s, Tiles) for _, s in step.segments),
    ),
    "16-bit casts": Probe(_rounded_twice, _rows(lambda _, s: s.lanes > 1)),
    "deinterleave": Probe(lambda: _transposed(_x(320, 3)), _rows(lambda _, s: s.deinterleave)),
    "groups of columns": Probe(_scaled_by_groups, _rows(lambda k, _: k.group > 1)),
    "column partials": Probe(
        lambda: _reduced(_x(513, 256), (SUM, 1), (SUM, 0)),
        _rows(lambda k, _: k.folds),
        ("split_rounding", "split_exact"),
        cost_model="bytes",
    ),
    "a scan along rows": Probe(
        lambda: [b.scan(SUM, _x(3, 2501), 1)],
        _rows(lambda k, s: k.scans and WARP < s.column_threads < 256),
    ),
    "a scan across rows": Probe(
        lambda: [b.scan(SUM, _x(150, 64), 0)],
        _rows(lambda k, s: k.scans and s.across and s.threads > s.row_threads > 1 < s.row_lanes),
    ),
    "a sort": Probe(
        lambda: [indexing.argsort(_x(3, 700), 1, descending=True, count=40)],
        lambda step: step.kind == "sort",
    ),
    "a scatter": Probe(_scattered, lambda step: step.kind == "scatter"),
    "segments": Probe(
        lambda: _reduced(_x(30, 64), (MAX, 1)) + _reduced(_x(17, 90, name="y"), (SUM, 1)),
        lambda step: len(step.side_by_side) > 1,
    ),
    "a last_block": Probe(
        lambda: _reduced(_x(20_000, dtype=DType.F32), (SUM, 0)),
        lambda step: step.last_block,
        (),
        _SLOW,
    ),
    **{
        f"a product of {dtype}": _product(dtype)
        for dtype in (DType.F16, DType.BF16, DType.F32, DType.F64, DType.I32)
    },
    "a copy": Probe(lambda: [_x(30, 64)], lambda step: step.kind == "copy"),
    "a graph of products and kernels": Probe(_layers, lambda step: step.kind == "matmul"),
}
