"""The package works once installed outside the checkout, with no extras."""

import os
import re
import subprocess
import sys
import venv
from functools import partial

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.packaging


def run(*line, cwd, env=None):
    done = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_and_a_git_url_both_install(tmp_path):
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", ROOT, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    venv.create(tmp_path / "env")
    python, eqsat = tmp_path / "env/bin/python", tmp_path / "env/bin/eqsat"
    uv = sys.executable, "-m", "uv", "--quiet"
    example = ROOT / "examples" / "residual_norm.onnxtxt"
    no_compiler = os.environ | {"PATH": str(tmp_path / "env/bin")}
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    script = "\n".join(block for block in blocks if "import torch" not in block)
    script += "assert rms_norm.program(y, y[0]).backend == 'cpu'"
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run(*uv, "pip", "install", "--python", python, source, cwd=tmp_path)
        assert "kernel0" in run(eqsat, "optimize", example, cwd=tmp_path)
        check = partial(run, eqsat, "run", example, "--check", "--backend", cwd=tmp_path)
        assert " ok" in check("cpu", env=no_compiler)
        if source is wheel:
            assert " ok" in check("emulate")
            run(python, "-c", script, cwd=tmp_path, env=no_compiler)
        run(*uv, "pip", "uninstall", "--python", python, "eqsat", cwd=tmp_path)
