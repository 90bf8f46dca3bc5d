"""Groups the nodes that onnxruntime runs into calls, and puts those into the graph.

A call is one node, unless internal values tie several together. It then also takes any node of
ours that lies on a path between those.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat._core.ir import builder
from eqsat._core.ir.foreign import OnnxruntimeError, Session
from eqsat._core.ir.graph import Node
from eqsat._core.ir.names import Namer
from eqsat._core.support.dag import postorder, strongly_connected
from eqsat._core.support.errors import EqsatError
from eqsat._onnx.converting import naming
from eqsat._onnx.foreign import traits
from eqsat._onnx.foreign.models import submodel
from eqsat._onnx.foreign.values import Guess, internal, value_of
from eqsat._onnx.model import Model
from eqsat._onnx.ops.call import Origin, is_data
from eqsat._onnx.structure import op_name

MAX_DEFINITION_NODES = 4  # onnxruntime replaces a `Bernoulli` by so many nodes at most.


class _Group(NamedTuple):
    origins: list[Origin]
    results: dict[str, Node]  # The stand-ins for those that leave onnxruntime.

    @property
    def operands(self) -> Iterator[Node]:
        made = {name for origin in self.origins for name in origin.proto.output}
        for origin in self.origins:
            yield from (x for name, x in origin.operands.items() if name not in made)


class UncheckedError(Exception):
    """Only the shapes of these values are used, so no run would check that they are as guessed."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)


def with_calls(
    model: Model, origins: Sequence[Origin], outputs: Sequence[Node], namer: Namer
) -> list[Node]:
    """The outputs with no stand-in left. `origins` are all the model's nodes, in order."""
    group_of = {id(origin): group for group in _groups(origins) for origin in group.origins}

    def maker(x: Node) -> _Group | None:
        return group_of.get(id(value.maker)) if (value := value_of(x)) else None

    nodes = postorder(outputs, lambda x: group.operands if (group := maker(x)) else x.operands)
    for x in nodes:
        if (group := maker(x)) and (value := value_of(x)) and not internal(x):
            group.results[value.name] = x
    unchecked = []
    for x in (x for origin in origins for x in origin.operands.values()):
        if (group := maker(x)) and (value := value_of(x)) and isinstance(value.result, Guess):
            if group.results:
                group.results[value.name] = x
            else:
                unchecked.append(value.name)
    if unchecked:
        raise UncheckedError(unchecked)

    new: dict[Node, Node] = {}
    random_nodes = 0  # So far. Two at one position in their models would draw the same numbers.
    for x in (x for x in nodes if x not in new):
        if (group := maker(x)) and not internal(x):
            is_random = any(traits.is_random(origin.proto) for origin in group.origins)
            new |= _called(model, group, new, random_nodes * is_random)
            random_nodes += (len(group.origins) + MAX_DEFINITION_NODES) * is_random
        elif any(new[y] is not y for y in x.operands):
            new[x] = Node(x.op, tuple(new[y] for y in x.operands), x.type)
        else:
            new[x] = x
    for old, made in new.items():
        namer.replaced(old, made)
    return [new[y] for y in outputs]


def _groups(origins: Sequence[Origin]) -> Iterator[_Group]:
    """The maker of an internal value needs its readers as they need it, which makes a cycle."""
    made_by = {name: i for i, origin in enumerate(origins) for name in origin.proto.output}
    needs: dict[int, list[int]] = {i: [] for i in range(len(origins))}
    for i, origin in enumerate(origins):
        for name, x in origin.operands.items():
            if name in made_by and not is_data(x):
                needs[i].append(made_by[name])
                needs[made_by[name]] += [i] if internal(x) else []
    for members in strongly_connected(needs):
        yield _Group([origins[i] for i in sorted(members)], {})


def _called(
    model: Model, group: _Group, new: Mapping[Node, Node], idle_nodes: int
) -> dict[Node, Node]:
    """The call's results, by their stand-ins. It is loaded now, to fail before any search."""
    name = "+".join(dict.fromkeys(op_name(origin.proto) for origin in group.origins))
    serialized, operands = submodel(model, group.origins, list(group.results), None, idle_nodes)
    stand_ins = list(group.results.values())
    first = value_of(stand_ins[0])
    assert first
    assert isinstance(first.maker, Origin)
    with naming(first.maker.proto), after(first.refusal):
        Session(name, serialized, is_brief=True)
    results = builder.foreign(
        name,
        np.frombuffer(serialized, np.uint8),
        [new[x] for x in operands],
        [y.type for y in stand_ins],
    )
    return dict(zip(stand_ins, results, strict=True))


@contextlib.contextmanager
def after(refusal: str) -> Iterator[None]:
    """An error of onnxruntime's also says why it was asked."""
    try:
        yield
    except OnnxruntimeError as error:
        raise EqsatError(f"{refusal}, and {error}") from None
