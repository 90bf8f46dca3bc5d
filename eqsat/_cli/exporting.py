"""`eqsat optimize -o`."""

import json
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.actions import settings_from
from eqsat._cli.options import Options
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.numerics import Verdict
from eqsat._core.support.errors import EqsatError
from eqsat._inputs import Signature
from eqsat._onnx.export.comparing import compared
from eqsat._onnx.export.saving import save
from eqsat._onnx.model import read_model
from eqsat._rewriter import Rewriting, census, rewrite


def export(path: Path, output: Path, options: Options, check: bool, as_json: bool) -> None:
    settings, verdicts = settings_from(options), list[Verdict | None]()
    if (options.device, options.cost_model, options.autotune) != (None, "analytic", 1):
        raise EqsatError("-o plans no kernels, so it takes no --device, --cost-model or --autotune")
    files.require_writable(output, *options.files)
    with report.progress() as progress:
        progress(f"Reading {path}")
        done = rewrite(read_model(path), options.dims, options.input_shapes, settings, progress)

        def approve(draft: Path) -> None:
            if check:
                progress("Checking in onnxruntime")
                verdicts.extend(_compared(done, path, draft))

        progress(f"Writing {output}")
        save(done.model, done.imported, done.draft, output, approve)

    counts = {"before": census(done.model.proto.graph.node), "after": census(done.draft.nodes)}
    fixed = done.imported.binding.sizes
    if as_json:
        searched = report.search_json(done.search, done.stop_reason, done.seconds)
        checked = {"errors": {v.name: v.error for v in verdicts if v}} if check else {}
        print(json.dumps(counts | {"fixed_dims": fixed} | checked | searched, indent=2))
        return
    out, table = report.console(), report.table("", *counts)
    for key, title in ("nodes", "nodes"), ("movement", "data-movement nodes"):
        table.add_row(title, *(f"{each[key]:,}" for each in counts.values()))
    out.print(table)
    report.show_search(done.search, done.stop_reason, done.seconds)
    sizes = [f"{name}={size}" for name, size in fixed.items()]
    sizes += [f"{name}: {list(shape)}" for name, shape in options.input_shapes.items()]
    out.print(f"Fixed dimensions: {', '.join(sizes) or 'none'}", soft_wrap=True)
    for name, verdict in zip(done.imported.graph.output_names, verdicts, strict=False):
        said = report.judged(verdict) if verdict else "not compared, since a random op decides it"
        out.print(f"  {name!r}: {said}", soft_wrap=True)
    report.wrote(output)


def _compared(done: Rewriting, original: Path, draft: Path) -> list[Verdict | None]:
    graph = done.imported.graph
    drawable = Graph(
        tuple(x for x in graph.inputs if isinstance(x.op, ops.Input)), graph.outputs, ()
    )
    inputs = dict(zip(drawable.input_names, Signature(drawable).draw(), strict=True))
    verdicts = compared(done.model, done.imported, original, draft, inputs)
    for verdict in verdicts:
        if verdict and verdict.fault:
            raise EqsatError(
                f"the output {verdict.name!r} differs from the original's, so nothing was written: "
                f"{verdict.fault}"
            )
    return verdicts
