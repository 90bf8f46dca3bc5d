"""A saturated graph, to look into and to extract plans from."""

import itertools
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from eqsat._attribution.labels import label_of
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import status_line
from eqsat._core.support.storage import write_text
from eqsat._inspection import picture
from eqsat._inspection.classes import EClass, classes_of
from eqsat._inspection.unmatched import UnmatchedRule, unmatched_rules
from eqsat._optimizer import Optimization, Search, extract, search
from eqsat._program import Program
from eqsat._settings import PathLike, Settings, settings_of
from eqsat.extract.solve.extractors import Extractor
from eqsat.extract.target import CostModel
from eqsat.extract.tuning.alternatives import ranked_plans
from eqsat.runtime._backends import resolve_backend


class EGraph:
    """A saturated graph, which serves any device and cost model. Only `saturate` makes one.

    It prints as a summary of the search, with any rule of the user's that never matched.
    """

    def __init__(self, _search: Search, _settings: Settings, /) -> None:
        self._search, self._settings = _search, _settings
        self._searches = {_search.factors: _search}

    def graph(self) -> str:
        """The primitive ops that the search began with, one to a line, with the user's names."""
        graph = self._search.graph
        *lines, last = str(graph).split("\n")
        labels = (str(label_of(graph, [node])) for node in graph.nodes)
        noted = (line + (x and f"  # {x}") for line, x in zip(lines, labels, strict=True))
        return "\n".join([*noted, last])

    def classes(self, *, scalars: bool = False) -> list[EClass]:
        """The tensors' classes, operands first. With `scalars`, also the values inside kernels."""
        return [each for each, _ in classes_of(self._search, scalars)]

    def draw(self, path: PathLike, *, part: int | None = None, scalars: bool = False) -> None:
        """Writes an HTML page with a picture of the classes, or of those of one `part`."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise EqsatError(f"the picture is a web page, so its name must end in .html: {path}")
        parts = len(self._search.solved)
        if part is not None and part not in range(parts):
            raise EqsatError(f"the parts are numbered from 0 to {parts - 1}, got {part!r}")
        classes = [x for x in classes_of(self._search, scalars) if part in (None, x[0].part)]
        if (count := sum(len(members) for _, members in classes)) > picture.MAX_ENODES:
            ways = ["leave out the scalars"] * scalars
            ways += [f"choose a part from 0 to {parts - 1}"] * (part is None and parts > 1)
            raise EqsatError(
                f"a picture holds at most {picture.MAX_ENODES} e-nodes, and this would have "
                f"{count:,}; {', '.join([*ways, 'disable rules'])}, or list the classes instead"
            )
        write_text(Path(path), picture.page(classes))

    @property
    def fired(self) -> dict[str, int]:
        """The matches of each rule that had any."""
        return self._search.fired

    @cached_property
    def unmatched(self) -> tuple[UnmatchedRule, ...]:
        """The user's rules that never matched, each with the reason."""
        return tuple(unmatched_rules([self._search], self._settings))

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
        """The second half of `compile`, whose arguments these are."""
        chosen = resolve_backend(backend)
        settings = self._with(chosen, device, cost_model, extractor, autotune, threads)
        return self._program(self._extracted(settings).after, chosen, settings)

    def best_plans(
        self,
        count: int,
        *,
        backend: str = "auto",
        device: PathLike | None = None,
        cost_model: str | CostModel = "analytic",
        extractor: str | Extractor = "auto",
        threads: int | None = None,
    ) -> list[Program]:
        """At most `count` distinct plans, the cheapest first: those that `autotune` would time.

        Nothing is timed, so the `device` need not be at hand.
        """
        if not isinstance(count, int) or count < 1:
            raise EqsatError(f"count is the number of plans, 1 or more, got {count!r}")
        chosen = resolve_backend(backend)
        settings = self._with(chosen, device, cost_model, extractor, 1, threads)
        best = self._extracted(settings)
        ranked = itertools.islice(ranked_plans(best.extraction, best.parts), count)
        plans = sorted((plan for plan, _ in ranked), key=lambda plan: plan.predicted_us)
        return [self._program(plan, chosen, settings) for plan in plans]

    def __str__(self) -> str:
        found = self._search
        tensors = sum(len(each.egraph.types) for each in found.saturations)
        size = f"{found.enodes:,} e-nodes, {tensors:,} classes of tensors"
        if len(found.partitions) > 1:
            size += f", in {len(found.solved)} parts for {len(found.partitions)} partitions"
        fired = ", ".join(f"{name}={count}" for name, count in self.fired.items())
        lines = [
            f"{size}; stop reason: {found.stop_reason}",
            f"Rules that fired: {fired or 'none'}",
        ]
        return "\n".join([*lines, *map(str, self.unmatched)])

    __repr__ = __str__  # So that a prompt or a notebook shows it too.

    def _with(
        self,
        backend: str,
        device: PathLike | None,
        cost_model: str | CostModel,
        extractor: str | Extractor,
        autotune: int,
        threads: int | None,
    ) -> Settings:
        """The options of the search, with these for extraction."""
        given = settings_of(
            device,
            cost_model=cost_model,
            extractor=extractor,
            autotune=autotune,
            threads=threads,
            backend=backend,
        )
        searched = "exact", "disable", "rules", "budget", "effort"
        return replace(given, key=None, **{x: getattr(self._settings, x) for x in searched})

    def _extracted(self, settings: Settings) -> Optimization:
        with status_line() as progress:
            if settings.factors not in self._searches:  # Each target splits reductions its own way.
                self._searches[settings.factors] = search(self._search.graph, settings, progress)
            return extract(self._searches[settings.factors], settings, progress)

    def _program(self, plan: Plan, backend: str, settings: Settings) -> Program:
        return Program(self._search.graph, plan, backend, settings.threads, settings)
