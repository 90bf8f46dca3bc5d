"""Times alternative plans on the GPU: of micro-kernels to fit a profile, and of others to score."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from eqsat._core.ir import builder, composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.reductions import SUM
from eqsat._inputs import Signature
from eqsat._optimizer import Progress, optimize
from eqsat._settings import Settings
from eqsat.extract.tuning.alternatives import ranked_plans
from eqsat.extract.tuning.measurements import Measurement
from eqsat.runtime.cuda.timing import Timer

SECONDS = 150  # No further graph is begun after so long.
BEST_PLANS = 4  # The likely winners decide the regret,
OTHER_PLANS = 4  # and the poor plans show what each resource costs.
HELD_OUT = 4  # One shape in so many is kept for scoring.


def _arithmetic(x: Node) -> Node:
    for _ in range(6):
        x = builder.apply("tanh", x)
    return x


KERNELS: dict[str, Callable[[Node], Node]] = {
    "copy": partial(builder.apply, "neg"),
    "row_sum": lambda x: builder.reduce(SUM, x, [1]),
    "column_sum": lambda x: builder.reduce(SUM, x, [0]),
    "softmax": lambda x: composites.softmax(x, [1]),
    "transpose": lambda x: builder.transpose(x, (1, 0)),
    "arithmetic": _arithmetic,
}
SHAPES = [
    (6144, 3072),
    (48, 384),
    (12, 786_432),
    (1536, 1280),
    (393_216, 48),
    (384, 49_152),
    (192, 6144),
    (96, 163_840),
]


def micro_kernels() -> Iterator[tuple[str, str, Graph]]:
    for number, shape in enumerate(SHAPES, 1):
        x = builder.placeholder("x", DType.F16 if number % 3 == 0 else DType.F32, shape)
        for name, make in KERNELS.items():
            yield name, "fit" if number % HELD_OUT else "score", Graph((x,), (make(x),), ("y",))


def calibrated(settings: Settings, timer: Timer, progress: Progress) -> Iterator[Measurement]:
    deadline = time.monotonic() + SECONDS
    for name, use, graph in micro_kernels():
        if time.monotonic() < deadline:
            yield from measured(name, use, graph, settings, timer, progress)


def measured(
    name: str, use: str, graph: Graph, settings: Settings, timer: Timer, progress: Progress
) -> Iterator[Measurement]:
    label = " ".join([name, *(str(x.type) for x in graph.inputs)])
    progress(f"Timing {label}")
    result, inputs = optimize(graph, settings), timer.uploaded(Signature(graph).draw())
    plans = [plan for plan, _ in ranked_plans(result.extraction, result.parts) if plan.steps]
    others = plans[BEST_PLANS:]
    spread = others[:: max(len(others) // OTHER_PLANS, 1)][:OTHER_PLANS]
    for number, plan in enumerate(plans[:BEST_PLANS] + spread):
        parts = [part for step in plan.steps for part in result.extraction.pricer.parts(step)]
        time_us = timer.plan(plan, inputs, by_step=False).total_us
        yield Measurement(settings.device.name, label, str(number), use, time_us, parts)
