"""The ways to hand a matrix product to the library."""

import itertools
from collections.abc import Iterator

from eqsat._core.egraph.snapshot import ENode
from eqsat._core.ir.strides import axis_strides
from eqsat._core.plan.kernel import Shaped
from eqsat._core.plan.products import Gemm, MatrixView
from eqsat.extract.fusion.buffers import Buffers


def products(matmul: ENode, result: Shaped, buffers: Buffers) -> Iterator[Gemm]:
    """An operand is read from a buffer of its own or, if it is a strided view, where it lies."""
    op = matmul.attributes[0]
    operands = (_placements(buffers.tensors[child], buffers) for child in matmul.children)
    for a, b in itertools.product(*operands):
        yield Gemm(
            a.transposed(op.transpose_a), b.transposed(op.transpose_b), MatrixView.dense(*result)
        )


def _placements(tensor: Shaped, buffers: Buffers) -> list[MatrixView]:
    found = [MatrixView.dense(*tensor)]
    for enode, made in buffers.derivations[tensor.buffer]:
        if enode.head == "Strided" and made == tensor and tensor.buffer not in buffers.sources:
            view, (source,) = enode.attributes[0], buffers.operands(enode)
            strides = axis_strides(view)
            if strides and all(stride >= 0 for stride in strides):
                found.append(MatrixView(source, view.start, view.shape, tuple(strides)))
    return [placed for placed in dict.fromkeys(found) if placed.lines]
