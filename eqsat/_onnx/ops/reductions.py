"""ONNX's reductions and scans, the normalisations made of them, and matrix products."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from eqsat._core.ir import builder, composites, contractions, ops
from eqsat._core.ir.builder import apply, axes_of, axis_of, carried_as, reshape, widened
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import positions
from eqsat._core.ir.reductions import ALL, ANY_OF, ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reduction
from eqsat._core.support.errors import NotModelledError, ShapeError
from eqsat._onnx.ops.call import CONVERTERS, Call, converts, dtype_of

_Statistic = Callable[[Node, Sequence[int]], Node]


def _plain(kind: Reduction, of_booleans: Reduction | None = None) -> _Statistic:
    def statistic(x: Node, axes: Sequence[int]) -> Node:
        chosen = of_booleans if of_booleans and x.dtype is DType.BOOL else kind
        return builder.reduce(chosen, x, axes, keepdims=True)

    return statistic


def _composite(statistic: _Statistic, needs_floats: bool = False) -> _Statistic:
    def in_working_type(x: Node, axes: Sequence[int]) -> Node:
        if needs_floats and x.dtype.is_integer:
            return builder.cast(statistic(builder.cast(x, DType.F64), axes), x.dtype)
        return carried_as(statistic(widened(x), axes), x.dtype)

    return in_working_type


_STATISTICS = {
    "ReduceSum": _plain(SUM),
    "ReduceProd": _plain(PROD),
    "ReduceMax": _plain(MAX, ANY_OF),
    "ReduceMin": _plain(MIN, ALL),
    "ReduceMean": _composite(composites.mean),
    "ReduceL1": _composite(composites.l1_norm),
    "ReduceSumSquare": _composite(composites.sum_of_squares),
    "ReduceL2": _composite(composites.l2_norm, needs_floats=True),
    "ReduceLogSum": _composite(lambda x, axes: composites.log(composites.total(x, axes)), True),
    "ReduceLogSumExp": _composite(composites.logsumexp, needs_floats=True),
}


def _reduce(statistic: _Statistic, call: Call) -> Node:
    x = call[0]
    axes = axes_of(x.rank, call.integers(1, "axes") or ())
    keepdims = call.attribute("keepdims", 1)
    if call.attribute("noop_with_empty_axes", 0) and not axes:
        return _over_no_axis(statistic, x)
    reduced = statistic(x, axes)
    return reduced if keepdims else builder.squeeze(reduced, axes or range(x.rank))


def _over_no_axis(statistic: _Statistic, x: Node) -> Node:
    """Nothing is summed, but an L1 norm still takes magnitudes."""
    return reshape(statistic(builder.unsqueeze(x, [-1]), [-1]), x.shape)


def _position(kind: Reduction, call: Call) -> Node:
    x = call[0]
    axis, keepdims = axis_of(x.rank, call.attribute("axis", 0)), call.attribute("keepdims", 1)
    picks_last = call.attribute("select_last_index", 0)
    if math.prod(shape := ops.resized(x.shape, axis, 1)) == 0:  # No row needs a position.
        nothing = builder.fill(0, DType.I64, shape)
        return nothing if keepdims else builder.squeeze(nothing, [axis])
    if not picks_last:
        return builder.reduce(kind, x, [axis], keepdims)
    backwards = builder.take_ranges(x, {axis: positions(x.shape[axis] - 1, x.shape[axis], -1)})
    return apply("sub", x.shape[axis] - 1, builder.reduce(kind, backwards, [axis], keepdims))


def _scan(kind: Reduction, call: Call) -> Node:
    options = {name: bool(call.attribute(name, 0)) for name in ("exclusive", "reverse")}
    running = builder.scan(kind, widened(call[0]), call.scalar(1), **options)
    return carried_as(running, call[0].dtype)


def _global_pool(statistic: _Statistic, call: Call) -> Node:
    return statistic(call[0], range(2, call[0].rank)) if call[0].rank > 2 else call[0]


def _softmax(function: _Statistic, call: Call) -> Node:
    """Before opset 13, the axis and all that follow it form one row."""
    x = call[0]
    axis = axis_of(x.rank, call.attribute("axis", -1 if call.opset >= 13 else 1))
    return _composite(function)(x, [axis] if call.opset >= 13 else range(axis, x.rank))


CONVERTERS.update({op: partial(_reduce, statistic) for op, statistic in _STATISTICS.items()})
CONVERTERS.update(
    ArgMax=partial(_position, ARGMAX),
    ArgMin=partial(_position, ARGMIN),
    CumSum=partial(_scan, SUM),
    CumProd=partial(_scan, PROD),
    GlobalAveragePool=partial(_global_pool, _STATISTICS["ReduceMean"]),
    GlobalMaxPool=partial(_global_pool, _STATISTICS["ReduceMax"]),
    Softmax=partial(_softmax, composites.softmax),
    LogSoftmax=partial(_softmax, composites.log_softmax),
)


def _affine(x: Node, scale: Node, bias: Node | None, dtype: DType) -> Node:
    return carried_as(composites.affine(x, scale, bias), dtype)


def _per_channel(values: Node, x: Node) -> Node:
    return reshape(values, (x.shape[axis_of(x.rank, 1)],) + (1,) * (x.rank - 2))


def _stashed(call: Call) -> tuple[Node, DType]:
    """The input in the type for its statistics: as wide as `stash_type`, and never narrowed."""
    stash = dtype_of(call.attribute("stash_type", 1))
    return carried_as(call[0], DType.F64) if stash is DType.F64 else widened(call[0]), stash


def _trailing_axes(call: Call) -> range:
    return range(axis_of(call[0].rank, call.attribute("axis", -1)), call[0].rank)


def _epsilon(call: Call) -> float:
    return float(call.attribute("epsilon", 1e-5))


@converts("LayerNormalization")
def _layer_norm(call: Call) -> list[Node]:
    x, stash = _stashed(call)
    standard, *statistics = composites.standardized(x, _trailing_axes(call), _epsilon(call))
    result = _affine(standard, call[1], call.optional(2), call[0].dtype)
    return [result, *(carried_as(statistic, stash) for statistic in statistics)]


@converts("RMSNormalization")
def _rms_norm(call: Call) -> Node:
    x, _ = _stashed(call)
    normalized, _ = composites.rms_normalized(x, _trailing_axes(call), _epsilon(call))
    return _affine(normalized, call[1], None, call[1].dtype)


@converts("GroupNormalization", "InstanceNormalization")
def _group_norm(call: Call) -> Node:
    x, _ = _stashed(call)
    channels = x.shape[axis_of(x.rank, 1)]
    groups = call.attribute("num_groups", max(channels, 1))
    if groups < 1 or channels % groups:
        raise ShapeError(f"cannot divide {channels} channels into {groups} groups")
    grouped = reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    standard = composites.standardized(grouped, [2], _epsilon(call))[0]
    if call.opset < 21 and channels:  # The scale and the bias are then given for each group.
        scale, bias = (reshape(call[i], (groups, 1)) for i in (1, 2))
        return reshape(_affine(standard, scale, bias, call[0].dtype), x.shape)
    scale, bias = (_per_channel(call[i], x) for i in (1, 2))
    return _affine(reshape(standard, x.shape), scale, bias, call[0].dtype)


@converts("BatchNormalization")
def _batch_norm(call: Call) -> list[Node]:
    """A vector is a batch of one channel. Unless `spatial`, each position has its own figures."""
    x, momentum = widened(call[0]), call.attribute("momentum", 0.9)
    is_spatial = call.attribute("spatial", 1) and x.rank != 1
    shaped = (
        _per_channel(y, x) if is_spatial else reshape(y, x.shape[1:]) for y in call.operands[1:]
    )
    scale, bias, *stored = (carried_as(y, x.dtype) for y in shaped)
    (mean, variance), running = stored, []
    if call.attribute("training_mode", 0):
        axes = [0, *range(2, x.rank)]
        mean, variance = composites.mean(x, axes), composites.variance(x, axes)
        for given, old, new in zip(call.operands[3:], stored, (mean, variance), strict=True):
            mixed = composites.moving_average(old, new, momentum)
            running.append(carried_as(reshape(mixed, given.shape), given.dtype))
    standard = composites.standardized_by(x, mean, variance, _epsilon(call))
    return [_affine(standard, scale, bias, call[0].dtype), *running]


@converts("MeanVarianceNormalization")
def _mean_variance_norm(call: Call) -> Node:
    x, axes = widened(call[0]), call.attribute("axes", [0, 2, 3])
    spread = apply(
        "add", apply("sqrt", composites.variance(x, axes)), call.attribute("epsilon", 1e-9)
    )
    return carried_as(apply("div", composites.centred(x, axes), spread), call[0].dtype)


@converts("LpNormalization")
def _lp_norm(call: Call) -> Node:
    x = widened(call[0])
    measure = composites.l2_norm if call.choice("p", 2, 1) == 2 else composites.l1_norm
    norm = measure(x, [call.attribute("axis", -1)])
    return carried_as(
        apply("where", apply("equal", norm, 0), 0, apply("div", x, norm)), call[0].dtype
    )


@converts("MatMul")
def _matmul(call: Call) -> Node:
    return builder.matmul(call[0], call[1])


@converts("Einsum")
def _einsum(call: Call) -> Node:
    if len({x.dtype for x in call.operands}) > 1:
        raise ShapeError(f"the operands differ in type: {[str(x.type) for x in call.operands]}")
    return contractions.einsum(call.attribute("equation"), *call.operands)


@converts("Gemm")
def _gemm(call: Call) -> Node:
    a, b, dtype = call[0], call[1], call[0].dtype
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    if b.rank != 2:
        raise ShapeError(f"the second input must be a matrix, got {b.type}")
    if dtype.is_integer and (alpha % 1 or (beta % 1 and call.optional(2))):
        raise NotModelledError(f"integers need a whole alpha and beta, got {alpha} and {beta}")
    if call.attribute("transA", 0) and a.rank > 1:
        a = builder.transpose(a, (*range(a.rank - 2), -1, -2))
    b = builder.transpose(b, (1, 0)) if call.attribute("transB", 0) else b
    bias = call.optional(2) if beta else None
    # Rounded to 16 bits before it is scaled or shifted, the product might overflow or lose digits.
    result = builder.matmul(a, b, widens=alpha != 1 or bias is not None)
    result = result if alpha == 1 else apply("mul", result, alpha)
    if bias:
        bias = widened(bias) if beta == 1 else apply("mul", widened(bias), beta)
        result = apply("add", result, builder.broadcast(bias, result.shape))
    return carried_as(result, dtype)
