"""Graphs that differ only in their constants share one plan.

A function is traced with its scalar arguments as they are, so it may branch on them. Once two
traces differ only in some constants, those become inputs, and no further value needs a search.
"""

from collections.abc import Callable, Mapping

from eqsat._core.encoding import fingerprint
from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import Array, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.support.bounded import BoundedDict
from eqsat._variant import Variant

MAX_FAMILIES = 256  # The plan of an older one is read from the cache on disk.


class Families:
    def __init__(self, plan: Callable[[Graph], Variant]) -> None:
        self._plan = plan
        # For each outline of a graph, the constants that have never changed, by their place.
        self._known = BoundedDict[str, tuple[dict[int, Array], Variant]](MAX_FAMILIES)

    def variant(self, graph: Graph) -> tuple[Variant, list[Array]]:
        """With the constants that it takes after the graph's own inputs."""
        values = {
            i: x.op.value.array if isinstance(x.op, ops.Fill) else x.op.value
            for i, x in enumerate(graph.nodes)
            if isinstance(x.op, ops.Fill | ops.Constant)
        }
        outline = fingerprint(_lifted(graph, values), [])
        before, variant = self._known.get(outline, (values, None))
        fixed = {i: x for i, x in before.items() if values[i].tobytes() == x.tobytes()}
        varying = {i: x for i, x in values.items() if i not in fixed}
        if variant is None or len(fixed) < len(before):
            variant = self._plan(_lifted(graph, varying))
            self._known[outline] = fixed, variant
        elif variant.signature.has_positions:  # Their errors name an argument and a line.
            variant = variant.with_names_of(_lifted(graph, varying))
            self._known[outline] = fixed, variant
        return variant, list(varying.values())


def _lifted(graph: Graph, constants: Mapping[int, Array]) -> Graph:
    new: dict[Node, Node] = {}
    inputs = []
    for i, node in enumerate(graph.nodes):
        if i in constants:
            own = TensorType(node.dtype, constants[i].shape)
            inputs.append(
                builder.node(ops.Input(f"constant {i}", own, ops.holds_mask(constants[i])))
            )
            new[node] = builder.broadcast(inputs[-1], node.shape)
        else:
            new[node] = Node(node.op, tuple(new[x] for x in node.operands), node.type)
    given, outputs = (tuple(new[x] for x in nodes) for nodes in (graph.inputs, graph.outputs))
    names = graph.names.of_copies({copy: node for node, copy in new.items()})
    return Graph((*given, *inputs), outputs, graph.output_names, names)
