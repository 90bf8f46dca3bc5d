"""Times the NumPy functions as they are, under `jax.jit` and under `eqsat.jit`, in turns.

    python benchmarks/numpy_peers.py [NAME...]
    python benchmarks/numpy_peers.py --scans

Each result is first compared with NumPy's. With `--scans`, it times `cumsum` at growing lengths.
"""

import argparse
import statistics
import time
from functools import partial

import jax
import numpy as np
from cpu_timing import (
    describe_machine,
    in_turns,
    keep_freed_memory,
    print_header,
    print_row,
    relative_error,
)
from numpy_functions import FUNCTIONS
from numpy_functions_in_jax import in_jax

import eqsat

# NumPy's own rounding is in the difference too, so these are wider than the numerics contract's.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
SCAN_LENGTHS = [10**n for n in range(4, 9)]


def is_right(got, want) -> bool:
    pairs = zip(*map(jax.tree.leaves, (got, want)), strict=True)
    return all(
        relative_error([np.asarray(x, float)], [np.asarray(y, float)])
        <= TOLERANCES.get(y.dtype.name, 0)
        for x, y in pairs
    )


def times_us(function, arguments) -> tuple[dict[str, float], float]:
    """Of a call by each, and the seconds of eqsat's first call."""
    in_xla, ours = in_jax(function), eqsat.jit(function, backend="cpu")
    on_device = jax.device_put(arguments)
    calls = {
        "numpy": partial(function, *arguments),
        "jax": lambda: jax.block_until_ready(in_xla(*on_device)),
        "eqsat": partial(ours, *arguments),
    }
    start = time.perf_counter()
    calls["eqsat"]()
    first_s = time.perf_counter() - start
    for name in "jax", "eqsat":
        if not is_right(calls[name](), calls["numpy"]()):
            print(f"{function.__name__}: the result of {name} differs from NumPy's")
    return in_turns(calls, rounds=5, seconds=0.15), first_s


def compare(names: list[str]) -> None:
    print_header(
        ["Function", "NumPy, ms", "JAX, ms", "eqsat, ms", "Over NumPy", "Over JAX", "First call, s"]
    )
    gains = []
    for name in names or FUNCTIONS:
        function, arguments = FUNCTIONS[name]
        us, first_s = times_us(function, arguments(np.random.default_rng(0), int))
        gains.append([us[peer] / us["eqsat"] for peer in ("numpy", "jax")])
        times = (f"{each / 1000:.2f}" for each in us.values())
        print_row(name, *times, *(f"{gain:.2f}x" for gain in gains[-1]), f"{first_s:.1f}")
    means = (statistics.geometric_mean(column) for column in zip(*gains, strict=True))
    print_row("Geometric mean", "", "", "", *(f"{mean:.2f}x" for mean in means), "")


def scans() -> None:
    print_header(["Length", "NumPy, ms", "eqsat, ms", "eqsat, ns an element"])
    for length in SCAN_LENGTHS:
        x = np.random.default_rng(0).random(length, np.float32)
        ours = eqsat.jit(lambda x: np.cumsum(x), backend="cpu")
        ours(x)
        us = in_turns({"numpy": x.cumsum, "eqsat": partial(ours, x)}, seconds=0.4)
        times = (f"{each / 1000:.3f}" for each in us.values())
        print_row(f"{length:,}", *times, f"{us['eqsat'] * 1000 / length:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scans", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    keep_freed_memory()
    print(describe_machine())
    scans() if options.scans else compare(options.names)
