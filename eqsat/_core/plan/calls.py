"""Sorts, scatters and runs of onnxruntime: work that a library does, and no kernel fuses with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from eqsat._core.ir.ops import Foreign, LibraryOp, Sort
from eqsat._core.plan.kernel import Buffer, Shaped


@dataclass(frozen=True)
class Call:
    """Only onnxruntime gives several results, of which those that nothing reads are None."""

    op: LibraryOp
    operands: tuple[Shaped, ...]
    results: tuple[Shaped | None, ...]

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return _buffers(self.operands)

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return _buffers(self.results)

    @property
    def kind(self) -> str:
        if isinstance(self.op, Foreign):
            return "onnxruntime"
        return "sort" if isinstance(self.op, Sort) else "scatter"

    def equation(self, names: Mapping[Buffer, str]) -> str:
        operands = (names[x.buffer] if x.buffer.size else "[]" for x in self.operands)
        return f"{', '.join(names[b] for b in self.outputs)} = {self.op}({', '.join(operands)})"


def _buffers(tensors: Iterable[Shaped | None]) -> tuple[Buffer, ...]:
    """An empty tensor needs no memory."""
    return tuple(dict.fromkeys(x.buffer for x in tensors if x and x.buffer.size != 0))
