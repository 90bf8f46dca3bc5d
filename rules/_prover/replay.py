"""Turns a path on which a claim may be false into a graph and inputs, and runs the rule on them."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from eqsat._core.egraph.database import new_database
from eqsat._core.egraph.engine import EgglogGraph
from eqsat._core.egraph.rule import Mark, Rule
from eqsat._core.index import access
from eqsat._core.index.expressions import variable
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, Number, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.support.dag import postorder
from eqsat._core.support.errors import RuleError, ShapeError
from eqsat.rules._prover.algebra import APART
from eqsat.rules._prover.arrays import AnyArray, AnyShape
from eqsat.rules._prover.bits import WITNESS
from eqsat.rules._prover.elements import Scalar, Symbolic
from eqsat.rules._prover.integers import Int, terms_of
from eqsat.rules._prover.matching import Match
from eqsat.rules._prover.paths import OneOf, current, names_in, options_of
from eqsat.rules._prover.stand_ins import AnyAccess, AnyFloat, AnyNumber, AnyRange
from eqsat.rules._prover.values import AnyFunction
from eqsat.rules._verifier.factors import SMALL_FACTORS
from eqsat.rules._verifier.judging import Counterexample, beyond_rounding, disagreement
from eqsat.rules._verifier.values import inputs_for

MAX_ELEMENTS = 1 << 22
_CAPS = (3, 64, None)  # On all unknowns, so that the smallest example comes first.


@dataclasses.dataclass(frozen=True)
class Suspect:
    graph: Graph
    extras: list[tuple[str, list[Any], Node]]
    elements: dict[str, Array]  # For some inputs, a value to fill them with.


def suspect_on_path(match: Match) -> Suspect | None:
    path = current()
    names = sorted(names_in(" ".join(path.facts)))
    apart = [x for x in [path.notes.get(APART)] if isinstance(x, str)]
    long = [f"(>= {x} 2)" for x in names if path.least.get(x) and x not in path.solved]
    for cap, wishes in itertools.product(_CAPS, (apart + long, apart, [])):
        capped = [f"(<= (- {cap}) {name} {cap})" for name in names if cap]
        if (values := path.solver.example([*path.facts, *capped, *wishes])) is not None:
            try:
                return _Concrete(values).suspect(match)
            except ShapeError:
                return None
    return None


def replayed(rule: Rule, suspect: Suspect) -> Counterexample | None:
    """The rule runs in egglog, as in the optimizer, and the interpreter judges what it made."""
    graph = suspect.graph
    if max(node.type.size for node in graph.nodes) > MAX_ELEMENTS:
        return None
    with new_database() as database:
        egraph = EgglogGraph(graph, [rule], SMALL_FACTORS, database)
        for head, attributes, x in suspect.extras:
            egraph.tables.add(head, [_plainest(a, x.type) for a in attributes], x)
        try:
            egraph.step(rule.stage)
        except RuleError as error:
            return Counterexample(f"it {error.fault}", str(graph), {})
        snapshot = egraph.tables.snapshot()
    for arrays in _inputs(suspect, rule.mark):
        if rule.mark is Mark.EXACT:
            failure = disagreement(snapshot, graph, arrays, exact=True)
        else:
            failure = beyond_rounding(snapshot, graph, arrays, rule.mark)
        if failure:
            return failure
    return None


def _plainest(x: Any, of: TensorType) -> Any:
    """An unknown access becomes the plainest that has its variables."""
    if type(x) is not AnyAccess:
        return x
    if len(x.domain) == 2:
        return access.in_rows(of.shape, [len(of.shape) - 1])
    return variable(next(iter(x.domain), "r"), of.size)


def _inputs(suspect: Suspect, mark: Mark) -> Iterator[list[Array]]:
    drawn = list(inputs_for(suspect.graph, mark, 0))
    if suspect.elements and mark is not Mark.FINITE:
        named = zip(suspect.graph.input_names, drawn[0], strict=True)
        yield [np.full(x.shape, suspect.elements.get(name, x), x.dtype) for name, x in named]
    yield from drawn


class _Concrete:
    """Gives each unknown its value, and each open choice its likeliest option."""

    def __init__(self, values: dict[str, Fraction]) -> None:
        self._values = values

    def suspect(self, match: Match) -> Suspect:
        roots = [x.operands[0] if isinstance(x, Scalar) else x for x in match.roots]
        nodes: dict[Symbolic, Node] = {}
        for x in postorder(roots, lambda x: x.operands):
            operands = tuple(nodes[operand] for operand in x.operands)
            op = ops.Input(x.op, self._of(x.type)) if isinstance(x.op, str) else self._of(x.op)
            nodes[x] = Node(op, operands, op.infer(*(operand.type for operand in operands)))
        inputs = tuple(node for node in nodes.values() if isinstance(node.op, ops.Input))
        extras = [
            (head, list(map(self._of, attributes)), nodes[x])
            for head, attributes, x in match.extras
        ]
        graph = Graph(inputs, tuple(nodes[x] for x in roots), ("y",) * len(roots))
        return Suspect(graph, extras, current().notes.get(WITNESS, {}))

    def _of(self, x: Any) -> Any:
        kind = type(x)
        if kind is Int:
            terms = terms_of(x).items()
            return sum(k * math.prod(int(self._values.get(a, 0)) for a in m) for m, k in terms)
        if kind is OneOf:
            return DType.F32 if DType.F32 in (options := options_of(x)) else options[0]
        if kind is AnyRange:
            start, count, step = self._of((x.start, x.count, x.step))
            return range(start, start + count * step, step)
        if kind is AnyNumber:
            return Number.of(-3 if x.settled is x else self._of(x.settled), self._of(x.element))
        if kind is AnyFloat:
            return float(self._values.get(x.term, 1))
        if kind is AnyFunction:
            named = {(1, False): "exp", (1, True): "isnan", (2, False): "sub", (2, True): "less"}
            return ops.Map(named[x.arity, x.is_predicate])
        if kind is AnyShape:
            return self._of(x.so_far)
        if kind in (ops.Rowwise, ops.Convolution, ops.Sizes, AnyArray):
            raise ShapeError("it stands for no op in particular")
        if isinstance(x, tuple):
            return getattr(kind, "_make", tuple)(map(self._of, x))
        if kind is TensorType or isinstance(x, ops.Op):
            return kind(*(self._of(getattr(x, field.name)) for field in dataclasses.fields(x)))
        return x
