"""The options and versions that made a report, and a command that makes it again."""

import platform
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from eqsat._attribution.labels import label_of
from eqsat._core.egraph.saturation import Budget
from eqsat._core.support.effort import DEFAULT_EFFORT, EFFORTS
from eqsat._core.support.plugins import name_of
from eqsat._explain.subject import Subject
from eqsat._settings import profile
from eqsat.extract._profile import Profile
from eqsat.extract._profile_files import as_toml
from eqsat.extract._targets import MODELS, target_of
from eqsat.extract.solve.extractors import EXTRACTORS

PACKAGES = ("eqsat", "egglog", "highspy", "llvmlite", "numpy", "onnx", "onnxruntime", "scipy")
PROFILE_FILE = "device.toml"

# The command leaves these out. It always names the device, whose default depends on the machine.
_DEFAULTS = {
    "effort": [DEFAULT_EFFORT],
    "time-limit": [f"{Budget().seconds:g}"],
    "cost-model": ["analytic"],
    "extractor": ["auto"],
    "autotune": ["1"],
}


class Recipe(NamedTuple):
    command: str
    options: Mapping[str, Sequence[str]]  # The values of each flag.
    switches: Mapping[str, bool]
    inputs: list[str]
    versions: Mapping[str, str]
    profile: str  # In TOML.


def recipe(subject: Subject, is_measured: bool) -> Recipe:
    settings, graph, source = subject.settings, subject.graph, subject.made_from
    options = _options(subject) | dict(subject.flags)
    switches = {"exact": bool(settings.exact), "measure": is_measured}
    saved = f"{subject.title if subject.title.isidentifier() else 'program'}.plan"
    file = str(source) if isinstance(source, Path) else saved
    words = ["eqsat", "explain", f"./{file}" if file.startswith("-") else file]
    for flag, values in options.items():
        if list(values) != _DEFAULTS.get(flag):
            words += (word for value in values for word in (f"--{flag}", value))
    words += (f"--{flag}" for flag, is_on in switches.items() if is_on)
    lines = [] if isinstance(source, Path) else [f'# First, in Python: program.save("{saved}")']
    return Recipe(
        "\n".join([*lines, shlex.join(words)]),
        options,
        switches,
        [f"{label_of(graph, [x])}: {x.type}" for x in graph.inputs],
        dict(_versions()),
        as_toml(settings.device, target_of(settings.device)),
    )


def _options(subject: Subject) -> dict[str, Sequence[str]]:
    settings, graph = subject.settings, subject.graph
    is_model = isinstance(subject.made_from, Path) and not subject.is_loaded
    inputs = zip(graph.input_names, graph.inputs, strict=True) if is_model else ()
    files = dict.fromkeys(str(rule.file) for rule in settings.rules if rule.file)
    return {
        "dim": [],
        "input-shape": [f"{name}={'x'.join(map(str, x.shape))}" for name, x in inputs if x.rank],
        "device": [_device(settings.device)],
        "effort": [name for name, effort in EFFORTS.items() if effort == settings.effort],
        "time-limit": [f"{settings.budget.seconds:g}"],
        "disable": list(settings.disable),
        "rules": list(files),
        "cost-model": [_plugin(settings.cost_model, MODELS)],
        "extractor": [_plugin(settings.extractor, EXTRACTORS)],
        "autotune": [str(settings.autotune)],
        "threads": [str(settings.threads)] if settings.threads else [],
    }


def _device(device: Profile) -> str:
    """A name that gives this profile here, or else the file to save it in."""
    target = target_of(device)
    names = (*(path.stem for path in target.bundled.glob("*.toml")), target.name)
    return next((name for name in names if profile(name) == device), PROFILE_FILE)


def _plugin(function: Callable[..., Any], built_in: Mapping[str, Any]) -> str:
    """Capitals stand for what the user must fill in."""
    for name, ours in built_in.items():
        if ours is function:
            return name
    if getattr(function, "__module__", None) == "eqsat.extract.tuning.fitting":
        return "fitted:FILE.csv"
    name, code = name_of(function), getattr(function, "__code__", None)
    is_global = name.isidentifier() and name == getattr(function, "__qualname__", None)
    is_in_file = is_global and code and Path(code.co_filename).is_file()
    return f"{code.co_filename}:{name}" if code and is_in_file else "FILE.py:NAME"


def _versions() -> Iterator[tuple[str, str]]:
    for package in PACKAGES:
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            yield package, "unknown, for pip did not install it"
    yield "Python", platform.python_version()
    yield "system", f"{platform.system()} {platform.machine()}"
