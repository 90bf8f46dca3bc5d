"""Rules that are each wrong in one way. The verifier must catch every one."""

import math

import numpy as np

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Group, Mark, Stage, equal
from eqsat._core.egraph.symbols import computed, each
from eqsat._core.egraph.terms import (
    Tensor,
    apply,
    carried_as,
    concat,
    constant,
    fill,
    iota,
    like,
    load,
    row_reduce,
    sizes,
    store,
    strided,
    widened,
)
from eqsat._core.index import access
from eqsat._core.index.access import Access
from eqsat._core.index.sizes import typical
from eqsat._core.ir import strides
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import (
    Axes,
    Cast,
    Constant,
    Gather,
    Map,
    Perm,
    Ranges,
    Reduce,
    Sizes,
    Transpose,
)
from eqsat._core.ir.reductions import MAX, SUM, Reduction
from eqsat._core.substitution import Substitution
from eqsat.rules import _concats, _fusion, _reductions, _views
from eqsat.rules._parts import AMONG_PARTS, WITHIN_PART, splits
from eqsat.rules._split import in_parts
from eqsat.rules._states import for_each_part, length

rule = Group("wrong", Stage.SIMPLIFY)

# Each of these is wrong only for tiny values.


@rule(Mark.FINITE)
def norm_without_its_epsilon(x: Tensor, n: Number):
    with_epsilon = x / apply("sqrt", x * x + like(x, n))
    return equal(with_epsilon, x / apply("sqrt", x * x), when=[n.value > 0, n.value < 1e-6])


@rule(Mark.REORDERING)
def expm1_by_exp(x: Tensor):
    return equal(apply("expm1", x), apply("exp", x) - 1, when=x.dtype == DType.F32)


# The unsound originals of the identities.


@rule
def transpose_that_keeps_the_shape(x: Tensor, p: Perm):
    return equal(x.transpose(p), x, when=x.transpose(p).shape == x.shape)


@rule
def slice_that_keeps_the_shape(x: Tensor, s: Ranges):
    return equal(x.slice(s), x, when=x.slice(s).shape == x.shape)


@rule
def lossy_cast_there_and_back(x: Tensor, there: DType, back: DType):
    return equal(x.cast(there).cast(back), x, when=back == x.dtype)


@computed
def upsample_by_blocks_alone(op, shape, positions, result):
    outer, size, inner = (
        math.prod(shape[: op.axis]),
        shape[op.axis],
        math.prod(shape[op.axis + 1 :]),
    )
    if positions.size % size or np.ptp(positions.reshape(size, -1), axis=1).any():
        return None
    runs = (outer * size, inner), (positions.size // size, 0), (inner, 1)
    return strides.strided(0, runs, result)


@rule
def equal_blocks_are_an_upsample(x: Tensor, op: Gather, data: Constant):
    y = apply(op, x, constant(data))
    return equal(y, strided(x, upsample_by_blocks_alone(op, x.shape, data.value, y.shape)))


@rule
def uniform_index_selects_an_input(x: Tensor, y: Tensor, op: Gather, n: Number, shape: Shape):
    picked = apply(op, concat(x, y, op.axis), fill(n, shape))
    return equal(picked, x.reshape(picked.shape), when=[n.value == 0, picked.size == x.size])


@rule
def moved_op_loses_its_attribute(x: Tensor, p: Perm, shape: Shape, slope: Number):
    moved = x.transpose(p).reshape(shape)
    leaky = apply("max", moved, moved * like(moved, slope))
    return equal(leaky, apply("max", x, x * 0.01).transpose(p).reshape(shape))


@rule
def op_through_a_pad_keeps_the_fill(op: Map, x: Tensor, n: Number, shape: Shape, axis: int):
    padding = fill(n, shape)
    return equal(apply(op, concat(x, padding, axis)), concat(apply(op, x), padding, axis))


@rule
def full_reduction_has_rank_one(x: Tensor, kind: Reduction, axes: Axes):
    total = x.reduce(kind, axes)
    return equal(total.reshape(()), total.reshape((1,)))


@rule(Mark.REORDERING)
def max_split_from_zero(x: Tensor, axes: Axes, factors: Factors):
    whole, split = x.reduce(MAX, axes), each(splits(x.shape, axes, factors))
    top = in_parts(x, MAX, split).reduce(MAX, WITHIN_PART).reduce(MAX, AMONG_PARTS)
    return equal(whole, carried_as(apply("max", top, like(top, 0)).reshape(whole.shape), x.dtype))


@rule(Mark.REORDERING)
def ragged_part_padded_with_zero(x: Tensor, kind: Reduction, axes: Axes, factors: Factors):
    whole, parts = x.reduce(kind, axes), in_parts(x, SUM, each(splits(x.shape, axes, factors)))
    total = parts.reduce(kind, WITHIN_PART).reduce(kind, AMONG_PARTS).reshape(whole.shape)
    return equal(whole, carried_as(total, x.dtype), when=_reductions.folds(kind))


@rule(Mark.REORDERING)
def tree_drops_the_bias(a: Tensor, b: Tensor, c: Tensor, d: Tensor, bias: Tensor):
    return equal(a + b + c + d + bias, (a + b) + (c + d))


# Views.


@rule
def transposes_in_the_wrong_order(x: Tensor, p: Perm, q: Perm):
    return equal(x.transpose(p).transpose(q), x.transpose(_views.composed(q, p)))


@rule
def transposes_in_the_wrong_order_on_a_cube(x: Tensor, p: Perm, q: Perm):
    twice, once = x.transpose(p).transpose(q), x.transpose(_views.composed(q, p))
    return equal(twice, once, when=twice.shape == once.shape)


@rule
def concat_of_transposes_keeps_its_axis(x: Tensor, y: Tensor, p: Perm, axis: int):
    return equal(concat(x.transpose(p), y.transpose(p), axis), concat(x, y, axis).transpose(p))


@rule
def concats_flatten_out_of_order(x: Tensor, y: Tensor, z: Tensor, axis: int):
    return equal(concat(concat(x, y, axis), z, axis), concat(z, concat(x, y, axis), axis))


@rule
def backward_slice_keeps_the_order(x: Tensor, y: Tensor, axis: int, s: Ranges):
    cut = _concats.shared_out(s, axis, x.shape)
    return equal(concat(x, y, axis).slice(s), concat(x.slice(cut.first), y.slice(cut.second), axis))


@computed
def without_outer_steps(s, t):
    return tuple(
        range(a.start + b.start, a.start + b.stop, b.step) for a, b in zip(s, t, strict=True)
    )


@rule
def slices_forget_the_step(x: Tensor, s: Ranges, t: Ranges):
    return equal(x.slice(s).slice(t), x.slice(without_outer_steps(s, t)))


@rule
def transpose_of_a_product_keeps_the_order(a: Tensor, b: Tensor):
    transposed = (a @ b).transpose((1, 0))
    return equal(transposed, a.transpose((1, 0)) @ b.transpose((1, 0)), when=a.shape == b.shape)


# Reductions.


@rule(Mark.FINITE)
def mean_of_the_means_of_unequal_parts(x: Tensor, y: Tensor, axis: int, axes: Axes):
    def mean(part):
        return part.reduce(SUM, axes) / length(part.shape, axes)

    guards = [_reductions.is_reduced(axis, axes), x.dtype.is_float]
    return equal(mean(concat(x, y, axis)), (mean(x) + mean(y)) / 2, when=guards)


@rule(Mark.FINITE)
def negative_scale_out_of_a_max(x: Tensor, n: Number, axes: Axes):
    top = x.reduce(MAX, axes)
    return equal((x * like(x, n)).reduce(MAX, axes), top * like(top, n), when=x.dtype.is_float)


@rule(Mark.REORDERING)
def split_softmax_that_is_nan_on_a_masked_part(x: Tensor, axes: Axes, factors: Factors):
    split, top = each(splits(x.shape, axes, factors)), x.reduce(MAX, axes)
    parts = in_parts(x, MAX, split)
    tops = parts.reduce(MAX, WITHIN_PART)
    sums = apply("exp", parts - tops.broadcast(parts.shape)).reduce(SUM, WITHIN_PART)
    whole = apply("exp", x - top.broadcast(x.shape)).reduce(SUM, axes)
    rescaled = sums * apply("exp", tops - for_each_part(top, split, tops.shape))
    return equal(whole, carried_as(rescaled.reduce(SUM, AMONG_PARTS).reshape(whole.shape), x.dtype))


@rule
def split_sum_marked_exact(x: Tensor, axes: Axes, factors: Factors):
    whole, parts = x.reduce(SUM, axes), in_parts(x, SUM, each(splits(x.shape, axes, factors)))
    total = parts.reduce(SUM, WITHIN_PART).reduce(SUM, AMONG_PARTS)
    return equal(whole, carried_as(total.reshape(whole.shape), x.dtype))


@rule
def regrouping_marked_exact(x: Tensor, y: Tensor, z: Tensor):
    return equal((x + y) + z, x + (y + z))


@rule(Mark.REORDERING)
def factoring_marked_reordering(x: Tensor, y: Tensor, z: Tensor):
    return equal(x * (y + z), x * y + x * z)


@rule(Mark.FINITE)
def variance_by_cancelling(x: Tensor, axes: Axes):
    n = length(x.shape, axes)
    mean = x.reduce(SUM, axes) / n
    deviation = x - mean.broadcast(x.shape)
    variance = (deviation * deviation).reduce(SUM, axes) / n
    return equal(variance, (x * x).reduce(SUM, axes) / n - mean * mean, when=x.dtype.is_float)


@rule
def argmax_through_any_transpose(x: Tensor, p: Perm, axes: Axes):
    moved = x.reduce("argmax", _reductions.before_transpose(SUM, axes, p)).transpose(p)
    return equal(x.transpose(p).reduce("argmax", axes), moved)


@rule(Mark.REORDERING)
def sum_ignores_a_broadcast(x: Tensor, shape: Shape, axes: Axes):
    y = x.broadcast(shape).reduce(SUM, axes)
    return equal(y, x.reduce(SUM, axes).broadcast(y.shape))


@rule(Mark.REORDERING)
def widening_after_the_sum(x: Tensor, cast: Cast, axes: Axes):
    total = apply(cast, x).reduce(SUM, axes)
    return equal(total, widened(x.reduce(SUM, axes)), when=_reductions.widens(cast, x.dtype))


# Special values.


@rule
def adding_zero_keeps_a_negative_zero(x: Tensor):
    return equal(x + 0, x)


@rule(Mark.REORDERING)
def times_zero_is_zero(x: Tensor):
    return equal(x * 0, like(x, 0))


@rule(Mark.REORDERING)
def max_is_a_choice_that_drops_nan(x: Tensor, y: Tensor):
    return equal(apply("max", x, y), apply("where", apply("less", y, x), x, y))


@rule
def integers_never_wrap(x: Tensor):
    return equal(x * 2 / 2, x, when=x.dtype.is_integer)


@rule
def negation_reverses_signed_integers(x: Tensor, y: Tensor):
    signed = x.dtype == DType.I32
    return equal(apply("less", -x, -y), apply("less", y, x), when=signed)


# Fusion.


@rule
def inline_transpose_backwards(x: Tensor, view: Transpose, a: Access):
    y = apply(view, x)
    return equal(
        load(y, a),
        load(x, _fusion.through_view(view.inverse, x.shape, y.shape, a)),
        when=y.shape == x.shape,
    )


@rule
def inline_concat_without_a_select(x: Tensor, y: Tensor, axis: int, a: Access):
    fork = _fusion.through_concat(axis, x.shape, y.shape, a)
    return equal(load(concat(x, y, axis), a), load(x, fork.first), when=fork.reads_first)


@rule
def inline_reduce_one_column_short(x: Tensor, op: Reduce, a: Access):
    first = load(x, first_of_row(op, x.shape, a))
    return equal(load(apply(op, x), a), row_reduce(op.kind, 1, first), when=_fusion.is_per_row(a))


@computed
def first_of_row(op, shape, a):
    return access.ravel(access.unravel(a, op.result_shape(shape)), shape)


@rule
def store_through_any_access(x: Tensor, a: Access):
    return equal(x, store(load(x, a), a, like=x), given=load(x, a))


# Right wherever sizes are known, and wrong for some value of an open one.

open_rule = Group("wrong", Stage.SIMPLIFY)


@open_rule
def other_forms_are_other_values(a: Sizes, b: Sizes):
    same = apply("equal", sizes(a), sizes(b))
    return equal(same, like(same, 0), when=[same.size == 1, a.values != b.values])


@open_rule
def what_is_not_one_is_more(shape: Shape, axes: Axes):
    last = iota(shape).reduce(MAX, axes)
    return equal(last.cast(DType.BOOL), like(last.cast(DType.BOOL), 1), when=last.shape != shape)


@open_rule
def a_broadcast_is_never_empty(x: Tensor, shape: Shape, axes: Axes):
    top = x.broadcast(shape).reduce(MAX, axes)
    return equal(top, x.reduce(MAX, axes).broadcast(top.shape))


@computed
def repeats_at_the_sample(axes, old, new):
    return typical(math.prod(new[axis] for axis in axes) // math.prod(old[axis] for axis in axes))


@open_rule
def a_sample_is_the_size(x: Tensor, shape: Shape, axes: Axes):
    total, once = x.broadcast(shape).reduce(SUM, axes), x.reduce(SUM, axes)
    scaled = once * like(once, repeats_at_the_sample(axes, x.shape, shape))
    return equal(total, scaled.broadcast(total.shape), when=x.dtype.is_integer)


@computed
def typical_access(a):
    return Substitution(lambda each: each.sample)(a)


@open_rule
def inline_reshape_at_the_sample(x: Tensor, shape: Shape, a: Access):
    return equal(load(x.reshape(shape), a), load(x, typical_access(a)))
