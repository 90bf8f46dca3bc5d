"""`eqsat calibrate` and `eqsat evaluate`. Every time here is synthetic: test data, and no more."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from eqsat import EqsatError, _calibration
from eqsat._core.support.storage import write_csv
from eqsat._settings import profile
from eqsat._toolchains import TOOLCHAINS
from eqsat.extract import Features, analytic
from eqsat.extract.gpu.target import GPU
from eqsat.extract.tuning.fitting import fit, score
from eqsat.extract.tuning.measurements import Measurement, read_measurements, write_measurements
from tests import fake_cupy
from tests.helpers import ROOT

SCALES = dict(zip(GPU.fitted, [2.2, 0.7, 0.8, 0.75, 1.3, 0.85, 0.6], strict=True))
TRUTH = replace(profile("h100"), **{k: getattr(profile("h100"), k) * v for k, v in SCALES.items()})


def synthetic(count=400, noise=0.03):
    random, found = Random(0), []
    for i in range(count):
        blocks, moved = (int(2 ** random.uniform(*ends)) for ends in ((0, 14), (8, 17)))
        part = Features(
            blocks=blocks,
            threads=256,
            registers=32,
            compulsory_bytes=blocks * moved,
            l2_bytes=float(blocks * moved * random.choice([1, 1, 8])),
            instructions=float(int(2 ** random.uniform(3, 11))),
            trips=float(random.choice([1, 2, 16])),
        )
        time_us = round(analytic(part, TRUTH) * random.lognormvariate(0, noise), 3)
        use = "score" if i // 5 % 4 == 0 else "fit"
        found.append(Measurement("h100", f"=g{i // 5}", str(i % 5), use, time_us, [part]))
    return found


def test_fitting_recovers_known_parameters_through_noise():
    fitted = fit(synthetic(), profile("h100"), GPU)
    for name in GPU.fitted:
        assert getattr(fitted, name) == pytest.approx(getattr(TRUTH, name), 0.05), name


def test_the_scores_by_hand():
    plans = [
        Measurement("", g, "", "score", us, [])
        for g, us in zip("aaabb", [1, 2, 4, 1, 3], strict=True)
    ]
    assert score(plans, [2, 1, 4, 1, 1]) == pytest.approx((0.5, (0.5 + 0) / 2, 1.0, 1.0))


@pytest.mark.slow
def test_kept_times_are_fitted_and_scored_with_no_gpu(cli):
    write_measurements(Path("measurements.csv"), synthetic(), GPU)
    assert cli("calibrate --refit -o mine.toml")[0] == 0
    assert profile("mine.toml")._sources["launch_us"].origin == "measured"
    scores = json.loads(cli("evaluate --json")[1])
    assert scores["fitted"]["median_error"] < 0.04 < scores["analytic"]["median_error"]
    assert scores["launches"]["mean_regret"] > scores["fitted"]["mean_regret"]
    assert Path("scores.csv").read_text().count("\n") == 1 + len(scores)
    assert "predicted" in Path("scores.svg").read_text()
    assert "100 plans of 20 graphs" in " ".join(cli("evaluate --cost-model bytes")[1].split())
    prices = [
        json.loads(cli(f"optimize m.onnxtxt --dim n=9 --json {flags}")[1])["after"]["predicted_us"]
        for flags in ("--cost-model fitted --device h100", "--device mine.toml")
    ]
    assert prices[0] == pytest.approx(prices[1])


def test_a_graph_that_was_fitted_on_is_never_scored(cli):
    plans = [each._replace(use="fit") if each.plan == "0" else each for each in synthetic(20)]
    write_measurements(Path("measurements.csv"), plans, GPU)
    assert "none is left to score" in cli("evaluate")[0]


def test_calibration_runs_against_a_stand_in_for_cupy(cli, monkeypatch):
    fake_cupy.install(monkeypatch)
    monkeypatch.setitem(TOOLCHAINS, "gpu", replace(TOOLCHAINS["gpu"], shapes=[(40, 64), (24, 96)]))
    monkeypatch.setattr(_calibration, "HELD_OUT", 2)
    monkeypatch.setattr(fake_cupy.Module, "get_function", lambda *_: lambda *_: None)
    assert cli("calibrate")[0] == 0
    assert {each.use for each in read_measurements(Path("measurements.csv"), [GPU])} == {
        "fit",
        "score",
    }
    assert (profile("device.toml").name, cli("evaluate")[0]) == ("h200", 0)


def test_measurements_of_format_1_still_open():
    first, *_ = plans = read_measurements(
        ROOT / "tests" / "stored" / "format1_synthetic.csv", [GPU]
    )
    assert (len(plans), first.graph, first.parts[0].threads) == (3, "=g0", 256)


def resaved(path, delimiter=",", change=lambda cell: cell, encoding="utf-8-sig"):
    rows, text = list(csv.reader(path.read_text().splitlines())), io.StringIO()
    table = [list(map(change, row)) for row in rows] + [[""] * len(rows[0])]
    csv.writer(text, delimiter=delimiter).writerows(table)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


def test_a_file_as_a_spreadsheet_saves_it_reads_the_same(tmp_path):
    def as_shown(cell):
        if cell.removesuffix(".0").isdigit() and float(cell) > 1e4:
            return f"{float(cell):.14E}"
        return {"False": "FALSE", "fit": "Fit ", "use": " Use"}.get(cell, cell.removesuffix(".0"))

    write_measurements(path := tmp_path / "m.csv", plans := synthetic(9), GPU)
    assert ",=" not in path.read_text()
    assert read_measurements(resaved(path, change=as_shown), [GPU]) == plans


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": ";"}, "not separated by commas"),
        ({"change": lambda cell: cell.replace(".", ",")}, "m.csv:2: .* decimal point"),
        ({"change": lambda cell: cell.replace("trips", "hops")}, "no column 'trips'"),
        ({"change": lambda cell: "3" if cell == "1" else cell}, "format is 3"),
        ({"encoding": "utf-16"}, "not UTF-8"),
    ],
)
def test_another_form_names_the_cause(tmp_path, options, message):
    write_measurements(path := tmp_path / "m.csv", synthetic(2), GPU)
    with pytest.raises(EqsatError, match=message):
        read_measurements(resaved(path, **options), [GPU])


def test_text_in_a_table_is_no_formula(tmp_path):
    write_csv(tmp_path / "t.csv", ["@a"], [["-b"], [-1]])
    assert (tmp_path / "t.csv").read_text().split() == ["'@a", "'-b", "-1"]
