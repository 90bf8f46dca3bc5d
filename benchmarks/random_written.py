"""Writes random models back with open dimensions, and compares them in onnxruntime at many sizes.

python benchmarks/random_written.py [COUNT]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.random_onnx.written_open import chain_fault, judge_written, node_fault


def main(count: int) -> int:
    wrong = 0
    for kind, fault_of in ("chains of views", chain_fault), ("single nodes", node_fault):
        compared, faults = judge_written(fault_of, range(count))
        print(
            *faults,
            f"{count:,} {kind}: {compared:,} runs compared, {len(faults)} wrong",
            sep="\n\n",
        )
        wrong += len(faults)
    return min(wrong, 1)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
