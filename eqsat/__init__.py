"""An equality-saturation optimizer for tensor graphs.

The names in `__all__` are the whole Python interface. They load on first use, so that importing
eqsat does not import NumPy, ONNX or egglog.
"""

import importlib
from typing import TYPE_CHECKING

from eqsat._core.support.errors import EqsatError

if TYPE_CHECKING:
    from eqsat._api import compare, compile, optimize, saturate
    from eqsat._inspection.classes import EClass
    from eqsat._inspection.comparison import Comparison
    from eqsat._inspection.egraph import EGraph
    from eqsat._inspection.unmatched import UnmatchedRule
    from eqsat._open_program import load
    from eqsat._program import Program
    from eqsat._trace.decorator import jit

__all__ = [
    "Comparison",
    "EClass",
    "EGraph",
    "EqsatError",
    "Program",
    "UnmatchedRule",
    "compare",
    "compile",
    "jit",
    "load",
    "optimize",
    "saturate",
]

_HOMES = {
    "Comparison": "_inspection.comparison",
    "EClass": "_inspection.classes",
    "EGraph": "_inspection.egraph",
    "UnmatchedRule": "_inspection.unmatched",
    "Program": "_program",
    "load": "_open_program",
    "jit": "_trace.decorator",
}


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(importlib.import_module(f"eqsat.{_HOMES.get(name, '_api')}"), name)
    raise AttributeError(f"module 'eqsat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
