"""Launches and bytes of each model's plan for an H100, against what its inputs and outputs hold.

python benchmarks/traffic.py graphs/suite/full/* --xla benchmarks/xla_plans.csv
"""

import argparse
import csv
from pathlib import Path

from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile


def counts(path: Path) -> tuple[int, int, int]:
    """The launches, the bytes moved, and the least bytes."""
    graph = import_model(read_model(path))
    plan = optimize(graph, Settings(profile("h100"))).after
    return len(plan.launches), plan.bytes_moved, graph.least_bytes


def print_row(name: str, launches: int, moved: int, least: int, *xla: int) -> None:
    cells = [name, launches, f"{moved / 1e6:,.1f}", f"{moved / least:.2f}"]
    cells += [xla[0], f"{xla[1] / 1e6:,.1f}"] if xla else []
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--xla", type=Path, help="a table of workload, launches and bytes")
    given = parser.parse_args()
    table = csv.DictReader(given.xla.read_text().splitlines()) if given.xla else ()
    xla = {row["workload"]: (int(row["launches"]), int(row["bytes"])) for row in table}
    titles = ["Graph", "Launches", "MB moved", "Times the least"]
    titles += ["XLA's launches", "XLA's MB"] * bool(xla)
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    rows = []
    for path in given.models:
        rows.append((*counts(path), *(xla[path.stem] if xla else ())))
        print_row(path.stem, *rows[-1])
    print_row("All", *map(sum, zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
