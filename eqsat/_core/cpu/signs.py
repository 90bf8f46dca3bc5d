"""What is known of a float's sign, which lets `exp` leave out the code for overflow.

Each claim allows for a NaN as well.
"""

from eqsat._core.ir.ops import Cast, Map
from eqsat._core.ir.reductions import MAX
from eqsat._core.plan.kernel import Apply, Immediate, RowReduce, Scalar

MAX_DEPTH = 4


def function_of(scalar: Apply) -> str:
    """The name of the code for an elementwise function."""
    assert isinstance(scalar.op, Map)
    is_bounded = scalar.op.name == "exp" and is_at_most_zero(scalar.operands[0])
    return "exp_of_negative" if is_bounded else scalar.op.name


def is_at_most_zero(x: Scalar, depth: int = MAX_DEPTH) -> bool:
    if not (depth and isinstance(x, Apply) and x.operands[0].dtype.is_float):
        return False
    match x.op, x.operands:
        case Map(name="sub"), (value, RowReduce() as top):
            return top.kind is MAX and top.operands[0] is value
        case Map(name="neg"), (Apply(op=Map(name="abs")),):
            return True
        case Map(name="mul" | "div"), (value, Immediate(value=factor)) if factor.value > 0:
            return is_at_most_zero(value, depth - 1)
        case Cast(), (value,):
            return is_at_most_zero(value, depth - 1)
    return False
