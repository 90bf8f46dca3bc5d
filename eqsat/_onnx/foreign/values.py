"""The values that onnxruntime makes, while a model is being imported.

Each is an opaque node until `calls.py` knows which of them come from one run. A value that no
plan can hold, for its type or for its unknown shape, is *internal*: it never leaves onnxruntime,
so whatever reads it runs there too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import onnx

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, TensorType
from eqsat._core.ir.graph import Node
from eqsat._core.support.dag import postorder
from eqsat._onnx.ops.call import Origin

_NO_TYPE = TensorType(DType.BOOL, ())


class Internal(NamedTuple):
    known: onnx.TypeProto  # As much of its type as is known.
    reason: str  # Why no plan can hold it.
    is_dynamic: bool = False  # Data may decide its shape, so one run says nothing of the next.


class Guess(NamedTuple):
    """A type that is likely, but not proven. It is right only if each run checks it."""

    type: TensorType


Result: TypeAlias = TensorType | Guess | Internal
Maker: TypeAlias = Origin | onnx.TensorProto | None


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    result: Result
    maker: Maker  # The input of a loop's body has none.
    refusal: str = ""  # Why we do not model its maker.


def stand_in(value: Value) -> Node:
    known = value.result.type if isinstance(value.result, Guess) else value.result
    known = _NO_TYPE if isinstance(known, Internal) else known
    return Node(ops.Opaque("a result of onnxruntime", known, value), (), known)


def value_of(x: Node) -> Value | None:
    return x.op.origin if isinstance(x.op, ops.Opaque) else None


def internal(x: Node) -> Internal | None:
    value = value_of(x)
    return value.result if value and isinstance(value.result, Internal) else None


def with_makers_of_internals(origin: Origin) -> list[Origin]:
    """The nodes that must run for this one to run, given only values that a plan holds."""
    origins = {id(origin): origin}

    def makers(key: int) -> Iterable[int]:
        for x in filter(internal, origins[key].operands.values()):
            if (value := value_of(x)) and isinstance(value.maker, Origin):
                origins[id(value.maker)] = value.maker
                yield id(value.maker)

    return [origins[key] for key in postorder([id(origin)], makers)]
