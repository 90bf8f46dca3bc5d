"""What every op has, and arithmetic on shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, TypeAlias

from eqsat._core.ir.dtypes import Array, Shape, TensorType
from eqsat._core.ir.requirements import broadcast_size

Axes: TypeAlias = tuple[int, ...]
Perm: TypeAlias = tuple[int, ...]
Ranges: TypeAlias = tuple[range, ...]
Runs: TypeAlias = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Op(ABC):
    ARITIES: ClassVar[tuple[int, ...]] = (1,)  # As an e-node.

    @abstractmethod
    def infer(self, *operands: TensorType) -> TensorType:
        """The type of the result, or a `ShapeError`."""

    @abstractmethod
    def evaluate(self, *operands: Array) -> Array:
        """The result. Floats may come in a wider type than they are declared in."""

    def __str__(self) -> str:
        attributes = ", ".join(str(getattr(self, field.name)) for field in fields(self))
        return type(self).__name__.lower() + (f"<{attributes}>" if attributes else "")


def listed(types: Sequence[TensorType]) -> str:
    return " and ".join(map(str, types))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast_shape(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, without its limits on rank and size."""

    def fault() -> str:
        return f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}"

    rank = max(map(len, shapes))
    result = (1,) * rank
    for shape in dict.fromkeys(shapes):
        sizes = zip(result, (1,) * (rank - len(shape)) + shape, strict=True)
        result = tuple([broadcast_size(a, b, fault) for a, b in sizes])
    return result
