"""Draws of treatment effects and of absolute outcomes, in any population."""

from numbers import Real
from typing import Any

import numpy as np

from admbayes.analyses.network.covariates import Covariates, Nodes
from admbayes.analyses.network.layout import Layout
from admbayes.errors import InputError, unknown
from admbayes.evidence.columns import as_text
from admbayes.inference.priors import as_prior
from admbayes.kernels.native import Floats


class Outcomes:
    """Every method gives (draws, treatments), for value vectors shaped (draws, values)."""

    def __init__(self, layout: Layout, covariates: Covariates, values: Floats) -> None:
        if not layout.structure.consistent or layout.structure.split:
            raise InputError(
                "This model does not assume consistency, so treatments have no one set of effects. "
                "Read its summary(), or fit the plain network."
            )
        self._layout, self._covariates, self._values, self._link = layout, covariates, values, layout.structure.link
        structure, terms = layout.structure, covariates.names
        self._d = self._draws([f"d[{treatment}]" for treatment in structure.treatments])
        self._beta = self._draws([f"beta[{term}]" for term in terms])
        self._interactions = [
            self._draws([structure.interaction(term, t) for term in terms]) for t in structure.treatments
        ]

    def _draws(self, names: list[Any]) -> Floats:
        """Zero for a name that the model lacks, such as the reference's d."""
        places = np.array([self._layout.place.get(name, -1) for name in names], int)
        return np.where(places >= 0, self._values[:, places], 0.0)

    def conditional(self, population: Any) -> Floats:
        """Effects against the reference on the link scale, averaged over the population's subjects."""
        x = self._covariates.target(population).means().x[0]
        return self._d + np.column_stack([slopes @ x for slopes in self._interactions])

    def _average(self, intercept: Floats, nodes: Nodes, treatment: int) -> Floats:
        level, slopes = intercept + self._d[:, treatment], self._beta + self._interactions[treatment]
        if not slopes.any():
            return self._link.inverse(level)
        batches = np.array_split(np.arange(len(nodes.x)), 1 + len(nodes.x) // 500)
        total: Any = sum(
            self._link.inverse(level[:, None] + slopes @ nodes.x[part].T) @ nodes.weight[part] for part in batches
        )
        return total / nodes.weight.sum()

    def _intercept_for(self, baseline: Any, nodes: Nodes, rng: np.random.Generator) -> Floats:
        """The intercept at which the reference's mean outcome over `nodes` is `baseline`."""
        count = len(self._values)
        if isinstance(baseline, Real):
            outcome = np.full(count, float(baseline))
        else:
            prior = as_prior(baseline, "baseline, unless it is a number or the name of a study,")
            outcome = prior.quantile(rng.permutation((np.arange(count) + 0.5) / count))
        with np.errstate(all="ignore"):
            intercept = wanted = self._link.forward(outcome)
        if not np.isfinite(wanted).all():
            raise InputError(
                f"baseline is {baseline!r}, but it is the reference's outcome: a proportion lies between 0 and 1, and "
                "a rate above 0. To take a numbered study's baseline, give its name as text."
            )
        for _ in range(200):
            miss = wanted - self._link.forward(self._average(intercept, nodes, 0))
            intercept = intercept + miss
            if np.abs(miss).max() < 1e-7:
                break
        return intercept

    def absolute(self, baseline: Any, population: Any, rng: np.random.Generator) -> Floats:
        """Mean outcomes: at a stated `baseline`, in one study, or over the studies that have the reference."""
        layout, covariates = self._layout, self._covariates
        treatments = layout.structure.treatments
        if baseline is None or isinstance(baseline, str):
            studies = [trial for trial in layout.trials if trial.kind != "contrasts"]
            chosen = [
                t.name for t in studies if (t.name == as_text(baseline) if baseline else treatments[0] in t.treatments)
            ]
            if not chosen and baseline:
                raise unknown("study with arms", baseline, [trial.name for trial in studies], "baseline")
            if not chosen:
                raise InputError(f"No study gives the outcome on {treatments[0]} itself. State it with baseline=.")
            target = None if population is None else covariates.target(population)
            settings = [(layout.reference_level(self._values, s), target or covariates.nodes[s]) for s in chosen]
        else:
            nodes = covariates.target(population)
            settings = [(self._intercept_for(baseline, nodes, rng), nodes)]
        columns = [sum(self._average(*setting, place) for setting in settings) for place in range(len(treatments))]
        return np.column_stack(columns) / len(settings)
