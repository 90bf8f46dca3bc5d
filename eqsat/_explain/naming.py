"""The user's names on a plan, as the page writes them."""

import linecache
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from eqsat._attribution.labels import Label, given_labels, label_of, listed
from eqsat._attribution.plans import Attribution, Attributor
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.names import Origin, printable
from eqsat._core.plan.plan import Plan
from eqsat._explain.steps import buffers_of

MOST_IN_A_LINE = 6


class NamedBuffer(NamedTuple):
    use: str  # "reads" or "writes".
    name: str  # As in the equations.
    type: str
    label: str


def attribution_of(graph: Graph, plan: Plan, attributor: Attributor | None) -> Attribution:
    """The `attributor`'s plan has the same equations. Without one, only the ends have names."""
    if attributor:
        found = attributor.whole()
        by_name = {name: found.buffers[buffer] for buffer, name in found.plan.names.items()}
        return Attribution(graph, plan, found.steps, {b: by_name[x] for b, x in plan.names.items()})
    return Attribution(
        graph, plan, {}, dict.fromkeys(plan.names, Label()) | given_labels(graph, plan)
    )


def named_buffers(found: Attribution, place: int) -> list[NamedBuffer]:
    return [
        NamedBuffer(use, found.plan.names[b], f"{b.dtype}[{b.size}]", str(found.buffers[b]))
        for use, b in buffers_of(found.plan.steps[place])
    ]


def purpose(found: Attribution, place: int) -> str:
    """A step's nodes or lines in one short line, or else what it reads."""
    if names := [origin.name or str(origin) for origin in found.origins(place)]:
        # An exporter names the nodes of a layer as the files of a folder.
        levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
        shared = takewhile(lambda level: len(set(level)) == 1 < len(level), levels)
        folder = "".join(f"{level[0]}/" for level in shared)
        own = listed([name.removeprefix(folder) for name in names], MOST_IN_A_LINE)
        return f"{printable(folder)} {own}" if folder else own
    read = [name for b in found.plan.steps[place].work.inputs for name in found.buffers[b].tensors]
    return f"from {listed(read)}" if read else ""


def with_code(origin: Origin) -> str:
    """Only for a function that was traced here. A saved plan may name any file."""
    return f"{origin}  {linecache.getline(origin.file, origin.line).strip()}".rstrip()


class Index:
    """Every name, for searching. One that a long list has given before is not given again.

    An exporter may keep one tensor for hundreds of equal weights, with all of their names.
    """

    def __init__(self, found: Attribution) -> None:
        self._found, self._given = found, set[object]()
        self._weights = dict(found.graph.names.folded)

    def of_step(self, place: int) -> list[str]:
        found, names = self._found, self._found.graph.names
        results: dict[Origin | None, list[str]] = {}
        for node in found.nodes[place]:
            results.setdefault(names.origins.get(node), []).extend(names.tensors.get(node, ()))
        lines = [self._op(origin, tensors) for origin, tensors in results.items() if origin]
        for use, buffer in buffers_of(found.plan.steps[place]):
            label = ": ".join(
                filter(None, (found.plan.names[buffer], self._label(found.buffers[buffer])))
            )
            lines.append(f"{use} {label}")
        return lines + self._folded()

    def of_the_rest(self) -> list[str]:
        """What no step has given."""
        graph = self._found.graph
        results: dict[Origin | None, list[str]] = {}
        for node in graph.nodes:
            new = [x for x in label_of(graph, [node]).tensors if x not in self._given]
            origin = graph.names.origins.get(node)
            if new or (origin and origin not in self._given):
                results.setdefault(origin, []).extend(new)
        self._given.update(results.get(None, ()))
        alone = [printable(name) for name in results.pop(None, ())]
        return [
            *(self._op(x, tensors) for x, tensors in results.items() if x),
            *alone,
            *self._folded(),
        ]

    def _folded(self) -> list[str]:
        """The weights behind the tensors that were just given."""
        due = {x: self._weights.pop(x) for x in list(self._weights) if x in self._given}
        return [f"{listed(y, len(y))} went into {printable(x)}" for x, y in due.items()]

    def _op(self, origin: Origin, tensors: Sequence[str]) -> str:
        """A node with no name of its own goes by that of its result."""
        self._given.update([origin, *tensors])
        others = [name for name in tensors if name != origin.name]
        return f"{origin} → {listed(others, len(others))}" if others else str(origin)

    def _label(self, label: Label) -> str:
        own = {
            "": label.tensors,
            "from ": label.sources,
            "in ": () if label.tensors else label.origins,
        }
        return "; ".join(word + self._listed(names) for word, names in own.items() if names)

    def _listed(self, names: Sequence[object]) -> str:
        is_known = self._given.issuperset(names)
        self._given.update(names)
        return listed(names) if is_known else listed(names, len(names))
