"""Lays a directed acyclic graph out in layers, for SVG."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

CHARACTER = 6.7  # Pixels, of the page's monospace font.
LINE = 14
PADDING = 6
GAP = 16
MAX_CHARACTERS = 36


class Vertex(NamedTuple):
    lines: Sequence[str]
    reads: Sequence[int]  # Earlier boxes.
    steps: Sequence[int]  # The places in the plan of those that it belongs to.


class Frame(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Diagram(NamedTuple):
    boxes: list[tuple[Vertex, Frame]]
    edges: list[str]  # SVG paths.
    width: float
    height: float


def drawn(boxes: Sequence[Vertex]) -> Diagram:
    """A box stands just above its first reader, and as near over its readers as there is room."""
    boxes = [box._replace(lines=list(map(_shortened, box.lines))) for box in boxes]
    readers: dict[int, list[int]] = defaultdict(list)
    level: dict[int, int] = {}
    layers: dict[int, list[int]] = defaultdict(list)
    for i in reversed(range(len(boxes))):
        level[i] = 1 + max((level[reader] for reader in readers[i]), default=0)
        layers[level[i]].insert(0, i)
        for read in boxes[i].reads:
            readers[read].append(i)

    widths = [CHARACTER * max(map(cell_len, box.lines)) + 2 * PADDING for box in boxes]
    heights = [LINE * len(box.lines) + PADDING for box in boxes]
    centre: dict[int, float] = {}
    top: dict[int, float] = {}
    floor = 0.0
    for _, layer in sorted(layers.items()):
        wanted = {i: statistics.fmean([centre[j] for j in readers[i]] or [0]) for i in layer}
        edge = float("-inf")
        for i in sorted(layer, key=wanted.__getitem__):
            centre[i] = max(wanted[i], edge + widths[i] / 2)
            edge, top[i] = centre[i] + widths[i] / 2 + GAP, floor - heights[i]
        drift = statistics.fmean(centre[i] - wanted[i] for i in layer)
        centre |= {i: centre[i] - drift for i in layer}
        floor = min(top[i] for i in layer) - GAP

    left = min((centre[i] - widths[i] / 2 for i in centre), default=0) - 3 * GAP
    frames = [
        Frame(round(centre[i] - width / 2 - left), top[i] - floor, round(width), heights[i])
        for i, width in enumerate(widths)
    ]
    edges = [
        _edge(frames[j], frames[i], level[j] - level[i])
        for i, box in enumerate(boxes)
        for j in dict.fromkeys(box.reads)
    ]
    right = max((frame.x + frame.width for frame in frames), default=0)
    return Diagram(list(zip(boxes, frames, strict=True)), edges, right + GAP, GAP - floor)


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_CHARACTERS else f"{line[: MAX_CHARACTERS - 1]}…"


def _edge(start: Frame, end: Frame, layers: int) -> str:
    """One that passes other layers swings out, so that it shows beside their boxes."""
    (x0, y0), (x1, y1) = (
        (start.x + start.width / 2, start.y + start.height),
        (end.x + end.width / 2, end.y),
    )
    swing, bend = (max(start.width, end.width) * 0.7 + GAP) * (layers > 1), min(y1 - y0, 40) / 2
    return "M{:.0f},{:.0f} C{:.0f},{:.0f} {:.0f},{:.0f} {:.0f},{:.0f}".format(
        *(x0, y0, x0 - swing, y0 + bend, x1 - swing, y1 - bend, x1, y1)
    )
