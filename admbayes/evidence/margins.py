"""The distribution of one covariate, from a line of a baseline table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import interval, number
from admbayes.evidence.covariate_names import usual_name
from admbayes.evidence.order_statistics import OrderStatistics, lognormal_moments, sdlog_of_cv, sdlog_of_median
from admbayes.evidence.summaries import as_percent

SEX_CODES = {"female": 0.0, "f": 0.0, "women": 0.0, "male": 1.0, "m": 1.0, "men": 1.0}
TRUTH_CODES = {"no": 0.0, "n": 0.0, "false": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0}
_WIDEST_POSITIVE_NORMAL = 0.25  # the CV up to which cutting off the low tail leaves the mean and SD as they were


def between(z: Any, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    """The standard normal cut to (low, high), at the same quantile as `z`, and the probability that is left."""
    sign = np.where(np.asarray(low) > -np.asarray(high), -1.0, 1.0)  # mirror into the lower tail, which has the digits
    start, end = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    mass = ndtr(end) - ndtr(start)
    below, above = ndtr(start) + mass * ndtr(sign * z), ndtr(-end) + mass * ndtr(-sign * z)
    cut = np.where(below < 0.5, ndtri(below), -ndtri(above))
    return sign * np.clip(cut, np.maximum(start, -40), np.minimum(end, 40)), mass


class Margin:
    """A covariate as a rising function of a standard normal score."""

    mean: float
    sd: float

    def from_normal(self, z: Any) -> np.ndarray:
        raise NotImplementedError

    def to_normal(self, value: float) -> float:
        """The score of `value`."""
        raise NotImplementedError

    def quantile(self, p: Any) -> np.ndarray:
        return self.from_normal(ndtri(p))

    def positive(self) -> Margin:
        """This margin for a quantity that cannot be negative."""
        return self

    def to_data(self) -> dict[str, Any]:
        fields = {key: None if value in (-math.inf, math.inf) else value for key, value in asdict(self).items()}  # type: ignore[call-overload]
        return {"kind": type(self).__name__, **fields}

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> Margin:
        kinds = {kind.__name__: kind for kind in (Fixed, MeanOnly, Normal, LogNormal, Categorical, Binary)}
        margin: Any = object.__new__(kinds[data["kind"]])
        for key, value in data.items():
            if value is None:
                value = -math.inf if key == "lower" else math.inf
            if key != "kind":
                vars(margin)[key] = tuple(value) if isinstance(value, list) else value
        return margin


@dataclass(frozen=True)
class Fixed(Margin):
    """One value for every subject."""

    mean: float
    sd = 0.0

    def from_normal(self, z: Any) -> np.ndarray:
        return np.full(np.shape(z), self.mean)

    def __str__(self) -> str:
        return f"{self.mean:.4g}"


class MeanOnly(Fixed):
    """A mean printed with no spread. Where the model reads the covariate, a spread is borrowed before fitting."""

    def __str__(self) -> str:
        return f"{self.mean:.4g} (no spread)"


def _order(kind: str, mean: Any, median: Any, iqr: Any, ends: Any, n: Any) -> OrderStatistics:
    if ends is not None and n is None:
        raise InputError(f"{kind}: a range widens with the number of subjects, so give n too.")
    low, high = (math.nan, math.nan) if ends is None else interval(ends, f"{kind}: range")
    q1, q3 = (math.nan, math.nan) if iqr is None else interval(iqr, f"{kind}: iqr")
    centre = math.nan if median is None else number(median, f"{kind}: median")
    order = OrderStatistics(1e12 if n is None else number(n, f"{kind}: n", least=2), low, q1, centre, q3, high)
    if order.known != sorted(order.known) or not all(map(math.isfinite, order.known)):
        raise InputError(f"{kind}: the range, quartiles and median must be finite and in order.")
    if ends is not None and mean is not None and not low <= number(mean, f"{kind}: mean") <= high:
        raise InputError(f"{kind}: the mean {mean:g} lies outside its own range. Correct it.")
    return order


def _one_spread(kind: str, **spreads: Any) -> None:
    named = [name for name, value in spreads.items() if value is not None]
    if len(named) != 1:
        raise InputError(
            f"{kind} needs one spread: {', '.join(spreads)}. It was given {' and '.join(named) or 'none'}."
        )


@dataclass(frozen=True, init=False)
class Normal(Margin):
    """A normal covariate, from `mean` or `median` with `sd`, `cv` (percent), `iqr=(q1, q3)` or `range` and `n`.

    `lower` and `upper` cut off the tails. A `Population` keeps a positive quantity positive by itself.
    """

    mean: float
    sd: float
    lower: float
    upper: float

    def __init__(
        self,
        mean: float | None = None,
        sd: float | None = None,
        *,
        median: float | None = None,
        cv: float | None = None,
        iqr: tuple[float, float] | None = None,
        range: tuple[float, float] | None = None,
        n: float | None = None,
        lower: float | None = None,
        upper: float | None = None,
    ) -> None:
        _one_spread("Normal", sd=sd, cv=cv, **{"iqr or range": range if iqr is None else iqr})
        order = _order("Normal", mean, median, iqr, range, n)
        mean = number(order.mean() if mean is None else mean, "Normal: mean")
        if sd is None:
            sd = order.sd() if cv is None else abs(mean) * as_percent(number(cv, "Normal: cv"), "Normal") / 100
        lower, upper = interval((lower, upper), "Normal: (lower, upper)")
        if not lower < mean < upper:
            raise InputError(f"Normal: the mean {mean:g} must lie between lower and upper.")
        vars(self).update(mean=mean, sd=number(sd, "Normal: sd", above=0), lower=lower, upper=upper)

    def from_normal(self, z: Any) -> np.ndarray:
        return (
            self.mean + self.sd * between(z, (self.lower - self.mean) / self.sd, (self.upper - self.mean) / self.sd)[0]
        )

    def to_normal(self, value: float) -> float:
        low, x, high = (
            np.array([self.lower, np.clip(value, self.lower, self.upper), self.upper]) - self.mean
        ) / self.sd
        mass = ndtr(high) - ndtr(low)
        return float(ndtri((ndtr(x) - ndtr(low)) / mass) if x < 0 else -ndtri((ndtr(-x) - ndtr(-high)) / mass))

    def positive(self) -> Margin:
        """Cut at a tenth of the mean, so that dividing by it is safe; lognormal if that would change the moments."""
        if self.lower > 0 or self.mean <= 0:
            return self
        if self.sd > _WIDEST_POSITIVE_NORMAL * self.mean and self.upper == math.inf:
            return LogNormal(mean=self.mean, sd=self.sd)
        return Normal(self.mean, self.sd, lower=self.mean / 10, upper=self.upper)

    def __str__(self) -> str:
        return f"normal {self.mean:.4g} ± {self.sd:.3g}"


@dataclass(frozen=True, init=False)
class LogNormal(Margin):
    """A positive, right-skewed covariate.

    Give `mean`, `median` or `meanlog`, with `sd`, `sdlog`, `cv` (percent), `iqr=(q1, q3)` or `range` and `n`.
    Quartiles or a range will also do alone.
    """

    median: float
    sdlog: float

    def __init__(
        self,
        *,
        median: float | None = None,
        sdlog: float | None = None,
        mean: float | None = None,
        sd: float | None = None,
        meanlog: float | None = None,
        cv: float | None = None,
        iqr: tuple[float, float] | None = None,
        range: tuple[float, float] | None = None,
        n: float | None = None,
    ) -> None:
        _one_spread("LogNormal", sd=sd, sdlog=sdlog, cv=cv, **{"iqr or range": range if iqr is None else iqr})
        if sum(centre is not None for centre in (mean, median, meanlog)) > 1:
            raise InputError("LogNormal takes one of mean, median and meanlog.")
        if meanlog is not None:
            median = math.exp(min(number(meanlog, "LogNormal: meanlog"), 700))
        if iqr is not None or range is not None:
            order = _order("LogNormal", mean, median, iqr, range, n)
            number(order.known[0], "LogNormal: the lowest value", above=0)
            sdlog = order.logged().sd()
            median = math.exp(order.logged().mean()) if median is None else median
        centre = number(median if mean is None else mean, "LogNormal: the mean or median", above=0)
        if sd is not None:
            sd = number(sd, "LogNormal: sd", above=0)
            sdlog = sdlog_of_median(centre, sd) if mean is None else sdlog_of_cv(sd / centre)
        elif cv is not None:
            sdlog = sdlog_of_cv(as_percent(number(cv, "LogNormal: cv", above=0), "LogNormal") / 100)
        sdlog = number(sdlog, "LogNormal: sdlog", above=0)
        if sdlog > 5:
            raise InputError(f"LogNormal: sdlog {sdlog:g} is too large to be real. For the covariate's SD, use sd=.")
        vars(self).update(median=centre if mean is None else centre * math.exp(-(sdlog**2) / 2), sdlog=sdlog)

    @property
    def mean(self) -> float:  # type: ignore[override]
        return lognormal_moments(self.median, self.sdlog)[0]

    @property
    def sd(self) -> float:  # type: ignore[override]
        return lognormal_moments(self.median, self.sdlog)[1]

    def from_normal(self, z: Any) -> np.ndarray:
        return self.median * np.exp(self.sdlog * np.asarray(z))

    def to_normal(self, value: float) -> float:
        return math.log(value / self.median) / self.sdlog if value > 0 else -math.inf

    def __str__(self) -> str:
        return f"lognormal {self.mean:.4g} ± {self.sd:.3g}"


def sex_codes(name: str) -> dict[str, float]:
    """The numbers for the sexes in the covariate `name`. One such as SEXF or FEMALE is 1 in women."""
    return {text: 1 - code for text, code in SEX_CODES.items()} if usual_name(name) == "FEMALE" else SEX_CODES


def text_codes(texts: Iterable[str]) -> dict[str, float]:
    """The numbers that a model sees for text levels: 1 for male or yes, or else 0, 1, ... in alphabetical order."""
    ordered = sorted(set(texts), key=lambda text: (text.casefold(), text))
    for usual in SEX_CODES, TRUTH_CODES:
        if all(text.casefold() in usual for text in ordered):
            return {text: usual[text.casefold()] for text in ordered}
    return {text: float(code) for code, text in enumerate(ordered)}


@dataclass(frozen=True, init=False)
class Categorical(Margin):
    """A covariate with levels: `Categorical({"mild": 0.5, "severe": 0.5})`, in proportions, percents or counts.

    A plain list numbers its levels from 0. The model sees a text level as its number in `codes`, or by `text_codes`.
    """

    levels: tuple[float, ...]
    probabilities: tuple[float, ...]
    labels: tuple[str, ...]  # the text of each level; empty if they are numbers

    def __init__(self, shares: Any = None, /, *, codes: Mapping[str, float] | None = None, **named: float) -> None:
        shares = {} if shares is None else shares
        if not isinstance(shares, Iterable):
            raise InputError("Categorical takes each level's share, such as {'mild': 0.6, 'severe': 0.4}.")
        shares = dict(shares.items()) if hasattr(shares, "items") else dict(enumerate(shares))
        shares = {level: number(x, f"The share of level {level!r}", least=0) for level, x in (shares | named).items()}
        total = sum(shares.values())
        counts = all(share % 1 == 0 for share in shares.values())
        if not total or not (counts or abs(total - 1) < 0.025 or abs(total - 100) < 2.5):
            raise InputError(f"The shares of a Categorical add up to {total:g}, not to 1 or 100. Give every level.")
        text = any(isinstance(level, str) for level in shares)
        if text:
            codes = text_codes(map(str, shares)) if codes is None else codes
            for level in shares:
                if str(level) not in codes:
                    raise unknown("level", level, codes, "The codes of a Categorical")
        coded = sorted(
            (number(codes[str(level)] if text and codes else level, "A level"), share / total, str(level))
            for level, share in shares.items()
        )
        levels, probabilities, labels = zip(*coded, strict=True)
        if len(set(levels)) < len(levels):
            raise InputError(f"Two levels of a Categorical have the same code: {', '.join(labels)}. Merge them.")
        vars(self).update(levels=levels, probabilities=probabilities, labels=labels if text else ())

    @property
    def mean(self) -> float:  # type: ignore[override]
        return float(np.dot(self.levels, self.probabilities))

    @property
    def sd(self) -> float:  # type: ignore[override]
        return math.sqrt(np.dot((np.array(self.levels) - self.mean) ** 2, self.probabilities))

    @property
    def thresholds(self) -> np.ndarray:
        """The scores at which the level changes, from -inf to inf."""
        cumulative = np.cumsum((0, *self.probabilities))
        return ndtri(cumulative / cumulative[-1])

    def from_normal(self, z: Any) -> np.ndarray:
        return np.array(self.levels)[np.searchsorted(self.thresholds[1:-1], np.clip(z, -40, 40))]

    def __str__(self) -> str:
        names = [f"{label}={level:g}" for label, level in zip(self.labels, self.levels, strict=False)]
        shares = zip(names or [f"{level:g}" for level in self.levels], self.probabilities, strict=True)
        return ", ".join(f"{name}: {share:.0%}" for name, share in shares)


class Binary(Categorical):
    """A covariate that is 1 in a proportion `p` of subjects, and 0 in the rest."""

    def __init__(self, p: float) -> None:
        p = number(p, "Binary: the proportion", least=0)
        if p > 1:
            raise InputError(f"Binary takes a proportion from 0 to 1, not {p:g}. Divide a percent or a count.")
        vars(self).update(levels=(0.0, 1.0), probabilities=(1 - p, p), labels=())

    @property
    def p(self) -> float:
        return self.probabilities[1]

    def __str__(self) -> str:
        return f"{self.p:.0%}"
