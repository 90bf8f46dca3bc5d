"""Evidence that two graphs differ: their types, or their results on some inputs."""

from collections.abc import Sequence

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.interpreter import evaluate, evaluate_float64, in_float64
from eqsat._core.ir.numerics import largest_terms, tolerance
from eqsat._core.support.errors import EqsatError
from eqsat._inspection.pairing import halves
from eqsat._onnx.foreign.traits import draws_random_numbers

# A plain difference is so many times the tolerance, and the rounding errors that were seen.
MARGIN = 10
LEAST_SHARE = 1e-4  # Of the output's scale. The rounding errors of float64 itself are not seen.


def in_types(a: Graph, b: Graph) -> str | None:
    for kind, names, ours, theirs in (
        ("input", a.input_names, a.inputs, b.inputs),
        ("output", a.output_names, a.outputs, b.outputs),
    ):
        if len(ours) != len(theirs):
            return f"The number of {kind}s is {len(ours)} and {len(theirs)}."
        for name, x, y in zip(names, ours, theirs, strict=True):
            if x.type != y.type:
                return f"The {kind} {name!r} is {x.type} in the first, and {y.type} in the second."
    return None


def in_values(graph: Graph, inputs: Sequence[Array]) -> str | None:
    """Of a joined graph. An element must differ both in float64 and in the graph's own types."""
    named = zip(graph.output_names, halves(graph), strict=False)
    pairs = [(name, pair) for name, pair in named if pair[0] is not pair[1] and _repeats(pair)]
    compared = Graph(graph.inputs, tuple(y for _, pair in pairs for y in pair), ())
    try:
        wide = evaluate_float64(compared, inputs)
        for i, (name, pair) in enumerate(pairs):
            if at := _plain_difference(Graph(graph.inputs, pair, ()), inputs, wide[2 * i :][:2]):
                return f"On random inputs, the output {name!r} {at}."
    except EqsatError:  # Such as an index out of range: these inputs are not valid.
        pass
    return None


def _repeats(outputs: Sequence[Node]) -> bool:
    return not any(draws_random_numbers(node.op) for node in upstream(outputs))


@np.errstate(all="ignore")
def _plain_difference(pair: Graph, inputs: Sequence[Array], wide: Sequence[Array]) -> str | None:
    share = max(map(tolerance, pair.outputs))
    share = share and max(MARGIN * share, LEAST_SHARE)
    allowed = share and share * _largest(*wide)
    if not _apart(wide, allowed).any():
        return None
    own = [in_float64(y) for y in evaluate(pair, inputs)]
    if share:
        terms = _largest(*(largest_terms(pair, y, inputs) for y in pair.outputs))
        rounding = _largest(own[0] - wide[0], own[1] - wide[1])
        allowed = max(allowed, share * terms, MARGIN * rounding)
    if not (places := _apart(wide, allowed) & _apart(own, allowed)).any():
        return None
    at = tuple(map(int, np.unravel_index(places.argmax(), places.shape)))
    first, second = (f"{y[at]:.9g}" if y.dtype.kind == "f" else str(y[at]) for y in own)
    count = f"{places.sum():,} of {places.size:,} values"
    where = f"differs in {count}: at {list(at)} it " if at else ""
    return f"{where}is {first} and {second}"


def _apart(pair: Sequence[Array], allowed: float) -> Array:
    x, y = pair
    unequal = (x != y) & ((x == x) | (y == y))
    return np.asarray(unequal & ~(np.abs(x - y) <= allowed) if allowed else unequal)


def _largest(*arrays: Array) -> float:
    return max(float(np.where(np.isfinite(x), np.abs(x), 0).max(initial=0)) for x in arrays)
