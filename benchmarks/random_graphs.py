"""Plans random graphs, runs them, and compares each with the interpreter.

python benchmarks/random_graphs.py COUNT [FIRST_SEED] [--backend cpu]
"""

import argparse
import sys
from random import Random

from eqsat._core.ir.numerics import check
from eqsat._optimizer import optimize
from eqsat._program import Program
from eqsat._settings import Settings, profile
from eqsat.rules._verifier.graphs import draw_case


def faults(seed: int, backend: str) -> list[str]:
    random = Random(seed)
    graph, inputs = draw_case(random, random.randint(2, 12), 20_000)
    device = random.choice(["cpu", "cpu", "tiny"] if backend == "cpu" else ["h100", "tiny"])
    plan = optimize(graph, Settings(profile(device), random.random() < 0.2)).after
    verdicts = check(graph, inputs, Program(graph, plan, backend)(*inputs))
    return [f"{verdict.fault}\n{graph}\n{plan}" for verdict in verdicts if verdict.fault]


def main(count: int, first: int, backend: str) -> None:
    wrong = 0
    for seed in range(first, first + count):
        try:
            found = faults(seed, backend)
        except Exception as error:
            found = [repr(error)]
        if found:
            wrong += 1
            print(f"seed {seed}: {found[0]}", flush=True)
    print(f"{count - wrong} of {count} graphs agree with the interpreter")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--backend", default="emulate")
    main(**vars(parser.parse_args()))
