"""How the steps of a scan hold their values, for the cost model and the code generator."""

import math

from eqsat._core.gpu.lanes import VECTOR_BYTES
from eqsat._core.index.proofs import at_least
from eqsat._core.ir.dtypes import DType
from eqsat._core.plan.kernel import RowScan

MAX_NARROW_STEPS = 32  # The error of a float32 carry grows with each step, to 1e-6 in so many.


def step_dtype(scan: RowScan) -> DType:
    """Within a step, values merge as a tree.

    That keeps the error of a sum small. A product's grows with each factor in any order, and a
    few neighbours may overflow float32 where the running product does not.
    """
    return scan.dtype.compute if scan.kind.is_linear else scan.kind.carried_in(scan.dtype)


def rows_together(scan: RowScan, row_lanes: int) -> int:
    """How many of a thread's rows go through shared memory at once, and so share two barriers."""
    return math.gcd(row_lanes, VECTOR_BYTES // step_dtype(scan).itemsize)


def carry_dtype(scan: RowScan, steps: int) -> DType:
    """Of the value that goes from each of a thread's `steps` to the next."""
    is_short = at_least(MAX_NARROW_STEPS, steps)
    return step_dtype(scan) if is_short else scan.kind.carried_in(scan.dtype)
