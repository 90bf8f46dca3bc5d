"""Proves a rule at one bound after another, for as long as the effort lasts."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from eqsat._core.egraph.analysis import COMPOSED
from eqsat._core.egraph.rule import Equation, Mark, Rule
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from eqsat.rules._prover import elimination, replay, stand_ins
from eqsat.rules._prover.algebra import Algebra
from eqsat.rules._prover.attributes import AllSizes, ForStrides
from eqsat.rules._prover.claims import assume_views_inside, establish
from eqsat.rules._prover.matching import KINDS, Match, terms_in
from eqsat.rules._prover.paths import Path, Unproved, Unsupported, assume, current, entails, explore
from eqsat.rules._prover.solver import OutOfWork, Solver
from eqsat.rules._prover.standing import ALL_SIZES, Proof, Standing

REPLAYS = 12  # So many doubtful paths are tried for a counterexample.


@dataclass(frozen=True)
class Effort:
    """The least bounds are always proved. A higher one is, if the rule's work stays in `budget`."""

    ranks: range
    budget: int
    dtypes: tuple[DType, ...] = tuple(DType)


DEFAULT = Effort(ranks=range(2, 7), budget=4_000)
QUICK = Effort(range(1, 4), 100, (DType.BOOL, DType.I64, DType.F16, DType.F32))
STRIDED_PATH = 3  # Such a path asks z3 next to nothing, and costs as much as so many questions.
MAX_WORK = 150_000  # Even for the least bounds.


class _NoProof(Exception):  # noqa: N818
    def __init__(self, reason: str, suspects: Sequence[replay.Suspect] = ()) -> None:
        self.reason, self.suspects = reason, suspects


def prove(rule: Rule, effort: Effort = DEFAULT) -> Proof:
    if any(KINDS.get(str(x._head)) is ops.Composite for y in rule.equations for x in terms_in(y)):
        return Proof(Standing.SAMPLED, "the prover has no model of composite ops")
    try:
        return _Attempt(rule, effort).proof()
    except _NoProof as failure:
        found = next(filter(None, map(partial(replay.replayed, rule), failure.suspects)), None)
        if found:
            return Proof(Standing.REFUTED, found.reason, counterexample=found)
        return Proof(Standing.SAMPLED, failure.reason)


def _kinds_in(equation: Equation) -> set[type]:
    heads = {term._head for term in terms_in(equation)}
    return {KINDS.get(head, object) for head in heads if head and head != COMPOSED}


def _is_strided(rule: Rule) -> bool:
    """Whether each equation has a strided view, and only moves elements."""
    plain = ops.Movement | ops.Constant | ops.Fill
    return all(
        ops.Strided in kinds and all(issubclass(kind, plain) for kind in kinds)
        for kinds in map(_kinds_in, rule.equations)
    )


def _divides_sizes(rule: Rule) -> bool:
    regroups = all(_kinds_in(each) == {ops.Reduce, ops.Reshape} for each in rule.equations)
    return rule.mark is Mark.EXACT and (regroups or _is_strided(rule))


class _Attempt:
    def __init__(self, rule: Rule, effort: Effort) -> None:
        self._rule, self._effort = rule, effort
        self._eliminates = _divides_sizes(rule)
        self._solver = Solver()
        self._algebra = Algebra(rule.mark)
        self._unmatched = set(rule.equations)  # No match of these is known to exist yet.
        self._doubts: list[tuple[str, replay.Suspect | None]] = []

    def proof(self) -> Proof:
        done, ladder = -1, self._effort.ranks
        for bound in ladder:
            is_needed = done < 0 or (self._unmatched and bound <= ladder.start + 2)
            with self._stand_ins(bound):
                if not self._covers(done, bound, MAX_WORK if is_needed else self._effort.budget):
                    break
            done = bound
        if self._doubts:
            raise _NoProof(self._doubts[0][0], [x for _, x in self._doubts if x])
        if done < 0:
            raise _NoProof("it has too many cases")
        if self._unmatched:
            raise _NoProof("the prover found no match of it")
        and_runs = " and runs" * _is_strided(self._rule)
        summary, bounds = ALL_SIZES, f"ranks{and_runs} up to {done}"
        if len(dtypes := self._effort.dtypes) < len(DType):
            bounds += f", in {' '.join(map(str, dtypes))}"
        summary += ", with floats as reals" * self._algebra.uses_reals
        return Proof(Standing.PROVED, summary, bounds)

    def _draw(self, bound: int) -> AllSizes:
        return (ForStrides if self._eliminates else AllSizes)(bound, self._effort.dtypes)

    def _stand_ins(self, bound: int) -> contextlib.AbstractContextManager[None]:
        own = self._rule.statement.__globals__
        if self._eliminates:
            return stand_ins.installed_for_strides(own, self._draw(bound).runs)
        return stand_ins.installed(own)

    def _covers(self, done: int, bound: int, budget: int) -> bool:
        """Whether every path beyond the bound `done` was seen, and none is in doubt."""
        self._solver.budget = budget
        start = Path(self._solver, elimination if self._eliminates else None)
        for equation in self._rule.equations:
            paths = explore(partial(self._one_path, equation, done, bound), start)
            try:
                with contextlib.closing(paths):
                    for doubt in itertools.islice(filter(None, paths), REPLAYS):
                        self._doubts.append(doubt)
            except OutOfWork:
                return False
            except Unsupported as error:
                if not self._doubts:  # Else these may yet refute the rule.
                    raise _NoProof(str(error)) from None
            except Exception as error:  # A user's rule may give an op any object at all.
                raise _NoProof(f"the prover cannot read it: {error!r}") from None
            if self._doubts:
                return False
        return True

    def _one_path(
        self, equation: Equation, done: int, bound: int
    ) -> tuple[str, replay.Suspect | None] | None:
        draw, match = self._draw(bound), None
        try:
            match = Match(equation, draw)
            if self._eliminates:  # Its ranks are chosen later, so it covers the lower bounds again.
                self._solver.spend(STRIDED_PATH)
            else:
                assume(draw.reached > done)
            right = match.rewrite()
            if equation in self._unmatched and self._solver.example(current().facts) is not None:
                self._unmatched.remove(equation)
            establish(match, right, self._rule.mark, self._algebra)
        except Unproved as doubt:
            if match and self._eliminates:
                assume_views_inside(match)
            assume(not entails(False, True))
            self._solver.budget = min(self._solver.budget, self._solver.work + self._effort.budget)
            return str(doubt), replay.suspect_on_path(match) if match else None
        except Unsupported:
            assume(not entails(False, True))
            raise
        return None
