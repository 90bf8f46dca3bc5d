"""Finds two e-nodes of one class that disagree, and lays out the evidence."""

import functools
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

import ml_dtypes
import numpy as np

from eqsat._core.egraph.rule import Mark
from eqsat._core.egraph.snapshot import ENode, Snapshot
from eqsat._core.index.expressions import Index
from eqsat._core.index.sizes import substituted
from eqsat._core.ir import builder, interpreter, numerics
from eqsat._core.ir.definitions import in_primitives
from eqsat._core.ir.dtypes import Array, DType, convert
from eqsat._core.ir.graph import Graph, Node, upstream
from eqsat._core.ir.interpreter import in_float64
from eqsat._core.ir.ops import Elementwise, Fill, Map, Movement, Op, Reduce, Scan, Strided
from eqsat._core.ir.reductions import PROD
from eqsat._core.substitution import Substitution, dimensions_of
from eqsat._core.support.dag import postorder
from eqsat._core.support.errors import ShapeError
from eqsat.rules._verifier.meaning import Meaning, NotALayoutError, require_layout, same_bits
from eqsat.rules._verifier.open_sizes import Literally, telling_values

OWN_ERRORS = 4  # A rewrite may be this many times as far off as the original already is.
SENSITIVITY_TRIALS = 4
MAX_SIZED_ELEMENTS = 16_000


@dataclass(frozen=True)
class Counterexample:
    reason: str
    graph: str
    inputs: Mapping[str, Array]
    results: tuple[Array, ...] = ()  # Of the two sides, if both have one.

    @property
    def elements(self) -> int:
        return sum(x.size for x in self.inputs.values())

    @property
    def size(self) -> int:
        return len(self.graph.splitlines()) + self.elements

    @property
    def arrays(self) -> list[tuple[str, Array]]:
        """The inputs and the results by name, in types that NumPy can print."""
        named = [*self.inputs.items(), *zip(("left", "right"), self.results, strict=False)]
        return [(name, convert(x, DType.of(x).compute)) for name, x in named]

    @property
    def evidence(self) -> str:
        lines = self.graph.splitlines()
        for name, values in self.arrays:
            head = f"{name} = "
            lines += (head + np.array2string(values, separator=", ", prefix=head)).splitlines()
        return textwrap.indent("\n".join(lines), " " * 8)

    def __str__(self) -> str:
        return f"{self.reason}\n{self.evidence}"


def at_several_sizes(
    egraph: Snapshot,
    graph: Graph,
    seed: int,
    judge: Callable[[Snapshot, Graph], Counterexample | None],
) -> Counterexample | None:
    """Judges an e-graph with open dimensions, with one set of values after another for them."""
    attributes = [x for enodes in egraph.classes for enode in enodes for x in enode.attributes]
    extents = {x.type.size for x in graph.nodes}
    extents |= {math.prod(x.sizes.values()) for x in attributes if isinstance(x, Index)}
    for values in telling_values(dimensions_of([graph, attributes]), Random(seed)):
        if max(substituted(extent, values) for extent in extents) > MAX_SIZED_ELEMENTS:
            continue
        try:
            Substitution.of(values)(graph)
        except ShapeError:
            continue  # The graph itself refuses these sizes.
        sized = Literally(values)
        if failure := _misshapen(sized(egraph), sized(graph)) or judge(sized(egraph), sized(graph)):
            where = ", ".join(f"{each} = {value}" for each, value in values.items())
            shapes = ", ".join(f"{x.op}: {x.type}" for x in graph.nodes if not x.operands)
            return replace(failure, reason=f"{failure.reason} at {where}, for {shapes}")
    return None


def _misshapen(egraph: Snapshot, graph: Graph) -> Counterexample | None:
    """An op that was let in on open sizes must have its type at each value of them."""
    for number, result in egraph.types.items():
        for head, (op, *_), children in egraph.classes[number]:
            if head == "Store" or (isinstance(op, Strided) and 0 in op.shape):
                continue
            try:
                found = op.infer(*(egraph.types[child] for child in children))
            except ShapeError as error:
                return Counterexample(f"an op is ill-typed: {error}", str(graph), {})
            if found != result or min(result.shape, default=0) < 0:
                return Counterexample(f"{op} gives {found} for a {result}", str(graph), {})
    return None


def disagreement(
    egraph: Snapshot, graph: Graph, arrays: Sequence[Array], exact: bool
) -> Counterexample | None:
    """Evaluates every e-node. Unless `exact`, they may differ by the narrowest type's rounding."""
    inputs = dict(zip(graph.input_names, arrays, strict=True))
    share = max((numerics.TOLERANCES.get(x.dtype, 0.0) for x in egraph.types.values()), default=0)
    try:
        for prop in egraph.properties:
            require_layout(prop.attributes[0], egraph.types[prop.children[0]].size)
        meaning = Meaning(egraph, inputs, exact)
        for number, enodes in enumerate(egraph.classes):
            first, want = egraph.earliest(number), meaning.classes[number]
            for enode in (enode for enode in enodes if enode is not first):
                got, operands = meaning.of(enode), (*first.children, *enode.children)
                fed_by = [] if exact else [meaning.classes[child] for child in operands]
                if not _agree(want, got, 0 if exact else share, fed_by):
                    reason = "the bits differ" if exact else "the values differ"
                    return Counterexample(
                        reason, _listing(egraph, first, enode), inputs, (want, got)
                    )
    except (NotALayoutError, IndexError, ValueError) as error:
        return Counterexample(f"an access is wrong: {error}", str(graph), inputs)
    return None


@np.errstate(all="ignore")
def _agree(want: Array, got: Array, share: float, fed_by: Sequence[Array]) -> bool:
    if want.dtype != got.dtype:
        return False
    if not (share and DType.of(want).is_float):
        return bool(same_bits(want, got).all())
    floats = (x for x in (want, *fed_by) if DType.of(x).is_float)
    return bool((_same(want, got) | (abs(want - got) <= share * max(map(_largest, floats)))).all())


def beyond_rounding(
    egraph: Snapshot, graph: Graph, arrays: Sequence[Array], mark: Mark
) -> Counterexample | None:
    """Holds whatever now equals the graph's last output to the numerics of `mark`."""
    left = graph.outputs[-1]
    for right in (x for rival in _rivals(egraph, graph) for x in _in_either_order(rival)):
        stated = Graph(graph.inputs, (left, right), ("left", "right"))
        both = replace(stated, outputs=tuple(in_primitives(stated.outputs)))
        try:
            own, got = interpreter.evaluate(both, arrays)
        except ShapeError:
            continue  # The inputs hold a position outside a gather's axis.
        reason = _fault(both, arrays, in_float64(own), in_float64(got))
        if reason and not (mark is Mark.FINITE and _overflows(both, arrays)):
            inputs = dict(zip(graph.input_names, arrays, strict=True))
            return Counterexample(reason, str(stated), inputs, (own, got))
    return None


@np.errstate(all="ignore")
def _fault(both: Graph, arrays: Sequence[Array], own: Array, got: Array) -> str | None:
    left = both.outputs[0]
    if not left.dtype.is_float:
        return None if np.array_equal(own, got) else "the values differ"
    given = dict(zip(both.inputs, map(in_float64, arrays), strict=True))
    (want,) = interpreter.propagate([left], given, _reference_step)
    settled = _same(got, own) | _same(got, in_float64(convert(want, left.dtype)))
    if not np.isfinite(got - want)[~settled].all():
        return "a NaN or an infinity differs"
    terms = np.nan_to_num(numerics.largest_terms(both, left, arrays), posinf=0.0)
    scale: Array | float = _largest(want)
    own_error: Array | float = _largest(own - want)
    if all(isinstance(x.op, Elementwise | Movement) or not x.operands for x in upstream([left])):
        # No element has a share in another, so a large one excuses no error in a small one.
        scale, own_error = abs(want), np.fmax(abs(own - want), _sensitivity(left, both, arrays))
    rounding = numerics.tolerance(left) * np.maximum(scale, terms)
    # Each of the terms that go into an element may have underflowed.
    count = max(x.type.size for x in upstream([left])) // max(left.type.size, 1)
    allowed = np.fmax(rounding, OWN_ERRORS * own_error) + count * numerics.spacing(left.dtype)
    return (
        None
        if (settled | (abs(got - want) <= allowed)).all()
        else "the values differ beyond rounding"
    )


def _reference_step(node: Node, operands: list[Array]) -> Array:
    """A running sum in float64 drifts by more than that type's tolerance, so it gets more bits."""
    if isinstance(node.op, Scan) and node.op.kind.is_linear and node.dtype is DType.F64:
        return np.cumsum(operands[0], node.op.axis, np.longdouble).astype(np.float64)
    return interpreter.step_float64(node, operands)


def _sensitivity(y: Node, graph: Graph, arrays: Sequence[Array]) -> Array:
    """How far rounding may move each element of `y`, by trials in which every op is a bit off."""
    generator = np.random.default_rng(0)

    def disturbed(node: Node, operands: list[Array]) -> Array:
        value = interpreter.step_float64(node, operands)
        if not (node.dtype.is_float and isinstance(node.op, Elementwise)):
            return value
        unit = float(ml_dtypes.finfo(node.dtype.numpy).eps)
        return np.asarray(value * (1 + unit * generator.uniform(-1, 1, value.shape)))

    given = dict(zip(graph.inputs, map(in_float64, arrays), strict=True))
    (want,) = interpreter.propagate([y], given, interpreter.step_float64)
    trials = (interpreter.propagate([y], given, disturbed)[0] for _ in range(SENSITIVITY_TRIALS))
    return np.asarray(np.fmax.reduce([abs(trial - want) for trial in trials]))


def _rivals(egraph: Snapshot, graph: Graph) -> Iterator[Node]:
    terms = {egraph.class_of[node]: node for node in reversed(graph.nodes)}
    inputs = {node.op: node for node in graph.inputs}

    def term(number: int, enode: ENode) -> Node:
        op, operands = enode.attributes[0], tuple(terms[child] for child in enode.children)
        return inputs.get(op) or Node(op, operands, egraph.types[number])

    for number in egraph.types:
        if number not in terms:
            terms[number] = term(number, egraph.earliest(number))
    left = graph.outputs[-1]
    own = (left.op,), tuple(egraph.class_of[operand] for operand in left.operands)
    number = egraph.class_of[left]
    return (term(number, e) for e in egraph.classes[number] if (e.attributes, e.children) != own)


def _in_either_order(y: Node) -> list[Node]:
    """A kernel may multiply a row from either end, which decides whether it overflows."""

    def backwards(node: Node, operands: list[Node]) -> Node:
        if isinstance(node.op, Reduce) and node.op.kind is PROD and node.dtype.is_float:
            operands = [functools.reduce(builder.flip, node.op.axes, operands[0])]
        is_same = tuple(operands) == node.operands
        return node if is_same else Node(node.op, tuple(operands), node.type)

    return list(dict.fromkeys([y, *interpreter.propagate([y], {}, backwards)]))


def _overflows(both: Graph, arrays: Sequence[Array]) -> bool:
    """Whether the left side leaves the finite numbers, or the right only for want of range.

    An infinite number that is only compared with, as a test for infinities does, is no overflow.
    """
    left, right = (upstream([output]) for output in both.outputs)
    computing = (y for y in left if not (isinstance(y.op, Map) and y.op.function.is_predicate))
    used = {x for y in computing for x in y.operands}
    left = [x for x in left if x in used or not isinstance(x.op, Fill)]
    every = Graph(both.inputs, (*left, *right), ())
    narrow, wide = interpreter.evaluate(every, arrays), interpreter.evaluate_float64(every, arrays)
    return any(
        (~np.isfinite(in_float64(x)) & (np.isfinite(y) | (i < len(left)))).any()
        for i, (x, y) in enumerate(zip(narrow, wide, strict=True))
    )


def _same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _largest(x: Array) -> float:
    return float(np.abs(np.asarray(x)[np.isfinite(x)]).max(initial=0.0))


def _listing(egraph: Snapshot, left: ENode, right: ENode) -> str:
    """Two e-nodes, after the earliest derivation of all that they use."""
    used = postorder((*left.children, *right.children), lambda n: egraph.earliest(n).children)
    names = {number: f"%{i}" for i, number in enumerate(used)}

    def spelled(enode: ENode) -> str:
        head = f"{enode.head.lower()}<{', '.join(map(str, enode.attributes))}>"
        operands = ", ".join(names[child] for child in enode.children)
        is_op = isinstance(enode.attributes[0], Op)
        return (str(enode.attributes[0]) if is_op else head) + (operands and f"({operands})")

    lines = [
        f"{names[n]}: {egraph.types.get(n, 'scalar')} = {spelled(egraph.earliest(n))}" for n in used
    ]
    return "\n".join([*lines, f"left = {spelled(left)}", f"right = {spelled(right)}"])
