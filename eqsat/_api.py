"""The ways in from Python for an ONNX model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from eqsat._core.index.sizes import is_open
from eqsat._core.support.progress import status_line
from eqsat._onnx.importer import import_model, open_model
from eqsat._onnx.model import read_model
from eqsat._open_program import compiled_open
from eqsat._optimizer import Search, extract, search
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


class EGraph:
    """A saturated model, which serves any device and cost model. Only `saturate` makes one."""

    def __init__(self, _search: Search, _settings: Settings, /) -> None:
        self._graph, self._settings = _search.graph, _settings
        self._searches = {_search.factors: _search}

    def extract(
        self,
        *,
        backend: str = "auto",
        device: PathLike | None = None,
        cost_model: str | CostModel = "analytic",
        extractor: str | Extractor = "auto",
        autotune: int = 1,
        threads: int | None = None,
    ) -> Program:
        chosen = resolve_backend(backend)
        settings = settings_of(
            device,
            cost_model=cost_model,
            extractor=extractor,
            autotune=autotune,
            threads=threads,
            backend=chosen,
        )
        kept = self._settings
        with status_line() as progress:
            if settings.factors not in self._searches:  # Each target splits reductions its own way.
                again = replace(kept, device=settings.device)
                self._searches[settings.factors] = search(self._graph, again, progress)
            settings = replace(settings, budget=kept.budget, effort=kept.effort)
            result = extract(self._searches[settings.factors], settings, progress)
        whole = replace(
            settings, exact=kept.exact, disable=kept.disable, rules=kept.rules, key=None
        )
        return Program(self._graph, result.after, chosen, settings.threads, whole)


def saturate(
    model: PathLike | onnx.ModelProto,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    exact: bool = False,
    disable: Collection[str] = (),
    rules: Collection[PathLike] = (),
    time_limit: float | None = None,
    effort: str = "normal",
) -> EGraph:
    """The first half of `compile`, whose arguments these are."""
    settings = settings_of(
        None, exact, disable, rules, time_limit, backend=resolve_backend("auto"), effort=effort
    )
    graph = import_model(read_model(model, settings.composites), dims, input_shapes)
    with status_line() as progress:
        return EGraph(search(graph, settings, progress), settings)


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
