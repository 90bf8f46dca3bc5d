"""Fits the analytic model's parameters to measurements, and scores any model on others."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

from eqsat._core.ir.dtypes import Array
from eqsat._core.support.errors import EqsatError
from eqsat.extract._profile import P, Profile, Source, parameters, with_values
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.target import AnyTarget, CostModel
from eqsat.extract.tuning.measurements import Measurement

PRIOR = 0.02  # A parameter that the measurements say nothing about stays where it was.
OUTLIER = 0.1  # A larger relative error counts linearly, not by its square.


def fit(measurements: Sequence[Measurement], base: P, target: AnyTarget) -> P:
    """By least squares on the logarithms of the times, so that short kernels count as long ones."""
    _require_target(measurements, target)
    names, analytic = target.fitted, target.models["analytic"]
    known = parameters(type(base))
    used = [each for each in measurements if each.use == "fit"]
    if len(used) < 2 * len(names):
        raise EqsatError(f"fitting needs {2 * len(names)} plans whose use is fit, got {len(used)}")
    start = np.log([max(getattr(base, name), 1e-3) for name in names])
    measured = np.log([each.measured_us for each in used])

    def values(logarithms: Array) -> dict[str, Any]:
        return dict(zip(names, np.exp(logarithms).tolist(), strict=True))

    def residuals(logarithms: Array) -> Array:
        device = replace(base, **values(logarithms))
        predicted = [sum(analytic(part, device) for part in each.parts) for each in used]
        return np.append(np.log(predicted) - measured, PRIOR * (logarithms - start))

    low = np.maximum(start - 5, np.log([max(known[name].low, 1e-9) for name in names]))
    high = np.minimum(start + 5, np.log([known[name].high for name in names]))

    def solved(first: Array) -> Any:
        inside, bounds = np.clip(first, low, high), (low, high)
        return optimize.least_squares(
            residuals, inside, bounds=bounds, loss="soft_l1", f_scale=OUTLIER
        )

    # Only the tightest bandwidth shows in a time, so each is tried again as a tighter one.
    found = solved(start)
    for name in (name for name in names if "bytes" in name):
        again = solved(found.x - 0.4 * (np.array(names) == name))
        found = min(found, again, key=lambda each: each.cost)
    rounded = {name: float(f"{value:.4g}") for name, value in values(found.x).items()}
    return with_values(base, rounded, Source("measured", f"Fitted to {len(used)} timed plans"))


def fitted_model(
    measurements: Sequence[Measurement], target_of: Callable[[Profile], AnyTarget]
) -> CostModel:
    profile = cache(lambda device: fit(measurements, device, target_of(device)))

    def fitted(kernel: Any, device: Profile) -> float:
        return target_of(device).models["analytic"](kernel, profile(device))

    return fitted


def _require_target(measurements: Sequence[Measurement], target: AnyTarget) -> None:
    if not all(isinstance(x, target.features_type) for each in measurements for x in each.parts):
        raise EqsatError(
            f"the measurements are of {measurements[0].device!r}, which is no {target.name}; "
            "choose a device of its kind"
        )


class Score(NamedTuple):
    median_error: float  # As a share of the measured time.
    rank_correlation: float | None  # Spearman's among each graph's plans, averaged.
    mean_regret: float  # How much slower the chosen plan is than the best one measured.
    worst_regret: float


def held_out(measurements: Sequence[Measurement]) -> list[Measurement]:
    fitted = {each.graph for each in measurements if each.use == "fit"}
    if not (kept := [each for each in measurements if each.graph not in fitted]):
        raise EqsatError("every graph is used for fitting, so none is left to score")
    return kept


def predictions(measurements: Sequence[Measurement], pricer: Pricer) -> list[float]:
    _require_target(measurements, pricer.target)
    return [sum(map(pricer.cost, each.parts)) for each in measurements]


def score(measurements: Sequence[Measurement], predicted_us: Sequence[float]) -> Score:
    """A model that ties between plans is charged their mean time."""
    graphs: dict[str, list[tuple[float, float]]] = {}
    for each, predicted in zip(measurements, predicted_us, strict=True):
        graphs.setdefault(each.graph, []).append((predicted, each.measured_us))
    errors, correlations, regrets = list[float](), list[float](), list[float]()
    for predicted, measured in (np.array(pairs).T for pairs in graphs.values()):
        errors += (abs(predicted - measured) / measured).tolist()
        regrets.append(float(measured[predicted == predicted.min()].mean() / measured.min() - 1))
        if np.ptp(measured):
            correlations.append(stats.spearmanr(predicted, measured)[0] if np.ptp(predicted) else 0)
    correlation = statistics.fmean(correlations) if correlations else None
    return Score(statistics.median(errors), correlation, statistics.fmean(regrets), max(regrets))
