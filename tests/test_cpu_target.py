"""Planning for the CPU: the defaults, the commands that measure, and the bundled profile."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat._core.ir import builder as b
from eqsat._core.ir.reductions import SUM
from eqsat._settings import profile
from eqsat._toolchains import TOOLCHAINS
from eqsat.extract import Device, Features, analytic
from eqsat.extract._targets import TARGETS, pricer_for
from eqsat.extract.cpu.target import CPU
from eqsat.extract.tuning.fitting import fit, held_out, predictions, score
from eqsat.extract.tuning.measurements import read_measurements
from eqsat.runtime.cuda.detection import gpu_name
from tests import test_schedules as graphs
from tests.helpers import graph_of, model_of, planned, tensor

LONG_ROW = "m (float[1,262144] x) => (float[1,1] y) { y = ReduceSum(x) }"
ONES = np.ones((1, 262144), np.float32)
without_gpu = pytest.mark.skipif(bool(gpu_name()), reason="auto is cuda here")


@without_gpu
def test_every_way_in_plans_for_the_cpu_and_runs_there(tmp_path):
    eqsat.compile(model_of(LONG_ROW)).save(tmp_path / "p")
    for program in (
        eqsat.compile(model_of(LONG_ROW)),
        eqsat.load(tmp_path / "p", threads=2),
        eqsat.saturate(model_of(LONG_ROW)).extract(threads=2),
        eqsat.jit(lambda x: x.sum(), threads=2).program(ONES),
    ):
        assert (program.backend, "lanes" in str(program), program(ONES)[0]) == (
            "cpu",
            True,
            ONES.size,
        )


@without_gpu
def test_optimize_still_plans_for_an_h100(cli):
    for flag, device in ("", "h100"), ("--device cpu", "cpu"):
        assert json.loads(cli(f"optimize m.onnxtxt --dim n=3 --json {flag}")[1])["device"] == device


def test_a_cost_model_for_the_gpus_features_keeps_working():
    def mine(kernel, device):
        assert (type(kernel), type(device)) == (Features, Device)
        return analytic(kernel, device) + 20 * kernel.launches + 0 * device.sms * kernel.blocks

    ours, theirs = (eqsat.compile(model_of(LONG_ROW), x, cost_model=mine) for x in ("cpu", "numpy"))
    assert (str(ours), ours.predicted_us, ours(ONES)[0]) == (
        str(theirs),
        theirs.predicted_us,
        ONES.size,
    )


def test_a_plan_for_either_target_runs_on_the_other_and_is_saved_as_it_was(tmp_path):
    for device, backend in ("h100", "cpu"), ("cpu", "emulate"):
        program = eqsat.compile(model_of(LONG_ROW), backend, device)
        program.save(tmp_path / "p")
        assert program(ONES)[0] == ONES.size
        assert str(eqsat.load(tmp_path / "p", "numpy")) == str(
            eqsat.compile(model_of(LONG_ROW), "numpy", device)
        )


def test_the_threads_have_no_say_in_the_plan():
    assert len({str(eqsat.compile(model_of(LONG_ROW), "cpu", threads=n)) for n in (1, 2, 16)}) == 1


@pytest.mark.parametrize(
    ("build", "shape", "holds"),
    [
        (graphs.softmax, (4, 30), lambda k, s: s.chunks == 1),
        (graphs.softmax, (65536, 1024), lambda k, s: s.keeps and s.streams and s.chunks > 1),
        (graphs.softmax, (2048, 50257), lambda k, s: s.streams),
        (graphs.column_sum, (9000, 8000), lambda k, s: s.vector.on_rows),
        (graphs.transposed, (5000, 4096), lambda k, s: s.jam.extent == s.lanes),
        (graphs.rows_and_columns, (8192, 16384), lambda k, s: k.folds and k.reductions),
        (graphs.group_scale, (8192, 8192), lambda k, s: k.group > 1 and len(k.outputs) == 2),
        (lambda x: [b.reduce(SUM, x, [1])], (1, 1 << 26), lambda k, s: k.rows > 1 < s.chunks),
    ],
)
def test_the_cost_model_chooses_what_suits_the_shape(build, shape, holds):
    plan = planned(graph_of(*build(tensor(*shape))), "zen3")
    assert holds(*max(plan.steps, key=lambda step: step.predicted_us).segments[0]), plan


def test_bench_measures_each_step_and_ends_with_the_speed_up(cli):
    found = json.loads(cli("bench m.onnxtxt --dim n=50 --device cpu --threads 2 --json")[1])
    steps = [step for plan in ("before", "after") for step in found[plan]["steps"]]
    assert len(steps) > 2
    assert all(each["measured_us"] > 0 for each in (found["floor"], found["after"], *steps))
    assert (
        "speed-up over the unfused plan"
        in cli("bench m.onnxtxt --dim n=50 --device cpu")[1].splitlines()[-1]
    )


def test_autotuning_keeps_a_right_plan():
    assert eqsat.compile(model_of(LONG_ROW), "cpu", autotune=3)(ONES)[0] == ONES.size


def test_sweep_and_explain_speak_of_the_cpu(cli):
    line = "sweep m.onnxtxt --device cpu --dim n=100000 --vary cores=1,8 --json"
    one, eight = json.loads(cli(line)[1])
    assert one["predicted_us"] > 2 * eight["predicted_us"]
    assert cli("explain m.onnxtxt --device cpu --dim n=9")[0] == 0
    assert "LLVM IR" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_calibration_gives_a_profile_and_measurements_that_plan(cli, monkeypatch):
    quick = replace(TOOLCHAINS["cpu"], shapes=[(9, 70), (200, 600), (40, 40), (64, 96)], turns=1)
    kernels = {name: quick.kernels[name] for name in ("row_sum", "softmax", "centre")}
    monkeypatch.setitem(TOOLCHAINS, "cpu", replace(quick, kernels=kernels))
    assert cli("calibrate --device cpu --threads 2")[0] == 0
    assert profile("device.toml").cores == 2
    assert json.loads(cli("evaluate --json")[1]).keys() >= {"analytic", "fitted"}
    assert cli("run m.onnxtxt --dim n=9 --backend cpu --device device.toml --check")[0] == 0
    assert "lanes" in str(eqsat.compile(model_of(LONG_ROW), "cpu", cost_model="fitted"))


@pytest.mark.slow
def test_the_bundled_profile_is_the_fit_of_the_bundled_measurements():
    measurements, device = read_measurements(CPU.bundled / "zen3.csv", TARGETS), profile("zen3")
    scored = held_out(measurements)
    ours, again = (
        predictions(scored, pricer_for(x)) for x in (device, fit(measurements, device, CPU))
    )
    np.testing.assert_allclose(ours, again, 0.05)
    assert score(scored, ours).median_error < 0.2
