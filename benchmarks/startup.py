"""What eqsat costs around its kernels, on the host: starting up, and a cached plan.

python benchmarks/startup.py graphs/suite/full/*
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

CACHED = """
import sys, time, eqsat
compile, start = eqsat.compile, time.perf_counter()
compile(sys.argv[1], "numpy")
print(time.perf_counter() - start)
"""


def process_s(*arguments: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(9))


def cached_ms(model: str) -> float:
    """In a second process, from the file to the program. NumPy and ONNX are imported already."""
    _, second = (subprocess.check_output([sys.executable, "-c", CACHED, model]) for _ in range(2))
    return 1000 * float(second)


def main(models: list[str]) -> None:
    print(f"import eqsat: {process_s('-c', 'import eqsat'):.2f} s, as a whole process")
    print(f"eqsat --help: {process_s('-m', 'eqsat', '--help'):.2f} s")
    print(f"from eqsat import compile: {process_s('-c', 'from eqsat import compile'):.2f} s")
    with tempfile.TemporaryDirectory() as os.environ["EQSAT_CACHE_DIR"]:
        times = list(map(cached_ms, models))
    print(f"a cached plan: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
