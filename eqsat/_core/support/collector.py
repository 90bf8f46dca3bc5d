"""Python's cycle collector, during work that makes many objects and few cycles."""

import contextlib
import gc
from collections.abc import Iterator

YOUNG_OBJECTS = 100_000


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """Each full collection walks all that the process holds, which may be all of PyTorch."""
    before = gc.get_threshold()
    if not 0 < before[0] < YOUNG_OBJECTS:
        yield
        return
    gc.set_threshold(YOUNG_OBJECTS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
