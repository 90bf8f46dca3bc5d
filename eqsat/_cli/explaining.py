"""`eqsat explain`."""

from dataclasses import replace
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.actions import model_at, settings_from
from eqsat._cli.options import Flags
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._explain.page import write_page
from eqsat._explain.subject import Subject, likely_device
from eqsat._onnx.importer import import_model
from eqsat._settings import DEFAULT_TARGET, target_at_hand
from eqsat._stored import is_plan, load_plans


def explain(path: Path, options: Flags, output: Path, measure: bool) -> None:
    with report.progress() as progress:
        progress(f"Reading {path}")
        subject = (_saved if is_plan(path) else _model)(path, options, output, measure)
        write_page(output, subject, measure, progress)
    report.wrote(output)


def _model(path: Path, options: Flags, output: Path, measure: bool) -> Subject:
    device = options.device or (target_at_hand() if measure else None)
    settings = settings_from(replace(options, device=device))
    model = model_at(path, options, settings, output)
    is_run = measure or options.autotune > 1
    graph = import_model(model, options.dims, options.input_shapes, maps_weights=not is_run)
    return Subject(graph, None, settings, path, flags=_as_written(options))


def _saved(path: Path, options: Flags, output: Path, measure: bool) -> Subject:
    """The options are those that the user believes to have made the plan."""
    files.require_writable(output, path, *options.files)
    (graph, plan), *others = load_plans(path)
    if others or not isinstance(plan, Plan):
        raise EqsatError(f"{path} has open dimensions; explain its model, and bind them with --dim")
    if options.dims or options.input_shapes:
        raise EqsatError(f"the sizes in {path} are fixed; leave out --dim and --input-shape")
    device = options.device or likely_device(plan, target_at_hand() if measure else DEFAULT_TARGET)
    settings = settings_from(replace(options, device=device))
    return Subject(graph, plan, settings, path, is_loaded=True, flags=_as_written(options))


def _as_written(options: Flags) -> dict[str, list[str]]:
    shapes = options.input_shapes.items()
    return {
        "dim": [f"{name}={size}" for name, size in options.dims.items()],
        "input-shape": [f"{name}={'x'.join(map(str, shape))}" for name, shape in shapes],
        "cost-model": [options.cost_model],
        "extractor": [options.extractor],
    } | ({"device": [options.device]} if options.device else {})
