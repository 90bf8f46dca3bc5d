"""What NumPy and PyTorch share: a graph as a Python function, with a statement for each node."""

from eqsat._core.ir import ops


class AsPython:
    """It raises `NotImplementedError` if the library has no way to write one of the nodes."""

    def __init__(self, graph):
        names = {node: f"t{number}" for number, node in enumerate(graph.nodes)}
        self.constants, lines = {}, []
        for node, name in names.items():
            if isinstance(node.op, ops.Constant):
                self.constants[name] = node.op.value
            elif not isinstance(node.op, ops.Input):
                lines.append(f"{name} = {self.expression(node, *map(names.get, node.operands))}")
        inputs, outputs = (", ".join(map(names.get, x)) for x in (graph.inputs, graph.outputs))
        self.source = "\n    ".join([f"def f({inputs}):", *lines, f"return {outputs},"])

    def __str__(self):
        return self.source
