"""The graph of whatever a user gives: a model, a saved plan or a program."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import onnx

from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._onnx.importer import graph_inputs, import_model
from eqsat._onnx.model import Model, read_model
from eqsat._open_program import OpenProgram
from eqsat._program import Program
from eqsat._settings import PathLike, Settings
from eqsat._stored import is_plan, load_plans

Source: TypeAlias = PathLike | onnx.ModelProto | Program

_NEEDS_SIZES = "has open dimensions, and this needs known sizes; compile the model with dims="


def graphs_of(
    sources: Sequence[Source],
    dims: Mapping[str, int] | None,
    input_shapes: Mapping[str, Sequence[int]] | None,
    settings: Settings,
) -> list[Graph]:
    """A size goes to each model that has such a dimension or input, and one of them must."""
    opened = [_opened(source, settings) for source in sources]
    models = [each for each in opened if isinstance(each, Model)]
    if (dims or input_shapes) and not models:
        raise EqsatError("a program or a saved plan has its sizes, and takes no dims or shapes")
    dimensions = {name for model in models for name in _dimensions(model)}
    inputs = {x.name for model in models for x in graph_inputs(model)}

    def imported(model: Model) -> Graph:
        """What no model has stays in, so that the importer refuses it."""
        others = dimensions - _dimensions(model), inputs - {x.name for x in graph_inputs(model)}
        sizes = {name: x for name, x in (dims or {}).items() if name not in others[0]}
        shapes = {name: x for name, x in (input_shapes or {}).items() if name not in others[1]}
        return import_model(model, sizes, shapes)

    return [imported(each) if isinstance(each, Model) else each for each in opened]


def _opened(source: Source, settings: Settings) -> Graph | Model:
    if isinstance(source, OpenProgram):
        raise EqsatError(f"the program {_NEEDS_SIZES}")
    if isinstance(source, Program):
        return source._graph
    if not isinstance(source, str | os.PathLike | onnx.ModelProto):
        advice = "; of a function, give eqsat.jit(function).program(*arguments)" * callable(source)
        raise EqsatError(
            "expected a Program, a ModelProto, or the path of a model or a saved plan, "
            f"got a {type(source).__name__}{advice}"
        )
    if isinstance(source, onnx.ModelProto) or not is_plan(Path(source)):
        return read_model(source, settings.composites)
    match load_plans(Path(source)):
        case [(graph, Plan())]:
            return graph
    raise EqsatError(f"the plan {source} {_NEEDS_SIZES}, and save that")


def _dimensions(model: Model) -> set[str]:
    return {dim.dim_param for x in graph_inputs(model) for dim in x.type.tensor_type.shape.dim}
