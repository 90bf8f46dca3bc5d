"""The shape of a model as a program: its subgraphs, its order, and its limits."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from eqsat._core.support.dag import postorder
from eqsat._core.support.errors import EqsatError

STANDARD_DOMAINS = ("", "ai.onnx")
MAX_NODES = 500_000  # With subgraphs, and with every call of a function inlined.
MAX_NESTING = 24  # Protobuf itself stops at about 30.
MAX_RANK = 32  # NumPy has 64 axes, and a Tile doubles them.


def label(node: onnx.NodeProto) -> str:
    return f"{op_name(node)} node {node.name or next(iter(node.output), '')!r}"


def op_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def graphs_in(
    root: onnx.GraphProto | onnx.FunctionProto,
) -> Iterator[tuple[int, onnx.GraphProto]]:
    """The graph and all those within it, each with its depth."""
    pending = [(0, root)]
    while pending:
        depth, graph = pending.pop()
        if depth > MAX_NESTING:
            raise EqsatError(
                f"subgraphs are nested more than {MAX_NESTING} deep, which is the limit"
            )
        yield depth, graph  # type: ignore[misc]
        pending += [(depth + 1, inner) for node in graph.node for inner in subgraphs(node)]


def defined_in(graph: onnx.GraphProto) -> set[str]:
    return {*_given(graph), *(name for node in graph.node for name in node.output)}


def _given(graph: onnx.GraphProto) -> list[str]:
    tensors = (*graph.initializer, *(x.values for x in graph.sparse_initializer))
    return [x.name for x in graph.input] + [tensor.name for tensor in tensors]


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs capture."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = defined_in(graph)
        inner = [*(name for x in graph.node for name in reads(x)), *(x.name for x in graph.output)]
        names += [name for name in inner if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def redirect(node: onnx.NodeProto, new: Mapping[str, str]) -> None:
    """Changes the names that `reads` gives."""
    node.input[:] = [new.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        own = defined_in(graph)
        outer = {old: name for old, name in new.items() if old not in own}
        for inner in graph.node:
            redirect(inner, outer)
        for value in graph.output:
            value.name = outer.get(value.name, value.name)


def unshadow(root: onnx.GraphProto) -> None:
    """Renames what a subgraph defines under a name of the whole graph, which may then move."""
    outer, *inner = (graph for _, graph in graphs_in(root))
    taken, shadowed = set[str]().union(*map(defined_in, (outer, *inner))), defined_in(outer) - {""}
    fresh = (name for i in itertools.count() if (name := f"inner_{i}") not in taken)
    for graph in inner:
        if new := dict(zip(sorted(defined_in(graph) & shadowed), fresh, strict=False)):
            rename(graph, new)


def rename(graph: onnx.GraphProto, new: Mapping[str, str]) -> None:
    """Changes the names of values that it defines."""
    for node in graph.node:
        redirect(node, new)
        node.output[:] = [new.get(name, name) for name in node.output]
    values: Any = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for value in values:
        value.name = new.get(value.name, value.name)


def rounds_up(node: onnx.NodeProto) -> bool:
    """For such a pool, ONNX's inference before opset 22 counts a window that no runtime makes."""
    return any(a.name == "ceil_mode" and a.i for a in node.attribute)


def in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, operands first."""
    nodes, maker = list(graph.node), dict.fromkeys(_given(graph), -1)
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in maker:
                raise EqsatError(f"the tensor {name!r} is defined twice")
            maker[name] = number
    needs = [[name for name in reads(node) if maker.get(name, -1) >= 0] for node in nodes]

    def makers(number: int) -> list[int]:
        return [maker[name] for name in needs[number]]

    roots = (maker[x.name] for x in graph.output if maker.get(x.name, -1) >= 0)
    order = postorder(sorted(postorder(roots, makers)), makers)
    place = {number: i for i, number in enumerate(order)}
    for number in order:
        for name in needs[number]:
            if place[maker[name]] >= place[number]:
                raise EqsatError(f"the graph has a cycle: the tensor {name!r} depends on itself")
    return [nodes[number] for number in order]


def require_within_limits(model: onnx.ModelProto) -> None:
    """Counts what inlining would make, without making it."""
    bodies = {(f.domain, f.name, f.overload): f for f in model.functions}

    def calls(body: onnx.GraphProto | onnx.FunctionProto) -> list[tuple[str, str, str]]:
        return [
            (n.domain, n.op_type, n.overload) for _, graph in graphs_in(body) for n in graph.node
        ]

    sizes: dict[tuple[str, str, str], int] = {}
    for key in postorder(bodies, lambda key: [x for x in calls(bodies[key]) if x in bodies]):
        if any(x in bodies and x not in sizes for x in calls(bodies[key])):
            raise EqsatError(f"the function {key[1]!r} calls itself")
        sizes[key] = sum(sizes.get(x, 1) for x in calls(bodies[key]))
    if (count := sum(sizes.get(x, 1) for x in calls(model.graph))) > MAX_NODES:
        raise EqsatError(f"the model has {count:,} nodes, and the limit is {MAX_NODES:,}; split it")
