"""A graph as a NumPy function, for `eqsat.jit`."""

import numpy as np
from scipy.special import expit

import eqsat
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from tests.front_ends.as_python import AsPython

UFUNCS = {
    "neg": "negative",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "and": "logical_and",
    "or": "logical_or",
}


def scattered(x, positions, updates, ufunc):
    rows, _, columns = np.ogrid[: x.shape[0], :1, : x.shape[2]]
    y = np.array(x)
    if ufunc:
        ufunc.at(y, (rows, positions, columns), updates)
    else:
        y[rows, positions, columns] = updates
    return y


def ranked(x, descending):
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


class AsNumpy(AsPython):
    def expression(self, node, x=None, *rest):
        dtype, operands = f"{node.dtype}", ", ".join([x or "", *rest])
        match node.op:
            case ops.Fill(value, shape):
                return f"np.broadcast_to({dtype}({value.value}), {shape})"
            case ops.Iota(shape):
                return f"np.arange({node.type.size}).reshape({shape})"
            case ops.Map("relu"):
                return f"np.maximum({x}, {dtype}(0))"
            case ops.Map("sigmoid"):
                return f"expit({x}).astype({dtype})"
            case ops.Map(name):
                return f"np.{UFUNCS.get(name, name)}({operands})"
            case ops.Cast():
                return f"{x}.astype({dtype})"
            case ops.Reshape(shape):
                return f"{x}.reshape({shape})"
            case ops.Transpose(perm):
                return f"{x}.transpose({perm})"
            case ops.Broadcast(shape):
                return f"np.broadcast_to({x}, {shape})"
            case ops.Slice(ranges):
                return f"{x}[{tuple(map(ops.as_slice, ranges))}]"
            case ops.Concat(axis):
                return f"np.concatenate([{operands}], {axis})"
            case ops.Gather(axis):
                return f"np.take({operands}, {axis})"
            case ops.GatherAlong(axis):
                return f"np.take_along_axis({operands}, {axis})"
            case ops.Scatter(kind):
                return f"scattered({operands}, {kind and f'np.{kind.ufunc.__name__}'})"
            case ops.Sort(count, False, False):
                return f"np.sort({x}, kind='stable')[..., :{count}]"
            case ops.Sort(count, descending, finds_position):
                order = f"ranked({x}, {descending})[..., :{count}]"
                return order if finds_position else f"np.take_along_axis({x}, {order}, -1)"
            case ops.Reduce(kind, (axis,)) if kind.finds_position:
                return f"{x}.{kind}({axis}, keepdims=True)"
            case ops.Reduce(kind, axes):
                wide = f", dtype={dtype}" * (kind.name in ("sum", "prod"))
                return f"{x}.{kind}({axes}{wide}, keepdims=True)"
            case ops.Scan(kind, axis):
                return f"np.{kind.ufunc.__name__}.accumulate({x}, {axis}, {dtype})"
            case ops.MatMul(False, False, False):
                return f"({x} @ {rest[0]}).astype({dtype})"
        raise NotImplementedError(node)

    def function(self):
        scope = {"np": np, "expit": expit, "scattered": scattered, "ranked": ranked}
        scope |= {str(dtype): dtype.numpy.type for dtype in DType} | {"inf": np.inf}
        exec(self.source, scope := scope | self.constants)
        return scope["f"]

    def by_eqsat(self, inputs, **options):
        return list(map(np.asarray, eqsat.jit(self.function(), **options)(*inputs)))

    def by_library(self, inputs):
        return list(map(np.asarray, self.function()(*inputs)))
