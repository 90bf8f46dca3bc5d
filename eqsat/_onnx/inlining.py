"""Puts a model's local functions in the place of their calls."""

import onnx
import onnx.inliner

from eqsat._core.support.errors import EqsatError, one_line
from eqsat._onnx.structure import graphs_in


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's inliner leaves out a function's default attributes and its imports, so we add them."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    callers: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    calls = [
        (caller, node, functions[key])
        for caller in callers
        for _, graph in graphs_in(caller)
        for node in graph.node
        if (key := (node.domain, node.op_type, node.overload)) in functions
    ]
    omitted = set()
    for _, node, function in calls:
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
        omitted |= {(function.name, name) for name in function.attribute if name not in given}
    for caller, node, function in calls:
        defaults = {attribute.name for attribute in function.attribute_proto}
        for passed in node.attribute:
            if passed.name in defaults and (caller.name, passed.ref_attr_name) in omitted:
                raise EqsatError(
                    f"the function {caller.name!r} passes on its attribute "
                    f"{passed.ref_attr_name!r}, which a call leaves out; give it a default"
                )
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if all(entry.domain != own.domain for own in model.opset_import):
            model.opset_import.append(entry)
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for function in model.functions:
        for entry in function.opset_import:
            if _means_the_same(function, entry, versions[entry.domain]):
                entry.version = versions[entry.domain]  # Or the inliner would leave it alone.
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise EqsatError(f"cannot inline the model's functions: {one_line(error)}") from None


def _means_the_same(function: onnx.FunctionProto, own: onnx.OperatorSetIdProto, other: int) -> bool:
    """Whether no op of that domain in the function has changed between the two versions."""

    def since(op_type: str, version: int) -> int | None:
        is_known = onnx.defs.has(op_type, version, own.domain)
        return (
            onnx.defs.get_schema(op_type, version, own.domain).since_version if is_known else None
        )

    nodes = (node for _, graph in graphs_in(function) for node in graph.node)
    op_types = {node.op_type for node in nodes if node.domain == own.domain}
    return all(since(x, own.version) == since(x, other) is not None for x in op_types)
