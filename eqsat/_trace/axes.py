"""Which axes of a function's arrays have been seen to change, and which of them always together."""

import itertools
from collections.abc import Sequence

from eqsat._core.index.sizes import dimension
from eqsat._core.ir.dtypes import Shape


class AxisHistory:
    """Of calls whose arrays have the same ranks."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._first = list(itertools.chain(*shapes))
        self._has_changed = [False] * len(self._first)
        # For each axis, the first one that has had the same size at every call.
        self._leaders = [0] * len(self._first)

    def patterns(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Notes a call, and gives its shapes with a dimension for each axis that has changed."""
        leaders: dict[tuple[int, int], int] = {}
        sizes = []
        for axis, size in enumerate(itertools.chain(*shapes)):
            self._has_changed[axis] |= size != self._first[axis]
            self._leaders[axis] = leader = leaders.setdefault((self._leaders[axis], size), axis)
            is_open = self._has_changed[axis] and size > 0
            sizes.append(dimension(f"n{leader}", least=1, order=leader) if is_open else size)
        remaining = iter(sizes)
        return [tuple(itertools.islice(remaining, len(shape))) for shape in shapes]
