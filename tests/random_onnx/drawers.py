"""A drawer for each op. It takes `Choices`, and gives the operands, with None for omitted ones."""

import math

import numpy as np
from onnx import helper, numpy_helper

from eqsat._core.ir.dtypes import DType
from tests.random_onnx.choices import code_of

DRAWERS = {}
FLAG = [0, 1]
ALPHAS = [0.0, 0.25, 1.0, 2.0, -0.5]
EPSILONS = [1e-5, 1e-2, 0.5]
AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def draws(ops):
    def register(drawer):
        DRAWERS.update(dict.fromkeys(ops.split(), drawer))
        return drawer

    return register


def replaced(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


# Elementwise ops


@draws("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""")
def unary(c):
    c.maybe(alpha=ALPHAS[c.op == "Celu" :], beta=ALPHAS, gamma=ALPHAS, bias=ALPHAS, lambd=ALPHAS)
    c.maybe(approximate=["none", "tanh"], detect_negative=FLAG, detect_positive=FLAG)
    return [c.tensor(c.shape(), edges=True)]


@draws("""Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul
    Or Sub Xor""")
def binary(c):
    shape = c.shape()
    return [c.tensor(c.narrower(shape), edges=True) for _ in "ab"]


@draws("Div Mod")
def division(c):
    c.maybe(fmod=FLAG)
    if c.dtype.is_float and c.opset < 28:
        c.always(fmod=1)
    a, b = binary(c)
    if c.dtype.is_integer:  # Both are undefined, and end onnxruntime's process or are refused.
        is_overflow = (b == -1) & (a == c.dtype.extremes[0]).any()
        b = np.where((b == 0) | is_overflow, 3, b).astype(b.dtype)
    return [a, b]


@draws("BitShift")
def bit_shift(c):
    c.always(direction=c.choice(["LEFT", "RIGHT"]))
    a, b = binary(c)
    return [a, c.integers(0, 8 * c.dtype.itemsize + 2, b.shape, c.dtype) if c.chance(0.8) else b]


@draws("Pow")
def power(c):
    shape = c.shape()
    dtype = c.type_of(1) if c.opset >= 12 and c.chance(0.5) else c.dtype
    edges = c.dtype.is_float  # An integer power that overflows is undefined.
    return [c.tensor(c.narrower(shape), each, edges) for each in (c.dtype, dtype)]


@draws("Max Mean Min Sum")
def variadic(c):
    shape = c.shape()
    shapes = [c.narrower(shape) if c.opset >= 8 else shape for _ in range(c.randint(1, 4))]
    return [c.tensor(each, edges=True) for each in shapes]


@draws("Where")
def where(c):
    shape, c.dtype = c.shape(), c.type_of(1)
    return [c.tensor(c.narrower(shape), each, True) for each in (DType.BOOL, c.dtype, c.dtype)]


@draws("PRelu")
def prelu(c):
    shape = c.shape()
    return [c.tensor(shape, edges=True), c.tensor(c.narrower(shape))]


@draws("GeGLU SwiGLU")
def gated(c):
    c.maybe(alpha=ALPHAS, approximate=["none", "tanh"])
    shape = c.shape()
    return [c.tensor(shape), c.tensor(shape)]


@draws("Clip")
def clip(c):
    c.maybe(min=[-1.0, 0.0, 2.0], max=[-2.0, 0.5, 6.0])
    bounds = [c.optional(c.tensor(c.choice([(), (), (1,)])), position) for position in (1, 2)]
    return [c.tensor(c.shape(), edges=True), *bounds]


@draws("Cast CastLike")
def cast(c):
    to = c.type_of(0, "outputs")
    c.always(to=code_of(to))
    c.maybe(saturate=[1] * 9 + [0], round_mode=["up"] * 9 + ["down"])  # Others are for 8 bits.
    return [c.tensor(c.shape(), edges=True), c.optional(c.tensor(c.shape(), to), 1)]


@draws("Dropout")
def dropout(c):
    c.maybe(ratio=[0.0, 0.5], seed=[1])
    c.more_outputs(1)
    ratio, is_training = np.array(0.25, np.float32), c.parameter(False, DType.BOOL)
    return [c.tensor(c.shape()), c.optional(ratio, 1), c.optional(is_training, 2)]


@draws("DynamicQuantizeLinear")
def quantize_dynamically(c):
    c.outputs += ["scale", "zero"]
    return [c.tensor(c.shape())]


def granularity(c, shape):
    """The shape of a scale: one for the tensor, for each slice or for each block."""
    kind = c.randint(0, len({"axis", "block_size"} & c.schema.attributes.keys()) * bool(shape))
    if not kind:
        return c.choice([(), (), (1,)])
    c.always(axis=(axis := c.axis(len(shape))))
    if kind == 1:
        return (shape[axis],)
    c.always(block_size=(block := c.randint(1, 4)))
    return replaced(shape, axis, -(-shape[axis] // block))


def scales(c, shape, dtype):
    """A power of two makes ties."""
    return c.positive(shape, dtype) / 32 if c.chance(0.7) else np.ones(shape, dtype.numpy)


@draws("QuantizeLinear")
def quantize(c):
    c.dtype = c.dtype if c.dtype.is_float else DType.F32  # No runtime has integers here.
    each, levels = granularity(c, shape := c.shape()), c.type_of(2)
    c.maybe(output_dtype=[code_of(levels)], saturate=[1], precision=[1, 10])
    dtype = c.choice([c.dtype, c.dtype, DType.F32, DType.F16]) if c.opset >= 23 else c.dtype
    scale = scales(c, each, dtype).astype(dtype.numpy)
    return [c.tensor(shape, edges=True), scale, c.optional(c.tensor(each, levels, edges=True))]


@draws("DequantizeLinear")
def dequantize(c):
    each, dtype = granularity(c, shape := c.shape()), c.type_of(1)
    c.maybe(output_dtype=[code_of(dtype)])
    zero = np.zeros(each, np.int32) if c.dtype is DType.I32 else c.tensor(each, edges=True)
    scale = scales(c, each, dtype).astype(dtype.numpy)
    return [c.tensor(shape, edges=True), scale, c.optional(zero)]


# Constants and control flow


@draws("Constant")
def constant(c):
    c.dtype = c.type_of(0, "outputs")
    values = {
        "value": numpy_helper.from_array(c.tensor(c.shape(), edges=True)),
        "value_float": c.uniform(-2, 2),
        "value_floats": [c.uniform(-2, 2) for _ in range(c.size())],
        "value_int": c.randint(-9, 9),
        "value_ints": [c.randint(-9, 9) for _ in range(c.size())],
        "sparse_value": helper.make_sparse_tensor(
            numpy_helper.from_array(c.tensor((2,)), "values"),
            numpy_helper.from_array(np.int64(c.choice([[1, 4], [[0, 1], [1, 2]]])), "places"),
            [2, 3],
        ),
    }
    name = c.choice([name for name in values if name in c.schema.attributes])
    c.always(**{name: values[name]})
    return []


@draws("ConstantOfShape")
def constant_of_shape(c):
    c.maybe(value=[numpy_helper.from_array(c.tensor((1,), c.type_of(0, "outputs"), True))])
    return [c.parameter(c.shape())]


@draws("Range")
def count(c):
    c.maybe(stash_type=[1, 11])
    steps = [1, 2, -1, -3] + [0.5, 0.1, -0.3, 0.7] * c.dtype.is_float
    delta, start = c.choice(steps), c.randint(-4, 4)
    limit = start + delta * c.randint(-1, 9) + c.choice([0, 0, 1])
    return [c.parameter(value, c.dtype) for value in (start, limit, delta)]


@draws("BlackmanWindow HammingWindow HannWindow")
def window(c):
    c.maybe(periodic=FLAG, output_datatype=[1, 11], alpha=[0.5], beta=[0.25])
    return [c.parameter(c.randint(2, 9), c.dtype)]


@draws("If")
def branch(c):
    value = numpy_helper.from_array(c.tensor(c.shape(), DType.F32))
    for name, op in ("then_branch", "Neg"), ("else_branch", "Transpose"):
        nodes = [
            helper.make_node("Constant", [], [f"{name}_in"], value=value),
            helper.make_node(op, [f"{name}_in"], [f"{name}_out"]),
        ]
        result = helper.make_tensor_value_info(f"{name}_out", value.data_type, None)
        c.always(**{name: helper.make_graph(nodes, name, [], [result])})
    return [c.parameter(c.tensor(c.choice([(), (1,)])), DType.BOOL)]


# Movement


@draws("Shape Size")
def shape_of(c):
    c.maybe(start=range(-6, 7), end=range(-6, 7))
    return [c.tensor(c.shape())]


@draws("Reshape")
def reshape(c):
    c.maybe(allowzero=FLAG)
    old = c.shape()
    new = c.sample(old, len(old)) if c.chance(0.6) else list(old)
    if len(new) > 1 and c.chance(0.5):
        new[-2:] = [new[-2] * new[-1]]
    if c.chance(0.3):
        new.insert(c.randint(0, len(new)), 1)
    if not c.attributes.get("allowzero"):
        new = [0 if old[i : i + 1] == (n,) and c.chance(0.4) else n for i, n in enumerate(new)]
    if new and c.chance(0.4):
        new[c.randrange(len(new))] = -1
    return [c.tensor(old), c.parameter(new)]


@draws("Flatten")
def flatten(c):
    shape = c.shape()
    if not shape or c.chance(0.8):
        c.always(axis=c.randint(-len(shape) * (c.opset >= 11), len(shape)))
    return [c.tensor(shape)]


@draws("Squeeze")
def squeeze(c):
    shape = tuple(c.choice([1, size]) for size in c.shape())
    axes = [axis for axis in c.axes(len(shape)) if shape[axis] == 1]
    return [c.tensor(shape), c.listed("axes", axes) if c.chance(0.8) else None]


@draws("Unsqueeze")
def unsqueeze(c):
    shape, count = c.shape(), c.choice([0, 1, 1, 1, 2, 2, 3])
    rank = len(shape) + count
    axes = [c.spelled(axis, rank) for axis in c.sample(range(rank), count)]
    if count == 1 and c.opset >= 13 and c.chance(0.2):
        (axes,) = axes
    return [c.tensor(shape), c.listed("axes", axes)]


@draws("Transpose")
def transpose(c):
    shape = c.shape(0, 5)
    c.maybe(perm=[c.sample(range(len(shape)), len(shape))])
    return [c.tensor(shape)]


@draws("Expand")
def expand(c):
    shape = c.shape()
    return [c.tensor(c.narrower(shape)), c.parameter(c.narrower(shape))]


@draws("Tile")
def tile(c):
    shape = c.shape(0, 3)
    return [c.tensor(shape), c.parameter([c.size() for _ in shape])]


@draws("Slice")
def slices(c):
    shape, dtype = c.shape(1), c.type_of(1) if c.takes(1) else DType.I64
    has_axes, has_steps = c.chance(0.7), c.takes(4) and c.chance(0.7)
    axes = c.axes(len(shape)) if has_axes else range(c.randint(1, len(shape)))
    far = [*dtype.extremes, -dtype.extremes[1], 2**31 - 1, 99, -99]

    def bounds():
        near = [c.randint(-shape[axis] - 1, shape[axis] + 1) for axis in axes]
        return [c.choice(far) if c.chance(0.3) else bound for bound in near]

    steps = [c.choice([1, 1, 2, 3, -1, -1, -2, c.choice(far)]) for _ in axes]
    return [
        c.tensor(shape),
        c.listed("starts", [c.choice([0, bound]) for bound in bounds()], dtype),
        c.listed("ends", bounds(), dtype),
        c.listed("axes", axes, dtype) if has_axes else None,
        c.parameter(steps, dtype) if has_steps else None,
    ]


@draws("Split")
def split(c):
    shape, sizes = c.shape(1), [c.size() for _ in range(c.randint(1, 4))]
    c.maybe(axis=[c.axis(len(shape))])
    c.outputs = [f"y{i}" for i in range(len(sizes))]
    given, length = None, sum(sizes)
    if c.chance(0.5):
        given = c.listed("split", sizes)
    elif c.opset >= 18:
        c.always(num_outputs=len(sizes))
    else:
        length = sizes[0] * len(sizes)
    return [c.tensor(replaced(shape, c.attributes.get("axis", 0), length)), given]


@draws("Concat")
def concat(c):
    shape = c.shape(1)
    c.always(axis=(axis := c.axis(len(shape))))
    shapes = [replaced(shape, axis, c.size()) for _ in range(c.randint(1, 4))]
    if c.chance(0.1):  # PyTorch lets an empty operand have any shape.
        shapes.insert(c.randint(0, len(shapes)), replaced(c.shape(*[len(shape)] * 2), axis, 0))
    return list(map(c.tensor, shapes))


@draws("Pad")
def pad(c):
    shape = c.shape()
    c.maybe(mode=["constant", "reflect", "edge"] + ["wrap"] * (c.opset >= 19), value=ALPHAS)
    axes = c.optional(c.axes(len(shape)), 3)
    widths = [0, 0, 0, 1, 1, 2, 4] + [-1, -2] * c.chance(0.3)
    sizes = shape if axes is None else [shape[axis] for axis in axes]
    pads = [max(c.choice(widths), -size) for size in sizes]
    pads += [
        max(c.choice(widths), -size - before) for size, before in zip(sizes, pads, strict=True)
    ]
    return [
        c.tensor(shape),
        c.listed("pads", pads),
        c.optional(c.tensor(c.choice([(), (), (1,)])), 2),
        None if axes is None else c.parameter(axes, c.type_of(3)),
    ]


@draws("CenterCropPad")
def center_crop_pad(c):
    shape = c.shape(1)
    c.maybe(axes=[c.axes(len(shape))])
    sizes = [c.size() for _ in c.attributes.get("axes", shape)]
    return [c.tensor(shape), c.parameter(sizes, c.type_of(1))]


@draws("DepthToSpace SpaceToDepth")
def blocks(c):
    c.always(blocksize=(block := c.randint(1, 3)))
    c.maybe(mode=["DCR", "CRD"])
    factors = (1, block**2, 1, 1) if c.op == "DepthToSpace" else (1, 1, block, block)
    return [c.tensor(tuple(c.size() * factor for factor in factors))]


# Indexing


def positions(c, sizes, shape, dtype):
    return c.integers(-np.array(sizes) * c.chance(0.6), np.array(sizes), shape, dtype)


@draws("Gather")
def gather(c):
    shape = c.shape(1)
    c.maybe(axis=[c.axis(len(shape))])
    size, dtype = shape[c.attributes.get("axis", 0)], c.type_of(1)
    if c.chance(0.3):  # Rules make views of positions that are evenly spaced.
        run = np.arange(size, dtype=dtype.numpy)[c.choice([0, 1, -1]) :: c.choice([1, 2, -1])]
        return [c.tensor(shape), run.copy()]
    return [c.tensor(shape), positions(c, size, c.shape(0, 2), dtype)]


@draws("GatherElements")
def gather_elements(c):
    shape = c.shape(1)
    c.maybe(axis=[c.axis(len(shape))])
    axis = c.attributes.get("axis", 0)
    picked = replaced([c.choice([n, n, min(c.size(), n)]) for n in shape], axis, c.size())
    return [c.tensor(shape), positions(c, shape[axis], picked, c.type_of(1))]


@draws("GatherND")
def gather_nd(c):
    shape = c.shape(1)
    c.maybe(batch_dims=range(len(shape)))
    batch = c.attributes.get("batch_dims", 0)
    sizes = shape[batch : c.randint(batch + 1, len(shape))]
    picked = (*shape[:batch], *c.shape(0, 2), len(sizes))
    return [c.tensor(shape), positions(c, sizes, picked, c.type_of(1))]


def merges(c):
    """Whether updates may meet. Where they replace each other, their order is undefined."""
    later = ["max", "min"] * (c.opset >= 18) + ["mean"] * (c.opset >= 29 and c.dtype != DType.BOOL)
    c.maybe(reduction=["none", "add", "mul", *later])
    return c.attributes.get("reduction", "none") != "none"


@draws("Scatter ScatterElements")
def scatter_elements(c):
    x, places = gather_elements(c)
    if not merges(c):
        size = x.shape[axis := c.attributes.get("axis", 0)]
        order = c.positive(replaced(places.shape, axis, size), DType.F64).argsort(axis)
        order = order.take(np.arange(min(places.shape[axis], size)), axis)
        places = (order - size * c.integers(0, 2, order.shape)).astype(places.dtype)
    return [x, places, c.tensor(places.shape)]


@draws("ScatterND")
def scatter_nd(c):
    shape, may_meet = c.shape(1), merges(c)
    depth = c.randint(1, len(shape))
    places = list(np.ndindex(shape[:depth])) * (3 if may_meet else 1)
    outer = next((s for s in (c.shape(0, 2), ()) if math.prod(s) <= len(places)), (0,))
    picked = np.int64(c.sample(places, math.prod(outer))).reshape(*outer, depth)
    picked -= np.int64(shape[:depth]) * c.integers(0, 2, picked.shape)
    return [c.tensor(shape), picked.astype(c.type_of(1).numpy), c.tensor(outer + shape[depth:])]


@draws("TopK")
def top_k(c):
    shape = c.shape(1)
    c.maybe(axis=[c.axis(len(shape))], largest=FLAG, sorted=[1])  # Else the order is undefined.
    c.always(k=(count := c.randint(0, shape[c.attributes.get("axis", -1)])))
    c.outputs.append("positions")
    return [c.tensor(shape, edges=True), c.optional(c.parameter([count]), 1)]


@draws("Trilu")
def trilu(c):
    c.maybe(upper=FLAG)
    diagonal = np.full(c.choice([(), (), (1,)]), c.randint(-6, 6))
    return [c.tensor(c.shape(2), edges=True), c.optional(diagonal)]


@draws("CumProd CumSum")
def scan(c):
    c.maybe(exclusive=FLAG, reverse=FLAG)
    shape = c.shape(1)
    axis = np.full(c.choice([(), (), (1,)]), c.axis(len(shape)))
    return [c.tensor(shape, edges=True), c.parameter(axis, c.type_of(1))]


# Reductions, normalisations and products


@draws("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def reduction(c):
    c.maybe(keepdims=FLAG, noop_with_empty_axes=FLAG)
    shape = c.shape()
    x = c.positive(shape) if c.op == "ReduceLogSum" else c.tensor(shape, edges=c.dtype.is_float)
    return [x, c.listed("axes", c.axes(len(shape), c.chance(0.8))) if c.chance(0.8) else None]


@draws("ArgMax ArgMin Hardmax LogCumSumExp LogSoftmax LpNormalization Softmax")
def along_an_axis(c):
    shape = c.shape(1)
    c.maybe(axis=[c.axis(len(shape))], keepdims=FLAG, select_last_index=FLAG, p=[1, 2])
    if len(shape) == 1 and c.opset < 13:  # The default may be 1.
        c.always(axis=c.axis(1))
    return [c.tensor(shape, edges=True)]


@draws("GlobalAveragePool GlobalMaxPool")
def global_pool(c):
    return [c.tensor(c.shape(3, 5))]


@draws("LayerNormalization RMSNormalization")
def layer_norm(c):
    shape = c.shape(1)
    c.maybe(axis=[c.axis(len(shape))], epsilon=EPSILONS, stash_type=[1])
    c.more_outputs(2)
    row = shape[c.attributes.get("axis", -1) :]
    scale, bias = (c.tensor(c.choice([row, row, c.narrower(shape)])) for _ in "sb")
    return [c.tensor(shape), scale, c.optional(bias, 2)]


@draws("GroupNormalization InstanceNormalization")
def group_norm(c):
    c.maybe(epsilon=EPSILONS, stash_type=[1, 11])
    c.always(num_groups=(groups := c.size(1)))
    channels = groups * c.size()
    count = groups if c.op == "GroupNormalization" and c.opset < 21 else channels
    return [c.tensor((c.size(), channels, *c.shape(1, 3))), c.tensor((count,)), c.tensor((count,))]


@draws("BatchNormalization")
def batch_norm(c):
    shape = c.shape(1)
    c.maybe(epsilon=EPSILONS, momentum=[0.0, 0.5], spatial=FLAG, training_mode=FLAG)
    if c.attributes.get("training_mode"):
        c.outputs += ["mean", "variance"]
    each = (shape[1:2] if c.attributes.get("spatial", 1) else shape[1:]) or (1,)
    affine, stored = (c.type_of(i) if c.opset >= 15 and c.chance(0.2) else None for i in (1, 3))
    statistics = [c.tensor(each, stored), c.positive(each, stored)]
    return [c.tensor(shape), c.tensor(each, affine), c.tensor(each, affine), *statistics]


@draws("MeanVarianceNormalization")
def mean_variance_norm(c):
    shape = c.shape(4, 4)
    if c.chance(0.7):
        c.always(axes=c.axes(len(shape := c.shape(1))))
    c.maybe(epsilon=EPSILONS)
    return [c.tensor(shape)]


@draws("LRN")
def local_response_norm(c):
    c.always(size=c.choice([1, 2, 3, 3, 5, 5]))
    c.maybe(alpha=[0.5, 2.0], beta=[0.5, 1.0], bias=[0.5, 2.0])
    return [c.tensor(c.shape(4, 4) if c.chance(0.9) else c.shape(3, 5))]


@draws("MatMul")
def matmul(c):
    batch, (m, k, n) = c.shape(0, 2), c.shape(3, 3)
    a = (k,) if c.chance(0.2) else (*c.narrower(batch), m, k)
    b = (k,) if c.chance(0.2) else (*c.narrower(batch), k, n)
    return [c.tensor(a), c.tensor(b)]


@draws("Einsum")
def einsum(c):
    sizes, stack = {letter: c.size() for letter in "ijkL"}, c.shape(0, 2) * c.chance(0.3)
    terms = [c.choices(list(sizes), k=c.randint(0, 3)) for _ in range(c.choice([1, 2, 2, 2, 3]))]
    used = sorted({letter for term in terms for letter in term})
    dots = "..." * bool(stack)
    result = f" -> {dots}{''.join(c.sample(used, c.randint(0, len(used))))}" * c.chance(0.8)
    c.always(equation=",".join(dots + "".join(term) for term in terms) + result)
    stacks = (tuple(c.choice([n, n, 1]) for n in stack) for _ in terms)
    return [c.tensor((*next(stacks), *map(sizes.get, term))) for term in terms]


@draws("Gemm")
def gemm(c):
    c.maybe(transA=FLAG, transB=FLAG)
    if c.chance(0.6):
        c.maybe(alpha=ALPHAS, beta=ALPHAS)
    m, k, n = c.shape(3, 3)
    a, b = (
        c.tensor(shape[:: -1 if c.attributes.get(name) else 1])
        for name, shape in (("transA", (m, k)), ("transB", (k, n)))
    )
    return [a, b, c.optional(c.tensor(c.narrower((m, n))), 2)]


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(c):
    batch, classes, rest = c.size(), c.size(1), c.shape(0, 2)
    c.maybe(reduction=["none", "sum", "mean"], ignore_index=[0, 1, -100])
    c.more_outputs(1)
    labels = c.integers(0, classes, (batch, *rest), c.type_of(1))
    if "ignore_index" in c.attributes:
        labels[c.tensor(labels.shape, DType.BOOL)] = c.attributes["ignore_index"]
    return [c.tensor((batch, classes, *rest)), labels, c.optional(c.positive((classes,)))]


@draws("Attention")
def attention(c):
    (batch, queries, keys, width, past), groups = c.shape(5, 5, 1), c.randint(1, 2)
    heads = groups * c.randint(1, 2)
    c.maybe(is_causal=FLAG, scale=[0.5], softcap=[0.0, 2.0])
    c.maybe(softmax_precision=[1], qk_matmul_output_mode=range(4))
    if c.chance(0.2):
        c.maybe(left_window_size=[-1, 0, 2], right_window_size=[-1, 0, 1])
    shapes = [(batch, heads, queries, width), *[(batch, groups, keys, width)] * 2]
    if c.chance(0.4):
        c.always(q_num_heads=heads, kv_num_heads=groups)
        shapes = [(b, length, h * w) for b, h, length, w in shapes]
    cache = [c.tensor((batch, groups, past, width)) for _ in "kv"] * c.chance(0.4)
    c.outputs += ["keys", "values"] if cache else ["", ""]
    c.outputs += ["scores"] * c.chance(0.3)
    rows = (*c.narrower((batch, heads)), queries, keys + past * bool(cache))
    mask = c.optional(c.tensor(rows, c.choice([c.dtype, DType.BOOL])))
    lengths = None if cache else c.optional(c.integers(1, keys + 1, (batch,)), 6)
    return [*map(c.tensor, shapes), mask, *(cache or [None, None]), lengths]


@draws("RotaryEmbedding")
def rotary_embedding(c):
    batch, heads, length, half = c.shape(4, 4, 1)
    c.maybe(interleaved=FLAG, rotary_embedding_dim=[0, 2 * c.randint(1, half)])
    shape = (batch, heads, length, 2 * half)
    if c.chance(0.5):
        c.always(num_heads=heads)
        shape = (batch, length, heads * 2 * half)
    ids = c.optional(c.integers(0, 9, (batch, length)))
    turned = c.attributes.get("rotary_embedding_dim", 0) // 2 or half
    table = (batch, length, turned) if ids is None else (9, turned)
    return [c.tensor(shape), c.tensor(table), c.tensor(table), ids]


@draws("CausalConvWithState")
def causal_conv(c):
    c.maybe(activation=["none", "silu", "swish"], dilation=[1, 2])
    c.outputs.append("state")
    batch, channels, length, size = c.shape(4, 4, 1)
    past = c.tensor((batch, channels, (size - 1) * c.attributes.get("dilation", 1)))
    x, w = c.tensor((batch, channels, length)), c.tensor((channels, 1, size))
    return [x, w, c.optional(c.tensor((channels,))), c.optional(past)]


@draws("GroupedMatMul")
def grouped_matmul(c):
    c.maybe(transB=FLAG)
    m, k, n, groups, picks = c.shape(5, 5, 1)
    w = c.tensor((groups, n, k) if c.attributes.get("transB") else (groups, k, n))
    chosen = c.integers(0, groups, (m, picks), c.type_of(2))
    return [c.tensor((m, k)), w, chosen, c.optional(c.tensor((groups, n)))]


@draws("Pack Unpack")
def packing(c):
    shape = c.shape(1, 3, 1)
    c.always(bits=(bits := c.randint(1, 8)))
    c.maybe(axis=[c.axis(len(shape))], output_type=[2, 12])
    if c.op == "Pack":
        return [c.integers(0, 2**bits, shape, c.dtype)]
    axis = c.attributes.get("axis", c.schema.attributes["axis"].default_value.i)
    words = -(-shape[axis] * bits // (8 * c.dtype.itemsize))
    return [c.integers(0, 256, replaced(shape, axis, words), c.dtype), c.parameter(shape[axis])]


# Windows and resampling


def sliding(c):
    """The sizes of an image and of a window on it."""
    rank = c.choice([1, 1, 2, 2, 2, 3])
    kernel = [c.randint(1, 3) for _ in range(rank)]
    c.maybe(strides=[[c.randint(1, 3) for _ in kernel]], auto_pad=AUTO_PADS, ceil_mode=FLAG)
    c.maybe(dilations=[[c.randint(1, 2) for _ in kernel]])
    if c.attributes.get("auto_pad", "NOTSET") == "NOTSET":
        c.maybe(pads=[[c.randint(0, size - c.op.endswith("Pool")) for size in kernel * 2]])
    return [c.size() + c.choice([0, 2, 3]) for _ in kernel], kernel


@draws("Conv ConvTranspose")
def convolution(c):
    image, kernel = sliding(c)
    c.maybe(group=[1, 2, 3], kernel_shape=[kernel])
    groups, (batch, inner, outer) = c.attributes.get("group", 1), c.shape(3, 3)
    filters = (groups * outer, inner) if c.op == "Conv" else (groups * inner, outer)
    steps = c.attributes.get("strides", [1] * len(image))
    c.maybe(output_padding=[[c.randrange(step) for step in steps]])
    if c.chance(0.25):
        spans = zip(image, steps, kernel, strict=True)
        c.always(output_shape=[max((n - 1) * s + k + c.randint(-2, 2), 1) for n, s, k in spans])
    x, w = c.tensor((batch, groups * inner, *image)), c.tensor((*filters, *kernel))
    return [x, w, c.optional(c.tensor((groups * outer,)))]


@draws("AveragePool MaxPool")
def pool(c):
    image, kernel = sliding(c)
    c.always(kernel_shape=kernel)
    c.maybe(count_include_pad=FLAG, storage_order=FLAG)
    c.more_outputs(1)
    return [c.tensor((c.size(), c.size(), *image))]


@draws("Resize Upsample")
def resize(c):
    shape = c.shape(4, 4) if c.chance(0.6) else c.shape(1, 5)
    rank = len(shape)
    c.maybe(mode=["nearest", "linear"] + ["cubic"] * (c.opset >= 11))
    c.maybe(nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"] * 2
    transforms += ["tf_crop_and_resize"] + ["tf_half_pixel_for_nn"] * (c.opset < 13)
    c.maybe(coordinate_transformation_mode=transforms + ["half_pixel_symmetric"] * (c.opset >= 19))
    if c.attributes.get("mode", "nearest") != "nearest":
        c.maybe(antialias=FLAG)
    if c.attributes.get("mode") == "cubic" or c.attributes.get("antialias"):
        c.maybe(exclude_outside=FLAG, cubic_coeff_a=[-0.5, -0.75])
    # onnxruntime interpolates only the last two axes, or three of a volume.
    moving = range(rank)[0 if c.attributes.get("mode", "nearest") == "nearest" else -2 :]
    c.maybe(axes=[[c.spelled(axis, rank) for axis in c.sample(moving, len(moving))]])
    c.maybe(extrapolation_value=[3.0])
    axes = [axis % rank for axis in c.attributes.get("axes", range(rank))]
    factors = [1, 1.5, 2, 2, 3, 2.6, 1.7, 4 / 3] + [0.5, 0.6, 0.75, 1 / 3] * (c.op == "Resize")
    scales = [float(c.choice(factors)) if axis in moving else 1.0 for axis in axes]
    x = c.tensor(shape)
    if c.opset < 11:
        return [x, c.listed("scales", scales, DType.F32)]
    is_crop = c.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    roi = c.parameter([0] * len(axes) + [1] * len(axes) if is_crop else [], DType.F32)
    roi = roi if is_crop else c.optional(roi, 1)
    if c.chance(0.5):
        return [x, roi, c.parameter(scales, DType.F32)]
    c.maybe(keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"])
    sizes = [c.randint(1, 9) if axis in moving else shape[axis] for axis in axes]
    return [x, roi, c.parameter([], DType.F32) if c.opset < 13 else None, c.parameter(sizes)]


@draws("AffineGrid")
def affine_grid(c):
    c.maybe(align_corners=FLAG)
    size = c.shape(4, 5, 1)
    return [c.tensor((size[0], len(size) - 2, len(size) - 1)), c.parameter(size)]
