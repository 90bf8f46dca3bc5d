"""Runs a function on tracers, for its graph at the shapes of a call or with open dimensions."""

import traceback
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eqsat import _arrays
from eqsat._core.generalising import Mismatch, generalised, matched
from eqsat._core.index.sizes import Size, substituted
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.ops import Input
from eqsat._core.support.errors import EqsatError, NotModelledError
from eqsat._core.support.plugins import name_of
from eqsat._trace.cupy_code import with_numpy_for_cupy
from eqsat._trace.operands import dtype_of, tensor
from eqsat._trace.tape import Guard, Slot, Tape, with_slots
from eqsat._trace.traced_size import operand_on
from eqsat._trace.tracer import Tracer
from eqsat._trace.trees import described, mapped

IMMUTABLE = int | float | str | bytes | np.generic | np.dtype | range | None
_OURS = Path(__file__).parents[1], Path(np.__file__).parent


class OpenTrace(NamedTuple):
    """It holds for all shapes that fit the `patterns` and pass the `guards`."""

    graph: Graph
    patterns: Sequence[Shape]
    guards: Sequence[Guard]
    result: Any

    def result_at(self, shapes: Sequence[Shape]) -> list[Any]:
        """The result with its sizes filled in, or nothing if the trace does not hold."""
        values = matched(self.patterns, shapes)
        if isinstance(values, Mismatch) or not all(x.holds_at(values) for x in self.guards):
            return []
        return [mapped(lambda y: substituted(y, values) if type(y) is Size else y, self.result)]


class Trace:
    """`result` is what the function returned, with a tracer in the place of each array.

    A trace that is to be opened needs a `tape`.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Any, keywords: Any, tape: Tape | None = None
    ) -> None:
        self._tape = tape
        self._inputs: list[Tracer] = []
        self._outputs: list[Tracer] = []
        try:
            result = _called(function, *mapped(self._given, (arguments, keywords)))
            self._result = mapped(self._returned, result)
        finally:
            if tape:
                tape.is_recording = False
        self.result = with_slots(lambda slot: slot.value, self._result)
        self.graph = self._graph(lambda x: x._node)
        if {x for x in self.graph.nodes if isinstance(x.op, Input)} != set(self.graph.inputs):
            raise EqsatError(
                "the function uses a traced array from an earlier call; pass it as an argument"
            )

    def opened(self, patterns: Sequence[Shape]) -> OpenTrace:
        """For inputs of the `patterns`, narrowed as far as the function's steps need."""
        tape, attempts = self._tape, list[OpenTrace]()
        if not (tape and tape.is_complete):
            raise NotModelledError("the function caught an error, which its sizes may have caused")

        def replayed(shapes: Sequence[Shape]) -> Graph:
            inputs = {
                x._slot: _placeholder(i, x.dtype, shape)
                for i, (x, shape) in enumerate(zip(self._inputs, shapes, strict=True))
                if x._slot
            }
            values, guards = tape.replayed(inputs)
            graph = self._graph(lambda x: values.get(x._slot, x._node) if x._slot else x._node)
            result = with_slots(values.__getitem__, self._result)
            attempts.append(OpenTrace(graph, shapes, guards, result))
            return graph

        graph = generalised(replayed, patterns, [x.shape for x in self.graph.inputs])
        return attempts[-1]._replace(graph=graph)

    def _given(self, x: Any) -> Any:
        if not _arrays.is_array(x):
            if hasattr(x, "aval"):
                raise EqsatError("JAX is tracing this array; call eqsat.jit outside jax.jit")
            return x
        if isinstance(x, np.ma.MaskedArray | np.matrix):
            raise EqsatError(f"a {type(x).__name__} has rules of its own; pass a plain array")
        node = _placeholder(len(self._inputs), _arrays.native(x).dtype, tuple(x.shape))
        self._inputs.append(Tracer(node, Slot(self._tape, node) if self._tape else None))
        return self._inputs[-1]

    def _returned(self, y: Any) -> Any:
        if isinstance(y, Tracer) or _arrays.is_array(y):
            self._outputs.append(y if isinstance(y, Tracer) else Tracer(tensor(y)))
            return Tracer(self._outputs[-1]._node)  # With no slot, which would keep the tape.
        if not isinstance(y, IMMUTABLE):
            kind = type(y).__name__
            raise EqsatError(f"cannot return a {kind}; return arrays, or a tuple or dict of them")
        return operand_on(self._tape, y)

    def _graph(self, node_of: Callable[[Tracer], Node]) -> Graph:
        inputs, outputs = (tuple(map(node_of, each)) for each in (self._inputs, self._outputs))
        return Graph(inputs, outputs, tuple(f"y{i}" for i in range(len(outputs))))


def _placeholder(number: int, dtype: Any, shape: Shape) -> Node:
    return builder.placeholder(f"array {number}", dtype_of(dtype), shape)


def _called(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    before = _contents((getattr(function, "__self__", None), arguments, keywords))
    try:
        result = with_numpy_for_cupy(function)(*arguments, **keywords)
    except EqsatError as error:
        raise _at_users_line(error).with_traceback(error.__traceback__) from None
    if _contents((getattr(function, "__self__", None), arguments, keywords)) != before:
        raise EqsatError(
            f"{name_of(function)} writes in place, to a container or an object that it is given; "
            "return the new values instead"
        )
    return result


def _contents(tree: Any) -> Hashable:
    """Which tracer is where, also among an object's attributes."""

    def leaf(x: Any) -> Hashable:
        held = (x,) if isinstance(x, Tracer) else getattr(x, "__dict__", {}).values()
        return tuple(each._node for each in held if isinstance(each, Tracer))

    return described(leaf, tree)


def _at_users_line(error: EqsatError) -> EqsatError:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(map(Path(frame.filename).is_relative_to, _OURS)):
            quoted = f"\n    {frame.line}" if frame.line else ""
            return EqsatError(f"{frame.filename}:{frame.lineno}: {error}{quoted}")
    return error
