"""What the commands do, once their arguments are parsed."""

import json
from collections.abc import Callable
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.options import DEFAULTS, Flags
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import write_text
from eqsat._inspection.unmatched import unmatched_rules
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import Model, read_model
from eqsat._optimizer import Optimization, optimize
from eqsat._settings import Settings, profile, settings_of
from eqsat._source import source_of
from eqsat._stored import is_plan, load_plans, save_plans
from eqsat.extract._targets import target_of, target_of_plan
from eqsat.extract.gpu.target import GPU
from eqsat.extract.solve.serialized import as_egraph


def optimize_model(
    path: Path,
    options: Flags,
    as_json: bool,
    cuda_folder: Path | None,
    egraph: Path | None,
    plan_file: Path | None,
) -> None:
    if is_plan(path):
        if not cuda_folder or as_json or egraph or plan_file or options != DEFAULTS:
            raise EqsatError(
                f"{path} is a finished plan, so optimize takes only --emit-cuda for it"
            )
        _emit_cuda(path, cuda_folder, *_planned_for_gpu(path))
        return
    if cuda_folder and target_of(device := profile(options.device)) is not GPU:
        raise EqsatError(f"--emit-cuda needs a plan for a GPU, and {device.name} is none")
    settings = settings_from(options)
    with report.progress() as progress:
        progress(f"Reading {path}")
        graph = _import(path, options, settings, egraph, plan_file)
        result = optimize(graph, settings, progress)
        unmatched = unmatched_rules([result.search], settings)
    if cuda_folder:
        _emit_cuda(path, cuda_folder, graph, result.after)
    if egraph:
        problems = [(each.problem, [step.kind for step in each.pool]) for each in result.selections]
        write_text(egraph, json.dumps(as_egraph(problems), indent=1))
        report.wrote(egraph, stderr=True)
    if plan_file:
        save_plans(plan_file, [(graph, result.after)])
        report.wrote(plan_file, stderr=True)
    if as_json:
        print(json.dumps(report.as_json(result) | report.unmatched_json(unmatched), indent=2))
    else:
        report.show_optimization(graph, result)
        report.show_unmatched(unmatched)


def _emit_cuda(path: Path, folder: Path, graph: Graph, plan: Plan) -> None:
    write_text(target := folder / f"{path.stem}.cu", source_of(graph, plan, "cuda"))
    report.wrote(target, stderr=True)


def _planned_for_gpu(path: Path) -> tuple[Graph, Plan]:
    (graph, plan), *others = load_plans(path)
    if others or not isinstance(plan, Plan):
        raise EqsatError(f"{path} has open dimensions; for its CUDA, save a plan made with --dim")
    if target_of_plan(plan) not in (GPU, None):
        raise EqsatError(f"--emit-cuda needs a plan for a GPU, and {path} is none")
    return graph, plan


def planned(
    path: Path,
    options: Flags,
    progress: Callable[[str], None],
    *targets: Path | None,
    maps_weights: bool = True,
) -> tuple[Graph, Optimization]:
    progress(f"Reading {path}")
    settings = settings_from(options)
    graph = _import(path, options, settings, *targets, maps_weights=maps_weights)
    return graph, optimize(graph, settings, progress)


def _import(
    path: Path, options: Flags, settings: Settings, *targets: Path | None, maps_weights: bool = True
) -> Graph:
    return import_model(
        model_at(path, options, settings, *targets),
        options.dims,
        options.input_shapes,
        maps_weights=maps_weights,
    )


def model_at(path: Path, options: Flags, settings: Settings, *targets: Path | None) -> Model:
    """Fails now if writing one of `targets` would destroy a file that the command reads."""
    model = read_model(path, settings.composites)
    for target in filter(None, targets):
        files.require_writable(target, path, *model.files, *options.files)
    return model


def settings_from(options: Flags, backend: str | None = None) -> Settings:
    shapes = "dims", "input_shapes"
    given = {name: x for name, x in vars(options).items() if name not in shapes}
    return settings_of(**given, backend=backend)
