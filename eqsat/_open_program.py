"""Programs whose inputs have open dimensions, which each call binds."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eqsat import _arrays
from eqsat._core.generalising import Mismatch, UnfitError, described, generalised, matched
from eqsat._core.index.sizes import DEFAULT_SAMPLE, UndecidedError
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.open_plan import OpenPlan
from eqsat._core.plan.plan import Plan
from eqsat._core.substitution import Substitution
from eqsat._core.support.bounded import BoundedDict
from eqsat._core.support.errors import EqsatError, ShapeError
from eqsat._onnx.importer import OpenModel
from eqsat._program import Program
from eqsat._settings import PathLike, Settings, checked_threads
from eqsat._stored import load_plans, save_plans
from eqsat._variant import MAX_SHAPES, Variant
from eqsat.runtime._backends import resolve_backend

MAX_VARIANTS = 16  # The first one stays, and the oldest of the others goes.

Shapes = tuple[Shape, ...]


class OpenProgram(Program):
    """Its first variant serves nearly all sizes, and `source` makes others as calls need them.

    Those are for a size of 0, say, or for each value of a dimension that an op must know.
    """

    def __init__(
        self, variants: list[Variant], backend: str, source: "_Source | None" = None
    ) -> None:
        self._variants, self._backend, self._source = variants, backend, source
        self._known: dict[Shapes, tuple[Variant, Program]] = BoundedDict(MAX_SHAPES)
        self._lock = threading.Lock()
        if source:
            self._declared = source.model.shapes
        else:
            self._declared = dict(
                zip(variants[0].graph.input_names, variants[0].patterns, strict=True)
            )

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._declared)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._source.model.outputs if self._source else self._variants[0].graph.output_names

    @property
    def _plan(self) -> Plan:  # type: ignore[override]
        """The one that `kernels`, `predicted_us` and `str` speak of."""
        plan = self._planned()[0].plan
        if isinstance(plan, Plan):
            return plan
        return plan.nearest(dict.fromkeys(plan.dimensions, DEFAULT_SAMPLE)).plan

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        shapes = tuple([getattr(x, "shape", None) for x in arrays])
        return (self._known.get(shapes) or self._bound(arrays))[1](*arrays)  # type: ignore[arg-type]

    def graph_for(self, arrays: Sequence[Any]) -> Graph:
        """At their sizes."""
        variant, _ = self._bound(arrays)
        values = matched(variant.patterns, [x.shape for x in arrays])
        assert not isinstance(values, Mismatch)
        return Substitution.of(values)(variant.graph)

    def source(self, backend: str | None = None) -> str:
        raise EqsatError(
            "the code of a program with open dimensions depends on the sizes of each call; "
            "compile the model with dims= or input_shapes= to see it"
        )

    def explain(self, path: PathLike, *, measure: bool = False) -> None:
        raise EqsatError(
            "a report is about one size of each open dimension; "
            "compile the model with dims= or input_shapes= to explain it"
        )

    def _repr_html_(self) -> str | None:
        from eqsat._explain.notebook import notebook_html

        if not self._variants:  # It is planned at its first call.
            return None
        return notebook_html(self._variants[0].graph, self._plan, self._backend)

    def save(self, path: PathLike) -> None:
        save_plans(Path(path), [(each.graph, each.plan) for each in self._planned()])

    def _planned(self) -> list[Variant]:
        if not self._variants:
            raise EqsatError(
                "this model is planned for the sizes of each call; call it first, or give dims="
            )
        return self._variants

    def _bound(self, arrays: Sequence[Any]) -> tuple[Variant, Program]:
        shapes = self._checked_shapes(arrays)
        with self._lock, _arrays.on_gpu_of(arrays), self._naming(shapes):
            found = next(filter(_fits, ((x, x.at(shapes)) for x in self._variants)), None)
            if found is None:
                variant = self._new_variant(shapes)
                if len(self._variants) >= MAX_VARIANTS:
                    del self._variants[1]
                    self._known.clear()
                self._variants.append(variant)
                found = variant, variant.at(shapes)
            assert isinstance(found[1], Program)
            return self._known.setdefault(shapes, (found[0], found[1]))

    def _checked_shapes(self, arrays: Sequence[Any]) -> Shapes:
        if len(arrays) != len(self._declared):
            wanted = ", ".join(f"{name!r}: {list(x)}" for name, x in self._declared.items())
            raise EqsatError(
                f"the graph takes {len(self._declared)} inputs ({wanted}), got {len(arrays)}"
            )
        for (name, pattern), x in zip(self._declared.items(), arrays, strict=True):
            if not (_arrays.is_array(x) or _arrays.is_native(x)):
                raise EqsatError(f"the input {name!r} must be an array, got a {type(x).__name__}")
            if len(x.shape) != len(pattern):
                raise EqsatError(
                    f"the input {name!r} must have the shape {list(pattern)}, got {list(x.shape)}"
                )
        return tuple(tuple(x.shape) for x in arrays)

    def _new_variant(self, shapes: Shapes) -> Variant:
        declared = list(self._declared.values())

        def refusal(mismatch: Mismatch, cause: str = "") -> EqsatError:
            return EqsatError(described(mismatch, self.input_names, declared, shapes) + cause)

        if not self._source:
            first = self._variants[0].at(shapes)
            assert isinstance(first, Mismatch)
            raise refusal(first, "; a saved program takes only the sizes that it was planned for")
        from_zero = Substitution(lambda each: each.within(0, None))(declared)
        if isinstance(values := matched(from_zero, shapes), Mismatch):
            raise refusal(values)
        zeros = {each.key for each, value in values.items() if not value}
        patterns = Substitution(lambda each: 0 if each.key in zeros else each.size)(declared)
        try:
            return self._source.variant(patterns, shapes)
        except UnfitError as error:
            raise refusal(error.mismatch, f" ({error})") from None

    @contextlib.contextmanager
    def _naming(self, shapes: Shapes) -> Iterator[None]:
        """An op's complaint about its operands is one about these shapes."""
        try:
            yield
        except EqsatError as error:
            if not any(isinstance(x, ShapeError) for x in (error, error.__cause__)):
                raise
            given = (f"{x!r} of {list(y)}" for x, y in zip(self.input_names, shapes, strict=True))
            raise EqsatError(f"with the inputs {', '.join(given)}: {error}") from None


class _Source:
    def __init__(self, model: OpenModel, settings: Settings, backend: str) -> None:
        self.model, self._settings, self._backend = model, settings, backend

    def variant(self, patterns: Sequence[Shape], examples: Shapes | None) -> Variant:
        graph = generalised(self.model.trace, patterns, examples)
        try:
            return Variant.planned(graph, self._settings, self._backend)
        except UndecidedError:  # Some op has no kernel for open sizes.
            if examples is None:
                raise
        return Variant.planned(self.model.trace(examples), self._settings, self._backend)


def _fits(found: tuple[Variant, Program | Mismatch]) -> bool:
    return isinstance(found[1], Program)


def compiled_open(model: OpenModel, settings: Settings, backend: str) -> OpenProgram:
    if settings.autotune > 1:
        raise EqsatError("autotuning times plans at one size; fix the dimensions with dims=")
    source = _Source(model, settings, backend)
    try:
        variant = source.variant(list(model.shapes.values()), None)
    except UndecidedError:  # It needs the value of some dimension, which a call will bring.
        return OpenProgram([], backend, source)
    if isinstance(variant.plan, OpenPlan):
        variant.executors.prepare()
    return OpenProgram([variant], backend, source)


def load(path: PathLike, backend: str = "auto", *, threads: int | None = None) -> Program:
    """A saved plan, with no search. It runs on any back end, whatever it was planned for."""
    chosen, threads = resolve_backend(backend), checked_threads(threads)
    planned = load_plans(Path(path))
    match planned:
        case [(graph, Plan() as plan)]:
            return Program(graph, plan, chosen, threads, None, Path(path))
    return OpenProgram([Variant(*each, chosen, threads) for each in planned], chosen)
