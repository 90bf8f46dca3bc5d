"""Turns an ONNX model into a graph that can run."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx

from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Graph, Node
from eqsat._onnx.foreign.importing import MixedImporter
from eqsat._onnx.model import Model
from eqsat._onnx.shapes import bind_shapes


class OpenModel(NamedTuple):
    """The shapes that a model declares, by input, and its graph for those or for narrower ones."""

    shapes: dict[str, Shape]
    outputs: tuple[str, ...]
    trace: Callable[[Sequence[Shape]], Graph]


def graph_inputs(model: Model) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must give. One that has an initializer is a constant."""
    constants = {tensor.name for tensor in model.proto.graph.initializer}
    return [value for value in model.proto.graph.input if value.name not in constants]


def import_model(
    model: Model,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    examples: Mapping[str, Shape] | None = None,
    known: Mapping[str, Node] | None = None,
    maps_weights: bool = False,
    binds_inputs: bool = False,
) -> Graph:
    """`examples` may name an input that has an initializer too. `known` inputs are constants.

    With `maps_weights`, external weights stay in their files. That is for a graph that never runs.
    With `binds_inputs`, an input that sets a shape or an axis is an error whose cause is a
    `NotConstantError`, so that the caller can try again with that input `known`.
    """
    examples, known = examples or {}, known or {}
    required = {value.name for value in graph_inputs(model)}
    inputs = [
        value
        for value in model.proto.graph.input
        if (value.name in required or value.name in examples) and value.name not in known
    ]
    binding = bind_shapes(inputs, dims or {}, input_shapes or {}, examples)
    return MixedImporter(model, maps_weights, binds_inputs).graph(inputs, binding, known)


def open_model(
    model: Model, dims: Mapping[str, int] | None, input_shapes: Mapping[str, Sequence[int]] | None
) -> OpenModel:
    inputs = graph_inputs(model)
    binding = bind_shapes(inputs, dims or {}, input_shapes or {}, {}, least_open=1)
    importer = MixedImporter(model, maps_weights=False)

    def trace(shapes: Sequence[Shape]) -> Graph:
        own = dict(zip(binding.shapes, shapes, strict=True))
        return importer.graph(inputs, binding._replace(shapes=own), {})

    return OpenModel(binding.shapes, tuple(y.name for y in model.proto.graph.output), trace)
