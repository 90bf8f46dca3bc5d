"""Runs a model and its rewrite in onnxruntime, on the same seeded inputs."""

from pathlib import Path

import numpy as np

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.ir.graph import Node, upstream
from eqsat._core.ir.numerics import TOLERANCES, Verdict, compare_arrays, network_factor
from eqsat._core.support.errors import EqsatError, one_line
from eqsat._onnx.export.barriers import Imported, Origin
from eqsat._onnx.model import Model, is_text, parsed
from eqsat._onnx.structure import subgraphs

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def compared(
    model: Model, imported: Imported, original: Path, rewritten: Path, inputs: dict[str, Array]
) -> list[Verdict | None]:
    """A verdict on each output, or None for one that a random op decides."""
    defaults = {tensor.name for tensor in model.proto.graph.initializer}
    for value in model.proto.graph.input:
        if value.name not in inputs and value.name not in defaults:
            raise EqsatError(f"--check cannot draw values of the type of the input {value.name!r}")
    feed = {name: array for name, array in inputs.items() if name not in defaults}
    before, after = _outputs(original, feed, "original"), _outputs(rewritten, feed, "rewritten")
    graph, verdicts = imported.graph, list[Verdict | None]()
    for name, node, want, got in zip(graph.output_names, graph.outputs, before, after, strict=True):
        path = upstream([node])
        share = max(TOLERANCES.get(x.dtype, 0.0) for x in path) * network_factor(path)
        verdicts.append(None if any(map(_is_random, path)) else _verdict(name, got, want, share))
    return verdicts


def _verdict(name: str, got: object, want: object, share: float) -> Verdict:
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.dtype.kind == "f":
        return compare_arrays(name, got, want, max(share, TOLERANCES[DType.of(want)]))
    try:
        np.testing.assert_equal(got, want)
    except AssertionError as error:
        return Verdict(name, np.inf, 0.0, one_line(error))
    return Verdict(name, 0.0, 0.0, None)


def _is_random(node: Node) -> bool:
    if not (isinstance(node.op, ops.Opaque) and isinstance(node.op.origin, Origin)):
        return False
    pending = [node.op.origin.proto]
    for proto in pending:
        pending += (inner for graph in subgraphs(proto) for inner in graph.node)
    return any(proto.op_type.startswith(_RANDOM) for proto in pending)


def _outputs(model: Path, feed: dict[str, Array], which: str) -> list[object]:
    import onnxruntime  # It is slow to import, and only this needs it.

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = parsed(model).SerializeToString() if is_text(model) else str(model)
    try:
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        return list(session.run(None, feed))
    except Exception as error:  # Its errors share no base.
        raise EqsatError(
            f"onnxruntime cannot run the {which} model, so nothing was checked or written: "
            f"{one_line(error)}"
        ) from None
