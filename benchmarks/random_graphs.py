"""Plans random graphs, runs them under emulation, and compares each with the interpreter.

python benchmarks/random_graphs.py COUNT [FIRST_SEED]
"""

import sys
from random import Random

from eqsat._core.ir.numerics import check
from eqsat._optimizer import optimize
from eqsat._program import Program
from eqsat._settings import Settings, profile
from eqsat.rules._verifier.graphs import draw_case


def faults(seed: int) -> list[str]:
    random = Random(seed)
    graph, inputs = draw_case(random, random.randint(2, 12), 20_000)
    plan = optimize(
        graph, Settings(profile(random.choice(["h100", "tiny"])), random.random() < 0.2)
    ).after
    verdicts = check(graph, inputs, Program(graph, plan, "emulate")(*inputs))
    return [f"{verdict.fault}\n{graph}\n{plan}" for verdict in verdicts if verdict.fault]


def main(count: int, first: int = 0) -> None:
    wrong = 0
    for seed in range(first, first + count):
        try:
            found = faults(seed)
        except Exception as error:
            found = [repr(error)]
        if found:
            wrong += 1
            print(f"seed {seed}: {found[0]}", flush=True)
    print(f"{count - wrong} of {count} graphs agree with the interpreter")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
