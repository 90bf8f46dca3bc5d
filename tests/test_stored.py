"""Saved plans, and the cache of plans."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import EqsatError
from eqsat._core import encoding
from eqsat._core.ir import ops
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.reductions import Reduction
from eqsat._settings import profile
from eqsat._stored import source_digest
from eqsat.extract._targets import TARGETS
from eqsat.extract.tuning.measurements import read_measurements
from tests.helpers import BACKENDS, SOFTMAX, model_of

KEPT = Path(__file__).parent / "stored"
WEIGHTED = "m (float[2] x) => (float[2] y) <float[2] w = {%s}> { y = Mul(x, w) }"
ONES = np.ones(2, np.float32)


@pytest.fixture
def saved(tmp_path):
    eqsat.compile(model_of(WEIGHTED % "2, 3"), device="cpu").save(tmp_path / "p.plan")
    return tmp_path / "p.plan"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, change(data.decode()) if name == "plan.json" else data)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["format1.plan", "format2.plan"])
def test_a_kept_plan_still_runs(name, backend, searches):
    """The files must never be written again: they stand for those that users have."""
    program, arrays = eqsat.load(KEPT / name, backend), np.load(KEPT / "format1.npz")
    outputs = program(*(arrays[name] for name in program.input_names))
    for output, y in zip(program.output_names, outputs, strict=True):
        np.testing.assert_allclose(y, arrays[output], 1e-4, 1e-4, strict=True)
    assert not searches


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kept_plan_with_a_widening_product_still_runs(backend):
    x = np.float16([[2048, 1.5]])
    assert eqsat.load(KEPT / "format3.plan", backend)(x)[0].tolist() == [[1.5, 2050]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kept_plan_with_open_dimensions_still_runs(backend, searches):
    program = eqsat.load(KEPT / "format4.plan", backend)
    for shape in (3, 8), (9, 5):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        weights, (y, means, sizes) = np.exp(x[:5, ::2]), program(x)
        np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), 1e-5, strict=True)
        np.testing.assert_allclose(means, x.mean(0, keepdims=True), 1e-5, 1e-6, strict=True)
        assert tuple(sizes) == shape
    assert not searches


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kept_plan_with_scans_and_calls_still_runs(backend):
    x, picks = np.float32([[3, 1, 2], [0, 5, 4], [1, 1, 7]]), np.array([[2, 0, 0]] * 3)
    sums, best, picked, added, det = eqsat.load(KEPT / "format5.plan", backend)(x, picks)
    assert sums.tolist() == [[3, 4, 6], [0, 5, 9], [1, 2, 9]]
    assert best.tolist() == [[0, 2], [1, 2], [2, 0]]
    assert picked.tolist() == [[2, 3, 3], [4, 0, 0], [7, 1, 1]]
    assert added.tolist() == [[6, 1, 5], [9, 5, 4], [9, 1, 8]]
    np.testing.assert_allclose(det, 87, 1e-6)


def test_a_kept_plan_still_has_its_names():
    program = eqsat.load(KEPT / "names1.plan", "numpy")
    assert program(ONES)[0].tolist() == [1, 4]
    text = "\n".join(map(str, eqsat.saturate(program).classes()))
    assert all(name in text for name in ("'w'", "'scaled'", "scale (Mul)", "shift (Add)"))
    assert program._graph.names.folded == {"bias": ("table",)}


@pytest.mark.parametrize("line", ["optimize p.plan -o o.onnx", "sweep p.plan --vary sms=1,2"])
def test_a_command_that_needs_a_model_says_so_of_a_plan(cli, saved, line):
    assert "such as a saved plan, and not an ONNX model" in cli(line)[0]


def test_the_kept_plan_has_every_kind_of_row_and_every_op_can_be_saved():
    for number, tags in enumerate(encoding._FORMATS, 1):
        rows = json.loads(zipfile.ZipFile(KEPT / f"format{number}.plan").read("plan.json"))["rows"]
        assert {row[0] for row in rows} >= tags.keys()
    never_planned = {ops.Composite, ops.Convolution, ops.Opaque, ops.Rowwise}
    assert set(ops.OPS) - encoding._TAGS.keys() == never_planned


def test_no_field_is_lost_in_saving():
    for kind in filter(is_dataclass, encoding._TAGS.keys() - {Reduction}):  # Saved by its name.
        saved = encoding._ROWS[encoding._TAGS[kind][-1]][1].replace("*", "").split()
        saved += ["names"] * (kind is Graph)  # They have a member of the archive to themselves.
        assert saved == [field.name for field in fields(kind) if field.init], kind


def test_a_kept_profile_and_measurements_of_a_cpu_still_open():
    device, (first, *_) = (
        profile(KEPT / "format2.toml"),
        read_measurements(KEPT / "format2.csv", TARGETS),
    )
    assert (device.cores, device.l2_bytes, first.graph) == (2, 1 << 19, "copy f32[48,384]")
    assert first.parts[0].read_bytes == 48 * 384 * 4


def test_tags_do_not_follow_the_names_of_classes(saved):
    program = eqsat.load(saved)
    ops.Map.__name__ = "Renamed"  # monkeypatch could not undo this.
    try:
        program.save(saved)
    finally:
        ops.Map.__name__ = "Map"
    assert b'["Map", "mul"]' in zipfile.ZipFile(saved).read("plan.json")


@pytest.mark.parametrize("name", ["a.py", "a/b/c.py", "linked/devices/d.toml", "a/e.cuh", "a/f.h"])
def test_the_cache_key_sees_every_source_file(tmp_path, name):
    (root := tmp_path / "package").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    digests = set()
    for text in "1", "2":
        (root / name).write_text(text)
        digests.add(source_digest(root))
    assert len(digests) == 2


def test_the_commands_save_a_plan_and_run_it_with_no_search(cli, searches):
    assert cli("optimize m.onnxtxt --dim n=3 --save-plan p")[0] == 0
    os.remove("m.onnxtxt")
    np.savez("in.npz", x=np.zeros((3, 6), np.float32))
    assert cli("run p --inputs in.npz --outputs out.npz --check")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], np.full((3, 6), 1 / 6), 1e-6)
    assert "takes no options" in cli("run p --dim n=4")[0]
    assert len(searches) == 1


def test_damage_anywhere_is_refused_by_name_or_does_no_harm(saved):
    whole, refused = saved.read_bytes(), []
    flipped = (whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(0, len(whole), 3))
    for data in (b"", whole[:-30], *flipped):
        saved.write_bytes(data)
        try:
            assert eqsat.load(saved, "numpy")(ONES)[0].tolist() == [2, 3]
        except EqsatError as error:
            refused.append(str(error))
    assert len(refused) > len(whole) / 6
    assert all("p.plan" in message for message in refused)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 9', "format is 9"),
        ('"c"', '"c); exit(0"', "damaged"),
        ('["Loops", ', '["Loops", 1', "damaged"),
    ],
)
def test_a_newer_plan_or_one_with_code_in_it_is_refused(saved, old, new, message):
    rewrite(saved, lambda text: text.replace(old, new))
    with pytest.raises(EqsatError, match=rf"p\.plan.*{message}"):
        eqsat.load(saved)


def test_the_cache_is_keyed_by_graph_options_rules_and_device(searches, tmp_path):
    rule = "from eqsat.rules import *\n@rule\ndef r(x: Tensor):\n    return equal(-(-x), x)\n"
    mine, device = tmp_path / "mine.py", tmp_path / "mine.toml"
    changes = [{}, {"exact": True}, {"device": "a100"}, {"disable": ["split"]}]
    changes += [{"cost_model": "bytes"}, {"extractor": "ilp"}]
    changes += [{"rules": [mine]}, {"device": device}] * 2
    for number, options in enumerate(changes, 1):
        mine.write_text(f"{rule}# {number}")
        device.write_text(f'format = 1\nbase = "h100"\nsms = {number}')
        for _ in range(2):
            assert eqsat.compile(model_of(WEIGHTED % "2, 3"), **options)(ONES)[0].tolist() == [2, 3]
        assert len(searches) == number
    assert eqsat.compile(model_of(WEIGHTED % "2, 4"))(ONES)[0].tolist() == [2, 4]


@pytest.mark.parametrize("options", [{"time_limit": 0}, {"cost_model": lambda kernel, device: 1}])
def test_a_plan_that_could_come_out_otherwise_is_not_cached(cache, options):
    eqsat.compile(model_of(WEIGHTED % "2, 3"), **options)
    assert not list(cache.glob("plans/*"))


def test_a_damaged_entry_is_rebuilt(cache, searches):
    for count in 1, 2, 2:
        assert eqsat.compile(model_of(WEIGHTED % "2, 3"))(ONES)[0].tolist() == [2, 3]
        assert len(searches) == count
        if count == 1:
            (entry,) = cache.glob("plans/*")
            entry.write_bytes(entry.read_bytes()[:-9])


@pytest.mark.slow
def test_the_cache_survives_a_kill_and_writers_side_by_side(tmp_path):
    (path := tmp_path / "m.onnxtxt").write_text(SOFTMAX)
    code = f"import eqsat, os, sys; %s; eqsat.compile({str(path)!r}, 'numpy', dims=dict(n=2)); %s"

    def statuses(*parts):
        lines = ([sys.executable, "-c", code % part] for part in parts)
        return [process.wait() for process in list(map(subprocess.Popen, lines))]

    assert statuses(("os.replace = lambda *_: os.kill(os.getpid(), 9)", "")) == [-9]
    assert statuses(("pass", ""), ("pass", "")) == [0, 0]
    assert statuses(
        (
            "sys.modules['egglog'] = None",
            "assert not {'highspy', 'scipy', 'torch'} & sys.modules.keys()",
        )
    ) == [0]
