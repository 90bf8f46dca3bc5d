"""An e-graph's tables in egglog: loading a graph into them, and reading them back.

No text from the user's graph reaches egglog. Every attribute, names included, is an integer there.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from eqsat._core.egraph import analysis
from eqsat._core.egraph.database import Database
from eqsat._core.egraph.snapshot import ENode, Row, Snapshot, number_classes
from eqsat._core.egraph.terms import head_of
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import TensorType
from eqsat._core.ir.graph import Graph, Node

_TENSOR_HEADS = {head_of(op, arity): arity for op in ops.OPS for arity in op.ARITIES}
_WITHOUT_HEREDITY = ("Opaque", "Foreign", "Rowwise", "Composite")
_COMPOSITE_HEADS = frozenset(head_of(ops.Composite, arity) for arity in ops.Composite.ARITIES)
_CONSTRUCTORS = {
    **{head: ("i64" + " Tensor" * arity, "Tensor") for head, arity in _TENSOR_HEADS.items()},
    "Store": ("i64 i64 i64 Scalar", "Tensor"),
    "Load": ("i64 Tensor", "Scalar"),
    "Lookup": ("i64 Tensor Scalar", "Scalar"),
    "Immediate": ("i64", "Scalar"),
    "Position": ("i64", "Scalar"),
    "Select": ("i64 Scalar Scalar", "Scalar"),
    "RowReduce": ("i64 i64 Scalar", "Scalar"),
    "RowScan": ("i64 i64 Scalar", "Scalar"),
    "GroupReduce": ("i64 i64 i64 Scalar", "Scalar"),
    **{f"Apply{arity}": ("i64" + " Scalar" * arity, "Scalar") for arity in ops.Map.ARITIES},
}


def _constructor(head: str) -> str:
    arguments, sort = _CONSTRUCTORS[head]
    return f"(constructor {head} ({arguments}) {sort})"


class _Interner:
    """Numbers each distinct attribute."""

    def __init__(self) -> None:
        self.attributes: list[Any] = []
        self._ids: dict[Hashable, int] = {}

    def __call__(self, attribute: Hashable) -> int:
        # Python takes 1 for equal to True, and a named tuple to a plain one. Rules must not.
        key = type(attribute), attribute
        if key not in self._ids:
            self._ids[key] = len(self.attributes)
            self.attributes.append(attribute)
        return self._ids[key]


class Tables:
    def __init__(self, graph: Graph, database: Database) -> None:
        self.intern, self._database = _Interner(), database
        self._properties: set[str] = set()  # The relations that are declared.
        self._undeclared = set(_COMPOSITE_HEADS)  # Only a user's rules need these tables.
        self._inheriting: set[tuple[str, str]] = set()  # Which heads pass which of those on.
        self._facts = list(analysis.facts(graph))
        self._given_properties = {fact.relation for fact in self._facts}
        self._declare()
        self._numbers = self._load(graph)
        self.recount()

    @property
    def size(self) -> int:
        """The number of e-nodes."""
        return sum(self._sizes.get(head, 0) for head in _CONSTRUCTORS)

    @property
    def tensors(self) -> int:
        """The number of tensor classes."""
        return self._sizes.get("type", 0)

    @property
    def present(self) -> set[str]:
        """The tables that have rows, or would if they were declared."""
        return {*self._sizes, *self._given_properties, *analysis.HEREDITARY}

    def rows(self, table: str) -> int:
        return self._sizes.get(table, 0)

    def recount(self) -> None:
        self._sizes = self._database.sizes()

    def add(self, head: str, attributes: Sequence[Hashable], node: Node) -> None:
        """Adds a load of one of the graph's tensors, or a property of it."""
        if head not in _CONSTRUCTORS:
            self.declare_property(head, len(attributes))
        ids = " ".join(str(self.intern(attribute)) for attribute in attributes)
        self._database.run(f"({head} {ids} (Node {self._numbers[node]}))")
        self.recount()

    def snapshot(self) -> Snapshot:
        tables = self._database.tables([*_CONSTRUCTORS, "Node", "type", analysis.IN_ROWS])
        rows = [
            Row(head, row[:split], row[split:-1], row[-1], is_scalar)
            for head, (signature, sort) in _CONSTRUCTORS.items()
            for split, is_scalar in [(signature.count("i64"), sort == "Scalar")]
            for row in tables[head]
        ]
        number = number_classes(rows)
        classes: list[list[ENode]] = [[] for _ in number]
        for head, ids, children, owner in sorted(
            (row.head, row.ids, tuple(number[c] for c in row.children), number[row.owner])
            for row in rows
        ):
            classes[owner].append(
                ENode(head, tuple(self.intern.attributes[i] for i in ids), children)
            )
        loaded = {node: number[owner] for node, owner in tables["Node"]}
        types = {number[owner]: self.intern.attributes[i] for owner, i in tables["type"]}
        layouts = [
            ENode(analysis.IN_ROWS, (self.intern.attributes[layout],), (number[subject],))
            for layout, subject, _ in tables[analysis.IN_ROWS]
        ]
        class_of = {node: loaded[i] for node, i in self._numbers.items()}
        return Snapshot(classes, dict(sorted(types.items())), class_of, layouts)

    def _declare(self) -> None:
        self._database.run(
            "(sort Tensor)",
            "(sort Scalar)",
            *(_constructor(head) for head in _CONSTRUCTORS if head not in self._undeclared),
            "(constructor Node (i64) Tensor)",
            # With no way to merge two types, an unsound rule stops the run.
            "(function type (Tensor) i64 :no-merge)",
            *(f"(ruleset {name})" for name in ("load", "inherit")),
        )

    def _load(self, graph: Graph) -> dict[Node, int]:
        tables: dict[str, list[list[int]]] = defaultdict(list)
        types: list[TensorType] = []

        def add(op: ops.Op, operands: Sequence[int]) -> int:
            if len(operands) > max(op.ARITIES):
                # Concats nest to the right. Long ones are halved, so a kernel bisects them.
                cut = len(operands) // 2 if len(operands) > 9 else 1
                halves = (operands[:cut], operands[cut:])
                operands = [add(op, half) if len(half) > 1 else half[0] for half in halves]
            types.append(op.infer(*(types[i] for i in operands)))
            row = [len(types) - 1, self.intern(types[-1]), self.intern(op), *operands]
            tables[head_of(type(op), len(operands))].append(row)
            return row[0]

        numbers: dict[Node, int] = {}
        for node in graph.nodes:
            numbers[node] = add(node.op, [numbers[operand] for operand in node.operands])
        self.declare_composites(tables)
        for head, rows in tables.items():
            operands = [f"x{i}" for i in range(_TENSOR_HEADS[head])]
            made = f"({head} op {' '.join(f'(Node {x})' for x in operands)})"
            actions = f"(union (Node n) {made}) (set (type (Node n)) t)"
            self._load_rows(head, f" t op {' '.join(operands)}", actions, rows)
        self._database.run("(run load 1)")
        return numbers

    def declare_composites(self, heads: Iterable[str]) -> None:
        """Declares the tables of composite ops that are among `heads`."""
        for head in sorted(self._undeclared.intersection(heads)):
            self._undeclared.remove(head)
            self._database.run(_constructor(head))

    def declare_property(self, relation: str, attributes: int) -> None:
        """Declares the relation, with the rows that the graph itself gives."""
        if relation in self._properties:
            return
        self._properties.add(relation)
        self._database.run(f"(relation {relation} ({'i64 ' * attributes}Tensor))")
        rows = [
            [self._numbers[fact.node], *map(self.intern, fact.attributes)]
            for fact in self._facts
            if fact.relation == relation
        ]
        if rows:
            columns = "".join(f" a{i}" for i in range(attributes))
            self._load_rows(relation, columns, f"({relation}{columns} (Node n))", rows)
            self._database.run("(run load 1)")

    def _load_rows(self, head: str, columns: str, actions: str, rows: list[list[int]]) -> None:
        self._database.run(
            f"(relation Given{head} ({' i64' * len(rows[0])}))",
            f"(rule ((Given{head} n{columns})) ({actions}) :ruleset load)",
        )
        self._database.insert(f"Given{head}", rows)

    def inherit(self) -> None:
        """Passes the hereditary properties on to the ops that rules have made."""
        for head, arity in _TENSOR_HEADS.items():
            is_present = head in self._sizes and not head.startswith(_WITHOUT_HEREDITY)
            for name in self._properties.intersection(analysis.HEREDITARY) if is_present else ():
                is_passed_on = arity or (name == analysis.CONSTANT and head != "Input")
                if is_passed_on and (name, head) not in self._inheriting:
                    self._inheriting.add((name, head))
                    operands = [f"x{i}" for i in range(arity)]
                    known = " ".join(f"({name} {x})" for x in operands)
                    made = f"(= y ({head} op {' '.join(operands)}))"
                    self._database.run(f"(rule ({made} {known}) (({name} y)) :ruleset inherit)")
        self._database.run("(run-schedule (saturate inherit))")
