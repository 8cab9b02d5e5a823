"""Who was enrolled: one margin for each covariate, joined by a Gaussian copula."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from admbayes.errors import InputError, unknown
from admbayes.evidence import copula
from admbayes.evidence.checks import MAX_LEVEL_COMBINATIONS, by_name, finite_or_none, interval, number
from admbayes.evidence.cohort import describe_cohort
from admbayes.evidence.covariate_names import POSITIVE, usual_name
from admbayes.evidence.margins import Categorical, Fixed, Margin, Normal, sex_codes

_OPEN = (-math.inf, math.inf)


@dataclass(frozen=True, init=False, repr=False)
class Population:
    """`Population(WT=LogNormal(mean=76, sd=15), SEX=Binary(0.5), correlation={("WT", "SEX"): 0.4})`.

    A plain number is one value for everyone. A DataFrame of subjects, or a mapping, may come first. Correlations are
    those of the normal scores: for two lognormal covariates, of their logarithms.
    """

    margins: dict[str, Margin]  # before `at` and `ranges` apply
    correlation: dict[tuple[str, str], float]
    at: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    borrowed: dict[str, str]  # what a study did not report of a covariate: "all", or its "spread"

    def __init__(self, table: Any = None, /, *, correlation: Any = None, **margins: Any) -> None:
        pairs: dict[Any, float] = {}
        if hasattr(table, "columns"):
            table, pairs = describe_cohort(table)
        elif table is not None and not isinstance(table, Mapping):
            raise InputError(f"A population is a Population or a DataFrame of subjects, not {type(table).__name__}.")
        checked = {str(name): _margin(str(name), margin) for name, margin in {**(table or {}), **margins}.items()}
        vars(self).update(margins=checked, correlation={}, at={}, ranges={}, borrowed={})
        for pair, value in [*pairs.items(), *_pairs(correlation).items()]:
            if not isinstance(pair, tuple) or len(set(pair)) != 2:
                raise InputError(f"A correlation is keyed by two covariates, such as ('WT', 'CRCL'), not by {pair!r}.")
            self._require(pair)
            self.correlation[min(pair), max(pair)] = number(value, f"The correlation of {pair[0]} and {pair[1]}")
        if self.correlation and np.linalg.eigvalsh(self._matrix(self.names))[0] < 1e-8:
            raise InputError(
                "These correlations cannot hold together (their matrix is not positive definite). Each must lie"
                " strictly between -1 and 1, and a pair that is left out counts as 0."
            )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.margins)

    def levels(self, name: str) -> tuple[float, ...] | None:
        """The levels that some subject has, or None for a continuous covariate."""
        self._require([name])
        margin = self.margins[name]
        if not isinstance(margin, Categorical):
            return None
        low, high = (self.at[name],) * 2 if name in self.at else self.ranges.get(name, _OPEN)
        return tuple(x for x, p in zip(margin.levels, margin.probabilities, strict=True) if p > 0 and low <= x <= high)

    def given(self, at: Mapping[str, Any] | None) -> Population:
        """The subjects who have these values. Correlated covariates shift to match."""
        margins, values = dict(self.margins), dict(self.at)
        for name, value in (at or {}).items():
            margin = margins.get(name)
            value = values[name] = covariate_value(name, value, margin)
            if margin is None or isinstance(margin, Fixed):
                margins[name] = Fixed(value)
            elif isinstance(margin, Categorical):
                if value not in (levels := self.levels(name) or ()):
                    raise InputError(f"No subject has {name} = {value:g}: its levels are {levels}.")
            elif not math.isfinite(margin.to_normal(value)):
                raise InputError(f"No subject has {name} = {value:g}: it is {margin}.")
        return self._changed(margins=margins, at=values)

    def truncated(self, ranges: Mapping[str, Any] | None) -> Population:
        """The subjects inside these (low, high) ranges. Correlated covariates shift to match."""
        self._require(ranges or ())
        result = self._changed(ranges=dict(self.ranges))
        for name, ends in (ranges or {}).items():
            new, old = interval(ends, f"The range of {name}"), self.ranges.get(name, _OPEN)
            low, high = result.ranges[name] = max(new[0], old[0]), min(new[1], old[1])
            if (value := self._constant(name)) is not None:
                empty = not low <= value <= high
            elif self.levels(name) is not None:
                empty = not result.levels(name)
            else:
                start, end = result._box(name)
                empty = not (start < end and start < 6 and end > -6)
            if empty:
                raise InputError(
                    f"No subject has {name} between {low:g} and {high:g}: it is {self.describe(name)}. Check the units."
                )
        return result

    def continuous(self, names: Iterable[str]) -> tuple[str, ...]:
        """The standard normal dimensions that `expand` needs to integrate over `names`."""
        names = tuple(names)
        needed = [
            name
            for name in self._linked(names)
            if self._constant(name) is None and self.levels(name) is None and (name in names or name in self.ranges)
        ]
        return tuple(sorted(needed, key=lambda name: (name not in self.ranges, name)))  # cut ones first: even weights

    def expand(self, names: Iterable[str], z: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Covariate values at the nodes `z` (`continuous(names)` x nodes), for every combination of levels.

        Returns the values by name, the node that each point came from, and the factor for that node's weight. The
        weights times the factors add up to the share of subjects that `at` and `ranges` keep: renormalise them.
        """
        names = tuple(names)
        linked, free = self._linked(names), self.continuous(names)
        pinned = [n for n in linked if n in self.at and not isinstance(self.margins[n], Fixed | Categorical)]
        discrete = [n for n in linked if self.levels(n) and (n in names or n in self.at or n in self.ranges)]
        count, first, last = z.shape[1], len(pinned), len(pinned) + len(free)
        matrix = self._matrix([*pinned, *free, *discrete])
        known = np.array([self.margins[name].to_normal(self.at[name]) for name in pinned]).reshape(-1, 1)
        mean, covariance = copula.condition(matrix, list(range(first)), known)
        box = np.array([self._box(name) for name in free]).reshape(-1, 2)
        scores, weight = copula.draw_in_box(mean[first:last], covariance[first:last, first:last], box, z)

        choices = [self.levels(name) or () for name in discrete]
        if math.prod(map(len, choices)) > MAX_LEVEL_COMBINATIONS:
            raise InputError(f"{', '.join(discrete)} have over {MAX_LEVEL_COMBINATIONS} combinations. Merge levels.")
        combinations = list(itertools.product(*choices))
        mean, covariance = copula.condition(matrix, list(range(last)), np.vstack([known.repeat(count, 1), scores]))
        factors = []
        for combination in combinations:
            box = np.array([self._level_box(*pair) for pair in zip(discrete, combination, strict=True)]).reshape(-1, 2)
            factors.append(weight * copula.box_probability(mean[last:], covariance[last:, last:], box))

        origin = np.tile(np.arange(count), len(combinations))
        values = {}
        for name in names:
            if name in free:
                values[name] = self.margins[name].from_normal(scores[free.index(name)])[origin]
            elif name in discrete:
                values[name] = np.repeat([levels[discrete.index(name)] for levels in combinations], count)
            else:
                values[name] = np.full(origin.size, self._constant(name))
        return values, origin, np.concatenate(factors)

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> dict[str, np.ndarray]:
        """`n` independent subjects."""
        rng = np.random.default_rng(rng)
        dimensions = len(self.continuous(self.names))
        kept: list[dict[str, np.ndarray]] = []
        wanted, ceiling = n, 0.0
        while wanted > 0 or not kept:  # rejection, against the largest total factor seen
            count = max(wanted, 2_000) if self.correlation else max(wanted, 1)
            values, _, factor = self.expand(self.names, rng.standard_normal((dimensions, count)))
            cumulative = factor.reshape(-1, count).cumsum(axis=0)
            ceiling = max(ceiling, cumulative[-1].max())
            if not ceiling > 0:
                raise InputError("No subject meets this population's values and ranges together. Widen them.")
            level = (cumulative <= ceiling * rng.random(count)).sum(axis=0)
            chosen = (level * count + np.arange(count))[level < len(cumulative)][:wanted]
            kept.append({name: column[chosen] for name, column in values.items()})
            wanted -= chosen.size
        return {name: np.concatenate([part[name] for part in kept]) for name in self.names}

    def quantile(self, name: str, p: Any) -> Any:
        """The `p` quantile of a covariate, among the subjects that `at` and `ranges` keep."""
        self._require([name])
        if self._constant(name) is not None:
            return np.full(np.shape(p), self._constant(name))[()]
        if not any(other in self.at or other in self.ranges for other in self._linked([name])):
            return self.margins[name].quantile(p)[()]
        values, weights = self._points(name)
        return np.quantile(values, p, weights=weights, method="inverted_cdf")

    def mean(self, name: str) -> float:
        values, weights = self._points(name)
        return float(np.average(values, weights=weights))

    def describe(self, name: str) -> str:
        if name in self.at:
            return f"{self.at[name]:.4g}"
        cut = " within {:g} to {:g}".format(*self.ranges[name]) if name in self.ranges else ""
        return f"{self.margins[name]}{cut}"

    def text_of(self, name: str, value: float) -> str:
        """A covariate's value, by the name of its level if it has one."""
        margin = self.margins.get(name)
        labels = dict(zip(margin.levels, margin.labels, strict=False)) if isinstance(margin, Categorical) else {}
        return labels.get(value, f"{value:.5g}")

    def with_margins(self, margins: Mapping[str, Margin], borrowed: str | None = None) -> Population:
        marks = dict.fromkeys(margins, borrowed) if borrowed else {}
        return self._changed(margins=self.margins | dict(margins), borrowed=self.borrowed | marks)

    def moving_correlations(self, old: str, new: str, sign: float) -> Population:
        """This population with the correlations of `old` given to `new`, which rises with it if `sign` is 1."""
        pairs = {
            tuple(sorted(new if name == old else name for name in pair)): value * sign if old in pair else value
            for pair, value in self.correlation.items()
        }
        return self._changed(correlation=pairs)

    def renamed(self, names: Mapping[str, str]) -> Population:
        keys = ("margins", "at", "ranges", "borrowed")
        fields = {key: {names.get(n, n): x for n, x in vars(self)[key].items()} for key in keys}
        pairs = {tuple(sorted(names.get(n, n) for n in pair)): r for pair, r in self.correlation.items()}
        return self._changed(correlation=pairs, **fields)

    def borrowing(self, names: Iterable[str], lender: Population) -> Population:
        """This population with `names` from `lender`, and the lender's correlations for them where they can hold."""
        names = list(names)
        result = self._changed(
            borrowed=self.borrowed | dict.fromkeys(names, "all"),
            **{
                key: vars(self)[key] | {n: x for n, x in vars(lender)[key].items() if n in names}
                for key in ("margins", "at", "ranges")
            },
        )
        shared = {p: r for p, r in lender.correlation.items() if {*p} & {*names} and {*p} <= {*result.names}}
        joined = result._changed(correlation=self.correlation | shared)
        if shared and np.linalg.eigvalsh(joined._matrix(joined.names))[0] < 1e-8:
            return result._changed(correlation=self.correlation | {p: r for p, r in shared.items() if {*p} <= {*names}})
        return joined

    def __hash__(self) -> int:
        return hash(tuple(frozenset(field.items()) for field in vars(self).values()))

    def __repr__(self) -> str:
        parts = [f"{name} {self.describe(name)}" for name in self.names]
        parts += [f"corr({a}, {b}) {value:.2f}" for (a, b), value in self.correlation.items()]
        return f"Population({'; '.join(parts)})"

    def to_data(self) -> dict[str, Any]:
        return {
            "margins": {name: margin.to_data() for name, margin in self.margins.items()},
            "correlation": [[*pair, value] for pair, value in self.correlation.items()],
            "at": dict(self.at),
            "borrowed": dict(self.borrowed),
            "ranges": {name: finite_or_none(ends) for name, ends in self.ranges.items()},
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Population:
        return cls()._changed(
            margins={name: Margin.from_data(margin) for name, margin in data["margins"].items()},
            correlation={(a, b): value for a, b, value in data["correlation"]},
            at=dict(data["at"]),
            borrowed=dict(data["borrowed"]),
            ranges={name: interval(ends, name) for name, ends in data["ranges"].items()},
        )

    def _changed(self, **fields: Any) -> Population:
        result = copy.copy(self)
        vars(result).update(fields)
        return result

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.margins:
                raise unknown("covariate", name, self.margins, "This population")

    def _constant(self, name: str) -> float | None:
        margin = self.margins[name]
        return self.at.get(name, margin.mean if isinstance(margin, Fixed) else None)

    def _linked(self, names: Iterable[str]) -> list[str]:
        """`names`, and every covariate that a chain of correlations joins to them."""
        found = list(dict.fromkeys(names))
        self._require(found)
        for name in found:
            for pair, value in self.correlation.items():
                if value and name in pair:
                    found += [other for other in pair if other not in found]
        return found

    def _matrix(self, names: Iterable[str]) -> np.ndarray:
        names = list(names)
        rows = [[self.correlation.get((min(a, b), max(a, b)), float(a == b)) for b in names] for a in names]
        return np.array(rows).reshape(len(names), len(names))

    def _box(self, name: str) -> tuple[float, float]:
        low, high = self.ranges.get(name, _OPEN)
        return self.margins[name].to_normal(low), self.margins[name].to_normal(high)

    def _level_box(self, name: str, level: float) -> np.ndarray:
        margin: Any = self.margins[name]
        return margin.thresholds[margin.levels.index(level) :][:2]

    def _points(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A fine, weighted set of values of one covariate."""
        dimensions = len(self.continuous([name]))
        if dimensions > 1:
            from scipy.stats import qmc

            uniform = qmc.Sobol(dimensions, scramble=False).random(2**13).T + 2.0**-14
        else:
            uniform = np.tile((np.arange(2_001**dimensions) + 0.5) / 2_001, (dimensions, 1))
        values, _, factor = self.expand([name], ndtri(uniform))
        return values[name], factor


def _pairs(correlation: Any) -> dict[Any, Any]:
    if hasattr(correlation, "columns"):
        return {(a, b): value for a in correlation for b, value in correlation[a].dropna().items() if a != b}
    return by_name(correlation, "correlation", "{('WT', 'CRCL'): 0.45}")


def _margin(name: str, margin: Any) -> Margin:
    margin = Categorical(margin) if isinstance(margin, Mapping) else margin
    if isinstance(margin, Categorical) and margin.labels and usual_name(name) in ("FEMALE", "MALE"):
        codes = sex_codes(name)
        if all(label.casefold() in codes for label in margin.labels):
            shares = dict(zip(margin.labels, margin.probabilities, strict=True))
            return Categorical(shares, codes={label: codes[label.casefold()] for label in shares})
    if not isinstance(margin, Margin):
        return Fixed(number(margin, f"The covariate {name}, unless it is a margin such as LogNormal(mean=, sd=),"))
    if isinstance(margin, Normal) and (margin.mean >= 4 * margin.sd or usual_name(str(name)) in POSITIVE):
        return margin.positive()
    return margin


def covariate_value(name: str, value: Any, margin: Margin | None = None) -> float:
    """The number that the model sees for `value`, which may be the text of a level."""
    if isinstance(value, str):
        labelled = isinstance(margin, Categorical) and margin.labels
        codes = dict(zip(margin.labels, margin.levels, strict=True)) if labelled else sex_codes(str(name))  # type: ignore[union-attr]
        for label, code in codes.items():
            if label.casefold() == value.casefold():
                return code
        if labelled:
            raise unknown(f"level of {name}", value, codes)
    return number(value, f"The value of {name}")


def as_population(population: Any) -> Population | None:
    """None, a Population, a mapping of margins or a DataFrame of subjects."""
    return population if population is None or isinstance(population, Population) else Population(population)
