"""Lays a plan's intermediates out in one block of memory, where each reuses that of dead ones."""

from collections.abc import Callable
from typing import NamedTuple

from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Plan
from eqsat._core.support.integers import ceil_div

ALIGNMENT = 256  # As cudaMalloc's, which cuBLAS prefers.


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    bytes: int


def arena_of(plan: Plan, bytes_of: Callable[[Buffer], int] = lambda buffer: buffer.bytes) -> Arena:
    """`bytes_of` is for buffers of open sizes."""
    results = {output.buffer for output in plan.outputs}
    last_use = {b: i for i, s in enumerate(plan.steps) for b in (*s.work.inputs, *s.work.outputs)}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []

    def end(buffer: Buffer) -> int:
        return offsets[buffer] + ceil_div(bytes_of(buffer), ALIGNMENT) * ALIGNMENT

    for i, step in enumerate(plan.steps):
        live = [buffer for buffer in live if last_use[buffer] >= i]
        for buffer in step.work.outputs:
            if buffer not in results and buffer not in offsets:
                start = 0
                for other in sorted(live, key=offsets.__getitem__):
                    if offsets[other] - start >= bytes_of(buffer):
                        break
                    start = end(other)
                offsets[buffer] = start
                live.append(buffer)
    return Arena(offsets, max(map(end, offsets), default=0))
