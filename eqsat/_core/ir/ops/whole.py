"""The ops that we do not take apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eqsat._core.ir.dtypes import Array, DType, TensorType, convert
from eqsat._core.ir.foreign import run_model
from eqsat._core.ir.ops.base import Axes, Op
from eqsat._core.support.errors import NotModelledError, ShapeError

if TYPE_CHECKING:
    from eqsat._core.ir.definitions import Definition


@dataclass(frozen=True, eq=False)
class Composite(Op):
    """An op that a user's rule names, such as a softmax. Its decomposition gives its meaning.

    It is never in a plan. `numbers` are its float attributes, in the order of its definition.
    """

    ARITIES = (1, 2, 3, 4)
    definition: Definition
    axes: Axes = ()
    numbers: tuple[float, ...] = ()

    @property
    def attributes(self) -> dict[str, float]:
        return dict(zip(self.definition.defaults, self.numbers, strict=True))

    def infer(self, *operands: TensorType) -> TensorType:
        return self.definition.infer(self, *operands)

    def evaluate(self, *operands: Array) -> Array:
        return self.definition.evaluate(self, *operands)

    @property
    def _key(self) -> tuple[object, ...]:
        """NaN equals NaN, and -0.0 differs from 0.0."""
        return self.definition, self.axes, *(float(n).hex() for n in self.numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Composite) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        shown = [str(self.axes)] * self.definition.has_axes
        shown += [f"{name}={value:g}" for name, value in self.attributes.items()]
        return self.definition.name + (f"<{', '.join(shown)}>" if shown else "")


@dataclass(frozen=True, eq=False)
class Rowwise(Op):
    """An op that stays whole, such as a softmax, but is known to treat each row by itself.

    A row is the last axis, and becomes `width` long. With no width, the op is elementwise.
    """

    name: str
    width: int | None
    is_bounded: bool = False  # Its result is moderate, whatever its operand.
    origin: Any = None
    reference: Callable[[Array], Array] | None = None

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        if self.width is not None and not x.shape:
            raise ShapeError(f"{self} needs an axis, got {x}")
        return x if self.width is None else TensorType(x.dtype, (*x.shape[:-1], self.width))

    def evaluate(self, *operands: Array) -> Array:
        if self.reference is None:
            raise NotModelledError(f"the value depends on {self}, but must be a constant")
        return self.reference(*operands)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """What we do not model. No two are equal, and no rule looks inside."""

    ARITIES = (0, 1, 2)
    name: str
    type: TensorType
    origin: Any = None
    output: int | None = None  # It picks that result of its one operand, which has several.

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type

    def evaluate(self, *operands: Array) -> Array:
        raise NotModelledError(f"the value depends on {self}, but must be a constant")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Foreign(Op):
    """One result of an ONNX model that onnxruntime runs, whose inputs are the operands.

    The ops for the results of one run share their `model`, which is the bytes of its file.
    """

    ARITIES = (0, 1, 2)
    name: str
    model: Array
    takes: tuple[DType, ...]
    results: tuple[TensorType, ...]
    output: int

    def infer(self, *operands: TensorType) -> TensorType:
        return self.results[self.output]

    def evaluate(self, *operands: Array) -> Array:
        return self.all_results(*operands)[self.output]

    def all_results(self, *operands: Array) -> list[Array]:
        given = [convert(x, dtype) for x, dtype in zip(operands, self.takes, strict=True)]
        return run_model(self.name, self.model, given, self.results)

    def __str__(self) -> str:
        return f"onnxruntime<{self.name!r}>"
