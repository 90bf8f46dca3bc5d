"""Identities among reshapes, transposes, broadcasts, slices and casts."""

from eqsat._core.egraph.rule import Equation, Group, MatchLimit, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply
from eqsat._core.ir import ranges
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.ops import Cast, Perm, Ranges
from eqsat._core.ir.ranges import count_of, part_of, positions

rule = Group("views", Stage.SIMPLIFY)


def shortcuts(*view: object) -> MatchLimit:
    """A chain of n views has n² shortcuts. Fusion composes whatever is left of a very long one."""
    return MatchLimit(32, per=view)


@rule
def reshape_twice(x: Tensor, s: Shape, t: Shape) -> Equation:
    return equal(x.reshape(s).reshape(t), x.reshape(t))


@rule
def reshape_nothing(x: Tensor) -> Equation:
    return equal(x.reshape(x.shape), x)


@rule
def broadcast_twice(x: Tensor, s: Shape, t: Shape) -> Equation:
    return equal(x.broadcast(s).broadcast(t), x.broadcast(t))


@rule
def broadcast_nothing(x: Tensor) -> Equation:
    return equal(x.broadcast(x.shape), x)


@rule
def transpose_twice(x: Tensor, p: Perm, q: Perm) -> Equation:
    twice = x.transpose(p).transpose(q)
    return equal(twice, x.transpose(composed(p, q)), at_most=shortcuts(q, twice.shape))


@rule
def transpose_nothing(x: Tensor, p: Perm) -> Equation:
    """Keeping the shape is not enough: a square matrix keeps it too."""
    return equal(x.transpose(p), x, when=is_identity(p))


@rule
def transpose_unit_axes(x: Tensor, p: Perm) -> Equation:
    """Moving only axes of size 1 moves no element."""
    moved = x.transpose(p)
    return equal(moved, x.reshape(moved.shape), when=keeps_order(p, x.shape))


@rule
def cast_nothing(x: Tensor, cast: Cast) -> Equation:
    return equal(apply(cast, x), x, when=cast.dtype == x.dtype)


@rule
def cast_there_and_back(x: Tensor, there: Cast, back: Cast) -> Equation:
    """Only if nothing is lost on the way: float32 through float16 rounds."""
    lossless = there.dtype.holds(x.dtype)
    return equal(apply(back, apply(there, x)), x, when=[back.dtype == x.dtype, lossless])


@rule
def slice_twice(x: Tensor, s: Ranges, t: Ranges) -> Equation:
    return equal(x.slice(s).slice(t), x.slice(narrowed(s, t)), at_most=shortcuts(t))


@rule
def slice_nothing(x: Tensor) -> Equation:
    """Keeping the shape is not enough: a reversal keeps it too."""
    return equal(x.slice(whole(x.shape)), x)


@rule(stage=Stage.GROW)
def slice_after_transpose(x: Tensor, s: Ranges, p: Perm) -> Equation:
    """The parts of one tensor then share one transpose."""
    return equal(x.slice(s).transpose(p), x.transpose(p).slice(permuted(s, p)))


@rule(stage=Stage.GROW)
def slice_after_reshape(x: Tensor, s: Ranges, shape: Shape) -> Equation:
    """Likewise where the last axis is cut into heads."""
    heads = in_heads(x.shape, s, shape)
    return equal(x.slice(s).reshape(shape), x.reshape(heads[0]).slice(heads[1]))


@computed
def permuted(s: Ranges, p: Perm) -> Ranges:
    return tuple(s[axis] for axis in p)


@computed
def in_heads(source: Shape, s: Ranges, shape: Shape) -> tuple[Shape, Ranges] | None:
    if len(shape) < 2 or not s or s[:-1] != ranges.whole(source[:-1]):
        return None
    (*rows, heads, width), taken = shape, s[-1]
    is_aligned = not (taken.start % width or source[-1] % width)
    if taken.step != 1 or heads * width != count_of(taken) or not is_aligned:
        return None
    *before, last = ranges.whole((*rows, width))
    return (*rows, source[-1] // width, width), (
        *before,
        positions(taken.start // width, heads),
        last,
    )


@computed
def composed(p: Perm, q: Perm) -> Perm:
    return tuple(p[axis] for axis in q)


@computed
def is_identity(p: Perm) -> bool:
    return list(p) == sorted(p)


@computed
def keeps_order(p: Perm, shape: Shape) -> bool:
    long_axes = [axis for axis in p if shape[axis] != 1]
    return long_axes == sorted(long_axes)


@computed
def narrowed(s: Ranges, t: Ranges) -> Ranges:
    return tuple(map(part_of, s, t))


@computed
def whole(shape: Shape) -> Ranges:
    return ranges.whole(shape)
