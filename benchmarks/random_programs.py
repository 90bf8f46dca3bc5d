"""Gives random graphs to a front end, runs them on `cpu`, and compares with the interpreter.

    python -m benchmarks.random_programs {onnx,numpy,torch} COUNT [FIRST_SEED]
        [--steps 4] [--together 8] [--effort quick]

The interpreter runs the graph as it was drawn, so a fault of the front end shows too. Much of the
time to plan a small graph is fixed, so several may make one program, each with inputs of its own.
"""

import argparse
import sys
from collections import Counter
from random import Random

from eqsat._core.ir.graph import Graph
from eqsat._core.ir.numerics import check
from eqsat._core.support.effort import DEFAULT_EFFORT
from eqsat.rules._verifier.graphs import Steps, draw_graph, draw_inputs
from tests.front_ends import FRONT_ENDS

MAX_ELEMENTS = 20_000


def drawn(seed: int, front_end: str, steps: int) -> tuple[Graph, list]:
    """A graph that computes something, and that the front end's library can express."""
    random = Random(f"{front_end} {seed}")
    while True:
        drawing = Steps(random, MAX_ELEMENTS, prefix=f"x{seed}_")
        graph = draw_graph(drawing, random.randint(min(2, steps), steps))
        try:
            FRONT_ENDS[front_end](graph)
        except NotImplementedError:
            continue
        if graph.outputs[0].operands:
            return graph, draw_inputs(random, graph)


def side_by_side(graphs: list[Graph]) -> Graph:
    outputs = tuple(y for graph in graphs for y in graph.outputs)
    names = tuple(f"y{number}" for number in range(len(outputs)))
    return Graph(tuple(x for graph in graphs for x in graph.inputs), outputs, names)


def faults(
    seeds: range, front_end: str, steps: int, effort: str, counts: Counter[str]
) -> dict[int, str]:
    """By seed. The first seed decides the options."""
    cases = {seed: drawn(seed, front_end, steps) for seed in seeds}
    graph = side_by_side([graph for graph, _ in cases.values()])
    inputs = [x for _, arrays in cases.values() for x in arrays]
    random = Random(seeds[0])
    options = {"backend": "cpu", "effort": effort, "exact": random.random() < 0.2}
    options |= {"device": "tiny"} if random.random() < 0.3 else {}
    counts["nodes"] += len(graph.nodes)
    try:
        outputs = FRONT_ENDS[front_end](graph).by_eqsat(inputs, **options)
    except Exception as error:
        return dict.fromkeys(seeds, f"{error!r}"[:500])
    owners = [seed for seed, (own, _) in cases.items() for _ in own.outputs]
    return {
        seed: f"{verdict.fault}, with {options}\n{cases[seed][0]}"
        for seed, verdict in zip(owners, check(graph, inputs, outputs), strict=True)
        if verdict.fault
    }


def main(front_end: str, count: int, first: int, steps: int, together: int, effort: str) -> None:
    seeds, wrong, counts = range(first, first + count), 0, Counter[str]()
    for start in range(0, count, together):
        own = seeds[start : start + together]
        for seed, fault in faults(own, front_end, steps, effort, counts).items():
            wrong += 1
            print(f"seed {seed}, of {own}: {fault}", flush=True)
    mean = counts["nodes"] / count
    print(f"{count - wrong} of {count} graphs agree with the interpreter; {mean:.1f} nodes each")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("front_end", choices=FRONT_ENDS)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--steps", type=int, default=12, help="the most that one graph takes")
    parser.add_argument("--together", type=int, default=1, help="graphs in one program")
    parser.add_argument("--effort", default=DEFAULT_EFFORT)
    main(**vars(parser.parse_args()))
