"""The types that a scan is computed in. The cost model and the code generator both ask here."""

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


def carry_dtype(scan: RowScan, steps: int) -> DType:
    """Of the value that goes from each of a thread's `steps` to the next."""
    is_short = at_least(MAX_NARROW_STEPS, steps)
    return step_dtype(scan) if is_short else scan.kind.carried_in(scan.dtype)
