"""The names of a graph as plain values. A node is its place in `Graph.nodes`."""

from dataclasses import replace
from typing import Any

from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.names import Names, Origin


def encoded_names(graph: Graph) -> dict[str, Any]:
    names, nodes = graph.names, list(enumerate(graph.nodes))
    made: dict[Origin, list[int]] = {}
    for place, node in nodes:
        if node in names.origins:
            made.setdefault(names.origins[node], []).append(place)
    return {
        "origins": [origin._asdict() | {"nodes": places} for origin, places in made.items()],
        "tensors": [[place, *names.tensors[x]] for place, x in nodes if x in names.tensors],
        "folded": dict(names.folded),
    }


def with_names(graph: Graph, content: dict[str, Any]) -> Graph:
    """Keys that a later release adds are passed over."""
    nodes, origins = graph.nodes, dict[Node, Origin]()
    for row in content["origins"]:
        origin = Origin(str(row["name"]), str(row["op"]), str(row["file"]), int(row["line"]))
        origins |= {nodes[place]: origin for place in row["nodes"]}
    tensors = {nodes[place]: tuple(map(str, names)) for place, *names in content["tensors"]}
    folded = {name: tuple(map(str, weights)) for name, weights in content.get("folded", {}).items()}
    return replace(graph, names=Names(origins, tensors, folded))
