"""Runs a model and its rewrite in onnxruntime, on the same inputs."""

from pathlib import Path

import numpy as np

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.numerics import TOLERANCES, Verdict, compare_arrays, network_factor
from eqsat._core.support.errors import EqsatError, one_line
from eqsat._onnx.export.checks import session_of
from eqsat._onnx.model import is_text, parsed
from eqsat._onnx.ops.call import Origin
from eqsat._onnx.structure import subgraphs

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class OriginalFailsError(EqsatError):
    """The original does not run on some inputs, so they show nothing."""


class Comparison:
    def __init__(self, graph: Graph, original: Path, rewritten: Path) -> None:
        self._path, self._original = original, _Session(original, "original")
        self._rewritten = _Session(rewritten, "rewritten")
        self._names, paths = graph.output_names, [upstream([node]) for node in graph.outputs]
        self._shares = [None if any(map(_is_random, path)) else _tolerance(path) for path in paths]

    def on(self, feed: dict[str, Array], inputs: str) -> list[Verdict | None]:
        """A verdict on each output, or None for one that a random op decides.

        `inputs` says where the arrays came from.
        """
        return self._against(self._rewritten, feed, inputs)

    def is_unstable(self, feed: dict[str, Array]) -> bool:
        """Whether the original differs from itself once onnxruntime has optimised it."""
        try:
            verdicts = self._against(_Session(self._path, "original", optimises=True), feed, "")
        except EqsatError:
            return False
        return any(verdict and verdict.fault for verdict in verdicts)

    def _against(
        self, other: "_Session", feed: dict[str, Array], inputs: str
    ) -> list[Verdict | None]:
        before = self._original.outputs(feed, inputs, OriginalFailsError)
        after = other.outputs(feed, inputs, EqsatError)
        return [
            None if share is None else _verdict(name, got, want, share)
            for name, share, want, got in zip(self._names, self._shares, before, after, strict=True)
        ]


def _tolerance(path: list[Node]) -> float:
    return max(TOLERANCES.get(x.dtype, 0.0) for x in path) * network_factor(path)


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


class _Session:
    def __init__(self, model: Path, which: str, optimises: bool = False) -> None:
        self._which = which
        source = parsed(model).SerializeToString() if is_text(model) else str(model)
        try:
            self._session = session_of(source, optimises=optimises)
        except Exception as error:  # Its errors share no base.
            raise EqsatError(self._fault("", error)) from None

    def outputs(self, feed: dict[str, Array], inputs: str, fault: type[EqsatError]) -> list[object]:
        try:  # A batch norm that trains updates its inputs in place.
            return list(self._session.run(None, {name: x.copy() for name, x in feed.items()}))
        except Exception as error:
            raise fault(self._fault(f" on {inputs}", error)) from None

    def _fault(self, where: str, error: Exception) -> str:
        return (
            f"onnxruntime cannot run the {self._which} model{where}, so nothing was checked or "
            f"written: {one_line(error)}"
        )
