"""Every usual summary of a sample, as its mean and SD."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from admbayes.errors import InputError, unknown, warn
from admbayes.evidence.checks import listed, vector
from admbayes.evidence.order_statistics import OrderStatistics, lognormal_moments, sdlog_of_cv, sdlog_of_median

CENTRES = ("mean", "geometric_mean", "median")
SPREADS = ("sd", "sem", "variance", "cv", "geometric_sd", "geometric_cv")
ENDS = {"ci": ("ci_lower", "ci_upper"), "quartiles": ("q1", "q3"), "range": ("min", "max")}
STATISTICS = (*CENTRES, *SPREADS, *(end for ends in ENDS.values() for end in ends), "ci_level")
DISTRIBUTIONS = ("auto", "normal", "lognormal")

_LARGEST_FRACTION = 2.0  # subjects hardly ever differ by under 2%, or by over 200% at every time
_LARGEST_SDLOG = 5.0
_AGREEMENT = 0.1  # two printed forms of one spread differ by their rounding


def as_percent(cv: Any, place: str) -> Any:
    """Coefficients of variation in percent, whether typed as 30 or as 0.3."""
    if 0 < np.nanmax(cv, initial=0) < _LARGEST_FRACTION:
        warn(
            f"{place}: every CV is under {_LARGEST_FRACTION:g}, so each was read as a fraction (0.3 as 30%). Give"
            " CVs in percent; if the spread really is that small, give the SD."
        )
        return cv * 100
    return cv


def to_moments(
    place: str, times: np.ndarray, n: np.ndarray, reported: Mapping[str, Any], distribution: str = "auto"
) -> tuple[np.ndarray, np.ndarray, list[str], list[str]]:
    """The mean and SD at each time from the `STATISTICS` reported, with notes on conversions and concerns."""
    if distribution not in DISTRIBUTIONS:
        raise unknown("distribution", distribution, DISTRIBUTIONS, place)
    given = _columns(place, times, reported)
    mean = given["mean"] if "mean" in given else np.full(times.size, np.nan)
    spreads = _arithmetic_spreads(given, mean, n)
    sd = spreads.pop("sd") if "sd" in spreads else np.full(times.size, np.nan)
    notes, concerns = [], []
    for name, implied in spreads.items():
        if (differs := np.abs(implied - sd) > _AGREEMENT * sd).any():
            concerns.append(_disagreement(name, times[differs], (sd / implied)[differs], n[differs]))
        if (taken := np.isnan(sd) & ~np.isnan(implied)).any():
            sd = np.where(taken, implied, sd)
            notes.append(f"SDs were computed from the {name}")
    if given.keys() - {"mean", "sd", "sem", "variance"}:
        notes += _fill_from_shape(place, times, n, given, mean, sd, distribution)
    return mean, sd, notes, concerns


def _columns(place: str, times: np.ndarray, reported: Mapping[str, Any]) -> dict[str, np.ndarray]:
    given: dict[str, np.ndarray] = {}
    for name, values in reported.items():
        if values is None:
            continue
        if name in ENDS:
            if not hasattr(values, "__len__") or len(values) != 2:
                raise InputError(f"{place}: {name} must be a pair: (the lower values, the upper values).")
            given |= _columns(place, times, dict(zip(ENDS[name], values, strict=True)))
            continue
        if name not in STATISTICS:
            raise unknown("keyword", name, (*STATISTICS, *ENDS), place)
        column = given[name] = vector(values, f"{place}: {name}", times.size, repeat=name not in CENTRES)
        if name in SPREADS and (bad := column < (1 if name == "geometric_sd" else 0)).any():
            rule = "a factor of at least 1" if name == "geometric_sd" else "zero or more"
            raise InputError(f"{place}: {name} is {column[bad][0]:g} at time {times[bad][0]:g}. It must be {rule}.")
        if name in ("cv", "geometric_cv"):
            given[name] = as_percent(column, place)
    for low, high in ENDS.values():
        if low in given and high in given and (bad := given[low] > given[high]).any():
            raise InputError(f"{place}: {low} is above {high} at time {times[bad][0]:g}. Swap or correct them.")
        if (low in given) != (high in given):
            raise InputError(f"{place}: {low} and {high} go together, and only one is given.")
    for centre in given.keys() & CENTRES[:2] if "ci_lower" in given else ():
        alone = np.isnan(given["mean"]) if centre != "mean" and "mean" in given else True
        outside = (given[centre] < given["ci_lower"]) | (given[centre] > given["ci_upper"])
        for time in times[outside & alone][:1]:
            raise InputError(
                f"{place}: the {centre} lies outside its confidence interval at time {time:g}. Correct it."
            )
    return given


def _arithmetic_spreads(given: dict[str, np.ndarray], mean: np.ndarray, n: np.ndarray) -> dict[str, np.ndarray]:
    """The SD that each reported spread implies, most trusted first."""
    spreads = {}
    if "sd" in given:
        spreads["sd"] = given["sd"]
    if "sem" in given:
        spreads["SEM"] = given["sem"] * np.sqrt(n)
    if "variance" in given:
        spreads["variance"] = np.sqrt(given["variance"])
    if "cv" in given:
        spreads["CV"] = given["cv"] / 100 * np.abs(mean)
    if "ci_lower" in given:
        width = np.where(np.isnan(mean), np.nan, given["ci_upper"] - given["ci_lower"])
        spreads["confidence interval"] = width * _sd_per_width(n, given.get("ci_level", np.nan))
    return spreads


def _sd_per_width(n: Any, level: Any) -> Any:
    level = np.where(np.isnan(level), 0.95, np.where(level > 1, level / 100, level))
    if ((level < 0.5) | (level >= 1)).any():
        raise InputError("The level of a confidence interval must be from 50 to under 100%, such as 90 or 95.")
    return np.sqrt(n) / (2 * stdtrit(n - 1, (1 + level) / 2))


def _disagreement(name: str, times: np.ndarray, ratio: np.ndarray, n: np.ndarray) -> str:
    copied = name == "SEM" and np.allclose(ratio * np.sqrt(n), 1, atol=_AGREEMENT)
    cause = "equals the SEM, so it looks unconverted" if copied else f"disagrees with the {name}"
    return f"the SD {cause}, at times {listed(times)}. The SD was used: check it against the paper"


def _fill_from_shape(
    place: str,
    times: np.ndarray,
    n: np.ndarray,
    given: dict[str, np.ndarray],
    mean: np.ndarray,
    sd: np.ndarray,
    distribution: str,
) -> list[str]:
    """Fill the gaps of `mean` and `sd` from summaries that need an assumption about the distribution."""
    methods: dict[str, None] = {}
    lone = {}
    for i in np.flatnonzero(np.isnan(mean) | np.isnan(sd)):
        row = dict.fromkeys(STATISTICS, math.nan) | {name: float(column[i]) for name, column in given.items()}
        try:
            centre, sd[i], method = _convert(row | {"sd": float(sd[i])}, float(n[i]), distribution)
        except InputError as error:
            raise InputError(f"{place}, time {times[i]:g}: {error}") from None
        if math.isnan(mean[i]) and math.isnan(sd[i]) and not math.isnan(centre) and distribution != "normal":
            lone[i] = centre
        else:
            mean[i] = centre
            methods[method] = None
    if lone:
        spread = np.flatnonzero((sd > 0) & (mean > 0))
        if not spread.size:
            raise InputError(
                f"{place}: a median or geometric mean with no spread cannot be turned into a mean, which is higher for"
                " skewed data. Give a typical geometric_cv, or distribution='normal' if the data are symmetric."
            )
        spread = spread[np.argsort(times[spread])]
        for i, centre in lone.items():
            mean[i] = centre * math.hypot(1, np.interp(times[i], times[spread], sd[spread] / mean[spread]))
        methods[f"the means at times {listed(times[list(lone)])} use the skewness of the neighbouring times"] = None
    return [method for method in methods if method]


def _convert(row: dict[str, float], n: float, distribution: str) -> tuple[float, float, str]:
    order = OrderStatistics(n, row["min"], row["q1"], row["median"], row["q3"], row["max"])
    if order.known != sorted(order.known):
        raise InputError("the minimum, quartiles, median and maximum are not in order. Correct them.")
    mean, geometric = row["mean"], row["geometric_mean"]
    sdlog = math.log(row["geometric_sd"]) if row["geometric_sd"] > 0 else sdlog_of_cv(row["geometric_cv"] / 100)
    if not math.isnan(mean):
        if not math.isnan(sdlog):
            return mean, mean * _lognormal(1, sdlog)[1] / _lognormal(1, sdlog)[0], "SDs came from the geometric spread"
        return mean, order.sd(), "" if math.isnan(order.sd()) else "SDs were estimated from the quartiles or range"
    if geometric <= 0:
        raise InputError(f"a geometric mean must be above zero, not {geometric:g}.")
    centre = geometric if geometric > 0 else order.median
    kind = "geometric means" if geometric > 0 else "medians"
    logged = order.logged()
    if math.isnan(sdlog) and centre > 0 and (distribution != "normal" or geometric > 0):
        if row["cv"] >= 0:
            sdlog = sdlog_of_cv(row["cv"] / 100)
        elif row["sd"] >= 0:
            sdlog = sdlog_of_median(centre, row["sd"])
        elif geometric > 0 and row["ci_lower"] > 0:
            sdlog = math.log(row["ci_upper"] / row["ci_lower"]) * float(_sd_per_width(n, row["ci_level"]))
        elif geometric > 0:
            sdlog = logged.sd()
        elif (distribution == "lognormal" or order.right_skewed()) and logged.sd() >= 0:
            centre, sdlog = math.exp(logged.mean()), logged.sd()
    if centre > 0 and not math.isnan(sdlog):
        return *_lognormal(centre, sdlog), f"{kind} and their spread became means and SDs, as for a lognormal sample"
    if math.isnan(centre):
        return math.nan, row["sd"], ""
    sd = row["sd"] if row["sd"] >= 0 else abs(centre) * row["cv"] / 100 if row["cv"] >= 0 else order.sd()
    return geometric if geometric > 0 else order.mean(), sd, f"{kind} became means, as for a normal sample"


def _lognormal(median: float, sdlog: float) -> tuple[float, float]:
    if sdlog > _LARGEST_SDLOG:
        raise InputError("the spread is too large to be real. A geometric SD is a factor, such as 1.3, not a percent.")
    return lognormal_moments(median, sdlog)
