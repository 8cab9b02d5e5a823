"""What a network and a meta-regression share: data that are one table of reported numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from admbayes.analyses.base import BaseAnalysis
from admbayes.analyses.checks import PredictiveCheck, deviance_pairs_figure, leverage_panel
from admbayes.analyses.fit import COLUMNS, Fit
from admbayes.diagnostics.deviance import Deviance
from admbayes.errors import unknown
from admbayes.inference.importance import describe
from admbayes.inference.problem import Problem
from admbayes.kernels.native import Floats


def is_random(effects: str) -> bool:
    if effects not in ("random", "fixed"):
        raise unknown("kind of effects", effects, ("random", "fixed"))
    return effects == "random"


class MetaAnalysis(BaseAnalysis):
    def _points(self) -> pd.DataFrame:
        """The reported numbers, with the columns `study, label, statistic, observed`."""
        raise NotImplementedError

    def _replicate(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Those numbers simulated, as (draw, point)."""
        raise NotImplementedError

    def _observed(self) -> dict[str, pd.Series]:
        by_statistic = self._points().groupby("statistic", sort=False)
        return {name: rows.set_index("label")["observed"].rename_axis(f"{name}_point") for name, rows in by_statistic}

    def _simulate(self, problem: Problem, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        drawn = self._replicate(values, rng)
        return {name: drawn[:, places] for name, places in self._points().groupby("statistic").indices.items()}

    def prior_predictive(self, draws: int = 500, *, seed: int | None = None) -> PredictiveCheck:
        """The data that the priors imply, beside the real data."""
        return PredictiveCheck(self._points(), super().prior_predictive(draws, seed=seed), "prior_predictive", True)


class MetaFit(Fit):
    panels = {"leverage": leverage_panel, "predictive": lambda fit: fit.posterior_predictive().plot(), **Fit.panels}

    def _table(self, quantity: Callable[[Floats], Floats], index: Any) -> pd.DataFrame:
        """`estimate, sd, lower, upper` of a function from (draws, values) to (draws, rows)."""
        table = pd.DataFrame(describe(quantity(self.value_draws())), index, COLUMNS)
        return table if self.chains else table.assign(estimate=quantity(self.point_values[None])[0])

    @staticmethod
    def _with_heterogeneity(means: Floats, tau: Floats, probabilities: Floats) -> Floats:
        """Quantiles of Normal(mean, tau^2) over the draws, as (probability, row), for `means` as (draw, row).

        One evenly spread, mirrored set of normal scores serves every row, so that bands are smooth and repeatable.
        """
        scores = np.random.default_rng(0).permutation(ndtri((np.arange(len(tau)) + 0.5) / len(tau)))
        return np.quantile(np.hstack([means.T + tau * scores, means.T - tau * scores]), probabilities, axis=1)

    def dic(self) -> Deviance:
        """Residual deviance, leverage and DIC. After "map" or "ml" they rest on the normal approximation."""
        raise NotImplementedError

    def plot_deviance(self, other: "MetaFit", names: tuple[str, str] = ("this fit", "the other fit")) -> Any:
        """Each data point's residual deviance here against that in another fit to the same data."""
        return deviance_pairs_figure(self.dic(), other.dic(), names)

    def posterior_predictive(
        self, draws: int = 1000, *, new_studies: bool = False, seed: int | None = None
    ) -> PredictiveCheck:
        """Replay the studies: with their own effects, or as new studies of the same designs."""
        tree = super().posterior_predictive(draws, new_studies=new_studies, seed=seed)
        return PredictiveCheck(self.analysis._points(), tree, new_studies=new_studies)
