"""Where each study sits along each covariate, and whether its residuals follow it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from admbayes.diagnostics.profiles import Profile, Profiles, enrolled, pooled
from admbayes.evidence.covariate_names import same_covariate
from admbayes.evidence.margins import Categorical, Fixed, MeanOnly
from admbayes.evidence.population import Population
from admbayes.evidence.published import PublishedModel
from admbayes.likelihood.groups import Group

SPAN = ["low", "inner_low", "inner_high", "high"]  # the 2.5th, 10th, 90th and 97.5th percentiles
# The SD of the studies' centres over a typical 10th to 90th range. Chance alone gives samples of 12 about 0.11.
_LEAST_CONTRAST = 0.15
_HIGHEST_CODE = 9
MIXED = "mixed"


class Position(NamedTuple):
    """Some subjects on one covariate. `centre` is the median, or for a discrete covariate the mean."""

    centre: float
    low: float
    inner_low: float
    inner_high: float
    high: float

    @property
    def is_single(self) -> bool:
        return self.low == self.high == self.centre


def spelling(population: Population | None, covariate: str) -> str | None:
    names = population.names if population else ()
    return covariate if covariate in names else next((x for x in names if same_covariate(x, covariate)), None)


def covariate_names(groups: Sequence[Group]) -> list[str]:
    """The model's covariates, then any others that a study describes."""
    names = list(groups[0].arms[0].layout.structure.covariates)
    for population in filter(None, map(enrolled, groups)):
        names += [name for name in population.names if not any(same_covariate(name, other) for other in names)]
    return names


@lru_cache(maxsize=4096)
def position(population: Population | None, covariate: str) -> Position | None:
    if population is None or (name := spelling(population, covariate)) is None:
        return None
    median, *span = map(float, population.quantile(name, [0.5, 0.025, 0.1, 0.9, 0.975]))
    levels = population.levels(name) or ()
    return Position(population.mean(name) if len(levels) > 1 else median, *span)


def levels_of(groups: Iterable[Group], covariate: str) -> dict[float, str]:
    """The name of each level of a discrete covariate; empty for a continuous one.

    Where every study gives just one value, small whole numbers are taken as codes.
    """
    levels: dict[float, str] = {}
    values, declared = set(), False
    for population in map(enrolled, groups):
        if population is None or (name := spelling(population, covariate)) is None:
            continue
        if isinstance(margin := population.margins[name], Categorical):
            declared = True
            levels = {level: f"{level:g}" for level in population.levels(name) or ()} | levels
            levels |= {
                level: text for level, text in zip(margin.levels, margin.labels, strict=False) if level in levels
            }
        elif name in population.at or (isinstance(margin, Fixed) and not isinstance(margin, MeanOnly)):
            values.add(population.at.get(name, margin.mean))
        elif not isinstance(margin, MeanOnly):
            return {}
    codes = {value: f"{value:g}" for value in values if value in range(_HIGHEST_CODE + 1)}
    return dict(sorted((codes | levels).items())) if declared or len(codes) == len(values) else {}


def located(place: Position, levels: Mapping[float, str]) -> tuple[Position, str]:
    """Where some subjects go on a covariate's axis, and the name of that spot.

    A mixture of two levels goes between them. The mean of more codes could be a level that nobody has, so such a
    mixture goes one step past the last.
    """
    if place.is_single or len(levels) < 3:
        return place, levels.get(place.centre, "") if place.is_single else ""
    return place._replace(centre=max(levels) + (max(levels) - min(levels)) / (len(levels) - 1)), MIXED


def is_assumed(group: Group, covariate: str) -> bool:
    """Whether a paper said nothing of the covariate, so that its values are only those lent by the user."""
    population = enrolled(group)
    name = spelling(population, covariate)
    return bool(population and name and population.borrowed.get(name) == "all") and not is_conditional(group, covariate)


def is_conditional(group: Group, covariate: str) -> bool:
    """Whether the paper reported at values of the covariate, rather than only who was enrolled."""
    study, population = group.studies[0], enrolled(group)
    name = spelling(population, covariate)
    estimated = isinstance(study, PublishedModel) and name in study.conditional
    return population is not None and (estimated or name in population.at)


def by_level(strata: Sequence[Profile], covariate: str) -> list[tuple[Position, Profile]]:
    """A group's strata, put back together on every covariate but this discrete one."""
    apart: dict[float, list[Profile]] = {}
    for stratum in strata:
        population = stratum.population
        if population and (name := spelling(population, covariate)) in population.at:
            apart.setdefault(population.at[name], []).append(stratum)
    if apart:
        return [(Position(*[level] * 5), pooled(apart[level])) for level in sorted(apart)]
    return as_whole(strata, covariate)


def as_whole(strata: Sequence[Profile], covariate: str) -> list[tuple[Position, Profile]]:
    place = position(enrolled(strata[0].group), covariate)
    return [(place, pooled(strata))] if place else []


def _has_contrast(rows: pd.DataFrame) -> bool:
    within = (rows["inner_high"] - rows["inner_low"]).median()
    return bool(rows["x"].std() > max(_LEAST_CONTRAST * within, 1e-9 * rows["x"].abs().max()))


def _mean_residuals(profile: Profile) -> Iterator[tuple[str, float, float, float, float]]:
    """Each output's n and mean z, with its limits. Apart, since a concentration's and a response's can cancel."""
    outputs = np.array([name for study in profile.group.studies for name in study.outputs])
    known = np.isfinite(profile.z)
    for output in dict.fromkeys(outputs[known].tolist()):
        rows = known & (outputs == output)
        drawn = np.mean((profile.obs_mean - profile.drawn.mean)[:, rows] / profile.se[rows], axis=1)
        lower, upper = np.quantile(drawn, [0.025, 0.975]) if len(drawn) > 1 else (np.nan, np.nan)
        yield output, profile.n[rows].max(), drawn.mean(), lower, upper


def residual_table(profiles: Profiles, level: str) -> pd.DataFrame:
    groups = profiles.likelihood.groups
    columns = ["covariate", "output", "study", "source", "kind", "discrete", "level", "x", *SPAN]
    columns += ["n", "z", "z_lower", "z_upper"]
    rows = []
    for covariate in covariate_names(groups):
        levels = levels_of(groups, covariate)
        for strata in profiles.strata(level, covariate if levels else None):
            if is_assumed(strata[0].group, covariate):
                continue
            kind = "conditional" if is_conditional(strata[0].group, covariate) else "marginal"
            for place, profile in (by_level if levels else as_whole)(strata, covariate):
                spot, named = located(place, levels)
                described = profile.name, profile.source, kind, bool(levels), named, *spot
                rows += [(covariate, output, *described, *rest) for output, *rest in _mean_residuals(profile)]
    facets = pd.DataFrame(rows, columns=columns).groupby(["covariate", "output"], sort=False)
    tables = [facet.assign(contrast=_has_contrast(facet)) for _, facet in facets]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*columns, "contrast"])
