"""Runs a function on tracers, for its graph at the shapes of a call or with open dimensions."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat import _arrays
from eqsat._core.generalising import Mismatch, generalised, matched
from eqsat._core.index.sizes import Size, substituted
from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.names import Namer, Origin
from eqsat._core.ir.ops import Input
from eqsat._core.support.errors import EqsatError, NotModelledError
from eqsat._core.support.plugins import name_of
from eqsat._trace.arguments import array_names
from eqsat._trace.cupy_code import with_numpy_for_cupy
from eqsat._trace.masks import Selection
from eqsat._trace.memory import ARGUMENT, View
from eqsat._trace.objects import IMMUTABLE, NotRepeatable, has_copies, packed, state_of
from eqsat._trace.operands import dtype_of, tensor
from eqsat._trace.places import PlacedError, users_line
from eqsat._trace.recording import Fault, Needs, Recording, Value, applied
from eqsat._trace.snapshots import Restore, snapshot
from eqsat._trace.stand_in import standing_in
from eqsat._trace.tape import Guard, Slot, Tape, with_slots
from eqsat._trace.traced_size import operand_on
from eqsat._trace.tracer import Tracer
from eqsat._trace.trees import described, leaves, mapped


class OpenTrace(NamedTuple):
    """It holds for all shapes that fit the `patterns` and pass the `guards`."""

    graph: Graph
    patterns: Sequence[Shape]
    guards: Sequence[Guard]
    result: Any
    faults: Sequence[Fault]

    def result_at(self, shapes: Sequence[Shape]) -> list[Any]:
        """The result with its sizes filled in, or nothing if the trace does not hold."""
        values = matched(self.patterns, shapes)
        if isinstance(values, Mismatch) or not all(x.holds_at(values) for x in self.guards):
            return []
        return [mapped(lambda y: substituted(y, values) if type(y) is Size else y, self.result)]


class Trace:
    """`result` is what the function returned, with a `Value` in the place of each array.

    If there are `faults`, the graph has one more output: 0, or which of them a call has, from 1.
    A trace that is to be opened needs `is_taped`. What the function `needs` is added to them.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Any,
        keywords: Any,
        is_taped: bool = False,
        needs: Needs | None = None,
    ) -> None:
        needs = needs or Needs()
        while True:
            # Whether a reshape copies can change with the sizes.
            self._tape = Tape() if is_taped and not needs.layouts else None
            self._recording = recording = Recording(Needs(needs.stand_in, needs.layouts))
            undo: list[Restore] = []
            try:
                with recording.active():
                    self._run(function, arguments, keywords, undo)
                if recording.needs.layouts == recording.granted.layouts:
                    undo.clear()
                    break
            except Exception:
                if recording.needs == recording.granted:
                    raise
            finally:
                if self._tape:
                    self._tape.is_recording = False
                for restore in undo:
                    restore()
            needs.stand_in |= recording.needs.stand_in
            needs.layouts |= recording.needs.layouts
        self.result = with_slots(lambda slot: slot.value, self._result)
        self.graph = self._graph(lambda x: x.node)
        if {x for x in self.graph.nodes if isinstance(x.op, Input)} != set(self.graph.inputs):
            raise EqsatError(
                "the function uses a traced array from an earlier call; pass it as an argument"
            )

    def _run(
        self, function: Callable[..., Any], arguments: Any, keywords: Any, undo: list[Restore]
    ) -> None:
        self._inputs: list[Value] = []
        self._outputs: list[Value] = []
        unpacked = mapped(self._given, (arguments, keywords))
        self._argument_names = array_names(function, arguments, keywords)
        given = packed(unpacked)
        before = state_of(given) if has_copies(unpacked) else None
        undo += snapshot((function, given))
        has_stand_in = self._recording.granted.stand_in
        with standing_in(function, *leaves(given)) if has_stand_in else contextlib.nullcontext():
            self._result = mapped(self._returned, _called(function, *given))
        if before and state_of(given) != before:
            raise NotRepeatable
        checks = self._recording.checks
        self.faults = [fault for _, fault in checks]
        if checks:
            self._outputs.append(applied(_first_false, [holds for holds, _ in checks]))

    def opened(self, patterns: Sequence[Shape]) -> OpenTrace:
        """For inputs of the `patterns`, narrowed as far as the function's steps need."""
        tape, attempts = self._tape, list[OpenTrace]()
        if not tape:
            raise NotModelledError("the function writes through a reshape, which may be a copy")
        if not tape.is_complete:
            raise NotModelledError("the function caught an error, which its sizes may have caused")

        def replayed(shapes: Sequence[Shape]) -> Graph:
            inputs = {
                x._slot: _placeholder(i, x.node.dtype.numpy, shape)
                for i, (x, shape) in enumerate(zip(self._inputs, shapes, strict=True))
                if x._slot
            }
            values, guards = tape.replayed(inputs)
            graph = self._graph(lambda x: values.get(x._slot, x.node) if x._slot else x.node)
            result = with_slots(values.__getitem__, self._result)
            attempts.append(OpenTrace(graph, shapes, guards, result, self.faults))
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
        self._inputs.append(Value(node, Slot(self._tape, node) if self._tape else None))
        array = _on_host(x) if self._recording.granted.layouts else None
        return Tracer(View.owning(self._inputs[-1], array, ARGUMENT))

    def _returned(self, y: Any) -> Any:
        y = y._read() if isinstance(y, Tracer) else y
        if isinstance(y, Value) or _arrays.is_array(y):
            self._outputs.append(y if isinstance(y, Value) else Value(tensor(y)))
            return Value(self._outputs[-1].node)  # With no slot, which would keep the tape.
        if isinstance(y, Selection):
            raise EqsatError("cannot return x[mask], whose length is not known; use np.where")
        if not isinstance(y, IMMUTABLE):
            kind = type(y).__name__
            raise EqsatError(f"cannot return a {kind}; return arrays, or a tuple or dict of them")
        return operand_on(self._tape, y)

    def _graph(self, node_of: Callable[[Value], Node]) -> Graph:
        inputs, outputs = (tuple(map(node_of, each)) for each in (self._inputs, self._outputs))
        names = [f"y{i}" for i in range(len(outputs) - bool(self.faults))]
        namer = Namer()
        for x, name in zip(inputs, self._argument_names, strict=True):
            namer.given(x, name)
        for value, place in self._recording.made:
            namer.made([node_of(value)], Origin(file=place.file, line=place.line))
        return Graph.named(inputs, outputs, (*names, *["fault"] * bool(self.faults)), namer)


def _placeholder(number: int, dtype: Any, shape: Shape) -> Node:
    return builder.placeholder(f"array {number}", dtype_of(dtype), shape)


def _on_host(x: Any) -> Array | None:
    """An array with the same strides."""
    array = _arrays.native(x)
    if not _arrays.is_on_gpu(array):
        return np.asarray(array)
    return np.zeros(array.shape, array.dtype) if array.flags.c_contiguous else None


def _first_false(conditions: Sequence[Node]) -> Node:
    number = builder.fill(0, DType.I32)
    for i, holds in reversed(list(enumerate(conditions, 1))):
        number = builder.apply("where", holds, number, i)
    return number


def _called(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    before = _contents((getattr(function, "__self__", None), arguments, keywords))
    try:
        result = with_numpy_for_cupy(function)(*arguments, **keywords)
    except (EqsatError, ValueError) as error:
        # NumPy puts an error of its own around ours, when it sets one element of a plain array.
        ours = error if isinstance(error, EqsatError) else error.__cause__
        if not isinstance(ours, EqsatError) or isinstance(ours, PlacedError):
            raise
        raise PlacedError(users_line(error), str(ours)).with_traceback(
            error.__traceback__
        ) from None
    if _contents((getattr(function, "__self__", None), arguments, keywords)) != before:
        raise EqsatError(
            f"{name_of(function)} writes in place, to a container or an object that it is given; "
            "return the new values instead"
        )
    return result


def _contents(tree: Any) -> Hashable:
    """Which tracer is where, also among an object's attributes."""

    def leaf(x: Any) -> Hashable:
        held = (x,) if type(x) is Tracer else getattr(x, "__dict__", {}).values()
        return tuple(each._view for each in held if type(each) is Tracer)

    return described(leaf, tree)
