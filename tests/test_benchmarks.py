"""The parts of the benchmarks that need no GPU. Any times here are made up."""

import csv
import json
import math
import runpy
import tomllib

import numpy as np
import pytest

import eqsat
from benchmarks.numpy_functions import FUNCTIONS
from tests.helpers import FASTEST, ROOT


def test_the_report_takes_the_best_peer_that_was_right(tmp_path, capsys):
    script = runpy.run_path(ROOT / "benchmarks" / "peers_report.py")
    times = {"eqsat": 10, "eager": 40, "inductor": 20, "xla": 1, "floor": 9}
    with (tmp_path / "t.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, script["COLUMNS"])
        table.writeheader()
        for runner, us in times.items():
            row = {"graph": "g", "group": "mixed", "runner": runner, "kernel_us": us, "wall_us": 50}
            table.writerow(row | {"status": "wrong" if runner == "xla" else "ok"})
    script["report"](tmp_path / "t.csv")
    printed = capsys.readouterr().out
    assert "g on xla: wrong" in printed
    assert "2.00x, at worst 2.00x; by the wall 1.00x; median 90% of the floor" in printed
    assert "best peer" in (tmp_path / "t.svg").read_text()


def test_a_row_that_failed_is_tried_again_and_its_last_try_counts(tmp_path):
    script = runpy.run_path(ROOT / "benchmarks" / "peers_report.py")
    tries = ["g,eqsat,failed", "g,eager,ok", "g,xla,wrong", "h,eqsat,failed", "g,eqsat,ok"]
    (tmp_path / "t.csv").write_text("\n".join(["graph,runner,status", *tries]))
    rows = script["read"](tmp_path / "t.csv")
    assert (len(rows), script["finished"](rows)) == (4, {("g", "eqsat"), ("g", "eager")})


def test_an_extra_brings_jax_for_a_gpu():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "jax[cuda13]" in project["optional-dependencies"]["gpu-report"]


def test_the_gpu_report_goes_on_past_a_failure_and_resumes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(ROOT / "benchmarks" / "gpu_report.py")
    report, step, mended = script["report"], script["Step"], tmp_path / "mended"
    report.__globals__["STEP_SECONDS"] = 0
    assert not report(tmp_path, [step("hangs", ["sleep", 600])], "T4")
    report.__globals__["STEP_SECONDS"] = 600
    steps = [
        step("fails", ["ls", mended]),
        step("missing", [mended / "tool"]),
        step("once", ["mkdir", mended]),  # It would fail if it ran again.
    ]

    def statuses(gpu):
        passed = report(tmp_path, steps, gpu)
        summary = json.loads((tmp_path / "summary.json").read_text())
        return passed, [each["status"].split(":")[0] for each in summary.values()]

    assert statuses(None) == (True, ["out of time", "not run", "not run", "not run"])
    assert statuses("T4") == (False, ["out of time", "failed", "failed", "passed"])
    assert statuses("T4") == (False, ["out of time", "passed", "failed", "passed"])


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_numpy_function_runs_unchanged(name):
    function, arguments = FUNCTIONS[name]
    given = arguments(np.random.default_rng(0), lambda size: math.isqrt(size) + 1)
    got, want = eqsat.jit(function, backend=FASTEST, effort="quick")(*given), function(*given)
    for x, y in zip(*(r if type(r) is tuple else [r] for r in (got, want)), strict=True):
        scale = abs(y).max() * {"float32": 1e-5, "float64": 1e-12}.get(y.dtype.name, 0)
        np.testing.assert_allclose(x, y, rtol=0, atol=scale, strict=True)
