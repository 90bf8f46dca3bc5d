"""What searching all the rules together buys: kernels, megabytes and predicted microseconds.

python benchmarks/joint_search.py graphs/suite/full/* > joint_search.csv
"""

import csv
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from eqsat._core.egraph.saturation import Budget, saturate
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.plan.kernel import Buffer, Shaped
from eqsat._core.plan.plan import Plan
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile
from eqsat.extract._targets import pricer_for
from eqsat.extract.fusion.unfused import Operand, lower
from eqsat.extract.gpu.target import FACTORS
from eqsat.extract.solve.problem import Option, Problem
from eqsat.extract.solve.selection import select
from eqsat.rules._catalog import RULES, groups_of

GROUPS = groups_of(RULES)
MODEL = pricer_for(profile("h100"))


def alone_us(node: Node) -> float:
    """An op as a kernel of its own, which is all that a pass ahead of fusion can know."""
    if not node.operands or isinstance(node.op, ops.Reshape | ops.Broadcast):
        return 1e-3
    result, *operands = (
        Shaped(Buffer(number, x.dtype, x.type.size), x.shape)
        for number, x in enumerate([node, *node.operands])
    )
    return MODEL.price(lower(node.op, list(map(Operand.stored, operands)), result)).predicted_us


def cheapest_graph(graph: Graph, egraph: Snapshot) -> Graph:
    """A graph, and not a plan: one e-node for each tensor, each op priced alone."""
    earliest: dict[int, Node] = {}
    enodes, start = [], {}
    options: list[Option] = []
    for number, result in egraph.types.items():
        first = egraph.earliest(number)
        operands = tuple(earliest[child] for child in first.children)
        earliest[number] = Node(first.attributes[0], operands, result)
    for number, result in egraph.types.items():
        first = egraph.earliest(number)
        for enode in egraph.classes[number]:
            if enode.head != "Store" and number not in enode.children:
                if enode is first:
                    start[number] = len(options)
                node = Node(enode.attributes[0], tuple(earliest[c] for c in enode.children), result)
                enodes.append(enode)
                options.append(Option(alone_us(node), (number,), enode.children))

    problem = Problem(options, [egraph.class_of[node] for node in graph.outputs], start)
    choice = select(problem, 60)
    nodes = {egraph.class_of[node]: node for node in graph.inputs}
    for number in problem.needed(choice):
        enode = enodes[choice[number]]
        operands = tuple(nodes[child] for child in enode.children)
        nodes.setdefault(number, Node(enode.attributes[0], operands, egraph.types[number]))
    return Graph(graph.inputs, tuple(nodes[root] for root in problem.roots), graph.output_names)


def in_sequence(graph: Graph) -> Plan:
    """Each group is a pass. The view rules tidy up within each, as a canonicaliser would."""
    for group in GROUPS[:-1]:
        rules = [rule for rule in RULES if rule.group in (group, "views")]
        graph = cheapest_graph(graph, saturate(graph, rules, FACTORS, Budget()).egraph)
    return optimize(graph, Settings(profile("h100"), disable=GROUPS[1:-1])).after


def searches(graph: Graph) -> Iterator[tuple[str, Plan]]:
    yield "all rules", optimize(graph, Settings(profile("h100"))).after
    yield "groups in sequence", in_sequence(graph)
    for group in GROUPS:
        yield f"without {group}", optimize(graph, Settings(profile("h100"), disable=[group])).after


def main() -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["graph", "search", "kernels", "megabytes", "predicted_us"])
    found: dict[str, list[Plan]] = {}
    for path in map(Path, sys.argv[1:]):
        for search, plan in searches(import_model(read_model(path))):
            found.setdefault(search, []).append(plan)
            figures = (
                len(plan.launches),
                f"{plan.bytes_moved / 1e6:.2f}",
                f"{plan.predicted_us:.2f}",
            )
            table.writerow([path.stem, search, *figures])
    for search, plans in found.items():
        pairs = zip(plans, found["all rules"], strict=True)
        ratios = [plan.predicted_us / joint.predicted_us for plan, joint in pairs]
        print(
            f"{search:20} {sum(len(plan.launches) for plan in plans):4} kernels",
            f"{sum(plan.bytes_moved for plan in plans) / 1e9:7.1f} GB",
            f"time x{statistics.geometric_mean(ratios):.2f}, at worst x{max(ratios):.1f},",
            f"{sum(r > 1.05 for r in ratios)} slower, {sum(r < 0.95 for r in ratios)} faster",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
