"""The options of a search, whichever way in they came by."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Rule
from eqsat._core.egraph.saturation import Budget
from eqsat._core.ir.definitions import Definition
from eqsat._core.support.effort import DEFAULT_EFFORT, EFFORTS, Effort
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.plugins import is_self_contained, name_of, plugged_in
from eqsat._toolchains import TOOLCHAINS, toolchain_of
from eqsat.extract._profile import Profile
from eqsat.extract._profile_files import profile_named
from eqsat.extract._targets import MODELS, TARGETS, analytic, target_of
from eqsat.extract.solve.extractors import EXTRACTORS, Extractor
from eqsat.extract.target import CostModel
from eqsat.extract.tuning.measurements import read_measurements
from eqsat.rules._catalog import RULES, all_rules, enabled_rules
from eqsat.rules._checking import warn_if_wrong
from eqsat.runtime._backends import resolve_backend
from eqsat.runtime.cpu.detection import thread_count

PathLike: TypeAlias = str | os.PathLike[str]

DEFAULT_TARGET = "gpu"


def profile(name: PathLike | None = None) -> Profile:
    """A target's name stands for its processor at hand."""
    given = DEFAULT_TARGET if name is None else str(name)
    if toolchain := TOOLCHAINS.get(given.lower()):
        return toolchain.profile()
    named: Profile = profile_named(given, TARGETS)
    return named


def target_at_hand() -> str:
    """The one that plans are timed on, unless the user names a device."""
    return "gpu" if resolve_backend("auto") == "cuda" else "cpu"


def cost_model_of(given: str | CostModel, measurements: PathLike = "measurements.csv") -> CostModel:
    if isinstance(given, str) and (path := _fitted_to(given, measurements)):
        from eqsat.extract.tuning.fitting import fitted_model  # SciPy is slow to import.

        return fitted_model(read_measurements(path, TARGETS), target_of)
    model: CostModel = plugged_in("cost model", given, MODELS | {"fitted": None})
    return model


def _fitted_to(cost_model: str, default: PathLike = "measurements.csv") -> Path | None:
    name, _, path = cost_model.partition(":")
    return Path(path or default) if name == "fitted" else None


@dataclass(frozen=True)
class Settings:
    device: Profile = field(default_factory=profile)
    exact: bool = False
    disable: Collection[str] = ()
    budget: Budget = field(default_factory=Budget)
    rules: Sequence[Rule] = tuple(RULES)
    cost_model: CostModel = analytic
    extractor: Extractor = EXTRACTORS["auto"]
    effort: Effort = EFFORTS[DEFAULT_EFFORT]  # `budget` has its share of this.
    autotune: int = 1
    threads: int | None = None  # They run and time plans, and have no say in which is cheapest.
    key: str | None = None  # All that decides the plan, unless code of the user's has a say.

    @property
    def factors(self) -> Factors:
        return target_of(self.device).factors(self.device)

    @property
    def composites(self) -> list[Definition]:
        """The user's own ops, and those of ours that the user's rules name."""
        return [rule.defines for rule in self.rules if rule.defines]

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
    threads: int | None = None,
    backend: str | None = None,
    effort: str = DEFAULT_EFFORT,
) -> Settings:
    """From what users pass. Whatever is wrong with it is said now, before any work."""
    if not isinstance(autotune, int) or autotune < 1:
        raise EqsatError(f"autotune is the number of plans to time, 1 or more, got {autotune!r}")
    chosen = profile(_default_device(backend, cost_model) if device is None else device)
    hardware = autotune > 1 and toolchain_of(chosen).hardware()
    if autotune > 1 and not hardware:
        raise EqsatError(
            f"autotuning times plans on a {target_of(chosen).name.upper()}, and none was found; "
            "leave it out, or plan for the device cpu"
        )
    names = _one_or_more(disable, str, "disable takes the names of rules or groups")
    wanted = "rules takes the paths of Python files that define rules"
    files = list(map(Path, _one_or_more(rules, str | os.PathLike, wanted)))
    known = all_rules(files)
    enabled = enabled_rules(known, exact, names)
    settings = Settings(
        chosen,
        exact,
        names,
        budget_of(time_limit, effort),
        tuple(known),
        cost_model_of(cost_model),
        plugged_in("extractor", extractor, EXTRACTORS),
        EFFORTS[effort],
        autotune,
        checked_threads(threads),
    )
    for path in dict.fromkeys(files):
        warn_if_wrong(path, [rule for rule in enabled if rule.file == path and not rule.defines])
    sources = [path.read_bytes() for path in files]
    is_ours = settings.cost_model in MODELS.values() and settings.extractor in EXTRACTORS.values()
    if not (is_ours and all(map(is_self_contained, sources))):
        return settings
    searched = bool(exact), sorted(names), sources, effort
    extracted = settings.device, name_of(settings.cost_model), name_of(settings.extractor)
    tuned = hardware and (autotune, hardware, threads)
    return replace(settings, key=repr((searched, extracted, tuned)))


def _one_or_more(given: Any, kind: Any, wanted: str) -> tuple[Any, ...]:
    is_one = isinstance(given, kind) or not isinstance(given, Iterable)
    items = (given,) if is_one else tuple(given)
    for item in items:
        if not isinstance(item, kind):
            found = f"the function {name_of(item)}" if callable(item) else repr(item)
            raise EqsatError(f"{wanted}, got {found}")
    return items


def checked_threads(threads: int | None) -> int | None:
    """A bad `EQSAT_NUM_THREADS` fails here too."""
    count = thread_count(threads)
    return None if threads is None else count


def _default_device(backend: str | None, cost_model: str | CostModel) -> str:
    """A cost model of the user's reads the GPU's features, unless they name another device."""
    if isinstance(cost_model, str) and (path := _fitted_to(cost_model)):
        (part, *_) = read_measurements(path, TARGETS)[0].parts
        return next(target.name for target in TARGETS if isinstance(part, target.features_type))
    is_ours = cost_model in MODELS.values() or (
        isinstance(cost_model, str) and cost_model in MODELS
    )
    return "cpu" if backend == "cpu" and is_ours else DEFAULT_TARGET


class Options(TypedDict, total=False):
    """Those of `eqsat.compile` that do not concern a model's file."""

    backend: str
    device: PathLike | None
    exact: bool
    disable: Collection[str]
    rules: Collection[PathLike]
    time_limit: float | None
    effort: str
    cost_model: str | CostModel
    extractor: str | Extractor
    autotune: int
    threads: int | None


def settings_from_keywords(options: Mapping[str, Any]) -> tuple[str, Settings]:
    """The back end, and the rest."""
    if unknown := options.keys() - (known := Options.__annotations__).keys():
        raise EqsatError(f"no option is named {min(unknown)!r}; choose from {', '.join(known)}")
    backend = resolve_backend(options.get("backend", "auto"))
    return backend, settings_of(**{**options, "backend": backend})


def budget_of(time_limit: float | None, effort: str = DEFAULT_EFFORT) -> Budget:
    if effort not in list(EFFORTS):
        raise EqsatError(f"no effort is named {effort!r}; choose from {', '.join(EFFORTS)}")
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
        raise EqsatError(f"the time limit must be 0 seconds or more, got {time_limit!r}")
    rounds, scale = EFFORTS[effort].rounds, EFFORTS[effort].match_limit_scale
    budget = Budget(rounds=rounds, match_limit_scale=scale)
    return budget if time_limit is None else replace(budget, seconds=time_limit)
