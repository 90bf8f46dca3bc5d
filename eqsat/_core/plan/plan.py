"""A plan: the launches, library calls and copies that compute a graph, in order."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from eqsat._core.index.sizes import typical
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ops import Foreign
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Kernel, Shaped
from eqsat._core.plan.products import Gemm, MatrixView


@dataclass(frozen=True)
class Bundle:
    """Independent work. Its kernels are segments of one launch, and may run in any order.

    In a plan it holds only kernels. Each part may write a buffer, or a region of one. The
    `last_block` may read them all, for it runs once they have ended.
    """

    parts: tuple[Kernel | Gemm, ...]
    last_block: Kernel | None = None

    @property
    def works(self) -> tuple[Kernel | Gemm, ...]:
        return (*self.parts, self.last_block) if self.last_block else self.parts

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        late = (
            [b for b in self.last_block.inputs if b not in self.outputs] if self.last_block else []
        )
        return tuple(dict.fromkeys([*(b for part in self.parts for b in part.inputs), *late]))

    @cached_property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffer for work in self.works for buffer in work.outputs))


@dataclass(frozen=True)
class Copy:
    """Gives an output its own memory, when it equals an input, a constant or another output."""

    source: Buffer
    target: Buffer

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.target,)


Work: TypeAlias = Kernel | Bundle | Gemm | Call | Copy


class Segment(NamedTuple):
    kernel: Kernel
    schedule: Hashable  # How the kernel runs. It prints, and only its target looks inside.


@dataclass(frozen=True)
class Step:
    """A piece of work at its price. Its kernels come with the schedules that the price is for."""

    work: Work
    segments: tuple[Segment, ...]
    bytes_moved: int
    predicted_us: float

    @property
    def kind(self) -> str:
        if isinstance(self.work, Call):
            return self.work.kind
        return "kernel" if self.segments else "matmul" if isinstance(self.work, Gemm) else "copy"

    @property
    def last_block(self) -> Segment | None:
        return self.segments[-1] if isinstance(self.work, Bundle) and self.work.last_block else None

    @property
    def side_by_side(self) -> tuple[Segment, ...]:
        return self.segments[:-1] if self.last_block else self.segments

    @property
    def schedule(self) -> str:
        parts = dict.fromkeys(str(segment.schedule) for segment in self.side_by_side)
        return "; ".join(parts) + ", then the last block combines" * bool(self.last_block)


def in_sequence(work: Work, steps: Sequence[Step]) -> Step:
    """`work` at the price of `steps`, which do it one after another."""
    segments = tuple(segment for step in steps for segment in step.segments)
    moved = sum(step.bytes_moved for step in steps)
    return Step(work, segments, moved, sum(step.predicted_us for step in steps))


@dataclass(frozen=True)
class Plan:
    """With `always_round`, kernels round after every 16-bit op, as if each were stored."""

    inputs: tuple[Buffer, ...]
    constants: Mapping[Buffer, Node]  # Each is worked out once, when the plan is loaded.
    steps: tuple[Step, ...]
    outputs: tuple[Shaped, ...]
    always_round: bool

    def __post_init__(self) -> None:
        written = {buffer: buffer.size for buffer in (*self.inputs, *self.constants)}
        for step in self.steps:
            is_ready = all(written.get(b, 0) == b.size for b in step.work.inputs)
            assert is_ready, "a step reads what nothing has written"
            for buffer, count in _writes(step):
                written[buffer] = written.get(buffer, 0) + count
                assert typical(written[buffer]) <= typical(buffer.size), "a buffer is written twice"
        assert all(written.get(b, 0) == b.size for b, _ in self.outputs), "an output has a gap"

    @property
    def launches(self) -> list[Step]:
        return [step for step in self.steps if step.segments]

    @property
    def segments(self) -> list[Segment]:
        return [segment for step in self.steps for segment in step.segments]

    @property
    def library_calls(self) -> int:
        return sum(isinstance(step.work, Gemm | Call) for step in self.steps)

    @property
    def onnxruntime_calls(self) -> dict[str, int]:
        """How many of the library calls run each op, or each group of ops, in onnxruntime."""
        called = (step.work.op for step in self.steps if isinstance(step.work, Call))
        return dict(Counter(op.name for op in called if isinstance(op, Foreign)))

    @property
    def bytes_moved(self) -> int:
        return sum(step.bytes_moved for step in self.steps)

    @property
    def predicted_us(self) -> float:
        return sum((step.predicted_us for step in self.steps), 0.0)

    @cached_property
    def names(self) -> dict[Buffer, str]:
        """A name for each buffer by its role. None of them comes from the user's graph."""
        results = [buffer for buffer, _ in self.outputs]
        scratch = {b: 0 for step in self.steps for b in step.work.outputs if b not in results}
        roles = {"in": self.inputs, "const": self.constants, "tmp": scratch, "out": results}
        return {b: f"{role}{i}" for role, buffers in roles.items() for i, b in enumerate(buffers)}

    def equations(self, work: Work, names: Mapping[Buffer, str] | None = None) -> list[str]:
        names = names or self.names
        if isinstance(work, Kernel):
            return work.equations(names)
        if isinstance(work, Bundle):
            return [line for part in work.works for line in self.equations(part, names)]
        if isinstance(work, Copy):
            return [f"{names[work.target]} = {names[work.source]}"]
        if isinstance(work, Call):
            return [work.equation(names)]
        a, b, result = map(self._matrices, work.tensors)
        return [f"{result} = {a} @ {b}"]

    def _matrices(self, x: MatrixView) -> str:
        name = self.names[x.buffer]
        if x.is_whole or x.transposed(True).is_whole:
            return name if x.is_whole else f"{name}.T"
        return f"{name}[from {x.start}, shape {list(x.shape)}, strides {list(x.strides)}]"

    def __str__(self) -> str:
        lines = []
        for step in self.steps:
            lines.append(f"{step.kind}: {step.schedule}" if step.segments else step.kind)
            lines += [f"  {line}" for line in self.equations(step.work)]
        return "\n".join(lines)


def _writes(step: Step) -> list[tuple[Buffer, int]]:
    """How many elements of which buffers."""
    if isinstance(step.work, Gemm):
        return [(step.work.result.buffer, math.prod(step.work.result.shape))]
    stores = [store for kernel, _ in step.segments for store in kernel.stores]
    return [(s.buffer, s.size) for s in stores] or [(b, b.size) for b in step.work.outputs]
