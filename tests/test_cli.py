"""The command line, as users and scripts meet it."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

from eqsat._core.ir.dtypes import DType
from eqsat._program import Program
from eqsat.runtime.cuda.detection import gpu_name
from tests.helpers import ROOT, SOFTMAX, command, onnx_text

EXAMPLE = ROOT / "examples" / "residual_norm.onnxtxt"


def test_json_is_one_object(cli, tmp_path):
    status, out = cli("optimize m.onnxtxt --dim n=4096 --json --emit-cuda cuda --device h200")
    report = json.loads(out)
    assert (status, report["device"], report["stop_reason"]) == (0, "h200", "saturated")
    assert report["after"]["kernels"] == 1 < report["before"]["kernels"]
    assert report["after"]["bytes_moved"] == 2 * 4096 * 6 * 4
    assert report["after"]["library_calls"] == 0
    assert report["after"]["predicted_us"] < report["before"]["predicted_us"]
    assert min(report["enodes"], report["seconds"]) > 0
    assert (tmp_path / "cuda" / "m.cu").read_text().count("__global__") == 1


def test_the_table_shows_kernels_and_rules(cli):
    status, out = cli("optimize m.onnxtxt --input-shape x=5x6")
    assert status == 0
    assert all(word in out for word in ("before", "after", "kernel0", "inline_reduce", "predicted"))


def test_run_reads_and_writes_arrays_by_name(cli):
    np.savez("in.npz", x=np.zeros((2, 6), np.float32))
    status, out = cli("run m.onnxtxt --inputs in.npz --outputs out.npz --check --backend emulate")
    assert (status, "Ran on emulate" in out) == (0, True)
    np.testing.assert_allclose(np.load("out.npz")["y"], np.full((2, 6), 1 / 6), 1e-6)


def test_bfloat16_survives_an_archive(cli, tmp_path):
    model = onnx_text("m (bfloat16[2] x) => (bfloat16[2] file) { file = Neg(x) }")
    (tmp_path / "b.onnxtxt").write_text(model)
    np.savez("in.npz", x=np.array([1.5, -2], DType.BF16.numpy))
    assert cli("run b.onnxtxt --inputs in.npz --outputs out.npz")[0] == 0
    assert np.load("out.npz")["file"].view(DType.BF16.numpy).tolist() == [-1.5, 2]


def test_a_mismatch_fails_the_check_and_writes_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(Program, "__call__", lambda self, x: (np.zeros_like(x),))
    status, _ = cli("run m.onnxtxt --dim n=2 --check --outputs out.npz")
    assert "does not match" in status
    assert os.listdir(tmp_path) == ["m.onnxtxt"]


def test_a_failed_write_keeps_the_old_file(cli, monkeypatch, tmp_path):
    def full(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.npz").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    assert "No space left" in cli("run m.onnxtxt --dim n=2 --outputs out.npz")[0]
    assert sorted(os.listdir(tmp_path)) == ["m.onnxtxt", "out.npz"]
    assert (tmp_path / "out.npz").read_text() == "old"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("optimize absent.onnx", "No such file"),
        ("optimize cut.onnx", "truncated"),
        ("optimize cut.onnxtxt", "truncated"),
        ("optimize empty.onnx", "empty"),
        ("optimize odd.onnxtxt --dim n=2", "does not model the op 'Frobnicate'"),
        ("optimize m.onnxtxt", "add --dim n=SIZE"),
        ("optimize m.onnxtxt --dim n", "as in --dim batch=8"),
        ("optimize m.onnxtxt --dim k=2", "no dimension named 'k'"),
        ("optimize m.onnxtxt --dim n=-2", "0 or more"),
        ("optimize m.onnxtxt --input-shape x=2x5", "must have the shape"),
        ("optimize m.onnxtxt --dim n=2 --device z80", "choose from a10, a100, b200, h100"),
        ("optimize m.onnxtxt --dim n=2 --disable fusoin", "did you mean fusion"),
        ("optimize m.onnxtxt --dim n=2 --time-limit -1", "0 seconds or more"),
        ("optimize m.onnxtxt --dim n=2 --cost-model best", "choose from analytic"),
        ("optimize m.onnxtxt --dim n=2 --cost-model fitted", "cannot read measurements.csv"),
        ("optimize m.onnxtxt --dim n=2 --extractor no.py:f", "no such file"),
        ("optimize m.onnxtxt --dim n=2 --save-plan m.onnxtxt", "would overwrite"),
        *[("optimize m.onnxtxt --dim n=2 --autotune 3", "none was found")] * (not gpu_name()),
        ("run m.onnxtxt --dim n=2 --threads 0", "threads must be a whole number"),
        *[("calibrate --device h100", "nothing was measured")] * (not gpu_name()),
        ("run m.onnxtxt --dim n=2 --backend tpu", "choose from auto"),
        ("run m.onnxtxt --inputs wide.npz", "must have the dtype float32"),
        ("run m.onnxtxt --inputs wide.npz --dim n=3", "must have the shape [n=3, 6]"),
        ("run m.onnxtxt --inputs other.npz", "no array named 'x'"),
        ("run m.onnxtxt --inputs cut.onnx", "not a whole .npz"),
        ("run m.onnxtxt --inputs wide.npz --outputs wide.npz", "would overwrite"),
        ("run m.onnxtxt --dim n=2 --outputs absent/out.npz", "does not exist"),
        *[("run m.onnxtxt --dim n=2 --backend cuda", "use the cpu back end")] * (not gpu_name()),
    ],
)
def test_bad_input_gets_one_clear_line(cli, tmp_path, line, message):
    (tmp_path / "cut.onnx").write_bytes(onnx.parser.parse_model(SOFTMAX).SerializeToString()[:30])
    (tmp_path / "cut.onnxtxt").write_text(SOFTMAX[:-9])
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "odd.onnxtxt").write_text(SOFTMAX.replace("Softmax", "Frobnicate"))
    np.savez("wide.npz", x=np.zeros((2, 6)))
    np.savez("other.npz", z=np.zeros(1))
    status, out = cli(line)
    assert message in status
    assert "\n" not in status
    assert not out


def test_text_as_windows_saves_it_reads_the_same(cli, tmp_path):
    (tmp_path / "w.ONNXTXT").write_bytes(SOFTMAX.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("run w.ONNXTXT --dim n=2 --check") == cli("run m.onnxtxt --dim n=2 --check")


@pytest.mark.slow
def test_plans_and_source_repeat_from_process_to_process(tmp_path):
    found = []
    for seed in "12":
        arguments = "optimize", EXAMPLE, "--json", "--device", "tiny", "--emit-cuda", tmp_path
        done = command(*arguments, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        source = (tmp_path / "residual_norm.cu").read_text()
        found.append((json.loads(done.stdout) | {"seconds": 0}, source))
    assert found[0] == found[1]


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "eqsat", "optimize", EXAMPLE, "--json"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(line, stdout=subprocess.PIPE, stderr=theirs, env=environment, check=True)
    assert json.loads(done.stdout)["after"]["kernels"] == 1
    os.set_blocking(ours, False)
    assert b"Extracting" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


def test_a_signal_during_a_check_ends_verify_quietly():
    code = """import os, signal
from eqsat._cli.commands import main
from eqsat.rules._verifier import checks
run, calls = checks._run, []
def interrupted(*arguments):
    calls.append(arguments)
    if len(calls) == 10:  # By now Hypothesis draws the examples.
        os.kill(os.getpid(), signal.SIGTERM)
    return run(*arguments)
checks._run = interrupted
main()"""
    line = [sys.executable, "-c", code, "verify", "reshape_twice"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (143, "")
