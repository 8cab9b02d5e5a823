"""A fitted meta-regression."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from admbayes.analyses.arguments import generator
from admbayes.analyses.checks import PredictiveCheck
from admbayes.analyses.fit import COLUMNS
from admbayes.analyses.meta import MetaFit
from admbayes.analyses.regression import panels
from admbayes.diagnostics.deviance import Deviance, deviance_table
from admbayes.errors import InputError, warn
from admbayes.evidence.columns import Columns, read_columns
from admbayes.kernels.native import Floats

_ENDS = np.array([0.025, 0.975])


def _as_frame(moderators: Any) -> Any:
    if not isinstance(moderators, Mapping):
        return moderators
    try:
        return pd.DataFrame(moderators, index=None if any(map(np.ndim, moderators.values())) else [0])
    except ValueError:
        raise InputError("The moderators have different lengths. Give each one value, or one for every row.") from None


class RegressionFit(MetaFit):
    panels = {"bubble": panels.bubble, "forest": panels.forest, "funnel": panels.funnel, **MetaFit.panels}

    def _mean_table(self, matrix: Floats) -> pd.DataFrame:
        if self.method != "ml":
            return self._table(lambda values: values @ matrix.T, None)
        # Given the SDs the fit is weighted least squares, whose covariance gives metafor's and mgcv's intervals.
        analysis, values, count = self.analysis, self.point_values, len(self.analysis.design.names)
        sds = np.append(1 / np.linalg.norm(analysis.matrix[:, :count], axis=0), self.space.effect_sds(values))
        kept = np.r_[:count, len(analysis.names) : len(values)]
        weighted = analysis.matrix[:, kept] * sds / np.hypot(analysis.se, analysis.tau(values))[:, None]
        root = np.linalg.qr(np.vstack([weighted, np.eye(len(kept))[count:]]), mode="r")
        mean, sd = matrix @ values, np.linalg.norm(np.linalg.solve(root.T, (matrix[:, kept] * sds).T), axis=0)
        return pd.DataFrame(np.column_stack([mean, sd, mean[:, None] + sd[:, None] * ndtri(_ENDS)]), columns=COLUMNS)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        table, count = super()._summary, len(self.analysis.design.names)
        if self.method == "ml" and self.mode.converged:
            table.iloc[:count] = self._mean_table(np.eye(count, len(self.point_values))).to_numpy()
        return table

    def _true_effect_quantiles(self, matrix: Floats, probabilities: Floats) -> Floats:
        """Of a new study's true effect, as (probability, row). Sampling error is no part of it."""
        if self.method == "ml":
            mean, sd = self._mean_table(matrix)[["estimate", "sd"]].to_numpy().T
            return mean + np.hypot(sd, self.analysis.tau(self.point_values)) * ndtri(probabilities)[:, None]
        values = self.value_draws()
        return self._with_heterogeneity(values @ matrix.T, self.analysis.tau(values), probabilities)

    def _predictions(self, matrix: Floats) -> pd.DataFrame:
        tables = []
        for part in np.array_split(matrix, 1 + len(matrix) // 1000):
            lower, upper = self._true_effect_quantiles(part, _ENDS)
            tables.append(self._mean_table(part).assign(prediction_lower=lower, prediction_upper=upper))
        return pd.concat(tables, ignore_index=True)

    def predict(self, moderators: Any = None) -> pd.DataFrame:
        """The conditional mean with its 95% interval, and the 95% range of a new study's true effect.

        `moderators` is a table or a mapping such as `{"dose": [50, 100]}`; by default, the studies' own values.
        """
        analysis, design = self.analysis, self.analysis.design
        if not design.columns and not isinstance(moderators, pd.DataFrame):
            if moderators:
                raise InputError(f"The formula {analysis.formula!r} has no moderators. Call predict() with none.")
            return self._predictions(analysis.matrix[:1])
        if moderators is None:
            return self._predictions(analysis.matrix).set_axis(pd.Index(analysis.labels, name="study"))
        given = _as_frame(moderators)
        rows = Columns(given, "Moderators") if isinstance(given, pd.DataFrame) else read_columns(given, design.columns)
        if not len(rows):
            raise InputError("The moderators have no rows. Give at least one value of each.")
        table = self._predictions(analysis.matrix_at(rows)).set_axis(rows.frame.index)
        for name in [name for name in design.columns if name not in design.level_columns]:
            seen, asked = analysis.table.numbers(name), rows.numbers(name)
            if asked.min() < seen.min() or asked.max() > seen.max():
                warn(f"This extrapolates: the studies have {name} from {seen.min():g} to {seen.max():g} only.")
        return table

    def _own_effects(self, values: Floats, rng: np.random.Generator | None) -> Floats:
        """Each study's true effect given its own result: a draw for each value vector, or the mean without `rng`."""
        analysis = self.analysis
        between, mean = analysis.tau(values)[:, None] ** 2, values @ analysis.matrix.T
        trust = between / (between + analysis.se**2)
        shrunk = mean + trust * (analysis.y - mean)
        return shrunk if rng is None else rng.normal(shrunk, np.sqrt(trust) * analysis.se)

    def study_effects(self) -> pd.DataFrame:
        """Each study's true effect: its own result, shrunk towards the conditional mean."""
        rng, index = np.random.default_rng(self.settings.seed), pd.Index(self.analysis.labels, name="study")
        table = self._table(lambda values: self._own_effects(values, rng), index)
        centre = self.value_draws() if self.chains else self.point_values[None]
        return table.assign(estimate=self._own_effects(centre, None).mean(axis=0))

    def dic(self) -> Deviance:
        analysis, values = self.analysis, self.value_draws()
        residuals = analysis.y - values @ analysis.matrix.T
        precision = 1 / (analysis.se**2 + analysis.tau(values)[:, None] ** 2)
        residual, mean_precision = residuals.mean(axis=0), precision.mean(axis=0)
        mean, plug_in = np.mean(residuals**2 * precision, axis=0), residual**2 * mean_precision
        whole = mean - np.log(precision / (2 * np.pi)).mean(axis=0), plug_in - np.log(mean_precision / (2 * np.pi))
        points = analysis._points().drop(columns="statistic").assign(fitted=analysis.y - residual)
        return deviance_table(points, mean, plug_in, residual, whole=whole)

    def posterior_predictive(
        self, draws: int = 1000, *, new_studies: bool = True, seed: int | None = None
    ) -> PredictiveCheck:
        """Replay the studies at their moderators and standard errors: as new ones, or with their own true effects."""
        tree = super().posterior_predictive(draws, seed=seed).idata
        if not new_studies:
            rng, replicates = (
                generator(self.settings.seed if seed is None else seed),
                tree["posterior_predictive"]["yi"],
            )
            drawn = rng.normal(self._own_effects(self.value_draws(draws, rng), rng), self.analysis.se)
            replicates.values[:] = drawn.reshape(replicates.shape)
        return PredictiveCheck(self.analysis._points(), tree, new_studies=new_studies)
