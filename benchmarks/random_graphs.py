"""Plans random graphs, runs them, and compares each with the interpreter.

python benchmarks/random_graphs.py COUNT [FIRST_SEED] [--backend cpu] [--open] [--effort quick]
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from random import Random

from eqsat._core.generalising import Values
from eqsat._core.index.sizes import substituted
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.numerics import check
from eqsat._core.plan.open_plan import OpenPlan
from eqsat._core.substitution import Substitution, dimensions_of
from eqsat._core.support.effort import DEFAULT_EFFORT
from eqsat._open_executors import OpenExecutors
from eqsat._optimizer import optimize
from eqsat._program import Program
from eqsat._settings import Settings, settings_of
from eqsat._variant import Variant
from eqsat.rules._verifier.graphs import draw_case, draw_inputs
from eqsat.rules._verifier.open_graphs import draw_open_graph

# Around the lengths of vectors and tiles, and then of the parts of split reductions.
SHORT = 1, 1, 1, 2, 3, 4, 5, 7, 8, 9
MIDDLING = 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 130, 257
LONG = 511, 513, 1024, 1025, 2049, 4096, 4099, 16384, 16385, 33001, 70001
MAX_OPEN_ELEMENTS = {"emulate": 20_000, "numpy": 300_000, "cpu": 300_000}


def drawn_settings(random: Random, backend: str, effort: str) -> Settings:
    device = random.choice(["cpu", "cpu", "tiny"] if backend == "cpu" else ["h100", "tiny"])
    return replace(settings_of(device, random.random() < 0.2, effort=effort), key=None)


def faults(seed: int, backend: str, effort: str, _: Counter[str]) -> list[str]:
    random = Random(seed)
    graph, inputs = draw_case(random, random.randint(2, 12), 20_000)
    plan = optimize(graph, drawn_settings(random, backend, effort)).after
    verdicts = check(graph, inputs, Program(graph, plan, backend)(*inputs))
    return [f"{verdict.fault}\n{graph}\n{plan}" for verdict in verdicts if verdict.fault]


def open_faults(seed: int, backend: str, effort: str, counts: Counter[str]) -> list[str]:
    """At three sizes, by the plan that a call gets and by another, which must be right as well."""
    random, found = Random(seed), []
    graph = draw_open_graph(random, random.randint(2, 12), 2_000, least=1)
    variant = Variant.planned(graph, drawn_settings(random, backend, effort), backend)
    plans = variant.plan
    assert isinstance(plans, OpenPlan)
    other = Variant(graph, replace(plans, plans=(random.choice(plans.plans),)), backend, None)
    for lengths in SHORT, MIDDLING, LONG:
        values = drawn_values(random, graph, lengths, MAX_OPEN_ELEMENTS.get(backend, 300_000))
        sized = Substitution.of(values)(graph)
        inputs = draw_inputs(random, sized)
        for each in variant, other:
            program = each.at(tuple(x.shape for x in inputs))
            assert isinstance(program, Program), program
            plan, verdicts = each.plan.nearest(values).plan, check(sized, inputs, program(*inputs))
            found += [f"{x.fault} at {values}\n{graph}\n{plan}" for x in verdicts if x.fault]
            counts["calls"] += 1
    return found


def drawn_values(random: Random, graph: Graph, lengths: tuple[int, ...], most: int) -> Values:
    """One dimension has one of the `lengths`, as far as it fits. The others are often as long."""
    dimensions, pool = dimensions_of(graph), lengths
    for attempt in range(60):
        length = random.choice(pool)
        values = {each: random.choice([length, *random.sample(SHORT, 2)]) for each in dimensions}
        values[random.choice(dimensions)] = length
        fits = all(substituted(x.type.size, values) <= most for x in graph.nodes)
        if fits and all(each.allows(value) for each, value in values.items()):
            return values
        pool = lengths if attempt < 30 else MIDDLING + SHORT
    return dict.fromkeys(dimensions, 2)


def count_last_resorts(counts: Counter[str]) -> None:
    """A back end that compiles should never need to put the sizes into a plan."""
    at = OpenExecutors.at

    def counted(*arguments):
        counts["calls that put their sizes into the plan"] += 1
        return at(*arguments)

    counts["calls that put their sizes into the plan"] = 0
    OpenExecutors.at = counted


def main(count: int, first: int, backend: str, is_open: bool, effort: str) -> None:
    wrong, counts = 0, Counter[str]()
    if is_open:
        count_last_resorts(counts)
    for seed in range(first, first + count):
        try:
            found = (open_faults if is_open else faults)(seed, backend, effort, counts)
        except Exception as error:
            found = [repr(error)]
        if found:
            wrong += 1
            print(f"seed {seed}: {found[0]}", flush=True)
    print(f"{count - wrong} of {count} graphs agree with the interpreter")
    for name, number in counts.items():
        print(number, name)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--backend", default="emulate")
    parser.add_argument("--open", dest="is_open", action="store_true")
    parser.add_argument("--effort", default=DEFAULT_EFFORT)
    main(**vars(parser.parse_args()))
