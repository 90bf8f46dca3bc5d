"""Every value that an op's attributes can have, up to a bound on ranks or on sizes."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from eqsat._core.egraph.factors import Factors
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Number, Shape, TensorType
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.reductions import REDUCTIONS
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

SMALL_RANK = 2  # Where sizes are bounded.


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

    def shift(self, size: int) -> int:
        return unknown()

    def taken(self, size: int) -> Any:
        step = unknown()
        assume(f"(not (= {text(step)} 0))")
        return AnyRange(unknown(0), unknown(1), step)

    def strided(self, size: int, rank: int | None) -> ops.Strided:
        """Its runs are longer than 1, as those of every view that eqsat makes."""
        runs = tuple((unknown(2), unknown()) for _ in range(self.rank()))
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
                return self.strided(math.prod(shape), rank)
            case ops.Sizes:
                return ops.Sizes(AnySizes(), TensorType(self.dtype(), self.shape(rank)))  # type: ignore[arg-type]
            case ops.Convolution:
                positions = tuple(self.size(1) for _ in shape[2:])
                return ops.Convolution(AnyWindow(), self.size(1), positions, choose([False, True]))  # type: ignore[arg-type]
            case ops.Rowwise:
                return ops.Rowwise("rowwise", self.size(1) if choose([False, True]) else None)
        raise Unsupported(f"the prover has no model of {kind.__name__.lower()}")

    def field(self, kind: type[ops.Op], name: str, shape: Shape, earlier: list[Any]) -> Any:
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
                return self.shift(shape[earlier[0]])
            case "ranges":
                return tuple(map(self.taken, shape))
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


class SmallSizes(AllSizes):
    """All is enumerated, where no variable and no view has more than `bound` elements."""

    def rank(self, wanted: int | None = None) -> int:
        return choose(range(SMALL_RANK + 1)) if wanted is None else wanted

    def _noted(self, count: int) -> int:
        self.reached = max(self.reached, count)
        return count

    def size(self, least: int) -> int:
        return self._noted(choose(range(least, self.bound + 1)))

    def shape(self, rank: int | None = None, least: int = 1) -> Shape:
        shape = choose(_shapes(self.rank(rank), least, self.bound))
        self._noted(max([math.prod(shape), *shape]))
        return shape

    def shape_of(self, size: int, rank: int | None) -> Shape:
        return choose([s for s in _shapes(self.rank(rank), 1, size) if math.prod(s) == size])

    def shift(self, size: int) -> int:
        return choose(range(-size, size + 1))

    def taken(self, size: int) -> Any:
        steps = [step for step in range(-size, size + 1) if step]
        return choose(
            [range(i, i + n * k, k) for i in range(size) for k in steps for n in range(1, size + 1)
             if 0 <= i + (n - 1) * k < size]
        )  # fmt: skip

    def strided(self, size: int, rank: int | None) -> ops.Strided:
        counts = choose(
            [s for n in range(self.bound.bit_length()) for s in _shapes(n, 2, self.bound)]
        )
        low = high = start = choose(range(size))
        runs = []
        for count in counts:
            stride = choose(range(-(low // (count - 1)), (size - 1 - high) // (count - 1) + 1))
            low, high = low + min(stride, 0) * (count - 1), high + max(stride, 0) * (count - 1)
            runs.append((count, stride))
        return ops.Strided(start, tuple(runs), self.shape_of(self._noted(math.prod(counts)), rank))

    def _position(self) -> int:
        position = choose(range(-self.bound, self.bound))
        self._noted(max(-position, position + 1))
        return position

    def number(self, is_position: bool) -> Any:
        if is_position:
            return Number.of(self._position(), choose([DType.I64, DType.I32]))
        return super().number(is_position)

    def constant(self, is_position: bool) -> ops.Constant:
        if not is_position:
            return super().constant(is_position)
        shape, dtype = self.shape(), choose([DType.I64, DType.I32])
        values = [self._position() for _ in range(math.prod(shape))]
        return ops.Constant(np.array(values, dtype.numpy).reshape(shape))

    def access(self, shape: Shape, is_layout: bool) -> AnyAccess:
        raise Unsupported(AnyAccess.REFUSAL[1])


@functools.cache
def _shapes(rank: int, least: int, most: int) -> list[Shape]:
    every = itertools.product(range(least, most + 1), repeat=rank)
    return [shape for shape in every if math.prod(shape) <= most]
