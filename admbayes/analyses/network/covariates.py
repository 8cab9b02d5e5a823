"""A network's covariates as weighted nodes: a subject's own values, an arm's, or an arm's whole population."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from admbayes.errors import InputError, unknown
from admbayes.evidence.columns import Columns, as_text
from admbayes.evidence.design import Design
from admbayes.evidence.formula import Factor, read_formula
from admbayes.evidence.population import Population, as_population
from admbayes.evidence.trials import Trial
from admbayes.kernels.native import Floats, Ints

type Populations = dict[tuple[str, str | None], Population]

_HERMITE_NODES = {0: 1, 1: 25, 2: 13, 3: 8, 4: 5}
_SOBOL_POINTS = 1024


@dataclass(frozen=True)
class Nodes:
    """Centred covariate terms `x`, with the row (arm or subject) of each node and its share of that row."""

    x: Floats
    row: Ints
    weight: Floats

    def means(self) -> "Nodes":
        count = self.row[-1] + 1
        x = np.zeros((count, self.x.shape[1]))
        np.add.at(x, self.row, self.x * self.weight[:, None])
        return Nodes(x, np.arange(count), np.ones(count))


def _population_nodes(population: Population, names: Sequence[str]) -> tuple[pd.DataFrame, Floats]:
    dimensions = len(population.continuous(names))
    if dimensions in _HERMITE_NODES:
        points, shares = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES[dimensions])
        grid = np.array(list(itertools.product(range(len(points)), repeat=dimensions)), int)
        z, weight = points[grid].T, shares[grid].prod(axis=1)
    else:
        from scipy.stats import qmc

        z = ndtri(qmc.Sobol(dimensions, rng=np.random.default_rng(0)).random(_SOBOL_POINTS)).T
        weight = np.ones(_SOBOL_POINTS)
    values, origin, factor = population.expand(names, z)
    weight = weight[origin] * factor
    kept = weight > 1e-8 * weight.sum()
    frame = pd.DataFrame(values, index=range(len(weight)))[kept]
    for name in names:
        margin: Any = population.margins[name]
        if getattr(margin, "labels", None):
            frame[name] = frame[name].map(dict(zip(margin.levels, margin.labels, strict=True)))
    return frame, weight[kept] / weight[kept].sum()


def read_populations(given: Mapping[Any, Any] | None, trials: Sequence[Trial]) -> Populations:
    """Keys are a study, or a (study, treatment) pair."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError('`populations` maps each study to its Population, such as {"Smith 2004": Population(...)}.')
    summarised = {trial.name: trial for trial in trials if trial.kind != "individuals"}
    populations: Populations = {}
    for key, value in (given or {}).items():
        study, treatment = map(as_text, key) if isinstance(key, tuple) else (as_text(key), None)
        if study not in summarised:
            raise unknown("summarised study", study, summarised, "populations")
        if treatment is not None and treatment not in summarised[study].treatments:
            raise unknown("treatment", treatment, summarised[study].treatments, f"populations, study {study}")
        if (population := as_population(value)) is not None:
            populations[study, treatment] = population
    return populations


def read_terms(given: str | Sequence[str] | None) -> list[tuple[Factor, ...]]:
    """From the right side of a formula, or a list of columns."""
    if not isinstance(given, str):
        return [(Factor(name, name),) for name in given or ()]
    response, terms = read_formula(given)
    if response or any(factor.kind == "smooth" for term in terms for factor in term):
        raise InputError(
            f'A network takes plain terms such as "age + log(weight)", with no left side or s(): {given!r}.'
        )
    return [term for term in terms if term]


class Covariates:
    """The terms `names`, centred at their mean over the network's subjects.

    `modifies` marks the terms that change treatment effects. `predicts` marks those with an effect of their own on the
    outcome: the prognostic ones, and any that varies among a study's individuals. Otherwise the intercepts absorb it.
    """

    def __init__(self, trials: Sequence[Trial], modifiers: Any, prognostic: Any, populations: Populations) -> None:
        modifying, predicting = read_terms(modifiers), read_terms(prognostic)
        terms = list(dict.fromkeys([*modifying, *predicting]))
        self.columns = list(dict.fromkeys(name for term in terms for factor in term for name in factor.columns))
        self.names: list[str] = []
        self.centre = self.spread = np.empty(0)
        self.modifies = self.predicts = np.empty(0, bool)
        if not terms:
            if populations:
                raise InputError("`populations` would go unused. Name the covariates that matter in `modifiers`.")
            counts = {t.name: len(t.observed if t.kind == "individuals" else t.treatments) for t in trials}
            self.nodes = {name: Nodes(np.empty((n, 0)), np.arange(n), np.ones(n)) for name, n in counts.items()}
            return

        frames, rows, weights = zip(*(self._of_trial(trial, populations) for trial in trials), strict=True)
        places = [place for frame in frames for place in frame.places]
        everyone = Columns(pd.concat([frame.frame for frame in frames], ignore_index=True), "Covariates", places)
        for name in self.columns:
            numeric = pd.to_numeric(everyone[name], errors="coerce").notna().to_numpy()
            rule = "Give it as numbers in every study, or as the same labels in every study."
            everyone.require(numeric == (numeric.mean() >= 0.5), name, rule)
        self._design = Design([(), *terms], everyone)
        self.names, x = self._design.names[1:], self._design.linear(everyone)[:, 1:]

        sized = all(np.isfinite(trial.n).all() for trial in trials)
        subjects = np.concatenate(
            [
                weight * (trial.n[row] if sized else 1) if trial.kind != "individuals"
                else weight / (1 if sized else trial.n[trial.arm])
                for trial, row, weight in zip(trials, rows, weights, strict=True)
            ]
        )  # fmt: skip
        self.centre = np.average(x, axis=0, weights=subjects)
        self.spread = np.sqrt(np.average((x - self.centre) ** 2, axis=0, weights=subjects))
        for column in np.flatnonzero(np.ptp(x, axis=0) == 0):
            raise InputError(
                f"{self.names[column]} is the same in every study, so it has no effect to find. Remove it."
            )
        parts = np.split(x - self.centre, np.cumsum([len(row) for row in rows])[:-1])
        self.nodes = {trial.name: own for trial, own in zip(trials, map(Nodes, parts, rows, weights), strict=True)}
        self._everyone = Nodes(x - self.centre, np.zeros(len(x), int), subjects / subjects.sum())

        self.modifies = np.isin(self._design.term_of_name[1:], [terms.index(term) + 1 for term in modifying])
        self.predicts = np.isin(self._design.term_of_name[1:], [terms.index(term) + 1 for term in predicting])
        for trial, part in zip(trials, parts, strict=True):
            if trial.kind == "individuals":
                self.predicts |= np.ptp(part, axis=0) > 0

    def _of_trial(self, trial: Trial, populations: Populations) -> tuple[Columns, Ints, Floats]:
        if trial.kind == "individuals":
            frame = pd.DataFrame({name: trial.rows[name] for name in self.columns})
            return Columns(frame, trial.rows.title, trial.rows.places), np.arange(len(frame)), np.ones(len(frame))
        frames, weights, places = [], [], []
        for arm, treatment in enumerate(trial.treatments):
            # A contrast compares randomised arms, so one population serves them all.
            own = treatment if trial.kind == "arms" else None
            if own is None and (trial.name, treatment) in populations:
                raise InputError(
                    f"Study {trial.name} gives contrasts, so it takes one population. Key it by the study."
                )
            population = populations.get((trial.name, own), populations.get((trial.name, None), Population()))
            frame, weight = _population_nodes(population, [name for name in self.columns if name in population.names])
            for name in [name for name in self.columns if name not in population.names]:
                frame[name] = self._reported(trial, name, arm if own else None)
            frames.append(frame)
            weights.append(weight)
            places += [f"Study {trial.name}, {treatment}"] * len(weight)
        row = np.repeat(np.arange(len(weights)), [len(weight) for weight in weights])
        return Columns(pd.concat(frames), trial.rows.title, places), row, np.concatenate(weights)

    @staticmethod
    def _reported(trial: Trial, name: str, arm: int | None) -> Any:
        """The arm's own value. Where it has none, the study's: the one value given, or the mean for contrasts."""
        if not trial.rows.filled(name):
            raise InputError(
                f"Study {trial.name} has no {name}. Give it in a column of that name, or in `populations`."
            )
        cells = trial.rows[name]
        if arm is not None and pd.notna(cells.iloc[arm]):
            return cells.iloc[arm]
        if cells.nunique() == 1:
            return cells.dropna().iloc[0]
        if arm is not None:
            trial.rows.require(cells.notna(), name, "The study's other arms differ in it. Fill it in.")
        return np.nanmean(trial.rows.numbers(name, blanks=True))

    def target(self, population: Any) -> Nodes:
        """The nodes of a Population, a mapping of values or a DataFrame of subjects. None is the whole network."""
        if not self.names:
            if population is not None:
                raise InputError(
                    "This network has no covariates, so `population` would change nothing. Add `modifiers`."
                )
            return Nodes(np.empty((1, 0)), np.zeros(1, int), np.ones(1))
        if population is None:
            return self._everyone
        if isinstance(population, pd.DataFrame):
            if population.empty:
                raise InputError("The target population has no rows. Give at least one subject.")
            frame, weight = population, np.full(len(population), 1 / len(population))
        else:
            given = population.items() if isinstance(population, Mapping) else ()
            labels = {name: value for name, value in given if isinstance(value, str)}
            margins = {name: population[name] for name in population if name not in labels} if labels else population
            described: Any = as_population(margins)
            frame, weight = _population_nodes(described, [name for name in self.columns if name in described.names])
            frame = frame.assign(**labels)
        rows = Columns(frame, "The target population", ["The target population"] * len(frame))
        return Nodes(self._design.linear(rows)[:, 1:] - self.centre, np.zeros(len(frame), int), weight)
