"""`eqsat saturate`."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.actions import settings_from
from eqsat._cli.options import DEFAULTS, Flags
from eqsat._core.support.errors import EqsatError
from eqsat._inspection.egraph import EGraph
from eqsat._inspection.sources import graphs_of
from eqsat._optimizer import search


def saturate(
    path: Path, options: Flags, graph: bool, classes: bool, picture: Path | None, as_json: bool
) -> None:
    unused = {x: getattr(DEFAULTS, x) for x in ("cost_model", "extractor", "autotune", "threads")}
    if replace(options, **unused) != options:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        raise EqsatError(f"saturate extracts no plan, so it takes none of {flags}")
    settings = settings_from(options)
    if picture:
        files.require_writable(picture, path, *options.files)
    with report.progress() as progress:
        progress(f"Reading {path}")
        (source,) = graphs_of([path], options.dims, options.input_shapes, settings)
        found = search(source, settings, progress)
    egraph = EGraph(found, settings)
    if picture:
        egraph.draw(picture)
        report.wrote(picture, stderr=True)
    if as_json:
        record = report.search_json(found, found.stop_reason, found.seconds)
        record |= report.unmatched_json(egraph.unmatched)
        record |= {"graph": egraph.graph()} if graph else {}
        record |= {"classes": list(map(asdict, egraph.classes()))} if classes else {}
        print(json.dumps(record, indent=2))
        return
    if graph:
        print(egraph.graph(), end="\n\n")
    if classes:
        print(*egraph.classes(), sep="\n", end="\n\n")
    print(egraph)
