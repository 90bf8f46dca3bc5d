"""A target that knows nothing of GPUs gets plans, files and every command by being registered."""

import json
import zipfile
from pathlib import Path

import pytest

import eqsat
from eqsat import EqsatError
from eqsat._core.cpu.reuse import FUNCTION_INSTRUCTIONS
from eqsat._core.gpu.functions import CUDA_FUNCTIONS
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.functions import FUNCTIONS
from eqsat._core.ir.reductions import MAX, SUM
from eqsat._inspection import egraph as _egraph
from eqsat._settings import profile
from eqsat.extract import analytic
from eqsat.extract._targets import rescheduled, target_of_plan
from eqsat.extract.gpu.target import GPU
from tests import serial_target
from tests.helpers import ROOT, assert_right, graph_of, model_of, planned, tensor
from tests.serial_target import SERIAL, Counts
from tests.test_cost_models import LONG_ROW
from tests.test_schedules import group_scale

MODEL = "m.onnxtxt --dim n=500 --device serial"


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path_factory):
    remove = serial_target.install(monkeypatch, tmp_path_factory.mktemp("profiles"))
    yield
    remove()


def test_every_function_has_its_cuda_and_its_cost_on_a_cpu():
    assert CUDA_FUNCTIONS.keys() == FUNCTIONS.keys()
    assert FUNCTION_INSTRUCTIONS.keys() >= FUNCTIONS.keys()


def test_the_public_analytic_model_takes_any_target():
    assert analytic(Counts(moved_bytes=10_000), profile("core")) == 3


def test_independent_kernels_stay_apart_unless_the_target_packs_them():
    graph = graph_of(*(b.reduce(MAX, tensor(n, 64, name=str(n)), [1]) for n in (30, 17)))
    assert [len(planned(graph, device).steps) for device in ("h100", "core")] == [1, 2]


def test_a_plan_with_a_bundle_runs_on_a_back_end_of_another_target():
    tiles = [composites.softmax(tensor(30, 40, name=str(axis)), [axis]) for axis in (0, 1)]
    graph = graph_of(b.concat(tiles, 0))
    plan = planned(graph, "core")
    assert (target_of_plan(plan), [len(step.segments) for step in plan.steps]) == (SERIAL, [2])
    assert target_of_plan(rescheduled(plan, profile("h100"))) is GPU
    assert_right(graph, plan)


def test_a_last_block_becomes_a_step_of_its_own():
    graph = graph_of(b.reduce(SUM, tensor(400_000)))
    (launch,) = (plan := planned(graph, "a100")).steps
    moved = rescheduled(plan, profile("core"))
    assert [step.work for step in moved.steps] == [*launch.work.parts, launch.work.last_block]
    assert_right(graph, moved)


def test_groups_are_offered_and_accepted_only_where_the_target_has_them():
    graph = graph_of(*group_scale(tensor(5, 24), 8))
    assert {kernel.group for kernel, _ in planned(graph, "core").segments} == {1}
    with pytest.raises(EqsatError, match="groups of 8 columns"):
        rescheduled(planned(graph), profile("core"))


def test_an_egraph_is_searched_again_once_for_other_factors(monkeypatch):
    egraph, searched, search = eqsat.saturate(model_of(LONG_ROW)), [], _egraph.search
    egraph.extract(backend="numpy", device="h100")
    monkeypatch.setattr(_egraph, "search", lambda *given: searched.append(0) or search(*given))
    programs = [egraph.extract(backend="numpy", device=x) for x in ("core", "h100", "core")]
    assert ([program.kernels for program in programs], len(searched)) == ([1, 2, 1], 1)


@pytest.mark.parametrize(("device", "version"), [("h100", 1), ("core", 2)])
def test_only_plans_of_other_targets_need_format_2(cli, device, version):
    assert cli(f"optimize m.onnxtxt --dim n=3 --device {device} --save-plan p")[0] == 0
    assert json.loads(zipfile.ZipFile("p").read("plan.json"))["format"] == version
    assert cli("run p --check")[0] == 0


def test_reports_speak_in_the_terms_of_the_target(cli):
    assert "kernel0: unrolled by 4" in cli(f"optimize {MODEL} --autotune 2")[1]
    found = json.loads(cli(f"bench {MODEL} --json")[1])
    assert found["serial"] == "one core"
    assert "blocks" not in found["after"]["steps"][0]
    assert cli(f"sweep {MODEL} --vary call_us=1,2")[0] == 0
    assert Path("sweep.csv").read_text().startswith("call_us,launches,kernels,split,predicted_us")
    assert cli(f"explain {MODEL}")[0] == 0
    page = Path("report.html").read_text()
    assert all(text in page for text in ("Pseudocode", "<td>memory</td>", "more on memory"))
    assert "needs a plan for a GPU" in cli(f"optimize {MODEL} --emit-cuda out")[0]


def test_calibration_fits_the_parameters_of_the_target(cli):
    assert cli("calibrate --device serial")[0] == 0
    assert Path("measurements.csv").read_text().startswith("format,target,device")
    assert Path("device.toml").read_text().startswith('format = 2\ntarget = "serial"')
    fitted = profile("device.toml")
    assert (fitted.call_us, fitted.bytes_per_us) == pytest.approx((2, 5e3), 0.02)
    assert json.loads(cli("evaluate --json")[1])["fitted"]["median_error"] < 0.02
    assert "which is no gpu" in cli("evaluate --device h100")[0]


def test_files_of_one_target_do_not_serve_another(cli):
    kept = ROOT / "tests" / "stored" / "format1_synthetic.csv"
    assert "which is no serial" in cli(f"optimize {MODEL} --cost-model fitted:{kept}")[0]
    Path("d.toml").write_text('format = 2\ntarget = "serial"\nbase = "h100"')
    with pytest.raises(EqsatError, match="no device profile is named 'h100'; choose from core"):
        profile("d.toml")
