"""`eqsat sweep`: where the chosen plan changes, as one dimension or device parameter does."""

import itertools
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from eqsat._cli import plots, report
from eqsat._cli.actions import model_at, settings_from
from eqsat._cli.options import Flags
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.integers import ceil_div
from eqsat._core.support.storage import write_csv
from eqsat._onnx.importer import import_model
from eqsat._optimizer import Optimization, Search, extract, search
from eqsat.extract._profile import Source, parameters, with_values

MAX_VALUES = 200


class Point(NamedTuple):
    value: float
    launches: int
    kernels: int  # One launch may hold several.
    split: int  # The parts of the largest reduction.
    of_target: dict[str, int]
    predicted_us: float
    unfused_us: float

    @property
    def structure(self) -> dict[str, int]:
        counts = {"launches": self.launches, "kernels": self.kernels, "split": self.split}
        return counts | self.of_target

    @property
    def times(self) -> dict[str, float]:
        return {"predicted_us": self.predicted_us, "unfused_us": self.unfused_us}

    @property
    def columns(self) -> dict[str, float]:
        return {"value": self.value, **self.structure, **self.times}


def sweep(
    path: Path, options: Flags, vary: str, output: Path, plot: Path | None, as_json: bool
) -> None:
    (name, values), plot = _parsed(vary), plots.plot_path(output, plot)
    settings, points = settings_from(options), list[Point]()
    model = model_at(path, options, settings, output, plot)
    dims = {d.dim_param for x in model.proto.graph.input for d in x.type.tensor_type.shape.dim}
    if name not in (known := [*sorted(dims - {""}), *parameters(type(settings.device))]):
        raise EqsatError(f"cannot vary {name!r}; choose from {', '.join(known)}")
    if name not in dims and options.cost_model.partition(":")[0] == "fitted":
        raise EqsatError(
            "fitting would undo the sweep; use calibrate --refit, and give its --device"
        )
    found: Search | None = None
    with report.progress() as progress:
        for value in values:
            progress(f"Planning for {name}={value}")
            size, parameter = ({name: value}, {}) if name in dims else ({}, {name: value})
            device = with_values(settings.device, parameter, Source("assumed", "Swept"))
            own = replace(settings, device=device)
            if size or not found:
                graph = import_model(
                    model, options.dims | size, options.input_shapes, maps_weights=True
                )
            if size or not found or found.factors != own.factors:
                found = search(graph, own)
            points.append(_point(value, extract(found, own)))

    changes = [i for i in range(1, len(points)) if points[i].structure != points[i - 1].structure]
    header = (name, *points[0].structure, *points[0].times)
    write_csv(output, header, (point.columns.values() for point in points))
    _plot(plot, name, points, changes)
    if as_json:
        print(json.dumps([point.columns for point in points], indent=2))
        return
    table = report.table(*(title.replace("_", " ") for title in header), "")
    for i, point in enumerate(points):
        counts = map(str, point.structure.values())
        times = (f"{time_us:,.1f}" for time_us in point.times.values())
        table.add_row(f"{point.value:,}", *counts, *times, "new" * (i in changes))
    report.console().print(table)
    report.wrote(output, plot)


def _parsed(vary: str) -> tuple[str, list[Any]]:
    name, _, text = vary.rpartition("=")
    try:
        values = [float(value) for value in text.split(".." if ".." in text else ",")]
        if ".." in text:
            low, high = values
            values = [low * 2.0**i for i in range(math.floor(math.log2(high / low) + 1e-9) + 1)]
    except (ValueError, ArithmeticError):
        values = []
    if not (name and 0 < len(values) <= MAX_VALUES):
        raise EqsatError(
            f"cannot read --vary {vary!r}; write up to {MAX_VALUES} values as in n=8,64,512, "
            "or n=1..4096 to double"
        )
    return name.strip(), [int(value) if value.is_integer() else value for value in values]


def _point(value: float, result: Optimization) -> Point:
    plan, of_target = result.after, result.target.plan_figures(result.after)
    counts = len(plan.launches), len(plan.segments), _split(result.search.graph, plan), of_target
    return Point(value, *counts, plan.predicted_us, result.before.predicted_us)


def _split(graph: Graph, plan: Plan) -> int:
    """The length of the graph's largest reduction, over that of the plan's."""
    whole = [
        (node.operands[0].type.size, node.op.length(node.operands[0].shape))
        for node in graph.nodes
        if isinstance(node.op, ops.Reduce)
    ]
    parts = [(k.rows * r.columns, r.columns) for k, _ in plan.segments for r in k.reductions]
    parts += [(k.rows * s.columns, s.sharing.rows) for k, _ in plan.segments for s in k.folds]
    return ceil_div(max(whole)[1], max(parts)[1]) if whole and parts else 1


def _plot(path: Path, name: str, points: list[Point], changes: list[int]) -> None:
    values = [point.value for point in points]
    with plots.figure(path) as figure:
        times, counts = figure.subplots(2, sharex=True)
        for axes, fields in (times, points[0].times), (counts, points[0].structure):
            for field, marker in zip(fields, itertools.cycle("os^x")):
                own = [point.columns[field] for point in points]
                axes.plot(values, own, marker=marker, fillstyle="none", label=field)
            for i in changes:
                axes.axvline(values[i], color="grey", linewidth=0.5, linestyle=":")
            axes.set_yscale("log" if min(axes.dataLim.intervaly) > 0 else "linear")
            axes.legend()
        times.set(ylabel="predicted time, us", xscale="log" if min(values) > 0 else "linear")
        counts.set(ylabel="the chosen plan", xlabel=plots.plain(name))
