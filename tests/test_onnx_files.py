"""A model's files: weights that change under it, and a write that is cut short."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import eqsat
from eqsat import EqsatError
from eqsat._onnx.export import saving
from eqsat._onnx.export.barriers import import_around_barriers
from eqsat._onnx.importer import import_model
from eqsat._onnx.model import read_model
from eqsat._rewriter import rewrite
from eqsat._settings import Settings
from tests.helpers import BACKENDS, in_onnxruntime
from tests.test_export import contents, with_weights


def overwrite(path):
    status = path.stat()
    with path.open("r+b") as file:
        file.write(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))  # Clocks are coarse.


def truncate(path):
    os.truncate(path, 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_program_keeps_the_weights_that_it_was_compiled_with(tmp_path, backend):
    path = with_weights(tmp_path)
    inputs, (want,) = in_onnxruntime(path)
    program = eqsat.compile(path, backend)
    for spoil in overwrite, truncate:
        spoil(tmp_path / "w.onnx.data")
        np.testing.assert_allclose(program(inputs["x"])[0], want, 1e-5, 1e-4)
    program.save(tmp_path / "p.plan")
    (got,) = eqsat.load(tmp_path / "p.plan", "numpy")(inputs["x"])
    np.testing.assert_allclose(got, want, 1e-5, 1e-4)


@pytest.mark.parametrize("spoil", [overwrite, truncate, os.remove])
def test_weights_that_change_during_the_work_are_named(tmp_path, spoil):
    model = read_model(with_weights(tmp_path))
    done = rewrite(model, import_around_barriers(model, {}, {}), Settings())
    spoil(tmp_path / "w.onnx.data")
    before = contents(tmp_path)
    with pytest.raises(EqsatError, match=r"w\.onnx\.data changed"):
        saving.save(model, done.imported, done.onnx_builder, tmp_path / "out.onnx", lambda _: None)
    assert contents(tmp_path) == before
    with pytest.raises(EqsatError, match=r"w\.onnx\.data changed"):
        import_model(model)


# The command line, which waits for a signal once a part of the weights is written.
PAUSING = """
import sys
from eqsat._cli.commands import main
from eqsat._onnx.export.saving import _Weights

def add_and_wait(*arguments, add=_Weights.add):
    add(*arguments)
    print("writing", file=sys.__stdout__, flush=True)
    sys.stdin.read()

_Weights.add = add_and_wait
main()
"""


@pytest.mark.parametrize(
    "name", ["SIGTERM", *(pytest.param(x, marks=pytest.mark.slow) for x in ("SIGHUP", "SIGINT"))]
)
def test_a_signal_during_the_write_leaves_nothing_behind(tmp_path, name):
    path, number = with_weights(tmp_path), signal.Signals[name]
    before = contents(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-c", PAUSING, "optimize", path, "-o", tmp_path / "out.onnx"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # Under nohup it is ignored.
    ) as process:
        assert process.stdout.readline() == "writing\n"
        assert len(list(tmp_path.iterdir())) == len(before) + 1
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert "Traceback" not in process.stderr.read()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", [1, 2])
def test_a_signal_between_the_renames_leaves_both_files_or_neither(tmp_path, monkeypatch, renames):
    def replace_then_stop(source, target, replace=os.replace):
        replace(source, target)
        done.append(target)
        if len(done) == renames:
            raise SystemExit(143)

    path, done = with_weights(tmp_path), []
    monkeypatch.setattr(os, "replace", replace_then_stop)
    with pytest.raises(SystemExit):
        eqsat.optimize(path, tmp_path / "out.onnx")
    new = contents(tmp_path).keys() - {"w.onnx", "w.onnx.data"}
    assert new == ({"out.onnx", "out.onnx.data"} if renames == 2 else set())
