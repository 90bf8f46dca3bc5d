"""A graph as a PyTorch function, for `torch.compile`."""

import math

import numpy as np

from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType
from tests.front_ends.as_python import AsPython

FUNCTIONS = {"max": "maximum", "min": "minimum", "equal": "eq"}
REDUCTIONS = {"max": "amax", "min": "amin"}
# PyTorch has few ops on its unsigned types past 8 bits.
LEFT_OUT = DType.U16, DType.U32, DType.U64


def sliced(x, ranges):
    """PyTorch has no negative steps."""
    forwards = [taken if taken.step > 0 else taken[::-1] for taken in ranges]
    backwards = [axis for axis, taken in enumerate(ranges) if taken.step < 0]
    text = f"{x}[{tuple(map(ops.as_slice, forwards))}]"
    return f"{text}.flip({backwards})" if backwards else text


def places(name, size):
    """PyTorch's `gather` and `scatter` take no negative positions."""
    return f"({name}.long() % {size})"


class AsTorch(AsPython):
    def expression(self, node, x=None, *rest):
        if any(each.dtype in LEFT_OUT for each in (node, *node.operands)):
            raise NotImplementedError(node)
        dtype, operands = f"torch.{node.dtype.numpy.name}", ", ".join([x or "", *rest])
        shape = node.operands[0].shape if node.operands else ()
        match node.op:
            case ops.Fill(value, shape):
                return f"torch.full({shape}, {value.value}, dtype={dtype})"
            case ops.Iota(shape):
                return f"torch.arange({node.type.size}).reshape({shape})"
            case ops.Map(name):
                return f"torch.{FUNCTIONS.get(name, name)}({operands})"
            case ops.Cast():
                return f"{x}.to({dtype})"
            case ops.Reshape(shape):
                return f"{x}.reshape({shape})"
            case ops.Transpose(perm):
                return f"{x}.permute({perm})"
            case ops.Broadcast(shape):
                return f"{x}.expand({shape})"
            case ops.Slice(ranges):
                return sliced(x, ranges)
            case ops.Concat(axis):
                return f"torch.cat([{operands}], {axis})"
            case ops.Gather(axis) if not node.operands[1].rank:  # Dynamo would want its value.
                return f"{x}[{':, ' * axis}{rest[0]}[None]].squeeze({axis})"
            case ops.Gather(axis):
                return f"{x}[{':, ' * axis}{rest[0]}]"
            case ops.GatherAlong(axis):
                return f"{x}.gather({axis}, {places(rest[0], shape[axis])})"
            case ops.Scatter(kind):
                at = f"{places(rest[0], shape[1])}.expand({node.operands[2].shape})"
                if kind is None:
                    return f"{x}.scatter(1, {at}, {rest[1]})"
                name = REDUCTIONS.get(kind.name, kind.name)
                return f"{x}.scatter_reduce(1, {at}, {rest[1]}, {name!r})"
            case ops.Sort(count, descending, finds_position):
                both = f"{x}.sort(stable=True, descending={descending})"
                return f"{both}[{int(finds_position)}][..., :{count}]"
            case ops.Reduce(kind, axes) if kind.name == "prod" or kind.finds_position:
                wide = f", dtype={dtype}" * (kind.name == "prod")
                return x + "".join(f".{kind}({axis}, True{wide})" for axis in axes)
            case ops.Reduce(kind, axes) if axes:
                wide = f", dtype={dtype}" * (kind.name == "sum")
                return f"{x}.{REDUCTIONS.get(kind.name, kind)}({axes}, True{wide})"
            case ops.Scan(kind, axis):
                return f"{x}.cum{kind}({axis}" + (")[0]" if kind.selects else f", dtype={dtype})")
            case ops.MatMul(False, False, False):
                return f"{x} @ {rest[0]}"
        raise NotImplementedError(node)

    def by_eqsat(self, inputs, **options):
        import torch

        def tensor(x):
            """By its bits, since PyTorch takes no bfloat16 from NumPy."""
            bits = torch.from_numpy(np.array(x).view(f"i{x.itemsize}"))
            return bits.view(getattr(torch, x.dtype.name))

        def array(y):
            bits = y.view(getattr(torch, f"int{8 * y.itemsize}")).numpy()
            return bits.view(str(y.dtype).removeprefix("torch."))

        scope = {name: tensor(x) for name, x in self.constants.items()}
        exec(self.source, scope := scope | {"torch": torch, "inf": math.inf})
        torch.compiler.reset()
        settings = {"backend": "eqsat", "options": options, "fullgraph": True, "dynamic": False}
        return list(map(array, torch.compile(scope["f"], **settings)(*map(tensor, inputs))))
