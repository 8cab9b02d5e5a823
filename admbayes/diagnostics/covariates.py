"""Where each study sits along each covariate, and whether its residuals follow it."""

from collections.abc import Iterable, Sequence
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


def residual_table(profiles: Profiles, level: str) -> pd.DataFrame:
    groups = profiles.likelihood.groups
    columns = ["covariate", "study", "source", "kind", "discrete", "level", "x", *SPAN, "n", "z", "z_lower", "z_upper"]
    tables = []
    for covariate in covariate_names(groups):
        levels, rows = levels_of(groups, covariate), []
        for strata in profiles.strata(level, covariate if levels else None):
            kind = "conditional" if is_conditional(strata[0].group, covariate) else "marginal"
            for place, profile in (by_level if levels else as_whole)(strata, covariate):
                if not (known := np.isfinite(profile.z)).any():
                    continue
                drawn = np.mean((profile.obs_mean - profile.drawn.mean)[:, known] / profile.se[known], axis=1)
                limits = np.quantile(drawn, [0.025, 0.975]) if len(drawn) > 1 else (np.nan, np.nan)
                named = levels.get(place.centre, "") if place.is_single else ""
                described = covariate, profile.name, profile.source, kind, bool(levels), named
                rows.append((*described, *place, profile.n.max(), drawn.mean(), *limits))
        if rows:
            table = pd.DataFrame(rows, columns=columns)
            tables.append(table.assign(contrast=_has_contrast(table)))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*columns, "contrast"])
