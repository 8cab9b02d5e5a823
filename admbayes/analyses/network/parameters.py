"""A network's parameters, with default priors and starts that follow the outcome's scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from admbayes.analyses.network.covariates import Covariates
from admbayes.analyses.network.layout import Structure, kind_of
from admbayes.errors import InputError
from admbayes.evidence.trials import Trial
from admbayes.inference.priors import Prior
from admbayes.inference.problem import Parameter

_FAR = 25.0  # on the link's scale: a move that leaves no expected events, or no expected survivors


def _level(trial: Trial, structure: Structure) -> float:
    """The study's overall outcome on the link scale."""
    if trial.family != "normal":
        return float(
            structure.link.forward((trial.observed.sum() + 0.5) / (trial.size.sum() + (trial.family == "binomial")))
        )
    if structure.link.name == "log" and trial.observed.mean() <= 0:
        raise InputError(f'Study {trial.name} has a mean of 0 or less, which link="log" cannot fit. Use "identity".')
    return float(structure.link.forward(trial.observed.mean()))


def _subject_sd(trial: Trial) -> float:
    if trial.kind == "individuals":
        return float(trial.observed.std())
    return float(np.median(trial.size * np.sqrt(np.nan_to_num(trial.n, nan=1) if trial.kind == "arms" else 1)))


def _large_effect(trials: Sequence[Trial], structure: Structure) -> float:
    """5 on a log or logit scale. Otherwise the typical SD of subjects, or the largest difference seen if greater."""
    if structure.link.name != "identity":
        return 5.0
    differences = [
        np.ptp(
            np.append(trial.observed, 0)
            if trial.kind == "contrasts"
            else pd.Series(trial.observed).groupby(trial.arm).mean()
        )
        for trial in trials
    ]
    return float(max(np.median([_subject_sd(trial) for trial in trials]), *differences))


def are_vague(priors: Sequence[Prior], trials: Sequence[Trial], structure: Structure) -> bool:
    """Whether these priors on intercepts are all but flat over any shift that a random effect could make."""
    widths = [np.ptp(prior.quantile(np.array([0.15, 0.85]))) for prior in set(priors) if not prior.flat]
    return not widths or bool(min(widths) >= 4 * _large_effect(trials, structure))


def default_parameters(
    names: Sequence[str], trials: Sequence[Trial], covariates: Covariates, structure: Structure
) -> tuple[Parameter, ...]:
    large, by_name = _large_effect(trials, structure), {trial.name: trial for trial in trials}
    levels = {trial.name: _level(trial, structure) for trial in trials if trial.kind != "contrasts"}
    centre, width = (np.mean([*levels.values()]), np.ptp([*levels.values()])) if levels else (0.0, 0.0)
    vague = (10 if structure.link.name == "identity" else 4) * large
    spreads = {}
    for term, spread in zip(covariates.names, covariates.spread, strict=True):
        spreads[f"beta[{term}]"] = spread
        spreads |= {name: spread for each in structure.treatments if (name := structure.interaction(term, each))}

    def parameter(name: str) -> Parameter:
        kind, study = kind_of(name), name.partition("[")[2][:-1]
        if kind == "tau":
            return Parameter(name, large / 5, Prior("HalfNormal", sigma=large), lower=0)
        if kind == "sigma":
            sd = _subject_sd(by_name[study])
            return Parameter(name, sd, Prior("HalfNormal", sigma=5 * sd), lower=0)
        if kind == "intercept":
            return Parameter(name, levels[study], Prior("Normal", mu=centre, sigma=vague + 2 * width), scale=large / 4)
        unit = spreads.get(name, 1)
        sigma = 2 * large / unit if name in spreads else vague
        return Parameter(name, 0.0, Prior("Normal", mu=0, sigma=sigma), scale=large / 4 / unit)

    return tuple(map(parameter, names))


def pinned(parameters: Sequence[Parameter], trials: Sequence[Trial]) -> tuple[Parameter, ...]:
    """For "ml". With events in no one or in everyone, a study's best intercept is infinite, and the study says nothing
    of the rest. Holding it far out, by a density whose peak is 1, gives that limit and keeps the standard errors."""
    sides = {f"intercept[{trial.name}]": 1 if trial.observed.any() else -1 for trial in trials if trial.is_uniform}

    def held(parameter: Parameter) -> Parameter:
        place = parameter.start + sides[parameter.name] * _FAR
        return replace(parameter, start=place, prior=Prior("Normal", mu=place, sigma=(2 * np.pi) ** -0.5))

    return tuple(held(parameter) if parameter.name in sides else parameter for parameter in parameters)
