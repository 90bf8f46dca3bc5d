"""Replays a plan of several kernels as one CUDA graph."""

from collections.abc import Sequence
from typing import Any

from eqsat._core.plan.kernel import Buffer
from eqsat.runtime._executor import Action, Memory, in_order

MAX_GRAPHS = 16


class Replay:
    """A graph holds the addresses that it was captured with.

    A memory pool soon hands a loop the same addresses again, so a graph is captured when they come
    for the second time, and a call with new ones launches its kernels one by one.
    """

    def __init__(self, cupy: Any, actions: Sequence[Action], varying: Sequence[Buffer]) -> None:
        self._cuda, self._actions, self._varying = cupy.cuda, actions, varying
        self._graphs: dict[tuple[int, ...], Any] = {}

    def __call__(self, memory: Memory) -> None:
        addresses = tuple(memory[buffer].data.ptr for buffer in self._varying)
        stream = self._cuda.get_current_stream()
        if addresses not in self._graphs or (stream.ptr and stream.is_capturing()):
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs.setdefault(addresses, None)
            in_order(self._actions, memory)
            return
        if self._graphs[addresses] is None:
            self._graphs[addresses] = self._captured(memory)
        self._graphs[addresses].launch(stream)

    def _captured(self, memory: Memory) -> Any:
        with self._cuda.Stream(non_blocking=True) as stream:  # The default one cannot capture.
            stream.begin_capture()
            try:
                in_order(self._actions, memory)
            finally:
                graph = stream.end_capture()
        return graph
