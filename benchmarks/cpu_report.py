"""The headline figures, tables and chart of runs of `cpu_peers.py`, as Markdown.

    python benchmarks/cpu_report.py f32.csv given.csv [--chart speedup.svg]

Where two files hold a graph in the same types, the later one counts: runs are never mixed.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import matplotlib
from cpu_timing import OURS, PEERS, RIVALS, print_header, print_row
from matplotlib.figure import Figure
from peers_report import read

TYPES = {"f32": "float32", "given": "the suite's own types"}
FLOOR_TARGET = 0.85
INK = "#7d8590"  # Legible on white pages and on dark ones, as are the two colours.
PEER, BEST = "#2f81f7", "#db7b1f"
TITLES = dict(zip(RIVALS, ["PyTorch eager", "Inductor", "XLA", "onnxruntime"], strict=True))


@dataclass
class Result:
    """One graph in one run."""

    graph: str
    group: str
    types: str
    rows: dict[str, dict[str, str]] = field(default_factory=dict)

    def us(self, peer: str) -> float | None:
        return float(self.rows.get(peer, {}).get("us") or 0) or None

    def ratio(self, other: str, ours: str = "eqsat") -> float | None:
        return self.us(other) / self.us(ours) if self.us(other) and self.us(ours) else None

    @property
    def best(self) -> str:
        return min(filter(self.us, RIVALS), key=self.us, default="")

    @property
    def speedup(self) -> float | None:
        return self.ratio(self.best)


def read_results(paths: Sequence[Path]) -> list[Result]:
    results = {}
    for path in paths:
        run = {}
        for row in read(path):
            key = row["graph"], row["group"], row["types"]
            run.setdefault(key, Result(*key)).rows[row["peer"]] = row
        results |= run
    return list(results.values())


def spread(ratios: dict[str, float | None], style: str) -> str:
    known = {graph: ratio for graph, ratio in ratios.items() if ratio}
    if not known:
        return ""
    worst = min(known, key=known.get)
    count = len(known) if len(known) == len(ratios) else f"{len(known)} of {len(ratios)}"
    mean, least = style.format(geometric_mean(known.values())), style.format(known[worst])
    return f"{mean} over {count} graphs; at worst {least} (`{worst}`)"


def floor_share(results: Sequence[Result]) -> str:
    shares = {r.graph: r.ratio("floor") for r in results}
    reached = sum(share >= FLOOR_TARGET for share in shares.values() if share)
    text = spread(shares, "{:.0%}")
    return text and f"{text}; {reached} reach {FLOOR_TARGET:.0%}"


def compile_time(results: Sequence[Result]) -> str:
    pairs = [(r.rows["eqsat"], r.rows["inductor"]) for r in results if r.ratio("inductor")]
    if not pairs:
        return ""
    kernel = median(float(row["load_s"]) / max(int(row["kernels"]), 1) for row, _ in pairs)
    ours, inductor = (median(float(pair[i]["first_call_s"]) for pair in pairs) for i in (0, 1))
    return (
        f"{kernel * 1e3:.0f} ms, or {kernel / inductor:.3f} of Inductor's first call, "
        f"{inductor:.2f} s; eqsat's first call, with the search, takes {ours:.2f} s"
    )


def print_figures(results: Sequence[Result]) -> None:
    main = [r for r in results if r.group != "algebra"]
    figures = {
        "Speed-up over the best peer": spread({r.graph: r.speedup for r in main}, "{:.2f}x"),
        "Over Inductor, both through `torch.compile`": spread(
            {r.graph: r.ratio("inductor", "eqsat_torch") for r in main}, "{:.2f}x"
        ),
        **{
            f"Share of the floor's speed, `{group}`": floor_share(
                [r for r in main if r.group == group]
            )
            for group in ("reduce", "layout")
        },
        "Share of the floor's speed, all": floor_share(main),
        "Compiling a kernel, median": compile_time(main),
        **{
            f"Apart: `{r.graph}`, over the best peer": f"{r.speedup:.1f}x ({r.best})"
            for r in results
            if r.group == "algebra" and r.speedup
        },
    }
    print_header(["Figure (geometric means, outside `algebra`)", "Measured"])
    for title, text in figures.items():
        if text:
            print_row(title, text)


def print_graphs(results: Sequence[Result]) -> None:
    peers = [peer for peer in PEERS if any(peer in r.rows for r in results)]
    print_header(["Graph, µs a call", "Group", *peers, "Over the best peer", "Of the floor"])
    for r in results:
        times = [
            f"{r.us(p):,.1f}" if r.us(p) else r.rows.get(p, {}).get("status", "").split(":")[0]
            for p in peers
        ]
        speedup, share = r.speedup, r.ratio("floor")
        ratios = f"{speedup:.2f}x" if speedup else "", f"{share:.0%}" if share else ""
        print_row(f"`{r.graph}`", r.group, *times, *ratios)


def print_notes(results: Sequence[Result]) -> None:
    def below_one(r: Result, other: str, ours: str) -> str:
        ratio = r.ratio(other, ours)
        return f"{ratio:.2f}x of {other}" if ratio and ratio < 1 else ""

    def faults(r: Result) -> str:
        statuses = {peer: row["status"] for peer, row in r.rows.items()}
        return ", ".join(f"{p} {s}" for p, s in statuses.items() if s.startswith(("wrong", "fail")))

    notes = {
        "Losses": lambda r: below_one(r, r.best, "eqsat"),
        "Losses through `torch.compile`": lambda r: below_one(r, "inductor", "eqsat_torch"),
        "A peer beat the floor, which is taken as measured": lambda r: below_one(
            r, r.best, "floor"
        ),
        "Wrong or failed, and not timed": faults,
    }
    for title, note in notes.items():
        if found := [f"- `{r.graph}`: {note(r)}" for r in results if note(r)]:
            print(f"\n{title}:\n", *found, sep="\n")
    if any(r.rows[p]["status"] == "unchecked" for r in results for p in OURS if p in r.rows):
        print("\nThese results were timed without being checked.")


def chart_rows(results: Sequence[Result]) -> dict[str, list[float]]:
    """For each title, the speed-up of each graph."""
    main = {t: [r for r in results if r.types == t and r.group != "algebra"] for t in TYPES}
    rows = {title: [r.ratio(peer) for r in main["f32"]] for peer, title in TITLES.items()}
    rows["The best of the four"] = [r.speedup for r in main["f32"]]
    rows["The same, mostly in 16 bits"] = [r.speedup for r in main["given"]]
    return {title: known for title, own in rows.items() if (known := list(filter(None, own)))}


def draw_chart(results: Sequence[Result], path: Path) -> None:
    if not (rows := chart_rows(results)):
        raise SystemExit("error: no graph has times for both eqsat and a peer, so none is drawn")
    colours = ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"]
    style = dict.fromkeys(colours, INK) | {"font.size": 11, "svg.hashsalt": "eqsat"}
    with matplotlib.rc_context(style):
        figure = Figure((8, 3.6), layout="constrained")
        axes = figure.subplots()
        for y, (title, own) in enumerate(rows.items()):
            colour, mean = PEER if title in TITLES.values() else BEST, geometric_mean(own)
            heights = [y + 0.09 * (i % 5 - 2) for i in range(len(own))]  # So that dots lie apart.
            axes.plot(sorted(own), heights, "o", color=colour, ms=4, alpha=0.55, mew=0)
            axes.plot([mean, mean], [y - 0.36, y + 0.36], color=colour, linewidth=2.5)
            beside = {"transform": axes.get_yaxis_transform(), "va": "center", "size": 13}
            axes.text(1.02, y, f"{mean:.1f}x", color=colour, weight="bold", **beside)
        axes.axvline(1, color=INK, linewidth=1.2)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("A dot is one graph, and a bar is the geometric mean")
        axes.set_yticks(range(len(rows)), rows)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.grid(axis="x", color=INK, alpha=0.2, linewidth=0.6)
        axes.spines[:].set_visible(False)
        figure.suptitle("eqsat's speed-up on a CPU", weight="bold")
        figure.savefig(path, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path)
    given = parser.parse_args()
    results = read_results(given.tables)
    settings = (path.with_suffix(".txt") for path in given.tables)
    print(*dict.fromkeys(p.read_text().strip() for p in settings if p.exists()), sep="\n\n")
    for types, title in TYPES.items():
        if own := [r for r in results if r.types == types]:
            print(f"\n## In {title}")
            print_figures(own)
            print_notes(own)
            print_graphs(own)
    if given.chart:
        draw_chart(results, given.chart)


if __name__ == "__main__":
    main()
