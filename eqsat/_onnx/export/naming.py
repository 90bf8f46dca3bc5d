"""Names what is written for the nodes and values that it stands for, since tools select by name."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

import onnx


def name_nodes(
    nodes: Sequence[onnx.NodeProto],
    original: onnx.GraphProto,
    stands_for: Mapping[str, Sequence[str]],
    prefix: str,
) -> None:
    """`stands_for` gives, for a written value, the original values that equal it.

    A node takes the name of one of its own op type that made its value. Failing that, of one that
    is gone and lay just before its value or just after its operands, so a convolution that has
    absorbed a batch norm keeps its name. The rest take their values' makers' names, or new ones
    that begin with the name of a node which they lead to.
    """
    if not any(node.name for node in original.node):
        return
    taken, neighbours = set[str](), _Neighbours(original, itertools.chain(*stands_for.values()))

    def values(names: Iterable[str]) -> list[str]:
        return [old for name in names for old in stands_for.get(name, ())]

    for node in nodes:  # Runtimes want no name twice.
        if node.name in taken:
            node.ClearField("name")
        taken.add(node.name)
    searches: list[tuple[Callable[[onnx.NodeProto], Iterable[onnx.NodeProto]], bool]] = [
        (lambda node: neighbours.makers(values(node.output)), True),
        (lambda node: neighbours.before(values(node.output)), True),
        (lambda node: neighbours.after(values(node.input)), True),
        (lambda node: neighbours.makers(values(node.output)), False),
    ]
    for search, needs_same_op in searches:
        for node in (node for node in nodes if not node.name):
            alike = (x for x in search(node) if x.op_type == node.op_type or not needs_same_op)
            if name := next((x.name for x in alike if x.name and x.name not in taken), None):
                taken.add(name)
                node.name = name
    taken.update(node.name for node in original.node)
    numbers, leads_to = itertools.count(), dict[str, str]()
    for node in reversed(nodes):
        stem = node.name or next((leads_to[y] for y in node.output if y in leads_to), "")
        leads_to |= dict.fromkeys(node.input, stem)
        fresh = (f"{stem}{'_' * bool(stem)}{prefix}node_{i}" for i in numbers)
        node.name = node.name or next(name for name in fresh if name not in taken)


def telling_names(
    nodes: Sequence[onnx.NodeProto],
    users: Mapping[str, str],
    weights: Mapping[str, str],
    taken: Container[str],
) -> dict[str, str]:
    """For values that the original does not have, such as `conv.weight_eqsat_7` for `eqsat_7`.

    `users` has the user's name for each written value that has one. A constant in `weights` is
    named for the weight that it is made from, and any other value for one that it leads to.
    """
    stems: dict[str, str] = {}
    for node in reversed(nodes):
        if stem := next(filter(None, (users.get(y) or stems.get(y) for y in node.output)), None):
            stems |= {x: stem for x in (*node.input, *node.output) if x and x not in users}
    new = {name: f"{weights.get(name, stem)}_{name}" for name, stem in stems.items()}
    return {old: name for old, name in new.items() if name not in taken}


class _Neighbours:
    """Walks the original graph, through the values that are no longer written."""

    REACH = 16  # In nodes.

    def __init__(self, graph: onnx.GraphProto, written: Iterable[str]) -> None:
        self._written = set(written)
        self._maker = {name: node for node in graph.node for name in node.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)

    def makers(self, values: Iterable[str]) -> list[onnx.NodeProto]:
        return [self._maker[name] for name in values if name in self._maker]

    def before(self, values: Iterable[str]) -> Iterator[onnx.NodeProto]:
        pending = deque(self.makers(values))
        for _ in range(self.REACH):
            if pending:
                yield (node := pending.popleft())
                pending += self.makers(x for x in node.input if x not in self._written)

    def after(self, values: Iterable[str]) -> Iterator[onnx.NodeProto]:
        pending = deque(node for name in values for node in self._readers[name][: self.REACH])
        for _ in range(self.REACH):
            if pending:
                yield (node := pending.popleft())
                gone = (name for name in node.output if name not in self._written)
                pending += (x for name in gone for x in self._readers[name][: self.REACH])
