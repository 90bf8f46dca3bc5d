"""Turns an ONNX model into a graph that can run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import onnx

from eqsat._core.ir import builder
from eqsat._core.ir.dtypes import Array, Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.support.errors import EqsatError, NotConstantError
from eqsat._onnx.converting import Importer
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
    maps_weights: bool = False,
) -> Graph:
    """`examples` may name an input that has an initializer too.

    With `maps_weights`, external weights stay in their files. That is for a graph that never runs.
    """
    inputs = _inputs_with(model, examples or {})
    binding = bind_shapes(inputs, dims or {}, input_shapes or {}, examples or {})
    return MixedImporter(model, maps_weights).graph(inputs, binding, {})


def import_at(
    model: Model, arrays: Mapping[str, Array], bound: set[str], importer: Importer | None = None
) -> Graph:
    """For these inputs. One that sets a shape or an axis joins `bound`, which are constants."""
    importer = importer or MixedImporter(model, maps_weights=False, binds_inputs=True)
    shapes = {name: x.shape for name, x in arrays.items()}
    while True:
        inputs = [x for x in _inputs_with(model, arrays) if x.name not in bound]
        known = {name: builder.constant(arrays[name].copy()) for name in bound}
        try:
            return importer.graph(inputs, bind_shapes(inputs, {}, {}, shapes), known)
        except EqsatError as error:
            if not isinstance(error.__cause__, NotConstantError):
                raise
            bound.add(error.__cause__.name)


def _inputs_with(model: Model, given: Collection[str]) -> list[onnx.ValueInfoProto]:
    names = {*given, *(value.name for value in graph_inputs(model))}
    return [value for value in model.proto.graph.input if value.name in names]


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
