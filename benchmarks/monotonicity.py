"""Whether leaving out a group of rules ever gives a plan that is predicted to be faster.

python benchmarks/monotonicity.py [MODEL...] [--random 500] [--device h100 --device zen3]
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from eqsat._core.ir.graph import Graph
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._optimizer import optimize
from eqsat._settings import Settings, profile
from eqsat.rules._catalog import RULES, groups_of
from eqsat.rules._verifier.graphs import Steps, draw_graph

ALLOWED = 0.01
EXAMPLE_DIMS = {"batch": 8, "rows": 64, "columns": 4096}


def gains(graph: Graph, settings: Settings) -> dict[str, float]:
    """For each group, the share of the predicted time that leaving it out saves."""
    whole = optimize(graph, settings)
    fired = groups_of(rule for rule in RULES if rule.name in whole.search.fired)
    found = dict.fromkeys(groups_of(RULES), 0.0)  # A group that never fires changes nothing.
    for group in fired if whole.after.steps else ():
        without = optimize(graph, replace(settings, disable=[group]))
        found[group] = 1 - without.after.predicted_us / whole.after.predicted_us
    return found


def random_graph(seed: int) -> Graph:
    """Of views, elementwise ops, reductions and products. Tests rely on the graph of a seed."""
    random = Random(seed)
    steps = random.randint(2, 10)
    return draw_graph(Steps(random, random.choice([3_000, 60_000])), steps, more="")


def model_graph(path: Path) -> Graph:
    model, manifest = read_model(path), path.with_name("manifest.json")
    entries = json.loads(manifest.read_text()) if manifest.exists() else []
    dims = next((entry["dims"] for entry in entries if entry["file"] == path.name), EXAMPLE_DIMS)
    named = {d.dim_param for x in model.proto.graph.input for d in x.type.tensor_type.shape.dim}
    return import_model(model, {name: size for name, size in dims.items() if name in named})


def main(models: list[Path], random: int, first: int, device: list[str] | None) -> None:
    def graphs() -> Iterator[tuple[str, Graph]]:
        yield from ((path.stem, model_graph(path)) for path in models)
        yield from ((f"seed {seed}", random_graph(seed)) for seed in range(first, first + random))

    worst: dict[str, list[float]] = {name: [] for name in device or ["h100", "zen3"]}
    for title, graph in graphs():
        for name, own in worst.items():
            found = gains(graph, Settings(profile(name)))
            own.append(max(found.values()))
            if lower := {group: f"{gain:.1%}" for group, gain in found.items() if gain > ALLOWED}:
                print(f"{title} on {name} is faster without {lower}", flush=True)
    for name, own in worst.items():
        count = sum(gain > ALLOWED for gain in own)
        print(f"{name}: {count} of {len(own)} gain more than {ALLOWED:.0%}; at most {max(own):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--random", type=int, default=0, help="So many random graphs,")
    parser.add_argument("--first", type=int, default=0, help="from this seed on.")
    parser.add_argument("--device", action="append")
    main(**vars(parser.parse_args()))
