"""Why a rule of the user's never matched. It is worked out after the search, from its e-graphs."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from eqsat._attribution.labels import distinct
from eqsat._core.egraph.analysis import masked_in
from eqsat._core.egraph.rule import Equation, Mark, Rule
from eqsat._core.egraph.snapshot import ENode, Snapshot
from eqsat._core.egraph.symbols import DeferredCall, Unknown, symbols_in
from eqsat._core.egraph.terms import head_of, number
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.names import printable
from eqsat._inspection.bindings import Bindings, Fault
from eqsat._inspection.nearest import Aligner, Alignment, Difference, Edit, op_name, size, terms_in
from eqsat._inspection.spelling import Speller
from eqsat._optimizer import Search
from eqsat._settings import Settings
from eqsat.rules._catalog import enabled_rules
from eqsat.rules._printing import spelled
from eqsat.rules._user import GROUP

MAX_DIFFERENCES_SHOWN = 3
# The distances of terms that have the left side's form. All are less than that of any edit.
MASKED, UNMADE, GUARDED = 0.05, 0.1, 0.2


@dataclass(frozen=True)
class UnmatchedRule:
    """A rule of the user's that never matched."""

    __module__ = "eqsat"

    name: str
    cause: str  # "form", "guard", "right_side", "mask", "exact", "cut" or "limit".
    reason: str
    nearest: str | None = None  # If the cause is "form": the term that is most like its left side.
    origin: str | None = None  # The user's node or line that the `reason` speaks of.

    def __str__(self) -> str:
        at = f" at {self.origin}" if self.origin else ""
        lines = [f"The rule {self.name} never matched."]
        if self.nearest:
            lines += [f"The nearest term{at} is {self.nearest}"]
        elif at:
            lines += [f"Its left side is{at}."]
        return "\n  ".join([*lines, *self.reason.splitlines()])


def unmatched_rules(searches: Sequence[Search], settings: Settings) -> list[UnmatchedRule]:
    """A model that is written back has a search for each body. Disabled rules are passed over."""
    fired = {name for found in searches for name in found.fired}
    places, unmatched = list[_Place](), list[UnmatchedRule]()
    for rule in enabled_rules(settings.rules, False, settings.disable):
        if rule.group == GROUP and rule.name not in fired:
            places = places or [place for found in searches for place in _places(found)]
            used = [x for x in places if rule.mark is Mark.EXACT or not x.search.is_exact]
            unmatched.append(_diagnosed(rule, used) if used else _left_out(rule, settings))
    return unmatched


class _Place:
    """An e-graph to look in. `whole` gives the user's node for each of those that it began with."""

    def __init__(
        self, search: Search, egraph: Snapshot, whole: dict[Node, Node], was_searched: bool
    ) -> None:
        self.search, self.egraph, self.was_searched = search, egraph, was_searched
        self.aligner = Aligner(egraph)
        self._nodes = {n: whole[x] for x, n in reversed(egraph.class_of.items())}

    @cached_property
    def given(self) -> dict[int, str]:
        tensors = self.search.graph.names.tensors
        named = {n: x.op.name for n, x in self._nodes.items() if isinstance(x.op, ops.Input)}
        named |= {n: tensors[x][0] for n, x in self._nodes.items() if x in tensors}
        return {n: repr(name) for n, name in named.items()}

    @cached_property
    def masked(self) -> set[int]:
        nodes, found = masked_in(self.search.graph), set[int]()
        for n in self.egraph.types:
            if n in self._nodes:
                found.update([n] * (self._nodes[n] in nodes))
            elif not found.isdisjoint(self.egraph.earliest(n).children):
                found.add(n)
        return found

    def origin(self, alignment: Alignment) -> str | None:
        origins = self.search.graph.names.origins
        numbers = alignment.root, *(alignment.classes[term] for term in alignment.enodes)
        nodes = (self._nodes[n] for n in numbers if n in self._nodes)
        return next((str(origins[x]) for x in nodes if x in origins), None)


def _places(found: Search) -> Iterator[_Place]:
    """The graph as it stands comes last, for terms that a cut between partitions divides."""
    for partition, saturation in found.solved.values():
        yield _Place(found, saturation.egraph, partition.whole, True)
    if len(found.partitions) > 1:
        yield _Place(found, _as_egraph(found.graph), {x: x for x in found.graph.nodes}, False)


def _as_egraph(graph: Graph) -> Snapshot:
    """A class for each node, but for views and casts that do nothing."""
    egraph = Snapshot([], {}, {}, [])
    for x in graph.nodes:
        children = tuple(egraph.class_of[operand] for operand in x.operands)
        if (
            isinstance(x.op, ops.Reshape | ops.Broadcast | ops.Cast)
            and x.type == x.operands[0].type
        ):
            egraph.class_of[x] = children[0]
        else:
            egraph.class_of[x] = len(egraph.classes)
            egraph.types[len(egraph.classes)] = x.type
            egraph.classes.append([ENode(head_of(type(x.op), len(children)), (x.op,), children)])
    return egraph


def _left_out(rule: Rule, settings: Settings) -> UnmatchedRule:
    why = "the option exact keeps only exact rules"
    if not settings.exact:
        why = "a graph that compares a float with its own copy or maximum gets only exact rules"
    return UnmatchedRule(rule.name, "exact", f"Its mark is {rule.mark.value}, and {why}.")


class _Candidate(NamedTuple):
    equation: Equation
    place: _Place
    alignment: Alignment

    @property
    def is_far(self) -> bool:
        """Whether it lacks the op at the top of the left side, and half of all its ops."""
        left = self.equation._left
        return left not in self.alignment.enodes and self.alignment.distance >= size(left) / 2


def _diagnosed(rule: Rule, places: Sequence[_Place]) -> UnmatchedRule:
    best: _Candidate | None = None
    for equation in rule.equations:
        for place in places:
            within = best.alignment.distance if best else math.inf
            judged = partial(_judged, rule, equation, place)
            if found := place.aligner.nearest(equation._left, judged, within):
                best = _Candidate(equation, place, found)
    equation = best.equation if best else rule.equations[0]
    if (best is None or best.is_far) and (absent := _absent(equation, places)):
        return UnmatchedRule(rule.name, "form", f"The graph has no {' and no '.join(absent)}.")
    if best is None:
        left = spelled(equation._left, equation)
        return UnmatchedRule(rule.name, "form", f"No term of the graph is near {left}.")
    _, place, alignment = best
    origin = place.origin(alignment)
    if not alignment.differences:
        return UnmatchedRule(rule.name, *_obstacle(rule, *best), None, origin)
    speller = Speller(place.aligner, alignment, place.given)
    outermost = {each.number: each for each in alignment.differences[::-1]}
    differences = [each for each in alignment.differences if outermost[each.number] is each]
    reason = "\n".join(_worded(each, best, speller) for each in differences[:MAX_DIFFERENCES_SHOWN])
    return UnmatchedRule(rule.name, "form", reason, printable(speller(alignment.root)), origin)


def _judged(rule: Rule, equation: Equation, place: _Place, found: Alignment) -> Alignment:
    bindings = Bindings(equation, found, place.egraph)
    others = [Difference(Edit.ATTRIBUTE, x, found.classes[x]) for x in bindings.other_attributes()]
    distance = Edit.ATTRIBUTE.value * len(others)
    if not (found.differences or others):
        if failed := len(list(bindings.failed_guards())):
            distance = GUARDED + (Edit.SWAPPED.value - GUARDED) * (1 - 1 / failed) / 2
        elif any(bindings.unmade_terms()):
            distance = UNMADE
        elif rule.mark is Mark.FINITE and found.root in place.masked:
            distance = MASKED
    differences = (*found.differences, *others)
    return found._replace(distance=found.distance + distance, differences=differences)


def _absent(equation: Equation, places: Sequence[_Place]) -> list[str]:
    """The ops of its left side that are nowhere."""
    terms = (term for term in terms_in(equation._left)[::-1] if term._head)
    return list(distinct(op_name(x) for x in terms if not any(p.aligner.has(x) for p in places)))


def _worded(difference: Difference, candidate: _Candidate, speller: Speller) -> str:
    (edit, term, at), (equation, place, alignment) = difference, candidate
    ours, theirs = spelled(term, equation), speller(at)
    if edit is Edit.UNEQUAL:
        both = f"{speller(alignment.classes[term])} in one and {theirs} in another"
        return printable(f"The rule has {ours} in several places, but the graph has {both}.")
    note = ", with the operands in the other order" * (edit is Edit.SWAPPED)
    if edit is Edit.ATTRIBUTE:
        note = _where(term._attributes, equation, Bindings(equation, alignment, place.egraph))
    return printable(f"Where the rule has {ours}, the graph has {theirs}{note}.")


def _obstacle(rule: Rule, equation: Equation, place: _Place, found: Alignment) -> tuple[str, str]:
    """The cause and the reason, where the left side is there."""
    bindings = Bindings(equation, found, place.egraph)

    def said(whole: object, fault: Fault) -> str:
        text, part = spelled(whole, equation), spelled(fault.symbol, equation)
        inner = "" if part == text else f"needs {part}, which "
        values = _where(getattr(fault.symbol, "_arguments", [fault.symbol]), equation, bindings)
        return f"{text} {inner}{fault.what}{values}."

    if failed := list(bindings.failed_guards()):
        return "guard", "\n".join(f"The guard {said(*each)}" for each in failed)
    if unmade := next(bindings.unmade_terms(), None):
        return "right_side", f"On its right side, {said(*unmade)}"
    if rule.mark is Mark.FINITE and found.root in place.masked:
        return "mask", (
            "Its mark is finite, and a constant of about -10,000 or less flows into that term."
        )
    if not place.was_searched:
        return "cut", "This large graph is cut into partitions there, and no rule reaches across."
    if (stop := place.search.stop_reason) in ("time_limit", "node_limit", "iteration_limit"):
        return "limit", f"The search met its {stop} before the rule had a turn at that term."
    if all(place.aligner.is_original(found.classes[x], e) for x, e in found.enodes.items()):
        return "limit", "The rules that run with it had more matches than one iteration may have."
    return "limit", "Other rules made that term only after the last round in which yours run."


def _where(symbols: Sequence[object], equation: Equation, bindings: Bindings) -> str:
    """The values of those that are not plain numbers, and of the variables that they mention."""
    variables = [x for x in symbols_in(symbols, {}) if isinstance(x, Unknown)][::-1]
    calls = [x for x in symbols if isinstance(x, DeferredCall) and x._function is not number]
    values = {
        spelled(x, equation): bindings[x]
        for x in (*calls, *variables)
        if bindings.known(x) and not (callable(bindings[x]) or isinstance(bindings[x], ops.Op))
    }
    words = re.findall(r"\w+", " ".join(spelled(x, equation) for x in symbols))
    shown = (x for x in values if x in words or not x.isidentifier())
    stated = [f"{name} is {values[name]}" for name in shown]
    return ", where " + ", ".join(stated) if stated else ""
