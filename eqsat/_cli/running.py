"""`eqsat run`."""

from dataclasses import replace
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.actions import model_at, settings_from
from eqsat._cli.options import DEFAULTS, Flags
from eqsat._core.ir import numerics
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import Progress
from eqsat._inputs import Signature
from eqsat._onnx.importer import graph_inputs, import_model
from eqsat._open_program import OpenProgram
from eqsat._program import Program
from eqsat._settings import checked_threads
from eqsat._stored import cached_plan, is_plan, load_plans
from eqsat._variant import Variant
from eqsat.runtime._backends import resolve_backend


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
            graph, program, arrays = _saved(path, options, inputs, chosen, threads)
        else:
            graph, plan, arrays = _searched(path, options, chosen, inputs, progress, outputs)
            progress(f"Compiling for {chosen}")
            program = Program(graph, plan, chosen, threads)
        progress(f"Running on {chosen}")
        results = program(*arrays)
        progress("Checking against float64")
        verdicts = numerics.check(graph, arrays, results) if check else None

    why = " (chosen because no GPU was found)" if backend == "auto" and chosen != "cuda" else ""
    said = f"Ran on {chosen}{why} with {inputs or 'seeded random inputs'}."
    report.console().print(said, soft_wrap=True)
    report.show_outputs(graph, verdicts)
    for verdict in verdicts or ():
        if verdict.fault:
            raise EqsatError(f"the output {verdict.name!r} does not match float64: {verdict.fault}")
    if outputs:
        files.write_arrays(outputs, dict(zip(graph.output_names, results, strict=True)))
        report.wrote(outputs)


def _saved(
    path: Path, options: Flags, inputs: Path | None, backend: str, threads: int | None
) -> tuple[Graph, Program, list[Array]]:
    if replace(options, threads=None) != DEFAULTS:
        raise EqsatError(f"{path} is a finished plan, so it takes no options for the search")
    planned = load_plans(path)
    names = list(planned[0][0].input_names)
    given = files.read_arrays(inputs, names, names) if inputs else {}
    if len(planned) == 1 and isinstance(plan := planned[0][1], Plan):
        return (
            planned[0][0],
            Program(planned[0][0], plan, backend, threads),
            _arrays(planned[0][0], given),
        )
    if not given:
        raise EqsatError(f"{path} takes inputs of many sizes; give some with --inputs IN.npz")
    program = OpenProgram([Variant(*each, backend, threads) for each in planned], backend)
    graph = program.graph_for(list(given.values()))
    return graph, program, _arrays(graph, given)


def _searched(
    path: Path,
    options: Flags,
    backend: str,
    inputs: Path | None,
    progress: Progress,
    outputs: Path | None,
) -> tuple[Graph, Plan, list[Array]]:
    settings, model = settings_from(options, backend), model_at(path, options, outputs)
    names, needed = ([x.name for x in xs] for xs in (model.proto.graph.input, graph_inputs(model)))
    given = files.read_arrays(inputs, names, needed) if inputs else {}
    examples = {name: array.shape for name, array in given.items()}
    graph = import_model(model, options.dims, options.input_shapes, examples)
    arrays = _arrays(graph, given)
    return graph, cached_plan(graph, settings, progress, report.stopped_early), arrays


def _arrays(graph: Graph, given: dict[str, Array]) -> list[Array]:
    signature = Signature(graph)
    return signature.checked(list(given.values())) if given else signature.draw()
