"""What each group of subjects reported, beside what the fit predicts for it: the root of every diagnostic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from admbayes.errors import unknown
from admbayes.evidence.population import Population
from admbayes.evidence.published import PublishedModel
from admbayes.kernels.native import Floats
from admbayes.likelihood.groups import Group
from admbayes.likelihood.population import PopulationLikelihood, Precision
from admbayes.likelihood.published import Publication
from admbayes.moments.design import population_of
from admbayes.moments.population import MomentProgram, Moments
from admbayes.moments.subjects import Arm

LEVELS = ("population", "study")


@dataclass(frozen=True, eq=False)
class Profile:
    """An arm, a stratum of a published model, or several strata put back together. Rows are on the last axes."""

    group: Group
    name: str
    population: Population | None
    parts: tuple[tuple[Arm, float], ...]  # each stratum's arm, and its share of the subjects
    n: Floats
    obs_mean: Floats
    obs_cov: Floats  # NaN where the paper gives none
    values: Floats  # the one value vector that stands for the fit
    drawn: Moments  # by draw, of which there is one after "map" or "ml"; its `covariance` is at `values` alone

    @property
    def source(self) -> str:
        return self.group.studies[0].name

    @cached_property
    def mean(self) -> Floats:
        return self.drawn.mean.mean(axis=0)

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(self.drawn.variance.mean(axis=0))

    @cached_property
    def covariance(self) -> Floats:
        matrix = np.asarray(self.drawn.covariance)
        scale = self.sd * _ratio(1.0, np.sqrt(np.diag(matrix)))
        return matrix * np.outer(scale, scale)

    @cached_property
    def se(self) -> Floats:
        """Of each mean: the model's, or the paper's own where its means are model-adjusted."""
        stated = [np.full(x.n.size, np.nan) if x.mean_se is None else x.mean_se for x in self.group.studies]
        known = np.concatenate(stated)
        return np.where(known > 0, known, self.sd / np.sqrt(self.n))

    @property
    def z(self) -> Floats:
        return (self.obs_mean - self.mean) / np.where(self.se > 0, self.se, np.nan)

    @cached_property
    def correlation_of_means(self) -> Floats:
        """Subjects who drop out make two times' means covary as 1 / max(n)."""
        shared = np.sqrt(np.minimum.outer(self.n, self.n) / np.maximum.outer(self.n, self.n))
        return _ratio(self.covariance, np.outer(self.sd, self.sd)) * shared


def _ratio(top: Any, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.ones(bottom.shape), where=bottom > 0)


def enrolled(group: Group) -> Population | None:
    """Everyone in a group, whatever strata it is cut into."""
    study = group.studies[0]
    population = population_of(study)
    return population.truncated(study.ranges) if population and isinstance(study, PublishedModel) else population


def pooled(strata: Sequence[Profile]) -> Profile:
    """Strata of one group as one profile, by the law of total variance: within plus between."""
    if len(strata) == 1:
        return replace(strata[0], name=strata[0].group.title)
    shares = np.array([stratum.n[0] for stratum in strata])
    shares = shares / shares.sum()

    def average(each: Any) -> Floats:
        return np.tensordot(shares, np.array(each), 1)

    def total(means: Any, within: Any) -> Floats:
        gaps = np.array(means) - average(means)
        return average(within) + (gaps.T * shares) @ gaps

    means, variances, structurals, covariances = zip(*(stratum.drawn for stratum in strata), strict=True)
    between = average((np.array(means) - average(means)) ** 2)
    covariance = total([stratum.mean for stratum in strata], covariances)
    observed = [stratum.obs_mean for stratum in strata]
    return replace(
        strata[0],
        name=strata[0].group.title,
        population=enrolled(strata[0].group),
        parts=tuple((stratum.parts[0][0], share) for stratum, share in zip(strata, shares, strict=True)),
        n=np.sum([stratum.n for stratum in strata], axis=0).round(9),
        obs_mean=average(observed),
        obs_cov=total(observed, [stratum.obs_cov for stratum in strata]),
        drawn=Moments(average(means), average(variances) + between, average(structurals) + between, covariance),
    )


def _reported(group: Group) -> list[tuple[str, Floats, Floats, Floats]]:
    """The name, n, means and covariance of each arm of a group."""
    if publication := group.publication:
        each = zip(publication.strata, publication.means, publication.covariances, strict=True)
        return [(stratum.label, np.full(mean.size, stratum.n), mean, matrix) for stratum, mean, matrix in each]
    studies = group.studies
    known = block_diag(*(np.eye(x.n.size) if x.cov is None else np.ones(x.cov.shape) for x in studies)) > 0
    matrix = np.where(
        known, block_diag(*(np.zeros((x.n.size,) * 2) if x.cov is None else x.cov for x in studies)), np.nan
    )
    np.fill_diagonal(matrix, np.concatenate([x.sd for x in studies]) ** 2)
    return [(group.title, np.concatenate([x.n for x in studies]), np.concatenate([x.mean for x in studies]), matrix)]


class Profiles:
    """A fit's profiles, each worked out once. `draws` are from the posterior, or None after "map" and "ml".

    The moments at `point` take the `finer` precision. Draws take the cheaper one that the fit `used`, and are moved by
    the difference between the two at `point`.
    """

    def __init__(
        self, likelihood: PopulationLikelihood, used: Precision, finer: Precision, point: Floats, draws: Floats | None
    ) -> None:
        self.likelihood, self.used, self.finer, self.point, self.draws = likelihood, used, finer, point, draws
        self._found: dict[tuple[Group, str], list[Profile]] = {}
        self._cuts: dict[tuple[Group, str], Group] = {}
        self._programs: dict[tuple[Group, Precision, bool], MomentProgram] = {}

    def strata(self, level: str = "population", cut: str | None = None) -> list[list[Profile]]:
        """Each group's strata. A published model that estimated the effect of `cut` is cut on that covariate too."""
        if level not in LEVELS:
            raise unknown("level", level, LEVELS)
        groups = [self._cut(group, cut) if cut else group for group in self.likelihood.groups]
        level = level if self.likelihood.layout.effects else "population"
        for group in groups:
            if (group, level) not in self._found:
                self._found[group, level] = self._profiles(group, level)
        return [self._found[group, level] for group in groups]

    def by(self, by: str, level: str) -> list[Profile]:
        if by not in ("source", "stratum"):
            raise unknown("grouping", by, ("source", "stratum"), "by")
        groups = self.strata(level)
        return list(map(pooled, groups)) if by == "source" else [stratum for strata in groups for stratum in strata]

    def _cut(self, group: Group, covariate: str) -> Group:
        layout, source = self.likelihood.layout, group.publication and group.publication.source
        if not source or covariate not in source.conditional or covariate in layout.structure.covariates:
            return group
        if (group, covariate) not in self._cuts:
            publication = Publication(source, (*layout.structure.covariates, covariate))
            arms = [Arm(layout, publication.design(stratum)) for stratum in publication.strata]
            self._cuts[group, covariate] = Group(group.source, group.studies, arms, publication)
        return self._cuts[group, covariate]

    def _moments(self, group: Group, precision: Precision, values: Floats, full: bool) -> list[Moments]:
        if (key := (group, precision, full)) not in self._programs:
            arms = [(arm, group.source) for arm in group.arms]
            self._programs[key] = MomentProgram(arms, precision.rule, precision.tolerance, full=full)
        return self._programs[key](values)

    def _profiles(self, group: Group, level: str) -> list[Profile]:
        chosen = self.likelihood.layout.without_effects if level == "population" else np.asarray
        point = chosen(self.point)
        exact = self._moments(group, self.finer, point, True)
        if self.draws is None:
            drawn = [Moments(x.mean[None], x.variance[None], x.structural[None], x.covariance) for x in exact]
        else:
            rough = self._moments(group, self.used, np.vstack([point, chosen(self.draws)]), False)
            drawn = [_anchored(*pair) for pair in zip(rough, exact, strict=True)]
        return [
            Profile(group, name, arm.design.population, ((arm, 1.0),), n, mean, matrix, point, moments)
            for arm, (name, n, mean, matrix), moments in zip(group.arms, _reported(group), drawn, strict=True)
        ]


def _anchored(rough: Moments, exact: Moments) -> Moments:
    """`rough` has the point first, then the draws."""
    structural, noise = rough.structural, rough.variance - rough.structural
    structural = structural[1:] * _ratio(exact.structural, structural[0])
    noise = noise[1:] * _ratio(exact.variance - exact.structural, noise[0])
    return Moments(rough.mean[1:] + exact.mean - rough.mean[0], structural + noise, structural, exact.covariance)
