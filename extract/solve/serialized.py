"""E-graphs in the egraph-serialize format, as extraction problems and back."""

import gzip
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eqsat._core.support.errors import EqsatError
from eqsat.extract.solve.greedy import greedy
from eqsat.extract.solve.problem import Option, Problem


class Serialized(NamedTuple):
    problem: Problem
    nodes: list[str]  # The id of each option,
    classes: list[str]  # and of each value.


def read_egraph(path: Path) -> Serialized:
    try:
        data = path.read_bytes()
        return _problem(json.loads(gzip.decompress(data) if path.suffix == ".gz" else data))
    except OSError as error:
        raise EqsatError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, RecursionError, zlib.error) as error:
        raise EqsatError(f"{path} is truncated or is not JSON: {error}") from None
    except EqsatError as error:
        raise EqsatError(f"in {path}: {error}") from None


def _problem(data: Any) -> Serialized:
    nodes, roots = _field(data, "nodes", dict, "it"), _field(data, "root_eclasses", list, "it")
    owners = {
        name: _field(node, "eclass", str, f"the node {name!r}") for name, node in nodes.items()
    }
    number = {eclass: i for i, eclass in enumerate(dict.fromkeys(owners.values()))}
    options: dict[str, Option] = {}
    for name, node in nodes.items():
        cost = node.get("cost", 1.0)
        children = _field({"children": []} | node, "children", list, f"the node {name!r}")
        if type(cost) not in (int, float) or not 0 <= cost <= 1e300:
            raise EqsatError(f"the node {name!r} needs a finite cost of 0 or more, got {cost!r}")
        for child in children:
            if not isinstance(child, str) or child not in owners:
                raise EqsatError(f"the node {name!r} has the child {child!r}, which is no node")
        if not node.get("subsumed"):
            inputs = dict.fromkeys(number[owners[child]] for child in children)
            options[name] = Option(float(cost), (number[owners[name]],), tuple(inputs))
    if not roots:
        raise EqsatError("root_eclasses is empty, so there is nothing to extract")
    possible = greedy(Problem(list(options.values()), ())).keys()
    for root in roots:
        if not isinstance(root, str) or root not in number:
            raise EqsatError(f"the root {root!r} is no class")
        if number[root] not in possible:
            raise EqsatError(f"the root {root!r} has no acyclic choice: every way to it is a cycle")
    usable = {
        name: option
        for name, option in options.items()
        if possible >= set(option.inputs) and option.outputs[0] not in option.inputs
    }
    problem = Problem(list(usable.values()), [number[root] for root in roots])
    return Serialized(problem, list(usable), list(number))


def _field(owner: Any, key: str, kind: type, subject: str) -> Any:
    if not isinstance(owner, dict) or not isinstance(owner.get(key), kind):
        wanted = {"dict": "an object", "list": "a list", "str": "a string"}[kind.__name__]
        raise EqsatError(f"{subject} needs {key!r}, which is {wanted}")
    return owner[key]


def as_egraph(problems: Sequence[tuple[Problem, Sequence[str]]]) -> dict[str, Any]:
    """Each problem comes with a label for each option.

    A node has one class, so an option with several outputs gets a class of its own, which a free
    node in each of theirs picks from.
    """
    nodes: dict[str, Any] = {}
    roots = []
    for i, (problem, labels) in enumerate(problems):
        for n, (option, label) in enumerate(zip(problem.options, labels, strict=True)):
            children = [f"{i}.{x}.{problem.producers[x][0]}" for x in option.inputs]
            node = {"op": label, "children": children, "cost": option.cost}
            if len(option.outputs) > 1:
                nodes[f"{i}.step{n}"] = node | {"eclass": f"{i}.step{n}"}
                node = {"op": "output", "children": [f"{i}.step{n}"], "cost": 0.0}
            nodes |= {f"{i}.{y}.{n}": node | {"eclass": f"{i}.{y}"} for y in option.outputs}
        roots += [f"{i}.{root}.{problem.producers[root][0]}" for root in problem.roots]
    nodes["outputs"] = {"op": "outputs", "children": roots, "cost": 0.0, "eclass": "outputs"}
    return {"nodes": nodes, "root_eclasses": ["outputs"]}
