"""Charts, as files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from eqsat._cli import files
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import replacing


def plot_path(table: Path, plot: Path | None, *sources: Path | None) -> Path:
    """By default beside the table. Fails now if either cannot be written."""
    plot = plot or table.with_suffix(".svg")
    if plot.suffix.lower() not in (".svg", ".png", ".pdf") or plot.resolve() == table.resolve():
        raise EqsatError(f"cannot plot to {plot}; name an .svg, .png or .pdf file of its own")
    for path in table, plot:
        files.require_writable(path, *sources)
    return plot


@contextmanager
def figure(path: Path) -> Iterator[Figure]:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "eqsat"}):
        yield (made := Figure(figsize=(7, 5.5), layout="constrained"))
        with replacing(path) as draft:
            made.savefig(draft)


def plain(text: str) -> str:
    """Text that is not read as mathematics."""
    return text.replace("$", r"\$")
