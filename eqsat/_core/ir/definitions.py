"""The composite ops that a rule can name, each with the function that decomposes it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eqsat._core.ir import activations, builder, composites, ops
from eqsat._core.ir.dtypes import Array, DType, Number, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.interpreter import evaluate, propagate
from eqsat._core.support.errors import ShapeError


class Definition:
    """A composite op on floats, of which those of 16 bits are computed in float32.

    `function` takes the operands, then the axes if it has a parameter of that name, and then a
    float for each of `defaults`, in which None means that one must be given. `parts` are the ops
    that an ONNX model spells this one with.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        defaults: Mapping[str, float | None] | None = None,
        arity: int = 1,
        parts: Sequence[str] = (),
    ) -> None:
        self.name, self.function, self.arity, self.parts = name, function, arity, parts
        self.defaults = dict(defaults or {})
        parameters = list(inspect.signature(function).parameters)
        self.operand_names, self.has_axes = parameters[:arity], "axes" in parameters
        # Types of operands that it takes: enough to show each form of its decomposition.
        self.sample_dtypes: list[tuple[DType, ...]] = [(DType.F32,) * arity, (DType.F16,) * arity]

    def __repr__(self) -> str:
        return self.name

    @property
    def is_users(self) -> bool:
        return DEFINITIONS.get(self.name) is not self

    @property
    def place(self) -> str:
        """Of a user's op, in its file."""
        return f"{self.function.__code__.co_filename}:{self.function.__code__.co_firstlineno}"

    def decomposed(self, op: ops.Composite, *operands: Node) -> Node:
        x, types = operands[0], [each.type for each in operands]
        if not x.dtype.is_float or set(types) != {x.type}:
            given = " and ".join(map(str, types))
            raise ShapeError(f"{self} needs floats of one type and shape, got {given}")
        if self.has_axes and not op.axes:  # To the builder, no axes would mean all.
            lone = ops.Composite(self, (0,), op.numbers)
            return builder.reshape(self.decomposed(lone, builder.unsqueeze(x, [0])), x.shape)
        axes = [op.axes] if self.has_axes else []
        result = self.function(*map(builder.widened, operands), *axes, *op.numbers)
        return builder.carried_as(result, x.dtype)

    def evaluate(self, op: ops.Composite, *arrays: Array) -> Array:
        graph = decomposition(op, *(TensorType(DType.of(x), x.shape) for x in arrays))
        return evaluate(graph, arrays)[0]

    def infer(self, op: ops.Composite, *operands: TensorType) -> TensorType:
        return decomposition(op, *operands).outputs[0].type


def as_attribute(value: Number | float, *dtypes: DType) -> float:
    """A float attribute is a float32, unless an operand is a float64."""
    plain = float(value.value if isinstance(value, Number) else value)
    return Number.of(plain, DType.F64 if DType.F64 in dtypes else DType.F32).value


@functools.lru_cache(256)
def decomposition(op: ops.Composite, *operands: TensorType) -> Graph:
    """The op in primitives, for operands of these types."""
    inputs = [builder.placeholder(str(i), x.dtype, x.shape) for i, x in enumerate(operands)]
    return Graph(tuple(inputs), (op.definition.decomposed(op, *inputs),), (str(op),))


def in_primitives(outputs: Sequence[Node]) -> list[Node]:
    """The same values, with each composite op on the way to them decomposed."""

    def step(node: Node, operands: list[Node]) -> Node:
        if isinstance(node.op, ops.Composite):
            return node.op.definition.decomposed(node.op, *operands)
        is_same = tuple(operands) == node.operands
        return node if is_same else Node(node.op, tuple(operands), node.type)

    return propagate(outputs, {}, step)


def _layer_norm(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return composites.standardized(x, axes, epsilon)[0]


def _rms_norm(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return composites.rms_normalized(x, axes, epsilon)[0]


DEFINITIONS = {
    each.name: each
    for each in [
        Definition("softmax", composites.softmax),
        Definition("log_softmax", composites.log_softmax),
        Definition("logsumexp", composites.logsumexp),
        Definition("mean", composites.mean),
        Definition("variance", composites.variance, {"correction": 0}, parts=["mean"]),
        Definition("l1_norm", composites.l1_norm),
        Definition("l2_norm", composites.l2_norm),
        Definition("layer_norm", _layer_norm, {"epsilon": 1e-5}, parts=["mean"]),
        Definition("rms_norm", _rms_norm, {"epsilon": 1e-5}, parts=["mean"]),
        Definition("gelu", activations.gelu),
        Definition("gelu_tanh", functools.partial(activations.gelu, approximate="tanh")),
        Definition("silu", activations.silu, {"alpha": 1}),
        Definition("mish", activations.mish),
        Definition("softplus", activations.softplus),
        Definition("softsign", activations.softsign),
        Definition("leaky_relu", activations.leaky_relu, {"alpha": 0.01}),
        Definition("thresholded_relu", activations.thresholded_relu, {"alpha": 1}),
        Definition("elu", activations.elu, {"alpha": 1}),
        Definition("celu", activations.celu, {"alpha": 1}),
        Definition(
            "selu",
            activations.elu,
            {"alpha": activations.SELU_ALPHA, "gamma": activations.SELU_GAMMA},
        ),
        Definition("hard_sigmoid", activations.hard_sigmoid, {"alpha": 1 / 6, "beta": 0.5}),
        Definition("hard_swish", activations.hard_swish),
        Definition("log_add_exp", activations.log_add_exp, arity=2),
    ]
}
