"""One element of a tensor, as an expression in the elements of the rule's variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from eqsat._core.ir.reductions import Reduction


@dataclass(eq=False)
class Read:
    """An element of a variable."""

    dtype: Any  # Here and below, a `DType` or `OneOf` them.
    name: str
    at: Sequence[int]
    flat: int


@dataclass(eq=False)
class Literal:
    dtype: Any
    value: Any  # A number of Python's, an `Int`, an `AnyFloat`, or an `AnyNumber`.


@dataclass(eq=False)
class Call:
    """An elementwise function by its name, `cast`, or one that the rule leaves open."""

    dtype: Any
    function: Any
    operands: Sequence[Value]
    implicit: Any = False  # Of a cast.


@dataclass(eq=False)
class Fold:
    """A reduction of `body` over all positions within `extents`, in no particular order."""

    dtype: Any
    kind: Reduction
    extents: Sequence[int]
    body: Callable[[Sequence[int]], Value]


@dataclass(eq=False)
class OfRow:
    """Result number `at` of some function of a whole row, which may depend on the row's order."""

    dtype: Any
    function: Any
    extents: Sequence[int]
    body: Callable[[Sequence[int]], Value]
    at: int = 0


Value: TypeAlias = Read | Literal | Call | Fold | OfRow


@dataclass(eq=False)
class AnyFunction:
    """Stands for every row of `FUNCTIONS` of one signature, where a rule never asks which."""

    arity: int
    is_predicate: bool
