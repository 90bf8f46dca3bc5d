"""The options of a search, whichever way in they came by."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Rule
from eqsat._core.egraph.saturation import Budget
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.plugins import name_of, plugged_in
from eqsat._toolchains import TOOLCHAINS, toolchain_of
from eqsat.extract._profile import Profile
from eqsat.extract._profile_files import profile_named
from eqsat.extract._targets import MODELS, TARGETS, analytic, target_of
from eqsat.extract.solve.extractors import EXTRACTORS, Extractor
from eqsat.extract.target import CostModel
from eqsat.extract.tuning.measurements import read_measurements
from eqsat.rules._catalog import RULES, all_rules, enabled_rules
from eqsat.runtime._backends import resolve_backend

PathLike: TypeAlias = str | os.PathLike[str]

DEFAULT_TARGET = "gpu"


def profile(name: PathLike | None = None) -> Profile:
    """A target's name stands for its processor at hand."""
    given = DEFAULT_TARGET if name is None else str(name)
    if toolchain := TOOLCHAINS.get(given.lower()):
        return toolchain.profile()
    named: Profile = profile_named(given, TARGETS)
    return named


def cost_model_of(given: str | CostModel, measurements: PathLike = "measurements.csv") -> CostModel:
    if isinstance(given, str) and given.partition(":")[0] == "fitted":
        from eqsat.extract.tuning.fitting import fitted_model  # SciPy is slow to import.

        path = Path(given.partition(":")[2] or measurements)
        return fitted_model(read_measurements(path, TARGETS), target_of)
    model: CostModel = plugged_in("cost model", given, MODELS | {"fitted": None})
    return model


@dataclass(frozen=True)
class Settings:
    device: Profile = field(default_factory=profile)
    exact: bool = False
    disable: Collection[str] = ()
    budget: Budget = field(default_factory=Budget)
    rules: Sequence[Rule] = tuple(RULES)
    cost_model: CostModel = analytic
    extractor: Extractor = EXTRACTORS["auto"]
    autotune: int = 1
    key: str | None = None  # All that decides the plan, unless code of the user's has a say.

    @property
    def factors(self) -> Factors:
        return target_of(self.device).factors(self.device)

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
    chosen = profile(device)
    hardware = autotune > 1 and toolchain_of(chosen).hardware()
    if autotune > 1 and not hardware:
        kind = target_of(chosen).name.upper()
        raise EqsatError(f"autotuning times plans on a {kind}, and none was found; leave it out")
    names = (disable,) if isinstance(disable, str) else tuple(disable)
    files = list(map(Path, [rules] if isinstance(rules, str | os.PathLike) else rules))
    known = all_rules(files)
    enabled_rules(known, exact, names)
    settings = Settings(
        chosen,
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
    return replace(settings, key=repr((searched, extracted, hardware and (autotune, hardware))))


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
