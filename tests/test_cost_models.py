"""Cost models and device profiles that plug in, sweeps, and tuning."""

import json
import math
from pathlib import Path

import pytest

import eqsat
from eqsat import EqsatError, _api
from eqsat._optimizer import extract, search
from eqsat._settings import profile
from eqsat.extract import analytic
from eqsat.extract._profile import parameters
from eqsat.extract._profile_files import as_toml
from eqsat.extract._targets import MODELS
from eqsat.extract.gpu.detection import device_for
from eqsat.extract.gpu.target import GPU
from eqsat.runtime.cuda.timing import CudaTimer, Timing
from tests import fake_cupy
from tests.helpers import ROOT, assert_right, model_of, parsed, planned, unprobed

LONG_ROW = "m (float[1,200000] x) => (float[1,200000] y) { y = Softmax(x) }"
NETWORK = """m (float[6,40] x, float[40,8] w) => (float[6,8] y, float[6,40] same) {
    s = Softmax(x)
    p = MatMul(s, w)
    y = Relu(p)
    same = Identity(x)
}"""


def test_any_model_gives_a_right_plan():
    found = search(graph := parsed(NETWORK), unprobed())
    for model in *MODELS.values(), lambda *_: 0, lambda *_: math.inf:
        assert_right(graph, extract(found, unprobed(cost_model=model)).after, backends=["numpy"])


def test_a_product_is_not_repeated_to_save_a_scale():
    graph = parsed("""m (float[4,2] x) => (float[4,2] y) <float[2,2] w = {1,2,3,4}, float k = {3}> {
        p = MatMul(x, w)
        q = Div(p, k)
        e = Erf(q)
        y = Mul(p, e)
    }""")
    assert planned(graph, disable=["matmul_as_sum"]).library_calls == 1


def test_one_egraph_serves_several_models(monkeypatch):
    egraph = eqsat.saturate(model_of(LONG_ROW))
    egraph.extract(device="a100")  # Each target has split factors of its own.
    monkeypatch.setattr(_api, "search", None)
    split, whole = (egraph.extract(device="h100", cost_model=m) for m in (analytic, "launches"))
    assert (split.kernels, whole.kernels, whole.predicted_us) == (2, 1, 1.0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "the cost model mine failed at c.py:2: ZeroDivisionError"),
        ("return float('nan')", "but gave nan"),
        ("return -kernel.threads", "but gave -"),
        ("pass", "but gave None"),
        ("return (", "c.py:2"),
    ],
)
def test_a_bad_model_gets_a_clear_error(cli, body, message):
    Path("c.py").write_text(f"def mine(kernel, device):\n    {body}\n")
    assert message in cli("optimize m.onnxtxt --dim n=2 --cost-model c.py:mine")[0]


@pytest.mark.parametrize("name", ["h100", "h200", "a100"])
def test_a_bundled_profile_has_sources_and_survives_a_round_trip(name, tmp_path):
    device = profile(name)
    assert all(device._sources[parameter].source for parameter in parameters(type(device)))
    assert "measured" not in {source.origin for source in device._sources.values()}
    (tmp_path / "d.toml").write_bytes(
        as_toml(device, GPU).replace("\n", "\r\n").encode("utf-8-sig")
    )
    again = profile(tmp_path / "d.toml")
    assert (again, again._sources) == (device, device._sources)


def test_a_profile_of_format_1_still_opens():
    device = profile(ROOT / "tests" / "stored" / "format1.toml")
    assert (device.name, device.sms, device.dram_bytes_per_us) == ("h200", 132, 4.3e6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "h100"', "must say format = 1"),
        ("format = 3", "format is 3"),
        ("format = 2", "its target must be one of gpu"),
        ("format = 1\nsms = 4", "lacks cycles_per_us"),
        ("format = 1\nsms = ", "line 2|end of document"),
        ('format = 1\nbase = "z80"', "no device profile is named 'z80'"),
        ("format = 1\nsm = 4", "no parameter is named 'sm'"),
        ("format = 1\nsms = 0", "sms must be from 1"),
        ("format = 1\nsms = 2.5", "whole number"),
        ('format = 1\nsms = "many"', "must be a number"),
        ("format = 1\nmax_cluster = 3", "must be one of"),
        ('format = 1\ndram_bytes_per_us = {value = 3000, unit = "GB/s"}', "must be in bytes/us"),
    ],
)
def test_a_bad_profile_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "d.toml").write_text(text)
    with pytest.raises(EqsatError, match=rf"d\.toml: .*({message})"):
        profile(tmp_path / "d.toml")


def test_the_gpu_at_hand_is_detected():
    hopper = {"MultiProcessorCount": 132}
    assert device_for("NVIDIA H200", 90, hopper) == profile("h200")
    assert device_for("NVIDIA H100 80GB HBM3", 90, hopper) == profile("h100")
    memory = {"MemoryClockRate": 6_251_000, "GlobalMemoryBusWidth": 192}
    other = device_for("NVIDIA L40", 89, {"MultiProcessorCount": 58, **memory})
    assert (other.name, other.sms, other.max_cluster) == ("NVIDIA L40", 58, 1)
    assert other.dram_bytes_per_us == pytest.approx(0.9 * 300e3, 0.01)
    newest = device_for("NVIDIA GeForce RTX 5090", 120, {"MultiProcessorCount": 170})
    assert (newest.sms, newest.max_cluster) == (170, 8)


@pytest.mark.parametrize(
    ("reported", "capability", "sms", "name"),
    [
        ("Tesla T4", 75, 40, "t4"),
        ("NVIDIA A100-SXM4-80GB", 80, 108, "a100"),
        ("NVIDIA A10", 86, 72, "a10"),
        ("NVIDIA L4", 89, 58, "l4"),
        ("NVIDIA L40S", 89, 142, "l40s"),
        ("NVIDIA GeForce RTX 4090", 89, 128, "rtx4090"),
        ("NVIDIA B200", 100, 148, "b200"),
    ],
)
def test_a_gpu_is_known_by_the_name_that_cuda_reports(reported, capability, sms, name):
    assert device_for(reported, capability, {"MultiProcessorCount": sms}) == profile(name)


def test_a_sweep_of_a_device_parameter_shows_where_the_split_stops_paying(cli):
    Path("r.onnxtxt").write_text(f'<ir_version: 10, opset_import: ["" : 21]>{LONG_ROW}')
    points = json.loads(cli("sweep r.onnxtxt --vary launch_us=0.5,500 --device h100 --json")[1])
    assert [(point["launches"], point["split"] > 1) for point in points] == [(2, True), (1, False)]
    assert Path("sweep.csv").read_text().startswith("launch_us,launches")
    assert "launch_us" in Path("sweep.svg").read_text()
    for vary, message in (
        ("n", "cannot read"),
        ("k=1", "cannot vary 'k'"),
        ("sms=0..8", "cannot read"),
    ):
        assert message in cli(f"sweep m.onnxtxt --vary {vary}")[0]


def test_tuning_keeps_the_fastest_of_distinct_plans_and_remembers_it(cli, monkeypatch):
    """The times are made up."""
    fake_cupy.install(monkeypatch)
    timed = []

    def time(self, plan, inputs, by_step):
        timed.append(plan)
        return Timing(abs(len(timed) - 3), [])

    monkeypatch.setattr(CudaTimer, "plan", time)
    for _ in range(2):
        found = json.loads(cli("optimize m.onnxtxt --dim n=5000 --autotune 4 --json")[1])
        assert found["after"]["predicted_us"] == timed[2].predicted_us
        assert len(set(map(str, timed))) == len(timed) == 4
    assert (prices := [plan.predicted_us for plan in timed]) == sorted(prices)
