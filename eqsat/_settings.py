"""The options of a search, whichever way in they came by."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from eqsat._core.egraph.rule import Rule
from eqsat._core.egraph.saturation import Budget
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.plugins import name_of, plugged_in
from eqsat.extract.gpu.device import Device, device_for, device_named
from eqsat.extract.gpu.models import MODELS, CostModel, analytic
from eqsat.extract.solve.extractors import EXTRACTORS, Extractor
from eqsat.extract.tuning.measurements import read_measurements
from eqsat.rules._catalog import RULES, all_rules, enabled_rules
from eqsat.runtime._backends import resolve_backend
from eqsat.runtime.cuda.backend import gpu_attributes, gpu_name

PathLike: TypeAlias = str | os.PathLike[str]


def profile(name: PathLike | None = None) -> Device:
    if name is not None:
        return device_named(str(name))
    return device_for(gpu, gpu_attributes()) if (gpu := gpu_name()) else device_named("h100")


def cost_model_of(given: str | CostModel, measurements: PathLike = "measurements.csv") -> CostModel:
    if isinstance(given, str) and given.partition(":")[0] == "fitted":
        from eqsat.extract.tuning.fitting import fitted_model  # SciPy is slow to import.

        return fitted_model(read_measurements(Path(given.partition(":")[2] or measurements)))
    model: CostModel = plugged_in("cost model", given, MODELS | {"fitted": None})
    return model


@dataclass(frozen=True)
class Settings:
    device: Device = field(default_factory=profile)
    exact: bool = False
    disable: Collection[str] = ()
    budget: Budget = field(default_factory=Budget)
    rules: Sequence[Rule] = tuple(RULES)
    cost_model: CostModel = analytic
    extractor: Extractor = EXTRACTORS["auto"]
    autotune: int = 1
    key: str | None = None  # All that decides the plan, unless code of the user's has a say.

    def without(self, names: Collection[str], rounds: int) -> "Settings":
        budget = replace(self.budget, rounds=rounds)
        return replace(self, disable=(*self.disable, *names), budget=budget, key=None)


def settings_of(
    device: PathLike | None = None,
    exact: bool = False,
    disable: Collection[str] = (),
    rules: Collection[PathLike] = (),
    time_limit: float | None = None,
    cost_model: str | CostModel = "analytic",
    extractor: str | Extractor = "auto",
    autotune: int = 1,
) -> Settings:
    """From what users pass. Whatever is wrong with it is said now, before any work."""
    if not isinstance(autotune, int) or autotune < 1:
        raise EqsatError(f"autotune is the number of plans to time, 1 or more, got {autotune!r}")
    if autotune > 1 and not gpu_name():
        raise EqsatError("autotuning times plans on a GPU, and none was found; leave it out")
    names = (disable,) if isinstance(disable, str) else tuple(disable)
    files = list(map(Path, [rules] if isinstance(rules, str | os.PathLike) else rules))
    known = all_rules(files)
    enabled_rules(known, exact, names)
    settings = Settings(
        profile(device),
        exact,
        names,
        budget_of(time_limit),
        tuple(known),
        cost_model_of(cost_model),
        plugged_in("extractor", extractor, EXTRACTORS),
        autotune,
    )
    if settings.cost_model not in MODELS.values() or settings.extractor not in EXTRACTORS.values():
        return settings
    searched = bool(exact), sorted(names), [path.read_bytes() for path in files]
    extracted = settings.device, name_of(settings.cost_model), name_of(settings.extractor)
    return replace(
        settings, key=repr((searched, extracted, autotune > 1 and (autotune, gpu_name())))
    )


class Options(TypedDict, total=False):
    """Those of `eqsat.compile` that do not concern a model's file."""

    backend: str
    device: PathLike | None
    exact: bool
    disable: Collection[str]
    rules: Collection[PathLike]
    time_limit: float | None
    cost_model: str | CostModel
    extractor: str | Extractor
    autotune: int


def settings_from_keywords(options: Mapping[str, Any]) -> tuple[str, Settings]:
    """The back end, and the rest."""
    if unknown := options.keys() - (known := Options.__annotations__).keys():
        raise EqsatError(f"no option is named {min(unknown)!r}; choose from {', '.join(known)}")
    rest = dict(options)
    return resolve_backend(rest.pop("backend", "auto")), settings_of(**rest)


def budget_of(time_limit: float | None) -> Budget:
    if time_limit is not None and not time_limit >= 0:
        raise EqsatError(f"the time limit must be 0 seconds or more, got {time_limit}")
    return Budget() if time_limit is None else Budget(seconds=time_limit)
