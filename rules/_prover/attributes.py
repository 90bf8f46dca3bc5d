"""Every value that an op's attributes can have, up to a bound on ranks."""

import dataclasses
import itertools
import math
from functools import partial
from typing import Any, cast

from eqsat._core.egraph.factors import Factors
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Shape, TensorType
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.reductions import REDUCTIONS
from eqsat.rules._prover.arrays import AnyShape, any_array, size_of
from eqsat.rules._prover.integers import assume_at_least, assume_equal, atom, inside, text, unknown
from eqsat.rules._prover.paths import (
    Formula,
    NeedsValue,
    OneOf,
    Unsupported,
    all_of,
    assume,
    choose,
    implies,
    new_name,
)
from eqsat.rules._prover.stand_ins import AnyAccess, AnyNumber, AnyRange, AnySizes, AnyWindow
from eqsat.rules._prover.values import AnyFunction


class AllSizes:
    """Sizes, steps and strides are unknowns. All else is enumerated, up to the rank `bound`."""

    def __init__(self, bound: int, dtypes: tuple[DType, ...]) -> None:
        self.bound, self._dtypes = bound, dtypes
        self.reached = 0  # The least bound that would have allowed all that was drawn.

    def rank(self, wanted: int | None = None) -> int:
        rank = choose(range(self.bound + 1)) if wanted is None else wanted
        self.reached = max(self.reached, rank)
        return rank

    def size(self, least: int) -> int:
        return unknown(least)

    def shape(self, rank: int | None = None, least: int = 1) -> Shape:
        return tuple(self.size(least) for _ in range(self.rank(rank)))

    def shape_of(self, size: int, rank: int | None) -> Shape:
        return self.shape(rank)

    def factors(self) -> Factors:
        """Any, with one entry in each list."""
        fields = dataclasses.fields(Factors)
        drawn: Any = {x.name: unknown(1) if x.type is int else (unknown(1),) for x in fields}
        return Factors(**drawn | {"max_offered": 1})

    def dtype(self) -> Any:
        return OneOf(self._dtypes)

    def taken(self) -> Any:
        step = unknown()
        assume(f"(not (= {text(step)} 0))")
        return AnyRange(unknown(0), unknown(1), step)

    def runs(self) -> ops.Runs:
        """They are longer than 1, which is proved of each view that a rule makes."""
        return tuple((unknown(2), unknown()) for _ in range(self.rank()))

    def strided(self, size: int, rank: int | None) -> ops.Strided:
        runs = self.runs()
        return ops.Strided(unknown(0), runs, self.shape(rank))

    def number(self, is_position: bool) -> Any:
        if is_position:
            raise NeedsValue("its Python needs the values of a constant")
        return AnyNumber(self.dtype())

    def constant(self, is_position: bool) -> ops.Constant:
        raise (NeedsValue if is_position else Unsupported)(
            "its Python needs the values of a constant"
        )

    def function(self, arity: int, is_inspected: bool) -> Any:
        named = [name for name, function in FUNCTIONS.items() if function.arity == arity]
        if is_inspected or len(named) == 1:
            return ops.Map(choose(named))
        return AnyFunction(arity, choose([False, True]))

    def op(self, kind: type[ops.Op], shape: Shape, rank: int | None) -> Any:
        """An op that has no attribute in common with any other."""
        match kind:
            case ops.Strided:
                return self.strided(size_of(shape), rank)
            case ops.Sizes:
                return ops.Sizes(AnySizes(), TensorType(self.dtype(), self.shape(rank)))  # type: ignore[arg-type]
            case ops.Convolution:
                positions = tuple(self.size(1) for _ in shape[2:])
                return ops.Convolution(AnyWindow(), self.size(1), positions, choose([False, True]))  # type: ignore[arg-type]
            case ops.Rowwise:
                return ops.Rowwise("rowwise", self.size(1) if choose([False, True]) else None)
        raise Unsupported(f"the prover has no model of {kind.__name__.lower()}")

    def field(self, kind: type[ops.Op], name: str, shape: Shape) -> Any:
        """One attribute of an op whose first operand has that shape."""
        axes = range(len(shape))
        match name:
            case "perm":
                return choose(list(itertools.permutations(axes)))
            case "axes":
                return tuple(axis for axis in axes if choose([False, True]))
            case "axis":
                return choose(axes)
            case "shift":
                return unknown()
            case "ranges":
                return tuple(self.taken() for _ in shape)
            case "kind":
                return choose(REDUCTIONS)
            case "count":
                return self.size(1)
            case "dtype":
                return self.dtype()
            case "implicit":
                return OneOf([False, True])
            case "transpose_a" | "transpose_b" | "widens" | "descending" | "finds_position":
                return choose([False, True])
        raise Unsupported(f"the prover has no model of {kind.__name__.lower()}")

    def widened(self, size: int, may_vanish: bool) -> int:
        if choose([True, False]):
            return size
        assume_equal(size, 1)
        return 0 if may_vanish and choose([False, True]) else self.size(2)

    def access(self, shape: Shape, is_layout: bool) -> AnyAccess:
        """Any function into the tensor. A layout has an inverse too."""
        domain = {name: unknown(2) for name in "rc" if choose([True, False])}
        name, inverses = new_name("f"), {each: new_name("f") for each in domain}
        for length in shape:
            assume_at_least(length, 1)
        size = math.prod(shape)
        if is_layout:
            assume_equal(math.prod(domain.values()), size)

        def function(r: int, c: int) -> int:
            at = {each: i for each, i in (("r", r), ("c", c)) if each in domain}
            value = atom(f"({name} {text(at.get('r', 0))} {text(at.get('c', 0))})")
            known: list[Formula] = [inside(value, size)]
            if is_layout:
                known += [f"(= ({inverses[x]} {text(value)} 0) {text(i)})" for x, i in at.items()]
            assume(implies(all_of(*(inside(at[x], domain[x]) for x in at)), all_of(*known)))
            return value

        found = AnyAccess(function, domain)
        vars(found)["sizes"] = domain
        return found


class ForStrides(AllSizes):
    """Also a gather's positions. A shape has no rank, and so no bound, until it is looked at."""

    def shape(self, rank: int | None = None, least: int = 1) -> Shape:
        if rank is None and least:
            return self.shape_of(unknown(1), rank)
        return super().shape(rank, least)

    def shape_of(self, size: int, rank: int | None) -> Shape:
        return cast(Shape, AnyShape(size, partial(super().shape, rank)))

    def strided(self, size: int, rank: int | None) -> ops.Strided:
        runs, start = self.runs(), unknown(0)
        assume_at_least(size - 1 - start, 0)
        return ops.Strided(start, runs, self.shape_of(math.prod(n for n, _ in runs), rank))

    def number(self, is_position: bool) -> Any:
        if is_position:
            return AnyNumber(OneOf([DType.I64, DType.I32]), unknown())
        return super().number(is_position)

    def constant(self, is_position: bool) -> ops.Constant:
        if is_position:
            return ops.Constant(cast(Any, any_array(self.shape())))
        return super().constant(is_position)
