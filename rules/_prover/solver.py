"""The edge to z3 for questions about integers, which are formulas in SMT-LIB's text."""

import math
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import z3

RESOURCE_LIMIT = 150_000  # In z3's own steps and not in seconds, so that answers repeat.

_NAMES = re.compile(r"\b[vnf]\d+\b")  # Integers, reals, and functions of two integers.
_SORTS = {"v": "() Int", "n": "() Real", "f": "(Int Int) Int"}
_LINEAR = "(declare-fun times (Int Int) Int) (declare-fun quot (Int Int) Int)"
_NONLINEAR = (
    "(define-fun times ((a Int) (b Int)) Int (* a b))"
    "(define-fun quot ((a Int) (b Int)) Int (div a b))"
)


def declared(names: Iterable[str]) -> str:
    return "".join(f"(declare-fun {name} {_SORTS[name[0]]})" for name in sorted(names))


class OutOfWork(BaseException):
    """The budget is spent."""


class Solver:
    """Only `unsat` proves anything, so running out of resources never does."""

    def __init__(self, limit: int = RESOURCE_LIMIT) -> None:
        self._limit = limit
        self.context = z3.Context()
        self.work = 0  # Paths and questions so far, by which a proof's effort is limited.
        self.budget = math.inf
        self.signs: dict[object, bool] = {}  # What `elimination.py` has found without z3.
        self._about_bits: dict[int, tuple[bool, Any, Any]] = {}
        self._answers: dict[tuple[bool, tuple[str, ...]], bool] = {}
        self._linear = self._fresh()
        self._linear.from_string(_LINEAR)
        self._asserted: list[str] = []
        self._names: set[str] = set()

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > self.budget:
            raise OutOfWork

    def _fresh(self) -> Any:
        solver = z3.SimpleSolver(ctx=self.context)
        solver.set("rlimit", self._limit)
        return solver

    def contradict(self, facts: tuple[str, ...], nonlinear: bool) -> bool:
        """Unless `nonlinear`, products and quotients of unknowns are opaque, which is quick."""
        if (key := (nonlinear, facts)) not in self._answers:
            self.spend(10 if nonlinear else 1)
            solver = self._with_products(facts) if nonlinear else self._without_products(facts)
            self._answers[key] = solver.check() == z3.unsat
        return self._answers[key]

    def about_bits(self, claim: Any, limit: int) -> tuple[bool, Any]:
        """Whether a claim about floats and bit vectors is proved, and any model against it."""
        if (key := claim.get_id()) not in self._about_bits:
            self.spend(10)
            solver = z3.Solver(ctx=self.context)
            solver.set("rlimit", limit)
            solver.add(z3.Not(claim))
            answer = solver.check()
            model = solver.model() if answer == z3.sat else None
            self._about_bits[key] = answer == z3.unsat, model, claim  # Alive, it keeps its id.
        return self._about_bits[key][:2]

    def example(self, facts: Sequence[str]) -> dict[str, Fraction] | None:
        """Values of the unknowns at which all the facts hold, if z3 finds some."""
        solver = self._with_products(facts)
        if solver.check() != z3.sat:
            return None
        model = solver.model()
        return {x.name(): Fraction(model[x].as_string()) for x in model if not x.arity()}

    def _with_products(self, facts: Sequence[str]) -> Any:
        solver, text = self._fresh(), "".join(f"(assert {fact})" for fact in facts)
        solver.from_string(_NONLINEAR + declared(set(_NAMES.findall(text))) + text)
        return solver

    def _without_products(self, facts: Sequence[str]) -> Any:
        """Neighbouring questions share most of their facts, which stay asserted."""
        pairs = enumerate(zip(self._asserted, facts, strict=False))
        shared = next((i for i, (a, b) in pairs if a != b), min(len(facts), len(self._asserted)))
        self._linear.pop(len(self._asserted) - shared)
        for fact in facts[shared:]:
            new = set(_NAMES.findall(fact)) - self._names
            self._names |= new
            self._linear.push()
            self._linear.from_string(f"{declared(new)}(assert {fact})")
        self._asserted = list(facts)
        return self._linear
