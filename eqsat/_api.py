"""The ways in from Python for an ONNX model, and for questions about any graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from eqsat._core.index.sizes import is_open
from eqsat._core.support.effort import EFFORTS
from eqsat._core.support.progress import status_line
from eqsat._inspection.comparison import Comparison, compared
from eqsat._inspection.egraph import EGraph
from eqsat._inspection.sources import Source, graphs_of
from eqsat._onnx.importer import open_model
from eqsat._onnx.model import read_model
from eqsat._open_program import compiled_open
from eqsat._optimizer import search
from eqsat._program import Program
from eqsat._settings import PathLike, Settings, settings_of
from eqsat._stored import cached_plan
from eqsat.extract.solve.extractors import Extractor
from eqsat.extract.target import CostModel
from eqsat.runtime._backends import resolve_backend


def compile(
    path: PathLike | onnx.ModelProto,
    backend: str = "auto",
    device: PathLike | None = None,
    dims: Mapping[str, int] | None = None,
    exact: bool = False,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    disable: Collection[str] = (),
    rules: Collection[PathLike] = (),
    time_limit: float | None = None,
    effort: str = "normal",
    cost_model: str | CostModel = "analytic",
    extractor: str | Extractor = "auto",
    autotune: int = 1,
    threads: int | None = None,
) -> Program:
    """Optimises an `.onnx` or `.onnxtxt` file, or a `ModelProto`. The plan is cached on disk.

    Args:
        backend: `"cuda"`, `"cpu"`, `"emulate"`, `"numpy"`, or `"auto"`: cuda on a GPU, else cpu.
        device: The profile to plan for, or its file. By default this machine's on the cpu back
            end. On the others, or with a cost model of your own, the GPU at hand, else `"h100"`.
        dims: Sizes for named dimensions of the inputs. The others take any size at each call.
        exact: Use only rules that keep the bits, and round after every 16-bit op.
        input_shapes: Whole shapes by input name, for dimensions that have no name.
        disable: Names of rules, or of groups of rules, to leave out.
        rules: Python files with rules of your own.
        time_limit: Seconds for the search. A search that runs out still gives a right plan.
        effort: `"quick"`, `"normal"` or `"thorough"`: how hard the search tries.
        cost_model: One of ours by name, `"FILE.py:NAME"`, or a function.
        extractor: Likewise.
        autotune: Time so many of the best plans on the device, and keep the fastest.
        threads: For the cpu back end. By default `EQSAT_NUM_THREADS`, else the usable cores.
    """
    chosen = resolve_backend(backend)
    settings = settings_of(
        device,
        exact,
        disable,
        rules,
        time_limit,
        cost_model,
        extractor,
        autotune,
        threads,
        chosen,
        effort,
    )
    model = open_model(read_model(path, settings.composites), dims, input_shapes)
    if any(is_open(*shape) for shape in model.shapes.values()):
        return compiled_open(model, settings, chosen)
    graph = model.trace(list(model.shapes.values()))
    file = None if isinstance(path, onnx.ModelProto) else Path(path)
    return Program(graph, cached_plan(graph, settings), chosen, settings.threads, settings, file)


def saturate(
    model: Source,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    exact: bool | None = None,
    disable: Collection[str] | None = None,
    rules: Collection[PathLike] | None = None,
    time_limit: float | None = None,
    effort: str | None = None,
) -> EGraph:
    """The first half of `compile`, whose arguments these are.

    It takes a `Program` or the path of a saved plan too. An option that is not given is that with
    which the program was compiled, or else the default.
    """
    kept = model._settings if isinstance(model, Program) else None
    given: dict[str, Any] = {"exact": exact, "disable": disable, "rules": rules}
    given |= {"time_limit": time_limit, "effort": effort}
    options = _searched_with(kept) | {name: x for name, x in given.items() if x is not None}
    settings = settings_of(**options, backend=resolve_backend("auto"))
    settings = replace(settings, device=kept.device, key=None) if kept else settings
    (graph,) = graphs_of([model], dims, input_shapes, settings)
    with status_line() as progress:
        return EGraph(search(graph, settings, progress), settings)


def _searched_with(settings: Settings | None) -> dict[str, Any]:
    """The files of rules are named, and so are read again."""
    if settings is None:
        return {}
    return {
        "exact": settings.exact,
        "disable": settings.disable,
        "rules": list(dict.fromkeys(rule.file for rule in settings.rules if rule.file)),
        "time_limit": settings.budget.seconds,
        "effort": next(name for name, effort in EFFORTS.items() if effort == settings.effort),
    }


def compare(
    a: Source,
    b: Source,
    /,
    *,
    pair_by: str | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    exact: bool = False,
    disable: Collection[str] = (),
    rules: Collection[PathLike] = (),
    time_limit: float | None = None,
    effort: str = "normal",
) -> Comparison:
    """Whether two models, programs or saved plans are equal under the rules, and by which.

    Inputs are paired by position, and so are outputs. If one name has two positions, `pair_by`
    must say `"position"` or `"name"`. The other arguments are those of `eqsat.compile`.
    """
    settings = settings_of(
        None, exact, disable, rules, time_limit, backend=resolve_backend("auto"), effort=effort
    )
    first, second = graphs_of([a, b], dims, input_shapes, settings)
    with status_line() as progress:
        return compared(first, second, pair_by, settings, progress)


def optimize(
    model: PathLike | onnx.ModelProto,
    output: PathLike | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    exact: bool = False,
    disable: Collection[str] = (),
    rules: Collection[PathLike] = (),
    time_limit: float | None = None,
    effort: str = "normal",
) -> onnx.ModelProto:
    """A model that computes the same with less data movement, for any runtime.

    With `output` it is written there too, and external weights go to a file beside it. Without,
    the result holds all its weights. Dimensions that are not bound stay open.
    The other arguments are those of `eqsat.compile`.
    """
    # A cached plan should not wait for these to load.
    from eqsat._onnx.export.barriers import import_around_barriers
    from eqsat._onnx.export.saving import in_memory, save
    from eqsat._rewriter import rewrite

    settings = settings_of(None, exact, disable, rules, time_limit, effort=effort)
    with status_line() as progress:
        source = read_model(model, settings.composites)
        imported = import_around_barriers(source, dims or {}, input_shapes or {})
        done = rewrite(source, imported, settings, progress)
    if output is None:
        return in_memory(done.model, done.imported, done.onnx_builder)
    return save(done.model, done.imported, done.onnx_builder, Path(output), lambda _: None)
