"""NumPy's ufuncs, in terms of our elementwise functions."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat._core.index.sizes import Size, typical
from eqsat._core.ir import activations, builder, composites, contractions
from eqsat._core.ir.builder import apply, carried_as, widened
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.graph import Node
from eqsat._core.ir.requirements import require_equal
from eqsat._core.support.errors import EqsatError
from eqsat._trace import formulas
from eqsat._trace.operands import dtype_of, fits, is_number, mask_of, result_type, tensor, tried
from eqsat._trace.trees import mapped

_SAME_NAME = "sign sqrt exp expm1 log1p erf sin cos tan sinh cosh tanh fmod equal less less_equal"
_RENAMED = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
    "negative": "neg",
    "fabs": "abs",
    "expit": "sigmoid",
    "subtract": "sub",
    "divide": "div",
    "remainder": "mod",
    "power": "pow",
    "float_power": "pow",
    "maximum": "max",
    "minimum": "min",
    "left_shift": "shift_left",
    "right_shift": "shift_right",
}


def _or_on_bools(name: str, other: str) -> Callable[..., Node]:
    return lambda *xs: apply(other if xs[0].dtype is DType.BOOL else name, *xs)


def _on_floats(name: str) -> Callable[[Node], Node]:
    return lambda x: apply(name, x) if x.dtype.is_float else x


def _logical(name: str) -> Callable[..., Node]:
    return lambda *xs: apply(name, *(tensor(x, DType.BOOL) for x in xs))


def _in_steps(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *xs: carried_as(function(*map(widened, xs)), xs[0].dtype)


def _is_nan(x: Node) -> Node:
    return apply("isnan", x) if x.dtype.is_float else builder.fill(0, DType.BOOL, x.shape)


def _is_inf(x: Node) -> Node:
    return apply("equal", apply("abs", x), math.inf) if x.dtype.is_float else _is_nan(x)


def _ignoring_nan(name: str, a: Node, b: Node) -> Node:
    return apply("where", _is_nan(a), b, apply("where", _is_nan(b), a, apply(name, a, b)))


def product(multiply: Callable[..., Node], *operands: Node) -> Node:
    """A sum of products. Of bools it says whether any product is true."""
    if operands[0].dtype is not DType.BOOL:
        return multiply(*operands)
    # A float32 sum of zeros and ones may round, but never to 0.
    return apply("less", 0, multiply(*(builder.cast(x, DType.F32) for x in operands)))


def _contraction(equation: str) -> Callable[..., Node]:
    def multiply(a: Node, b: Node) -> Node:
        depth = b.shape[-2 if equation.startswith("...j,...ji") else -1]
        require_equal(a.shape[-1], depth, lambda: f"cannot multiply {a.type} by {b.type}")
        return contractions.einsum(equation, a, b)

    return partial(product, multiply)


UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, ours) for name, ours in _RENAMED.items()},
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor", "not")},
    "add": _or_on_bools("add", "or"),
    "multiply": _or_on_bools("mul", "and"),
    "invert": _or_on_bools("invert", "not"),
    "floor": _on_floats("floor"),
    "ceil": _on_floats("ceil"),
    "rint": _on_floats("round"),
    "trunc": lambda x: (
        apply("where", apply("less", x, 0), *(apply(name, x) for name in ("ceil", "floor")))
        if x.dtype.is_float
        else x
    ),
    "positive": lambda x: x,
    "absolute": lambda x: x if x.dtype is DType.BOOL else apply("abs", x),
    "square": lambda x: apply("mul", x, x),
    "reciprocal": lambda x: apply("reciprocal", x) if x.dtype.is_float else apply("div", 1, x),
    "log": composites.log,
    "exp2": lambda x: apply("pow", 2, x),
    "log2": _in_steps(lambda x: apply("div", composites.log(x), math.log(2))),
    "log10": _in_steps(lambda x: apply("div", composites.log(x), math.log(10))),
    "logaddexp": _in_steps(activations.log_add_exp),
    "floor_divide": _in_steps(composites.floor_divide),
    "fmax": partial(_ignoring_nan, "max"),
    "fmin": partial(_ignoring_nan, "min"),
    "isnan": _is_nan,
    "isinf": _is_inf,
    "isfinite": lambda x: apply("not", apply("or", _is_nan(x), _is_inf(x))),
    "not_equal": lambda a, b: apply("not", apply("equal", a, b)),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "matmul": partial(product, builder.matmul),
    "vecdot": _contraction("...j,...j->..."),
    "matvec": _contraction("...ij,...j->...i"),
    "vecmat": _contraction("...j,...ji->...i"),
    "conjugate": lambda x: x,
    "signbit": formulas.sign_bit,
    "nextafter": formulas.next_after,
    **{name: _in_steps(formula) for name, formula in formulas.BY_UFUNC.items()},
    "divmod": lambda a, b: (UFUNCS["floor_divide"](a, b), apply("mod", a, b)),
    "modf": lambda x: (formulas.fraction(x), UFUNCS["trunc"](x)),
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def call(
    ufunc: np.ufunc,
    *operands: Any,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """A node, or one for each result."""
    if axis is not None or keepdims:
        return _along_axis(ufunc, operands, -1 if axis is None else axis, keepdims, dtype)
    examples = tried(ufunc, *operands, dtype=dtype, casting=casting)
    example = examples[0] if ufunc.nout > 1 else examples
    kinds = [type(typical(x)) if is_number(x) else tensor(x).dtype.numpy for x in operands]
    signature = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    resolved = ufunc.resolve_dtypes(
        (*kinds, *[None] * ufunc.nout), signature=signature, casting=casting
    )
    loop = [dtype_of(each) for each in resolved[: ufunc.nin]]
    if ufunc.__name__ in _COMPARISONS:
        for x, own in zip(operands, loop, strict=True):
            if is_number(x) and own.is_integer and not fits(x, own):
                (shape,) = (x.shape for x in operands if isinstance(x, Node))
                return builder.fill(bool(np.all(example)), DType.BOOL, shape)
        if len(set(loop)) > 1:
            raise EqsatError(f"cannot compare {loop[0]} with {loop[1]}; convert one with astype")
    if ufunc is np.power and isinstance(operands[1], Size) and loop[1].is_integer:
        bool(operands[1] >= 0)  # NumPy refuses a negative one, so the sign must be known.
    result = UFUNCS[ufunc.__name__](*map(tensor, operands, loop))
    return mapped(lambda y: tensor(y, dtype_of(example.dtype)), result)


def _along_axis(ufunc: np.ufunc, operands: Any, axis: int, keepdims: bool, dtype: Any) -> Node:
    if ufunc is not np.vecdot:
        raise EqsatError(f"np.{ufunc.__name__} is not supported with axis or keepdims")
    moved = (
        builder.transpose(x, [*(a for a in range(x.rank) if a != axis % x.rank), axis])
        for x in map(tensor, operands)
    )
    y: Node = call(ufunc, *moved, dtype=dtype)
    return builder.unsqueeze(y, [axis]) if keepdims else y


def stored(old: Node, new: Node, where: Any, casting: Any) -> Node:
    """What `out` holds afterwards."""
    if not np.can_cast(new.dtype.numpy, old.dtype.numpy, casting):
        raise TypeError(
            f"cannot cast the result from {new.dtype.numpy} to {old.dtype.numpy} "
            f"with casting rule {casting!r}"
        )
    new = builder.broadcast(tensor(new, old.dtype), old.shape)
    return new if where is True else apply("where", mask_of(where, old), new, old)


def power(x: Node, exponent: Any) -> Any:
    """For some exponents the operator is another ufunc, with other types and other infinities."""
    exponent = int(exponent) if isinstance(exponent, Size) else exponent
    if is_number(exponent):
        dtype = result_type(operator.pow, x, exponent)
        if exponent == 2 or (exponent in (0.5, -1) and x.dtype.is_float):
            shortcut = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}[exponent]
            return call(shortcut, tensor(x, dtype))
    return call(np.power, x, exponent)
