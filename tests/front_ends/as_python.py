"""What NumPy and PyTorch share: a graph as a Python function, with a statement for each node."""

import math

from eqsat._core.ir import ops
from eqsat._core.ir.graph import upstream


def casts_an_infinite_constant(node):
    """To an integer. The library would do that before eqsat saw it, and in its own way."""
    if not (isinstance(node.op, ops.Cast) and node.dtype.is_integer):
        return False
    leaves = [x.op for x in upstream([node]) if not x.operands]
    return all(isinstance(op, ops.Fill) and math.isinf(op.value.value) for op in leaves)


class AsPython:
    """It raises `NotImplementedError` if the library has no way to write one of the nodes."""

    def __init__(self, graph):
        names = {node: f"t{number}" for number, node in enumerate(graph.nodes)}
        self.constants, lines = {}, []
        for node, name in names.items():
            if casts_an_infinite_constant(node):
                raise NotImplementedError(node)
            if isinstance(node.op, ops.Constant):
                self.constants[name] = node.op.value
            elif not isinstance(node.op, ops.Input):
                lines.append(f"{name} = {self.expression(node, *map(names.get, node.operands))}")
        inputs, outputs = (", ".join(map(names.get, x)) for x in (graph.inputs, graph.outputs))
        self.source = "\n    ".join([f"def f({inputs}):", *lines, f"return {outputs},"])

    def __str__(self):
        return self.source
