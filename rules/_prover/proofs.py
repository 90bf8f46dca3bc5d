"""Proves a rule at one bound after another, for as long as the effort lasts."""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial

from eqsat._core.egraph.analysis import COMPOSED
from eqsat._core.egraph.rule import Equation, Mark, Rule
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from eqsat.rules._prover import replay, stand_ins
from eqsat.rules._prover.algebra import Algebra
from eqsat.rules._prover.attributes import SMALL_RANK, AllSizes, SmallSizes
from eqsat.rules._prover.claims import establish
from eqsat.rules._prover.matching import KINDS, Match, terms_in
from eqsat.rules._prover.paths import Path, Unproved, Unsupported, assume, current, entails, explore
from eqsat.rules._prover.solver import OutOfWork, Solver
from eqsat.rules._prover.standing import ALL_SIZES, SMALL_SIZES, Proof, Standing

REPLAYS = 12  # So many doubtful paths are tried for a counterexample.


@dataclass(frozen=True)
class Effort:
    """The least bounds are always proved. A higher one is, if the rule's work stays in `budget`."""

    ranks: range
    elements: range
    budget: int
    dtypes: tuple[DType, ...] = tuple(DType)


DEFAULT = Effort(ranks=range(2, 7), elements=range(2, 13), budget=4_000)
QUICK = Effort(range(1, 4), range(2, 5), 100, (DType.BOOL, DType.I64, DType.F16, DType.F32))
SMALL_PATHS = 8  # So many paths with known sizes cost as much as one that asks z3.
MAX_WORK = 150_000  # Even for the least bounds.


class _NoProof(Exception):  # noqa: N818
    def __init__(self, reason: str, suspects: list[replay.Suspect] | None = None) -> None:
        self.reason, self.suspects = reason, suspects


def prove(rule: Rule, effort: Effort = DEFAULT) -> Proof:
    if any(KINDS.get(str(x._head)) is ops.Composite for y in rule.equations for x in terms_in(y)):
        return Proof(Standing.SAMPLED, "the prover has no model of composite ops")
    try:
        try:
            with stand_ins.installed(rule.statement.__globals__):
                return _Attempt(rule, effort, AllSizes).proof(effort.ranks)
        except _NoProof as failure:
            if failure.suspects is not None or not _only_moves_and_merges(rule):
                raise
        return _Attempt(rule, effort, SmallSizes).proof(effort.elements)
    except _NoProof as failure:
        found = next(
            filter(None, map(partial(replay.replayed, rule), failure.suspects or [])), None
        )
        if found:
            return Proof(Standing.REFUTED, found.reason, counterexample=found)
        return Proof(Standing.SAMPLED, failure.reason)


def _only_moves_and_merges(rule: Rule) -> bool:
    """Small sizes say nothing of arithmetic, which may overflow or round at large ones only."""
    heads = {term._head for equation in rule.equations for term in terms_in(equation)}
    allowed = ops.Movement | ops.Reduce | ops.Constant | ops.Fill
    plain = {head for head, kind in KINDS.items() if issubclass(kind, allowed)}
    return rule.mark is Mark.EXACT and heads <= {None, COMPOSED, *plain}


class _Attempt:
    def __init__(self, rule: Rule, effort: Effort, drawing: type[AllSizes]) -> None:
        self._rule, self._effort, self._drawing = rule, effort, drawing
        self._solver = Solver()
        self._budget = effort.budget * (SMALL_PATHS if drawing is SmallSizes else 1)
        self._algebra = Algebra(rule.mark, drawing is SmallSizes)
        self._unmatched = set(rule.equations)  # No match of these is known to exist yet.
        self._doubts: list[tuple[str, replay.Suspect | None]] = []

    def proof(self, ladder: range) -> Proof:
        done = -1
        for bound in ladder:
            is_needed = done < 0 or (self._unmatched and bound <= ladder.start + 2)
            if not self._covers(done, bound, MAX_WORK if is_needed else self._budget):
                break
            done = bound
        if self._doubts:
            raise _NoProof(self._doubts[0][0], [x for _, x in self._doubts if x])
        if done < 0:
            raise _NoProof("it has too many cases", [])
        if self._unmatched:
            raise _NoProof("the prover found no match of it")
        summary, bounds = ALL_SIZES, f"ranks up to {done}"
        if self._drawing is SmallSizes:
            summary, bounds = SMALL_SIZES, f"up to {done} elements and rank {SMALL_RANK}"
        if len(dtypes := self._effort.dtypes) < len(DType):
            bounds += f", in {' '.join(map(str, dtypes))}"
        summary += ", with floats as reals" * self._algebra.uses_reals
        return Proof(Standing.PROVED, summary, bounds)

    def _covers(self, done: int, bound: int, budget: int) -> bool:
        """Whether every path beyond the bound `done` was seen, and none is in doubt."""
        self._solver.budget = budget
        for equation in self._rule.equations:
            paths = explore(partial(self._one_path, equation, done, bound), Path(self._solver))
            try:
                with contextlib.closing(paths):
                    for doubt in itertools.islice(filter(None, paths), REPLAYS):
                        self._doubts.append(doubt)
            except OutOfWork:
                return False
            except Unsupported as error:
                raise _NoProof(str(error)) from None
            except Exception as error:  # A user's rule may give an op any object at all.
                raise _NoProof(f"the prover cannot read it: {error!r}", []) from None
            if self._doubts:
                return False
        return True

    def _one_path(
        self, equation: Equation, done: int, bound: int
    ) -> tuple[str, replay.Suspect | None] | None:
        draw, match = self._drawing(bound, self._effort.dtypes), None
        try:
            match = Match(equation, draw)
            assume(draw.reached > done)
            right = match.rewrite()
            if equation in self._unmatched and self._solver.example(current().facts) is not None:
                self._unmatched.remove(equation)
            establish(match, right, self._rule.mark, self._algebra)
        except Unproved as doubt:
            assume(not entails(False, True))
            self._solver.budget = min(self._solver.budget, self._solver.work + self._effort.budget)
            return str(doubt), replay.suspect_on_path(match) if match else None
        except Unsupported:
            assume(not entails(False, True))
            raise
        return None
