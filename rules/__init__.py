"""The rewrite rules, one subject to a file. `__all__` is what a file of your own rules imports."""

from eqsat._core.egraph.rule import Equation
from eqsat._core.egraph.symbols import computed
from eqsat._core.egraph.terms import Tensor, apply, concat, like
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import Axes, Perm, Ranges
from eqsat._core.ir.reductions import Reduction
from eqsat.rules._checking import as_tests
from eqsat.rules._user import elementwise, equal, rule

__all__ = [
    "Axes",
    "DType",
    "Equation",
    "Number",
    "Perm",
    "Ranges",
    "Reduction",
    "Shape",
    "Tensor",
    "apply",
    "as_tests",
    "computed",
    "concat",
    "elementwise",
    "equal",
    "like",
    "rule",
]
