"""The numbers and shapes at which a rule is likely to be wrong, which plain draws seldom reach."""

import functools
import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from random import Random
from types import CodeType, FunctionType

import ml_dtypes
import numpy as np

from eqsat._core.egraph.rule import Equation
from eqsat._core.egraph.symbols import DeferredCall, symbols_in
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.support.dag import postorder

HIGH_RANKS = (6, 7, 8)
# Past what 8 bits can count, then what float16 can, and then 16 bits and float16's range.
LONG_AXES = (300, 2100, 70_001, 70_001)
TINY = (1e-3, 1e-5, 1e-6, 1e-8, 1e-12)  # A norm's epsilon is one of these.


@functools.lru_cache(64)
def constants_in(equation: Equation) -> list[float]:
    """The numbers that its guards and attributes mention, in the helpers that they call too."""
    terms = postorder([equation._left, equation._right], lambda term: term._operands)
    roots = [*equation._guards, *(x for term in terms for x in term._attributes)]
    calls = [symbol for symbol in symbols_in(roots, {}) if isinstance(symbol, DeferredCall)]
    helpers = postorder((x._function for x in calls if inspect.isfunction(x._function)), _callees)
    mentioned = [x for call in calls for x in call._arguments]
    mentioned += [x for helper in helpers for x in _mentioned(helper)]
    numbers = (x for item in mentioned for x in (item if type(item) is tuple else [item]))
    return list(dict.fromkeys(x for x in numbers if type(x) is int or type(x) is float))


def _mentioned(function: FunctionType) -> list[object]:
    """Its literals and defaults, and the values of the names that it reads from outside."""
    codes = postorder([function.__code__], _inner)
    found = [x for code in codes for x in code.co_consts] + list(function.__defaults__ or ())
    found += [function.__globals__.get(name) for code in codes for name in code.co_names]
    return found + list(inspect.getclosurevars(function).nonlocals.values())


def _inner(code: CodeType) -> list[CodeType]:
    return [x for x in code.co_consts if isinstance(x, CodeType)]


def _callees(function: FunctionType) -> list[FunctionType]:
    """Those in its own file."""
    named = (inspect.unwrap(x) for x in _mentioned(function) if inspect.isfunction(x))
    return [x for x in named if inspect.isfunction(x) and x.__globals__ is function.__globals__]


def edge_number(random: Random, constants: Sequence[float], dtype: DType) -> float:
    """At or beside one of the constants, or tiny, or near 1, or at an end of the type's range."""
    base, other = (random.choice([*constants, 1]) for _ in range(2))
    if not dtype.is_float:
        low, high = dtype.extremes
        wanted = random.choice([base, base, low, high]) + random.choice([-1, 0, 1])
        return int(min(max(wanted, low), high)) if wanted == wanted else 0
    limits, side = ml_dtypes.finfo(dtype.numpy), random.choice([-1, 1])
    at = Number.of(base, dtype).array
    options = [
        base,
        float(np.nextafter(at, Number.of(side * math.inf, dtype).array)),
        base + side * other * random.choice([0.5, 2]),  # The other may be a tolerance.
        base + side,
        base * random.choice([0.5, 2, -1]),
        1 + side * random.choice([float(limits.eps), 1e-4, 1e-3, 1e-2]),
        side * random.choice(TINY),
        side * float(random.choice([limits.smallest_subnormal, limits.tiny, limits.max])),
        side * 2.0 ** random.choice([limits.minexp - 2, limits.maxexp - 1]),
    ]
    return random.choice(options)


def edge_shapes(random: Random, constants: Sequence[float]) -> Iterator[Shape | None]:
    """By turns. None leaves the shape to chance, so that only the numbers are unusual."""
    sizes = [int(x) for x in constants if 2 < abs(x) < max(LONG_AXES) and x == int(x) > 0]

    def high() -> Shape:
        rank, choices = random.choice(HIGH_RANKS), random.choice([[2], [2], [1, 2, 2, 3]])
        return tuple(random.choices(choices, k=rank))

    def with_axis(size: int) -> Shape:
        return random.choice([(size,), (size, 1), (1, size), (2, size), (size, 2)])

    for turn in itertools.count():
        yield None
        yield high()
        if sizes:
            yield with_axis(random.choice(sizes) + random.choice([-1, 0, 1]))
        if turn % 2:
            yield with_axis(random.choice(LONG_AXES))
