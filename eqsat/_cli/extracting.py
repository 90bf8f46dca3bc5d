"""`eqsat extract`: an extractor on any e-graph."""

import json
import time
from pathlib import Path

from eqsat._cli import report
from eqsat._core.support.plugins import plugged_in
from eqsat._settings import budget_of
from eqsat.extract.solve.extractors import EXTRACTORS, checked
from eqsat.extract.solve.serialized import read_egraph


def extract(path: Path, name: str, time_limit: float | None, as_json: bool) -> None:
    extractor, seconds = plugged_in("extractor", name, EXTRACTORS), budget_of(time_limit).seconds
    start, (problem, nodes, classes) = time.monotonic(), read_egraph(path)
    choice, bound = checked(extractor, problem, max(start + seconds - time.monotonic(), 0.0))
    found = report.selection_json(problem.cost(choice), bound)
    if as_json:
        choices = {classes[value]: nodes[option] for value, option in choice.items()}
        spent = {"extractor": name, "seconds": time.monotonic() - start}
        print(json.dumps(found | spent | {"choices": choices}, indent=2))
    else:
        report.console().print(f"{name} chose {len(choice):,} nodes: {report.selection(found)}")
