"""Writes each exported network back, and sets it beside the four peers and its own original.

python benchmarks/models.py [NAME...]

The peers are not run: model_peers.csv has the nodes that move data in each one's result.
"""

import csv
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import onnx
import onnxruntime
from graph_files import exported, manifest

import eqsat
from eqsat._inputs import Signature
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._rewriter import census

ROUNDS = 200


def time_ratio(models: list[onnx.ModelProto], dims: dict[str, int]) -> float:
    """The second model's least time over the first's, in turns, on one thread of onnxruntime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    sessions = [onnxruntime.InferenceSession(m.SerializeToString(), options) for m in models]
    graph = import_model(read_model(models[0]), dims)
    inputs = dict(zip(graph.input_names, Signature(graph).draw(), strict=True))
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, inputs)
            own.append(time.perf_counter() - start)
    return min(times[1]) / min(times[0])


def main(names: list[str]) -> None:
    rows = csv.DictReader(Path(__file__).with_name("model_peers.csv").read_text().splitlines())
    peers = {row.pop("file"): {peer: int(n) for peer, n in row.items()} for row in rows}
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in manifest():
        name = entry["file"]
        if names and not name.startswith(tuple(names)):
            continue
        original, start = onnx.load(exported("models", name)), time.perf_counter()
        result = eqsat.optimize(original, dims=entry["dims"])
        seconds, counts = time.perf_counter() - start, peers[name]
        if census(original.graph.node)["movement"] != counts["original"]:
            print(f"{name} is not the graph that the peers were given", file=sys.stderr)
        counts |= {
            "best peer": min(counts.values()),
            "eqsat": census(result.graph.node)["movement"],
        }
        for group in name.split("_")[0], "all":
            totals[group].update(counts)
        ratio = time_ratio([original, result], entry["dims"])
        print(
            f"{name}: {seconds:.1f} s, runs in {ratio:.2f} of the time, {counts}", file=sys.stderr
        )
    print("| |", " | ".join(totals["all"]), "|\n|" + " --- |" * (len(totals["all"]) + 1))
    for group in sorted(totals, key=lambda group: group == "all"):
        print(f"| {group} |", " | ".join(f"{n:,}" for n in totals[group].values()), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
