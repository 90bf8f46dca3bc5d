"""Rules that serve those of a user which name composite ops. No other search has them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat._core.egraph.rule import Equation, Group, Mark, Rule, Stage, equal
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, carried_as, fill, like, widened
from eqsat._core.ir.dtypes import Number, Shape
from eqsat._core.ir.ops import Axes, Composite, Perm, Rowwise
from eqsat._core.ir.reductions import MAX, SUM, Reduction
from eqsat.rules._definitions import GROUP

rule = Group(GROUP, Stage.SIMPLIFY)


def of_each_row(x: Tensor, kind: Reduction, axes: Axes, is_half: bool) -> Tensor:
    """As NumPy reduces: 16-bit floats in float32, to a rounded result."""
    return carried_as(widened(x).reduce(kind, axes), x.dtype) if is_half else x.reduce(kind, axes)


@rule(Mark.REORDERING)
def softmax_by_division(x: Tensor, axes: Axes) -> Iterator[Equation]:
    """As SciPy spells it."""
    for is_half in False, True:
        weights = apply("exp", x - of_each_row(x, MAX, axes, is_half).broadcast(x.shape))
        y = weights / of_each_row(weights, SUM, axes, is_half).broadcast(x.shape)
        yield equal(y, apply("softmax", x, axes=axes), when=x.dtype.is_half == is_half)


@rule(Mark.FINITE)
def log_softmax_by_finite_shift(x: Tensor, axes: Axes) -> Iterator[Equation]:
    """As SciPy spells it, which subtracts 0 in place of an infinite maximum."""
    for is_half in False, True:
        top = of_each_row(x, MAX, axes, is_half)
        is_infinite = apply("equal", apply("abs", top), like(top, math.inf))
        is_finite = apply("not", apply("or", apply("isnan", top), is_infinite))
        shifted = x - apply("where", is_finite, top, like(top, 0)).broadcast(x.shape)
        total = of_each_row(apply("exp", shifted), SUM, axes, is_half)
        y = shifted - apply("log", total).broadcast(x.shape)
        yield equal(y, apply("log_softmax", x, axes=axes), when=x.dtype.is_half == is_half)


@rule(Mark.REORDERING)
def norm_of_halves(x: Tensor, axes: Axes, epsilon: float) -> Iterator[Equation]:
    """A front end rounds a 16-bit norm only after its scale, so no tensor is the norm itself."""
    for name in "layer_norm", "rms_norm":
        wide, narrow = (apply(name, y, axes=axes, epsilon=epsilon) for y in (widened(x), x))
        yield equal(wide, widened(narrow), when=x.dtype.is_half)
        yield equal(widened(narrow), wide, when=x.dtype.is_half)


@rule
def number_last(x: Tensor, n: Number, shape: Shape) -> Iterator[Equation]:
    """Our decompositions put a number second."""
    for name in "add", "mul":
        yield equal(apply(name, fill(n, shape), x), apply(name, x, fill(n, shape)))


@rule
def one_over_root(x: Tensor) -> Equation:
    """Exporters spell a norm so."""
    root = apply("sqrt", x)
    return equal(1 / root, apply("reciprocal", root))


@rule
def square_first(x: Tensor) -> Equation:
    return equal(x * (x * x), (x * x) * x)


@rule(Mark.REORDERING)
def erf_of_quotient(x: Tensor) -> Equation:
    return equal(apply("erf", x / math.sqrt(2)), apply("erf", x * math.sqrt(0.5)))


@rule(Mark.FINITE)
def halve_before_gate(x: Tensor, step: Tensor) -> Iterator[Equation]:
    """Exporters put the half of a GELU anywhere."""
    for function in "erf", "tanh":
        gate = apply(function, step) + 1
        for product in (x * gate) * 0.5, x * (gate * 0.5):
            yield equal(product, (x * 0.5) * gate)


@rule(stage=Stage.GROW)
def composite_before_view(op: Composite, x: Tensor, shape: Shape, p: Perm) -> Iterator[Equation]:
    """In a model that is written back, it moves as the other ops that stay whole do."""
    y = apply(op, x.reshape(shape))
    yield equal(y, whole(on_rows_of(op, shape, x.shape), x).reshape(y.shape))
    yield equal(apply(op, x.transpose(p)), apply(op, x).transpose(p), when=keeps_axes(op, p))


@rule(stage=Stage.ONCE)
def composite_after_view(op: Composite, x: Tensor, shape: Shape, p: Perm) -> Iterator[Equation]:
    y = apply(op, x)
    moved = whole(on_rows_of(op, x.shape, shape), x.reshape(shape))
    yield equal(y.reshape(shape), moved, when=y.shape == x.shape)
    yield equal(y.transpose(p), apply(op, x.transpose(p)), when=keeps_axes(op, p))


@rule(Mark.FINITE)
def half_of_gelu(op: Rowwise, x: Tensor, step: Tensor) -> Iterator[Equation]:
    """Write-back keeps the half that ends a spelled-out GELU as an op that stays whole."""
    for function in "erf", "tanh":
        gate = apply(function, step) + 1
        yield equal(apply(op, x * gate), (x * 0.5) * gate, when=op.name == "Mul")


def whole(op: Composite, x: Tensor) -> Tensor:
    return Tensor("Composite1", (op,), (x,))


@computed
def on_rows_of(op: Composite, old: Shape, new: Shape) -> Composite | None:
    """The op for a reshape of its operand, if it is elementwise, or the last axis is its row."""
    if not op.definition.has_axes:
        return op
    is_kept = op.axes == (len(old) - 1,) and old[-1:] == new[-1:]
    return Composite(op.definition, (len(new) - 1,), op.numbers) if is_kept else None


@computed
def keeps_axes(op: Composite, p: Perm) -> bool:
    """The op could follow them, but a runtime is slow along any axis but the last."""
    return all(p[axis] == axis for axis in op.axes)


_GELU = [number_last, halve_before_gate]
_NORM = [norm_of_halves, number_last, one_over_root]

# By composite op: the rules that bring its common spellings to ours, if a left side names it.
SPELLINGS: dict[str, list[Rule]] = {
    "softmax": [softmax_by_division],
    "log_softmax": [log_softmax_by_finite_shift],
    "gelu": [*_GELU, erf_of_quotient],
    "gelu_tanh": [*_GELU, square_first],
    "layer_norm": _NORM,
    "rms_norm": _NORM,
}


def for_write_back(rules: Sequence[Rule]) -> list[Rule]:
    """A runtime's kernel for an op may round otherwise than its decomposition does."""
    marked = [replace(x, mark=Mark.REORDERING) if x.defines else x for x in rules]
    moving = [composite_before_view, composite_after_view] * any(x.defines for x in rules)
    return [*marked, *moving, *[half_of_gelu] * (halve_before_gate in rules)]
