"""Input values, in flavours that each break a kind of wrong rule."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import ml_dtypes
import numpy as np
from numpy.random import Generator

from eqsat._core.egraph.rule import Mark
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, Shape, convert
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.reductions import PROD

Flavour: TypeAlias = Callable[[Generator, Array, DType], Array]


def whole(_: Generator, normal: Array, __: DType) -> Array:
    """Easy to read, and full of ties."""
    return np.asarray(np.rint(normal * 2))


def ordinary(_: Generator, normal: Array, __: DType) -> Array:
    return normal


def tied(generator: Generator, normal: Array, _: DType) -> Array:
    """All alike, so that a count or a sum is as large as it can be, and a variance is 0."""
    return np.full_like(normal, generator.choice([1.0, 1.0, 0.1, -3.0]))


def tiny(generator: Generator, normal: Array, dtype: DType) -> Array:
    """Their squares are far below a norm's epsilon, but do not underflow."""
    least = float(ml_dtypes.finfo(dtype.numpy).tiny) ** 0.3
    return np.asarray(normal * max(generator.choice([1e-3, 1e-8]), least))


def neighbours(generator: Generator, normal: Array, dtype: DType) -> Array:
    """Large values that only the last bits tell apart, and a narrower type would not."""
    last_bits = generator.integers(0, 4, normal.shape)
    if dtype.is_float:
        return np.asarray(1024 * (1 + last_bits * float(ml_dtypes.finfo(dtype.numpy).eps)))
    return np.asarray(np.array(dtype.extremes[1] // 2, dtype.numpy) + last_bits.astype(dtype.numpy))


def negative(_: Generator, normal: Array, __: DType) -> Array:
    return -np.abs(normal)


def far_from_zero(_: Generator, normal: Array, dtype: DType) -> Array:
    """With a slope, so that the parts of a row differ in their means."""
    return (
        normal
        + np.linspace(0, 3, normal.size).reshape(normal.shape)
        + (10 if dtype.is_half else 1e4)
    )


def special(generator: Generator, normal: Array, _: DType) -> Array:
    pool = [0.0, -0.0, math.inf, -math.inf, math.nan]
    return _sprinkled(generator, normal, generator.choice(pool, generator.integers(1, 4)))


def masked(generator: Generator, normal: Array, _: DType) -> Array:
    return np.where(_region(generator, normal.shape), -math.inf, normal)


def finitely_masked(generator: Generator, normal: Array, dtype: DType) -> Array:
    mask = generator.choice([-65504.0, float(ml_dtypes.finfo(dtype.numpy).min)])
    return np.where(_region(generator, normal.shape), mask, normal)


def extreme(generator: Generator, normal: Array, dtype: DType) -> Array:
    limits = ml_dtypes.finfo(dtype.numpy)
    pool = np.array([limits.min, limits.max, limits.smallest_subnormal], np.float64)
    return _sprinkled(generator, normal * 10.0 ** generator.integers(-6, 7, normal.shape), pool)


_FINITE: list[Flavour] = [whole, ordinary, tied, far_from_zero, negative, tiny, neighbours]
FLAVOURS: dict[Mark, list[Flavour]] = {
    Mark.FINITE: _FINITE,
    Mark.REORDERING: [*_FINITE, special, masked, finitely_masked],
    Mark.EXACT: [*_FINITE, special, masked, finitely_masked, extreme],
}


def inputs_for(graph: Graph, mark: Mark, seed: int) -> Iterator[list[Array]]:
    """A set of inputs in each flavour that `mark` makes a promise about."""
    generator = np.random.default_rng(seed)
    # The order within a reduction is never promised, and a product overflows in some orders.
    products = [x for x in graph.nodes if isinstance(x.op, ops.Reduce) and x.op.kind is PROD]
    multiplies = mark is not Mark.EXACT and bool(products)
    mild = [each for each in FLAVOURS[mark] if each in (ordinary, special, masked)]
    for flavour in mild if multiplies else FLAVOURS[mark]:
        arrays = [drawn(generator, flavour, x.dtype, x.shape, multiplies) for x in graph.inputs]
        yield arrays if mark is Mark.EXACT else _within_axes(graph, arrays)
    if multiplies and mark is Mark.REORDERING:
        yield from _opposed(graph, products)


def _opposed(graph: Graph, products: list[Node]) -> Iterator[list[Array]]:
    """Huge and tiny inputs by turns, if they cancel before any product meets them."""
    if all(x.dtype.is_float for x in graph.inputs):
        limits = (ml_dtypes.finfo(x.dtype.numpy) for x in graph.inputs)
        huge = 2.0 ** min((-each.minexp for each in limits), default=0)
        arrays = [
            np.full(x.shape, 1 / huge if number % 2 else huge, x.dtype.numpy)
            for number, x in enumerate(graph.inputs)
        ]
        factors = Graph(graph.inputs, tuple(x.operands[0] for x in products), ())
        if all((x == 1).all() for x in evaluate(factors, arrays)):
            yield arrays


def _within_axes(graph: Graph, arrays: list[Array]) -> list[Array]:
    """The interpreter refuses a gather's position outside its axis, and would judge nothing."""
    given = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes:
        if isinstance(node.op, ops.Gather | ops.GatherAlong) and node.operands[1] in given:
            table, positions = node.operands
            given[positions] = np.asarray(
                np.fmod(given[positions], max(table.shape[node.op.axis], 1))
            )
    return list(given.values())


def drawn(
    generator: Generator, flavour: Flavour, dtype: DType, shape: Shape, near_one: bool = False
) -> Array:
    normal = np.asarray(generator.standard_normal(shape))
    if dtype.is_float:
        normal = np.sign(normal) * np.exp(normal / 50) if near_one else normal
        return convert(np.asarray(flavour(generator, np.asarray(normal), dtype)), dtype)
    if dtype is DType.BOOL:
        return np.asarray(
            normal > (-math.inf if flavour is tied else generator.choice([-2.5, 0, 2.5]))
        )
    if flavour is neighbours:
        return neighbours(generator, normal, dtype)
    if flavour is tied:
        return np.ones(shape, dtype.numpy)
    small = np.rint(
        negative(generator, normal, dtype) * 2 - 1 if flavour is negative else normal * 2
    )
    values = convert(np.asarray(small, np.int64), dtype)
    if flavour in (whole, ordinary, negative):
        return values
    return _sprinkled(generator, values, np.array(dtype.extremes, dtype.numpy))


def _sprinkled(generator: Generator, values: Array, pool: Array) -> Array:
    share = generator.choice([0.5, 2 / max(values.size, 1)])
    chosen = generator.random(values.shape) < share
    return np.where(chosen, generator.choice(pool, values.shape), values)


def _region(generator: Generator, shape: Shape) -> Array:
    """The first or the last stretch of the longest axis, as padding is masked, or all of it."""
    if not shape:
        return np.asarray(generator.random() < 0.5)
    along = np.indices(shape)[np.argmax(shape)]
    length = max(shape) * generator.choice([0.3, 0.6, 1.0], p=[0.3, 0.55, 0.15])
    return np.asarray(along < length if generator.random() < 0.5 else along >= max(shape) - length)
