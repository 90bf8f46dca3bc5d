import sys

import pytest
from hypothesis import HealthCheck, settings

from eqsat import _optimizer, _stored
from eqsat._cli.commands import main
from eqsat.runtime.cuda.detection import require_gpu
from tests import fake_cupy
from tests.helpers import SOFTMAX

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, which starts empty."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def searches(monkeypatch):
    """A list that gets each graph for which a search is begun."""
    seen, search = [], _optimizer.search
    for module in _optimizer, _stored:  # The second searches for open dimensions.
        monkeypatch.setattr(module, "search", lambda g, *rest: seen.append(g) or search(g, *rest))
    return seen


@pytest.fixture
def cupy(request, monkeypatch):
    """On the simulated GPUs, unless the test asks for a real one."""
    is_real = getattr(request, "param", None) == "real"
    return require_gpu() if is_real else fake_cupy.install(monkeypatch)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with `m.onnxtxt`, and gives its exit status and output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnxtxt").write_text(SOFTMAX)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["eqsat", *line.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run
