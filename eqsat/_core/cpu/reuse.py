"""What a scalar costs in vector instructions, and which ones a row keeps from sweep to sweep."""

from functools import lru_cache

from eqsat._core.cpu.schedule import Loops
from eqsat._core.cpu.signs import function_of
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Cast, Map
from eqsat._core.plan.kernel import (
    Apply,
    GroupReduce,
    Kernel,
    Load,
    Lookup,
    Position,
    RowScan,
    Scalar,
    Sweep,
)
from eqsat._core.support.dag import postorder

WORTH_KEEPING = 8  # Instructions. What is cheaper is computed again.
SCAN_INSTRUCTIONS = 4  # Besides the shuffles that a vector along the row needs.
LIBRARY_INSTRUCTIONS = 400  # Of a function that calls the C library, a lane at a time.

# Counted in the generated float32 code. A division counts as the instructions of its time.
FUNCTION_INSTRUCTIONS = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "abs", "floor", "ceil", "round", "where"), 1),
    **dict.fromkeys(("and", "or", "xor", "not", "invert", "shift_left", "shift_right"), 1),
    **dict.fromkeys(("div", "reciprocal"), 6),
    **dict.fromkeys(("max", "min", "relu", "less", "less_equal", "equal", "isnan"), 2),
    "sqrt": 10,
    "sign": 4,
    "exp": 18,
    "exp_of_negative": 12,
    "expm1": 20,
    "sigmoid": 22,
    "tanh": 28,
    "erf": 32,
    "log": 32,
    "log1p": 42,
    "pow": 160,
    "sin": 20,
    "cos": 20,
    **dict.fromkeys(("asin", "acos", "atan", "cosh", "fmod", "mod"), 28),
    **dict.fromkeys(("sinh", "atanh"), 50),
    **dict.fromkeys(("asinh", "acosh"), 66),
    "tan": LIBRARY_INSTRUCTIONS,
}
_WIDENING = {DType.F16: 1, DType.BF16: 2}
_ROUNDING = {DType.F16: 2, DType.BF16: 7}


@lru_cache(1 << 12)
def instructions(scalar: Scalar) -> int:
    """For one vector, besides what its operands and its memory access take."""
    if isinstance(scalar, Apply):
        widened = sum(_WIDENING.get(x.dtype, 0) for x in scalar.operands if is_rounded(x))
        if isinstance(scalar.op, Map):
            name = function_of(scalar)
            is_doubled = scalar.dtype is DType.F64 and name != "pow"
            return widened + FUNCTION_INSTRUCTIONS[name] * (1 + is_doubled)
        return widened + (rounding(scalar.dtype) if is_rounded(scalar) else 0)
    if isinstance(scalar, RowScan):
        return SCAN_INSTRUCTIONS * (1 + scalar.kind.rounds(scalar.dtype))
    return 12 if isinstance(scalar, GroupReduce) else 2 * isinstance(scalar, Position | Lookup)


def is_rounded(scalar: Scalar) -> bool:
    """Whether a 16-bit value is at hand in its own bits, and not as a float32."""
    if isinstance(scalar, Apply):
        return isinstance(scalar.op, Cast) and not scalar.op.implicit
    return isinstance(scalar, Load | Lookup) or (
        not isinstance(scalar, RowScan) and all(map(is_rounded, scalar.operands[:1]))
    )


def rounding(dtype: DType) -> int:
    return _ROUNDING.get(dtype, 0)


def kept_values(kernel: Kernel, schedule: Loops) -> dict[Scalar, Sweep]:
    """Each value that later sweeps load from scratch space, with the sweep that stores it there."""
    return _kept_values(kernel, schedule.packs) if schedule.keeps else {}


@lru_cache(1 << 10)
def _kept_values(kernel: Kernel, packs: bool) -> dict[Scalar, Sweep]:
    kept: dict[Scalar, Sweep] = {}
    first_sweep: dict[Scalar, Sweep] = {}

    def operands(scalar: Scalar) -> list[Scalar]:
        return [x for x in scalar.operands if x.per_column and x not in kept]

    def cost(scalar: Scalar) -> int:
        if isinstance(scalar, Load | Lookup):
            return WORTH_KEEPING if packs and "r" in scalar.index.sizes else 1
        return instructions(scalar)

    def needs(scalar: Scalar) -> list[Scalar]:
        is_known = scalar in first_sweep
        if is_known and sum(map(cost, postorder([scalar], operands))) >= WORTH_KEEPING:
            kept[scalar] = first_sweep[scalar]
        return [] if scalar in kept else operands(scalar)

    for sweep in kernel.sweeps:
        computed = postorder((x for x in sweep.results if x.per_column), needs)
        first_sweep = dict.fromkeys(computed, sweep) | first_sweep
    return kept
