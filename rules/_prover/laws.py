"""The laws that the tables of reductions and functions claim, on which the proofs of rules rest."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import z3

from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.reductions import REDUCTIONS, Reduction
from eqsat.rules._prover import bits
from eqsat.rules._prover.solver import Solver
from eqsat.rules._prover.standing import Proof, Standing

_OF_REALS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


class _Arithmetic:
    """Four unknowns of a type, and its functions. Where floats round, they are taken as reals."""

    def __init__(self, merge: str, dtype: DType, context: Any) -> None:
        self.is_real = dtype.is_float and merge in _OF_REALS
        self._dtype = dtype
        sort = z3.RealSort(context) if self.is_real else bits.sort_of(dtype, context)
        self.unknowns = [z3.Const(name, sort) for name in "abcd"]

    def __call__(self, name: str, x: Any, y: Any) -> Any:
        return _OF_REALS[name](x, y) if self.is_real else bits.function(name, self._dtype, x, y)


def prove_laws(reductions: Sequence[Reduction] = REDUCTIONS) -> Proof:
    solver, count = Solver(), 0
    merges = {(kind.merge, dtype) for kind in reductions for dtype in kind.accepts}
    for dtype in DType:
        claims = [
            (f"{name} {law}", claim)
            for name, function in FUNCTIONS.items()
            if (name, dtype) in merges or (function.is_associative and dtype in function.accepts)
            for law, claim in _of_function(name, dtype, solver.context)
        ] + [
            (f"{kind} {law}", claim)
            for kind in reductions
            if dtype in kind.accepts
            for law, claim in _of_reduction(kind, dtype, solver.context)
        ]
        for law, claim in claims:
            if claim is None or not _holds(claim, solver):
                return Proof(Standing.SAMPLED, f"z3 did not prove that {law} on {dtype}")
        count += len(claims)
    return Proof(
        Standing.PROVED, "for all values, with floats as reals where they round", f"{count} laws"
    )


def _holds(claim: Any, solver: Solver) -> bool:
    expanded = z3.simplify(claim, som=True, bv_sort_ac=True)
    return z3.is_true(expanded) or solver.about_bits(expanded, bits.RESOURCE_LIMIT)[0]


def _of_function(name: str, dtype: DType, context: Any) -> Iterator[tuple[str, Any]]:
    arithmetic = _Arithmetic(name, dtype, context)
    f, (a, b, c, _) = partial(arithmetic, name), arithmetic.unknowns
    if f(a, b) is None:
        yield "is associative", None
        return
    yield "is commutative", f(a, b) == f(b, a)
    yield "is associative", f(f(a, b), c) == f(a, f(b, c))
    if FUNCTIONS[name].is_idempotent:
        yield "is idempotent", f(a, a) == a


def _of_reduction(kind: Reduction, dtype: DType, context: Any) -> Iterator[tuple[str, Any]]:
    arithmetic, start = _Arithmetic(kind.merge, dtype, context), kind.identity(dtype)
    f, (a, b, c, d) = partial(arithmetic, kind.merge), arithmetic.unknowns
    if f(a, b) is None:
        return
    identity = start.value if arithmetic.is_real else bits.constant(start, context)
    yield "starts from its identity", f(a, identity) == a
    if kind.selects:
        yield "selects", z3.Or(f(a, b) == a, f(a, b) == b)
    if kind.selects and dtype.is_half:
        x, y = (bits.cast(x, dtype, dtype.compute) for x in (a, b))
        wide = bits.function(kind.merge, dtype.compute, x, y)
        yield "may be widened", bits.cast(wide, dtype.compute, dtype) == f(a, b)
    if kind.is_linear:
        times, minus = partial(arithmetic, "mul"), partial(arithmetic, "sub")
        yield "commutes with a scale", f(times(c, a), times(c, b)) == times(c, f(a, b))
        yield "commutes with a difference", f(minus(a, c), minus(b, d)) == minus(f(a, b), f(c, d))
    if kind.of:
        is_alike = (kind.of.merge, kind.of.identity(dtype)) == (kind.merge, start)
        yield f"finds what {kind.of} selects", z3.BoolVal(is_alike and kind.of.selects, context)
