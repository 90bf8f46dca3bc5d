"""Terms of an e-graph as text, in nearly the Python that a rule would need to match them."""

from collections.abc import Callable, Mapping

from eqsat._core.egraph.snapshot import ENode
from eqsat._core.ir import ops
from eqsat._inspection.nearest import Aligner, Alignment, Edit
from eqsat.rules._printing import OPERATORS, bare

DEPTH = 1  # So many ops are shown below those that the rule has. Views do not count.


class Speller:
    """`given` are the names of the classes that are inputs or weights."""

    def __init__(self, aligner: Aligner, alignment: Alignment, given: Mapping[int, str]) -> None:
        self._aligner, self._given = aligner, given
        classes, differences = alignment.classes, alignment.differences
        self._shown = {each.number: aligner.plainest(each.number) for each in differences}
        self._shown |= {classes[term]: enode for term, enode in alignment.enodes.items()}
        # What the graph has under another op is the news, so no variable may hide it.
        hiding = {
            x for each in differences if each.edit is Edit.OTHER_OP for x in each.term._operands
        }
        self._variables = {
            number: term._name
            for term, number in reversed(classes.items())
            if term._head is None and term not in hiding
        }
        if any(each.edit is Edit.UNEQUAL for each in differences):
            self._variables.clear()

    def __call__(self, number: int) -> str:
        return bare(self._spelled(number, DEPTH, ()))

    def _spelled(self, number: int, depth: int, path: tuple[int, ...]) -> str:
        is_shown = number in self._shown and number not in path
        if number in self._variables and not is_shown:
            return self._variables[number]
        enode = self._shown[number] if is_shown else self._aligner.plainest(number)
        op = enode.attributes[0]
        if isinstance(op, ops.Input | ops.Constant):
            return self._given.get(number, "..." if isinstance(op, ops.Input) else "constant")
        if enode.children and not is_shown:
            if not depth or number in path:
                return "..."
            depth -= not isinstance(op, ops.View | ops.Reshape)
        return _applied(enode, lambda child: self._spelled(child, depth, (*path, number)))


def _applied(enode: ENode, spelled: Callable[[int], str]) -> str:
    op, operands = enode.attributes[0], list(map(spelled, enode.children))
    match op:
        case ops.Map(name) if name in OPERATORS:
            return f"({operands[0]} {OPERATORS[name]} {operands[1]})"
        case ops.MatMul(False, False, False):
            return f"({operands[0]} @ {operands[1]})"
        case ops.Fill(value):
            return str(value)
        case ops.Reshape(field) | ops.Broadcast(field) | ops.Transpose(field):
            return f"{operands[0]}.{enode.head.lower()}({field})"
        case ops.Reduce(kind, axes):
            return f"{operands[0]}.reduce({kind}, {axes})"
        case ops.Cast(dtype, implicit=False):
            return f"{operands[0]}.cast({dtype})"
        case ops.Gather(axis):
            return f"{operands[0]}.gather({bare(operands[1])}, {axis})"
        case ops.Concat(axis):
            return f"concat({', '.join(map(bare, operands))}, {axis})"
        case ops.Composite(definition, axes):
            numbers = [f"{name}={value:g}" for name, value in op.attributes.items()]
            arguments = [*map(bare, operands), *[str(axes)] * definition.has_axes, *numbers]
            return f"{definition.name}({', '.join(arguments)})"
    return f"{op}({', '.join(map(bare, operands))})" if operands else str(op)
