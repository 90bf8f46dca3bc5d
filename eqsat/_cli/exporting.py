"""`eqsat optimize -o`."""

import json
import sys
import warnings
from pathlib import Path

from eqsat._cli import files, report
from eqsat._cli.actions import settings_from
from eqsat._cli.checking import Check, spelled
from eqsat._cli.options import Flags
from eqsat._core.support.errors import EqsatError
from eqsat._inspection.unmatched import unmatched_rules
from eqsat._onnx.export.assembling import OpenDimensionsWarning
from eqsat._onnx.export.barriers import import_around_barriers
from eqsat._onnx.export.dimensions import open_dimensions
from eqsat._onnx.export.saving import save
from eqsat._onnx.model import read_model
from eqsat._rewriter import Rewriting, census, rewrite


def export(
    path: Path,
    output: Path,
    options: Flags,
    check: bool,
    as_json: bool,
    inputs: Path | None = None,
) -> None:
    """`inputs` holds the arrays for `check`."""
    settings = settings_from(options)
    if (options.device, options.cost_model, options.autotune) != (None, "analytic", 1):
        raise EqsatError("-o plans no kernels, so it takes no --device, --cost-model or --autotune")
    if inputs and not check:
        raise EqsatError("--inputs gives the arrays for --check; add --check")
    files.require_writable(output, inputs, *options.files)
    with report.progress() as progress, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OpenDimensionsWarning)
        progress(f"Reading {path}")
        model = read_model(path, settings.composites)
        imported = import_around_barriers(model, options.dims, options.input_shapes)
        checked = Check(model, imported, inputs) if check else None
        done = rewrite(model, imported, settings, progress)

        def approve(draft: Path) -> None:
            if checked:
                progress("Checking in onnxruntime")
                checked.run(path, draft)

        progress(f"Writing {output}")
        save(model, imported, done.onnx_builder, output, approve)

    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
    unmatched = unmatched_rules(done.searches, settings)
    if as_json:
        print(json.dumps(_as_json(done, checked) | report.unmatched_json(unmatched), indent=2))
    else:
        _show(done, checked, options)
        report.show_unmatched(unmatched)
        report.wrote(output)


def _counts(done: Rewriting) -> dict[str, dict[str, int]]:
    return {"before": census(done.model.proto.graph.node), "after": census(done.onnx_builder.nodes)}


def _as_json(done: Rewriting, checked: Check | None) -> dict[str, object]:
    binding = done.imported.binding
    found: dict[str, object] = {**_counts(done), "fixed_dims": binding.sizes}
    found["open_dims"] = [each.name for each in open_dimensions(binding)]
    if checked:
        found["errors"] = {verdict.name: verdict.error for verdict in checked.verdicts if verdict}
        found["checked_dims"] = checked.compared
    return found | report.search_json(done.search, done.stop_reason, done.seconds)


def _show(done: Rewriting, checked: Check | None, options: Flags) -> None:
    counts, binding = _counts(done), done.imported.binding
    out, table = report.console(), report.table("", *counts)
    for key, title in ("nodes", "nodes"), ("movement", "data-movement nodes"):
        table.add_row(title, *(f"{each[key]:,}" for each in counts.values()))
    out.print(table)
    report.show_search(done.search, done.stop_reason, done.seconds)
    fixed = [f"{name}={size}" for name, size in binding.sizes.items()]
    fixed += [f"{name}: {list(shape)}" for name, shape in options.input_shapes.items()]
    out.print(f"Fixed dimensions: {', '.join(fixed) or 'none'}", soft_wrap=True)
    if names := [each.name for each in open_dimensions(binding)]:
        out.print(f"Open dimensions: {', '.join(names)}", soft_wrap=True)
    if not checked:
        return
    if names:
        out.print(f"Compared at: {'; '.join(map(spelled, checked.compared))}", soft_wrap=True)
    for name, verdict in zip(done.imported.graph.output_names, checked.verdicts, strict=True):
        said = report.judged(verdict) if verdict else "not compared, since a random op decides it"
        out.print(f"  {name!r}: {said}", soft_wrap=True)
