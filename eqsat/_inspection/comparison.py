"""Whether two graphs are equal under the rules, and which rules that takes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.egraph.saturation import Saturation, saturate
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.numerics import has_ties
from eqsat._core.support.collector import seldom_collecting
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import Progress
from eqsat._inputs import Signature
from eqsat._inspection import differences
from eqsat._inspection.pairing import PAIRINGS, halves, in_order_of, joined, with_weights_derived
from eqsat._settings import Settings
from eqsat.rules._catalog import enabled_rules

MARKS = list(Mark)  # Each allows more than the one before.
# These add most of the e-nodes and seldom show two tensors equal, so they are tried last.
COSTLY_GROUPS = "fusion", "split"

_PROMISES = {
    Mark.EXACT: "The results have the same bits, but for the order within a reduction.",
    Mark.REORDERING: "The results are the same up to rounding.",
    Mark.FINITE: "The results are the same up to rounding, while nothing overflows.",
}


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. It is true only if the `verdict` is `"equal"`."""

    __module__ = "eqsat"

    verdict: Literal["equal", "different", "not shown equal"]
    reason: str
    mark: str | None = None  # If equal: "exact", "reordering" or "finite".
    rules: tuple[str, ...] = ()  # These suffice, and with any one of them left out the rest do not.
    # Inputs for the first graph, on which the results differ.
    counterexample: tuple[Array, ...] | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.verdict == "equal"

    def __str__(self) -> str:
        how = f" ({self.mark}), by {', '.join(self.rules) or 'no rule'}" if self else ""
        return f"{self.verdict.capitalize()}{how}. {self.reason}"


@seldom_collecting()
def compared(
    a: Graph, b: Graph, pair_by: str | None, settings: Settings, progress: Progress
) -> Comparison:
    """Values are tried before rules, so that a wrong rule of the user's does not decide."""
    if pair_by is not None and pair_by not in PAIRINGS:
        raise EqsatError(f'pair_by is "position" or "name", got {pair_by!r}')
    b = in_order_of(a, b, pair_by)
    if fault := differences.in_types(a, b):
        return Comparison("different", fault)
    graph = joined(a, b)
    if all(x is y for x, y in halves(graph)):
        return Comparison("equal", "They are the same graph.", Mark.EXACT.value)
    progress("Comparing on random inputs")
    if fault := differences.in_values(graph, inputs := Signature(graph).draw()):
        return Comparison("different", fault, counterexample=tuple(inputs))
    is_exact = settings.exact or has_ties(a) or has_ties(b)
    rules = enabled_rules(settings.rules, is_exact, settings.disable)
    return _Prover(graph, settings, progress).comparison(rules)


class _Prover:
    """More rules can show less, since searches have limits. So each set is tried as it stands."""

    def __init__(self, graph: Graph, settings: Settings, progress: Progress) -> None:
        self._graph, self._settings, self._progress = graph, settings, progress
        self._deadline = time.monotonic() + settings.budget.seconds
        self._searches = 0

    @property
    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def comparison(self, rules: Sequence[Rule]) -> Comparison:
        for used in _attempts(rules):
            found = self._search(used)
            while not (self._has_met(found) or self._is_late) and (
                derived := with_weights_derived(self._graph, found.egraph)
            ):
                self._graph = derived
                found = self._search(used)
            if self._has_met(found):
                return self._equal(self._fewest(used, found), rules)
        return self._not_shown(found)

    def _equal(self, needed: Sequence[Rule], rules: Sequence[Rule]) -> Comparison:
        for stricter in (_within(rules, mark) for mark in MARKS[: MARKS.index(_mark(needed))]):
            searches = ((used, self._search(used)) for used in _attempts(stricter))
            if met := next((x for x in searches if self._has_met(x[1])), None):
                needed = self._fewest(*met)
                break
        reason = _PROMISES[mark := _mark(needed)]
        if self._is_late:
            reason += " Time ran out, so fewer rules or a stricter mark may do."
        return Comparison("equal", reason, mark.value, tuple(rule.name for rule in needed))

    def _not_shown(self, found: Saturation) -> Comparison:
        class_of = found.egraph.class_of
        named = zip(self._graph.output_names, halves(self._graph), strict=False)
        name = next(name for name, (x, y) in named if class_of[x] != class_of[y])
        ending = "" if found.stop_reason == "saturated" else f" before its {found.stop_reason}"
        return Comparison(
            "not shown equal",
            f"That does not mean different: the search did not join the output {name!r} to its "
            f"partner{ending}, and random inputs showed no plain difference.",
        )

    def _fewest(self, rules: Sequence[Rule], found: Saturation) -> Sequence[Rule]:
        """Drops rules for as long as those that are left are seen to suffice."""
        kept: set[Rule] = set()  # Those that could not be dropped once are tried last.
        while not self._is_late:
            fired = [rule for rule in rules if rule.name in found.fired]
            trials: list[tuple[Rule | None, list[Rule]]] = [(None, fired)]
            for dropped in sorted(rules, key=kept.__contains__):
                trials.append((dropped, [rule for rule in rules if rule is not dropped]))
            for rule, fewer in trials:
                if len(fewer) < len(rules) and not self._is_late:
                    if self._has_met(trial := self._search(fewer)):
                        rules, found = fewer, trial
                        break
                    kept.update([rule] if rule else [])
            else:
                break
        return rules

    def _has_met(self, found: Saturation) -> bool:
        class_of = found.egraph.class_of
        return all(class_of[x] == class_of[y] for x, y in halves(self._graph))

    def _search(self, rules: Sequence[Rule]) -> Saturation:
        self._searches += 1
        self._progress(f"Search {self._searches}, with {len(rules)} rules")
        seconds = max(self._deadline - time.monotonic(), 0)
        budget = replace(self._settings.budget, seconds=seconds, probes=False)
        graph = self._graph
        return saturate(graph, rules, self._settings.factors, budget, goal=halves(graph))


def _attempts(rules: Sequence[Rule]) -> list[Sequence[Rule]]:
    cheap = [rule for rule in rules if rule.group not in COSTLY_GROUPS]
    return [cheap, rules] if len(cheap) < len(rules) else [rules]


def _mark(rules: Sequence[Rule]) -> Mark:
    return max((rule.mark for rule in rules), key=MARKS.index, default=Mark.EXACT)


def _within(rules: Sequence[Rule], mark: Mark) -> list[Rule]:
    return [rule for rule in rules if MARKS.index(rule.mark) <= MARKS.index(mark)]
