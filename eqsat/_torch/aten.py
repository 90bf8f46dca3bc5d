"""PyTorch's ops in terms of ours. A converter takes the type of the result, then the arguments."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch

from eqsat._core.index.sizes import Size, typical
from eqsat._core.ir import builder, composites, ops, reductions
from eqsat._core.ir.builder import apply, carried_as, reshape
from eqsat._core.ir.dtypes import DType, Number, Shape, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import positions, sliced
from eqsat._core.support.errors import NotModelledError
from eqsat._torch import layers
from eqsat._torch.indexing import INDEXING, Guarded
from eqsat._torch.pooling import POOLS
from eqsat._torch.symbols import Binding, size_of

DTYPES = {getattr(torch, dtype.numpy.name): dtype for dtype in DType}
_TORCH_TYPES = {ours: theirs for theirs, ours in DTYPES.items()}

# Dynamo writes these beside a symbolic float, and in an optimizer whose rate is a tensor.
_PRIMS = {"convert_element_type": "_to_copy", "fma": "fma"}

Converter = Callable[..., Any]


def type_of(value: Any, binding: Binding) -> TensorType:
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        raise NotModelledError("it works on something other than dense tensors")
    if value.dtype not in DTYPES:
        raise NotModelledError(f"the type {value.dtype} is not supported")
    return TensorType(DTYPES[value.dtype], tuple(size_of(n, binding) for n in value.shape))


def name_of(call: Any) -> str:
    """Of an ATen op, without its overload. Else the empty string."""
    namespace = getattr(call.target, "namespace", "")
    if namespace == "prims":
        return _PRIMS.get(call.target._opname, "")
    return str(call.target._opname) if namespace == "aten" else ""


def converted(
    call: Any, values: Mapping[Any, Any], binding: Binding, conditions: list[Node]
) -> Any:
    """The node, or the tuple of nodes, that an FX node gives. It adds to the `conditions`."""
    given, options = torch.fx.node.map_arg((call.args, call.kwargs), values.__getitem__)
    if call.target is operator.getitem:
        return given[0][given[1]]
    if (converter := CONVERTERS.get(name_of(call))) is None:
        raise NotModelledError("eqsat has no such op")
    example = call.meta["val"]
    types = [
        type_of(y, binding) for y in (example if isinstance(example, tuple | list) else [example])
    ]
    options = {name: x for name, x in options.items() if name not in _PLACEMENT}
    try:
        inspect.signature(converter).bind(types[0], *given, **options)
    except TypeError:
        raise NotModelledError("eqsat does not take these arguments") from None
    made = converter(types[0], *given, **options)
    if isinstance(made, Guarded):
        conditions += made.conditions
        made = made.value
    nodes = [made] if isinstance(made, Node) else list(made)
    for i, wanted in enumerate(types[1 : len(nodes)], 1):
        # On some devices PyTorch leaves empty the statistics that no backward pass needs.
        nodes[i] = nodes[i] if wanted.size else _filled(wanted, 0)
    if [typical(x.type.size) for x in nodes] != [typical(wanted.size) for wanted in types]:
        raise NotModelledError("eqsat does not take these arguments")
    nodes = [_shaped(_as(x, t.dtype), t.shape) for x, t in zip(nodes, types, strict=True)]
    return nodes if isinstance(example, tuple | list) else nodes[0]


# The example of the result says all that these do.
_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def _shaped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else reshape(x, shape)


def _as(x: Node | float, dtype: DType) -> Node:
    if not isinstance(x, Node):
        return builder.fill(x, dtype)
    if x.dtype.is_float and (dtype is x.dtype.compute or x.dtype is dtype.compute):
        return carried_as(x, dtype)
    return x if x.dtype is dtype else builder.cast(x, dtype)


def _wide(x: Node | float, out: TensorType) -> Node:
    """PyTorch computes on 16-bit floats in float32, and keeps a number in that."""
    return _as(x, out.dtype.compute)


def _function(name: str, out: TensorType, *operands: Node | float) -> Node:
    def is_own(x: Node | float) -> bool:
        if isinstance(x, Node):
            return x.dtype is out.dtype
        return not isinstance(x, Size) and Number.of(x, out.dtype).value == x

    dtype = out.dtype if all(map(is_own, operands)) else out.dtype.compute
    return apply(name, *(_as(x, dtype) for x in operands))


def _sum_or_difference(name: str, out: TensorType, a: Any, b: Any, alpha: float = 1) -> Node:
    return _function(name, out, a, b if alpha == 1 else apply("mul", _wide(b, out), alpha))


def _compared(name: str, a: Any, b: Any) -> Node:
    def example(x: Any) -> Any:
        if not isinstance(x, Node):
            return typical(x)
        return torch.empty([1] * x.rank, dtype=_TORCH_TYPES[x.dtype], device="meta")

    dtype = DTYPES[torch.result_type(example(a), example(b))]
    return apply(name, _as(a, dtype), _as(b, dtype))


def _sign(out: TensorType, x: Node) -> Node:
    """That of NaN is 0."""
    if x.dtype is DType.BOOL:
        return x
    return apply("where", apply("equal", x, x), apply("sign", x), 0)


def _clamp(out: TensorType, x: Node, min: Any = None, max: Any = None) -> Node:
    for name, bound in ("max", min), ("min", max):
        x = x if bound is None else _function(name, out, x, bound)
    return x


def _power(out: TensorType, x: Any, exponent: Any) -> Node:
    """PyTorch spells the common exponents out, which shows at infinities and in the time."""
    base, is_number = _wide(x, out), not isinstance(exponent, Node)
    if is_number and exponent in (1, 2, 3):
        return base if exponent == 1 else apply("mul", _power(out, x, exponent - 1), base)
    if is_number and exponent in (0.5, -0.5):
        return apply("sqrt", base) if exponent > 0 else apply("reciprocal", apply("sqrt", base))
    return apply("pow", base, _wide(exponent, out))


def _filled(out: TensorType, value: Any) -> Node:
    return builder.broadcast(_as(value, out.dtype), out.shape)


def _arange(out: TensorType, *bounds: float) -> Node:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    steps = _as(builder.node(ops.Iota(out.shape)), DType.F64 if out.dtype.is_float else DType.I64)
    return apply("add", apply("mul", steps, step), start)


def _slice(
    out: TensorType, x: Node, dim: int = 0, start: Any = 0, end: Any = None, step: int = 1
) -> Node:
    """PyTorch's own count may be simpler than ours, since it knows its guards."""
    first = sliced(x.shape[dim], start, end, step).start
    return builder.take_ranges(x, {dim % x.rank: positions(first, out.shape[dim], int(step))})


def _select(out: TensorType, x: Node, dim: int, index: int) -> Node:
    first = index + x.shape[dim] if index < 0 else index
    return builder.take_ranges(x, {dim % x.rank: positions(first, 1)})


def _transpose(out: TensorType, x: Node, a: int = 0, b: int = -1) -> Node:
    swap = {a % x.rank: b % x.rank, b % x.rank: a % x.rank} if x.rank else {}
    return builder.transpose(x, (swap.get(axis, axis) for axis in range(x.rank)))


def _cat(out: TensorType, parts: Sequence[Node], dim: int = 0) -> Node:
    filled = [_as(x, out.dtype) for x in parts if x.type.size]
    return builder.concat(filled, dim) if filled else _filled(out, 0)


def _repeat(out: TensorType, x: Node, repeats: Sequence[int]) -> Node:
    sizes = (1,) * (len(repeats) - x.rank) + x.shape
    spaced = reshape(x, [n for size in sizes for n in (1, size)])
    return builder.broadcast(spaced, tuple(chain(*zip(repeats, sizes, strict=True))))


def _pad(out: TensorType, x: Node, pad: Sequence[int], value: float = 0) -> Node:
    if min(pad, default=0) < 0:
        raise NotModelledError("it crops")
    for axis, before, after in zip(reversed(range(x.rank)), pad[::2], pad[1::2], strict=False):
        x = builder.pad(x, axis, before, after, builder.fill(value, x.dtype))
    return x


def _roll(out: TensorType, x: Node, shifts: Sequence[int], dims: Sequence[int] = ()) -> Node:
    x = x if dims else reshape(x, [x.type.size])
    for steps, axis in zip(shifts, dims or [0], strict=True):
        x = builder.roll(x, axis, steps)
    return x


def _divided(out: TensorType, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if not rounding_mode:
        return _function("div", out, a, b)
    a, b = _wide(a, out), _wide(b, out)
    if rounding_mode == "floor":
        return _unless_by_zero(composites.floor_divide(a, b), b)
    quotient = apply("div", a, b)
    if out.dtype.is_float:
        quotient = builder.widened(_as(quotient, out.dtype))
        towards_zero = (apply(name, quotient) for name in ("ceil", "floor"))
        quotient = apply("where", apply("less", quotient, 0), *towards_zero)
    return _unless_by_zero(quotient, b)


def _remainder(name: str, out: TensorType, a: Any, b: Any) -> Any:
    return _unless_by_zero(_function(name, out, a, b), _wide(b, out))


def _unless_by_zero(result: Node, divisor: Node) -> Node | Guarded:
    """PyTorch raises where an integer is divided by 0."""
    is_known = isinstance(divisor.op, ops.Fill) and divisor.op.value.value != 0
    if result.dtype.is_float or is_known:
        return result
    return Guarded(result, [apply("not", apply("equal", divisor, 0))])


def _running(kind: reductions.Reduction, out: TensorType, x: Node, dim: int) -> Any:
    return _statistic(lambda y, over: builder.scan(kind, y, *over) if over else y, out, x, dim)


def _logical(
    kind: reductions.Reduction, out: TensorType, x: Node, dim: Any = None, keepdim: bool = False
) -> Node:
    """Unlike in a sum, an empty list names no axis."""
    x = _as(x, DType.BOOL)
    return x if dim in ([], ()) else builder.reduce(kind, x, layers.axes(x, dim))


def _statistic(
    over: Converter, out: TensorType, x: Node, dim: Any = None, keepdim: bool = False
) -> Any:
    typed = x if x.dtype is out.dtype or out.dtype.holds(x.dtype) else builder.cast(x, out.dtype)
    return over(_wide(typed, out), layers.axes(x, dim))


def _located(
    kind: reductions.Reduction, out: TensorType, x: Node, dim: Any = None, keepdim: bool = False
) -> Node:
    return builder.reduce(kind, x, layers.axes(x, dim))


def _extreme(name: str, out: TensorType, x: Node, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Node):
        return _function(name, out, x, dim)
    value = CONVERTERS[f"a{name}"](out, x, dim)
    return value if dim is None else (value, CONVERTERS[f"arg{name}"](out, x, dim))


_RESHAPES = "view _unsafe_view reshape squeeze unsqueeze alias detach"
VIEWS: dict[str, Converter] = {
    **dict.fromkeys(_RESHAPES.split(), lambda out, x, *_: x if x.dtype is out.dtype else ()),
    "permute": lambda out, x, dims: builder.transpose(x, dims),
    "transpose": _transpose,
    "t": _transpose,
    "expand": lambda out, x, size, implicit=False: builder.broadcast(x, out.shape),
    "slice": _slice,
    "select": _select,
}
FACTORIES: dict[str, Converter] = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), lambda out, *_: _filled(out, 0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda out, *_: _filled(out, 1)),
    **dict.fromkeys(
        ("full", "full_like", "new_full", "scalar_tensor"),
        lambda out, *given: _filled(out, given[-1]),
    ),
    "arange": _arange,
    "empty_strided": lambda out, *_: _filled(out, 0),
}
REDUCTIONS: dict[str, Converter] = {
    "sum": partial(_statistic, composites.total),
    "mean": partial(_statistic, composites.mean),
    "logsumexp": partial(_statistic, composites.logsumexp),
    "amax": partial(_statistic, partial(builder.reduce, reductions.MAX)),
    "amin": partial(_statistic, partial(builder.reduce, reductions.MIN)),
    "argmax": partial(_located, reductions.ARGMAX),
    "argmin": partial(_located, reductions.ARGMIN),
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "any": partial(_logical, reductions.ANY_OF),
    "all": partial(_logical, reductions.ALL),
    "cumsum": partial(_running, reductions.SUM),
    "cumprod": partial(_running, reductions.PROD),
    **layers.STATISTICS,
    **{name: pool for name, pool in POOLS.items() if not name.endswith("backward")},
}
_SAME_NAME = """neg abs relu reciprocal sigmoid floor ceil round sqrt exp expm1 log1p erf sin
    cos tan asin acos atan sinh cosh tanh mul"""
CONVERTERS: dict[str, Converter] = {
    **VIEWS,
    **FACTORIES,
    **REDUCTIONS,
    **layers.ACTIVATIONS,
    **INDEXING,
    **POOLS,
    "log": lambda out, x: composites.log(_as(x, out.dtype)),
    **{name: partial(_function, name) for name in _SAME_NAME.split()},
    **{f"bitwise_{name}": partial(_function, name) for name in ("and", "or", "xor")},
    **{f"{name}imum": partial(_function, name) for name in ("max", "min")},
    **{name: partial(_sum_or_difference, name) for name in ("add", "sub")},
    "rsub": lambda out, a, b, alpha=1: _sum_or_difference("sub", out, b, a, alpha),
    "fma": lambda out, a, b, c: _function(
        "add", out, apply("mul", _wide(a, out), _wide(b, out)), c
    ),
    "div": _divided,
    "floor_divide": partial(_divided, rounding_mode="floor"),
    "remainder": partial(_remainder, "mod"),
    "fmod": partial(_remainder, "fmod"),
    "rsqrt": lambda out, x: _power(out, x, -0.5),
    "pow": _power,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda out, x, max: _clamp(out, x, None, max),
    "eq": lambda out, a, b: _compared("equal", a, b),
    "ne": lambda out, a, b: apply("not", _compared("equal", a, b)),
    "lt": lambda out, a, b: _compared("less", a, b),
    "le": lambda out, a, b: _compared("less_equal", a, b),
    "gt": lambda out, a, b: _compared("less", b, a),
    "ge": lambda out, a, b: _compared("less_equal", b, a),
    "sign": _sign,
    "isnan": lambda out, x: apply("isnan", x),
    "logical_not": lambda out, x: apply("not", _as(x, DType.BOOL)),
    "logical_and": lambda out, a, b: apply("and", _as(a, DType.BOOL), _as(b, DType.BOOL)),
    "logical_or": lambda out, a, b: apply("or", _as(a, DType.BOOL), _as(b, DType.BOOL)),
    "bitwise_not": lambda out, x: apply("not" if x.dtype is DType.BOOL else "invert", x),
    "where": lambda out, c, a, b: apply("where", c, _as(a, out.dtype), _as(b, out.dtype)),
    "clone": lambda out, x: x,
    "copy": lambda out, old, x, non_blocking=False: _filled(
        out, x if x.dtype is out.dtype else builder.cast(x, out.dtype)
    ),
    "_to_copy": lambda out, x, *_: x if x.dtype is out.dtype else builder.cast(x, out.dtype),
    "cat": _cat,
    "flip": lambda out, x, dims: builder.take_ranges(
        x, {a: sliced(x.shape[a], None, None, -1) for a in builder.axes_of(x.rank, dims)}
    ),
    "roll": _roll,
    "constant_pad_nd": _pad,
    "repeat": _repeat,
}
