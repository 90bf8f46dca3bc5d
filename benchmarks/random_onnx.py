"""Draws ONNX nodes, runs them and writes them back, and compares both with onnxruntime.

python benchmarks/random_onnx.py COUNT [FIRST_SEED] [--backend cpu] [--op Resize ...] [--open]

The interpreter runs each imported graph. With --backend, its plan runs there as well.
With --open, some axes of the inputs are open, and one import is run at several sizes.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.random_onnx.cases import Case, op_of
from tests.random_onnx.judging import judge
from tests.random_onnx.open_cases import judge_open

AT_A_TIME = 5000


def main(count: int, first: int, backend: str | None, op: list[str] | None, is_open: bool) -> None:
    if unknown := set(op or ()) - set(map(op_of, range(AT_A_TIME))):
        sys.exit(f"no drawer for {', '.join(sorted(unknown))}")
    seeds = (seed for seed in itertools.count(first) if not op or op_of(seed) in op)
    counts, wrong = Counter[tuple[str, str, str]](), 0
    for done in range(0, count, AT_A_TIME):
        report = (judge_open if is_open else judge)(
            map(Case.draw, itertools.islice(seeds, min(AT_A_TIME, count - done))), backend
        )
        counts += report.counts
        wrong += len(report.faults)
        for fault in report.faults:
            print(fault, end="\n\n", flush=True)
    for (stage, outcome, reason), number in sorted(counts.items()):
        print(f"{number:7,}  {stage}: {outcome}" + (reason and f" ({reason})"))
    print(f"{wrong} faults in {count:,} cases")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--backend")
    parser.add_argument("--op", nargs="+")
    parser.add_argument("--open", dest="is_open", action="store_true")
    main(**vars(parser.parse_args()))
