"""`eqsat run`."""

import json
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.actions import model_at, settings_from
from eqsat._cli.options import DEFAULTS, Flags
from eqsat._core.ir import numerics, ops
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.plan.open_plan import OpenPlan
from eqsat._core.plan.plan import Plan
from eqsat._core.support.cache import recall, remember
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import Progress
from eqsat._inputs import Signature
from eqsat._inspection.unmatched import UnmatchedRule, unmatched_rules
from eqsat._onnx.foreign.traits import draws_random_numbers
from eqsat._onnx.importer import graph_inputs, import_model
from eqsat._open_program import OpenProgram
from eqsat._optimizer import Optimization, search
from eqsat._program import Program
from eqsat._settings import Settings, checked_threads
from eqsat._stored import cached_plan, is_plan, load_plans, plan_key
from eqsat._variant import Variant
from eqsat.runtime._backends import resolve_backend

_ROUNDS = (
    "; it depends on floats that are rounded to integers, where the last bit of a float32 can "
    "decide a whole step, so compare it with onnxruntime's instead"
)


def run(
    path: Path,
    options: Flags,
    inputs: Path | None,
    outputs: Path | None,
    backend: str,
    check: bool,
) -> None:
    chosen, threads = resolve_backend(backend), checked_threads(options.threads)
    if outputs:
        files.require_writable(outputs, path, inputs)
    with report.progress() as progress:
        progress(f"Reading {path}")
        if is_plan(path):
            graph, plan, program, arrays = _saved(path, options, inputs, chosen, threads)
        else:
            graph, plan, arrays = _searched(path, options, chosen, inputs, progress, outputs)
            progress(f"Compiling for {chosen}")
            program = Program(graph, plan, chosen, threads)
        progress(f"Running on {chosen}")
        results = program(*arrays)
        progress("Checking against float64")
        verdicts = _verdicts(graph, arrays, results) if check else []

    why = " (chosen because no GPU was found)" if backend == "auto" and chosen != "cuda" else ""
    said = f"Ran on {chosen}{why} with {inputs or 'seeded random inputs'}."
    report.console().print(said, soft_wrap=True)
    report.show_onnxruntime_calls(plan)
    notes = [report.judged(x) if x else "not compared, for it is random" for x in verdicts]
    report.show_outputs(graph, notes or [""] * len(results))
    for verdict, node in zip(verdicts, graph.outputs, strict=False):
        if verdict and verdict.fault:
            raise EqsatError(
                f"the output {verdict.name!r} does not match float64: {verdict.fault}"
                + _ROUNDS * _is_quantised(node)
            )
    if outputs:
        files.write_arrays(outputs, dict(zip(graph.output_names, results, strict=True)))
        report.wrote(outputs)


def _verdicts(
    graph: Graph, arrays: Sequence[Array], results: Sequence[Array]
) -> list[numerics.Verdict | None]:
    """None for an output that random numbers decide."""
    drawn = set[Node]()
    for node in graph.nodes:
        if draws_random_numbers(node.op) or not drawn.isdisjoint(node.operands):
            drawn.add(node)
    kept = [i for i, node in enumerate(graph.outputs) if node not in drawn]
    outputs = tuple(graph.outputs[i] for i in kept)
    names = tuple(graph.output_names[i] for i in kept)
    found = numerics.check(Graph(graph.inputs, outputs, names), arrays, [results[i] for i in kept])
    return [found[kept.index(i)] if i in kept else None for i in range(len(results))]


def _is_quantised(output: Node) -> bool:
    return any(node.op == ops.Map("round") for node in upstream([output]))


def _saved(
    path: Path, options: Flags, inputs: Path | None, backend: str, threads: int | None
) -> tuple[Graph, Plan, Program, list[Array]]:
    if replace(options, threads=None) != DEFAULTS:
        raise EqsatError(f"{path} is a finished plan, so it takes no options for the search")
    planned = load_plans(path)
    names = list(planned[0][0].input_names)
    given = files.read_arrays(inputs, names, names) if inputs else {}
    if len(planned) == 1 and isinstance(plan := planned[0][1], Plan):
        return (
            planned[0][0],
            plan,
            Program(planned[0][0], plan, backend, threads),
            _arrays(planned[0][0], given),
        )
    if not given:
        raise EqsatError(f"{path} takes inputs of many sizes; give some with --inputs IN.npz")
    program = OpenProgram([Variant(*each, backend, threads) for each in planned], backend)
    graph = program.graph_for(list(given.values()))
    return graph, _any_plan(planned[0][1]), program, _arrays(graph, given)


def _any_plan(plans: Plan | OpenPlan) -> Plan:
    """Those of one graph all leave the same ops to onnxruntime."""
    return plans if isinstance(plans, Plan) else plans.plans[0].plan


def _searched(
    path: Path,
    options: Flags,
    backend: str,
    inputs: Path | None,
    progress: Progress,
    outputs: Path | None,
) -> tuple[Graph, Plan, list[Array]]:
    settings = settings_from(options, backend)
    model = model_at(path, options, settings, outputs)
    names, needed = ([x.name for x in xs] for xs in (model.proto.graph.input, graph_inputs(model)))
    given = files.read_arrays(inputs, names, needed) if inputs else {}
    examples = {name: array.shape for name, array in given.items()}
    graph = import_model(model, options.dims, options.input_shapes, examples)
    arrays = _arrays(graph, given)
    results: list[Optimization] = []
    plan = cached_plan(graph, settings, progress, results.append)
    for result in results:
        report.stopped_early(result)
    if options.rules:
        report.show_unmatched(_unmatched(graph, settings, results, progress))
    return graph, plan, arrays


def _unmatched(
    graph: Graph, settings: Settings, results: Sequence[Optimization], progress: Progress
) -> list[UnmatchedRule]:
    """A plan from the cache comes with no search, so what was found of its rules is cached too."""
    key = plan_key(graph, settings, [])
    key = key and repr((key, *graph.names.origins.values(), *graph.names.tensors.values()))
    if key and not results and (entry := recall("verdicts", key)):
        return [UnmatchedRule(*fields) for fields in json.loads(entry)]
    found = results[0].search if results else search(graph, settings, progress)
    rules = unmatched_rules([found], settings)
    if key and found.stop_reason != "time_limit":
        remember("verdicts", key, json.dumps(list(map(astuple, rules))).encode())
    return rules


def _arrays(graph: Graph, given: dict[str, Array]) -> list[Array]:
    signature = Signature(graph)
    return signature.checked(list(given.values())) if given else signature.draw()
