"""One ONNX node as its converter sees it, and the table of converters."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import UndecidedError, is_open
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import Array, DType, Shape, TensorType, convert
from eqsat._core.ir.graph import Node, breadth_first, upstream
from eqsat._core.ir.interpreter import constant_value
from eqsat._core.ir.ops import Constant, Fill, Sizes, varies
from eqsat._core.ir.requirements import require_equal
from eqsat._core.ir.shape_arithmetic import size_values
from eqsat._core.support.errors import EqsatError, NotModelledError, ShapeError

MAX_FOLDED_BYTES = 1 << 27

_DTYPES = {int(helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in DType}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"
        raise NotModelledError(f"the type {name} is not supported; use a float, an integer or bool")
    return _DTYPES[code]


def code_of(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def type_proto(of: TensorType) -> onnx.TypeProto:
    shape = [None if is_open(size) else size for size in of.shape]
    return helper.make_tensor_type_proto(code_of(of.dtype), shape)


def array_of(tensor: onnx.TensorProto, external: Array | None = None) -> Array:
    dtype = dtype_of(tensor.data_type)
    try:
        if external is None:
            return numpy_helper.to_array(tensor)
        return (
            external[: math.prod(tensor.dims) * dtype.itemsize]
            .view(dtype.numpy)
            .reshape(tensor.dims)
        )
    except ValueError as error:
        raise EqsatError(f"the data of the tensor {tensor.name!r} is damaged: {error}") from None


def dense_array_of(sparse: onnx.SparseTensorProto) -> Array:
    """Its positions are flat, or are rows of coordinates."""
    values, places = array_of(sparse.values), array_of(sparse.indices)
    require_foldable(math.prod(sparse.dims) * values.itemsize)
    try:
        dense = np.zeros(sparse.dims, values.dtype)
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)] = (
            values
        )
    except (ValueError, IndexError, TypeError) as error:
        raise EqsatError(f"the sparse tensor {sparse.values.name!r} is damaged: {error}") from None
    return dense


def is_foldable(x: Node) -> bool:
    """Whether no input decides it, and no step on the way is too large."""
    return all(
        not _varies(node)
        and (
            isinstance(node.op, Constant)
            or node.type.size * node.dtype.itemsize <= MAX_FOLDED_BYTES
        )
        for node in upstream([x])
    )


def require_foldable(size: int) -> None:
    if size > MAX_FOLDED_BYTES:
        raise NotModelledError(
            f"it needs a constant of {size:,} bytes, and the limit is {MAX_FOLDED_BYTES:,}"
        )


def require_shape(x: Node, shape: Shape, what: str) -> None:
    def fault() -> str:
        return f"{what} must have the shape {list(shape)}, got {x.type}"

    if x.rank != len(shape):
        raise ShapeError(fault())
    for given, wanted in zip(x.shape, shape, strict=True):
        require_equal(given, wanted, fault)


def converted(x: Node, dtype: DType) -> Node:
    """A conversion that leaves a plain number a plain number, which rules can then match."""
    if isinstance(x.op, Fill):
        return builder.fill(x.op.value.array, dtype, x.shape)
    return x if x.dtype is dtype else builder.cast(x, dtype)


def folded(x: Node) -> Node:
    """Positions or a condition as plain data, if no input decides them, for the rules to read."""
    if isinstance(x.op, Constant | Fill) or not is_constant(x) or not is_foldable(x):
        return x
    return builder.constant(np.ascontiguousarray(constant_value(x)).reshape(x.shape))


def is_data(x: Node) -> bool:
    return isinstance(x.op, Constant | Fill) and not is_open(*x.shape)


def is_constant(x: Node) -> bool:
    return not any(map(_varies, breadth_first(x)))


def reads_inputs(x: Node) -> bool:
    """Whether more than constants and sizes decide it."""
    return any(varies(node.op) and not isinstance(node.op, Sizes) for node in breadth_first(x))


def _varies(node: Node) -> bool:
    return varies(node.op) or node.type.is_open


def _value(x: Node) -> Array:
    """Where open sizes decide it, its elements are those."""
    for node in breadth_first(x):
        if varies(node.op) and not isinstance(node.op, Sizes):
            node.op.evaluate()  # It raises, and says what the value depends on.
    if not is_constant(x):
        return size_values(x)
    require_foldable(max(node.type.size * node.dtype.itemsize for node in upstream([x])))
    return constant_value(x)


class Origin(NamedTuple):
    """A node of the model, with the value of each name that it reads, and of each output."""

    proto: onnx.NodeProto
    operands: dict[str, Node]
    results: tuple[Node, ...] = ()


class Call:
    """Attributes are struck off as they are read, so one that no converter knows is noticed."""

    def __init__(self, node: onnx.NodeProto, operands: Sequence[Node | None], opset: int) -> None:
        self.opset = opset
        self.output_count = len(node.output)
        self._operands = operands
        self._attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        self.unread = set(self._attributes)

    def __getitem__(self, position: int) -> Node:
        operand = self.optional(position)
        if operand is None:
            raise EqsatError(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Node | None:
        return self._operands[position] if position < len(self._operands) else None

    @property
    def operands(self) -> list[Node]:
        return [self[position] for position in range(len(self._operands))]

    @property
    def given(self) -> list[Node]:
        """The operands that are not left out."""
        return list(filter(None, self._operands))

    def is_known(self, most: int) -> bool:
        """Whether every operand is plain data or sizes, of at most so many elements."""
        return all(
            isinstance(x.op, Constant | Fill | Sizes) and at_least(most, x.type.size)
            for x in self.given
        )

    @property
    def open_sizes(self) -> list[int]:
        """Those in the shapes and the values of its operands."""
        values = (n for x in self.given if isinstance(x.op, Sizes) for n in x.op.values)
        return list(filter(is_open, (*values, *(n for x in self.given for n in x.shape))))

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute that is a float is a float32, and so is its default."""
        self.unread.discard(name)
        default = float(np.float32(default)) if isinstance(default, float) else default
        value = self._attributes.get(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, *supported: Any) -> Any:
        """An attribute that must be one of `supported`, the first of which is its default."""
        value = self.attribute(name, supported[0])
        if value not in supported:
            options = ", ".join(map(str, supported))
            raise NotModelledError(f"{name}={value!r} is not supported; use one of: {options}")
        return value

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)

    def constant(self, position: int) -> Array | None:
        """An input that must be known now, such as the scales of a resize."""
        if (operand := self.optional(position)) is None:
            return None
        if (value := _value(operand)).dtype == object:
            raise UndecidedError(next(filter(is_open, value.flat)))
        return value

    def scalar(self, position: int) -> Any:
        value = _value(self[position])
        if value.size != 1:
            raise EqsatError(f"input {position} must be one number, got {self[position].type}")
        return (value if value.dtype == object else convert(value, DType.of(value).compute)).item()

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """Integers that later opsets pass as an input, and earlier ones as an attribute.

        They may be open sizes.
        """
        if attribute in self._attributes:
            return list(self.attribute(attribute))
        value = None if (operand := self.optional(position)) is None else _value(operand)
        if value is not None and value.dtype.kind not in "iuO":
            raise EqsatError(f"input {position} must hold integers, got {value.dtype}")
        return None if value is None else value.reshape(-1).tolist()


Converter: TypeAlias = Callable[[Call], Node | Sequence[Node]]
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
