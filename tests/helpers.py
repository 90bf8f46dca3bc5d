"""Short ways to build, plan, run and judge a graph."""

import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.ir import builder as b
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Graph, upstream
from eqsat._core.ir.numerics import check
from eqsat._core.ir.ops import Input
from eqsat._core.plan.kernel import Kernel
from eqsat._core.plan.plan import Segment, Step
from eqsat._core.support.effort import EFFORTS
from eqsat._inputs import Signature
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._optimizer import extraction_of, optimize, search
from eqsat._program import Program
from eqsat._settings import Settings, budget_of, profile
from eqsat.extract import analytic
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.gpu.schedules import schedules
from eqsat.extract.gpu.target import FACTORS, GPU
from eqsat.rules._catalog import RULES
from eqsat.runtime.cuda.detection import gpu_name

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"  # Optional test data, for the tests that are marked `shared`.
BACKENDS = ["numpy", "cpu", "emulate"] + ["cuda"] * bool(gpu_name())
ON_CUDA = [name for name in BACKENDS if name in ("emulate", "cuda")]
FASTEST = "cuda" if gpu_name() else "cpu"  # For tests of the front ends.


def tensor(*shape, dtype=DType.F32, name="x"):
    return b.placeholder(name, dtype, shape)


def sliced(x, axis, *bounds):
    return b.take_ranges(x, {axis: range(x.shape[axis])[slice(*bounds)]})


def graph_of(*outputs):
    """The graph of `outputs`, with its inputs in the order of their names."""
    inputs = sorted(
        (n for n in upstream(outputs) if isinstance(n.op, Input)), key=lambda n: n.op.name
    )
    return Graph(tuple(inputs), outputs, tuple(f"y{i}" for i in range(len(outputs))))


def onnx_text(body, opset=21):
    return f'<ir_version: 10, opset_import: ["" : {opset}]>\n{body}\n'


SOFTMAX = onnx_text("m (float[n,6] x) => (float[n,6] y) { y = Softmax(x) }")


def model_of(body, opset=21):
    model = onnx.parser.parse_model(onnx_text(body, opset))
    if "my." in body:
        model.opset_import.add(domain="my", version=1)
    return model


def parsed(body, opset=21):
    return import_model(read_model(model_of(body, opset)))


def in_onnxruntime(model, inputs=None, optimised=True):
    """The inputs, which are normal float32s unless given, and the outputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session, draw = onnxruntime.InferenceSession(source, options), np.random.default_rng(0)
    if inputs is None:
        inputs = {x.name: draw.standard_normal(x.shape, np.float32) for x in session.get_inputs()}
    return inputs, session.run(None, inputs)


def unprobed(device="h100", effort="normal", **options):
    """Settings that give the usual plan, but take no time to learn why the search ended."""
    budget = replace(budget_of(None, effort), probes=False)
    return Settings(profile(device), **{"budget": budget, "effort": EFFORTS[effort], **options})


def planned(graph, device="h100", **options):
    return optimize(graph, unprobed(device, **options)).after


def points(plan):
    """How many elements the plan's kernels visit."""
    return sum(k.rows * max([1, *(s.columns for s in k.sweeps)]) for k, _ in plan.segments)


def run_everywhere(graph, plan, inputs, backends=BACKENDS):
    """The outputs on each back end."""
    return [Program(graph, plan, backend)(*inputs) for backend in backends]


def assert_right(graph, plan=None, inputs=None, backends=BACKENDS):
    plan = plan or planned(graph)
    inputs = Signature(graph).draw() if inputs is None else inputs
    for backend, outputs in zip(
        backends, run_everywhere(graph, plan, inputs, backends), strict=True
    ):
        faults = [verdict for verdict in check(graph, inputs, outputs) if verdict.fault]
        assert not faults, f"on {backend}: {faults}\n{graph}\n{plan}"


def assert_gives(graph, inputs, expected, device="h100", **options):
    """Every back end gives exactly the `expected` values."""
    for outputs in run_everywhere(graph, planned(graph, device, **options), inputs):
        for got, want, node in zip(outputs, expected, graph.outputs, strict=True):
            wide = node.dtype.compute.numpy
            np.testing.assert_array_equal(got.astype(wide), np.asarray(want, wide), strict=True)


def reaches(start, goal, rules=RULES, beside=()):
    """Whether saturating `start`, with the nodes `beside` it, puts `goal` in the same class."""
    egraph = saturate(graph_of(start, *beside), rules, FACTORS, Budget(probes=False)).egraph
    owners = {
        (enode.attributes[0], enode.children): number
        for number in egraph.types
        for enode in egraph.classes[number]
    }

    def owner(op, children):
        if len(children) > max(op.ARITIES):
            children = [children[0], owner(op, children[1:])]
        return owners.get((op, tuple(children)))

    found = {}
    for node in upstream([goal]):
        found[node] = owner(node.op, [found[operand] for operand in node.operands])
    return found[goal] == egraph.class_of[start]


def command(*arguments, **options):
    """Runs the command line in a process of its own."""
    line = [sys.executable, "-m", "eqsat", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


class Whim(Pricer):
    """Prices at random, so that plans and schedules run which no sensible model would choose."""

    def __init__(self, seed):
        super().__init__(GPU, profile("h100"), analytic)
        self.random = random.Random(seed)

    def cheapest(self, kernel: Kernel, target, device):
        schedule = self.random.choice(list(schedules(kernel, device)))
        points = max(kernel.rows * sweep.columns for sweep in kernel.sweeps) if kernel.sweeps else 0
        return Step(
            kernel, (Segment(kernel, schedule),), 0, self.random.uniform(1, 3) + points / 1e5
        )


def planned_at_random(graph, seed):
    extraction = replace(extraction_of(search(graph, unprobed()), Settings()), pricer=Whim(seed))
    parts = {key: extraction.best_steps(key, extraction.pricer) for key in extraction.egraphs}
    return extraction.assembled(parts)
