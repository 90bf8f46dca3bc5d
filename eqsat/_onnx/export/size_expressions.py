"""Computes open sizes at run time, from the shapes of a model's inputs.

A size becomes an expression of ONNX ops. Equal sizes give equal expressions, so each is written
once for the whole model.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import (
    Dimension,
    Factor,
    Floor,
    Minimum,
    Size,
    dimensions_in,
    is_open,
    terms_of,
)
from eqsat._core.ir.graph import Node


class Apply(NamedTuple):
    op_type: str
    inputs: tuple[Expression, ...]
    attributes: tuple[tuple[str, int], ...] = ()


# An int64 scalar or vector, a tensor whose shape is read, or an op on those.
Expression: TypeAlias = int | tuple[int, ...] | Node | Apply


class _Axis(NamedTuple):
    tensor: Node
    axis: int


class SizeExpressions:
    """`results` are those of the barriers, in the order that they run."""

    def __init__(self, inputs: Iterable[Node], results: Iterable[Node], opset: int) -> None:
        self.sources: list[Node] = []  # The tensors that are asked for their shapes.
        self._opset = opset
        self._axes: dict[int, _Axis] = {}
        self._solved: dict[Dimension, Size] = {}  # The size of an axis that gives each away.
        self._value = functools.cache(self._computed)
        self._learn(list(inputs))
        for x in results:
            self._learn([x])

    def _learn(self, tensors: list[Node]) -> None:
        """A result is asked only for what nothing before it knows, so that no cycle can form."""
        new = [
            (size, _Axis(x, axis))
            for x in tensors
            for axis, size in enumerate(x.shape)
            if not dimensions_in(size) <= self._solved.keys()
        ]
        for size, place in sorted(new, key=lambda pair: len(dimensions_in(pair[0]))):
            self._axes.setdefault(size, place)
            unknown = dimensions_in(size) - self._solved.keys()
            if len(unknown) == 1 and isinstance(size, Size):
                slope, rest = size.linear_in(*unknown)
                if not is_open(slope) and unknown.isdisjoint(dimensions_in(rest)):
                    self._solved |= dict.fromkeys(unknown, size)
        self.sources += dict.fromkeys(place.tensor for _, place in new)

    def scalar(self, size: int) -> Expression:
        return self._value(size, 0)

    def vectors(self, sizes: tuple[int, ...]) -> list[Expression]:
        """Neighbouring sizes may be picked together, or one by one for others to share."""
        if not is_open(*sizes):
            return [sizes]
        joined = dict.fromkeys(tuple(self._pieces(sizes, f)) for f in (self._shaped, self._picked))
        return [x[0] if len(x) == 1 else Apply("Concat", x, (("axis", 0),)) for x in joined]

    def _pieces(
        self, sizes: tuple[int, ...], together: Callable[[tuple[int, ...]], Apply | None]
    ) -> Iterator[Expression]:
        if (picked := self._picked(sizes)) is not None:
            yield picked
            return
        for are_open, run in itertools.groupby(sizes, is_open):
            own = tuple(run)
            if not are_open:
                yield own
            elif whole := together(own):
                yield whole
            else:
                yield from (self._value(size, 1) for size in own)

    def _shaped(self, sizes: tuple[int, ...]) -> Apply | None:
        """As the whole shape of a source."""
        alike = (x for x in self._holders(sizes) if x.shape == sizes)
        return next((Apply("Shape", (x,)) for x in alike), None)

    def _picked(self, sizes: tuple[int, ...]) -> Apply | None:
        """As some axes of one source."""
        if whole := self._shaped(sizes):
            return whole
        for x in (x for x in self._holders(sizes) if set(sizes) <= set(x.shape)):
            axes = tuple(map(x.shape.index, sizes))
            if self._opset >= 15 and axes == tuple(range(axes[0], axes[-1] + 1)):
                return Apply("Shape", (x,), (("start", axes[0]), ("end", axes[-1] + 1)))
            return Apply("Gather", (Apply("Shape", (x,)), axes))
        return None

    def _holders(self, sizes: tuple[int, ...]) -> list[Node]:
        return [self._axes[size].tensor for size in sizes if size in self._axes]

    def _computed(self, size: int, rank: int) -> Expression:
        """One size, as a scalar or as a vector of one element."""
        if not isinstance(size, Size):
            return (size,) if rank else size
        if size in self._axes:
            x, axis = self._axes[size]
            picked = self._picked((size,)) if rank else None
            return picked or Apply("Gather", (Apply("Shape", (x,)), axis))
        for factor in (x for x in size.factors if isinstance(x, Minimum)):
            if size == sum(factor.operands) - _size_of([factor]) and self._opset >= 12:
                return self._applied("Max", rank, *factor.operands)
        (factors, k), *others = sorted(terms_of(size), key=lambda term: term[1] > 0)
        if others:
            last = _size_of(factors) * k
            op_type, operand = ("Add", last) if k > 0 else ("Sub", -last)
            return self._applied(op_type, rank, size - last, operand)
        if k != 1:
            return self._applied("Mul", rank, _size_of(factors), k)
        if len(factors) > 1:
            return self._applied("Mul", rank, _size_of(factors[:-1]), _size_of(factors[-1:]))
        return self._factor(factors[0], rank)

    def _applied(self, op_type: str, rank: int, *sizes: int) -> Apply:
        return Apply(op_type, tuple(self._value(size, rank) for size in sizes))

    def _factor(self, factor: Factor, rank: int) -> Expression:
        if isinstance(factor, Floor):
            return self._floor(*factor.operands, rank)
        if isinstance(factor, Minimum):
            return self._extreme("Min", *factor.operands, rank)
        assert isinstance(factor, Dimension)
        axis = self._solved[factor]
        slope, rest = axis.linear_in(factor)
        scaled = self._applied("Sub", rank, axis, rest) if rest != 0 else self._value(axis, rank)
        return scaled if slope == 1 else Apply("Div", (scaled, self._value(slope, rank)))

    def _floor(self, a: int, b: int, rank: int) -> Expression:
        """ONNX rounds towards 0, and a runtime may crash if it divides by 0."""
        dividend = self._value(a, rank)
        divisor = self._value(b, rank) if at_least(b, 1) else self._extreme("Max", b, 1, rank)
        if at_least(a, 0):
            return Apply("Div", (dividend, divisor))
        below = self._extreme("Min", a, 0, rank)
        raised = Apply("Sub", (dividend, Apply("Mul", (below, divisor))))
        return Apply("Add", (Apply("Div", (raised, divisor)), below))

    def _extreme(self, op_type: str, a: int, b: int, rank: int) -> Expression:
        """Before opset 12, `Min` and `Max` take no integers."""
        if self._opset >= 12:
            return self._applied(op_type, rank, a, b)
        gap = Apply("Abs", (self._applied("Sub", rank, a, b),))
        twice = Apply("Add" if op_type == "Max" else "Sub", (self._applied("Add", rank, a, b), gap))
        return Apply("Div", (twice, self._value(2, rank)))


def _size_of(factors: Iterable[Factor]) -> int:
    monomial = tuple(factors)
    return Size(((monomial, 1),)) if monomial else 1
