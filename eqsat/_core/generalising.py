"""One graph for many shapes of its inputs: finding it, and matching a call against it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from eqsat._core.index.sizes import (
    DEFAULT_SAMPLE,
    Dimension,
    Size,
    UndecidedError,
    dimensions_in,
    substituted,
)
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.requirements import Refinement, RequirementError, assumed
from eqsat._core.substitution import Substitution
from eqsat._core.support.errors import ShapeError

ROUND_SAMPLE = 2**10 * 3**2 * 5 * 7  # With no example, a size is taken to be large and to divide.
MAX_REFINEMENTS = 32  # After so many, each question fixes a dimension.

Values: TypeAlias = dict[Dimension, int]


class Mismatch(NamedTuple):
    """An axis of an input does not fit its pattern, given the `values` that others have decided."""

    input: int
    axis: int
    pattern: int
    values: Values

    @property
    def wanted(self) -> str:
        left = substituted(self.pattern, self.values)
        if not isinstance(left, Size):
            return f"{self.pattern!s} = {left}" if isinstance(self.pattern, Size) else str(left)
        only, step, start = _linear(left) or (None, 1, 0)
        if only is None:
            return str(left)
        parts = [f"a multiple of {step}" + f" plus {start}" * (start > 0)] * (step > 1)
        parts += [f"at least {only.least * step + start}"] * (
            only.least > 1 or (not parts and only.most is None)
        )
        parts += [] if only.most is None else [f"at most {only.most * step + start}"]
        return " and ".join(parts)


def described(
    mismatch: Mismatch, names: Sequence[str], patterns: Sequence[Shape], shapes: Sequence[Shape]
) -> str:
    """`patterns` are the shapes as they were declared, which name the dimensions."""
    i, axis = mismatch.input, mismatch.axis
    declared = patterns[i][axis]
    where = f"axis {axis} of the input {names[i]!r}"
    if isinstance(declared, Size):
        where = f"the dimension {str(declared)!r} ({where})"
        first = next(j for j, pattern in enumerate(patterns) if declared in pattern)
        if (other := shapes[first][patterns[first].index(declared)]) != shapes[i][axis]:
            return f"{where} is {shapes[i][axis]}, but it is {other} in the input {names[first]!r}"
    return f"{where} is {shapes[i][axis]}, but must be {mismatch.wanted}"


def matched(patterns: Sequence[Shape], shapes: Sequence[Shape]) -> Values | Mismatch:
    """The value of each dimension. The ranks must agree."""
    values: Values = {}
    axes = [
        (i, axis, pattern, size)
        for i, pair in enumerate(zip(patterns, shapes, strict=True))
        for axis, (pattern, size) in enumerate(zip(*pair, strict=True))
    ]
    for i, axis, pattern, size in sorted(axes, key=lambda each: _difficulty(each[2])):
        left = substituted(pattern, values)
        if isinstance(left, Size) and (found := _linear(left)):
            only, step, start = found
            if (size - start) % step == 0 and only.allows((size - start) // step):
                values[only], left = (size - start) // step, size
        if left != size:
            return Mismatch(i, axis, pattern, values)
    return values


def _difficulty(pattern: int) -> tuple[int, bool]:
    """An axis such as `n // 2` does not give its dimension, so it waits for one that does."""
    return len(dimensions_in(pattern)), isinstance(pattern, Size) and not _linear(pattern)


class UnfitError(ShapeError):
    """The examples break a requirement of the graph."""

    def __init__(self, mismatch: Mismatch, cause: RequirementError) -> None:
        super().__init__(str(cause))
        self.mismatch = mismatch


def generalised(
    trace: Callable[[Sequence[Shape]], Graph],
    patterns: Sequence[Shape],
    examples: Sequence[Shape] | None,
) -> Graph:
    """The graph that `trace` gives for inputs of the `patterns`, narrowed as far as it needs.

    The dimensions are 1 or more, and no tensor is empty unless it always is. The result takes the
    `examples`. With none, `UndecidedError` says that some dimension needs its value.
    """
    for rounds in range(1 << 16):
        patterns = _sampled(patterns, examples)
        try:
            graph = trace(patterns)
            for size in {size for node in graph.nodes for size in node.shape}:
                bool(size)  # It raises if that may or may not be 0.
            return Substitution(lambda each: each.sampled_at(DEFAULT_SAMPLE))(graph)
        except UndecidedError as error:
            if not dimensions_in(error.size) <= dimensions_in(*(n for x in patterns for n in x)):
                raise
            refinement = _refinement(error, patterns, examples, rounds >= MAX_REFINEMENTS)
            patterns = Substitution.of(refinement)(list(patterns))
    raise AssertionError("each refinement narrows a dimension, and the last ones fix them")


def _refinement(
    error: UndecidedError,
    patterns: Sequence[Shape],
    examples: Sequence[Shape] | None,
    must_fix: bool,
) -> Refinement:
    found = {} if must_fix else assumed(error)
    if examples is None:
        if not found:
            raise error
        return found
    fit = matched(Substitution.of(found)(list(patterns)), examples)
    if isinstance(fit, Mismatch) and isinstance(error, RequirementError) and error.refinement:
        raise UnfitError(fit, error)
    if found and not isinstance(fit, Mismatch):
        return found
    # One that is 1 may be there to be broadcast.
    fixed = max(dimensions_in(error.size), key=lambda each: (each.sample == 1, each.key))
    return {fixed: fixed.sample}


def _sampled(patterns: Sequence[Shape], examples: Sequence[Shape] | None) -> Sequence[Shape]:
    if examples is None:
        return Substitution(lambda each: each.sampled_at(ROUND_SAMPLE))(list(patterns))
    values = matched(patterns, examples)
    assert not isinstance(values, Mismatch), "the patterns were made to fit"
    return Substitution(lambda each: each.sampled_at(values[each]))(list(patterns))


def _linear(size: Size) -> tuple[Dimension, int, int] | None:
    """As `dimension * step + start`."""
    match list(size.factors):
        case [Dimension() as only]:
            step, start = size.linear_in(only)
            return None if isinstance(step, Size) else (only, step, start)
    return None
