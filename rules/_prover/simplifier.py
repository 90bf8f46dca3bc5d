"""The index simplifier runs on variables of unknown sizes, and z3 checks that it kept the value."""

import itertools
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.index import expressions
from eqsat._core.index.expressions import Clamp, Index, Quotient, Variable, variable
from eqsat.rules._prover.integers import MAY_HASH, text, unknown, within
from eqsat.rules._prover.paths import Path, choose, current, entails, explore
from eqsat.rules._prover.solver import Solver
from eqsat.rules._prover.standing import ALL_SIZES, Proof, Standing
from eqsat.rules._verifier.judging import Counterexample

LARGEST_CONSTANT = 4
RESOURCE_LIMIT = 2_000_000
_CACHES = expressions._quotient, expressions._remainder, expressions._rejoined
_SERIALS = itertools.count()  # Indices are interned, and none may outlive its path.

# The left side of each identity. `e` is a sum of multiples of variables, and `y` is a variable.
# `k()` is any divisor, and `n()` any offset.
_Constant = Callable[[], int]
_Identity = Callable[[Any, Any, _Constant, _Constant], Any]
IDENTITIES: dict[str, _Identity] = {
    "a quotient": lambda e, y, k, n: (e + y * (n() + 1)) // k(),
    "a remainder": lambda e, y, k, n: (e + y * (n() + 1)) % k(),
    "a division by 1": lambda e, y, k, n: e // 1 + e % 1,
    "a quotient of a quotient": lambda e, y, k, n: (e // k() + n()) // k(),
    "a quotient of a remainder": lambda e, y, k, n: (e % k() + n()) // k(),
    "a remainder of a remainder": lambda e, y, k, n: (e % k() + n()) % k(),
    "two digits": lambda e, y, k, n: _joined(e, k(), lambda upper: upper + y),
    "two digits under a remainder": lambda e, y, k, n: _joined(e, k(), lambda q: (q + y) % k()),
    "a clamp": lambda e, y, k, n: e.clamp(low := n(), low + k()),
    "a clamp of a clamp": lambda e, y, k, n: (e.clamp(0, k()) + n()).clamp(1, k()),
}


def _joined(e: Any, base: int, changed: Callable[[Any], Any]) -> Any:
    return changed(e // base) * base + e % base


class _Both:
    """An index as it is simplified, and the same steps as they stand, in SMT-LIB."""

    def __init__(self, index: Index, term: str) -> None:
        self.index, self.term = index, term

    def __add__(self, other: "_Both | int") -> "_Both":
        if isinstance(other, _Both):
            return _Both(self.index + other.index, f"(+ {self.term} {other.term})")
        return _Both(self.index + other, f"(+ {self.term} {text(other)})")

    def __mul__(self, k: int) -> "_Both":
        return _Both(self.index * k, f"(* {text(k)} {self.term})")

    def __floordiv__(self, k: int) -> "_Both":
        return _Both(self.index // k, f"(div {self.term} {k})")

    def __mod__(self, k: int) -> "_Both":
        return _Both(self.index % k, f"(mod {self.term} {k})")

    def clamp(self, low: int, high: int) -> "_Both":
        return _Both(self.index.clamp(low, high), _clamped(self.term, low, high))


def prove_simplifier(largest: int = LARGEST_CONSTANT) -> Proof:
    solver = Solver(RESOURCE_LIMIT)
    for name in IDENTITIES:
        with closing(explore(partial(_doubt, name, largest), Path(solver))) as doubts:
            if doubt := next(filter(None, doubts), None):
                return doubt
    bounds = f"{len(IDENTITIES)} forms of index, with multiples and divisors up to {largest}"
    return Proof(Standing.PROVED, ALL_SIZES, bounds)


def _built(
    name: str, largest: int, sizes: list[int], at: list[str], pick: Callable[[range], int]
) -> _Both:
    serial = next(_SERIALS)
    x, y, z = (
        _Both(variable(f"{letter}{serial}", size), value)
        for letter, size, value in zip("xyz", sizes, at, strict=True)
    )
    offset, divisor = partial(pick, range(-1, 2)), partial(pick, range(2, largest + 1))
    e = x * pick(range(1, largest + 1)) + z * pick(range(-1, 1)) + offset()
    built: _Both = IDENTITIES[name](e, y, divisor, offset)
    return built


def _doubt(name: str, largest: int) -> Proof | None:
    path, constants = current(), []
    path.notes[MAY_HASH] = True
    sizes = [unknown(2), unknown(2), 2]  # The last is subtracted, and least values are hashed.
    at = [text(within(size)) for size in sizes]

    def pick(options: range) -> int:
        constants.append(choose(options))
        return constants[-1]

    try:
        term, claims = _claims(_built(name, largest, sizes, at, pick), at)
    finally:
        for cache in _CACHES:
            cache.cache_clear()
    if not (doubted := [claim for claim in claims if not entails(claim, False)]):
        return None
    if values := path.solver.example([*path.facts, f"(not {doubted[0]})", f"(= v0 {term})"]):
        known = [int(values.get(text(size), 2)) for size in sizes]
        index = _built(name, largest, known, at, lambda _: constants.pop(0)).index
        point = {x: np.asarray(int(values[at["xyz".index(x[0])]])) for x in index.sizes}
        results = np.asarray(int(values["v0"])), np.asarray(index.evaluate(point))
        if results[0] != results[1]:
            listing = f"left = {term}\nright = {index}"
            found = Counterexample(f"the values of {name} differ", listing, point, results)
            return Proof(Standing.REFUTED, found.reason, counterexample=found)
    return Proof(Standing.SAMPLED, f"z3 did not prove the identity for {name}")


def _claims(both: _Both, at: list[str]) -> tuple[str, list[str]]:
    """The value is kept and is within the bounds, and nothing negative is divided."""
    index, term = both.index, partial(_term, dict(zip("xyz", at, strict=True)))
    return both.term, [
        f"(= {both.term} {term(index)})",
        f"(<= {text(index.low)} {term(index)} {text(index.high)})",
        *(f"(>= {term(x.of)} 0)" for x in index.atoms if not isinstance(x, Variable)),
    ]


def _term(at: dict[str, str], index: Index) -> str:
    parts = [text(index.offset)]
    for atom, k in index.terms:
        if isinstance(atom, Variable):
            value = at[atom.name[0]]
        elif isinstance(atom, Clamp):
            value = _clamped(_term(at, atom.of), *atom.bounds)
        else:
            function = "div" if isinstance(atom, Quotient) else "mod"
            value = f"({function} {_term(at, atom.of)} {atom.by})"
        parts.append(f"(* {text(k)} {value})")
    return f"(+ 0 {' '.join(parts)})"


def _clamped(term: str, low: int, high: int) -> str:
    least, most = text(low), text(high)
    return f"(ite (< {term} {least}) {least} (ite (> {term} {most}) {most} {term}))"
